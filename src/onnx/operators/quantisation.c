/* Linear quantisation to 8 bits. Integer products are made in f64, which holds them exactly. */
#include "onnx/operator.h"

#include "ops/rules.h"

/* A scale or a zero point, which may be NULL: one in all, one per position along an axis, or one per block.
 */
static bx_tensor *spread(const bxi_onnx_call *op, bx_tensor *parameter) {
    bx_tensor *x = op->in[0];
    if (!parameter) return bx_integer(0);
    if (bx_numel(parameter) == 1) return bx_reshape(parameter, BX_RANK0);
    int axis = bxi_attribute_axis(op, 1, bx_rank(x));
    if (!bxi_attribute_int(op, "block_size", 0)) return bxi_onnx_along(parameter, axis, bx_rank(x));
    bx_tensor *blocks = bx_floor_div(bxi_onnx_positions(op, bx_dim(x, axis)),
                                     bx_integer(bxi_attribute_size(op, "block_size")));
    return bx_take(parameter, blocks, axis);
}

/* The cast saturates. */
static bx_tensor *to_levels(bx_tensor *scaled, bx_tensor *zero, bx_dtype dtype) {
    return bx_cast(bx_add(bx_round(scaled), zero), dtype);
}

static bx_tensor *quantise(const bxi_onnx_call *op) {
    bx_dtype dtype = op->in[2] ? bx_dtype_of(op->in[2]) : bxi_attribute_dtype(op, "output_dtype", BX_U8);
    bx_tensor *scale = spread(op, op->in[1]);
    bx_dtype precision = bxi_attribute_dtype(op, "precision", bx_dtype_of(scale));
    return to_levels(bx_div(bx_cast(op->in[0], precision), bx_cast(scale, precision)), spread(op, op->in[2]),
                     dtype);
}

static bx_tensor *dequantise(const bxi_onnx_call *op) {
    bx_tensor *levels = bx_sub(bx_cast(op->in[0], BX_I32), spread(op, op->in[2]));
    bx_dtype dtype = bx_dtype_of(op->in[1]);
    bx_tensor *y = bx_mul(bx_cast(levels, bxi_compute_dtype(dtype)), spread(op, op->in[1]));
    return bx_cast(y, bxi_attribute_dtype(op, "output_dtype", dtype));
}

static bx_tensor *quantise_dynamically(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    /* The range always holds zero, which is all that it holds for an empty input. */
    bx_tensor *seen = bx_numel(x) ? x : bx_zeros(BX_RANK0, BX_LIKE(x)),
              *low = bx_minimum(bx_min(seen, NULL), bx_scalar(0));
    bx_tensor *range = bx_sub(bx_maximum(bx_max(seen, NULL), bx_scalar(0)), low);
    bx_tensor *scale =
        bx_where(bx_equal(range, bx_scalar(0)), bx_scalar(1), bx_div(range, bx_scalar(UINT8_MAX)));
    op->out[1] = scale;
    op->out[2] = to_levels(bx_div(bx_neg(low), scale), bx_integer(0), BX_U8);
    return to_levels(bx_div(x, scale), op->out[2], BX_U8);
}

static bx_tensor *centred(bx_tensor *x, bx_tensor *zero) {
    return zero ? bx_sub(bx_cast(x, BX_F64), zero) : bx_cast(x, BX_F64);
}

/* A vector of parameters runs along that axis of `x`. */
static bx_tensor *along(bx_tensor *parameter, const bx_tensor *x, int axis) {
    if (bx_rank(parameter) != 1 || bx_numel(parameter) == 1) return parameter;
    return bxi_onnx_along(parameter, bxi_onnx_axis(axis, bx_rank(x)), bx_rank(x));
}

static bx_tensor *exact_matmul(bx_tensor *a, bx_tensor *a_zero, bx_tensor *b, bx_tensor *b_zero) {
    return bx_matmul(centred(a, along(a_zero, a, -2)), centred(b, b_zero));
}

static bx_tensor *matmul_integer(const bxi_onnx_call *op) {
    return bx_cast(exact_matmul(op->in[0], op->in[2], op->in[1], op->in[3]), BX_I32);
}

static bx_tensor *conv_integer(const bxi_onnx_call *op) {
    bx_tensor *weight = centred(op->in[1], along(op->in[3], op->in[1], 0));
    return bx_cast(bxi_onnx_convolve(op, centred(op->in[0], op->in[2]), weight, NULL), BX_I32);
}

/* The inputs of the two QLinear operators. */
enum {
    A,
    A_SCALE,
    A_ZERO,
    B,
    B_SCALE,
    B_ZERO,
    Y_SCALE,
    Y_ZERO,
    BIAS
};

static bx_tensor *requantise(const bxi_onnx_call *op, bx_tensor *sums, bx_tensor *a_scale,
                             bx_tensor *b_scale) {
    bx_tensor *factor = bx_div(bx_mul(bxi_widen(a_scale), bxi_widen(b_scale)), bxi_widen(op->in[Y_SCALE]));
    return to_levels(bx_mul(sums, factor), op->in[Y_ZERO], bx_dtype_of(op->in[Y_ZERO]));
}

static bx_tensor *quantised_matmul(const bxi_onnx_call *op) {
    bx_tensor *const *in = op->in;
    return requantise(op, exact_matmul(in[A], in[A_ZERO], in[B], in[B_ZERO]), along(in[A_SCALE], in[A], -2),
                      in[B_SCALE]);
}

static bx_tensor *quantised_conv(const bxi_onnx_call *op) {
    bx_tensor *const *in = op->in;
    bx_tensor *sums =
        bxi_onnx_convolve(op, centred(in[A], in[A_ZERO]), centred(in[B], along(in[B_ZERO], in[B], 0)),
                          in[BIAS] ? bx_cast(in[BIAS], BX_F64) : NULL);
    return requantise(op, sums, in[A_SCALE], along(in[B_SCALE], sums, 1));
}

#define CONV "auto_pad dilations group kernel_shape pads strides"
#define FIXED .fixed_inputs = BXI_INPUTS_FROM(1)

const bxi_onnx_operator bxi_onnx_quantisation[] = {
    {"ConvInteger", conv_integer, 2, 4, CONV},
    {"DequantizeLinear", dequantise, 2, 3, "axis block_size output_dtype", FIXED},
    {"DynamicQuantizeLinear", quantise_dynamically, 1, .most_outputs = 3},
    {"MatMulInteger", matmul_integer, 2, 4},
    {"QLinearConv", quantised_conv, 8, 9, CONV, FIXED},
    {"QLinearMatMul", quantised_matmul, 8, FIXED},
    {"QuantizeLinear", quantise, 2, 3, "axis block_size output_dtype precision saturate", FIXED},
    {0},
};
