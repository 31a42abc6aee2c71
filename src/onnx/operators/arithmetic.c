/* Elementwise arithmetic, comparisons and casts. */
#include "core/host.h"
#include "onnx/operator.h"

#include <math.h>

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

static bx_tensor *bit_shift(const bxi_onnx_call *op) {
    return (bxi_attribute_choice(op, "direction", "LEFT RIGHT") ? bx_shift_right : bx_shift_left)(op->in[0],
                                                                                                  op->in[1]);
}

static bx_tensor *bit_cast(const bxi_onnx_call *op) {
    bx_dtype from = bx_dtype_of(op->in[0]), to = bxi_attribute_dtype(op, "to", from);
    if (bx_dtype_size(from) != bx_dtype_size(to))
        return bxi_onnx_refuse(BX_ERROR_DTYPE, "%s and %s differ in width", bx_dtype_name(from),
                               bx_dtype_name(to));
    const void *bits = bxi_read_elements(op->in[0]);
    return bits ? bxi_onnx_upload(op, bits, bx_shape_of(op->in[0]), to) : NULL;
}

static bx_tensor *variadic(const bxi_onnx_call *op) {
    bx_tensor *result = op->in[0];
    for (size_t i = 1; i < op->in_count; i++) result = op->node->row->binary(result, op->in[i]);
    return result;
}

/* A running total could overflow a half type where the sum does not. */
static bx_tensor *sum(const bxi_onnx_call *op) {
    bx_dtype dtype = bx_dtype_of(op->in[0]);
    if (op->in_count < 3 || !bxi_is_half(dtype)) return variadic(op);
    for (size_t i = 0; i < op->in_count; i++) op->in[i] = bx_cast(op->in[i], BX_F32);
    return bx_cast(variadic(op), dtype);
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

/* bx_sign gives zero for NaN. */
static bx_tensor *sign(bx_tensor *x) {
    if (!bx_dtype_is_float(bx_dtype_of(x))) return bx_sign(x);
    return bx_where(bx_isnan(x), bx_scalar(NAN), bx_sign(x));
}

/* A double loses the last bits of a large integer, and with them the sign of an odd power. */
static bx_tensor *power_in_f64(bx_tensor *base, bx_tensor *exponent) {
    base = bx_cast(base, BX_F64);
    bx_tensor *y = bx_pow(base, bx_cast(exponent, BX_F64));
    if (bx_dtype_of(exponent) != BX_I64) return y;
    bx_tensor *is_odd = bx_equal(bx_mod(exponent, bx_integer(2)), bx_integer(1));
    bx_tensor *lost_sign = bx_logical_and(bx_less(base, bx_scalar(0)), bx_greater(y, bx_scalar(0)));
    return bx_where(bx_logical_and(is_odd, lost_sign), bx_neg(y), y);
}

/* By squaring, which is exact. From the 64th power on, only those of -1, 0 and 1 fit an integer. */
static bx_tensor *integer_power(bx_tensor *base, bx_tensor *exponent) {
    enum {
        FIRST_TOO_LARGE = 64
    };
    bx_tensor *whole = bx_clamp(bx_cast(exponent, BX_I64), bx_integer(0), bx_integer(FIRST_TOO_LARGE - 1));
    bx_tensor *exact = bx_ones(BX_RANK0, BX_LIKE(base)), *square = base;
    for (int64_t bit = 1; bit < FIRST_TOO_LARGE; bit *= 2) {
        bx_tensor *has_bit = bx_greater_equal(bx_mod(whole, bx_integer(2 * bit)), bx_integer(bit));
        exact = bx_where(has_bit, bx_mul(exact, square), exact);
        square = bx_mul(square, square);
    }
    return bx_where(bx_equal(whole, exponent), exact,
                    bx_cast(power_in_f64(base, exponent), bx_dtype_of(base)));
}

/* Whether the exponent has the same values in that dtype. */
static bool exponent_fits(const bxi_onnx_call *op, bx_dtype dtype) {
    bx_dtype own = bx_dtype_of(op->in[1]);
    if (own == dtype || bx_dtype_size(own) == 1) return true;
    if (bx_dtype_is_float(own) && bxi_promote_dtypes(own, dtype) == dtype) return true;
    bxi_onnx_value given = op->run->values[op->node->inputs[1]];
    if (!given.is_known || bx_numel(given.tensor) != 1) return false;
    double number = bxi_host_real(given.tensor, 0);
    return fabs(number) < 0x1p53 && bxi_round_number(bxi_real_number(number), dtype).real == number;
}

/* The result has the base's dtype, but the exponent keeps its own precision. */
static bx_tensor *power(const bxi_onnx_call *op) {
    bx_tensor *base = op->in[0], *exponent = second_operand(op);
    bx_dtype dtype = bx_dtype_of(base);
    if (!bx_dtype_is_float(dtype)) return integer_power(base, exponent);
    if (exponent_fits(op, dtype)) return bx_pow(base, bx_cast(exponent, dtype));
    if (exponent_fits(op, BX_F32))
        return bx_cast(bx_pow(bx_cast(base, BX_F32), bx_cast(exponent, BX_F32)), dtype);
    return bx_cast(power_in_f64(base, exponent), dtype);
}

/* One that is left out is the end of the finite range: of f32's before opset 11, whatever the type. */
static bx_tensor *bound(const bxi_onnx_call *op, const char *name, size_t input, double side) {
    bx_dtype dtype = bx_dtype_of(op->in[0]);
    if (op->in[input]) return op->in[input];
    if (bxi_attribute(op, name)) return bxi_onnx_operand(op->in[0], bxi_attribute_real(op, name, 0));
    if (!bx_dtype_is_float(dtype)) return NULL;
    return bx_scalar(side * bxi_onnx_largest(op->opset < 11 ? BX_F32 : dtype));
}

static bx_tensor *clip(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *low = bound(op, "min", 1, -1), *high = bound(op, "max", 2, 1);
    return low || high ? bx_cast(bx_clamp(x, low, high), bx_dtype_of(x)) : x;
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

static bx_tensor *cast_to(const bxi_onnx_call *op, bx_dtype dtype) {
    if (dtype == BX_E4M3 && !bxi_attribute_int(op, "saturate", 1))
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED, "Borax always saturates e4m3");
    return bx_cast(op->in[0], dtype);
}

static bx_tensor *cast(const bxi_onnx_call *op) {
    return cast_to(op, bxi_attribute_dtype(op, "to", BX_DTYPE_DEFAULT));
}

static bx_tensor *cast_like(const bxi_onnx_call *op) {
    return cast_to(op, bx_dtype_of(op->in[1]));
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
    {"BitCast", bit_cast, 1, .attributes = "to", .host_inputs = BXI_INPUT(0)},
    {"BitShift", bit_shift, 2, .attributes = "direction"},
    BINARY("BitwiseAnd", bx_bitwise_and),
    UNARY("BitwiseNot", bx_bitwise_not),
    BINARY("BitwiseOr", bx_bitwise_or),
    BINARY("BitwiseXor", bx_bitwise_xor),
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
    {"Mean", mean, 1, BXI_VARIADIC, .widens = true, .binary = bx_add},
    VARIADIC("Min", bx_minimum),
    {"Mod", modulo, 2, .attributes = "fmod"},
    BINARY("Mul", bx_mul),
    UNARY("Neg", bx_neg),
    UNARY("Not", bx_logical_not),
    BINARY("Or", bx_logical_or),
    {"Pow", power, 2, .attributes = "axis broadcast", .fixed_inputs = BXI_INPUT(1)},
    UNARY("Reciprocal", bx_reciprocal),
    UNARY("Round", bx_round),
    UNARY("Sign", sign),
    UNARY("Sin", bx_sin),
    UNARY("Sinh", bx_sinh),
    UNARY("Sqrt", bx_sqrt),
    BINARY("Sub", bx_sub),
    {"Sum", sum, 1, BXI_VARIADIC, .binary = bx_add},
    UNARY("Tan", bx_tan),
    {"Where", where, 3},
    BINARY("Xor", bx_logical_xor),
    {0},
};
