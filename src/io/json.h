/* jansson with Borax's errors. For builds that have it. */
#ifndef BORAX_IO_JSON_H
#define BORAX_IO_JSON_H

#include "io/input.h"

#include <jansson.h>

/* Parses a range of the input, which must hold an object. `what` names the range in messages. */
bx_status bxi_json_parse(const bxi_input *input, size_t offset, size_t length, const char *what,
                         json_t **object);

/* Takes `value`, even on failure. jansson gives NULL both for bad UTF-8 and for want of memory. */
bx_status bxi_json_set(json_t *object, const char *key, json_t *value);

/* Text for the caller to free, or NULL. */
char *bxi_json_dump(const json_t *value, size_t flags);

#endif
