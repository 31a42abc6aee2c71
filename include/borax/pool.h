/* Pooling of x [N, C, in...] over one to three spatial axes. Results keep the layout of `x`. */
#ifndef BORAX_POOL_H
#define BORAX_POOL_H

#include <borax/conv.h>

BX_BEGIN_DECLS

/** Arrays have an entry per spatial axis. Padding is as in bx_conv_opts. */
typedef struct bx_pool_opts {
    size_t size;
    int64_t stride[BX_MAX_SPATIAL_RANK]; /**< the window's size by default */
    int64_t dilation[BX_MAX_SPATIAL_RANK];
    int64_t pad[BX_MAX_SPATIAL_RANK];
    int64_t pad_lo[BX_MAX_SPATIAL_RANK];
    int64_t pad_hi[BX_MAX_SPATIAL_RANK];
    bx_same same;
    bool ceil_mode;       /**< keep a last, partial window if it starts before the high padding */
    bool exclude_padding; /**< a mean counts only the input's own cells */
} bx_pool_opts;

/**
 * `window` has a size per spatial axis. Padding never wins, NaN always does, and the gradient goes to the
 * first maximum. A window wholly in the padding gives the dtype's lowest value. Takes integers too.
 */
BX_API bx_tensor *bx_max_pool(bx_tensor *x, bx_shape window, const bx_pool_opts *opts);

/** The i64 row-major position within in... of each of bx_max_pool's results, or -1 where there is none. */
BX_API bx_tensor *bx_max_pool_indices(bx_tensor *x, bx_shape window, const bx_pool_opts *opts);

/** Puts each element of `x` at its position from bx_max_pool_indices, in zeros [N, C, size...]. */
BX_API bx_tensor *bx_max_unpool(bx_tensor *x, bx_tensor *indices, bx_shape size);

/** The mean of each window, [N, C, out...]. Padding counts as zeros, unless it is excluded. */
BX_API bx_tensor *bx_mean_pool(bx_tensor *x, bx_shape window, const bx_pool_opts *opts);

/** (sum of x^p)^(1/p) over each window, for a positive, finite p. */
BX_API bx_tensor *bx_lp_pool(bx_tensor *x, bx_shape window, double p, const bx_pool_opts *opts);

/** [N, C, size...]: cell i of an axis covers inputs floor(i * in / size) up to ceil((i + 1) * in / size). */
BX_API bx_tensor *bx_adaptive_max_pool(bx_tensor *x, bx_shape size);
BX_API bx_tensor *bx_adaptive_mean_pool(bx_tensor *x, bx_shape size);

/** [N, C, 1...]. */
BX_API bx_tensor *bx_global_max_pool(bx_tensor *x);
BX_API bx_tensor *bx_global_mean_pool(bx_tensor *x);

BX_END_DECLS

#endif
