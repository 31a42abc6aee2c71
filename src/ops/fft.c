#include "core/fft.h"

#include "ops/complex.h"

#include <borax/fft.h>
#include <borax/pad.h>

#include <math.h>

static int64_t last_length(const bxi_fft_attrs *attrs) {
    return attrs->lengths[attrs->rank - 1];
}

static bx_status infer_fft(const bxi_call *call, bxi_array *out) {
    const bxi_fft_attrs *attrs = call->attrs;
    const bxi_array *x = call->in[0]->array;
    bx_shape shape = x->shape;
    if (attrs->kind == BXI_FFT_FROM_REAL) {
        shape.dims[shape.rank - 1] = last_length(attrs) / 2 + 1;
        BXI_TRY(bxi_shape_insert(&shape, shape.rank, 2));
    } else if (attrs->kind == BXI_FFT_TO_REAL) {
        bxi_shape_remove(&shape, shape.rank - 1);
        shape.dims[shape.rank - 1] = last_length(attrs);
    }
    *out = bxi_array_dense(x->dtype, x->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

/* Multiplies the bins that have a mirror. */
static bx_tensor *weigh_mirrored(bx_tensor *pairs, int64_t length, double weight) {
    if (bxi_check_input(pairs)) return pairs;
    bx_tensor *twice = bx_mul(bxi_iota(bx_device_of(pairs), &BX_SHAPE(length / 2 + 1, 1)), bx_integer(2));
    bx_tensor *has_mirror = bx_logical_and(twice, bx_not_equal(twice, bx_integer(length)));
    return bx_mul(pairs, bx_cast(bx_where(has_mirror, bx_scalar(weight), bx_scalar(1)), bx_dtype_of(pairs)));
}

/* A transform's transpose is the one in the other direction. */
static void fft_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    (void)needed;
    static const bxi_fft_kind opposites[] = {[BXI_FFT_FORWARD] = BXI_FFT_INVERSE,
                                             [BXI_FFT_INVERSE] = BXI_FFT_FORWARD,
                                             [BXI_FFT_FROM_REAL] = BXI_FFT_TO_REAL,
                                             [BXI_FFT_TO_REAL] = BXI_FFT_FROM_REAL};
    bxi_fft_attrs attrs = *(const bxi_fft_attrs *)call->attrs;
    attrs.kind = (int32_t)opposites[attrs.kind];
    bx_tensor *g =
        attrs.kind == BXI_FFT_TO_REAL ? weigh_mirrored(grad_out[0], last_length(&attrs), 0.5) : grad_out[0];
    g = bxi_apply(call->op, &attrs, BX_LIST(g));
    grad_in[0] = attrs.kind == BXI_FFT_FROM_REAL ? weigh_mirrored(g, last_length(&attrs), 2) : g;
}

static const bxi_op op_fft = {
    .name = "fft",
    .attrs_size = sizeof(bxi_fft_attrs),
    .infer = infer_fft,
    .kernel = BXI_KERNEL_FFT,
    .vjp = fft_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
};

/* The other axes in their order, and then `axes`. */
static bx_status order_axes(const bx_axes *axes, int rank, bx_axes *order) {
    bxi_axis_mask named;
    if (axes->count < 1 || axes->count > BXI_MOST_FFT_AXES)
        return bxi_fail(BX_ERROR_ARGUMENT, "it takes one to three axes, not %d", axes->count);
    BXI_TRY(bxi_axes_resolve(axes, rank, &named));
    *order = (bx_axes){0};
    for (int axis = 0; axis < rank; axis++)
        if (!bxi_has_axis(named, axis)) order->at[order->count++] = axis;
    for (int i = 0; i < axes->count; i++) order->at[order->count++] = (axes->at[i] + rank) % rank;
    return BX_OK;
}

/* Sets the lengths, and cuts or pads the last axes to them. */
static bx_tensor *fit_lengths(bx_tensor *x, const bx_fft_opts *options, bxi_fft_attrs *attrs) {
    for (int i = 0; i < BXI_MOST_FFT_AXES; i++)
        if (options->lengths[i] < 0 || options->lengths[i] > (i < attrs->rank ? INT32_MAX : 0)) {
            bxi_raise(BX_ERROR_ARGUMENT,
                      "entry %d of `lengths`, %" PRId64 ", is not a length for one of %d axes", i,
                      options->lengths[i], attrs->rank);
            return NULL;
        }
    bx_shape low = {.rank = attrs->rank}, high = low;
    bool fits = true;
    for (int i = 0; i < attrs->rank; i++) {
        int64_t size = bx_dim(x, i - attrs->rank);
        bool has_bins = attrs->kind == BXI_FFT_TO_REAL && i == attrs->rank - 1;
        int64_t length = options->lengths[i] ? options->lengths[i] : has_bins ? 2 * (size - 1) : size;
        if (length < 1 || length > INT32_MAX) {
            bxi_raise(BX_ERROR_SHAPE,
                      "an axis of size %" PRId64 " gives a transform of %" PRId64 " points: set `lengths`",
                      size, length);
            return NULL;
        }
        attrs->lengths[i] = length;
        high.dims[i] = (has_bins ? length / 2 + 1 : length) - size;
        fits &= high.dims[i] == 0;
    }
    return fits ? x : bx_pad(x, low, high, NULL);
}

static double scale_for(const bxi_fft_attrs *attrs, bx_fft_scaling scaling) {
    double points = (double)bxi_fft_points(attrs);
    bool is_inverse = attrs->kind == BXI_FFT_INVERSE || attrs->kind == BXI_FFT_TO_REAL;
    if (scaling == BX_FFT_SCALE_BOTH) return 1 / sqrt(points);
    return is_inverse == (scaling == BX_FFT_SCALE_INVERSE) ? 1 / points : 1;
}

static bx_tensor *permuted(bx_tensor *x, const bx_axes *order, bool undoes) {
    bx_axes inverse = {.count = order->count};
    bool is_identity = true;
    for (int i = 0; i < order->count; i++) {
        inverse.at[order->at[i]] = i;
        is_identity &= order->at[i] == i;
    }
    return is_identity ? x : bx_permute(x, undoes ? inverse : *order);
}

static bx_tensor *transform(const char *name, bxi_fft_kind kind, bx_tensor *x, bx_axes axes,
                            const bx_fft_opts *opts) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    bx_fft_opts options;
    bx_axes order;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || order_axes(&axes, bx_rank(x), &order))
        return bx_scope_return(scope, NULL);
    if ((unsigned)options.scaling > BX_FFT_SCALE_FORWARD)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%d is not a scaling", options.scaling);
    if (kind == BXI_FFT_FROM_REAL && bxi_is_complex(bx_dtype_of(x)))
        return bxi_reject(scope, BX_ERROR_DTYPE, "the signal is complex: use bx_fft");

    bxi_fft_attrs attrs = {.kind = (int32_t)kind, .rank = axes.count};
    x = fit_lengths(permuted(x, &order, false), &options, &attrs);
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    attrs.scale = scale_for(&attrs, options.scaling);
    bx_dtype dtype = bxi_promote_dtypes(bx_dtype_of(x), BX_CF32);
    x = kind == BXI_FFT_FROM_REAL ? bxi_as_dtype(x, bxi_part_dtype(dtype))
                                  : bxi_as_pairs(bxi_as_dtype(x, dtype));
    x = bxi_apply(&op_fft, &attrs, BX_LIST(x));
    return bx_scope_return(scope, permuted(kind == BXI_FFT_TO_REAL ? x : bxi_from_pairs(x), &order, true));
}

bx_tensor *bx_fft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts) {
    return transform("fft", BXI_FFT_FORWARD, x, axes, opts);
}

bx_tensor *bx_ifft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts) {
    return transform("ifft", BXI_FFT_INVERSE, x, axes, opts);
}

bx_tensor *bx_rfft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts) {
    return transform("rfft", BXI_FFT_FROM_REAL, x, axes, opts);
}

bx_tensor *bx_irfft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts) {
    return transform("irfft", BXI_FFT_TO_REAL, x, axes, opts);
}
