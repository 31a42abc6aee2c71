/* Resizing, and the pixel shuffles. */
#include "ops/onnx/rules.h"
#include "ops/rules.h"
#include "ops/window.h"

#include <borax/resize.h>

#include <math.h>

typedef struct resize_attrs {
    bxi_resize_attrs kernel;
    int64_t result[BXI_MAX_SPATIAL];
} resize_attrs;

static const bxi_op op_resize, op_resize_grad;

static bx_status infer_resize(const bxi_call *call, bxi_array *out) {
    const resize_attrs *attrs = call->attrs;
    const bxi_array *x = call->in[0]->array;
    bx_shape shape = x->shape;
    for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis] = attrs->result[axis - 2];
    BXI_TRY(bxi_shape_check(&shape));
    *out = bxi_array_dense(x->dtype, x->device, &shape, bxi_array_nearest_layout(x));
    return BX_OK;
}

/* The two ops are linear, and each is the other's transpose. */
static void resize_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    (void)needed;
    resize_attrs attrs = *(const resize_attrs *)call->attrs;
    const bx_shape *shape = &call->in[0]->array->shape;
    for (int axis = 2; axis < shape->rank; axis++) attrs.result[axis - 2] = shape->dims[axis];
    grad_in[0] =
        bxi_apply(call->op == &op_resize ? &op_resize_grad : &op_resize, &attrs, BX_LIST(grad_out[0]));
}

static const bxi_op op_resize = {
    .name = "resize",
    .attrs_size = sizeof(resize_attrs),
    .infer = infer_resize,
    .kernel = BXI_KERNEL_RESIZE,
    .vjp = resize_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_over_samples,
    .to_onnx = bxi_resize_to_onnx,
};

static const bxi_op op_resize_grad = {
    .name = "resize_grad",
    .attrs_size = sizeof(resize_attrs),
    .infer = infer_resize,
    .kernel = BXI_KERNEL_RESIZE_GRAD,
    .vjp = resize_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_over_samples,
};

static bx_status read_filter(bxi_resize_attrs *kernel, const bx_resize_opts *options) {
    static const bxi_resize_filter filters[] = {
        [BX_INTERPOLATION_DEFAULT] = BXI_FILTER_NEAREST_FLOOR,
        [BX_INTERPOLATION_NEAREST] = BXI_FILTER_NEAREST_FLOOR,
        [BX_INTERPOLATION_NEAREST_CENTER] = BXI_FILTER_NEAREST_CENTRE,
        [BX_INTERPOLATION_LINEAR] = BXI_FILTER_LINEAR,
        [BX_INTERPOLATION_CUBIC] = BXI_FILTER_CUBIC,
    };
    if ((unsigned)options->mode > BX_INTERPOLATION_CUBIC)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not an interpolation", options->mode);
    if (options->mode < BX_INTERPOLATION_LINEAR && (options->align_corners || options->antialias))
        return bxi_fail(BX_ERROR_ARGUMENT, "%s needs the linear or cubic mode, not nearest",
                        options->antialias ? "antialias" : "align_corners");
    kernel->filter = (int32_t)filters[options->mode];
    kernel->align_corners = options->align_corners;
    kernel->antialias = options->antialias;
    return BX_OK;
}

static bx_status check_request(const bx_shape *shape, const bx_resize_opts *options) {
    int scales = BX_MAX_SPATIAL_RANK;
    while (scales > 0 && options->scale[scales - 1] == 0) scales--;
    if ((scales && options->to.rank) || (scales ? scales : options->to.rank) != shape->rank - 2)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "shape %s needs either %d sizes or as many scales, but got %d and %d",
                        BXI_SHAPE_TEXT(*shape), shape->rank - 2, options->to.rank, scales);
    return BX_OK;
}

static bx_status read_axis(resize_attrs *attrs, int axis, int64_t in, const bx_resize_opts *options) {
    double scale = options->scale[axis], scaled = floor((double)in * scale);
    if (!options->to.rank && !(scale > 0 && scaled < 0x1p62))
        return bxi_fail(BX_ERROR_ARGUMENT, "the scale %g of spatial axis %d is out of range", scale, axis);
    int64_t out = options->to.rank ? options->to.dims[axis] : (int64_t)scaled;
    if (in < 1 || out < 1)
        return bxi_fail(BX_ERROR_SHAPE, "cannot resize spatial axis %d from %" PRId64 " cells to %" PRId64,
                        axis, in, out);
    attrs->result[axis] = out;
    if (options->align_corners)
        attrs->kernel.step[axis] = out > 1 ? (double)(in - 1) / (double)(out - 1) : 0;
    else
        attrs->kernel.step[axis] = options->to.rank ? (double)in / (double)out : 1 / scale;
    return BX_OK;
}

bx_tensor *bx_resize(bx_tensor *x, const bx_resize_opts *opts) {
    bx_resize_opts options;
    resize_attrs attrs = {0};
    bx_scope scope = bxi_enter("resize", BX_LIST(x));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_spatial(&x->array->shape) ||
        check_request(&x->array->shape, &options) || read_filter(&attrs.kernel, &options))
        return bx_scope_return(scope, NULL);
    for (int axis = 2; axis < bx_rank(x); axis++)
        if (read_axis(&attrs, axis - 2, bx_dim(x, axis), &options)) return bx_scope_return(scope, NULL);
    if (options.mode >= BX_INTERPOLATION_LINEAR) x = bxi_as_float(x);
    return bx_scope_return(scope, bxi_apply(&op_resize, &attrs, BX_LIST(x)));
}

/* ---- Pixel shuffles ---- */

/* The elements of a shuffle as [N * C, factor..., coarse...], and as [N * C, coarse, factor, coarse,
 * factor...]. */
typedef struct shuffle {
    bx_shape in_channels, in_space;
    bx_axes to_space, to_channels;
} shuffle;

static shuffle plan_shuffle(int64_t planes, const bx_shape *coarse, int64_t factor) {
    int spatial = coarse->rank - 2, rank = 1 + 2 * spatial;
    shuffle plan = {{rank, {planes}}, {rank, {planes}}, {rank, {0}}, {rank, {0}}};
    for (int axis = 1; axis < rank; axis++) {
        int along = (axis - 1) / 2;
        bool is_coarse = axis % 2 == 1;
        int source = 1 + along + (is_coarse ? spatial : 0);
        plan.in_space.dims[axis] = plan.in_channels.dims[source] =
            is_coarse ? coarse->dims[2 + along] : factor;
        plan.to_space.at[axis] = source;
        plan.to_channels.at[source] = axis;
    }
    return plan;
}

static bx_tensor *rearrange(bx_tensor *x, bx_shape split, bx_axes order, bx_shape result) {
    bx_tensor *moved = bx_reshape(bx_permute(bx_reshape(x, split), order), result);
    return bx_to_layout(moved, bxi_array_nearest_layout(x->array));
}

static bx_status check_factor(const bx_shape *shape, int64_t factor) {
    BXI_TRY(bxi_check_spatial(shape));
    if (factor >= 1 && factor <= 1 << 20) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the factor %" PRId64 " is outside the range 1 to 2^20", factor);
}

bx_tensor *bx_pixel_shuffle(bx_tensor *x, int64_t factor) {
    bx_scope scope = bxi_enter("pixel_shuffle", BX_LIST(x));
    if (bxi_failed() || check_factor(&x->array->shape, factor)) return bx_scope_return(scope, NULL);
    bx_shape fine = x->array->shape;
    for (int axis = 2; axis < fine.rank; axis++) {
        if (fine.dims[1] % factor != 0 || __builtin_mul_overflow(fine.dims[axis], factor, &fine.dims[axis]))
            return bxi_reject(scope, BX_ERROR_SHAPE,
                              "the channels of shape %s are not a multiple of %" PRId64 "^%d",
                              BXI_SHAPE_TEXT(x->array->shape), factor, fine.rank - 2);
        fine.dims[1] /= factor;
    }
    shuffle plan = plan_shuffle(fine.dims[0] * fine.dims[1], &x->array->shape, factor);
    return bx_scope_return(scope, rearrange(x, plan.in_channels, plan.to_space, fine));
}

bx_tensor *bx_pixel_unshuffle(bx_tensor *x, int64_t factor) {
    bx_scope scope = bxi_enter("pixel_unshuffle", BX_LIST(x));
    if (bxi_failed() || check_factor(&x->array->shape, factor)) return bx_scope_return(scope, NULL);
    bx_shape coarse = x->array->shape;
    for (int axis = 2; axis < coarse.rank; axis++) {
        if (coarse.dims[axis] % factor != 0 ||
            __builtin_mul_overflow(coarse.dims[1], factor, &coarse.dims[1]))
            return bxi_reject(scope, BX_ERROR_SHAPE,
                              "the spatial sizes of shape %s are not multiples of %" PRId64,
                              BXI_SHAPE_TEXT(x->array->shape), factor);
        coarse.dims[axis] /= factor;
    }
    shuffle plan = plan_shuffle(bx_dim(x, 0) * bx_dim(x, 1), &coarse, factor);
    return bx_scope_return(scope, rearrange(x, plan.in_space, plan.to_channels, coarse));
}
