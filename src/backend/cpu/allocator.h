/* The caching allocator behind CPU tensors and kernels' scratch memory. */
#ifndef BORAX_BACKEND_CPU_ALLOCATOR_H
#define BORAX_BACKEND_CPU_ALLOCATOR_H

#include <borax/device.h>

#define BXI_CACHE_LINE 64

static inline size_t bxi_whole_lines(size_t bytes) {
    return (bytes + BXI_CACHE_LINE - 1) & ~(size_t)(BXI_CACHE_LINE - 1);
}

/* Uninitialised and aligned to a cache line. NULL, with BX_ERROR_MEMORY raised, on failure. */
void *bxi_cpu_allocate(size_t bytes);

/* Accepts NULL. */
void bxi_cpu_free(void *data);

/* As in bxi_backend. */
void bxi_cpu_memory_query(int index, bx_memory_info *stats);
void bxi_cpu_memory_reset_peak(int index);
void bxi_cpu_memory_set_limit(int index, size_t bytes);
bx_status bxi_cpu_memory_trim(int index);

#endif
