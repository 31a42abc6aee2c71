#include "compile/schedule/schedule.h"

#include "base/memory.h"
#include "core/fusion.h"

bxi_slot *bxi_add_slot(bxi_schedule *schedule, bxi_slot_kind kind, bx_device device, size_t bytes) {
    if (bxi_reserve(&schedule->slots, &schedule->slot_capacity, schedule->slot_count + 1, sizeof(bxi_slot *)))
        return NULL;
    bxi_slot *slot = bxi_malloc(sizeof *slot);
    if (!slot) return NULL;
    *slot = (bxi_slot){{.device = device, .bytes = bytes}, kind, schedule->slot_count};
    return schedule->slots[schedule->slot_count++] = slot;
}

bxi_step *bxi_step_create(const bxi_launch *launch, const char *name) {
    size_t in_count = (size_t)launch->in_count, count = in_count + (size_t)launch->out_count;
    size_t fusion_size = launch->fusion ? sizeof *launch->fusion : 0;
    bxi_step *step = bxi_malloc(sizeof *step + count * sizeof(bxi_array) + fusion_size + launch->attrs_size);
    if (!step) return NULL;
    *step = (bxi_step){*launch};
    step->launch.name = name;
    for (size_t i = 0; i < count; i++)
        step->arrays[i] = i < in_count ? launch->in[i] : launch->out[i - in_count];
    step->launch.in = step->arrays;
    step->launch.out = step->arrays + in_count;
    char *after_arrays = (char *)(step->arrays + count);
    if (launch->fusion) step->launch.fusion = memcpy(after_arrays, launch->fusion, fusion_size);
    if (launch->attrs_size)
        step->launch.attrs = memcpy(after_arrays + fusion_size, launch->attrs, launch->attrs_size);
    bxi_retain(launch->payload);
    return step;
}

void bxi_step_free(bxi_step *step) {
    if (step) bxi_release(step->launch.payload);
    free(step);
}

bx_status bxi_add_step(bxi_schedule *schedule, bxi_step *step) {
    if (!step || bxi_reserve(&schedule->steps, &schedule->step_capacity, schedule->step_count + 1,
                             sizeof(bxi_step *))) {
        bxi_step_free(step);
        return BX_ERROR_MEMORY;
    }
    schedule->steps[schedule->step_count++] = step;
    return BX_OK;
}

void bxi_schedule_free(bxi_schedule *schedule) {
    if (!schedule) return;
    for (size_t i = 0; schedule->outputs && i < schedule->graph->output_count; i++)
        bxi_release(schedule->outputs[i]);
    for (size_t i = 0; i < schedule->step_count; i++) bxi_step_free(schedule->steps[i]);
    for (size_t i = 0; i < schedule->slot_count; i++) {
        bxi_release(schedule->slots[i]->memory);
        free(schedule->slots[i]);
    }
    bxi_release(schedule->graph);
    free(schedule->steps);
    free(schedule->slots);
    free(schedule->outputs);
    free(schedule->variables);
    free(schedule->arenas);
    free(schedule);
}

bxi_lifetime *bxi_find_lifetimes(const bxi_schedule *schedule) {
    bxi_lifetime *lifetimes = bxi_scope_alloc(schedule->slot_count, sizeof *lifetimes);
    for (size_t i = 0; lifetimes && i < schedule->slot_count; i++) lifetimes[i].first_write = SIZE_MAX;
    for (size_t i = 0; lifetimes && i < schedule->step_count; i++) {
        const bxi_step *step = schedule->steps[i];
        for (int k = 0; step && k < bxi_array_count(step); k++) {
            if (!step->arrays[k].storage) continue;
            bxi_lifetime *lifetime = &lifetimes[bxi_home_of(bxi_slot_of(&step->arrays[k]))->index];
            if (k < step->launch.in_count) {
                lifetime->is_read = true;
                lifetime->last_read = i;
                continue;
            }
            if (lifetime->writers++ == 0) lifetime->first_write = i;
            lifetime->last_write = i;
        }
    }
    return lifetimes;
}
