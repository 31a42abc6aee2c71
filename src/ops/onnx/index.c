/* Gathering, scattering and ordering in ONNX. */
#include "ops/onnx/rules.h"

enum {
    SCATTER_EXTREMES_OPSET = 18
};

static const bxi_axis_attrs *attrs_of(const bxi_call *call) {
    return call->attrs;
}

/* Indices that differ only along the axis take whole slices. Gives those as a vector, or NULL. */
static bx_tensor *slice_indices(bx_tensor *indices, int axis) {
    bx_tensor *distinct = bxi_before_expansion(indices);
    int own_axis = axis - (bx_rank(indices) - bx_rank(distinct));
    int64_t count = bx_dim(indices, axis);
    if (bxi_failed() || own_axis < 0 || bx_dim(distinct, own_axis) != count || bx_numel(distinct) != count ||
        count == 0)
        return NULL;
    return bx_reshape(distinct, BX_SHAPE(count));
}

bool bxi_gather_to_onnx(const bxi_call *call) {
    int axis = attrs_of(call)->axis;
    bx_tensor *slices = slice_indices(call->in[1], axis);
    call->out[0] =
        bxi_emit(slices ? "Gather" : "GatherElements", BX_LIST(call->in[0], slices ? slices : call->in[1]),
                 call->out[0]->array, BXI_ATTRIBUTES(BXI_INT("axis", axis)));
    return true;
}

/* Runtimes combine few of the narrow dtypes. */
static bx_tensor *widened(bx_tensor *x) {
    return bxi_as_dtype(x, bxi_compute_dtype(bx_dtype_of(x)));
}

bool bxi_scatter_to_onnx(const bxi_call *call) {
    static const char *const reductions[] = {[BXI_COMBINE_SET] = "none",
                                             [BXI_COMBINE_ADD] = "add",
                                             [BXI_COMBINE_MUL] = "mul",
                                             [BXI_COMBINE_MAX] = "max",
                                             [BXI_COMBINE_MIN] = "min"};
    const bxi_axis_attrs *attrs = attrs_of(call);
    if (attrs->combine >= BXI_COMBINE_MAX && bxi_export_opset() < SCATTER_EXTREMES_OPSET) return false;
    bx_tensor *base = widened(call->in[BXI_SCATTER_BASE]);
    bx_tensor *y = bxi_emit(
        "ScatterElements",
        BX_LIST(base, call->in[BXI_SCATTER_INDICES], widened(call->in[BXI_SCATTER_UPDATES])), base->array,
        BXI_ATTRIBUTES(BXI_INT("axis", attrs->axis), BXI_TEXT("reduction", reductions[attrs->combine])));
    call->out[0] = bxi_as_dtype(y, bx_dtype_of(call->out[0]));
    return true;
}

bool bxi_cumsum_to_onnx(const bxi_call *call) {
    if (attrs_of(call)->combine > BXI_COMBINE_ADD) return false;
    bx_tensor *x = widened(call->in[0]);
    bx_tensor *sums = bxi_emit("CumSum", BX_LIST(x, bx_integer(attrs_of(call)->axis)), x->array, NULL);
    call->out[0] = bxi_as_dtype(sums, bx_dtype_of(call->out[0]));
    return true;
}

/* For argsort and top-k. ONNX's TopK is stable too. */
bool bxi_order_to_onnx(const bxi_call *call) {
    const bxi_axis_attrs *attrs = attrs_of(call);
    bx_tensor *x = widened(call->in[0]), *out[2];
    bxi_array likes[] = {*call->out[0]->array, *call->out[0]->array};
    likes[0].dtype = bx_dtype_of(x);
    bxi_emit_many("TopK", BX_LIST(x, bxi_emit_integers(&likes[0].shape.dims[attrs->axis], 1)), likes, out,
                  BXI_COUNT(out),
                  BXI_ATTRIBUTES(BXI_INT("axis", attrs->axis), BXI_INT("largest", attrs->descending != 0)));
    call->out[0] = out[1];
    return true;
}

bx_tensor *bxi_emit_position(const char *op, bx_tensor *x, bxi_axis_mask axes) {
    if (__builtin_popcount(axes) != 1) return NULL;
    int axis = __builtin_ctz(axes);
    bxi_array like = *x->array;
    like.dtype = BX_I64;
    like.shape.dims[axis] = 1;
    return bxi_emit(op, BX_LIST(widened(x)), &like, BXI_ATTRIBUTES(BXI_INT("axis", axis)));
}
