/* The lineage of a compiled function's results, so that a tape that starts too late notices them too. */
#include "base/memory.h"
#include "core/lineage.h"
#include "transform/graph.h"

typedef struct collector {
    bxi_graph *graph;
    size_t capacity;
    size_t output;
    bxi_map candidates; /* from an identity to the graph's value */
    bxi_map taken;      /* the identities that this output has */
} collector;

/* An assigned variable is left out, since what was computed from its old value is a constant. */
static bx_status list_candidates(collector *self, bx_tensor *const *symbols) {
    const bxi_graph *graph = self->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const bxi_node *producer = bxi_producer_of(graph, i);
        const bxi_graph_variable *read =
            producer && !producer->op ? &graph->variables[producer->variable] : NULL;
        if (read && !read->is_written)
            BXI_TRY(bxi_map_put(&self->candidates, read->variable->id, i));
        else if (graph->values[i].captured)
            BXI_TRY(bxi_map_put(&self->candidates, graph->values[i].captured->id, i));
        else if (i < graph->input_count && symbols[i]->value)
            BXI_TRY(bxi_map_put(&self->candidates, symbols[i]->value->id, i));
    }
    return BX_OK;
}

/* Ends the search only for want of memory. */
static bool collect(void *context, uint64_t id, uint64_t user) {
    (void)user;
    collector *self = context;
    bxi_graph *graph = self->graph;
    size_t value;
    if (!bxi_map_get(&self->candidates, id, &value) || bxi_map_get(&self->taken, id, NULL)) return false;
    if (bxi_map_put(&self->taken, id, 0) ||
        bxi_reserve(&graph->sources, &self->capacity, graph->source_count + 1, sizeof *graph->sources))
        return true;
    graph->sources[graph->source_count++] = (bxi_graph_source){.output = self->output, .value = value};
    return false;
}

bx_status bxi_graph_find_sources(bxi_graph *graph, bx_tensor *const *symbols, bx_tensor *const *outputs,
                                 uint64_t start) {
    collector self = {.graph = graph};
    list_candidates(&self, symbols);
    for (; self.output < graph->output_count && !bxi_failed(); self.output++) {
        const bxi_value *output = outputs[self.output]->value;
        if (!bxi_is_differentiable(output->array.dtype)) continue;
        bxi_lineage_search search = {.oldest = start, .visit = collect, .context = &self};
        if (!collect(&self, output->id, start)) bxi_lineage_find(&search, output->origin);
        bxi_map_clear(&search.seen);
        bxi_map_clear(&self.taken);
    }
    bxi_map_clear(&self.candidates);
    return bx_scope_status();
}

static bxi_ancestor ancestor_of(const bxi_graph *graph, size_t index, bx_list inputs) {
    const bxi_node *read = bxi_producer_of(graph, index);
    if (read) {
        bxi_variable *variable = graph->variables[read->variable].variable;
        bxi_variable_note_read(variable);
        return (bxi_ancestor){.id = variable->id};
    }
    const bxi_value *value =
        index < inputs.count ? inputs.items[index]->value : graph->values[index].captured;
    return (bxi_ancestor){.id = value->id, .origin = value->origin};
}

void bxi_graph_note_lineage(const bxi_graph *graph, bx_list inputs, bx_tensor *const *outputs) {
    for (size_t i = 0; i < graph->source_count;) {
        size_t output = graph->sources[i].output;
        bxi_ancestor parents = {0};
        for (; i < graph->source_count && graph->sources[i].output == output; i++)
            bxi_lineage_add_parent(&parents, ancestor_of(graph, graph->sources[i].value, inputs));
        outputs[output]->value->origin = bxi_lineage_finish(parents);
    }
}
