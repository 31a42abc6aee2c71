/* The level that writes a graph. It passes nothing on to the levels below it. */
#include "base/map.h"
#include "base/memory.h"
#include "core/execute.h"
#include "core/lineage.h"
#include "transform/callback.h"
#include "transform/graph.h"

#define NO_VALUE SIZE_MAX

typedef struct recorder {
    bxi_level level;
    bxi_graph *graph;
    size_t value_capacity, node_capacity, variable_capacity, flag_capacity;
    bxi_map known;    /* from the address of a capture, a variable or a flag to its index */
    bxi_map readings; /* from a variable's address to the value last read from it, or NO_VALUE */
} recorder;

static void destroy_graph(void *object) {
    bxi_graph *graph = object;
    for (size_t i = 0; i < graph->value_count; i++) bxi_release(graph->values[i].captured);
    for (size_t i = 0; i < graph->variable_count; i++) bxi_release(graph->variables[i].variable);
    for (size_t i = 0; i < graph->flag_count; i++) bxi_release(graph->flags[i].flag);
    for (size_t i = 0; i < graph->node_count; i++) {
        bxi_release(graph->nodes[i]->payload);
        free(graph->nodes[i]);
    }
    free(graph->outputs);
    free(graph->values);
    free(graph->nodes);
    free(graph->variables);
    free(graph->flags);
    free(graph->sources);
    free(graph);
}

static bx_status add_value(recorder *self, const bxi_array *array, size_t node, size_t *index) {
    bxi_graph *graph = self->graph;
    BXI_TRY(
        bxi_reserve(&graph->values, &self->value_capacity, graph->value_count + 1, sizeof *graph->values));
    *index = graph->value_count++;
    graph->values[*index] = (bxi_graph_value){*array, node};
    graph->values[*index].array.storage = NULL;
    graph->values[*index].array.offset = 0;
    return BX_OK;
}

static bxi_value *symbol_for(const recorder *self, size_t index) {
    return bxi_value_symbol(&self->graph->values[index].array, self->level.serial, index);
}

static bx_status use_value(recorder *self, bxi_value *value, size_t *index) {
    if (bxi_value_belongs_to(value, self->level.serial)) {
        *index = value->slot;
    } else if (!bxi_map_get(&self->known, (uintptr_t)value, index)) {
        BXI_TRY(add_value(self, &value->array, BXI_NO_NODE, index));
        self->graph->values[*index].captured = bxi_retain(value);
        BXI_TRY(bxi_map_put(&self->known, (uintptr_t)value, *index));
    }
    self->graph->values[*index].uses++;
    return BX_OK;
}

/* The node's outputs are the values that are added next. */
static bxi_node *add_node(recorder *self, const bxi_call *call) {
    bxi_graph *graph = self->graph;
    size_t attrs_size = call->op ? call->op->attrs_size : 0,
           inputs_size = (size_t)call->in_count * sizeof(size_t);
    if (bxi_reserve(&graph->nodes, &self->node_capacity, graph->node_count + 1, sizeof(bxi_node *)))
        return NULL;
    bxi_node *node = bxi_calloc(1, sizeof *node + inputs_size + attrs_size);
    if (!node) return NULL;
    char *attrs = (char *)node->in + inputs_size;
    if (attrs_size) memcpy(attrs, call->attrs, attrs_size);
    *node = (bxi_node){call->op,
                       bxi_retain(call->payload),
                       attrs,
                       .in_count = call->in_count,
                       .out_count = call->out_count,
                       .tf32 = call->tf32};
    graph->nodes[graph->node_count++] = node;
    for (int i = 0; i < call->in_count; i++)
        if (use_value(self, call->in[i]->value, &node->in[i])) return NULL;
    node->first_out = graph->value_count;
    return node;
}

static void apply_recorder(bxi_level *level, const bxi_call *call) {
    recorder *self = (recorder *)level;
    bxi_execute_shapes(call);
    if (bxi_failed() || !add_node(self, call)) return;
    for (int i = 0; i < call->out_count; i++) {
        size_t index;
        if (add_value(self, call->out[i]->array, self->graph->node_count - 1, &index)) return;
        call->out[i] = bxi_tensor_adopt(symbol_for(self, index));
    }
}

static bx_status access_variable(recorder *self, bxi_variable *variable, const bxi_call *call) {
    bxi_graph *graph = self->graph;
    size_t index = graph->variable_count;
    if (!bxi_map_get(&self->known, (uintptr_t)variable, &index)) {
        BXI_TRY(
            bxi_reserve(&graph->variables, &self->variable_capacity, index + 1, sizeof *graph->variables));
        graph->variables[graph->variable_count++] =
            (bxi_graph_variable){bxi_retain(variable), variable->array};
        BXI_TRY(bxi_map_put(&self->known, (uintptr_t)variable, index));
    }
    bxi_node *node = add_node(self, call);
    if (!node) return bx_last_status();
    node->variable = index;
    graph->variables[index].is_written |= call->in_count > 0;
    return BX_OK;
}

static bxi_value *read_variable(bxi_level *level, bxi_variable *variable) {
    recorder *self = (recorder *)level;
    size_t index = NO_VALUE;
    bxi_map_get(&self->readings, (uintptr_t)variable, &index);
    if (index == NO_VALUE && (access_variable(self, variable, &(bxi_call){.out_count = 1}) ||
                              add_value(self, &variable->array, self->graph->node_count - 1, &index) ||
                              bxi_map_put(&self->readings, (uintptr_t)variable, index)))
        return NULL;
    bxi_value *symbol = symbol_for(self, index);
    if (symbol) symbol->id = variable->id;
    return symbol;
}

static bx_status write_variable(bxi_level *level, bxi_variable *variable, bxi_value *value) {
    recorder *self = (recorder *)level;
    bx_tensor *source = &(bx_tensor){.array = &value->array, .value = value};
    BXI_TRY(access_variable(self, variable, &(bxi_call){.in = &source, .in_count = 1}));
    return bxi_map_put(&self->readings, (uintptr_t)variable, NO_VALUE);
}

static void observe_flag(bxi_level *level, bxi_flag *flag, int value) {
    recorder *self = (recorder *)level;
    bxi_graph *graph = self->graph;
    if (bxi_map_get(&self->known, (uintptr_t)flag, NULL) ||
        bxi_reserve(&graph->flags, &self->flag_capacity, graph->flag_count + 1, sizeof *graph->flags))
        return;
    graph->flags[graph->flag_count++] = (bxi_flag_reading){bxi_retain(flag), value};
    bxi_map_put(&self->known, (uintptr_t)flag, 0);
}

/*
 * A variable that the callback made and freed is new at each eager run, but one plan reuses it. So the graph
 * ends by assigning it its first value again.
 */
static bx_status restore_local_variables(recorder *self) {
    for (size_t i = 0; i < self->graph->variable_count; i++) {
        bxi_variable *variable = self->graph->variables[i].variable;
        self->graph->variables[i].is_local = !bxi_is_shared(variable);
        if (!self->graph->variables[i].is_written || !self->graph->variables[i].is_local) continue;
        bxi_value *first = bxi_variable_current(variable), *copy = bxi_value_clone(first);
        bx_status status = copy ? write_variable(&self->level, variable, copy) : BX_ERROR_MEMORY;
        bxi_release(copy);
        bxi_release(first);
        BXI_TRY(status);
    }
    return BX_OK;
}

static bx_status record(recorder *self, bx_function f, void *context, bx_list inputs) {
    bxi_graph *graph = self->graph;
    bx_tensor **symbols = bxi_scope_tensors(inputs.count + graph->output_count);
    graph->outputs = bxi_calloc(graph->output_count, sizeof *graph->outputs);
    if (!symbols || !graph->outputs) return BX_ERROR_MEMORY;
    for (size_t i = 0, index; i < inputs.count; i++) {
        bx_tensor *x = inputs.items[i];
        BXI_TRY(add_value(self, x->array, BXI_NO_NODE, &index));
        symbols[i] = x->variable || bxi_is_number(x) ? x : bxi_tensor_adopt(symbol_for(self, index));
    }
    bx_tensor **outputs = symbols + inputs.count;
    uint64_t start = bxi_lineage_now();
    BXI_TRY(bxi_run_callback(f, context, (bx_list){inputs.count, symbols}, outputs, graph->output_count));
    for (size_t i = 0; i < graph->output_count; i++)
        BXI_TRY(use_value(self, outputs[i]->value, &graph->outputs[i]));
    for (size_t i = 0; i < graph->flag_count; i++) graph->flags[i].last = graph->flags[i].flag->value;
    BXI_TRY(bxi_graph_find_sources(graph, symbols, outputs, start));
    return restore_local_variables(self);
}

bxi_graph *bxi_graph_record(bx_function f, void *context, bx_list inputs, size_t output_count,
                            const char *state, const char *way_out) {
    recorder self = {.graph = bxi_calloc(1, sizeof(bxi_graph))};
    if (!self.graph) return NULL;
    bxi_object_init(&self.graph->object, destroy_graph);
    self.graph->input_count = inputs.count;
    self.graph->output_count = output_count;

    bxi_level_kind kind = {state, way_out, apply_recorder, read_variable, write_variable, observe_flag};
    bx_scope scope = bx_scope_begin();
    bxi_level_push(&self.level, &kind);
    record(&self, f, context, inputs);
    bxi_level_remove(&self.level);
    bxi_map_clear(&self.known);
    bxi_map_clear(&self.readings);
    if (bxi_scope_finish(scope) == BX_OK) return self.graph;
    bxi_release(self.graph);
    return NULL;
}
