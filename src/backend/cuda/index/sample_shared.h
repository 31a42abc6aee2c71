/* The parameters of sample.cu. */
#ifndef BORAX_CUDA_INDEX_SAMPLE_SHARED_H
#define BORAX_CUDA_INDEX_SAMPLE_SHARED_H

/* A number for each point of each sample. */
typedef struct bxi_cuda_by_point {
    void *data;
    long long sample, point; /* strides */
} bxi_cuda_by_point;

typedef struct bxi_cuda_sample_arguments {
    bxi_cuda_images x, y; /* or their gradients */
    bxi_cuda_by_point coordinates[3], slopes[3];
    long long count;          /* of the points, cells or buckets that this kernel goes over */
    bxi_cuda_axis per_sample; /* how many of them each sample has */
    bxi_cuda_axis sizes[3];   /* of x's spatial axes */

    /* For x's gradient. These are row-major, with a line for each sample. */
    long long buckets;
    void *keys, *sorted_keys, *order; /* by point, and then by rank. No order means the points are sorted */
    void *starts;                     /* the first rank of each bucket, and the end of the last */
} bxi_cuda_sample_arguments;

#endif
