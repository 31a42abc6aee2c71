/* Finding the layer of a graph that gives the classes' scores, and putting a new one in its place. */
#include "base/map.h"
#include "base/memory.h"
#include "base/scope.h"
#include "core/tensor.h"
#include "nn/module.h"
#include "onnx/importer.h"

#include <string.h>

/* What may lie between that layer and the output. */
#define TRAILING_OPERATORS                                                                                   \
    "Softmax LogSoftmax Sigmoid Relu Identity Dropout Cast Flatten Reshape Squeeze Transpose Add Mul Div "   \
    "BatchNormalization GlobalAveragePool AveragePool ReduceMean"

enum {
    MOST_TRAILING_NODES = 32,
    MOST_HEAD_PARAMETERS = 4,
    MOST_FEATURES = 1 << 20, /* the size is taken from a shape that has not been checked yet */
    GEMM_BROADCASTS_SINCE = 7,
    LOOSE_INITIALISERS_SINCE = 4 /* before this version of the format, each had to be an input too */
};

typedef struct head {
    Onnx__GraphProto *graph;
    bxi_map producers, initialisers; /* from names to positions */
    const Onnx__NodeProto *node;
    const Onnx__TensorProto *weight;
    int64_t features;
    const char *parameters[MOST_HEAD_PARAMETERS];
    size_t parameter_count;
} head;

static uint64_t key_of(char *name) {
    return bxi_name_key(bxi_onnx_name(name), 0);
}

static bool is_one_of(const Onnx__NodeProto *node, const char *operators) {
    const char *type = bxi_onnx_name(node->op_type);
    return *type && bxi_onnx_find_word(operators, type, strlen(type)) >= 0;
}

static const Onnx__AttributeProto *attribute_of(const Onnx__NodeProto *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(bxi_onnx_name(node->attribute[i]->name), name) == 0) return node->attribute[i];
    return NULL;
}

/* ---- Finding it ---- */

static bx_status index_graph(head *self) {
    const Onnx__GraphProto *graph = self->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        BXI_TRY(bxi_map_put(&self->initialisers, key_of(graph->initializer[i]->name), i));
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t k = 0; k < graph->node[i]->n_output; k++)
            if (*graph->node[i]->output[k])
                BXI_TRY(bxi_map_put(&self->producers, key_of(graph->node[i]->output[k]), i));
    return BX_OK;
}

static const Onnx__NodeProto *producer_of(const head *self, char *name) {
    size_t index = 0;
    return bxi_map_get(&self->producers, key_of(name), &index) ? self->graph->node[index] : NULL;
}

/* The stored tensor behind a name, or NULL. It notes an initialiser as one of the head's parameters. */
static const Onnx__TensorProto *stored_behind(head *self, char *name, bool *is_transposed) {
    for (int steps = 0; steps < MOST_TRAILING_NODES; steps++) {
        size_t index = 0;
        if (bxi_map_get(&self->initialisers, key_of(name), &index)) {
            if (self->parameter_count < MOST_HEAD_PARAMETERS)
                self->parameters[self->parameter_count++] = bxi_onnx_name(name);
            return self->graph->initializer[index];
        }
        const Onnx__NodeProto *node = producer_of(self, name);
        if (node && is_one_of(node, "Constant") && attribute_of(node, "value"))
            return attribute_of(node, "value")->t;
        if (!node || !node->n_input || !is_one_of(node, "Identity Transpose")) break;
        *is_transposed ^= is_one_of(node, "Transpose");
        name = node->input[0];
    }
    return NULL;
}

static bool take_layer(head *self, const Onnx__NodeProto *node) {
    const Onnx__AttributeProto *flag = attribute_of(node, "transB");
    bool is_conv = is_one_of(node, "Conv"), rows_are_classes = is_conv || (flag && flag->i), unused = false;
    const Onnx__TensorProto *weight =
        node->n_input > 1 ? stored_behind(self, node->input[1], &rows_are_classes) : NULL;
    if (!weight || weight->n_dims != (is_conv ? 4 : 2) ||
        !bx_dtype_is_float(bxi_onnx_dtype(weight->data_type)))
        return false;
    if (node->n_input > 2) stored_behind(self, node->input[2], &unused);
    self->node = node;
    self->weight = weight;
    self->features = weight->dims[rows_are_classes];
    return true;
}

static bool find_from(head *self, char *name) {
    self->parameter_count = 0;
    for (int steps = 0; steps < MOST_TRAILING_NODES; steps++) {
        const Onnx__NodeProto *node = producer_of(self, name);
        if (node && is_one_of(node, "Gemm MatMul Conv")) return take_layer(self, node);
        if (!node || !node->n_input || !is_one_of(node, TRAILING_OPERATORS)) break;
        name = node->input[0];
        bool unused = false;
        /* A bias may be either term of its sum. */
        if (is_one_of(node, "Add") && node->n_input == 2 && !stored_behind(self, node->input[1], &unused) &&
            stored_behind(self, node->input[0], &unused))
            name = node->input[1];
    }
    return false;
}

static bx_status find_head(head *self) {
    if (self->graph) BXI_TRY(index_graph(self));
    for (size_t i = 0; self->graph && i < self->graph->n_output; i++)
        if (find_from(self, self->graph->output[i]->name)) return BX_OK;
    return bxi_fail(
        BX_ERROR_UNSUPPORTED,
        "the model does not end in a Gemm, MatMul or Conv with float weights, as a classifier that can be "
        "fine-tuned does: export it in floats, with the classes' scores as an output");
}

static void forget(head *self) {
    bxi_map_clear(&self->producers);
    bxi_map_clear(&self->initialisers);
}

bx_module *bx_onnx_classifier(bx_module *model) {
    bx_onnx_info info = {sizeof info};
    if (bx_onnx_describe(model, &info)) return bxi_module_error();
    head self = {.graph = ((bxi_onnx_model *)model->config)->proto->graph};
    bx_module *holder = find_head(&self) ? bxi_module_error() : bx_module_new("Classifier", NULL);
    bx_list parameters = bx_module_parameters(model);
    const char *const *paths = bx_module_paths(model, BX_ROLE_PARAMETER);
    for (size_t i = 0; self.node && paths && i < parameters.count; i++)
        for (size_t k = 0; k < self.parameter_count; k++)
            if (strcmp(paths[i], self.parameters[k]) == 0)
                bx_module_register(holder, paths[i], parameters.items[i], BX_ROLE_PARAMETER);
    forget(&self);
    return holder;
}

/* ---- Dropping what the new output does not need ---- */

typedef struct needs {
    bxi_map names;
    size_t *pending, count; /* nodes whose inputs are still to be noted */
    bool *is_needed;        /* for each node */
} needs;

static bx_status need_name(const head *self, needs *needed, char *name) {
    size_t index = 0;
    if (bxi_map_get(&self->producers, key_of(name), &index) && !needed->is_needed[index]) {
        needed->is_needed[index] = true;
        needed->pending[needed->count++] = index;
    }
    return bxi_map_put(&needed->names, key_of(name), 0);
}

/* A branch or a loop may read any name of the graphs around it. */
static bx_status need_inputs(const head *self, needs *needed, const Onnx__NodeProto *node) {
    for (size_t i = 0; i < node->n_input; i++) BXI_TRY(need_name(self, needed, node->input[i]));
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__GraphProto *body = node->attribute[i]->g;
        for (size_t k = 0; body && k < body->n_node; k++) BXI_TRY(need_inputs(self, needed, body->node[k]));
        for (size_t k = 0; body && k < body->n_output; k++)
            BXI_TRY(need_name(self, needed, body->output[k]->name));
    }
    return BX_OK;
}

/* Frees the messages of a list for which `is_kept`, an expression of `i`, is false. */
#define KEEP_ONLY(list, count, is_kept)                                                                      \
    do {                                                                                                     \
        size_t kept = 0;                                                                                     \
        for (size_t i = 0; i < (count); i++)                                                                 \
            if (is_kept)                                                                                     \
                (list)[kept++] = (list)[i];                                                                  \
            else                                                                                             \
                bxi_onnx_free_message((list)[i]);                                                            \
        (count) = kept;                                                                                      \
    } while (0)

static void drop_unneeded(const head *self, const needs *needed) {
    Onnx__GraphProto *graph = self->graph;
    const bxi_map *names = &needed->names;
    KEEP_ONLY(graph->node, graph->n_node, needed->is_needed[i]);
    KEEP_ONLY(graph->initializer, graph->n_initializer,
              bxi_map_get(names, key_of(graph->initializer[i]->name), NULL));
    KEEP_ONLY(graph->value_info, graph->n_value_info,
              bxi_map_get(names, key_of(graph->value_info[i]->name), NULL));
    KEEP_ONLY(graph->input, graph->n_input,
              !bxi_map_get(&self->initialisers, key_of(graph->input[i]->name), NULL));
    KEEP_ONLY(graph->output, graph->n_output, false);
}

static bx_status keep_what_features_need(const head *self) {
    size_t count = self->graph->n_node;
    needs needed = {.pending = bxi_scope_alloc(count, sizeof(size_t)),
                    .is_needed = bxi_scope_alloc(count, sizeof(bool))};
    bx_status status =
        needed.pending && needed.is_needed ? need_name(self, &needed, self->node->input[0]) : BX_ERROR_MEMORY;
    while (status == BX_OK && needed.count)
        status = need_inputs(self, &needed, self->graph->node[needed.pending[--needed.count]]);
    if (status == BX_OK) drop_unneeded(self, &needed);
    bxi_map_clear(&needed.names);
    return status;
}

/* ---- The new head. It starts at zero, so that its first steps do not disturb the layers below. ---- */

static Onnx__TensorProto zeros(char *name, int32_t type, int64_t *dims, size_t rank) {
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT;
    size_t count = (size_t)(dims[0] * (rank > 1 ? dims[1] : 1)), size = bx_dtype_size(bxi_onnx_dtype(type));
    tensor.name = name;
    tensor.has_data_type = tensor.has_raw_data = true;
    tensor.data_type = type;
    tensor.n_dims = rank;
    tensor.dims = dims;
    tensor.raw_data = (ProtobufCBinaryData){.len = count * size, .data = bxi_scope_alloc(count, size)};
    return tensor;
}

static Onnx__NodeProto node_of(char *type, char **inputs, size_t input_count, char **output) {
    Onnx__NodeProto node = ONNX__NODE_PROTO__INIT;
    node.op_type = type;
    node.n_input = input_count;
    node.input = inputs;
    node.n_output = 1;
    node.output = output;
    return node;
}

/* Packing and parsing it gives a copy that owns its parts, as the model's own messages do. */
static Onnx__GraphProto *copy_of(const Onnx__GraphProto *graph) {
    size_t size = protobuf_c_message_get_packed_size(&graph->base);
    uint8_t *bytes = bxi_failed() ? NULL : bxi_scope_alloc(size, 1);
    if (!bytes) return NULL;
    bxi_input input =
        bxi_memory_input("the new classifier", bytes, protobuf_c_message_pack(&graph->base, bytes));
    return bxi_onnx_parse_message(&input, &onnx__graph_proto__descriptor);
}

static Onnx__GraphProto *make_head(const head *self, int64_t classes, int64_t opset) {
    char *pooled = "new_head.pooled", *logits = "new_head.logits";
    char *gemm_inputs[] = {"new_head.features", "new_head.weight", "new_head.bias"};
    bool pools = is_one_of(self->node, "Conv");
    int32_t type = self->weight->data_type;
    int64_t weight_dims[] = {self->features, classes};
    Onnx__TensorProto weight = zeros(gemm_inputs[1], type, weight_dims, 2),
                      bias = zeros(gemm_inputs[2], type, &classes, 1);

    Onnx__NodeProto pool = node_of("GlobalAveragePool", self->node->input, 1, &pooled);
    Onnx__NodeProto flatten = node_of("Flatten", pools ? &pooled : self->node->input, 1, gemm_inputs);
    Onnx__NodeProto gemm = node_of("Gemm", gemm_inputs, BXI_COUNT(gemm_inputs), &logits);
    Onnx__AttributeProto broadcast = ONNX__ATTRIBUTE_PROTO__INIT;
    broadcast.name = "broadcast";
    broadcast.has_type = broadcast.has_i = true;
    broadcast.i = 1;
    broadcast.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    gemm.attribute = (Onnx__AttributeProto *[]){&broadcast};
    gemm.n_attribute = opset < GEMM_BROADCASTS_SINCE;

    Onnx__TensorShapeProto__Dimension rows = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT, columns = rows;
    columns.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    columns.dim_value = classes;
    Onnx__TensorShapeProto shape = ONNX__TENSOR_SHAPE_PROTO__INIT;
    shape.dim = (Onnx__TensorShapeProto__Dimension *[]){&rows, &columns};
    shape.n_dim = 2;
    Onnx__TypeProto__Tensor tensor_type = ONNX__TYPE_PROTO__TENSOR__INIT;
    tensor_type.has_elem_type = true;
    tensor_type.elem_type = type;
    tensor_type.shape = &shape;
    Onnx__TypeProto output_type = ONNX__TYPE_PROTO__INIT;
    output_type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    output_type.tensor_type = &tensor_type;
    Onnx__ValueInfoProto output = ONNX__VALUE_INFO_PROTO__INIT;
    output.name = logits;
    output.type = &output_type;

    Onnx__NodeProto *nodes[] = {&pool, &flatten, &gemm};
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    /* A head that was made here before has left its features flat. */
    size_t unneeded = strcmp(self->node->input[0], gemm_inputs[0]) == 0 ? 2 : !pools;
    graph.node = nodes + unneeded;
    graph.n_node = BXI_COUNT(nodes) - unneeded;
    graph.initializer = (Onnx__TensorProto *[]){&weight, &bias};
    graph.n_initializer = 2;
    graph.output = (Onnx__ValueInfoProto *[]){&output};
    graph.n_output = 1;
    return copy_of(&graph);
}

/* `list` points to an array of pointers to messages, which takes over those of `added`. */
static bx_status move_messages(void *list, size_t *count, const void *added, size_t *added_count) {
    size_t capacity = *count;
    BXI_TRY(bxi_reserve(list, &capacity, *count + *added_count, sizeof(void *)));
    void **items;
    memcpy((void *)&items, list, sizeof items);
    memcpy((void *)(items + *count), added, *added_count * sizeof(void *));
    *count += *added_count;
    *added_count = 0;
    return BX_OK;
}

static bx_status replace(head *self, int64_t classes, int64_t opset) {
    BXI_TRY(find_head(self));
    if (classes < 1 || self->features < 1 || self->features > MOST_FEATURES ||
        classes > INT32_MAX / self->features)
        return bxi_fail(BX_ERROR_SHAPE,
                        "a classifier of %" PRId64 " features and %" PRId64 " classes cannot be made",
                        self->features, classes);
    Onnx__GraphProto *graph = self->graph, *added = make_head(self, classes, opset);
    if (added && !keep_what_features_need(self) &&
        !move_messages(&graph->node, &graph->n_node, added->node, &added->n_node) &&
        !move_messages(&graph->initializer, &graph->n_initializer, added->initializer, &added->n_initializer))
        move_messages(&graph->output, &graph->n_output, added->output, &added->n_output);
    bxi_onnx_free_message(added);
    return bx_scope_status();
}

bx_status bxi_onnx_replace_head(Onnx__ModelProto *model, int64_t classes) {
    int64_t opset = 0;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (bxi_onnx_is_default_domain(model->opset_import[i]->domain))
            opset = model->opset_import[i]->version;
    if (model->ir_version < LOOSE_INITIALISERS_SINCE) model->ir_version = LOOSE_INITIALISERS_SINCE;
    head self = {.graph = model->graph};
    bx_status status = replace(&self, classes, opset);
    forget(&self);
    return status;
}
