#include "ops/rules.h"

bxi_shape_attrs bxi_pack_shape(const bx_shape *shape) {
    bxi_shape_attrs attrs = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) attrs.dims[axis] = shape->dims[axis];
    return attrs;
}

bx_shape bxi_shape_in(const bxi_call *call) {
    const bxi_shape_attrs *attrs = call->attrs;
    bx_shape shape = {.rank = (int)attrs->rank};
    memcpy(shape.dims, attrs->dims, sizeof shape.dims);
    return shape;
}

void bxi_reapply(const bxi_call *call, const void *attrs, bx_tensor *const *in, bx_tensor **out) {
    bxi_dispatch(call->op, attrs ? attrs : call->attrs, call->payload, (bx_list){(size_t)call->in_count, in},
                 out, call->out_count);
}

void bxi_jvp_linear(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor **in = bxi_scope_tensors((size_t)call->in_count);
    if (!in) return;
    for (int i = 0; i < call->in_count; i++) {
        const bxi_array *array = call->in[i]->array;
        in[i] = tangent_in[i]                         ? tangent_in[i]
                : bxi_is_differentiable(array->dtype) ? bxi_zeros_like(array)
                                                      : call->in[i];
    }
    bxi_reapply(call, NULL, in, tangent_out);
}

void bxi_jvp_bilinear(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor *terms[2] = {NULL, NULL};
    if (tangent_in[0]) terms[0] = bxi_apply(call->op, call->attrs, BX_LIST(tangent_in[0], call->in[1]));
    if (tangent_in[1]) terms[1] = bxi_apply(call->op, call->attrs, BX_LIST(call->in[0], tangent_in[1]));
    tangent_out[0] = bxi_add_terms(terms[0], terms[1]);
}

bx_tensor *bxi_add_batch_axis(bx_tensor *x, int64_t size) {
    bx_shape shape = x->array->shape;
    return bxi_shape_insert(&shape, 0, size) ? bxi_tensor_error() : bx_broadcast(x, shape);
}

bx_tensor *bxi_split_axis(bx_tensor *x, int axis, int64_t outer) {
    if (bxi_check_input(x)) return x;
    bx_shape shape = x->array->shape;
    shape.dims[axis] /= outer;
    return bxi_shape_insert(&shape, axis, outer) ? bxi_tensor_error() : bx_reshape(x, shape);
}

bx_tensor **bxi_batch_inputs(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor **in = bxi_scope_tensors((size_t)call->in_count);
    for (int i = 0; in && i < call->in_count; i++)
        in[i] = batched[i] ? call->in[i] : bxi_add_batch_axis(call->in[i], size);
    return bxi_failed() ? NULL : in;
}

void bxi_vmap_unchanged(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (in) bxi_reapply(call, NULL, in, call->out);
}

void bxi_vmap_over_samples(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (!in) return;
    for (int i = 0; i < call->in_count; i++) in[i] = bx_flatten(in[i], 0, 1);
    bxi_reapply(call, NULL, in, call->out);
    for (int i = 0; i < call->out_count; i++) call->out[i] = bxi_split_axis(call->out[i], 0, size);
}

void bxi_vmap_over_axes(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    bxi_axis_mask *attrs = bxi_scope_alloc(1, call->op->attrs_size);
    if (!in || !attrs) return;
    memcpy(attrs, call->attrs, call->op->attrs_size);
    *attrs <<= 1;
    bxi_reapply(call, attrs, in, call->out);
}

bx_tensor *bxi_as_dtype(bx_tensor *x, bx_dtype dtype) {
    return x->array->dtype == dtype ? x : bx_cast(x, dtype);
}

bx_tensor *bxi_broadcast_to(bx_tensor *x, const bx_shape *shape) {
    return bxi_shape_equal(&x->array->shape, shape) ? x : bx_broadcast(x, *shape);
}

bx_tensor *bxi_widen(bx_tensor *x) {
    return bxi_is_half(x->array->dtype) ? bx_cast(x, BX_F32) : x;
}

bx_tensor *bxi_as_float(bx_tensor *x) {
    return bxi_is_float(x->array->dtype) ? x : bx_cast(x, BX_F32);
}

bx_tensor *bxi_add_terms(bx_tensor *a, bx_tensor *b) {
    if (!a || !b) return a ? a : b;
    return bx_add(a, b);
}

bx_tensor *bxi_along_channels(bx_tensor *vector, int rank) {
    bx_shape shape = {.rank = rank - 1, .dims = {bx_numel(vector), 1, 1, 1, 1, 1, 1, 1}};
    return bxi_as_shape(vector, &shape);
}

bx_tensor *bxi_positions_along(const bxi_array *like, int axis) {
    bx_shape shape = like->shape;
    for (int i = 0; i < shape.rank; i++)
        if (i != axis) shape.dims[i] = 1;
    return bxi_iota(like->device, &shape);
}

bx_dtype bxi_promote(bx_list tensors) {
    enum {
        WITH_AXES,
        RANK_ZERO,
        NUMBERS,
        TIERS
    };
    bx_dtype tiers[TIERS] = {BX_DTYPE_DEFAULT};
    for (size_t i = 0; i < tensors.count; i++) {
        const bx_tensor *x = tensors.items[i];
        bx_dtype *tier = &tiers[bxi_is_number(x) ? NUMBERS : x->array->shape.rank ? WITH_AXES : RANK_ZERO];
        *tier = *tier ? bxi_promote_dtypes(*tier, x->array->dtype) : x->array->dtype;
    }
    bx_dtype result = tiers[WITH_AXES];
    for (int tier = RANK_ZERO; tier < TIERS; tier++) {
        if (bxi_dtypes[tiers[tier]].class <= bxi_dtypes[result].class) continue;
        /* Floats that become complex keep their precision. */
        result = bxi_is_float(result) ? bxi_promote_dtypes(result, BX_CF32) : tiers[tier];
    }
    return result;
}

bx_status bxi_check_float(const bx_tensor *x, const char *role) {
    if (bxi_is_float(x->array->dtype)) return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "%s must be a float, not %s", role, bx_dtype_name(x->array->dtype));
}

bx_status bxi_convert_factors(bx_tensor **factors, size_t count) {
    bx_list all = {count, factors};
    BXI_TRY(bxi_check_same_device(all));
    bx_dtype dtype = bxi_dtype_under_policy(bxi_promote(all), BXI_PRECISION_LOWER);
    if (dtype == BX_BOOL) return bxi_fail(BX_ERROR_DTYPE, "it takes numbers, not bool");
    for (size_t i = 0; i < count; i++) factors[i] = bxi_as_dtype(factors[i], dtype);
    return bx_scope_status();
}
