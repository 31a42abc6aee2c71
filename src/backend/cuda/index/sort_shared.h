/* The parameters of sort.cu and top_k.cu. */
#ifndef BORAX_CUDA_INDEX_SORT_SHARED_H
#define BORAX_CUDA_INDEX_SORT_SHARED_H

/* The lines' arrays. */
enum {
    BXI_SORT_ELEMENTS,
    BXI_SORT_RESULT,
    BXI_SORT_TARGETS, /* a second result, when indices are sorted: the positions that they stand for */
    BXI_SORT_LABELS,  /* optional: the i64 to give instead of each position */
};

/* What a sort's result holds. */
typedef enum bxi_cuda_sort_kind {
    BXI_SORT_FOR_POSITIONS = 0,
    BXI_SORT_FOR_ELEMENTS,
    BXI_SORT_FOR_SCATTER, /* positions too, as BXI_KERNEL_SORT_INDICES gives them */
} bxi_cuda_sort_kind;

/* The lines' arrays in top_k.cu. */
enum {
    BXI_TOP_K_ELEMENTS,
    BXI_TOP_K_CHOSEN,
    BXI_TOP_K_POSITIONS, /* i64, of the chosen */
};

enum {
    BXI_SORT_DIGIT_BITS = 8,
    BXI_SORT_SUMMED_DIGITS = 8, /* by a block of sum_counts, whose other axis runs over slices of the tiles */
    BXI_SORT_SUMMED_SLICES = 128,
};

typedef struct bxi_cuda_sort_arguments {
    bxi_cuda_points lines;
    bxi_cuda_parts tiles;
    long long length, kept;  /* of a line of elements, and of one of results */
    long long size;          /* of the axis that indices point into */
    unsigned long long flip; /* the bits of a key to invert: for a descending sort, all */
    long long bits;          /* that a key has */
    long long lanes;         /* that share a line, in sort_in_warps */

    /* For a pass over long lines. */
    long long shift;                      /* of its digit */
    void *keys, *positions;               /* [lines][length], from the pass before */
    void *sorted_keys, *sorted_positions; /* likewise, for the next one */
    void *counts;                         /* [lines][tiles][digits] */
    void *totals;                         /* [lines][digits]. With these, sum_counts has run */
} bxi_cuda_sort_arguments;

typedef struct bxi_cuda_top_k_arguments {
    bxi_cuda_points lines;
    bxi_cuda_parts parts;
    long long length, k;
    long long strip_length;  /* of the piece of its block's part that a warp reads */
    unsigned long long flip; /* as in a sort */
    long long passes;        /* that earlier kernels have counted */
    void *counts;            /* [lines][passes][digits], zeroed */
    void *tallies;           /* [lines][strips] */
} bxi_cuda_top_k_arguments;

#endif
