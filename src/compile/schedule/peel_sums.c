/*
 * A loop that reduces cannot be the epilogue of a product of bytes, and no part of it can be stored in place
 * of the integer sums. So the part before its reductions becomes a loop of its own, for the product to take.
 * After a float convolution on the CPU that pays too, if the part's result is stored anyway.
 */
#include "compile/schedule/loop_edit.h"
#include "core/backend.h"
#include "core/product.h"

typedef struct peeling {
    bxi_draft whole, head, rest;
    int link;   /* the register that loads the sums */
    int cut;    /* through which all that the loop does with them passes */
    int output; /* that stores the cut, or -1 */
} peeling;

/* The one load of a product's sums, or -1. `holds_sums` is by slot. */
static int find_link(const bxi_draft *loop, const bool *holds_sums) {
    int link = -1;
    for (int i = 0; i < loop->loop.program.length; i++) {
        const bxi_instruction *instruction = &loop->loop.program.code[i];
        if (instruction->opcode != BXI_LOAD ||
            !holds_sums[bxi_slot_of(&loop->arrays[instruction->operands[0]])->index])
            continue;
        if (link >= 0) return -1;
        link = i;
    }
    return link;
}

/* The last register that could be stored as `dtype` in the sums' place, or that register alone if `only` is
 * one. */
static int last_cut_as(peeling *self, bx_dtype dtype, int only) {
    bxi_program program = self->whole.loop.program;
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    program.code[self->link].dtype = (uint8_t)dtype;
    bxi_find_cuts(&program, self->link, bxi_draft_outputs(&self->whole), self->whole.out_count, is_cut);
    for (int i = program.length - 1; i > self->link; i--)
        if (is_cut[i] && (only < 0 || i == only)) return i;
    return -1;
}

/* Where the loop also rounds a result to the dtype that it is stored in, has it store that rounding. */
static void store_roundings(bxi_draft *whole) {
    bxi_program *program = &whole->loop.program;
    for (int i = 0; i < program->length; i++)
        for (int j = 0; program->code[i].opcode == BXI_CAST && j < whole->out_count; j++)
            if (program->results[j] == program->code[i].operands[0] &&
                bxi_draft_outputs(whole)[j].dtype == program->code[i].dtype)
                program->results[j] = (uint8_t)i;
}

/* One that is stored anyway costs no memory. */
static void choose_cut(peeling *self) {
    const bxi_program *program = &self->whole.loop.program;
    self->cut = self->output = -1;
    for (int j = 0; j < self->whole.out_count; j++) {
        if (bxi_has_axis(program->row_outputs, j) ||
            last_cut_as(self, bxi_draft_outputs(&self->whole)[j].dtype, program->results[j]) <= self->cut)
            continue;
        self->cut = program->results[j];
        self->output = j;
    }
    if (self->cut < 0) self->cut = last_cut_as(self, BX_F32, -1);
}

/* Adds the two loops in the step's place. False, having added nothing, if the step stays whole. */
static bool peel(peeling *self, bxi_schedule *schedule, const bxi_step *step, const bool *holds_sums) {
    bxi_draft *whole = &self->whole;
    bxi_draft_from_step(whole, step);
    if ((self->link = find_link(whole, holds_sums)) < 0) return false;
    store_roundings(whole);
    choose_cut(self);
    bxi_array home = whole->arrays[whole->loop.program.code[self->link].operands[0]];
    if (self->cut < 0 || !bxi_array_is_dense(&home) || (self->output < 0 && home.dtype != BX_I32))
        return false;
    if (self->output >= 0) {
        home = bxi_draft_outputs(whole)[self->output];
    } else {
        home = bxi_array_dense_like(BX_F32, &home.shape, &home);
        bxi_slot *slot = bxi_add_slot(schedule, BXI_SLOT_TEMPORARY, home.device, bxi_array_bytes(&home));
        if (!slot) return false;
        home.storage = &slot->storage;
    }

    bxi_transplant copy;
    bxi_draft_start(&self->head, whole);
    self->head.loop.reduced = 0;
    bxi_transplant_init(&copy, &self->head, whole);
    bxi_draft_store(&self->head, bxi_transplant_register(&copy, self->cut), &home, false);
    bxi_draft_start(&self->rest, whole);
    bxi_transplant_init(&copy, &self->rest, whole);
    copy.copies[self->cut] = (int16_t)bxi_draft_load(&self->rest, &home);
    for (int j = 0; j < whole->out_count; j++)
        if (j != self->output) bxi_transplant_output(&copy, j);
    if (self->head.unfit || self->rest.unfit || self->rest.out_count == 0) return false;
    if (bxi_add_step(schedule, bxi_draft_finish(&self->head, step, step->launch.name)) == BX_OK)
        bxi_add_step(schedule, bxi_draft_finish(&self->rest, step, step->launch.name));
    return true;
}

static bool gains_from_peeling(const bxi_step *step) {
    if (!step || !bxi_kernel_takes_fusion(step->launch.kernel)) return false;
    return step->launch.out->dtype == BX_I32 ||
           (step->launch.kernel == BXI_KERNEL_CONV && bxi_backend_of(step->launch.device)->is_host);
}

bx_status bxi_pass_peel_sums(bxi_schedule *schedule) {
    size_t count = schedule->step_count;
    peeling *self = bxi_scope_alloc(1, sizeof *self);
    /* Each step may add a slot. */
    bool *holds_sums = bxi_scope_alloc(schedule->slot_count + count, sizeof *holds_sums), has_any = false;
    if (!self || !holds_sums) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        if (gains_from_peeling(schedule->steps[i]))
            has_any = holds_sums[bxi_slot_of(schedule->steps[i]->launch.out)->index] = true;
    for (size_t i = 0; has_any && i < count && !bxi_failed(); i++) {
        bxi_step *step = schedule->steps[i];
        schedule->steps[i] = NULL;
        const bxi_loop *loop = bxi_loop_of(step);
        if (loop && loop->reduced && !step->flags && peel(self, schedule, step, holds_sums))
            bxi_step_free(step);
        else if (step)
            bxi_add_step(schedule, step);
    }
    return bx_scope_status();
}
