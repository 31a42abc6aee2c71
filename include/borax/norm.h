/*
 * Normalisation. Results have the shape, dtype and layout of `x`; statistics are computed in f32 or f64, so
 * f32 parameters go with half-precision data. `weight` and `bias` may each be NULL.
 */
#ifndef BORAX_NORM_H
#define BORAX_NORM_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

typedef struct bx_norm_opts {
    size_t size;
    bx_optional epsilon;  /**< added to the variance; 1e-5 by default */
    bx_optional momentum; /**< the new batch's share in running statistics; 0.1 by default */
    bool training;        /**< use this batch's statistics, and update the running ones */
    /** Layer and RMS norm: the axes to normalise. By default the last ones, as many as `weight` has, or one.
     */
    bx_axes axes;
} bx_norm_opts;

/**
 * Normalises each channel of x [N, C, ...]. The other four are [C]. Training needs more than one value per
 * channel, and assigns the running statistics, which must then be variables; the running variance is the
 * unbiased one. With NULL for both, the batch's statistics are always used.
 */
BX_API bx_tensor *bx_batch_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bx_tensor *running_mean,
                                bx_tensor *running_var, const bx_norm_opts *opts);

/** As bx_batch_norm, but each sample of x [N, C, spatial...] has statistics of its own. */
BX_API bx_tensor *bx_instance_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bx_tensor *running_mean,
                                   bx_tensor *running_var, const bx_norm_opts *opts);

/** Normalises each sample of x [N, C, ...] over each of `groups` runs of channels. Parameters are [C]. */
BX_API bx_tensor *bx_group_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, int64_t groups,
                                const bx_norm_opts *opts);

/** Parameters have the sizes of the normalised axes, in order. */
BX_API bx_tensor *bx_layer_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, const bx_norm_opts *opts);

/** As bx_layer_norm, but it divides by the root mean square and subtracts no mean. */
BX_API bx_tensor *bx_rms_norm(bx_tensor *x, bx_tensor *weight, const bx_norm_opts *opts);

BX_END_DECLS

#endif
