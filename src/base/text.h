/* A growing string. Appends after a failure do nothing, so callers check once, at the end. */
#ifndef BORAX_BASE_TEXT_H
#define BORAX_BASE_TEXT_H

#include "base/error.h"

/* Starts zeroed. */
typedef struct bxi_text {
    char *data;
    size_t length, capacity;
    bool failed;
} bxi_text;

void bxi_text_append(bxi_text *text, const void *bytes, size_t count);
void bxi_text_printf(bxi_text *text, const char *format, ...) BXI_PRINTF(2);

/* Hands over the terminated string for the caller to free, or NULL if an append failed. Resets `text`. */
char *bxi_text_finish(bxi_text *text);

/* A new formatted string for the caller to free, or NULL. */
char *bxi_format(const char *format, ...) BXI_PRINTF(1);

#endif
