/* Running products and extremes along an axis. */
#include "ops/axis.h"
#include "ops/results.h"

#include <borax/index.h>
#include <borax/sort.h>

static bx_status infer_running(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = bxi_array_dense_like(x->dtype, &x->shape, x);
    return BX_OK;
}

#define RUNNING                                                                                              \
    .attrs_size = sizeof(bxi_axis_attrs), .infer = infer_running, .kernel = BXI_KERNEL_CUMSUM,               \
    .vmap = bxi_vmap_along_axis

static int axis_of(const bxi_call *call) {
    return ((const bxi_axis_attrs *)call->attrs)->axis;
}

/* ---- Products ---- */

/* Each element takes the value `distance` places before it, and the first ones `fill`. */
static bx_tensor *delayed(bx_tensor *x, int axis, int64_t distance, double fill) {
    bx_tensor *head = bx_slice(x, axis, 0, distance, 1);
    return bx_concat(
        BX_LIST(bx_full(bx_shape_of(head), fill, BX_LIKE(x)), bx_slice(x, axis, 0, -distance, 1)), axis);
}

/* h[i] = factors[i] h[i - 1] + terms[i], by doubling. It divides by nothing, so zeros need no care. */
static bx_tensor *recur(bx_tensor *factors, bx_tensor *terms, int axis) {
    for (int64_t distance = 1, length = bx_dim(terms, axis); distance < length; distance *= 2) {
        bx_tensor *reached =
            bx_mul(bx_slice(factors, axis, distance, length, 1), bx_slice(terms, axis, 0, -distance, 1));
        terms = bx_slice_update(terms, bx_add(bx_slice(terms, axis, distance, length, 1), reached), axis,
                                distance, length, 1);
        if (2 * distance < length) factors = bx_mul(factors, delayed(factors, axis, distance, 1));
    }
    return terms;
}

static void cumprod_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                        bx_tensor **grad_in) {
    (void)needed;
    int axis = axis_of(call);
    bx_tensor *x = bxi_widen(call->in[0]), *factors = delayed(bx_flip(x, BX_AXES(axis)), axis, 1, 1);
    bx_tensor *later =
        bx_flip(recur(factors, bx_flip(bxi_widen(grad_out[0]), BX_AXES(axis)), axis), BX_AXES(axis));
    grad_in[0] =
        bxi_as_dtype(bx_mul(later, delayed(bx_cumprod(x, axis), axis, 1, 1)), bx_dtype_of(call->in[0]));
}

static void cumprod_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    int axis = axis_of(call);
    bx_tensor *x = bxi_widen(call->in[0]),
              *terms = bx_mul(tangent_in[0], delayed(bx_cumprod(x, axis), axis, 1, 1));
    tangent_out[0] = bxi_as_dtype(recur(x, terms, axis), bx_dtype_of(call->in[0]));
}

static const bxi_op op_cumprod = {.name = "cumprod",
                                  RUNNING,
                                  .precision = BXI_PRECISION_F32,
                                  .vjp = cumprod_vjp,
                                  .reads = {BXI_IN(0)},
                                  .jvp = cumprod_jvp};

bx_tensor *bx_cumprod(bx_tensor *x, int axis) {
    bx_scope scope = bxi_enter("cumprod", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    if (!bxi_is_float(x->array->dtype)) x = bx_cast(x, BX_I64);
    return bx_scope_return(
        scope,
        bxi_apply(&op_cumprod, &(bxi_axis_attrs){.axis = axis, .combine = BXI_COMBINE_MUL}, BX_LIST(x)));
}

/* ---- Extremes ---- */

static const bxi_op op_extremes;

/* The latest position at which each extreme was attained. */
static bx_tensor *positions_of(bx_tensor *x, const bxi_axis_attrs *attrs) {
    x = bx_stop_gradient(x);
    bx_tensor *attains = bx_logical_or(bx_equal(x, bxi_apply(&op_extremes, attrs, BX_LIST(x))), bx_isnan(x));
    if (bxi_failed()) return attains;
    bx_tensor *marks = bx_where(attains, bxi_positions_along(x->array, attrs->axis), bx_integer(0));
    return bxi_apply(&op_extremes, &(bxi_axis_attrs){.axis = attrs->axis, .combine = BXI_COMBINE_MAX},
                     BX_LIST(marks));
}

static void extremes_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bx_scatter(bxi_zeros_like(call->in[0]->array), positions_of(call->in[0], call->attrs),
                            grad_out[0], axis_of(call), BX_OPTS(scatter, .mode = BX_SCATTER_ADD));
}

static void extremes_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = bx_gather(tangent_in[0], positions_of(call->in[0], call->attrs), axis_of(call));
}

static const bxi_op op_extremes = {
    .name = "running_extremes", RUNNING, .vjp = extremes_vjp, .reads = {BXI_IN(0)}, .jvp = extremes_jvp};

static bx_status find_extremes(const char *name, bx_tensor *x, bxi_axis_attrs attrs, bx_tensor **values,
                               bx_tensor **indices) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    bx_tensor *results[2] = {NULL};
    if (!bxi_failed() && !bxi_axis_resolve(&attrs.axis, bx_rank(x))) {
        bx_tensor *wide = bxi_is_float(x->array->dtype) ? x : bx_cast(x, BX_I64);
        if (values)
            results[0] = bxi_as_dtype(bxi_apply(&op_extremes, &attrs, BX_LIST(wide)), x->array->dtype);
        if (indices) results[1] = positions_of(wide, &attrs);
    }
    return bxi_return_to_places(scope, results, (bx_tensor * *[]){values, indices}, 2);
}

bx_status bx_cummax(bx_tensor *x, int axis, bx_tensor **values, bx_tensor **indices) {
    return find_extremes("cummax", x, (bxi_axis_attrs){.axis = axis, .combine = BXI_COMBINE_MAX}, values,
                         indices);
}

bx_status bx_cummin(bx_tensor *x, int axis, bx_tensor **values, bx_tensor **indices) {
    return find_extremes("cummin", x, (bxi_axis_attrs){.axis = axis, .combine = BXI_COMBINE_MIN}, values,
                         indices);
}
