/* Formulas that ONNX has a node for. Runtimes fuse those with their neighbours, and seldom their parts. */
#include "ops/elementwise.h"
#include "ops/onnx/rules.h"

#include <borax/activation.h>

#include <math.h>

enum {
    GELU_OPSET = 20
};

static const bxi_elementwise_attrs *parameters_of(const bxi_call *call) {
    return call->attrs;
}

static bool as_node(const bxi_call *call, const char *op, bx_list inputs,
                    const bxi_export_attribute *attributes) {
    call->out[0] = bxi_emit_elementwise(op, inputs, call->out[0]->array, attributes);
    return true;
}

/* Attributes are f32, and runtimes lack most of these nodes in f64, so that is left to the formula. */
static bool as_activation(const bxi_call *call, const char *op, const bxi_export_attribute *attributes) {
    bx_dtype dtype = bx_dtype_of(call->in[0]);
    return bxi_is_float(dtype) && dtype != BX_F64 && as_node(call, op, BX_LIST(call->in[0]), attributes);
}

#define NODE(name, op, attributes)                                                                           \
    bool bxi_##name##_to_onnx(const bxi_call *call) {                                                        \
        return as_activation(call, op, attributes);                                                          \
    }

NODE(relu, "Relu", NULL)
NODE(leaky_relu, "LeakyRelu", BXI_ATTRIBUTES(BXI_REAL("alpha", parameters_of(call)->p)))
NODE(elu, "Elu", BXI_ATTRIBUTES(BXI_REAL("alpha", parameters_of(call)->p)))
NODE(selu, "Selu", NULL)
NODE(sigmoid, "Sigmoid", NULL)
NODE(hardsigmoid, "HardSigmoid", BXI_ATTRIBUTES(BXI_REAL("alpha", 1.0 / 6), BXI_REAL("beta", 0.5)))
NODE(hardswish, "HardSwish", NULL)
NODE(softplus, "Softplus", NULL)
NODE(softsign, "Softsign", NULL)
NODE(reciprocal, "Reciprocal", NULL)
NODE(is_nan, "IsNaN", NULL)

bool bxi_not_to_onnx(const bxi_call *call) {
    return bx_dtype_of(call->in[0]) == BX_BOOL && as_node(call, "Not", bxi_inputs_of(call), NULL);
}

static bool as_clip(const bxi_call *call, bx_tensor *low, bx_tensor *high) {
    return bxi_is_float(bx_dtype_of(low)) && bx_rank(bxi_before_expansion(low)) == 0 &&
           bx_rank(bxi_before_expansion(high)) == 0 &&
           as_node(call, "Clip", BX_LIST(call->in[0], low, high), NULL);
}

bool bxi_clamp_to_onnx(const bxi_call *call) {
    return as_clip(call, call->in[1], call->in[2]);
}

bool bxi_relu6_to_onnx(const bxi_call *call) {
    return as_clip(call, bxi_number_like(call->in[0], 0), bxi_number_like(call->in[0], 6));
}

bool bxi_hardtanh_to_onnx(const bxi_call *call) {
    return as_clip(call, bxi_number_like(call->in[0], parameters_of(call)->p),
                   bxi_number_like(call->in[0], parameters_of(call)->q));
}

bool bxi_prelu_to_onnx(const bxi_call *call) {
    bx_tensor *x = call->in[0];
    if (bx_dtype_of(x) == BX_F64) return false;
    call->out[0] = bxi_emit("PRelu", BX_LIST(x, bxi_before_expansion(call->in[1])), x->array, NULL);
    return true;
}

bool bxi_silu_to_onnx(const bxi_call *call) {
    call->out[0] = bx_mul(call->in[0], bx_sigmoid(call->in[0]));
    return true;
}

/* In older opsets, runtimes know it by this very order of nodes. */
bool bxi_gelu_to_onnx(const bxi_call *call) {
    if (bxi_export_opset() >= GELU_OPSET) return as_activation(call, "Gelu", NULL);
    bx_tensor *x = call->in[0];
    call->out[0] = bx_mul_scalar(bx_mul(x, bx_add_scalar(bx_erf(bx_div(x, bx_scalar(M_SQRT2))), 1)), 0.5);
    return true;
}

bool bxi_gelu_tanh_to_onnx(const bxi_call *call) {
    return bxi_export_opset() >= GELU_OPSET &&
           as_activation(call, "Gelu", BXI_ATTRIBUTES(BXI_TEXT("approximate", "tanh")));
}
