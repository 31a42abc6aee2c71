/* The parameters of byte_products.cu. */
#ifndef BORAX_CUDA_PRODUCT_BYTE_PRODUCTS_SHARED_H
#define BORAX_CUDA_PRODUCT_BYTE_PRODUCTS_SHARED_H

enum {
    BXI_BYTE_AXES = 3,
    /* A block's tile of the result, and the terms that it takes at a time. */
    BXI_BYTE_TILE_ROWS = 128,
    BXI_BYTE_TILE_COLUMNS = 64,
    BXI_BYTE_TILE_TERMS = 64,
};

typedef struct bxi_cuda_byte_axis {
    long long inputs, outputs, taps, stride, dilation, pad;
} bxi_cuda_byte_axis;

/*
 * x is [matrix, pixel, channel], w is [matrix, filter, tap, channel of the group], and y is [matrix, window,
 * filter]. A matmul's rows are the pixels of one image, and only a matmul has several matrices.
 */
typedef struct bxi_cuda_byte_arguments {
    const void *x, *w;
    const int *bias;
    void *y;
    bxi_cuda_byte_axis axes[BXI_BYTE_AXES];
    long long matrices, windows, groups;
    long long channels, filters, terms; /* of one group */
    unsigned padding;                   /* in each of its bytes */
} bxi_cuda_byte_arguments;

#endif
