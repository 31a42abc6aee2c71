/* Lowering: a graph is replayed as eager code would run it, but its allocations and launches are only noted.
 */
#include "base/map.h"
#include "base/memory.h"
#include "compile/schedule/schedule.h"
#include "core/backend.h"
#include "core/execute.h"

typedef struct lowering {
    bxi_sink sink;
    bxi_schedule *schedule;
    bxi_map constants; /* from a captured storage's address to its slot */
} lowering;

static bxi_storage *note_allocation(bxi_sink *sink, bx_device device, size_t bytes) {
    bxi_slot *slot = bxi_add_slot(((lowering *)sink)->schedule, BXI_SLOT_TEMPORARY, device, bytes);
    return slot ? &slot->storage : NULL;
}

/* Real memory, which a capture or an op's own table has, is given a slot too. */
static bx_status adopt_constant(lowering *self, bxi_array *array) {
    bxi_storage *memory = array->storage;
    if (!memory || bxi_is_slot(memory)) return BX_OK;
    size_t index = self->schedule->slot_count;
    if (!bxi_map_get(&self->constants, (uintptr_t)memory, &index)) {
        bxi_slot *slot = bxi_add_slot(self->schedule, BXI_SLOT_CONSTANT, memory->device, memory->bytes);
        if (!slot) return BX_ERROR_MEMORY;
        slot->memory = bxi_retain(memory);
        BXI_TRY(bxi_map_put(&self->constants, (uintptr_t)memory, index));
    }
    array->storage = &self->schedule->slots[index]->storage;
    return BX_OK;
}

static bx_status note_launch(bxi_sink *sink, const bxi_launch *launch, const bxi_call *call) {
    lowering *self = (lowering *)sink;
    bxi_step *step = bxi_step_create(launch, launch->name);
    BXI_TRY(bxi_add_step(self->schedule, step));
    if (call) step->flags = call->op->flags & (BXI_OP_EFFECT | BXI_OP_ON_HOST);
    const bxi_backend *backend = bxi_backend_of(launch->device);
    if (backend->waits && backend->waits(launch)) step->flags |= BXI_OP_ON_HOST;
    for (int i = 0; i < launch->in_count; i++) BXI_TRY(adopt_constant(self, &step->arrays[i]));
    return BX_OK;
}

static bx_tensor *outside_tensor(bxi_schedule *schedule, bxi_slot_kind kind, size_t source, bxi_array array) {
    bxi_slot *slot = bxi_add_slot(schedule, kind, array.device, bxi_array_bytes(&array));
    if (!slot) return bxi_tensor_error();
    slot->source = source;
    array.storage = &slot->storage;
    return bxi_tensor_stored(&array);
}

/* The slot behind a value, unless it has none or is a constant. */
static bxi_slot *slot_behind(const bxi_value *value) {
    return bxi_is_slot(value->array.storage) ? bxi_slot_of(&value->array) : NULL;
}

/* A next value fills a buffer of its own, laid out as its variable is, so that it can take the variable's
 * place. */
static void settle_variable(bxi_schedule *schedule, size_t index, const bxi_value *next) {
    const bxi_array *layout = &schedule->graph->variables[index].array;
    const bxi_slot *slot = slot_behind(next);
    bool fits = slot && slot->kind == BXI_SLOT_TEMPORARY && slot->storage.bytes == bxi_array_bytes(layout) &&
                bxi_is_same_view(&next->array, layout);
    if (!fits) next = bxi_tensor_adopt(bxi_materialise(next, layout))->value;
    if (bxi_failed()) return;
    bxi_slot_of(&next->array)->is_assigned = true;
    schedule->variables[index].next = next->array;
}

/* An output that views a variable is copied, since the variable may be about to change. */
static void settle_output(bxi_schedule *schedule, size_t index, bxi_value *value) {
    const bxi_slot *slot = slot_behind(value);
    if (slot && slot->kind == BXI_SLOT_VARIABLE) {
        bxi_array layout = bxi_array_dense_like(value->array.dtype, &value->array.shape, &value->array);
        value = bxi_tensor_adopt(bxi_materialise(value, &layout))->value;
    }
    if (bxi_failed()) return;
    bxi_slot *own = slot_behind(value);
    if (own && own->kind == BXI_SLOT_TEMPORARY) own->kind = BXI_SLOT_OUTPUT;
    schedule->outputs[index] = bxi_retain(value);
}

static void lower_graph(bxi_schedule *schedule) {
    const bxi_graph *graph = schedule->graph;
    schedule->outputs = bxi_calloc(graph->output_count, sizeof(bxi_value *));
    schedule->variables = bxi_calloc(graph->variable_count, sizeof *schedule->variables);
    bx_tensor **inputs = bxi_scope_tensors(graph->input_count + graph->variable_count + graph->output_count);
    if (!schedule->outputs || !schedule->variables || !inputs) return;
    bx_tensor **variables = inputs + graph->input_count, **outputs = variables + graph->variable_count;
    for (size_t i = 0; i < graph->input_count; i++)
        inputs[i] = outside_tensor(schedule, BXI_SLOT_INPUT, i, graph->values[i].array);
    for (size_t i = 0; i < graph->variable_count; i++) {
        variables[i] = outside_tensor(schedule, BXI_SLOT_VARIABLE, i, graph->variables[i].array);
        schedule->variables[i].slot = bxi_slot_of(variables[i]->array);
    }
    if (bxi_failed() || bxi_graph_replay(&(bxi_replay){graph, .variables = variables},
                                         (bx_list){graph->input_count, inputs}, outputs))
        return;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].is_written) settle_variable(schedule, i, variables[i]->value);
    for (size_t i = 0; i < graph->output_count; i++) settle_output(schedule, i, outputs[i]->value);
}

bxi_schedule *bxi_lower(bxi_graph *graph) {
    lowering self = {{note_allocation, note_launch}, bxi_calloc(1, sizeof(bxi_schedule))};
    if (!self.schedule) return NULL;
    self.schedule->graph = bxi_retain(graph);
    bx_scope scope = bx_scope_begin();
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bxi_context.sink = &self.sink;
    lower_graph(self.schedule);
    bxi_context = saved;
    bxi_map_clear(&self.constants);
    if (bxi_scope_finish(scope) == BX_OK) return self.schedule;
    bxi_schedule_free(self.schedule);
    return NULL;
}

bx_status bxi_add_assignments(bxi_schedule *schedule) {
    for (size_t i = 0; i < schedule->graph->variable_count; i++) {
        const bxi_scheduled_variable *variable = &schedule->variables[i];
        bxi_array target = schedule->graph->variables[i].array;
        if (!variable->next.storage || bxi_array_numel(&target) == 0) continue;
        target.storage = &variable->slot->storage;
        bxi_assignment copy;
        bxi_assignment_init(&copy, &target, &variable->next, (bxi_number){0});
        BXI_TRY(bxi_add_step(schedule, bxi_step_create(&copy.launch, "assign")));
    }
    return BX_OK;
}
