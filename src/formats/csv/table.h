/* The inside of bx_table. */
#ifndef BORAX_FORMATS_CSV_TABLE_H
#define BORAX_FORMATS_CSV_TABLE_H

#include "base/string_list.h"

struct bx_table {
    bx_tensor *values; /* kept */
    bx_strings *names;
    bx_strings **classes; /* for each column; NULL for one of numbers */
    size_t columns;
};

#endif
