/*
 * The caching allocator. Each stream carves blocks from segments of its own, so a freed block can be reused
 * at once, in stream order. A free block remembers the streams that used it, and its next owner follows them.
 */
#ifndef BORAX_CUDA_RUNTIME_ALLOCATOR_H
#define BORAX_CUDA_RUNTIME_ALLOCATOR_H

#include "backend/cuda/runtime/stream.h"
#include "core/storage.h"

typedef struct bxi_cuda_block {
    bxi_cuda_usage usage;
    CUdeviceptr address;
    size_t size;
    struct bxi_cuda_pool *pool;             /* NULL for borrowed memory */
    struct bxi_cuda_block *below, *above;   /* its neighbours in the segment */
    struct bxi_cuda_block *previous, *next; /* in a free list, or in a graph's */
    uint64_t capture;                       /* the number of the capture that allocated it, or zero */
    bool is_free;
} bxi_cuda_block;

bx_status bxi_cuda_allocate(bxi_storage *storage);
bx_status bxi_cuda_adopt(bxi_storage *storage);
void bxi_cuda_release(bxi_storage *storage);
void bxi_cuda_block_free(const bxi_gpu *gpu, bxi_cuda_block *block);

/* Orders the stream's next work, which reads or writes a storage, after the work that it conflicts with. */
static inline bx_status bxi_cuda_order(bxi_stream *stream, const bxi_storage *storage, bool writing) {
    bxi_cuda_block *block = storage ? storage->block : NULL;
    if (!block) return BX_OK;
    return writing ? bxi_stream_write(stream, &block->usage) : bxi_stream_read(stream, &block->usage);
}

void bxi_cuda_memory_query(int index, bx_memory_info *stats);
void bxi_cuda_memory_reset_peak(int index);
void bxi_cuda_memory_set_limit(int index, size_t bytes);
bx_status bxi_cuda_memory_trim(int index);

#endif
