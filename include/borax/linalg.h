/*
 * Dense linear algebra. A matrix is the last two axes, and any before them are a batch, which broadcasts
 * between two arguments. The work is done in f64, or else in f32, whatever the precision policy.
 *
 * A matrix that has no answer is BX_ERROR_NUMERIC, and the message gives its place in the batch. A GPU
 * reports that at the next wait. Where a function has several results, any of their pointers may be NULL,
 * and on failure the rest are error tensors.
 */
#ifndef BORAX_LINALG_H
#define BORAX_LINALG_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/* ---- Solving. `b` is [..., n, columns], or one vector [n], whose result has no axis of columns. ---- */

/**
 * x such that a x = b, by LU with partial pivoting. `a` counts as singular if a pivot is zero, or is no
 * larger than the rounding error of the terms that cancelled in it.
 */
BX_API bx_tensor *bx_solve(bx_tensor *a, bx_tensor *b);

/** Refuses what bx_solve does. Solving is faster and more exact than multiplying by this. */
BX_API bx_tensor *bx_inverse(bx_tensor *a);

typedef struct bx_solve_triangular_opts {
    size_t size;
    bool upper;         /**< read the upper triangle of `a`, rather than the lower */
    bool unit_diagonal; /**< take the diagonal as ones */
} bx_solve_triangular_opts;

/** x such that a x = b, for a triangular `a` with no zero on its diagonal. */
BX_API bx_tensor *bx_solve_triangular(bx_tensor *a, bx_tensor *b, const bx_solve_triangular_opts *opts);

/** x such that a x = b, where `factor` is bx_cholesky(a). */
BX_API bx_tensor *bx_cholesky_solve(bx_tensor *factor, bx_tensor *b);

/**
 * The x [..., n, columns] that minimises |a x - b|, for a [..., m, n] and b [..., m, columns]. If m < n it is
 * the shortest exact solution. `a` must have full rank: multiply by bx_pseudo_inverse if it may not.
 */
BX_API bx_tensor *bx_least_squares(bx_tensor *a, bx_tensor *b);

typedef struct bx_pseudo_inverse_opts {
    size_t size;
    /** Singular values up to this share of the largest count as zero; by default max(m, n) roundings. */
    bx_optional tolerance;
} bx_pseudo_inverse_opts;

/** Moore and Penrose's inverse [..., n, m] of a [..., m, n], of any rank. */
BX_API bx_tensor *bx_pseudo_inverse(bx_tensor *a, const bx_pseudo_inverse_opts *opts);

/* ---- Determinants, which have the batch's shape. A singular matrix is no error here. ---- */

BX_API bx_tensor *bx_det(bx_tensor *a);

/** The determinant's sign, which may be 0, and the logarithm of its size, which does not overflow. */
BX_API bx_status bx_log_det(bx_tensor *a, bx_tensor **sign, bx_tensor **logarithm);

/* ---- Factorisations ---- */

/**
 * The lower triangular l such that a = l l^T, for a symmetric, positive definite `a`. Only its lower triangle
 * is read, and its gradient is symmetric.
 */
BX_API bx_tensor *bx_cholesky(bx_tensor *a);

typedef struct bx_factor_opts {
    size_t size;
    bool complete; /**< give square orthogonal factors. One that this enlarges has no derivative */
} bx_factor_opts;

/**
 * a [..., m, n] = q r, where q [..., m, k] has orthonormal columns, r [..., k, n] is upper triangular, and k
 * is min(m, n), or m if complete. Derivatives need the first min(m, n) columns to be independent.
 */
BX_API bx_status bx_qr(bx_tensor *a, bx_tensor **q, bx_tensor **r, const bx_factor_opts *opts);

/**
 * a [..., m, n] = u diag(values) vt, with u [..., m, k], descending values [..., k] and vt [..., k, n], where
 * k is min(m, n). It is faster without `u` and `vt`. Vectors' signs and derivatives are as in bx_eigh.
 */
BX_API bx_status bx_svd(bx_tensor *a, bx_tensor **u, bx_tensor **values, bx_tensor **vt,
                        const bx_factor_opts *opts);

/**
 * A symmetric matrix's ascending eigenvalues [..., n], and its eigenvectors as the columns of [..., n, n].
 * Only the lower triangle is read, and the gradient is symmetric. It is faster without `vectors`.
 *
 * Every device gives a vector the same sign: its first element within a tenth of the largest in size is
 * positive. The vectors have no finite derivative where two values are equal.
 */
BX_API bx_status bx_eigh(bx_tensor *a, bx_tensor **values, bx_tensor **vectors);

/* ---- Diagonals, of any dtype. `offset` 0 is the main one, and 1 is above it. ---- */

/** A diagonal of each matrix, as a view [..., length]. */
BX_API bx_tensor *bx_diagonal(bx_tensor *a, int64_t offset);

/** Square matrices with the vectors x [..., length] on a diagonal, and zeros elsewhere. */
BX_API bx_tensor *bx_diag(bx_tensor *x, int64_t offset);

BX_END_DECLS

#endif
