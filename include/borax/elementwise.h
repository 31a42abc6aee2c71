/*
 * Elementwise ops. Operands broadcast and promote as in PyTorch, and any may be a bx_scalar or bx_integer.
 * Results keep the layout of their inputs. Functions of real numbers take integers as f32.
 */
#ifndef BORAX_ELEMENTWISE_H
#define BORAX_ELEMENTWISE_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** The result has the shape that the two broadcast to. Integers wrap. */
BX_API bx_tensor *bx_add(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_sub(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_mul(bx_tensor *a, bx_tensor *b);

/** True division: the result is a float. */
BX_API bx_tensor *bx_div(bx_tensor *a, bx_tensor *b);

/** The quotient, rounded down. For integers, a zero divisor gives zero, here and in the two remainders. */
BX_API bx_tensor *bx_floor_div(bx_tensor *a, bx_tensor *b);

/** The remainder with the sign of `b`, as in Python and Julia. */
BX_API bx_tensor *bx_mod(bx_tensor *a, bx_tensor *b);

/** The remainder with the sign of `a`, as in C. */
BX_API bx_tensor *bx_fmod(bx_tensor *a, bx_tensor *b);

/** A power, and the angle of the point (x, y) from -pi to pi. */
BX_API bx_tensor *bx_pow(bx_tensor *base, bx_tensor *exponent);
BX_API bx_tensor *bx_atan2(bx_tensor *y, bx_tensor *x);

/** These two pass NaN on, and share the gradient equally at a tie. */
BX_API bx_tensor *bx_maximum(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_minimum(bx_tensor *a, bx_tensor *b);

/** Either bound may be NULL. At a bound, the gradient goes to `x`. */
BX_API bx_tensor *bx_clamp(bx_tensor *x, bx_tensor *low, bx_tensor *high);

/** `a` where the bool `condition` holds, else `b`. */
BX_API bx_tensor *bx_where(bx_tensor *condition, bx_tensor *a, bx_tensor *b);

/** Short for bx_add and bx_mul with a bx_scalar. */
BX_API bx_tensor *bx_add_scalar(bx_tensor *x, double value);
BX_API bx_tensor *bx_mul_scalar(bx_tensor *x, double value);

/** From here on, the result has the shape of `x`. The sign is -1, 0 or 1. */
BX_API bx_tensor *bx_neg(bx_tensor *x);
BX_API bx_tensor *bx_abs(bx_tensor *x);
BX_API bx_tensor *bx_sign(bx_tensor *x);
BX_API bx_tensor *bx_square(bx_tensor *x);
BX_API bx_tensor *bx_reciprocal(bx_tensor *x);

/** Integers stay as they are. bx_round takes halves to the even neighbour. */
BX_API bx_tensor *bx_floor(bx_tensor *x);
BX_API bx_tensor *bx_ceil(bx_tensor *x);
BX_API bx_tensor *bx_round(bx_tensor *x);
BX_API bx_tensor *bx_trunc(bx_tensor *x);

/** Outside its domain a function gives NaN or an infinity, as in C, and no error. */
BX_API bx_tensor *bx_sqrt(bx_tensor *x);
BX_API bx_tensor *bx_rsqrt(bx_tensor *x);
BX_API bx_tensor *bx_exp(bx_tensor *x);
BX_API bx_tensor *bx_expm1(bx_tensor *x);
BX_API bx_tensor *bx_log(bx_tensor *x);
BX_API bx_tensor *bx_log1p(bx_tensor *x);
BX_API bx_tensor *bx_erf(bx_tensor *x);

/** Angles are in radians. */
BX_API bx_tensor *bx_sin(bx_tensor *x);
BX_API bx_tensor *bx_cos(bx_tensor *x);
BX_API bx_tensor *bx_tan(bx_tensor *x);
BX_API bx_tensor *bx_asin(bx_tensor *x);
BX_API bx_tensor *bx_acos(bx_tensor *x);
BX_API bx_tensor *bx_atan(bx_tensor *x);
BX_API bx_tensor *bx_sinh(bx_tensor *x);
BX_API bx_tensor *bx_cosh(bx_tensor *x);
BX_API bx_tensor *bx_tanh(bx_tensor *x);
BX_API bx_tensor *bx_asinh(bx_tensor *x);
BX_API bx_tensor *bx_acosh(bx_tensor *x);
BX_API bx_tensor *bx_atanh(bx_tensor *x);

/* ---- These give bools. ---- */

BX_API bx_tensor *bx_equal(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_not_equal(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_less(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_less_equal(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_greater(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_greater_equal(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_isnan(bx_tensor *x);
BX_API bx_tensor *bx_isinf(bx_tensor *x);
BX_API bx_tensor *bx_isfinite(bx_tensor *x);

/** Operands of any dtype count as true where they are not zero. */
BX_API bx_tensor *bx_logical_and(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_logical_or(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_logical_xor(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_logical_not(bx_tensor *x);

BX_END_DECLS

#endif
