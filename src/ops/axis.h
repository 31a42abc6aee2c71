/* What the ops that work along one axis share. Their attributes are a bxi_axis_attrs. */
#ifndef BORAX_OPS_AXIS_H
#define BORAX_OPS_AXIS_H

#include "ops/rules.h"

void bxi_vmap_along_axis(const bxi_call *call, const bool *batched, int64_t size);

/* Refuses a tensor that is not of integers, calling it `name`. */
bx_status bxi_check_indices(const bx_tensor *indices, const char *name);

/* Checks that `indices` suit a gather from `x`, and resolves the axis. */
bx_status bxi_check_indexing(const bx_tensor *x, const bx_tensor *indices, int *axis);

/*
 * Turns indices of whole slices of `x` into those of their elements, as a view, and resolves the axis.
 * `slices` gets the shape of what they select. NULL on failure.
 */
bx_tensor *bxi_spread_indices(const bx_tensor *x, bx_tensor *indices, int *axis, bx_shape *slices);

/* bxi_as_dtype, except that a C number becomes a constant on `device`. */
bx_tensor *bxi_convert(bx_tensor *x, bx_dtype dtype, bx_device device);

/* bxi_convert to the i32 or i64 that kernels take. */
bx_tensor *bxi_as_indices(bx_tensor *indices, bx_device device);

/*
 * Kernel indices for something that has no end to count from, such as a class or a token: indexing `count`
 * places by them refuses negative ones too. Errors call each one a `noun`.
 */
bx_tensor *bxi_indices_from_start(bx_tensor *indices, int64_t count, bx_device device, const char *noun);

/* Integer lengths as i64, refused unless they are from 0 to `most`. It does not wait for a GPU. */
bx_tensor *bxi_checked_lengths(bx_tensor *lengths, int64_t most, bx_device device);

/*
 * `indices` into `size` places, refused with `message` unless the bools `is_valid` hold. Where that would
 * wait for a GPU or is traced, they are refused as out of range.
 */
bx_tensor *bxi_indices_if(bx_tensor *is_valid, bx_tensor *indices, int64_t size, const char *message);

/* The positions at which a vector of bools holds. Their count is read on the host. */
bx_tensor *bxi_positions_of_true(bx_tensor *mask);

/* Integers that line up with up to `most_axes` first axes of `like`, as i64 of its rank. Errors use `name`.
 */
bx_tensor *bxi_per_sample(bx_tensor *numbers, const bxi_array *like, int most_axes, const char *name);

/* The i64 values 0 to count - 1 along one axis of a shape whose other sizes are 1. */
bx_tensor *bxi_positions(bx_device device, int rank, int axis, int64_t count);

#endif
