/* Resolves a parsed model's names and operators, and gathers all that Borax lacks into one error. */
#include "onnx/importer.h"

#include "base/memory.h"

#include <stdarg.h>
#include <string.h>

void *bxi_onnx_allocate(bxi_onnx_model *model, size_t count, size_t size) {
    if (bxi_reserve(&model->blocks, &model->block_capacity, model->block_count + 1, sizeof(void *)))
        return NULL;
    return model->blocks[model->block_count++] = bxi_calloc(count, size);
}

void bxi_onnx_clear(bxi_onnx_model *model) {
    for (size_t i = 0; i < model->value_count; i++) {
        bx_free(model->values[i].constant);
        bx_free(model->values[i].common);
    }
    for (size_t i = 0; i < model->block_count; i++) free(model->blocks[i]);
    free(model->blocks);
    free(model->values);
    for (size_t i = 0; i < model->message_count; i++) bxi_onnx_free_message(model->messages[i]);
    free(model->messages);
    bxi_onnx_free_message(model->proto);
}

static uint64_t key_of(const char *text) {
    return bxi_name_key(text, 0);
}

/* ---- What Borax lacks ---- */

bx_status bxi_onnx_lack(bxi_importer *self, const char *format, ...) {
    char item[200];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(item, sizeof item, format, arguments);
    va_end(arguments);
    if (bxi_map_get(&self->already_lacking, key_of(item), NULL)) return BX_OK;
    bxi_text_printf(&self->lacking, "%s%s", self->lacking.length ? ", " : "", item);
    return bxi_map_put(&self->already_lacking, key_of(item), 0);
}

bx_status bxi_onnx_check_type(bxi_importer *self, int64_t type) {
    if (bxi_onnx_dtype(type)) return BX_OK;
    const char *name = bxi_onnx_type_name(type);
    return name ? bxi_onnx_lack(self, "the type %s", name)
                : bxi_onnx_lack(self, "the type number %" PRId64, type);
}

/* ---- Names ---- */

bx_status bxi_onnx_add_value(bxi_importer *self, bxi_onnx_definition definition, bxi_onnx_id *id) {
    bxi_onnx_model *model = self->model;
    BXI_TRY(bxi_reserve(&model->values, &model->value_capacity, model->value_count + 1, sizeof definition));
    *id = model->value_count++;
    model->values[*id] = definition;
    return BX_OK;
}

bx_status bxi_onnx_give_name(bxi_importer *self, bxi_name_table *names, const char *name, bxi_onnx_id id) {
    if (!*name) return BX_OK;
    if (bxi_map_get(&names->ids, key_of(name), NULL))
        return bxi_damaged(self->input, "'%s' is defined twice", name);
    return bxi_map_put(&names->ids, key_of(name), id);
}

bx_status bxi_onnx_define(bxi_importer *self, bxi_name_table *names, bxi_onnx_definition definition,
                          bxi_onnx_id *id) {
    definition.depth = names->depth;
    BXI_TRY(bxi_onnx_add_value(self, definition, id));
    return bxi_onnx_give_name(self, names, definition.name, *id);
}

const bxi_name_table *bxi_onnx_find_name(const bxi_name_table *names, const char *name, bxi_onnx_id *id) {
    while (names && !bxi_map_get(&names->ids, key_of(name), id))
        names = names->is_function ? NULL : names->outer;
    return names;
}

bx_status bxi_onnx_use(bxi_importer *self, const bxi_name_table *names, const char *name, bxi_onnx_id *id) {
    const bxi_name_table *owner = bxi_onnx_find_name(names, name, id);
    if (!owner) return bxi_damaged(self->input, "'%s' is never defined, or depends on itself", name);
    bxi_onnx_definition *value = &self->model->values[*id];
    while (owner->outer && owner->depth > value->depth) owner = owner->outer;
    if (value->last_reader) value->last_reader = owner->node;
    return BX_OK;
}

/* ---- Graphs ---- */

static bx_status read_port(bxi_importer *self, const bxi_name_table *names, const Onnx__ValueInfoProto *proto,
                           bx_onnx_port *port) {
    *port = (bx_onnx_port){sizeof *port, bxi_onnx_name(proto->name), .shape.rank = -1};
    switch (proto->type ? proto->type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE__NOT_SET: return BX_OK;
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE: break;
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        return names->outer ? BX_OK : bxi_onnx_lack(self, "a sequence as the model's input or output");
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE: return bxi_onnx_lack(self, "the type map");
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE: return bxi_onnx_lack(self, "the type optional");
    default: return bxi_onnx_lack(self, "sparse tensors");
    }
    const Onnx__TypeProto__Tensor *type = proto->type->tensor_type;
    if (type->elem_type) BXI_TRY(bxi_onnx_check_type(self, type->elem_type));
    port->dtype = bxi_onnx_dtype(type->elem_type);
    if (!type->shape) return BX_OK;
    if (type->shape->n_dim > BX_MAX_RANK)
        return bxi_onnx_lack(self, "tensors of %zu axes", type->shape->n_dim);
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
static bx_status import_inputs(bxi_importer *self, bxi_name_table *names, const Onnx__GraphProto *proto,
                               bxi_onnx_graph *graph) {
    bxi_onnx_id id;
    for (size_t i = 0; i < proto->n_initializer; i++) {
        bxi_onnx_definition initialiser = {bxi_onnx_name(proto->initializer[i]->name),
                                           .is_initialiser = true};
        BXI_TRY(bxi_onnx_define(self, names, initialiser, &id));
        BXI_TRY(bxi_onnx_store_tensor(self, id, proto->initializer[i]));
    }
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const Onnx__TensorProto *values = proto->sparse_initializer[i]->values;
        BXI_TRY(bxi_onnx_lack(self, "sparse tensors"));
        BXI_TRY(bxi_onnx_define(self, names,
                                (bxi_onnx_definition){bxi_onnx_name(values ? values->name : NULL)}, &id));
    }
    BXI_TRY(BXI_ALLOCATE(self, graph->inputs, proto->n_input));
    for (size_t i = 0; i < proto->n_input; i++) {
        bx_onnx_port port;
        BXI_TRY(read_port(self, names, proto->input[i], &port));
        if (bxi_map_get(&names->ids, key_of(port.name), &id) && self->model->values[id].is_initialiser)
            continue;
        if (!names->outer) self->model->inputs[graph->input_count] = port;
        BXI_TRY(bxi_onnx_define(self, names, (bxi_onnx_definition){port.name, .varies = true},
                                &graph->inputs[graph->input_count++]));
    }
    return BX_OK;
}

static bx_status fill_graph(bxi_importer *self, bxi_name_table *names, const Onnx__GraphProto *proto,
                            bxi_onnx_graph *graph) {
    BXI_TRY(bxi_onnx_count_expansion(self, names,
                                     1 + proto->n_input + proto->n_output + proto->n_initializer +
                                         proto->n_sparse_initializer));
    BXI_TRY(import_inputs(self, names, proto, graph));
    BXI_TRY(BXI_ALLOCATE(self, graph->nodes, proto->n_node));
    for (size_t i = 0; i < proto->n_node; i++)
        BXI_TRY(bxi_onnx_import_node(self, names, proto->node[i], graph));
    names->node = NULL;
    BXI_TRY(BXI_ALLOCATE(self, graph->outputs, proto->n_output));
    for (size_t i = 0; i < proto->n_output; i++) {
        bx_onnx_port port;
        BXI_TRY(read_port(self, names, proto->output[i], &port));
        if (!names->outer) self->model->outputs[i] = port;
        BXI_TRY(bxi_onnx_use(self, names, port.name, &graph->outputs[graph->output_count++]));
    }
    return BX_OK;
}

bx_status bxi_onnx_import_graph(bxi_importer *self, bxi_name_table *outer, const Onnx__GraphProto *proto,
                                bxi_onnx_graph *graph) {
    bxi_name_table names = {0};
    if (outer) BXI_TRY(bxi_onnx_nest(self, outer, &names));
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

static void read_opset(bxi_onnx_model *model, Onnx__OperatorSetIdProto *const *opsets, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (bxi_onnx_is_default_domain(opsets[i]->domain)) model->opset = opsets[i]->version;
}

static bx_status import_model(bxi_importer *self) {
    bxi_onnx_model *model = self->model;
    const Onnx__ModelProto *proto = model->proto;
    if (!proto->graph || proto->graph->n_output == 0)
        return bxi_damaged(self->input, "it is not an ONNX model: it has no graph with an output");
    /* A model whose nodes all call functions may leave the opset to them. */
    for (size_t i = 0; i < proto->n_functions; i++)
        read_opset(model, proto->functions[i]->opset_import, proto->functions[i]->n_opset_import);
    read_opset(model, proto->opset_import, proto->n_opset_import);
    if (model->opset > BXI_ONNX_NEWEST_OPSET)
        BXI_TRY(
            bxi_onnx_lack(self, "opset %" PRId64 " (the newest is %d)", model->opset, BXI_ONNX_NEWEST_OPSET));

    BXI_TRY(bxi_onnx_sort_nodes(model->proto));
    BXI_TRY(bxi_onnx_list_functions(self));
    bxi_onnx_id left_out;
    BXI_TRY(bxi_onnx_add_value(self, (bxi_onnx_definition){""}, &left_out));
    BXI_TRY(BXI_ALLOCATE(self, model->inputs, proto->graph->n_input));
    BXI_TRY(BXI_ALLOCATE(self, model->outputs, proto->graph->n_output));
    BXI_TRY(BXI_ALLOCATE(self, model->input_names, proto->graph->n_input + 1));
    BXI_TRY(bxi_onnx_import_graph(self, NULL, proto->graph, &model->graph));
    for (size_t i = 0; i < model->graph.input_count; i++) model->input_names[i] = model->inputs[i].name;
    link_dying_values(model);
    return self->lacking.failed ? BX_ERROR_MEMORY : BX_OK;
}

bx_status bxi_onnx_import(bxi_onnx_model *model, bxi_input *input, int64_t new_classes) {
    model->proto = bxi_onnx_parse_message(input, &onnx__model_proto__descriptor);
    if (!model->proto) return bx_last_status();
    if (new_classes) BXI_TRY(bxi_onnx_replace_head(model->proto, new_classes));
    bxi_importer self = {model, input};
    bx_status status = import_model(&self);
    if (status == BX_OK && self.lacking.length)
        status = bxi_fail(BX_ERROR_UNSUPPORTED, "%s: the model needs what Borax does not support: %.*s",
                          input->name, (int)self.lacking.length, self.lacking.data);
    free(self.lacking.data);
    bxi_map_clear(&self.already_lacking);
    bxi_map_clear(&self.functions_by_name);
    bxi_map_clear(&self.stored_tensors);
    return status;
}
