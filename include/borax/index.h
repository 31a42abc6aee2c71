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

/** [indices' shape..., classes] on their device, which a GPU in the options must be. None is negative. */
BX_API bx_tensor *bx_one_hot(bx_tensor *indices, int64_t classes, const bx_tensor_opts *opts);

/**
 * A vector of the elements where the bool `mask` holds, in row-major order; the two broadcast. Its length
 * depends on the data, so it waits for the GPU, and bx_vmap and bx_compile refuse a mask that they trace.
 */
BX_API bx_tensor *bx_masked_select(bx_tensor *x, bx_tensor *mask);

typedef struct bx_embedding_opts {
    size_t size;
    bx_optional padding_index; /**< a row that is read as usual, but gets no gradient */
} bx_embedding_opts;

/** Rows of weight [count, features]: [indices' shape..., features]. A negative index is an error. */
BX_API bx_tensor *bx_embedding(bx_tensor *weight, bx_tensor *indices, const bx_embedding_opts *opts);

BX_END_DECLS

#endif
