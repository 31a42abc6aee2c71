/*
 * Reading and writing elements by position. Indices are integer tensors on the data's device, and negative
 * ones count from the end. One out of range is BX_ERROR_INDEX, which a GPU reports at the next wait.
 */
#ifndef BORAX_INDEX_H
#define BORAX_INDEX_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Whole slices along an axis: x [before..., n, after...] gives [before..., indices' shape..., after...]. */
BX_API bx_tensor *bx_take(bx_tensor *x, bx_tensor *indices, int axis);

/**
 * Single elements: y[.., j, ..] = x[.., indices[.., j, ..], ..]. The shapes of `x` and `indices` differ only
 * along the axis, and the result has that of `indices`.
 */
BX_API bx_tensor *bx_gather(bx_tensor *x, bx_tensor *indices, int axis);

typedef enum bx_scatter_mode {
    BX_SCATTER_SET = 0, /**< the last update to an element wins, and gets its gradient */
    BX_SCATTER_ADD = 1,
    BX_SCATTER_MUL = 2,
    BX_SCATTER_MAX = 3, /**< max and min pass NaN on, and share the gradient equally among ties */
    BX_SCATTER_MIN = 4,
    BX_SCATTER_MEAN = 5, /**< rounded down for integers */
} bx_scatter_mode;

typedef struct bx_scatter_opts {
    size_t size;
    bx_scatter_mode mode;
    bool exclude_base; /**< an element that is updated combines its updates only, without its old value */
} bx_scatter_opts;

/**
 * `base` with updates[.., j, ..] combined into [.., indices[.., j, ..], ..]. Shapes are as in bx_gather;
 * `updates` is broadcast to the shape of `indices` and cast to the dtype of `base`. Repeated indices give the
 * same bits on every run.
 */
BX_API bx_tensor *bx_scatter(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis,
                             const bx_scatter_opts *opts);

/**
 * bx_scatter by whole slices, as bx_take reads them: `base` is [before..., n, after...], and `updates` is
 * broadcast to [before..., indices' shape..., after...]. By its mode, this is PyTorch's index_copy,
 * index_fill or index_reduce.
 */
BX_API bx_tensor *bx_index_scatter(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis,
                                   const bx_scatter_opts *opts);

/** bx_index_scatter with BX_SCATTER_ADD: each slice of `updates` is added to the slice that its index names.
 */
BX_API bx_tensor *bx_index_add(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis);

/** Indexes the first k axes at once: x [n1, ..., nk, after...] and tuples [s..., k] give [s..., after...]. */
BX_API bx_tensor *bx_gather_nd(bx_tensor *x, bx_tensor *tuples);

/** bx_index_scatter into the places that bx_gather_nd reads. */
BX_API bx_tensor *bx_scatter_nd(bx_tensor *base, bx_tensor *tuples, bx_tensor *updates,
                                const bx_scatter_opts *opts);

/**
 * `length` positions along an axis, from a start that is held in a tensor, so that one compiled plan serves
 * every start. `offsets` is one integer, or lines up with the first axes of `x`: [batch] gives each sample
 * its own. A run that does not lie within the axis is BX_ERROR_INDEX.
 */
BX_API bx_tensor *bx_slice_at(bx_tensor *x, bx_tensor *offsets, int axis, int64_t length);

/**
 * `x` with `update` in the positions that bx_slice_at reads. Compiled, assigning the result to the variable
 * `x` writes those positions only.
 */
BX_API bx_tensor *bx_update_at(bx_tensor *x, bx_tensor *update, bx_tensor *offsets, int axis);

/** [indices' shape..., classes] on their device, which a GPU in the options must be. None is negative. */
BX_API bx_tensor *bx_one_hot(bx_tensor *indices, int64_t classes, const bx_tensor_opts *opts);

/**
 * A vector of the elements where the bool `mask` holds, in row-major order; the two broadcast. Its length
 * depends on the data, so it waits for the GPU, and bx_vmap and bx_compile refuse a mask that they trace.
 */
BX_API bx_tensor *bx_masked_select(bx_tensor *x, bx_tensor *mask);

/** The slices along an axis for which the bool vector `mask` holds. It waits as bx_masked_select does. */
BX_API bx_tensor *bx_take_where(bx_tensor *x, bx_tensor *mask, int axis);

/** The indices of the elements that are not zero, i64 [count, rank]. It waits as bx_masked_select does. */
BX_API bx_tensor *bx_nonzero(bx_tensor *x);

typedef struct bx_repeat_interleave_opts {
    size_t size;
    int64_t total; /**< the sum of the counts; without it, counts in a tensor wait as bx_masked_select does */
} bx_repeat_interleave_opts;

/** Repeats each slice along an axis where it stands. `counts` is one integer, or one for each slice. */
BX_API bx_tensor *bx_repeat_interleave(bx_tensor *x, bx_tensor *counts, int axis,
                                       const bx_repeat_interleave_opts *opts);

typedef struct bx_bincount_opts {
    size_t size;
    int64_t bins;       /**< the largest index plus one by default, which waits as bx_masked_select does */
    bx_tensor *weights; /**< one for each index, to be summed instead of ones */
} bx_bincount_opts;

/** How often each integer from 0 occurs: [bins], i64 unless the weights are floats. None is negative. */
BX_API bx_tensor *bx_bincount(bx_tensor *indices, const bx_bincount_opts *opts);

typedef struct bx_embedding_opts {
    size_t size;
    bx_optional padding_index; /**< a row that is read as usual, but gets no gradient */
} bx_embedding_opts;

/** Rows of weight [count, features]: [indices' shape..., features]. A negative index is an error. */
BX_API bx_tensor *bx_embedding(bx_tensor *weight, bx_tensor *indices, const bx_embedding_opts *opts);

BX_END_DECLS

#endif
