/* Reductions, running sums and ordering. */
#include "onnx/operator.h"

#include "ops/rules.h"

#include <math.h>

static bx_tensor *reduce(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bx_reduce_opts over = {sizeof over, bxi_onnx_axes(bxi_attribute_or_input(op, "axes", 1), bx_rank(x)),
                           bxi_attribute_int(op, "keepdims", 1) != 0};
    /* Reducing no axis still squares, or takes the logarithm. */
    if (over.axes.count == 0 && bxi_attribute_int(op, "noop_with_empty_axes", 0)) {
        x = bx_unsqueeze(x, 0);
        over = *BX_OVER(0);
    }
    return bx_cast(op->node->row->reduce(x, &over), bx_dtype_of(x));
}

/* f32 would lose large integers. */
static bx_tensor *as_real(bx_tensor *x) {
    return bx_dtype_is_float(bx_dtype_of(x)) ? x : bx_cast(x, BX_F64);
}

static bx_tensor *l1(bx_tensor *x, const bx_reduce_opts *over) {
    return bx_sum(bx_abs(x), over);
}

static bx_tensor *l2(bx_tensor *x, const bx_reduce_opts *over) {
    return bx_vector_norm(as_real(x), over);
}

static bx_tensor *log_sum(bx_tensor *x, const bx_reduce_opts *over) {
    return bx_log(bx_sum(bxi_widen(as_real(x)), over));
}

static bx_tensor *log_sum_exp(bx_tensor *x, const bx_reduce_opts *over) {
    return bx_numel(x) ? bx_logsumexp(as_real(x), over) : log_sum(x, over);
}

/* Rounded towards zero. Quotients and remainders are summed apart, so that nothing overflows. */
static bx_tensor *integer_mean(bx_tensor *x, const bx_reduce_opts *over) {
    int64_t count = over->axes.count ? 1 : bx_numel(x);
    for (int i = 0; i < over->axes.count; i++) count *= bx_dim(x, over->axes.at[i]);
    bx_tensor *wide = bx_cast(x, BX_I64), *divisor = bx_integer(count), *zero = bx_integer(0);
    bx_tensor *rest = bx_sum(bx_mod(wide, divisor), over);
    bx_tensor *below = bx_add(bx_sum(bx_floor_div(wide, divisor), over), bx_floor_div(rest, divisor));
    return bx_add(below, bx_logical_and(bx_less(below, zero), bx_not_equal(bx_mod(rest, divisor), zero)));
}

/* The mean of nothing is zero, as in ONNX Runtime. */
static bx_tensor *mean(bx_tensor *x, const bx_reduce_opts *over) {
    if (bx_numel(x) == 0) return bx_sum(x, over);
    return bx_dtype_is_float(bx_dtype_of(x)) ? bx_mean(x, over) : integer_mean(x, over);
}

static bx_tensor *sum_square(bx_tensor *x, const bx_reduce_opts *over) {
    return bx_sum(bx_square(bxi_widen(x)), over);
}

/* The extremes of nothing are the ends of the dtype's range, where the cast back saturates. */
static bx_tensor *maximum(bx_tensor *x, const bx_reduce_opts *over) {
    if (bx_dtype_of(x) == BX_BOOL) return bx_any(x, over);
    return bx_numel(x) ? bx_max(x, over) : bx_add_scalar(bx_sum(x, over), -INFINITY);
}

static bx_tensor *minimum(bx_tensor *x, const bx_reduce_opts *over) {
    if (bx_dtype_of(x) == BX_BOOL) return bx_all(x, over);
    return bx_numel(x) ? bx_min(x, over) : bx_add_scalar(bx_sum(x, over), INFINITY);
}

static bx_tensor *position_of_extreme(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int axis = bxi_attribute_axis(op, 0, bx_rank(x));
    bx_reduce_opts over = {sizeof over, BX_AXES(axis), bxi_attribute_int(op, "keepdims", 1) != 0};
    if (!bxi_attribute_int(op, "select_last_index", 0)) return op->node->row->reduce(x, &over);
    return bx_sub(bx_integer(bx_dim(x, axis) - 1), op->node->row->reduce(bx_flip(x, over.axes), &over));
}

static bx_tensor *accumulate(const bxi_onnx_call *op, bx_tensor *(*running)(bx_tensor *x, int axis),
                             int64_t identity) {
    bx_tensor *x = op->in[0];
    int axis = bxi_onnx_axis(bxi_host_int(op->in[1], 0), bx_rank(x));
    bool is_reversed = bxi_attribute_int(op, "reverse", 0);
    if (is_reversed) x = bx_flip(x, BX_AXES(axis));
    if (bxi_attribute_int(op, "exclusive", 0))
        x = bx_slice_update(bx_roll(x, axis, 1), bx_integer(identity), axis, 0, 1, 1);
    bx_tensor *sums = bx_cast(running(x, axis), bx_dtype_of(x));
    return is_reversed ? bx_flip(sums, BX_AXES(axis)) : sums;
}

static bx_tensor *cumulative_sum(const bxi_onnx_call *op) {
    return accumulate(op, bx_cumsum, 0);
}

static bx_tensor *cumulative_product(const bxi_onnx_call *op) {
    return accumulate(op, bx_cumprod, 1);
}

static bx_tensor *top_k(const bxi_onnx_call *op) {
    bx_tensor *values = NULL;
    bx_top_k(op->in[0], bxi_attribute_axis(op, -1, bx_rank(op->in[0])),
             bxi_host_int(op->in[1], bxi_attribute_int(op, "k", -1)), &values, &op->out[1],
             BX_OPTS(top_k, .smallest = !bxi_attribute_int(op, "largest", 1)));
    return values;
}

// clang-format off
#define REDUCTION(name, function) \
    {name, reduce, 1, 2, "axes keepdims noop_with_empty_axes", .host_inputs = BXI_INPUT(1), .reduce = (function)}
// clang-format on

const bxi_onnx_operator bxi_onnx_reductions[] = {
    {"ArgMax", position_of_extreme, 1, .attributes = "axis keepdims select_last_index", .reduce = bx_argmax},
    {"ArgMin", position_of_extreme, 1, .attributes = "axis keepdims select_last_index", .reduce = bx_argmin},
    {"CumProd", cumulative_product, 2, .attributes = "exclusive reverse", .host_inputs = BXI_INPUT(1)},
    {"CumSum", cumulative_sum, 2, .attributes = "exclusive reverse", .host_inputs = BXI_INPUT(1)},
    REDUCTION("ReduceL1", l1),
    REDUCTION("ReduceL2", l2),
    REDUCTION("ReduceLogSum", log_sum),
    REDUCTION("ReduceLogSumExp", log_sum_exp),
    REDUCTION("ReduceMax", maximum),
    REDUCTION("ReduceMean", mean),
    REDUCTION("ReduceMin", minimum),
    REDUCTION("ReduceProd", bx_prod),
    REDUCTION("ReduceSum", bx_sum),
    REDUCTION("ReduceSumSquare", sum_square),
    {"TopK", top_k, 1, 2, "axis k largest sorted", 2, .host_inputs = BXI_INPUT(1)},
    {0},
};
