/* Operators that make a tensor from sizes and settings. */
#include "onnx/operator.h"

#include <math.h>

static bx_tensor *constant_of_shape(const bxi_onnx_call *op) {
    bx_shape shape = bxi_onnx_shape(bxi_host_ints(op->in[0]));
    bxi_onnx_value value = op->node->tensor ? op->run->values[op->node->tensor]
                                            : (bxi_onnx_value){bx_zeros(BX_RANK0, NULL), true};
    return bx_broadcast(bx_reshape(op->is_folding ? value.tensor : bxi_onnx_place(op->run, value), BX_RANK0),
                        shape);
}

/* Doubles cannot hold every i64. The distance may not fit an i64 itself, and the products wrap back. */
static bx_tensor *integer_range(const bxi_onnx_call *op) {
    int64_t start = bxi_host_int(op->in[0], 0), stop = bxi_host_int(op->in[1], 0);
    int64_t step = bxi_host_int(op->in[2], 1);
    if (step == 0) return bxi_onnx_refuse(BX_ERROR_ARGUMENT, "its step is zero");
    uint64_t distance = step > 0 ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    uint64_t count = (step > 0 ? start < stop : start > stop) ? (distance - 1) / stride + 1 : 0;
    bx_tensor *positions = bxi_onnx_positions(op, count < INT64_MAX ? (int64_t)count : INT64_MAX);
    return bx_add(bx_mul(positions, bx_integer(step)), bx_integer(start));
}

static bx_tensor *range(const bxi_onnx_call *op) {
    if (bx_dtype_of(op->in[0]) == BX_I64) return integer_range(op);
    return bx_arange(bxi_host_real(op->in[0], 0), bxi_host_real(op->in[1], 0), bxi_host_real(op->in[2], 1),
                     BX_OPTS(tensor, bx_dtype_of(op->in[0]), op->device));
}

static bx_tensor *eye_like(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bx_tensor *rows = bx_unsqueeze(bxi_onnx_positions(op, bx_dim(x, 0)), 1);
    bx_tensor *diagonals = bx_sub(bxi_onnx_positions(op, bx_dim(x, 1)), rows);
    bx_tensor *is_chosen = bx_equal(diagonals, bx_integer(bxi_attribute_int(op, "k", 0)));
    return bx_cast(is_chosen, bxi_attribute_dtype(op, "dtype", bx_dtype_of(x)));
}

/* An index out of range marks nothing. Negative ones count from the end from opset 11. */
static bx_tensor *one_hot(const bxi_onnx_call *op) {
    int64_t depth = bxi_host_int(op->in[1], 0);
    int axis = bxi_attribute_axis(op, -1, bx_rank(op->in[0]) + 1);
    bx_tensor *indices = bx_unsqueeze(bx_cast(op->in[0], BX_I64), axis);
    if (op->opset >= 11)
        indices = bx_where(bx_less(indices, bx_integer(0)), bx_add(indices, bx_integer(depth)), indices);
    bx_tensor *is_hot =
        bx_equal(indices, bxi_onnx_along(bxi_onnx_positions(op, depth), axis, bx_rank(indices)));
    return bx_where(is_hot, bx_select(op->in[2], 0, 1), bx_select(op->in[2], 0, 0));
}

/* a - b cos(t) + c cos(2t), for t over one turn. */
static bx_tensor *cosine_window(const bxi_onnx_call *op, double a, double b, double c) {
    int64_t size = bxi_host_int(op->in[0], 0);
    double period = (double)size - !bxi_attribute_int(op, "periodic", 1);
    bx_tensor *t = bx_mul_scalar(bx_cast(bxi_onnx_positions(op, size), BX_F64), 2 * M_PI / period);
    bx_tensor *waves = bx_sub(bx_mul_scalar(bx_cos(bx_mul_scalar(t, 2)), c), bx_mul_scalar(bx_cos(t), b));
    return bx_cast(bx_add_scalar(waves, a), bxi_attribute_dtype(op, "output_datatype", BX_F32));
}

static bx_tensor *blackman_window(const bxi_onnx_call *op) {
    return cosine_window(op, 0.42, 0.5, 0.08);
}

static bx_tensor *hamming_window(const bxi_onnx_call *op) {
    if (op->opset < 29) return cosine_window(op, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(op, bxi_attribute_real(op, "alpha", 0.54), bxi_attribute_real(op, "beta", 0.46), 0);
}

static bx_tensor *hann_window(const bxi_onnx_call *op) {
    return cosine_window(op, 0.5, 0.5, 0);
}

#define SETTINGS .host_inputs = BXI_INPUTS_FROM(0)

const bxi_onnx_operator bxi_onnx_creation[] = {
    {"BlackmanWindow", blackman_window, 1, .attributes = "output_datatype periodic", SETTINGS},
    /* The importer turns it into a value. */
    {"Constant", .attributes = "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", constant_of_shape, 1, .attributes = "value", SETTINGS},
    {"EyeLike", eye_like, 1, .attributes = "dtype k", .shape_inputs = BXI_INPUT(0)},
    {"HammingWindow", hamming_window, 1, .attributes = "alpha beta output_datatype periodic", SETTINGS},
    {"HannWindow", hann_window, 1, .attributes = "output_datatype periodic", SETTINGS},
    {"OneHot", one_hot, 3, .attributes = "axis", .host_inputs = BXI_INPUT(1), .fixed_inputs = BXI_INPUT(2)},
    {"Range", range, 3, .attributes = "stash_type", SETTINGS},
    {0},
};
