#include "backend/cuda/runtime/transfer.h"

#include "backend/cuda/runtime/allocator.h"
#include "backend/cuda/runtime/fault.h"
#include "base/memory.h"
#include "base/scope.h"

#define OUTBOX_HALF ((size_t)2 << 20)
#define LARGEST_SMALL_UPLOAD ((size_t)1 << 20)
#define OUTBOX_GRAIN ((size_t)64)

static CUdeviceptr address_of(const bxi_array *array) {
    return (CUdeviceptr)(uintptr_t)bxi_array_data(array);
}

void *bxi_cuda_allocate_pinned(int index, size_t bytes) {
    bx_scope attempt = bxi_attempt_begin();
    bxi_stream *stream = NULL;
    void *data = NULL;
    if (bxi_stream_enter(index, &stream) == BX_OK && !bxi_allocation_must_fail())
        (void)BXI_DRIVER(cuMemHostAlloc, &data, bytes, CU_MEMHOSTALLOC_PORTABLE);
    return bxi_attempt_end(attempt, NULL, 0) == BX_OK ? data : NULL;
}

void bxi_cuda_free_pinned(int index, void *data) {
    bx_scope attempt = bxi_attempt_begin();
    bxi_stream *stream = NULL;
    if (bxi_stream_enter(index, &stream) == BX_OK) (void)BXI_DRIVER(cuMemFreeHost, data);
    bxi_attempt_end(attempt, NULL, 0);
}

/* Room in the half of the outbox that is being filled. Turning to the other waits for the copies from it. */
static bx_status reserve_in_outbox(bxi_stream *stream, size_t bytes, char **room) {
    for (size_t half = 0; half < BXI_COUNT(stream->outbox_events); half++)
        if (!stream->outbox_events[half])
            BXI_TRY(BXI_DRIVER(cuEventCreate, &stream->outbox_events[half], CU_EVENT_DISABLE_TIMING));
    if (!stream->outbox) BXI_TRY(BXI_DRIVER(cuMemHostAlloc, (void **)&stream->outbox, 2 * OUTBOX_HALF, 0));
    size_t half = stream->outbox_used / OUTBOX_HALF;
    if (stream->outbox_used % OUTBOX_HALF + bytes >= OUTBOX_HALF) {
        BXI_TRY(BXI_DRIVER(cuEventRecord, stream->outbox_events[half], stream->handle));
        BXI_TRY(BXI_DRIVER(cuEventSynchronize, stream->outbox_events[1 - half]));
        stream->outbox_used = (1 - half) * OUTBOX_HALF;
    }
    *room = stream->outbox + stream->outbox_used;
    stream->outbox_used += bytes;
    return BX_OK;
}

/*
 * The caller may reuse its memory at once, and the driver may read it as late as the copy's turn. So a small
 * upload goes from a copy of Borax's own, and a large one is waited for.
 */
static bx_status upload(bxi_stream *stream, const bxi_array *target, const bxi_array *source) {
    size_t bytes = bxi_array_bytes(target);
    char *data = bxi_array_data(source);
    BXI_TRY(bxi_cuda_order(stream, target->storage, true));
    if (bytes <= LARGEST_SMALL_UPLOAD) {
        BXI_TRY(reserve_in_outbox(stream, (bytes + OUTBOX_GRAIN - 1) / OUTBOX_GRAIN * OUTBOX_GRAIN, &data));
        memcpy(data, bxi_array_data(source), bytes);
    }
    BXI_TRY(BXI_DRIVER(cuMemcpyHtoDAsync, address_of(target), data, bytes, stream->handle));
    return bytes <= LARGEST_SMALL_UPLOAD ? BX_OK : BXI_DRIVER(cuStreamSynchronize, stream->handle);
}

static bx_status download(bxi_stream *stream, const bxi_array *target, const bxi_array *source) {
    BXI_TRY(bxi_cuda_order(stream, source->storage, false));
    BXI_TRY(BXI_DRIVER(cuMemcpyDtoHAsync, bxi_array_data(target), address_of(source), bxi_array_bytes(target),
                       stream->handle));
    return bxi_stream_wait(stream);
}

/* The copy runs on the target's GPU, while this thread's stream on the source's stands in as its reader. */
static bx_status copy_between_gpus(const bxi_array *target, const bxi_array *source) {
    bxi_stream *from = NULL, *to = NULL;
    BXI_TRY(bxi_stream_enter(source->device.index, &from));
    BXI_TRY(bxi_cuda_order(from, source->storage, false));
    BXI_TRY(bxi_stream_publish(from));
    BXI_TRY(bxi_stream_enter(target->device.index, &to));
    BXI_TRY(bxi_cuda_order(to, target->storage, true));
    BXI_TRY(bxi_stream_follow(to, from, NULL));
    BXI_TRY(bxi_cuda_fault_inherit(to, from));
    BXI_TRY(BXI_DRIVER(cuMemcpyPeerAsync, address_of(target), to->gpu->context, address_of(source),
                       from->gpu->context, bxi_array_bytes(target), to->handle));
    BXI_TRY(bxi_stream_publish(to));
    BXI_TRY(bxi_stream_enter(source->device.index, &from));
    BXI_TRY(bxi_stream_follow(from, to, NULL));
    return bxi_stream_publish(from);
}

bx_status bxi_cuda_transfer(bxi_stream *stream, const bxi_array *target, const bxi_array *source) {
    if (stream->graph)
        return bxi_fail(BX_ERROR_TRANSFORM, "cannot copy between devices while capturing a CUDA graph");
    if (target->device.kind == BX_DEVICE_CPU) return download(stream, target, source);
    if (source->device.kind != BX_DEVICE_CPU) return copy_between_gpus(target, source);
    BXI_TRY(upload(stream, target, source));
    return bxi_stream_publish(stream);
}
