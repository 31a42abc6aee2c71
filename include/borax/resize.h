/* Resampling x [N, C, in...]: resizing, pixel shuffles, sampling at given points, and rotation. */
#ifndef BORAX_RESIZE_H
#define BORAX_RESIZE_H

#include <borax/conv.h>

BX_BEGIN_DECLS

typedef enum bx_interpolation {
    BX_INTERPOLATION_DEFAULT = 0,        /**< nearest for bx_resize, otherwise linear, as in PyTorch */
    BX_INTERPOLATION_NEAREST = 1,        /**< in bx_resize, the cell at floor(out * step) */
    BX_INTERPOLATION_NEAREST_CENTER = 2, /**< the cell under the output's centre: PyTorch's nearest-exact */
    BX_INTERPOLATION_LINEAR = 3,         /**< linear, bilinear or trilinear */
    BX_INTERPOLATION_CUBIC = 4,          /**< Keys' cubic with a = -0.75, or -0.5 when antialiasing */
} bx_interpolation;

/** Give either `to` or `scale`, with an entry per spatial axis. */
typedef struct bx_resize_opts {
    size_t size;
    bx_shape to;                       /**< the result's spatial sizes */
    double scale[BX_MAX_SPATIAL_RANK]; /**< out = floor(in * scale); sampling steps by 1 / scale exactly */
    bx_interpolation mode;
    /* These two are for the linear and cubic modes. */
    bool
        align_corners; /**< line up the corner cells' centres, as NNlib does, rather than their outer edges */
    bool antialias;    /**< widen the filter when shrinking, so that every input cell counts */
} bx_resize_opts;

/**
 * Resizes one to three spatial axes as PyTorch's interpolate does, keeping the layout of `x`. The nearest
 * modes take any dtype, and the others take integers as f32. The gradient repeats bit for bit.
 *
 *     bx_resize(x, BX_OPTS(resize, .scale = {2, 2}, .mode = BX_INTERPOLATION_LINEAR))
 */
BX_API bx_tensor *bx_resize(bx_tensor *x, const bx_resize_opts *opts);

/** [N, C * factor^d, in...] to [N, C, in * factor...], for d of one to three spatial axes, and its inverse.
 */
BX_API bx_tensor *bx_pixel_shuffle(bx_tensor *x, int64_t factor);
BX_API bx_tensor *bx_pixel_unshuffle(bx_tensor *x, int64_t factor);

/** What lies outside the input. */
typedef enum bx_outside {
    BX_OUTSIDE_ZEROS = 0,
    BX_OUTSIDE_BORDER = 1,
    BX_OUTSIDE_REFLECTION = 2,
} bx_outside;

typedef struct bx_grid_sample_opts {
    size_t size;
    bx_interpolation mode; /**< both nearest modes take the closest cell; cubic is for 2-D only */
    bx_outside outside;
    bool align_corners; /**< -1 and 1 are the corner cells' centres, rather than their outer edges */
} bx_grid_sample_opts;

/**
 * Samples x [N, C, H, W] at grid [N, out H, out W, 2], giving [N, C, out H, out W]; likewise in 3-D. A point
 * lists the last axis first, (x, y) or (x, y, z), each from -1 to 1. Both inputs are floats and get
 * gradients.
 */
BX_API bx_tensor *bx_grid_sample(bx_tensor *x, bx_tensor *grid, const bx_grid_sample_opts *opts);

typedef struct bx_rotate_opts {
    size_t size;
    bx_interpolation mode;
    bx_outside outside;
} bx_rotate_opts;

/**
 * Turns float images [N, C, H, W] anticlockwise about their centres, keeping their size. `radians` is a
 * bx_scalar, or a tensor with one angle or one per image, and gets a gradient.
 */
BX_API bx_tensor *bx_rotate(bx_tensor *x, bx_tensor *radians, const bx_rotate_opts *opts);

BX_END_DECLS

#endif
