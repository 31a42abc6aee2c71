/*
 * A pointwise loop that another kernel runs a block at a time, while the block is in cache. The kernel sees
 * the loop's points as a matrix: one axis gives the columns, and the others, in order, number the rows.
 */
#ifndef BORAX_BACKEND_CPU_LOOP_BLOCKS_H
#define BORAX_BACKEND_CPU_LOOP_BLOCKS_H

#include "backend/cpu/loop/plan.h"
#include "backend/cpu/parallel.h"

typedef struct bxi_block {
    bxi_range rows, columns;
} bxi_block;

typedef struct bxi_block_layout {
    int column_axis;
    int64_t most_columns; /* of a block */
    int link; /* the array, counting inputs and then outputs, that the kernel holds; or BXI_NO_LINK */
    bool has_wide_link; /* it holds f32 for a link of a half type, which it rounds unless the plan has a chain
                         */
} bxi_block_layout;

bool bxi_loop_is_pointwise(const bxi_loop *loop);

/* The plan points to the launch. */
void bxi_plan_blocks(bxi_loop_plan *plan, const bxi_launch *launch, bxi_block_layout layout);

/* `workspace` has the plan's `workspace_bytes`, and `link` is the block's part of that array. */
void bxi_run_block(const bxi_loop_plan *plan, char *workspace, bxi_block block, bxi_tile link);

/* Prefetches the block of each array that is a plain matrix. */
void bxi_fetch_block(const bxi_loop_plan *plan, bxi_block block);

#endif
