#include "backend/cuda/runtime/stream.h"

#include "backend/cuda/runtime/fault.h"
#include "backend/cuda/runtime/graph.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/threads.h"

#include <stdio.h>

enum {
    KERNELS_PER_LANE = 4096,
    PLANS_PER_LANE = 1024
};

typedef struct lane_list {
    _Atomic(bxi_lane *) all;
    atomic_int count;
    bxi_lane *idle;
    atomic_bool is_cut_off;
    char reason[256];
} lane_list;

static lane_list lists[BXI_MAX_GPUS];
static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bxi_lane *held[BXI_MAX_GPUS];
static _Thread_local bxi_thread_exit at_exit;

static uint64_t bit_of(const bxi_lane *lane) {
    return UINT64_C(1) << lane->slot;
}

/* The next thread must inherit neither the caller's stream, nor a capture, nor errors. */
static void reset(bxi_lane *lane) {
    if (!lane->graph && lane->stream == lane->own_stream && !lane->watched_count) return;
    char message[256];
    bx_scope attempt = bxi_attempt_begin();
    bxi_gpu_bind(lane->gpu);
    if (lane->graph) bxi_cuda_capture_end(lane->gpu->index, BX_ERROR_CANCELED, NULL);
    bxi_lane_set_stream(lane, NULL);
    if (lane->watched_count) bxi_lane_wait(lane);
    if (bxi_attempt_end(attempt, message, sizeof message) != BX_OK)
        bxi_log(BX_LOG_WARNING, "a thread ended without seeing this error: %s", message);
}

static void give_back_lanes(void) {
    for (int i = 0; i < BXI_MAX_GPUS && !bxi_cuda_is_forked(); i++) {
        bxi_lane *lane = held[i];
        if (!lane) continue;
        reset(lane);
        held[i] = NULL;
        pthread_mutex_lock(&lists_lock);
        lane->next_idle = lists[i].idle;
        lists[i].idle = lane;
        pthread_mutex_unlock(&lists_lock);
    }
}

static bx_status create(const bxi_gpu *gpu, bxi_lane **result) {
    bxi_lane *lane = bxi_malloc(sizeof *lane);
    if (!lane) return BX_ERROR_MEMORY;
    *lane = (bxi_lane){.gpu = gpu,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .functions = BXI_CACHE_INIT(KERNELS_PER_LANE),
                       .convolutions = BXI_CACHE_INIT(PLANS_PER_LANE),
                       .products = BXI_CACHE_INIT(PLANS_PER_LANE)};
    bx_status status = BXI_DRIVER(cuStreamCreate, &lane->own_stream, CU_STREAM_NON_BLOCKING);
    if (status == BX_OK) status = BXI_DRIVER(cuEventCreate, &lane->event, CU_EVENT_DISABLE_TIMING);
    if (status != BX_OK) {
        if (lane->own_stream) bxi_driver.cuStreamDestroy(lane->own_stream);
        free(lane);
        return status;
    }
    lane->stream = lane->own_stream;

    lane_list *list = &lists[gpu->index];
    pthread_mutex_lock(&lists_lock);
    lane->slot = list->count++ % BXI_LANE_BITS;
    lane->next = list->all;
    list->all = lane;
    pthread_mutex_unlock(&lists_lock);
    *result = lane;
    return BX_OK;
}

bx_status bxi_lane_enter(int index, bxi_lane **lane) {
    if (bxi_cuda_is_forked())
        return bxi_fail(BX_ERROR_DEVICE, "cuda:%d cannot be used: %s", index, bxi_driver_load());
    const bxi_gpu *gpu = bxi_gpu_at(index);
    BXI_TRY(bxi_driver_check(bxi_gpu_bind(gpu), "cuCtxSetCurrent"));
    if (!held[index]) {
        pthread_mutex_lock(&lists_lock);
        held[index] = lists[index].idle;
        if (held[index]) lists[index].idle = held[index]->next_idle;
        pthread_mutex_unlock(&lists_lock);
        if (!held[index]) BXI_TRY(create(gpu, &held[index]));
        bxi_at_thread_exit(&at_exit, give_back_lanes);
    }
    *lane = held[index];
    return BX_OK;
}

bxi_lane *bxi_lane_peek(int index) {
    return held[index];
}

/*
 * Makes the lane's event cover its work so far; the lock is held. A caller's stream may be gone by now, so
 * its event was recorded after each launch instead.
 */
static CUresult mark(bxi_lane *lane) {
    return lane->stream == lane->own_stream ? bxi_driver.cuEventRecord(lane->event, lane->stream)
                                            : CUDA_SUCCESS;
}

bx_status bxi_lane_create_timers(bxi_lane *lane) {
    for (size_t i = 0; i < sizeof lane->timers / sizeof(CUevent); i++)
        if (!lane->timers[i]) BXI_TRY(BXI_DRIVER(cuEventCreate, &lane->timers[i], CU_EVENT_DEFAULT));
    return BX_OK;
}

bx_status bxi_lane_publish(bxi_lane *lane) {
    if (lane->stream == lane->own_stream || lane->graph) return BX_OK;
    return BXI_DRIVER(cuEventRecord, lane->event, lane->stream);
}

bx_status bxi_lane_set_stream(bxi_lane *lane, CUstream stream) {
    if (!stream) stream = lane->own_stream;
    if (stream == lane->stream) return BX_OK;
    pthread_mutex_lock(&lane->lock);
    CUresult result = mark(lane);
    if (result == CUDA_SUCCESS) result = bxi_driver.cuStreamWaitEvent(stream, lane->event, 0);
    if (result == CUDA_SUCCESS) lane->stream = stream;
    pthread_mutex_unlock(&lane->lock);
    BXI_TRY(bxi_driver_check(result, "switching streams"));
    return bxi_lane_publish(lane);
}

bx_status bxi_lane_follow(bxi_lane *lane, bxi_lane *other, uint64_t *time) {
    pthread_mutex_lock(&other->lock);
    uint64_t now = ++other->time;
    CUresult result = mark(other);
    if (result == CUDA_SUCCESS) result = bxi_driver.cuStreamWaitEvent(lane->stream, other->event, 0);
    pthread_mutex_unlock(&other->lock);
    if (result == CUDA_SUCCESS) lane->seen[other->slot] = (bxi_lane_moment){other, now};
    if (time) *time = now;
    return bxi_driver_check(result, "ordering two streams");
}

bx_status bxi_lane_read(bxi_lane *lane, bxi_cuda_usage *usage) {
    bxi_lane *writer = atomic_load_explicit(&usage->writer, memory_order_acquire);
    if (writer == lane) return BX_OK;
    /* Shared weights take only these loads, so that their readers never contend for a cache line. */
    if (!(usage->lanes & bit_of(lane))) usage->lanes |= bit_of(lane);
    if (!writer) return BX_OK;
    uint64_t written_by = usage->written_by, now = 0;
    const bxi_lane_moment *seen = &lane->seen[writer->slot];
    if (written_by && seen->lane == writer && seen->time >= written_by) return BX_OK;
    BXI_TRY(bxi_lane_follow(lane, writer, &now));
    if (!written_by) usage->written_by = now;
    return BX_OK;
}

bx_status bxi_lane_write(bxi_lane *lane, bxi_cuda_usage *usage) {
    const lane_list *list = &lists[lane->gpu->index];
    uint64_t others = usage->lanes;
    if (list->count <= BXI_LANE_BITS) others &= ~bit_of(lane);
    for (bxi_lane *other = others ? list->all : NULL; other; other = other->next)
        if (other != lane && (others & bit_of(other))) BXI_TRY(bxi_lane_follow(lane, other, NULL));
    atomic_store_explicit(&usage->lanes, bit_of(lane), memory_order_relaxed);
    atomic_store_explicit(&usage->written_by, 0, memory_order_relaxed);
    atomic_store_explicit(&usage->writer, lane, memory_order_release);
    return BX_OK;
}

bx_status bxi_lane_fork(bxi_lane *lane) {
    if (!lane->side_stream) BXI_TRY(BXI_DRIVER(cuStreamCreate, &lane->side_stream, CU_STREAM_NON_BLOCKING));
    if (!lane->side_event) BXI_TRY(BXI_DRIVER(cuEventCreate, &lane->side_event, CU_EVENT_DISABLE_TIMING));
    BXI_TRY(BXI_DRIVER(cuEventRecord, lane->side_event, bxi_lane_stream(lane)));
    BXI_TRY(BXI_DRIVER(cuStreamWaitEvent, lane->side_stream, lane->side_event, 0));
    lane->is_forked = true;
    return BX_OK;
}

bx_status bxi_lane_join(bxi_lane *lane) {
    if (!lane->is_forked) return BX_OK;
    lane->is_forked = false;
    BXI_TRY(BXI_DRIVER(cuEventRecord, lane->side_event, lane->side_stream));
    return BXI_DRIVER(cuStreamWaitEvent, bxi_lane_stream(lane), lane->side_event, 0);
}

void bxi_lanes_cut_off(const bxi_gpu *gpu, const char *reason) {
    lane_list *list = &lists[gpu->index];
    pthread_mutex_lock(&lists_lock);
    if (!list->is_cut_off) (void)snprintf(list->reason, sizeof list->reason, "%s", reason);
    list->is_cut_off = true;
    pthread_mutex_unlock(&lists_lock);
}

bx_status bxi_lane_check_connected(const bxi_lane *lane) {
    const lane_list *list = &lists[lane->gpu->index];
    return list->is_cut_off ? bxi_fail(BX_ERROR_NETWORK, "%s", list->reason) : BX_OK;
}

bx_status bxi_lane_wait(bxi_lane *lane) {
    if (lane->graph) return bxi_fail(BX_ERROR_TRANSFORM, "cannot wait for a GPU while capturing its work");
    BXI_TRY(BXI_DRIVER(cuStreamSynchronize, lane->stream));
    BXI_TRY(bxi_lane_check_connected(lane));
    return bxi_cuda_fault_report(lane);
}

void bxi_lanes_drain(const bxi_gpu *gpu, uint64_t lanes) {
    if (bxi_gpu_bind(gpu) != CUDA_SUCCESS) return;
    for (bxi_lane *lane = lists[gpu->index].all; lane; lane = lane->next) {
        if (!(lanes & bit_of(lane))) continue;
        pthread_mutex_lock(&lane->lock);
        mark(lane);
        pthread_mutex_unlock(&lane->lock);
        bxi_driver.cuEventSynchronize(lane->event);
    }
}
