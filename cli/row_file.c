#include "row_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The magic string, version 1.0, and the length of the header's text. */
#define PREAMBLE "\x93NUMPY\1\0\x76\0"

enum {
    PREAMBLE_BYTES = sizeof PREAMBLE - 1,
    HEADER_TEXT_BYTES = 0x76
};

static bx_status cannot_write(const row_file *self) {
    char text[BX_MAX_PATH + 256];
    (void)snprintf(text, sizeof text, "cannot write %s: %s", self->path, strerror(errno));
    return bx_raise(BX_ERROR_FILE, text);
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* A new file in the folder of `path`, whose disk is the one that the user chose. NULL on failure. */
static FILE *create_beside(const char *path, char name[BX_MAX_PATH]) {
    errno = ENAMETOOLONG;
    if (snprintf(name, BX_MAX_PATH, "%.*s.borax-XXXXXX.partial", folder_length(path), path) >= BX_MAX_PATH)
        return NULL;
    int descriptor = mkstemps(name, (int)strlen(".partial"));
    return descriptor < 0 ? NULL : fdopen(descriptor, "w+b");
}

bx_status open_row_file(row_file *self, const char *path) {
    char name[BX_MAX_PATH];
    self->path = path;
    (void)snprintf(name, sizeof name, "%.*s", folder_length(path), path);
    if (make_folder(name)) return bx_last_status();
    if (access(path, F_OK) == 0 && access(path, W_OK) != 0) return cannot_write(self);
    self->spool = create_beside(path, name);
    return self->spool && unlink(name) == 0 ? BX_OK : cannot_write(self);
}

bx_status append_row(row_file *self, bx_tensor *row) {
    if (!self->count) self->length = bx_numel(row);
    size_t length = (size_t)self->length;
    float *values = allocate(length, sizeof *values);
    bx_status status = bx_to_host(row, values, length * sizeof *values);
    if (status == BX_OK && fwrite(values, sizeof *values, length, self->spool) != length)
        status = cannot_write(self);
    free(values);
    self->count += status == BX_OK;
    return status;
}

static bool write_array(const row_file *self, FILE *file) {
    char block[1 << 16];
    (void)snprintf(block, sizeof block,
                   "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64 "), }",
                   self->count, self->length);
    if (fwrite(PREAMBLE, 1, PREAMBLE_BYTES, file) != PREAMBLE_BYTES ||
        fprintf(file, "%-*s\n", HEADER_TEXT_BYTES - 1, block) != HEADER_TEXT_BYTES ||
        fseek(self->spool, 0, SEEK_SET) != 0)
        return false;
    while (!feof(self->spool) && !ferror(self->spool)) {
        size_t bytes = fread(block, 1, sizeof block, self->spool);
        if (fwrite(block, 1, bytes, file) != bytes) return false;
    }
    return !ferror(self->spool) && fflush(file) == 0 && fsync(fileno(file)) == 0;
}

/* That of the file that is replaced, or else a new file's. */
static mode_t mode_for(const char *path) {
    struct stat about;
    if (stat(path, &about) == 0) return about.st_mode & 0777;
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

static bx_status put_in_place(const row_file *self) {
    char linked[BX_MAX_PATH], name[BX_MAX_PATH];
    const char *target = realpath(self->path, linked) ? linked : self->path;
    FILE *file = create_beside(target, name);
    if (!file) return cannot_write(self);
    /* Some file systems have no modes. */
    (void)fchmod(fileno(file), mode_for(target));
    bx_status status = write_array(self, file) && rename(name, target) == 0 ? BX_OK : cannot_write(self);
    (void)fclose(file);
    if (status != BX_OK) (void)unlink(name);
    return status;
}

bx_status close_row_file(row_file *self) {
    bx_status status = self->count ? put_in_place(self) : BX_OK;
    if (self->spool) (void)fclose(self->spool);
    return status;
}
