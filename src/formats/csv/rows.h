/* Splitting text into rows of cells, which libcsv does. */
#ifndef BORAX_FORMATS_CSV_ROWS_H
#define BORAX_FORMATS_CSV_ROWS_H

#include "base/text.h"
#include "formats/csv/cells.h"

#include <csv.h>

/* The start of a row, in terminated text. */
typedef struct bxi_csv_cursor {
    const char *at;
    size_t line;
} bxi_csv_cursor;

typedef struct bxi_csv_splitter {
    struct csv_parser parser;
    char delimiter; /* a space stands for any run of spaces and tabs */
    bxi_text cells; /* of the latest row, each terminated. `failed` stays set once memory has run out */
    bool has_ended;
} bxi_csv_splitter;

/* A row's cells from `first` up to `end` span those that are not empty. */
typedef struct bxi_csv_row {
    bxi_csv_cursor start;
    size_t cells, first, end;
} bxi_csv_row;

void bxi_csv_splitter_init(bxi_csv_splitter *self);
void bxi_csv_splitter_clear(bxi_csv_splitter *self);

/* Splits the row at the cursor, and moves past it. If memory runs out, the text ends there. */
bxi_csv_row bxi_csv_split(bxi_csv_splitter *self, bxi_csv_cursor *cursor);

/* The same for the next row that is not blank. At the end of the text it has no cells. */
bxi_csv_row bxi_csv_split_filled(bxi_csv_splitter *self, bxi_csv_cursor *cursor);

/* Steps through the latest row's cells, from a zeroed `cell` on. False after the last. */
bool bxi_csv_next_cell(const bxi_csv_splitter *self, bxi_cell *cell);

#endif
