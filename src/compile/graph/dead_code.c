/* Drops ops that no output, assignment or effect depends on. */
#include "compile/graph/rewrite.h"

static bool is_live(const bxi_node *node, const bool *needed) {
    bool live = node->op ? node->op->flags & BXI_OP_EFFECT : node->in_count > 0;
    for (int i = 0; i < node->out_count; i++) live |= needed[node->first_out + (size_t)i];
    return live;
}

static bool skip_dead(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    (void)call;
    return !is_live(node, rewrite->state);
}

bxi_graph *bxi_pass_dead_code(const bxi_graph *graph) {
    bool *needed = bxi_scope_alloc(graph->value_count, sizeof *needed);
    if (!needed) return NULL;
    for (size_t i = 0; i < graph->output_count; i++) needed[graph->outputs[i]] = true;
    for (size_t i = graph->node_count; i-- > 0;) {
        const bxi_node *node = graph->nodes[i];
        if (!is_live(node, needed)) continue;
        for (int k = 0; k < node->in_count; k++) needed[node->in[k]] = true;
    }
    return bxi_rewrite_graph(graph, skip_dead, needed);
}
