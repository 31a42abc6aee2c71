/* Ops that rearrange elements. They take any dtype, and most are views that copy nothing. */
#ifndef BORAX_SHAPE_H
#define BORAX_SHAPE_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** The elements in row-major order, in another shape. One size may be -1, to be inferred. */
BX_API bx_tensor *bx_reshape(bx_tensor *x, bx_shape shape);

/** Merges the axes from `first` to `last`, both included. */
BX_API bx_tensor *bx_flatten(bx_tensor *x, int first, int last);

/** Removes an axis of size 1. */
BX_API bx_tensor *bx_squeeze(bx_tensor *x, int axis);

/** Inserts an axis of size 1, which becomes `axis` of the result. */
BX_API bx_tensor *bx_unsqueeze(bx_tensor *x, int axis);

/** Axis i of the result is axis order.at[i] of `x`. */
BX_API bx_tensor *bx_permute(bx_tensor *x, bx_axes order);

/** Swaps two axes. */
BX_API bx_tensor *bx_transpose(bx_tensor *x, int axis_a, int axis_b);

/** Moves one axis, keeping the order of the rest. */
BX_API bx_tensor *bx_move_axis(bx_tensor *x, int from, int to);

/** Repeats axes of size 1, and adds leading ones, to reach `shape`, by NumPy's rule. */
BX_API bx_tensor *bx_broadcast(bx_tensor *x, bx_shape shape);

/** For `start` or `stop`: all the way to whichever end that means, like an omitted bound in Python. */
#define BX_END INT64_MAX

/**
 * Python's x[start:stop:step] along one axis: negative bounds count from the end, bounds are clipped to the
 * axis, and `step` may be negative but not zero.
 */
BX_API bx_tensor *bx_slice(bx_tensor *x, int axis, int64_t start, int64_t stop, int64_t step);

/** `x` with that slice replaced by `update`, which is broadcast to it and cast to the dtype of `x`. */
BX_API bx_tensor *bx_slice_update(bx_tensor *x, bx_tensor *update, int axis, int64_t start, int64_t stop,
                                  int64_t step);

/** One position along an axis, without that axis. A negative index counts from the end. */
BX_API bx_tensor *bx_select(bx_tensor *x, int axis, int64_t index);

/** Reverses the order along each of the axes. */
BX_API bx_tensor *bx_flip(bx_tensor *x, bx_axes axes);

/** Moves elements `shift` places towards the end of an axis, wrapping around. */
BX_API bx_tensor *bx_roll(bx_tensor *x, int axis, int64_t shift);

/** Repeats the whole tensor along each axis. The shorter of the two ranks is padded with leading ones. */
BX_API bx_tensor *bx_tile(bx_tensor *x, bx_shape repeats);

/** Joins one or more tensors along an axis that they have. Their dtypes promote. */
BX_API bx_tensor *bx_concat(bx_list tensors, int axis);

/** Joins one or more tensors of one shape along a new axis. */
BX_API bx_tensor *bx_stack(bx_list tensors, int axis);

/**
 * Cuts `x` into `count` parts with the given sizes along an axis, or with NULL into equal ones. On failure
 * every part is an error tensor.
 */
BX_API bx_status bx_split(bx_tensor *x, int axis, const int64_t *sizes, bx_tensor **parts, size_t count);

/** Zeroes what lies above, or below, a diagonal of the last two axes. 0 is the main one, and 1 is above it.
 */
BX_API bx_tensor *bx_tril(bx_tensor *x, int64_t diagonal);
BX_API bx_tensor *bx_triu(bx_tensor *x, int64_t diagonal);

BX_END_DECLS

#endif
