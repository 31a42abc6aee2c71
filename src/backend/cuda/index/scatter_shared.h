/* The parameters of scatter.cu. */
#ifndef BORAX_CUDA_INDEX_SCATTER_SHARED_H
#define BORAX_CUDA_INDEX_SCATTER_SHARED_H

/* The points' arrays. The first seven are the launch's inputs, in the order of bxi_scatter_input. */
enum {
    BXI_PUT_BASE,
    BXI_PUT_INDICES,
    BXI_PUT_UPDATES,
    BXI_PUT_TARGETS,
    BXI_PUT_ORDER,
    BXI_PUT_SOURCES,
    BXI_PUT_WEIGHTS,
    BXI_PUT_RESULT,
    BXI_PUT_STARTS,     /* the first rank of each target, and then the first of a bad index */
    BXI_PUT_CLAIMS,     /* for each target, one more than the j of its last update, or zero */
    BXI_PUT_PARTIALS,   /* the blocks of each level, one level after another */
    BXI_PUT_COORDINATE, /* no memory: its offset is a point's position along the axis */
};

enum {
    BXI_PUT_BLOCK_BITS = 5 /* a block of each level covers 32 of the level below */
};

typedef struct bxi_cuda_scatter_arguments {
    bxi_cuda_points points;
    bxi_cuda_bounds bounds, source_bounds;
    long long length;                              /* of a line of indices */
    long long has_long_indices;                    /* i64 rather than i32 */
    long long base_gap, updates_gap, partials_gap; /* the strides between the elements of a point */
    long long levels;                              /* of blocks, that are ready to be read */
} bxi_cuda_scatter_arguments;

#endif
