#include "backend/cuda/runtime/allocator.h"

#include "backend/cuda/runtime/graph.h"
#include "base/memory.h"

#include <string.h>

enum {
    GRAIN = 512,
    MIB = 1 << 20,
    SMALL_SEGMENT = 2 * MIB,
    MEDIUM_SEGMENT = 20 * MIB,
    BIN_COUNT = 64
};

/* Free blocks by the logarithm of their size. A stream has two pools, so that small blocks pin no large
 * segment. */
typedef struct bxi_cuda_pool {
    struct bxi_cuda_pool *next;
    uint64_t occupied;
    bxi_cuda_block *bins[BIN_COUNT];
} block_pool;

typedef struct device_heap {
    pthread_mutex_t lock;
    block_pool *pools;
    size_t live, peak, reserved, limit;
} device_heap;

static device_heap heaps[BXI_MAX_GPUS];
static bool uncached;

static void set_up(void) {
    const char *setting = getenv("BORAX_CUDA_NO_MEMORY_CACHE");
    uncached = setting && *setting && strcmp(setting, "0") != 0;
    for (int i = 0; i < BXI_MAX_GPUS; i++) pthread_mutex_init(&heaps[i].lock, NULL);
}

static device_heap *lock_heap(int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    pthread_mutex_lock(&heaps[index].lock);
    return &heaps[index];
}

static size_t limit_of(const device_heap *heap, const bxi_gpu *gpu) {
    return heap->limit ? heap->limit : gpu->memory_bytes;
}

static size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

static int bin_of(size_t size) {
    return 63 - __builtin_clzll(size);
}

static void list_free(bxi_cuda_block *block) {
    int bin = bin_of(block->size);
    block->is_free = true;
    block->previous = NULL;
    block->next = block->pool->bins[bin];
    if (block->next) block->next->previous = block;
    block->pool->bins[bin] = block;
    block->pool->occupied |= UINT64_C(1) << bin;
}

static void unlist(bxi_cuda_block *block) {
    int bin = bin_of(block->size);
    block->is_free = false;
    if (block->next) block->next->previous = block->previous;
    *(block->previous ? &block->previous->next : &block->pool->bins[bin]) = block->next;
    if (!block->pool->bins[bin]) block->pool->occupied &= ~(UINT64_C(1) << bin);
}

static bxi_cuda_block *best_in_list(bxi_cuda_block *block, size_t size) {
    bxi_cuda_block *best = NULL;
    for (; block && !(best && best->size == size); block = block->next)
        if (block->size >= size && (!best || block->size < best->size)) best = block;
    return best;
}

static bxi_cuda_block *take_cached(const block_pool *pool, size_t size) {
    for (uint64_t bins = pool->occupied >> bin_of(size) << bin_of(size); bins; bins &= bins - 1) {
        bxi_cuda_block *best = best_in_list(pool->bins[__builtin_ctzll(bins)], size);
        if (!best) continue;
        unlist(best);
        return best;
    }
    return NULL;
}

static void free_segment(device_heap *heap, const bxi_gpu *gpu, bxi_cuda_block *block) {
    bxi_streams_drain(gpu, block->usage.streams);
    bxi_driver.cuMemFree(block->address);
    heap->reserved -= block->size;
    free(block);
}

static void free_unused_segments(device_heap *heap, const bxi_gpu *gpu) {
    for (block_pool *pool = heap->pools; pool; pool = pool->next)
        for (int bin = 0; bin < BIN_COUNT; bin++)
            for (bxi_cuda_block *block = pool->bins[bin], *next = NULL; block; block = next) {
                next = block->next;
                if (block->below || block->above) continue;
                unlist(block);
                free_segment(heap, gpu, block);
            }
}

/* The block is NULL if there is no room. */
static CUresult add_segment(device_heap *heap, const bxi_gpu *gpu, block_pool *pool, size_t size,
                            bxi_cuda_block **block) {
    size_t limit = limit_of(heap, gpu);
    if (size > limit || heap->reserved > limit - size) return CUDA_SUCCESS;
    bxi_cuda_block *fresh = bxi_try_calloc(1, sizeof *fresh);
    CUresult result = fresh ? bxi_driver.cuMemAlloc(&fresh->address, size) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(fresh);
        return result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result;
    }
    fresh->size = size;
    fresh->pool = pool;
    heap->reserved += size;
    *block = fresh;
    return CUDA_SUCCESS;
}

static size_t segment_size(size_t size) {
    if (uncached) return size;
    if (size <= MIB) return SMALL_SEGMENT;
    return size < MEDIUM_SEGMENT / 2 ? MEDIUM_SEGMENT : round_up(size, SMALL_SEGMENT);
}

/* Without host memory for the remainder's record, the block stays larger than it need be. */
static void split(bxi_cuda_block *block, size_t size) {
    bxi_cuda_block *rest = block->size > size ? bxi_try_malloc(sizeof *rest) : NULL;
    if (!rest) return;
    *rest = (bxi_cuda_block){.usage.streams = block->usage.streams,
                             .address = block->address + size,
                             .size = block->size - size,
                             .pool = block->pool,
                             .below = block,
                             .above = block->above};
    if (rest->above) rest->above->below = rest;
    block->above = rest;
    block->size = size;
    list_free(rest);
}

static CUresult find_block(device_heap *heap, bxi_stream *stream, size_t size, bxi_cuda_block **block) {
    block_pool *pool = &stream->pools[size > MIB];
    *block = take_cached(pool, size);
    if (*block) return CUDA_SUCCESS;
    CUresult result = add_segment(heap, stream->gpu, pool, segment_size(size), block);
    if (*block || result != CUDA_SUCCESS) return result;
    for (const block_pool *other = heap->pools; other && !*block; other = other->next)
        *block = take_cached(other, size);
    if (*block) return CUDA_SUCCESS;
    free_unused_segments(heap, stream->gpu);
    return add_segment(heap, stream->gpu, pool, size, block);
}

static bx_status take_block(bxi_stream *stream, size_t bytes, int attempt, bxi_cuda_block **block) {
    block_pool *pools = stream->pools ? NULL : bxi_calloc(2, sizeof *pools);
    if (!stream->pools && !pools) return BX_ERROR_MEMORY;
    device_heap *heap = lock_heap(stream->gpu->index);
    if (pools) {
        pools[0].next = &pools[1];
        pools[1].next = heap->pools;
        heap->pools = stream->pools = pools;
    }
    size_t limit = limit_of(heap, stream->gpu), live = heap->live;
    CUresult result = CUDA_SUCCESS;
    if (bytes <= limit && live <= limit - bytes && !bxi_allocation_must_fail()) {
        size_t size = uncached ? bytes : round_up(bytes, GRAIN);
        result = find_block(heap, stream, size, block);
        if (*block) {
            split(*block, size);
            heap->live += (*block)->size;
            if (heap->live > heap->peak) heap->peak = heap->live;
        }
    }
    pthread_mutex_unlock(&heap->lock);
    if (*block) return BX_OK;
    BXI_TRY(bxi_driver_check(result, "cuMemAlloc"));
    if (bxi_ask_for_memory(BX_CUDA(stream->gpu->index), bytes, attempt)) {
        /* The hook may have freed memory on another GPU, which left that one current. */
        BXI_TRY(bxi_driver_check(bxi_gpu_bind(stream->gpu), "cuCtxSetCurrent"));
        return take_block(stream, bytes, attempt + 1, block);
    }
    return bxi_fail(BX_ERROR_MEMORY,
                    "out of memory on cuda:%d: %zu bytes are needed, with %zu in use and a limit of %zu",
                    stream->gpu->index, bytes, live, limit);
}

/* `upper` vanishes into the block below it. Neither is listed. */
static void merge(bxi_cuda_block *lower, bxi_cuda_block *upper) {
    lower->size += upper->size;
    lower->usage.streams |= upper->usage.streams;
    lower->above = upper->above;
    if (lower->above) lower->above->below = lower;
    free(upper);
}

void bxi_cuda_block_free(const bxi_gpu *gpu, bxi_cuda_block *block) {
    device_heap *heap = lock_heap(gpu->index);
    heap->live -= block->size;
    bxi_cuda_block *above = block->above, *below = block->below;
    if (above && above->is_free) {
        unlist(above);
        merge(block, above);
    }
    if (below && below->is_free) {
        unlist(below);
        merge(below, block);
        block = below;
    }
    if (!block->below && !block->above && (uncached || heap->reserved > limit_of(heap, gpu)))
        free_segment(heap, gpu, block);
    else
        list_free(block);
    pthread_mutex_unlock(&heap->lock);
}

/* A graph's kernels run in order, so a later one may reuse an earlier one's scratch memory. */
static bxi_cuda_block *take_from_graph(bxi_cuda_graph *graph, size_t bytes) {
    bxi_cuda_block *best = best_in_list(graph->blocks, bytes), **link = &graph->blocks;
    if (!best) return NULL;
    while (*link != best) link = &(*link)->next;
    *link = best->next;
    return best;
}

static void give_back(const bxi_gpu *gpu, bxi_cuda_block *block) {
    const bxi_stream *stream = bxi_stream_peek(gpu->index);
    if (stream && stream->graph && stream->graph->number == block->capture) {
        block->next = stream->graph->blocks;
        stream->graph->blocks = block;
    } else {
        bxi_cuda_block_free(gpu, block);
    }
}

bx_status bxi_cuda_allocate(bxi_storage *storage) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(storage->device.index, &stream));
    bxi_cuda_block *block = stream->graph ? take_from_graph(stream->graph, storage->bytes) : NULL;
    if (!block) BXI_TRY(take_block(stream, storage->bytes, 0, &block));
    block->capture = stream->graph ? stream->graph->number : 0;

    bx_status status = bxi_stream_write(stream, &block->usage);
    if (status == BX_OK && bxi_poisoning_allocations())
        status = BXI_DRIVER(cuMemsetD8Async, block->address, 0xff, storage->bytes, bxi_stream_target(stream));
    if (status == BX_OK) status = bxi_stream_publish(stream);
    if (status != BX_OK) {
        give_back(stream->gpu, block);
        return status;
    }
    memcpy(&storage->data, &block->address, sizeof storage->data);
    storage->block = block;
    return BX_OK;
}

bx_status bxi_cuda_adopt(bxi_storage *storage) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(storage->device.index, &stream));
    BXI_TRY(bxi_stream_publish(stream));
    bxi_cuda_block *block = bxi_calloc(1, sizeof *block);
    if (!block) return BX_ERROR_MEMORY;
    storage->block = block;
    return bxi_stream_write(stream, &block->usage);
}

void bxi_cuda_release(bxi_storage *storage) {
    bxi_cuda_block *block = storage->block;
    if (!block || bxi_cuda_is_forked()) return;
    const bxi_gpu *gpu = bxi_gpu_at(storage->device.index);
    if (block->pool) {
        give_back(gpu, block);
    } else {
        bxi_streams_drain(gpu, block->usage.streams);
        free(block);
    }
}

void bxi_cuda_memory_query(int index, bx_memory_info *stats) {
    device_heap *heap = lock_heap(index);
    stats->live_bytes = heap->live;
    stats->peak_bytes = heap->peak;
    stats->cached_bytes = heap->reserved - heap->live;
    stats->limit_bytes = limit_of(heap, bxi_gpu_at(index));
    pthread_mutex_unlock(&heap->lock);
}

void bxi_cuda_memory_reset_peak(int index) {
    device_heap *heap = lock_heap(index);
    heap->peak = heap->live;
    pthread_mutex_unlock(&heap->lock);
}

void bxi_cuda_memory_set_limit(int index, size_t bytes) {
    device_heap *heap = lock_heap(index);
    heap->limit = bytes;
    if (bytes && heap->reserved > bytes) free_unused_segments(heap, bxi_gpu_at(index));
    pthread_mutex_unlock(&heap->lock);
}

bx_status bxi_cuda_memory_trim(int index) {
    device_heap *heap = lock_heap(index);
    free_unused_segments(heap, bxi_gpu_at(index));
    pthread_mutex_unlock(&heap->lock);
    return BX_OK;
}
