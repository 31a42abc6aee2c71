/* The parameters of fold.cu. */
#ifndef BORAX_CUDA_PRODUCT_FOLD_SHARED_H
#define BORAX_CUDA_PRODUCT_FOLD_SHARED_H

typedef struct bxi_cuda_fold_arguments {
    bxi_cuda_cells cells;
    bxi_cuda_images plain, folded;
    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    /* What makes up a folded channel: the plain channels, and the cells along each axis. */
    bxi_cuda_axis factors[BXI_CUDA_IMAGE_RANK];
} bxi_cuda_fold_arguments;

#endif
