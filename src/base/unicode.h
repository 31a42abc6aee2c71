/* Unicode text, by way of utf8proc. */
#ifndef BORAX_BASE_UNICODE_H
#define BORAX_BASE_UNICODE_H

#include <borax/base.h>

/* The bytes of the well-formed character that terminated text starts with, or 0. */
size_t bxi_character_length(const char *text);

bool bxi_is_utf8(const char *text);

/*
 * The text in Unicode's form NFKC and without invisible characters, for the caller to free. Text that is not
 * UTF-8 is copied as it is. NULL on failure.
 */
char *bxi_normalize_text(const char *text, bool folds_case);

#endif
