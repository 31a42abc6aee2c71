/* A graph as ONNX's messages, with a readable name of its own for everything. */
#include "base/map.h"
#include "formats/elements.h"
#include "onnx/export/export.h"

#include <float.h>
#include <inttypes.h>

enum {
    /* The file format that each opset came with. A later one would only shut out older runtimes. */
    IR_VERSION_OF_OPSET_18 = 8,
    IR_VERSION_OF_OPSET_19 = 9,
    NUMBER_CAPACITY = 32
};

typedef struct describer {
    const bxi_export_graph *graph;
    bxi_export_message *result;
    Onnx__GraphProto *proto;
    bool is_for_running;
    char **names;    /* of values, by place */
    bxi_map taken;   /* from a name to the number of times that it was wanted */
    bxi_map numbers; /* from a name for some numbers to the place of the first value with those */
} describer;

/* An initialised message that the scope frees. */
static void *new_message(const ProtobufCMessageDescriptor *type) {
    void *message = bxi_scope_alloc(1, type->sizeof_message);
    if (message) protobuf_c_message_init(type, message);
    return message;
}

static char *unique_name(describer *self, const char *wanted) {
    size_t count = 0;
    if (!wanted) return NULL;
    bool is_taken = bxi_map_get(&self->taken, bxi_name_key(wanted, 0), &count);
    if (bxi_map_put(&self->taken, bxi_name_key(wanted, 0), count + 1)) return NULL;
    return is_taken ? unique_name(self, bxi_onnx_text("%s_%zu", wanted, count)) : (char *)wanted;
}

static int32_t type_of(bx_dtype dtype) {
    for (int32_t type = 1; bxi_onnx_type_name(type); type++)
        if (bxi_onnx_dtype(type) == dtype) return type;
    bxi_raise(BX_ERROR_UNSUPPORTED, "a tensor of %s cannot be written as ONNX", bx_dtype_name(dtype));
    return 0;
}

/* ---- Inputs and outputs ---- */

static Onnx__TensorShapeProto *describe_shape(const char *name, const bx_shape *shape,
                                              bxi_varying_axes axes) {
    Onnx__TensorShapeProto *proto = new_message(&onnx__tensor_shape_proto__descriptor);
    if (!proto || !(proto->dim = bxi_scope_alloc(BX_MAX_RANK, sizeof(void *)))) return NULL;
    for (int axis = 0; axis < shape->rank; axis++) {
        Onnx__TensorShapeProto__Dimension *size =
            new_message(&onnx__tensor_shape_proto__dimension__descriptor);
        if (!size) return NULL;
        proto->dim[proto->n_dim++] = size;
        size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        size->dim_value = shape->dims[axis];
        if (!bxi_has_axis(axes.all, axis)) continue;
        size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        size->dim_param = bxi_has_axis(axes.batch, axis) ? "batch" : bxi_onnx_text("%s_size%d", name, axis);
    }
    return proto;
}

/* Without `axes` it declares no shape. */
static Onnx__ValueInfoProto *describe_port(const describer *self, const bxi_export_value *value,
                                           const bxi_varying_axes *axes) {
    Onnx__ValueInfoProto *port = new_message(&onnx__value_info_proto__descriptor);
    Onnx__TypeProto *type = new_message(&onnx__type_proto__descriptor);
    Onnx__TypeProto__Tensor *tensor = new_message(&onnx__type_proto__tensor__descriptor);
    if (!port || !type || !tensor || bxi_failed()) return NULL;
    port->name = self->names[value->place];
    port->type = type;
    type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type->tensor_type = tensor;
    tensor->has_elem_type = true;
    tensor->elem_type = type_of(value->dtype);
    if (axes) tensor->shape = describe_shape(port->name, &value->shape, *axes);
    return port;
}

/* ---- Nodes ---- */

static Onnx__AttributeProto *describe_attribute(const bxi_export_attribute *attribute) {
    Onnx__AttributeProto *proto = new_message(&onnx__attribute_proto__descriptor);
    if (!proto) return NULL;
    proto->name = (char *)attribute->name;
    proto->has_type = true;
    switch (attribute->kind) {
    case BXI_ATTRIBUTE_INT:
    case BXI_ATTRIBUTE_DTYPE:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        proto->has_i = true;
        proto->i =
            attribute->kind == BXI_ATTRIBUTE_INT ? attribute->ints[0] : type_of((bx_dtype)attribute->ints[0]);
        break;
    case BXI_ATTRIBUTE_INTS:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        proto->ints = (int64_t *)attribute->ints;
        proto->n_ints = (size_t)attribute->count;
        break;
    case BXI_ATTRIBUTE_REAL:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        proto->has_f = true;
        proto->f = (float)attribute->real;
        break;
    case BXI_ATTRIBUTE_TEXT:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        proto->has_s = true;
        proto->s = (ProtobufCBinaryData){.len = strlen(attribute->text), .data = (uint8_t *)attribute->text};
        break;
    }
    return proto;
}

/* With room for so many of each. */
static Onnx__NodeProto *add_node(describer *self, const char *op, size_t inputs, size_t outputs,
                                 size_t attributes) {
    Onnx__NodeProto *proto = new_message(&onnx__node_proto__descriptor);
    if (!proto) return NULL;
    proto->op_type = (char *)op;
    proto->input = bxi_scope_alloc(proto->n_input = inputs, sizeof(void *));
    proto->output = bxi_scope_alloc(proto->n_output = outputs, sizeof(void *));
    proto->attribute = bxi_scope_alloc(proto->n_attribute = attributes, sizeof(void *));
    if (!proto->input || !proto->output || !proto->attribute) return NULL;
    return self->proto->node[self->proto->n_node++] = proto;
}

/* ---- Constants ---- */

static Onnx__TensorProto *describe_tensor(const bxi_export_value *value) {
    Onnx__TensorProto *tensor = new_message(&onnx__tensor_proto__descriptor);
    if (!tensor) return NULL;
    tensor->dims = (int64_t *)value->shape.dims;
    tensor->n_dims = (size_t)value->shape.rank;
    tensor->has_data_type = true;
    tensor->data_type = type_of(value->dtype);
    return tensor;
}

static void describe_stored(describer *self, const bxi_export_value *value) {
    char *name = self->names[value->place] = unique_name(self, value->name ? value->name : "table");
    Onnx__TensorProto *tensor = describe_tensor(value);
    if (!tensor) return;
    tensor->name = name;
    self->result->weights[self->result->weight_count++] = (bxi_onnx_weight){tensor, value->stored};
    if (self->is_for_running)
        self->proto->input[self->proto->n_input++] = describe_port(self, value, NULL);
    else
        self->proto->initializer[self->proto->n_initializer++] = tensor;
}

/* Such as "f32/0.5" or "i64s/-1_512". It tells any two apart. */
static char *spell_numbers(const bxi_export_value *value) {
    size_t count = (size_t)bxi_shape_numel(&value->shape), capacity = (count + 1) * NUMBER_CAPACITY;
    char *text = bxi_scope_alloc(capacity, 1);
    if (!text) return NULL;
    size_t used =
        (size_t)snprintf(text, capacity, "%s%s", bx_dtype_name(value->dtype), value->shape.rank ? "s" : "");
    for (size_t i = 0; i < count; i++) {
        bxi_number number = bxi_round_number(value->numbers[i], value->dtype);
        char separator = i ? '_' : '/';
        int digits = value->dtype == BX_F64 ? DBL_DECIMAL_DIG : FLT_DECIMAL_DIG;
        used +=
            (size_t)(bxi_is_float(value->dtype)
                         ? snprintf(text + used, capacity - used, "%c%.*g", separator, digits, number.real)
                         : snprintf(text + used, capacity - used, "%c%" PRId64, separator, number.integer));
    }
    return text;
}

static bx_status encode_numbers(const bxi_export_value *value, Onnx__TensorProto *tensor) {
    size_t count = (size_t)bxi_shape_numel(&value->shape);
    int64_t *integers = bxi_scope_alloc(count, sizeof *integers);
    double *reals = bxi_scope_alloc(count, sizeof *reals);
    if (!integers || !reals) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        integers[i] = value->numbers[i].integer;
        reals[i] = value->numbers[i].real;
    }
    bx_tensor *wide = bxi_is_float(value->dtype)
                          ? bx_from_host(reals, value->shape, BX_OPTS(tensor, .dtype = BX_F64))
                          : bx_from_host(integers, value->shape, BX_OPTS(tensor, .dtype = BX_I64));
    const void *data = NULL;
    BXI_TRY(bxi_host_elements(bx_cast(wide, value->dtype), &data, &tensor->raw_data.len));
    tensor->has_raw_data = true;
    tensor->raw_data.data = (uint8_t *)data;
    return BX_OK;
}

/* As a Constant node, so that no importer takes a formula's constant for a weight to train. */
static void describe_numbers(describer *self, const bxi_export_value *value) {
    const char *spelling = spell_numbers(value);
    size_t first = value->place;
    if (!spelling) return;
    if (bxi_map_get(&self->numbers, bxi_name_key(spelling, 0), &first)) {
        self->names[value->place] = self->names[first];
        return;
    }
    Onnx__NodeProto *node = add_node(self, "Constant", 0, 1, 1);
    Onnx__AttributeProto *attribute = new_message(&onnx__attribute_proto__descriptor);
    Onnx__TensorProto *tensor = describe_tensor(value);
    if (!node || !attribute || !tensor || encode_numbers(value, tensor) ||
        bxi_map_put(&self->numbers, bxi_name_key(spelling, 0), first))
        return;
    attribute->name = "value";
    attribute->has_type = true;
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
    attribute->t = tensor;
    node->attribute[0] = attribute;
    node->output[0] = self->names[value->place] = unique_name(self, spelling);
    node->name = unique_name(self, bxi_onnx_text("%s/Constant", spelling));
}

/* ---- The graph ---- */

static void describe_if_constant(describer *self, const bxi_export_value *value) {
    if (!value || self->names[value->place]) return;
    if (value->stored) describe_stored(self, value);
    if (value->numbers) describe_numbers(self, value);
}

static void describe_node(describer *self, const bxi_export_node *node) {
    for (size_t i = 0; i < node->in_count; i++) describe_if_constant(self, node->in[i]);
    Onnx__NodeProto *proto = add_node(self, node->op, node->in_count, node->out_count, node->attribute_count);
    if (!proto) return;
    proto->name = unique_name(self, bxi_onnx_text("%s%s%s", node->path, *node->path ? "/" : "", node->op));
    for (size_t i = 0; i < node->in_count; i++)
        proto->input[i] = node->in[i] ? self->names[node->in[i]->place] : "";
    for (size_t i = 0; proto->name && i < node->out_count; i++) {
        char **name = &self->names[node->out[i]->place];
        if (!*name) *name = unique_name(self, bxi_onnx_text("%s_output", proto->name));
        proto->output[i] = *name;
    }
    for (size_t i = 0; i < node->attribute_count; i++)
        proto->attribute[i] = describe_attribute(&node->attributes[i]);
}

static void describe_graph(describer *self, const bxi_varying_axes *ports) {
    const bxi_export_graph *graph = self->graph;
    Onnx__GraphProto *proto = self->proto;
    for (size_t i = 0; i < graph->input_count; i++) {
        const bxi_export_value *input = graph->inputs[i];
        self->names[input->place] = unique_name(self, input->name ? input->name : "input");
        proto->input[proto->n_input++] = describe_port(self, input, ports ? &ports[i] : NULL);
    }
    for (size_t i = 0; ports && i < graph->output_count; i++)
        self->names[graph->outputs[i]->place] = unique_name(self, graph->outputs[i]->name);
    for (size_t i = 0; i < graph->node_count && !bxi_failed(); i++) describe_node(self, graph->nodes[i]);
    for (size_t i = 0; i < graph->output_count; i++) {
        describe_if_constant(self, graph->outputs[i]);
        proto->output[proto->n_output++] =
            describe_port(self, graph->outputs[i], ports ? &ports[graph->input_count + i] : NULL);
    }
}

bx_status bxi_export_describe(bxi_export_message *message, const bxi_export_graph *graph,
                              const bxi_varying_axes *ports) {
    size_t count = graph->value_count;
    Onnx__ModelProto *model = &message->model;
    *message = (bxi_export_message){.weights = bxi_scope_alloc(count, sizeof *message->weights)};
    onnx__model_proto__init(model);
    Onnx__GraphProto *proto = model->graph = new_message(&onnx__graph_proto__descriptor);
    Onnx__OperatorSetIdProto *opset = new_message(&onnx__operator_set_id_proto__descriptor);
    model->opset_import = bxi_scope_alloc(1, sizeof(void *));
    if (!proto || !opset || !model->opset_import) return BX_ERROR_MEMORY;
    model->opset_import[model->n_opset_import++] = opset;
    opset->domain = "";
    opset->has_version = model->has_ir_version = true;
    opset->version = graph->opset;
    model->ir_version = graph->opset <= 18 ? IR_VERSION_OF_OPSET_18 : IR_VERSION_OF_OPSET_19;
    model->producer_name = "borax";
    model->producer_version = (char *)bx_version();

    proto->name = "main";
    proto->node = bxi_scope_alloc(graph->node_count + count, sizeof(void *));
    proto->input = bxi_scope_alloc(count, sizeof(void *));
    proto->initializer = bxi_scope_alloc(count, sizeof(void *));
    proto->output = bxi_scope_alloc(graph->output_count, sizeof(void *));
    describer self = {.graph = graph,
                      .result = message,
                      .proto = proto,
                      .is_for_running = !ports,
                      .names = bxi_scope_alloc(count, sizeof(void *))};
    if (!bxi_failed()) describe_graph(&self, ports);
    bxi_map_clear(&self.taken);
    bxi_map_clear(&self.numbers);
    return bx_scope_status();
}
