/*
 * Reductions. The result lacks the reduced axes, unless they are kept; NULL options reduce every axis, to
 * rank 0. Half types accumulate in f32.
 */
#ifndef BORAX_REDUCE_H
#define BORAX_REDUCE_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

typedef struct bx_reduce_opts {
    size_t size;
    bx_axes axes;           /**< all of them by default */
    bool keep_axes;         /**< leave each reduced axis in place, with size 1 */
    bx_optional correction; /**< bx_var and bx_std divide by the count less this; 1 by default */
    bx_optional order;      /**< of bx_vector_norm; 2 by default. It may be 0, negative or infinite */
} bx_reduce_opts;

/** `bx_sum(x, BX_OVER(0, 2))` */
#define BX_OVER(...) BX_OPTS(reduce, .axes = BX_AXES(__VA_ARGS__))
#define BX_OVER_KEEP(...) BX_OPTS(reduce, .axes = BX_AXES(__VA_ARGS__), .keep_axes = true)

/** Integers and bools give i64. */
BX_API bx_tensor *bx_sum(bx_tensor *x, const bx_reduce_opts *opts);
BX_API bx_tensor *bx_prod(bx_tensor *x, const bx_reduce_opts *opts);

/** These two pass NaN on, share the gradient equally among ties, and refuse an empty axis. */
BX_API bx_tensor *bx_max(bx_tensor *x, const bx_reduce_opts *opts);
BX_API bx_tensor *bx_min(bx_tensor *x, const bx_reduce_opts *opts);

/** The i64 position of the first extreme or NaN. Several axes count as one, in row-major order. */
BX_API bx_tensor *bx_argmax(bx_tensor *x, const bx_reduce_opts *opts);
BX_API bx_tensor *bx_argmin(bx_tensor *x, const bx_reduce_opts *opts);

/** Bools. An element counts as true if it is not zero. */
BX_API bx_tensor *bx_any(bx_tensor *x, const bx_reduce_opts *opts);
BX_API bx_tensor *bx_all(bx_tensor *x, const bx_reduce_opts *opts);

/* The rest take integers as f32. */

/** NaN over no elements. */
BX_API bx_tensor *bx_mean(bx_tensor *x, const bx_reduce_opts *opts);
BX_API bx_tensor *bx_var(bx_tensor *x, const bx_reduce_opts *opts);

/** Where this or the norm is zero, so is its gradient. */
BX_API bx_tensor *bx_std(bx_tensor *x, const bx_reduce_opts *opts);
BX_API bx_tensor *bx_vector_norm(bx_tensor *x, const bx_reduce_opts *opts);

/** log(sum(exp(x))), without overflow. */
BX_API bx_tensor *bx_logsumexp(bx_tensor *x, const bx_reduce_opts *opts);

BX_END_DECLS

#endif
