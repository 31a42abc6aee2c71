/* An .npy file of f32 that is written a row at a time, so that it may be larger than memory. */
#ifndef BORAX_CLI_ROW_FILE_H
#define BORAX_CLI_ROW_FILE_H

#include "cli.h"

/* Starts zeroed. */
typedef struct row_file {
    const char *path;
    FILE *spool; /* the rows so far. It has no name, so a command that is killed leaves nothing */
    int64_t count, length;
} row_file;

/* Creates the file's folder too. */
bx_status open_row_file(row_file *self, const char *path);
bx_status append_row(row_file *self, bx_tensor *row);

/* If there are rows, replaces the file whole or not at all. */
bx_status close_row_file(row_file *self);

#endif
