/*
 * The kernels of dense linear algebra. Every array is [batch..., rows, columns], with one batch, and a matrix
 * has fewer than 2^31 elements. Outputs are dense, and store each matrix by columns. Below, m >= n.
 *
 *   CHOLESKY          a [n, n]                        -> l, with zeros above its diagonal
 *   TRIANGULAR_SOLVE  a [n, n], b [n, k]              -> x
 *   LU                a [n, n]                        -> both factors in one, i32 order [n, 1], sign [1, 1]
 *   LU_SOLVE          a, b [n, k], factors, order     -> x. It does not read `a`, which is there for rules
 *   QR                a [m, n]                        -> q [m, n], r [n, n]
 *   SVD               a [m, n]                        -> values [n, 1], and optionally v [n, n], u [m, n]
 *   EIGH              a [n, n]                        -> values [n, 1], and optionally v [n, n]
 *
 * Row i of the product of LU's factors is row order[i] of `a`, and the sign is that permutation's.
 */
#ifndef BORAX_CORE_LINALG_H
#define BORAX_CORE_LINALG_H

#include "core/kernel.h"

#include <float.h>
#include <math.h>

enum {
    BXI_MATRIX_A = 0,
    BXI_MATRIX_B,
    BXI_MATRIX_FACTORS,
    BXI_MATRIX_ORDER,
    BXI_MOST_MATRIX_INPUTS,

    BXI_LU_FACTORS = 0,
    BXI_LU_ORDER,
    BXI_LU_SIGN,

    BXI_QR_Q = 0,
    BXI_QR_R,

    BXI_SPECTRUM_VALUES = 0,
    BXI_SPECTRUM_V,
    BXI_SPECTRUM_U,
    BXI_MOST_MATRIX_OUTPUTS,
};

typedef struct bxi_linalg_attrs {
    bool upper, unit_diagonal; /* of a triangular solve */
    bool transposed;           /* an LU solve is with the transpose */
    /*
     * LU refuses a pivot that is at most bxi_noise_share of the sum of |l_kj u_jk|, and QR a diagonal element
     * that is at most that share of its column's length. Neither test depends on how columns are scaled.
     */
    bool refuses_singular;
} bxi_linalg_attrs;

static inline double bxi_rounding_of(bx_dtype dtype) {
    return dtype == BX_F64 ? DBL_EPSILON : FLT_EPSILON;
}

static inline double bxi_noise_share(bxi_kernel kernel, bx_dtype dtype, int64_t rows) {
    return bxi_rounding_of(dtype) * (kernel == BXI_KERNEL_QR ? 4 + sqrt((double)rows) : 1);
}

/* In a vector of v, the first element with this share of the largest size is positive. Exact ties are common.
 */
#define BXI_LEADING_SHARE 0.9

typedef enum bxi_flaw {
    BXI_NO_FLAW = 0,
    BXI_FLAW_INDEFINITE,
    BXI_FLAW_SINGULAR,
    BXI_FLAW_DEPENDENT,
    BXI_FLAW_NOT_FINITE,
    BXI_FLAW_UNCONVERGED,
} bxi_flaw;

/* Raises the error for one matrix of `count`. `where` follows the flaw's name, and may be "". */
bx_status bxi_refuse_matrix(bxi_flaw flaw, int64_t index, int64_t count, const char *where);

/* A dense array with no storage yet, as these kernels' outputs are, with the batch of `like`. */
bxi_array bxi_matrices_like(const bxi_array *like, bx_dtype dtype, int64_t rows, int64_t columns);

/* The shape [count, rows, columns]. */
bx_shape bxi_stack_of(const bxi_array *matrices);

#endif
