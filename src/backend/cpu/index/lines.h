/* Walking the lines that run along one axis of a few arrays, several neighbouring lines at a time. */
#ifndef BORAX_BACKEND_CPU_INDEX_LINES_H
#define BORAX_BACKEND_CPU_INDEX_LINES_H

#include "backend/cpu/vector/primitives.h"
#include "core/kernel.h"

enum {
    BXI_MOST_LINE_ARRAYS = 3,
    BXI_MOST_BUNDLE_LINES = 256,
};

/* In each array's tile, a column is a line. */
typedef struct bxi_bundle {
    bxi_tile tiles[BXI_MOST_LINE_ARRAYS];
    int64_t lines;
    int64_t begin, end; /* the part of each line to do, as positions in the first array */
    int thread;
} bxi_bundle;

typedef struct bxi_line_walk {
    const bxi_array *arrays[BXI_MOST_LINE_ARRAYS]; /* their shapes differ only along the axis */
    int axis;
    bool divisible; /* whether parts of one line may go to different threads */
    int threads;
    void (*visit)(const void *context, const bxi_bundle *bundle);
    const void *context;
} bxi_line_walk;

/* A bundle has several lines only where the first array's neighbouring lines interleave in memory. */
void bxi_walk_lines(const bxi_line_walk *walk);

#endif
