#include "data/markup.h"

#include "base/unicode.h"

#include <string.h>

void bxi_append_name(bxi_text *text, const char *name, bxi_markup markup) {
    for (const unsigned char *at = (const unsigned char *)name; *at;) {
        size_t length = bxi_character_length((const char *)at);
        if (!length)
            bxi_text_printf(text, "%%%02X", *at);
        else if (markup == BXI_MARKUP_HTML && strchr("<>&\"'", *at))
            bxi_text_printf(text, "&#%d;", *at);
        else
            bxi_text_append(text, at, length);
        at += length ? length : 1;
    }
}
