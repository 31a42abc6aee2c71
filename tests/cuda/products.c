/* Matmul and convolution. Small whole numbers keep every sum exact, in TF32 too. */
#include "cuda/fusions.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/dispatch.h"
#endif

#include <math.h>

typedef enum thoroughness {
    THE_CHOSEN,      /* candidate, eagerly or after timing */
    EVERY_CANDIDATE, /* on a GPU */
    EVERY_CANDIDATE_WITH_SPECIALS,
} thoroughness;

static thoroughness tested;

static void run_product_trials(bx_device device, void (*trial)(void), int count, thoroughness how) {
    tested = how;
    mirror_trials(device, trial, count);
}

/* Weights are left alone, since only some methods multiply them by the padding's zeros. */
static void plant_specials(const bxi_array *array) {
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < BXI_COUNT(specials); i++)
        set_element(array, draw(0, bxi_array_numel(array) - 1), specials[i]);
}

static void check(bxi_kernel kernel, const bxi_conv_attrs *attrs, bxi_array left, bxi_array right,
                  bxi_array result) {
    static fused_product fused;
    if (tested == EVERY_CANDIDATE_WITH_SPECIALS) {
        bxi_array original = left;
        left = drawn_dense(left.dtype, &left.shape, bxi_array_nearest_layout(&left), 0, 0);
        assert_ok(bxi_array_copy(&left, &original));
        plant_specials(&left);
    }
    bxi_array factors[] = {left, right};
    draw_fusion(
        &fused,
        &(bxi_launch){.kernel = kernel, .attrs = attrs, .in = factors, .out = &result, .tf32 = draw(0, 1)});
    bx_set_deterministic(!draw(0, 5));
    /* Winograd's method would round the CPU's answers. */
    bx_set_winograd(false);
    if (tested == THE_CHOSEN)
        (draw(0, 2) ? mirror_launch : mirror_compiled)(fused.launch, fused.rounding);
    else
        require(mirror_every_candidate(fused.launch, fused.rounding) > 0);
    bx_set_winograd(true);
}

static bxi_array draw_factor(const bxi_array *out, int64_t rows, int64_t columns) {
    bx_shape full = out->shape;
    full.dims[full.rank - 2] = rows;
    full.dims[full.rank - 1] = columns;
    bx_shape stored = full;
    for (int64_t axis = 0, shared = draw(0, 5); axis < full.rank - 2; axis++)
        if (shared >> axis & 1) stored.dims[axis] = 1;
    bxi_array factor = drawn_array(out->dtype, &stored, -1, 1);
    bxi_array_broadcast(&factor, &full);
    return factor;
}

static void matmul_trial(void) {
    static const int64_t sizes[] = {1, 7, 32, 64, 104, 197};
    bx_shape shape = {(int)draw(2, 4), {draw(1, 4), draw(1, 3)}};
    int64_t m = shape.dims[shape.rank - 2] = DRAW_FROM(sizes),
            n = shape.dims[shape.rank - 1] = DRAW_FROM(sizes);
    int64_t k = m * n < 300 ? 5000 : DRAW_FROM(sizes);
    bxi_array out = drawn_dense(draw_float_dtype(), &shape, BX_LAYOUT_ROW_MAJOR, 0, 0);
    check(BXI_KERNEL_MATMUL, NULL, draw_factor(&out, m, k), draw_factor(&out, k, n), out);
}

static void large_batch_trial(void) {
    bxi_array out = drawn_dense(draw_float_dtype(), &(bx_shape){3, {65536 + draw(0, 9), 2, 3}},
                                BX_LAYOUT_ROW_MAJOR, 0, 0);
    check(BXI_KERNEL_MATMUL, NULL, draw_factor(&out, 2, 4),
          drawn_dense(out.dtype, &(bx_shape){3, {out.shape.dims[0], 4, 3}}, BX_LAYOUT_ROW_MAJOR, -1, 1), out);
}

KERNEL_TEST(a_batch_may_outgrow_a_grids_axis) {
    run_product_trials(device, large_batch_trial, 6, THE_CHOSEN);
}

KERNEL_TEST(matmul_matches_the_cpu) {
    run_product_trials(device, matmul_trial, 40, THE_CHOSEN);
}

enum {
    X,
    W,
    Y
};

/* The windows that make a convolution a matmul. */
typedef enum window_kind {
    ONE_TAP,
    ONE_WINDOW,
    ANY_WINDOW
} window_kind;

static void draw_axis(bxi_window *window, bx_shape *shapes, int axis, window_kind kind) {
    if (kind != ANY_WINDOW) {
        window->stride[axis - 2] = window->dilation[axis - 2] = 1;
        shapes[X].dims[axis] = draw(1, 7);
        shapes[W].dims[axis] = kind == ONE_TAP ? 1 : shapes[X].dims[axis];
        shapes[Y].dims[axis] = kind == ONE_TAP ? shapes[X].dims[axis] : 1;
        return;
    }
    int rank = shapes[X].rank, spatial = axis - 2;
    int64_t taps = shapes[W].dims[axis] = draw(1, 3), stride = window->stride[spatial] = draw(1, draw(2, 3));
    window->dilation[spatial] = draw(0, 3) ? 1 : 2;
    int64_t reach = (taps - 1) * window->dilation[spatial] + 1;
    window->pad_lo[spatial] = draw(0, draw(0, 19) ? reach - 1 : reach + 1);
    window->pad_hi[spatial] = draw(0, 1) ? window->pad_lo[spatial] : draw(0, reach - 1);
    shapes[X].dims[axis] = reach + draw(0, rank == 3 ? 200 : rank == 4 ? 18 : 5);
    shapes[Y].dims[axis] =
        (shapes[X].dims[axis] + window->pad_lo[spatial] + window->pad_hi[spatial] - reach) / stride + 1;
}

static void check_all_passes(bxi_conv_attrs attrs, const bx_shape *shapes, bx_dtype dtype) {
    bx_layout layout = draw(0, 2) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
    bxi_array given[3], out[3];
    for (int i = X; i <= Y; i++) {
        given[i] = draw(0, 3) ? drawn_dense(dtype, &shapes[i], layout, -1, 1)
                              : drawn_array(dtype, &shapes[i], -1, 1);
        out[i] = draw(0, 3) ? drawn_dense(dtype, &shapes[i], layout, 0, 0) : dense_array(dtype, &shapes[i]);
    }
    check(BXI_KERNEL_CONV_DATA_GRAD, &attrs, given[Y], given[W], out[X]);
    check(BXI_KERNEL_CONV_WEIGHT_GRAD, &attrs, given[X], given[Y], out[W]);
    check(BXI_KERNEL_CONV, &attrs, given[X], given[W], out[Y]);
}

static void conv_trial(void) {
    static const int64_t widths[] = {1, 3, 8, 16, 32, 64}, group_counts[] = {1, 1, 1, 1, 2, 32};
    bxi_conv_attrs attrs = {.groups = DRAW_FROM(group_counts)};
    int rank = draw(0, 2) ? 4 : (int)draw(3, 5);
    int64_t batch = draw(1, 4), channels = attrs.groups > 2 ? 1 : DRAW_FROM(widths);
    int64_t filters = attrs.groups * (attrs.groups > 2 ? 1 : DRAW_FROM(widths));
    bx_shape shapes[] = {
        {rank, {batch, channels * attrs.groups}}, {rank, {filters, channels}}, {rank, {batch, filters}}};
    window_kind kind = draw(0, 2) ? ANY_WINDOW : (window_kind)draw(ONE_TAP, ONE_WINDOW);
    for (int axis = 2; axis < rank; axis++) draw_axis(&attrs.window, shapes, axis, kind);

    check_all_passes(attrs, shapes, draw_float_dtype());
}

KERNEL_TEST(convolution_matches_the_cpu) {
    run_product_trials(device, conv_trial, 35, THE_CHOSEN);
}

static void narrow_groups_trial(void) {
    static const int64_t widths[] = {8, 16, 24, 24, 24, 32, 40, 48, 56, 72};
    bxi_conv_attrs attrs = {.groups = draw(2, 5)};
    int rank = draw(0, 2) ? 4 : (int)draw(3, 5);
    int64_t batch = draw(1, 3), channels = DRAW_FROM(widths),
            filters = attrs.groups * (draw(0, 2) ? channels : DRAW_FROM(widths));
    bx_shape shapes[] = {
        {rank, {batch, channels * attrs.groups}}, {rank, {filters, channels}}, {rank, {batch, filters}}};
    for (int axis = 2; axis < rank; axis++) draw_axis(&attrs.window, shapes, axis, ANY_WINDOW);
    check_all_passes(attrs, shapes, draw(0, 1) ? BX_F16 : BX_BF16);
}

KERNEL_TEST(narrow_groups_match_the_cpu) {
    run_product_trials(device, narrow_groups_trial, 12, THE_CHOSEN);
}
#if BORAX_HAVE_CUDA
COMPILE_TEST(the_kernels_for_narrow_groups_compile) {
    if (bxi_nvrtc_load()) test_skip("no NVRTC");
    const bxi_conv_attrs attrs = {
        .window = {.stride = {2, 2}, .dilation = {1, 1}, .pad_lo = {1, 1}, .pad_hi = {1, 1}}, .groups = 3};
    const bx_shape shapes[] = {
        [X] = BX_SHAPE(2, 72, 16, 16), [W] = BX_SHAPE(72, 24, 3, 3), [Y] = BX_SHAPE(2, 72, 8, 8)};
    bxi_array arrays[3];
    for (int i = X; i <= Y; i++)
        arrays[i] = bxi_array_dense(BX_BF16, BX_CUDA(0), &shapes[i], BX_LAYOUT_CHANNELS_LAST);
    bxi_launch forward = {.kernel = BXI_KERNEL_CONV,
                          .device = BX_CUDA(0),
                          .attrs = &attrs,
                          .attrs_size = sizeof attrs,
                          .in = arrays,
                          .in_count = 2,
                          .out = &arrays[Y],
                          .out_count = 1},
               backward = forward;
    backward.kernel = BXI_KERNEL_CONV_DATA_GRAD;
    backward.in = (const bxi_array[]){arrays[Y], arrays[W]};
    backward.out = &arrays[X];
    assert_ok(bxi_cuda_precompile(&(bxi_gpu){.architecture = 80, .processors = 2},
                                  (const bxi_launch[]){forward, backward}, 2));
}
#endif

static void depthwise_trial(void) {
    static const int64_t channel_counts[] = {3, 22, 36, 96, 520}, tap_counts[] = {1, 2, 3, 3, 3, 5, 5, 7, 9};
    bxi_conv_attrs attrs = {.groups = DRAW_FROM(channel_counts)};
    bxi_window *window = &attrs.window;
    int rank = draw(0, 4) ? 4 : 3;
    int64_t batch = draw(1, 5), taps = DRAW_FROM(tap_counts), stride = draw(1, 2);
    int64_t least = (attrs.groups < 90 ? 20 : 1) * (rank == 3 ? 20 : 1);
    bx_shape shapes[] = {
        {rank, {batch, attrs.groups}}, {rank, {attrs.groups, 1}}, {rank, {batch, attrs.groups}}};
    for (int axis = 0; axis < rank - 2; axis++) {
        shapes[W].dims[axis + 2] = draw(0, 3) ? taps : DRAW_FROM(tap_counts);
        window->stride[axis] = draw(0, 3) ? stride : draw(1, 2);
        window->dilation[axis] = window->stride[axis] == 1 && !draw(0, 2) ? draw(2, 3) : 1;
        int64_t reach = (shapes[W].dims[axis + 2] - 1) * window->dilation[axis] + 1;
        int64_t padding =
            (window->pad_lo[axis] = draw(0, reach + 1)) + (window->pad_hi[axis] = draw(0, reach + 1));
        int64_t size = shapes[X].dims[axis + 2] =
            (padding < reach ? reach - padding : 0) + least + draw(0, 16);
        shapes[Y].dims[axis + 2] = (size + padding - reach) / window->stride[axis] + 1;
    }
    check_all_passes(attrs, shapes, draw_float_dtype());
}

KERNEL_TEST(depthwise_convolution_matches_the_cpu) {
    run_product_trials(device, depthwise_trial, 12, THE_CHOSEN);
}

/* Some of cuDNN's engines accept these problems, and then give wrong results. */
static void weight_gradient_trial(void) {
    bxi_conv_attrs attrs = {{{1, 1}, {1, 1}, {draw(1, 4), 1}, {4, draw(1, 2)}}, .groups = draw(1, 2)};
    bx_dtype dtype = draw_float_dtype();
    bx_layout layout = draw(0, 1) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
    bx_shape y = {4, {2, 16, 22 + attrs.window.pad_lo[0], 15 + attrs.window.pad_hi[1]}};
    bxi_array in[] = {drawn_dense(dtype, &(bx_shape){4, {2, 64, 22, 18}}, layout, -1, 1),
                      drawn_dense(dtype, &y, layout, -1, 1)};
    bxi_array dw = drawn_dense(dtype, &(bx_shape){4, {16, 64 / attrs.groups, 5, 5}}, layout, 0, 0);
    check(BXI_KERNEL_CONV_WEIGHT_GRAD, &attrs, in[0], in[1], dw);
}

GPU_TEST(weight_gradients_avoid_unsound_engines) {
    run_product_trials(device, weight_gradient_trial, 25, THE_CHOSEN);
    run_product_trials(device, weight_gradient_trial, 6, EVERY_CANDIDATE);
}

static bx_dtype draw_tensor_core_dtype(void) {
    static const bx_dtype dtypes[] = {BX_F32, BX_F16, BX_BF16};
    return DRAW_FROM(dtypes);
}

/* First layers, whose few channels are folded. */
static void check_stem(int rank, int64_t side) {
    static const int64_t windows[][2] = {{7, 2}, {3, 1}, {3, 2}, {4, 4}, {5, 1}, {2, 3}, {1, 1}};
    bxi_conv_attrs attrs = {.groups = 1};
    int64_t filters = side < 100 ? 8 * draw(1, 9) : 16;
    bx_shape shapes[] = {{rank, {3, draw(1, 4)}}, {rank, {filters}}, {rank, {3, filters}}};
    const int64_t *window = DRAW_FROM(windows);
    shapes[W].dims[1] = shapes[X].dims[1];
    for (int axis = 0; axis < rank - 2; axis++) {
        if (!draw(0, 3)) window = DRAW_FROM(windows);
        int64_t taps = shapes[W].dims[axis + 2] = window[0], stride = attrs.window.stride[axis] = window[1];
        int64_t outputs = shapes[Y].dims[axis + 2] = side + draw(0, 3);
        int64_t padding =
            (attrs.window.pad_lo[axis] = draw(0, taps / 2)) + (attrs.window.pad_hi[axis] = draw(0, taps / 2));
        attrs.window.dilation[axis] = 1;
        shapes[X].dims[axis + 2] = (outputs - 1) * stride + taps - padding + draw(0, stride - 1);
    }
    bx_dtype dtype = draw_tensor_core_dtype();
    bxi_array x = drawn_array(dtype, &shapes[X], -1, 1),
              y = drawn_dense(dtype, &shapes[Y], BX_LAYOUT_CHANNELS_LAST, -1, 1);
    check(BXI_KERNEL_CONV_WEIGHT_GRAD, &attrs, x, y, dense_array(dtype, &shapes[W]));
    check(BXI_KERNEL_CONV, &attrs, x, drawn_array(dtype, &shapes[W], -1, 1), y);
}

static void stem_trial(void) {
    int rank = draw(0, 3) ? 4 : (int)draw(3, 5);
    check_stem(rank, rank == 3 ? 700 : rank == 4 ? 27 : 9);
}

static void large_stem_trial(void) {
    check_stem(4, 430);
}

KERNEL_TEST(first_layers_match_the_cpu) {
    run_product_trials(device, stem_trial, 30, THE_CHOSEN);
}

GPU_TEST(large_first_layers_match_the_cpu) {
    run_product_trials(device, large_stem_trial, 3, THE_CHOSEN);
}

/* ---- Every candidate, and not only the one that wins ---- */

GPU_TEST(every_candidate_for_a_matmul_matches_the_cpu) {
    run_product_trials(device, matmul_trial, 10, EVERY_CANDIDATE);
    run_product_trials(device, matmul_trial, 15, EVERY_CANDIDATE_WITH_SPECIALS);
}

GPU_TEST(every_candidate_for_a_convolution_matches_the_cpu) {
    run_product_trials(device, conv_trial, 5, EVERY_CANDIDATE);
}

GPU_TEST(every_candidate_for_a_convolution_passes_nan_and_infinity_on) {
    run_product_trials(device, conv_trial, 5, EVERY_CANDIDATE_WITH_SPECIALS);
}

GPU_TEST(every_candidate_for_a_depthwise_convolution_passes_nan_and_infinity_on) {
    run_product_trials(device, depthwise_trial, 3, EVERY_CANDIDATE_WITH_SPECIALS);
}

GPU_TEST(every_candidate_for_narrow_groups_passes_nan_and_infinity_on) {
    run_product_trials(device, narrow_groups_trial, 5, EVERY_CANDIDATE_WITH_SPECIALS);
}

GPU_TEST(every_candidate_for_a_first_layer_passes_nan_and_infinity_on) {
    run_product_trials(device, stem_trial, 5, EVERY_CANDIDATE_WITH_SPECIALS);
}

/* Libraries pick other kernels, and split sums in other ways, once there is work for every multiprocessor. */
static void full_matmul_trial(void) {
    bxi_array out = drawn_dense(draw_tensor_core_dtype(), &BX_SHAPE(draw(3000, 3100), 8 * draw(90, 100)),
                                BX_LAYOUT_ROW_MAJOR, 0, 0);
    int64_t k = 8 * draw(60, 100);
    check(BXI_KERNEL_MATMUL, NULL, draw_factor(&out, out.shape.dims[0], k),
          draw_factor(&out, k, out.shape.dims[1]), out);
}

static void full_conv_trial(void) {
    int64_t stride = draw(1, 2), groups = draw(0, 3) ? 1 : 64, side = 56 / stride;
    bxi_conv_attrs attrs = {.window = {{stride, stride}, {1, 1}, {1, 1}, {1, 1}}, .groups = groups};
    bx_dtype dtype = draw_tensor_core_dtype();
    bx_shape shapes[] = {BX_SHAPE(8, 64, 56, 56), BX_SHAPE(64, 64 / groups, 3, 3),
                         BX_SHAPE(8, 64, side, side)};
    bxi_array arrays[3];
    for (int result = X; result <= Y; result++) {
        for (int i = X; i <= Y; i++)
            arrays[i] = drawn_dense(dtype, &shapes[i], BX_LAYOUT_CHANNELS_LAST, -1, 1);
        if (result == X) check(BXI_KERNEL_CONV_DATA_GRAD, &attrs, arrays[Y], arrays[W], arrays[X]);
        if (result == W) check(BXI_KERNEL_CONV_WEIGHT_GRAD, &attrs, arrays[X], arrays[Y], arrays[W]);
        if (result == Y) check(BXI_KERNEL_CONV, &attrs, arrays[X], arrays[W], arrays[Y]);
    }
}

GPU_TEST(every_candidate_for_a_matmul_that_fills_the_gpu_matches_the_cpu) {
    run_product_trials(device, full_matmul_trial, 3, EVERY_CANDIDATE_WITH_SPECIALS);
}

GPU_TEST(every_candidate_for_a_convolution_that_fills_the_gpu_matches_the_cpu) {
    run_product_trials(device, full_conv_trial, 2, EVERY_CANDIDATE_WITH_SPECIALS);
}

/* ---- Precision ---- */

/* 1 + 2^-12 needs more digits than TF32 has. */
static void precision_trial(void) {
    for (bx_layout layout = BX_LAYOUT_ROW_MAJOR; layout <= BX_LAYOUT_CHANNELS_LAST; layout++) {
        bxi_array in[] = {drawn_dense(BX_F32, &(bx_shape){4, {4, 128, 16, 16}}, layout, 0, 0),
                          drawn_dense(BX_F32, &(bx_shape){4, {128, 128, 1, 1}}, layout, 0, 0),
                          drawn_dense(BX_F32, &(bx_shape){1, {128}}, layout, 0, 0)};
        bxi_array out = drawn_dense(BX_F32, &in[0].shape, layout, 0, 0);
        assert_ok(bxi_array_fill(&in[0], bxi_real_number(1 + 0x1p-12)));
        for (int64_t i = 0; i < 128; i++) set_element(&in[1], i * 129, 1);
        bxi_conv_attrs attrs = {.window = {.stride = {1, 1}, .dilation = {1, 1}}, .groups = 1};
        bxi_launch launch = {BXI_KERNEL_CONV, .attrs = &attrs, .in = in,
                             .in_count = 3,   .out = &out,     .out_count = 1};
        mirror_launch(launch, 0);
        mirror_compiled(launch, 0);

        bxi_array *matrices[] = {&in[0], &in[1], &out};
        for (int i = 0; i < 3; i++) {
            *matrices[i] = (bxi_array){BX_F32,   BX_CPU, {2, {i == 1 ? 128 : 1024, 128}},
                                       {128, 1}, 0,      matrices[i]->storage};
        }
        launch.kernel = BXI_KERNEL_MATMUL;
        launch.attrs = NULL;
        mirror_launch(launch, 0);
        mirror_compiled(launch, 0);
    }
}

GPU_TEST(f32_products_never_round_to_tf32_unasked) {
    mirror_trials(device, precision_trial, 1);
}

static void rectified_nan_trial(void) {
    static fused_product fused;
    static const bx_dtype dtypes[] = {BX_F32, BX_BF16, BX_F16};
    for (size_t i = 0; i < 2 * BXI_COUNT(dtypes); i++) {
        int64_t pad = (int64_t)i % 2;
        bxi_conv_attrs attrs = {.window = {{1, 1}, {1, 1}, {pad, pad}, {pad, pad}}, .groups = 1};
        bx_shape images = BX_SHAPE(4, 64, 16, 16), filters = BX_SHAPE(64, 64, 1 + 2 * pad, 1 + 2 * pad);
        bxi_array in[] = {drawn_dense(dtypes[i / 2], &images, BX_LAYOUT_CHANNELS_LAST, -1, 1),
                          drawn_dense(dtypes[i / 2], &filters, BX_LAYOUT_CHANNELS_LAST, -1, 1)};
        bxi_array out = drawn_dense(dtypes[i / 2], &images, BX_LAYOUT_CHANNELS_LAST, 0, 0);
        plant_specials(&in[0]);
        add_relu(&fused,
                 &(bxi_launch){BXI_KERNEL_CONV, .attrs = &attrs, .in = in, .out = &out, .tf32 = true});
        mirror_compiled(fused.launch, 0);
    }
}

GPU_TEST(a_fused_relu_keeps_nan) {
    bx_set_winograd(false);
    mirror_trials(device, rectified_nan_trial, 1);
    bx_set_winograd(true);
}
