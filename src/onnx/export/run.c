/* Running a graph, or the part of it that no input reaches, by importing it. */
#include "onnx/export/export.h"

bx_status bxi_export_run(const bxi_export_graph *graph, bx_list inputs, bx_device device,
                         bx_tensor **outputs) {
    bx_scope scope = bx_scope_begin();
    bxi_export_message message = {0};
    size_t size = bxi_export_describe(&message, graph, NULL)
                      ? 0
                      : protobuf_c_message_get_packed_size(&message.model.base);
    uint8_t *bytes = bxi_scope_alloc(size, 1);
    bx_tensor **all = bxi_scope_tensors(inputs.count + message.weight_count);
    if (bytes && all && !bxi_failed()) {
        protobuf_c_message_pack(&message.model.base, bytes);
        for (size_t i = 0; i < inputs.count; i++) all[i] = inputs.items[i];
        for (size_t i = 0; i < message.weight_count; i++) {
            bx_tensor *weight = message.weights[i].tensor;
            all[inputs.count + i] =
                bx_to_device(bx_cast(weight, bxi_export_dtype(bx_dtype_of(weight))), device);
        }
        bx_module *model = bx_onnx_decode(bytes, size, BX_OPTS(onnx, .device = device));
        bx_forward_many(model, (bx_list){inputs.count + message.weight_count, all}, outputs,
                        graph->output_count);
        bx_module_free(model);
    }
    return bxi_scope_return_all(scope, outputs, graph->output_count);
}

/* ---- Folding ---- */

enum {
    MOST_REPEATED_ELEMENTS = 1 << 14
};

/* Runtimes find a quantised weight by the node that dequantises it. */
static void find_fixed_values(const bxi_export_graph *graph, bool *is_fixed) {
    for (size_t i = 0; i < graph->value_count; i++)
        is_fixed[i] = graph->values[i]->stored || graph->values[i]->numbers;
    for (size_t i = 0; i < graph->node_count; i++) {
        const bxi_export_node *node = graph->nodes[i];
        bool is = strcmp(node->op, "DequantizeLinear") != 0;
        for (size_t k = 0; k < node->in_count; k++) is &= !node->in[k] || is_fixed[node->in[k]->place];
        for (size_t k = 0; k < node->out_count; k++) is_fixed[node->out[k]->place] = is;
    }
}

/* A large expansion stays a node, since its result would only repeat what is stored. */
static bool stays(const bxi_export_node *node, const bool *is_fixed) {
    return !is_fixed[node->out[0]->place] || (strcmp(node->op, "Expand") == 0 &&
                                              bxi_shape_numel(&node->out[0]->shape) > MOST_REPEATED_ELEMENTS);
}

/* Sets the part's outputs to the fixed values that the rest of the graph reads, and its nodes to those they
 * need. */
static void choose_part(bxi_export_graph *part, const bxi_export_graph *graph, const bool *is_fixed,
                        bool *is_read, bool *is_needed) {
    for (size_t i = 0; i < graph->output_count; i++) is_read[graph->outputs[i]->place] = true;
    part->nodes += graph->node_count;
    for (size_t i = graph->node_count; i-- > 0;) {
        bxi_export_node *node = graph->nodes[i];
        bool is_kept = false, is_run = false;
        for (size_t k = 0; k < node->out_count; k++) {
            size_t place = node->out[k]->place;
            bool is_folded = is_read[place] && !stays(node, is_fixed);
            if (is_folded) part->outputs[part->output_count++] = node->out[k];
            is_kept |= is_read[place] && !is_folded;
            is_run |= is_folded || is_needed[place];
        }
        for (size_t k = 0; k < node->in_count; k++) {
            if (!node->in[k]) continue;
            is_read[node->in[k]->place] |= is_kept;
            is_needed[node->in[k]->place] |= is_run;
        }
        if (!is_run) continue;
        *--part->nodes = node;
        part->node_count++;
    }
}

/* That of the weight that it is another form of, or else that of the layer that made it. */
static const char *name_for(bxi_export_graph *graph, const bxi_export_value *value) {
    const bxi_export_value *source = value;
    while (source->maker && source->maker->in_count > 0) source = source->maker->in[0];
    if (source->name && bxi_shape_numel(&source->shape) == bxi_shape_numel(&value->shape))
        return source->name;
    const char *path = value->maker ? value->maker->path : "",
               *name = bxi_onnx_text("%s%stable", path, *path ? "." : "");
    return name ? bxi_export_copy_text(graph, name) : NULL;
}

bx_status bxi_export_fold(bxi_export_graph *graph) {
    size_t count = graph->value_count;
    bool *marks = bxi_scope_alloc(3 * count, sizeof *marks);
    bxi_export_graph part = {.opset = graph->opset,
                             .value_count = count,
                             .outputs = bxi_scope_alloc(count, sizeof(void *)),
                             .nodes = bxi_scope_alloc(graph->node_count, sizeof(void *))};
    bx_tensor **results = bxi_scope_tensors(count);
    if (!marks || !part.outputs || !part.nodes || !results) return BX_ERROR_MEMORY;
    find_fixed_values(graph, marks);
    choose_part(&part, graph, marks, marks + count, marks + 2 * count);
    if (part.output_count == 0) return BX_OK;
    BXI_TRY(bxi_export_run(&part, BX_NO_TENSORS, BX_CPU, results));
    for (size_t i = 0; i < part.output_count; i++) part.outputs[i]->name = name_for(graph, part.outputs[i]);
    for (size_t i = 0; i < part.output_count; i++) {
        part.outputs[i]->stored = bxi_export_hold(graph, results[i]->value);
        part.outputs[i]->maker = NULL;
    }
    BXI_TRY(bx_scope_status());
    return bxi_export_prune(graph);
}
