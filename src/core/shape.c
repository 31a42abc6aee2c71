#include "core/shape.h"

#include "base/error.h"

#include <inttypes.h>

bool bxi_shape_equal(const bx_shape *a, const bx_shape *b) {
    if (a->rank != b->rank) return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i]) return false;
    return true;
}

static bx_status check_rank(int rank) {
    if (rank >= 0 && rank <= BX_MAX_RANK) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "rank %d is outside the range 0 to %d", rank, BX_MAX_RANK);
}

bx_status bxi_shape_check(const bx_shape *shape) {
    BXI_TRY(check_rank(shape->rank));
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        int64_t size = shape->dims[i];
        if (size < 0) return bxi_fail(BX_ERROR_SHAPE, "shape %s has a negative size", BXI_SHAPE_TEXT(*shape));
        if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > BXI_MOST_ELEMENTS))
            return bxi_fail(BX_ERROR_SHAPE, "shape %s has too many elements", BXI_SHAPE_TEXT(*shape));
    }
    return BX_OK;
}

bool bxi_shape_broadcast(bx_shape *shape, const bx_shape *other) {
    if (bxi_shape_equal(shape, other)) return true;
    bx_shape result = {.rank = shape->rank > other->rank ? shape->rank : other->rank};
    for (int back = 1; back <= result.rank; back++) {
        int64_t a = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
        int64_t b = back <= other->rank ? other->dims[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1) return false;
        result.dims[result.rank - back] = a == 1 ? b : a;
    }
    *shape = result;
    return true;
}

bx_status bxi_shape_insert(bx_shape *shape, int axis, int64_t size) {
    BXI_TRY(check_rank(shape->rank + 1));
    for (int i = shape->rank++; i > axis; i--) shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = size;
    return BX_OK;
}

void bxi_shape_remove(bx_shape *shape, int axis) {
    shape->rank--;
    for (int i = axis; i < shape->rank; i++) shape->dims[i] = shape->dims[i + 1];
    shape->dims[shape->rank] = 0;
}

bx_status bxi_axis_resolve(int *axis, int rank) {
    if (*axis < -rank || *axis >= rank)
        return bxi_fail(BX_ERROR_SHAPE, "axis %d is out of range for rank %d", *axis, rank);
    if (*axis < 0) *axis += rank;
    return BX_OK;
}

bx_status bxi_axes_resolve(const bx_axes *axes, int rank, bxi_axis_mask *mask) {
    *mask = 0;
    if (axes->count < 0 || axes->count > BX_MAX_RANK)
        return bxi_fail(BX_ERROR_SHAPE, "a count of %d axes is outside the range 0 to %d", axes->count,
                        BX_MAX_RANK);
    for (int i = 0; i < axes->count; i++) {
        int axis = axes->at[i];
        BXI_TRY(bxi_axis_resolve(&axis, rank));
        if (bxi_has_axis(*mask, axis)) return bxi_fail(BX_ERROR_SHAPE, "axis %d is given twice", axis);
        *mask |= 1U << axis;
    }
    return BX_OK;
}

bxi_shape_text bxi_shape_format(const bx_shape *shape) {
    bxi_shape_text result = {"["};
    size_t used = 1;
    for (int i = 0; i < shape->rank && i < BX_MAX_RANK; i++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64, i ? ", " : "",
                                 shape->dims[i]);
    result.text[used] = ']';
    return result;
}
