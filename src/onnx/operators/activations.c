/* Activations and the softmax family. */
#include "onnx/operator.h"

#include "ops/rules.h"

#include <math.h>

/* bx_celu takes only a positive alpha. The clamp keeps the branch that is not taken finite. */
static bx_tensor *celu(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *zero = bx_scalar(0);
    double alpha = bxi_attribute_real(op, "alpha", 1);
    if (!(alpha < 0)) return bx_celu(x, alpha);
    bx_tensor *below = bx_expm1(bx_div(bx_clamp(x, NULL, zero), bx_scalar(alpha)));
    return bx_where(bx_greater(x, zero), x, bx_mul_scalar(below, alpha));
}

static bx_tensor *elu(const bxi_onnx_call *op) {
    return bx_elu(op->in[0], bxi_attribute_real(op, "alpha", 1));
}

static bx_tensor *gelu(const bxi_onnx_call *op) {
    return (bxi_attribute_choice(op, "approximate", "none tanh") ? bx_gelu_tanh : bx_gelu)(op->in[0]);
}

static bx_tensor *hard_sigmoid(const bxi_onnx_call *op) {
    bx_tensor *scaled = bx_mul_scalar(op->in[0], bxi_attribute_real(op, "alpha", 0.2F));
    return bx_hardtanh(bx_add_scalar(scaled, bxi_attribute_real(op, "beta", 0.5)), 0, 1);
}

static bx_tensor *leaky_relu(const bxi_onnx_call *op) {
    return bx_leaky_relu(op->in[0], bxi_attribute_real(op, "alpha", 0.01F));
}

/* Before opset 7, a vector of slopes ran along the channels. */
static bx_tensor *prelu(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *slope = op->in[1];
    if (op->opset < 7 && bx_rank(slope) == 1 && bx_rank(x) > 2) slope = bxi_onnx_along(slope, 1, bx_rank(x));
    return bx_where(bx_greater(x, bx_integer(0)), x, bx_mul(x, slope));
}

static bx_tensor *selu(const bxi_onnx_call *op) {
    bx_tensor *unscaled = bx_elu(op->in[0], bxi_attribute_real(op, "alpha", 1.67326319217681884765625));
    return bx_mul_scalar(unscaled, bxi_attribute_real(op, "gamma", 1.05070102214813232421875));
}

static bx_tensor *shrink(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    double limit = bxi_attribute_real(op, "lambd", 0.5);
    bx_tensor *bias = bxi_onnx_operand(x, bxi_attribute_real(op, "bias", 0));
    bx_tensor *above = bx_where(bx_greater(x, bx_scalar(limit)), bx_sub(x, bias), bx_integer(0));
    return bx_cast(bx_where(bx_less(x, bx_scalar(-limit)), bx_add(x, bias), above), bx_dtype_of(x));
}

static bx_tensor *swish(const bxi_onnx_call *op) {
    double alpha = bxi_attribute_real(op, "alpha", 1);
    return alpha == 1 ? bx_silu(op->in[0]) : bx_mul(op->in[0], bx_sigmoid(bx_mul_scalar(op->in[0], alpha)));
}

/* Unlike bx_trelu, it gives zero for NaN. */
static bx_tensor *thresholded_relu(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    return bx_where(bx_greater(x, bx_scalar(bxi_attribute_real(op, "alpha", 1))), x, bx_scalar(0));
}

/* Before opset 13, these took all the axes from `axis` on as one. */
static bx_tensor *along_axis(const bxi_onnx_call *op, bx_tensor *(*function)(bx_tensor *x, int axis)) {
    bx_tensor *x = op->in[0];
    int axis = bxi_attribute_axis(op, op->opset < 13 ? 1 : -1, bx_rank(x));
    if (op->opset >= 13 || axis == bx_rank(x) - 1) return function(x, axis);
    return bx_reshape(function(bx_flatten(x, axis, -1), axis), bx_shape_of(x));
}

static bx_tensor *first_maximum(bx_tensor *x, int axis) {
    bx_tensor *marks = bx_one_hot(bx_argmax(x, BX_OVER(axis)), bx_dim(x, axis), BX_LIKE(x));
    return bx_move_axis(marks, -1, axis);
}

static bx_tensor *softmax(const bxi_onnx_call *op) {
    return along_axis(op, bxi_strict_softmax);
}

/* The maxima's terms are summed less one, so that the others are not rounded away beside them. */
bx_tensor *bxi_onnx_log_softmax(bx_tensor *x, int axis) {
    if (bx_numel(x) == 0) return x;
    const bx_reduce_opts *along = BX_OVER_KEEP(axis);
    bx_tensor *wide = bx_dtype_of(x) == BX_F64 ? x : bx_cast(x, BX_F32), *zero = bx_scalar(0);
    bx_tensor *shifted = bx_sub(wide, bx_max(bx_stop_gradient(wide), along));
    bx_tensor *is_highest = bx_equal(shifted, zero);
    bx_tensor *ties = bx_relu(bx_add_scalar(bx_sum(bx_cast(is_highest, bx_dtype_of(wide)), along), -1));
    bx_tensor *rest = bx_sum(bx_where(is_highest, bx_expm1(shifted), bx_exp(shifted)), along);
    return bx_cast(bx_sub(shifted, bx_log1p(bx_add(rest, ties))), bx_dtype_of(x));
}

static bx_tensor *log_softmax(const bxi_onnx_call *op) {
    return along_axis(op, bxi_onnx_log_softmax);
}

static bx_tensor *hardmax(const bxi_onnx_call *op) {
    return along_axis(op, first_maximum);
}

const bxi_onnx_operator bxi_onnx_activations[] = {
    {"Celu", celu, 1, .attributes = "alpha", .widens = true},
    {"Elu", elu, 1, .attributes = "alpha"},
    {"Gelu", gelu, 1, .attributes = "approximate"},
    {"Hardmax", hardmax, 1, .attributes = "axis"},
    {"HardSigmoid", hard_sigmoid, 1, .attributes = "alpha beta"},
    {"HardSwish", bxi_onnx_unary, 1, .unary = bx_hardswish},
    {"LeakyRelu", leaky_relu, 1, .attributes = "alpha"},
    {"LogSoftmax", log_softmax, 1, .attributes = "axis"},
    {"Mish", bxi_onnx_unary, 1, .unary = bx_mish},
    {"PRelu", prelu, 2},
    {"Relu", bxi_onnx_unary, 1, .unary = bx_relu},
    {"Selu", selu, 1, .attributes = "alpha gamma", .since = 6},
    {"Shrink", shrink, 1, .attributes = "bias lambd"},
    {"Sigmoid", bxi_onnx_unary, 1, .unary = bx_sigmoid},
    {"Softmax", softmax, 1, .attributes = "axis"},
    {"Softplus", bxi_onnx_unary, 1, .unary = bx_softplus},
    {"Softsign", bxi_onnx_unary, 1, .unary = bx_softsign},
    {"Swish", swish, 1, .attributes = "alpha"},
    {"Tanh", bxi_onnx_unary, 1, .unary = bx_tanh},
    {"ThresholdedRelu", thresholded_relu, 1, .attributes = "alpha"},
    {0},
};
