/* What a file says about its own use: its metadata, and whether its outputs are probabilities. */
#include "base/memory.h"
#include "nn/module.h"
#include "onnx/operator.h"

#include <string.h>

bool bx_is_onnx(const bx_module *model) {
    return model && model->opts.forward_many == bxi_onnx_forward;
}

static const bxi_onnx_model *imported(const bx_module *module) {
    return bx_is_onnx(module) ? module->config : NULL;
}

const char *bx_onnx_metadata_key(const bx_module *model, size_t index) {
    const bxi_onnx_model *own = imported(model);
    if (!own || index >= own->proto->n_metadata_props) return NULL;
    const char *key = own->proto->metadata_props[index]->key;
    return key ? key : "";
}

const char *bx_onnx_metadata(const bx_module *model, const char *key) {
    for (size_t i = 0; key && bx_onnx_metadata_key(model, i); i++)
        if (strcmp(bx_onnx_metadata_key(model, i), key) == 0)
            return imported(model)->proto->metadata_props[i]->value;
    return NULL;
}

static bool is_one_of(const bxi_onnx_node *node, const char *operators) {
    return bxi_onnx_find_word(operators, node->row->name, strlen(node->row->name)) >= 0;
}

/* What the inputs that depend on the image have in common. Constants only weigh or shift them. */
static bx_onnx_scores common_scores(const bxi_onnx_model *model, const bxi_onnx_node *node,
                                    const bx_onnx_scores *scores) {
    bx_onnx_scores common = BX_ONNX_RAW;
    for (size_t i = 0; i < node->input_count; i++) {
        bxi_onnx_id input = node->inputs[i];
        if (!model->values[input].varies) continue;
        if (scores[input] == BX_ONNX_RAW) return BX_ONNX_RAW;
        if (common != BX_ONNX_SIGMOID) common = scores[input];
    }
    return common;
}

static bx_onnx_scores node_scores(const bxi_onnx_model *model, const bxi_onnx_node *node,
                                  const bx_onnx_scores *scores) {
    if (is_one_of(node, "Softmax Exp")) return BX_ONNX_SOFTMAX;
    if (is_one_of(node, "Sigmoid HardSigmoid")) return BX_ONNX_SIGMOID;
    if (!node->input_count) return BX_ONNX_RAW;
    bx_onnx_scores first = scores[node->inputs[0]];
    if (is_one_of(
            node,
            "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Cast CastLike Clip Relu Dropout "
            "QuantizeLinear DequantizeLinear ReduceMean ReduceSum GlobalAveragePool AveragePool"))
        return first;
    /* A choice among a softmax's values does not add up to one. */
    if (is_one_of(node, "Slice Gather Split ReduceMax GlobalMaxPool"))
        return first ? BX_ONNX_SIGMOID : BX_ONNX_RAW;

    bx_onnx_scores common = common_scores(model, node, scores);
    bool is_scaling = is_one_of(node, "Div") && !model->values[node->inputs[1]].varies;
    if (is_scaling || is_one_of(node, "Add Sum Mean Mul")) return common;
    /* A softmax or a sigmoid that is spelt out, 1 - p, and several heads side by side. */
    if (is_one_of(node, "Div Reciprocal Sub Concat Max") && common) return BX_ONNX_SIGMOID;
    return BX_ONNX_RAW;
}

static void follow_graph(const bxi_onnx_model *model, const bxi_onnx_graph *graph, bx_onnx_scores *scores) {
    for (const bxi_onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const bxi_onnx_graph *branch = is_one_of(node, "If") ? node->graphs : NULL;
        if (branch) follow_graph(model, branch, scores);
        for (size_t i = 0; i < node->output_count; i++)
            scores[node->outputs[i]] = branch && i < branch->output_count ? scores[branch->outputs[i]]
                                                                          : node_scores(model, node, scores);
    }
}

bx_status bxi_onnx_find_scores(bxi_onnx_model *model) {
    model->scores = bxi_onnx_allocate(model, model->value_count, sizeof *model->scores);
    if (!model->scores) return BX_ERROR_MEMORY;
    follow_graph(model, &model->graph, model->scores);
    return BX_OK;
}

bx_onnx_scores bx_onnx_output_scores(const bx_module *model, size_t index) {
    const bxi_onnx_model *own = imported(model);
    return own && index < own->graph.output_count ? own->scores[own->graph.outputs[index]] : BX_ONNX_RAW;
}
