#include "compile/schedule/align.h"

#include <stdlib.h>

/* Numbers the points of a loop, as an array's offsets do. */
typedef struct numbering {
    int64_t offset, strides[BX_MAX_RANK];
} numbering;

/* The first loop's index along each axis, as a function of the second's. */
typedef struct index_map {
    int64_t start[BX_MAX_RANK];
    int axis[BX_MAX_RANK]; /* by the second's axis: which of the first's it moves along, or -1 */
    int64_t step[BX_MAX_RANK];
} index_map;

static bool insert_axis(bxi_draft *draft, int axis, int64_t size, bool reduced) {
    bxi_loop *loop = &draft->loop;
    if (loop->shape.rank == BX_MAX_RANK) return false;
    for (int i = 0; i < draft->in_count + draft->out_count; i++) {
        int64_t *strides = bxi_draft_array(draft, i)->strides;
        memmove(strides + axis + 1, strides + axis, (size_t)(loop->shape.rank - axis) * sizeof *strides);
        strides[axis] = 0;
    }
    bxi_axis_mask before = (1U << axis) - 1;
    loop->reduced =
        (loop->reduced & before) | (loop->reduced & ~before) << 1 | (bxi_axis_mask)reduced << axis;
    return bxi_shape_insert(&loop->shape, axis, size) == BX_OK;
}

/* Makes an axis two: `axis`, and after it one of size `inner`. */
static bool split_axis(bxi_draft *draft, numbering *points, int axis, int64_t inner) {
    bxi_loop *loop = &draft->loop;
    if (loop->shape.dims[axis] % inner != 0 ||
        !insert_axis(draft, axis, loop->shape.dims[axis] / inner, bxi_has_axis(loop->reduced, axis)))
        return false;
    loop->shape.dims[axis + 1] = inner;
    for (int i = 0; i < draft->in_count + draft->out_count; i++) {
        int64_t *strides = bxi_draft_array(draft, i)->strides;
        strides[axis] = strides[axis + 1] * inner;
    }
    for (int i = loop->shape.rank - 1; i > axis; i--) points->strides[i] = points->strides[i - 1];
    points->strides[axis] *= inner;
    return true;
}

/* Numbers the points by an array's offsets and then, above `span`, along the axes that it repeats. */
static int64_t number_points(const bx_shape *shape, const bxi_array *array, int64_t span, bool repeats_count,
                             numbering *points) {
    *points = (numbering){array->offset};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] == 1) continue;
        points->strides[axis] = array->strides[axis];
        if (array->strides[axis] != 0 || !repeats_count) continue;
        points->strides[axis] = span;
        span *= shape->dims[axis];
    }
    return span;
}

/* Whether the axes along which the numbers change count without gaps, so that a number tells its point. */
static bool is_dense(const bx_shape *shape, const numbering *points) {
    bxi_array array = {.shape = *shape};
    for (int axis = 0; axis < shape->rank; axis++) {
        array.strides[axis] = llabs(points->strides[axis]);
        if (array.strides[axis] == 0) array.shape.dims[axis] = 1;
    }
    return bxi_array_is_dense(&array);
}

/* The axis with the largest stride that is no larger than this one, or -1. */
static int axis_within(const bx_shape *shape, const numbering *points, int64_t stride) {
    int found = -1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (points->strides[axis] > 0 && points->strides[axis] <= stride &&
            (found < 0 || points->strides[axis] > points->strides[found]))
            found = axis;
    return found;
}

static bool map_axes(const bx_shape *target, const numbering *of_first, bxi_draft *second,
                     numbering *of_second, index_map *map) {
    for (int axis = 0; axis < second->loop.shape.rank; axis++) {
        int64_t stride = of_second->strides[axis], size = second->loop.shape.dims[axis];
        int found = map->axis[axis] = stride ? axis_within(target, of_first, llabs(stride)) : -1;
        if (stride == 0) continue;
        if (found < 0 || stride % of_first->strides[found] != 0) return false;
        int64_t step = map->step[axis] = stride / of_first->strides[found];
        if (llabs(step) * (size - 1) < target->dims[found]) continue;
        /* It runs on past the end of that axis, so its outer part is looked at again. */
        int64_t inner = target->dims[found] / llabs(step);
        if (inner < 2 || target->dims[found] % step != 0 || !split_axis(second, of_second, axis, inner))
            return false;
        axis--;
    }
    return true;
}

/* Finds where the map starts, and checks that it never carries from one axis into another. */
static bool stays_inside(const bx_shape *target, const numbering *of_first, const bx_shape *shape,
                         int64_t offset, index_map *map) {
    int64_t rest = offset;
    for (int axis = 0; axis < target->rank; axis++) {
        int64_t stride = of_first->strides[axis];
        int64_t lowest = map->start[axis] = stride ? offset / stride % target->dims[axis] : 0,
                highest = lowest;
        rest -= lowest * stride;
        for (int i = 0; i < shape->rank; i++)
            if (map->axis[i] == axis)
                *(map->step[i] < 0 ? &lowest : &highest) += map->step[i] * (shape->dims[i] - 1);
        if (lowest < 0 || highest >= target->dims[axis]) return false;
    }
    return rest == 0;
}

static void apply_map(bxi_draft *first, const index_map *map, const bx_shape *shape) {
    for (int i = 0; i < first->in_count + first->out_count; i++) {
        bxi_array *array = bxi_draft_array(first, i), old = *array;
        for (int axis = 0; axis < first->loop.shape.rank; axis++)
            array->offset += map->start[axis] * old.strides[axis];
        for (int axis = 0; axis < shape->rank; axis++)
            array->strides[axis] = map->axis[axis] < 0 ? 0 : map->step[axis] * old.strides[map->axis[axis]];
        array->shape = *shape;
    }
    bxi_axis_mask reduced = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (map->axis[axis] >= 0 && bxi_has_axis(first->loop.reduced, map->axis[axis])) reduced |= 1U << axis;
    first->loop.reduced = reduced;
    first->loop.shape = *shape;
}

/* A loop over the other's rows, such as one that finishes its statistics, becomes part of what each row does.
 */
static bool extend_along_rows(bxi_draft *second, int64_t row_length) {
    if (second->loop.reduced) return false;
    second->loop.program.row_outputs = (uint8_t)((1U << second->out_count) - 1);
    return insert_axis(second, second->loop.shape.rank, row_length, true);
}

bool bxi_align(bxi_draft *first, int first_array, bxi_draft *second, int second_array, bool one_to_one) {
    const bxi_array *anchor = bxi_draft_array(first, first_array);
    const bx_shape target = first->loop.shape;
    int64_t span = (int64_t)(anchor->storage->bytes / bx_dtype_size(anchor->dtype));
    int64_t size = bxi_shape_numel(&target), second_size = bxi_shape_numel(&second->loop.shape);
    if (one_to_one && span > 0 && second_size == span && size > span &&
        !extend_along_rows(second, size / span))
        return false;

    numbering of_first, of_second;
    int64_t count = number_points(&target, anchor, span, one_to_one, &of_first);
    number_points(&second->loop.shape, bxi_draft_array(second, second_array), span, one_to_one, &of_second);
    for (int axis = 0; axis < target.rank; axis++)
        if (of_first.strides[axis] < 0) return false;
    if (of_first.offset != 0 || !is_dense(&target, &of_first)) return false;
    if (one_to_one && (count != size || bxi_shape_numel(&second->loop.shape) != size ||
                       !is_dense(&second->loop.shape, &of_second)))
        return false;

    index_map map = {0};
    if (!map_axes(&target, &of_first, second, &of_second, &map) ||
        !stays_inside(&target, &of_first, &second->loop.shape, of_second.offset, &map))
        return false;
    apply_map(first, &map, &second->loop.shape);
    for (int i = 0; i < second->in_count + second->out_count; i++)
        bxi_draft_array(second, i)->shape = second->loop.shape;

    bxi_axis_mask *rows = &first->loop.reduced, *second_rows = &second->loop.reduced;
    if (one_to_one && *rows && *second_rows && *rows != *second_rows) return false;
    *rows = *second_rows = one_to_one ? *rows | *second_rows : *second_rows;
    return true;
}
