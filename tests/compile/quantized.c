/* Products of dequantised values become products of their levels, with bytes between the layers. */
#include "compile/plans.h"

#include <math.h>
#include <string.h>

static int count_of(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++) count++;
    return count;
}

/* Scales are powers of two and numbers small, so eager floats are exact too, and no level can differ. */
static bx_tensor *whole_numbers(bx_device device, bx_shape shape, double most, bx_dtype dtype,
                                uint64_t seed) {
    return bx_cast(bx_round(bx_mul_scalar(sample_tensor(device, shape, seed), most)), dtype);
}

static bx_tensor *rounded(bx_tensor *x, double scale, int64_t zero, bx_dtype dtype) {
    return bx_dequantize(bx_quantize(x, bx_scalar(scale), bx_integer(zero), dtype), bx_scalar(scale),
                         bx_integer(zero));
}

static bx_tensor *block(bx_tensor *x, bx_tensor *const *c) {
    x = rounded(x, 1.0 / 64, 100, BX_U8);
    bx_tensor *y = bx_relu(bx_conv(x, bx_dequantize(c[0], c[1], NULL), c[2], BX_OPTS(conv, .pad = {1, 1})));
    y = bx_conv(rounded(y, 1.0 / 16, 0, BX_U8), bx_dequantize(c[3], bx_scalar(1.0 / 128), bx_integer(3)),
                NULL, NULL);
    y = bx_max_pool(bx_add(y, x), BX_SHAPE(2, 2), NULL);
    return rounded(y, 1.0 / 8, -5, BX_I8);
}

DEVICE_TEST(a_residual_block_multiplies_levels) {
    bx_tensor *scales =
        bx_pow(bx_scalar(2), bx_add_scalar(whole_numbers(device, BX_SHAPE(32, 1, 1, 1), 1, BX_F32, 2), -6));
    trial self = {block,
                  sample_tensor(device, BX_SHAPE(2, 16, 9, 10), 1),
                  {whole_numbers(device, BX_SHAPE(32, 16, 3, 3), 20, BX_I8, 3), scales,
                   whole_numbers(device, BX_SHAPE(32), 2, BX_F32, 4),
                   whole_numbers(device, BX_SHAPE(16, 32, 1, 1), 20, BX_I8, 5)}};
    static plan_report report;
    compile_with(&self, "quantized-products dead-code layout fold-constants fuse-loops epilogues in-place",
                 &report);
    /* The third sums the second's windows, for its weights' zero point. */
    assert_int_equal(count_of(report.text, "= byte_conv"), 3);
    assert_int_equal(count_of(report.text, "= conv"), 0);
    compile_with(&self, "dead-code", &report);
    assert_int_equal(count_of(report.text, "= byte_conv"), 0);
}

FUNCTION(dense, bx_linear(rounded(x, 1.0 / 64, 128, BX_U8), bx_dequantize(c[0], c[1], NULL), c[2]))

DEVICE_TEST(only_scales_that_leave_the_sum_alone_allow_a_product_of_levels) {
    static plan_report report;
    for (int along_sum = 0; along_sum < 2; along_sum++) {
        bx_tensor *exponents =
            whole_numbers(device, along_sum ? BX_SHAPE(32) : BX_SHAPE(24, 1), 2, BX_F32, 2);
        trial self = {dense,
                      sample_tensor(device, BX_SHAPE(2, 5, 32), 1),
                      {whole_numbers(device, BX_SHAPE(24, 32), 100, BX_I8, 3),
                       bx_pow(bx_scalar(2), exponents), sample_tensor(device, BX_SHAPE(24), 4)}};
        compile_with(&self, "quantized-products dead-code fold-constants fuse-loops epilogues", &report);
        assert_int_equal(count_of(report.text, "= byte_matmul"), !along_sum);
    }
}

FUNCTION(e4m3_layers, bx_linear(rounded(bx_move_axis(bx_conv(rounded(x, 0.25, 0, BX_E4M3),
                                                             bx_dequantize(c[0], bx_scalar(0.5), NULL), NULL,
                                                             BX_OPTS(conv, .pad = {1, 1})),
                                                     1, -1),
                                        2, 0, BX_E4M3),
                                bx_dequantize(c[1], bx_scalar(0.125), NULL), NULL))

DEVICE_TEST(e4m3_layers_match_their_floats) {
    trial self = {e4m3_layers,
                  whole_numbers(device, BX_SHAPE(2, 16, 9, 10), 2, BX_F32, 1),
                  {whole_numbers(device, BX_SHAPE(32, 16, 3, 3), 2, BX_E4M3, 2),
                   whole_numbers(device, BX_SHAPE(16, 32), 2, BX_E4M3, 3)}};
    static plan_report report;
    compile_with(&self, "quantized-products dead-code layout fold-constants fuse-loops epilogues", &report);
    if (device.kind == BX_DEVICE_CPU) assert_int_equal(count_of(report.text, "= byte_"), 0);
}
