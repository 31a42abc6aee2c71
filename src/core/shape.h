/* Shapes and axes. The checks raise errors that give the values at fault. */
#ifndef BORAX_CORE_SHAPE_H
#define BORAX_CORE_SHAPE_H

#include <borax/tensor.h>

/* Leaves room for element sizes and for sums of offsets. */
#define BXI_MOST_ELEMENTS (INT64_MAX / 64)

/* A set of axes: bit i stands for axis i. */
typedef uint32_t bxi_axis_mask;

static inline bool bxi_has_axis(bxi_axis_mask mask, int axis) {
    return (mask >> axis) & 1U;
}

static inline int64_t bxi_shape_numel(const bx_shape *shape) {
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) count *= shape->dims[i];
    return count;
}

bool bxi_shape_equal(const bx_shape *a, const bx_shape *b);

/* Refuses a bad rank, a negative size, and a product of non-zero sizes that could overflow a byte count. */
bx_status bxi_shape_check(const bx_shape *shape);

/* Widens `shape` so that `other` broadcasts to it. False, raising nothing, if they conflict. */
bool bxi_shape_broadcast(bx_shape *shape, const bx_shape *other);

bx_status bxi_shape_insert(bx_shape *shape, int axis, int64_t size);
void bxi_shape_remove(bx_shape *shape, int axis);

/* Turns an axis that may count from the end into one in [0, rank). */
bx_status bxi_axis_resolve(int *axis, int rank);

/* Refuses an axis out of range or given twice. */
bx_status bxi_axes_resolve(const bx_axes *axes, int rank, bxi_axis_mask *mask);

typedef struct bxi_shape_text {
    char text[8 + 22 * BX_MAX_RANK];
} bxi_shape_text;

bxi_shape_text bxi_shape_format(const bx_shape *shape);

/* "[2, 3]", valid until the end of the full expression. */
#define BXI_SHAPE_TEXT(shape) (bxi_shape_format(&(shape)).text)

#endif
