/* Pooling in ONNX. */
#include "core/level.h"
#include "ops/onnx/rules.h"
#include "ops/window.h"

#include <borax/index.h>
#include <borax/pad.h>
#include <borax/reduce.h>

#include <math.h>

enum {
    DILATED_MEAN_OPSET = 19
};

bxi_export_attribute bxi_pads_attribute(const bxi_window *window, int rank) {
    bxi_export_attribute pads = bxi_ints_attribute("pads", window->pad_lo, rank);
    for (int axis = 0; axis < rank; axis++) pads.ints[pads.count++] = window->pad_hi[axis];
    return pads;
}

/* A table that was computed on the host, in place of one axis of `x`, and of size 1 along the later ones. */
static bx_tensor *table_along(const bx_tensor *x, int axis, const double *values, bx_shape sizes,
                              bx_dtype dtype) {
    for (int later = axis + 1; later < bx_rank(x); later++) sizes.dims[sizes.rank++] = 1;
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *table = bx_from_host(values, sizes, BX_OPTS(tensor, .dtype = BX_F64));
    table = bx_to_device(bx_cast(table, dtype), bx_device_of(x));
    bxi_context = saved;
    return table;
}

static int64_t size_of(const bx_tensor *x, int spatial_axis) {
    return x->array->shape.dims[2 + spatial_axis];
}

/* Windows of unequal sizes, as a gather. A short one repeats its last cell, which a mean gives no weight. */
static bx_tensor *pool_unevenly(bx_tensor *x, int axis, int64_t out, bool is_mean) {
    int64_t in = bx_dim(x, axis), widest = (in + out - 1) / out + 1;
    double *cells = bxi_scope_alloc((size_t)(2 * out * widest), sizeof *cells);
    if (!cells) return bxi_tensor_error();
    double *weights = cells + out * widest;
    for (int64_t o = 0; o < out; o++) {
        int64_t start = o * in / out, count = ((o + 1) * in + out - 1) / out - start;
        for (int64_t k = 0; k < widest; k++) {
            cells[o * widest + k] = (double)(start + (k < count ? k : count - 1));
            weights[o * widest + k] = k < count ? 1 / (double)count : 0;
        }
    }
    bx_shape sizes = BX_SHAPE(out, widest);
    bx_tensor *windows = bx_take(x, table_along(x, bx_rank(x), cells, sizes, BX_I64), axis);
    if (!is_mean) return bx_max(windows, BX_OVER(axis + 1));
    return bx_sum(bx_mul(windows, table_along(x, axis, weights, sizes, bx_dtype_of(x))), BX_OVER(axis + 1));
}

/* Makes even adaptive windows into plain ones. False if they are uneven. */
static bool as_plain_windows(bxi_pool_attrs *pool, const bxi_call *call) {
    for (int axis = 0; pool->adaptive && axis < bx_rank(call->in[0]) - 2; axis++) {
        int64_t in = size_of(call->in[0], axis), out = size_of(call->out[0], axis);
        if (out == 0 || in % out != 0) return false;
        pool->size[axis] = pool->window.stride[axis] = in / out;
        pool->window.dilation[axis] = 1;
    }
    return true;
}

static bool adaptive_to_onnx(const bxi_call *call, bool is_mean) {
    if (bx_numel(call->out[0]) == 0) return false;
    bx_tensor *y = call->in[0];
    for (int axis = 2; axis < bx_rank(call->out[0]) && !bxi_failed(); axis++)
        if (bx_dim(y, axis) != bx_dim(call->out[0], axis))
            y = pool_unevenly(y, axis, bx_dim(call->out[0], axis), is_mean);
    call->out[0] = y;
    return true;
}

/*
 * Runtimes disagree on the last window of ceil mode, so it gets more padding instead. Returns whether there
 * was any such window.
 */
static bool pad_for_last_windows(bxi_pool_attrs *pool, const bxi_call *call) {
    bxi_window *window = &pool->window;
    bool has_grown = false;
    for (int axis = 0; axis < bx_rank(call->in[0]) - 2; axis++) {
        int64_t reach = (size_of(call->out[0], axis) - 1) * window->stride[axis] +
                        bxi_window_span(window, axis, pool->size[axis]);
        int64_t needed = reach - window->pad_lo[axis] - size_of(call->in[0], axis);
        has_grown |= needed > window->pad_hi[axis];
        if (needed > window->pad_hi[axis]) window->pad_hi[axis] = needed;
    }
    return has_grown;
}

/* ONNX Runtime takes no padding that is as wide as the window, so that becomes a node of its own. */
static bool has_wide_padding(const bxi_pool_attrs *pool, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (pool->window.pad_lo[axis] >= pool->size[axis] || pool->window.pad_hi[axis] >= pool->size[axis])
            return true;
    return false;
}

static bool is_dilated(const bxi_pool_attrs *pool, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (pool->window.dilation[axis] > 1) return true;
    return false;
}

static bx_tensor *pad_beforehand(bx_tensor *x, bxi_window *window, double value) {
    bx_shape low = {.rank = bx_rank(x) - 2}, high = low;
    for (int axis = 0; axis < low.rank; axis++) {
        low.dims[axis] = window->pad_lo[axis];
        high.dims[axis] = window->pad_hi[axis];
        window->pad_lo[axis] = window->pad_hi[axis] = 0;
    }
    return bx_pad(x, low, high, BX_OPTS(pad, .value = value));
}

static bx_tensor *emit_pool(const bxi_call *call, const char *op, bx_tensor *x, const bxi_pool_attrs *pool,
                            bxi_export_attribute setting) {
    int rank = bx_rank(call->out[0]) - 2;
    bxi_array like = *call->out[0]->array;
    like.dtype = bx_dtype_of(x);
    bxi_export_attribute dilations = bxi_ints_attribute("dilations", pool->window.dilation, rank);
    return bxi_emit(op, BX_LIST(x), &like,
                    BXI_ATTRIBUTES(bxi_ints_attribute("kernel_shape", pool->size, rank),
                                   bxi_ints_attribute("strides", pool->window.stride, rank),
                                   bxi_pads_attribute(&pool->window, rank), setting,
                                   is_dilated(pool, rank) ? dilations : (bxi_export_attribute){0}));
}

bool bxi_max_pool_to_onnx(const bxi_call *call) {
    bxi_pool_attrs pool = *(const bxi_pool_attrs *)call->attrs;
    bx_tensor *x = call->in[0];
    bx_dtype dtype = bx_dtype_of(x);
    if (!as_plain_windows(&pool, call)) return adaptive_to_onnx(call, false);
    /* ONNX pools no wide integers, and no float holds every i64. */
    if (dtype == BX_I64) return false;
    x = bxi_as_dtype(x, bxi_is_float(dtype) ? bxi_export_dtype(dtype) : dtype == BX_I32 ? BX_F64 : BX_F32);
    pad_for_last_windows(&pool, call);
    int rank = bx_rank(call->in[0]) - 2;
    bool may_miss_input = has_wide_padding(&pool, rank) || is_dilated(&pool, rank);
    if (may_miss_input) x = pad_beforehand(x, &pool.window, -INFINITY);
    bx_tensor *y = emit_pool(call, "MaxPool", x, &pool, BXI_INT("ceil_mode", 0));
    /* ONNX Runtime's maximum starts from the lowest finite number. */
    if (may_miss_input && !bxi_failed()) {
        bx_tensor *lowest = bx_scalar(bxi_dtype_row_of(bx_dtype_of(y))->lowest);
        y = bx_where(bx_less_equal(y, lowest), bx_scalar(-INFINITY), y);
    }
    call->out[0] = bxi_as_dtype(y, dtype);
    return true;
}

/* ONNX counts positions across the whole batch, and Borax within a channel's plane. */
bool bxi_max_pool_index_to_onnx(const bxi_call *call) {
    bxi_pool_attrs pool = *(const bxi_pool_attrs *)call->attrs;
    bx_tensor *x = call->in[0], *out[2];
    int rank = bx_rank(x) - 2;
    if (pool.adaptive || !bxi_is_float(bx_dtype_of(x))) return false;
    pad_for_last_windows(&pool, call);
    if (has_wide_padding(&pool, rank) || is_dilated(&pool, rank)) return false;
    bxi_array likes[] = {*call->out[0]->array, *call->out[0]->array};
    likes[0].dtype = bx_dtype_of(x);
    bxi_emit_many("MaxPool", BX_LIST(x), likes, out, BXI_COUNT(out),
                  BXI_ATTRIBUTES(bxi_ints_attribute("kernel_shape", pool.size, rank),
                                 bxi_ints_attribute("strides", pool.window.stride, rank),
                                 bxi_pads_attribute(&pool.window, rank)));
    int64_t plane = 1;
    for (int axis = 0; axis < rank; axis++) plane *= size_of(x, axis);
    call->out[0] = bx_fmod(out[1], bx_integer(plane));
    return true;
}

/* What turns the means of whole windows along an axis into those that the op's divisor asks for. */
static bx_tensor *divisor_correction(const bxi_call *call, int axis) {
    const bxi_pool_attrs *pool = call->attrs;
    const bxi_window *window = &pool->window;
    int64_t out = size_of(call->out[0], axis), first = 0, end = size_of(call->in[0], axis);
    if (pool->divisor == BXI_COUNT_NOTHING) return bx_scalar((double)pool->size[axis]);
    if (pool->divisor == BXI_COUNT_PADDING) first -= window->pad_lo[axis], end += window->pad_hi[axis];
    double *factors = bxi_scope_alloc((size_t)out, sizeof *factors);
    if (!factors) return bxi_tensor_error();
    for (int64_t o = 0; o < out; o++) {
        int64_t count = 0, cell = o * window->stride[axis] - window->pad_lo[axis];
        for (int64_t k = 0; k < pool->size[axis]; k++, cell += window->dilation[axis])
            count += cell >= first && cell < end;
        factors[o] = count ? (double)pool->size[axis] / (double)count : 0;
    }
    return table_along(call->in[0], 2 + axis, factors, BX_SHAPE(out), bx_dtype_of(call->in[0]));
}

bool bxi_mean_pool_to_onnx(const bxi_call *call) {
    bxi_pool_attrs pool = *(const bxi_pool_attrs *)call->attrs;
    bx_tensor *x = call->in[0];
    int rank = bx_rank(x) - 2;
    if (!as_plain_windows(&pool, call)) return adaptive_to_onnx(call, true);
    if (is_dilated(&pool, rank) && bxi_export_opset() < DILATED_MEAN_OPSET) return false;
    bool overhangs = pad_for_last_windows(&pool, call);
    bool is_plain = !has_wide_padding(&pool, rank) && !is_dilated(&pool, rank) &&
                    (pool.divisor == BXI_COUNT_INPUT || (pool.divisor == BXI_COUNT_PADDING && !overhangs));
    if (!is_plain) x = pad_beforehand(x, &pool.window, 0);
    bx_tensor *y = emit_pool(call, "AveragePool", x, &pool,
                             BXI_INT("count_include_pad", pool.divisor != BXI_COUNT_INPUT));
    for (int axis = 0; !is_plain && axis < rank; axis++) y = bx_mul(y, divisor_correction(call, axis));
    call->out[0] = y;
    return true;
}
