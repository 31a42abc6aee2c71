/* Elementwise ops on complex numbers, as formulas in their parts. */
#include "ops/axis.h"
#include "ops/complex.h"
#include "ops/elementwise.h"

/* A result that is real has no `im`. */
typedef struct number {
    bx_tensor *re, *im;
} number;

typedef number formula(number a, number b);

static bx_tensor *is_zero(bx_tensor *x) {
    return bx_equal(x, bx_scalar(0));
}

static bx_tensor *one_unless(bx_tensor *condition, bx_tensor *x) {
    return bx_where(condition, x, bx_scalar(1));
}

static number scaled_down(number z, bx_tensor *scale) {
    return (number){bx_div(z.re, scale), bx_div(z.im, scale)};
}

/* Dividing by this first keeps squares in range. It cancels, so it is a constant to derivatives. */
static bx_tensor *scale_of(number z) {
    bx_tensor *larger = bx_stop_gradient(bx_maximum(bx_abs(z.re), bx_abs(z.im)));
    return one_unless(bx_logical_and(bx_isfinite(larger), larger), larger);
}

static bx_tensor *squared_modulus(number z) {
    return bx_add(bx_mul(z.re, z.re), bx_mul(z.im, z.im));
}

static bx_tensor *modulus(number z) {
    bx_tensor *scale = scale_of(z);
    return bx_mul(scale, bxi_power_flat_at_zero(squared_modulus(scaled_down(z, scale)), 0.5));
}

#define BINARY(name) static number name(number a, number b)
#define UNARY(name) static number name(number a, __attribute__((unused)) number b)

BINARY(sum) {
    return (number){bx_add(a.re, b.re), bx_add(a.im, b.im)};
}

BINARY(difference) {
    return (number){bx_sub(a.re, b.re), bx_sub(a.im, b.im)};
}

BINARY(product) {
    return (number){bx_sub(bx_mul(a.re, b.re), bx_mul(a.im, b.im)),
                    bx_add(bx_mul(a.re, b.im), bx_mul(a.im, b.re))};
}

BINARY(quotient) {
    bx_tensor *scale = scale_of(b);
    number small = scaled_down(b, scale);
    number turned = product(a, (number){small.re, bx_neg(small.im)});
    return scaled_down(scaled_down(turned, squared_modulus(small)), scale);
}

UNARY(negation) {
    return (number){bx_neg(a.re), bx_neg(a.im)};
}

UNARY(square) {
    return product(a, a);
}

UNARY(reciprocal) {
    return quotient((number){bx_scalar(1), bx_scalar(0)}, a);
}

UNARY(absolute) {
    return (number){modulus(a)};
}

UNARY(direction) {
    bx_tensor *length = modulus(a), *exists = bx_logical_not(is_zero(length));
    number unit = scaled_down(a, one_unless(exists, length));
    return (number){bxi_only_where(exists, unit.re), bxi_only_where(exists, unit.im)};
}

/* The larger part comes from a sum of positive terms, and the smaller from it, so nothing cancels. */
UNARY(square_root) {
    bx_tensor *is_left = bx_less(a.re, bx_scalar(0));
    bx_tensor *is_below = bx_less(bx_reciprocal(bx_stop_gradient(a.im)), bx_scalar(0)); /* -0 too */
    bx_tensor *width = bx_where(is_left, bx_neg(a.re), a.re);
    bx_tensor *larger = bx_sqrt(bx_add(bx_mul_scalar(width, 0.5), bx_mul_scalar(modulus(a), 0.5)));
    bx_tensor *smaller = bx_div(a.im, one_unless(bx_logical_not(is_zero(larger)), bx_add(larger, larger)));
    return (number){bx_where(is_left, bx_where(is_below, bx_neg(smaller), smaller), larger),
                    bx_where(is_left, bx_where(is_below, bx_neg(larger), larger), smaller)};
}

UNARY(reciprocal_root) {
    return reciprocal(square_root(a, a), a);
}

UNARY(exponential) {
    bx_tensor *length = bx_exp(a.re);
    return (number){bx_mul(length, bx_cos(a.im)), bx_mul(length, bx_sin(a.im))};
}

UNARY(logarithm) {
    return (number){bx_log(modulus(a)), bx_atan2(a.im, a.re)};
}

/* Zero has no logarithm, but it has a zeroth power, and those whose real part is positive. */
BINARY(power) {
    bx_tensor *is_origin = bx_logical_and(is_zero(a.re), is_zero(a.im));
    bx_tensor *vanishes = bx_logical_and(is_origin, bx_greater(b.re, bx_scalar(0)));
    bx_tensor *is_known =
        bx_logical_or(vanishes, bx_logical_and(is_origin, bx_logical_and(is_zero(b.re), is_zero(b.im))));
    number base = {bx_where(is_known, bx_scalar(1), a.re), a.im};
    number result = exponential(product(b, logarithm(base, base)), b);
    return (number){bx_where(vanishes, bx_scalar(0), result.re), bx_where(vanishes, bx_scalar(0), result.im)};
}

UNARY(hyperbolic_sine) {
    return (number){bx_mul(bx_sinh(a.re), bx_cos(a.im)), bx_mul(bx_cosh(a.re), bx_sin(a.im))};
}

UNARY(hyperbolic_cosine) {
    return (number){bx_mul(bx_cosh(a.re), bx_cos(a.im)), bx_mul(bx_sinh(a.re), bx_sin(a.im))};
}

/* Beyond 20 it is 1 or -1 to the last digit, and its terms would overflow. */
UNARY(hyperbolic_tangent) {
    bx_tensor *x = bx_clamp(a.re, bx_scalar(-20), bx_scalar(20)), *growing = bx_sinh(x),
              *cosine = bx_cos(a.im);
    return scaled_down((number){bx_mul(growing, bx_cosh(x)), bx_mul(bx_sin(a.im), cosine)},
                       squared_modulus((number){growing, cosine}));
}

static number times_i(number z) {
    return (number){bx_neg(z.im), z.re};
}

static number over_i(number z) {
    return (number){z.im, bx_neg(z.re)};
}

UNARY(sine) {
    return over_i(hyperbolic_sine(times_i(a), a));
}

UNARY(cosine) {
    return hyperbolic_cosine(times_i(a), a);
}

UNARY(tangent) {
    return over_i(hyperbolic_tangent(times_i(a), a));
}

BINARY(are_equal) {
    return (number){bx_logical_and(bx_equal(a.re, b.re), bx_equal(a.im, b.im))};
}

BINARY(differ) {
    return (number){bx_logical_not(are_equal(a, b).re)};
}

UNARY(is_nan) {
    return (number){bx_logical_or(bx_isnan(a.re), bx_isnan(a.im))};
}

UNARY(is_infinite) {
    return (number){bx_logical_or(bx_isinf(a.re), bx_isinf(a.im))};
}

UNARY(is_finite) {
    return (number){bx_logical_and(bx_isfinite(a.re), bx_isfinite(a.im))};
}

typedef struct function {
    bxi_opcode opcode; /* of the op on real numbers, or else */
    bxi_op_kind kind;
    formula *value;
    bool is_real;
} function;

static const function functions[] = {
    {.opcode = BXI_ADD, .value = sum},
    {.opcode = BXI_SUB, .value = difference},
    {.opcode = BXI_MUL, .value = product},
    {.opcode = BXI_DIV, .value = quotient},
    {.opcode = BXI_POW, .value = power},
    {.opcode = BXI_NEG, .value = negation},
    {.opcode = BXI_ABS, .value = absolute, .is_real = true},
    {.opcode = BXI_SIGN, .value = direction},
    {.opcode = BXI_SQRT, .value = square_root},
    {.opcode = BXI_RSQRT, .value = reciprocal_root},
    {.opcode = BXI_EXP, .value = exponential},
    {.opcode = BXI_LOG, .value = logarithm},
    {.opcode = BXI_SIN, .value = sine},
    {.opcode = BXI_COS, .value = cosine},
    {.opcode = BXI_TAN, .value = tangent},
    {.opcode = BXI_SINH, .value = hyperbolic_sine},
    {.opcode = BXI_COSH, .value = hyperbolic_cosine},
    {.opcode = BXI_TANH, .value = hyperbolic_tangent},
    {.opcode = BXI_EQUAL, .value = are_equal, .is_real = true},
    {.opcode = BXI_NOT_EQUAL, .value = differ, .is_real = true},
    {.kind = BXI_KIND_SQUARE, .value = square},
    {.kind = BXI_KIND_RECIPROCAL, .value = reciprocal},
    {.kind = BXI_KIND_IS_NAN, .value = is_nan, .is_real = true},
    {.kind = BXI_KIND_IS_INF, .value = is_infinite, .is_real = true},
    {.kind = BXI_KIND_IS_FINITE, .value = is_finite, .is_real = true},
};

static void formula_body(const bxi_call *call) {
    const function *row = &functions[*(const size_t *)call->attrs];
    bx_tensor *const *second = call->in + call->in_count - 2;
    number result = row->value((number){call->in[0], call->in[1]}, (number){second[0], second[1]});
    call->out[0] = result.re;
    if (!row->is_real) call->out[1] = result.im;
}

static bx_tensor *apply_formula(size_t row, bx_list operands, const bxi_array *common) {
    bx_tensor *parts[4], *out[2];
    bx_dtype dtype = bxi_part_dtype(common->dtype);
    for (size_t i = 0; i < operands.count; i++) {
        bx_tensor *x = operands.items[i];
        bool is_complex = bxi_is_complex(x->array->dtype);
        parts[2 * i] = bxi_convert(is_complex ? bx_real(x) : x, dtype, common->device);
        parts[2 * i + 1] = bxi_convert(is_complex ? bx_imag(x) : bx_scalar(0), dtype, common->device);
    }
    for (size_t i = 0; i < 2 * operands.count; i++) parts[i] = bxi_broadcast_to(parts[i], &common->shape);
    bool is_real = functions[row].is_real;
    bxi_fuse(formula_body, &row, sizeof row, (bx_list){2 * operands.count, parts}, out, is_real ? 1 : 2);
    return is_real ? out[0] : bx_complex(out[0], out[1]);
}

/* ---- What treats both parts alike is one op on the pairs ---- */

static bx_tensor *pairs_of(bx_tensor *x, const bxi_array *common) {
    return bxi_as_pairs(bxi_convert(x, common->dtype, common->device));
}

/* A real factor, which scales both parts. */
static bx_tensor *factor_of(bx_tensor *x, const bxi_array *common) {
    return bxi_is_number(x) ? x : bx_unsqueeze(bxi_as_dtype(x, bxi_part_dtype(common->dtype)), -1);
}

/* NULL for any other op. */
static bx_tensor *apply_to_pairs(bxi_opcode opcode, bx_tensor *const *in, const bxi_array *common) {
    if (opcode == BXI_WHERE)
        return bx_where(bx_unsqueeze(in[0], -1), pairs_of(in[1], common), pairs_of(in[2], common));
    if (opcode != BXI_ADD && opcode != BXI_SUB && opcode != BXI_MUL && opcode != BXI_DIV) return NULL;
    bool is_first_real = !bxi_is_complex(in[0]->array->dtype),
         is_second_real = !bxi_is_complex(in[1]->array->dtype);
    if (opcode == BXI_MUL && is_first_real) return bx_mul(factor_of(in[0], common), pairs_of(in[1], common));
    if (opcode == BXI_MUL || opcode == BXI_DIV)
        return is_second_real
                   ? (opcode == BXI_MUL ? bx_mul : bx_div)(pairs_of(in[0], common), factor_of(in[1], common))
                   : NULL;
    if (is_first_real || is_second_real) return NULL;
    return (opcode == BXI_ADD ? bx_add : bx_sub)(pairs_of(in[0], common), pairs_of(in[1], common));
}

bx_tensor *bxi_complex_elementwise(const bxi_op *op, bx_list operands, const bxi_array *common) {
    bx_tensor *pairs = apply_to_pairs(op->opcode, operands.items, common);
    if (pairs) return bxi_from_pairs(pairs);
    for (size_t row = 0; row < BXI_COUNT(functions); row++)
        if (functions[row].opcode == op->opcode && functions[row].kind == op->kind)
            return apply_formula(row, operands, common);
    bxi_refuse_complex();
    return NULL;
}
