/* Running a loop program's instructions on one tile. */
#ifndef BORAX_BACKEND_CPU_LOOP_TILE_H
#define BORAX_BACKEND_CPU_LOOP_TILE_H

#include "backend/cpu/loop/plan.h"

/* One thread's place in a loop. */
typedef struct bxi_loop_worker {
    const bxi_loop_plan *plan;
    char *workspace;
    int64_t position[BX_MAX_RANK]; /* of the tile's first element */
    int64_t width, height;         /* less than the plan's at the end of an axis */
    bool storing;                  /* whether registers may be computed straight into outputs */
    const char *ahead, *ahead_end; /* what the next tile will probably load, and is not yet fetched */
    bxi_tile link;                 /* the tile of the plan's link, if it has one */
    bxi_tile values[BXI_LOOP_MAX_INSTRUCTIONS];
} bxi_loop_worker;

static inline void bxi_loop_worker_init(bxi_loop_worker *worker, const bxi_loop_plan *plan, char *workspace) {
    worker->plan = plan;
    worker->workspace = workspace;
    worker->storing = false;
    worker->ahead = worker->ahead_end = NULL;
    memset(worker->position, 0, sizeof worker->position);
}

enum {
    /* No tile has been visited, so even a register that never varies is stale. */
    BXI_EVERYTHING_MOVED = 1U << BX_MAX_RANK
};

/* Whether a register must be computed again, now that the worker has moved along these axes. */
static inline bool bxi_register_is_stale(const bxi_loop_register *reg, unsigned moved) {
    return !reg->chained && (reg->transient || (moved & (reg->axes | BXI_EVERYTHING_MOVED)));
}

/* Any instruction but a reduction. */
void bxi_tile_compute(bxi_loop_worker *worker, int index);
void bxi_tile_store(const bxi_loop_worker *worker, int output);

/* Stores every output, by the plan's chain if it has one. */
static inline void bxi_tile_finish(const bxi_loop_worker *worker) {
    if (worker->plan->chain.machine)
        bxi_chain_run(worker);
    else
        for (int j = 0; j < worker->plan->launch->out_count; j++) bxi_tile_store(worker, j);
}

/* The steps of the reduction at `index`. `totals` are those of a whole chunk. */
void bxi_totals_reset(const bxi_loop_plan *plan, int index, char *totals);
void bxi_totals_add_tile(const bxi_loop_worker *worker, int index, char *totals);
void bxi_totals_merge_chunks(const bxi_loop_plan *plan, int index, char *totals);
void bxi_totals_read(bxi_loop_worker *worker, int index, char *totals);

/* Runs the loop at once if it is small and simple. Otherwise gives false, having changed nothing. */
bool bxi_run_small_loop(const bxi_launch *launch);

/* `dtype` is a compute dtype. */
void bxi_write_number(void *target, bx_dtype dtype, bxi_number number);

/* The ends of a dtype's range, which are infinite for floats. */
bxi_number bxi_lowest_number(bx_dtype dtype);
bxi_number bxi_highest_number(bx_dtype dtype);

#endif
