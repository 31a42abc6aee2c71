/* The parameters of depthwise.cu. */
#ifndef BORAX_CUDA_PRODUCT_DEPTHWISE_SHARED_H
#define BORAX_CUDA_PRODUCT_DEPTHWISE_SHARED_H

enum {
    BXI_CUDA_DEPTHWISE_BLOCK = 128,
    BXI_CUDA_DEPTHWISE_BLOCKS = 3, /* per multiprocessor, at least */
};

/* One axis of a depthwise convolution; see depthwise.cu. */
typedef struct bxi_cuda_slide {
    bxi_cuda_axis phases; /* as many as the dilation: cells that far apart share windows */
    bxi_cuda_axis tiles;  /* per phase */
    long long steps;      /* per tile */
    long long source_origin, source_size, source_stride;
    long long target_origin, target_size, target_stride;
} bxi_cuda_slide;

typedef struct bxi_cuda_depthwise_arguments {
    long long threads;
    bxi_cuda_axis packs, weight_packs; /* of channels, and of all the weights */
    bxi_cuda_slide down, across;
    long long images, images_at_once, source_image_stride, target_image_stride, bias_stride;
    void *source, *target, *weights;
    const void *bias;
    bxi_cuda_epilogue_arguments epilogue;
} bxi_cuda_depthwise_arguments;

#endif
