/* Reading by position: gather, and the ops made of it. */
#include "core/level.h"
#include "ops/onnx/rules.h"
#include "ops/scatter.h"

#include <borax/index.h>

#include <math.h>

static bx_status infer_gather(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = bxi_array_dense_like(x->dtype, &call->in[1]->array->shape, x);
    return BX_OK;
}

static void gather_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    (void)needed;
    const bxi_axis_attrs *attrs = call->attrs;
    grad_in[0] = bx_scatter(bxi_zeros_like(call->in[0]->array), call->in[1], grad_out[0], attrs->axis,
                            BX_OPTS(scatter, .mode = BX_SCATTER_ADD));
}

const bxi_op bxi_op_gather = {
    .name = "gather",
    .attrs_size = sizeof(bxi_axis_attrs),
    .infer = infer_gather,
    .kernel = BXI_KERNEL_GATHER,
    .on_complex = bxi_complex_linear,
    .vjp = gather_vjp,
    .reads = {BXI_IN(1)},
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_along_axis,
    .to_onnx = bxi_gather_to_onnx,
};

bx_tensor *bx_gather(bx_tensor *x, bx_tensor *indices, int axis) {
    bx_scope scope = bxi_enter("gather", BX_LIST(x, indices));
    if (bxi_failed() || bxi_check_indexing(x, indices, &axis)) return bx_scope_return(scope, NULL);
    indices = bxi_as_indices(indices, x->array->device);
    return bx_scope_return(scope,
                           bxi_apply(&bxi_op_gather, &(bxi_axis_attrs){.axis = axis}, BX_LIST(x, indices)));
}

bx_tensor *bx_take(bx_tensor *x, bx_tensor *indices, int axis) {
    bx_scope scope = bxi_enter("take", BX_LIST(x, indices));
    bx_shape result;
    bx_tensor *spread = bxi_failed() ? NULL : bxi_spread_indices(x, indices, &axis, &result);
    return bx_scope_return(scope, spread ? bx_reshape(bx_gather(x, spread, axis), result) : NULL);
}

bx_tensor *bx_embedding(bx_tensor *weight, bx_tensor *indices, const bx_embedding_opts *opts) {
    bx_embedding_opts options;
    bx_scope scope = bxi_enter("embedding", BX_LIST(weight, indices));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
    if (bx_rank(weight) != 2)
        return bxi_reject(scope, BX_ERROR_SHAPE, "the weight must be [count, features], not %s",
                          BXI_SHAPE_TEXT(weight->array->shape));
    indices = bxi_indices_from_start(indices, bx_dim(weight, 0), weight->array->device, "row");
    bx_tensor *rows = indices ? bx_take(weight, indices, 0) : NULL;
    if (!options.padding_index.is_set || bxi_failed()) return bx_scope_return(scope, rows);

    int64_t count = bx_dim(weight, 0);
    double padding = options.padding_index.value;
    if (!(padding >= (double)-count && padding < (double)count) || padding != floor(padding))
        return bxi_reject(scope, BX_ERROR_INDEX, "padding index %g is not one of the %" PRId64 " rows",
                          padding, count);
    bx_tensor *is_padding = bx_equal(indices, bx_integer(((int64_t)padding + count) % count));
    return bx_scope_return(scope, bx_where(bx_unsqueeze(is_padding, -1), bx_stop_gradient(rows), rows));
}

bx_tensor *bx_masked_select(bx_tensor *x, bx_tensor *mask) {
    bx_scope scope = bxi_enter("masked_select", BX_LIST(x, mask));
    if (bxi_failed() || bxi_check_same_device(BX_LIST(x, mask))) return bx_scope_return(scope, NULL);
    if (mask->array->dtype != BX_BOOL)
        return bxi_reject(scope, BX_ERROR_DTYPE, "the mask must be bool, not %s",
                          bx_dtype_name(mask->array->dtype));
    bx_shape shape = x->array->shape;
    if (!bxi_shape_broadcast(&shape, &mask->array->shape))
        return bxi_reject(scope, BX_ERROR_SHAPE, "shape %s does not broadcast with a mask of shape %s",
                          BXI_SHAPE_TEXT(shape), BXI_SHAPE_TEXT(mask->array->shape));
    bx_tensor *positions = bxi_positions_of_true(bx_reshape(bx_broadcast(mask, shape), BX_SHAPE(-1)));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    x = bxi_convert(x, x->array->dtype, mask->array->device);
    return bx_scope_return(scope, bx_gather(bx_reshape(bx_broadcast(x, shape), BX_SHAPE(-1)), positions, 0));
}
