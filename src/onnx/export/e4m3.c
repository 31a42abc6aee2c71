/* What a graph with 8-bit floats must observe. */
#include "onnx/export/export.h"

enum {
    E4M3_OPSET = 19
};

static bool has_e4m3(bxi_export_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i] && values[i]->dtype == BX_E4M3) return true;
    return false;
}

static bool converts(const bxi_export_node *node) {
    static const char *const ops[] = {"Cast", "Reshape", "QuantizeLinear", "DequantizeLinear"};
    for (size_t i = 0; i < BXI_COUNT(ops); i++)
        if (strcmp(node->op, ops[i]) == 0) return true;
    return false;
}

/* ONNX only converts 8-bit floats. */
static bx_status check_e4m3(const bxi_export_graph *graph) {
    if (graph->opset < E4M3_OPSET)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "there is no rule for e4m3 before opset %d: ask for that one",
                        E4M3_OPSET);
    for (size_t i = 0; i < graph->node_count; i++) {
        const bxi_export_node *node = graph->nodes[i];
        if ((has_e4m3(node->in, node->in_count) || has_e4m3(node->out, node->out_count)) && !converts(node))
            return bxi_fail(BX_ERROR_UNSUPPORTED, "there is no rule for a %s node in e4m3: cast to f32 first",
                            node->op);
    }
    return BX_OK;
}

/* ONNX Runtime 1.32 drops a Relu before a QuantizeLinear to e4m3, as though its levels had no sign. */
static bx_status protect_relus(bxi_export_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        bxi_export_node *node = graph->nodes[i];
        if (strcmp(node->op, "Relu") != 0) continue;
        bxi_export_value **in = bxi_export_allocate(graph, 2, sizeof(void *));
        if (!in || !(in[1] = bxi_export_add_numbers(graph, node->in[0]->dtype, &BX_RANK0, &(bxi_number){0})))
            return BX_ERROR_MEMORY;
        in[0] = node->in[0];
        node->op = "Max";
        node->in = in;
        node->in_count = 2;
    }
    return BX_OK;
}

bx_status bxi_export_settle_e4m3(bxi_export_graph *graph) {
    if (!has_e4m3(graph->values, graph->value_count)) return BX_OK;
    BXI_TRY(check_e4m3(graph));
    return protect_relus(graph);
}
