/* Pooling and resizing. */
#include "cuda/mirror.h"

#include <math.h>

typedef struct image_case {
    bx_shape x, y;
    bx_layout layout;
    bool is_tidy;
} image_case;

static int64_t draw_extent(int rank) {
    return draw(1, rank == 3 ? 300 : rank == 4 ? 24 : 7);
}

static image_case draw_case(void) {
    static const int64_t channels[] = {1, 3, 6, 8, 20, 32};
    image_case test = {.x = {draw(0, 1) ? 4 : (int)draw(3, 5), {draw(1, 3), DRAW_FROM(channels)}},
                       .layout = draw(0, 1) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR,
                       .is_tidy = draw(0, 3)};
    test.y = test.x;
    for (int axis = 2; axis < test.x.rank; axis++) {
        test.x.dims[axis] = draw_extent(test.x.rank);
        test.y.dims[axis] = draw(0, 7) ? draw_extent(test.x.rank) : 1;
    }
    return test;
}

static bxi_array images(const image_case *test, bx_dtype dtype, const bx_shape *shape) {
    return test->is_tidy ? drawn_dense(dtype, shape, test->layout, 0, 5) : drawn_array(dtype, shape, 0, 5);
}

static bxi_array check(const image_case *test, bxi_launch launch, bx_dtype dtype, const bx_shape *shape) {
    bxi_array out = drawn_dense(dtype, shape, test->layout, 0, 0);
    launch.out = &out;
    launch.out_count = 1;
    mirror_launch(launch, rounding_of(dtype));
    return out;
}

static bxi_pool_attrs draw_windows(image_case *test) {
    bxi_pool_attrs attrs = {.adaptive = !draw(0, 4)};
    if (attrs.adaptive) return attrs;
    attrs.divisor = (int32_t)draw(BXI_COUNT_PADDING, BXI_COUNT_NOTHING);
    int64_t common_size = draw(0, 1) ? draw(2, 3) : 0, common_stride = common_size ? 2 * draw(0, 1) : 0;
    for (int axis = 0; axis < test->x.rank - 2; axis++) {
        attrs.size[axis] = common_size ? common_size : draw(1, 5);
        attrs.window.dilation[axis] = common_size ? 1 : draw(1, 3);
        attrs.window.stride[axis] = common_stride ? common_stride : draw(1, 3);
        attrs.window.pad_lo[axis] = draw(0, 3);
        int64_t room = test->x.dims[axis + 2] + attrs.window.pad_lo[axis] -
                       (attrs.size[axis] - 1) * attrs.window.dilation[axis] - 1;
        attrs.window.pad_hi[axis] = draw(0, 2) - (room < 0 ? room : 0);
        test->y.dims[axis + 2] = (room + attrs.window.pad_hi[axis]) / attrs.window.stride[axis] + draw(1, 2);
    }
    return attrs;
}

static void max_pool_trial(void) {
    image_case test = draw_case();
    bxi_pool_attrs attrs = draw_windows(&test);
    bx_dtype dtype = draw(0, 3) ? draw_float_dtype() : (bx_dtype)draw(BX_I64, BX_U8);
    bxi_array x = images(&test, dtype, &test.x);
    for (int i = 0; i < 8 && bxi_is_float(dtype); i++)
        set_element(&x, draw(0, bxi_array_numel(&x) - 1), i % 2 ? NAN : -INFINITY);
    check(&test, (bxi_launch){BXI_KERNEL_MAX_POOL, .attrs = &attrs, .in = &x, .in_count = 1}, dtype, &test.y);
    bxi_array in[] = {images(&test, dtype, &test.y),
                      check(&test,
                            (bxi_launch){BXI_KERNEL_MAX_POOL_INDEX, .attrs = &attrs, .in = &x, .in_count = 1},
                            BX_I64, &test.y)};
    if (bxi_is_float(dtype))
        check(&test, (bxi_launch){BXI_KERNEL_MAX_POOL_GRAD, .attrs = &attrs, .in = in, .in_count = 2}, dtype,
              &test.x);
}

KERNEL_TEST(max_pooling_matches_the_cpu) {
    mirror_trials(device, max_pool_trial, 15);
}

/* The kernel after `forward` is its transpose. */
static void check_both_ways(const image_case *test, bxi_kernel forward, const void *attrs, bx_dtype dtype) {
    bxi_array x = images(test, dtype, &test->x), dy = images(test, dtype, &test->y);
    check(test, (bxi_launch){forward, .attrs = attrs, .in = &x, .in_count = 1}, dtype, &test->y);
    if (bxi_is_float(dtype))
        check(test, (bxi_launch){forward + 1, .attrs = attrs, .in = &dy, .in_count = 1}, dtype, &test->x);
}

static void mean_pool_trial(void) {
    image_case test = draw_case();
    bxi_pool_attrs attrs = draw_windows(&test);
    check_both_ways(&test, BXI_KERNEL_MEAN_POOL, &attrs, draw_float_dtype());
}

KERNEL_TEST(mean_pooling_matches_the_cpu) {
    mirror_trials(device, mean_pool_trial, 15);
}

/* Small square windows with these strides have kernels of their own, which few random windows reach. */
static void check_mean_with_stride(int64_t stride) {
    image_case test;
    bxi_pool_attrs attrs;
    do {
        test = draw_case();
        attrs = draw_windows(&test);
    } while (test.x.rank != 4 || attrs.window.stride[0] != stride || attrs.window.stride[1] != stride ||
             attrs.size[0] != attrs.size[1] || attrs.window.dilation[0] * attrs.window.dilation[1] != 1);
    check_both_ways(&test, BXI_KERNEL_MEAN_POOL, &attrs, draw_float_dtype());
}

static void sliding_trial(void) {
    check_mean_with_stride(1);
}

static void halving_trial(void) {
    check_mean_with_stride(2);
}

KERNEL_TEST(mean_pooling_with_stride_one_matches_the_cpu) {
    mirror_trials(device, sliding_trial, 6);
}

KERNEL_TEST(mean_pooling_with_stride_two_matches_the_cpu) {
    mirror_trials(device, halving_trial, 10);
}

/* Enough cells for each thread to slide down several, on the largest GPUs. */
static void large_sliding_trial(void) {
    image_case test = {.x = {4, {2, 7, 251, 250}}, .y = {4, {2, 7, 251, 250}}, .is_tidy = true};
    bxi_pool_attrs attrs = {
        .window = {.stride = {1, 1}, .dilation = {1, 1}, .pad_lo = {1, 1}, .pad_hi = {1, 1}},
        .size = {3, 3},
        .divisor = BXI_COUNT_INPUT};
    check_both_ways(&test, BXI_KERNEL_MEAN_POOL, &attrs, BX_F32);
}

GPU_TEST(large_mean_pools_match_the_cpu) {
    mirror_trials(device, large_sliding_trial, 1);
}

static void check_resize(bxi_resize_filter filter) {
    image_case test = draw_case();
    bool is_nearest = filter < BXI_FILTER_LINEAR;
    bxi_resize_attrs attrs = {.filter = filter,
                              .align_corners = (int16_t)(!is_nearest && !draw(0, 2)),
                              .antialias = (int16_t)(!is_nearest && !draw(0, 2))};
    for (int axis = 2; axis < test.x.rank; axis++) {
        double inputs = (double)test.x.dims[axis], outputs = (double)test.y.dims[axis];
        double from_factor = inputs / (outputs + (double)draw(0, 1) / 2);
        attrs.step[axis - 2] = !attrs.align_corners ? from_factor
                               : outputs > 1        ? (inputs - 1) / (outputs - 1)
                                                    : 0;
    }
    check_both_ways(&test, BXI_KERNEL_RESIZE, &attrs,
                    is_nearest && !draw(0, 3) ? draw_dtype() : draw_float_dtype());
}

static void nearest_trial(void) {
    check_resize((bxi_resize_filter)draw(BXI_FILTER_NEAREST_FLOOR, BXI_FILTER_NEAREST_CENTRE));
}

static void linear_trial(void) {
    check_resize(BXI_FILTER_LINEAR);
}

static void cubic_trial(void) {
    check_resize(BXI_FILTER_CUBIC);
}

KERNEL_TEST(nearest_resizing_matches_the_cpu) {
    mirror_trials(device, nearest_trial, 10);
}

KERNEL_TEST(linear_resizing_matches_the_cpu) {
    mirror_trials(device, linear_trial, 10);
}

KERNEL_TEST(cubic_resizing_matches_the_cpu) {
    mirror_trials(device, cubic_trial, 10);
}

/* Enough cells for each thread to take several, on the largest GPUs. */
static void large_resize_trial(void) {
    image_case test = {{4, {1, 96, 75, 70}},
                       {4, {1, 96, 225, 210}},
                       (bx_layout)draw(BX_LAYOUT_ROW_MAJOR, BX_LAYOUT_CHANNELS_LAST),
                       true};
    bxi_resize_attrs attrs = {{1.0 / 3, 1.0 / 3}, BXI_FILTER_LINEAR};
    check_both_ways(&test, BXI_KERNEL_RESIZE, &attrs, BX_F32);
}

GPU_TEST(large_resizes_match_the_cpu) {
    mirror_trials(device, large_resize_trial, 1);
}
