/* Rules that many ops share, and the helpers that rules and public functions are written with. */
#ifndef BORAX_OPS_RULES_H
#define BORAX_OPS_RULES_H

#include "base/options.h"
#include "core/fuse.h"
#include "core/op.h"

#include <borax/elementwise.h>
#include <borax/shape.h>
#include <borax/tensor.h>

#include <inttypes.h>

/* A shape as attributes, which have no padding and no stale sizes. */
typedef struct bxi_shape_attrs {
    int64_t rank, dims[BX_MAX_RANK];
} bxi_shape_attrs;

bxi_shape_attrs bxi_pack_shape(const bx_shape *shape);

/* For a call whose attributes start with a bxi_shape_attrs. */
bx_shape bxi_shape_in(const bxi_call *call);

/* ---- Rules ---- */

/* Dispatches the call's op again on other inputs, with its own attributes if `attrs` is NULL. */
void bxi_reapply(const bxi_call *call, const void *attrs, bx_tensor *const *in, bx_tensor **out);

/* For an op that is linear in all its float inputs together. */
void bxi_jvp_linear(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out);

/* For an op that is linear in each of its first two inputs. It leaves any further input out. */
void bxi_jvp_bilinear(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out);

/* For an op that treats all leading axes alike, whatever the rank. Unbatched inputs are broadcast. */
void bxi_vmap_unchanged(const bxi_call *call, const bool *batched, int64_t size);

/* For an op whose inputs and outputs all have independent samples along their first axis. */
void bxi_vmap_over_samples(const bxi_call *call, const bool *batched, int64_t size);

/* For an op whose attributes start with a bxi_axis_mask, and whose inputs all have one rank. */
void bxi_vmap_over_axes(const bxi_call *call, const bool *batched, int64_t size);

/* As `on_complex`, for an op that is linear, or linear in each of its first two inputs with a bias after
 * them. */
void bxi_complex_linear(const bxi_call *call);
void bxi_complex_bilinear(const bxi_call *call);

/* The call's inputs, each with the batch axis, in memory that the scope frees. NULL on failure. */
bx_tensor **bxi_batch_inputs(const bxi_call *call, const bool *batched, int64_t size);

/* `x` repeated along a new first axis, as a view. */
bx_tensor *bxi_add_batch_axis(bx_tensor *x, int64_t size);

/* Views an axis as two, the first of them `outer` long, which is not zero. */
bx_tensor *bxi_split_axis(bx_tensor *x, int axis, int64_t outer);

/* ---- Helpers. Those that have nothing to do return their argument itself, not a new handle. ---- */

bx_tensor *bxi_as_dtype(bx_tensor *x, bx_dtype dtype);
bx_tensor *bxi_as_shape(bx_tensor *x, const bx_shape *shape);
bx_tensor *bxi_broadcast_to(bx_tensor *x, const bx_shape *shape);

/* Half types as f32. */
bx_tensor *bxi_widen(bx_tensor *x);

/* Integers and bools as f32. */
bx_tensor *bxi_as_float(bx_tensor *x);

/* The sum of two terms, either of which may be NULL for zero. */
bx_tensor *bxi_add_terms(bx_tensor *a, bx_tensor *b);

/* A vector [C] as [C, 1...], to broadcast along axis 1 of a tensor of that rank. */
bx_tensor *bxi_along_channels(bx_tensor *vector, int rank);

/* The i64 index along one axis of `like`, with size 1 along the others. It takes no memory. */
bx_tensor *bxi_positions_along(const bxi_array *like, int axis);

/*
 * The common dtype, by PyTorch's rule: a C number or a rank-0 tensor can turn integers into floats, but
 * cannot widen a tensor of its own kind.
 */
bx_dtype bxi_promote(bx_list tensors);

/* Promotes a product's operands in place, and lowers them under mixed precision, before any broadcast. */
bx_status bxi_convert_factors(bx_tensor **factors, size_t count);

/* Refuses what is not a float, calling it `role`. */
bx_status bxi_check_float(const bx_tensor *x, const char *role);

/* Likewise, but it takes complex numbers too. */
static inline bx_status bxi_check_differentiable(const bx_tensor *x, const char *role) {
    return bxi_is_complex(x->array->dtype) ? BX_OK : bxi_check_float(x, role);
}

/* bxi_check_input for an input that may be NULL. */
static inline bx_status bxi_check_optional(const bx_tensor *x) {
    return x ? bxi_check_input(x) : BX_OK;
}

/* A softmax that gives NaN for a row that is wholly -infinity, where bx_softmax gives zeros. */
bx_tensor *bxi_strict_softmax(bx_tensor *x, int axis);

/* ---- Reductions that keep their axes and their dtype, so that they fuse ---- */

bx_tensor *bxi_sum_over(bx_tensor *x, bxi_axis_mask axes);
bx_tensor *bxi_mean_over(bx_tensor *x, bxi_axis_mask axes);
bx_tensor *bxi_prod_over(bx_tensor *x, bxi_axis_mask axes);
bx_tensor *bxi_max_over(bx_tensor *x, bxi_axis_mask axes);
bx_tensor *bxi_min_over(bx_tensor *x, bxi_axis_mask axes);

/* Undoes a broadcast from `shape`, by summing. It fuses if the ranks are equal. */
bx_tensor *bxi_sum_to(bx_tensor *x, const bx_shape *shape);

/* The number of elements that each result of such a reduction covers. */
int64_t bxi_count_over(const bx_shape *shape, bxi_axis_mask axes);

#endif
