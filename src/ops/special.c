/* Special functions. */
#include "ops/elementwise.h"

#include <borax/special.h>

#include <math.h>

static bx_tensor *gaussian(bx_tensor *x) {
    return bx_mul_scalar(bx_exp(bx_neg(bx_square(x))), M_2_SQRTPI);
}

static bx_tensor *is_zero(bx_tensor *x) {
    return bx_equal(x, bx_scalar(0));
}

/* ---- The error function's kin ---- */

BXI_DEFINE_FORMULA(erfc_partial, bx_neg(bx_mul(v->g, gaussian(v->a))))

bx_tensor *bx_erfc(bx_tensor *x) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("erfc", BXI_ERFC, .precision = BXI_PRECISION_F32, .reads = {BXI_READS_A}),
        BXI_TAKES_REALS, .partials = {erfc_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

/* Winitzki's approximation has two or three digits, and each of Halley's steps triples them. */
static bx_tensor *inverse_of_erf(const bxi_operands *v) {
    const double fit = 0.147;
    bx_tensor *x = bx_abs(bxi_widen(v->a)), *rest = bx_sub(bx_scalar(1), x);
    bx_tensor *logarithm = bx_log(bx_mul(rest, bx_add_scalar(x, 1)));
    bx_tensor *middle = bx_add_scalar(bx_mul_scalar(logarithm, 0.5), 2 / (M_PI * fit));
    bx_tensor *y = bx_sqrt(
        bx_abs(bx_sub(bx_sqrt(bx_sub(bx_square(middle), bx_mul_scalar(logarithm, 1 / fit))), middle)));
    for (int step = 0; step < 3; step++) {
        bx_tensor *excess = bx_where(bx_less(x, rest), bx_sub(bx_erf(y), x), bx_sub(rest, bx_erfc(y)));
        y = bx_sub(y, bx_div(excess, bx_add(gaussian(y), bx_mul(y, excess))));
    }
    return bxi_as_dtype(bx_mul(bx_where(is_zero(rest), bx_scalar(INFINITY), y), bx_sign(v->a)),
                        bx_dtype_of(v->a));
}

BXI_DEFINE_FORMULA(erfinv_partial, bx_div(v->g, gaussian(v->y)))

bx_tensor *bx_erfinv(bx_tensor *x) {
    static const bxi_elementwise row = {
        BXI_FORMULA("erfinv", .precision = BXI_PRECISION_F32, .reads = {BXI_READS_Y}),
        BXI_TAKES_REALS,
        inverse_of_erf,
        {erfinv_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

/* ---- The gamma function's logarithm, and its derivatives ---- */

enum {
    SHIFT = 9, /* from here on, the asymptotic series has all of f64's digits */
    MOST_ORDER = 12
};

static bx_tensor *polygamma(bx_tensor *x, int order);

static bx_tensor *integer_power(bx_tensor *x, int exponent) {
    return exponent == 1 ? x : bx_pow(x, bx_scalar(exponent));
}

/* For positive z: a few terms of the series over 1 / (z + k)^(order + 1), and Euler and Maclaurin's for the
 * rest. */
static bx_tensor *polygamma_of_positive(bx_tensor *z, int order) {
    static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                       5.0 / 66, -691.0 / 2730, 7.0 / 6};
    bx_tensor *terms = NULL, *series = NULL;
    for (int k = 0; k < SHIFT; k++, z = bx_add_scalar(z, 1))
        terms = bxi_add_terms(terms, integer_power(bx_reciprocal(z), order + 1));
    bx_tensor *inverse = bx_reciprocal(z), *squared = bx_square(inverse);
    for (int k = BXI_COUNT(bernoulli); k > 0; k--) {
        double factor = bernoulli[k - 1] * tgamma(2 * k + order) / tgamma(2 * k + 1);
        series = bx_mul(squared, series ? bx_add_scalar(series, factor) : bx_scalar(factor));
    }
    double factorial = tgamma(order + 1);
    series = bx_add(series, bx_mul_scalar(inverse, factorial / 2));
    bx_tensor *tail = order ? bx_mul(integer_power(inverse, order), bx_add_scalar(series, factorial / order))
                            : bx_sub(series, bx_log(z));
    return bx_mul_scalar(bx_add(bx_mul_scalar(terms, factorial), tail), order % 2 ? 1 : -1);
}

/* That derivative of pi cot(pi x). Each is a polynomial in the cotangent c, whose own is -pi (1 + c^2). */
static bx_tensor *cotangent_derivative(bx_tensor *fraction, int order) {
    double powers[MOST_ORDER + 3] = {0, M_PI};
    for (int done = 0; done < order; done++) {
        double next[MOST_ORDER + 3] = {0};
        for (int i = 1; i <= done + 1; i++) {
            next[i - 1] -= M_PI * i * powers[i];
            next[i + 1] -= M_PI * i * powers[i];
        }
        memcpy(powers, next, sizeof next);
    }
    bx_tensor *cotangent = bx_reciprocal(bx_tan(bx_mul_scalar(fraction, M_PI))),
              *sum = bx_scalar(powers[order + 1]);
    for (int i = order; i >= 0; i--) sum = bx_add_scalar(bx_mul(sum, cotangent), powers[i]);
    return sum;
}

/* Negative numbers are reflected. The digamma function has no limit at a negative whole number. */
static bx_tensor *polygamma_value(const bxi_operands *v) {
    int order = (int)v->p;
    bx_tensor *x = bxi_widen(v->a), *is_negative = bx_less(x, bx_scalar(0)),
              *fraction = bx_sub(x, bx_round(x));
    bx_tensor *y = polygamma_of_positive(bx_where(is_negative, bx_sub(bx_scalar(1), x), x), order);
    bx_tensor *reflected = bx_sub(order % 2 ? bx_neg(y) : y, cotangent_derivative(fraction, order));
    if (order == 0) reflected = bx_where(is_zero(fraction), bx_scalar(NAN), reflected);
    return bxi_as_dtype(bx_where(is_negative, reflected, y), bx_dtype_of(v->a));
}

BXI_DEFINE_FORMULA(polygamma_partial, bx_mul(v->g, polygamma(v->a, (int)v->p + 1)))

static bx_tensor *polygamma(bx_tensor *x, int order) {
    static const bxi_elementwise row = {
        BXI_FORMULA("digamma", .precision = BXI_PRECISION_F32, .reads = {BXI_READS_A}),
        BXI_TAKES_REALS,
        polygamma_value,
        {polygamma_partial}};
    if (order <= MOST_ORDER) return bxi_elementwise_apply(&row, BX_LIST(x), order, 0);
    bxi_raise(BX_ERROR_UNSUPPORTED, "the digamma function has only %d derivatives here", MOST_ORDER);
    return bxi_tensor_error();
}

bx_tensor *bx_digamma(bx_tensor *x) {
    return polygamma(x, 0);
}

BXI_DEFINE_FORMULA(lgamma_partial, bx_mul(v->g, bx_digamma(v->a)))

bx_tensor *bx_lgamma(bx_tensor *x) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("lgamma", BXI_LGAMMA, .precision = BXI_PRECISION_F32, .reads = {BXI_READS_A}),
        BXI_TAKES_REALS, .partials = {lgamma_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);
}

/* ---- What is not finite ---- */

typedef struct replacements {
    double nan, positive, negative;
} replacements;

static void replace_body(const bxi_call *call) {
    const replacements *by = call->attrs;
    bx_tensor *x = call->in[0], *y = bx_where(bx_isnan(x), bx_scalar(by->nan), x);
    y = bx_where(bx_equal(x, bx_scalar(INFINITY)), bx_scalar(by->positive), y);
    call->out[0] = bx_where(bx_equal(x, bx_scalar(-INFINITY)), bx_scalar(by->negative), y);
}

bx_tensor *bx_nan_to_num(bx_tensor *x, const bx_nan_to_num_opts *opts) {
    bx_scope scope = bxi_enter("nan_to_num", BX_LIST(x));
    bx_nan_to_num_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
    if (bxi_is_complex(bx_dtype_of(x))) return (bxi_refuse_complex(), bx_scope_return(scope, NULL));
    if (!bxi_is_float(bx_dtype_of(x))) return bx_scope_return(scope, x);
    const bxi_dtype_row *row = bxi_dtype_row_of(bx_dtype_of(x));
    replacements by = {.nan = options.nan,
                       .positive = bxi_value_or(options.positive, row->highest),
                       .negative = bxi_value_or(options.negative, row->lowest)};
    return bx_scope_return(scope, bxi_fuse_one(replace_body, &by, sizeof by, BX_LIST(x)));
}
