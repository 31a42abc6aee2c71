#include "ops/scatter.h"

#include "base/memory.h"
#include "core/backend.h"
#include "core/level.h"

/* A base of zeros has no layout, so a gradient keeps that of its updates. */
bx_status bxi_infer_scatter(const bxi_call *call, bxi_array *out) {
    const bx_tensor *base = call->in[BXI_SCATTER_BASE];
    const bx_tensor *model = base->value->kind == BXI_VALUE_CONSTANT ? call->in[BXI_SCATTER_UPDATES] : base;
    *out = bxi_array_dense_like(base->array->dtype, &base->array->shape, model->array);
    return BX_OK;
}

const bxi_op bxi_op_scatter_kernel = {
    .name = "scatter",
    .attrs_size = sizeof(bxi_axis_attrs),
    .infer = bxi_infer_scatter,
    .kernel = BXI_KERNEL_SCATTER,
};

static bx_status infer_sorted_indices(const bxi_call *call, bxi_array *out) {
    const bxi_axis_attrs *attrs = call->attrs;
    const bxi_array *indices = call->in[0]->array;
    bx_dtype dtype = bxi_sorted_index_dtype(indices->shape.dims[attrs->axis], attrs->size);
    out[0] = out[1] = bxi_array_dense_like(dtype, &indices->shape, indices);
    return BX_OK;
}

static const bxi_op op_sort_indices = {
    .name = "sort_indices",
    .attrs_size = sizeof(bxi_axis_attrs),
    .flags = BXI_OP_NO_GRADIENT,
    .infer = infer_sorted_indices,
    .kernel = BXI_KERNEL_SORT_INDICES,
};

static int axis_of(const bxi_call *call) {
    return ((const bxi_axis_attrs *)call->attrs)->axis;
}

bool bxi_scatter_sorts(const bxi_call *call) {
    const bxi_array *indices = call->in[BXI_SCATTER_INDICES]->array;
    return ((const bxi_axis_attrs *)call->attrs)->combine != BXI_COMBINE_SET &&
           indices->shape.dims[axis_of(call)] > BXI_LONGEST_UNSORTED_SCATTER &&
           bxi_array_numel(indices) > 0 &&
           bxi_launch_is_supported(
               &(bxi_launch){.kernel = BXI_KERNEL_SORT_INDICES, .device = indices->device});
}

bool bxi_scatter_spares_sort(const bxi_call *call) {
    bxi_array in[BXI_SCATTER_TARGETS];
    for (int i = 0; i < BXI_SCATTER_TARGETS; i++) in[i] = *call->in[i]->array;
    bxi_launch launch = {
        .kernel = BXI_KERNEL_SCATTER, .attrs = call->attrs, .in = in, .in_count = BXI_SCATTER_TARGETS};
    const bxi_backend *backend = bxi_backend_of(in[BXI_SCATTER_INDICES].device);
    return backend->spares_sort && backend->spares_sort(&launch);
}

bx_tensor *bxi_distinct_lines(bx_tensor *indices, int axis) {
    for (int other = 0; other < bx_rank(indices); other++)
        if (other != axis && bx_dim(indices, other) > 1 && !indices->array->strides[other])
            indices = bx_slice(indices, other, 0, 1, 1);
    return indices;
}

bxi_sorted_indices bxi_sort_indices(const bxi_call *scatter, bx_tensor *distinct) {
    int axis = axis_of(scatter);
    bxi_axis_attrs attrs = {.axis = axis, .size = bx_dim(scatter->in[BXI_SCATTER_BASE], axis)};
    bx_tensor *out[2];
    bxi_dispatch(&op_sort_indices, &attrs, NULL, BX_LIST(distinct), out, BXI_COUNT(out));
    return (bxi_sorted_indices){.targets = out[0], .order = out[1]};
}

bx_tensor *bxi_scatter_sorted(const bxi_call *scatter, bxi_sorted_indices sorted, bxi_updates updates) {
    bx_tensor *indices = scatter->in[BXI_SCATTER_INDICES];
    bx_tensor *in[BXI_SCATTER_INPUT_COUNT] = {
        [BXI_SCATTER_BASE] = scatter->in[BXI_SCATTER_BASE],
        [BXI_SCATTER_INDICES] = indices,
        [BXI_SCATTER_UPDATES] = updates.values,
        [BXI_SCATTER_TARGETS] = bx_broadcast(sorted.targets, indices->array->shape),
        [BXI_SCATTER_ORDER] = bx_broadcast(sorted.order, indices->array->shape),
        [BXI_SCATTER_SOURCES] = updates.sources,
        [BXI_SCATTER_WEIGHTS] = updates.weights,
    };
    size_t count = BXI_SCATTER_INPUT_COUNT;
    while (!in[count - 1]) count--;
    return bxi_apply(&bxi_op_scatter_kernel, scatter->attrs, (bx_list){count, in});
}

/* ---- Sorts that are kept with their indices' storage ---- */

typedef struct kept_sort {
    bxi_object object;
    bxi_value *targets, *order;
} kept_sort;

typedef struct sort_key {
    const bxi_op *op; /* tells it from whatever else is derived from the storage */
    int64_t dims[BX_MAX_RANK], strides[BX_MAX_RANK], rank, offset, dtype, axis, size;
    uint64_t version;
} sort_key;

static void destroy_kept_sort(void *object) {
    kept_sort *kept = object;
    bxi_release(kept->targets);
    bxi_release(kept->order);
    free(kept);
}

static sort_key key_of(const bxi_call *scatter, const bxi_array *indices) {
    sort_key key = {.op = &op_sort_indices,
                    .rank = indices->shape.rank,
                    .offset = indices->offset,
                    .dtype = indices->dtype,
                    .axis = axis_of(scatter),
                    .size = bx_dim(scatter->in[BXI_SCATTER_BASE], axis_of(scatter)),
                    .version = indices->storage->version};
    for (int axis = 0; axis < indices->shape.rank; axis++) {
        key.dims[axis] = indices->shape.dims[axis];
        key.strides[axis] = key.dims[axis] > 1 ? indices->strides[axis] : 0;
    }
    return key;
}

static bxi_sorted_indices sort_once(const bxi_call *scatter, bx_tensor *distinct) {
    bxi_storage *storage = distinct->array->storage;
    sort_key key = key_of(scatter, distinct->array);
    kept_sort *kept = bxi_storage_get_derived(storage, &key, sizeof key);
    bxi_sorted_indices sorted;
    if (kept) {
        sorted.targets = bxi_tensor_adopt(bxi_retain(kept->targets));
        sorted.order = bxi_tensor_adopt(bxi_retain(kept->order));
    } else {
        sorted = bxi_sort_indices(scatter, distinct);
        kept = bxi_failed() ? NULL : bxi_try_malloc(sizeof *kept);
        if (!kept) return sorted;
        *kept = (kept_sort){.targets = bxi_retain(sorted.targets->value),
                            .order = bxi_retain(sorted.order->value)};
        bxi_object_init(&kept->object, destroy_kept_sort);
        bxi_storage_put_derived(storage, &key, sizeof key, kept);
    }
    bxi_release(kept);
    return sorted;
}

/* Memory that someone outside can write may change unnoticed, and a plan must sort at each call. */
static bool may_keep_sort(const bx_tensor *indices) {
    const bxi_storage *storage = indices->array->storage;
    return !bxi_context.top && !bxi_context.sink && indices->value->kind == BXI_VALUE_STORED && storage &&
           !storage->borrowed && !storage->exported;
}

void bxi_run_scatter(const bxi_call *call) {
    bx_tensor *indices = call->in[BXI_SCATTER_INDICES];
    if (!may_keep_sort(indices) || !bxi_scatter_sorts(call) || bxi_scatter_spares_sort(call)) {
        call->out[0] = bxi_apply(&bxi_op_scatter_kernel, call->attrs, bxi_inputs_of(call));
        return;
    }
    bx_tensor *distinct = bxi_distinct_lines(indices, axis_of(call));
    if (bxi_failed()) return;
    call->out[0] = bxi_scatter_sorted(call, sort_once(call, distinct),
                                      (bxi_updates){.values = call->in[BXI_SCATTER_UPDATES]});
}
