#include "support/tensors.h"

#include "core/host.h"

#include <math.h>
#include <stdlib.h>

host_array host_zeros(bx_shape shape) {
    int64_t count = bxi_shape_numel(&shape);
    double *values = bxi_scope_alloc((size_t)count, sizeof *values);
    require(values);
    return (host_array){shape, count, values};
}

static void require_no_error(const char *file, int line, const char *what, const bx_tensor *x) {
    if (bx_status_of(x) != BX_OK) test_fail_at(file, line, "%s is an error: %s", what, bx_error_of(x));
}

host_array host_read(bx_tensor *x) {
    require_no_error(__FILE__, __LINE__, "a tensor to read", x);
    const void *elements = bxi_read_elements(x);
    if (!elements) test_fail("%s", bx_last_error());
    host_array array = host_zeros(bx_shape_of(x));
    for (int64_t i = 0; i < array.count; i++) array.at[i] = bxi_load_element(elements, bx_dtype_of(x), i);
    return array;
}

bx_tensor *host_upload(host_array array, bx_dtype dtype, bx_device device) {
    return bx_to_device(bx_cast(bx_from_host(array.at, array.shape, BX_OPTS(tensor, BX_F64)), dtype), device);
}

void host_unravel(const bx_shape *shape, int64_t position, int64_t *index) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = position % shape->dims[axis];
        position /= shape->dims[axis];
    }
}

int64_t host_position(const bx_shape *shape, const int64_t *index) {
    int64_t position = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1) position = position * shape->dims[axis] + index[axis];
    return position;
}

host_array host_random(bx_shape shape, double low, double high, uint64_t seed) {
    host_array array = host_zeros(shape);
    uint64_t scrambled = (seed + 1) * 0x9e3779b97f4a7c15U;
    unsigned short state[3] = {(unsigned short)(scrambled >> 16), (unsigned short)(scrambled >> 32),
                               (unsigned short)(scrambled >> 48)};
    for (int64_t i = 0; i < array.count; i++) array.at[i] = low + (high - low) * erand48(state);
    return array;
}

bx_tensor *sample_tensor(bx_device device, bx_shape shape, uint64_t seed) {
    return host_upload(host_random(shape, -1, 1, seed), BX_F32, device);
}

double tolerance_of(bx_dtype dtype) {
    switch (dtype) {
    case BX_F64: return 1e-10;
    case BX_F32: return 2e-5;
    case BX_F16: return 4e-3;
    case BX_BF16: return 3e-2;
    default: return 0;
    }
}

static double root_mean_square(host_array array) {
    double sum = 0;
    for (int64_t i = 0; i < array.count; i++)
        if (isfinite(array.at[i])) sum += array.at[i] * array.at[i];
    return sqrt(sum / (double)array.count);
}

static void compare(const char *file, int line, const char *what, host_array found, host_array expected,
                    double tolerance, double floor) {
    for (int64_t i = 0; i < found.count; i++) {
        double a = found.at[i], b = expected.at[i];
        if (a == b || (isnan(a) && isnan(b)) || (isfinite(b) && fabs(a - b) <= tolerance * (fabs(b) + floor)))
            continue;
        test_fail_at(file, line, "%s: element %lld of %s is %.12g, not %.12g", what, (long long)i,
                     BXI_SHAPE_TEXT(found.shape), a, b);
    }
}

void check_matches(const char *file, int line, const char *what, bx_tensor *x, host_array expected,
                   double tolerance) {
    require_no_error(file, line, what, x);
    host_array found = host_read(x);
    if (!bxi_shape_equal(&found.shape, &expected.shape))
        test_fail_at(file, line, "%s has shape %s, not %s", what, BXI_SHAPE_TEXT(found.shape),
                     BXI_SHAPE_TEXT(expected.shape));
    /* A result that is zero by cancellation has no size of its own to judge it by. */
    compare(file, line, what, found, expected, tolerance, fmax(root_mean_square(expected), 0.05));
}

void check_elements(const char *file, int line, const char *what, bx_tensor *x, host_array expected) {
    require_no_error(file, line, what, x);
    host_array found = host_read(x);
    if (found.count != expected.count)
        test_fail_at(file, line, "%s has shape %s, not %lld elements", what, BXI_SHAPE_TEXT(found.shape),
                     (long long)expected.count);
    bx_dtype dtype = bx_dtype_of(x);
    compare(file, line, what, found, expected,
            bxi_is_half(dtype) || !bxi_is_float(dtype) ? tolerance_of(dtype) : 5e-6, 1);
}

void check_kind(const char *file, int line, bx_tensor *x, bx_dtype dtype, bx_device device, bx_shape shape) {
    require_no_error(file, line, "the tensor", x);
    const bxi_array *array = x->array;
    if (array->dtype != dtype || !bx_device_equal(array->device, device) ||
        !bxi_shape_equal(&array->shape, &shape))
        test_fail_at(file, line, "the tensor is %s %s on %s, not %s %s on %s", bx_dtype_name(array->dtype),
                     BXI_SHAPE_TEXT(array->shape), bx_device_name(array->device), bx_dtype_name(dtype),
                     BXI_SHAPE_TEXT(shape), bx_device_name(device));
}
