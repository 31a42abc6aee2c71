/* jansson with Borax's errors. */
#ifndef BORAX_FORMATS_JSON_H
#define BORAX_FORMATS_JSON_H

#include "formats/input.h"

#include <jansson.h>

/* Refuses a range that is over JSON's limits, without taking any memory. `what` names it in messages. */
bx_status bxi_json_check_limits(const bxi_input *input, size_t offset, size_t length, const char *what);

/* Checks the limits and parses the range, which must hold an object. */
bx_status bxi_json_parse(const bxi_input *input, size_t offset, size_t length, const char *what,
                         json_t **object);

/* The version of the config.json that Borax writes. A file without the key, such as timm's, counts as 1. */
#define BXI_JSON_FORMAT_KEY "borax_format"
#define BXI_JSON_FORMAT 1

bx_status bxi_json_check_format(const bxi_input *input, const json_t *document, int newest);

/* NULL if the key is absent or null, which is what Python writes for a value that is not set. */
static inline json_t *bxi_json_field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* Takes `value`, even on failure. jansson gives NULL both for bad UTF-8 and for want of memory. */
bx_status bxi_json_set(json_t *object, const char *key, json_t *value);

/* Text for the caller to free, or NULL. */
char *bxi_json_dump(const json_t *value, size_t flags);

#endif
