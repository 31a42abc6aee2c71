/* Between floats and their 8-bit levels. */
#include "ops/quantise.h"

#include "ops/onnx/rules.h"
#include "ops/rules.h"

#include <borax/quantize.h>

bx_tensor *bxi_to_levels(bx_tensor *scaled, bx_tensor *zero, bx_dtype dtype) {
    /* The cast saturates, and to e4m3 it also rounds. */
    if (dtype != BX_E4M3) scaled = bx_round(scaled);
    return bx_cast(zero ? bx_add(scaled, bxi_as_dtype(zero, bx_dtype_of(scaled))) : scaled, dtype);
}

static bx_tensor *zero_of(const bxi_call *call) {
    return call->in_count > 2 ? call->in[2] : NULL;
}

static void compose_quantise(const bxi_call *call) {
    bx_tensor *scaled = bx_div(bxi_widen(call->in[0]), bxi_widen(call->in[1]));
    call->out[0] = bxi_to_levels(scaled, zero_of(call), *(const bx_dtype *)call->attrs);
}

static void compose_dequantise(const bxi_call *call) {
    bx_tensor *scale = bxi_widen(call->in[1]), *levels = bxi_as_dtype(call->in[0], bx_dtype_of(scale));
    if (zero_of(call)) levels = bx_sub(levels, bxi_as_dtype(zero_of(call), bx_dtype_of(scale)));
    call->out[0] = bxi_as_dtype(bx_mul(levels, scale), bx_dtype_of(call->in[1]));
}

const bxi_op bxi_op_quantise = {.name = "quantize",
                                .attrs_size = sizeof(bx_dtype),
                                .flags = BXI_OP_FUSED | BXI_OP_MEMOISED | BXI_OP_NO_GRADIENT,
                                .compose = compose_quantise,
                                .to_onnx = bxi_quantise_to_onnx};

const bxi_op bxi_op_dequantise = {.name = "dequantize",
                                  .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
                                  .compose = compose_dequantise,
                                  .to_onnx = bxi_dequantise_to_onnx};

static bool is_constant(const bx_tensor *x) {
    return x->value && x->value->kind == BXI_VALUE_CONSTANT;
}

/* Gives a scale or a zero point rank 0, or the rank of `x`. A C number takes that dtype. */
static bx_tensor *as_parameter(bx_tensor *given, const char *role, const bx_tensor *x, bx_dtype dtype) {
    bx_shape joint = x->array->shape, shape = given->array->shape;
    if (!bxi_shape_broadcast(&joint, &shape) || !bxi_shape_equal(&joint, &x->array->shape)) {
        bxi_raise(BX_ERROR_SHAPE, "a %s of shape %s does not broadcast to %s", role, BXI_SHAPE_TEXT(shape),
                  BXI_SHAPE_TEXT(x->array->shape));
        return NULL;
    }
    if (bxi_is_number(given))
        return bxi_constant(bxi_round_number(given->value->number, dtype), dtype, x->array->device,
                            &BX_RANK0);
    if (is_constant(given))
        return bxi_constant(given->value->number, given->array->dtype, given->array->device, &BX_RANK0);
    if (bx_numel(given) == 1) return bxi_as_shape(given, &BX_RANK0);
    for (int axis = 0, added = joint.rank - shape.rank; axis < joint.rank; axis++)
        joint.dims[axis] = axis < added ? 1 : shape.dims[axis - added];
    return bxi_as_shape(given, &joint);
}

static bx_tensor *apply(const bxi_op *op, bx_dtype levels, bx_tensor *x, bx_tensor *scale, bx_tensor *zero) {
    if (bxi_check_optional(zero) || (!bxi_is_number(scale) && bxi_check_float(scale, "the scale")))
        return NULL;
    if (zero && bxi_is_number(zero) &&
        bxi_round_number(zero->value->number, levels).real != zero->value->number.real) {
        bxi_raise(BX_ERROR_ARGUMENT, "the zero point %g is not a level of %s", zero->value->number.real,
                  bx_dtype_name(levels));
        return NULL;
    }
    if (zero && is_constant(zero) && zero->value->number.real == 0) zero = NULL;
    bx_tensor *in[] = {x, as_parameter(scale, "scale", x, bx_dtype_of(x) == BX_F64 ? BX_F64 : BX_F32),
                       zero ? as_parameter(zero, "zero point", x, levels) : NULL};
    return bxi_failed() ? NULL : bxi_apply(op, &levels, (bx_list){zero ? 3 : 2, in});
}

bx_tensor *bx_quantize(bx_tensor *x, bx_tensor *scale, bx_tensor *zero_point, bx_dtype dtype) {
    bx_scope scope = bxi_enter("quantize", BX_LIST(x, scale));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (dtype != BX_U8 && dtype != BX_I8 && dtype != BX_E4M3)
        return bxi_reject(scope, BX_ERROR_DTYPE, "levels are u8, i8 or e4m3, not %s", bx_dtype_name(dtype));
    return bx_scope_return(scope, apply(&bxi_op_quantise, dtype, bxi_as_float(x), scale, zero_point));
}

bx_tensor *bx_dequantize(bx_tensor *levels, bx_tensor *scale, bx_tensor *zero_point) {
    bx_scope scope = bxi_enter("dequantize", BX_LIST(levels, scale));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    bx_dtype dtype = bx_dtype_of(levels);
    if (!bxi_is_integer(dtype) && dtype != BX_E4M3)
        return bxi_reject(scope, BX_ERROR_DTYPE, "levels are integers or e4m3, not %s", bx_dtype_name(dtype));
    return bx_scope_return(scope, apply(&bxi_op_dequantise, dtype, levels, scale, zero_point));
}
