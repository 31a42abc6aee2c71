/* Levels, e4m3, and products of integers. */
#include "support/harness.h"

#define U8_INPUT(...)                                                                                        \
    { DIMS(__VA_ARGS__), 0, 256, BX_U8 }
#define I8_INPUT(...)                                                                                        \
    { DIMS(__VA_ARGS__), -128, 128, BX_I8 }
#define ONE(low, high, dtype)                                                                                \
    { {0}, low, high, dtype }

static bx_tensor *run_quantize(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_quantize(in[0], bx_scalar(1.0 / 64), in[1], BX_U8);
}

static double quantized(const double *in, const void *data) {
    (void)data;
    return fmin(fmax(nearbyint(in[0] * 64) + in[1], 0), UINT8_MAX);
}

static bx_tensor *run_dequantize(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_dequantize(in[1], in[0], in[2]);
}

static double dequantized(const double *in, const void *data) {
    (void)data;
    return (in[1] - in[2]) * in[0];
}

/* The harness wants an input of the dtype under test, which these rows add as nothing. */
static bx_tensor *with_nothing(bx_tensor *sums, bx_tensor *unused) {
    return bx_add(sums, bx_cast(bx_greater(unused, bx_scalar(100)), BX_I32));
}

static bx_tensor *run_matmul(bx_tensor *const *in, const void *data) {
    (void)data;
    return with_nothing(bx_matmul_integer(in[1], in[2], in[3], in[4]), in[0]);
}

static host_array matmul_reference(const host_array *in, const void *data) {
    (void)data;
    const host_array *a = &in[1], *b = &in[3];
    int64_t k = b->shape.dims[0], n = b->shape.dims[1];
    bx_shape shape = a->shape;
    shape.dims[shape.rank - 1] = n;
    host_array c = host_zeros(shape);
    for (int64_t i = 0; i < c.count; i++)
        for (int64_t j = 0; j < k; j++)
            c.at[i] += (a->at[i / n * k + j] - in[2].at[i / n % in[2].count]) *
                       (b->at[j * n + i % n] - in[4].at[i % n % in[4].count]);
    return c;
}

static const bx_conv_opts two_groups = {
    .size = sizeof two_groups, .pad = {1, 1}, .stride = {1, 2}, .groups = 2};

static bx_tensor *run_conv(bx_tensor *const *in, const void *data) {
    (void)data;
    return with_nothing(bx_conv_integer(in[1], in[2], in[3], in[4], &two_groups), in[0]);
}

static host_array conv_reference(const host_array *in, const void *data) {
    (void)data;
    const int64_t *x = in[1].shape.dims, *w = in[3].shape.dims;
    host_array y = host_zeros(BX_SHAPE(x[0], w[0], x[2] + 3 - w[2], (x[3] + 2 - w[3]) / 2 + 1));
    for (int64_t i = 0; i < y.count; i++) {
        int64_t at[4], tap[4];
        host_unravel(&y.shape, i, at);
        for (int64_t terms = in[3].count / w[0], term = at[1] * terms; term < (at[1] + 1) * terms; term++) {
            host_unravel(&in[3].shape, term, tap);
            int64_t cell[] = {at[0], at[1] / (w[0] / 2) * w[1] + tap[1], at[2] + tap[2] - 1,
                              2 * at[3] + tap[3] - 1};
            if (cell[2] < 0 || cell[2] >= x[2] || cell[3] < 0 || cell[3] >= x[3]) continue;
            y.at[i] += (in[1].at[host_position(&in[1].shape, cell)] - in[2].at[0]) *
                       (in[3].at[term] - in[4].at[at[1]]);
        }
    }
    return y;
}

// clang-format off
static const op_row rows[] = {
    {"quantize", run_quantize, .element = quantized, .inputs = {INPUT(ANY, 5), U8_INPUT(5)}, .result = BX_U8},
    {"dequantize", run_dequantize, .element = dequantized, .inputs = {INPUT(ANY, 1), I8_INPUT(ANY, 5), ONE(-128, 128, BX_I8)}},
    {"matmul_integer", run_matmul, matmul_reference, .result = BX_I32,
     .inputs = {ONE(-1, 1, 0), U8_INPUT(2, ANY, 37), ONE(0, 256, BX_U8), I8_INPUT(37, 5), I8_INPUT(5)}},
    {"matmul_integer/by_row", run_matmul, matmul_reference, .result = BX_I32,
     .inputs = {ONE(-1, 1, 0), I8_INPUT(4, ANY), I8_INPUT(4, 1), U8_INPUT(ANY, 19), ONE(0, 256, BX_U8)}},
    {"conv_integer", run_conv, conv_reference, .result = BX_I32,
     .inputs = {ONE(-1, 1, 0), U8_INPUT(ANY, 6, 4, 5), ONE(0, 256, BX_U8), I8_INPUT(10, 3, 3, 2), I8_INPUT(10)}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

static bx_tensor *random_levels(bx_device device, bx_shape shape, bx_dtype dtype, uint64_t seed) {
    return host_upload(host_random(shape, dtype == BX_U8 ? 0 : -129, dtype == BX_U8 ? 256 : 128, seed), dtype,
                       device);
}

static bx_tensor *less(bx_tensor *levels, int64_t zero) {
    return bx_sub(bx_cast(bx_to_device(levels, BX_CPU), BX_F64), bx_integer(zero));
}

/* These reach each of the GPU's kernels, with each size of its loads. f64 holds their sums exactly. */
DEVICE_TEST(integer_products_are_exact) {
    static const struct {
        int64_t channels, filters, groups, window, stride;
    } layers[] = {{64, 80, 1, 3, 1}, {3, 17, 1, 7, 2},  {24, 144, 1, 1, 1}, {32, 32, 32, 3, 2},
                  {6, 6, 6, 5, 1},   {32, 32, 4, 3, 1}, {48, 96, 1, 1, 2},  {80, 64, 1, 1, 1}};
    for (size_t i = 0; i < 2 * (sizeof layers / sizeof *layers); i++) {
        int64_t window = layers[i / 2].window, stride = layers[i / 2].stride, zero = (int64_t)i % 3 * 50;
        bx_tensor *x =
            random_levels(device, BX_SHAPE(2, layers[i / 2].channels, 9, 11), i % 2 ? BX_I8 : BX_U8, i);
        bx_tensor *w = random_levels(
            device,
            BX_SHAPE(layers[i / 2].filters, layers[i / 2].channels / layers[i / 2].groups, window, window),
            BX_I8, i + 100);
        const bx_conv_opts *opts = BX_OPTS(conv, .pad = {window / 2, window / 2}, .stride = {stride, stride},
                                           .groups = layers[i / 2].groups);
        if (i % 4 < 2) x = bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST);
        assert_identical(bx_conv_integer(x, bx_integer(zero), w, NULL, opts),
                         bx_conv(less(x, zero), less(w, 0), NULL, opts));
    }
    bx_tensor *a = random_levels(device, BX_SHAPE(3, 132, 80), BX_I8, 1),
              *b = random_levels(device, BX_SHAPE(3, 72, 80), BX_I8, 2);
    b = bx_transpose(b, 1, 2);
    assert_identical(bx_matmul_integer(a, NULL, b, NULL), bx_matmul(less(a, 0), less(b, 0)));
}

DEVICE_TEST(e4m3_rounds_to_nearest_even_and_saturates) {
    bx_tensor *x = VECTOR(device, 0, 1, 1.0625, 1.1875, -17, 19, 440, 1e6, -INFINITY, 0x1p-9, 0x1p-10,
                          0x1.8p-9, 0x1.fp-7, NAN);
    assert_identical(bx_cast(bx_cast(x, BX_E4M3), BX_F32),
                     VECTOR(device, 0, 1, 1, 1.25, -16, 20, 448, 448, -448, 0x1p-9, 0, 0x1p-8, 0x1p-6, NAN));
    uint8_t every[256];
    for (int i = 0; i < 256; i++) every[i] = (uint8_t)i;
    bx_tensor *all = bx_from_host(every, BX_SHAPE(256), BX_OPTS(tensor, BX_E4M3, device));
    assert_identical(bx_cast(bx_cast(all, BX_F32), BX_E4M3), all);
    assert_elements(bx_dequantize(bx_quantize(VECTOR(device, 0.3, -1000), bx_scalar(0.5), NULL, BX_E4M3),
                                  bx_scalar(0.5), NULL),
                    0.3125, -224);
    assert_refused(bx_matmul(all, all), BX_ERROR_DTYPE, "e4m3", "bx_dequantize");
}

TEST(levels_and_zero_points_are_checked) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3), 1), *q = bx_quantize(x, bx_scalar(0.1), NULL, BX_I8);
    assert_refused(bx_quantize(x, bx_scalar(1), NULL, BX_I32), BX_ERROR_DTYPE, "u8, i8 or e4m3");
    assert_refused(bx_quantize(x, bx_scalar(1), bx_integer(-1), BX_U8), BX_ERROR_ARGUMENT,
                   "not a level of u8");
    assert_refused(bx_quantize(x, VECTOR(device, 1, 2), NULL, BX_U8), BX_ERROR_SHAPE, "scale of shape [2]");
    assert_refused(bx_dequantize(x, bx_scalar(1), NULL), BX_ERROR_DTYPE, "integers or e4m3");
    assert_refused(bx_matmul_integer(x, NULL, q, NULL), BX_ERROR_DTYPE, "u8 or i8");
    assert_refused(bx_matmul_integer(q, NULL, q, NULL), BX_ERROR_SHAPE, "cannot be multiplied");
    assert_refused(bx_matmul_integer(q, q, bx_transpose(q, 0, 1), NULL), BX_ERROR_SHAPE, "zero points of a");
    assert_refused(bx_matmul_integer(q, bx_integer(200), bx_transpose(q, 0, 1), NULL), BX_ERROR_ARGUMENT,
                   "not a level of i8");
}
