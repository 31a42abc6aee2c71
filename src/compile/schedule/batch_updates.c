/*
 * Gathers the loops that update variables by one program, as an optimiser's do, into one launch. An update
 * waits for a later one like it, unless a step between them depends on it or overwrites what it reads. The
 * casts of variables that mixed precision needs move to the start, and are gathered there.
 */
#include "compile/schedule/schedule.h"

enum {
    MOST_GROUPS = 32
};

typedef struct group {
    size_t position; /* of its last member */
    size_t count;
} group;

/* The first step, among those already passed on the way back, to read and to write a slot. */
typedef struct next_use {
    size_t read, write;
} next_use;

static size_t home_index(const bxi_array *array) {
    return bxi_home_of(bxi_slot_of(array))->index;
}

static bool can_be_batched(const bxi_step *step) {
    const bxi_loop *loop = bxi_loop_of(step);
    return loop && !loop->reduced && !step->flags && !step->is_folded &&
           bxi_launch_is_supported(&(bxi_launch){BXI_KERNEL_LOOP_BATCH, step->launch.device});
}

static bool is_update(const bxi_step *step) {
    if (!can_be_batched(step)) return false;
    for (int i = 0; i < step->launch.out_count; i++)
        if (bxi_home_of(bxi_slot_of(&step->launch.out[i]))->kind != BXI_SLOT_VARIABLE) return false;
    return true;
}

static bool narrows_variable(const bxi_step *step) {
    if (!can_be_batched(step) || step->launch.in_count != 1 || step->launch.out_count != 1) return false;
    const bxi_array *in = step->launch.in, *out = step->launch.out;
    return in->storage && bxi_slot_of(in)->kind == BXI_SLOT_VARIABLE &&
           out->storage->bytes < in->storage->bytes && bxi_slot_of(out)->kind == BXI_SLOT_TEMPORARY &&
           !bxi_slot_of(out)->home;
}

/* Gives how many steps it put first. */
static size_t hoist_casts(bxi_schedule *schedule, const bxi_lifetime *lifetimes, bxi_step **others) {
    size_t hoisted = 0, left = 0;
    for (size_t i = 0; i < schedule->step_count; i++) {
        bxi_step *step = schedule->steps[i];
        if (narrows_variable(step) && lifetimes[home_index(step->launch.in)].first_write > i &&
            lifetimes[home_index(step->launch.out)].first_write == i)
            schedule->steps[hoisted++] = step;
        else
            others[left++] = step;
    }
    if (left) memcpy(schedule->steps + hoisted, others, left * sizeof(bxi_step *));
    return hoisted;
}

static bool is_same_work(const bxi_step *a, const bxi_step *b) {
    const bxi_loop *first = bxi_loop_of(a), *second = bxi_loop_of(b);
    const bxi_program *program = &first->program;
    bool same = bx_device_equal(a->launch.device, b->launch.device) &&
                a->launch.in_count == b->launch.in_count && a->launch.out_count == b->launch.out_count &&
                program->length == second->program.length &&
                !memcmp(program, &second->program, bxi_program_size(program));
    for (int i = 0; same && i < program->length; i++) {
        int slot = program->code[i].operands[0];
        if (program->code[i].opcode == BXI_SCALAR)
            same = bxi_is_same_number(first->scalars[slot], second->scalars[slot]);
    }
    return same;
}

static bool can_wait_until(const bxi_step *step, const next_use *uses, size_t position) {
    for (int i = 0; i < bxi_array_count(step); i++) {
        if (!step->arrays[i].storage) continue;
        const next_use *use = &uses[home_index(&step->arrays[i])];
        if (use->write <= position || (i >= step->launch.in_count && use->read <= position)) return false;
    }
    return true;
}

static void note_uses(const bxi_step *step, next_use *uses, size_t position) {
    for (int i = 0; i < bxi_array_count(step); i++) {
        if (!step->arrays[i].storage) continue;
        next_use *use = &uses[home_index(&step->arrays[i])];
        size_t *next = i < step->launch.in_count ? &use->read : &use->write;
        if (position < *next) *next = position;
    }
}

/* Sets each step's new position, and gives the groups. */
static size_t find_groups(const bxi_schedule *schedule, size_t hoisted, next_use *uses, size_t *positions,
                          group *groups) {
    size_t group_count = 0;
    for (size_t i = schedule->step_count; i-- > 0;) {
        const bxi_step *step = schedule->steps[i];
        positions[i] = i;
        if (!step) continue;
        if (i < hoisted || is_update(step)) {
            size_t g = 0;
            while (g < group_count && !(is_same_work(step, schedule->steps[groups[g].position]) &&
                                        can_wait_until(step, uses, groups[g].position)))
                g++;
            if (g == group_count && g < MOST_GROUPS) groups[group_count++] = (group){i};
            if (g < group_count) positions[i] = groups[g].position, groups[g].count++;
        }
        note_uses(step, uses, positions[i]);
    }
    return group_count;
}

static bx_status merge_group(bxi_schedule *schedule, const size_t *positions, group members) {
    bxi_launch launch = schedule->steps[members.position]->launch;
    size_t in_count = (size_t)launch.in_count, out_count = (size_t)launch.out_count;
    bxi_array *in = bxi_scope_alloc(members.count * (in_count + out_count), sizeof *in);
    if (!in) return BX_ERROR_MEMORY;
    bxi_array *out = in + members.count * in_count;
    for (size_t i = 0, taken = 0; i <= members.position; i++) {
        if (positions[i] != members.position) continue;
        memcpy(in + taken * in_count, schedule->steps[i]->launch.in, in_count * sizeof *in);
        memcpy(out + taken++ * out_count, schedule->steps[i]->launch.out, out_count * sizeof *out);
    }
    bxi_loop_batch attrs = {*(const bxi_loop *)launch.attrs, (int64_t)members.count};
    bxi_step *merged = bxi_step_create(
        &(bxi_launch){BXI_KERNEL_LOOP_BATCH, launch.device, &attrs, sizeof attrs, NULL, in, out,
                      (int)(members.count * in_count), (int)(members.count * out_count)},
        bxi_home_of(bxi_slot_of(launch.out))->kind == BXI_SLOT_VARIABLE ? "updates" : "casts");
    if (!merged) return BX_ERROR_MEMORY;
    for (size_t i = 0; i <= members.position; i++) {
        if (positions[i] != members.position) continue;
        bxi_step_free(schedule->steps[i]);
        schedule->steps[i] = i == members.position ? merged : NULL;
    }
    return BX_OK;
}

bx_status bxi_pass_batch_updates(bxi_schedule *schedule) {
    next_use *uses = bxi_scope_alloc(schedule->slot_count, sizeof *uses);
    size_t *positions = bxi_scope_alloc(schedule->step_count, sizeof *positions);
    const bxi_lifetime *lifetimes = bxi_find_lifetimes(schedule);
    bxi_step **others = bxi_scope_alloc(schedule->step_count, sizeof(bxi_step *));
    if (!uses || !positions || !lifetimes || !others) return BX_ERROR_MEMORY;
    size_t hoisted = hoist_casts(schedule, lifetimes, others);
    for (size_t i = 0; i < schedule->slot_count; i++) uses[i] = (next_use){SIZE_MAX, SIZE_MAX};
    group groups[MOST_GROUPS];
    size_t group_count = find_groups(schedule, hoisted, uses, positions, groups);
    for (size_t g = 0; g < group_count; g++)
        if (groups[g].count > 1) BXI_TRY(merge_group(schedule, positions, groups[g]));
    return BX_OK;
}
