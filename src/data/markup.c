#include "data/markup.h"

#include <string.h>

/* The length of the well-formed character at `bytes`, or 0. */
static size_t character_length(const unsigned char *bytes) {
    unsigned lead = bytes[0];
    if (lead < 0x80) return 1;
    if (lead < 0xc2 || lead > 0xf4) return 0;
    /* These bounds exclude overlong forms, surrogates, and what lies past U+10FFFF. */
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (bytes[i] < low || bytes[i] > high) return 0;
    return length;
}

void bxi_append_name(bxi_text *text, const char *name, bxi_markup markup) {
    for (const unsigned char *at = (const unsigned char *)name; *at;) {
        size_t length = character_length(at);
        if (!length)
            bxi_text_printf(text, "%%%02X", *at);
        else if (markup == BXI_MARKUP_JSON && (*at < ' ' || strchr("\"\\", *at)))
            bxi_text_printf(text, "\\u%04x", *at);
        else if (markup == BXI_MARKUP_HTML && strchr("<>&\"'", *at))
            bxi_text_printf(text, "&#%d;", *at);
        else
            bxi_text_append(text, at, length);
        at += length ? length : 1;
    }
}
