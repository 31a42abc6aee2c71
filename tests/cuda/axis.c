/* Gather, scatter, cumulative sums, sorting and top-k. */
#include "cuda/mirror.h"

#include <math.h>

static bx_shape draw_lines(bxi_axis_attrs *attrs) {
    static const int64_t lengths[] = {1, 2, 7, 32, 33, 100, 129, 500, 513, 1024, 1025, 4096, 5000, 30000},
                         counts[] = {1, 1, 2, 5, 16, 40};
    bx_shape shape = {.rank = (int)draw(1, 3)};
    attrs->axis = (int32_t)draw(0, shape.rank - 1);
    do {
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = axis == attrs->axis ? DRAW_FROM(lengths) : DRAW_FROM(counts);
    } while (bxi_shape_numel(&shape) > 100000);
    return shape;
}

static bx_shape with_length(bx_shape shape, int axis, int64_t length) {
    shape.dims[axis] = length;
    return shape;
}

static void check(bxi_kernel kernel, const bxi_axis_attrs *attrs, const bxi_array *in, int in_count,
                  bxi_array out) {
    mirror_launch(
        (bxi_launch){kernel, .attrs = attrs, .in = in, .in_count = in_count, .out = &out, .out_count = 1}, 0);
}

/* ---- Random shapes, dtypes and strides. Whole numbers make every order of additions exact ---- */

static bxi_combine current_combine;

static void indexing_trial(void) {
    static const int64_t most_sizes[] = {5, 300, 3000};
    bxi_axis_attrs attrs = {.combine = (int32_t)current_combine};
    for (int i = 0; i < attrs.combine; i++) draw(0, 1); /* so that each mode meets other shapes */
    bx_shape picked = draw_lines(&attrs), held = picked;
    int64_t size = draw(1, DRAW_FROM(most_sizes));
    size = bxi_shape_numel(&picked) / picked.dims[attrs.axis] > 100 ? size % 300 + 1 : size;
    bx_shape whole = with_length(picked, attrs.axis, size);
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

#define INDEXING_TEST(name, combine)                                                                         \
    KERNEL_TEST(name) {                                                                                      \
        current_combine = (combine);                                                                         \
        mirror_trials(device, indexing_trial, 3);                                                            \
    }

INDEXING_TEST(gather_and_set_match_the_cpu, BXI_COMBINE_SET)
INDEXING_TEST(gather_and_add_match_the_cpu, BXI_COMBINE_ADD)
INDEXING_TEST(gather_and_mul_match_the_cpu, BXI_COMBINE_MUL)
INDEXING_TEST(gather_and_max_match_the_cpu, BXI_COMBINE_MAX)
INDEXING_TEST(gather_and_min_match_the_cpu, BXI_COMBINE_MIN)

static void cumsum_trial(void) {
    bxi_axis_attrs attrs = {0};
    bx_shape shape = draw_lines(&attrs);
    bxi_array x = drawn_array(draw(0, 3) ? draw_float_dtype() : BX_I64, &shape, -3, 3);
    check(BXI_KERNEL_CUMSUM, &attrs, &x, 1, dense_array(x.dtype, &shape));
}

KERNEL_TEST(cumulative_sums_match_the_cpu) {
    mirror_trials(device, cumsum_trial, 14);
}

static void check_order(const bxi_array *x, bxi_axis_attrs attrs, int64_t k) {
    static const double special[] = {NAN, -0.0, INFINITY, -INFINITY, 0.25, -NAN, 0.1, -0.1};
    for (size_t i = 0; i < BXI_COUNT(special) && bxi_is_float(x->dtype); i++)
        set_element(x, draw(0, bxi_array_numel(x) - 1), special[i]);
    bx_shape shape = k ? with_length(x->shape, attrs.axis, k) : x->shape;
    check(k ? BXI_KERNEL_TOP_K : BXI_KERNEL_ARGSORT, &attrs, x, 1, dense_array(BX_I64, &shape));
}

static void argsort_trial(void) {
    bxi_axis_attrs attrs = {.descending = draw(0, 1)};
    bx_shape shape = draw_lines(&attrs);
    bxi_array x = drawn_array(draw_dtype(), &shape, -100, 100);
    check_order(&x, attrs, 0);
}

KERNEL_TEST(sorting_matches_the_cpu) {
    mirror_trials(device, argsort_trial, 8);
}

static void top_k_trial(void) {
    bxi_axis_attrs attrs = {.descending = draw(0, 1)};
    bx_shape shape = draw_lines(&attrs);
    bxi_array x = drawn_array(draw_dtype(), &shape, -100, 100);
    check_order(&x, attrs, draw(1, 1 + (shape.dims[attrs.axis] - 1) / draw(1, 20)));
}

KERNEL_TEST(top_k_matches_the_cpu) {
    mirror_trials(device, top_k_trial, 6);
}

/* ---- A case for each path, at sizes that fill the GPU ---- */

typedef struct path_case {
    const char *name;
    bxi_kernel kernel;
    bx_dtype dtype;
    int64_t before, length, after; /* the shape, whose middle axis is worked on */
    int64_t most;                  /* the magnitude of elements */
    int64_t size;                  /* k, or that of a scatter's result */
    bxi_combine combine;
    bool descending, shares_indices, is_skewed;
} path_case;

static const path_case *current;

static bxi_array row_major(bx_dtype dtype, bx_shape shape, int64_t most) {
    const int64_t most_drawn = 1 << 29, drawn = most < most_drawn ? most : most_drawn;
    bxi_array array = drawn_dense(dtype, &shape, BX_LAYOUT_ROW_MAJOR, -drawn, drawn);
    for (int64_t i = 0; most > drawn && i < bxi_array_numel(&array); i++)
        set_element(&array, i, element_at(&array, i) * (double)draw(1, most / drawn));
    return array;
}

static void check_scatter(const bxi_array *updates, const bxi_axis_attrs *attrs) {
    bx_shape whole = with_length(updates->shape, 1, current->size);
    bx_shape held = current->shares_indices ? BX_SHAPE(1, updates->shape.dims[1], 1) : updates->shape;
    bxi_array indices = row_major(BX_I64, held, current->size - 1);
    for (int64_t i = 0; current->is_skewed && i < bxi_array_numel(&indices); i++)
        if (draw(0, 9)) set_element(&indices, i, draw(0, 30) ? 3 : 5);
    bxi_array_broadcast(&indices, &updates->shape);
    bxi_array in[] = {row_major(updates->dtype, whole, current->most), indices, *updates};
    check(BXI_KERNEL_GATHER, attrs, in, 2, row_major(updates->dtype, updates->shape, 1));
    check(BXI_KERNEL_SCATTER, attrs, in, 3, row_major(updates->dtype, whole, 1));
}

/* Once is enough, though trials repeat for each of the CPU's instruction sets. */
static void path_trial(void) {
    if (!current) return;
    bxi_axis_attrs attrs = {
        .axis = 1, .combine = (int32_t)current->combine, .descending = current->descending};
    bxi_array x =
        row_major(current->dtype, BX_SHAPE(current->before, current->length, current->after), current->most);
    if (current->kernel == BXI_KERNEL_SCATTER)
        check_scatter(&x, &attrs);
    else if (current->kernel == BXI_KERNEL_CUMSUM)
        check(BXI_KERNEL_CUMSUM, &attrs, &x, 1, row_major(x.dtype, x.shape, 1));
    else
        check_order(&x, attrs, current->size);
    current = NULL;
}

// clang-format off
static const path_case paths[] = {
    /* name                       kernel              dtype    before  length   after most */
    {"scan/three_levels",         BXI_KERNEL_CUMSUM,  BX_F64,  1,      4500001, 1,    3},
    {"scan/packed",               BXI_KERNEL_CUMSUM,  BX_F32,  3,      600000,  1,    3},
    {"scan/unaligned_lines",      BXI_KERNEL_CUMSUM,  BX_I64,  3,      300001,  1,    1000},
    {"scan/few_side_by_side",     BXI_KERNEL_CUMSUM,  BX_BF16, 1,      200000,  3,    3},
    {"scan/short_lines",          BXI_KERNEL_CUMSUM,  BX_F16,  30001,  23,      1,    3},
    {"scan/strips",               BXI_KERNEL_CUMSUM,  BX_F32,  2,      9001,    50,   3},
    {"sort/largest_tiles",        BXI_KERNEL_ARGSORT, BX_F32,  1,      2300003, 1,    1 << 24},
    {"sort/long_keys",            BXI_KERNEL_ARGSORT, BX_I64,  2,      1100001, 1,    1LL << 50, .descending = true},
    {"sort/one_pass",             BXI_KERNEL_ARGSORT, BX_I8,   2,      9001,    30,   100},
    {"sort/in_blocks",            BXI_KERNEL_ARGSORT, BX_F64,  150,    4001,    1,    1 << 20},
    {"sort/in_whole_warps",       BXI_KERNEL_ARGSORT, BX_F32,  1501,   400,     1,    300, .descending = true},
    {"sort/in_few_lanes",         BXI_KERNEL_ARGSORT, BX_BF16, 20001,  27,      1,    10},
    {"top_k/in_parts",            BXI_KERNEL_TOP_K,   BX_F32,  20,     50257,   1,    1 << 20, .size = 50, .descending = true},
    {"top_k/many_of_one_line",    BXI_KERNEL_TOP_K,   BX_F64,  1,      1000003, 1,    1 << 16, .size = 20001},
    {"top_k/mostly_ties",         BXI_KERNEL_TOP_K,   BX_F16,  3,      100001,  2,    2,       .size = 700},
    {"top_k/in_blocks",           BXI_KERNEL_TOP_K,   BX_I32,  1100,   1000,    1,    1 << 30, .size = 5, .descending = true},
    {"scatter/rows",              BXI_KERNEL_SCATTER, BX_F32,  1,      20001,   64,   9, .size = 3001,   .combine = BXI_COMBINE_ADD, .shares_indices = true},
    {"scatter/skewed_rows",       BXI_KERNEL_SCATTER, BX_BF16, 1,      150001,  8,    3, .size = 70000,  .combine = BXI_COMBINE_ADD, .shares_indices = true, .is_skewed = true},
    {"scatter/set_odd_rows",      BXI_KERNEL_SCATTER, BX_F16,  3,      5001,    30,   9, .size = 700,    .combine = BXI_COMBINE_SET, .shares_indices = true, .is_skewed = true},
    {"scatter/set_elements",      BXI_KERNEL_SCATTER, BX_I8,   3,      200001,  2,    99, .size = 150000, .combine = BXI_COMBINE_SET},
    {"scatter/set_few_of_many",   BXI_KERNEL_SCATTER, BX_F32,  7,      300,     1,    99, .size = 50000, .combine = BXI_COMBINE_SET, .is_skewed = true},
    {"scatter/skewed_elements",   BXI_KERNEL_SCATTER, BX_I64,  2,      300001,  1,    9, .size = 1000,   .combine = BXI_COMBINE_ADD, .is_skewed = true},
    {"scatter/few_of_many",       BXI_KERNEL_SCATTER, BX_F32,  5,      9001,    1,    1 << 20, .size = 100000, .combine = BXI_COMBINE_MAX, .is_skewed = true},
    {"scatter/wide_rows",         BXI_KERNEL_SCATTER, BX_F32,  1,      40001,   64,   9, .size = 3001,   .combine = BXI_COMBINE_ADD, .shares_indices = true, .is_skewed = true},
    {"scatter/tallied_lines",     BXI_KERNEL_SCATTER, BX_F32,  301,    1000,    1,    999, .size = 300,  .combine = BXI_COMBINE_ADD},
    {"scatter/tallied_minima",    BXI_KERNEL_SCATTER, BX_F64,  1,      90001,   3,    999, .size = 40000, .combine = BXI_COMBINE_MIN, .shares_indices = true},
    {"scatter/short_lines",       BXI_KERNEL_SCATTER, BX_F64,  10001,  30,      1,    2, .size = 9,      .combine = BXI_COMBINE_MUL},
};
// clang-format on

static void run_path(bx_device device, const void *data) {
    current = data;
    static path_case smaller;
    smaller = *current;
    if (device.kind == BX_DEVICE_CPU) { /* it only compiles, for a GPU so small that this fills it */
        smaller.before = smaller.before > 4 ? 4 : smaller.before;
        smaller.length = smaller.length > 70000 ? 70000 : smaller.length;
        current = &smaller;
    }
    mirror_trials(device, path_trial, 1);
}

__attribute__((constructor)) static void register_paths(void) {
    for (size_t i = 0; i < BXI_COUNT(paths); i++)
        test_register(__FILE__, paths[i].name, TEST_KERNEL, run_path, &paths[i]);
}
