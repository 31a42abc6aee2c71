/* Random draws. Each node has a generator of its own, which is one of the module's variables. */
#include "onnx/operator.h"

static bx_shape shape_to_draw(const bxi_onnx_call *op) {
    return op->in[0] ? bx_shape_of(op->in[0]) : bxi_onnx_shape(bxi_attribute_ints(op, "shape"));
}

static bx_tensor_opts kind_to_draw(const bxi_onnx_call *op) {
    return *BX_OPTS(tensor, .dtype = bxi_attribute_dtype(op, "dtype", bx_dtype_of(op->in[0])));
}

static bx_tensor *normal(const bxi_onnx_call *op) {
    bx_tensor_opts kind = kind_to_draw(op);
    return bx_normal(bxi_onnx_generator(op), shape_to_draw(op), bxi_attribute_real(op, "mean", 0),
                     bxi_attribute_real(op, "scale", 1), &kind);
}

static bx_tensor *uniform(const bxi_onnx_call *op) {
    bx_tensor_opts kind = kind_to_draw(op);
    return bx_uniform(bxi_onnx_generator(op), shape_to_draw(op), bxi_attribute_real(op, "low", 0),
                      bxi_attribute_real(op, "high", 1), &kind);
}

/* In [0, 1), and never in a half type, whose few values would bend the odds. */
static bx_tensor *fractions(const bxi_onnx_call *op, bx_shape shape) {
    return bx_uniform(bxi_onnx_generator(op), shape, 0, 1,
                      BX_OPTS(tensor, .dtype = bx_dtype_of(op->in[0]) == BX_F64 ? BX_F64 : BX_F32));
}

static bx_tensor *bernoulli(const bxi_onnx_call *op) {
    return bx_cast(bx_less(fractions(op, bx_shape_of(op->in[0])), op->in[0]), kind_to_draw(op).dtype);
}

/* A draw's class is the count of running totals that it reaches. The input holds logarithms of weights. */
static bx_tensor *multinomial(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    if (bx_rank(x) != 2 || bx_dim(x, 1) == 0)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it takes [batch, classes], not %s",
                               BXI_SHAPE_TEXT(x->array->shape));
    int64_t count = bxi_attribute(op, "sample_size") ? bxi_attribute_size(op, "sample_size") : 1;
    bx_tensor *totals = bx_unsqueeze(bx_cumsum(bx_softmax(bx_cast(x, BX_F64), 1), 1), 1);
    bx_tensor *draws =
        bx_mul(fractions(op, BX_SHAPE(bx_dim(x, 0), count, 1)), bx_slice(totals, 2, -1, BX_END, 1));
    bx_tensor *reached = bx_less_equal(bx_slice(totals, 2, 0, -1, 1), draws);
    return bx_cast(bx_sum(reached, BX_OVER(2)), bxi_attribute_dtype(op, "dtype", BX_I32));
}

static bx_tensor *dropout(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bool is_training = op->opset < 7 ? !bxi_attribute_int(op, "is_test", 1) : bxi_host_int(op->in[2], 0);
    double ratio = is_training ? bxi_host_real(op->in[1], bxi_attribute_real(op, "ratio", 0.5)) : 0;
    if (!(ratio >= 0 && ratio < 1))
        return bxi_onnx_refuse(BX_ERROR_ARGUMENT, "the ratio must be from 0 to below 1, not %g", ratio);
    bx_tensor *is_kept = ratio == 0 ? bx_ones(bx_shape_of(x), BX_OPTS(tensor, BX_BOOL, op->device))
                                    : bx_bernoulli(bxi_onnx_generator(op), bx_shape_of(x), 1 - ratio, NULL);
    if (op->out_count > 1) op->out[1] = op->opset < 10 ? bx_cast(is_kept, bx_dtype_of(x)) : is_kept;
    return ratio == 0 ? x : bx_mul(bx_mul_scalar(x, 1 / (1 - ratio)), is_kept);
}

#define RANDOM .is_random = true
#define LIKE .shape_inputs = BXI_INPUT(0), .is_random = true

const bxi_onnx_operator bxi_onnx_random[] = {
    {"Bernoulli", bernoulli, 1, .attributes = "dtype seed", RANDOM},
    {"Dropout", dropout, 1, 3, "is_test ratio seed", 2, .host_inputs = BXI_INPUTS_FROM(1), RANDOM},
    {"Multinomial", multinomial, 1, .attributes = "dtype sample_size seed", RANDOM},
    {"RandomNormal", normal, .attributes = "dtype mean scale seed shape", RANDOM},
    {"RandomNormalLike", normal, 1, .attributes = "dtype mean scale seed", LIKE},
    {"RandomUniform", uniform, .attributes = "dtype high low seed shape", RANDOM},
    {"RandomUniformLike", uniform, 1, .attributes = "dtype high low seed", LIKE},
    {0},
};
