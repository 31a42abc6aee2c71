/* A table while it is being read. */
#ifndef BORAX_FORMATS_CSV_READER_H
#define BORAX_FORMATS_CSV_READER_H

#include "base/map.h"
#include "formats/csv/layout.h"
#include "formats/csv/table.h"

typedef struct bxi_csv_reader {
    bxi_csv_layout layout;
    size_t first, end;             /* the columns in use: spreadsheets add empty ones on either side */
    bool header_skips_index;       /* its first name is the second column's */
    bxi_column_evidence *evidence; /* for each column up to `end` */
    bxi_map class_numbers;         /* by column and text, in order of appearance */
    bxi_map by_spelling;           /* the same, by text without its case */
    size_t last_line;
    double *values;
    size_t count, capacity;
    int64_t rows;
    bx_table *table;
} bxi_csv_reader;

/* Once the layout is known: sets `first` and `end`, the table's names, and an empty list for each column of
 * text. */
bx_status bxi_csv_find_columns(bxi_csv_reader *self);

/* A cell's class, numbered in order of appearance. `column` counts the file's columns. */
bx_status bxi_csv_read_class(bxi_csv_reader *self, const bxi_cell *cell, size_t line, size_t column,
                             double *value);

/* Once all is read: sorts the classes of the table's column `index`, and renumbers its values. */
bx_status bxi_csv_sort_classes(bxi_csv_reader *self, size_t index);

#endif
