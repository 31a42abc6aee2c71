#include "core/extract.h"

void bxi_extract_init(bxi_extract *extract, bxi_stage_launch *to, const bxi_stage *from) {
    *extract = (bxi_extract){.to = to, .from = from};
    for (int i = 0; i < BXI_LOOP_MAX_INSTRUCTIONS; i++) extract->copies[i] = -1;
    to->loop = (bxi_loop){.shape = from->loop->shape, .reduced = from->loop->reduced};
    to->launch = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                              .device = from->out->device,
                              .attrs = &to->loop,
                              .attrs_size = sizeof to->loop,
                              .in = to->in,
                              .out = to->out};
}

int bxi_extract_emit(bxi_extract *extract, bxi_instruction instruction) {
    int index = bxi_program_add(&extract->to->loop.program, instruction);
    extract->is_full |= index < 0;
    return index < 0 ? 0 : index;
}

int bxi_extract_input(bxi_extract *extract, bxi_opcode opcode, const bxi_array *array) {
    bxi_launch *launch = &extract->to->launch;
    extract->is_full |= launch->in_count == BXI_LOOP_MAX_INPUTS;
    if (extract->is_full) return 0;
    extract->to->in[launch->in_count] = *array;
    return bxi_extract_emit(extract,
                            (bxi_instruction){.opcode = (uint8_t)opcode,
                                              .dtype = (uint8_t)(opcode == BXI_INDEX ? BX_I64 : array->dtype),
                                              .operands = {(uint8_t)launch->in_count++}});
}

static int copy_instruction(bxi_extract *extract, bxi_instruction instruction) {
    const bxi_stage *from = extract->from;
    if (instruction.opcode == BXI_LOAD || instruction.opcode == BXI_INDEX)
        return bxi_extract_input(extract, instruction.opcode, &from->in[instruction.operands[0]]);
    if (instruction.opcode == BXI_SCALAR) {
        extract->is_full |= extract->scalar_count == BXI_LOOP_MAX_SCALARS;
        if (extract->is_full) return 0;
        extract->to->loop.scalars[extract->scalar_count] = from->loop->scalars[instruction.operands[0]];
        instruction.operands[0] = (uint8_t)extract->scalar_count++;
    }
    for (int k = 0; k < bxi_opcode_arity(instruction.opcode); k++)
        instruction.operands[k] = (uint8_t)extract->copies[instruction.operands[k]];
    return bxi_extract_emit(extract, instruction);
}

int bxi_extract_register(bxi_extract *extract, int source) {
    const bxi_instruction *code = extract->from->loop->program.code;
    bool is_needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    is_needed[source] = true;
    for (int i = source; i >= 0; i--) {
        is_needed[i] &= extract->copies[i] < 0;
        for (int k = 0; is_needed[i] && k < bxi_opcode_arity(code[i].opcode); k++)
            is_needed[code[i].operands[k]] = true;
    }
    for (int i = 0; i <= source; i++)
        if (is_needed[i]) extract->copies[i] = (int16_t)copy_instruction(extract, code[i]);
    return extract->copies[source];
}

void bxi_extract_output(bxi_extract *extract, int output) {
    const bxi_program *from = &extract->from->loop->program;
    bxi_program *to = &extract->to->loop.program;
    int slot = extract->to->launch.out_count++;
    to->results[slot] = (uint8_t)bxi_extract_register(extract, from->results[output]);
    to->row_outputs |= (uint8_t)(bxi_has_axis(from->row_outputs, output) << slot);
    extract->to->out[slot] = extract->from->out[output];
}
