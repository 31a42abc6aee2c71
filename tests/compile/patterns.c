/* Layers that are spelt out in plain ops are recognised, and near misses are left as they are. */
#include "base/memory.h"
#include "compile/plans.h"
#include "ops/attention.h"

#include <math.h>
#include <string.h>

typedef bx_tensor *(*formula)(bx_tensor *x, bx_tensor *const *captured);

static int count_of(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++) count++;
    return count;
}

/* Only the list of ops has an equals sign before a name. */
static void check_ops(int line, trial *self, formula f, const char *op, int expected) {
    static plan_report report;
    self->f = f;
    compile_with(self, "share patterns join-products dead-code", &report);
    if (count_of(report.text, op) != expected)
        test_fail_at(__FILE__, line, "expected %d of '%s':\n%s", expected, op, report.text);
}

#define assert_ops(self, f, op, expected) check_ops(__LINE__, (self), (f), "= " op " ", (expected))

static bx_tensor *over(bx_tensor *x, double divisor) {
    return bx_div(x, bx_scalar(divisor));
}

static bx_tensor *one_plus(bx_tensor *x) {
    return bx_add_scalar(x, 1);
}

static bx_tensor *cubic(bx_tensor *x, double coefficient) {
    return bx_mul_scalar(bx_add(x, bx_mul_scalar(bx_pow(x, bx_scalar(3)), coefficient)), sqrt(2 / M_PI));
}

FUNCTION(exported_gelu, bx_mul_scalar(bx_mul(x, one_plus(bx_erf(over(x, M_SQRT2)))), 0.5))
FUNCTION(regrouped_gelu,
         bx_add(over(x, 2), bx_mul(bx_erf(bx_mul_scalar(x, M_SQRT1_2)), bx_mul_scalar(x, 0.5))))
FUNCTION(tanh_gelu, bx_mul(bx_mul_scalar(x, 0.5), one_plus(bx_tanh(cubic(x, 0.044715)))))
FUNCTION(factored_gelu,
         bx_mul(over(x, 2), one_plus(bx_tanh(bx_mul(bx_mul_scalar(x, 0.7978845608),
                                                    one_plus(bx_mul(bx_mul_scalar(x, 0.044715), x)))))))
FUNCTION(other_width, bx_mul_scalar(bx_mul(x, one_plus(bx_erf(over(x, 1.41)))), 0.5))
FUNCTION(other_cubic, bx_mul(bx_mul_scalar(x, 0.5), one_plus(bx_tanh(cubic(x, 0.05)))))
FUNCTION(other_factor, bx_mul_scalar(bx_mul(c[0], one_plus(bx_erf(over(x, M_SQRT2)))), 0.5))

DEVICE_TEST(gelu_in_any_grouping) {
    trial self = {.x = bx_mul_scalar(sample_tensor(device, BX_SHAPE(5, 7), 1), 3),
                  .captured = {sample_tensor(device, BX_SHAPE(5, 7), 2)}};
    assert_ops(&self, exported_gelu, "gelu", 1);
    assert_ops(&self, regrouped_gelu, "gelu", 1);
    assert_ops(&self, tanh_gelu, "gelu_tanh", 1);
    assert_ops(&self, factored_gelu, "gelu_tanh", 1);
    assert_ops(&self, other_width, "gelu", 0);
    assert_ops(&self, other_cubic, "gelu_tanh", 0);
    assert_ops(&self, other_factor, "gelu", 0);
    self.x = bx_cast(self.x, BX_BF16);
    assert_ops(&self, exported_gelu, "gelu", 1);
}

static bx_tensor *centred(bx_tensor *x, int axis) {
    return bx_sub(x, bx_mean(x, BX_OVER_KEEP(axis)));
}

static bx_tensor *spread(bx_tensor *x, int axis) {
    return bx_add_scalar(bx_mean(bx_pow(x, bx_scalar(2)), BX_OVER_KEEP(axis)), 1e-2);
}

FUNCTION(layer_norm, bx_div(centred(x, 1), bx_sqrt(spread(centred(x, 1), 1))))
FUNCTION(rms_norm, bx_mul(bx_reciprocal(bx_sqrt(spread(x, -1))), x))
FUNCTION(widened_rms_norm, bx_mul(x, bx_cast(bx_rsqrt(spread(bx_cast(x, BX_F32), -1)), bx_dtype_of(x))))
FUNCTION(centred_elsewhere, bx_div(centred(x, 0), bx_sqrt(spread(centred(x, 0), 1))))
FUNCTION(only_scaled, bx_div(x, bx_sqrt(spread(centred(x, 1), 1))))
FUNCTION(without_root, bx_div(x, spread(x, 1)))

DEVICE_TEST(norms) {
    trial self = {.x = one_plus(sample_tensor(device, BX_SHAPE(3, 6, 5), 1))};
    assert_ops(&self, layer_norm, "normalise", 1);
    assert_ops(&self, layer_norm, "mean", 0);
    assert_ops(&self, rms_norm, "normalise", 1);
    assert_ops(&self, centred_elsewhere, "mean", 1);
    assert_ops(&self, only_scaled, "normalise", 0);
    assert_ops(&self, without_root, "normalise", 0);
    self.x = bx_cast(self.x, BX_F16);
    assert_ops(&self, widened_rms_norm, "normalise", 1);
}

FUNCTION(with_bias, bx_add(c[1], bx_matmul(x, c[0])))
FUNCTION(with_row_bias, bx_add(bx_matmul(x, c[0]), bx_unsqueeze(c[1], 1)))

DEVICE_TEST(biases) {
    trial self = {
        .x = sample_tensor(device, BX_SHAPE(2, 6, 4), 1),
        .captured = {sample_tensor(device, BX_SHAPE(4, 6), 2), sample_tensor(device, BX_SHAPE(6), 3)}};
    assert_ops(&self, with_bias, "add", 0);
    assert_ops(&self, with_row_bias, "add", 1);
}

/* ---- Attention of x on itself ---- */

enum {
    MASK,        /* [batch, 1, queries, keys], in which a query sees nothing */
    HEAD_BIAS,   /* [heads, queries, keys] */
    WINDOW_BIAS, /* [2, 1, queries, keys], for each of a pair of samples */
};

enum {
    BATCH = 4,
    HEADS = 3,
    LENGTH = 70
};

static bx_tensor *scores_of(bx_tensor *x) {
    return bx_matmul(bx_mul_scalar(x, 0.5), bx_transpose(over(bx_flip(x, BX_AXES(2)), 2), -2, -1));
}

static bx_tensor *as_addend(bx_tensor *mask, bx_tensor *like) {
    return bx_where(mask, bx_zeros(BX_RANK0, BX_LIKE(like)), bx_scalar(-INFINITY));
}

static bx_tensor *guarded(bx_tensor *weights) {
    return bx_where(bx_isnan(weights), bx_scalar(0), weights);
}

static bx_tensor *in_windows(bx_tensor *scores, bx_tensor *bias) {
    return bx_reshape(bx_add(bx_reshape(scores, BX_SHAPE(-1, 2, HEADS, LENGTH, LENGTH)), bias),
                      bx_shape_of(scores));
}

static bx_tensor *widened_softmax(bx_tensor *scores) {
    return bx_cast(bx_softmax(bx_cast(scores, BX_F32), -1), bx_dtype_of(scores));
}

FUNCTION(plain, bx_matmul(widened_softmax(over(scores_of(x), 2)), x))
FUNCTION(exported, bx_matmul(guarded(bxi_strict_softmax(bx_add(scores_of(x), as_addend(c[MASK], x)), -1)), x))
FUNCTION(unguarded, bx_matmul(bxi_strict_softmax(bx_add(as_addend(c[MASK], x), scores_of(x)), -1), x))
FUNCTION(filled,
         bx_matmul(bx_softmax(bx_where(bx_logical_not(c[MASK]), bx_scalar(-INFINITY), scores_of(x)), -1), x))
FUNCTION(biased_then_filled,
         bx_matmul(
             bx_softmax(over(bx_where(c[MASK], bx_add(scores_of(x), c[HEAD_BIAS]), bx_scalar(-1e35)), 2), -1),
             x))
FUNCTION(windowed,
         bx_matmul(bxi_strict_softmax(in_windows(bx_add(scores_of(x), c[HEAD_BIAS]), c[WINDOW_BIAS]), -1), x))
FUNCTION(over_queries, bx_matmul(bx_softmax(scores_of(x), -2), x))
FUNCTION(mildly_filled, bx_matmul(bx_softmax(bx_where(c[MASK], scores_of(x), bx_scalar(-3)), -1), x))
FUNCTION(weights_are_read,
         bx_add(plain(x, c), bx_max(widened_softmax(over(scores_of(x), 2)), BX_OVER_KEEP(-1))))

static void check_attention(bx_device device, bx_dtype dtype) {
    bx_tensor *visible =
        bx_greater(sample_tensor(device, BX_SHAPE(BATCH, 1, LENGTH, LENGTH), 2), bx_scalar(-0.5));
    trial self = {
        .x = bx_cast(sample_tensor(device, BX_SHAPE(BATCH, HEADS, LENGTH, 8), 1), dtype),
        .captured = {[MASK] = bx_slice_update(visible, bx_integer(0), 2, 5, 6, 1),
                     [HEAD_BIAS] = bx_cast(sample_tensor(device, BX_SHAPE(HEADS, LENGTH, LENGTH), 3), dtype),
                     [WINDOW_BIAS] =
                         bx_cast(sample_tensor(device, BX_SHAPE(2, 1, LENGTH, LENGTH), 4), dtype)}};
    const formula found[] = {plain, exported, unguarded, filled, biased_then_filled, windowed};
    for (size_t i = 0; i < BXI_COUNT(found); i++) {
        assert_ops(&self, found[i], "softmax", 0);
        assert_ops(&self, found[i], "strict_softmax", 0);
    }
    assert_ops(&self, over_queries, "softmax", 1);
    assert_ops(&self, mildly_filled, "softmax", 1);
    assert_ops(&self, weights_are_read, "softmax", 1);
}

DEVICE_TEST(attention_with_scales_biases_and_masks) {
    check_attention(device, BX_F32);
}

GPU_TEST(attention_in_half_precision) {
    bx_tensor *x = bx_zeros(BX_SHAPE(LENGTH, 8), BX_OPTS(tensor, .dtype = BX_BF16, .device = device));
    if (!bxi_has_attention_kernel(x, x, x)) test_skip("this GPU has no fused attention");
    check_attention(device, BX_BF16);
}

/* ---- Products of one input ---- */

static bx_tensor *three_products(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *scores = bx_matmul(bx_linear(x, c[0], c[3]), bx_transpose(bx_linear(x, c[1], NULL), 1, 2));
    return bx_matmul(scores, bx_add(bx_matmul(x, c[2]), c[4]));
}

FUNCTION(gated, bx_mul(bx_silu(bx_linear(x, c[0], NULL)), bx_linear(x, c[1], NULL)))

GPU_TEST(sibling_products_are_joined_unless_a_loop_reads_them) {
    trial self = {.x = sample_tensor(device, BX_SHAPE(2, 5, 6), 1),
                  .captured = {sample_tensor(device, BX_SHAPE(8, 6), 2),
                               bx_variable(sample_tensor(device, BX_SHAPE(8, 6), 3)),
                               bx_variable(sample_tensor(device, BX_SHAPE(6, 12), 4)),
                               sample_tensor(device, BX_SHAPE(8), 5),
                               sample_tensor(device, BX_SHAPE(12), 6)}};
    assert_ops(&self, three_products, "matmul", 3);
    assert_ops(&self, gated, "matmul", 2);
    for (int i = 1; i <= 2; i++) bx_free(self.captured[i]);
}
