/* Matmul and convolution. Small whole numbers keep every sum exact, in TF32 too. */
#include "cuda/mirror.h"

/* Appends the inputs of a random epilogue, and gives the error that it may add. */
static double draw_epilogue(bxi_epilogue *epilogue, bxi_launch *launch, bxi_array *in, int bias_axis) {
    const bxi_array *out = launch->out;
    *epilogue = (bxi_epilogue){(int32_t)(draw(0, 4) ? draw(0, 1) : BXI_ACTIVATION_GELU_TANH), !draw(0, 2)};
    if (draw(0, 2))
        in[launch->in_count++] = drawn_array(out->dtype, &(bx_shape){1, {out->shape.dims[bias_axis]}}, -3, 3);
    if (epilogue->has_residual) in[launch->in_count++] = drawn_array(out->dtype, &out->shape, -3, 3);
    return epilogue->activation == BXI_ACTIVATION_GELU_TANH ? rounding_of(out->dtype) : 0;
}

static void check(bxi_launch launch, double tolerance) {
    launch.out_count = 1;
    launch.tf32 = draw(0, 1);
    bx_set_deterministic(!draw(0, 5));
    (draw(0, 3) ? mirror_launch : mirror_compiled)(launch, tolerance);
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
    bxi_array in[4] = {draw_factor(&out, m, k), draw_factor(&out, k, n)};
    bxi_epilogue epilogue;
    bxi_launch launch = {BXI_KERNEL_MATMUL, .attrs = &epilogue, .attrs_size = sizeof epilogue,
                         .in = in,          .in_count = 2,      .out = &out};
    double tolerance = draw_epilogue(&epilogue, &launch, in, shape.rank - 1);
    check(launch, tolerance);
}

static void large_batch_trial(void) {
    bxi_array out = drawn_dense(draw_float_dtype(), &(bx_shape){3, {65536 + draw(0, 9), 2, 3}},
                                BX_LAYOUT_ROW_MAJOR, 0, 0);
    bxi_array in[4] = {
        draw_factor(&out, 2, 4),
        drawn_dense(out.dtype, &(bx_shape){3, {out.shape.dims[0], 4, 3}}, BX_LAYOUT_ROW_MAJOR, -1, 1)};
    bxi_epilogue epilogue;
    bxi_launch launch = {BXI_KERNEL_MATMUL, .attrs = &epilogue, .attrs_size = sizeof epilogue,
                         .in = in,          .in_count = 2,      .out = &out};
    double tolerance = draw_epilogue(&epilogue, &launch, in, 2);
    check(launch, tolerance);
}

DEVICE_TEST(a_batch_may_outgrow_a_grids_axis) {
    mirror_trials(device, large_batch_trial, 6);
}

DEVICE_TEST(matmul_matches_the_cpu) {
    mirror_trials(device, matmul_trial, 40);
}

enum {
    X,
    W,
    Y
};

/* Winograd's method, which cuDNN and the CPU may use for f32, rounds. */
static double rounding_in(bx_dtype dtype) {
    return dtype == BX_F32 ? 1e-4 : 0;
}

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

static void check_all_passes(bxi_conv_attrs attrs, const bx_shape *shapes) {
    bx_dtype dtype = draw_float_dtype();
    bx_layout layout = draw(0, 2) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
    bxi_array given[3], out[3];
    for (int i = X; i <= Y; i++) {
        given[i] = draw(0, 3) ? drawn_dense(dtype, &shapes[i], layout, -1, 1)
                              : drawn_array(dtype, &shapes[i], -1, 1);
        out[i] = draw(0, 3) ? drawn_dense(dtype, &shapes[i], layout, 0, 0) : dense_array(dtype, &shapes[i]);
    }
    double rounding = rounding_in(dtype);
    check((bxi_launch){BXI_KERNEL_CONV_DATA_GRAD, .attrs = &attrs, .in = (bxi_array[]){given[Y], given[W]},
                       .in_count = 2, .out = &out[X]},
          rounding);
    check((bxi_launch){BXI_KERNEL_CONV_WEIGHT_GRAD, .attrs = &attrs, .in = (bxi_array[]){given[X], given[Y]},
                       .in_count = 2, .out = &out[W]},
          rounding);
    bxi_array in[4] = {given[X], given[W]};
    bxi_launch forward = {BXI_KERNEL_CONV, .attrs = &attrs, .in = in, .in_count = 2, .out = &out[Y]};
    rounding += draw_epilogue(&attrs.epilogue, &forward, in, 1);
    check(forward, rounding);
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

    check_all_passes(attrs, shapes);
}

DEVICE_TEST(convolution_matches_the_cpu) {
    mirror_trials(device, conv_trial, 35);
}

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
    check_all_passes(attrs, shapes);
}

DEVICE_TEST(depthwise_convolution_matches_the_cpu) {
    mirror_trials(device, depthwise_trial, 30);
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
    check((bxi_launch){BXI_KERNEL_CONV_WEIGHT_GRAD, .attrs = &attrs, .in = in, .in_count = 2, .out = &dw}, 0);
}

GPU_TEST(weight_gradients_avoid_unsound_engines) {
    mirror_trials(device, weight_gradient_trial, 25);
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
    bx_dtype dtype = (bx_dtype)draw(BX_F32, BX_F16);
    bxi_array x = drawn_array(dtype, &shapes[X], -1, 1),
              y = drawn_dense(dtype, &shapes[Y], BX_LAYOUT_CHANNELS_LAST, -1, 1);
    bxi_array in[4] = {x, y}, dw = dense_array(dtype, &shapes[W]);
    check((bxi_launch){BXI_KERNEL_CONV_WEIGHT_GRAD, .attrs = &attrs, .in = in, .in_count = 2, .out = &dw},
          rounding_in(dtype));
    in[1] = drawn_array(dtype, &shapes[W], -1, 1);
    bxi_launch forward = {BXI_KERNEL_CONV, .attrs = &attrs, .in = in, .in_count = 2, .out = &y};
    double rounding = draw_epilogue(&attrs.epilogue, &forward, in, 1);
    check(forward, rounding + rounding_in(dtype));
}

static void stem_trial(void) {
    int rank = draw(0, 3) ? 4 : (int)draw(3, 5);
    check_stem(rank, rank == 3 ? 700 : rank == 4 ? 27 : 9);
}

static void large_stem_trial(void) {
    check_stem(4, 430);
}

DEVICE_TEST(first_layers_match_the_cpu) {
    mirror_trials(device, stem_trial, 30);
}

GPU_TEST(large_first_layers_match_the_cpu) {
    mirror_trials(device, large_stem_trial, 3);
}

/* 1 + 2^-12 needs more digits than TF32 has. */
static void precision_trial(void) {
    for (bx_layout layout = BX_LAYOUT_ROW_MAJOR; layout <= BX_LAYOUT_CHANNELS_LAST; layout++) {
        bxi_array in[] = {drawn_dense(BX_F32, &(bx_shape){4, {4, 128, 16, 16}}, layout, 0, 0),
                          drawn_dense(BX_F32, &(bx_shape){4, {128, 128, 1, 1}}, layout, 0, 0),
                          drawn_dense(BX_F32, &(bx_shape){1, {128}}, layout, 0, 0)};
        bxi_array out = drawn_dense(BX_F32, &in[0].shape, layout, 0, 0);
        assert_ok(bxi_array_fill(&in[0], bxi_real_number(1 + 0x1p-12)));
        for (int64_t i = 0; i < 128; i++) set_element(&in[1], i * 129, 1);
        bxi_conv_attrs attrs = {{.stride = {1, 1}, .dilation = {1, 1}}, 1, {BXI_ACTIVATION_RELU}};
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
