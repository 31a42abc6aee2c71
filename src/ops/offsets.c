/* Reading and writing a run of positions whose start is held in a tensor. */
#include "ops/axis.h"

#include <borax/index.h>

static bx_status infer_put(const bxi_call *call, bxi_array *out) {
    const bxi_array *base = call->in[BXI_SCATTER_BASE]->array;
    *out = bxi_array_dense_like(base->dtype, &base->shape, base);
    return BX_OK;
}

static void put_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    bx_tensor *places = call->in[BXI_SCATTER_INDICES], *g = grad_out[0];
    if (needed[BXI_SCATTER_BASE])
        grad_in[BXI_SCATTER_BASE] = bxi_apply(
            call->op, call->attrs, BX_LIST(g, places, bxi_zeros_like(call->in[BXI_SCATTER_UPDATES]->array)));
    if (needed[BXI_SCATTER_UPDATES])
        grad_in[BXI_SCATTER_UPDATES] = bx_gather(g, places, ((const bxi_axis_attrs *)call->attrs)->axis);
}

/* For export. */
static void compose_put(const bxi_call *call) {
    call->out[0] =
        bx_scatter(call->in[BXI_SCATTER_BASE], call->in[BXI_SCATTER_INDICES], call->in[BXI_SCATTER_UPDATES],
                   ((const bxi_axis_attrs *)call->attrs)->axis, NULL);
}

static const bxi_op op_put = {
    .name = "update_at",
    .attrs_size = sizeof(bxi_axis_attrs),
    .infer = infer_put,
    .kernel = BXI_KERNEL_PUT,
    .compose = compose_put,
    .vjp = put_vjp,
    .reads = {[BXI_SCATTER_BASE] = BXI_IN(BXI_SCATTER_INDICES),
              [BXI_SCATTER_UPDATES] = BXI_IN(BXI_SCATTER_INDICES)},
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_along_axis,
    .on_complex = bxi_complex_linear,
};

bx_tensor *bxi_per_sample(bx_tensor *numbers, const bxi_array *like, int most_axes, const char *name) {
    if (bxi_check_indices(numbers, name)) return bxi_tensor_error();
    bx_shape shape = numbers->array->shape;
    bool fits = shape.rank <= most_axes;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = shape.dims[axis] == 1 || shape.dims[axis] == like->shape.dims[axis];
    if (!fits) {
        bxi_raise(BX_ERROR_SHAPE,
                  "%s of shape %s are neither one number, nor one for each place along the first axes of %s",
                  name, BXI_SHAPE_TEXT(shape), BXI_SHAPE_TEXT(like->shape));
        return bxi_tensor_error();
    }
    while (shape.rank < like->shape.rank) shape.dims[shape.rank++] = 1;
    return bx_reshape(bxi_convert(numbers, BX_I64, like->device), shape);
}

/* The indices of each element of the run. A negative one would count from the end, so it is moved beyond it.
 */
static bx_tensor *run_from(const bx_tensor *x, bx_tensor *offsets, int axis, int64_t length) {
    const bxi_array *array = x->array;
    if (length < 0 || length > array->shape.dims[axis]) {
        bxi_raise(BX_ERROR_SHAPE, "%" PRId64 " positions do not fit axis %d of %s", length, axis,
                  BXI_SHAPE_TEXT(array->shape));
        return bxi_tensor_error();
    }
    bx_tensor *places = bx_add(bxi_per_sample(offsets, array, axis, "offsets"),
                               bxi_positions(array->device, array->shape.rank, axis, length));
    places = bxi_indices_from_start(places, array->shape.dims[axis], array->device, "position");
    bx_shape shape = array->shape;
    shape.dims[axis] = length;
    return places ? bx_broadcast(places, shape) : bxi_tensor_error();
}

bx_tensor *bx_slice_at(bx_tensor *x, bx_tensor *offsets, int axis, int64_t length) {
    bx_scope scope = bxi_enter("slice_at", BX_LIST(x, offsets));
    if (bxi_failed() || bxi_check_same_device(BX_LIST(x, offsets)) || bxi_axis_resolve(&axis, bx_rank(x)))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bx_gather(x, run_from(x, offsets, axis, length), axis));
}

bx_tensor *bx_update_at(bx_tensor *x, bx_tensor *update, bx_tensor *offsets, int axis) {
    bx_list given = BX_LIST(x, update, offsets);
    bx_scope scope = bxi_enter("update_at", given);
    if (bxi_failed() || bxi_check_same_device(given) || bxi_axis_resolve(&axis, bx_rank(x)))
        return bx_scope_return(scope, NULL);
    if (bx_rank(update) != bx_rank(x))
        return bxi_reject(scope, BX_ERROR_SHAPE, "an update of shape %s does not have the axes of %s",
                          BXI_SHAPE_TEXT(update->array->shape), BXI_SHAPE_TEXT(x->array->shape));
    bx_tensor *places = run_from(x, offsets, axis, bx_dim(update, axis));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    update = bxi_broadcast_to(bxi_as_dtype(update, bx_dtype_of(x)), &places->array->shape);
    if (bx_numel(update) == 0) return bx_scope_return(scope, x);
    return bx_scope_return(scope,
                           bxi_apply(&op_put, &(bxi_axis_attrs){.axis = axis}, BX_LIST(x, places, update)));
}
