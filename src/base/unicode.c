#include "base/unicode.h"

#include "base/memory.h"

#include <utf8proc.h>

size_t bxi_character_length(const char *text) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
    return length > 0 ? (size_t)length : 0;
}

bool bxi_is_utf8(const char *text) {
    for (size_t length = 0; *text; text += length)
        if (!(length = bxi_character_length(text))) return false;
    return true;
}

/* utf8proc_map does the same, but with memory that Borax does not hand out. */
char *bxi_normalize_text(const char *text, bool folds_case) {
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    utf8proc_option_t options = UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT |
                                UTF8PROC_IGNORE | (folds_case ? UTF8PROC_CASEFOLD : 0);
    utf8proc_ssize_t count = utf8proc_decompose(bytes, 0, NULL, 0, options);
    if (count < 0) return bxi_strdup(text);
    utf8proc_int32_t *codes = bxi_calloc((size_t)count + 1, sizeof *codes);
    if (codes) (void)utf8proc_reencode(codes, utf8proc_decompose(bytes, 0, codes, count, options), options);
    return (char *)codes;
}
