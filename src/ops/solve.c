/* Triangular and general solves, inverses and determinants. */
#include "ops/matrices.h"

#include <borax/reduce.h>

static const bxi_linalg_attrs *attrs_of(const bxi_call *call) {
    return call->attrs;
}

/* ---- Both kinds of solve ---- */

static bx_status infer_solution(const bxi_call *call, bxi_array *out) {
    const bx_tensor *b = call->in[BXI_MATRIX_B];
    *out = bxi_matrices_like(b->array, b->array->dtype, bx_dim(b, -2), bx_dim(b, -1));
    return BX_OK;
}

static bx_shape with_batch(bx_shape batch, const bx_tensor *matrices) {
    batch.dims[batch.rank++] = bx_dim(matrices, -2);
    batch.dims[batch.rank++] = bx_dim(matrices, -1);
    return batch;
}

/* Applies a solve to inputs whose batches broadcast. With one matrix, the batch is more columns. */
static bx_tensor *apply_solve(const bxi_op *op, const bxi_linalg_attrs *attrs, bx_list given) {
    if (bxi_failed()) return bxi_tensor_error();
    bx_tensor *in[BXI_MOST_MATRIX_INPUTS], *b = given.items[BXI_MATRIX_B];
    bx_shape batch = BX_RANK0;
    bool has_one_matrix = true;
    for (size_t i = 0; i < given.count; i++) {
        in[i] = given.items[i];
        bx_shape own = in[i]->array->shape;
        own.rank -= 2;
        bxi_shape_broadcast(&batch, &own);
        has_one_matrix &= i == BXI_MATRIX_B || own.rank == 0;
    }
    bx_list inputs = {given.count, in};
    if (has_one_matrix && batch.rank > 0 && bx_numel(b) <= INT32_MAX) {
        bx_tensor *columns = bxi_transposed(b);
        in[BXI_MATRIX_B] = bxi_transposed(bx_flatten(columns, 0, -2));
        return bxi_transposed(bx_reshape(bxi_transposed(bxi_apply(op, attrs, inputs)), bx_shape_of(columns)));
    }
    for (size_t i = 0; i < given.count; i++) {
        bx_shape shape = with_batch(batch, in[i]);
        in[i] = bxi_broadcast_to(in[i], &shape);
    }
    return bxi_apply(op, attrs, inputs);
}

static void solve_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched, (void)size;
    call->out[0] = apply_solve(call->op, call->attrs, bxi_inputs_of(call));
}

/* The call's solve with another right-hand side. */
static bx_tensor *solve_again(const bxi_call *call, bx_tensor *b, bool transposes) {
    bxi_linalg_attrs attrs = *attrs_of(call);
    bx_tensor *in[BXI_MOST_MATRIX_INPUTS];
    for (int i = 0; i < call->in_count; i++) in[i] = i == BXI_MATRIX_B ? b : call->in[i];
    if (transposes && call->op->kernel == BXI_KERNEL_LU_SOLVE) {
        attrs.transposed = !attrs.transposed;
    } else if (transposes) {
        attrs.upper = !attrs.upper;
        in[BXI_MATRIX_A] = bxi_transposed(in[BXI_MATRIX_A]);
    }
    return bxi_apply(call->op, &attrs, (bx_list){(size_t)call->in_count, in});
}

/* A change to `a` as a change to the matrix of the system. This map is its own transpose. */
static bx_tensor *as_used(const bxi_call *call, bx_tensor *change) {
    const bxi_linalg_attrs *attrs = call->attrs;
    if (call->op->kernel == BXI_KERNEL_LU_SOLVE) return attrs->transposed ? bxi_transposed(change) : change;
    return attrs->upper ? bx_triu(change, attrs->unit_diagonal) : bx_tril(change, -attrs->unit_diagonal);
}

static void solve_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                      bx_tensor **grad_in) {
    bx_tensor *by_b = solve_again(call, grad_out[0], true);
    if (needed[BXI_MATRIX_B]) grad_in[BXI_MATRIX_B] = by_b;
    if (needed[BXI_MATRIX_A])
        grad_in[BXI_MATRIX_A] = as_used(call, bx_matmul(bx_neg(by_b), bxi_transposed(call->out[0])));
}

static void solve_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor *change = tangent_in[BXI_MATRIX_A];
    bx_tensor *moved = change ? bx_neg(bx_matmul(as_used(call, change), call->out[0])) : NULL;
    tangent_out[0] = solve_again(call, bxi_add_terms(tangent_in[BXI_MATRIX_B], moved), false);
}

#define READS_MATRIX (BXI_IN(BXI_MATRIX_A) | BXI_IN(BXI_MATRIX_FACTORS) | BXI_IN(BXI_MATRIX_ORDER))
#define SOLVE                                                                                                \
    BXI_MATRIX_OP, .infer = infer_solution, .vjp = solve_vjp, .jvp = solve_jvp, .vmap = solve_vmap,          \
                   .reads = {[BXI_MATRIX_A] = READS_MATRIX | BXI_OUT(0), [BXI_MATRIX_B] = READS_MATRIX}

static const bxi_op op_solve_triangular = {
    .name = "solve_triangular", SOLVE, .kernel = BXI_KERNEL_TRIANGULAR_SOLVE};

/* The factors are constants to its rules, which differentiate by `a` and reuse them. */
static const bxi_op op_solve = {.name = "solve", SOLVE, .kernel = BXI_KERNEL_LU_SOLVE};

/* ---- Triangular systems ---- */

bx_tensor *bxi_solve_triangular(bx_tensor *a, bx_tensor *b, bool upper) {
    return apply_solve(&op_solve_triangular, &(bxi_linalg_attrs){.upper = upper}, BX_LIST(a, b));
}

bx_tensor *bx_solve_triangular(bx_tensor *a, bx_tensor *b, const bx_solve_triangular_opts *opts) {
    bxi_algebra work;
    bx_solve_triangular_opts options;
    if (!bxi_begin_algebra(&work, "solve_triangular", a, b, BXI_NEEDS_SQUARE | BXI_NEEDS_B) ||
        BXI_READ_OPTIONS(options, opts))
        return bxi_end_algebra(&work, NULL);
    bxi_linalg_attrs attrs = {.upper = options.upper, .unit_diagonal = options.unit_diagonal};
    return bxi_end_algebra(&work, apply_solve(&op_solve_triangular, &attrs, BX_LIST(work.a, work.b)));
}

bx_tensor *bx_cholesky_solve(bx_tensor *factor, bx_tensor *b) {
    bxi_algebra work;
    if (!bxi_begin_algebra(&work, "cholesky_solve", factor, b, BXI_NEEDS_SQUARE | BXI_NEEDS_B))
        return bxi_end_algebra(&work, NULL);
    bx_tensor *halfway = bxi_solve_triangular(work.a, work.b, false);
    return bxi_end_algebra(&work, bxi_solve_triangular(bxi_transposed(work.a), halfway, true));
}

/* ---- General systems ---- */

static bx_status infer_lu(const bxi_call *call, bxi_array *out) {
    const bxi_array *a = call->in[0]->array;
    int64_t size = bx_dim(call->in[0], -1);
    out[BXI_LU_FACTORS] = bxi_matrices_like(a, a->dtype, size, size);
    out[BXI_LU_ORDER] = bxi_matrices_like(a, BX_I32, size, 1);
    out[BXI_LU_SIGN] = bxi_matrices_like(a, a->dtype, 1, 1);
    return BX_OK;
}

static const bxi_op op_lu = {
    .name = "lu",
    BXI_MATRIX_OP,
    .flags = BXI_OP_NO_GRADIENT,
    .infer = infer_lu,
    .kernel = BXI_KERNEL_LU,
    .vmap = bxi_vmap_unchanged,
};

typedef struct factored {
    bx_tensor *a, *factors, *order, *sign;
} factored;

static factored factorise(bx_tensor *a, bool refuses_singular) {
    bx_tensor *out[BXI_MOST_MATRIX_OUTPUTS];
    bxi_dispatch(&op_lu, &(bxi_linalg_attrs){.refuses_singular = refuses_singular}, NULL, BX_LIST(a), out,
                 BXI_COUNT(out));
    /* No kernel runs on an empty matrix, whose determinant is 1. */
    bx_tensor *sign = bx_dim(a, -1) ? out[BXI_LU_SIGN] : bx_add_scalar(out[BXI_LU_SIGN], 1);
    return (factored){.a = a, .factors = out[BXI_LU_FACTORS], .order = out[BXI_LU_ORDER], .sign = sign};
}

static bx_tensor *solve_factored(factored lu, bx_tensor *b, bool transposed) {
    return apply_solve(&op_solve, &(bxi_linalg_attrs){.transposed = transposed},
                       BX_LIST(lu.a, b, lu.factors, lu.order));
}

static bx_tensor *invert_factored(factored lu, bool transposed) {
    return solve_factored(lu, bx_eye(bx_dim(lu.a, -1), bx_dim(lu.a, -1), BX_LIKE(lu.a)), transposed);
}

bx_tensor *bx_solve(bx_tensor *a, bx_tensor *b) {
    bxi_algebra work;
    bool is_valid = bxi_begin_algebra(&work, "solve", a, b, BXI_NEEDS_SQUARE | BXI_NEEDS_B);
    return bxi_end_algebra(&work, is_valid ? solve_factored(factorise(work.a, true), work.b, false) : NULL);
}

bx_tensor *bx_inverse(bx_tensor *a) {
    bxi_algebra work;
    bool is_valid = bxi_begin_algebra(&work, "inverse", a, NULL, BXI_NEEDS_SQUARE);
    return bxi_end_algebra(&work, is_valid ? invert_factored(factorise(work.a, true), false) : NULL);
}

/* ---- Determinants, as [batch..., 1, 1]. These ops take the members of a `factored`, in order. ---- */

static const bxi_op op_det;

static factored factored_in(const bxi_call *call) {
    return (factored){.a = call->in[0], .factors = call->in[1], .order = call->in[2], .sign = call->in[3]};
}

static bx_tensor *apply_to_factored(const bxi_op *op, factored lu) {
    return bxi_apply(op, NULL, BX_LIST(lu.a, lu.factors, lu.order, lu.sign));
}

static bx_tensor *pivots_of(factored lu) {
    return bx_unsqueeze(bx_diagonal(lu.factors, 0), -2);
}

static void compose_det(const bxi_call *call) {
    factored lu = factored_in(call);
    call->out[0] = bx_mul(bx_prod(pivots_of(lu), BX_OVER_KEEP(-1)), lu.sign);
}

static void compose_log_det(const bxi_call *call) {
    call->out[0] = bx_sum(bx_log(bx_abs(pivots_of(factored_in(call)))), BX_OVER_KEEP(-1));
}

/*
 * The derivative by each element. A determinant's is itself times its inverse's transpose. That product is
 * smooth where the matrix is singular, so there it is taken with the zero pivots moved by one rounding.
 */
static bx_tensor *slopes_of(const bxi_call *call) {
    factored lu = factored_in(call);
    if (call->op != &op_det || bx_numel(lu.a) == 0) return invert_factored(lu, true);
    bx_tensor *largest = bx_max(bx_abs(lu.factors), BX_OVER_KEEP(-2, -1));
    bx_tensor *nudge = bx_mul_scalar(bx_where(bx_greater(largest, bx_scalar(0)), largest, bx_scalar(1)),
                                     bxi_rounding_of(bx_dtype_of(lu.a)));
    bx_tensor *is_zero_pivot = bx_logical_and(bxi_diagonal_mask(lu.a), bx_logical_not(lu.factors));
    lu.factors = bx_where(is_zero_pivot, nudge, lu.factors);
    return bx_mul(apply_to_factored(&op_det, lu), invert_factored(lu, true));
}

static void det_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bx_mul(grad_out[0], slopes_of(call));
}

static void det_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = bx_sum(bx_mul(tangent_in[0], slopes_of(call)), BX_OVER_KEEP(-2, -1));
}

#define DETERMINANT .flags = BXI_OP_READS_ALL, .vjp = det_vjp, .jvp = det_jvp, .vmap = bxi_vmap_unchanged

static const bxi_op op_det = {.name = "det", DETERMINANT, .compose = compose_det};
static const bxi_op op_log_det = {.name = "log_det", DETERMINANT, .compose = compose_log_det};

static bx_tensor *without_matrix_axes(bx_tensor *x) {
    return bx_squeeze(bx_squeeze(x, -1), -1);
}

bx_tensor *bx_det(bx_tensor *a) {
    bxi_algebra work;
    if (!bxi_begin_algebra(&work, "det", a, NULL, BXI_NEEDS_SQUARE)) return bxi_end_algebra(&work, NULL);
    return bxi_end_algebra(&work, without_matrix_axes(apply_to_factored(&op_det, factorise(work.a, false))));
}

bx_status bx_log_det(bx_tensor *a, bx_tensor **sign, bx_tensor **logarithm) {
    bxi_algebra work;
    bx_tensor *results[2] = {NULL};
    if (bxi_begin_algebra(&work, "log_det", a, NULL, BXI_NEEDS_SQUARE)) {
        factored lu = factorise(work.a, false);
        if (sign)
            results[0] =
                without_matrix_axes(bx_mul(bx_prod(bx_sign(pivots_of(lu)), BX_OVER_KEEP(-1)), lu.sign));
        results[1] = without_matrix_axes(apply_to_factored(&op_log_det, lu));
    }
    return bxi_end_algebra_with(&work, results, (bx_tensor * *[]){sign, logarithm}, 2);
}
