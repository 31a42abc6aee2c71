#include "compile/schedule/loop_edit.h"

#include "core/backend.h"

enum {
    MOST_CLOSE_ELEMENTS = 1 << 15
};

static void build_nest(bxi_draft *draft, bxi_loop_nest *nest) {
    bxi_loop_nest_build(nest, &draft->loop, draft->arrays, draft->in_count, bxi_draft_outputs(draft),
                        draft->out_count);
}

void bxi_draft_normalise(bxi_draft *draft) {
    bxi_loop_nest nest;
    build_nest(draft, &nest);
    bx_shape shape = {nest.rank};
    for (int axis = 0; axis < nest.rank; axis++) shape.dims[axis] = nest.dims[axis];
    draft->loop.shape = shape;
    draft->loop.reduced = nest.reduced;
    for (int i = 0; i < draft->in_count + draft->out_count; i++) {
        bxi_array *array = bxi_draft_array(draft, i);
        array->shape = shape;
        for (int axis = 0; axis < BX_MAX_RANK; axis++)
            array->strides[axis] = axis < nest.rank ? nest.strides[i][axis] : 0;
    }
}

void bxi_draft_from_step(bxi_draft *draft, const bxi_step *step) {
    draft->loop = *bxi_loop_of(step);
    draft->in_count = step->launch.in_count;
    draft->out_count = step->launch.out_count;
    draft->scalar_count = BXI_LOOP_MAX_SCALARS;
    draft->unfit = false;
    for (int i = 0; i < bxi_array_count(step); i++) *bxi_draft_array(draft, i) = step->arrays[i];
    bxi_draft_normalise(draft);
}

void bxi_draft_start(bxi_draft *draft, const bxi_draft *model) {
    draft->loop.shape = model->loop.shape;
    draft->loop.reduced = model->loop.reduced;
    memset(&draft->loop.program, 0, offsetof(bxi_program, code));
    draft->in_count = draft->out_count = draft->scalar_count = 0;
    draft->unfit = false;
}

static bool has_reduction(const bxi_program *program) {
    for (int i = 0; i < program->length; i++)
        if (bxi_opcode_is_reduction(program->code[i].opcode)) return true;
    return false;
}

/* A loop that has lost its reductions has no rows, and if it stores only a value per row, no need to go along
 * them. */
static void drop_unused_rows(bxi_draft *draft) {
    bxi_loop *loop = &draft->loop;
    if (has_reduction(&loop->program)) return;
    if (loop->program.row_outputs == (1U << draft->out_count) - 1) {
        for (int axis = 0; axis < loop->shape.rank; axis++)
            if (bxi_has_axis(loop->reduced, axis)) loop->shape.dims[axis] = 1;
        loop->program.row_outputs = 0;
    }
    if (!loop->program.row_outputs) loop->reduced = 0;
}

bxi_step *bxi_draft_finish(bxi_draft *draft, const bxi_step *like, const char *name) {
    drop_unused_rows(draft);
    bxi_draft_normalise(draft);
    bxi_step *step = bxi_step_create(&(bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                                   .device = like->launch.device,
                                                   .attrs = &draft->loop,
                                                   .attrs_size = sizeof draft->loop,
                                                   .in = draft->arrays,
                                                   .out = bxi_draft_outputs(draft),
                                                   .in_count = draft->in_count,
                                                   .out_count = draft->out_count},
                                     name);
    if (step) step->is_folded = like->is_folded;
    return step;
}

/* ---- Building ---- */

static int emit(bxi_draft *draft, bxi_instruction instruction) {
    int index = draft->unfit ? -1 : bxi_program_add(&draft->loop.program, instruction);
    draft->unfit = index < 0;
    return index < 0 ? 0 : index;
}

/* `count` is that of the slots in use, and `found` the first that matches, or `count`. */
static uint8_t claim(bxi_draft *draft, int found, int *count, int most) {
    if (found == most) draft->unfit = true;
    if (draft->unfit) return 0;
    if (found == *count) (*count)++;
    return (uint8_t)found;
}

int bxi_draft_load(bxi_draft *draft, const bxi_array *array) {
    int found = 0;
    while (found < draft->in_count && (draft->arrays[found].storage != array->storage ||
                                       !bxi_is_same_view(&draft->arrays[found], array)))
        found++;
    uint8_t slot = claim(draft, found, &draft->in_count, BXI_LOOP_MAX_INPUTS);
    if (!draft->unfit) draft->arrays[slot] = *array;
    return emit(draft,
                (bxi_instruction){array->storage ? BXI_LOAD : BXI_INDEX, (uint8_t)array->dtype, {slot}});
}

static int load_scalar(bxi_draft *draft, bxi_number number, uint8_t dtype) {
    int found = 0;
    while (found < draft->scalar_count && !bxi_is_same_number(draft->loop.scalars[found], number)) found++;
    uint8_t slot = claim(draft, found, &draft->scalar_count, BXI_LOOP_MAX_SCALARS);
    if (!draft->unfit) draft->loop.scalars[slot] = number;
    return emit(draft, (bxi_instruction){BXI_SCALAR, dtype, {slot}});
}

int bxi_draft_cast(bxi_draft *draft, int source, bx_dtype dtype) {
    if (draft->unfit) return 0;
    const bxi_instruction *made = &draft->loop.program.code[source];
    bool is_rounded = !bxi_is_half(dtype) || made->opcode == BXI_CAST || made->opcode == BXI_LOAD;
    if (made->dtype == dtype && is_rounded) return source;
    return emit(draft, (bxi_instruction){BXI_CAST, (uint8_t)dtype, {(uint8_t)source}});
}

void bxi_draft_store(bxi_draft *draft, int source, const bxi_array *array, bool per_row) {
    uint8_t slot = claim(draft, draft->out_count, &draft->out_count, BXI_LOOP_MAX_OUTPUTS);
    if (draft->unfit) return;
    bxi_draft_outputs(draft)[slot] = *array;
    draft->loop.program.results[slot] = (uint8_t)source;
    draft->loop.program.row_outputs |= (uint8_t)(per_row << slot);
}

void bxi_transplant_init(bxi_transplant *transplant, bxi_draft *to, const bxi_draft *from) {
    transplant->to = to;
    transplant->from = from;
    for (int i = 0; i < from->loop.program.length; i++) transplant->copies[i] = -1;
}

static int copy_instruction(const bxi_transplant *transplant, bxi_instruction instruction) {
    const bxi_draft *from = transplant->from;
    if (instruction.opcode == BXI_SCALAR)
        return load_scalar(transplant->to, from->loop.scalars[instruction.operands[0]], instruction.dtype);
    if (bxi_opcode_is_source(instruction.opcode))
        return bxi_draft_load(transplant->to, &from->arrays[instruction.operands[0]]);
    for (int k = 0; k < bxi_opcode_arity(instruction.opcode); k++)
        instruction.operands[k] = (uint8_t)transplant->copies[instruction.operands[k]];
    return emit(transplant->to, instruction);
}

int bxi_transplant_register(bxi_transplant *transplant, int source) {
    const bxi_instruction *code = transplant->from->loop.program.code;
    bool needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    needed[source] = true;
    for (int i = source; i >= 0; i--) {
        needed[i] &= transplant->copies[i] < 0;
        for (int k = 0; needed[i] && k < bxi_opcode_arity(code[i].opcode); k++)
            needed[code[i].operands[k]] = true;
    }
    for (int i = 0; i <= source; i++)
        if (needed[i]) transplant->copies[i] = (int16_t)copy_instruction(transplant, code[i]);
    return transplant->copies[source];
}

void bxi_transplant_output(bxi_transplant *transplant, int output) {
    const bxi_program *program = &transplant->from->loop.program;
    bxi_draft_store(transplant->to, bxi_transplant_register(transplant, program->results[output]),
                    &transplant->from->arrays[BXI_LOOP_MAX_INPUTS + output],
                    bxi_has_axis(program->row_outputs, output));
}

/* ---- Questions ---- */

void bxi_draft_stages(bxi_draft *draft, bxi_loop_stages *stages) {
    bxi_loop_nest nest;
    build_nest(draft, &nest);
    bxi_loop_stages_build(stages, &draft->loop.program, &nest);
}

bool bxi_draft_rereads(bxi_draft *draft) {
    bxi_loop_stages stages;
    bxi_draft_stages(draft, &stages);
    bool rereads = stages.passes > 1;
    for (int i = 0; i < draft->out_count; i++)
        rereads |= !bxi_has_axis(draft->loop.program.row_outputs, i) &&
                   stages.stage[draft->loop.program.results[i]] > 0;
    return rereads;
}

bool bxi_loop_reads_after_storing(const bxi_step *step, int output) {
    bxi_draft draft;
    bxi_draft_from_step(&draft, step);
    const bxi_program *program = &draft.loop.program;
    bxi_loop_stages stages;
    bxi_draft_stages(&draft, &stages);
    if (!bxi_has_axis(program->row_outputs, output) &&
        stages.stage[program->results[output]] == stages.passes)
        return false;
    /* A backend may store whole outputs in a pass of their own, after it has stored the rows'. */
    return bxi_draft_rereads(&draft) ||
           (draft.loop.reduced && program->row_outputs != (1U << draft.out_count) - 1);
}

bool bxi_draft_keeps_rows_close(const bxi_draft *draft) {
    const bx_shape *shape = &draft->loop.shape;
    const bxi_backend_traits *traits = &bxi_backend_of(draft->arrays[BXI_LOOP_MAX_INPUTS].device)->traits;
    int64_t spanned = 1, length = 1;
    bool is_within_row = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        is_within_row |= bxi_has_axis(draft->loop.reduced, axis);
        if (is_within_row) spanned *= shape->dims[axis];
        if (bxi_has_axis(draft->loop.reduced, axis)) length *= shape->dims[axis];
    }
    return spanned <= MOST_CLOSE_ELEMENTS ||
           length <= (spanned == length ? traits->close_row : traits->close_column);
}
