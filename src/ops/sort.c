/* Running sums and ordering along an axis. */
#include "ops/axis.h"
#include "ops/onnx/rules.h"
#include "ops/results.h"

#include <borax/index.h>
#include <borax/sort.h>

static bx_status infer_like_input(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = bxi_array_dense_like(x->dtype, &x->shape, x);
    return BX_OK;
}

static void cumsum_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    (void)needed;
    int axis = ((const bxi_axis_attrs *)call->attrs)->axis;
    grad_in[0] = bx_flip(bx_cumsum(bx_flip(grad_out[0], BX_AXES(axis)), axis), BX_AXES(axis));
}

static const bxi_op op_cumsum = {
    .name = "cumsum",
    .attrs_size = sizeof(bxi_axis_attrs),
    .precision = BXI_PRECISION_F32,
    .infer = infer_like_input,
    .kernel = BXI_KERNEL_CUMSUM,
    .on_complex = bxi_complex_linear,
    .vjp = cumsum_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_along_axis,
    .to_onnx = bxi_cumsum_to_onnx,
};

bx_tensor *bx_cumsum(bx_tensor *x, int axis) {
    bx_scope scope = bxi_enter("cumsum", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    if (!bxi_is_differentiable(x->array->dtype)) x = bx_cast(x, BX_I64);
    return bx_scope_return(scope, bxi_apply(&op_cumsum, &(bxi_axis_attrs){.axis = axis}, BX_LIST(x)));
}

static bx_status infer_argsort(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = bxi_array_dense_like(BX_I64, &x->shape, x);
    return BX_OK;
}

static const bxi_op op_argsort = {
    .name = "argsort",
    .attrs_size = sizeof(bxi_axis_attrs),
    .flags = BXI_OP_NO_GRADIENT,
    .infer = infer_argsort,
    .kernel = BXI_KERNEL_ARGSORT,
    .vmap = bxi_vmap_along_axis,
    .to_onnx = bxi_order_to_onnx,
};

bx_tensor *bx_argsort(bx_tensor *x, int axis, const bx_sort_opts *opts) {
    bx_sort_opts options;
    bx_scope scope = bxi_enter("argsort", BX_LIST(x));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_axis_resolve(&axis, bx_rank(x)))
        return bx_scope_return(scope, NULL);
    bxi_axis_attrs attrs = {.axis = axis, .descending = options.descending};
    return bx_scope_return(scope, bxi_apply(&op_argsort, &attrs, BX_LIST(x)));
}

static bx_tensor *gather_in_order(bx_tensor *x, const bxi_axis_attrs *attrs) {
    return bx_gather(x, bxi_apply(&op_argsort, attrs, BX_LIST(x)), attrs->axis);
}

static void compose_sort(const bxi_call *call) {
    call->out[0] = gather_in_order(call->in[0], call->attrs);
}

/* Its kernel saves the gather, whose reads are scattered. Derivatives need the positions, and so compose it.
 */
static const bxi_op op_sort = {
    .name = "sort",
    .attrs_size = sizeof(bxi_axis_attrs),
    .infer = infer_like_input,
    .kernel = BXI_KERNEL_SORT,
    .compose = compose_sort,
    .vmap = bxi_vmap_along_axis,
};

bx_tensor *bx_sort(bx_tensor *x, int axis, const bx_sort_opts *opts) {
    bx_sort_opts options;
    bx_scope scope = bxi_enter("sort", BX_LIST(x));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_axis_resolve(&axis, bx_rank(x)))
        return bx_scope_return(scope, NULL);
    bxi_axis_attrs attrs = {.axis = axis, .descending = options.descending};
    bool has_kernel =
        bxi_launch_is_supported(&(bxi_launch){.kernel = BXI_KERNEL_SORT, .device = x->array->device});
    return bx_scope_return(scope,
                           has_kernel ? bxi_apply(&op_sort, &attrs, BX_LIST(x)) : gather_in_order(x, &attrs));
}

static bx_status infer_top_k(const bxi_call *call, bxi_array *out) {
    const bxi_axis_attrs *attrs = call->attrs;
    const bxi_array *x = call->in[0]->array;
    bx_shape shape = x->shape;
    shape.dims[attrs->axis] = attrs->size;
    *out = bxi_array_dense(BX_I64, x->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static const bxi_op op_top_k = {
    .name = "top_k",
    .attrs_size = sizeof(bxi_axis_attrs),
    .flags = BXI_OP_NO_GRADIENT,
    .infer = infer_top_k,
    .kernel = BXI_KERNEL_TOP_K,
    .vmap = bxi_vmap_along_axis,
    .to_onnx = bxi_order_to_onnx,
};

static void find_top_k(bx_tensor *x, int64_t k, int axis, const bx_top_k_opts *opts, bx_tensor **results) {
    bx_top_k_opts options;
    if (BXI_READ_OPTIONS(options, opts) || bxi_axis_resolve(&axis, bx_rank(x))) return;
    if (k < 0 || k > bx_dim(x, axis)) {
        bxi_raise(BX_ERROR_ARGUMENT, "cannot take %" PRId64 " elements along axis %d of shape %s", k, axis,
                  BXI_SHAPE_TEXT(x->array->shape));
        return;
    }
    bxi_axis_attrs attrs = {.axis = axis, .descending = !options.smallest, .size = k};
    results[1] = bxi_apply(&op_top_k, &attrs, BX_LIST(x));
    results[0] = bx_gather(x, results[1], axis);
}

bx_status bx_top_k(bx_tensor *x, int axis, int64_t k, bx_tensor **values, bx_tensor **indices,
                   const bx_top_k_opts *opts) {
    bx_tensor *results[2] = {NULL}, **wanted[2] = {values, indices};
    bx_scope scope = bxi_enter("top_k", BX_LIST(x));
    if (!bxi_failed()) find_top_k(x, k, axis, opts, results);
    return bxi_return_to_places(scope, results, wanted, 2);
}
