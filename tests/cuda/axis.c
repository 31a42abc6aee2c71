/* Gather, scatter, cumulative sums and sorting. */
#include "cuda/mirror.h"

#include <math.h>

static bx_shape draw_lines(bxi_axis_attrs *attrs) {
    static const int64_t lengths[] = {1, 2, 7, 32, 33, 500, 1024, 1025, 5000, 30000},
                         counts[] = {1, 1, 2, 5, 16, 40};
    bx_shape shape = {.rank = (int)draw(1, 3)};
    attrs->axis = (int32_t)draw(0, shape.rank - 1);
    do {
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = axis == attrs->axis ? DRAW_FROM(lengths) : DRAW_FROM(counts);
    } while (bxi_shape_numel(&shape) > 100000);
    return shape;
}

static void check(bxi_kernel kernel, const bxi_axis_attrs *attrs, const bxi_array *in, int in_count,
                  bxi_array out) {
    mirror_launch(
        (bxi_launch){kernel, .attrs = attrs, .in = in, .in_count = in_count, .out = &out, .out_count = 1}, 0);
}

static void indexing_trial(void) {
    bxi_axis_attrs attrs = {.combine = (int32_t)draw(BXI_COMBINE_SET, BXI_COMBINE_MIN)};
    bx_shape picked = draw_lines(&attrs), whole = picked, held = picked;
    int64_t size = whole.dims[attrs.axis] = draw(1, draw(0, 1) ? 5 : 300);
    for (int axis = 0, shares = (int)draw(0, 1); shares && axis < held.rank; axis++)
        if (axis != attrs.axis) held.dims[axis] = 1;
    bxi_array indices = drawn_array(draw(0, 1) ? BX_I64 : BX_I32, &held, -size, size - 1);
    bxi_array_broadcast(&indices, &picked);
    bx_dtype dtype = draw_dtype();
    int64_t most = attrs.combine == BXI_COMBINE_MUL ? 1 : 50;
    bxi_array in[] = {drawn_array(dtype, &whole, -50, 50), indices, drawn_array(dtype, &picked, -most, most)};
    check(BXI_KERNEL_GATHER, &attrs, in, 2, dense_array(dtype, &picked));
    check(BXI_KERNEL_SCATTER, &attrs, in, 3, dense_array(dtype, &whole));
}

KERNEL_TEST(gather_and_scatter_match_the_cpu) {
    mirror_trials(device, indexing_trial, 20);
}

static void cumsum_trial(void) {
    bxi_axis_attrs attrs = {0};
    bx_shape shape = draw_lines(&attrs);
    bxi_array x = drawn_array(draw(0, 3) ? draw_float_dtype() : BX_I64, &shape, -3, 3);
    check(BXI_KERNEL_CUMSUM, &attrs, &x, 1, dense_array(x.dtype, &shape));
}

KERNEL_TEST(cumulative_sums_match_the_cpu) {
    mirror_trials(device, cumsum_trial, 20);
}

static void argsort_trial(void) {
    static const double special[] = {NAN, -0.0, INFINITY, -INFINITY, 0.25, NAN};
    bxi_axis_attrs attrs = {.descending = (int32_t)draw(0, 1)};
    bx_shape shape = draw_lines(&attrs);
    bxi_array x = drawn_array(draw_dtype(), &shape, -100, 100);
    for (size_t i = 0; i < BXI_COUNT(special) && bxi_is_float(x.dtype); i++)
        set_element(&x, draw(0, bxi_array_numel(&x) - 1), special[i]);
    check(BXI_KERNEL_ARGSORT, &attrs, &x, 1, dense_array(BX_I64, &shape));
}

KERNEL_TEST(sorting_matches_the_cpu) {
    mirror_trials(device, argsort_trial, 15);
}
