/* Importing one node: its operator or function, its attributes, and the values that it reads and defines. */
#include "onnx/importer.h"

#include <string.h>

/* ---- Constants ---- */

static bx_status store(bxi_importer *self, bxi_onnx_id id, bx_tensor *tensor) {
    BXI_TRY(bx_status_of(tensor));
    self->model->values[id].constant = bx_keep(tensor);
    self->model->values[id].dtype = bx_dtype_of(tensor);
    return BX_OK;
}

bx_status bxi_onnx_store_tensor(bxi_importer *self, bxi_onnx_id id, Onnx__TensorProto *proto) {
    self->model->values[id].message = proto;
    if (!bxi_onnx_dtype(proto->data_type)) return bxi_onnx_check_type(self, proto->data_type);
    /* A function's constant is met at each call, but its message gives up its elements at the first. */
    bxi_onnx_id earlier;
    if (bxi_map_get(&self->stored_tensors, (uintptr_t)proto, &earlier))
        return store(self, id, bx_snapshot(self->model->values[earlier].constant));
    BXI_TRY(bxi_map_put(&self->stored_tensors, (uintptr_t)proto, id));
    bx_tensor *tensor = NULL;
    BXI_TRY(bxi_onnx_read_tensor(self->input, proto, &tensor));
    return store(self, id, tensor);
}

/* A Constant has one attribute, which is a tensor, a list or a number. */
static bx_status import_constant(bxi_importer *self, bxi_name_table *names, const bxi_onnx_node *node) {
    if (node->proto->n_attribute != 1)
        return bxi_damaged(self->input, "the Constant '%s' does not have one value", node->name);
    const Onnx__AttributeProto *value = node->proto->attribute[0];
    bxi_onnx_id id = node->tensor;
    if (!id) BXI_TRY(bxi_onnx_add_value(self, (bxi_onnx_definition){0}, &id));
    self->model->values[id].name = bxi_onnx_name(node->proto->output[0]);
    BXI_TRY(bxi_onnx_give_name(self, names, self->model->values[id].name, id));

    const bx_tensor_opts *integers = BX_OPTS(tensor, .dtype = BX_I64);
    switch (bxi_onnx_find_word("value_int value_ints value_float value_floats value", value->name,
                               strlen(value->name))) {
    case 0: return store(self, id, bx_from_host(&value->i, BX_RANK0, integers));
    case 1: return store(self, id, bx_from_host(value->ints, BX_SHAPE((int64_t)value->n_ints), integers));
    case 2: return store(self, id, bx_from_host(&value->f, BX_RANK0, NULL));
    case 3: return store(self, id, bx_from_host(value->floats, BX_SHAPE((int64_t)value->n_floats), NULL));
    case 4:
        return value->t ? BX_OK : bxi_damaged(self->input, "the Constant '%s' holds no tensor", node->name);
    default: return BX_OK;
    }
}

/* ---- Nodes ---- */

bool bxi_onnx_is_default_domain(char *domain) {
    return !*bxi_onnx_name(domain) || strcmp(domain, "ai.onnx") == 0;
}

static bx_status find_row(bxi_importer *self, bxi_onnx_node *node) {
    const Onnx__NodeProto *proto = node->proto;
    const char *type = bxi_onnx_name(proto->op_type);
    int64_t opset = self->model->opset;
    if (!*type) return bxi_damaged(self->input, "the node '%s' has no operator", node->name);
    if (!bxi_onnx_is_default_domain(proto->domain)) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s.%s", proto->domain, type);
        node->row = bxi_onnx_find_operator(name);
        return node->row ? BX_OK : bxi_onnx_lack(self, "%s.%s", proto->domain, type);
    }
    if (opset < 1) return bxi_damaged(self->input, "it does not say which opset it uses");
    const bxi_onnx_operator *row = bxi_onnx_find_operator(type);
    if (!row) return bxi_onnx_lack(self, "%s", type);
    if (opset < row->since) return bxi_onnx_lack(self, "%s of opset %" PRId64, type, opset);
    node->row = row;
    return BX_OK;
}

static bx_status check_counts(const bxi_importer *self, const bxi_onnx_node *node) {
    const bxi_onnx_operator *row = node->row;
    size_t most_inputs = (size_t)(row->most_inputs ? row->most_inputs : row->least_inputs);
    size_t most_outputs = (size_t)(row->most_outputs ? row->most_outputs : 1);
    if (node->input_count < (size_t)row->least_inputs || node->input_count > most_inputs ||
        node->output_count < 1 || node->output_count > most_outputs)
        return bxi_damaged(self->input, "the %s '%s' cannot have %zu inputs and %zu outputs", row->name,
                           node->name, node->input_count, node->output_count);
    if (node->proto->n_attribute > BXI_ONNX_MOST_ATTRIBUTES)
        return bxi_damaged(self->input, "the %s '%s' has %zu attributes, and the limit is %d", row->name,
                           node->name, node->proto->n_attribute, BXI_ONNX_MOST_ATTRIBUTES);
    for (size_t i = 0; i < node->input_count; i++) {
        bool is_needed =
            i < (size_t)row->least_inputs || (row->most_inputs == BXI_VARIADIC && !row->is_control_flow);
        if (is_needed && !node->inputs[i])
            return bxi_damaged(self->input, "the %s '%s' lacks its input %zu", row->name, node->name, i);
    }
    return BX_OK;
}

static bx_status import_attribute(bxi_importer *self, bxi_name_table *names, bxi_onnx_node *node,
                                  size_t index) {
    const Onnx__AttributeProto *attribute = node->proto->attribute[index];
    const char *name = bxi_onnx_name(attribute->name);
    size_t length = strlen(name);
    if (!length) return bxi_damaged(self->input, "an attribute of '%s' has no name", node->name);
    if (attribute->g) {
        if (!node->graphs) BXI_TRY(BXI_ALLOCATE(self, node->graphs, node->proto->n_attribute));
        BXI_TRY(bxi_onnx_import_graph(self, names, attribute->g, &node->graphs[index]));
    }
    /* Before opset 6, this one hinted at which inputs could be overwritten. */
    if (!node->row || strcmp(name, "consumed_inputs") == 0) return BX_OK;
    if (bxi_onnx_find_word(node->row->attributes, name, length) < 0)
        return bxi_onnx_lack(self, "%s with '%s'", node->row->name, name);
    if (bxi_onnx_find_word("to dtype output_dtype output_datatype", name, length) >= 0 && attribute->i)
        return bxi_onnx_check_type(self, attribute->i);
    if (!attribute->t) return BX_OK;
    BXI_TRY(bxi_onnx_add_value(self, (bxi_onnx_definition){.name = node->name}, &node->tensor));
    return bxi_onnx_store_tensor(self, node->tensor, attribute->t);
}

static bool is_operator(const bxi_onnx_node *node, const char *name) {
    return node->row && strcmp(node->row->name, name) == 0;
}

/* Exporters leave Dropout nodes in models for inference, and those need no generator. */
static bool may_draw(const bxi_importer *self, const bxi_onnx_node *node) {
    if (!is_operator(node, "Dropout")) return node->row && node->row->is_random;
    if (node->input_count < 3 || !node->inputs[2]) return self->model->opset < 7;
    bx_tensor *is_training = self->model->values[node->inputs[2]].constant;
    return !is_training || bx_numel(is_training) != 1 || bx_item(is_training) != 0;
}

/* Without a seed of its own, a node's draws follow from its place in the model. */
static bx_status add_generator(bxi_importer *self, bxi_onnx_node *node) {
    uint64_t seed = (UINT64_C(1) << 32) + self->model->value_count;
    for (size_t i = 0; i < node->proto->n_attribute; i++) {
        const Onnx__AttributeProto *given = node->proto->attribute[i];
        if (strcmp(given->name, "seed") == 0)
            seed = given->has_f ? bxi_float_bits(given->f) : (uint64_t)given->i;
    }
    bxi_onnx_definition generator = {.name = node->name, .is_generator = true, .seed = seed};
    return bxi_onnx_add_value(self, generator, &node->generator);
}

static bx_status define_outputs(bxi_importer *self, bxi_name_table *names, bxi_onnx_node *node) {
    bool varies = !node->row || node->row->is_control_flow || node->generator;
    for (size_t i = 0; !varies && i < node->input_count; i++)
        varies =
            self->model->values[node->inputs[i]].varies && !bxi_onnx_has_input(node->row->shape_inputs, i);
    BXI_TRY(BXI_ALLOCATE(self, node->outputs, node->output_count));
    for (size_t i = 0; i < node->output_count; i++) {
        bxi_onnx_definition output = {bxi_onnx_name(node->proto->output[i]), .varies = varies,
                                      .last_reader = node};
        BXI_TRY(bxi_onnx_define(self, names, output, &node->outputs[i]));
    }
    node->previous = self->model->last_node;
    self->model->last_node = node;
    return BX_OK;
}

/* An Identity only gives a value another name, and a Constant only defines one, so neither is kept. */
bx_status bxi_onnx_import_node(bxi_importer *self, bxi_name_table *names, const Onnx__NodeProto *proto,
                               bxi_onnx_graph *graph) {
    BXI_TRY(bxi_onnx_bind_attributes(self, names, &proto));
    bxi_onnx_node *node = names->node = &graph->nodes[graph->node_count];
    *node = (bxi_onnx_node){NULL, proto, bxi_onnx_name(proto->name), proto->n_input, proto->n_output};
    if (!*node->name && proto->n_output) node->name = bxi_onnx_name(proto->output[0]);
    while (node->output_count > 1 && !*proto->output[node->output_count - 1]) node->output_count--;
    const bxi_onnx_function *function = bxi_onnx_find_function(self, proto);
    if (!function) BXI_TRY(find_row(self, node));

    if (is_operator(node, "Identity") && proto->n_input == 1 && proto->n_output == 1) {
        bxi_onnx_id id = 0;
        if (bxi_onnx_find_name(names, bxi_onnx_name(proto->input[0]), &id))
            return bxi_onnx_give_name(self, names, bxi_onnx_name(proto->output[0]), id);
    }
    BXI_TRY(BXI_ALLOCATE(self, node->inputs, node->input_count));
    for (size_t i = 0; i < node->input_count; i++)
        if (*proto->input[i])
            BXI_TRY(bxi_onnx_use(self, names, bxi_onnx_name(proto->input[i]), &node->inputs[i]));
    if (function) BXI_TRY(bxi_onnx_import_call(self, names, function, node));
    for (size_t i = 0; !function && i < proto->n_attribute; i++)
        BXI_TRY(import_attribute(self, names, node, i));
    /* What is lacking may come with more inputs or outputs, and is the better thing to report. */
    if (node->row && (!self->lacking.length || is_operator(node, "Constant")))
        BXI_TRY(check_counts(self, node));
    if (is_operator(node, "Constant")) return import_constant(self, names, node);
    if (may_draw(self, node)) BXI_TRY(add_generator(self, node));
    graph->node_count++;
    return define_outputs(self, names, node);
}
