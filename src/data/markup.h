/* Writing names, which may hold any bytes, so that they stay text. */
#ifndef BORAX_DATA_MARKUP_H
#define BORAX_DATA_MARKUP_H

#include "base/text.h"

typedef enum bxi_markup {
    BXI_MARKUP_PLAIN,
    BXI_MARKUP_HTML, /* for content, or inside a quoted attribute */
} bxi_markup;

/* Appends valid UTF-8: a stray byte is spelt "%E9". */
void bxi_append_name(bxi_text *text, const char *name, bxi_markup markup);

#endif
