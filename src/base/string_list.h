/* The inside of bx_strings. */
#ifndef BORAX_BASE_STRING_LIST_H
#define BORAX_BASE_STRING_LIST_H

#include <borax/io.h>

/* Starts zeroed. */
struct bx_strings {
    char **items;
    size_t count, capacity;
};

/* Takes `text`, even on failure. NULL stands for an allocation that has just failed. */
bx_status bxi_strings_adopt(bx_strings *strings, char *text);

/* By bytes. */
void bxi_strings_sort(bx_strings *strings);

/* Empties a list that is part of something else. */
void bxi_strings_clear(bx_strings *strings);

#endif
