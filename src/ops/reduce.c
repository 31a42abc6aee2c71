/* The public reductions: a row gives each one's body, written in the primitive reductions. */
#include "ops/elementwise.h"
#include "ops/onnx/rules.h"

#include <borax/activation.h>
#include <borax/complex.h>
#include <borax/reduce.h>

#include <math.h>

typedef struct request request;

/* Gives a result that keeps its axes. */
typedef bx_tensor *(*reducer)(bx_tensor *x, const request *what);

struct request {
    reducer reduce;
    double correction, order;
    bxi_axis_mask axes;
    int32_t widens; /* half types go through the body as f32 */
};

typedef enum trait {
    TAKES_REALS = 1 << 0,
    NEEDS_ELEMENTS = 1 << 1,
    IS_SENSITIVE = 1 << 2, /* mixed precision runs it in f32 */
    IS_PRIMITIVE = 1 << 3, /* on floats it is a single op, with nothing to fuse */
} trait;

static void reduce_body(const bxi_call *call) {
    const request *what = call->attrs;
    bx_tensor *x = call->in[0];
    call->out[0] =
        what->widens ? bxi_as_dtype(what->reduce(bxi_widen(x), what), bx_dtype_of(x)) : what->reduce(x, what);
}

static bx_tensor *drop_axes(bx_tensor *x, bxi_axis_mask axes) {
    bx_shape shape = x->array->shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        if (bxi_has_axis(axes, axis)) bxi_shape_remove(&shape, axis);
    return bxi_as_shape(x, &shape);
}

static bx_tensor *reduce(const char *name, reducer body, unsigned traits, bx_tensor *x,
                         const bx_reduce_opts *opts) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    bx_reduce_opts options;
    bxi_axis_mask axes;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_axes_resolve(&options.axes, bx_rank(x), &axes))
        return bx_scope_return(scope, NULL);
    if (options.axes.count == 0) axes = (1U << bx_rank(x)) - 1;
    if (traits & NEEDS_ELEMENTS && bxi_count_over(&x->array->shape, axes) == 0)
        return bxi_reject(scope, BX_ERROR_SHAPE, "an axis to reduce in %s is empty",
                          BXI_SHAPE_TEXT(x->array->shape));
    request what = {body, bxi_value_or(options.correction, 1), bxi_value_or(options.order, 2), axes,
                    (traits & TAKES_REALS) != 0};
    if (isnan(what.order) || !isfinite(what.correction))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "order %g with correction %g has no meaning", what.order,
                          what.correction);

    if (bxi_is_complex(bx_dtype_of(x))) what.widens = false;
    if (what.widens) x = bxi_as_float(x);
    if (traits & IS_SENSITIVE) x = bxi_apply_precision(x, BXI_PRECISION_F32);
    bx_tensor *result = traits & IS_PRIMITIVE && bxi_is_float(bx_dtype_of(x))
                            ? body(x, &what)
                            : bxi_fuse_one(reduce_body, &what, sizeof what, BX_LIST(x));
    return bx_scope_return(scope, options.keep_axes ? result : drop_axes(result, axes));
}

/* ---- Bodies ---- */

static bx_tensor *accumulable(bx_tensor *x) {
    return bxi_is_differentiable(bx_dtype_of(x)) ? x : bxi_as_dtype(x, BX_I64);
}

static bx_tensor *sum(bx_tensor *x, const request *what) {
    return bxi_sum_over(accumulable(x), what->axes);
}

static bx_tensor *product(bx_tensor *x, const request *what) {
    return bxi_prod_over(accumulable(x), what->axes);
}

static bx_tensor *highest(bx_tensor *x, const request *what) {
    return bxi_max_over(x, what->axes);
}

static bx_tensor *lowest(bx_tensor *x, const request *what) {
    return bxi_min_over(x, what->axes);
}

static bx_tensor *mean(bx_tensor *x, const request *what) {
    return bxi_mean_over(x, what->axes);
}

static bx_tensor *first_position_of(bx_tensor *extreme, bx_tensor *x, bxi_axis_mask axes) {
    bx_shape row = x->array->shape;
    for (int axis = 0; axis < row.rank; axis++)
        if (!bxi_has_axis(axes, axis)) row.dims[axis] = 1;
    bx_tensor *found = bx_logical_or(bx_equal(x, extreme), bx_isnan(x));
    bool is_short = bxi_shape_numel(&row) < INT32_MAX; /* narrower integers compare faster */
    bx_tensor *positions = bx_cast(bxi_iota(x->array->device, &row), is_short ? BX_I32 : BX_I64);
    bx_tensor *candidates = bx_where(found, positions, bx_integer(is_short ? INT32_MAX : INT64_MAX));
    return bx_cast(bxi_min_over(candidates, axes), BX_I64);
}

static bx_tensor *position_of_highest(bx_tensor *x, const request *what) {
    bx_tensor *node = bxi_is_exporting() ? bxi_emit_position("ArgMax", x, what->axes) : NULL;
    return node ? node : first_position_of(highest(x, what), x, what->axes);
}

static bx_tensor *position_of_lowest(bx_tensor *x, const request *what) {
    bx_tensor *node = bxi_is_exporting() ? bxi_emit_position("ArgMin", x, what->axes) : NULL;
    return node ? node : first_position_of(lowest(x, what), x, what->axes);
}

static bx_tensor *any(bx_tensor *x, const request *what) {
    return bx_cast(sum(bxi_as_dtype(x, BX_BOOL), what), BX_BOOL);
}

static bx_tensor *all(bx_tensor *x, const request *what) {
    return bx_logical_not(sum(bx_logical_not(x), what));
}

static bx_tensor *variance(bx_tensor *x, const request *what) {
    if (bxi_is_complex(bx_dtype_of(x))) return bx_add(variance(bx_real(x), what), variance(bx_imag(x), what));
    double count = (double)bxi_count_over(&x->array->shape, what->axes);
    /*
     * The corrected two-pass formula. For data far from zero, the mean's rounding error can be as large as
     * the spread. The offsets from the mean would sum to zero without that error, so their sum measures it.
     */
    bx_tensor *offsets = bx_sub(x, mean(x, what)), *excess = sum(offsets, what);
    bx_tensor *spread =
        bx_sub(sum(bx_square(offsets), what), bx_mul(excess, bx_div(excess, bx_scalar(count))));
    return bx_div(bx_clamp(spread, bx_scalar(0), NULL), bx_scalar(fmax(0, count - what->correction)));
}

static bx_tensor *deviation(bx_tensor *x, const request *what) {
    return bxi_power_flat_at_zero(variance(x, what), 0.5);
}

static bx_tensor *norm(bx_tensor *x, const request *what) {
    double p = what->order;
    if (bxi_is_complex(bx_dtype_of(x))) x = bx_abs(x);
    if (p == 0) return sum(bx_cast(bx_cast(x, BX_BOOL), bx_dtype_of(x)), what);
    if (p == 1) return sum(bx_abs(x), what);
    if (p == INFINITY) return bx_relu(highest(bx_abs(x), what)); /* the relu is for an empty row */
    if (p == -INFINITY) return lowest(bx_abs(x), what);
    return bxi_power_flat_at_zero(sum(p == 2 ? bx_square(x) : bxi_power_flat_at_zero(bx_abs(x), p), what),
                                  1 / p);
}

static bx_tensor *log_sum_exp(bx_tensor *x, const request *what) {
    bx_tensor *shift = highest(bx_stop_gradient(x), what);
    shift = bxi_only_where(bx_isfinite(shift), shift);
    return bx_add(bx_log(sum(bx_exp(bx_sub(x, shift)), what)), shift);
}

#define ROW(function, body, traits)                                                                          \
    bx_tensor *function(bx_tensor *x, const bx_reduce_opts *opts) {                                          \
        return reduce(BXI_OP_NAME(function), body, traits, x, opts);                                         \
    }

// clang-format off
ROW(bx_sum,         sum,                 IS_PRIMITIVE | IS_SENSITIVE)
ROW(bx_prod,        product,             IS_PRIMITIVE | IS_SENSITIVE)
ROW(bx_max,         highest,             IS_PRIMITIVE | NEEDS_ELEMENTS)
ROW(bx_min,         lowest,              IS_PRIMITIVE | NEEDS_ELEMENTS)
ROW(bx_argmax,      position_of_highest, NEEDS_ELEMENTS)
ROW(bx_argmin,      position_of_lowest,  NEEDS_ELEMENTS)
ROW(bx_any,         any,                 0)
ROW(bx_all,         all,                 0)
ROW(bx_mean,        mean,                TAKES_REALS | IS_PRIMITIVE)
ROW(bx_var,         variance,            TAKES_REALS | IS_SENSITIVE)
ROW(bx_std,         deviation,           TAKES_REALS | IS_SENSITIVE)
ROW(bx_vector_norm, norm,                TAKES_REALS | IS_SENSITIVE)
ROW(bx_logsumexp,   log_sum_exp,         TAKES_REALS | IS_SENSITIVE)
// clang-format on
