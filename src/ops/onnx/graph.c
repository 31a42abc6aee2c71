#include "ops/onnx/graph.h"

#include "base/memory.h"

#define UNUSED SIZE_MAX

bxi_export_attribute bxi_ints_attribute(const char *name, const int64_t *values, int count) {
    bxi_export_attribute attribute = {.name = name, .kind = BXI_ATTRIBUTE_INTS, .count = count};
    for (int i = 0; i < count; i++) attribute.ints[i] = values[i];
    return attribute;
}

void bxi_export_clear(bxi_export_graph *graph) {
    for (size_t i = 0; i < graph->tensor_count; i++) bx_free(graph->tensors[i]);
    for (size_t i = 0; i < graph->block_count; i++) free(graph->blocks[i]);
    free(graph->tensors);
    free(graph->blocks);
    free(graph->values);
    free(graph->nodes);
    *graph = (bxi_export_graph){.opset = graph->opset};
}

void *bxi_export_allocate(bxi_export_graph *graph, size_t count, size_t size) {
    if (bxi_reserve(&graph->blocks, &graph->block_capacity, graph->block_count + 1, sizeof(void *)))
        return NULL;
    return graph->blocks[graph->block_count++] = bxi_calloc(count, size);
}

const char *bxi_export_copy_text(bxi_export_graph *graph, const char *text) {
    char *copy = bxi_export_allocate(graph, strlen(text) + 1, 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

bx_tensor *bxi_export_hold(bxi_export_graph *graph, bxi_value *value) {
    if (!value ||
        bxi_reserve(&graph->tensors, &graph->tensor_capacity, graph->tensor_count + 1, sizeof(void *)))
        return NULL;
    bx_tensor *held = bxi_tensor_of(value);
    return bx_status_of(held) == BX_OK ? graph->tensors[graph->tensor_count++] = bx_keep(held) : NULL;
}

bxi_export_value *bxi_export_add_value(bxi_export_graph *graph, bx_dtype dtype, const bx_shape *shape) {
    if (bxi_reserve(&graph->values, &graph->value_capacity, graph->value_count + 1, sizeof(void *)))
        return NULL;
    bxi_export_value *value = bxi_export_allocate(graph, 1, sizeof *value);
    if (!value) return NULL;
    *value =
        (bxi_export_value){.dtype = bxi_export_dtype(dtype), .shape = *shape, .place = graph->value_count};
    return graph->values[graph->value_count++] = value;
}

bxi_export_value *bxi_export_add_numbers(bxi_export_graph *graph, bx_dtype dtype, const bx_shape *shape,
                                         const bxi_number *numbers) {
    size_t count = (size_t)bxi_shape_numel(shape);
    bxi_number *copy = bxi_export_allocate(graph, count, sizeof *copy);
    bxi_export_value *value = copy ? bxi_export_add_value(graph, dtype, shape) : NULL;
    if (value) value->numbers = memcpy(copy, numbers, count * sizeof *copy);
    return value;
}

bxi_export_node *bxi_export_add_node(bxi_export_graph *graph, const char *op, size_t in_count,
                                     size_t out_count, const bxi_export_attribute *attributes) {
    size_t count = 0;
    while (attributes && attributes[count].name) count++;
    if (bxi_reserve(&graph->nodes, &graph->node_capacity, graph->node_count + 1, sizeof(void *))) return NULL;
    bxi_export_node *node = bxi_export_allocate(
        graph, 1, sizeof *node + count * sizeof *attributes + (in_count + out_count) * sizeof(void *));
    if (!node) return NULL;
    *node = (bxi_export_node){.op = op,
                              .path = "",
                              .attributes = (bxi_export_attribute *)(node + 1),
                              .attribute_count = count,
                              .in_count = in_count,
                              .out_count = out_count};
    for (size_t i = 0; i < count; i++) node->attributes[i] = attributes[i];
    node->in = (bxi_export_value **)(node->attributes + count);
    node->out = node->in + in_count;
    return graph->nodes[graph->node_count++] = node;
}

static void list_value(bxi_export_graph *graph, bxi_export_value *value) {
    if (!value || value->place != UNUSED) return;
    value->place = graph->value_count;
    graph->values[graph->value_count++] = value;
}

bx_status bxi_export_prune(bxi_export_graph *graph) {
    bool *is_needed = bxi_calloc(graph->value_count, sizeof *is_needed);
    if (!is_needed) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < graph->output_count; i++) is_needed[graph->outputs[i]->place] = true;
    for (size_t i = graph->node_count; i-- > 0;) {
        const bxi_export_node *node = graph->nodes[i];
        bool is_live = false;
        for (size_t k = 0; k < node->out_count; k++)
            is_live |= is_needed[node->out[k]->place] && node->out[k]->maker == node;
        for (size_t k = 0; is_live && k < node->in_count; k++)
            if (node->in[k]) is_needed[node->in[k]->place] = true;
        if (!is_live) graph->nodes[i] = NULL;
    }
    free(is_needed);

    for (size_t i = 0; i < graph->value_count; i++) graph->values[i]->place = UNUSED;
    size_t all_nodes = graph->node_count;
    graph->value_count = graph->node_count = 0;
    for (size_t i = 0; i < graph->input_count; i++) list_value(graph, graph->inputs[i]);
    for (size_t i = 0; i < all_nodes; i++) {
        bxi_export_node *node = graph->nodes[i];
        if (!node) continue;
        graph->nodes[graph->node_count++] = node;
        for (size_t k = 0; k < node->in_count; k++) list_value(graph, node->in[k]);
        for (size_t k = 0; k < node->out_count; k++) list_value(graph, node->out[k]);
    }
    for (size_t i = 0; i < graph->output_count; i++) list_value(graph, graph->outputs[i]);
    return BX_OK;
}
