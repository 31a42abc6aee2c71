/* The parameters of axis.cu. */
#ifndef BORAX_CUDA_INDEX_AXIS_SHARED_H
#define BORAX_CUDA_INDEX_AXIS_SHARED_H

enum {
    BXI_CUDA_SORT_TILE = 1024,
    BXI_CUDA_POINT_ARRAYS = 5,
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

typedef struct bxi_cuda_index_arguments {
    bxi_cuda_points points;
    bxi_cuda_bounds bounds;
    long long length; /* of the indices, along the axis */
} bxi_cuda_index_arguments;

typedef struct bxi_cuda_scan_arguments {
    bxi_cuda_points lines;
    long long length, segments, segment_length;
    void *totals; /* [lines][segments] */
} bxi_cuda_scan_arguments;

typedef struct bxi_cuda_sort_arguments {
    bxi_cuda_points lines;
    long long length;
    long long run;   /* the length of the sorted runs that the kernel makes, a power of two */
    long long wrap;  /* added to negative integers */
    void *from, *to; /* [lines][length] keys with positions. Without `to`, the output is written */
    long long descending;
} bxi_cuda_sort_arguments;

#endif
