#include "compile/graph/rewrite.h"

static bool visit_node(bxi_replay *replay, const bxi_node *node, const bxi_call *call) {
    bxi_rewrite *rewrite = (bxi_rewrite *)replay;
    return rewrite->visit(rewrite, node, call);
}

static void replay_graph(bx_list inputs, bx_tensor **outputs, void *replay) {
    bxi_graph_replay(replay, inputs, outputs);
}

bxi_graph *bxi_record_replay(bxi_replay *replay) {
    const bxi_graph *graph = replay->graph;
    bx_tensor **inputs = bxi_scope_tensors(graph->input_count);
    for (size_t i = 0; inputs && i < graph->input_count; i++)
        inputs[i] = bxi_tensor_adopt(bxi_value_symbol(&graph->values[i].array, 0, 0));
    if (bxi_failed()) return NULL;
    return bxi_graph_record(replay_graph, replay, (bx_list){graph->input_count, inputs}, graph->output_count,
                            "being compiled", "run it eagerly");
}

bxi_graph *bxi_rewrite_graph(const bxi_graph *graph, bxi_visitor visit, void *state) {
    bxi_rewrite rewrite = {{graph, .visit = visit_node}, visit, state};
    return bxi_record_replay(&rewrite.replay);
}

const bxi_node *bxi_sole_producer(const bxi_graph *graph, size_t value) {
    const bxi_node *node = bxi_producer_of(graph, value);
    return node && node->op && graph->values[value].uses == 1 ? node : NULL;
}

bool *bxi_find_invariants(const bxi_graph *graph) {
    bool *invariant = bxi_scope_alloc(graph->value_count, sizeof *invariant);
    for (size_t i = 0; invariant && i < graph->value_count; i++) {
        const bxi_node *node = bxi_producer_of(graph, i);
        if (!node) {
            invariant[i] = graph->values[i].captured != NULL;
            continue;
        }
        invariant[i] =
            node->op ? !(node->op->flags & BXI_OP_EFFECT) : !graph->variables[node->variable].is_written;
        for (int k = 0; k < node->in_count; k++) invariant[i] &= invariant[node->in[k]];
    }
    return invariant;
}
