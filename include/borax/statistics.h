/* Order statistics and distances. */
#ifndef BORAX_STATISTICS_H
#define BORAX_STATISTICS_H

#include <borax/reduce.h>

BX_BEGIN_DECLS

/** The middle element, or the lower of the two, as in PyTorch. For their mean, take the quantile at 0.5. */
BX_API bx_tensor *bx_median(bx_tensor *x, const bx_reduce_opts *opts);

/** What a quantile is when it falls between two elements. */
typedef enum bx_between {
    BX_BETWEEN_LINEAR = 0,
    BX_BETWEEN_LOWER = 1,
    BX_BETWEEN_HIGHER = 2,
    BX_BETWEEN_NEAREST = 3,
    BX_BETWEEN_MIDPOINT = 4,
} bx_between;

typedef struct bx_quantile_opts {
    size_t size;
    bx_axes axes; /**< all of them by default */
    bool keep_axes;
    bx_between between;
} bx_quantile_opts;

/**
 * `shares` is a bx_scalar or a tensor, from 0 to 1, and its axes come first in the result. Integers give f32.
 * This and the median pass NaN on, and refuse an empty axis.
 */
BX_API bx_tensor *bx_quantile(bx_tensor *x, bx_tensor *shares, const bx_quantile_opts *opts);

typedef struct bx_cdist_opts {
    size_t size;
    bx_optional order; /**< as for bx_vector_norm; 2 by default */
} bx_cdist_opts;

/**
 * The distances [..., m, n] between rows of a [..., m, features] and of b [..., n, features]. They come from
 * differences, which are never stored, so equal rows are exactly 0 apart. The gradient is zero there.
 */
BX_API bx_tensor *bx_cdist(bx_tensor *a, bx_tensor *b, const bx_cdist_opts *opts);

BX_END_DECLS

#endif
