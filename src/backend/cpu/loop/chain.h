/* A pointwise loop program as a chain: see vector/chain_steps.h. */
#ifndef BORAX_BACKEND_CPU_LOOP_CHAIN_H
#define BORAX_BACKEND_CPU_LOOP_CHAIN_H

#include "backend/cpu/vector/chain_steps.h"

enum {
    BXI_CHAIN_MOST_STEPS = 64,
    BXI_CHAIN_MOST_OPERANDS = 32,
    BXI_CHAIN_MOST_TEMPORARIES = 8,
};

typedef enum bxi_chain_source_kind {
    BXI_FROM_ARRAY,
    BXI_FROM_NUMBER,
    BXI_FROM_REGISTER, /* one that does not vary over the whole tile, which the interpreter computes */
    BXI_FROM_TEMPORARY,
} bxi_chain_source_kind;

/* Where an operand is. */
typedef struct bxi_chain_source {
    uint8_t kind;  /* bxi_chain_source_kind */
    uint8_t index; /* of the array, the register or the temporary */
    uint8_t size;  /* of an element */
    float number;  /* or the bits of an i32 */
} bxi_chain_source;

typedef struct bxi_chain {
    const bxi_chain_machine *machine; /* NULL if the loop has no chain */
    int step_count, source_count;
    bxi_chain_step steps[BXI_CHAIN_MOST_STEPS];
    bxi_chain_source sources[BXI_CHAIN_MOST_OPERANDS];
} bxi_chain;

struct bxi_loop_plan;
struct bxi_loop_worker;

/* Gives a plan whose registers are described its chain, if it can have one, and marks what that computes. */
void bxi_chain_build(struct bxi_loop_plan *plan);

/* Computes the worker's tile, and stores the outputs. The registers outside the chain are up to date. */
void bxi_chain_run(const struct bxi_loop_worker *worker);

#endif
