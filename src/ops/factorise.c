/* Cholesky's and the QR factorisation, and least squares. */
#include "ops/matrices.h"

#include <borax/pad.h>

#define T bxi_transposed

/* x times the inverse of a triangular matrix. */
static bx_tensor *divide_on_right(bx_tensor *x, bx_tensor *triangle, bool upper) {
    return T(bxi_solve_triangular(T(triangle), T(x), !upper));
}

/* ---- Cholesky ---- */

static bx_status infer_cholesky(const bxi_call *call, bxi_array *out) {
    const bx_tensor *a = call->in[0];
    *out = bxi_matrices_like(a->array, a->array->dtype, bx_dim(a, -1), bx_dim(a, -1));
    return BX_OK;
}

/* The lower triangle with half of the diagonal: the l for which l + l^T is a symmetric x. */
static bx_tensor *lower_half(bx_tensor *x) {
    return bx_where(bxi_diagonal_mask(x), bx_mul_scalar(x, 0.5), bx_tril(x, 0));
}

static void cholesky_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)needed;
    bx_tensor *l = call->out[0], *inner = lower_half(bx_matmul(T(l), bx_tril(grad_out[0], 0)));
    grad_in[0] = bxi_symmetric_part(divide_on_right(bxi_solve_triangular(T(l), inner, true), l, false));
}

static void cholesky_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor *l = call->out[0], *half = bxi_solve_triangular(l, bxi_symmetric_part(tangent_in[0]), false);
    tangent_out[0] = bx_matmul(l, lower_half(divide_on_right(half, T(l), true)));
}

static const bxi_op op_cholesky = {
    .name = "cholesky",
    BXI_MATRIX_OP,
    .infer = infer_cholesky,
    .kernel = BXI_KERNEL_CHOLESKY,
    .vjp = cholesky_vjp,
    .reads = {BXI_OUT(0)},
    .jvp = cholesky_jvp,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_cholesky(bx_tensor *a) {
    bxi_algebra work;
    bool is_valid = bxi_begin_algebra(&work, "cholesky", a, NULL, BXI_NEEDS_SQUARE);
    return bxi_end_algebra(&work, is_valid ? bxi_apply(&op_cholesky, &(bxi_linalg_attrs){0}, BX_LIST(work.a))
                                           : NULL);
}

/* ---- QR, of matrices that are not wide ---- */

static bx_status infer_qr(const bxi_call *call, bxi_array *out) {
    const bx_tensor *a = call->in[0];
    out[BXI_QR_Q] = bxi_matrices_like(a->array, a->array->dtype, bx_dim(a, -2), bx_dim(a, -1));
    out[BXI_QR_R] = bxi_matrices_like(a->array, a->array->dtype, bx_dim(a, -1), bx_dim(a, -1));
    return BX_OK;
}

static void qr_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                   bx_tensor **grad_in) {
    (void)needed;
    bx_tensor *q = call->out[BXI_QR_Q], *r = call->out[BXI_QR_R], *by_q = grad_out[BXI_QR_Q],
              *by_r = grad_out[BXI_QR_R];
    bx_tensor *inner =
        bxi_add_terms(by_r ? bx_matmul(r, T(by_r)) : NULL, by_q ? bx_neg(bx_matmul(T(by_q), q)) : NULL);
    bx_tensor *mirrored = bx_add(bx_tril(inner, 0), T(bx_tril(inner, -1)));
    grad_in[0] = divide_on_right(bxi_add_terms(by_q, bx_matmul(q, mirrored)), T(r), false);
}

/* q^T da r^-1 is the sum of a skew matrix, which turns q, and an upper triangle, which changes r. */
static void qr_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor *q = call->out[BXI_QR_Q], *r = call->out[BXI_QR_R];
    bx_tensor *divided = divide_on_right(tangent_in[0], r, true), *inner = bx_matmul(T(q), divided);
    bx_tensor *upper = bx_add(bx_triu(inner, 0), T(bx_tril(inner, -1)));
    tangent_out[BXI_QR_Q] = bx_sub(divided, bx_matmul(q, upper));
    tangent_out[BXI_QR_R] = bx_matmul(upper, r);
}

static const bxi_op op_qr = {
    .name = "qr",
    BXI_MATRIX_OP,
    .infer = infer_qr,
    .kernel = BXI_KERNEL_QR,
    .vjp = qr_vjp,
    .reads = {BXI_OUT(BXI_QR_Q) | BXI_OUT(BXI_QR_R)},
    .jvp = qr_jvp,
    .vmap = bxi_vmap_unchanged,
};

typedef struct qr {
    bx_tensor *q, *r;
} qr;

static qr factorise_tall(bx_tensor *a, bool refuses_singular) {
    bx_tensor *out[2];
    bxi_dispatch(&op_qr, &(bxi_linalg_attrs){.refuses_singular = refuses_singular}, NULL, BX_LIST(a), out, 2);
    return (qr){.q = out[BXI_QR_Q], .r = out[BXI_QR_R]};
}

/* Columns of zeros need no reflection, so their columns of q are what the others leave. */
static void compose_complement(const bxi_call *call) {
    int64_t rows = bx_dim(call->in[0], -2), columns = bx_dim(call->in[0], -1);
    bx_tensor *square = bx_pad(call->in[0], BX_SHAPE(0), BX_SHAPE(rows - columns), NULL);
    call->out[0] = bx_slice(factorise_tall(square, false).q, -1, columns, rows, 1);
}

static void refuse_derivative(void) {
    bxi_raise(BX_ERROR_TRANSFORM,
              "the vectors that `complete` adds are arbitrary, and have no derivative: leave that "
              "option out, or pass the factor through bx_stop_gradient");
}

static void complement_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                           bx_tensor **grad_in) {
    (void)call, (void)grad_out, (void)needed, (void)grad_in;
    refuse_derivative();
}

static void complement_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    (void)call, (void)tangent_in, (void)tangent_out;
    refuse_derivative();
}

static const bxi_op op_complement = {
    .name = "complement", .compose = compose_complement, .vjp = complement_vjp, .jvp = complement_jvp};

bx_tensor *bxi_complete_basis(bx_tensor *columns) {
    if (bx_dim(columns, -2) == bx_dim(columns, -1)) return columns;
    return bx_concat(BX_LIST(columns, bxi_apply(&op_complement, NULL, BX_LIST(columns))), -1);
}

static qr factorise_any(bx_tensor *a, bool is_complete) {
    int64_t rows = bx_dim(a, -2), columns = bx_dim(a, -1);
    qr result = factorise_tall(rows < columns ? bx_slice(a, -1, 0, rows, 1) : a, false);
    if (rows < columns)
        result.r =
            bx_concat(BX_LIST(result.r, bx_matmul(T(result.q), bx_slice(a, -1, rows, columns, 1))), -1);
    if (rows <= columns || !is_complete) return result;
    return (qr){.q = bxi_complete_basis(result.q),
                .r = bx_pad(result.r, BX_SHAPE(0, 0), BX_SHAPE(rows - columns, 0), NULL)};
}

bx_status bx_qr(bx_tensor *a, bx_tensor **q, bx_tensor **r, const bx_factor_opts *opts) {
    bxi_algebra work;
    bx_factor_opts options;
    qr result = {NULL};
    if (bxi_begin_algebra(&work, "qr", a, NULL, 0) && !BXI_READ_OPTIONS(options, opts))
        result = factorise_any(work.a, options.complete);
    return bxi_end_algebra_with(&work, (bx_tensor *[]){result.q, result.r}, (bx_tensor * *[]){q, r}, 2);
}

bx_tensor *bx_least_squares(bx_tensor *a, bx_tensor *b) {
    bxi_algebra work;
    if (!bxi_begin_algebra(&work, "least_squares", a, b, BXI_NEEDS_B)) return bxi_end_algebra(&work, NULL);
    bool is_wide = bx_dim(a, -2) < bx_dim(a, -1);
    qr factors = factorise_tall(is_wide ? T(work.a) : work.a, true);
    return bxi_end_algebra(&work,
                           is_wide ? bx_matmul(factors.q, bxi_solve_triangular(T(factors.r), work.b, false))
                                   : bxi_solve_triangular(factors.r, bx_matmul(T(factors.q), work.b), true));
}
