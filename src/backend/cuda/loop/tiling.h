/* How a loop is spread over threads, and which kernel does that. See loop.cu for the terms. */
#ifndef BORAX_CUDA_LOOP_TILING_H
#define BORAX_CUDA_LOOP_TILING_H

#include "backend/cuda/jit/launcher.h"

#include "backend/cuda/loop/loop_shared.h"

/* Rows split among blocks take a PARTIAL and a FINISH kernel for each pass, then perhaps an APPLY. */
typedef enum bxi_loop_phase {
    BXI_PHASE_WHOLE = 0,
    BXI_PHASE_PARTIAL,
    BXI_PHASE_FINISH,
    BXI_PHASE_APPLY,
} bxi_loop_phase;

typedef struct bxi_loop_operand {
    uint8_t dtype;
    uint8_t access; /* bxi_cuda_access */
    uint8_t varies; /* within a row */
    uint8_t early;  /* worth loading before the pass that needs it, when rows stay in registers */
    uint8_t staged; /* a block keeps its rows in shared memory */
    uint8_t turned; /* or its tile, which it reads the other way */
} bxi_loop_operand;

/* Holds no sizes, so that one kernel serves every loop of its class. */
typedef struct bxi_loop_spec {
    bxi_kernel_spec spec;
    uint32_t zero_scalars; /* by slot: the floors and fillers known to be zero, as relu's are */
    uint8_t phase, pass;
    uint8_t kept, reduced, columns, width, steps, wide;
    uint8_t resident; /* a row is one batch, which stays in registers from pass to pass */
    uint8_t ragged,
        leader;          /* packs lie where the array in that slot is aligned, and overhang the axis's ends */
    uint8_t fixed_lanes; /* how many threads share a row, where the kernel knows that; else zero */
    uint8_t batched;     /* its launch serves several loops */
    uint8_t in_count, out_count;
    bxi_loop_operand operands[BXI_LOOP_MAX_ARRAYS];
    bxi_program program;
} bxi_loop_spec;

typedef struct bxi_loop_tiling {
    bxi_loop_spec kernel;
    bxi_loop_nest nest; /* with the axes that the kernel treats as reduced */
    int passes, sweeps; /* over a row: to finish the reductions, and to store the outputs as well */
    int lanes;          /* the threads of a block that share a row */
    int slots;          /* the rows, or packs of rows, of a block */
    int stage_length;
    int64_t splits;
} bxi_loop_tiling;

void bxi_loop_tiling_build(bxi_loop_tiling *tiling, const bxi_launch *launch, const bxi_gpu *gpu);

/* The packs along an axis of the nest, and in a row. */
int64_t bxi_loop_packs_along(const bxi_loop_tiling *tiling, int axis);
int64_t bxi_loop_packs_in_row(const bxi_loop_tiling *tiling);

/* The passes over a row that a program takes, counting one for outputs that no reducing pass can store. */
int bxi_loop_sweeps(const bxi_program *program, const bxi_loop_stages *stages, int out_count);

/* Its first `bytes` are laid out as Arguments in loop.cu, whose arrays are only as long as the kernel
 * needs. */
typedef struct bxi_loop_arguments {
    bxi_cuda_loop_header header;
    uint64_t words[2 * BX_MAX_RANK + BXI_LOOP_MAX_ARRAYS * (1 + BX_MAX_RANK) + BXI_LOOP_MAX_INSTRUCTIONS + 1];
    size_t bytes;
} bxi_loop_arguments;

/* Fills in all but the header's scratch memory and `stores_rows`, and gives the grid. */
bxi_cuda_grid bxi_loop_pack(bxi_loop_arguments *arguments, const bxi_launch *launch,
                            const bxi_loop_tiling *tiling);

void bxi_loop_write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry);

static inline const bxi_array *bxi_loop_array(const bxi_launch *launch, int slot) {
    return slot < launch->in_count ? &launch->in[slot] : &launch->out[slot - launch->in_count];
}

#endif
