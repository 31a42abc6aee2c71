#include "backend/cpu/product/conv.h"
#include "backend/cpu/product/convolutions.h"
#include "backend/cpu/vector/primitives.h"
#include "backend/cpu/vendor/gemm.h"
#include "cpu/arrays.h"

#include <math.h>
#include <string.h>

/* Whole numbers keep every sum exact, so each path must give the same, correctly rounded result. */
static void check_both_paths(bxi_launch launch, bx_status (*by_gemm)(const bxi_launch *),
                             const double *expected) {
    launch.out_count = 1;
    assert_ok(bxi_launch_kernel(&launch));
    expect_elements(launch.out, expected, 0);
    assert_ok(bxi_array_fill(launch.out, bxi_integer_number(-77)));
    assert_ok(by_gemm(&launch));
    expect_elements(launch.out, expected, 0);
}

static bxi_epilogue draw_epilogue(void) {
    return (bxi_epilogue){(int32_t)draw(BXI_ACTIVATION_NONE, BXI_ACTIVATION_HARDSWISH), true};
}

static double activated(double x, bxi_epilogue epilogue) {
    switch (epilogue.activation) {
    case BXI_ACTIVATION_RELU: return fmax(x, 0);
    case BXI_ACTIVATION_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case BXI_ACTIVATION_RELU6: return fmin(fmax(x, 0), 6);
    case BXI_ACTIVATION_HARDSWISH: return x * fmin(fmax(x + 3, 0), 6) / 6;
    default: return x;
    }
}

static bxi_array draw_matrices(bx_dtype dtype, bx_shape shape, int64_t rows, int64_t columns) {
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    bx_shape held = shape;
    for (int axis = 0; axis < shape.rank - 2; axis++)
        if (!draw(0, 2)) held.dims[axis] = 1;
    bxi_array array = random_array(dtype, &held, -3, 3);
    bxi_array_broadcast(&array, &shape);
    return array;
}

static void matmul_trial(void) {
    static const int64_t sizes[] = {1, 1, 3, 16, 33, 70, 260};
    int64_t m = DRAW_FROM(sizes), n = DRAW_FROM(sizes), k = m * n > 10000 ? draw(1, 9) : DRAW_FROM(sizes);
    bx_shape shape = {(int)draw(2, 4), {draw(1, 3), draw(1, 2)}};
    shape.dims[shape.rank - 2] = m;
    shape.dims[shape.rank - 1] = n;
    bx_dtype dtype = draw_float_dtype();
    bxi_array in[4] = {draw_matrices(dtype, shape, m, k), draw_matrices(dtype, shape, k, n),
                       random_array(dtype, &(bx_shape){1, {n}}, -3, 3)};
    int in_count = (int)draw(2, 3);
    bxi_array out = bxi_array_dense(dtype, BX_CPU, &shape, BX_LAYOUT_ROW_MAJOR);
    out.storage = dense_array(dtype, &shape).storage;

    double *a = elements_of(&in[0]), *b = elements_of(&in[1]), *c = zeroed_values(bxi_array_numel(&out));
    for (int64_t i = 0; i < bxi_array_numel(&out); i++) {
        c[i] = in_count == 3 ? element_at(&in[2], i % n) : 0;
        for (int64_t j = 0; j < k; j++) c[i] += a[i / n * k + j] * b[(i / (m * n) * k + j) * n + i % n];
    }
    check_both_paths((bxi_launch){BXI_KERNEL_MATMUL, .in = in, .in_count = in_count, .out = &out},
                     bxi_matmul_by_gemm, c);
    if (bxi_is_half(dtype)) return; /* an epilogue that is not fused rounds twice */

    bxi_epilogue epilogue = draw_epilogue();
    in[in_count] = random_array(dtype, &shape, -3, 3);
    for (int64_t i = 0; i < bxi_array_numel(&out); i++)
        c[i] = activated(c[i] + element_at(&in[in_count], i), epilogue);
    assert_ok(bxi_launch_kernel(&(bxi_launch){BXI_KERNEL_MATMUL, BX_CPU, &epilogue, sizeof epilogue, NULL, in,
                                              &out, in_count + 1, 1}));
    expect_elements(&out, c, rounding_of(dtype));
    assert_ok(bxi_array_copy(&out, &in[in_count]));
    in[in_count] = out;
    assert_ok(bxi_launch_kernel(&(bxi_launch){BXI_KERNEL_MATMUL, BX_CPU, &epilogue, sizeof epilogue, NULL, in,
                                              &out, in_count + 1, 1}));
    expect_elements(&out, c, rounding_of(dtype));
}

TEST(matmul_matches_plain_loops) {
    run_trials(matmul_trial, 80);
}

typedef struct conv_case {
    bxi_conv_attrs attrs;
    bx_shape x, w, y;
} conv_case;

/* Two spatial axes, with nothing between the taps. */
static conv_case draw_plain_conv(int64_t groups, int64_t channels, int64_t filters, int64_t size,
                                 int64_t stride, int64_t longest) {
    int64_t images = draw(1, 3);
    conv_case conv = {{{{stride, stride}, {1, 1}}, groups},
                      {4, {images, groups * channels}},
                      {4, {groups * filters, channels, size, size}},
                      {4, {images, groups * filters}}};
    bxi_window *window = &conv.attrs.window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t padding = (window->pad_lo[axis] = draw(0, size)) + (window->pad_hi[axis] = draw(0, size));
        conv.x.dims[axis + 2] = (size > padding ? size - padding : 1) + draw(0, longest);
        conv.y.dims[axis + 2] = (conv.x.dims[axis + 2] + padding - size) / stride + 1;
    }
    return conv;
}

static conv_case draw_conv(void) {
    static const int64_t widths[] = {1, 1, 3, 8, 16, 35}, group_counts[] = {1, 1, 1, 2, 3, 16};
    int rank = draw(0, 1) ? 4 : (int)draw(3, 5);
    int64_t groups = DRAW_FROM(group_counts), images = draw(1, 3);
    int64_t channels = groups > 3 ? 1 : DRAW_FROM(widths),
            filters = groups > 3 ? draw(1, 2) : DRAW_FROM(widths);
    conv_case conv = {.attrs.groups = groups,
                      .x = {rank, {images, groups * channels}},
                      .w = {rank, {groups * filters, channels}},
                      .y = {rank, {images, groups * filters}}};
    bxi_window *window = &conv.attrs.window;
    for (int axis = 0; axis < rank - 2; axis++) {
        int64_t size = conv.w.dims[axis + 2] = draw(1, rank == 5 ? 3 : 4);
        window->stride[axis] = draw(0, 1) ? 1 : draw(1, 3);
        window->dilation[axis] = draw(0, 2) ? 1 : draw(1, 3);
        int64_t reach = (size - 1) * window->dilation[axis] + 1,
                most_padding = draw(0, 9) ? reach - 1 : reach + 1;
        int64_t padding =
            (window->pad_lo[axis] = draw(0, most_padding)) + (window->pad_hi[axis] = draw(0, most_padding));
        int64_t least = reach > padding ? reach - padding : 1;
        conv.x.dims[axis + 2] = least + draw(0, rank == 3 ? 90 : rank == 4 ? 10 : 3);
        conv.y.dims[axis + 2] = (conv.x.dims[axis + 2] + padding - reach) / window->stride[axis] + 1;
    }
    return conv;
}

static int64_t cells_of(const bx_shape *shape) {
    return bxi_shape_numel(shape) / (shape->dims[0] * shape->dims[1]);
}

/* The position within an image that a pixel of y reads through a tap, or -1. */
static int64_t read_position(const conv_case *conv, int64_t pixel, int64_t tap) {
    const bxi_window *window = &conv->attrs.window;
    int64_t out[BX_MAX_RANK] = {0}, offset[BX_MAX_RANK] = {0}, in[BX_MAX_RANK] = {0};
    unravel(&conv->y, pixel, out);
    unravel(&conv->w, tap, offset);
    for (int axis = 2; axis < conv->x.rank; axis++) {
        in[axis] = out[axis] * window->stride[axis - 2] - window->pad_lo[axis - 2] +
                   offset[axis] * window->dilation[axis - 2];
        if (in[axis] < 0 || in[axis] >= conv->x.dims[axis]) return -1;
    }
    return ravel(&conv->x, in);
}

/* Given x, w and dy, adds the three kernels' results into dx, dw and y. */
static void convolve_plainly(const conv_case *conv, double *const *given, double *const *results) {
    int64_t pixels = cells_of(&conv->y), taps = cells_of(&conv->w), cells = cells_of(&conv->x);
    int64_t filters = conv->w.dims[0], channels = conv->w.dims[1];
    for (int64_t pair = 0; pair < pixels * taps; pair++) {
        int64_t position = read_position(conv, pair / taps, pair % taps);
        for (int64_t plane = 0; position >= 0 && plane < conv->y.dims[0] * filters; plane++) {
            int64_t filter = plane % filters, group = filter / (filters / conv->attrs.groups);
            int64_t x = (plane / filters * conv->x.dims[1] + group * channels) * cells + position;
            int64_t w = filter * channels * taps + pair % taps, y = plane * pixels + pair / taps;
            for (int64_t channel = 0; channel < channels; channel++, x += cells, w += taps) {
                results[0][x] += given[1][w] * given[2][y];
                results[1][w] += given[0][x] * given[2][y];
                results[2][y] += given[0][x] * given[1][w];
            }
        }
    }
}

static bxi_conv_method tried_method;

static bx_status convolve_by_tried_method(const bxi_launch *launch) {
    return bxi_convolve_by(launch, tried_method);
}

/* False if there is no residual. */
static bool convolve_over_residual(const bxi_launch *launch, bxi_conv_method method) {
    if (!((const bxi_conv_attrs *)launch->attrs)->epilogue.has_residual) return false;
    bxi_array in[4];
    memcpy(in, launch->in, (size_t)launch->in_count * sizeof *in);
    assert_ok(bxi_array_copy(launch->out, &in[launch->in_count - 1]));
    in[launch->in_count - 1] = *launch->out;
    bxi_launch in_place = *launch;
    in_place.in = in;
    assert_ok(bxi_convolve_by(&in_place, method));
    return true;
}

/* The large tile's transforms round, in proportion to the largest result. Every other method gives exact sums
 * here.
 */
static void check_every_method(const bxi_launch *launch, const double *expected, double largest) {
    bx_dtype dtype = launch->out->dtype;
    assert_ok(bxi_launch_kernel(launch));
    bxi_activation activation = ((const bxi_conv_attrs *)launch->attrs)->epilogue.activation;
    double least = activation == BXI_ACTIVATION_GELU_TANH || activation == BXI_ACTIVATION_HARDSWISH
                       ? rounding_of(dtype)
                       : 0;
    bool rounds = bxi_conv_method_for(launch) == BXI_CONV_WINOGRAD;
    expect_elements(launch->out, expected, rounds ? fmax(1e-5 * largest, rounding_of(dtype)) : least);
    for (bxi_conv_method method = BXI_CONV_LIBRARY; method <= BXI_CONV_DEPTHWISE; method++) {
        if ((method != BXI_CONV_LIBRARY && dtype == BX_F64) ||
            (method == BXI_CONV_WINOGRAD && (dtype != BX_F32 || !bxi_winograd_applies(launch))) ||
            (method == BXI_CONV_SMALL_WINOGRAD &&
             (launch->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD || !bxi_winograd_applies(launch))) ||
            (method == BXI_CONV_DEPTHWISE && !bxi_depthwise_applies(launch)))
            continue;
        assert_ok(bxi_array_fill(launch->out, bxi_real_number(NAN)));
        tried_method = method;
        run_despite_failures(convolve_by_tried_method, launch);
        double tolerance = method == BXI_CONV_WINOGRAD ? 1e-5 * largest : least;
        expect_elements(launch->out, expected, tolerance);
        if (convolve_over_residual(launch, method)) expect_elements(launch->out, expected, tolerance);
    }
}

static double largest_of(const double *values, int64_t count) {
    double largest = 1;
    for (int64_t i = 0; i < count; i++) largest = fmax(largest, fabs(values[i]));
    return largest;
}

static void check_conv(conv_case conv, bx_dtype dtype) {
    const bx_shape *shapes[] = {&conv.x, &conv.w, &conv.y};
    bxi_array given[3], out[3], bias = random_array(dtype, &(bx_shape){1, {conv.w.dims[0]}}, -3, 3);
    double *values[3], *results[3];
    for (int i = 0; i < 3; i++) {
        given[i] = random_array(dtype, shapes[i], -2, 2);
        out[i] = dense_array(dtype, shapes[i]);
        values[i] = elements_of(&given[i]);
        results[i] = zeroed_values(bxi_shape_numel(shapes[i]));
    }
    bool has_bias = draw(0, 1);
    for (int64_t i = 0; has_bias && i < bxi_shape_numel(&conv.y); i++)
        results[2][i] = element_at(&bias, i / cells_of(&conv.y) % conv.w.dims[0]);
    convolve_plainly(&conv, values, results);

    bxi_array in[3][4] = {{given[2], given[1]}, {given[0], given[2]}, {given[0], given[1], bias}};
    const bxi_kernel kernels[] = {BXI_KERNEL_CONV_DATA_GRAD, BXI_KERNEL_CONV_WEIGHT_GRAD, BXI_KERNEL_CONV};
    bxi_launch launch;
    double largest = 0;
    for (int i = 0; i < 3; i++) {
        launch = (bxi_launch){kernels[i],     .attrs = &conv.attrs,
                              .in = in[i],    .in_count = 2 + (i == 2 && has_bias),
                              .out = &out[i], .out_count = 1};
        largest = largest_of(results[i], bxi_shape_numel(shapes[i]));
        check_every_method(&launch, results[i], largest);
        assert_ok(bxi_conv_by_gemm(&launch));
        expect_elements(&out[i], results[i], 0);
    }
    if (bxi_is_half(dtype)) return; /* an epilogue that is not fused rounds twice */
    conv.attrs.epilogue = draw_epilogue();
    in[2][launch.in_count++] = given[2];
    for (int64_t i = 0; i < bxi_shape_numel(&conv.y); i++)
        results[2][i] = activated(results[2][i] + values[2][i], conv.attrs.epilogue);
    check_every_method(&launch, results[2], largest);
}

static void conv_trial(void) {
    conv_case conv = draw_conv();
    check_conv(conv, draw_float_dtype());
}

TEST(convolution_and_its_gradients_match_plain_loops) {
    run_trials(conv_trial, 60);
}

static void winograd_trial(void) {
    static const int64_t widths[] = {1, 5, 16, 24, 67, 150};
    int64_t channels = DRAW_FROM(widths), filters = DRAW_FROM(widths);
    check_conv(draw_plain_conv(1, channels, filters, 3, 1, channels * filters > 2000 ? 5 : 30), BX_F32);
}

TEST(winograd_matches_plain_loops_for_any_size_and_padding) {
    run_trials(winograd_trial, 16);
}

static void deep_trial(void) {
    int64_t size = draw(1, 2), channels = draw(260, 1100), filters = draw(60, 80);
    bool widens = draw(0, 1);
    check_conv(draw_plain_conv(1, widens ? filters : channels, widens ? channels : filters, size, size, 6),
               BX_F32);
}

TEST(deep_convolutions_add_up_their_slices) {
    run_trials(deep_trial, 4);
}

static void one_window_trial(void) {
    int64_t channels = draw(1, 300), filters = draw(1, 300), height = draw(1, 2), width = draw(1, 2);
    check_conv((conv_case){{{{1, 1}, {1, 1}}, 1},
                           {4, {1, channels, height, width}},
                           {4, {filters, channels, height, width}},
                           {4, {1, filters, 1, 1}}},
               draw_float_dtype());
}

TEST(a_convolution_of_one_window_matches_plain_loops) {
    run_trials(one_window_trial, 10);
}

static void depthwise_trial(void) {
    int64_t groups = draw(2, 40), size = 2 * draw(1, 4) - 1;
    check_conv(draw_plain_conv(groups, 1, 1, size, draw(1, 2), 19), BX_F32);
}

TEST(depthwise_convolution_matches_plain_loops) {
    run_trials(depthwise_trial, 16);
}

static void packed_weights_trial(void) {
    bxi_conv_attrs attrs = {.window = {.stride = {1, 1}, .dilation = {1, 1}}, .groups = 1};
    bxi_array in[] = {random_array(BX_F32, &(bx_shape){4, {1, 32, 8, 8}}, 1, 1),
                      dense_array(BX_F32, &(bx_shape){4, {32, 32, 3, 3}})};
    bxi_array y = dense_array(BX_F32, &(bx_shape){4, {1, 32, 6, 6}});
    in[1].storage->long_lived = true;
    size_t before = cpu_bytes_in_use();
    for (int weight = 1; weight < 3; weight++) {
        assert_ok(bxi_array_fill(&in[1], bxi_integer_number(weight)));
        bxi_storage_touch(in[1].storage);
        for (int use = 0; use < 3; use++) {
            assert_ok(launch_on_cpu(BXI_KERNEL_CONV, &attrs, in, 2, &y, 1));
            require(fabs(element_at(&y, 100) - 288 * weight) < 1e-2);
            require((cpu_bytes_in_use() > before) == (use > 0));
        }
    }
}

TEST(packed_weights_are_kept_from_their_second_use_until_they_change) {
    run_trials(packed_weights_trial, 2);
}

static void sparse_vector_trial(void) {
    int64_t columns = draw(0, 1) ? draw(512, 700) : draw(4097, 4200),
            depth = (1 << 21) / columns + draw(1, 40);
    bxi_array in[] = {dense_array(BX_F32, &(bx_shape){2, {1, depth}}),
                      bxi_array_dense(BX_F32, BX_CPU, &(bx_shape){2, {columns, depth}}, BX_LAYOUT_ROW_MAJOR),
                      random_array(BX_F32, &(bx_shape){1, {columns}}, -3, 3)};
    in[1].storage = dense_array(BX_F32, &in[1].shape).storage;
    bxi_array_permute(&in[1], (const int[]){1, 0});
    float *weights = bxi_array_data(&in[1]);
    for (int64_t i = 0; i < columns * depth; i++) weights[i] = (float)(i * 7919 % 1009 - 504) / 77;
    for (int64_t i = 0; i < depth; i++) set_element(&in[0], i, fmax(sin((double)(i * i)), 0));
    in[1].storage->long_lived = true;
    bxi_array y = dense_array(BX_F32, &(bx_shape){2, {1, columns}});
    int in_count = (int)draw(2, 3);
    assert_ok(launch_on_cpu(BXI_KERNEL_MATMUL, NULL, in, in_count, &y, 1));
    double *first = elements_of(&y);
    size_t before = cpu_bytes_in_use();
    for (int use = 0; use < 2; use++) {
        assert_ok(launch_on_cpu(BXI_KERNEL_MATMUL, NULL, in, in_count, &y, 1));
        expect_elements(&y, first, 0);
        require(cpu_bytes_in_use() >= before + in[1].storage->bytes);
    }
    require(element_at(&in[0], 0) == 0);
    weights[depth] = INFINITY;
    bxi_storage_touch(in[1].storage);
    for (int use = 0; use < 3; use++) {
        assert_ok(launch_on_cpu(BXI_KERNEL_MATMUL, NULL, in, in_count, &y, 1));
        require(isnan(element_at(&y, 1)) && element_at(&y, 2) == first[2]);
    }
}

TEST(skipping_the_zeros_of_a_vector_changes_no_bit) {
    run_trials(sparse_vector_trial, 2);
}

static bxi_conv_method method_for(int64_t images, int64_t channels, int64_t side) {
    bxi_conv_attrs attrs = {.window = {{1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1};
    bxi_array in[] = {{BX_F32, .shape = {4, {images, channels, side, side}}},
                      {BX_F32, .shape = {4, {channels, channels, 3, 3}}}};
    return bxi_conv_method_for(&(bxi_launch){BXI_KERNEL_CONV, .attrs = &attrs, .in = in, .out = in});
}

TEST(small_narrow_convolutions_generate_no_code) {
    require(method_for(1, 2, 40) == BXI_CONV_DIRECT);
    require(method_for(64, 2, 40) == BXI_CONV_LIBRARY);
}

TEST(winograd_is_chosen_where_it_pays_unless_switched_off) {
    require(method_for(1, 64, 56) == BXI_CONV_WINOGRAD);
    require(method_for(64, 512, 7) == BXI_CONV_WINOGRAD);
    /* Where the small tile takes over depends on the width of the vectors. */
    require(method_for(1, 512, bxi_cpu_isa() == BXI_ISA_PORTABLE ? 6 : 10) == BXI_CONV_SMALL_WINOGRAD);
    require(method_for(1, 512, 3) == BXI_CONV_DIRECT);
    bx_set_winograd(false);
    bxi_conv_method without = method_for(1, 64, 56);
    bx_set_winograd(true);
    require(without == BXI_CONV_DIRECT);
}

static void threads_trial(void) {
    conv_case conv = draw_plain_conv(1, 40, 150, 3, draw(1, 2), 24);
    bxi_array x = random_array(BX_F32, &conv.x, 0, 0), w = random_array(BX_F32, &conv.w, 0, 0),
              y = dense_array(BX_F32, &conv.y);
    for (int64_t i = 0; i < bxi_array_numel(&x); i++) set_element(&x, i, sin((double)i));
    for (int64_t i = 0; i < bxi_array_numel(&w); i++) set_element(&w, i, cos((double)i));
    w.storage->long_lived = true;
    bxi_array dx = dense_array(BX_F32, &conv.x);
    double *first_y = NULL, *first_dx = NULL;
    for (int threads = 1; threads < 8; threads += 2) {
        assert_ok(bx_set_threads(threads));
        assert_ok(launch_on_cpu(BXI_KERNEL_CONV, &conv.attrs, (bxi_array[]){x, w}, 2, &y, 1));
        assert_ok(launch_on_cpu(BXI_KERNEL_CONV_DATA_GRAD, &conv.attrs, (bxi_array[]){y, w}, 2, &dx, 1));
        expect_elements(&y, first_y ? first_y : (first_y = elements_of(&y)), 0);
        expect_elements(&dx, first_dx ? first_dx : (first_dx = elements_of(&dx)), 0);
    }
}

TEST(convolution_gives_the_same_bits_whatever_the_threads_and_the_cache) {
    run_trials(threads_trial, 3);
}
