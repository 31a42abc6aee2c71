/* Compiles the kernels that a dry run noted, on several threads. */
#include "backend/cuda/jit/launcher.h"
#include "base/scope.h"
#include "base/threads.h"

#include <stdlib.h>

enum {
    MOST_COMPILERS = 16
};

typedef struct build_queue {
    const bxi_gpu *gpu;
    bool loads;
    bxi_kernel_specs specs;
    atomic_size_t next, first_failed;
} build_queue;

static bx_status build(const build_queue *queue, size_t i) {
    CUfunction function = NULL;
    return bxi_cuda_build(queue->gpu, queue->specs.items[i], queue->loads ? &function : NULL);
}

static void *build_some(void *context) {
    build_queue *queue = context;
    if (queue->loads) bxi_gpu_bind(queue->gpu);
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

void bxi_kernel_specs_clear(bxi_kernel_specs *specs) {
    for (size_t i = 0; i < specs->count; i++) free(specs->items[i]);
    free(specs->items);
    *specs = (bxi_kernel_specs){0};
}

bx_status bxi_cuda_build_noted(const bxi_gpu *gpu, bxi_kernel_specs *specs, bool loads) {
    build_queue queue = {.gpu = gpu, .loads = loads, .specs = *specs};
    bx_status status = build_all(&queue);
    bxi_kernel_specs_clear(specs);
    return status;
}
