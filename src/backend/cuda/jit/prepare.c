/* Makes a dry run of launches to learn their kernels, then compiles those on several threads. */
#include "backend/cuda/kernels.h"
#include "base/scope.h"
#include "base/threads.h"

#include <stdlib.h>

enum {
    MOST_COMPILERS = 16
};

typedef struct build_queue {
    const bxi_gpu *gpu;
    bxi_stream *stream; /* NULL to fill the cache only */
    bxi_kernel_specs specs;
    atomic_size_t next, first_failed;
} build_queue;

static bx_status build(const build_queue *queue, size_t i) {
    CUfunction function = NULL;
    return bxi_cuda_build(queue->gpu, queue->specs.items[i], queue->stream ? &function : NULL);
}

static void *build_some(void *context) {
    build_queue *queue = context;
    if (queue->stream) bxi_gpu_bind(queue->gpu);
    bx_scope attempt = bxi_attempt_begin();
    for (size_t i = queue->next++; i < queue->specs.count; i = queue->next++) {
        if (build(queue, i) == BX_OK) continue;
        for (size_t seen = queue->first_failed; i < seen;)
            if (atomic_compare_exchange_weak(&queue->first_failed, &seen, i)) break;
    }
    bxi_attempt_end(attempt, NULL, 0);
    return NULL;
}

static bx_status build_all(build_queue *queue) {
    pthread_t threads[MOST_COMPILERS];
    int64_t wanted =
        bxi_cuda_min(bxi_cuda_min(bxi_usable_cores(), MOST_COMPILERS), (int64_t)queue->specs.count);
    int started = 0;
    queue->first_failed = queue->specs.count;
    while (started < wanted - 1 && bxi_start_thread(&threads[started], build_some, queue) == 0) started++;
    build_some(queue);
    while (started) pthread_join(threads[--started], NULL);
    /* Errors belong to threads, so this one meets a failure again for itself. */
    for (size_t i = queue->first_failed; i < queue->specs.count; i++) BXI_TRY(build(queue, i));
    return BX_OK;
}

static bx_status dry_run_and_build(const bxi_gpu *gpu, bxi_stream *stream, const bxi_launch *launches,
                                   size_t count) {
    build_queue queue = {.gpu = gpu, .stream = stream};
    bx_status status = BX_OK;
    for (size_t i = 0; i < count && status == BX_OK; i++) {
        const bxi_launch *launch = &launches[i];
        if (launch->kernel == BXI_KERNEL_TRANSFER || launch->kernel == BXI_KERNEL_CALLBACK) continue;
        if (stream && !bx_device_equal(launch->device, BX_CUDA(gpu->index))) continue;
        bxi_launcher launcher = {.gpu = gpu, .stream = stream, .dry_run = &queue.specs};
        status = bxi_launcher_finish(&launcher, bxi_cuda_dispatch(&launcher, launch));
    }
    if (status == BX_OK) status = build_all(&queue);
    for (size_t i = 0; i < queue.specs.count; i++) free(queue.specs.items[i]);
    free(queue.specs.items);
    return status;
}

bx_status bxi_cuda_prepare(const bxi_launch *launches, size_t count) {
    bool done[BXI_MAX_GPUS] = {0};
    for (size_t i = 0; i < count; i++) {
        bx_device device = launches[i].device;
        if (device.kind != BX_DEVICE_CUDA || done[device.index]) continue;
        done[device.index] = true;
        bxi_stream *stream = NULL;
        BXI_TRY(bxi_stream_enter(device.index, &stream));
        BXI_TRY(dry_run_and_build(stream->gpu, stream, launches, count));
        BXI_TRY(bxi_stream_publish(stream));
    }
    return BX_OK;
}

bx_status bxi_cuda_precompile(const bxi_gpu *gpu, const bxi_launch *launches, size_t count) {
    const char *problem = bxi_nvrtc_load();
    if (problem) return bxi_fail(BX_ERROR_UNSUPPORTED, "%s", problem);
    return dry_run_and_build(gpu, NULL, launches, count);
}
