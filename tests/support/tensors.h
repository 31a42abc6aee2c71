/* Making and comparing tensors in tests. Everything here lives until the innermost scope ends. */
#ifndef BORAX_TESTS_TENSORS_H
#define BORAX_TESTS_TENSORS_H

#include "support/test.h"

#include <borax/borax.h>

/* Row-major numbers on the host. */
typedef struct host_array {
    bx_shape shape;
    int64_t count;
    double *at;
} host_array;

host_array host_zeros(bx_shape shape);

/* The elements of any tensor, which must not be an error. */
host_array host_read(bx_tensor *x);

/* Rounds, or for integers truncates and saturates, as a cast does. */
bx_tensor *host_upload(host_array array, bx_dtype dtype, bx_device device);

/* Between a row-major position and an index per axis. An index along a size-1 axis is ignored, as broadcast.
 */
void host_unravel(const bx_shape *shape, int64_t position, int64_t *index);
int64_t host_position(const bx_shape *shape, const int64_t *index);

/* Uniform in [low, high), the same for one seed. It does not depend on Borax's own generators. */
host_array host_random(bx_shape shape, double low, double high, uint64_t seed);

/* f32, in [-1, 1). */
bx_tensor *sample_tensor(bx_device device, bx_shape shape, uint64_t seed);

#define HOST_VALUES(...)                                                                                     \
    ((host_array){                                                                                           \
        {1, {BX_COUNT_OF(double, __VA_ARGS__)}}, BX_COUNT_OF(double, __VA_ARGS__), (double[]){__VA_ARGS__}})

/* `TENSOR(device, BX_SHAPE(2, 2), 1, 2, 3, 4)` is f32. */
#define TYPED_TENSOR(dtype, device, shape, ...)                                                              \
    bx_reshape(host_upload(HOST_VALUES(__VA_ARGS__), dtype, device), shape)
#define TENSOR(device, shape, ...) bx_reshape(host_upload(HOST_VALUES(__VA_ARGS__), BX_F32, device), shape)
#define VECTOR(device, ...) host_upload(HOST_VALUES(__VA_ARGS__), BX_F32, device)

/*
 * The one statement of tolerances. An element may be off by this share of its own size plus the tensor's root
 * mean square. Integers are exact.
 */
double tolerance_of(bx_dtype dtype);

/* NaN matches NaN, and an infinity itself. `what` starts the failure's message. */
void check_matches(const char *file, int line, const char *what, bx_tensor *x, host_array expected,
                   double tolerance);
void check_elements(const char *file, int line, const char *what, bx_tensor *x, host_array expected);
void check_kind(const char *file, int line, bx_tensor *x, bx_dtype dtype, bx_device device, bx_shape shape);

/* The elements in row-major order, whatever the shape, to 1e-5 or the dtype's tolerance if that is wider. */
#define assert_elements(x, ...) check_elements(__FILE__, __LINE__, #x, (x), HOST_VALUES(__VA_ARGS__))

/* One shape, and values within the tolerance of the first one's dtype. */
#define assert_matches(x, expected)                                                                          \
    do {                                                                                                     \
        bx_tensor *checked_ = (x);                                                                           \
        check_matches(__FILE__, __LINE__, #x, checked_, host_read(expected),                                 \
                      tolerance_of(bx_dtype_of(checked_)));                                                  \
    } while (0)

#define assert_identical(x, expected) check_matches(__FILE__, __LINE__, #x, (x), host_read(expected), 0)
#define assert_kind(x, dtype, device, shape) check_kind(__FILE__, __LINE__, (x), (dtype), (device), (shape))

/* assert_error for an expression that gives an error tensor. */
#define assert_refused(x, status, ...) assert_error(bx_status_of(x), status, __VA_ARGS__)

#endif
