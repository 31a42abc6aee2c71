#include "core/loop.h"

#include <stdlib.h>

int bxi_program_add(bxi_program *program, bxi_instruction instruction) {
    for (int i = program->length - 1; i >= 0; i--)
        if (!memcmp(&program->code[i], &instruction, sizeof instruction)) return i;
    if (program->length == BXI_LOOP_MAX_INSTRUCTIONS) return -1;
    program->code[program->length] = instruction;
    return program->length++;
}

/*
 * Whether axis `a` should vary more slowly than axis `b`. The first array that moves along both decides:
 * outputs before inputs, so that stores are contiguous.
 */
static bool is_slower(const bxi_array *const *arrays, int count, int a, int b) {
    for (int i = 0; i < count; i++) {
        int64_t along_a = llabs(arrays[i]->strides[a]), along_b = llabs(arrays[i]->strides[b]);
        if (along_a && along_b && along_a != along_b) return along_a > along_b;
    }
    return false;
}

static int order_axes(const bxi_loop *loop, const bxi_array *const *arrays, int count, int *order) {
    int rank = 0;
    for (int axis = 0; axis < loop->shape.rank; axis++) {
        if (loop->shape.dims[axis] == 1) continue;
        int i = rank++;
        for (; i > 0 && is_slower(arrays, count, axis, order[i - 1]); i--) order[i] = order[i - 1];
        order[i] = axis;
    }
    return rank;
}

void bxi_loop_nest_build(bxi_loop_nest *nest, const bxi_loop *loop, const bxi_array *in, int in_count,
                         const bxi_array *out, int out_count) {
    const bxi_array *by_slot[BXI_LOOP_MAX_ARRAYS], *by_priority[BXI_LOOP_MAX_ARRAYS];
    int count = in_count + out_count, voters = 0;
    for (int i = 0; i < count; i++) by_slot[i] = i < in_count ? &in[i] : &out[i - in_count];
    for (int i = 0; i < out_count; i++)
        if (!bxi_has_axis(loop->program.row_outputs, i)) by_priority[voters++] = &out[i];
    for (int i = 0; i < in_count; i++)
        if (in[i].storage) by_priority[voters++] = &in[i];

    int order[BX_MAX_RANK], axis_count = order_axes(loop, by_priority, voters, order);
    nest->rank = 0;
    nest->reduced = 0;
    nest->rows = nest->row_length = 1;
    for (int position = 0; position < axis_count; position++) {
        int axis = order[position], last = nest->rank - 1;
        int64_t size = loop->shape.dims[axis];
        bool reduced = bxi_has_axis(loop->reduced, axis);
        *(reduced ? &nest->row_length : &nest->rows) *= size;

        bool merges = last >= 0 && reduced == bxi_has_axis(nest->reduced, last);
        for (int i = 0; merges && i < count; i++)
            merges = nest->strides[i][last] == by_slot[i]->strides[axis] * size;
        if (!merges) nest->dims[last = nest->rank++] = 1;
        nest->dims[last] *= size;
        if (reduced) nest->reduced |= 1U << last;
        for (int i = 0; i < count; i++) nest->strides[i][last] = by_slot[i]->strides[axis];
    }
    if (nest->rank > 0) return;
    nest->rank = 1;
    nest->dims[0] = 1;
    for (int i = 0; i < count; i++) nest->strides[i][0] = 1;
}

void bxi_loop_stages_build(bxi_loop_stages *stages, const bxi_program *program, const bxi_loop_nest *nest) {
    stages->passes = 0;
    for (int i = 0; i < program->length; i++) {
        const bxi_instruction *instruction = &program->code[i];
        uint8_t stage = 0;
        bool varies = false;
        if (instruction->opcode == BXI_LOAD || instruction->opcode == BXI_INDEX) {
            for (int axis = 0; axis < nest->rank; axis++)
                varies |=
                    bxi_has_axis(nest->reduced, axis) && nest->strides[instruction->operands[0]][axis] != 0;
        }
        for (int k = bxi_opcode_arity(instruction->opcode) - 1; k >= 0; k--) {
            int operand = instruction->operands[k];
            if (stages->stage[operand] > stage) stage = stages->stage[operand];
            varies |= stages->varies[operand];
        }
        if (bxi_opcode_is_reduction(instruction->opcode)) {
            varies = false;
            if (++stage > stages->passes) stages->passes = stage;
        }
        stages->stage[i] = stage;
        stages->varies[i] = varies;
    }
}
