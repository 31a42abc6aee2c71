/* Resolves a parsed model's names and operators, and gathers all that Borax lacks into one error. */
#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "onnx/operator.h"

#include <stdarg.h>
#include <string.h>

enum {
    /* Operators search them by name, some once per input. */
    MOST_ATTRIBUTES = 64
};

typedef struct importer {
    bxi_onnx_model *model;
    const bxi_input *input;
    bxi_text lacking;
    bxi_map already_lacking;
} importer;

/* A graph that is being imported. It also sees the names of those around it. */
typedef struct name_table {
    struct name_table *outer;
    int depth;
    bxi_map ids;         /* by a hash of the name */
    bxi_onnx_node *node; /* the one being imported */
} name_table;

void *bxi_onnx_allocate(bxi_onnx_model *model, size_t count, size_t size) {
    if (bxi_reserve(&model->blocks, &model->block_capacity, model->block_count + 1, sizeof(void *)))
        return NULL;
    return model->blocks[model->block_count++] = bxi_calloc(count, size);
}

#define ALLOCATE(self, pointer, count)                                                                       \
    (((pointer) = bxi_onnx_allocate((self)->model, (count), sizeof *(pointer))) ? BX_OK : BX_ERROR_MEMORY)

void bxi_onnx_clear(bxi_onnx_model *model) {
    for (size_t i = 0; i < model->value_count; i++) bx_free(model->values[i].constant);
    for (size_t i = 0; i < model->block_count; i++) free(model->blocks[i]);
    free(model->blocks);
    free(model->values);
    bxi_onnx_free_message(model->proto);
}

static uint64_t key_of(const char *text) {
    return bxi_name_key(text, 0);
}

/* ---- What Borax lacks ---- */

static bx_status lack(importer *self, const char *format, ...) BXI_PRINTF(2);

static bx_status lack(importer *self, const char *format, ...) {
    char item[200];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(item, sizeof item, format, arguments);
    va_end(arguments);
    if (bxi_map_get(&self->already_lacking, key_of(item), NULL)) return BX_OK;
    bxi_text_printf(&self->lacking, "%s%s", self->lacking.length ? ", " : "", item);
    return bxi_map_put(&self->already_lacking, key_of(item), 0);
}

static bx_status check_element_type(importer *self, int64_t type) {
    if (bxi_onnx_dtype(type)) return BX_OK;
    const char *name = bxi_onnx_type_name(type);
    return name ? lack(self, "the type %s", name) : lack(self, "the type number %" PRId64, type);
}

/* ---- Names ---- */

static bx_status add_value(importer *self, bxi_onnx_definition definition, bxi_onnx_id *id) {
    bxi_onnx_model *model = self->model;
    BXI_TRY(bxi_reserve(&model->values, &model->value_capacity, model->value_count + 1, sizeof definition));
    *id = model->value_count++;
    model->values[*id] = definition;
    return BX_OK;
}

static bx_status give_name(importer *self, name_table *names, const char *name, bxi_onnx_id id) {
    if (!*name) return BX_OK;
    if (bxi_map_get(&names->ids, key_of(name), NULL))
        return bxi_damaged(self->input, "'%s' is defined twice", name);
    return bxi_map_put(&names->ids, key_of(name), id);
}

static bx_status define(importer *self, name_table *names, bxi_onnx_definition definition, bxi_onnx_id *id) {
    definition.depth = names->depth;
    BXI_TRY(add_value(self, definition, id));
    return give_name(self, names, definition.name, *id);
}

/* The value must then outlive the node that is being imported in its own graph. */
static bx_status use(importer *self, const name_table *names, const char *name, bxi_onnx_id *id) {
    const name_table *owner = names;
    while (owner && !bxi_map_get(&owner->ids, key_of(name), id)) owner = owner->outer;
    if (!owner) return bxi_damaged(self->input, "'%s' is used before anything defines it", name);
    bxi_onnx_definition *value = &self->model->values[*id];
    while (owner->outer && owner->depth > value->depth) owner = owner->outer;
    if (value->last_reader) value->last_reader = owner->node;
    return BX_OK;
}

/* ---- Constants ---- */

static bx_status store(importer *self, bxi_onnx_id id, bx_tensor *tensor) {
    BXI_TRY(bx_status_of(tensor));
    self->model->values[id].constant = bx_keep(tensor);
    self->model->values[id].dtype = bx_dtype_of(tensor);
    return BX_OK;
}

static bx_status store_proto(importer *self, bxi_onnx_id id, Onnx__TensorProto *proto) {
    if (!bxi_onnx_dtype(proto->data_type)) return check_element_type(self, proto->data_type);
    bx_tensor *tensor = NULL;
    BXI_TRY(bxi_onnx_read_tensor(self->input, proto, &tensor));
    return store(self, id, tensor);
}

/* A Constant has one attribute, which is a tensor, a list or a number. */
static bx_status import_constant(importer *self, name_table *names, const bxi_onnx_node *node) {
    if (node->proto->n_attribute != 1)
        return bxi_damaged(self->input, "the Constant '%s' does not have one value", node->name);
    const Onnx__AttributeProto *value = node->proto->attribute[0];
    bxi_onnx_id id = node->tensor;
    if (!id) BXI_TRY(add_value(self, (bxi_onnx_definition){0}, &id));
    self->model->values[id].name = bxi_onnx_name(node->proto->output[0]);
    BXI_TRY(give_name(self, names, self->model->values[id].name, id));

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

static bx_status import_graph(importer *self, name_table *outer, const Onnx__GraphProto *proto,
                              bxi_onnx_graph *graph);

static bool is_default_domain(char *domain) {
    return !*bxi_onnx_name(domain) || strcmp(domain, "ai.onnx") == 0;
}

static bx_status find_row(importer *self, bxi_onnx_node *node) {
    const Onnx__NodeProto *proto = node->proto;
    const char *type = bxi_onnx_name(proto->op_type);
    int64_t opset = self->model->opset;
    if (!*type) return bxi_damaged(self->input, "the node '%s' has no operator", node->name);
    if (!is_default_domain(proto->domain)) return lack(self, "%s.%s", proto->domain, type);
    if (opset < 1) return bxi_damaged(self->input, "it does not say which opset it uses");
    const bxi_onnx_operator *row = bxi_onnx_find_operator(type);
    if (!row) return lack(self, "%s", type);
    if (opset < row->since) return lack(self, "%s of opset %" PRId64, type, opset);
    node->row = row;
    return BX_OK;
}

static bx_status check_counts(const importer *self, const bxi_onnx_node *node) {
    const bxi_onnx_operator *row = node->row;
    size_t most_inputs = (size_t)(row->most_inputs ? row->most_inputs : row->least_inputs);
    size_t most_outputs = (size_t)(row->most_outputs ? row->most_outputs : 1);
    if (node->input_count < (size_t)row->least_inputs || node->input_count > most_inputs ||
        node->output_count < 1 || node->output_count > most_outputs)
        return bxi_damaged(self->input, "the %s '%s' cannot have %zu inputs and %zu outputs", row->name,
                           node->name, node->input_count, node->output_count);
    if (node->proto->n_attribute > MOST_ATTRIBUTES)
        return bxi_damaged(self->input, "the %s '%s' has %zu attributes, and the limit is %d", row->name,
                           node->name, node->proto->n_attribute, MOST_ATTRIBUTES);
    for (size_t i = 0; i < node->input_count; i++) {
        bool is_needed =
            i < (size_t)row->least_inputs || (row->most_inputs == BXI_VARIADIC && !row->is_control_flow);
        if (is_needed && !node->inputs[i])
            return bxi_damaged(self->input, "the %s '%s' lacks its input %zu", row->name, node->name, i);
    }
    return BX_OK;
}

static bx_status import_attribute(importer *self, name_table *names, bxi_onnx_node *node, size_t index) {
    const Onnx__AttributeProto *attribute = node->proto->attribute[index];
    const char *name = bxi_onnx_name(attribute->name);
    size_t length = strlen(name);
    if (!length) return bxi_damaged(self->input, "an attribute of '%s' has no name", node->name);
    if (attribute->g) {
        if (!node->graphs) BXI_TRY(ALLOCATE(self, node->graphs, node->proto->n_attribute));
        BXI_TRY(import_graph(self, names, attribute->g, &node->graphs[index]));
    }
    /* Before opset 6, this one hinted at which inputs could be overwritten. */
    if (!node->row || strcmp(name, "consumed_inputs") == 0) return BX_OK;
    if (bxi_onnx_find_word(node->row->attributes, name, length) < 0)
        return lack(self, "%s with '%s'", node->row->name, name);
    if (bxi_onnx_find_word("to dtype output_dtype output_datatype", name, length) >= 0 && attribute->i)
        return check_element_type(self, attribute->i);
    if (!attribute->t) return BX_OK;
    BXI_TRY(add_value(self, (bxi_onnx_definition){.name = node->name}, &node->tensor));
    return store_proto(self, node->tensor, attribute->t);
}

static bool is_operator(const bxi_onnx_node *node, const char *name) {
    return node->row && strcmp(node->row->name, name) == 0;
}

static bx_status define_outputs(importer *self, name_table *names, bxi_onnx_node *node) {
    bool varies = !node->row || node->row->is_control_flow;
    for (size_t i = 0; !varies && i < node->input_count; i++)
        varies =
            self->model->values[node->inputs[i]].varies && !bxi_onnx_has_input(node->row->shape_inputs, i);
    BXI_TRY(ALLOCATE(self, node->outputs, node->output_count));
    for (size_t i = 0; i < node->output_count; i++) {
        bxi_onnx_definition output = {bxi_onnx_name(node->proto->output[i]), .varies = varies,
                                      .last_reader = node};
        BXI_TRY(define(self, names, output, &node->outputs[i]));
    }
    node->previous = self->model->last_node;
    self->model->last_node = node;
    return BX_OK;
}

/* An Identity only gives a value another name, and a Constant only defines one, so neither is kept. */
static bx_status import_node(importer *self, name_table *names, const Onnx__NodeProto *proto,
                             bxi_onnx_graph *graph) {
    bxi_onnx_node *node = names->node = &graph->nodes[graph->node_count];
    *node = (bxi_onnx_node){NULL, proto, bxi_onnx_name(proto->name), proto->n_input, proto->n_output};
    if (!*node->name && proto->n_output) node->name = bxi_onnx_name(proto->output[0]);
    while (node->output_count > 1 && !*proto->output[node->output_count - 1]) node->output_count--;
    BXI_TRY(find_row(self, node));

    if (is_operator(node, "Identity") && proto->n_input == 1 && proto->n_output == 1) {
        bxi_onnx_id id = 0;
        const char *name = bxi_onnx_name(proto->input[0]);
        for (const name_table *owner = names; owner; owner = owner->outer)
            if (bxi_map_get(&owner->ids, key_of(name), &id))
                return give_name(self, names, bxi_onnx_name(proto->output[0]), id);
    }
    BXI_TRY(ALLOCATE(self, node->inputs, node->input_count));
    for (size_t i = 0; i < node->input_count; i++)
        if (*proto->input[i]) BXI_TRY(use(self, names, bxi_onnx_name(proto->input[i]), &node->inputs[i]));
    for (size_t i = 0; i < proto->n_attribute; i++) BXI_TRY(import_attribute(self, names, node, i));
    /* What is lacking may come with more inputs or outputs, and is the better thing to report. */
    if (node->row && (!self->lacking.length || is_operator(node, "Constant")))
        BXI_TRY(check_counts(self, node));
    if (is_operator(node, "Constant")) return import_constant(self, names, node);
    graph->node_count++;
    return define_outputs(self, names, node);
}

/* ---- Graphs ---- */

static bx_status read_port(importer *self, const Onnx__ValueInfoProto *proto, bx_onnx_port *port) {
    *port = (bx_onnx_port){sizeof *port, bxi_onnx_name(proto->name), .shape.rank = -1};
    switch (proto->type ? proto->type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE__NOT_SET: return BX_OK;
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE: break;
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE: return lack(self, "the type sequence");
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE: return lack(self, "the type map");
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE: return lack(self, "the type optional");
    default: return lack(self, "sparse tensors");
    }
    const Onnx__TypeProto__Tensor *type = proto->type->tensor_type;
    if (type->elem_type) BXI_TRY(check_element_type(self, type->elem_type));
    port->dtype = bxi_onnx_dtype(type->elem_type);
    if (!type->shape) return BX_OK;
    if (type->shape->n_dim > BX_MAX_RANK) return lack(self, "tensors of %zu axes", type->shape->n_dim);
    port->shape.rank = (int)type->shape->n_dim;
    for (int i = 0; i < port->shape.rank; i++) {
        const Onnx__TensorShapeProto__Dimension *size = type->shape->dim[i];
        bool is_fixed = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        port->shape.dims[i] = is_fixed && size->dim_value >= 0 ? size->dim_value : -1;
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            port->size_names[i] = bxi_onnx_name(size->dim_param);
    }
    return BX_OK;
}

/* Older files list their initialisers among the inputs too. */
static bx_status import_inputs(importer *self, name_table *names, const Onnx__GraphProto *proto,
                               bxi_onnx_graph *graph) {
    bxi_onnx_id id;
    for (size_t i = 0; i < proto->n_initializer; i++) {
        bxi_onnx_definition initialiser = {bxi_onnx_name(proto->initializer[i]->name),
                                           .is_initialiser = true};
        BXI_TRY(define(self, names, initialiser, &id));
        BXI_TRY(store_proto(self, id, proto->initializer[i]));
    }
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const Onnx__TensorProto *values = proto->sparse_initializer[i]->values;
        BXI_TRY(lack(self, "sparse tensors"));
        BXI_TRY(define(self, names, (bxi_onnx_definition){bxi_onnx_name(values ? values->name : NULL)}, &id));
    }
    BXI_TRY(ALLOCATE(self, graph->inputs, proto->n_input));
    for (size_t i = 0; i < proto->n_input; i++) {
        bx_onnx_port port;
        BXI_TRY(read_port(self, proto->input[i], &port));
        if (bxi_map_get(&names->ids, key_of(port.name), &id) && self->model->values[id].is_initialiser)
            continue;
        if (!names->outer) self->model->inputs[graph->input_count] = port;
        BXI_TRY(define(self, names, (bxi_onnx_definition){port.name, .varies = true},
                       &graph->inputs[graph->input_count++]));
    }
    return BX_OK;
}

static bx_status fill_graph(importer *self, name_table *names, const Onnx__GraphProto *proto,
                            bxi_onnx_graph *graph) {
    BXI_TRY(import_inputs(self, names, proto, graph));
    BXI_TRY(ALLOCATE(self, graph->nodes, proto->n_node));
    for (size_t i = 0; i < proto->n_node; i++) BXI_TRY(import_node(self, names, proto->node[i], graph));
    names->node = NULL;
    BXI_TRY(ALLOCATE(self, graph->outputs, proto->n_output));
    for (size_t i = 0; i < proto->n_output; i++) {
        bx_onnx_port port;
        BXI_TRY(read_port(self, proto->output[i], &port));
        if (!names->outer) self->model->outputs[i] = port;
        BXI_TRY(use(self, names, port.name, &graph->outputs[graph->output_count++]));
    }
    return BX_OK;
}

static bx_status import_graph(importer *self, name_table *outer, const Onnx__GraphProto *proto,
                              bxi_onnx_graph *graph) {
    name_table names = {outer, outer ? outer->depth + 1 : 0};
    bx_status status = fill_graph(self, &names, proto, graph);
    bxi_map_clear(&names.ids);
    return status;
}

static void link_dying_values(bxi_onnx_model *model) {
    for (bxi_onnx_id id = 1; id < model->value_count; id++) {
        bxi_onnx_definition *value = &model->values[id];
        if (!value->last_reader) continue;
        value->next_dying = value->last_reader->first_dying;
        value->last_reader->first_dying = id;
    }
}

static bx_status import_model(importer *self) {
    bxi_onnx_model *model = self->model;
    const Onnx__ModelProto *proto = model->proto;
    if (!proto->graph || proto->graph->n_output == 0)
        return bxi_damaged(self->input, "it is not an ONNX model: it has no graph with an output");
    for (size_t i = 0; i < proto->n_opset_import; i++)
        if (is_default_domain(proto->opset_import[i]->domain)) model->opset = proto->opset_import[i]->version;
    if (model->opset > BXI_ONNX_NEWEST_OPSET)
        BXI_TRY(lack(self, "opset %" PRId64 " (the newest is %d)", model->opset, BXI_ONNX_NEWEST_OPSET));

    bxi_onnx_id left_out;
    BXI_TRY(add_value(self, (bxi_onnx_definition){""}, &left_out));
    BXI_TRY(ALLOCATE(self, model->inputs, proto->graph->n_input));
    BXI_TRY(ALLOCATE(self, model->outputs, proto->graph->n_output));
    BXI_TRY(ALLOCATE(self, model->input_names, proto->graph->n_input + 1));
    BXI_TRY(import_graph(self, NULL, proto->graph, &model->graph));
    for (size_t i = 0; i < model->graph.input_count; i++) model->input_names[i] = model->inputs[i].name;
    link_dying_values(model);
    return self->lacking.failed ? BX_ERROR_MEMORY : BX_OK;
}

bx_status bxi_onnx_import(bxi_onnx_model *model, bxi_input *input) {
    model->proto = bxi_onnx_parse_message(input, &onnx__model_proto__descriptor);
    if (!model->proto) return bx_last_status();
    importer self = {model, input};
    bx_status status = import_model(&self);
    if (status == BX_OK && self.lacking.length)
        status = bxi_fail(BX_ERROR_UNSUPPORTED, "%s: the model needs what Borax does not support: %.*s",
                          input->name, (int)self.lacking.length, self.lacking.data);
    free(self.lacking.data);
    bxi_map_clear(&self.already_lacking);
    return status;
}
