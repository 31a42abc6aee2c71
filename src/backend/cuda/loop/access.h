/* How the threads of a loop reach its arrays: in packs, and through shared memory. */
#ifndef BORAX_CUDA_LOOP_ACCESS_H
#define BORAX_CUDA_LOOP_ACCESS_H

#include "backend/cuda/loop/tiling.h"

enum {
    BXI_LOOP_WIDEST_PACK = 8
};

/* Whether each point has an element of its own in the array. */
bool bxi_loop_is_streamed(const bxi_loop_nest *nest, const bxi_launch *launch, int slot);

/* The widest packs that are aligned and divide the fastest axis. */
int bxi_loop_even_width(const bxi_loop_nest *nest, const bxi_launch *launch);

/* Makes the kernel ragged, if that gives it much wider packs. */
void bxi_loop_try_ragged(bxi_loop_tiling *tiling, const bxi_launch *launch);

/* The bytes that staging takes for each point: of the inputs, or of the outputs too. */
int bxi_loop_staged_bytes(const bxi_loop_nest *nest, const bxi_launch *launch, bool with_outputs);

/* Stages those arrays, with room for `length` elements of each. */
void bxi_loop_stage(bxi_loop_tiling *tiling, const bxi_launch *launch, bool with_outputs, int64_t length);

/* Has the inputs that are contiguous along the rows of a transposition go through shared memory. */
void bxi_loop_turn(bxi_loop_tiling *tiling, const bxi_launch *launch);

void bxi_loop_describe_operands(bxi_loop_tiling *tiling, const bxi_launch *launch);

#endif
