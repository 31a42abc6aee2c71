/* The parameters of small_matrices.cu, small_spectra.cu and columns.cu. */
#ifndef BORAX_CUDA_LINALG_LINALG_SHARED_H
#define BORAX_CUDA_LINALG_LINALG_SHARED_H

typedef struct bxi_cuda_matrices {
    const void *data;
    long long next, row, column; /* strides: to the next matrix, down and across */
} bxi_cuda_matrices;

/* What a solve does with one triangle. */
typedef enum bxi_cuda_triangle {
    BXI_TRIANGLE_UNUSED = 0,
    BXI_TRIANGLE_UNIT,
    BXI_TRIANGLE_GENERAL,
} bxi_cuda_triangle;

enum {
    BXI_SMALL_MATRIX_VECTORS = 6 /* of n + 1 elements each, after a team's matrices in shared memory */
};

typedef struct bxi_cuda_linalg_arguments {
    bxi_cuda_matrices a, b, order; /* in an LU solve, `a` is the factors, transposed if need be */
    void *out[3];
    long long count;
    int m, n;
    int columns, tile, tiles; /* of `b`: in all, and for one team, and the teams that a matrix needs */
    int team_elements;        /* of shared memory */
    int lower, upper;         /* bxi_cuda_triangle */
    int transposed;
    int refuses_singular;
    double noise_share, leading_share;
    bxi_cuda_bounds flaw, unconverged;
    /* For the work around cuSOLVER's. */
    void *matrices, *pointers;
    const int *info, *pivots;
} bxi_cuda_linalg_arguments;

#endif
