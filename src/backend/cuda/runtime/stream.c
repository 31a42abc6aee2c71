#include "backend/cuda/runtime/stream.h"

#include "backend/cuda/runtime/fault.h"
#include "backend/cuda/runtime/graph.h"
#include "base/memory.h"
#include "base/scope.h"

#include <stdio.h>

enum {
    KERNELS_PER_STREAM = 4096,
    CHOICES_PER_STREAM = 4096
};

typedef struct stream_list {
    _Atomic(bxi_stream *) all;
    atomic_int count;
    bxi_stream *idle;
    atomic_bool is_cut_off;
    char reason[256];
} stream_list;

static stream_list lists[BXI_MAX_GPUS];
static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t bit_of(const bxi_stream *stream) {
    return UINT64_C(1) << stream->slot;
}

/* The next context inherits neither the caller's handle nor a capture. An error stays until it is seen. */
static void reset(bxi_stream *stream) {
    if (!stream->graph && stream->handle == stream->own_handle) return;
    bx_scope attempt = bxi_attempt_begin();
    bxi_gpu_bind(stream->gpu);
    if (stream->graph) bxi_cuda_capture_end(stream->gpu->index, BX_ERROR_CANCELED, NULL);
    bxi_stream_set_handle(stream, NULL);
    bxi_attempt_end(attempt, NULL, 0);
}

static void give_back_streams(void) {
    bx_context *context = bxi_current_context();
    bxi_stream **held = context->streams;
    for (int i = 0; i < BXI_MAX_GPUS && !bxi_cuda_is_forked(); i++) {
        bxi_stream *stream = held[i];
        if (!stream) continue;
        reset(stream);
        held[i] = NULL;
        pthread_mutex_lock(&lists_lock);
        stream->next_idle = lists[i].idle;
        lists[i].idle = stream;
        pthread_mutex_unlock(&lists_lock);
    }
    context->streams = NULL;
    free(held);
}

static bx_status create(const bxi_gpu *gpu, bxi_stream **result) {
    bxi_stream *stream = bxi_malloc(sizeof *stream);
    if (!stream) return BX_ERROR_MEMORY;
    *stream = (bxi_stream){.gpu = gpu,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .functions = BXI_CACHE_INIT(KERNELS_PER_STREAM),
                           .choices = BXI_CACHE_INIT(CHOICES_PER_STREAM)};
    bx_status status = BXI_DRIVER(cuStreamCreate, &stream->own_handle, CU_STREAM_NON_BLOCKING);
    if (status == BX_OK) status = BXI_DRIVER(cuEventCreate, &stream->event, CU_EVENT_DISABLE_TIMING);
    if (status != BX_OK) {
        if (stream->own_handle) bxi_driver.cuStreamDestroy(stream->own_handle);
        free(stream);
        return status;
    }
    stream->handle = stream->own_handle;

    stream_list *list = &lists[gpu->index];
    pthread_mutex_lock(&lists_lock);
    stream->slot = list->count++ % BXI_STREAM_BITS;
    stream->next = list->all;
    list->all = stream;
    pthread_mutex_unlock(&lists_lock);
    *result = stream;
    return BX_OK;
}

bx_status bxi_stream_enter(int index, bxi_stream **stream) {
    if (bxi_cuda_is_forked())
        return bxi_fail(BX_ERROR_DEVICE, "cuda:%d cannot be used: %s", index, bxi_driver_load());
    const bxi_gpu *gpu = bxi_gpu_at(index);
    BXI_TRY(bxi_driver_check(bxi_gpu_bind(gpu), "cuCtxSetCurrent"));
    bx_context *context = bxi_current_context();
    if (!context->streams) {
        context->streams = bxi_calloc(BXI_MAX_GPUS, sizeof(bxi_stream *));
        if (!context->streams) return BX_ERROR_MEMORY;
        context->give_back_streams = give_back_streams;
    }
    bxi_stream **held = context->streams;
    if (!held[index]) {
        pthread_mutex_lock(&lists_lock);
        held[index] = lists[index].idle;
        if (held[index]) lists[index].idle = held[index]->next_idle;
        pthread_mutex_unlock(&lists_lock);
        if (!held[index]) BXI_TRY(create(gpu, &held[index]));
    }
    *stream = held[index];
    return BX_OK;
}

bxi_stream *bxi_stream_peek(int index) {
    bxi_stream *const *held = bxi_current_context()->streams;
    return held ? held[index] : NULL;
}

/*
 * Makes the stream's event cover its work so far; the lock is held. A caller's handle may be gone by now, so
 * its event was recorded after each launch instead.
 */
static CUresult mark(bxi_stream *stream) {
    return stream->handle == stream->own_handle ? bxi_driver.cuEventRecord(stream->event, stream->handle)
                                                : CUDA_SUCCESS;
}

bx_status bxi_stream_create_timers(bxi_stream *stream) {
    for (size_t i = 0; i < sizeof stream->timers / sizeof(CUevent); i++)
        if (!stream->timers[i]) BXI_TRY(BXI_DRIVER(cuEventCreate, &stream->timers[i], CU_EVENT_DEFAULT));
    return BX_OK;
}

bx_status bxi_stream_publish(bxi_stream *stream) {
    if (stream->handle == stream->own_handle || stream->graph) return BX_OK;
    return BXI_DRIVER(cuEventRecord, stream->event, stream->handle);
}

bx_status bxi_stream_set_handle(bxi_stream *stream, CUstream handle) {
    if (!handle) handle = stream->own_handle;
    if (handle == stream->handle) return BX_OK;
    pthread_mutex_lock(&stream->lock);
    CUresult result = mark(stream);
    if (result == CUDA_SUCCESS) result = bxi_driver.cuStreamWaitEvent(handle, stream->event, 0);
    if (result == CUDA_SUCCESS) stream->handle = handle;
    pthread_mutex_unlock(&stream->lock);
    BXI_TRY(bxi_driver_check(result, "switching streams"));
    return bxi_stream_publish(stream);
}

bx_status bxi_stream_follow(bxi_stream *stream, bxi_stream *other, uint64_t *time) {
    pthread_mutex_lock(&other->lock);
    uint64_t now = ++other->time;
    CUresult result = mark(other);
    if (result == CUDA_SUCCESS) result = bxi_driver.cuStreamWaitEvent(stream->handle, other->event, 0);
    pthread_mutex_unlock(&other->lock);
    if (result == CUDA_SUCCESS) stream->seen[other->slot] = (bxi_stream_moment){other, now};
    if (time) *time = now;
    return bxi_driver_check(result, "ordering two streams");
}

bx_status bxi_stream_read(bxi_stream *stream, bxi_cuda_usage *usage) {
    bxi_stream *writer = atomic_load_explicit(&usage->writer, memory_order_acquire);
    if (writer == stream) return BX_OK;
    /* Shared weights take only these loads, so that their readers never contend for a cache line. */
    if (!(usage->streams & bit_of(stream))) usage->streams |= bit_of(stream);
    if (!writer) return BX_OK;
    uint64_t written_by = usage->written_by, now = 0;
    const bxi_stream_moment *seen = &stream->seen[writer->slot];
    if (written_by && seen->stream == writer && seen->time >= written_by) return BX_OK;
    BXI_TRY(bxi_stream_follow(stream, writer, &now));
    if (!written_by) usage->written_by = now;
    return bxi_cuda_fault_inherit(stream, writer);
}

bx_status bxi_stream_write(bxi_stream *stream, bxi_cuda_usage *usage) {
    const stream_list *list = &lists[stream->gpu->index];
    uint64_t others = usage->streams;
    if (list->count <= BXI_STREAM_BITS) others &= ~bit_of(stream);
    for (bxi_stream *other = others ? list->all : NULL; other; other = other->next)
        if (other != stream && (others & bit_of(other))) BXI_TRY(bxi_stream_follow(stream, other, NULL));
    atomic_store_explicit(&usage->streams, bit_of(stream), memory_order_relaxed);
    atomic_store_explicit(&usage->written_by, 0, memory_order_relaxed);
    atomic_store_explicit(&usage->writer, stream, memory_order_release);
    return BX_OK;
}

bx_status bxi_stream_fork(bxi_stream *stream) {
    if (!stream->side_handle)
        BXI_TRY(BXI_DRIVER(cuStreamCreate, &stream->side_handle, CU_STREAM_NON_BLOCKING));
    if (!stream->side_event) BXI_TRY(BXI_DRIVER(cuEventCreate, &stream->side_event, CU_EVENT_DISABLE_TIMING));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->side_event, bxi_stream_target(stream)));
    BXI_TRY(BXI_DRIVER(cuStreamWaitEvent, stream->side_handle, stream->side_event, 0));
    stream->is_forked = true;
    return BX_OK;
}

bx_status bxi_stream_join(bxi_stream *stream) {
    if (!stream->is_forked) return BX_OK;
    stream->is_forked = false;
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->side_event, stream->side_handle));
    return BXI_DRIVER(cuStreamWaitEvent, bxi_stream_target(stream), stream->side_event, 0);
}

void bxi_streams_cut_off(const bxi_gpu *gpu, const char *reason) {
    stream_list *list = &lists[gpu->index];
    pthread_mutex_lock(&lists_lock);
    if (!list->is_cut_off) (void)snprintf(list->reason, sizeof list->reason, "%s", reason);
    list->is_cut_off = true;
    pthread_mutex_unlock(&lists_lock);
}

bx_status bxi_stream_check_connected(const bxi_stream *stream) {
    const stream_list *list = &lists[stream->gpu->index];
    return list->is_cut_off ? bxi_fail(BX_ERROR_NETWORK, "%s", list->reason) : BX_OK;
}

bx_status bxi_stream_wait(bxi_stream *stream) {
    if (stream->graph) return bxi_fail(BX_ERROR_TRANSFORM, "cannot wait for a GPU while capturing its work");
    BXI_TRY(BXI_DRIVER(cuStreamSynchronize, stream->handle));
    BXI_TRY(bxi_stream_check_connected(stream));
    return bxi_cuda_fault_report(stream);
}

void bxi_streams_drain(const bxi_gpu *gpu, uint64_t streams) {
    if (bxi_gpu_bind(gpu) != CUDA_SUCCESS) return;
    for (bxi_stream *stream = lists[gpu->index].all; stream; stream = stream->next) {
        if (!(streams & bit_of(stream))) continue;
        pthread_mutex_lock(&stream->lock);
        mark(stream);
        pthread_mutex_unlock(&stream->lock);
        bxi_driver.cuEventSynchronize(stream->event);
    }
}
