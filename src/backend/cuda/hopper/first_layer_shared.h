/* What the kernel for a first layer on Hopper's tensor cores is told. It comes after product_shared.h. */
#ifndef BORAX_CUDA_HOPPER_FIRST_LAYER_SHARED_H
#define BORAX_CUDA_HOPPER_FIRST_LAYER_SHARED_H

typedef struct bxi_first_layer_arguments {
    const void *x, *w;
    long long x_strides[4], w_strides[4]; /* by image or filter, channel, row and column */
    int height, width, pad_top, pad_left; /* of x */
    int sums_down, sums_across;           /* the convolution's size, before any pooling */
    int pool_pad_top, pool_pad_left;
    /* A line is one segment of a row of the result. Lines are numbered by row, then by segment and image. */
    bxi_cuda_axis filter_groups, rows, segments;
    int columns, segment_columns, lines, workers;
    bxi_tile_arguments common; /* of which it reads what is not about tiles or factors */
} bxi_first_layer_arguments;

#endif
