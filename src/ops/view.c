/* Reshape, permute and broadcast: views that rearrange axes. */
#include "ops/onnx/rules.h"
#include "ops/rules.h"

static bx_tensor *apply_with_shape(const bxi_op *op, bx_tensor *x, const bx_shape *shape) {
    bxi_shape_attrs attrs = bxi_pack_shape(shape);
    return bxi_apply(op, &attrs, BX_LIST(x));
}

/* ---- Reshape ---- */

static bool view_reshaped(const bxi_call *call, bxi_array *array) {
    bx_shape shape = bxi_shape_in(call);
    return bxi_array_reshape(array, &shape);
}

static void reshape_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                        bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bxi_as_shape(grad_out[0], &call->in[0]->array->shape);
}

static void reshape_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched;
    bx_shape shape = bxi_shape_in(call);
    if (bxi_shape_insert(&shape, 0, size) == BX_OK) call->out[0] = bx_reshape(call->in[0], shape);
}

static const bxi_op op_reshape = {
    .name = "reshape",
    .kind = BXI_KIND_RESHAPE,
    .attrs_size = sizeof(bxi_shape_attrs),
    .view = view_reshaped,
    .vjp = reshape_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = reshape_vmap,
    .to_onnx = bxi_reshape_to_onnx,
};

bx_tensor *bx_reshape(bx_tensor *x, bx_shape shape) {
    bx_scope scope = bxi_enter("reshape", BX_LIST(x));
    bx_shape known = shape;
    int inferred = -1;
    for (int axis = 0; axis < shape.rank && axis < BX_MAX_RANK && inferred < 0; axis++)
        if (shape.dims[axis] == -1) known.dims[inferred = axis] = 1;
    if (bxi_failed() || bxi_shape_check(&known)) return bx_scope_return(scope, NULL);

    int64_t count = bx_numel(x), known_count = bxi_shape_numel(&known);
    if (inferred >= 0 && known_count > 0) known.dims[inferred] = count / known_count;
    if (bxi_shape_numel(&known) != count || (inferred >= 0 && known_count == 0))
        return bxi_reject(scope, BX_ERROR_SHAPE, "%s, with %" PRId64 " elements, cannot become %s",
                          BXI_SHAPE_TEXT(x->array->shape), count, BXI_SHAPE_TEXT(shape));
    return bx_scope_return(scope, apply_with_shape(&op_reshape, x, &known));
}

bx_tensor *bxi_as_shape(bx_tensor *x, const bx_shape *shape) {
    if (bxi_shape_equal(&x->array->shape, shape)) return x;
    return bxi_shape_numel(shape) == bxi_array_numel(x->array) ? apply_with_shape(&op_reshape, x, shape)
                                                               : bx_reshape(x, *shape);
}

bx_tensor *bx_flatten(bx_tensor *x, int first, int last) {
    bx_scope scope = bxi_enter("flatten", BX_LIST(x));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    bx_shape shape = bx_rank(x) ? x->array->shape : BX_SHAPE(1);
    if (bxi_axis_resolve(&first, shape.rank) || bxi_axis_resolve(&last, shape.rank))
        return bx_scope_return(scope, NULL);
    if (first > last) return bxi_reject(scope, BX_ERROR_SHAPE, "axis %d comes after axis %d", first, last);
    for (; last > first; last--) {
        shape.dims[first] *= shape.dims[last];
        bxi_shape_remove(&shape, last);
    }
    return bx_scope_return(scope, apply_with_shape(&op_reshape, x, &shape));
}

bx_tensor *bx_squeeze(bx_tensor *x, int axis) {
    bx_scope scope = bxi_enter("squeeze", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    bx_shape shape = x->array->shape;
    if (shape.dims[axis] != 1)
        return bxi_reject(scope, BX_ERROR_SHAPE, "axis %d of %s does not have size 1", axis,
                          BXI_SHAPE_TEXT(shape));
    bxi_shape_remove(&shape, axis);
    return bx_scope_return(scope, apply_with_shape(&op_reshape, x, &shape));
}

bx_tensor *bx_unsqueeze(bx_tensor *x, int axis) {
    bx_scope scope = bxi_enter("unsqueeze", BX_LIST(x));
    bx_shape shape = bx_shape_of(x);
    if (bxi_failed() || bxi_axis_resolve(&axis, shape.rank + 1) || bxi_shape_insert(&shape, axis, 1))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, apply_with_shape(&op_reshape, x, &shape));
}

/* ---- Permute. Its attributes are a bx_axes. ---- */

static bool view_permuted(const bxi_call *call, bxi_array *array) {
    bxi_array_permute(array, ((const bx_axes *)call->attrs)->at);
    return true;
}

static void permute_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                        bx_tensor **grad_in) {
    (void)needed;
    const bx_axes *order = call->attrs;
    bx_axes inverse = {.count = order->count};
    for (int i = 0; i < order->count; i++) inverse.at[order->at[i]] = i;
    bxi_reapply(call, &inverse, grad_out, grad_in);
}

static void permute_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched, (void)size;
    const bx_axes *order = call->attrs;
    bx_axes shifted = {.count = order->count + 1};
    for (int i = 0; i < order->count; i++) shifted.at[i + 1] = order->at[i] + 1;
    bxi_reapply(call, &shifted, call->in, call->out);
}

static const bxi_op op_permute = {
    .name = "permute",
    .kind = BXI_KIND_PERMUTE,
    .attrs_size = sizeof(bx_axes),
    .view = view_permuted,
    .vjp = permute_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = permute_vmap,
    .to_onnx = bxi_permute_to_onnx,
};

bx_tensor *bx_permute(bx_tensor *x, bx_axes order) {
    bx_scope scope = bxi_enter("permute", BX_LIST(x));
    bxi_axis_mask named;
    if (bxi_failed() || bxi_axes_resolve(&order, bx_rank(x), &named)) return bx_scope_return(scope, NULL);
    if (order.count != bx_rank(x))
        return bxi_reject(scope, BX_ERROR_SHAPE, "%d axes are given for shape %s", order.count,
                          BXI_SHAPE_TEXT(x->array->shape));
    bx_axes resolved = {.count = order.count};
    for (int i = 0; i < order.count; i++) resolved.at[i] = (order.at[i] + order.count) % order.count;
    return bx_scope_return(scope, bxi_apply(&op_permute, &resolved, BX_LIST(x)));
}

bx_tensor *bx_transpose(bx_tensor *x, int axis_a, int axis_b) {
    bx_scope scope = bxi_enter("transpose", BX_LIST(x));
    bx_axes order = {.count = bx_rank(x)};
    if (bxi_failed() || bxi_axis_resolve(&axis_a, order.count) || bxi_axis_resolve(&axis_b, order.count))
        return bx_scope_return(scope, NULL);
    for (int i = 0; i < order.count; i++) order.at[i] = i;
    order.at[axis_a] = axis_b;
    order.at[axis_b] = axis_a;
    return bx_scope_return(scope, bxi_apply(&op_permute, &order, BX_LIST(x)));
}

bx_tensor *bx_move_axis(bx_tensor *x, int from, int to) {
    bx_scope scope = bxi_enter("move_axis", BX_LIST(x));
    bx_axes order = {.count = bx_rank(x)};
    if (bxi_failed() || bxi_axis_resolve(&from, order.count) || bxi_axis_resolve(&to, order.count))
        return bx_scope_return(scope, NULL);
    for (int i = 0, next = 0; i < order.count; i++) {
        if (next == from) next++;
        order.at[i] = i == to ? from : next++;
    }
    return bx_scope_return(scope, bxi_apply(&op_permute, &order, BX_LIST(x)));
}

/* ---- Broadcast ---- */

static bool view_broadcast(const bxi_call *call, bxi_array *array) {
    bx_shape shape = bxi_shape_in(call);
    bxi_array_broadcast(array, &shape);
    return true;
}

static void broadcast_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bxi_sum_to(grad_out[0], &call->in[0]->array->shape);
}

static void broadcast_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched;
    bx_shape target = bxi_shape_in(call), aligned = call->in[0]->array->shape;
    if (bxi_shape_insert(&target, 0, size)) return;
    while (aligned.rank < target.rank) bxi_shape_insert(&aligned, 1, 1);
    call->out[0] = bx_broadcast(bxi_as_shape(call->in[0], &aligned), target);
}

static const bxi_op op_broadcast = {
    .name = "broadcast",
    .kind = BXI_KIND_BROADCAST,
    .attrs_size = sizeof(bxi_shape_attrs),
    .view = view_broadcast,
    .vjp = broadcast_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = broadcast_vmap,
    .to_onnx = bxi_broadcast_to_onnx,
};

bx_tensor *bx_broadcast(bx_tensor *x, bx_shape shape) {
    bx_scope scope = bxi_enter("broadcast", BX_LIST(x));
    if (bxi_failed() || bxi_shape_check(&shape)) return bx_scope_return(scope, NULL);
    bx_shape widened = x->array->shape;
    if (!bxi_shape_broadcast(&widened, &shape) || !bxi_shape_equal(&widened, &shape))
        return bxi_reject(scope, BX_ERROR_SHAPE, "%s does not broadcast to %s",
                          BXI_SHAPE_TEXT(x->array->shape), BXI_SHAPE_TEXT(shape));
    return bx_scope_return(scope, apply_with_shape(&op_broadcast, x, &shape));
}

/* ---- Made from those ---- */

/* Repeats axis by axis. With the axes before and after merged, that takes rank 3 whatever the rank of `x`. */
bx_tensor *bx_tile(bx_tensor *x, bx_shape repeats) {
    bx_scope scope = bxi_enter("tile", BX_LIST(x));
    if (bxi_failed() || bxi_shape_check(&repeats)) return bx_scope_return(scope, NULL);
    bx_shape shape = x->array->shape;
    while (shape.rank < repeats.rank) bxi_shape_insert(&shape, 0, 1);
    while (repeats.rank < shape.rank) bxi_shape_insert(&repeats, 0, 1);
    for (int axis = shape.rank - 1; axis >= 0 && !bxi_failed(); axis--) {
        if (repeats.dims[axis] == 1) continue;
        bxi_axis_mask before = (1U << axis) - 1;
        int64_t outer = bxi_count_over(&shape, before), inner = bxi_count_over(&shape, ~before);
        x = bx_broadcast(bx_reshape(x, BX_SHAPE(outer, 1, inner)),
                         BX_SHAPE(outer, repeats.dims[axis], inner));
        if (__builtin_mul_overflow(shape.dims[axis], repeats.dims[axis], &shape.dims[axis]))
            shape.dims[axis] = INT64_MAX;
        bxi_shape_check(&shape);
    }
    return bx_scope_return(scope, bx_reshape(x, shape));
}

static void above_diagonal_body(const bxi_call *call) {
    call->out[0] = bx_greater(bx_sub(call->in[1], call->in[0]), call->in[2]);
}

/*
 * The mask is computed as a tensor of its own, so that a tape saves that one small matrix and nothing of x.
 */
static bx_tensor *triangle(const char *name, bx_tensor *x, int64_t diagonal, bool keep_above) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (bx_rank(x) < 2)
        return bxi_reject(scope, BX_ERROR_SHAPE, "shape %s has fewer than two axes",
                          BXI_SHAPE_TEXT(x->array->shape));
    bx_device device = x->array->device;
    bx_tensor *above =
        bxi_fuse_one(above_diagonal_body, NULL, 0,
                     BX_LIST(bxi_iota(device, &BX_SHAPE(bx_dim(x, -2), 1)),
                             bxi_iota(device, &BX_SHAPE(bx_dim(x, -1))), bx_integer(diagonal)));
    bx_tensor *zeros = bxi_zeros_like(x->array);
    return bx_scope_return(scope, keep_above ? bx_where(above, x, zeros) : bx_where(above, zeros, x));
}

bx_tensor *bx_tril(bx_tensor *x, int64_t diagonal) {
    return triangle("tril", x, diagonal, false);
}

bx_tensor *bx_triu(bx_tensor *x, int64_t diagonal) {
    return triangle("triu", x, diagonal == INT64_MIN ? diagonal : diagonal - 1, true);
}
