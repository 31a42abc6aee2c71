/* Matrix products. */
#include "onnx/operator.h"

#include "ops/rules.h"

static bx_tensor *matmul(const bxi_onnx_call *op) {
    return bx_matmul(op->in[0], op->in[1]);
}

static bx_tensor *scaled(bx_tensor *x, double factor) {
    if (factor == 1) return x;
    return bx_cast(bx_mul(x, bxi_onnx_operand(x, factor)), bx_dtype_of(x));
}

static bx_tensor *gemm(const bxi_onnx_call *op) {
    bx_tensor *a = op->in[0], *b = op->in[1];
    if (bx_rank(b) != 2 || (bx_rank(a) != 2 && op->opset < 29))
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it multiplies matrices, not %s and %s",
                               BXI_SHAPE_TEXT(a->array->shape), BXI_SHAPE_TEXT(b->array->shape));
    if (bxi_attribute_int(op, "transA", 0) && bx_rank(a) > 1) a = bx_transpose(a, -1, -2);
    bx_tensor *weight = bxi_attribute_int(op, "transB", 0) ? b : bx_transpose(b, 0, 1);
    double alpha = bxi_attribute_real(op, "alpha", 1), beta = bxi_attribute_real(op, "beta", 1);
    bx_tensor *bias = op->in[2] && beta != 0 ? scaled(op->in[2], beta) : NULL;
    if (alpha == 1 && bx_rank(bias) == 1 && bx_numel(bias) == bx_dim(weight, 0))
        return bx_linear(a, weight, bias);
    /* In a half type, the product could overflow before alpha has shrunk it. */
    if (alpha != 1) a = bxi_widen(a), weight = bxi_widen(weight);
    bx_tensor *product = scaled(bx_linear(a, weight, NULL), alpha);
    bx_tensor *y = bias ? bx_add(product, bias) : product;
    return alpha == 1 ? y : bx_cast(y, bx_dtype_of(b));
}

static bx_tensor *einsum(const bxi_onnx_call *op) {
    bx_tensor *result = bx_einsum(bxi_attribute_text(op, "equation"), (bx_list){op->in_count, op->in});
    return bx_dtype_is_float(bx_dtype_of(result)) ? result : bx_cast(result, bx_dtype_of(op->in[0]));
}

const bxi_onnx_operator bxi_onnx_products[] = {
    {"Det", bxi_onnx_unary, 1, .unary = bx_det, .widens = true},
    {"Einsum", einsum, 1, BXI_VARIADIC, "equation"},
    {"Gemm", gemm, 2, 3, "alpha beta broadcast transA transB"},
    {"MatMul", matmul, 2},
    {0},
};
