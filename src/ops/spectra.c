/* Eigenvalues of symmetric matrices, singular values, and the pseudo-inverse. */
#include "ops/matrices.h"

#include <borax/reduce.h>

#define T bxi_transposed

enum {
    VALUES = BXI_SPECTRUM_VALUES,
    V = BXI_SPECTRUM_V,
    U = BXI_SPECTRUM_U
};

static bx_status infer_spectrum(const bxi_call *call, bxi_array *out) {
    const bxi_array *a = call->in[0]->array;
    int64_t rows = bx_dim(call->in[0], -2), columns = bx_dim(call->in[0], -1);
    out[VALUES] = bxi_matrices_like(a, a->dtype, columns, 1);
    if (call->out_count > V) out[V] = bxi_matrices_like(a, a->dtype, columns, columns);
    if (call->out_count > U) out[U] = bxi_matrices_like(a, a->dtype, rows, columns);
    return BX_OK;
}

/* Divides element (i, j) by values[j] - values[i], for values [..., n, 1], and clears the diagonal. */
static bx_tensor *over_gaps(bx_tensor *x, bx_tensor *values) {
    return bx_div(x, bx_where(bxi_diagonal_mask(x), bx_scalar(INFINITY), bx_sub(T(values), values)));
}

static bx_tensor *diagonal_as_column(bx_tensor *x) {
    return bx_unsqueeze(bx_diagonal(x, 0), -1);
}

static bx_tensor *plus_transpose(bx_tensor *x) {
    return bx_add(x, T(x));
}

/* ---- Symmetric matrices ---- */

static void eigh_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                     bx_tensor **grad_in) {
    (void)needed;
    bx_tensor *v = call->out[V];
    bx_tensor *stretched = grad_out[VALUES] ? bx_mul(v, T(grad_out[VALUES])) : NULL;
    bx_tensor *turned =
        grad_out[V] ? bx_matmul(v, over_gaps(bx_matmul(T(v), grad_out[V]), call->out[VALUES])) : NULL;
    grad_in[0] = bxi_symmetric_part(bx_matmul(bxi_add_terms(stretched, turned), T(v)));
}

static void eigh_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor *v = call->out[V], *inner = bx_matmul(T(v), bx_matmul(bxi_symmetric_part(tangent_in[0]), v));
    tangent_out[VALUES] = diagonal_as_column(inner);
    tangent_out[V] = bx_matmul(v, over_gaps(inner, call->out[VALUES]));
}

/* ---- Singular values, of matrices that are not wide ---- */

/* By s[j]^2 - s[i]^2, as two factors, which neither overflow nor cancel. */
static bx_tensor *over_squared_gaps(bx_tensor *x, bx_tensor *s) {
    return bx_div(over_gaps(x, s), bx_where(bxi_diagonal_mask(x), bx_scalar(1), bx_add(T(s), s)));
}

/* The part of x that lies outside the columns of u, over the singular values. NULL if there is no outside. */
static bx_tensor *leaving_part(const bxi_call *call, bx_tensor *x, bx_tensor *inside) {
    bx_tensor *u = call->out[U];
    return bx_dim(u, -2) == bx_dim(u, -1) ? NULL
                                          : bx_div(bx_sub(x, bx_matmul(u, inside)), T(call->out[VALUES]));
}

static void svd_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    (void)needed;
    bx_tensor *u = call->out[U], *s = call->out[VALUES], *v = call->out[V], *inner = NULL;
    bx_tensor *left = grad_out[VALUES] ? bx_mul(u, T(grad_out[VALUES])) : NULL;
    if (grad_out[U]) {
        bx_tensor *inside = bx_matmul(T(u), grad_out[U]);
        inner = bx_mul(plus_transpose(over_squared_gaps(inside, s)), T(s));
        left = bxi_add_terms(left, leaving_part(call, grad_out[U], inside));
    }
    if (grad_out[V])
        inner = bxi_add_terms(inner,
                              bx_mul(s, plus_transpose(over_squared_gaps(bx_matmul(T(v), grad_out[V]), s))));
    grad_in[0] = bx_matmul(bxi_add_terms(left, inner ? bx_matmul(u, inner) : NULL), T(v));
}

static void svd_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor *u = call->out[U], *s = call->out[VALUES], *v = call->out[V];
    bx_tensor *moved = bx_matmul(tangent_in[0], v), *inner = bx_matmul(T(u), moved);
    tangent_out[VALUES] = diagonal_as_column(inner);
    tangent_out[V] = bx_matmul(v, over_squared_gaps(plus_transpose(bx_mul(s, inner)), s));
    tangent_out[U] = bxi_add_terms(bx_matmul(u, over_squared_gaps(plus_transpose(bx_mul(inner, T(s))), s)),
                                   leaving_part(call, moved, inner));
}

#define SPECTRUM BXI_MATRIX_OP, .infer = infer_spectrum, .vmap = bxi_vmap_unchanged
#define WITH_VECTORS SPECTRUM, .reads = {BXI_OUT(VALUES) | BXI_OUT(V) | BXI_OUT(U)}

static const bxi_op op_eigh = {
    .name = "eigh", WITH_VECTORS, .kernel = BXI_KERNEL_EIGH, .vjp = eigh_vjp, .jvp = eigh_jvp};
static const bxi_op op_svd = {
    .name = "svd", WITH_VECTORS, .kernel = BXI_KERNEL_SVD, .vjp = svd_vjp, .jvp = svd_jvp};

static void decompose(bxi_kernel kernel, bx_tensor *a, bx_tensor **out) {
    bool is_svd = kernel == BXI_KERNEL_SVD;
    bxi_dispatch(is_svd ? &op_svd : &op_eigh, &(bxi_linalg_attrs){0}, NULL, BX_LIST(a), out,
                 (is_svd ? U : V) + 1);
}

/* Values alone are quicker to find, but their derivatives need the vectors. */
static void compose_values(const bxi_call *call) {
    bx_tensor *out[BXI_MOST_MATRIX_OUTPUTS];
    decompose(call->op->kernel, call->in[0], out);
    call->out[0] = out[VALUES];
}

static const bxi_op op_eigenvalues = {
    .name = "eigh", SPECTRUM, .kernel = BXI_KERNEL_EIGH, .compose = compose_values};
static const bxi_op op_singular_values = {
    .name = "svd", SPECTRUM, .kernel = BXI_KERNEL_SVD, .compose = compose_values};

bx_status bx_eigh(bx_tensor *a, bx_tensor **values, bx_tensor **vectors) {
    bxi_algebra work;
    bx_tensor *out[BXI_MOST_MATRIX_OUTPUTS] = {NULL};
    if (bxi_begin_algebra(&work, "eigh", a, NULL, BXI_NEEDS_SQUARE)) {
        if (vectors)
            decompose(BXI_KERNEL_EIGH, work.a, out);
        else
            out[VALUES] = bxi_apply(&op_eigenvalues, &(bxi_linalg_attrs){0}, BX_LIST(work.a));
        out[VALUES] = bx_squeeze(out[VALUES], -1);
    }
    return bxi_end_algebra_with(&work, out, (bx_tensor * *[]){[VALUES] = values, [V] = vectors}, V + 1);
}

/* Of a matrix of any shape. The values are a column. */
static void find_svd(bx_tensor *a, bool with_vectors, bx_tensor **out) {
    bool is_wide = bx_dim(a, -2) < bx_dim(a, -1);
    if (is_wide) a = T(a);
    if (!with_vectors) {
        out[VALUES] = bxi_apply(&op_singular_values, &(bxi_linalg_attrs){0}, BX_LIST(a));
        return;
    }
    decompose(BXI_KERNEL_SVD, a, out);
    if (!is_wide) return;
    bx_tensor *u = out[V];
    out[V] = out[U];
    out[U] = u;
}

bx_status bx_svd(bx_tensor *a, bx_tensor **u, bx_tensor **values, bx_tensor **vt,
                 const bx_factor_opts *opts) {
    bxi_algebra work;
    bx_factor_opts options;
    bx_tensor *out[BXI_MOST_MATRIX_OUTPUTS] = {NULL};
    if (bxi_begin_algebra(&work, "svd", a, NULL, 0) && !BXI_READ_OPTIONS(options, opts)) {
        find_svd(work.a, u || vt, out);
        out[VALUES] = bx_squeeze(out[VALUES], -1);
        if (u && options.complete) out[U] = bxi_complete_basis(out[U]);
        if (vt) out[V] = T(options.complete ? bxi_complete_basis(out[V]) : out[V]);
    }
    return bxi_end_algebra_with(&work, out, (bx_tensor * *[]){[VALUES] = values, [V] = vt, [U] = u}, U + 1);
}

/* ---- The pseudo-inverse. Unlike singular vectors, it is smooth where two values are equal. ---- */

static void compose_pseudo_inverse(const bxi_call *call) {
    bx_tensor *out[BXI_MOST_MATRIX_OUTPUTS];
    find_svd(call->in[0], true, out);
    bx_tensor *s = T(out[VALUES]),
              *cutoff = bx_mul_scalar(bx_slice(s, -1, 0, 1, 1), *(const double *)call->attrs);
    bx_tensor *inverted = bx_where(bx_greater(s, cutoff), bx_reciprocal(s), bx_scalar(0));
    call->out[0] = bx_matmul(bx_mul(out[V], inverted), T(out[U]));
}

/* Golub and Pereyra's change in p, the pseudo-inverse of a, at constant rank. Large squares are never formed.
 */
static bx_tensor *change_of_inverse(bx_tensor *a, bx_tensor *p, bx_tensor *change) {
    if (bx_dim(a, -2) < bx_dim(a, -1)) return T(change_of_inverse(T(a), T(p), T(change)));
    bx_tensor *direct = bx_matmul(bx_matmul(p, change), p);
    bx_tensor *left = bx_matmul(bx_matmul(p, T(p)), T(change)),
              *right = bx_matmul(bx_matmul(T(change), T(p)), p);
    left = bx_sub(left, bx_matmul(bx_matmul(left, a), p));
    right = bx_sub(right, bx_matmul(bx_matmul(p, a), right));
    return bx_sub(bx_add(left, right), direct);
}

/* That map's transpose is the same map for the transposed matrices. */
static void pseudo_inverse_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                               bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = change_of_inverse(T(call->in[0]), T(call->out[0]), grad_out[0]);
}

static void pseudo_inverse_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = change_of_inverse(call->in[0], call->out[0], tangent_in[0]);
}

static const bxi_op op_pseudo_inverse = {
    .name = "pseudo_inverse",
    .attrs_size = sizeof(double),
    .flags = BXI_OP_READS_ALL,
    .compose = compose_pseudo_inverse,
    .vjp = pseudo_inverse_vjp,
    .jvp = pseudo_inverse_jvp,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_pseudo_inverse(bx_tensor *a, const bx_pseudo_inverse_opts *opts) {
    bxi_algebra work;
    bx_pseudo_inverse_opts options;
    if (!bxi_begin_algebra(&work, "pseudo_inverse", a, NULL, 0) || BXI_READ_OPTIONS(options, opts))
        return bxi_end_algebra(&work, NULL);
    double longer = fmax((double)bx_dim(a, -2), (double)bx_dim(a, -1));
    double tolerance = bxi_value_or(options.tolerance, longer * bxi_rounding_of(bx_dtype_of(work.a)));
    if (!(tolerance >= 0)) bxi_raise(BX_ERROR_ARGUMENT, "the tolerance, %g, must not be negative", tolerance);
    return bxi_end_algebra(&work, bxi_apply(&op_pseudo_inverse, &tolerance, BX_LIST(work.a)));
}
