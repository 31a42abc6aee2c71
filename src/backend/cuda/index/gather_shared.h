/* The parameters of gather.cu. */
#ifndef BORAX_CUDA_INDEX_GATHER_SHARED_H
#define BORAX_CUDA_INDEX_GATHER_SHARED_H

/* The points' arrays. */
enum {
    BXI_GATHER_SOURCE,
    BXI_GATHER_INDICES,
    BXI_GATHER_RESULT,
};

typedef struct bxi_cuda_gather_arguments {
    bxi_cuda_points points;
    bxi_cuda_bounds bounds;
} bxi_cuda_gather_arguments;

#endif
