/* How the kernels that work along one axis find their elements. */
#ifndef BORAX_CUDA_INDEX_WALK_SHARED_H
#define BORAX_CUDA_INDEX_WALK_SHARED_H

enum {
    BXI_CUDA_POINT_ARRAYS = 12,
    BXI_CUDA_BLOCK_WARPS = BXI_CUDA_BLOCK / BXI_CUDA_WARP,
};

typedef struct bxi_cuda_operand {
    void *data;
    long long strides[BXI_CUDA_RANK];
    long long step; /* along the working axis */
} bxi_cuda_operand;

/* Numbers the points of several arrays of one shape. Axis 0 varies fastest. */
typedef struct bxi_cuda_points {
    long long count, rank;
    bxi_cuda_axis axes[BXI_CUDA_RANK];
    bxi_cuda_operand arrays[BXI_CUDA_POINT_ARRAYS];
} bxi_cuda_points;

/* Cuts each line into parts, one for each block. */
typedef struct bxi_cuda_parts {
    bxi_cuda_axis lines, per_line;
    long long interleaved; /* neighbouring lines share cache lines, so neighbouring blocks take them */
} bxi_cuda_parts;

#endif
