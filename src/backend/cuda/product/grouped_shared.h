/* The parameters of grouped.cu. */
#ifndef BORAX_CUDA_PRODUCT_GROUPED_SHARED_H
#define BORAX_CUDA_PRODUCT_GROUPED_SHARED_H

enum {
    BXI_GROUPED_AXES = 3,
    BXI_GROUPED_MOST_TAPS = 32, /* a bit of a word for each */
    BXI_GROUPED_CHUNK = 8,      /* channels: a thread's load, and the columns of one product */
    BXI_GROUPED_ROWS = 16,      /* the pixels of one product */
    BXI_GROUPED_BLOCK = 128,
};

/*
 * One spatial axis. A target's position gives a first source position and, in a data gradient, a phase of the
 * stride. Tap i reads shifts[i] further on, and in a data gradient only for the targets of phases[i].
 */
typedef struct bxi_cuda_grouped_axis {
    bxi_cuda_axis targets, stride;
    long long sources, source_stride, pad;
    int shifts[BXI_GROUPED_MOST_TAPS], phases[BXI_GROUPED_MOST_TAPS];
} bxi_cuda_grouped_axis;

/* The images are dense and channels-last, and the weights [target channel][tap][source channel of the group].
 */
typedef struct bxi_cuda_grouped_arguments {
    const void *source, *weights, *bias;
    void *target;
    bxi_cuda_grouped_axis axes[BXI_GROUPED_AXES];
    bxi_cuda_axis slices, slices_per_group; /* of the target's channels; a warp takes one */
    long long tap_offsets[BXI_GROUPED_MOST_TAPS];
    long long pixels, source_image_stride, bias_stride;
    bxi_cuda_epilogue_arguments epilogue;
} bxi_cuda_grouped_arguments;

#endif
