/* Lets results overwrite what they replace: a variable's old value, or a temporary that is read for the last
 * time. */
#include "compile/schedule/loop_edit.h"
#include "core/backend.h"
#include "core/fusion.h"

/* An epilogue stores what it has for each row after all else, as a batch norm's running statistics are. */
static bool is_stored_last(const bxi_step *step, const bxi_array *output, int input) {
    const bxi_fusion *fusion = step->launch.fusion;
    return fusion && input >= step->launch.in_count - fusion->epilogue.in_count &&
           bxi_has_axis(fusion->epilogue.loop.program.row_outputs, (int)(output - step->launch.out));
}

/* Whether a step's output may share memory with a slot that the step itself may be reading. */
static bool may_overwrite(const bxi_step *step, const bxi_array *output, const bxi_slot *old) {
    for (int i = 0; i < step->launch.in_count; i++) {
        const bxi_array *input = &step->launch.in[i];
        if (!input->storage || bxi_home_of(bxi_slot_of(input)) != old) continue;
        if (!bxi_is_same_view(input, output)) return false;
        if (step->launch.kernel == BXI_KERNEL_PUT && i == BXI_SCATTER_BASE) continue;
        if (bxi_loop_of(step) ? bxi_loop_reads_after_storing(step, (int)(output - step->launch.out))
                              : !is_stored_last(step, output, i))
            return false;
    }
    return true;
}

/* Only a pointwise epilogue is sure to read each point before it writes that point. */
static bool epilogue_may_overwrite(const bxi_step *step, const bxi_array *output, const bxi_slot *old) {
    const bxi_fusion *fusion = step->launch.fusion;
    if (!fusion || !bxi_backend_of(step->launch.device)->traits.fuses_in_place ||
        fusion->epilogue.loop.reduced)
        return false;
    for (int i = 0; i < step->launch.in_count; i++) {
        const bxi_array *input = &step->launch.in[i];
        if (!input->storage || bxi_home_of(bxi_slot_of(input)) != old) continue;
        if (i < step->launch.in_count - fusion->epilogue.in_count || !bxi_is_same_view(input, output))
            return false;
    }
    return true;
}

static const bxi_array *output_for(const bxi_step *step, const bxi_slot *slot) {
    for (int i = 0; i < step->launch.out_count; i++)
        if (bxi_slot_of(&step->launch.out[i]) == slot) return &step->launch.out[i];
    return NULL;
}

/* An assignment's copy is not needed if the next value can be computed where the variable is. */
static void assign_in_place(bxi_schedule *schedule, const bxi_lifetime *lifetimes, size_t position) {
    bxi_step *copy = schedule->steps[position];
    bxi_slot *next = bxi_slot_of(copy->launch.in), *variable = bxi_slot_of(copy->launch.out);
    const bxi_lifetime *of_next = &lifetimes[next->index], *of_old = &lifetimes[variable->index];
    if (next->kind != BXI_SLOT_TEMPORARY || next->home || of_next->writers == 0) return;
    const bxi_step *writer = schedule->steps[of_next->first_write];
    if (of_old->is_read && of_old->last_read > of_next->first_write) return;
    if (!may_overwrite(writer, output_for(writer, next), variable)) return;
    next->home = variable;
    bxi_step_free(copy);
    schedule->steps[position] = NULL;
}

static void reuse_dying_inputs(const bxi_step *step, size_t position, bxi_lifetime *lifetimes) {
    for (int i = 0; i < step->launch.out_count; i++) {
        const bxi_array *output = &step->launch.out[i];
        bxi_slot *fresh = bxi_slot_of(output);
        for (int k = 0; k < step->launch.in_count; k++) {
            if (fresh->kind != BXI_SLOT_TEMPORARY || fresh->home || lifetimes[fresh->index].writers != 1)
                break;
            bxi_slot *old = step->launch.in[k].storage ? bxi_home_of(bxi_slot_of(&step->launch.in[k])) : NULL;
            if (!old || old->kind != BXI_SLOT_TEMPORARY || lifetimes[old->index].last_read != position ||
                old->storage.bytes != fresh->storage.bytes ||
                !(may_overwrite(step, output, old) || epilogue_may_overwrite(step, output, old)))
                continue;
            fresh->home = old;
            lifetimes[old->index].last_read = lifetimes[fresh->index].last_read;
        }
    }
}

bx_status bxi_pass_in_place(bxi_schedule *schedule) {
    bxi_lifetime *lifetimes = bxi_find_lifetimes(schedule);
    if (!lifetimes) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < schedule->step_count; i++) {
        const bxi_step *step = schedule->steps[i];
        if (step && bxi_slot_of(step->launch.out)->kind == BXI_SLOT_VARIABLE)
            assign_in_place(schedule, lifetimes, i);
    }
    for (size_t i = 0; i < schedule->step_count; i++) {
        const bxi_step *step = schedule->steps[i];
        if (step && !step->is_folded) reuse_dying_inputs(step, i, lifetimes);
    }
    return BX_OK;
}
