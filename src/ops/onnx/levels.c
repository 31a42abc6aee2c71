/* Quantisation in ONNX, as the pairs of QuantizeLinear and DequantizeLinear that runtimes turn into 8-bit
 * kernels. */
#include "ops/onnx/rules.h"

#include <borax/quantize.h>

/* A runtime holds a quantised layer's bias as i32 levels. This leaves room for the sums. */
#define MOST_BIAS_LEVELS 0x1p30

enum {
    LEVELS,
    SCALE,
    ZERO
};

/* The one axis along which the parameters vary. False if there are several, and -1 if there is none. */
static bool find_axis(const bxi_call *call, int *axis) {
    *axis = -1;
    for (int i = SCALE; i < call->in_count; i++) {
        for (int along = 0; along < bx_rank(call->in[i]); along++) {
            if (bx_dim(call->in[i], along) == 1) continue;
            if (*axis >= 0 && *axis != along) return false;
            *axis = along;
        }
    }
    return true;
}

/* `x` is the floats or the levels, and `like` the result, in f32 if it is not levels. */
static bx_tensor *emit_conversion(const char *op, const bxi_call *call, bx_tensor *x, bx_dtype levels,
                                  const bxi_array *like) {
    bx_tensor *scale = call->in[SCALE], *zero = call->in_count > ZERO ? call->in[ZERO] : NULL;
    bool is_byte = levels == BX_U8 || levels == BX_I8;
    int axis;
    if (!find_axis(call, &axis) || bx_dtype_of(scale) == BX_F64 || bx_dtype_of(x) == BX_F64 ||
        (zero && (!is_byte || bx_dtype_of(zero) != levels)) ||
        (!is_byte && levels != BX_E4M3 && levels != BX_I32))
        return NULL;
    /* The zero point's dtype is what tells ONNX that of the levels. */
    if (!zero) zero = bxi_constant((bxi_number){0}, levels, like->device, &BX_RANK0);
    bx_tensor *parameters[] = {bxi_widen(scale), zero};
    for (size_t i = 0; axis >= 0 && i < BXI_COUNT(parameters); i++)
        parameters[i] = bx_broadcast(bx_reshape(parameters[i], BX_SHAPE(-1)), BX_SHAPE(bx_dim(x, axis)));
    return bxi_emit(op, BX_LIST(x, parameters[0], parameters[1]), like,
                    axis >= 0 ? BXI_ATTRIBUTES(BXI_INT("axis", axis)) : NULL);
}

bool bxi_quantise_to_onnx(const bxi_call *call) {
    const bxi_array *like = call->out[0]->array;
    bx_tensor *levels = emit_conversion("QuantizeLinear", call, bxi_widen(call->in[0]), like->dtype, like);
    if (levels) call->out[0] = levels;
    return levels != NULL;
}

bool bxi_dequantise_to_onnx(const bxi_call *call) {
    bxi_array like = *call->out[0]->array;
    like.dtype = BX_F32;
    bx_tensor *y =
        emit_conversion("DequantizeLinear", call, call->in[LEVELS], bx_dtype_of(call->in[LEVELS]), &like);
    if (y) call->out[0] = bxi_as_dtype(y, bx_dtype_of(call->out[0]));
    return y != NULL;
}

/* ---- Keeping a weight's DequantizeLinear right before its product, where runtimes look for it ---- */

static bx_tensor *operand_of(const bxi_export_node *node, size_t index, bx_device device) {
    const bxi_export_value *value = node->in[index];
    return bxi_exported_tensor(value, bxi_constant((bxi_number){0}, value->dtype, device, &BX_RANK0));
}

bx_tensor *bxi_transpose_levels(bx_tensor *matrix) {
    const bxi_export_value *value = bxi_export_value_of(matrix);
    if (bx_rank(matrix) != 2 || !bxi_export_is_made_by(value, "Transpose") ||
        !bxi_export_is_made_by(value->maker->in[0], "DequantizeLinear") || !value->maker->in[0]->is_symmetric)
        return matrix;
    const bxi_export_node *node = value->maker->in[0]->maker;
    bx_device device = bx_device_of(matrix);
    bx_list inputs = BX_LIST(bx_transpose(operand_of(node, LEVELS, device), 0, 1),
                             operand_of(node, SCALE, device), operand_of(node, ZERO, device));
    return bxi_emit(node->op, inputs, matrix->array,
                    node->attribute_count ? BXI_ATTRIBUTES(BXI_INT("axis", 1 - node->attributes[0].ints[0]))
                                          : NULL);
}

bx_tensor *bxi_fold_into_levels(const bxi_norm_operands *norm) {
    const bxi_export_value *result = bxi_export_value_of(norm->x);
    const bxi_export_node *conv = bxi_export_is_made_by(result, "Conv") ? result->maker : NULL;
    if (!conv || !conv->in[1]->is_symmetric || !bxi_export_is_made_by(conv->in[1], "DequantizeLinear") ||
        !bxi_export_is_made_by(conv->in[0], "DequantizeLinear") ||
        conv->in[0]->maker->in[SCALE]->shape.rank != 0)
        return NULL;
    bx_device device = bx_device_of(norm->x);
    const bxi_export_node *weight = conv->in[1]->maker;
    bx_shape vector = BX_SHAPE(-1), filters = {bx_rank(norm->x), {-1, 1, 1, 1, 1}};

    bx_tensor *factor = bx_rsqrt(bx_add_scalar(bx_reshape(norm->variance, vector), norm->epsilon));
    if (norm->weight) factor = bx_mul(factor, bx_reshape(norm->weight, vector));
    bx_tensor *shift = bxi_add_terms(bx_neg(bx_reshape(norm->mean, vector)),
                                     conv->in_count > 2 ? operand_of(conv, 2, device) : NULL);
    bx_tensor *bias =
        bxi_add_terms(bx_mul(shift, factor), norm->bias ? bx_reshape(norm->bias, vector) : NULL);

    /* The levels stay, but for their signs, unless the filter is so small that its bias would not fit. */
    bx_tensor *step = bx_mul(operand_of(weight, SCALE, device), factor);
    bx_tensor *least =
        bx_div(bx_abs(bias), bx_mul_scalar(operand_of(conv->in[0]->maker, SCALE, device), MOST_BIAS_LEVELS));
    bx_tensor *scale = bx_maximum(bx_abs(step), least);
    scale = bx_reshape(bx_where(bx_equal(scale, bx_scalar(0)), bx_scalar(1), scale), filters);
    bx_tensor *levels = operand_of(weight, LEVELS, device);
    levels = bx_quantize(bx_mul(bx_cast(levels, BX_F32), bx_reshape(step, filters)), scale, NULL,
                         bx_dtype_of(levels));

    bxi_export_attribute *attributes = bxi_scope_alloc(conv->attribute_count + 1, sizeof *attributes);
    if (!attributes) return bxi_tensor_error();
    memcpy(attributes, conv->attributes, conv->attribute_count * sizeof *attributes);
    return bxi_emit("Conv", BX_LIST(operand_of(conv, 0, device), bx_dequantize(levels, scale, NULL), bias),
                    norm->x->array, attributes);
}
