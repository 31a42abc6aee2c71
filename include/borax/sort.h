/* Running results and ordering along an axis. Sorts are stable both ways, and NaN is the largest value. */
#ifndef BORAX_SORT_H
#define BORAX_SORT_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Inclusive sums. Integers and bools give i64. */
BX_API bx_tensor *bx_cumsum(bx_tensor *x, int axis);

/** Inclusive products. Integers and bools give i64. The gradient is right at zeros too. */
BX_API bx_tensor *bx_cumprod(bx_tensor *x, int axis);

/**
 * The largest element so far, and the latest i64 position that holds it. NaN is passed on. Either pointer may
 * be NULL.
 */
BX_API bx_status bx_cummax(bx_tensor *x, int axis, bx_tensor **values, bx_tensor **indices);

/** As bx_cummax, for the smallest. */
BX_API bx_status bx_cummin(bx_tensor *x, int axis, bx_tensor **values, bx_tensor **indices);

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

typedef struct bx_search_sorted_opts {
    size_t size;
    bool after_equals; /**< the last place that keeps the order, instead of the first */
} bx_search_sorted_opts;

/**
 * The i64 place at which each of `values` would go into `sorted`, which ascends along its last axis. It is
 * one vector for all values, or [batch..., n] for values [batch..., m].
 */
BX_API bx_tensor *bx_search_sorted(bx_tensor *sorted, bx_tensor *values, const bx_search_sorted_opts *opts);

typedef struct bx_unique_opts {
    size_t size;
    bool slices; /**< compare whole slices along `axis`, instead of elements */
    int axis;
} bx_unique_opts;

/**
 * The distinct values in ascending order and, as i64: where each first occurs, which of them each element
 * is, and how often each occurs. Any pointer may be NULL. Every NaN is distinct. Their number depends on the
 * data, as in bx_masked_select.
 */
BX_API bx_status bx_unique(bx_tensor *x, bx_tensor **values, bx_tensor **first, bx_tensor **inverse,
                           bx_tensor **counts, const bx_unique_opts *opts);

BX_END_DECLS

#endif
