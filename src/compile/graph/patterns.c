/*
 * Recognises layers that are spelt out in plain ops, as exporters write them, and calls the op that has a
 * kernel for the whole. What they were made of is left for `dead-code`.
 */
#include "compile/graph/match.h"

static bool recognise(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    static const bxi_visitor patterns[] = {bxi_recognise_attention, bxi_recognise_bias, bxi_recognise_gelu,
                                           bxi_recognise_norm};
    if (node->out_count != 1) return false;
    const bxi_array *result = bxi_array_of_value(rewrite->replay.graph, node->first_out);
    if (!bxi_is_float(result->dtype) || bxi_array_numel(result) == 0) return false;
    for (size_t i = 0; i < BXI_COUNT(patterns); i++)
        if (patterns[i](rewrite, node, call)) return true;
    return false;
}

bxi_graph *bxi_pass_patterns(const bxi_graph *graph) {
    return bxi_rewrite_graph(graph, recognise, NULL);
}
