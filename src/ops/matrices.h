/* What the ops of linear algebra share. */
#ifndef BORAX_OPS_MATRICES_H
#define BORAX_OPS_MATRICES_H

#include "core/linalg.h"
#include "ops/rules.h"

#include <borax/linalg.h>
#include <borax/matmul.h>

/* A public function's work, between bxi_begin_algebra and one of the two that end it. */
typedef struct bxi_algebra {
    bx_scope scope;
    bx_precision precision; /* to restore: mixed precision is off meanwhile */
    bx_dtype dtype;         /* of the results */
    bx_tensor *a, *b;       /* as f32 or f64. `b` has an axis of columns, and `a`'s rows */
    bool is_vector;         /* `b` was one */
} bxi_algebra;

typedef enum bxi_algebra_needs {
    BXI_NEEDS_SQUARE = 1 << 0,
    BXI_NEEDS_B = 1 << 1,
} bxi_algebra_needs;

/* False on failure, after which the work must still be ended. */
bool bxi_begin_algebra(bxi_algebra *work, const char *name, bx_tensor *a, bx_tensor *b, unsigned needs);
bx_tensor *bxi_end_algebra(bxi_algebra *work, bx_tensor *result);

/* Gives each result to its place, where that is not NULL. */
bx_status bxi_end_algebra_with(bxi_algebra *work, bx_tensor **results, bx_tensor **const *places,
                               size_t count);

/* x such that a x = b, for matrices of one dtype whose batches broadcast. */
bx_tensor *bxi_solve_triangular(bx_tensor *a, bx_tensor *b, bool upper);

static inline bx_tensor *bxi_transposed(bx_tensor *x) {
    return bx_transpose(x, -2, -1);
}

/* The mean of a matrix and its transpose. */
static inline bx_tensor *bxi_symmetric_part(bx_tensor *x) {
    return bx_mul_scalar(bx_add(x, bxi_transposed(x)), 0.5);
}

/* Bools [n, n], true on the diagonal, for matrices [..., n, n]. */
bx_tensor *bxi_diagonal_mask(const bx_tensor *like);

/* Orthonormal columns [..., m, n] followed by m - n more. Those have no derivative. */
bx_tensor *bxi_complete_basis(bx_tensor *columns);

#define BXI_MATRIX_OP .attrs_size = sizeof(bxi_linalg_attrs)

#endif
