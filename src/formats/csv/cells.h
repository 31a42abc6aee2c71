/* What one cell of a table holds: a number as people write it, or something else. */
#ifndef BORAX_FORMATS_CSV_CELLS_H
#define BORAX_FORMATS_CSV_CELLS_H

#include <borax/io.h>

typedef struct bxi_cell {
    const char *text;
    size_t length;
} bxi_cell;

typedef enum bxi_cell_kind {
    BXI_CELL_MISSING,     /* empty, or a word that all agree on, such as NA */
    BXI_CELL_NUMBER,      /* with either decimal mark */
    BXI_CELL_NUMBER_LIKE, /* meant as a number, but not a valid one: 1.2.3, 45%, $5 or #DIV/0! */
    BXI_CELL_QUANTITY, /* a bound or a number with a unit, such as <0.1 or 5 mg, which may also be a name */
    BXI_CELL_PLACEHOLDER, /* what people type where they have no number, such as - or n.d. */
    BXI_CELL_WORD,
} bxi_cell_kind;

bxi_cell_kind bxi_cell_kind_of(const bxi_cell *cell);

/* Without the space around it. */
bxi_cell bxi_cell_trim(bxi_cell cell);

bool bxi_cell_is_word(const bxi_cell *cell, const char *word);

/* Whether the cell is a number with this decimal mark, and any thousands separators in their places. */
bool bxi_cell_number(const bxi_cell *cell, char decimal_mark, double *value);

/* Whether a cell that was read as `value` is a whole number that lost digits on the way. */
bool bxi_cell_was_rounded(const bxi_cell *cell, char decimal_mark, double value);

/* Whether its kind is BXI_CELL_MISSING, which is quicker to tell. */
bool bxi_cell_is_missing(const bxi_cell *cell);

/* The length of a spreadsheet's error such as #DIV/0! or #NAME?, if the text starts with one, or zero. */
size_t bxi_failed_formula_length(const char *text);

/* What the cells of a column have shown so far. Starts zeroed. */
typedef struct bxi_column_evidence {
    bool has_number, is_declared_text;
    int32_t lead_of_words; /* over quantities */
} bxi_column_evidence;

void bxi_column_observe(bxi_column_evidence *column, const bxi_cell *cell);

static inline bool bxi_column_is_text(bxi_column_evidence column) {
    return column.is_declared_text || (!column.has_number && column.lead_of_words > 0);
}

/* Copies and checks the options of a reader or writer. */
bx_status bxi_csv_read_options(bx_csv_opts *opts, const bx_csv_opts *given);

/* Spreadsheets would run a name that starts with one of these, so it is written behind an apostrophe. */
#define BXI_FORMULA_STARTS "=+-@'"

#endif
