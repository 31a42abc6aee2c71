#include "core/array.h"

#include <stdlib.h>

/* `order` lists the axes from slowest to fastest. */
static void set_dense_strides(bxi_array *array, const int *order) {
    int64_t stride = 1;
    for (int i = array->shape.rank - 1; i >= 0; i--) {
        array->strides[order[i]] = stride;
        if (array->shape.dims[order[i]] > 1) stride *= array->shape.dims[order[i]];
    }
}

static void layout_order(int rank, bx_layout layout, int *order) {
    for (int i = 0; i < rank; i++) order[i] = i;
    if (layout != BX_LAYOUT_CHANNELS_LAST || rank < 3) return;
    for (int i = 1; i < rank - 1; i++) order[i] = i + 1;
    order[rank - 1] = 1;
}

void bxi_array_order_in_memory(const bxi_array *array, int *order) {
    int places[BX_MAX_RANK], count = 0;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        order[axis] = axis;
        if (array->shape.dims[axis] <= 1 || array->strides[axis] == 0) continue;
        places[count] = axis;
        int i = count++;
        for (; i > 0 && llabs(array->strides[order[places[i - 1]]]) < llabs(array->strides[axis]); i--)
            order[places[i]] = order[places[i - 1]];
        order[places[i]] = axis;
    }
}

bxi_array bxi_array_dense(bx_dtype dtype, bx_device device, const bx_shape *shape, bx_layout layout) {
    bxi_array array = {.dtype = dtype, .device = device, .shape = *shape};
    int order[BX_MAX_RANK];
    layout_order(shape->rank, layout, order);
    set_dense_strides(&array, order);
    return array;
}

bxi_array bxi_array_dense_like(bx_dtype dtype, const bx_shape *shape, const bxi_array *model) {
    /* A one-channel or one-pixel image fits both layouts, and should not lose the one that it was given. */
    if (bxi_array_nearest_layout(model) == BX_LAYOUT_CHANNELS_LAST &&
        bxi_array_has_layout(model, BX_LAYOUT_CHANNELS_LAST))
        return bxi_array_dense(dtype, model->device, shape, BX_LAYOUT_CHANNELS_LAST);
    bxi_array array = {.dtype = dtype, .device = model->device, .shape = *shape};
    int order[BX_MAX_RANK] = {0};
    bxi_array_order_in_memory(model, order);
    set_dense_strides(&array, order);
    return array;
}

static bool is_dense_in_order(const bxi_array *array, const int *order) {
    int64_t stride = 1;
    bool dense = true;
    for (int i = array->shape.rank - 1; i >= 0; i--) {
        int64_t size = array->shape.dims[order[i]];
        if (size != 1 && array->strides[order[i]] != stride) dense = false;
        stride *= size;
    }
    return dense || stride == 0;
}

bool bxi_array_has_layout(const bxi_array *array, bx_layout layout) {
    int order[BX_MAX_RANK];
    layout_order(array->shape.rank, layout, order);
    return is_dense_in_order(array, order);
}

bool bxi_array_is_dense(const bxi_array *array) {
    int order[BX_MAX_RANK] = {0};
    bxi_array_order_in_memory(array, order);
    return is_dense_in_order(array, order);
}

bx_layout bxi_array_nearest_layout(const bxi_array *array) {
    int rank = array->shape.rank;
    if (rank < 3 || array->strides[1] == 0) return BX_LAYOUT_ROW_MAJOR;
    int slowest = 2;
    while (slowest < rank - 1 && array->shape.dims[slowest] == 1) slowest++;
    int64_t spatial_stride = llabs(array->strides[slowest]);
    int64_t channel_stride = llabs(array->strides[1]);
    if (channel_stride != spatial_stride)
        return channel_stride < spatial_stride ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
    return array->shape.dims[slowest] > 1 ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
}

double bxi_array_distinct_bytes(const bxi_array *array) {
    double bytes = array->storage ? (double)bx_dtype_size(array->dtype) : 0;
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->strides[axis] != 0) bytes *= (double)array->shape.dims[axis];
    return bytes;
}

bool bxi_array_same_strides(const bxi_array *a, const bxi_array *b) {
    for (int i = 0; i < a->shape.rank; i++)
        if (a->shape.dims[i] > 1 && a->strides[i] != b->strides[i]) return false;
    return true;
}

bool bxi_array_reshape(bxi_array *array, const bx_shape *shape) {
    if (bxi_shape_equal(&array->shape, shape)) return true;
    bxi_array result = bxi_array_dense(array->dtype, array->device, shape, BX_LAYOUT_ROW_MAJOR);

    /* From the fastest axis, each new axis takes its share of a run of old axes that lie back to back. */
    int old = array->shape.rank - 1;
    int64_t left = 1, stride = 1;
    for (int axis = bxi_array_numel(array) > 0 ? shape->rank - 1 : -1; axis >= 0; axis--) {
        int64_t size = shape->dims[axis];
        for (; left % size != 0 && old >= 0; old--) {
            if (array->shape.dims[old] == 1) continue;
            if (left == 1) stride = array->strides[old];
            if (array->strides[old] != stride * left) return false;
            left *= array->shape.dims[old];
        }
        result.strides[axis] = stride;
        stride *= size;
        left /= size;
    }
    result.offset = array->offset;
    result.storage = array->storage;
    *array = result;
    return true;
}

void bxi_array_broadcast(bxi_array *array, const bx_shape *shape) {
    int added = shape->rank - array->shape.rank;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        bool kept = axis >= added && array->shape.dims[axis - added] == shape->dims[axis];
        array->strides[axis] = kept ? array->strides[axis - added] : 0;
    }
    array->shape = *shape;
}

void bxi_array_permute(bxi_array *array, const int *order) {
    bxi_array source = *array;
    for (int i = 0; i < source.shape.rank; i++) {
        array->shape.dims[i] = source.shape.dims[order[i]];
        array->strides[i] = source.strides[order[i]];
    }
}

void bxi_array_slice(bxi_array *array, int axis, int64_t start, int64_t count, int64_t step) {
    if (count > 0) array->offset += start * array->strides[axis];
    if (count > 1) array->strides[axis] *= step;
    array->shape.dims[axis] = count;
}

void bxi_array_view_pairs(bxi_array *array) {
    array->dtype = bxi_part_dtype(array->dtype);
    array->offset *= 2;
    for (int axis = 0; axis < array->shape.rank; axis++) array->strides[axis] *= 2;
    array->strides[array->shape.rank] = 1;
    array->shape.dims[array->shape.rank++] = 2;
}

bx_status bxi_array_allocate(bxi_array *array) {
    array->offset = 0;
    array->storage = bxi_storage_create(array->device, bxi_array_bytes(array));
    return array->storage ? BX_OK : BX_ERROR_MEMORY;
}

void bxi_array_release(bxi_array *array) {
    bxi_release(array->storage);
    array->storage = NULL;
}
