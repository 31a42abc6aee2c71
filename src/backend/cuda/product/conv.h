/* What the ways of running a convolution share. */
#ifndef BORAX_CUDA_PRODUCT_CONV_H
#define BORAX_CUDA_PRODUCT_CONV_H

#include "backend/cuda/product/method.h"

/* Whether its multiplications take less time than a call of a library would. */
bool bxi_cuda_conv_is_tiny(const bxi_product *conv);

/*
 * Whether it, or its data gradient, is a plain product for each of several pixels: one tap, stride and group,
 * no padding, and too many channels to be folded.
 */
bool bxi_cuda_conv_is_pointwise(const bxi_product *conv);

/* Whether it is a first layer that stem.c runs as it is, so that folding its channels would be wasted. */
bool bxi_cuda_conv_is_stem(const bxi_gpu *gpu, const bxi_product *conv);

/* Likewise for the gradient of such a layer's weights, which a Hopper GPU has a kernel for. */
bool bxi_cuda_conv_is_stem_gradient(const bxi_gpu *gpu, const bxi_product *conv);

/* Makes an array dense in the layout, and aligned: a copy of an input, or fresh memory for the result. */
bx_status bxi_cuda_stage(bxi_launcher *launcher, bxi_product *conv, bxi_role role, bx_layout layout);

/* Likewise for the factors and the result. */
bx_status bxi_cuda_stage_all(bxi_launcher *launcher, bxi_product *conv, bx_layout layout);

/* Copies the staged result to the original's, unless they are one. */
bx_status bxi_cuda_unstage(bxi_launcher *launcher, const bxi_product *original, const bxi_product *staged);

#endif
