/*
 * Recognises, by their opcodes, the epilogues that the inner loops can apply to sums that are still in
 * registers. It works back from the stored register, and must arrive at the link.
 */
#include "backend/cpu/product/sink.h"

#include <math.h>

static bool is_f32(const bxi_loop *loop, int index, bxi_opcode opcode) {
    return loop->program.code[index].opcode == opcode && loop->program.code[index].dtype == BX_F32;
}

/* If the register is `opcode` of a scalar and another register, gives the scalar and moves to that one. */
static bool step_back(const bxi_loop *loop, int *index, bxi_opcode opcode, float *scalar) {
    const bxi_instruction *code = loop->program.code;
    for (int k = 0; k < 2 && is_f32(loop, *index, opcode); k++) {
        const bxi_instruction *operand = &code[code[*index].operands[k]];
        if (operand->opcode != BXI_SCALAR || isnan(loop->scalars[operand->operands[0]].real)) continue;
        *scalar = (float)loop->scalars[operand->operands[0]].real;
        *index = code[*index].operands[!k];
        return true;
    }
    return false;
}

/* Gives the register that is clamped. */
static int match_bounds(const bxi_loop *loop, int index, bxi_clamp *clamp) {
    *clamp = (bxi_clamp){.low = -INFINITY, .high = INFINITY};
    bool has_high = step_back(loop, &index, BXI_MINIMUM, &clamp->high);
    bool has_low = step_back(loop, &index, BXI_MAXIMUM, &clamp->low);
    clamp->kind = has_high ? BXI_CLAMP_BOTH : has_low ? BXI_CLAMP_LOW : BXI_CLAMP_NONE;
    return index;
}

static int match_clamp(const bxi_loop *loop, int index, bxi_clamp *clamp) {
    const uint8_t *operands = loop->program.code[index].operands;
    for (int k = 0; k < 2 && is_f32(loop, index, BXI_MUL); k++) {
        int ramp = match_bounds(loop, operands[k], clamp);
        if (!step_back(loop, &ramp, BXI_ADD, &clamp->offset) ||
            !step_back(loop, &ramp, BXI_MUL, &clamp->slope) || ramp != operands[!k])
            continue;
        clamp->kind = BXI_CLAMP_GATE;
        return ramp;
    }
    return match_bounds(loop, index, clamp);
}

/* The input, laid out as the link is, that the register adds to the link. NULL if it does anything else. */
static const bxi_array *match_residual(const bxi_stage *epilogue, int index) {
    const bxi_instruction *code = epilogue->loop->program.code;
    for (int k = 0; k < 2 && is_f32(epilogue->loop, index, BXI_ADD); k++) {
        int other = code[index].operands[!k];
        if (code[index].operands[k] != BXI_CUT_NOTHING || !is_f32(epilogue->loop, other, BXI_LOAD)) continue;
        const bxi_array *input = &epilogue->in[code[other].operands[0]];
        if (input->storage && bxi_array_same_strides(input, epilogue->in)) return input;
    }
    return NULL;
}

bool bxi_recognise_finish(const bxi_stage *epilogue, bxi_finish *finish) {
    int result = epilogue->loop->program.results[0];
    if (!bxi_cut_ends_epilogue(epilogue, result)) return false;
    bxi_clamp clamp;
    int sum = match_clamp(epilogue->loop, result, &clamp);
    const bxi_array *residual = match_residual(epilogue, sum);
    if (!residual && sum != BXI_CUT_NOTHING) return false;
    finish->clamp = clamp;
    finish->residual = residual ? bxi_array_data(residual) : NULL;
    finish->origin = bxi_array_data(epilogue->out);
    return true;
}
