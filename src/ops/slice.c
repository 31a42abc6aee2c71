/* Taking and replacing evenly spaced positions along an axis. */
#include "ops/slice.h"

#include "core/execute.h"
#include "ops/onnx/rules.h"
#include "ops/rules.h"

#include <borax/index.h>

typedef struct slice_attrs {
    int64_t axis, start, count, step;
} slice_attrs;

static const bxi_op op_slice, op_slice_update;

static void narrow(bxi_array *array, const slice_attrs *slice) {
    bxi_array_slice(array, (int)slice->axis, slice->start, slice->count, slice->step);
}

static void vmap_next_axis(const bxi_call *call, const bool *batched, int64_t size) {
    slice_attrs slice = *(const slice_attrs *)call->attrs;
    slice.axis++;
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (in) bxi_reapply(call, &slice, in, call->out);
}

static bool view_slice(const bxi_call *call, bxi_array *array) {
    narrow(array, call->attrs);
    return true;
}

static void slice_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                      bx_tensor **grad_in) {
    (void)needed;
    const bxi_array *x = call->in[0]->array;
    /* A slice with every position is the identity or a flip, each its own inverse. */
    if (bxi_shape_equal(&x->shape, &grad_out[0]->array->shape))
        bxi_reapply(call, NULL, grad_out, grad_in);
    else
        grad_in[0] = bxi_apply(&op_slice_update, call->attrs, BX_LIST(bxi_zeros_like(x), grad_out[0]));
}

/* A slice that runs to either end says so, which keeps it the same for every batch. */
static bool slice_to_onnx(const bxi_call *call) {
    const slice_attrs *slice = call->attrs;
    int64_t size = bx_dim(call->in[0], (int)slice->axis), stop = slice->start + slice->count * slice->step;
    if (slice->count == size && slice->step == 1) return bxi_identity_to_onnx(call);
    stop = stop >= size ? INT64_MAX : stop < 0 ? INT64_MIN : stop;
    bx_list inputs = BX_LIST(call->in[0], bxi_emit_integers(&slice->start, 1), bxi_emit_integers(&stop, 1),
                             bxi_emit_integers(&slice->axis, 1), bxi_emit_integers(&slice->step, 1));
    call->out[0] = bxi_emit("Slice", inputs, call->out[0]->array, NULL);
    return true;
}

static const bxi_op op_slice = {
    .name = "slice",
    .attrs_size = sizeof(slice_attrs),
    .view = view_slice,
    .vjp = slice_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = vmap_next_axis,
    .to_onnx = slice_to_onnx,
};

bool bxi_takes_a_run(const bxi_op *op, const void *attrs, int *axis, int64_t *start) {
    const slice_attrs *slice = attrs;
    if (op != &op_slice || slice->step != 1) return false;
    *axis = (int)slice->axis;
    *start = slice->start;
    return true;
}

static bx_status infer_update(const bxi_call *call, bxi_array *out) {
    const bxi_array *base = call->in[0]->array;
    bool base_has_layout = false;
    for (int axis = 0; axis < base->shape.rank; axis++) base_has_layout |= base->strides[axis] != 0;
    *out = bxi_array_dense_like(base->dtype, &base->shape, base_has_layout ? base : call->in[1]->array);
    return BX_OK;
}

static bx_status lower_update(const bxi_call *call, const bxi_array *out) {
    BXI_TRY(bxi_write_into(out, call->in[0]->value));
    bxi_array part = *out;
    narrow(&part, call->attrs);
    return bxi_write_into(&part, call->in[1]->value);
}

static void update_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    if (needed[0])
        grad_in[0] =
            bxi_apply(call->op, call->attrs, BX_LIST(grad_out[0], bxi_zeros_like(call->in[1]->array)));
    if (needed[1]) grad_in[1] = bxi_apply(&op_slice, call->attrs, BX_LIST(grad_out[0]));
}

static bool update_to_onnx(const bxi_call *call) {
    const slice_attrs *slice = call->attrs;
    bx_tensor *x = call->in[0], *update = call->in[1];
    int axis = (int)slice->axis;
    if (slice->step == 1) {
        bx_tensor *after = bx_slice(x, axis, slice->start + slice->count, BX_END, 1);
        call->out[0] = bx_concat(BX_LIST(bx_slice(x, axis, 0, slice->start, 1), update, after), axis);
    } else {
        bx_tensor *positions = bxi_apply(&op_slice, slice, BX_LIST(bxi_positions_along(x->array, axis)));
        call->out[0] = bx_scatter(x, bx_broadcast(positions, bx_shape_of(update)), update, axis, NULL);
    }
    return true;
}

static const bxi_op op_slice_update = {
    .name = "slice_update",
    .attrs_size = sizeof(slice_attrs),
    .infer = infer_update,
    .lower = lower_update,
    .vjp = update_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = vmap_next_axis,
    .to_onnx = update_to_onnx,
};

/* Going backwards, -1 stands for "before the first". */
static int64_t clip_bound(int64_t bound, int64_t size, bool backwards) {
    if (bound < 0) bound += size;
    int64_t lowest = backwards ? -1 : 0, highest = lowest + size;
    return bound < lowest ? lowest : bound > highest ? highest : bound;
}

static bx_status resolve_slice(const bx_tensor *x, int axis, int64_t start, int64_t stop, int64_t step,
                               slice_attrs *slice) {
    BXI_TRY(bxi_axis_resolve(&axis, bx_rank(x)));
    if (step == 0) return bxi_fail(BX_ERROR_ARGUMENT, "the step is zero");
    int64_t size = x->array->shape.dims[axis];
    bool backwards = step < 0;
    start = start == BX_END && !backwards ? 0 : clip_bound(start, size, backwards);
    stop = stop == BX_END && backwards ? -1 : clip_bound(stop, size, backwards);
    int64_t count = 0;
    if (backwards ? stop < start : start < stop) count = (stop - start + (backwards ? 1 : -1)) / step + 1;
    *slice = (slice_attrs){axis, count ? start : 0, count, count > 1 ? step : 1};
    return BX_OK;
}

bx_tensor *bx_slice(bx_tensor *x, int axis, int64_t start, int64_t stop, int64_t step) {
    bx_scope scope = bxi_enter("slice", BX_LIST(x));
    slice_attrs slice;
    if (bxi_failed() || resolve_slice(x, axis, start, stop, step, &slice))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bxi_apply(&op_slice, &slice, BX_LIST(x)));
}

bx_tensor *bx_slice_update(bx_tensor *x, bx_tensor *update, int axis, int64_t start, int64_t stop,
                           int64_t step) {
    bx_scope scope = bxi_enter("slice_update", BX_LIST(x, update));
    slice_attrs slice;
    if (bxi_failed() || bxi_check_same_device(BX_LIST(x, update)) ||
        resolve_slice(x, axis, start, stop, step, &slice))
        return bx_scope_return(scope, NULL);
    bx_dtype dtype = x->array->dtype;
    bx_shape shape = x->array->shape;
    shape.dims[slice.axis] = slice.count;
    update = bxi_is_number(update) ? bxi_constant(bxi_round_number(update->value->number, dtype), dtype,
                                                  x->array->device, &shape)
                                   : bxi_broadcast_to(bxi_as_dtype(update, dtype), &shape);
    return bx_scope_return(scope, bxi_apply(&op_slice_update, &slice, BX_LIST(x, update)));
}

bx_tensor *bx_select(bx_tensor *x, int axis, int64_t index) {
    bx_scope scope = bxi_enter("select", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    int64_t size = x->array->shape.dims[axis];
    if (index < -size || index >= size)
        return bxi_reject(scope, BX_ERROR_INDEX, "index %" PRId64 " is out of range for axis %d of %s", index,
                          axis, BXI_SHAPE_TEXT(x->array->shape));
    slice_attrs slice = {axis, index < 0 ? index + size : index, 1, 1};
    return bx_scope_return(scope, bx_squeeze(bxi_apply(&op_slice, &slice, BX_LIST(x)), axis));
}

bx_tensor *bx_flip(bx_tensor *x, bx_axes axes) {
    bx_scope scope = bxi_enter("flip", BX_LIST(x));
    bxi_axis_mask named;
    if (bxi_failed() || bxi_axes_resolve(&axes, bx_rank(x), &named)) return bx_scope_return(scope, NULL);
    for (int i = 0; i < axes.count; i++) x = bx_slice(x, axes.at[i], BX_END, BX_END, -1);
    return bx_scope_return(scope, x);
}
