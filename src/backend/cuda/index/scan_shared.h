/* The parameters of scan.cu. */
#ifndef BORAX_CUDA_INDEX_SCAN_SHARED_H
#define BORAX_CUDA_INDEX_SCAN_SHARED_H

/* The lines' arrays. */
enum {
    BXI_SCAN_SOURCE,
    BXI_SCAN_RESULT,
};

enum {
    BXI_SCAN_STRIP_STEPS = 4, /* that a thread of scan_strips loads at once */
    BXI_SCAN_TREE_BITS = 5,   /* a node of the tree of totals has a child for each lane of a warp */
};

typedef struct bxi_cuda_strip_scan_arguments {
    bxi_cuda_points lines;
    bxi_cuda_axis line_count;
    long long length, strips, strip_length;
    void *totals; /* [lines][strips] */
} bxi_cuda_strip_scan_arguments;

typedef struct bxi_cuda_tile_scan_arguments {
    bxi_cuda_points lines;
    bxi_cuda_parts tiles;
    long long length;
    long long levels, nodes;                      /* of each line's tree, without its root */
    long long level_starts[BXI_CUDA_BLOCK_WARPS]; /* among those nodes, the tiles' own first */
    void *tree;                                   /* [lines][nodes], zeroed */
} bxi_cuda_tile_scan_arguments;

#endif
