/* Scratch memory for a team of threads, and how the team shares out a matrix. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_WORKSPACE_H
#define BORAX_BACKEND_CPU_PRODUCT_WORKSPACE_H

#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"

/* A run of zeros for all to read, then a private part for each thread. It starts zeroed. */
typedef struct bxi_workspace {
    float *zeros;
    size_t zero_bytes, part_bytes;
} bxi_workspace;

/* Adds a region to each part, and gives its offset. */
static inline size_t bxi_workspace_add(bxi_workspace *workspace, int64_t count, size_t size) {
    size_t offset = workspace->part_bytes;
    workspace->part_bytes += bxi_whole_lines((size_t)count * size);
    return offset;
}

bx_status bxi_workspace_allocate(bxi_workspace *workspace, int64_t zeros, int parts);

static inline void bxi_workspace_free(const bxi_workspace *workspace) {
    bxi_cpu_free(workspace->zeros);
}

static inline void *bxi_workspace_at(const bxi_workspace *workspace, int part, size_t offset) {
    return (char *)workspace->zeros + workspace->zero_bytes + (size_t)part * workspace->part_bytes + offset;
}

/* A matrix of rows by panels, cut into a rectangle for each task. */
typedef struct bxi_grid {
    int64_t down, across;
} bxi_grid;

/* Balances the work first, and then the memory that each thread must fetch: its rows and its panels. */
bxi_grid bxi_grid_for(int threads, int64_t rows, int64_t panels, int64_t panel_width);

#endif
