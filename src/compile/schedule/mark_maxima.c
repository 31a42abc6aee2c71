/*
 * The gradient of max pooling reads the pooling's input only to find the maxima again. If nothing else needs
 * that input for so long, the maxima are marked as soon as its other readers are done, and only the marks are
 * kept.
 */
#include "compile/schedule/schedule.h"

enum {
    DY,
    X,
};

static bool uses(const bxi_step *step, const bxi_storage *storage) {
    for (int i = 0; step && i < bxi_array_count(step); i++)
        if (step->arrays[i].storage == storage) return true;
    return false;
}

/* The place after the last step, other than the one at `position`, that uses that step's x. */
static size_t end_of_other_uses(const bxi_schedule *schedule, size_t position) {
    const bxi_storage *x = schedule->steps[position]->arrays[X].storage;
    size_t end = schedule->step_count;
    while (end > 0 && (end - 1 == position || !uses(schedule->steps[end - 1], x))) end--;
    return end;
}

static bx_status mark_at(bxi_schedule *schedule, bxi_step *gradient, size_t position) {
    const bxi_array *dy = &gradient->arrays[DY];
    bxi_array marks =
        bxi_array_dense(BX_U8, dy->device, &dy->shape, bxi_array_nearest_layout(gradient->launch.out));
    bxi_slot *slot = bxi_add_slot(schedule, BXI_SLOT_TEMPORARY, marks.device, bxi_array_bytes(&marks));
    if (!slot) return BX_ERROR_MEMORY;
    marks.storage = &slot->storage;

    bxi_launch marking = gradient->launch;
    marking.kernel = BXI_KERNEL_MAX_POOL_INDEX;
    marking.in = &gradient->arrays[X];
    marking.in_count = 1;
    marking.out = &marks;
    bxi_step *step = bxi_step_create(&marking, "max_pool_marks");
    BXI_TRY(bxi_add_step(schedule, step));
    bxi_step **place = schedule->steps + position;
    memmove(place + 1, place, (schedule->step_count - 1 - position) * sizeof(bxi_step *));
    *place = step;

    gradient->launch.kernel = BXI_KERNEL_MAX_POOL_GRAD;
    gradient->arrays[X] = marks;
    return BX_OK;
}

bx_status bxi_pass_mark_maxima(bxi_schedule *schedule) {
    for (size_t i = 0; i < schedule->step_count; i++) {
        bxi_step *step = schedule->steps[i];
        if (!step || step->launch.kernel != BXI_KERNEL_MAX_POOL_BACK || step->is_folded) continue;
        const bxi_array *x = &step->arrays[X];
        if (!x->storage || bxi_slot_of(x)->kind != BXI_SLOT_TEMPORARY) continue;
        size_t end = end_of_other_uses(schedule, i);
        if (end < i) BXI_TRY(mark_at(schedule, step, end));
    }
    return BX_OK;
}
