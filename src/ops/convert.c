/* Ops that keep every value: casts, copies between devices and layouts, and the identity. */
#include "core/execute.h"
#include "ops/complex.h"
#include "ops/onnx/rules.h"

/* ---- Identity ---- */

static bool view_unchanged(const bxi_call *call, bxi_array *array) {
    (void)call, (void)array;
    return true;
}

static void pass_gradient(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    (void)call, (void)needed;
    grad_in[0] = grad_out[0];
}

static const bxi_op op_identity = {
    .name = "snapshot",
    .view = view_unchanged,
    .vjp = pass_gradient,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = bxi_identity_to_onnx,
};

bx_tensor *bx_snapshot(bx_tensor *x) {
    bx_tensor *copy = bxi_apply(&op_identity, NULL, BX_LIST(x));
    /* A user's copy of a weight is meant as a constant, so a later tape must not trace it to that weight. */
    if (!bxi_scope_op() && bx_status_of(copy) == BX_OK) copy->value->origin = x->value ? x->value->origin : 0;
    return copy;
}

static const bxi_op op_stop_gradient = {
    .name = "stop_gradient",
    .flags = BXI_OP_NO_GRADIENT,
    .view = view_unchanged,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = bxi_identity_to_onnx,
};

bx_tensor *bx_stop_gradient(bx_tensor *x) {
    return bxi_apply(&op_stop_gradient, NULL, BX_LIST(x));
}

/* ---- Cast ---- */

static bx_status infer_cast(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = (bxi_array){*(const bx_dtype *)call->attrs, x->device, x->shape};
    return BX_OK;
}

static void cast_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                     bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bx_cast(grad_out[0], call->in[0]->array->dtype);
}

const bxi_op bxi_op_cast = {
    .name = "cast",
    .attrs_size = sizeof(bx_dtype),
    .infer = infer_cast,
    .opcode = BXI_CAST,
    .vjp = cast_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_cast(bx_tensor *x, bx_dtype dtype) {
    bx_scope scope = bxi_enter("cast", BX_LIST(x));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (!bx_dtype_size(dtype)) return bxi_reject(scope, BX_ERROR_DTYPE, "%d is not a dtype", dtype);
    if (x->array->dtype != dtype && (bxi_is_complex(dtype) || bxi_is_complex(x->array->dtype)))
        return bx_scope_return(scope, bxi_cast_complex(x, dtype));
    if (bxi_is_number(x))
        return bx_scope_return(
            scope, bxi_constant(bxi_round_number(x->value->number, dtype), dtype, BX_CPU, &BX_RANK0));
    return bx_scope_return(scope, x->array->dtype == dtype ? bx_snapshot(x)
                                                           : bxi_apply(&bxi_op_cast, &dtype, BX_LIST(x)));
}

/* ---- Device ---- */

static bx_status infer_transfer(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = bxi_array_dense_like(x->dtype, &x->shape, x);
    out->device = *(const bx_device *)call->attrs;
    return BX_OK;
}

static bx_status lower_transfer(const bxi_call *call, const bxi_array *out) {
    const bxi_value *source = call->in[0]->value;
    if (bxi_array_numel(out) == 0) return BX_OK;
    if (source->kind != BXI_VALUE_STORED) return bxi_write_into(out, source);

    bxi_array dense = *out;
    dense.device = source->array.device;
    if (!bxi_array_same_strides(&source->array, out))
        source = bxi_tensor_adopt(bxi_materialise(source, &dense))->value;
    BXI_TRY(bx_scope_status());
    dense.storage = source->array.storage;
    dense.offset = source->array.offset;
    bxi_launch launch = {
        .kernel = BXI_KERNEL_TRANSFER,
        .device = out->device.kind == BX_DEVICE_CPU ? dense.device : out->device,
        .in = &dense,
        .out = out,
        .in_count = 1,
        .out_count = 1,
        .name = call->op->name,
    };
    return bxi_submit(&launch, call);
}

static void transfer_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bx_to_device(grad_out[0], call->in[0]->array->device);
}

static const bxi_op op_transfer = {
    .name = "to_device",
    .attrs_size = sizeof(bx_device),
    .flags = BXI_OP_ON_HOST,
    .infer = infer_transfer,
    .lower = lower_transfer,
    .vjp = transfer_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = bxi_identity_to_onnx,
};

bx_tensor *bx_to_device(bx_tensor *x, bx_device device) {
    bx_scope scope = bxi_enter("to_device", BX_LIST(x));
    if (bxi_failed() || bx_device_check(device)) return bx_scope_return(scope, NULL);
    bool is_there = bx_device_equal(x->array->device, device);
    return bx_scope_return(scope, is_there ? bx_snapshot(x) : bxi_apply(&op_transfer, &device, BX_LIST(x)));
}

/* ---- Layout ---- */

static bx_status infer_relayout(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = bxi_array_dense(x->dtype, x->device, &x->shape, *(const bx_layout *)call->attrs);
    return BX_OK;
}

static bx_status lower_relayout(const bxi_call *call, const bxi_array *out) {
    return bxi_write_into(out, call->in[0]->value);
}

/* A batch of slices has no layout of its own to choose. */
static void relayout_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched, (void)size;
    call->out[0] = bx_snapshot(call->in[0]);
}

const bxi_op bxi_op_relayout = {
    .name = "to_layout",
    .attrs_size = sizeof(bx_layout),
    .infer = infer_relayout,
    .lower = lower_relayout,
    .vjp = pass_gradient,
    .jvp = bxi_jvp_linear,
    .vmap = relayout_vmap,
    .to_onnx = bxi_identity_to_onnx,
};

/* For an array that fits the layout already: its size-1 axes get that layout's strides, for later ops to see.
 */
static bool view_relabelled(const bxi_call *call, bxi_array *array) {
    bx_layout layout = *(const bx_layout *)call->attrs;
    if (!bxi_array_has_layout(array, layout)) return true;
    bxi_array dense = bxi_array_dense(array->dtype, array->device, &array->shape, layout);
    memcpy(array->strides, dense.strides, sizeof dense.strides);
    return true;
}

static const bxi_op op_relabel = {
    .name = "to_layout",
    .attrs_size = sizeof(bx_layout),
    .view = view_relabelled,
    .vjp = pass_gradient,
    .jvp = bxi_jvp_linear,
    .vmap = relayout_vmap,
    .to_onnx = bxi_identity_to_onnx,
};

bx_tensor *bx_to_layout(bx_tensor *x, bx_layout layout) {
    bx_scope scope = bxi_enter("to_layout", BX_LIST(x));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (layout != BX_LAYOUT_ROW_MAJOR && layout != BX_LAYOUT_CHANNELS_LAST)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%d is not a layout", layout);
    bool has_memory =
        x->variable || (x->value->kind != BXI_VALUE_CONSTANT && x->value->kind != BXI_VALUE_IOTA);
    const bxi_op *op = has_memory && bxi_array_has_layout(x->array, layout) ? &op_relabel : &bxi_op_relayout;
    return bx_scope_return(scope, bxi_apply(op, &layout, BX_LIST(x)));
}
