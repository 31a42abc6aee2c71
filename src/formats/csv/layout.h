/* Finding a table in a file: its delimiter, its header, and where its data starts. */
#ifndef BORAX_FORMATS_CSV_LAYOUT_H
#define BORAX_FORMATS_CSV_LAYOUT_H

#include "formats/csv/rows.h"
#include "formats/input.h"

typedef struct bxi_csv_layout {
    const bxi_input *input;
    bx_csv_opts opts;
    bxi_csv_splitter splitter;
    bxi_csv_row header; /* no cells if there is none */
    bxi_csv_cursor data;
} bxi_csv_layout;

/* Sets the splitter's delimiter, `header` and `data`. Data that starts with a fault is left for the reader.
 */
bx_status bxi_csv_find_layout(bxi_csv_layout *self, const char *text);

/* Whether a row reads as a sentence that happens to hold the delimiter, unlike the row `below` it. */
bool bxi_csv_is_prose(const bxi_csv_layout *self, bxi_csv_cursor row, bxi_csv_cursor below);

/* Raises an error about one cell. `column` counts from 0. */
bx_status bxi_csv_bad_cell(const bxi_csv_layout *self, size_t line, size_t column, bxi_cell cell,
                           const char *cause);

#endif
