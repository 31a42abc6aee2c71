/* Moving elements between tensors and the caller's memory. */
#include "core/host.h"
#include "base/options.h"
#include "core/backend.h"
#include "core/execute.h"
#include "core/level.h"

#include <math.h>

/* Copies between dense row-major arrays, one of them on the CPU. */
static bx_status copy_bytes(const bxi_array *target, const bxi_array *source) {
    if (bxi_array_numel(target) == 0) return BX_OK;
    bx_device device = target->device.kind == BX_DEVICE_CPU ? source->device : target->device;
    if (device.kind == BX_DEVICE_CPU) {
        memcpy(bxi_array_data(target), bxi_array_data(source), bxi_array_bytes(target));
        return BX_OK;
    }
    return bxi_launch_kernel(&(bxi_launch){.kernel = BXI_KERNEL_TRANSFER,
                                           .device = device,
                                           .in = source,
                                           .out = target,
                                           .in_count = 1,
                                           .out_count = 1});
}

static bxi_array host_array(const bxi_array *like, bxi_storage *storage, const void *data) {
    bxi_array array = bxi_array_dense(like->dtype, BX_CPU, &like->shape, BX_LAYOUT_ROW_MAJOR);
    *storage = (bxi_storage){.data = (void *)data, .bytes = bxi_array_bytes(&array), .borrowed = true};
    array.storage = storage;
    return array;
}

bx_tensor *bx_from_host(const void *data, bx_shape shape, const bx_tensor_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("from_host");
    bx_tensor_opts options;
    if (bxi_read_tensor_options(&options, opts, BX_F32) || bxi_shape_check(&shape))
        return bx_scope_return(scope, NULL);
    if (!data && bxi_shape_numel(&shape) > 0) return bxi_reject(scope, BX_ERROR_ARGUMENT, "the data is NULL");

    bx_tensor *result = bxi_tensor_empty(options.dtype, options.device, &shape);
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    bxi_storage storage;
    bxi_array source = host_array(result->array, &storage, data);
    copy_bytes(result->array, &source);
    return bx_scope_return(scope, result);
}

/* Sets the strides and offset, and gives the number of elements from the lowest address to past the highest.
 */
static bx_status measure_span(bxi_array *array, const int64_t *strides, int64_t *span) {
    *span = bxi_array_numel(array);
    if (!strides || *span == 0) return BX_OK;
    *span = 1;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        if (array->shape.dims[axis] == 1) continue;
        int64_t reach;
        if (__builtin_mul_overflow(strides[axis], array->shape.dims[axis] - 1, &reach) ||
            reach < -(INT64_MAX / 128) || reach > INT64_MAX / 128)
            return bxi_fail(BX_ERROR_SHAPE, "the stride of axis %d, %lld, is too large", axis,
                            (long long)strides[axis]);
        array->strides[axis] = strides[axis];
        *span += reach < 0 ? -reach : reach;
        if (reach < 0) array->offset -= reach;
    }
    return BX_OK;
}

static bx_status describe_borrowed(const void *data, const bx_shape *shape, const bx_borrow_opts *options,
                                   bxi_array *array, int64_t *span) {
    bx_tensor_opts kind;
    BXI_TRY(bxi_read_tensor_options(&kind, BX_OPTS(tensor, options->dtype, options->device), BX_F32));
    BXI_TRY(bxi_shape_check(shape));
    *array = bxi_array_dense(kind.dtype, kind.device, shape, BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(measure_span(array, options->strides, span));
    if (!data && *span > 0) return bxi_fail(BX_ERROR_ARGUMENT, "the data is NULL");
    if ((uintptr_t)data % bx_dtype_size(bxi_part_dtype(kind.dtype)) != 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "address %p is not aligned for %s", data,
                        bx_dtype_name(kind.dtype));
    return BX_OK;
}

bx_tensor *bx_borrow(const void *data, bx_shape shape, const bx_borrow_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("borrow");
    bx_borrow_opts options;
    bxi_array array;
    int64_t span;
    if (BXI_READ_OPTIONS(options, opts) || describe_borrowed(data, &shape, &options, &array, &span)) {
        if (options.release) options.release(options.context);
        return bx_scope_return(scope, NULL);
    }
    size_t element = bx_dtype_size(array.dtype);
    char *lowest = span ? (char *)data - (size_t)array.offset * element : NULL;
    array.storage =
        bxi_storage_borrow(array.device, lowest, (size_t)span * element, options.release, options.context);
    bx_tensor *result = array.storage ? bxi_tensor_stored(&array) : NULL;
    bxi_array_release(&array);
    return bx_scope_return(scope, result);
}

bx_status bx_touch(bx_tensor *x) {
    bx_scope scope = bxi_enter("touch", BX_LIST(x));
    if (bxi_failed()) return bxi_scope_finish(scope);
    bxi_value *value = x->variable ? bxi_variable_current(x->variable) : bxi_retain(x->value);
    bxi_storage *storage = value->array.storage;
    if (storage) {
        bxi_storage_touch(storage);
        const bxi_backend *backend = bxi_backend_of(storage->device);
        if (backend->acquire && storage->bytes) backend->acquire(storage, true);
    }
    if (x->variable) x->variable->version++;
    bxi_release(value);
    return bxi_scope_finish(scope);
}

/* A stored value with the elements of `x`, owned by the scope; row-major if asked. NULL on failure. */
static bxi_value *stored_value(bx_tensor *x, bool row_major) {
    x = bxi_resolve(x);
    if (bxi_failed() || bxi_check_concrete(x->value, "be read on the host", NULL)) return NULL;
    if (x->value->kind == BXI_VALUE_STORED &&
        (!row_major || bxi_array_has_layout(x->array, BX_LAYOUT_ROW_MAJOR)))
        return x->value;
    bxi_array layout =
        bxi_array_dense(x->array->dtype, x->array->device, &x->array->shape, BX_LAYOUT_ROW_MAJOR);
    bx_tensor *copy = bxi_tensor_adopt(bxi_materialise(x->value, &layout));
    return bxi_failed() ? NULL : copy->value;
}

bx_status bx_to_host(bx_tensor *x, void *data, size_t bytes) {
    bx_scope scope = bxi_enter("to_host", BX_LIST(x));
    if (bxi_failed()) return bxi_scope_finish(scope);
    if (bytes != bxi_array_bytes(x->array))
        bxi_raise(BX_ERROR_ARGUMENT, "%s %s takes %zu bytes, not %zu", bx_dtype_name(x->array->dtype),
                  BXI_SHAPE_TEXT(x->array->shape), bxi_array_bytes(x->array), bytes);
    else if (bytes && !data)
        bxi_raise(BX_ERROR_ARGUMENT, "the destination is NULL");

    const bxi_value *value = bxi_failed() ? NULL : stored_value(x, true);
    if (value) {
        bxi_storage storage;
        bxi_array target = host_array(&value->array, &storage, data), source = target;
        source.device = value->array.device;
        source.storage = value->array.storage;
        source.offset = value->array.offset;
        copy_bytes(&target, &source);
    }
    return bxi_scope_finish(scope);
}

void *bxi_read_elements(bx_tensor *x) {
    if (bxi_check_input(x)) return NULL;
    size_t bytes = bxi_array_bytes(x->array);
    void *data = bxi_scope_alloc(bytes, 1);
    return data && bx_to_host(x, data, bytes) == BX_OK ? data : NULL;
}

double bx_item(bx_tensor *x) {
    bx_scope scope = bxi_enter("item", BX_LIST(x));
    if (!bxi_failed() && bx_numel(x) != 1)
        bxi_raise(BX_ERROR_SHAPE, "shape %s does not have exactly one element",
                  BXI_SHAPE_TEXT(x->array->shape));
    if (!bxi_failed() && bxi_is_complex(x->array->dtype)) bxi_refuse_complex();
    const void *element = bxi_failed() ? NULL : bxi_read_elements(x);
    double result = element ? bxi_load_element(element, x->array->dtype, 0) : NAN;
    bxi_scope_finish(scope);
    return result;
}

bx_status bxi_describe_buffer(const bxi_array *array, bx_buffer *buffer) {
    *buffer = (bx_buffer){sizeof *buffer, bxi_array_data(array), array->dtype, array->device, array->shape};
    memcpy(buffer->strides, array->strides, (size_t)array->shape.rank * sizeof *array->strides);
    const bxi_backend *backend = bxi_backend_of(array->device);
    return backend->get_stream ? backend->get_stream(array->device.index, &buffer->stream) : BX_OK;
}

/* A value that has no memory gets some, which its handle or variable then keeps alive. */
static bxi_value *exportable_value(bx_tensor *x) {
    bxi_value *value = stored_value(x, false);
    if (!value) return NULL;
    if (x->variable && value->id != x->variable->id) {
        bxi_variable_rebind(x->variable, bxi_retain(value));
    } else if (x->value && value != x->value) {
        value->id = x->value->id;
        bxi_release(x->value);
        x->value = bxi_retain(value);
        x->array = &value->array;
    }
    return value;
}

bx_status bx_export(bx_tensor *x, bx_buffer *buffer) {
    bx_scope scope = bxi_enter("export", BX_LIST(x));
    const bxi_value *value = bxi_failed() ? NULL : exportable_value(x);
    if (!value) return bxi_scope_finish(scope);

    bxi_storage *storage = value->array.storage;
    const bxi_backend *backend = bxi_backend_of(storage->device);
    bx_buffer local;
    if ((!backend->acquire || !storage->bytes || backend->acquire(storage, false) == BX_OK) &&
        bxi_describe_buffer(&value->array, &local) == BX_OK &&
        bxi_write_result(buffer, &local, sizeof local) == BX_OK)
        storage->exported = true;
    return bxi_scope_finish(scope);
}
