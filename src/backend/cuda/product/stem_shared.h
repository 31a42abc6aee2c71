/* The parameters of stem.cu. */
#ifndef BORAX_CUDA_PRODUCT_STEM_SHARED_H
#define BORAX_CUDA_PRODUCT_STEM_SHARED_H

/* A warp of stem.cu makes tiles of this many rows, columns and filters. */
enum {
    BXI_CUDA_STEM_ROWS = 4,
    BXI_CUDA_STEM_COLUMNS = 16,
    BXI_CUDA_STEM_FILTERS = 32,
    BXI_CUDA_STEM_BLOCK = 128,
};

typedef struct bxi_cuda_stem_arguments {
    bxi_cuda_images x, w, y;
    bxi_cuda_axis filter_groups, tiles_down, tiles_across;
    long long tiles, tiles_at_once; /* of one group of filters */
    long long pad_top, pad_left, bias_stride;
    const void *bias;
    bxi_cuda_epilogue_arguments epilogue;
} bxi_cuda_stem_arguments;

#endif
