/*
 * Moves out of each call the work that depends only on captures and on variables that the plan does not
 * assign, such as a weight's cast. It is done again when one of those changes.
 */
#include "compile/schedule/schedule.h"

enum {
    /* Folded values stay in memory, so they must not be much larger than what they are made from. */
    MOST_GROWTH = 4,
    ALWAYS_SMALL_BYTES = 1 << 16,
};

typedef enum dependence {
    ON_NOTHING,
    ON_CAPTURES,
    ON_VARIABLES,
    ON_THE_CALL,
} dependence;

static dependence dependence_at_start(const bxi_schedule *schedule, const bxi_slot *slot) {
    if (slot->kind == BXI_SLOT_VARIABLE)
        return schedule->variables[slot->source].next.storage ? ON_THE_CALL : ON_VARIABLES;
    if (slot->kind == BXI_SLOT_CONSTANT) return ON_CAPTURES;
    return slot->kind == BXI_SLOT_TEMPORARY && !slot->is_assigned ? ON_NOTHING : ON_THE_CALL;
}

/* A variable may also be how a caller passes data, so a layer that reads only variables is not folded. */
static dependence dependence_of(const bxi_step *step, const dependence *of_slots) {
    dependence result = step->flags & BXI_OP_EFFECT ? ON_THE_CALL : ON_NOTHING;
    size_t bytes[2] = {0, 0};
    for (int i = 0; i < bxi_array_count(step); i++) {
        const bxi_slot *slot = bxi_slot_of(&step->arrays[i]);
        if (!slot) continue;
        if (of_slots[slot->index] > result) result = of_slots[slot->index];
        bytes[i >= step->launch.in_count] += slot->storage.bytes;
    }
    if (result == ON_VARIABLES && !bxi_loop_of(step)) return ON_THE_CALL;
    bool grows = bytes[1] > ALWAYS_SMALL_BYTES && bytes[1] / MOST_GROWTH > bytes[0];
    return grows && bytes[0] > 0 ? ON_THE_CALL : result;
}

bx_status bxi_pass_fold_constants(bxi_schedule *schedule) {
    dependence *of_slots = bxi_scope_alloc(schedule->slot_count, sizeof *of_slots);
    if (!of_slots) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < schedule->slot_count; i++)
        of_slots[i] = dependence_at_start(schedule, schedule->slots[i]);

    /* Several steps may fill one buffer, and a later one can hold the earlier ones back. */
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < schedule->step_count; i++) {
            bxi_step *step = schedule->steps[i];
            dependence found = dependence_of(step, of_slots);
            step->is_folded = found != ON_THE_CALL;
            for (int k = 0; k < step->launch.out_count; k++) {
                dependence *of_output = &of_slots[bxi_slot_of(&step->launch.out[k])->index];
                changed |= *of_output != found;
                *of_output = found;
            }
        }
    }
    return BX_OK;
}

bx_status bxi_keep_folded_values(bxi_schedule *schedule) {
    const bxi_lifetime *lifetimes = bxi_find_lifetimes(schedule);
    if (!lifetimes) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < schedule->step_count; i++) {
        const bxi_step *step = schedule->steps[i];
        for (int k = 0; step && !step->is_folded && k < step->launch.in_count; k++) {
            bxi_slot *slot = bxi_slot_of(&step->launch.in[k]);
            if (slot && lifetimes[slot->index].writers > 0 &&
                schedule->steps[lifetimes[slot->index].first_write]->is_folded)
                slot->kind = BXI_SLOT_FOLDED;
        }
    }
    return BX_OK;
}
