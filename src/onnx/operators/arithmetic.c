/* Elementwise arithmetic, comparisons and casts. */
#include "onnx/operator.h"

/* Before opset 7, the second operand could line up with an inner axis of the first. */
static bx_tensor *second_operand(const bxi_onnx_call *op) {
    bx_tensor *b = op->in[1];
    int rank = bx_rank(op->in[0]);
    if (!bxi_attribute(op, "axis") || !bxi_attribute_int(op, "broadcast", 0)) return b;
    for (int end = bxi_attribute_axis(op, 0, rank) + bx_rank(b); end < rank; end++) b = bx_unsqueeze(b, -1);
    return b;
}

static bx_tensor *binary(const bxi_onnx_call *op) {
    return op->node->row->binary(op->in[0], second_operand(op));
}

static bx_tensor *variadic(const bxi_onnx_call *op) {
    bx_tensor *result = op->in[0];
    for (size_t i = 1; i < op->in_count; i++) result = op->node->row->binary(result, op->in[i]);
    return result;
}

static bx_tensor *mean(const bxi_onnx_call *op) {
    return bx_div(variadic(op), bx_scalar((double)op->in_count));
}

/* Integers round towards zero. */
static bx_tensor *divide(bx_tensor *a, bx_tensor *b) {
    return bx_dtype_is_float(bx_dtype_of(a)) ? bx_div(a, b) : bx_floor_div(bx_sub(a, bx_fmod(a, b)), b);
}

static bx_tensor *modulo(const bxi_onnx_call *op) {
    return (bxi_attribute_int(op, "fmod", 0) ? bx_fmod : bx_mod)(op->in[0], op->in[1]);
}

/* The result has the base's dtype. */
static bx_tensor *power(const bxi_onnx_call *op) {
    bx_tensor *base = op->in[0], *exponent = second_operand(op);
    bx_dtype dtype = bx_dtype_of(base);
    if (bx_dtype_is_float(dtype)) return bx_pow(base, bx_cast(exponent, dtype));
    /* A whole power that comes out a little low must not be truncated. */
    exponent = bx_cast(exponent, BX_F64);
    bx_tensor *real = bx_pow(bx_cast(base, BX_F64), exponent);
    bx_tensor *is_whole = bx_equal(exponent, bx_abs(bx_floor(exponent)));
    return bx_cast(bx_where(is_whole, bx_round(real), real), dtype);
}

static bx_tensor *bound(const bxi_onnx_call *op, const char *name, size_t input) {
    return bxi_attribute(op, name) ? bx_scalar(bxi_attribute_real(op, name, 0)) : op->in[input];
}

static bx_tensor *clip(const bxi_onnx_call *op) {
    bx_tensor *low = bound(op, "min", 1), *high = bound(op, "max", 2);
    return low || high ? bx_clamp(op->in[0], low, high) : op->in[0];
}

static bx_tensor *where(const bxi_onnx_call *op) {
    return bx_where(op->in[0], op->in[1], op->in[2]);
}

static bx_tensor *is_infinite(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *result = bx_isinf(x);
    if (!bxi_attribute_int(op, "detect_negative", 1))
        result = bx_logical_and(result, bx_greater(x, bx_scalar(0)));
    if (!bxi_attribute_int(op, "detect_positive", 1))
        result = bx_logical_and(result, bx_less(x, bx_scalar(0)));
    return result;
}

static bx_tensor *cast(const bxi_onnx_call *op) {
    return bx_cast(op->in[0], bxi_attribute_dtype(op, "to", BX_DTYPE_DEFAULT));
}

static bx_tensor *cast_like(const bxi_onnx_call *op) {
    return bx_cast(op->in[0], bx_dtype_of(op->in[1]));
}

// clang-format off
#define UNARY(name, function) {name, bxi_onnx_unary, 1, .unary = (function)}
#define BINARY(name, function) {name, binary, 2, .attributes = "axis broadcast", .binary = (function)}
#define VARIADIC(name, function) {name, variadic, 1, BXI_VARIADIC, .binary = (function)}
// clang-format on

/* Casts' `saturate` and `round_mode` concern only the 8-bit floats, which are refused. */
const bxi_onnx_operator bxi_onnx_arithmetic[] = {
    UNARY("Abs", bx_abs),
    UNARY("Acos", bx_acos),
    UNARY("Acosh", bx_acosh),
    BINARY("Add", bx_add),
    BINARY("And", bx_logical_and),
    UNARY("Asin", bx_asin),
    UNARY("Asinh", bx_asinh),
    UNARY("Atan", bx_atan),
    UNARY("Atanh", bx_atanh),
    {"Cast", cast, 1, .attributes = "to saturate round_mode", .since = 6},
    {"CastLike", cast_like, 2, .attributes = "saturate round_mode", .shape_inputs = BXI_INPUT(1)},
    UNARY("Ceil", bx_ceil),
    {"Clip", clip, 1, 3, "min max", .fixed_inputs = BXI_INPUTS_FROM(1)},
    UNARY("Cos", bx_cos),
    UNARY("Cosh", bx_cosh),
    BINARY("Div", divide),
    BINARY("Equal", bx_equal),
    UNARY("Erf", bx_erf),
    UNARY("Exp", bx_exp),
    UNARY("Expm1", bx_expm1),
    UNARY("Floor", bx_floor),
    BINARY("Greater", bx_greater),
    BINARY("GreaterOrEqual", bx_greater_equal),
    UNARY("Identity", bx_snapshot),
    {"IsInf", is_infinite, 1, .attributes = "detect_negative detect_positive"},
    UNARY("IsNaN", bx_isnan),
    BINARY("Less", bx_less),
    BINARY("LessOrEqual", bx_less_equal),
    UNARY("Log", bx_log),
    UNARY("Log1p", bx_log1p),
    VARIADIC("Max", bx_maximum),
    {"Mean", mean, 1, BXI_VARIADIC, .binary = bx_add},
    VARIADIC("Min", bx_minimum),
    {"Mod", modulo, 2, .attributes = "fmod"},
    BINARY("Mul", bx_mul),
    UNARY("Neg", bx_neg),
    UNARY("Not", bx_logical_not),
    BINARY("Or", bx_logical_or),
    {"Pow", power, 2, .attributes = "axis broadcast", .fixed_inputs = BXI_INPUT(1)},
    UNARY("Reciprocal", bx_reciprocal),
    UNARY("Round", bx_round),
    UNARY("Sign", bx_sign),
    UNARY("Sin", bx_sin),
    UNARY("Sinh", bx_sinh),
    UNARY("Sqrt", bx_sqrt),
    BINARY("Sub", bx_sub),
    VARIADIC("Sum", bx_add),
    UNARY("Tan", bx_tan),
    {"Where", where, 3},
    BINARY("Xor", bx_logical_xor),
    {0},
};
