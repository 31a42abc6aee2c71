/* The parameters of plain_conv.cu. */
#ifndef BORAX_CUDA_PRODUCT_PLAIN_CONV_SHARED_H
#define BORAX_CUDA_PRODUCT_PLAIN_CONV_SHARED_H

typedef enum bxi_cuda_conv_pass {
    BXI_PASS_FORWARD,
    BXI_PASS_DATA_GRAD,
    BXI_PASS_WEIGHT_GRAD,
} bxi_cuda_conv_pass;

typedef struct bxi_cuda_conv_arguments {
    bxi_cuda_cells cells, terms; /* of the output, and of the sum that gives each */
    bxi_cuda_images x, w, y;     /* or their gradients */
    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    const void *bias;
    long long bias_stride, filters_per_group;
    bxi_cuda_epilogue_arguments epilogue;
    bxi_cuda_samples samples;
} bxi_cuda_conv_arguments;

#endif
