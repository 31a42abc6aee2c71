/* Concatenation and splitting, each the other's gradient. */
#include "base/memory.h"
#include "core/execute.h"
#include "ops/onnx/rules.h"
#include "ops/rules.h"

#include <limits.h>

/* ---- Concat. Its attribute is the axis. ---- */

static int axis_of(const bxi_call *call) {
    return *(const int *)call->attrs;
}

/*
 * The result takes the layout of a stored part. A constant, such as a zero gradient, has no layout to give.
 */
static bx_status infer_concat(const bxi_call *call, bxi_array *out) {
    const bxi_array *model = call->in[0]->array;
    bx_shape shape = model->shape;
    int axis = axis_of(call);
    for (int i = 1; i < call->in_count; i++) {
        const bxi_array *part = call->in[i]->array;
        if (__builtin_add_overflow(shape.dims[axis], part->shape.dims[axis], &shape.dims[axis]))
            shape.dims[axis] = INT64_MAX;
        if (model->strides[axis] == 0 || model->shape.dims[axis] == 0) model = part;
    }
    BXI_TRY(bxi_shape_check(&shape));
    *out = bxi_array_dense_like(model->dtype, &shape, model);
    return BX_OK;
}

static bx_status lower_concat(const bxi_call *call, const bxi_array *out) {
    int axis = axis_of(call);
    int64_t start = 0;
    for (int i = 0; i < call->in_count; i++) {
        bxi_array part = *out;
        bxi_array_slice(&part, axis, start, call->in[i]->array->shape.dims[axis], 1);
        start += part.shape.dims[axis];
        BXI_TRY(bxi_write_into(&part, call->in[i]->value));
    }
    return BX_OK;
}

static void concat_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    int axis = axis_of(call);
    int64_t start = 0;
    for (int i = 0; i < call->in_count; i++) {
        int64_t stop = start + call->in[i]->array->shape.dims[axis];
        if (needed[i]) grad_in[i] = bx_slice(grad_out[0], axis, start, stop, 1);
        start = stop;
    }
}

static void concat_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (in) bxi_reapply(call, &(int){axis_of(call) + 1}, in, call->out);
}

static const bxi_op op_concat = {
    .name = "concat",
    .attrs_size = sizeof(int),
    .infer = infer_concat,
    .lower = lower_concat,
    .vjp = concat_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = concat_vmap,
    .to_onnx = bxi_concat_to_onnx,
};

static bx_status check_parts(bx_list tensors) {
    if (tensors.count == 0 || tensors.count > INT_MAX)
        return bxi_fail(BX_ERROR_ARGUMENT, "%zu tensors cannot be joined", tensors.count);
    return bxi_check_same_device(tensors);
}

/* `axis` is the one along which the shapes may differ, or -1. */
static bx_status check_shapes(bx_list tensors, int axis) {
    const bx_shape *first = &tensors.items[0]->array->shape;
    for (size_t i = 1; i < tensors.count; i++) {
        bx_shape shape = tensors.items[i]->array->shape;
        if (axis >= 0) shape.dims[axis] = first->dims[axis];
        if (!bxi_shape_equal(&shape, first))
            return bxi_fail(BX_ERROR_SHAPE, "tensor %zu has shape %s, which does not fit the first, %s", i,
                            BXI_SHAPE_TEXT(tensors.items[i]->array->shape), BXI_SHAPE_TEXT(*first));
    }
    return BX_OK;
}

bx_tensor *bx_concat(bx_list tensors, int axis) {
    bx_scope scope = bxi_enter("concat", tensors);
    if (bxi_failed() || check_parts(tensors) || bxi_axis_resolve(&axis, bx_rank(tensors.items[0])) ||
        check_shapes(tensors, axis))
        return bx_scope_return(scope, NULL);
    bx_dtype dtype = bxi_promote(tensors);
    bx_tensor **parts = bxi_scope_tensors(tensors.count);
    if (!parts) return bx_scope_return(scope, NULL);
    for (size_t i = 0; i < tensors.count; i++) parts[i] = bxi_as_dtype(tensors.items[i], dtype);
    return bx_scope_return(scope, bxi_apply(&op_concat, &axis, (bx_list){tensors.count, parts}));
}

bx_tensor *bx_stack(bx_list tensors, int axis) {
    bx_scope scope = bxi_enter("stack", tensors);
    if (bxi_failed() || check_parts(tensors) || check_shapes(tensors, -1))
        return bx_scope_return(scope, NULL);
    bx_tensor **parts = bxi_scope_tensors(tensors.count);
    if (!parts) return bx_scope_return(scope, NULL);
    for (size_t i = 0; i < tensors.count; i++) parts[i] = bx_unsqueeze(tensors.items[i], axis);
    return bx_scope_return(scope, bx_concat((bx_list){tensors.count, parts}, axis));
}

/* ---- Split: slices with one gradient between them, where each alone would fill a whole tensor. ---- */

typedef struct split_sizes {
    bxi_object object;
    int64_t at[];
} split_sizes;

static void compose_split(const bxi_call *call) {
    const split_sizes *sizes = (const split_sizes *)call->payload;
    int64_t start = 0;
    for (int i = 0; i < call->out_count; start += sizes->at[i++])
        call->out[i] = bx_slice(call->in[0], axis_of(call), start, start + sizes->at[i], 1);
}

static void split_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                      bx_tensor **grad_in) {
    (void)needed;
    bx_tensor **parts = bxi_scope_tensors((size_t)call->out_count);
    if (!parts) return;
    for (int i = 0; i < call->out_count; i++)
        parts[i] = grad_out[i] ? grad_out[i] : bxi_zeros_like(call->out[i]->array);
    grad_in[0] = bxi_apply(&op_concat, call->attrs, (bx_list){(size_t)call->out_count, parts});
}

static const bxi_op op_split = {
    .name = "split",
    .attrs_size = sizeof(int),
    .flags = BXI_OP_PASSES_COMPLEX,
    .compose = compose_split,
    .vjp = split_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = concat_vmap,
};

static bx_status choose_sizes(const bx_tensor *x, int axis, const int64_t *given, size_t count,
                              int64_t *sizes) {
    int64_t size = x->array->shape.dims[axis], left = size;
    for (size_t i = 0; i < count && left >= 0; i++) {
        sizes[i] = given ? given[i] : size / (int64_t)count;
        left = sizes[i] < 0 ? -1 : left - sizes[i];
    }
    if (left == 0) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "axis %d of %s does not divide into %zu parts of %s", axis,
                    BXI_SHAPE_TEXT(x->array->shape), count, given ? "the given sizes" : "equal size");
}

bx_status bx_split(bx_tensor *x, int axis, const int64_t *sizes, bx_tensor **parts, size_t count) {
    bx_scope scope = bxi_enter("split", BX_LIST(x));
    if (!parts || count == 0 || count > INT_MAX) {
        bxi_raise(BX_ERROR_ARGUMENT, "it needs room for one or more parts");
        return bxi_scope_finish(scope);
    }
    split_sizes *chosen = bxi_failed() ? NULL : bxi_malloc(sizeof *chosen + count * sizeof *chosen->at);
    if (chosen) {
        bxi_object_init(&chosen->object, free);
        if (!bxi_axis_resolve(&axis, bx_rank(x)) && !choose_sizes(x, axis, sizes, count, chosen->at))
            bxi_dispatch(&op_split, &axis, &chosen->object, BX_LIST(x), parts, (int)count);
        bxi_release(chosen);
    }
    return bxi_scope_return_all(scope, parts, count);
}

bx_tensor *bx_roll(bx_tensor *x, int axis, int64_t shift) {
    bx_scope scope = bxi_enter("roll", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    int64_t size = x->array->shape.dims[axis], wrapped = size ? (shift % size + size) % size : 0;
    if (wrapped == 0) return bx_scope_return(scope, x);
    bx_tensor *parts[2];
    bx_split(x, axis, (int64_t[]){size - wrapped, wrapped}, parts, 2);
    return bx_scope_return(scope, bx_concat(BX_LIST(parts[1], parts[0]), axis));
}
