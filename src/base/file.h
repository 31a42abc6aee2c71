/* Files and folders. Failures raise BX_ERROR_FILE with the path and the system's reason. */
#ifndef BORAX_BASE_FILE_H
#define BORAX_BASE_FILE_H

#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* "cannot ACTION PATH: REASON" for an errno value. ENOMEM is BX_ERROR_MEMORY, and no fault of the file. */
static inline bx_status bxi_file_fail(const char *action, const char *path, int error) {
    bx_status status = error == ENOMEM ? BX_ERROR_MEMORY : BX_ERROR_FILE;
    return bxi_fail(status, "cannot %s %s: %s", action, path, strerror(error));
}

/* Opens a regular file for reading and gives its size. */
bx_status bxi_file_open(const char *path, FILE **file, size_t *size);

/* A whole regular file of at most `limit` bytes, with a zero byte after it. The caller frees `*data`. */
bx_status bxi_file_read(const char *path, size_t limit, char **data, size_t *size);

/* Matches the names of files that are being written, or whose writer was killed. */
#define BXI_PARTIAL_FILES ".borax-*.partial"

/*
 * A file that appears under its name whole or not at all. One that it replaces passes on its owner and its
 * permissions, and a symbolic link stays, leading to the new file. A device or a pipe is written directly.
 */
typedef struct bxi_output_file {
    FILE *stream;
    char *path, *target;  /* as it was given, and where its links lead */
    char *temporary_path; /* NULL for a device or a pipe */
    bool is_synced;       /* so that finishing it cannot meet a full disk */
} bxi_output_file;

bx_status bxi_output_begin(bxi_output_file *file, const char *path);
bx_status bxi_output_write(bxi_output_file *file, const void *data, size_t size);

/* Meets a full disk now, so that several files can be replaced together. No write may follow. */
bx_status bxi_output_sync(bxi_output_file *file);

/* With BX_OK, syncs the file and renames it into place; otherwise removes it and returns `status`. */
bx_status bxi_output_finish(bxi_output_file *file, bx_status status);

/* Begin, write and finish in one call. */
bx_status bxi_file_write(const char *path, const void *data, size_t size);

/* Creates a folder and its parents. */
bx_status bxi_make_folders(const char *path);

/* $XDG_CACHE_HOME/name, or ~/.cache/name, for the caller to free. NULL, with an error, if there is no home.
 */
char *bxi_user_cache_path(const char *name);

#endif
