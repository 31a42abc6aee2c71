/* Running sums and ordering along an axis. Sorts are stable in both directions, and NaN is the largest value.
 */
#ifndef BORAX_SORT_H
#define BORAX_SORT_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Inclusive sums. Integers and bools give i64. */
BX_API bx_tensor *bx_cumsum(bx_tensor *x, int axis);

typedef struct bx_sort_opts {
    size_t size;
    bool descending;
} bx_sort_opts;

/** The elements of `x`, in its shape, in ascending order along an axis. */
BX_API bx_tensor *bx_sort(bx_tensor *x, int axis, const bx_sort_opts *opts);

/** The i64 positions from which bx_gather would give bx_sort's result. */
BX_API bx_tensor *bx_argsort(bx_tensor *x, int axis, const bx_sort_opts *opts);

typedef struct bx_top_k_opts {
    size_t size;
    bool smallest; /**< take the smallest, in ascending order */
} bx_top_k_opts;

/**
 * The `k` largest elements along an axis, in descending order, and their i64 positions. Either pointer may be
 * NULL. On failure both results are error tensors.
 */
BX_API bx_status bx_top_k(bx_tensor *x, int axis, int64_t k, bx_tensor **values, bx_tensor **indices,
                          const bx_top_k_opts *opts);

BX_END_DECLS

#endif
