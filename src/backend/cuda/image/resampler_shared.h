/* The parameters of the kernel that resamples staged images. */
#ifndef BORAX_CUDA_IMAGE_RESAMPLER_SHARED_H
#define BORAX_CUDA_IMAGE_RESAMPLER_SHARED_H

/* One image's pass along one axis. */
typedef struct bxi_cuda_resampling_pass {
    const unsigned char *source;
    long long row_step, column_step; /* in bytes, and negative where the source is stored mirrored */
    unsigned char *target;           /* dense */
    int height, width;               /* the target's */
    int goes_down;
    /* Tables as in core/staged_images.h. The other axis's is for the second pass, which writes the padding.
     */
    const int *table, *other_table;
    unsigned char padding[3];
} bxi_cuda_resampling_pass;

typedef struct bxi_cuda_resampling_arguments {
    const bxi_cuda_resampling_pass *passes;
    int blocks_per_image;
} bxi_cuda_resampling_arguments;

#endif
