/*
 * Splits a loop that goes over long or scattered rows more than once, as batch norm does, into a loop for
 * each pass. Every pass reads memory again anyway, and apart, each can fuse with neighbours of its own.
 */
#include "compile/schedule/loop_edit.h"

/* A buffer with an element for each row of a loop. */
static bx_status add_row_buffer(bxi_schedule *schedule, const bxi_draft *whole, bx_dtype dtype,
                                bxi_array *array) {
    bx_shape rows = whole->loop.shape;
    for (int axis = 0; axis < rows.rank; axis++)
        if (bxi_has_axis(whole->loop.reduced, axis)) rows.dims[axis] = 1;
    *array = bxi_array_dense(dtype, whole->arrays[BXI_LOOP_MAX_INPUTS].device, &rows, BX_LAYOUT_ROW_MAJOR);
    bxi_slot *slot = bxi_add_slot(schedule, BXI_SLOT_TEMPORARY, array->device, bxi_array_bytes(array));
    if (!slot) return BX_ERROR_MEMORY;
    array->storage = &slot->storage;
    bxi_array_broadcast(array, &whole->loop.shape);
    return BX_OK;
}

/* The registers that the first pass must hand on: one value per row, which something later uses. */
static void find_frontier(const bxi_draft *whole, const bxi_loop_stages *stages, bool *frontier) {
    const bxi_program *program = &whole->loop.program;
    for (int i = 0; i < program->length; i++) {
        if (!stages->varies[i] && stages->stage[i] <= 1) continue;
        for (int k = 0; k < bxi_opcode_arity(program->code[i].opcode); k++)
            frontier[program->code[i].operands[k]] = true;
    }
    for (int i = 0; i < whole->out_count; i++)
        if (!bxi_has_axis(program->row_outputs, i)) frontier[program->results[i]] = true;
    for (int i = 0; i < program->length; i++) frontier[i] &= !stages->varies[i] && stages->stage[i] == 1;
}

static bx_status split_first_pass(bxi_schedule *schedule, bxi_draft *whole, bxi_draft *first,
                                  bxi_draft *rest) {
    const bxi_program *program = &whole->loop.program;
    bxi_loop_stages stages;
    bxi_draft_stages(whole, &stages);
    bool frontier[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    find_frontier(whole, &stages, frontier);

    bxi_transplant to_first, to_rest;
    bxi_draft_start(first, whole);
    bxi_draft_start(rest, whole);
    bxi_transplant_init(&to_first, first, whole);
    bxi_transplant_init(&to_rest, rest, whole);
    for (int i = 0; i < program->length; i++) {
        if (!frontier[i]) continue;
        bxi_array handed;
        BXI_TRY(add_row_buffer(schedule, whole, bxi_compute_dtype(program->code[i].dtype), &handed));
        bxi_draft_store(first, bxi_transplant_register(&to_first, i), &handed, true);
        to_rest.copies[i] = (int16_t)bxi_draft_load(rest, &handed);
    }
    for (int i = 0; i < whole->out_count; i++) {
        bool is_ready = bxi_has_axis(program->row_outputs, i) && stages.stage[program->results[i]] <= 1;
        bxi_transplant_output(is_ready ? &to_first : &to_rest, i);
    }
    return BX_OK;
}

/* Takes over the step. */
static bx_status add_passes(bxi_schedule *schedule, bxi_step *step, bxi_draft *drafts) {
    bx_status status = BX_OK;
    while (bxi_loop_of(step) && status == BX_OK && bxi_shape_numel(&bxi_loop_of(step)->shape) > 0) {
        bxi_draft *whole = &drafts[0], *first = &drafts[1], *rest = &drafts[2];
        bxi_draft_from_step(whole, step);
        if (!bxi_draft_rereads(whole) || bxi_draft_keeps_rows_close(whole)) break;
        status = split_first_pass(schedule, whole, first, rest);
        if (status != BX_OK || first->unfit || rest->unfit) break;
        status = bxi_add_step(schedule, bxi_draft_finish(first, step, step->launch.name));
        bxi_step *remainder = bxi_draft_finish(rest, step, step->launch.name);
        bxi_step_free(step);
        step = remainder;
    }
    bx_status added = bxi_add_step(schedule, step);
    return status != BX_OK ? status : added;
}

bx_status bxi_pass_split_loops(bxi_schedule *schedule) {
    bxi_draft *drafts = bxi_scope_alloc(3, sizeof *drafts);
    if (!drafts) return BX_ERROR_MEMORY;
    for (size_t i = 0, count = schedule->step_count; i < count; i++) {
        bxi_step *step = schedule->steps[i];
        schedule->steps[i] = NULL;
        if (step) BXI_TRY(add_passes(schedule, step, drafts));
    }
    return BX_OK;
}
