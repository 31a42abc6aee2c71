/* Writing by position: scatter, and one-hot. */
#include "ops/scatter.h"

#include "ops/onnx/rules.h"
#include "ops/product_of_others.h"

#include <borax/index.h>

#include <math.h>

enum {
    BASE,
    INDICES,
    UPDATES
};

/* Where updates go. */
typedef struct targets {
    bx_tensor *indices;
    int axis;
} targets;

static targets targets_of(const bxi_call *call) {
    return (targets){call->in[INDICES], ((const bxi_axis_attrs *)call->attrs)->axis};
}

static bx_tensor *put(targets at, bx_scatter_mode mode, bx_tensor *base, bx_tensor *updates) {
    return bx_scatter(base, at.indices, updates, at.axis, BX_OPTS(scatter, .mode = mode));
}

static bx_tensor *get(targets at, bx_tensor *x) {
    return bx_gather(x, at.indices, at.axis);
}

/* The derivative of each result by its old value, and by each of its updates. */
typedef struct partials {
    bx_tensor *base, *updates;
} partials;

static bx_tensor *attains(bx_tensor *x, bx_tensor *extreme) {
    return bx_cast(bx_logical_or(bx_equal(x, extreme), bx_isnan(x)), bxi_compute_dtype(x->array->dtype));
}

static partials extreme_partials(const bxi_call *call) {
    targets at = targets_of(call);
    bx_tensor *base = attains(call->in[BASE], call->out[0]);
    bx_tensor *updates = attains(call->in[UPDATES], get(at, call->out[0]));
    bx_tensor *ties = put(at, BX_SCATTER_ADD, base, updates);
    return (partials){bx_div(base, ties), bx_div(updates, get(at, ties))};
}

/* The base's elements and the updates, side by side along the axis, grouped by the element that they go to.
 */
typedef struct factors {
    targets at;
    bx_shape base;
} factors;

static bx_tensor *total_by_target(bx_tensor *x, bool multiplies, const void *context) {
    const factors *all = context;
    bx_tensor *start = bx_full(all->base, multiplies, BX_LIKE(x));
    return get(all->at, put(all->at, multiplies ? BX_SCATTER_MUL : BX_SCATTER_ADD, start, x));
}

static partials product_partials(const bxi_call *call) {
    targets at = targets_of(call);
    const bxi_array *base = call->in[BASE]->array;
    bx_tensor *own_places = bxi_broadcast_to(bxi_positions_along(base, at.axis), &base->shape);
    factors all = {.at = {bx_concat(BX_LIST(own_places, at.indices), at.axis), at.axis}, .base = base->shape};
    bx_tensor *others = bxi_product_of_others(bx_concat(BX_LIST(call->in[BASE], call->in[UPDATES]), at.axis),
                                              total_by_target, &all);
    int64_t length = base->shape.dims[at.axis];
    return (partials){bx_slice(others, at.axis, 0, length, 1), bx_slice(others, at.axis, length, BX_END, 1)};
}

static partials partials_of(const bxi_call *call) {
    const bxi_axis_attrs *attrs = call->attrs;
    partials result = attrs->combine == BXI_COMBINE_MUL ? product_partials(call) : extreme_partials(call);
    bx_dtype dtype = call->in[BASE]->array->dtype;
    return (partials){bx_cast(result.base, dtype), bx_cast(result.updates, dtype)};
}

/* Whether each update is the last one to its element. */
static bx_tensor *survivors(targets at, const bxi_array *base) {
    bx_tensor *order = bxi_positions(base->device, base->shape.rank, at.axis, bx_dim(at.indices, at.axis));
    bx_tensor *nobody = bxi_constant(bxi_integer_number(-1), BX_I64, base->device, &base->shape);
    return bx_equal(get(at, put(at, BX_SCATTER_SET, nobody, order)), order);
}

static void linear_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    targets at = targets_of(call);
    bool replaces = ((const bxi_axis_attrs *)call->attrs)->combine == BXI_COMBINE_SET;
    if (needed[BASE])
        grad_in[BASE] = replaces ? put(at, BX_SCATTER_SET, grad_out[0], bx_scalar(0)) : grad_out[0];
    if (!needed[UPDATES]) return;
    bx_tensor *arriving = get(at, grad_out[0]);
    grad_in[UPDATES] =
        replaces ? bx_where(survivors(at, call->in[BASE]->array), arriving, bx_scalar(0)) : arriving;
}

static void nonlinear_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    partials by = partials_of(call);
    if (needed[BASE]) grad_in[BASE] = bx_mul(grad_out[0], by.base);
    if (needed[UPDATES]) grad_in[UPDATES] = bx_mul(get(targets_of(call), grad_out[0]), by.updates);
}

static void nonlinear_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    partials by = partials_of(call);
    tangent_out[0] =
        tangent_in[BASE] ? bx_mul(tangent_in[BASE], by.base) : bxi_zeros_like(call->in[BASE]->array);
    if (tangent_in[UPDATES])
        tangent_out[0] =
            put(targets_of(call), BX_SCATTER_ADD, tangent_out[0], bx_mul(tangent_in[UPDATES], by.updates));
}

static const bxi_op op_scatter_linear = {
    .name = "scatter",
    .attrs_size = sizeof(bxi_axis_attrs),
    .infer = bxi_infer_scatter,
    .compose = bxi_run_scatter,
    .on_complex = bxi_complex_linear,
    .vjp = linear_vjp,
    .reads = {[BASE] = BXI_IN(INDICES), [UPDATES] = BXI_IN(INDICES)},
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_along_axis,
    .to_onnx = bxi_scatter_to_onnx,
};

static const bxi_op op_scatter_nonlinear = {
    .name = "scatter_reduce",
    .attrs_size = sizeof(bxi_axis_attrs),
    .flags = BXI_OP_READS_ALL,
    .infer = bxi_infer_scatter,
    .compose = bxi_run_scatter,
    .vjp = nonlinear_vjp,
    .jvp = nonlinear_jvp,
    .vmap = bxi_vmap_along_axis,
    .to_onnx = bxi_scatter_to_onnx,
};

/* The mode's identity element, such as 0 for a sum, which exclude_base puts in place of the base. */
static bx_tensor *identity_of(bx_scatter_mode mode, const bxi_array *base) {
    static const int64_t lowest[BXI_DTYPE_COUNT] = {
        [BX_I64] = INT64_MIN, [BX_I32] = INT32_MIN, [BX_I8] = INT8_MIN};
    static const int64_t highest[BXI_DTYPE_COUNT] = {
        [BX_I64] = INT64_MAX, [BX_I32] = INT32_MAX, [BX_I8] = INT8_MAX, [BX_U8] = UINT8_MAX, [BX_BOOL] = 1};
    bool is_float = bxi_is_float(base->dtype);
    bxi_number number = bxi_integer_number(mode == BX_SCATTER_MUL);
    if (mode == BX_SCATTER_MAX)
        number = is_float ? bxi_real_number(-INFINITY) : bxi_integer_number(lowest[base->dtype]);
    if (mode == BX_SCATTER_MIN)
        number = is_float ? bxi_real_number(INFINITY) : bxi_integer_number(highest[base->dtype]);
    return bxi_constant(number, base->dtype, base->device, &BX_RANK0);
}

/* How many numbers each mean is of. Where whole slices share an index, they share a count. */
static bx_tensor *count_terms(targets at, const bxi_array *base, bool by_slices, bool exclude_base) {
    bx_shape shape = base->shape;
    for (int axis = 0; by_slices && axis < shape.rank; axis++) {
        if (axis == at.axis) continue;
        shape.dims[axis] = 1;
        at.indices = bx_slice(at.indices, axis, 0, 1, 1);
    }
    bx_tensor *start = bxi_constant(bxi_integer_number(!exclude_base), BX_I64, base->device, &shape);
    return bx_maximum(put(at, BX_SCATTER_ADD, start, bx_integer(1)), bx_integer(1));
}

static bx_tensor *scatter_mean(targets at, bx_tensor *base, bx_tensor *updates, bx_tensor *count) {
    const bxi_array *array = base->array;
    bool is_float = bxi_is_float(array->dtype);
    bx_tensor *wide = bx_cast(base, is_float ? bxi_compute_dtype(array->dtype) : BX_I64);
    bx_tensor *sum = put(at, BX_SCATTER_ADD, wide, updates);
    return bx_cast(is_float ? bx_div(sum, count) : bx_floor_div(sum, count), array->dtype);
}

static bool broadcasts_to(const bx_tensor *x, const bx_shape *shape) {
    bx_shape both = *shape;
    return bxi_shape_broadcast(&both, &x->array->shape) && bxi_shape_equal(&both, shape);
}

static bx_status check_updates(const bx_tensor *base, const bx_tensor *indices, const bx_tensor *updates,
                               bx_scatter_mode mode) {
    if ((unsigned)mode > BX_SCATTER_MEAN)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a scatter mode", mode);
    if (mode == BX_SCATTER_MEAN && base->array->dtype == BX_BOOL)
        return bxi_fail(BX_ERROR_DTYPE, "a mean needs numbers, not bool");
    if (!broadcasts_to(updates, &indices->array->shape))
        return bxi_fail(BX_ERROR_SHAPE, "updates of shape %s do not broadcast to indices of shape %s",
                        BXI_SHAPE_TEXT(updates->array->shape), BXI_SHAPE_TEXT(indices->array->shape));
    return BX_OK;
}

/* With `by_slices`, the indices are known to differ only along the axis. */
static bx_tensor *scatter(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis,
                          const bx_scatter_opts *opts, bool by_slices) {
    static const bxi_combine combines[] = {
        [BX_SCATTER_SET] = BXI_COMBINE_SET, [BX_SCATTER_ADD] = BXI_COMBINE_ADD,
        [BX_SCATTER_MUL] = BXI_COMBINE_MUL, [BX_SCATTER_MAX] = BXI_COMBINE_MAX,
        [BX_SCATTER_MIN] = BXI_COMBINE_MIN,
    };
    bx_scatter_opts options;
    bx_scope scope = bxi_enter("scatter", BX_LIST(base, indices, updates));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_indexing(base, indices, &axis) ||
        check_updates(base, indices, updates, options.mode) ||
        bxi_check_same_device(BX_LIST(base, indices, updates)))
        return bx_scope_return(scope, NULL);
    if (bx_numel(indices) == 0) return bx_scope_return(scope, bx_snapshot(base));

    const bxi_array *array = base->array;
    targets at = {bxi_as_indices(indices, array->device), axis};
    updates = bxi_broadcast_to(bxi_convert(updates, array->dtype, array->device), &indices->array->shape);
    if (options.exclude_base && options.mode != BX_SCATTER_SET)
        base = put(at, BX_SCATTER_SET, base, identity_of(options.mode, array));
    if (options.mode == BX_SCATTER_MEAN)
        return bx_scope_return(
            scope, scatter_mean(at, base, updates, count_terms(at, array, by_slices, options.exclude_base)));

    bxi_axis_attrs attrs = {.axis = axis, .combine = (int32_t)combines[options.mode]};
    const bxi_op *op = options.mode <= BX_SCATTER_ADD ? &op_scatter_linear : &op_scatter_nonlinear;
    return bx_scope_return(scope, bxi_apply(op, &attrs, BX_LIST(base, at.indices, updates)));
}

bx_tensor *bx_scatter(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis,
                      const bx_scatter_opts *opts) {
    return scatter(base, indices, updates, axis, opts, false);
}

static bx_tensor *scatter_slices(const char *name, bx_tensor *base, bx_tensor *indices, bx_tensor *updates,
                                 int axis, const bx_scatter_opts *opts) {
    bx_scope scope = bxi_enter(name, BX_LIST(base, indices, updates));
    bx_shape slices;
    bx_tensor *spread = bxi_failed() ? NULL : bxi_spread_indices(base, indices, &axis, &slices);
    if (!spread || bxi_failed() || bxi_check_same_device(BX_LIST(base, indices, updates)))
        return bx_scope_return(scope, NULL);
    if (!broadcasts_to(updates, &slices))
        return bxi_reject(
            scope, BX_ERROR_SHAPE,
            "updates of shape %s do not broadcast to %s, the slices that indices of shape %s select "
            "along axis %d of shape %s",
            BXI_SHAPE_TEXT(updates->array->shape), BXI_SHAPE_TEXT(slices),
            BXI_SHAPE_TEXT(indices->array->shape), axis, BXI_SHAPE_TEXT(base->array->shape));
    updates = bxi_broadcast_to(bxi_convert(updates, base->array->dtype, base->array->device), &slices);
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    return bx_scope_return(
        scope, scatter(base, spread, bxi_as_shape(updates, &spread->array->shape), axis, opts, true));
}

bx_tensor *bx_index_scatter(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis,
                            const bx_scatter_opts *opts) {
    return scatter_slices("index_scatter", base, indices, updates, axis, opts);
}

bx_tensor *bx_index_add(bx_tensor *base, bx_tensor *indices, bx_tensor *updates, int axis) {
    return scatter_slices("index_add", base, indices, updates, axis,
                          BX_OPTS(scatter, .mode = BX_SCATTER_ADD));
}

bx_tensor *bx_one_hot(bx_tensor *indices, int64_t classes, const bx_tensor_opts *opts) {
    bx_tensor_opts options;
    bx_scope scope = bxi_enter("one_hot", BX_LIST(indices));
    if (bxi_failed() || bxi_read_tensor_options(&options, opts, BX_F32)) return bx_scope_return(scope, NULL);
    if (classes < 0)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the number of classes is %" PRId64, classes);
    bx_shape shape = indices->array->shape;
    if (bxi_check_indices(indices, "indices") || bxi_shape_insert(&shape, shape.rank, classes))
        return bx_scope_return(scope, NULL);

    indices = bxi_indices_from_start(indices, classes, options.device, "class");
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (options.device.kind != BX_DEVICE_CPU && !bx_device_equal(options.device, indices->array->device))
        return bxi_reject(scope, BX_ERROR_DEVICE, "the indices are on %s, but the options name %s",
                          bx_device_name(indices->array->device), bx_device_name(options.device));
    options.device = indices->array->device;
    return bx_scope_return(
        scope, bx_scatter(bx_zeros(shape, &options), bx_unsqueeze(indices, -1), bx_integer(1), -1, NULL));
}
