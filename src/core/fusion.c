#include "core/fusion.h"

#include "base/memory.h"
#include "core/backend.h"

void bxi_mark_sources(const bxi_program *program, int target, bool *is_needed) {
    is_needed[target] = true;
    for (int i = target; i >= 0; i--) {
        const bxi_instruction *instruction = &program->code[i];
        for (int k = 0; is_needed[i] && k < bxi_opcode_arity(instruction->opcode); k++)
            is_needed[instruction->operands[k]] = true;
    }
}

/* Marks the registers that depend on `source` by a way that does not pass through `barrier`. */
static void mark_dependents(const bxi_program *program, int source, int barrier, bool *depends) {
    for (int i = 0; i < program->length; i++) {
        const bxi_instruction *instruction = &program->code[i];
        depends[i] = i == source;
        for (int k = 0; k < bxi_opcode_arity(instruction->opcode); k++)
            depends[i] |= depends[instruction->operands[k]];
        depends[i] &= i != barrier;
    }
}

static bool is_operand(const bxi_program *program, int target) {
    for (int i = target + 1; i < program->length; i++)
        for (int k = 0; k < bxi_opcode_arity(program->code[i].opcode); k++)
            if (program->code[i].operands[k] == target) return true;
    return false;
}

/* Whether storing the register as `dtype`, and loading it again, changes none of the outputs. */
static bool survives_storing(const bxi_program *program, int target, bx_dtype dtype, const bxi_array *out,
                             int out_count) {
    const bxi_instruction *instruction = &program->code[target];
    if (bxi_compute_dtype(instruction->dtype) != bxi_compute_dtype(dtype)) return false;
    bool is_rounded = instruction->opcode == BXI_CAST || instruction->opcode == BXI_LOAD;
    if (dtype == bxi_compute_dtype(dtype) || (is_rounded && instruction->dtype == dtype)) return true;
    for (int j = 0; j < out_count; j++)
        if (program->results[j] == target && out[j].dtype != dtype) return false;
    return !is_operand(program, target);
}

static bool follows_reduction(const bxi_program *program, int target) {
    bool is_needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    bxi_mark_sources(program, target, is_needed);
    for (int i = 0; i <= target; i++)
        if (is_needed[i] && bxi_opcode_is_reduction(program->code[i].opcode)) return true;
    return false;
}

static bool is_only_way(const bxi_program *program, int link, int target, int out_count) {
    bool bypasses[BXI_LOOP_MAX_INSTRUCTIONS];
    mark_dependents(program, link, target, bypasses);
    for (int j = 0; j < out_count; j++)
        if (bypasses[program->results[j]]) return false;
    return true;
}

void bxi_find_cuts(const bxi_program *program, int link, const bxi_array *out, int out_count, bool *is_cut) {
    bx_dtype dtype = (bx_dtype)program->code[link].dtype;
    mark_dependents(program, link, -1, is_cut);
    for (int i = link + 1; i < program->length; i++)
        is_cut[i] = is_cut[i] && survives_storing(program, i, dtype, out, out_count) &&
                    is_only_way(program, link, i, out_count) && !follows_reduction(program, i);
}

int bxi_last_cut(const bxi_stage *epilogue, int end) {
    if (!epilogue->loop) return BXI_CUT_NOTHING;
    const bxi_program *program = &epilogue->loop->program;
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    bxi_find_cuts(program, BXI_CUT_NOTHING, epilogue->out, epilogue->out_count, is_cut);
    int cut = BXI_CUT_NOTHING;
    for (int i = 0; i < end && i < program->length; i++)
        if (is_cut[i]) cut = i;
    return cut;
}

static bool is_laid_out_as_link(const bxi_stage *epilogue, int output) {
    const bxi_array *array = &epilogue->out[output];
    return array->dtype == epilogue->in->dtype && bxi_array_same_strides(array, epilogue->in) &&
           !bxi_has_axis(epilogue->loop->program.row_outputs, output);
}

bool bxi_output_is_link(const bxi_stage *epilogue, int output) {
    return epilogue->loop->program.results[output] == BXI_CUT_NOTHING &&
           is_laid_out_as_link(epilogue, output);
}

static bool loads_link(const bxi_stage *epilogue, int i) {
    const bxi_instruction *instruction = &epilogue->loop->program.code[i];
    return instruction->opcode == BXI_LOAD && !epilogue->in[instruction->operands[0]].storage;
}

bool bxi_reads_first_row(const bxi_stage *epilogue) {
    for (int i = BXI_CUT_NOTHING + 1; i < epilogue->loop->program.length; i++)
        if (loads_link(epilogue, i)) return true;
    return false;
}

bool bxi_cut_ends_epilogue(const bxi_stage *epilogue, int cut) {
    return cut == BXI_CUT_EVERYTHING || (epilogue->out_count == 1 && is_laid_out_as_link(epilogue, 0) &&
                                         epilogue->loop->program.results[0] == cut);
}

static bool starts_at(const bxi_array *array, const bxi_array *other) {
    return array->storage == other->storage && array->offset * (int64_t)bx_dtype_size(array->dtype) ==
                                                   other->offset * (int64_t)bx_dtype_size(other->dtype);
}

static bool overwrites_input(const bxi_stage *epilogue, const bxi_array *output) {
    for (int i = 1; i < epilogue->in_count; i++)
        if (starts_at(output, &epilogue->in[i])) return true;
    return false;
}

const bxi_array *bxi_home_for_link(const bxi_stage *epilogue) {
    const bxi_array *home = NULL;
    for (int j = 0; j < epilogue->out_count; j++) {
        if (!is_laid_out_as_link(epilogue, j) || overwrites_input(epilogue, &epilogue->out[j])) continue;
        /* An output that is the link itself then needs no copy. */
        if (!home || epilogue->loop->program.results[j] == BXI_CUT_NOTHING) home = &epilogue->out[j];
    }
    return home;
}

static bxi_array link_at(const bxi_array *link, const bxi_array *home) {
    bxi_array placed = *link;
    placed.storage = home->storage;
    placed.offset = home->offset;
    return placed;
}

static void start_launch(bxi_stage_launch *result, const bxi_stage *stage, bx_device device) {
    result->loop = *stage->loop;
    result->launch = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                  .device = device,
                                  .attrs = &result->loop,
                                  .attrs_size = sizeof result->loop,
                                  .in = result->in,
                                  .out = result->out};
}

void bxi_launch_of_prologue(bxi_stage_launch *result, const bxi_stage *prologue, const bxi_array *home) {
    start_launch(result, prologue, home->device);
    result->out[result->launch.out_count++] = link_at(prologue->out, home);
    result->launch.in = prologue->in;
    result->launch.in_count = prologue->in_count;
}

/* Drops the instructions and inputs that no output needs. `inputs` are those that the program loads now. */
static void keep_needed(bxi_stage_launch *self, const bxi_array *inputs) {
    bxi_program *program = &self->loop.program;
    bool is_needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    for (int j = 0; j < self->launch.out_count; j++)
        bxi_mark_sources(program, program->results[j], is_needed);
    uint8_t moved_to[BXI_LOOP_MAX_INSTRUCTIONS] = {0}, length = 0;
    for (int i = 0; i < program->length; i++) {
        if (!is_needed[i]) continue;
        bxi_instruction instruction = program->code[i];
        for (int k = 0; k < bxi_opcode_arity(instruction.opcode); k++)
            instruction.operands[k] = moved_to[instruction.operands[k]];
        if (instruction.opcode == BXI_LOAD || instruction.opcode == BXI_INDEX) {
            self->in[self->launch.in_count] = inputs[instruction.operands[0]];
            instruction.operands[0] = (uint8_t)self->launch.in_count++;
        }
        moved_to[i] = length;
        program->code[length++] = instruction;
    }
    program->length = length;
    for (int j = 0; j < self->launch.out_count; j++) program->results[j] = moved_to[program->results[j]];
}

void bxi_launch_up_to_cut(bxi_stage_launch *result, const bxi_stage *epilogue, int cut) {
    start_launch(result, epilogue, epilogue->in->device);
    bxi_program *head = &result->loop.program;
    result->loop.reduced = head->row_outputs = 0;
    memset(head->results, 0, sizeof head->results);
    head->results[0] = (uint8_t)cut;
    result->out[result->launch.out_count++] = *epilogue->in;
    keep_needed(result, epilogue->in);
}

static void store_number(bx_dtype dtype, void *data, int64_t index, double value) {
    if (dtype == BX_F64) ((double *)data)[index] = value;
    if (dtype == BX_F32) ((float *)data)[index] = (float)value;
    if (dtype == BX_I64) ((int64_t *)data)[index] = (int64_t)value;
    if (dtype == BX_I32) ((int32_t *)data)[index] = (int32_t)value;
}

bx_status bxi_evaluate_cut(const bxi_stage *epilogue, int cut, double *values, int64_t count) {
    /* Each input is a line of its own in one block, in its compute dtype, so that nothing is rounded. */
    size_t line_bytes = (size_t)count * sizeof(double);
    bxi_storage block = {.bytes = (size_t)(epilogue->in_count + 1) * line_bytes, .borrowed = true};
    if (!(block.data = bxi_malloc(block.bytes))) return BX_ERROR_MEMORY;
    bxi_array lines[BXI_LOOP_MAX_INPUTS + 1];
    bxi_loop loop = *epilogue->loop;
    loop.shape = BX_SHAPE(count);
    for (int i = 0; i <= epilogue->in_count; i++) {
        bx_dtype dtype = i < epilogue->in_count ? bxi_compute_dtype(epilogue->in[i].dtype) : BX_F64;
        lines[i] = bxi_array_dense(dtype, BX_CPU, &loop.shape, BX_LAYOUT_ROW_MAJOR);
        lines[i].storage = &block;
        lines[i].offset = (int64_t)((size_t)i * line_bytes / bx_dtype_size(dtype));
    }
    bool is_needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    bxi_mark_sources(&loop.program, cut, is_needed);
    for (bxi_instruction *load = loop.program.code; load <= loop.program.code + cut; load++) {
        if (!is_needed[load - loop.program.code] || (load->opcode != BXI_LOAD && load->opcode != BXI_INDEX))
            continue;
        const bxi_array *line = &lines[load->operands[0]];
        load->opcode = BXI_LOAD;
        load->dtype = (uint8_t)line->dtype;
        for (int64_t k = 0; k < count; k++)
            store_number(line->dtype, bxi_array_data(line), k, values[load->operands[0] * count + k]);
    }
    bxi_stage_launch head;
    bxi_launch_up_to_cut(&head, &(bxi_stage){.loop = &loop, .in = lines, .in_count = epilogue->in_count},
                         cut);
    head.out[0] = lines[epilogue->in_count];
    bx_status status = bxi_backend_of(BX_CPU)->launch(&head.launch);
    if (status == BX_OK) memcpy(values, bxi_array_data(head.out), line_bytes);
    free(block.data);
    return status;
}

bool bxi_launch_after_cut(bxi_stage_launch *result, const bxi_stage *epilogue, int cut,
                          const bxi_array *home) {
    if (!epilogue->loop || cut == BXI_CUT_EVERYTHING) return false;
    const bxi_program *whole = &epilogue->loop->program;
    start_launch(result, epilogue, home->device);
    bxi_program *rest = &result->loop.program;
    rest->code[cut] = whole->code[BXI_CUT_NOTHING];
    rest->row_outputs = 0;
    memset(rest->results, 0, sizeof rest->results);
    for (int j = 0; j < epilogue->out_count; j++) {
        if (whole->results[j] == cut && starts_at(&epilogue->out[j], home)) continue;
        int kept = result->launch.out_count++;
        result->out[kept] = epilogue->out[j];
        rest->results[kept] = whole->results[j];
        rest->row_outputs |= (uint8_t)(bxi_has_axis(whole->row_outputs, j) << kept);
    }
    if (result->launch.out_count == 0) return false;

    bxi_array inputs[BXI_LOOP_MAX_INPUTS];
    memcpy(inputs, epilogue->in, (size_t)epilogue->in_count * sizeof *inputs);
    for (int i = 0; i < whole->length; i++)
        if (i == BXI_CUT_NOTHING || loads_link(epilogue, i))
            inputs[whole->code[i].operands[0]] = link_at(&inputs[whole->code[i].operands[0]], home);
    keep_needed(result, inputs);
    return true;
}
