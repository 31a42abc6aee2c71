/*
 * Chains: pointwise programs that run in registers.
 *
 * The interpreter takes a whole tile through each instruction, and so loads and stores every value. A chain
 * is a machine with one accumulator instead, which is as many vectors as half the registers hold. Each step
 * changes the accumulator, perhaps with an operand from memory, and is dispatched once for all those vectors.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_CHAIN_STEPS_H
#define BORAX_BACKEND_CPU_VECTOR_CHAIN_STEPS_H

#include "backend/cpu/vector/primitives.h"

enum {
    BXI_CHAIN_ROWS = 16, /* the most vectors that an accumulator has */
    BXI_CHAIN_VECTOR_BYTES = 64,
};

typedef enum bxi_chain_action {
    BXI_STEP_LOAD_WORDS,    /* f32 or i32 */
    BXI_STEP_LOAD_AS_FLOAT, /* from i32 */
    BXI_STEP_LOAD_U8,
    BXI_STEP_LOAD_I8,
    BXI_STEP_LOAD_BF16,
    BXI_STEP_STORE_WORDS,
    BXI_STEP_STORE_BYTES, /* the lowest of each i32 */
    BXI_STEP_STORE_BF16,  /* of floats that have been rounded */

    /* Of floats, with the operand on the right unless the name says otherwise. */
    BXI_STEP_ADD,
    BXI_STEP_SUB,
    BXI_STEP_SUB_FROM,
    BXI_STEP_MUL,
    BXI_STEP_DIV,
    BXI_STEP_DIV_INTO,
    BXI_STEP_AT_LEAST, /* these two have a scalar that is not NaN */
    BXI_STEP_AT_MOST,

    BXI_STEP_NEG,
    BXI_STEP_ABS,
    BXI_STEP_EXP,
    BXI_STEP_ROUND,
    BXI_STEP_TO_FLOAT, /* from i32 */
    BXI_STEP_TO_BF16,  /* rounds */
    BXI_STEP_TO_U8,    /* these two give an i32, as a cast from a float does */
    BXI_STEP_TO_I8,
    BXI_STEP_NEAREST_U8, /* rounds, adds the operand, which is a whole scalar, and casts */

    /* Any other instruction: the interpreter's map, from operands in memory to the first, which is loaded. */
    BXI_STEP_MAP,
} bxi_chain_action;

typedef struct bxi_chain_step {
    uint8_t action; /* bxi_chain_action */
    uint8_t arity;  /* of a map */
    uint8_t operands[4];
    bxi_tile_map *map;
} bxi_chain_step;

/* Vector i of run j is at data + i * down + j * across, in bytes. A temporary is the same for every group. */
typedef struct bxi_chain_operand {
    char *data;
    int64_t down, across;
    int64_t next;      /* between the vectors of one group */
    bool is_broadcast; /* each vector is one word, repeated */
} bxi_chain_operand;

/* `runs` runs of `vectors` vectors, of which the first `lanes` lanes count. */
typedef struct bxi_chain_work {
    const bxi_chain_step *steps, *end;
    const bxi_chain_operand *operands;
    int64_t runs, vectors, lanes;
} bxi_chain_work;

typedef struct bxi_chain_machine {
    int64_t lanes, group; /* the latter is the accumulator's vectors */
    void (*run)(const bxi_chain_work *work);
} bxi_chain_machine;

extern const bxi_chain_machine bxi_avx2_chains, bxi_avx512_chains;

/* NULL if the instruction set in use has none. */
const bxi_chain_machine *bxi_cpu_chain_machine(void);

#endif
