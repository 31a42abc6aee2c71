/*
 * A model's own functions. Each call imports the body afresh, with the caller's values under the inputs'
 * names, so that its weights and shapes are treated as they would be in the main graph.
 */
#include "onnx/importer.h"

#include "base/memory.h"

#include <string.h>

enum {
    MOST_DEPTH = 64,
    MOST_EXPANSION = 1 << 19,
    /* Long names and lists take time too, so each of this many bytes counts as one more item. */
    BYTES_PER_ITEM = 256,
    /* The numbers of fields that the oldest schema which Borax builds with lacks. */
    NODE_OVERLOAD = 8,
    FUNCTION_DEFAULTS = 11,
    FUNCTION_OVERLOAD = 13
};

/* ---- Fields by number, whether or not the schema knows them ---- */

static const void *member_at(const ProtobufCMessage *message, unsigned offset) {
    return (const char *)message + offset;
}

/* Without the length that it starts with. Its data is NULL if it is another field. */
static ProtobufCBinaryData unknown_bytes(const ProtobufCMessageUnknownField *field, unsigned number) {
    if (field->tag != number || field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return (ProtobufCBinaryData){0};
    size_t start = 1;
    while (start < field->len && field->data[start - 1] >= 0x80) start++;
    return (ProtobufCBinaryData){field->len - start, field->data + start};
}

static ProtobufCBinaryData text_field(const ProtobufCMessage *message, unsigned number) {
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, number);
    char *text = known ? *(char *const *)member_at(message, known->offset) : NULL;
    if (text) return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        ProtobufCBinaryData bytes = unknown_bytes(&message->unknown_fields[i], number);
        if (bytes.data) return bytes;
    }
    return (ProtobufCBinaryData){0, (uint8_t *)""};
}

static bx_status parse_default(bxi_importer *self, ProtobufCBinaryData bytes, bxi_onnx_function *function) {
    bxi_onnx_model *model = self->model;
    BXI_TRY(
        bxi_reserve(&model->messages, &model->message_capacity, model->message_count + 1, sizeof(void *)));
    bxi_input part = bxi_memory_input(self->input->name, bytes.data, bytes.len);
    void *parsed = bxi_onnx_parse_message(&part, &onnx__attribute_proto__descriptor);
    if (!parsed) return bx_last_status();
    function->defaults[function->default_count++] = model->messages[model->message_count++] = parsed;
    return BX_OK;
}

static bx_status read_defaults(bxi_importer *self, bxi_onnx_function *function) {
    const ProtobufCMessage *message = &function->proto->base;
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, FUNCTION_DEFAULTS);
    if (known) {
        function->defaults = *(Onnx__AttributeProto * *const *)member_at(message, known->offset);
        function->default_count = *(const size_t *)member_at(message, known->quantifier_offset);
    } else if (message->n_unknown_fields) {
        function->defaults = bxi_onnx_allocate(self->model, message->n_unknown_fields, sizeof(void *));
        if (!function->defaults) return BX_ERROR_MEMORY;
    }
    for (unsigned i = 0; i < message->n_unknown_fields && function->default_count <= BXI_ONNX_MOST_ATTRIBUTES;
         i++) {
        ProtobufCBinaryData bytes = unknown_bytes(&message->unknown_fields[i], FUNCTION_DEFAULTS);
        if (bytes.len) BXI_TRY(parse_default(self, bytes, function));
    }
    if (function->default_count <= BXI_ONNX_MOST_ATTRIBUTES) return BX_OK;
    return bxi_damaged(self->input, "the function '%s' has more than the limit of %d attributes",
                       bxi_onnx_name(function->proto->name), BXI_ONNX_MOST_ATTRIBUTES);
}

/* ---- Finding ---- */

static uint64_t function_key(char *domain, char *name, ProtobufCBinaryData overload) {
    uint64_t key = bxi_name_key(bxi_onnx_is_default_domain(domain) ? "" : domain, 0);
    return bxi_hash(overload.data, overload.len, key ^ bxi_name_key(bxi_onnx_name(name), 1)) | 1;
}

bx_status bxi_onnx_list_functions(bxi_importer *self) {
    const Onnx__ModelProto *model = self->model->proto;
    BXI_TRY(BXI_ALLOCATE(self, self->functions, model->n_functions));
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *proto = self->functions[i].proto = model->functions[i];
        uint64_t key = function_key(proto->domain, proto->name, text_field(&proto->base, FUNCTION_OVERLOAD));
        if (bxi_map_get(&self->functions_by_name, key, NULL))
            return bxi_damaged(self->input, "the function '%s' is defined twice", bxi_onnx_name(proto->name));
        BXI_TRY(bxi_map_put(&self->functions_by_name, key, i));
        BXI_TRY(read_defaults(self, &self->functions[i]));
        self->functions[i].size = protobuf_c_message_get_packed_size(&proto->base);
    }
    return BX_OK;
}

const bxi_onnx_function *bxi_onnx_find_function(const bxi_importer *self, const Onnx__NodeProto *node) {
    if (self->functions_by_name.count == 0) return NULL;
    if (bxi_onnx_is_default_domain(node->domain) && bxi_onnx_find_operator(bxi_onnx_name(node->op_type)))
        return NULL;
    size_t index;
    uint64_t key = function_key(node->domain, node->op_type, text_field(&node->base, NODE_OVERLOAD));
    return bxi_map_get(&self->functions_by_name, key, &index) ? &self->functions[index] : NULL;
}

/* ---- Limits ---- */

bx_status bxi_onnx_nest(const bxi_importer *self, bxi_name_table *outer, bxi_name_table *inner) {
    *inner = (bxi_name_table){outer, outer->depth + 1, .function = outer->function, .caller = outer->caller};
    if (inner->depth <= MOST_DEPTH) return BX_OK;
    return bxi_damaged(self->input, "its functions and graphs nest deeper than the limit of %d", MOST_DEPTH);
}

bx_status bxi_onnx_count_expansion(bxi_importer *self, const bxi_name_table *names, size_t count) {
    if (names->function) self->expansion += count;
    if (self->expansion <= MOST_EXPANSION) return BX_OK;
    return bxi_unsupported(self->input,
                           "its functions expand past the limit of %d nodes, values and attributes",
                           MOST_EXPANSION);
}

/* ---- Calls ---- */

static Onnx__AttributeProto *named(Onnx__AttributeProto *const *attributes, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (attributes[i]->name && strcmp(attributes[i]->name, name) == 0) return attributes[i];
    return NULL;
}

/* NULL for a reference that the caller and the defaults both leave out. */
static Onnx__AttributeProto *source_of(const bxi_name_table *names, Onnx__AttributeProto *attribute) {
    const char *wanted = attribute->ref_attr_name;
    if (!wanted || !*wanted) return attribute;
    Onnx__AttributeProto *given = named(names->caller->attribute, names->caller->n_attribute, wanted);
    return given ? given : named(names->function->defaults, names->function->default_count, wanted);
}

bx_status bxi_onnx_bind_attributes(bxi_importer *self, const bxi_name_table *names,
                                   const Onnx__NodeProto **node) {
    const Onnx__NodeProto *written = *node;
    if (!names->function) return BX_OK;
    BXI_TRY(bxi_onnx_count_expansion(self, names,
                                     1 + written->n_input + written->n_output + written->n_attribute));
    if (written->n_attribute == 0) return BX_OK;
    Onnx__NodeProto *bound = NULL;
    Onnx__AttributeProto *copies = NULL;
    BXI_TRY(BXI_ALLOCATE(self, bound, 1));
    BXI_TRY(BXI_ALLOCATE(self, copies, written->n_attribute));
    *bound = *written;
    bound->n_attribute = 0;
    bound->attribute = bxi_onnx_allocate(self->model, written->n_attribute, sizeof(void *));
    if (!bound->attribute) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < written->n_attribute; i++) {
        const Onnx__AttributeProto *source = source_of(names, written->attribute[i]);
        if (!source) continue;
        BXI_TRY(bxi_onnx_count_expansion(
            self, names, (source->n_ints + source->n_floats) * sizeof(int64_t) / BYTES_PER_ITEM));
        copies[i] = *source;
        copies[i].name = written->attribute[i]->name;
        bound->attribute[bound->n_attribute++] = &copies[i];
    }
    *node = bound;
    return BX_OK;
}

static bx_status import_body(bxi_importer *self, bxi_name_table *names, const bxi_onnx_node *call) {
    const Onnx__FunctionProto *proto = names->function->proto;
    bxi_onnx_graph *body = call->graphs;
    BXI_TRY(bxi_onnx_count_expansion(
        self, names, proto->n_input + proto->n_output + names->function->size / BYTES_PER_ITEM));
    for (size_t i = 0; i < proto->n_input; i++)
        BXI_TRY(bxi_onnx_give_name(self, names, bxi_onnx_name(proto->input[i]),
                                   i < call->input_count ? call->inputs[i] : 0));
    BXI_TRY(BXI_ALLOCATE(self, body->nodes, proto->n_node));
    for (size_t i = 0; i < proto->n_node; i++)
        BXI_TRY(bxi_onnx_import_node(self, names, proto->node[i], body));
    names->node = NULL;
    BXI_TRY(BXI_ALLOCATE(self, body->outputs, call->output_count));
    for (; body->output_count < call->output_count; body->output_count++)
        BXI_TRY(bxi_onnx_use(self, names, bxi_onnx_name(proto->output[body->output_count]),
                             &body->outputs[body->output_count]));
    return BX_OK;
}

bx_status bxi_onnx_import_call(bxi_importer *self, bxi_name_table *names, const bxi_onnx_function *function,
                               bxi_onnx_node *node) {
    if (node->input_count > function->proto->n_input || node->output_count > function->proto->n_output ||
        node->proto->n_attribute > BXI_ONNX_MOST_ATTRIBUTES)
        return bxi_damaged(self->input,
                           "the call '%s' cannot have %zu inputs, %zu outputs and %zu attributes", node->name,
                           node->input_count, node->output_count, node->proto->n_attribute);
    node->row = &bxi_onnx_function_call;
    BXI_TRY(BXI_ALLOCATE(self, node->graphs, 1));
    bxi_name_table inner;
    BXI_TRY(bxi_onnx_nest(self, names, &inner));
    inner.is_function = true;
    inner.function = function;
    inner.caller = node->proto;
    bx_status status = import_body(self, &inner, node);
    bxi_map_clear(&inner.ids);
    return status;
}
