/* Defines the bxi_chain_machine named MACHINE, for vectors of VECTOR_BYTES. */
#include "backend/cpu/vector/chain_lanes.h"
#include "backend/cpu/vector/chain_steps.h"

enum {
    GROUP = VECTOR_BYTES == 64 ? BXI_CHAIN_ROWS : BXI_CHAIN_ROWS / 2
};

/* Which vectors the accumulator holds. */
typedef struct place {
    int64_t run, top, count, lanes;
} place;

SPECIALISED char *address_of(const bxi_chain_operand *operand, place at) {
    return operand->data + at.top * operand->down + at.run * operand->across;
}

/*
 * The macros below work on the accumulator `held`, of which `a` is each vector in turn. They index it by
 * constants alone, or it would live in memory.
 */

#define CHANGE(expression)                                                                                   \
    UNROLLED(i, GROUP) {                                                                                     \
        F32_vector a = held[i];                                                                              \
        held[i] = (expression);                                                                              \
    }

/* Runs the statement for each vector that is there, with `address` at the operand's. */
#define WITH_MEMORY(statement)                                                                               \
    UNROLLED(i, GROUP) {                                                                                     \
        if (i >= at.count) break;                                                                            \
        statement;                                                                                           \
        address += next;                                                                                     \
    }

/* `b` is the operand's vector. */
#define COMBINE(expression)                                                                                  \
    if (!next) {                                                                                             \
        const F32_vector b = operand->is_broadcast ? repeated(address) : load_words(address, at.lanes);      \
        CHANGE(expression)                                                                                   \
    } else if (operand->is_broadcast) {                                                                      \
        WITH_MEMORY(F32_vector a = held[i]; F32_vector b = repeated(address); held[i] = (expression))        \
    } else {                                                                                                 \
        WITH_MEMORY(F32_vector a = held[i]; F32_vector b = load_words(address, at.lanes);                    \
                    held[i] = (expression))                                                                  \
    }

/* One long row, where the operands allow it, spares a vector maths library its ends. */
static void run_map(const bxi_chain_step *step, const bxi_chain_operand *operands, place at) {
    bxi_tile tiles[4];
    bool is_flat = at.lanes == LANES;
    for (int k = 0; k <= step->arity; k++) {
        const bxi_chain_operand *operand = &operands[step->operands[k]];
        tiles[k] = (bxi_tile){.data = address_of(operand, at),
                              .row = operand->next / (int64_t)sizeof(float),
                              .column = !operand->is_broadcast};
        is_flat &= tiles[k].row == tiles[k].column * LANES;
    }
    step->map(tiles, is_flat ? 1 : at.count, is_flat ? at.count * LANES : at.lanes);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity,readability-function-size): a case for each action
SPECIALISED void run_steps(const bxi_chain_work *work, const place at) {
    F32_vector held[GROUP];
    UNROLLED(i, GROUP) held[i] = (F32_vector){0};
    const bxi_chain_operand *operands = work->operands;
    for (const bxi_chain_step *step = work->steps, *end = work->end; step < end; step++) {
        const bxi_chain_operand *operand = &operands[step->operands[0]];
        char *address = address_of(operand, at);
        const int64_t next = operand->next;
        switch ((bxi_chain_action)step->action) {
        case BXI_STEP_LOAD_WORDS: COMBINE(((void)a, b)) break;
        case BXI_STEP_LOAD_AS_FLOAT: WITH_MEMORY(held[i] = as_float(load_words(address, at.lanes))) break;
        case BXI_STEP_LOAD_U8: WITH_MEMORY(held[i] = load_u8(address, at.lanes)) break;
        case BXI_STEP_LOAD_I8: WITH_MEMORY(held[i] = load_i8(address, at.lanes)) break;
        case BXI_STEP_LOAD_BF16: WITH_MEMORY(held[i] = load_bf16(address, at.lanes)) break;
        case BXI_STEP_STORE_WORDS: WITH_MEMORY(store_words(address, held[i], at.lanes)) break;
        case BXI_STEP_STORE_BYTES: WITH_MEMORY(store_bytes(address, held[i], at.lanes)) break;
        case BXI_STEP_STORE_BF16: WITH_MEMORY(store_bf16(address, held[i], at.lanes)) break;
        case BXI_STEP_ADD: COMBINE(a + b) break;
        case BXI_STEP_SUB: COMBINE(a - b) break;
        case BXI_STEP_SUB_FROM: COMBINE(b - a) break;
        case BXI_STEP_MUL: COMBINE(a * b) break;
        case BXI_STEP_DIV: COMBINE(a / b) break;
        case BXI_STEP_DIV_INTO: COMBINE(b / a) break;
        case BXI_STEP_AT_LEAST: CHANGE(at_least(a, *(const float *)address)) break;
        case BXI_STEP_AT_MOST: CHANGE(at_most(a, *(const float *)address)) break;
        case BXI_STEP_NEG: CHANGE(-a) break;
        case BXI_STEP_ABS: CHANGE((F32_vector)((I32_vector)a & INT32_MAX)) break;
        case BXI_STEP_EXP: CHANGE(exp_of(a)) break;
        case BXI_STEP_ROUND: CHANGE(nearest(a)) break;
        case BXI_STEP_TO_FLOAT: CHANGE(as_float(a)) break;
        case BXI_STEP_TO_BF16: CHANGE(nearest_bf16(a)) break;
        case BXI_STEP_TO_U8: CHANGE(cast_to_u8(a)) break;
        case BXI_STEP_TO_I8: CHANGE(cast_to_i8(a)) break;
        case BXI_STEP_NEAREST_U8: CHANGE(nearest_u8(a, *(const float *)address)) break;
        case BXI_STEP_MAP:
            run_map(step, operands, at);
            UNROLLED(i, GROUP) held[i] = (F32_vector){0};
            WITH_MEMORY(held[i] = load_words(address, at.lanes))
            break;
        }
    }
}

static __attribute__((noinline)) void run_whole_group(const bxi_chain_work *work, int64_t top) {
    for (int64_t run = 0; run < work->runs; run++)
        run_steps(work, (place){.run = run, .top = top, .count = GROUP, .lanes = LANES});
}

static __attribute__((noinline)) void run_short_group(const bxi_chain_work *work, int64_t top,
                                                      int64_t count) {
    for (int64_t run = 0; run < work->runs; run++)
        run_steps(work, (place){.run = run, .top = top, .count = count, .lanes = LANES});
}

static __attribute__((noinline)) void run_narrow_group(const bxi_chain_work *work, int64_t top,
                                                       int64_t count) {
    const int64_t lanes = work->lanes;
    if (lanes >= LANES) __builtin_unreachable();
    for (int64_t run = 0; run < work->runs; run++)
        run_steps(work, (place){.run = run, .top = top, .count = count, .lanes = lanes});
}

static void run_chain(const bxi_chain_work *work) {
    for (int64_t top = 0; top < work->vectors; top += GROUP) {
        int64_t count = bxi_smaller(work->vectors - top, GROUP);
        if (work->lanes < LANES)
            run_narrow_group(work, top, count);
        else if (count < GROUP)
            run_short_group(work, top, count);
        else
            run_whole_group(work, top);
    }
}

const bxi_chain_machine MACHINE = {.lanes = LANES, .group = GROUP, .run = run_chain};
