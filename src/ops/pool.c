#include "ops/elementwise.h"
#include "ops/onnx/rules.h"
#include "ops/window.h"

#include <borax/index.h>
#include <borax/pool.h>

#include <math.h>

/* ---- Primitives ---- */

typedef struct pool_geometry {
    bxi_pool_attrs kernel;
    int64_t in[BXI_MAX_SPATIAL], out[BXI_MAX_SPATIAL];
    int64_t layout; /* the input's bx_layout, which its gradient gets too */
} pool_geometry;

static const bxi_op op_max_pool_index, op_max_pool_grad, op_max_pool_back, op_mean_pool, op_mean_pool_grad;

static bx_status infer_pool(const bxi_call *call, bxi_array *out) {
    const pool_geometry *geometry = call->attrs;
    const bxi_array *first = call->in[0]->array;
    bool is_gradient =
        call->op == &op_max_pool_grad || call->op == &op_max_pool_back || call->op == &op_mean_pool_grad;
    bx_shape shape = first->shape;
    for (int axis = 2; axis < shape.rank; axis++)
        shape.dims[axis] = (is_gradient ? geometry->in : geometry->out)[axis - 2];
    BXI_TRY(bxi_shape_check(&shape));
    /* A plan may give the input another layout than it was traced with. */
    bool is_index = call->op == &op_max_pool_index;
    bx_layout layout =
        is_gradient || is_index ? (bx_layout)geometry->layout : bxi_array_nearest_layout(first);
    *out = bxi_array_dense(is_index ? BX_I64 : first->dtype, first->device, &shape, layout);
    return BX_OK;
}

/* The elements of `x` at the positions of maxima. */
static bx_tensor *at_positions(bx_tensor *x, bx_tensor *positions) {
    bx_tensor *taken = bx_gather(bx_flatten(x, 2, -1), bx_flatten(positions, 2, -1), 2);
    return bxi_only_where(bx_greater_equal(positions, bx_integer(0)),
                          bx_reshape(taken, bx_shape_of(positions)));
}

/*
 * The gradient finds the maxima's positions again, so that the forward pass need not write them during
 * inference.
 */
static bx_tensor *positions_of(const bxi_call *call) {
    return bxi_apply(&op_max_pool_index, call->attrs, BX_LIST(call->in[0]));
}

static void max_pool_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)needed;
    const bxi_array *x = call->in[0]->array;
    const bxi_launch back = {
        .kernel = BXI_KERNEL_MAX_POOL_BACK, .device = x->device, .attrs = call->attrs, .out = x};
    bool has_kernel = bxi_launch_is_supported(&back);
    grad_in[0] = bxi_apply(has_kernel ? &op_max_pool_back : &op_max_pool_grad, call->attrs,
                           BX_LIST(grad_out[0], has_kernel ? call->in[0] : positions_of(call)));
}

static void compose_max_pool_back(const bxi_call *call) {
    bx_tensor *positions = bxi_apply(&op_max_pool_index, call->attrs, BX_LIST(call->in[1]));
    call->out[0] = bxi_apply(&op_max_pool_grad, call->attrs, BX_LIST(call->in[0], positions));
}

static void max_pool_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = at_positions(tangent_in[0], positions_of(call));
}

static void max_pool_grad_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                              bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = at_positions(grad_out[0], call->in[1]);
}

static void mean_pool_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bxi_apply(call->op == &op_mean_pool ? &op_mean_pool_grad : &op_mean_pool, call->attrs,
                           BX_LIST(grad_out[0]));
}

#define POOLING .attrs_size = sizeof(pool_geometry), .infer = infer_pool, .vmap = bxi_vmap_over_samples

static const bxi_op op_max_pool = {.name = "max_pool",
                                   POOLING,
                                   .kernel = BXI_KERNEL_MAX_POOL,
                                   .vjp = max_pool_vjp,
                                   .reads = {BXI_IN(0)},
                                   .jvp = max_pool_jvp,
                                   .to_onnx = bxi_max_pool_to_onnx};

static const bxi_op op_max_pool_index = {.name = "max_pool_index",
                                         POOLING,
                                         .kernel = BXI_KERNEL_MAX_POOL_INDEX,
                                         .to_onnx = bxi_max_pool_index_to_onnx};

static const bxi_op op_max_pool_grad = {.name = "max_pool_grad",
                                        POOLING,
                                        .kernel = BXI_KERNEL_MAX_POOL_GRAD,
                                        .vjp = max_pool_grad_vjp,
                                        .reads = {BXI_IN(1)},
                                        .jvp = bxi_jvp_linear};

static const bxi_op op_max_pool_back = {
    .name = "max_pool_grad", POOLING, .kernel = BXI_KERNEL_MAX_POOL_BACK, .compose = compose_max_pool_back};

static const bxi_op op_mean_pool = {.name = "mean_pool",
                                    POOLING,
                                    .kernel = BXI_KERNEL_MEAN_POOL,
                                    .vjp = mean_pool_vjp,
                                    .jvp = bxi_jvp_linear,
                                    .to_onnx = bxi_mean_pool_to_onnx};

static const bxi_op op_mean_pool_grad = {.name = "mean_pool_grad",
                                         POOLING,
                                         .kernel = BXI_KERNEL_MEAN_POOL_GRAD,
                                         .vjp = mean_pool_vjp,
                                         .jvp = bxi_jvp_linear};

/* ---- Public functions ---- */

static bx_status check_image(const bx_tensor *x) {
    BXI_TRY(bx_scope_status());
    const bx_shape *shape = &x->array->shape;
    BXI_TRY(bxi_check_spatial(shape));
    if (bxi_count_over(shape, ~3U) > 0) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "a spatial axis of %s is empty", BXI_SHAPE_TEXT(*shape));
}

/* `sizes` is a window or an output size. */
static bx_status start_geometry(pool_geometry *geometry, const bx_tensor *x, const bx_shape *sizes) {
    BXI_TRY(check_image(x));
    BXI_TRY(bxi_shape_check(sizes));
    const bx_shape *shape = &x->array->shape;
    if (sizes->rank != shape->rank - 2)
        return bxi_fail(BX_ERROR_SHAPE, "%s does not have a size for each spatial axis of %s",
                        BXI_SHAPE_TEXT(*sizes), BXI_SHAPE_TEXT(*shape));
    *geometry = (pool_geometry){.layout = bxi_array_nearest_layout(x->array)};
    for (int axis = 0; axis < sizes->rank; axis++) geometry->in[axis] = shape->dims[axis + 2];
    return BX_OK;
}

static bx_status read_geometry(pool_geometry *geometry, const bx_tensor *x, const bx_shape *window,
                               const bx_pool_opts *opts) {
    bx_pool_opts options;
    BXI_TRY(start_geometry(geometry, x, window));
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    bxi_pool_attrs *kernel = &geometry->kernel;
    BXI_TRY(bxi_window_resolve(&kernel->window, BXI_WINDOW_OPTIONS(options, window->dims), window->rank,
                               geometry->in, window->dims));
    for (int axis = 0; axis < window->rank; axis++) kernel->size[axis] = window->dims[axis];
    kernel->divisor = options.exclude_padding ? BXI_COUNT_INPUT : BXI_COUNT_PADDING;
    return bxi_window_count(&kernel->window, window->rank, geometry->in, kernel->size, options.ceil_mode,
                            geometry->out);
}

static bx_tensor *apply_pool(const bxi_op *op, const pool_geometry *geometry, bx_tensor *x) {
    return bxi_apply(op, geometry, BX_LIST(op == &op_mean_pool ? bxi_as_float(x) : x));
}

static bx_tensor *pool(const char *name, const bxi_op *op, bx_tensor *x, const bx_shape *window,
                       const bx_pool_opts *opts) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    pool_geometry geometry;
    return bx_scope_return(scope,
                           read_geometry(&geometry, x, window, opts) ? NULL : apply_pool(op, &geometry, x));
}

bx_tensor *bx_max_pool(bx_tensor *x, bx_shape window, const bx_pool_opts *opts) {
    return pool("max_pool", &op_max_pool, x, &window, opts);
}

bx_tensor *bx_max_pool_indices(bx_tensor *x, bx_shape window, const bx_pool_opts *opts) {
    return pool("max_pool_indices", &op_max_pool_index, x, &window, opts);
}

bx_tensor *bx_mean_pool(bx_tensor *x, bx_shape window, const bx_pool_opts *opts) {
    return pool("mean_pool", &op_mean_pool, x, &window, opts);
}

bx_tensor *bx_lp_pool(bx_tensor *x, bx_shape window, double p, const bx_pool_opts *opts) {
    bx_scope scope = bxi_enter("lp_pool", BX_LIST(x));
    pool_geometry geometry;
    if (read_geometry(&geometry, x, &window, opts)) return bx_scope_return(scope, NULL);
    if (!(p > 0 && isfinite(p)))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "p must be positive and finite, not %g", p);
    geometry.kernel.divisor = BXI_COUNT_NOTHING;
    x = bxi_as_float(x);
    bx_tensor *sums = apply_pool(&op_mean_pool, &geometry, bx_pow(bxi_widen(x), bx_scalar(p)));
    return bx_scope_return(scope, bxi_as_dtype(bxi_power_flat_at_zero(sums, 1 / p), bx_dtype_of(x)));
}

bx_tensor *bx_max_unpool(bx_tensor *x, bx_tensor *indices, bx_shape size) {
    bx_scope scope = bxi_enter("max_unpool", BX_LIST(x, indices));
    pool_geometry geometry;
    if (start_geometry(&geometry, x, &size) || bxi_check_same_device(BX_LIST(x, indices)))
        return bx_scope_return(scope, NULL);
    bx_shape shape = x->array->shape;
    if (!bxi_shape_equal(&indices->array->shape, &shape))
        return bxi_reject(scope, BX_ERROR_SHAPE, "indices of shape %s do not fit an input of shape %s",
                          BXI_SHAPE_TEXT(indices->array->shape), BXI_SHAPE_TEXT(shape));
    for (int axis = 0; axis < size.rank; axis++) shape.dims[axis + 2] = size.dims[axis];

    /*
     * The index -1 means no position, so its elements go to a spare last cell, which is dropped. A bad index
     * that would land there too is moved out of range, so that the scatter refuses it.
     */
    int64_t cells = bxi_shape_numel(&size);
    bx_tensor *flat = bx_flatten(indices, 2, -1);
    bx_tensor *is_wrong = bx_logical_or(bx_equal(flat, bx_integer(cells)), bx_less(flat, bx_integer(-1)));
    flat = bx_where(is_wrong, bx_integer(cells + 1), flat);
    bx_tensor *zeros = bx_zeros(BX_SHAPE(shape.dims[0], shape.dims[1], cells + 1), BX_LIKE(x));
    bx_tensor *spread = bx_scatter(zeros, flat, bx_flatten(x, 2, -1), 2, NULL);
    return bx_scope_return(
        scope, bx_to_layout(bx_reshape(bx_slice(spread, 2, 0, cells, 1), shape), (bx_layout)geometry.layout));
}

static bxi_axis_mask spatial_axes(const bx_tensor *x) {
    return (1U << bx_rank(x)) - 4;
}

static bx_tensor *adaptive_pool(const char *name, const bxi_op *op, bx_tensor *x, const bx_shape *size) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    pool_geometry geometry;
    if (start_geometry(&geometry, x, size)) return bx_scope_return(scope, NULL);
    if (op == &op_mean_pool && bxi_shape_numel(size) == 1)
        return bx_scope_return(scope, bx_global_mean_pool(x));
    geometry.kernel.adaptive = true;
    for (int axis = 0; axis < size->rank; axis++) geometry.out[axis] = size->dims[axis];
    if (!memcmp(geometry.in, geometry.out, sizeof geometry.in))
        return bx_scope_return(scope, op == &op_mean_pool ? bxi_as_float(x) : x);
    return bx_scope_return(scope, apply_pool(op, &geometry, x));
}

bx_tensor *bx_adaptive_max_pool(bx_tensor *x, bx_shape size) {
    return adaptive_pool("adaptive_max_pool", &op_max_pool, x, &size);
}

bx_tensor *bx_adaptive_mean_pool(bx_tensor *x, bx_shape size) {
    return adaptive_pool("adaptive_mean_pool", &op_mean_pool, x, &size);
}

bx_tensor *bx_global_max_pool(bx_tensor *x) {
    int rank = bx_rank(x) - 2;
    return adaptive_pool("global_max_pool", &op_max_pool, x, &(bx_shape){rank, {1, 1, 1}});
}

bx_tensor *bx_global_mean_pool(bx_tensor *x) {
    bx_scope scope = bxi_enter("global_mean_pool", BX_LIST(x));
    return bx_scope_return(scope, check_image(x) ? NULL : bxi_mean_over(bxi_as_float(x), spatial_axes(x)));
}
