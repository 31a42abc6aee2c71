/*
 * Where a method puts its sums. It asks for the place of a block, stores the block's sums there, and has the
 * sink finish the block. That runs the epilogue, or converts the sums to the result's dtype and layout, while
 * they are still in cache.
 */
#ifndef BORAX_BACKEND_CPU_PRODUCT_SINK_H
#define BORAX_BACKEND_CPU_PRODUCT_SINK_H

#include "backend/cpu/loop/blocks.h"
#include "backend/cpu/product/method.h"
#include "backend/cpu/product/workspace.h"
#include "backend/cpu/vector/packed_primitives.h"

typedef struct bxi_sink_needs {
    int64_t most_rows, most_columns; /* that a thread holds at once */
    bool applies_finish;             /* the method's inner loops do what the sink's `finish` says */
} bxi_sink_needs;

typedef struct bxi_sink {
    bx_dtype dtype;    /* of the sums */
    bxi_finish finish; /* the bias, and the whole epilogue if it is so simple */
    void *home;    /* room for all the sums, as a dense matrix; NULL if each thread has room for a block */
    int64_t pitch; /* between the rows of a block */
    bool has_loop; /* if not, finishing a block does nothing */
    const bxi_workspace *workspace;
    size_t sums, rounded, registers; /* offsets in a thread's part of it */
    bxi_stage_launch loop;
    bxi_loop_plan plan;
} bxi_sink;

/* The share of a method that has a sink: any pointwise epilogue. */
bxi_share bxi_sink_share(const bxi_product *product);

/* Adds what it needs to the workspace, which the caller then allocates. The sink points into itself. */
void bxi_sink_init(bxi_sink *sink, const bxi_cpu_problem *problem, bxi_sink_needs needs,
                   bxi_workspace *workspace);

/* A thread that holds several blocks at once gives each another `first_row` among its `most_rows`. */
static inline bxi_tile bxi_sink_place(const bxi_sink *sink, int thread, bxi_block block, int64_t first_row) {
    void *data = sink->home ? sink->home : bxi_workspace_at(sink->workspace, thread, sink->sums);
    int64_t offset =
        sink->home ? block.rows.begin * sink->pitch + block.columns.begin : first_row * sink->pitch;
    return (bxi_tile){.data = bxi_advance(data, offset, sink->dtype), .row = sink->pitch, .column = 1};
}

/* Starts fetching what finishing the block will read and write, so that it arrives while the sums are made.
 */
void bxi_sink_fetch(const bxi_sink *sink, bxi_block block);

void bxi_sink_finish(const bxi_sink *sink, int thread, bxi_block block, bxi_tile sums);

/* Whether an epilogue's output is one of its inputs too, so that no block can be finished twice. */
bool bxi_epilogue_overwrites_input(const bxi_stage *epilogue);

/* Fills in all of `finish` but its bias, if the epilogue does no more. Its link is a dense f32 matrix. */
bool bxi_recognise_finish(const bxi_stage *epilogue, bxi_finish *finish);

#endif
