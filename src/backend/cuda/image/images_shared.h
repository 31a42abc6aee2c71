/* The parameters of the kernels over images. */
#ifndef BORAX_CUDA_IMAGE_IMAGES_SHARED_H
#define BORAX_CUDA_IMAGE_IMAGES_SHARED_H

enum {
    BXI_CUDA_IMAGE_RANK = 5,   /* batch, channels and three spatial axes, of which unused ones come first */
    BXI_CUDA_MARK_PERIOD = 16, /* along each of two axes, after which the marks of pool.cu repeat */
};

typedef struct bxi_cuda_images {
    void *data;
    long long sizes[BXI_CUDA_IMAGE_RANK], strides[BXI_CUDA_IMAGE_RANK];
} bxi_cuda_images;

/* Numbers the cells of a batch of images. */
typedef struct bxi_cuda_cells {
    long long count;
    bxi_cuda_axis axes[BXI_CUDA_IMAGE_RANK];
} bxi_cuda_cells;

/* One axis of a window. */
typedef struct bxi_cuda_window {
    long long size, stride, dilation, pad_lo, pad_hi;
} bxi_cuda_window;

typedef struct bxi_cuda_pool_arguments {
    bxi_cuda_cells cells;
    bxi_cuda_images x, y, positions;
    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    bxi_cuda_axis inputs[BXI_CUDA_IMAGE_RANK], outputs[BXI_CUDA_IMAGE_RANK]; /* for adaptive windows */
    int counts_padding, divides;
} bxi_cuda_pool_arguments;

/* Output o samples the input at (o + centre) * step - centre, counted from the centre of its first cell. */
typedef struct bxi_cuda_sampling {
    double step, centre, inverse_step;
    double stretch; /* of the filter */
} bxi_cuda_sampling;

typedef struct bxi_cuda_resize_arguments {
    bxi_cuda_cells cells;
    bxi_cuda_images x, y;
    bxi_cuda_sampling axes[BXI_CUDA_IMAGE_RANK];
    long long rows; /* per thread, when interpolating */
} bxi_cuda_resize_arguments;

#endif
