/* DLPack. Switching this thread to another stream and back orders that stream with Borax's. */
#include "base/memory.h"
#include "base/options.h"
#include "core/backend.h"
#include "core/kernel.h"
#include "core/tensor.h"

#include <borax/dlpack.h>

enum {
    MAJOR_VERSION = 1
};

static const uint8_t type_codes[BXI_DTYPE_COUNT] = {
    [BX_F64] = BX_DLPACK_FLOAT,    [BX_F32] = BX_DLPACK_FLOAT,    [BX_F16] = BX_DLPACK_FLOAT,
    [BX_BF16] = BX_DLPACK_BFLOAT,  [BX_I64] = BX_DLPACK_INT,      [BX_I32] = BX_DLPACK_INT,
    [BX_I8] = BX_DLPACK_INT,       [BX_U8] = BX_DLPACK_UINT,      [BX_BOOL] = BX_DLPACK_BOOL,
    [BX_CF32] = BX_DLPACK_COMPLEX, [BX_CF64] = BX_DLPACK_COMPLEX, [BX_E4M3] = BX_DLPACK_E4M3,
};

/* Gives the stream to go back to, or NULL if there was no switch. */
static void *visit_stream(bx_device device, void *stream) {
    void *home = stream && device.kind != BX_DEVICE_CPU ? bx_get_stream(device) : NULL;
    return home && bx_set_stream(device, stream) == BX_OK ? home : NULL;
}

static void leave_stream(bx_device device, void *home) {
    if (home) (void)bx_set_stream(device, home);
}

/* ---- Import ---- */

static bx_status read_dtype(const bx_dlpack_view *view, bx_dtype *dtype) {
    static const char *const names[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    if (view->type_lanes != 1)
        return bxi_fail(BX_ERROR_DTYPE, "its elements are vectors of %d lanes", view->type_lanes);
    for (*dtype = BX_F64; *dtype < BXI_DTYPE_COUNT; ++*dtype)
        if (type_codes[*dtype] == view->type_code && 8 * bx_dtype_size(*dtype) == view->type_bits)
            return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "Borax has no dtype for %s%d (type code %d)",
                    names[view->type_code < BXI_COUNT(names) ? view->type_code : BX_DLPACK_FLOAT],
                    view->type_bits, view->type_code);
}

static bx_status read_view(const bx_dlpack_view *view, bx_shape *shape, bx_borrow_opts *borrow) {
    if (view->device_type == BX_DLPACK_CUDA || view->device_type == BX_DLPACK_CUDA_MANAGED)
        borrow->device = BX_CUDA(view->device_id);
    else if (view->device_type != BX_DLPACK_CPU && view->device_type != BX_DLPACK_CUDA_HOST)
        return bxi_fail(BX_ERROR_DEVICE, "device type %d is neither the CPU nor CUDA", view->device_type);
    if (view->rank < 0 || view->rank > BX_MAX_RANK)
        return bxi_fail(BX_ERROR_SHAPE, "its rank is %d, and the limit is %d", view->rank, BX_MAX_RANK);
    if (view->rank && !view->shape) return bxi_fail(BX_ERROR_ARGUMENT, "its shape is NULL");
    shape->rank = view->rank;
    for (int axis = 0; axis < view->rank; axis++) shape->dims[axis] = view->shape[axis];
    borrow->strides = view->strides;
    return read_dtype(view, &borrow->dtype);
}

/* Ends the scope. The view is not looked at if the scope has failed. */
static bx_tensor *import(bx_scope scope, const bx_dlpack_view *view, void (*release)(void *), void *managed,
                         const bx_dlpack_opts *opts) {
    bx_borrow_opts borrow = {sizeof borrow, .release = release, .context = managed};
    bx_dlpack_opts options;
    bx_shape shape = {0};
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || read_view(view, &shape, &borrow)) {
        release(managed);
        return bx_scope_return(scope, NULL);
    }
    void *home = visit_stream(borrow.device, options.stream);
    bx_tensor *result = bx_borrow(view->data ? (char *)view->data + view->byte_offset : NULL, shape, &borrow);
    leave_stream(borrow.device, home);
    return bx_scope_return(scope, result);
}

static void release_versioned(void *context) {
    bx_dlpack *managed = context;
    if (managed->deleter) managed->deleter(managed);
}

static void release_legacy(void *context) {
    bx_dlpack_legacy *managed = context;
    if (managed->deleter) managed->deleter(managed);
}

bx_tensor *bx_from_dlpack(bx_dlpack *managed, const bx_dlpack_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("from_dlpack");
    if (!managed) return bxi_reject(scope, BX_ERROR_ARGUMENT, "the tensor is NULL");
    if (managed->major != MAJOR_VERSION)
        bxi_raise(BX_ERROR_UNSUPPORTED, "its version is %u.%u, and Borax knows %d.x", managed->major,
                  managed->minor, MAJOR_VERSION);
    return import(scope, &managed->view, release_versioned, managed, opts);
}

bx_tensor *bx_from_dlpack_legacy(bx_dlpack_legacy *managed, const bx_dlpack_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("from_dlpack");
    if (!managed) return bxi_reject(scope, BX_ERROR_ARGUMENT, "the tensor is NULL");
    return import(scope, &managed->view, release_legacy, managed, opts);
}

/* ---- Export ---- */

typedef struct exported {
    bx_dlpack managed;
    bx_dlpack_legacy legacy;
    bx_buffer buffer;
    bxi_storage *storage;
    void *consumer_stream;
} exported;

/* Consumers let go as soon as their kernels are queued, so those count as readers of the memory. */
static void note_consumer_reads(const exported *share) {
    bx_device device = share->buffer.device;
    const bxi_backend *backend = bxi_backend_of(device);
    if (!backend->acquire || !share->storage->bytes) return;
    bx_scope attempt = bxi_attempt_begin();
    void *home = visit_stream(device, share->consumer_stream);
    if (home) (void)backend->acquire(share->storage, false);
    leave_stream(device, home);
    (void)bxi_attempt_end(attempt, NULL, 0);
}

static void delete_export(exported *share) {
    note_consumer_reads(share);
    bxi_release(share->storage);
    free(share);
}

static void delete_versioned(bx_dlpack *managed) {
    delete_export(managed->context);
}

static void delete_legacy(bx_dlpack_legacy *managed) {
    delete_export(managed->context);
}

static bx_dlpack_view view_of(bx_buffer *buffer) {
    return (bx_dlpack_view){
        .data = bxi_shape_numel(&buffer->shape) ? buffer->data : NULL,
        .device_type = bxi_backend_of(buffer->device)->dlpack_type,
        .device_id = buffer->device.index,
        .rank = buffer->shape.rank,
        .type_code = type_codes[buffer->dtype],
        .type_bits = (uint8_t)(8 * bx_dtype_size(buffer->dtype)),
        .type_lanes = 1,
        .shape = buffer->shape.dims,
        .strides = buffer->strides,
    };
}

/* PyTorch has no negative strides. */
static bool is_reversed(const bxi_array *array) {
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->strides[axis] < 0 && array->shape.dims[axis] > 1) return true;
    return false;
}

static bx_tensor *copy_of(bx_tensor *x) {
    /* This gives a constant its elements, and refuses a transform's symbol. */
    if (bx_export(x, &(bx_buffer){sizeof(bx_buffer)})) return x;
    bxi_array array = bxi_array_dense_like(x->array->dtype, &x->array->shape, x->array);
    if (bxi_array_allocate(&array)) return x;
    bx_tensor *copy = bxi_array_copy(&array, x->array) ? x : bxi_tensor_stored(&array);
    bxi_release(array.storage);
    return copy;
}

static bx_status export_value(bx_tensor *x, const bx_dlpack_opts *opts, exported *share) {
    bx_dlpack_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    x = bx_snapshot(x);
    if (!options.share || is_reversed(x->array)) x = copy_of(x);
    BXI_TRY(bx_scope_status());
    share->buffer.size = sizeof share->buffer;
    void *home = visit_stream(bx_device_of(x), options.stream);
    (void)bx_export(x, &share->buffer);
    leave_stream(bx_device_of(x), home);
    BXI_TRY(bx_scope_status());
    for (int axis = 0; axis < share->buffer.shape.rank; axis++)
        if (share->buffer.strides[axis] < 0) share->buffer.strides[axis] = 1;
    share->storage = bxi_retain(x->array->storage);
    share->consumer_stream = options.stream;
    share->legacy = (bx_dlpack_legacy){view_of(&share->buffer), share, delete_legacy};
    share->managed = (bx_dlpack){.major = MAJOR_VERSION,
                                 .context = share,
                                 .deleter = delete_versioned,
                                 .flags = options.share ? BX_DLPACK_READ_ONLY : BX_DLPACK_IS_COPIED,
                                 .view = share->legacy.view};
    return BX_OK;
}

static exported *new_export(bx_tensor *x, const bx_dlpack_opts *opts) {
    bx_scope scope = bxi_enter("to_dlpack", BX_LIST(x));
    exported *share = bxi_failed() ? NULL : bxi_calloc(1, sizeof *share);
    if (share && export_value(x, opts, share) != BX_OK) {
        free(share);
        share = NULL;
    }
    (void)bxi_scope_finish(scope);
    return share;
}

bx_dlpack *bx_to_dlpack(bx_tensor *x, const bx_dlpack_opts *opts) {
    exported *share = new_export(x, opts);
    return share ? &share->managed : NULL;
}

bx_dlpack_legacy *bx_to_dlpack_legacy(bx_tensor *x, const bx_dlpack_opts *opts) {
    exported *share = new_export(x, opts);
    return share ? &share->legacy : NULL;
}
