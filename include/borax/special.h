/* Special functions, and ops on bits. They follow the rules of elementwise.h. */
#ifndef BORAX_SPECIAL_H
#define BORAX_SPECIAL_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** 1 - erf(x), which keeps its digits where that is small. */
BX_API bx_tensor *bx_erfc(bx_tensor *x);

/** The inverse of erf, from -1 to 1. */
BX_API bx_tensor *bx_erfinv(bx_tensor *x);

/** The logarithm of the gamma function's size, and its derivative. */
BX_API bx_tensor *bx_lgamma(bx_tensor *x);
BX_API bx_tensor *bx_digamma(bx_tensor *x);

typedef struct bx_nan_to_num_opts {
    size_t size;
    double nan;                     /**< what a NaN becomes */
    bx_optional positive, negative; /**< what infinities become; by default the dtype's finite extremes */
} bx_nan_to_num_opts;

/** Replaces what is not finite. Those elements get no gradient. */
BX_API bx_tensor *bx_nan_to_num(bx_tensor *x, const bx_nan_to_num_opts *opts);

/* ---- Bits, of integers or bools ---- */

BX_API bx_tensor *bx_bitwise_and(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_bitwise_or(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_bitwise_xor(bx_tensor *a, bx_tensor *b);
BX_API bx_tensor *bx_bitwise_not(bx_tensor *x);

/** Integers only. Going right keeps the sign. A count that is negative or too large shifts every bit out. */
BX_API bx_tensor *bx_shift_left(bx_tensor *x, bx_tensor *count);
BX_API bx_tensor *bx_shift_right(bx_tensor *x, bx_tensor *count);

BX_END_DECLS

#endif
