/* What the tests of file formats share. */
#ifndef BORAX_TESTS_IO_FILES_H
#define BORAX_TESTS_IO_FILES_H

#include "support/tensors.h"

#include <string.h>

#define FIXTURE(name) test_source_path("tests/data/" name)

/* A string literal, zeros included, as a pointer and a size. */
#define BYTES(literal) (literal), (sizeof(literal) - 1)

/* Writes a file, and the folders above it, in the test's folder. Gives its path. */
const char *put_file(const char *name, const void *data, size_t size);
const char *put_text(const char *name, const char *text);

/* A file's bytes with a zero after them, which the test's scope frees. `size` may be NULL. */
char *file_contents(const char *path, size_t *size);

/* The entries of a folder, hidden ones included. */
int count_entries(const char *folder);

/* Element `index` in row-major order. */
double nth_value(bx_tensor *x, int64_t index);

/* Asserts the dtype, the shape and exactly these values. NaN equals NaN. */
void check_holds(const char *file, int line, bx_tensor *x, bx_dtype dtype, bx_shape shape,
                 const double *values, size_t count);
#define assert_holds(x, dtype, shape, ...)                                                                   \
    check_holds(__FILE__, __LINE__, (x), (dtype), (shape), (const double[]){__VA_ARGS__},                    \
                BX_COUNT_OF(double, __VA_ARGS__))

/* 0, 1, 2 and so on. */
bx_tensor *ramp_of(bx_dtype dtype, bx_device device, bx_shape shape);

/* assert_error for a call that gives NULL on failure. */
#define assert_none(pointer, ...) assert_error((pointer) ? BX_OK : bx_last_status(), __VA_ARGS__)

#endif
