#include "ops/axis.h"

#include "core/fuse.h"
#include "core/host.h"

#include <borax/index.h>
#include <borax/reduce.h>

#include <inttypes.h>

void bxi_vmap_along_axis(const bxi_call *call, const bool *batched, int64_t size) {
    bxi_axis_attrs attrs = *(const bxi_axis_attrs *)call->attrs;
    attrs.axis++;
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (in) bxi_reapply(call, &attrs, in, call->out);
}

bx_status bxi_check_indices(const bx_tensor *indices, const char *name) {
    BXI_TRY(bxi_check_input(indices));
    if (bxi_is_integer(indices->array->dtype)) return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "%s must be integers, not %s", name,
                    bx_dtype_name(indices->array->dtype));
}

bx_status bxi_check_indexing(const bx_tensor *x, const bx_tensor *indices, int *axis) {
    const bx_shape *shape = &x->array->shape;
    bx_shape others = indices->array->shape;
    BXI_TRY(bxi_check_indices(indices, "indices"));
    BXI_TRY(bxi_axis_resolve(axis, shape->rank));
    others.dims[*axis] = shape->dims[*axis];
    if (!bxi_shape_equal(shape, &others))
        return bxi_fail(BX_ERROR_SHAPE, "shape %s and indices of shape %s may differ only along axis %d",
                        BXI_SHAPE_TEXT(*shape), BXI_SHAPE_TEXT(indices->array->shape), *axis);
    if (shape->dims[*axis] == 0 && bx_numel(indices) > 0)
        return bxi_fail(BX_ERROR_INDEX, "every index is out of range for the empty axis %d of shape %s",
                        *axis, BXI_SHAPE_TEXT(*shape));
    return BX_OK;
}

bx_tensor *bxi_spread_indices(const bx_tensor *x, bx_tensor *indices, int *axis, bx_shape *slices) {
    bx_shape spread = x->array->shape, line = spread;
    if (bxi_check_indices(indices, "indices") || bxi_axis_resolve(axis, spread.rank)) return NULL;
    *slices = spread;
    bxi_shape_remove(slices, *axis);
    for (int i = 0; i < bx_rank(indices); i++)
        if (bxi_shape_insert(slices, *axis + i, bx_dim(indices, i))) return NULL;
    spread.dims[*axis] = bx_numel(indices);
    for (int i = 0; i < line.rank; i++) line.dims[i] = i == *axis ? spread.dims[i] : 1;
    return bx_broadcast(bx_reshape(bxi_as_indices(indices, x->array->device), line), spread);
}

bx_tensor *bxi_convert(bx_tensor *x, bx_dtype dtype, bx_device device) {
    if (!bxi_is_number(x)) return bxi_as_dtype(x, dtype);
    return bxi_constant(bxi_round_number(x->value->number, dtype), dtype, device, &BX_RANK0);
}

bx_tensor *bxi_as_indices(bx_tensor *indices, bx_device device) {
    return bxi_convert(indices, bxi_compute_dtype(indices->array->dtype), device);
}

/* Where they can be seen without waiting, a bad index gets a better message than indexing would give it. */
static bx_status check_range_on_host(bx_tensor *indices, int64_t count, const char *noun) {
    const int64_t *values = bxi_read_elements(bx_cast(indices, BX_I64));
    for (int64_t i = 0, total = bx_numel(indices); values && i < total; i++)
        if (values[i] < 0 || values[i] >= count)
            return bxi_fail(BX_ERROR_INDEX, "%s %" PRId64 " is outside the range 0 to %" PRId64, noun,
                            values[i], count - 1);
    return bx_scope_status();
}

static void move_negatives_out_of_range(const bxi_call *call) {
    bx_tensor *indices = call->in[0], *count = bx_integer(*(const int64_t *)call->attrs);
    call->out[0] = bx_where(bx_less(indices, bx_integer(0)), bx_sub(indices, count), indices);
}

static bool is_on_host(const bx_tensor *x) {
    return x->value && x->value->kind == BXI_VALUE_STORED && x->value->array.device.kind == BX_DEVICE_CPU;
}

bx_tensor *bxi_indices_if(bx_tensor *is_valid, bx_tensor *indices, int64_t size, const char *message) {
    if (bxi_failed()) return bxi_tensor_error();
    if (!is_on_host(is_valid))
        return bx_take(bxi_positions(bx_device_of(indices), 1, 0, size),
                       bx_where(is_valid, indices, bx_integer(size)), 0);
    if (bx_item(bx_all(is_valid, NULL)) == 1) return indices;
    bxi_raise(BX_ERROR_ARGUMENT, "%s", message);
    return bxi_tensor_error();
}

bx_tensor *bxi_indices_from_start(bx_tensor *indices, int64_t count, bx_device device, const char *noun) {
    if (bxi_check_indices(indices, "indices")) return NULL;
    indices = count > INT32_MAX ? bxi_convert(indices, BX_I64, device) : bxi_as_indices(indices, device);
    if (bxi_failed()) return NULL;
    if (is_on_host(indices) && check_range_on_host(indices, count, noun)) return NULL;
    return bxi_fuse_one(move_negatives_out_of_range, &count, sizeof count, BX_LIST(indices));
}

bx_tensor *bxi_checked_lengths(bx_tensor *lengths, int64_t most, bx_device device) {
    bx_tensor *indices = bxi_indices_from_start(lengths, most + 1, device, "length");
    return indices ? bx_take(bxi_positions(device, 1, 0, most + 1), indices, 0) : NULL;
}

bx_tensor *bxi_positions(bx_device device, int rank, int axis, int64_t count) {
    bx_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? count : 1;
    return bxi_iota(device, &shape);
}
