/* The frame of every function of linear algebra, and diagonals. */
#include "ops/matrices.h"

#include "core/level.h"
#include "ops/results.h"

#include <borax/pad.h>

#include <stdlib.h>

static bx_status check_matrices(const bx_tensor *a) {
    if (bx_rank(a) >= 2) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "shape %s has fewer than two axes", BXI_SHAPE_TEXT(a->array->shape));
}

static bx_status check_size(const bx_tensor *a) {
    if (bx_dim(a, -2) * bx_dim(a, -1) <= INT32_MAX) return BX_OK;
    return bxi_fail(BX_ERROR_UNSUPPORTED,
                    "the matrices of %s have over 2^31 elements, which LAPACK cannot count",
                    BXI_SHAPE_TEXT(a->array->shape));
}

static bx_status check_right_side(const bx_tensor *a, const bx_tensor *b) {
    bx_shape batch = a->array->shape, other = b->array->shape;
    batch.rank -= 2;
    other.rank = other.rank > 2 ? other.rank - 2 : 0;
    if (bx_rank(b) > 0 && bx_dim(b, bx_rank(b) > 1 ? -2 : 0) == bx_dim(a, -2) &&
        bxi_shape_broadcast(&batch, &other))
        return bx_rank(b) > 1 ? check_size(b) : BX_OK;
    return bxi_fail(
        BX_ERROR_SHAPE,
        "a right-hand side of shape %s does not fit matrices of shape %s: it must be [..., %" PRId64
        ", columns], or one vector",
        BXI_SHAPE_TEXT(b->array->shape), BXI_SHAPE_TEXT(a->array->shape), bx_dim(a, -2));
}

static bx_status read_operands(bxi_algebra *work, bx_list given, unsigned needs) {
    bx_tensor *a = given.items[0];
    BXI_TRY(check_matrices(a));
    BXI_TRY(check_size(a));
    if (needs & BXI_NEEDS_SQUARE && bx_dim(a, -2) != bx_dim(a, -1))
        return bxi_fail(BX_ERROR_SHAPE, "the matrices of shape %s are not square",
                        BXI_SHAPE_TEXT(a->array->shape));
    if (needs & BXI_NEEDS_B) BXI_TRY(check_right_side(a, given.items[1]));
    BXI_TRY(bxi_check_same_device(given));
    bx_dtype dtype = bxi_promote(given);
    if (bxi_is_complex(dtype)) return bxi_refuse_complex();
    work->dtype = bxi_is_float(dtype) ? bxi_dtype_under_policy(dtype, BXI_PRECISION_F32) : BX_F32;
    work->a = bxi_as_dtype(a, bxi_compute_dtype(work->dtype));
    if (!(needs & BXI_NEEDS_B)) return bx_scope_status();
    work->b = bxi_as_dtype(given.items[1], bxi_compute_dtype(work->dtype));
    work->is_vector = bx_rank(work->b) == 1;
    if (work->is_vector) work->b = bx_unsqueeze(work->b, 1);
    return bx_scope_status();
}

bool bxi_begin_algebra(bxi_algebra *work, const char *name, bx_tensor *a, bx_tensor *b, unsigned needs) {
    bx_list given = {needs & BXI_NEEDS_B ? 2 : 1, (bx_tensor *[]){a, b}};
    *work = (bxi_algebra){.scope = bxi_enter(name, given), .precision = bxi_context.precision};
    if (bxi_failed() || read_operands(work, given, needs)) return false;
    bxi_context.precision = BX_PRECISION_FULL;
    return true;
}

bx_tensor *bxi_end_algebra(bxi_algebra *work, bx_tensor *result) {
    bxi_context.precision = work->precision;
    if (bxi_failed()) return bx_scope_return(work->scope, NULL);
    return bx_scope_return(work->scope,
                           bxi_as_dtype(work->is_vector ? bx_squeeze(result, -1) : result, work->dtype));
}

bx_status bxi_end_algebra_with(bxi_algebra *work, bx_tensor **results, bx_tensor **const *places,
                               size_t count) {
    bxi_context.precision = work->precision;
    for (size_t i = 0; i < count; i++)
        results[i] = places[i] && !bxi_failed() ? bxi_as_dtype(results[i], work->dtype) : NULL;
    return bxi_return_to_places(work->scope, results, places, count);
}

bx_tensor *bxi_diagonal_mask(const bx_tensor *like) {
    int64_t size = bx_dim(like, -1);
    return bx_eye(size, size, BX_OPTS(tensor, .dtype = BX_BOOL, .device = bx_device_of(like)));
}

/* ---- Diagonals ---- */

/* Of square matrices. */
static bool view_diagonal(const bxi_call *call, bxi_array *array) {
    (void)call;
    int last = --array->shape.rank;
    array->strides[last - 1] += array->strides[last];
    array->shape.dims[last] = 0;
    return true;
}

static bx_tensor *on_diagonal(bx_tensor *x) {
    bx_tensor *zero = bxi_constant((bxi_number){0}, bx_dtype_of(x), bx_device_of(x), &BX_RANK0);
    return bx_where(bxi_diagonal_mask(x), bx_unsqueeze(x, -1), zero);
}

static void diagonal_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)call, (void)needed;
    grad_in[0] = on_diagonal(grad_out[0]);
}

/* It carries attributes, since the compiler takes a view without any for the identity. */
static const bxi_op op_diagonal = {
    .name = "diagonal",
    BXI_MATRIX_OP,
    .view = view_diagonal,
    .vjp = diagonal_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_diagonal(bx_tensor *a, int64_t offset) {
    bx_scope scope = bxi_enter("diagonal", BX_LIST(a));
    if (bxi_failed() || check_matrices(a)) return bx_scope_return(scope, NULL);
    int64_t skipped =
        offset < -BXI_MOST_ELEMENTS || offset > BXI_MOST_ELEMENTS ? BXI_MOST_ELEMENTS : llabs(offset);
    if (skipped) a = bx_slice(a, offset < 0 ? -2 : -1, skipped, BX_END, 1);
    int64_t rows = bx_dim(a, -2), columns = bx_dim(a, -1);
    if (rows != columns) a = rows > columns ? bx_slice(a, -2, 0, columns, 1) : bx_slice(a, -1, 0, rows, 1);
    return bx_scope_return(scope, bxi_apply(&op_diagonal, &(bxi_linalg_attrs){0}, BX_LIST(a)));
}

bx_tensor *bx_diag(bx_tensor *x, int64_t offset) {
    bx_scope scope = bxi_enter("diag", BX_LIST(x));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (bx_rank(x) == 0) return bxi_reject(scope, BX_ERROR_SHAPE, "it takes vectors, not one number");
    if (offset < -INT32_MAX || offset > INT32_MAX)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "offset %" PRId64 " is too far for a matrix", offset);
    int64_t above = offset > 0 ? offset : 0, below = above - offset;
    x = on_diagonal(x);
    return bx_scope_return(scope,
                           offset ? bx_pad(x, BX_SHAPE(below, above), BX_SHAPE(above, below), NULL) : x);
}
