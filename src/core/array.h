/* A strided view of a storage: all that a backend knows of a tensor. */
#ifndef BORAX_CORE_ARRAY_H
#define BORAX_CORE_ARRAY_H

#include "core/dtype.h"
#include "core/shape.h"
#include "core/storage.h"

/* Plain data: copying an array does not retain its storage. */
typedef struct bxi_array {
    bx_dtype dtype;
    bx_device device;
    bx_shape shape;
    int64_t
        strides[BX_MAX_RANK]; /* in elements; may be zero or negative, and mean nothing on a size-1 axis */
    int64_t offset;           /* in elements */
    bxi_storage *storage;
} bxi_array;

static inline void *bxi_array_data(const bxi_array *array) {
    if (!array->storage || !array->storage->data) return NULL;
    return (char *)array->storage->data + array->offset * (int64_t)bx_dtype_size(array->dtype);
}

static inline int64_t bxi_array_numel(const bxi_array *array) {
    return bxi_shape_numel(&array->shape);
}

static inline size_t bxi_array_bytes(const bxi_array *array) {
    return (size_t)bxi_array_numel(array) * bx_dtype_size(array->dtype);
}

/* A dense array with no storage yet. */
bxi_array bxi_array_dense(bx_dtype dtype, bx_device device, const bx_shape *shape, bx_layout layout);

/* Lists the axes from slowest to fastest. Those that are broadcast or of size 1 keep their places. */
void bxi_array_order_in_memory(const bxi_array *array, int *order);

/* A dense array with no storage yet, whose axes lie in memory in the order of `model`'s, of the same rank. */
bxi_array bxi_array_dense_like(bx_dtype dtype, const bx_shape *shape, const bxi_array *model);

/* Whether the array is dense in that layout. An array with size-1 axes can be so in both. */
bool bxi_array_has_layout(const bxi_array *array, bx_layout layout);

/* Whether the elements fill one block, in any order of axes. */
bool bxi_array_is_dense(const bxi_array *array);

/* The layout that the strides are closer to. Where both fit, as with 1x1 images, size-1 axes' strides decide.
 */
bx_layout bxi_array_nearest_layout(const bxi_array *array);

/* The memory that it reads or writes, counting a broadcast element once. */
double bxi_array_distinct_bytes(const bxi_array *array);

/* Whether equal indices have equal offsets from the first element, given equal shapes. */
bool bxi_array_same_strides(const bxi_array *a, const bxi_array *b);

/* These change a view in place. Reshape gives false, changing nothing, if it would need a copy. */
bool bxi_array_reshape(bxi_array *array, const bx_shape *shape);
void bxi_array_broadcast(bxi_array *array, const bx_shape *shape);
void bxi_array_permute(bxi_array *array, const int *order);
void bxi_array_slice(bxi_array *array, int axis, int64_t start, int64_t count, int64_t step);

/* Views complex numbers as real ones, with the real and imaginary parts along a new last axis. */
void bxi_array_view_pairs(bxi_array *array);

/* Gives a dense array fresh storage, which bxi_array_release drops. Releasing twice is harmless. */
bx_status bxi_array_allocate(bxi_array *array);
void bxi_array_release(bxi_array *array);

#endif
