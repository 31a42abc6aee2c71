/* Rules for the ops that only rearrange. Chains of them shrink to one node, or to none. */
#include "ops/onnx/rules.h"

#include <borax/index.h>

bool bxi_identity_to_onnx(const bxi_call *call) {
    call->out[0] = call->in[0];
    return true;
}

bool bxi_broadcast_to_onnx(const bxi_call *call) {
    call->out[0] = bxi_emit_expansion(bxi_before_expansion(call->in[0]), &call->out[0]->array->shape);
    return true;
}

/* However one number is rearranged, it only has to be broadcast again. */
static bool repeats_one_number(const bxi_call *call) {
    return bx_rank(bxi_before_expansion(call->in[0])) == 0 && bx_rank(call->in[0]) > 0;
}

bool bxi_reshape_to_onnx(const bxi_call *call) {
    if (repeats_one_number(call)) return bxi_broadcast_to_onnx(call);
    bx_tensor *x = call->in[0], *source = bxi_emitted_source(x, "Reshape");
    const bxi_array *like = call->out[0]->array;
    if (bxi_shape_equal(&x->array->shape, &like->shape)) return bxi_identity_to_onnx(call);
    if (source && bxi_shape_equal(&source->array->shape, &like->shape)) {
        call->out[0] = source;
        return true;
    }
    /* ONNX otherwise takes a size of zero to mean the input's. */
    const bxi_export_attribute *attributes =
        bx_numel(x) == 0 ? BXI_ATTRIBUTES(BXI_INT("allowzero", 1)) : NULL;
    call->out[0] = bxi_emit(
        "Reshape", BX_LIST(source ? source : x, bxi_emit_integers(like->shape.dims, like->shape.rank)), like,
        attributes);
    bxi_export_value *from = bxi_export_value_of(x), *result = bxi_export_value_of(call->out[0]);
    if (result) result->reshaped_from = from;
    return true;
}

static const int64_t *order_of(const bxi_export_value *transposed) {
    return transposed->maker->attributes[0].ints;
}

bool bxi_permute_to_onnx(const bxi_call *call) {
    if (repeats_one_number(call)) return bxi_broadcast_to_onnx(call);
    const bx_axes *axes = call->attrs;
    bxi_export_value *given = bxi_export_value_of(call->in[0]);
    if (!given) return true;
    bool follows_another = bxi_export_is_made_by(given, "Transpose"), moves = false;
    bxi_export_value *source = follows_another ? given->maker->in[0] : given;
    int64_t order[BX_MAX_RANK] = {0};
    for (int i = 0; i < axes->count; i++) {
        order[i] = follows_another ? order_of(given)[axes->at[i]] : axes->at[i];
        moves |= order[i] != i;
    }
    bx_tensor *x = bxi_exported_tensor(source, call->in[0]);
    /* A layer that runs many times must not have its transposed weight stored for each. */
    bool is_repeated = source->transposed && memcmp(order_of(source->transposed), order, sizeof order) == 0;
    if (moves && !is_repeated)
        source->transposed =
            bxi_export_value_of(bxi_emit("Transpose", BX_LIST(x), call->out[0]->array,
                                         BXI_ATTRIBUTES(bxi_ints_attribute("perm", order, axes->count))));
    call->out[0] = moves ? bxi_exported_tensor(source->transposed, x) : x;
    return true;
}

/* Viewing a ramp shows which element goes where. */
bool bxi_view_to_onnx(const bxi_call *call) {
    bx_tensor *x = call->in[0];
    bxi_array viewed =
        bxi_array_dense(bx_dtype_of(x), bx_device_of(x), &x->array->shape, BX_LAYOUT_ROW_MAJOR);
    if (!call->op->view(call, &viewed) || viewed.dtype != bx_dtype_of(x)) return false;
    viewed.dtype = BX_I64;
    call->out[0] =
        bx_take(bx_flatten(x, 0, -1), bxi_tensor_adopt(bxi_value_create(BXI_VALUE_IOTA, &viewed)), 0);
    return true;
}

bool bxi_concat_to_onnx(const bxi_call *call) {
    if (call->in_count == 1) return bxi_identity_to_onnx(call);
    call->out[0] = bxi_emit("Concat", bxi_inputs_of(call), call->out[0]->array,
                            BXI_ATTRIBUTES(BXI_INT("axis", *(const int *)call->attrs)));
    return true;
}
