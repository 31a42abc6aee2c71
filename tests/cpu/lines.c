/* The kernels that work along one axis. */
#include "cpu/arrays.h"

#include <math.h>

typedef struct line_case {
    bx_shape shape;
    bxi_axis_attrs attrs;
    int64_t length, inner, count;
} line_case;

static line_case draw_lines(void) {
    static const int64_t sizes[] = {1, 2, 5, 19, 300};
    line_case lines = {.shape.rank = (int)draw(1, 4), .inner = 1, .count = 1};
    lines.attrs.axis = (int32_t)draw(0, lines.shape.rank - 1);
    for (int axis = 0; axis < lines.shape.rank; axis++) {
        int64_t size = DRAW_FROM(sizes);
        lines.count *= lines.shape.dims[axis] = lines.count * size > 12000 ? 1 : size;
        if (axis > lines.attrs.axis) lines.inner *= lines.shape.dims[axis];
    }
    lines.length = lines.shape.dims[lines.attrs.axis];
    return lines;
}

/* Element `i`, moved along its line to `position` in an array whose lines are `length` long. */
static int64_t moved(const line_case *lines, int64_t i, int64_t position, int64_t length) {
    return (i / lines->inner / lines->length * length + position) * lines->inner + i % lines->inner;
}

static int64_t position_of(const line_case *lines, int64_t i) {
    return i / lines->inner % lines->length;
}

static void check(const line_case *lines, bxi_kernel kernel, const bxi_array *in, int in_count, bxi_array out,
                  const double *expected) {
    assert_ok(launch_on_cpu(kernel, &lines->attrs, in, in_count, &out, 1));
    expect_elements(&out, expected, 0);
}

static double combined(bxi_combine combine, double element, double update) {
    switch (combine) {
    case BXI_COMBINE_SET: return update;
    case BXI_COMBINE_ADD: return element + update;
    case BXI_COMBINE_MUL: return element * update;
    case BXI_COMBINE_MAX: return isnan(element) || element > update ? element : update;
    default: return isnan(element) || element < update ? element : update;
    }
}

static void indexing_trial(void) {
    line_case lines = draw_lines();
    bx_dtype dtype = draw_dtype();
    bx_shape table = lines.shape, held = lines.shape;
    int64_t size = table.dims[lines.attrs.axis] = draw(1, 7);
    for (int axis = 0; axis < held.rank; axis++)
        if (axis != lines.attrs.axis && draw(0, 1)) held.dims[axis] = 1;
    lines.attrs.combine = (int32_t)draw(BXI_COMBINE_SET, BXI_COMBINE_MIN);
    int64_t low = dtype >= BX_U8 ? 0 : -1;
    bxi_array in[] = {random_array(dtype, &table, low, 9),
                      random_array(draw(0, 1) ? BX_I64 : BX_I32, &held, -size, size - 1),
                      random_array(dtype, &lines.shape, low, 1)};
    bxi_array_broadcast(&in[1], &lines.shape);
    if (bxi_is_float(dtype)) set_element(&in[2], draw(0, lines.count - 1), NAN);
    double *gathered = zeroed_values(lines.count), *scattered = elements_of(&in[0]);
    for (int64_t i = 0; i < lines.count; i++) {
        int64_t at = moved(&lines, i, ((int64_t)element_at(&in[1], i) + size) % size, size);
        gathered[i] = element_at(&in[0], at);
        scattered[at] = combined(lines.attrs.combine, scattered[at], element_at(&in[2], i));
    }
    bxi_array result = dense_array(dtype, &lines.shape), updated = dense_array(dtype, &table);
    check(&lines, BXI_KERNEL_GATHER, in, 2, result, gathered);
    check(&lines, BXI_KERNEL_SCATTER, in, 3, updated, scattered);

    set_element(&in[1], draw(0, lines.count - 1), 77);
    assert_error(launch_on_cpu(BXI_KERNEL_GATHER, &lines.attrs, in, 2, &result, 1), BX_ERROR_INDEX,
                 "index 77");
    set_element(&in[1], 0, (double)(-size - 1));
    assert_error(launch_on_cpu(BXI_KERNEL_SCATTER, &lines.attrs, in, 3, &updated, 1), BX_ERROR_INDEX,
                 "out of range");
}

TEST(gather_and_scatter_match_plain_loops) {
    run_trials(indexing_trial, 50);
}

static void cumsum_trial(void) {
    line_case lines = draw_lines();
    bxi_array x = random_array((bx_dtype)draw(BX_F64, BX_I64), &lines.shape, -3, 9);
    double *sums = elements_of(&x);
    for (int64_t i = 0; i < lines.count; i++)
        if (position_of(&lines, i)) sums[i] += sums[i - lines.inner];
    check(&lines, BXI_KERNEL_CUMSUM, &x, 1, dense_array(x.dtype, &x.shape), sums);
}

TEST(cumsum_matches_plain_loops) {
    run_trials(cumsum_trial, 20);
}

static bool is_below(double a, double b) {
    return a < b || (isnan(b) && !isnan(a));
}

static void argsort_trial(void) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, -0.0, 0.0, 0.1, -0.1};
    line_case lines = draw_lines();
    lines.attrs.descending = (int32_t)draw(0, 1);
    bxi_array x = random_array(draw_dtype(), &lines.shape, -20, 20);
    for (int64_t i = 0; bxi_is_float(x.dtype) && i < lines.count; i += draw(1, 6))
        set_element(&x, i, DRAW_FROM(specials));
    double *values = elements_of(&x), *order = zeroed_values(lines.count);
    for (int64_t i = 0; i < lines.count; i++) {
        int64_t position = position_of(&lines, i), rank = 0;
        for (int64_t j = 0; j < lines.length; j++) {
            double other = values[i + (j - position) * lines.inner];
            bool below = is_below(other, values[i]), above = is_below(values[i], other);
            rank += below == above ? j < position : lines.attrs.descending ? above : below;
        }
        order[moved(&lines, i, rank, lines.length)] = (double)position;
    }
    check(&lines, BXI_KERNEL_ARGSORT, &x, 1, dense_array(BX_I64, &x.shape), order);
}

TEST(argsort_is_stable_and_puts_nan_last) {
    run_trials(argsort_trial, 25);
}
