/* The tilings of product_tiles.cu, and the kernel that one of them makes for a problem. */
#ifndef BORAX_CUDA_HOPPER_KERNEL_H
#define BORAX_CUDA_HOPPER_KERNEL_H

#include "backend/cuda/hopper/loops.h"

typedef enum bxi_tile_schedule {
    BXI_TWO_SHARE,     /* two warpgroups multiply a tile together */
    BXI_TWO_IN_TURN,   /* they take tiles in turn, so that the tensor cores never wait for the staging */
    BXI_ONE_FOR_TWO,   /* one multiplies and two finish, for short sums or long epilogues */
    BXI_PREPARED,      /* two compute the left factor by its prologue, one multiplies and one finishes */
    BXI_HALF_A_BLOCK,  /* one of each, with room for the next kernel's block to get ready */
    BXI_SLICES_OF_SUM, /* tiles are few and sums long, so each block stores a slice of them for a loop to add
                        */
} bxi_tile_schedule;

typedef struct bxi_tiling {
    const char *name;
    int rows, width;
    bxi_tile_schedule schedule;
    int split; /* the blocks of a cluster that share a tile's steps; zero for no cluster */
    bool uses_strips;
} bxi_tiling;

enum {
    BXI_MOST_TILINGS = 48
};

/* Ends with a row that has no name. */
extern const bxi_tiling bxi_tilings[];

// clang-format off
#define BXI_TILE_CONSTANTS(ROW) \
    ROW(TILE_ROWS, tile_rows) ROW(WIDTH, width) \
    ROW(DEPTH, depth)                      /* instructions in a step, which few channels do not fill */ \
    ROW(PIECE, piece)                      /* the columns of one instruction */ \
    ROW(SPATIAL, spatial) ROW(LEFT_FORM, left_form) ROW(RIGHT_FORM, right_form) \
    ROW(PAIRS, pairs) ROW(HAS_BIAS, has_bias) ROW(POOLS, pools) \
    ROW(MULTIPLYING_GROUPS, multiplying_groups) ROW(FINISHING_GROUPS, finishing_groups) \
    ROW(THREADS, threads) ROW(RESIDENT_BLOCKS, resident_blocks) \
    ROW(TAKES_TURNS, takes_turns) ROW(SWAPS, swaps) ROW(SPLIT, split) ROW(IS_SLICED, is_sliced) \
    ROW(STRIP_TAPS, strip_taps)            /* one without strips */ \
    ROW(STRIP_REACH, strip_reach)          /* the pixels that a strip has beyond the tile's */ \
    ROW(STAGES, stages) ROW(RIGHT_BYTES, right_bytes) \
    ROW(LEFT_BUFFERS, left_buffers) ROW(LEFT_BYTES, left_bytes) \
    ROW(STAGING_BUFFERS, staging_buffers) ROW(STAGING_BYTES, staging_bytes) ROW(STAGING_PITCH, staging_pitch) \
    ROW(BATCH, batch)                      /* the rows that a finisher has in hand at once */ \
    ROW(AHEAD, ahead)                      /* the batches that it has asked for */ \
    ROW(FETCHED_BYTES, fetched_bytes) \
    ROW(PREPARING_GROUPS, preparing_groups) ROW(PREPARED_AHEAD, prepared_ahead) \
    ROW(PROLOGUE_INPUT_BYTES, prologue_input_bytes)
// clang-format on

#define BXI_TILE_MEMBER(name, member) int32_t member;

typedef struct bxi_tile_kernel {
    bxi_kernel_spec spec;
    bx_dtype factor_dtype, link_dtype;
    BXI_TILE_CONSTANTS(BXI_TILE_MEMBER)
    bxi_tile_program prologue, epilogue;
} bxi_tile_kernel;

/* False if the tiling does not suit the problem. It takes only the loops that its schedule has a use for. */
bool bxi_tile_kernel_init(bxi_tile_kernel *kernel, const bxi_tiling *tiling, const bxi_tile_problem *problem,
                          const bxi_tile_program *prologue, const bxi_tile_program *epilogue);

/* How a phase's tiles are dealt out. */
typedef struct bxi_tile_grid {
    int64_t rows; /* with those that strips add; for pooling, of the first lines alone */
    int64_t down, across, layers, slice_steps;
    int64_t workers; /* blocks, or clusters */
    int64_t parts;   /* of each column's sums */
    bool goes_down, keeps_column;
} bxi_tile_grid;

bxi_tile_grid bxi_tile_grid_of(const bxi_gpu *gpu, const bxi_tile_kernel *kernel,
                               const bxi_tile_problem *problem);

/* Roughly how many cycles the phase takes: enough to tell which tilings are worth timing. */
double bxi_tile_estimate(const bxi_gpu *gpu, const bxi_tile_kernel *kernel, const bxi_tile_problem *problem);

#endif
