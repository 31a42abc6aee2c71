/* The parameters of lookup.cu. */
#ifndef BORAX_CUDA_INDEX_LOOKUP_SHARED_H
#define BORAX_CUDA_INDEX_LOOKUP_SHARED_H

/* The points' arrays. */
enum {
    BXI_LOOKUP_LINES,  /* that are searched, or written to */
    BXI_LOOKUP_PLACES, /* in those lines */
    BXI_LOOKUP_VALUES,
};

typedef struct bxi_cuda_lookup_arguments {
    bxi_cuda_points points;
    bxi_cuda_bounds bounds;
} bxi_cuda_lookup_arguments;

#endif
