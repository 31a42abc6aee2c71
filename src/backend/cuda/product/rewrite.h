/* Rewrites: steps that turn a product into one that runs faster, before any method sees it. */
#ifndef BORAX_CUDA_PRODUCT_REWRITE_H
#define BORAX_CUDA_PRODUCT_REWRITE_H

#include "backend/cuda/product/method.h"

typedef struct bxi_cuda_rewrite {
    bool keeps_joins; /* others leave alone a product that has any */
    bool (*applies)(const bxi_gpu *gpu, const bxi_product *product);
    /* Changes the product, and may run kernels that rearrange its factors. */
    bx_status (*apply)(bxi_launcher *launcher, bxi_product *product);
    /* If that gave the result other memory, fills in the original's from it. */
    bx_status (*deliver)(bxi_launcher *launcher, const bxi_product *original, const bxi_product *rewritten);
} bxi_cuda_rewrite;

extern const bxi_cuda_rewrite bxi_cuda_fold_channels, bxi_cuda_conv_as_matmul, bxi_cuda_one_batch_axis;

static inline bool bxi_cuda_moves_result(const bxi_product *original, const bxi_product *rewritten) {
    return original->arrays[BXI_ROLE_RESULT].storage != rewritten->arrays[BXI_ROLE_RESULT].storage;
}

#endif
