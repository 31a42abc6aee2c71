#include "ops/matmul.h"

#include "ops/layer.h"
#include "ops/onnx/rules.h"
#include "ops/rules.h"

#include <borax/matmul.h>

static bx_status infer_matmul(const bxi_call *call, bxi_array *out) {
    const bxi_array *a = call->in[0]->array, *b = call->in[1]->array;
    bx_shape shape = a->shape;
    shape.dims[shape.rank - 1] = b->shape.dims[shape.rank - 1];
    BXI_TRY(bxi_shape_check(&shape));
    bx_dtype dtype = call->op == &bxi_op_byte_matmul ? bxi_compute_dtype(a->dtype) : a->dtype;
    *out = bxi_array_dense(dtype, a->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static bx_tensor *transposed(bx_tensor *x) {
    return bx_transpose(x, -2, -1);
}

/* left times right, stored as `like` is, so that a transposed weight's gradient needs no rearranging. */
static bx_tensor *product_like(const bxi_array *like, bx_tensor *left, bx_tensor *right) {
    int last = like->shape.rank - 1;
    if (like->strides[last - 1] != 1 || like->strides[last] == 1)
        return bxi_apply(&bxi_op_matmul, NULL, BX_LIST(left, right));
    return transposed(bxi_apply(&bxi_op_matmul, NULL, BX_LIST(transposed(right), transposed(left))));
}

static void matmul_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    bx_tensor *a = call->in[0], *b = call->in[1], *g = grad_out[0];
    if (needed[0]) grad_in[0] = product_like(a->array, g, transposed(b));
    if (needed[1]) grad_in[1] = product_like(b->array, transposed(a), g);
    if (call->in_count > 2 && needed[2]) grad_in[2] = bxi_sum_to(g, &call->in[2]->array->shape);
}

static void matmul_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bxi_jvp_bilinear(call, tangent_in, tangent_out);
    if (call->in_count > 2 && tangent_in[2])
        tangent_out[0] =
            bxi_add_terms(tangent_out[0], bxi_broadcast_to(tangent_in[2], &call->out[0]->array->shape));
}

static void matmul_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor *bias = call->in_count > 2 ? call->in[2] : NULL;
    if (!bias || !batched[2]) {
        call->out[0] = bxi_matrix_product(call->op, call->in[0], call->in[1], bias);
        return;
    }
    bx_shape shape = {.rank = bx_rank(call->in[0]) + !batched[0], .dims = {size, 1, 1, 1, 1, 1, 1, 1}};
    if (bxi_shape_check(&shape)) return;
    shape.dims[shape.rank - 1] = bx_dim(bias, 1);
    call->out[0] =
        bx_add(bxi_matrix_product(call->op, call->in[0], call->in[1], NULL), bx_reshape(bias, shape));
}

const bxi_op bxi_op_matmul = {
    .name = "matmul",
    .precision = BXI_PRECISION_LOWER,
    .infer = infer_matmul,
    .kernel = BXI_KERNEL_MATMUL,
    .vjp = matmul_vjp,
    .reads = {BXI_IN(1), BXI_IN(0)},
    .jvp = matmul_jvp,
    .vmap = matmul_vmap,
    .on_complex = bxi_complex_bilinear,
    .to_onnx = bxi_matmul_to_onnx,
};

const bxi_op bxi_op_byte_matmul = {
    .name = "byte_matmul",
    .flags = BXI_OP_NO_GRADIENT,
    .infer = infer_matmul,
    .kernel = BXI_KERNEL_MATMUL,
    .vmap = matmul_vmap,
};

static void integer_product_body(const bxi_call *call) {
    bx_tensor *terms = bx_mul(call->in[0], call->in[1]);
    call->out[0] = bxi_sum_over(terms, 1U << (bx_rank(call->in[0]) - 2));
}

/* The operands have equal batch axes. */
static bx_tensor *batched_product(const bxi_op *op, bx_tensor *a, bx_tensor *b, bx_tensor *bias) {
    if (op == &bxi_op_matmul && !bxi_is_differentiable(a->array->dtype)) {
        bx_tensor *sums =
            bxi_fuse_one(integer_product_body, NULL, 0, BX_LIST(bx_unsqueeze(a, -1), bx_unsqueeze(b, -3)));
        return bxi_add_terms(bx_squeeze(sums, -2), bias);
    }
    /* A kernel is not run on an empty input, and so would not add the bias. */
    if (bias && bx_numel(a) > 0) return bxi_apply(op, NULL, BX_LIST(a, b, bias));
    return bxi_add_terms(bxi_apply(op, NULL, BX_LIST(a, b)), bias);
}

static bx_shape batch_of(const bx_tensor *x) {
    bx_shape shape = x->array->shape;
    shape.rank -= 2;
    return shape;
}

static bx_shape matrices(bx_shape batch, int64_t rows, int64_t columns) {
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    return batch;
}

bx_tensor *bxi_matrix_product(const bxi_op *op, bx_tensor *a, bx_tensor *b, bx_tensor *bias) {
    if (bxi_failed()) return bxi_tensor_error();
    int64_t rows = bx_dim(a, -2), inner = bx_dim(a, -1), columns = bx_dim(b, -1);
    bx_shape batch = batch_of(a), other = batch_of(b);
    /* With one matrix on the right, the batch is more rows: one large product, and one for its gradient. */
    if (batch.rank > 0 && other.rank == 0)
        return bx_reshape(batched_product(op, bx_flatten(a, 0, -2), b, bias), matrices(batch, rows, columns));
    bxi_shape_broadcast(&batch, &other);
    bx_shape left = matrices(batch, rows, inner), right = matrices(batch, inner, columns);
    return batched_product(op, bxi_broadcast_to(a, &left), bxi_broadcast_to(b, &right), bias);
}

static bool shapes_multiply(const bx_tensor *a, const bx_tensor *b) {
    if (bx_rank(a) == 0 || bx_rank(b) == 0) return false;
    if (bx_dim(a, -1) != bx_dim(b, bx_rank(b) > 1 ? -2 : 0)) return false;
    if (bx_rank(a) <= 2 || bx_rank(b) <= 2) return true;
    bx_shape batch = batch_of(a), other = batch_of(b);
    return bxi_shape_broadcast(&batch, &other);
}

bx_status bxi_check_matmul_shapes(const bx_tensor *a, const bx_tensor *b) {
    if (shapes_multiply(a, b)) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "%s cannot be multiplied by %s", BXI_SHAPE_TEXT(a->array->shape),
                    BXI_SHAPE_TEXT(b->array->shape));
}

static bx_tensor *product_with_vectors(bx_tensor *a, bx_tensor *b, bx_tensor *bias) {
    bool is_row = bx_rank(a) == 1, is_column = bx_rank(b) == 1;
    bx_tensor *result = bxi_matrix_product(&bxi_op_matmul, is_row ? bx_unsqueeze(a, 0) : a,
                                           is_column ? bx_unsqueeze(b, 1) : b, bias);
    if (is_row) result = bx_squeeze(result, -2);
    return is_column ? bx_squeeze(result, -1) : result;
}

bx_tensor *bx_matmul(bx_tensor *a, bx_tensor *b) {
    bx_scope scope = bxi_enter("matmul", BX_LIST(a, b));
    if (bxi_failed() || bxi_check_matmul_shapes(a, b)) return bx_scope_return(scope, NULL);
    if (bxi_stand_in_of(b) && bx_rank(b) == 2)
        return bx_scope_return(
            scope, bxi_run_stand_in((bxi_layer_call){.kind = BXI_LAYER_MATMUL, .x = a, .weight = b}));
    bx_tensor *operands[] = {a, b};
    if (bxi_convert_factors(operands, 2)) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, product_with_vectors(operands[0], operands[1], NULL));
}

bx_tensor *bx_linear(bx_tensor *x, bx_tensor *weight, bx_tensor *bias) {
    bx_scope scope = bxi_enter("linear", BX_LIST(x, weight));
    if (bxi_failed() || bxi_check_optional(bias)) return bx_scope_return(scope, NULL);
    if (bx_rank(x) == 0 || bx_rank(weight) != 2 || bx_dim(x, -1) != bx_dim(weight, 1))
        return bxi_reject(scope, BX_ERROR_SHAPE, "an input of shape %s does not fit a weight of shape %s",
                          BXI_SHAPE_TEXT(x->array->shape), BXI_SHAPE_TEXT(weight->array->shape));
    if (bias && !bxi_shape_equal(&bias->array->shape, &BX_SHAPE(bx_dim(weight, 0))))
        return bxi_reject(scope, BX_ERROR_SHAPE, "a bias of shape %s does not fit a weight of shape %s",
                          BXI_SHAPE_TEXT(bias->array->shape), BXI_SHAPE_TEXT(weight->array->shape));
    if (bxi_stand_in_of(weight))
        return bx_scope_return(scope, bxi_run_stand_in((bxi_layer_call){
                                          .kind = BXI_LAYER_LINEAR, .x = x, .weight = weight, .bias = bias}));
    bx_tensor *operands[] = {x, weight, bias};
    if (bxi_convert_factors(operands, bias ? 3 : 2)) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, product_with_vectors(operands[0], transposed(operands[1]), operands[2]));
}
