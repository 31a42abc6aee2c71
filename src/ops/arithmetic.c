/* Arithmetic, rounding and selection. */
#include "ops/elementwise.h"
#include "ops/onnx/rules.h"

BXI_DEFINE_FORMULA(unchanged, v->g)
BXI_DEFINE_FORMULA(negated, bx_neg(v->g))
BXI_DEFINE_FORMULA(times_a, bx_mul(v->g, v->a))
BXI_DEFINE_FORMULA(times_b, bx_mul(v->g, v->b))

bx_tensor *bx_add(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("add", BXI_ADD), BXI_TAKES_ANY,
                                        .partials = {unchanged, unchanged}, .partials_are_single_ops = true};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

bx_tensor *bx_sub(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("sub", BXI_SUB), BXI_TAKES_NUMBERS,
                                        .partials = {unchanged, negated}, .partials_are_single_ops = true};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

bx_tensor *bx_mul(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("mul", BXI_MUL, .reads = {BXI_READS_B, BXI_READS_A}),
                                        BXI_TAKES_ANY, .partials = {times_b, times_a},
                                        .partials_are_single_ops = true};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

bx_tensor *bx_neg(bx_tensor *x) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("neg", BXI_NEG), BXI_TAKES_NUMBERS,
                                        .partials = {negated}, .partials_are_single_ops = true};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

static bx_tensor *with_scalar(bx_tensor *(*function)(bx_tensor *, bx_tensor *), bx_tensor *x, double value) {
    bx_tensor *scalar = bx_scalar(value), *result = function(x, scalar);
    bx_free(scalar);
    return result;
}

bx_tensor *bx_add_scalar(bx_tensor *x, double value) {
    return with_scalar(bx_add, x, value);
}

bx_tensor *bx_mul_scalar(bx_tensor *x, double value) {
    return with_scalar(bx_mul, x, value);
}

BXI_DEFINE_FORMULA(abs_partial, bx_mul(v->g, bx_sign(v->a)))

bx_tensor *bx_abs(bx_tensor *x) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("abs", BXI_ABS, .reads = {BXI_READS_A}),
                                        BXI_TAKES_NUMBERS, .partials = {abs_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

bx_tensor *bx_sign(bx_tensor *x) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("sign", BXI_SIGN, .flags = BXI_OP_NO_GRADIENT)};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

/* ---- Division ---- */

BXI_DEFINE_FORMULA(over_b, bx_div(v->g, v->b))
BXI_DEFINE_FORMULA(divisor_partial, bx_neg(bx_mul(v->g, bx_div(bx_div(v->a, v->b), v->b))))

bx_tensor *bx_div(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("div", BXI_DIV, .reads = {BXI_READS_B, BXI_READS_AB}),
                                        BXI_TAKES_REALS, .partials = {over_b, divisor_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

BXI_DEFINE_FORMULA(reciprocal, bx_div(bx_scalar(1), v->a))
BXI_DEFINE_FORMULA(reciprocal_partial, bx_neg(bx_mul(v->g, bx_mul(v->y, v->y))))

bx_tensor *bx_reciprocal(bx_tensor *x) {
    static const bxi_elementwise row = {BXI_FORMULA("reciprocal", .to_onnx = bxi_reciprocal_to_onnx,
                                                    .kind = BXI_KIND_RECIPROCAL,
                                                    .precision = BXI_PRECISION_F32, .reads = {BXI_READS_Y}),
                                        BXI_TAKES_REALS,
                                        reciprocal,
                                        {reciprocal_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

bx_tensor *bxi_truncating_div(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("truncating_div", BXI_DIV), BXI_TAKES_NUMBERS};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

BXI_DEFINE_FORMULA(fmod_divisor_partial, bx_neg(bx_mul(v->g, bx_trunc(bx_div(v->a, v->b)))))

bx_tensor *bx_fmod(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("fmod", BXI_FMOD, .reads = {0, BXI_READS_AB}),
                                        BXI_TAKES_NUMBERS, .partials = {unchanged, fmod_divisor_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

/* Where C's quotient, which is rounded towards zero, is one more than the floor. */
static bx_tensor *rounds_up(bx_tensor *remainder, bx_tensor *divisor) {
    bx_tensor *zero = bx_integer(0);
    return bx_logical_and(bx_not_equal(remainder, zero),
                          bx_not_equal(bx_less(remainder, zero), bx_less(divisor, zero)));
}

static bx_tensor *floored_remainder(const bxi_operands *v) {
    bx_tensor *remainder = bx_fmod(v->a, v->b);
    return bx_where(rounds_up(remainder, v->b), bx_add(remainder, v->b), remainder);
}

BXI_DEFINE_FORMULA(mod_divisor_partial, bx_neg(bx_mul(v->g, bx_floor_div(v->a, v->b))))

bx_tensor *bx_mod(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_FORMULA("mod", .reads = {0, BXI_READS_AB}),
                                        BXI_TAKES_NUMBERS,
                                        floored_remainder,
                                        {unchanged, mod_divisor_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

/* floor(a / b) could round up to a whole number first, and then disagree with the remainder. */
static bx_tensor *floored_quotient(const bxi_operands *v) {
    bx_tensor *remainder = bx_fmod(v->a, v->b);
    bx_tensor *excess = bx_cast(rounds_up(remainder, v->b), bx_dtype_of(v->a));
    if (!bxi_is_float(bx_dtype_of(v->a))) return bx_sub(bxi_truncating_div(v->a, v->b), excess);
    bx_tensor *quotient = bx_sub(bx_round(bx_div(bx_sub(v->a, remainder), v->b)), excess);
    return bx_where(bx_equal(v->b, bx_integer(0)), bx_div(v->a, v->b), quotient);
}

bx_tensor *bx_floor_div(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_FORMULA("floor_div"), BXI_TAKES_NUMBERS, floored_quotient};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

/* ---- Powers ---- */

BXI_DEFINE_FORMULA(square, bx_mul(v->a, v->a))
BXI_DEFINE_FORMULA(square_partial, bx_mul(v->g, bx_add(v->a, v->a)))

bx_tensor *bx_square(bx_tensor *x) {
    static const bxi_elementwise row = {BXI_FORMULA("square", .kind = BXI_KIND_SQUARE,
                                                    .precision = BXI_PRECISION_F32, .reads = {BXI_READS_A}),
                                        BXI_TAKES_NUMBERS,
                                        square,
                                        {square_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

static bx_tensor *base_partial(const bxi_operands *v) {
    bx_tensor *slope = bx_mul(v->b, bx_pow(v->a, bx_add_scalar(v->b, -1)));
    return bxi_only_where(bx_not_equal(v->b, bx_scalar(0)), bx_mul(v->g, slope));
}

static bx_tensor *exponent_partial(const bxi_operands *v) {
    bx_tensor *slopes = bx_logical_or(bx_not_equal(v->a, bx_scalar(0)), bx_less(v->b, bx_scalar(0)));
    return bx_mul(v->g, bxi_only_where(slopes, bx_mul(v->y, bx_log(v->a))));
}

bx_tensor *bx_pow(bx_tensor *base, bx_tensor *exponent) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("pow", BXI_POW, .precision = BXI_PRECISION_F32,
                                                        .reads = {BXI_READS_AB, BXI_READS_AB | BXI_READS_Y}),
                                        BXI_TAKES_NUMBERS, .partials = {base_partial, exponent_partial}};
    if (base && exponent && bxi_is_number(exponent) && exponent->value->number.real == 2 &&
        bxi_is_differentiable(base->array->dtype))
        return bx_square(base);
    return bxi_elementwise_apply(&row, BX_LIST(base, exponent), 0, 0);
}

BXI_DEFINE_FORMULA(power, v->p == 0.5 ? bx_sqrt(v->a) : bx_pow(v->a, bx_scalar(v->p)))
BXI_DEFINE_FORMULA(flat_power_partial,
                   bxi_only_where(bx_not_equal(v->a, bx_scalar(0)),
                                  bx_mul(bx_mul_scalar(v->g, v->p), bxi_power_flat_at_zero(v->a, v->p - 1))))

bx_tensor *bxi_power_flat_at_zero(bx_tensor *x, double p) {
    static const bxi_elementwise row = {
        BXI_FORMULA("power", .reads = {BXI_READS_A}), BXI_TAKES_REALS, power, {flat_power_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), p, 0);
}

/* ---- Rounding ---- */

#define ROUNDING(function, opcode)                                                                           \
    bx_tensor *function(bx_tensor *x) {                                                                      \
        static const bxi_elementwise row = {                                                                 \
            BXI_INSTRUCTION(BXI_OP_NAME(function), opcode, .flags = BXI_OP_NO_GRADIENT)};                    \
        return bxi_is_differentiable(bx_dtype_of(x)) ? bxi_elementwise_apply(&row, BX_LIST(x), 0, 0)         \
                                                     : bx_snapshot(x);                                       \
    }

ROUNDING(bx_floor, BXI_FLOOR)
ROUNDING(bx_ceil, BXI_CEIL)
ROUNDING(bx_round, BXI_ROUND)
ROUNDING(bx_trunc, BXI_TRUNC)

/* ---- Selection ---- */

BXI_DEFINE_FORMULA(where_true, bx_where(v->a, v->g, bx_scalar(0)))
BXI_DEFINE_FORMULA(where_false, bx_where(v->a, bx_scalar(0), v->g))

bx_tensor *bx_where(bx_tensor *condition, bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("where", BXI_WHERE, .reads = {0, BXI_READS_A, BXI_READS_A}), BXI_SELECTS,
        .partials = {NULL, where_true, where_false}, .partials_are_single_ops = true};
    return bxi_elementwise_apply(&row, BX_LIST(condition, a, b), 0, 0);
}

bx_tensor *bxi_only_where(bx_tensor *condition, bx_tensor *x) {
    return bx_where(condition, x, bxi_weak_number((bxi_number){0}, BX_BOOL));
}

/*
 * One operand's part of `g` in a maximum or minimum: none where low < high, half where they are equal, and
 * otherwise all.
 */
static bx_tensor *share_unless_less(bx_tensor *g, bx_tensor *low, bx_tensor *high) {
    return bx_where(bx_less(low, high), bx_scalar(0),
                    bx_where(bx_equal(low, high), bx_mul_scalar(g, 0.5), g));
}

BXI_DEFINE_FORMULA(unless_a_is_less, share_unless_less(v->g, v->a, v->b))
BXI_DEFINE_FORMULA(unless_b_is_less, share_unless_less(v->g, v->b, v->a))

bx_tensor *bx_maximum(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("maximum", BXI_MAXIMUM, .reads = {BXI_READS_AB, BXI_READS_AB}), BXI_TAKES_ANY,
        .partials = {unless_a_is_less, unless_b_is_less}};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

bx_tensor *bx_minimum(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("minimum", BXI_MINIMUM, .reads = {BXI_READS_AB, BXI_READS_AB}), BXI_TAKES_ANY,
        .partials = {unless_b_is_less, unless_a_is_less}};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

BXI_DEFINE_FORMULA(at_least, bx_maximum(v->a, v->b))
BXI_DEFINE_FORMULA(at_most, bx_minimum(v->a, v->b))
BXI_DEFINE_FORMULA(if_a_is_at_least_b, bxi_only_where(bx_greater_equal(v->a, v->b), v->g))
BXI_DEFINE_FORMULA(if_a_is_at_most_b, bxi_only_where(bx_less_equal(v->a, v->b), v->g))
BXI_DEFINE_FORMULA(if_a_is_below_b, bxi_only_where(bx_less(v->a, v->b), v->g))
BXI_DEFINE_FORMULA(if_a_is_above_b, bxi_only_where(bx_greater(v->a, v->b), v->g))

static bx_tensor *clamp_below(bx_tensor *x, bx_tensor *low) {
    static const bxi_elementwise row = {BXI_FORMULA("clamp", .reads = {BXI_READS_AB, BXI_READS_AB}),
                                        BXI_TAKES_ANY,
                                        at_least,
                                        {if_a_is_at_least_b, if_a_is_below_b}};
    return bxi_elementwise_apply(&row, BX_LIST(x, low), 0, 0);
}

static bx_tensor *clamp_above(bx_tensor *x, bx_tensor *high) {
    static const bxi_elementwise row = {BXI_FORMULA("clamp", .reads = {BXI_READS_AB, BXI_READS_AB}),
                                        BXI_TAKES_ANY,
                                        at_most,
                                        {if_a_is_at_most_b, if_a_is_above_b}};
    return bxi_elementwise_apply(&row, BX_LIST(x, high), 0, 0);
}

BXI_DEFINE_FORMULA(between, bx_minimum(bx_maximum(v->a, v->b), v->c))
BXI_DEFINE_FORMULA(if_between,
                   bxi_only_where(bx_logical_and(bx_less_equal(v->b, v->a), bx_less_equal(v->a, v->c)), v->g))
BXI_DEFINE_FORMULA(if_raised,
                   bxi_only_where(bx_logical_and(bx_less(v->a, v->b), bx_less_equal(v->b, v->c)), v->g))
BXI_DEFINE_FORMULA(if_lowered, bxi_only_where(bx_less(v->c, bx_maximum(v->a, v->b)), v->g))

bx_tensor *bx_clamp(bx_tensor *x, bx_tensor *low, bx_tensor *high) {
    enum {
        ALL = BXI_READS_AB | BXI_READS_C
    };
    static const bxi_elementwise row = {
        BXI_FORMULA("clamp", .reads = {ALL, ALL, ALL}, .to_onnx = bxi_clamp_to_onnx),
        BXI_TAKES_ANY,
        between,
        {if_between, if_raised, if_lowered}};
    if (low && high) return bxi_elementwise_apply(&row, BX_LIST(x, low, high), 0, 0);
    if (low || high) return low ? clamp_below(x, low) : clamp_above(x, high);
    return bx_snapshot(x);
}
