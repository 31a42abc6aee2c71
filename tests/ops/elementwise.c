/* Rows for the elementwise ops and activations. References are in `a`, `b` and `c`. */
#include "support/harness.h"

#define ROW(label, call, expression, ...)                                                                    \
    static bx_tensor *run_##label(bx_tensor *const *in, const void *data) {                                  \
        (void)data;                                                                                          \
        return call;                                                                                         \
    }                                                                                                        \
    static double element_of_##label(const double *in, const void *data) {                                   \
        double a = in[0], b = in[1], c = in[2];                                                              \
        (void)data, (void)a, (void)b, (void)c;                                                               \
        return expression;                                                                                   \
    }                                                                                                        \
    static const op_row row_##label[] = {{#label, run_##label, NULL, element_of_##label, __VA_ARGS__}};      \
    REGISTER_OP_ROWS(row_##label)

#define ON(low, high) .inputs = {{DIMS(ANY, 2, 5), low, high}}
#define UNARY(name, expression, ...) ROW(name, bx_##name(in[0]), expression, __VA_ARGS__)

/* The second operand broadcasts one way, and the first the other. */
#define PAIR(low, high) .inputs = {INPUT(ANY, 1, 5), {DIMS(2, 5), low, high}}
#define BINARY(name, expression, ...) ROW(name, bx_##name(in[0], in[1]), expression, __VA_ARGS__)

#define INTEGERS .traits = OP_INTEGERS
#define EVERYTHING .traits = (OP_INTEGERS | OP_BOOLS)
#define PREDICATE EVERYTHING, .result = BX_BOOL

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double clip(double x, double low, double high) {
    return fmin(fmax(x, low), high);
}

// clang-format off
BINARY(add, a + b, PAIR(-2, 2), EVERYTHING)
BINARY(sub, a - b, PAIR(-2, 2), INTEGERS)
BINARY(mul, a * b, PAIR(-90, 90), EVERYTHING)
BINARY(div, a / b, PAIR(1, 4), INTEGERS)
BINARY(floor_div, floor(a / b), .inputs = {{DIMS(ANY, 5), -9, 9}, {DIMS(5), -4, -1}}, INTEGERS)
BINARY(mod, a - b * floor(a / b), .inputs = {{DIMS(ANY, 5), -9, 9}, {DIMS(5), -4, -1}}, INTEGERS)
BINARY(fmod, fmod(a, b), .inputs = {{DIMS(ANY, 5), -9, 9}, {DIMS(5), 1, 4}}, INTEGERS)
BINARY(pow, pow(a, b), .inputs = {{DIMS(ANY, 5), 1, 4}, {DIMS(5), 0, 3}}, INTEGERS)
BINARY(atan2, atan2(a, b), PAIR(-2, 2))
BINARY(maximum, fmax(a, b), PAIR(-2, 2), EVERYTHING)
BINARY(minimum, fmin(a, b), PAIR(-2, 2), EVERYTHING)
ROW(clamp, bx_clamp(in[0], in[1], in[2]), clip(a, b, c),
    .inputs = {INPUT(ANY, 2, 5), {DIMS(5), -2, 1}, {DIMS(2, 1), 0, 2}}, INTEGERS)
ROW(clamp_below, bx_clamp(in[0], in[1], NULL), fmax(a, b), PAIR(-2, 2), INTEGERS)
ROW(clamp_above, bx_clamp(in[0], NULL, in[1]), fmin(a, b), PAIR(-2, 2), INTEGERS)
ROW(where, bx_where(in[0], in[1], in[2]), a ? b : c,
    .inputs = {{DIMS(ANY, 1, 5), .dtype = BX_BOOL}, INPUT(2, 5), INPUT(ANY, 2, 1)}, EVERYTHING)
ROW(add_scalar, bx_add_scalar(in[0], 0.3), a + 0.3, ON(-2, 2), INTEGERS)
ROW(mul_scalar, bx_mul_scalar(in[0], -1.7), a * -1.7, ON(-2, 2), INTEGERS)

UNARY(neg, -a, ON(-2, 2), INTEGERS)
UNARY(abs, fabs(a), ON(-2, 2), INTEGERS)
UNARY(sign, (a > 0) - (a < 0), ON(-2, 2), EVERYTHING)
UNARY(square, a * a, ON(-20, 20), INTEGERS)
UNARY(reciprocal, 1 / a, ON(1, 4), INTEGERS)
UNARY(floor, floor(a), ON(-4, 4), INTEGERS)
UNARY(ceil, ceil(a), ON(-4, 4), INTEGERS)
UNARY(round, nearbyint(a), ON(-4, 4), INTEGERS)
UNARY(trunc, trunc(a), ON(-4, 4), INTEGERS)
UNARY(sqrt, sqrt(a), ON(0.2, 9), INTEGERS)
UNARY(rsqrt, 1 / sqrt(a), ON(0.2, 9))
UNARY(exp, exp(a), ON(-3, 3), INTEGERS)
UNARY(expm1, expm1(a), ON(-3, 3))
UNARY(log, log(a), ON(0.2, 9))
UNARY(log1p, log1p(a), ON(-0.8, 9))
UNARY(erf, erf(a), ON(-2, 2))
UNARY(sin, sin(a), ON(-7, 7))
UNARY(cos, cos(a), ON(-7, 7))
UNARY(tan, tan(a), ON(-1.2, 1.2))
UNARY(asin, asin(a), ON(-0.9, 0.9))
UNARY(acos, acos(a), ON(-0.9, 0.9))
UNARY(atan, atan(a), ON(-4, 4))
UNARY(sinh, sinh(a), ON(-3, 3))
UNARY(cosh, cosh(a), ON(-3, 3))
UNARY(tanh, tanh(a), ON(-3, 3))
UNARY(asinh, asinh(a), ON(-4, 4))
UNARY(acosh, acosh(a), ON(1.2, 5))
UNARY(atanh, atanh(a), ON(-0.9, 0.9))

BINARY(equal, a == b, PAIR(-2, 2), PREDICATE)
BINARY(not_equal, a != b, PAIR(-2, 2), PREDICATE)
BINARY(less, a < b, PAIR(-2, 2), PREDICATE)
BINARY(less_equal, a <= b, PAIR(-2, 2), PREDICATE)
BINARY(greater, a > b, PAIR(-2, 2), PREDICATE)
BINARY(greater_equal, a >= b, PAIR(-2, 2), PREDICATE)
BINARY(logical_and, a && b, PAIR(-2, 2), PREDICATE)
BINARY(logical_or, a || b, PAIR(-2, 2), PREDICATE)
BINARY(logical_xor, !a != !b, PAIR(-2, 2), PREDICATE)
UNARY(logical_not, !a, ON(-2, 2), PREDICATE)
ROW(isnan, bx_isnan(bx_log(in[0])), a < 0, ON(-2, 2), PREDICATE)
ROW(isinf, bx_isinf(bx_log(bx_floor(in[0]))), floor(a) == 0, ON(-2, 2), PREDICATE)
ROW(isfinite, bx_isfinite(bx_log(bx_floor(in[0]))), a >= 1, ON(-2, 2), PREDICATE)

ROW(cast, bx_cast(in[0], BX_F64), a, ON(-9, 9), EVERYTHING, .result = BX_F64)
ROW(cast_to_integer, bx_cast(in[0], BX_I32), trunc(a), ON(-9, 9), EVERYTHING, .result = BX_I32)
ROW(snapshot, bx_snapshot(in[0]), a, ON(-2, 2), EVERYTHING)
ROW(to_layout, bx_to_layout(in[0], BX_LAYOUT_CHANNELS_LAST), a, ON(-2, 2), EVERYTHING)
ROW(stop_gradient, bx_add(in[0], bx_stop_gradient(bx_floor(in[0]))), a + floor(a), ON(-2, 2), INTEGERS)

UNARY(relu, fmax(a, 0), ON(-2, 2), INTEGERS)
UNARY(relu6, clip(a, 0, 6), ON(-3, 9))
ROW(leaky_relu, bx_leaky_relu(in[0], 0.2), a > 0 ? a : 0.2 * a, ON(-2, 2))
ROW(prelu, bx_prelu(in[0], in[1]), a > 0 ? a : b * a, .inputs = {INPUT(ANY, 5), INPUT(5)})
ROW(prelu_shared, bx_prelu(in[0], in[1]), a > 0 ? a : b * a, .inputs = {INPUT(ANY, 2, 5), INPUT(1)})
ROW(rrelu, bx_rrelu(in[0], NULL, 0.1, 0.3), a > 0 ? a : 0.2 * a, ON(-2, 2))
ROW(trelu, bx_trelu(in[0], 0.5), a > 0.5 ? a : 0, ON(-2, 2))
ROW(elu, bx_elu(in[0], 0.7), a > 0 ? a : 0.7 * (exp(a) - 1), ON(-3, 3))
ROW(celu, bx_celu(in[0], 0.7), a > 0 ? a : 0.7 * (exp(a / 0.7) - 1), ON(-3, 3))
UNARY(selu, 1.0507009873554805 * (a > 0 ? a : 1.6732632423543772 * (exp(a) - 1)), ON(-3, 3))
UNARY(gelu, a * erfc(-a / sqrt(2)) / 2, ON(-4, 4))
UNARY(gelu_tanh, a / 2 * (1 + tanh(sqrt(2 / M_PI) * (a + 0.044715 * a * a * a))), ON(-4, 4))
UNARY(silu, a * sigmoid(a), ON(-6, 6))
UNARY(hardswish, a * clip(a + 3, 0, 6) / 6, ON(-5, 5))
UNARY(mish, a * tanh(log(1 + exp(a))), ON(-6, 6))
UNARY(lisht, a * tanh(a), ON(-4, 4))
UNARY(sigmoid, sigmoid(a), ON(-4, 4), INTEGERS)
UNARY(hardsigmoid, clip(a + 3, 0, 6) / 6, ON(-5, 5))
UNARY(logsigmoid, log(sigmoid(a)), ON(-6, 6))
ROW(hardtanh, bx_hardtanh(in[0], -1, 0.5), clip(a, -1, 0.5), ON(-2, 2))
UNARY(softplus, log(1 + exp(a)), ON(-6, 6))
UNARY(softsign, a / (1 + fabs(a)), ON(-4, 4))
UNARY(logcosh, log(cosh(a)), ON(-3, 3))
UNARY(tanhshrink, a - tanh(a), ON(-3, 3))
ROW(softshrink, bx_softshrink(in[0], 0.5), a > 0.5 ? a - 0.5 : a < -0.5 ? a + 0.5 : 0, ON(-2, 2))
ROW(glu, bx_glu(bx_concat(BX_LIST(in[0], in[1]), 1), 1), a * sigmoid(b), .inputs = {INPUT(ANY, 5), INPUT(ANY, 5)})
// clang-format on
