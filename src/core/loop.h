/* Loop programs: the one form for elementwise work and reductions over strided arrays. */
#ifndef BORAX_CORE_LOOP_H
#define BORAX_CORE_LOOP_H

#include "core/array.h"
#include "core/opcode.h"

enum {
    BXI_LOOP_MAX_INSTRUCTIONS = 160,
    BXI_LOOP_MAX_INPUTS = 16,
    BXI_LOOP_MAX_OUTPUTS = 8,
    BXI_LOOP_MAX_SCALARS = 32,
    BXI_LOOP_MAX_ARRAYS = BXI_LOOP_MAX_INPUTS + BXI_LOOP_MAX_OUTPUTS,
};

/*
 * Instruction i defines register i, of type bxi_compute_dtype(dtype), from earlier registers. Operands have
 * one compute type, but for a cast and the condition of a where. Only casts and stores round to half types.
 */
typedef struct bxi_instruction {
    uint8_t opcode; /* bxi_opcode */
    uint8_t dtype;  /* bx_dtype of the result */
    uint8_t operands[3];
} bxi_instruction;

/* Holds no sizes and no numbers, so its first bxi_program_size bytes can key a compiled kernel. */
typedef struct bxi_program {
    uint8_t length;
    uint8_t row_outputs;                   /* bit j: output j has one element per row */
    uint8_t results[BXI_LOOP_MAX_OUTPUTS]; /* the register stored to each output, converted as by a cast */
    bxi_instruction code[BXI_LOOP_MAX_INSTRUCTIONS];
} bxi_program;

/* The register of an equal instruction, or else of this one, appended. -1 if there is no room. */
int bxi_program_add(bxi_program *program, bxi_instruction instruction);

static inline size_t bxi_program_size(const bxi_program *program) {
    return offsetof(bxi_program, code) + program->length * sizeof(bxi_instruction);
}

/*
 * The attributes of BXI_KERNEL_LOOP. The program runs at every point of `shape`. Points that differ only
 * along `reduced` make a row. A reduction gives one value per row, which later instructions may use at every
 * point of it, as softmax does. A row may be empty.
 *
 * Every array of the launch has `shape`, with stride zero where it is broadcast; a row output has stride zero
 * along `reduced`. Outputs may be any view without overlap. An output may be the very same view as an input.
 */
typedef struct bxi_loop {
    bx_shape shape;
    bxi_axis_mask reduced;
    bxi_number scalars[BXI_LOOP_MAX_SCALARS];
    bxi_program program;
} bxi_loop;

/* A loop's axes as a backend wants them: size-1 axes dropped, in memory order, and merged where possible. */
typedef struct bxi_loop_nest {
    int rank; /* at least 1; the last axis varies fastest */
    int64_t dims[BX_MAX_RANK];
    bxi_axis_mask reduced;
    int64_t rows, row_length;                          /* the products of kept and of reduced sizes */
    int64_t strides[BXI_LOOP_MAX_ARRAYS][BX_MAX_RANK]; /* of the inputs, then of the outputs */
} bxi_loop_nest;

void bxi_loop_nest_build(bxi_loop_nest *nest, const bxi_loop *loop, const bxi_array *in, int in_count,
                         const bxi_array *out, int out_count);

/* When each register can be computed. */
typedef struct bxi_loop_stages {
    int passes; /* over each row, to finish every reduction; storing whole outputs takes one more */
    uint8_t stage[BXI_LOOP_MAX_INSTRUCTIONS]; /* the passes that must be complete first */
    bool varies[BXI_LOOP_MAX_INSTRUCTIONS];   /* whether it can differ within a row */
} bxi_loop_stages;

void bxi_loop_stages_build(bxi_loop_stages *stages, const bxi_program *program, const bxi_loop_nest *nest);

#endif
