/*
 * How a loop program is laid over tiles.
 *
 * A tile spans part of two axes of the nest: x along its rows, y down its columns. A group is one tile's
 * worth of the kept axes, with every tile along the reduced ones. Groups are independent. When they are few
 * and long, each is cut into chunks with totals of their own. None of this depends on the thread count, so
 * nor do results.
 */
#ifndef BORAX_BACKEND_CPU_LOOP_PLAN_H
#define BORAX_BACKEND_CPU_LOOP_PLAN_H

#include "backend/cpu/loop/chain.h"
#include "backend/cpu/vector/primitives.h"
#include "core/kernel.h"
#include "core/loop.h"

enum {
    BXI_TILE_ELEMENTS = 2048, /* a few f32 buffers of this size fit the first-level cache */
    BXI_NO_LINK = -1,
};

/* Offsets into a thread's workspace or a chunk's totals are in bytes. */
typedef struct bxi_loop_register {
    uint8_t dtype; /* of the elements as they are held */
    uint8_t arity;
    uint8_t axes;     /* along which it varies; it is held without repeats along the others */
    uint8_t stage;    /* the passes that must be complete first */
    uint8_t last_use; /* the last instruction that reads it */
    int8_t output;    /* the output that it is computed straight into, or -1 */
    /* It varies over the whole tile, and lends its buffer to later registers. So each tile computes it anew.
     */
    bool transient;
    bool copied;  /* a load that cannot point at its input, which an output overwrites */
    bool chained; /* the interpreter leaves it to the chain */
    uint32_t buffer;
    uint32_t totals; /* for a reduction */
} bxi_loop_register;

typedef struct bxi_loop_plan {
    const bxi_launch *launch;
    const bxi_loop *loop;
    const bxi_primitives *primitives;
    bxi_loop_nest nest; /* of at least two axes */
    int link;           /* the array whose tiles the caller supplies, or BXI_NO_LINK; see blocks.h */
    bool has_wide_link; /* a chain is given a link of bf16 as f32, and rounds it */
    int x, y;
    int64_t width, height;
    int64_t tiles_along[BX_MAX_RANK];
    int64_t groups, tiles_per_group, chunks;
    int passes;          /* that reductions need */
    int64_t total_count; /* of one reduction in one group */
    size_t totals_bytes; /* of all reductions in one chunk */
    bool is_large;       /* its arrays do not fit the second-level cache */
    unsigned streamed;   /* bit j: output j is stored past the caches */
    uint32_t spare_buffer;
    size_t workspace_bytes;
    char *data[BXI_LOOP_MAX_ARRAYS];
    bxi_loop_register registers[BXI_LOOP_MAX_INSTRUCTIONS];
    bxi_chain chain;
} bxi_loop_plan;

void bxi_loop_plan_build(bxi_loop_plan *plan, const bxi_launch *launch);

/*
 * The second half of that, for a plan whose nest and tiles are set. A chain needs no buffers for its tiles,
 * so with `is_for_blocks` it makes them taller.
 */
void bxi_loop_plan_registers(bxi_loop_plan *plan, const bxi_launch *launch, bool is_for_blocks);

#endif
