/*
 * Running a body as CUDA graphs. A graph binds addresses, so one is kept for each recent set of them; a
 * steady loop gets the same few from the allocator. If they keep changing, small inputs and outputs go
 * through copies that stay put. If large ones keep changing too, the steps are launched one by one, which
 * large buffers can afford.
 *
 * NCCL needs ranks to capture together, though their addresses change at different times. So a body with
 * collectives stages everything that it can, keeps one graph, and asks the other ranks before each replay.
 */
#include "base/memory.h"
#include "compile/runtime/executable.h"
#include "core/backend.h"

enum {
    MOST_GRAPHS = 8,
    CAPTURES_BEFORE_STAGING = 4,
    REPLAYS_THAT_EARN_A_CAPTURE = 16,
    MOST_STAGED_BYTES = 1 << 22,
};

/* A run of steps that is one graph or, with no graph, launched as it is. */
typedef struct segment {
    size_t start, end;
    bxi_object *graph;
    bool assigns; /* the graph writes a variable */
} segment;

typedef struct recording {
    bxi_object object;
    int64_t number; /* that the ranks know it by */
    size_t count;
    segment segments[];
} recording;

/* What one workspace knows of one executable. */
typedef struct history {
    bxi_object object;
    bxi_cache recordings;         /* by addresses */
    const bxi_launch *collective; /* the first that a graph would hold, or NULL */
    uint64_t captures, replays;
    size_t slot_count;
    bxi_storage *staged[]; /* by entry of the body's slots */
} history;

static void destroy_recording(void *object) {
    recording *self = object;
    for (size_t i = 0; i < self->count; i++) bxi_release(self->segments[i].graph);
    free(self);
}

static void destroy_history(void *object) {
    history *self = object;
    bxi_cache_clear(&self->recordings);
    for (size_t i = 0; i < self->slot_count; i++) bxi_release(self->staged[i]);
    free(self);
}

static bool is_capturable(const bxi_step *step) {
    return bxi_backend_of(step->launch.device)->capture_begin && !(step->flags & BXI_OP_ON_HOST);
}

static const bxi_launch *find_collective(const bxi_step_list *body) {
    for (size_t i = 0; i < body->step_count; i++) {
        const bxi_launch *launch = &body->steps[i]->launch;
        if (launch->kernel == BXI_KERNEL_CALLBACK && is_capturable(body->steps[i]) &&
            ((const bxi_callback_attrs *)launch->attrs)->agree_on_graph)
            return launch;
    }
    return NULL;
}

static history *history_of(const bxi_run *run) {
    const bxi_executable *executable = run->executable;
    history *self = bxi_cache_get(&run->workspace->captures, &executable->serial, sizeof executable->serial);
    if (self) return self;
    self = bxi_calloc(1, sizeof *self + executable->body.slot_count * sizeof(bxi_storage *));
    if (!self) return NULL;
    bxi_object_init(&self->object, destroy_history);
    self->recordings = (bxi_cache)BXI_CACHE_INIT(MOST_GRAPHS);
    self->collective = find_collective(&executable->body);
    self->slot_count = executable->body.slot_count;
    bxi_cache_put(&run->workspace->captures, &executable->serial, sizeof executable->serial, self);
    return self;
}

/* ---- Capture and replay ---- */

static size_t end_of_segment(const bxi_step_list *body, size_t start) {
    const bxi_step *first = body->steps[start];
    size_t end = start + 1;
    while (end < body->step_count && is_capturable(body->steps[end]) == is_capturable(first) &&
           bx_device_equal(body->steps[end]->launch.device, first->launch.device))
        end++;
    return end;
}

static bx_status capture_segment(const bxi_run *run, segment *part) {
    const bxi_step *const *steps = run->executable->body.steps + part->start;
    if (!is_capturable(steps[0])) return BX_OK;
    bx_device device = steps[0]->launch.device;
    const bxi_backend *backend = bxi_backend_of(device);
    BXI_TRY(bxi_prepare_steps(run, steps, part->end - part->start));
    BXI_TRY(backend->capture_begin(device.index));
    bxi_run recorded = *run;
    recorded.has_assigned = &part->assigns;
    return backend->capture_end(device.index, bxi_launch_steps(&recorded, steps, part->end - part->start),
                                &part->graph);
}

static recording *capture(const bxi_run *run) {
    const bxi_step_list *body = &run->executable->body;
    size_t count = 0;
    for (size_t start = 0; start < body->step_count; start = end_of_segment(body, start)) count++;
    recording *self = bxi_calloc(1, sizeof *self + count * sizeof(segment));
    if (!self) return NULL;
    bxi_object_init(&self->object, destroy_recording);
    for (size_t start = 0; start < body->step_count; start = self->segments[self->count++].end) {
        self->segments[self->count] = (segment){start, end_of_segment(body, start)};
        if (capture_segment(run, &self->segments[self->count]) == BX_OK) continue;
        bxi_release(self);
        return NULL;
    }
    return self;
}

static bx_status acquire_on(bx_device device, bxi_storage *storage, bool writing) {
    if (!storage->bytes || !bx_device_equal(storage->device, device)) return BX_OK;
    return bxi_backend_of(device)->acquire(storage, writing);
}

static bx_status replay_segment(const bxi_run *run, const segment *part) {
    const bxi_step_list *body = &run->executable->body;
    if (!part->graph) return bxi_launch_steps(run, body->steps + part->start, part->end - part->start);
    bx_device device = body->steps[part->start]->launch.device;
    for (size_t i = 0; i < run->executable->schedule->arena_count; i++)
        BXI_TRY(acquire_on(device, run->arenas[i], true));
    for (size_t i = 0; i < body->slot_count; i++)
        BXI_TRY(acquire_on(device, run->bindings[body->slots[i]->index].storage, body->written[i]));
    bxi_count_launch();
    *run->has_assigned |= part->assigns;
    return bxi_backend_of(device)->replay(part->graph);
}

/* Forgets every recording unless all the ranks have `*found`. */
static bx_status agree_with_ranks(history *self, recording **found, int64_t *number) {
    *number = *found ? (*found)->number : 0;
    bx_status status =
        ((const bxi_callback_attrs *)self->collective->attrs)->agree_on_graph(self->collective, number);
    if (status == BX_OK && *found && (*found)->number == *number) return BX_OK;
    bxi_release(*found);
    *found = NULL;
    bxi_cache_clear(&self->recordings);
    return status;
}

static bx_status run_bound(const bxi_run *run, history *self) {
    const bxi_step_list *body = &run->executable->body;
    uintptr_t *addresses = bxi_scope_alloc(body->slot_count, sizeof *addresses);
    if (!addresses) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < body->slot_count; i++) {
        const bxi_binding *binding = &run->bindings[body->slots[i]->index];
        if (binding->storage->device.kind != BX_DEVICE_CPU)
            addresses[i] = (uintptr_t)binding->storage->data + (uintptr_t)binding->offset;
    }
    recording *found = bxi_cache_get(&self->recordings, addresses, body->slot_count * sizeof *addresses);
    self->replays++;
    int64_t number = 0;
    if (self->collective) BXI_TRY(agree_with_ranks(self, &found, &number));
    if (!found) {
        if (!self->collective && self->captures >= CAPTURES_BEFORE_STAGING + MOST_GRAPHS +
                                                       self->replays / REPLAYS_THAT_EARN_A_CAPTURE)
            return bxi_launch_steps(run, body->steps, body->step_count);
        if (!(found = capture(run))) return bx_scope_status();
        found->number = number;
        self->captures++;
        bxi_cache_put(&self->recordings, addresses, body->slot_count * sizeof *addresses, found);
    }
    bx_status status = BX_OK;
    for (size_t i = 0; i < found->count && status == BX_OK; i++)
        status = replay_segment(run, &found->segments[i]);
    bxi_release(found);
    return status;
}

/* ---- Staging ---- */

static bool may_stage(const bxi_run *run, const history *self, const bxi_slot *slot) {
    if (slot->storage.device.kind == BX_DEVICE_CPU ||
        (slot->storage.bytes > MOST_STAGED_BYTES && !self->collective))
        return false;
    const bxi_graph *graph = run->executable->schedule->graph;
    return slot->kind == BXI_SLOT_OUTPUT ||
           (slot->kind == BXI_SLOT_INPUT && bxi_array_is_dense(&graph->values[slot->source].array));
}

static bx_status copy_bytes(bxi_binding to, bxi_binding from, const bxi_slot *slot) {
    bxi_array target = {
        BX_U8, slot->storage.device, BX_SHAPE((int64_t)slot->storage.bytes), {1}, to.offset, to.storage};
    bxi_array source = target;
    source.offset = from.offset;
    source.storage = from.storage;
    return bxi_array_copy(&target, &source);
}

static bx_status run_staged(bxi_run *run, history *self) {
    const bxi_step_list *body = &run->executable->body;
    bxi_run staged = *run;
    staged.bindings = bxi_scope_alloc(run->executable->schedule->slot_count, sizeof(bxi_binding));
    if (!staged.bindings) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < body->slot_count; i++) {
        const bxi_slot *slot = body->slots[i];
        staged.bindings[slot->index] = run->bindings[slot->index];
        if (!may_stage(run, self, slot)) continue;
        if (!self->staged[i] &&
            !(self->staged[i] = bxi_storage_create(slot->storage.device, slot->storage.bytes)))
            return BX_ERROR_MEMORY;
        staged.bindings[slot->index] = (bxi_binding){self->staged[i]};
        if (!body->written[i])
            BXI_TRY(copy_bytes(staged.bindings[slot->index], run->bindings[slot->index], slot));
    }
    BXI_TRY(run_bound(&staged, self));
    for (size_t i = 0; i < body->slot_count; i++)
        if (self->staged[i] && body->written[i])
            BXI_TRY(copy_bytes(run->bindings[body->slots[i]->index], (bxi_binding){self->staged[i]},
                               body->slots[i]));
    return BX_OK;
}

bx_status bxi_run_body(bxi_run *run) {
    const bxi_step_list *body = &run->executable->body;
    bool uses_graphs = false;
    for (size_t i = 0; i < body->step_count && !uses_graphs; i++) uses_graphs = is_capturable(body->steps[i]);
    if (!uses_graphs || bxi_watcher) return bxi_launch_steps(run, body->steps, body->step_count);

    history *self = history_of(run);
    if (!self) return BX_ERROR_MEMORY;
    bx_status status = self->collective || self->captures > CAPTURES_BEFORE_STAGING ? run_staged(run, self)
                                                                                    : run_bound(run, self);
    bxi_release(self);
    return status;
}
