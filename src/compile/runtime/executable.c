#include "compile/runtime/executable.h"

#include "base/memory.h"
#include "compile/runtime/sharing.h"
#include "core/backend.h"
#include "core/execute.h"

/* ---- Creation ---- */

static bx_status list_steps(bxi_executable *self, bool folded, bxi_step_list *list) {
    const bxi_schedule *schedule = self->schedule;
    size_t *entries = bxi_scope_alloc(schedule->slot_count, sizeof *entries); /* counting from one */
    list->steps = bxi_calloc(schedule->step_count, sizeof(bxi_step *));
    list->slots = bxi_calloc(schedule->slot_count, sizeof(bxi_slot *));
    list->written = bxi_calloc(schedule->slot_count, sizeof *list->written);
    if (!entries || !list->steps || !list->slots || !list->written) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < schedule->step_count; i++) {
        const bxi_step *step = schedule->steps[i];
        if (!step || step->is_folded != folded) continue;
        list->steps[list->step_count++] = step;
        if (bxi_array_count(step) > self->most_arrays) self->most_arrays = bxi_array_count(step);
        for (int k = 0; k < bxi_array_count(step); k++) {
            const bxi_slot *slot =
                step->arrays[k].storage ? bxi_home_of(bxi_slot_of(&step->arrays[k])) : NULL;
            if (!slot || slot->kind == BXI_SLOT_TEMPORARY) continue;
            if (!entries[slot->index]) {
                list->slots[list->slot_count++] = slot;
                entries[slot->index] = list->slot_count;
            }
            list->written[entries[slot->index] - 1] |= k >= step->launch.in_count;
        }
    }
    return BX_OK;
}

bxi_executable *bxi_executable_create(bxi_schedule *schedule) {
    bxi_executable *self = schedule ? bxi_calloc(1, sizeof *self) : NULL;
    if (!self) {
        bxi_schedule_free(schedule);
        return NULL;
    }
    self->schedule = schedule;
    self->serial = bxi_new_id();
    pthread_rwlock_init(&self->lock, NULL);
    if (!list_steps(self, true, &self->folded) && !list_steps(self, false, &self->body) &&
        (self->versions = bxi_calloc(self->folded.slot_count, sizeof *self->versions)) &&
        (self->origins = bxi_calloc(schedule->slot_count, sizeof *self->origins)) &&
        (self->is_shared = bxi_calloc(schedule->slot_count, sizeof *self->is_shared)))
        return self;
    bxi_executable_free(self);
    return NULL;
}

static void free_list(bxi_step_list *list) {
    free(list->steps);
    free(list->slots);
    free(list->written);
}

void bxi_executable_free(bxi_executable *executable) {
    if (!executable) return;
    free_list(&executable->folded);
    free_list(&executable->body);
    free(executable->versions);
    free(executable->origins);
    free(executable->is_shared);
    pthread_rwlock_destroy(&executable->lock);
    bxi_schedule_free(executable->schedule);
    free(executable);
}

bxi_workspace *bxi_workspace_create(size_t most_plans) {
    bxi_workspace *workspace = bxi_calloc(1, sizeof *workspace);
    if (workspace) workspace->captures = (bxi_cache)BXI_CACHE_INIT(most_plans);
    return workspace;
}

void bxi_workspace_free(bxi_workspace *workspace) {
    bxi_cache_clear(&workspace->captures);
    for (size_t i = 0; i < workspace->arena_count; i++) bxi_release(workspace->arenas[i]);
    free(workspace->arenas);
    free(workspace);
}

/* ---- Binding ---- */

static bx_status bind_arena(bxi_workspace *workspace, const bxi_arena *wanted, bxi_storage **bound) {
    for (size_t i = 0; i < workspace->arena_count; i++) {
        bxi_storage *held = workspace->arenas[i];
        if (!bx_device_equal(held->device, wanted->device)) continue;
        *bound = held;
        if (held->bytes >= wanted->bytes) return BX_OK;
        bxi_cache_clear(&workspace->captures);
        bxi_release(held);
        workspace->arenas[i] = workspace->arenas[--workspace->arena_count];
    }
    BXI_TRY(bxi_reserve(&workspace->arenas, &workspace->arena_capacity, workspace->arena_count + 1,
                        sizeof(bxi_storage *)));
    *bound = bxi_storage_create(wanted->device, wanted->bytes);
    if (!*bound) return BX_ERROR_MEMORY;
    workspace->arenas[workspace->arena_count++] = *bound;
    return BX_OK;
}

static bxi_binding binding_of(const bxi_array *array) {
    return (bxi_binding){bxi_retain(array->storage), array->offset * (int64_t)bx_dtype_size(array->dtype)};
}

static bx_status bind_variable(bxi_variable *variable, bool writing, bxi_binding *binding) {
    pthread_mutex_lock(&variable->lock);
    bool needs_memory = writing || variable->value->kind != BXI_VALUE_STORED;
    bx_status status = needs_memory ? bxi_variable_make_writable(variable) : BX_OK;
    *binding = binding_of(&variable->value->array);
    pthread_mutex_unlock(&variable->lock);
    return status;
}

static bxi_variable *variable_of(const bxi_run *run, const bxi_slot *slot) {
    return run->executable->schedule->graph->variables[slot->source].variable;
}

static bx_status bind_slot(const bxi_run *run, const bxi_slot *slot, bool writing) {
    bxi_binding *binding = &run->bindings[slot->index];
    if (binding->storage) return BX_OK;
    if (slot->kind == BXI_SLOT_VARIABLE) return bind_variable(variable_of(run, slot), writing, binding);
    binding->storage = slot->memory ? bxi_retain(slot->memory)
                                    : bxi_storage_create(slot->storage.device, slot->storage.bytes);
    return binding->storage ? BX_OK : BX_ERROR_MEMORY;
}

static bx_status bind_list(const bxi_run *run, const bxi_step_list *list) {
    for (size_t i = 0; i < list->slot_count; i++) BXI_TRY(bind_slot(run, list->slots[i], list->written[i]));
    return BX_OK;
}

/* An input's slot has its index. One that is a variable or a C number was traced as that, and is not used. */
static bx_status bind_inputs(const bxi_run *run, bx_list inputs) {
    for (size_t i = 0; i < inputs.count; i++)
        if (inputs.items[i]->array->storage) run->bindings[i] = binding_of(inputs.items[i]->array);
    const bxi_schedule *schedule = run->executable->schedule;
    for (size_t i = 0; i < schedule->arena_count; i++)
        BXI_TRY(bind_arena(run->workspace, &schedule->arenas[i], &run->arenas[i]));
    return BX_OK;
}

bxi_array bxi_bind_array(const bxi_run *run, const bxi_array *array) {
    bxi_array bound = *array;
    if (!array->storage) return bound;
    const bxi_slot *slot = bxi_home_of(bxi_slot_of(array));
    bxi_binding binding = slot->kind == BXI_SLOT_TEMPORARY
                              ? (bxi_binding){run->arenas[slot->source], (int64_t)slot->offset}
                              : run->bindings[slot->index];
    bound.storage = binding.storage;
    bound.offset += binding.offset / (int64_t)bx_dtype_size(array->dtype);
    return bound;
}

/* ---- Launching ---- */

static bxi_launch bind_step(const bxi_run *run, const bxi_step *step, bxi_array *arrays) {
    bxi_launch launch = step->launch;
    for (int i = 0; i < bxi_array_count(step); i++) arrays[i] = bxi_bind_array(run, &step->arrays[i]);
    launch.in = arrays;
    launch.out = arrays + launch.in_count;
    return launch;
}

static bool writes_a_variable(const bxi_step *step) {
    for (int i = step->launch.in_count; i < bxi_array_count(step); i++) {
        const bxi_array *array = &step->arrays[i];
        if (array->storage && bxi_home_of(bxi_slot_of(array))->kind == BXI_SLOT_VARIABLE) return true;
    }
    return false;
}

bx_status bxi_launch_steps(const bxi_run *run, const bxi_step *const *steps, size_t count) {
    bxi_array *arrays = bxi_scope_alloc((size_t)run->executable->most_arrays, sizeof *arrays);
    if (!arrays) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        bxi_launch launch = bind_step(run, steps[i], arrays);
        if (!*run->has_assigned) *run->has_assigned = writes_a_variable(steps[i]);
        BXI_TRY(bxi_launch_kernel(&launch));
        /* A later step must not find something cached from what this one has overwritten. */
        for (int k = 0; k < launch.out_count; k++)
            if (launch.out[k].storage->long_lived) bxi_storage_touch(launch.out[k].storage);
    }
    return BX_OK;
}

bx_status bxi_prepare_steps(const bxi_run *run, const bxi_step *const *steps, size_t count) {
    bx_scope scope = bx_scope_begin();
    bxi_launch *launches = bxi_scope_alloc(count, sizeof *launches);
    for (size_t start = 0, end = 0; launches && start < count && !bxi_failed(); start = end) {
        bx_device device = steps[start]->launch.device;
        const bxi_backend *backend = bxi_backend_of(device);
        for (; end < count && bx_device_equal(steps[end]->launch.device, device); end++) {
            bxi_array *arrays = backend->prepare
                                    ? bxi_scope_alloc((size_t)bxi_array_count(steps[end]), sizeof *arrays)
                                    : NULL;
            if (arrays) launches[end] = bind_step(run, steps[end], arrays);
        }
        if (backend->prepare && !bxi_failed()) backend->prepare(launches + start, end - start);
    }
    return bxi_scope_finish(scope);
}

/* ---- Folded values ---- */

static uint64_t version_of(const bxi_run *run, const bxi_slot *slot) {
    if (slot->kind == BXI_SLOT_VARIABLE) return bxi_variable_stamp(variable_of(run, slot));
    return slot->kind == BXI_SLOT_CONSTANT ? slot->memory->version : 0;
}

static bool is_fresh(const bxi_run *run) {
    const bxi_executable *self = run->executable;
    bool fresh = self->is_fresh;
    for (size_t i = 0; fresh && i < self->folded.slot_count; i++)
        fresh = self->versions[i] == version_of(run, self->folded.slots[i]);
    return fresh;
}

static bx_status refresh(const bxi_run *run, bxi_executable *donor) {
    bxi_executable *self = run->executable;
    const bxi_step_list *folded = &self->folded;
    bool is_first = !self->is_fresh;
    self->is_fresh = false;
    for (size_t i = 0; i < folded->slot_count; i++) self->versions[i] = version_of(run, folded->slots[i]);
    size_t count = 0;
    const bxi_step **steps = bxi_scope_alloc(folded->step_count, sizeof(bxi_step *));
    if (!steps) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_share_folded_values(self, donor, steps, &count));
    BXI_TRY(bind_list(run, folded));
    if (is_first) BXI_TRY(bxi_prepare_steps(run, steps, count));
    BXI_TRY(bxi_launch_steps(run, steps, count));
    self->is_fresh = true;
    return BX_OK;
}

/* Returns holding the lock, one way or the other. */
static bx_status lock_folded_values(const bxi_run *run, bxi_executable *donor) {
    pthread_rwlock_rdlock(&run->executable->lock);
    if (is_fresh(run)) return BX_OK;
    pthread_rwlock_unlock(&run->executable->lock);
    pthread_rwlock_wrlock(&run->executable->lock);
    return is_fresh(run) ? BX_OK : refresh(run, donor);
}

/* ---- A call ---- */

/* A plan writes variables in place, as soon as their new values are known. */
static bxi_error stopped_half_way = {
    .status = BX_ERROR_MEMORY,
    .message = "the compiled call stopped half way, so the variables that it assigns may have changed"};

static bx_status make_outputs(const bxi_run *run, bx_tensor **outputs) {
    const bxi_schedule *schedule = run->executable->schedule;
    for (size_t i = 0; i < schedule->graph->output_count; i++) {
        const bxi_value *value = schedule->outputs[i];
        if (!bxi_is_slot(value->array.storage)) {
            outputs[i] = bxi_tensor_adopt(bxi_value_clone(value));
            continue;
        }
        BXI_TRY(bind_slot(run, bxi_slot_of(&value->array), true));
        bxi_array array = bxi_bind_array(run, &value->array);
        outputs[i] = bxi_tensor_stored(&array);
    }
    return bx_scope_status();
}

static void note_assignments(const bxi_run *run) {
    const bxi_step_list *body = &run->executable->body;
    for (size_t i = 0; i < body->slot_count; i++) {
        if (!body->written[i] || body->slots[i]->kind != BXI_SLOT_VARIABLE) continue;
        bxi_storage_touch(run->bindings[body->slots[i]->index].storage);
        variable_of(run, body->slots[i])->version++;
    }
}

bx_status bxi_executable_run(bxi_executable *executable, bxi_executable *donor, bxi_workspace *workspace,
                             bx_list inputs, bx_tensor **outputs) {
    const bxi_schedule *schedule = executable->schedule;
    bool has_assigned = false;
    bxi_run run = {executable, workspace, bxi_scope_alloc(schedule->arena_count, sizeof(bxi_storage *)),
                   bxi_scope_alloc(schedule->slot_count, sizeof(bxi_binding)), &has_assigned};
    if (!run.arenas || !run.bindings) return BX_ERROR_MEMORY;
    if (bind_inputs(&run, inputs) == BX_OK) {
        if (!lock_folded_values(&run, donor) && !bind_list(&run, &executable->body) &&
            !make_outputs(&run, outputs)) {
            bxi_run_body(&run);
            note_assignments(&run);
            if (has_assigned) bxi_amend_error(&stopped_half_way);
        }
        pthread_rwlock_unlock(&executable->lock);
    }
    for (size_t i = 0; i < schedule->slot_count; i++)
        if (run.bindings[i].storage) bxi_release(run.bindings[i].storage);
    return bx_scope_status();
}
