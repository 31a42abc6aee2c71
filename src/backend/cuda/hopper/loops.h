/*
 * A product's epilogue as the finishers run it, over rows and columns, and its prologue as the preparers do.
 *
 * Finishers compute and store whatever the epilogue has at each point, and add up its sums down the columns.
 * Each block saves its own part of those. A small loop then adds the parts in order, and runs what follows.
 */
#ifndef BORAX_CUDA_HOPPER_LOOPS_H
#define BORAX_CUDA_HOPPER_LOOPS_H

#include "backend/cuda/hopper/problem.h"

/* How a finisher comes by an input. */
typedef enum bxi_tile_source {
    BXI_SOURCE_LINK,
    BXI_SOURCE_ORIGIN,  /* the link's first row, for which a block takes the first that it has */
    BXI_SOURCE_COLUMN,  /* the same in every row, so read once */
    BXI_SOURCE_FETCHED, /* copied to shared memory ahead of its use */
    BXI_SOURCE_DIRECT,
} bxi_tile_source;

/* All that the kernel's source depends on. */
typedef struct bxi_tile_program {
    uint32_t zero_scalars;
    uint8_t in_count, out_count, sum_count, row_axes;
    uint8_t planes; /* the 16-byte cells that a finisher fetches for each row */
    bool is_packed, has_origin, is_wide;
    bool is_coarse;        /* the link and all the outputs have half precision */
    bool adds_to_each_erf; /* a constant, beside which small values count for nothing */
    struct {
        uint8_t dtype, access, source, first_plane;
    } arrays[BXI_TILE_ARRAYS]; /* the inputs, then the outputs */
    bxi_program program;       /* its reductions are no results */
} bxi_tile_program;

/* It points into itself. */
typedef struct bxi_tile_loop {
    bxi_stage whole; /* its arrays have the rows' axes, and then the columns */
    bxi_loop loop;   /* that of `whole` */
    bxi_array arrays[BXI_LOOP_MAX_ARRAYS];
    bxi_stage_launch head; /* what the finishers run */
    bxi_tile_program program;
} bxi_tile_loop;

typedef struct bxi_tile_finishing {
    bool is_fused; /* otherwise it only stores the result */
    bool uses_strips;
    bool reads_directly; /* the kernel fetches nothing ahead */
} bxi_tile_finishing;

/* The product's epilogue in the problem's current phase. False if the finishers cannot run it. */
bool bxi_tile_epilogue_init(bxi_tile_loop *epilogue, const bxi_tile_problem *problem, bxi_tile_finishing how);

/* Likewise for the left factor's prologue. It gets a link that it does not use, and the factor as its output.
 */
bool bxi_tile_prologue_init(bxi_tile_loop *prologue, const bxi_tile_problem *problem);

void bxi_tile_describe_loop(bxi_tile_loop_arguments *arguments, const bxi_tile_loop *loop,
                            int64_t strip_width);

/* What the kernels share, and unless the program is empty, `Epilogue`. It needs WIDTH and FINISHING_GROUPS.
 */
void bxi_tile_write_epilogue(bxi_text *source, const bxi_tile_program *program, bx_dtype link_dtype);

/* The namespace `prologue`, with its `Program`. It comes after the epilogue. */
void bxi_tile_write_prologue(bxi_text *source, const bxi_tile_program *program, int batch);

bool bxi_tile_varies_by_row(const bxi_array *array);

/* ---- Column sums ---- */

/* Whether a loop can finish the epilogue from the blocks' parts. */
bool bxi_tile_can_add_partials(const bxi_tile_loop *epilogue);

/* The shared memory in which so many finishers add up a part. */
int bxi_tile_bytes_for_sums(const bxi_tile_program *program, int finishers);

/* [quantity, part, column], which has no memory if there are no sums. */
bx_status bxi_tile_allocate_partials(bxi_launcher *launcher, bxi_array *partials,
                                     const bxi_tile_loop *epilogue, int64_t parts);

/* Stores the epilogue's outputs for each column, if it has any. `result` has the link's memory. */
bx_status bxi_tile_add_partials(bxi_launcher *launcher, const bxi_tile_loop *epilogue,
                                const bxi_array *partials, const bxi_array *result);

/* Stores the sum of `slices` over their first axis. Their other axes are the result's, and may be longer. */
bx_status bxi_tile_add_slices(bxi_launcher *launcher, bxi_array slices, bxi_array result);

#endif
