/* Order statistics and distances. */
#include "ops/axis.h"
#include "ops/elementwise.h"

#include <borax/index.h>
#include <borax/sort.h>
#include <borax/statistics.h>

#include <math.h>

/* ---- Quantiles ---- */

/* Sorted lines [count, others], one for each result. `result` gets the results' shape. NULL on failure. */
static bx_tensor *sorted_lines(bx_tensor *x, const bx_axes *axes, bool keep_axes, bx_shape *result) {
    bxi_axis_mask reduced;
    if (bxi_axes_resolve(axes, bx_rank(x), &reduced)) return NULL;
    if (axes->count == 0) reduced = (1U << bx_rank(x)) - 1;
    int64_t count = bxi_count_over(&x->array->shape, reduced);
    if (count == 0) {
        bxi_raise(BX_ERROR_SHAPE, "an axis to reduce in %s is empty", BXI_SHAPE_TEXT(x->array->shape));
        return NULL;
    }
    bx_axes order = {0};
    *result = BX_RANK0;
    for (int axis = 0; axis < bx_rank(x); axis++) {
        if (!bxi_has_axis(reduced, axis)) order.at[order.count++] = axis;
        if (!bxi_has_axis(reduced, axis) || keep_axes)
            result->dims[result->rank++] = bxi_has_axis(reduced, axis) ? 1 : bx_dim(x, axis);
    }
    for (int axis = 0; axis < bx_rank(x); axis++)
        if (bxi_has_axis(reduced, axis)) order.at[order.count++] = axis;
    return bx_transpose(
        bx_sort(bx_reshape(bx_permute(x, order), BX_SHAPE(bx_numel(x) / count, count)), 1, NULL), 0, 1);
}

/* A NaN is sorted last. */
static bx_tensor *unless_nan(bx_tensor *found, bx_tensor *lines) {
    bx_tensor *last = bx_select(lines, 0, -1);
    return bx_where(bx_isnan(last), last, found);
}

bx_tensor *bx_median(bx_tensor *x, const bx_reduce_opts *opts) {
    bx_scope scope = bxi_enter("median", BX_LIST(x));
    bx_reduce_opts options;
    bx_shape shape;
    bx_tensor *lines = bxi_failed() || BXI_READ_OPTIONS(options, opts)
                           ? NULL
                           : sorted_lines(x, &options.axes, options.keep_axes, &shape);
    if (!lines) return bx_scope_return(scope, NULL);
    return bx_scope_return(
        scope, bx_reshape(unless_nan(bx_select(lines, 0, (bx_dim(lines, 0) - 1) / 2), lines), shape));
}

/* Gives [shares, others] for a vector of f64 shares. */
static bx_tensor *interpolate(bx_tensor *lines, bx_tensor *shares, bx_between between) {
    int64_t count = bx_dim(lines, 0);
    bx_tensor *is_valid =
        bx_logical_and(bx_greater_equal(shares, bx_scalar(0)), bx_less_equal(shares, bx_scalar(1)));
    bx_tensor *rank = bx_mul_scalar(shares, (double)count - 1);
    bx_tensor *whole = (between == BX_BETWEEN_HIGHER    ? bx_ceil
                        : between == BX_BETWEEN_NEAREST ? bx_round
                                                        : bx_floor)(rank);
    bx_tensor *first = bx_take(
        lines, bxi_indices_if(is_valid, bx_cast(whole, BX_I64), count, "shares must be from 0 to 1"), 0);
    if (between != BX_BETWEEN_LINEAR && between != BX_BETWEEN_MIDPOINT) return first;

    bx_tensor *next =
        bx_take(lines, bx_clamp(bx_cast(bx_ceil(rank), BX_I64), bx_integer(0), bx_integer(count - 1)), 0);
    bx_tensor *weight = between == BX_BETWEEN_MIDPOINT
                            ? bx_scalar(0.5)
                            : bx_unsqueeze(bx_cast(bx_sub(rank, whole), bx_dtype_of(lines)), 1);
    /* This form is exact between equal elements, and the other keeps an infinity from becoming NaN. */
    bx_tensor *gap = bx_sub(next, first), *is_finite = bx_isfinite(gap);
    bx_tensor *stepped = bx_add(first, bx_mul(weight, bxi_only_where(is_finite, gap)));
    bx_tensor *far =
        bx_add(bx_mul(bx_sub(bx_scalar(1), weight), bxi_only_where(bx_logical_not(is_finite), first)),
               bx_mul(weight, bxi_only_where(bx_logical_not(is_finite), next)));
    return bx_where(bx_logical_or(is_finite, bx_equal(first, next)), stepped, far);
}

bx_tensor *bx_quantile(bx_tensor *x, bx_tensor *shares, const bx_quantile_opts *opts) {
    bx_scope scope = bxi_enter("quantile", BX_LIST(x, shares));
    bx_quantile_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_same_device(BX_LIST(x, shares)))
        return bx_scope_return(scope, NULL);
    if ((unsigned)options.between > BX_BETWEEN_MIDPOINT)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%d is not a bx_between", options.between);
    if (bxi_is_number(shares) && !(shares->value->number.real >= 0 && shares->value->number.real <= 1))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "shares must be from 0 to 1, not %g",
                          shares->value->number.real);
    bx_shape shape = {0};
    x = bxi_as_float(x);
    bx_tensor *lines = sorted_lines(bxi_widen(x), &options.axes, options.keep_axes, &shape);
    for (int axis = 0; lines && axis < bx_rank(shares); axis++)
        bxi_shape_insert(&shape, axis, bx_dim(shares, axis));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    bx_tensor *found =
        interpolate(lines, bx_flatten(bxi_convert(shares, BX_F64, bx_device_of(x)), 0, -1), options.between);
    return bx_scope_return(scope, bx_reshape(bxi_as_dtype(unless_nan(found, lines), bx_dtype_of(x)), shape));
}

/* ---- Distances, between a [..., m, 1, features] and b [..., 1, n, features] of one rank ---- */

static double order_of(const bxi_call *call) {
    return *(const double *)call->attrs;
}

static bx_tensor *differences_in(const bxi_call *call) {
    return bx_sub(bxi_widen(call->in[0]), bxi_widen(call->in[1]));
}

static void distances_body(const bxi_call *call) {
    bx_reduce_opts over = {
        .size = sizeof over, .axes = BX_AXES(-1), .keep_axes = true, .order = BX_SOME(order_of(call))};
    call->out[0] = bxi_as_dtype(bx_vector_norm(differences_in(call), &over), bx_dtype_of(call->in[0]));
}

typedef struct slope_attrs {
    double order;
    int64_t input;
} slope_attrs;

/* Takes a, b, the distances and their gradient. */
static void gradient_body(const bxi_call *call) {
    const slope_attrs *attrs = call->attrs;
    bx_tensor *own = call->in[attrs->input], *distances = bxi_widen(call->in[2]);
    bx_tensor *shares = bx_div(differences_in(call),
                               bx_where(bx_greater(distances, bx_scalar(0)), distances, bx_scalar(INFINITY)));
    if (attrs->order != 2)
        shares = bx_mul(bx_sign(shares), bxi_power_flat_at_zero(bx_abs(shares), attrs->order - 1));
    bx_tensor *sums = bxi_sum_to(bx_mul(shares, call->in[3]), &own->array->shape);
    call->out[0] = bxi_as_dtype(attrs->input ? bx_neg(sums) : sums, bx_dtype_of(own));
}

/* The composed rule would store every difference. */
static void distances_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    for (int i = 0; i < 2; i++)
        if (needed[i])
            grad_in[i] = bxi_fuse_one(gradient_body, &(slope_attrs){.order = order_of(call), .input = i},
                                      sizeof(slope_attrs),
                                      BX_LIST(call->in[0], call->in[1], call->out[0], grad_out[0]));
}

static const bxi_op op_distances = {
    .name = "cdist",
    .attrs_size = sizeof(double),
    .precision = BXI_PRECISION_F32,
    .flags = BXI_OP_FUSED | BXI_OP_READS_ALL,
    .compose = distances_body,
    .vjp = distances_vjp,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_cdist(bx_tensor *a, bx_tensor *b, const bx_cdist_opts *opts) {
    bx_scope scope = bxi_enter("cdist", BX_LIST(a, b));
    bx_cdist_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
    double order = bxi_value_or(options.order, 2);
    if (!(order >= 0))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the order, %g, must not be negative", order);
    if (bx_rank(a) < 2 || bx_rank(b) < 2 || bx_dim(a, -1) != bx_dim(b, -1))
        return bxi_reject(scope, BX_ERROR_SHAPE, "shapes %s and %s are not rows of the same features",
                          BXI_SHAPE_TEXT(a->array->shape), BXI_SHAPE_TEXT(b->array->shape));
    bx_dtype dtype = bxi_promote(BX_LIST(a, b));
    if (!bxi_is_float(dtype)) dtype = BX_F32;
    bx_tensor *in[] = {bx_unsqueeze(bxi_as_dtype(a, dtype), -2), bx_unsqueeze(bxi_as_dtype(b, dtype), -3)};
    for (int i = 0; i < 2; i++)
        while (!bxi_failed() && bx_rank(in[i]) < bx_rank(in[!i])) in[i] = bx_unsqueeze(in[i], 0);
    bx_list both = {2, in};
    bool is_smooth = order > 0 && isfinite(order);
    bx_tensor *distances = is_smooth ? bxi_apply(&op_distances, &order, both)
                                     : bxi_fuse_one(distances_body, &order, sizeof order, both);
    return bx_scope_return(scope, bx_squeeze(distances, -1));
}
