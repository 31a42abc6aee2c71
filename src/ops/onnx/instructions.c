/* The instructions of loop programs in ONNX: one node each, or a formula of those that have one. */
#include "ops/onnx/emit.h"

#include <math.h>

enum {
    BITWISE_OPSET = 18,
    REDUCED_AXES_INPUT_OPSET = 18, /* before it, only ReduceSum takes its axes as an input */
    MOST_OPERANDS = 3
};

static bx_tensor *truncated(bx_tensor *const *in) {
    return bx_where(bx_less(in[0], bx_scalar(0)), bx_ceil(in[0]), bx_floor(in[0]));
}

static bx_tensor *inverse_root(bx_tensor *const *in) {
    return bx_reciprocal(bx_sqrt(in[0]));
}

/* Unlike exp(x) - 1, this keeps its digits near zero. */
static bx_tensor *exp_minus_one(bx_tensor *const *in) {
    return bx_mul(bx_tanh(bx_mul_scalar(in[0], 0.5)), bx_add_scalar(bx_exp(in[0]), 1));
}

/* The last factor undoes the rounding of 1 + x. */
static bx_tensor *log_of_one_plus(bx_tensor *const *in) {
    bx_tensor *x = in[0], *sum = bx_add_scalar(x, 1), *kept = bx_add_scalar(sum, -1);
    bx_tensor *correction = bx_where(bx_equal(kept, x), bx_scalar(1), bx_div(x, kept));
    return bx_where(bx_equal(kept, bx_scalar(0)), x, bx_mul(bx_log(sum), correction));
}

/* A zero's sign shows in its reciprocal. */
static bx_tensor *has_minus_sign(bx_tensor *x) {
    return bx_less(bx_add(x, bx_reciprocal(x)), bx_scalar(0));
}

static bx_tensor *angle(bx_tensor *const *in) {
    bx_tensor *y = in[0], *x = in[1], *rise = bx_abs(y), *run = bx_abs(x);
    bx_tensor *slope = bx_where(bx_equal(rise, run), bx_sign(rise), bx_div(rise, run)),
              *acute = bx_atan(slope);
    bx_tensor *upper = bx_where(has_minus_sign(x), bx_sub(bx_scalar(M_PI), acute), acute);
    return bx_where(has_minus_sign(y), bx_neg(upper), upper);
}

static bx_tensor *differs(bx_tensor *const *in) {
    bx_tensor *equal = bx_equal(in[0], in[1]);
    return bxi_emit_elementwise("Not", BX_LIST(equal), equal->array, NULL);
}

static const struct {
    const char *op, *bitwise;
    bx_tensor *(*formula)(bx_tensor *const *in);
} rows[BXI_OPCODE_COUNT] = {
    [BXI_WHERE] = {"Where"},
    [BXI_REDUCE_SUM] = {"ReduceSum"},
    [BXI_REDUCE_PROD] = {"ReduceProd"},
    [BXI_REDUCE_MAX] = {"ReduceMax"},
    [BXI_REDUCE_MIN] = {"ReduceMin"},
    [BXI_NEG] = {"Neg"},
    [BXI_ABS] = {"Abs"},
    [BXI_SIGN] = {"Sign"},
    [BXI_FLOOR] = {"Floor"},
    [BXI_CEIL] = {"Ceil"},
    [BXI_ROUND] = {"Round"},
    [BXI_TRUNC] = {.formula = truncated},
    [BXI_SQRT] = {"Sqrt"},
    [BXI_RSQRT] = {.formula = inverse_root},
    [BXI_EXP] = {"Exp"},
    [BXI_EXP_GAP] = {"Exp"},
    [BXI_EXPM1] = {.formula = exp_minus_one},
    [BXI_LOG] = {"Log"},
    [BXI_LOG1P] = {.formula = log_of_one_plus},
    [BXI_SIN] = {"Sin"},
    [BXI_COS] = {"Cos"},
    [BXI_TAN] = {"Tan"},
    [BXI_ASIN] = {"Asin"},
    [BXI_ACOS] = {"Acos"},
    [BXI_ATAN] = {"Atan"},
    [BXI_SINH] = {"Sinh"},
    [BXI_COSH] = {"Cosh"},
    [BXI_TANH] = {"Tanh"},
    [BXI_ASINH] = {"Asinh"},
    [BXI_ACOSH] = {"Acosh"},
    [BXI_ATANH] = {"Atanh"},
    [BXI_ERF] = {"Erf"},
    [BXI_ADD] = {"Add"},
    [BXI_SUB] = {"Sub"},
    [BXI_MUL] = {"Mul"},
    [BXI_DIV] = {"Div"},
    [BXI_POW] = {"Pow"},
    [BXI_FMOD] = {"Mod"},
    [BXI_ATAN2] = {.formula = angle},
    [BXI_MAXIMUM] = {"Max"},
    [BXI_MINIMUM] = {"Min"},
    [BXI_AND] = {"And", .bitwise = "BitwiseAnd"},
    [BXI_OR] = {"Or", .bitwise = "BitwiseOr"},
    [BXI_XOR] = {"Xor", .bitwise = "BitwiseXor"},
    [BXI_EQUAL] = {"Equal"},
    [BXI_NOT_EQUAL] = {.formula = differs},
    [BXI_LESS] = {"Less"},
    [BXI_LESS_EQUAL] = {"LessOrEqual"},
};

/* ---- Casts ---- */

static bx_tensor *emit_cast(bx_tensor *x, bx_dtype dtype) {
    bxi_array like = *x->array;
    like.dtype = dtype;
    if (bxi_export_dtype(dtype) == bxi_export_dtype(x->array->dtype))
        return bxi_exported_tensor(bxi_export_value_of(x), bxi_zeros_like(&like));
    return bxi_emit_elementwise("Cast", BX_LIST(x), &like,
                                BXI_ATTRIBUTES(BXI_DTYPE("to", bxi_export_dtype(dtype))));
}

/* ONNX leaves open what becomes of NaN, and of a float that the integer cannot hold. */
static bx_tensor *saturated(bx_tensor *x, bx_dtype dtype) {
    x = bxi_widen(x);
    bx_tensor *y = emit_cast(x, bxi_compute_dtype(dtype));
    bxi_number highest = bxi_round_number(bxi_real_number(INFINITY), dtype);
    bxi_number lowest = bxi_round_number(bxi_real_number(-INFINITY), dtype);
    y = bx_where(bx_greater(x, bx_scalar(lowest.real)), y, bx_integer(lowest.integer));
    y = bx_where(bx_less(x, bx_scalar(highest.real)), y, bx_integer(highest.integer));
    return emit_cast(bx_where(bx_isnan(x), bx_integer(0), y), dtype);
}

/* ---- The rest ---- */

bx_tensor *bxi_emit_reduction(const char *op, bx_tensor *x, bxi_axis_mask axes) {
    bxi_array like = *x->array;
    int64_t list[BX_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < like.shape.rank; axis++) {
        if (!bxi_has_axis(axes, axis)) continue;
        list[count++] = axis;
        like.shape.dims[axis] = 1;
    }
    if (count == 0) return x;
    if (bxi_export_opset() >= REDUCED_AXES_INPUT_OPSET || strcmp(op, "ReduceSum") == 0)
        return bxi_emit(op, BX_LIST(x, bxi_emit_integers(list, count)), &like, NULL);
    return bxi_emit(op, BX_LIST(x), &like, BXI_ATTRIBUTES(bxi_ints_attribute("axes", list, count)));
}

/* ONNX has no arithmetic on bools, and runtimes have little on bytes, so both go through i32. */
static bx_tensor *emit_instruction(const bxi_call *call, const char *op) {
    bxi_opcode opcode = call->op->opcode;
    bx_tensor *in[MOST_OPERANDS] = {call->in[0]};
    for (int i = 0; i < call->in_count; i++) {
        bool stays = rows[opcode].bitwise || (opcode == BXI_WHERE && i == 0);
        in[i] = !stays && bxi_is_narrow_integer(bx_dtype_of(call->in[i])) ? emit_cast(call->in[i], BX_I32)
                                                                          : call->in[i];
    }
    bxi_array like = *call->out[0]->array;
    if (!bxi_opcode_is_comparison(opcode)) like.dtype = bx_dtype_of(in[call->in_count - 1]);
    bx_tensor *y = bxi_opcode_is_reduction(opcode)
                       ? bxi_emit_reduction(op, in[0], *(const bxi_axis_mask *)call->attrs)
                       : bxi_emit_elementwise(op, (bx_list){(size_t)call->in_count, in}, &like,
                                              opcode == BXI_FMOD ? BXI_ATTRIBUTES(BXI_INT("fmod", 1)) : NULL);
    return emit_cast(y, bx_dtype_of(call->out[0]));
}

bool bxi_instruction_to_onnx(const bxi_call *call) {
    bxi_opcode opcode = call->op->opcode;
    bx_tensor *x = call->in[0];
    bx_dtype from = bx_dtype_of(x), to = bx_dtype_of(call->out[0]);
    const char *op = rows[opcode].op;
    if (rows[opcode].bitwise && from != BX_BOOL)
        op = bxi_export_opset() >= BITWISE_OPSET ? rows[opcode].bitwise : NULL;
    if (opcode == BXI_CAST)
        call->out[0] = bxi_is_float(from) && bxi_is_integer(to) ? saturated(x, to) : emit_cast(x, to);
    else if (rows[opcode].formula)
        call->out[0] = rows[opcode].formula(call->in);
    else if (op)
        call->out[0] = emit_instruction(call, op);
    else
        return false;
    return true;
}
