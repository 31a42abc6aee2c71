/* Writing an imported model back as ONNX, with the values that its variables have now. */
#include "base/options.h"
#include "core/host.h"
#include "core/tensor.h"
#include "hub/config.h"
#include "nn/module.h"
#include "onnx/model.h"
#include "onnx/scale.h"
#include "onnx/write.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

static bx_tensor *value_of(bx_module *module, const bxi_onnx_definition *value, const bx_dict *weights) {
    if (!value->variable) return value->constant;
    const unsigned roles = BX_ROLE_PARAMETER | BX_ROLE_BUFFER;
    bx_list variables = weights ? bx_module_variables(module, roles) : BX_NO_TENSORS;
    for (size_t i = 0; i < variables.count; i++)
        if (variables.items[i]->variable == value->variable->variable)
            return bx_reshape(bx_dict_get(weights, bx_module_paths(module, roles)[i]),
                              bx_shape_of(value->variable));
    return value->variable;
}

/* The tensors' messages gave up their elements when they were imported, and borrow them for the while. */
static void save(bx_module *module, const Onnx__ModelProto *described, const char *path,
                 const bx_onnx_save_opts *options) {
    const bxi_onnx_model *model = module->config;
    Onnx__TensorProto *before = bxi_scope_alloc(model->value_count, sizeof *before);
    bxi_onnx_weight *weights = bxi_scope_alloc(model->value_count, sizeof *weights);
    if (!before || !weights) return;
    size_t count = 0;
    for (const bxi_onnx_definition *value = model->values; value < model->values + model->value_count;
         value++) {
        if (!value->message) continue;
        before[count] = *value->message;
        weights[count++] = (bxi_onnx_weight){value->message, value_of(module, value, options->weights)};
    }
    if (!bxi_failed()) bxi_onnx_write(described, weights, count, path, options->external_data);
    while (count--) *weights[count].message = before[count];
}

/* ---- A regression's units ---- */

enum {
    DEVIATIONS,
    MEANS,
    WIDEN,
    STRETCH,
    SHIFT,
    SCALING_NODES,
    BROADCASTS_SINCE = 7
};

/* A copy of a graph with more nodes at its end. It borrows all else. */
typedef struct scaling {
    Onnx__GraphProto graph;
    Onnx__NodeProto nodes[SCALING_NODES];
    char *inputs[SCALING_NODES][2], *outputs[SCALING_NODES];
    Onnx__AttributeProto attributes[SCALING_NODES], *attribute_lists[SCALING_NODES];
    Onnx__TensorProto constants[MEANS + 1];
    int64_t value_count;
    Onnx__ValueInfoProto output, *output_list;
    Onnx__TypeProto type;
    Onnx__TypeProto__Tensor tensor_type;
} scaling;

/* `first` and `second` may be NULL. Gives the name of the node's output. */
static char *add_node(scaling *self, int which, char *type, char *first, char *second) {
    static char *const names[SCALING_NODES] = {[DEVIATIONS] = (BXI_ONNX_SCALE_PREFIX "std"),
                                               [MEANS] = (BXI_ONNX_SCALE_PREFIX "mean"),
                                               [WIDEN] = (BXI_ONNX_SCALE_PREFIX "standardised"),
                                               [STRETCH] = (BXI_ONNX_SCALE_PREFIX "centred"),
                                               [SHIFT] = (BXI_ONNX_SCALED_OUTPUT)};
    Onnx__NodeProto *node = self->graph.node[self->graph.n_node++] = &self->nodes[which];
    *node = (Onnx__NodeProto)ONNX__NODE_PROTO__INIT;
    node->op_type = type;
    node->input = self->inputs[which];
    if (first) node->input[node->n_input++] = first;
    if (second) node->input[node->n_input++] = second;
    node->output = &self->outputs[which];
    node->n_output = 1;
    return *node->output = names[which];
}

static Onnx__AttributeProto *add_attribute(scaling *self, int which, char *name) {
    Onnx__AttributeProto *attribute = self->attribute_lists[which] = &self->attributes[which];
    *attribute = (Onnx__AttributeProto)ONNX__ATTRIBUTE_PROTO__INIT;
    attribute->name = name;
    attribute->has_type = true;
    self->nodes[which].attribute = &self->attribute_lists[which];
    self->nodes[which].n_attribute = 1;
    return attribute;
}

static void add_integer(scaling *self, int which, char *name, int64_t value) {
    Onnx__AttributeProto *attribute = add_attribute(self, which, name);
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    attribute->has_i = true;
    attribute->i = value;
}

static char *add_constant(scaling *self, int which, bx_tensor *values) {
    bx_dtype dtype = bxi_onnx_dtype(self->tensor_type.elem_type);
    Onnx__TensorProto *tensor = &self->constants[which];
    *tensor = (Onnx__TensorProto)ONNX__TENSOR_PROTO__INIT;
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->data_type = self->tensor_type.elem_type;
    tensor->dims = &self->value_count;
    tensor->n_dims = 1;
    tensor->raw_data = (ProtobufCBinaryData){.len = (size_t)self->value_count * bx_dtype_size(dtype),
                                             .data = bxi_read_elements(bx_cast(values, dtype))};
    char *name = add_node(self, which, "Constant", NULL, NULL);
    Onnx__AttributeProto *attribute = add_attribute(self, which, "value");
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
    attribute->t = tensor;
    return name;
}

/* The graph was trained to give standardised values, but a runtime that loads the file knows of no scale. */
static void apply_scale(bx_module *module, const bx_config *config, Onnx__ModelProto *described) {
    const bxi_onnx_model *model = module->config;
    bx_tensor *scale = bxi_onnx_applies_scale(module) ? NULL : bxi_config_scale(config);
    if (!scale) return;
    if (model->graph.output_count != 1 || model->outputs[0].shape.rank != 2) {
        bxi_raise(BX_ERROR_SHAPE, "a regression's graph must declare one output [N, values]: load it with "
                                  "`classes`, which gives it such a head");
        return;
    }
    const Onnx__GraphProto *graph = described->graph;
    scaling *self = bxi_scope_alloc(1, sizeof *self);
    Onnx__NodeProto **nodes = bxi_scope_alloc(graph->n_node + SCALING_NODES, sizeof(void *));
    if (!self || !nodes) return;
    *self = (scaling){.graph = *graph,
                      .value_count = bx_dim(scale, 1),
                      .output = *graph->output[0],
                      .output_list = &self->output,
                      .type = *graph->output[0]->type,
                      .tensor_type = *graph->output[0]->type->tensor_type};
    for (size_t i = 0; i < graph->n_node; i++) nodes[i] = graph->node[i];
    self->graph.node = nodes;
    self->graph.output = &self->output_list;
    self->output.type = &self->type;
    self->type.tensor_type = &self->tensor_type;

    char *values = self->output.name;
    /* A table's values may be beyond the range of 16 bits, which mixed precision would give too. */
    if (model->opset >= BROADCASTS_SINCE && bxi_onnx_dtype(self->tensor_type.elem_type) != BX_F64) {
        self->tensor_type.elem_type = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
        values = add_node(self, WIDEN, "Cast", values, NULL);
        add_integer(self, WIDEN, "to", self->tensor_type.elem_type);
    }
    values = add_node(self, STRETCH, "Mul", values, add_constant(self, DEVIATIONS, bx_select(scale, 0, 1)));
    self->output.name =
        add_node(self, SHIFT, "Add", values, add_constant(self, MEANS, bx_select(scale, 0, 0)));
    for (int which = STRETCH; model->opset < BROADCASTS_SINCE && which <= SHIFT; which++)
        add_integer(self, which, "broadcast", 1);
    described->graph = &self->graph;
}

bx_status bx_onnx_save(bx_module *model, const char *path, const bx_onnx_save_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("onnx_save");
    bx_onnx_save_opts options;
    bx_onnx_info info = {sizeof info};
    if (BXI_READ_OPTIONS(options, opts) || bx_onnx_describe(model, &info)) return bxi_scope_finish(scope);
    Onnx__ModelProto described = *((const bxi_onnx_model *)model->config)->proto;
    if (options.config && bxi_onnx_set_config(&described, options.config) == BX_OK)
        apply_scale(model, options.config, &described);
    if (!bxi_failed()) save(model, &described, path, &options);
    return bxi_scope_finish(scope);
}
