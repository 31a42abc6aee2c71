/* What the ways of running a convolution share. */
#ifndef BORAX_CUDA_PRODUCT_CONV_H
#define BORAX_CUDA_PRODUCT_CONV_H

#include "backend/cuda/jit/launcher.h"
#include "core/epilogue.h"

typedef enum bxi_conv_operand {
    BXI_CONV_X = 0, /* or its gradient, as with the next two */
    BXI_CONV_W,
    BXI_CONV_Y,
    BXI_CONV_BIAS,
    BXI_CONV_RESIDUAL,
    BXI_CONV_OPERANDS
} bxi_conv_operand;

/* A launch's arrays by bxi_conv_operand; absent ones have no storage. */
typedef struct bxi_conv_operands {
    bxi_array arrays[BXI_CONV_OPERANDS];
    bxi_conv_operand result;
} bxi_conv_operands;

bxi_conv_operands bxi_conv_operands_of(const bxi_launch *launch);

/* Makes the first `count` operands dense in one layout, and aligned. Unstaging delivers the result. */
bx_status bxi_conv_stage(bxi_launcher *launcher, bxi_conv_operands *operands, int count, bx_layout layout);
bx_status bxi_conv_unstage(bxi_launcher *launcher, const bxi_conv_operands *operands,
                           const bxi_launch *launch);

/* What is left of the epilogue for a kernel that adds the bias and, if it `rectifies`, applies relu. */
bxi_epilogue_parts bxi_conv_after_bias_and_relu(const bxi_launch *launch, bool *rectifies);

/* Other forms of a convolution, each for the launches that its test accepts. */
bool bxi_cuda_conv_folds(const bxi_launch *launch);
bool bxi_cuda_conv_is_matmul(const bxi_launch *launch);
bool bxi_cuda_conv_is_depthwise(const bxi_launch *launch);
bool bxi_cuda_conv_is_stem(const bxi_gpu *gpu, const bxi_launch *launch);
bxi_cuda_kernel_function bxi_cuda_conv_stem, bxi_cuda_conv_folded, bxi_cuda_conv_as_matmul,
    bxi_cuda_conv_depthwise;

#endif
