/* The cells of a CSV file that has a column of image paths. */
#ifndef BORAX_DATA_IMAGE_TABLE_H
#define BORAX_DATA_IMAGE_TABLE_H

#include "base/string_list.h"
#include "formats/csv/rows.h"
#include "formats/input.h"

#include <borax/data.h>

/* Starts zeroed, but for `input` and `folder`. */
typedef struct bxi_image_table {
    const bxi_input *input;
    const char *folder; /* that the paths are relative to */
    char delimiter;
    bool has_header;
    size_t columns, file_column, rows;
    bxi_text text;  /* the header's cells and then each row's, all terminated */
    size_t *starts; /* of each cell in it */
    size_t *lines;  /* of each row */
    size_t start_count, start_capacity, line_capacity;
} bxi_image_table;

/* Whether some row near the top names an image. It raises an error only for want of memory. */
bx_status bxi_image_table_detect(bxi_image_table *self, bool *names_images);

/* Clear it after a failure too. */
bx_status bxi_image_table_read(bxi_image_table *self);
void bxi_image_table_clear(bxi_image_table *self);

/* Without a header, a column's name is its number from 1. */
const char *bxi_image_table_name(const bxi_image_table *self, size_t column);
bxi_cell bxi_image_table_cell(const bxi_image_table *self, size_t row, size_t column);

/* A row's file, relative to the folder or absolute, for the caller to free. NULL on failure. */
char *bxi_image_table_file(const bxi_image_table *self, size_t row);

/* Raises an error about a cell. */
bx_status bxi_image_table_fault(const bxi_image_table *self, size_t row, size_t column, const char *cause);

/* ---- table_targets.c ---- */

/* What the rows say of their images. Starts zeroed. */
typedef struct bxi_table_targets {
    bx_targets kind;
    bx_strings classes;
    int64_t *labels; /* for each row, if each has one class */
    double *values;  /* otherwise: for each row, one for each class */
} bxi_table_targets;

/* Reads the given columns. The arrays are the innermost scope's, and the caller clears `classes`. */
bx_status bxi_read_table_targets(const bxi_image_table *table, const size_t *indices, size_t count,
                                 const bx_dataset_images_opts *opts, bxi_table_targets *targets);

/* ---- table_labels.c ---- */

/* The same for one column, whose cells name classes. */
bx_status bxi_read_table_labels(const bxi_image_table *table, size_t index,
                                const bx_dataset_images_opts *opts, bxi_table_targets *targets);

#endif
