/* The table of tilings, how each deals out a problem's tiles, and what that should cost. */
#include "backend/cuda/hopper/kernel.h"

#include <math.h>

// clang-format off
#define SHAPE(height, breadth) .rows = (height), .width = (breadth)

const bxi_tiling bxi_tilings[] = {
    {"128x256",                    SHAPE(128, 256), BXI_TWO_SHARE},
    {"128x192",                    SHAPE(128, 192), BXI_TWO_SHARE},
    {"256x128",                    SHAPE(256, 128), BXI_TWO_SHARE},
    {"128x128 in turn",            SHAPE(128, 128), BXI_TWO_IN_TURN},
    {"128x96 in turn",             SHAPE(128, 96),  BXI_TWO_IN_TURN},
    {"256x64 in turn",             SHAPE(256, 64),  BXI_TWO_IN_TURN},
    {"256x128 strips",             SHAPE(256, 128), BXI_TWO_SHARE,   .uses_strips = true},
    {"128x128 strips in turn",     SHAPE(128, 128), BXI_TWO_IN_TURN, .uses_strips = true},
    {"256x64 strips in turn",      SHAPE(256, 64),  BXI_TWO_IN_TURN, .uses_strips = true},
    {"256x32 strips in turn",      SHAPE(256, 32),  BXI_TWO_IN_TURN, .uses_strips = true},
    {"128x128 for two",            SHAPE(128, 128), BXI_ONE_FOR_TWO},
    {"64x256 for two",             SHAPE(64, 256),  BXI_ONE_FOR_TWO},
    {"128x96 for two",             SHAPE(128, 96),  BXI_ONE_FOR_TWO},
    {"256x64 for two",             SHAPE(256, 64),  BXI_ONE_FOR_TWO},
    {"256x32 for two",             SHAPE(256, 32),  BXI_ONE_FOR_TWO},
    {"64x128 for two",             SHAPE(64, 128),  BXI_ONE_FOR_TWO},
    {"128x128 prepared",           SHAPE(128, 128), BXI_PREPARED},
    {"64x256 prepared",            SHAPE(64, 256),  BXI_PREPARED},
    {"128x64 prepared",            SHAPE(128, 64),  BXI_PREPARED},
    {"64x64 prepared",             SHAPE(64, 64),   BXI_PREPARED},
    {"64x64 small",                SHAPE(64, 64),   BXI_HALF_A_BLOCK},
    {"64x32 small",                SHAPE(64, 32),   BXI_HALF_A_BLOCK},
    {"64x64 small strips",         SHAPE(64, 64),   BXI_HALF_A_BLOCK, .uses_strips = true},
    {"64x64 split in 2",           SHAPE(64, 64),   BXI_HALF_A_BLOCK, .split = 2},
    {"64x64 split in 4",           SHAPE(64, 64),   BXI_HALF_A_BLOCK, .split = 4},
    {"64x64 split in 8",           SHAPE(64, 64),   BXI_HALF_A_BLOCK, .split = 8},
    {"64x32 split in 2",           SHAPE(64, 32),   BXI_HALF_A_BLOCK, .split = 2},
    {"64x32 split in 4",           SHAPE(64, 32),   BXI_HALF_A_BLOCK, .split = 4},
    {"64x32 split in 8",           SHAPE(64, 32),   BXI_HALF_A_BLOCK, .split = 8},
    {"128x128 split in 2",         SHAPE(128, 128), BXI_TWO_SHARE,    .split = 2},
    {"128x128 split in 4",         SHAPE(128, 128), BXI_TWO_SHARE,    .split = 4},
    {"128x128 split in 8",         SHAPE(128, 128), BXI_TWO_SHARE,    .split = 8},
    {"128x128 strips split in 2",  SHAPE(128, 128), BXI_TWO_SHARE,    .split = 2, .uses_strips = true},
    {"128x128 strips split in 4",  SHAPE(128, 128), BXI_TWO_SHARE,    .split = 4, .uses_strips = true},
    {"128x64 strips split in 8",   SHAPE(128, 64),  BXI_TWO_SHARE,    .split = 8, .uses_strips = true},
    {"128x256 sliced",             SHAPE(128, 256), BXI_SLICES_OF_SUM},
    {"256x128 sliced",             SHAPE(256, 128), BXI_SLICES_OF_SUM},
    {"128x192 sliced",             SHAPE(128, 192), BXI_SLICES_OF_SUM},
    {"128x128 sliced",             SHAPE(128, 128), BXI_SLICES_OF_SUM},
    {"256x64 sliced",              SHAPE(256, 64),  BXI_SLICES_OF_SUM},
    {"64x192 sliced",              SHAPE(64, 192),  BXI_SLICES_OF_SUM},
    {"64x64 sliced",               SHAPE(64, 64),   BXI_SLICES_OF_SUM},
    {NULL},
};
// clang-format on

_Static_assert(BXI_COUNT(bxi_tilings) <= BXI_MOST_TILINGS, "a list of tilings has room for all");

/* ---- Dealing out tiles ---- */

enum {
    FEWEST_SLICE_STEPS = 4,
    MOST_PARTS = 512,     /* of column sums, if each tile saves its own */
    MOST_IDLE_SHARE = 20, /* one block in so many may idle, to spare the others that */
    CACHED_BYTES = 16 << 20,
};

bxi_tile_grid bxi_tile_grid_of(const bxi_gpu *gpu, const bxi_tile_kernel *kernel,
                               const bxi_tile_problem *problem) {
    bxi_tile_grid grid = {.rows = problem->rows, .layers = problem->layers};
    if (kernel->strip_taps > 1)
        grid.rows = problem->rows / problem->pixels[problem->spatial - 1] * bxi_tile_strip_width(problem);
    grid.down = bxi_cuda_divide_up(grid.rows, kernel->tile_rows / (1 + kernel->pools));
    grid.across = bxi_cuda_divide_up(problem->columns, kernel->width);
    int64_t steps = bxi_tile_steps(problem), resident = (int64_t)gpu->processors * kernel->resident_blocks;
    int64_t slices = kernel->split;
    if (kernel->is_sliced)
        slices =
            bxi_cuda_max(bxi_cuda_min(resident / (grid.down * grid.across), steps / FEWEST_SLICE_STEPS), 1);
    grid.slice_steps = bxi_cuda_divide_up(steps / kernel->strip_taps, slices) * kernel->strip_taps;
    if (kernel->is_sliced) grid.layers = bxi_cuda_divide_up(steps, grid.slice_steps);

    int64_t tiles = grid.down * grid.across * grid.layers;
    grid.workers = kernel->split > 1 ? tiles : bxi_cuda_min(tiles, resident);
    /* Tiles that run together share the larger factor, and the smaller comes from the cache again and again.
     */
    grid.goes_down =
        problem->columns > grid.rows && problem->columns * steps * BXI_TILE_STEP_BYTES > CACHED_BYTES;
    int64_t whole_rows = grid.workers / grid.across * grid.across;
    if (whole_rows > 0 && !grid.goes_down)
        grid.keeps_column =
            bxi_cuda_divide_up(tiles, whole_rows) == bxi_cuda_divide_up(tiles, grid.workers) ||
            (kernel->epilogue.sum_count && (grid.down * grid.layers > MOST_PARTS ||
                                            (grid.workers - whole_rows) * MOST_IDLE_SHARE <= grid.workers));
    if (grid.keeps_column) grid.workers = whole_rows;
    grid.parts = (grid.keeps_column ? grid.workers : tiles) / grid.across * kernel->split;
    return grid;
}

/* ---- Costs, in cycles of one multiprocessor ---- */

#define CACHE_BYTES_PER_CYCLE 61.0 /* to each multiprocessor */
#define SHARED_BYTES_PER_CYCLE 128.0
#define MEMORY_BYTES_PER_CYCLE 2400.0 /* to all of them */
#define SUMS_PER_CYCLE 128.0          /* in one instruction of the tensor cores */
#define INSTRUCTION_BYTES 32.0
#define LEAST_STEP 210.0
#define PIPELINE_DRAIN 200.0
#define CLUSTER_EXCHANGE 900.0
#define SAVING_SUMS 1500.0
#define MEMORY_LATENCY 1000.0
#define STARTING_A_STEP 1024.0 /* as so many points of a prologue */
#define LAUNCH 4000.0
#define FEW_STAGES_SLOWDOWN 1.08
#define STRIPS_SLOWDOWN 1.04

static double cost_of_multiplying(const bxi_tile_kernel *kernel) {
    double span = kernel->piece, sums = (double)kernel->tile_rows * kernel->width;
    double instructions = sums / BXI_TILE_PANEL / span * kernel->depth;
    double loaded = kernel->right_bytes + (double)kernel->left_bytes / kernel->strip_taps;
    double shared = instructions * (BXI_TILE_PANEL + span) * INSTRUCTION_BYTES + loaded / 3;
    double cost = fmax(fmax(sums * kernel->depth / SUMS_PER_CYCLE, LEAST_STEP),
                       fmax(shared / SHARED_BYTES_PER_CYCLE, loaded / CACHE_BYTES_PER_CYCLE));
    return cost * (kernel->strip_taps > 1 ? STRIPS_SLOWDOWN : kernel->stages < 4 ? FEW_STAGES_SLOWDOWN : 1);
}

/* At each point, with what reaching its arrays takes. */
static double instructions_of(const bxi_tile_program *loop) {
    double instructions = 3 + loop->row_axes;
    for (int i = 0; i < loop->program.length; i++) {
        bxi_opcode opcode = loop->program.code[i].opcode;
        if (opcode != BXI_SCALAR)
            instructions += opcode < BXI_EXP || opcode > BXI_ERF ? 1 : loop->is_coarse ? 6 : 16;
    }
    return instructions;
}

static double cost_of_finishing(const bxi_tile_kernel *kernel, const bxi_tile_grid *grid) {
    const bxi_tile_program *epilogue = &kernel->epilogue;
    if (kernel->is_sliced) return 0;
    double instructions = instructions_of(epilogue);
    /* One warp alone cannot keep a scheduler busy. */
    double lanes = kernel->finishing_groups * kernel->resident_blocks > 1 ? 115 : 100;
    double points = (double)kernel->tile_rows * kernel->width / kernel->split / (1 + kernel->pools);
    /* Nor can the memory be kept busy with little asked of it. */
    double waiting = points * epilogue->planes * 2 * MEMORY_LATENCY / fmax(kernel->fetched_bytes, 1);
    return fmax(points * instructions / lanes, waiting) +
           (epilogue->sum_count && !grid->keeps_column ? SAVING_SUMS : 0);
}

static double cost_of_step(const bxi_tile_kernel *kernel) {
    if (!kernel->preparing_groups) return cost_of_multiplying(kernel);
    /* About half of a prologue is for its channels alone, and is done once in a step. */
    double preparing = (kernel->tile_rows * BXI_TILE_PANEL / 2.0 + STARTING_A_STEP) *
                       instructions_of(&kernel->prologue) / SUMS_PER_CYCLE;
    return fmax(preparing, cost_of_multiplying(kernel));
}

static double bytes_moved(const bxi_tile_kernel *kernel, const bxi_tile_problem *problem,
                          const bxi_tile_grid *grid) {
    double points = (double)problem->rows * (double)problem->columns * (double)grid->layers, bytes = 0;
    for (const bxi_tile_factors *pair = problem->pairs; pair < problem->pairs + problem->pair_count; pair++)
        bytes += fmin((double)bxi_array_bytes(&pair->left.source),
                      (double)(grid->rows * grid->layers * grid->slice_steps * kernel->split) *
                          BXI_TILE_STEP_BYTES) +
                 (double)bxi_array_bytes(&pair->right.source);
    /* Slices are stored and read, and then any epilogue goes over the result. */
    if (kernel->is_sliced)
        return bytes + points * (double)sizeof(float) * (problem->product->epilogue.loop ? 4 : 2);
    const bxi_tile_program *epilogue = &kernel->epilogue;
    if (kernel->pools) points /= 2;
    for (int j = 0; j < epilogue->out_count; j++)
        bytes += points * (double)bx_dtype_size((bx_dtype)epilogue->arrays[epilogue->in_count + j].dtype);
    return bytes + points * epilogue->planes * BXI_CUDA_PACK_BYTES / BXI_TILE_PACK;
}

double bxi_tile_estimate(const bxi_gpu *gpu, const bxi_tile_kernel *kernel, const bxi_tile_problem *problem) {
    bxi_tile_grid grid = bxi_tile_grid_of(gpu, kernel, problem);
    int64_t blocks = grid.down * grid.across * grid.layers * kernel->split;
    double waves =
        (double)bxi_cuda_divide_up(blocks, bxi_cuda_min(grid.workers * kernel->split, gpu->processors));
    double staging = PIPELINE_DRAIN + kernel->staging_bytes / SHARED_BYTES_PER_CYCLE;
    if (kernel->is_sliced)
        staging += (double)kernel->tile_rows * kernel->width * sizeof(float) / CACHE_BYTES_PER_CYCLE;
    if (kernel->split > 1) staging += CLUSTER_EXCHANGE + kernel->staging_bytes / CACHE_BYTES_PER_CYCLE;
    bool hides_staging = kernel->split == 1 && (kernel->takes_turns || kernel->resident_blocks > 1);
    double multiplying = (double)grid.slice_steps * cost_of_step(kernel) + (hides_staging ? 0 : staging);
    double finishing = cost_of_finishing(kernel, &grid) +
                       (kernel->staging_buffers > 1 ? 0 : kernel->staging_bytes / SHARED_BYTES_PER_CYCLE);
    double work = waves * fmax(multiplying, finishing) + fmin(multiplying, finishing);
    /* A cluster has one tile, so nothing hides its start. */
    if (kernel->split > 1) work += (waves - 1) * LAUNCH;
    double memory = bytes_moved(kernel, problem, &grid) / MEMORY_BYTES_PER_CYCLE;
    return sqrt(hypot(work * work, memory * memory)) + LAUNCH * (kernel->is_sliced ? 2 : 1);
}
