/*
 * The whole product is divided by each factor. Zeros, infinities and NaNs cannot be divided out again, so
 * they are counted instead. Where the product of the rest is out of range, logarithms take its place.
 */
#include "ops/product_of_others.h"

#include "ops/elementwise.h"

#include <float.h>
#include <math.h>

typedef struct groups {
    bxi_group_total total;
    const void *context;
} groups;

static bx_tensor *product(const groups *within, bx_tensor *x) {
    return within->total(x, true, within->context);
}

static bx_tensor *sum_of_others(const groups *within, bx_tensor *x) {
    return bx_sub(within->total(x, false, within->context), x);
}

/* For factors that are finite and not zero. Each branch gets harmless values where the other is taken. */
static bx_tensor *product_of_ordinary_others(const groups *within, bx_tensor *x) {
    bx_tensor *size = bx_abs(product(within, bx_stop_gradient(x)));
    bx_tensor *is_in_range = bx_logical_and(bx_greater_equal(size, bx_scalar(DBL_MIN)), bx_isfinite(size));
    bx_tensor *divisors = bx_where(is_in_range, x, bx_scalar(1));
    bx_tensor *quotient = bx_div(product(within, divisors), divisors);

    bx_tensor *logs = bx_log(bx_abs(bx_where(is_in_range, bx_scalar(1), x))), *signs = bx_sign(x);
    bx_tensor *from_logs = bx_mul(bx_mul(product(within, signs), signs), bx_exp(sum_of_others(within, logs)));
    return bx_where(is_in_range, quotient, from_logs);
}

static bx_tensor *count_of_others(const groups *within, bx_tensor *condition) {
    return sum_of_others(within, bx_cast(condition, BX_F64));
}

bx_tensor *bxi_product_of_others(bx_tensor *x, bxi_group_total total, const void *context) {
    const groups within = {total, context};
    x = bxi_as_dtype(x, BX_F64);
    bx_tensor *zero = bx_scalar(0), *one = bx_scalar(1);
    bx_tensor *is_zero = bx_equal(x, zero), *is_infinite = bx_isinf(x), *is_nan = bx_isnan(x);
    bx_tensor *ordinary = bx_where(bx_logical_or(is_zero, is_nan), one, bx_where(is_infinite, bx_sign(x), x));
    bx_tensor *result = product_of_ordinary_others(&within, ordinary);

    /* An infinity outweighs any product of the rest, even one that underflowed and kept only its sign. */
    bx_tensor *has_infinity = bx_greater(count_of_others(&within, is_infinite), zero);
    bx_tensor *signs = bx_sign(ordinary), *sign = bx_mul(product(&within, signs), signs);
    result = bx_where(has_infinity, bx_mul_scalar(sign, INFINITY), result);

    /* So does a zero. A lone one enters as a factor, which second derivatives need. */
    bx_tensor *zeros = count_of_others(&within, is_zero), *has_zero = bx_greater(zeros, zero);
    bx_tensor *lone_zero =
        bxi_only_where(bx_equal(zeros, one), sum_of_others(&within, bxi_only_where(is_zero, x)));
    bx_tensor *bounded = bx_clamp(result, bx_scalar(-DBL_MAX), bx_scalar(DBL_MAX));
    result = bx_where(has_zero, bx_mul(bounded, lone_zero), result);

    bx_tensor *has_nan = bx_greater(count_of_others(&within, is_nan), zero);
    return bx_where(bx_logical_or(has_nan, bx_logical_and(has_zero, has_infinity)), bx_scalar(NAN), result);
}
