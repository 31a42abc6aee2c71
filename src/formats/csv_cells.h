/* The lower half of the CSV reader: splitting text into cells, and reading one as a number. */
#ifndef BORAX_FORMATS_CSV_CELLS_H
#define BORAX_FORMATS_CSV_CELLS_H

#include <borax/io.h>

/* Without its quotes or the space around it. Doubled quotes inside are left doubled. */
typedef struct bxi_cell {
    const char *text;
    size_t length;
    bool quoted;
} bxi_cell;

/* A place in terminated text. A space as delimiter stands for any run of spaces and tabs. */
typedef struct bxi_csv_cursor {
    const char *at;
    size_t line;
    char delimiter;
} bxi_csv_cursor;

/* Reads a cell, and tells whether its row has more. A badly quoted cell is taken as plain text. */
bool bxi_csv_next_cell(bxi_csv_cursor *cursor, bxi_cell *cell);

/* Whether the cell is a number with this decimal mark, and any thousands separators in their places. */
bool bxi_cell_number(const bxi_cell *cell, char decimal_mark, double *value);

/* Empty, or a word for no value such as NA. */
bool bxi_cell_is_missing(const bxi_cell *cell);

/* The length of a spreadsheet's error such as #DIV/0! or #NAME?, if the text starts with one, or zero. */
size_t bxi_failed_formula_length(const char *text);

/* Whether it was meant as a number, even if it is not a valid one: 1.2.3, 45%, $5 or #DIV/0!. */
bool bxi_cell_looks_numeric(const bxi_cell *cell);

/* Copies and checks the options of a reader or writer. */
bx_status bxi_csv_read_options(bx_csv_opts *opts, const bx_csv_opts *given);

/* Spreadsheets would run a name that starts with one of these, so it is written behind an apostrophe. */
#define BXI_FORMULA_STARTS "=+-@'"

#endif
