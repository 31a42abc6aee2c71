/* Padding, and sliding windows laid out as columns. */
#ifndef BORAX_PAD_H
#define BORAX_PAD_H

#include <borax/conv.h>

BX_BEGIN_DECLS

/** The examples pad a b c by two on each side. */
typedef enum bx_pad_mode {
    BX_PAD_CONSTANT = 0,  /**< 0 0 a b c 0 0 */
    BX_PAD_EDGE = 1,      /**< a a a b c c c */
    BX_PAD_REFLECT = 2,   /**< c b a b c b a */
    BX_PAD_SYMMETRIC = 3, /**< b a a b c c b */
    BX_PAD_CIRCULAR = 4,  /**< b c a b c a b */
} bx_pad_mode;

typedef struct bx_pad_opts {
    size_t size;
    bx_pad_mode mode;
    double value; /**< of constant padding */
} bx_pad_opts;

/**
 * Adds cells before and after each of the last axes of `x`, of any dtype. `low` and `high` have an amount for
 * each, in the axes' own order: BX_SHAPE(top, left) and BX_SHAPE(bottom, right) for an image. The pattern
 * goes on as far as it is asked to. A negative amount crops, before any padding is done. Keeps the layout of
 * `x`.
 */
BX_API bx_tensor *bx_pad(bx_tensor *x, bx_shape low, bx_shape high, const bx_pad_opts *opts);

/** Arrays have an entry per spatial axis, and mean what those of bx_conv_opts do. */
typedef struct bx_unfold_opts {
    size_t size;
    int64_t stride[BX_MAX_SPATIAL_RANK];
    int64_t dilation[BX_MAX_SPATIAL_RANK];
    int64_t pad[BX_MAX_SPATIAL_RANK];
    int64_t pad_lo[BX_MAX_SPATIAL_RANK];
    int64_t pad_hi[BX_MAX_SPATIAL_RANK];
} bx_unfold_opts;

/**
 * Each window that a convolution of x [N, C, in...] would read, as a column: [N, C * window's cells,
 * windows]. `window` has a size for each of the one to three spatial axes.
 */
BX_API bx_tensor *bx_unfold(bx_tensor *x, bx_shape window, const bx_unfold_opts *opts);

/** The transpose of bx_unfold: adds the columns back into zeros [N, C, size...]. */
BX_API bx_tensor *bx_fold(bx_tensor *columns, bx_shape size, bx_shape window, const bx_unfold_opts *opts);

BX_END_DECLS

#endif
