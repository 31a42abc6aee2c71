/*
 * Convolution in one to three dimensions, which mixed precision lowers. The result is channels-last if `x` or
 * the weight is.
 */
#ifndef BORAX_CONV_H
#define BORAX_CONV_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

#define BX_MAX_SPATIAL_RANK 3

/** Padding that is worked out from the sizes. It excludes explicit padding. */
typedef enum bx_same {
    BX_SAME_OFF = 0,
    BX_SAME_UPPER = 1, /**< out = ceil(in / stride), with any odd cell high, as in TensorFlow */
    BX_SAME_LOWER = 2, /**< likewise, with the odd cell low, as ONNX's SAME_LOWER */
    BX_SAME_FLUX = 3,  /**< (window - 1) * dilation in all, whatever the stride, with the odd cell low */
} bx_same;

/**
 * Arrays have an entry per spatial axis: `.stride = {2, 2}` for an image. One entry never stands for all, so
 * `.pad = {1}` pads the height alone, and a stride or dilation that is set for only some axes is refused.
 */
typedef struct bx_conv_opts {
    size_t size;
    int64_t stride[BX_MAX_SPATIAL_RANK];   /**< 1 by default */
    int64_t dilation[BX_MAX_SPATIAL_RANK]; /**< 1 by default */
    int64_t pad[BX_MAX_SPATIAL_RANK];      /**< zeros on both sides */
    int64_t pad_lo[BX_MAX_SPATIAL_RANK];   /**< more zeros before the first cell; no padded copy is made */
    int64_t pad_hi[BX_MAX_SPATIAL_RANK];   /**< more zeros after the last */
    /** Transposed only: extra cells at the high end of the result; less than the stride or the dilation. */
    int64_t output_pad[BX_MAX_SPATIAL_RANK];
    int64_t groups; /**< 1 by default; the channel count makes it depthwise */
    bx_same same;
    bool flip; /**< true convolution, as Flux's Conv, rather than cross-correlation */
} bx_conv_opts;

/** x [N, C, in...], weight [O, C / groups, window...] and bias [O], which may be NULL, give [N, O, out...].
 */
BX_API bx_tensor *bx_conv(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, const bx_conv_opts *opts);

/**
 * The transpose of bx_conv: x [N, C, in...], weight [C, O / groups, window...], bias [O] or NULL. Padding
 * crops the result. Upper and lower "same" padding give out = in * stride.
 */
BX_API bx_tensor *bx_conv_transpose(bx_tensor *x, bx_tensor *weight, bx_tensor *bias,
                                    const bx_conv_opts *opts);

BX_END_DECLS

#endif
