/* Running an imported model within a budget, and mutating one field by field. */
#include "fuzz/fuzz.h"

#include "base/memory.h"
#include "base/scope.h"
#include "core/kernel.h"
#include "onnx/operator.h"

#include <math.h>
#include <string.h>

enum {
    MOST_PORTS = 12,
    MOST_ELEMENTS = 1 << 12,
    MOST_ALLOCATIONS = 3000,
    MOST_EDITS = 3
};

/* ---- Running ---- */

static bool are_small(const bxi_array *arrays, int count) {
    for (int i = 0; i < count; i++)
        if (bxi_array_numel(&arrays[i]) > MOST_ELEMENTS) return false;
    return true;
}

static bx_status run_if_small(bxi_launch_watcher *self, const bxi_launch *launch,
                              bx_status (*run)(const bxi_launch *launch)) {
    (void)self;
    bool is_small = are_small(launch->in, launch->in_count) && are_small(launch->out, launch->out_count);
    if (launch->kernel == BXI_KERNEL_LOOP)
        is_small &= bxi_shape_numel(&((const bxi_loop *)launch->attrs)->shape) <= MOST_ELEMENTS;
    return is_small ? run(launch) : bxi_fail(BX_ERROR_CANCELED, "the kernel is too large to fuzz");
}

static bx_tensor *input_for(bx_onnx_port port) {
    if (port.shape.rank < 0) port.shape = BX_SHAPE(1, 2, 3, 3);
    for (int axis = 0; axis < port.shape.rank; axis++)
        if (port.shape.dims[axis] < 0) port.shape.dims[axis] = 2;
    return bx_ones(port.shape, BX_OPTS(tensor, .dtype = port.dtype));
}

static void run(bx_module *model, bool on_shapes) {
    bx_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    bx_onnx_port port = {sizeof port};
    bx_onnx_info info = {sizeof info};
    if (bx_onnx_describe(model, &info) || info.input_count > MOST_PORTS || info.output_count > MOST_PORTS)
        return;
    for (size_t i = 0; i < info.input_count; i++)
        inputs[i] = bx_onnx_input(model, i, &port) ? NULL : input_for(port);
    if (bxi_failed()) return;
    bxi_exhaust_memory_after(MOST_ALLOCATIONS);
    if (on_shapes)
        bx_module_trace(model, (bx_list){info.input_count, inputs}, NULL, NULL);
    else
        bx_forward_many(model, (bx_list){info.input_count, inputs}, outputs, info.output_count);
    bxi_fail_allocation_after(-1);
}

/* A model is a program, so large kernels are refused, and a failing allocation ends its loops. */
void use_onnx(const uint8_t *data, size_t size) {
    bx_module *model = bx_onnx_decode(data, size, BX_OPTS(onnx, .classes = size % 8 == 1 ? 2 : 0));
    bxi_watcher = &(bxi_launch_watcher){run_if_small};
    run(model, size % 4 == 0);
    bxi_watcher = NULL;
    bx_module_free(model);
}

/* ---- Mutating. What an edit adds comes from malloc, and goes with the message. ---- */

static void *append(void *items, size_t *count, size_t size) {
    char *grown = reallocarray(*(void **)items, *count + 1, size);
    if (!grown) abort();
    *(void **)items = grown;
    return memset(grown + (*count)++ * size, 0, size);
}

static void set_text(char **text, const char *value, size_t length) {
    char *copy = strndup(value, length);
    free(*text);
    *text = copy;
}

static float choose_real(mutation *m) {
    static const float edges[] = {NAN, INFINITY, -INFINITY, 1e-30F, 1e30F, 0.5F, -0.0F, 0.01F};
    return choose(m, 2) ? edges[choose(m, BXI_COUNT(edges))] : (float)choose_integer(m);
}

static void edit_list(mutation *m, int64_t **items, size_t *count) {
    size_t kind = *count ? choose(m, 6) : 0;
    if (kind == 0)
        *(int64_t *)append(items, count, sizeof **items) = choose_integer(m);
    else if (kind == 1)
        --*count;
    else
        (*items)[choose(m, *count)] = choose_integer(m);
}

static void edit_graph(mutation *m, Onnx__GraphProto *graph);

/* A new shape or type gets the bytes that it needs. */
static void edit_tensor(mutation *m, Onnx__TensorProto *tensor) {
    ProtobufCBinaryData *raw = &tensor->raw_data;
    size_t size = bx_dtype_size(bxi_onnx_dtype(tensor->data_type));
    if (size && raw->len >= size && choose(m, 3)) {
        int64_t integer = choose_integer(m);
        float real = choose_real(m);
        bool is_real = bxi_onnx_dtype(tensor->data_type) == BX_F32;
        memcpy(raw->data + choose(m, raw->len / size) * size, is_real ? (void *)&real : (void *)&integer,
               size);
        return;
    }
    if (choose(m, 4))
        edit_list(m, &tensor->dims, &tensor->n_dims);
    else
        tensor->data_type = (int32_t)choose(m, 17);
    double bytes = (double)bx_dtype_size(bxi_onnx_dtype(tensor->data_type));
    for (size_t i = 0; i < tensor->n_dims; i++) bytes *= (double)tensor->dims[i];
    if (!(bytes >= 0 && bytes <= MOST_ELEMENTS)) return;
    while (raw->len < (size_t)bytes) (void)append(&raw->data, &raw->len, 1);
    raw->len = (size_t)bytes;
    tensor->has_raw_data = true;
}

static void edit_attribute(mutation *m, Onnx__AttributeProto *attribute) {
    if (attribute->g) {
        edit_graph(m, attribute->g);
    } else if (attribute->t) {
        edit_tensor(m, attribute->t);
    } else if (attribute->has_s && choose(m, 2)) {
        uint8_t word[32];
        attribute->s.len = LLVMFuzzerMutate(word, 0, sizeof word);
        free(attribute->s.data);
        attribute->s.data = bxi_memdup(word, attribute->s.len);
    } else {
        attribute->has_i = attribute->has_f = true;
        attribute->i = choose_integer(m);
        attribute->f = choose_real(m);
        edit_list(m, &attribute->ints, &attribute->n_ints);
    }
}

/* One that the operator follows. It has no type, and so is read as whichever is wanted. */
static void add_attribute(mutation *m, Onnx__NodeProto *node) {
    const bxi_onnx_operator *row = node->op_type ? bxi_onnx_find_operator(node->op_type) : NULL;
    if (!row || !row->attributes) return;
    const char *name = row->attributes + choose(m, strlen(row->attributes));
    while (name > row->attributes && name[-1] != ' ') name--;
    Onnx__AttributeProto *attribute =
        bxi_memdup(&(Onnx__AttributeProto)ONNX__ATTRIBUTE_PROTO__INIT, sizeof *attribute);
    if (!attribute) abort();
    *(void **)append(&node->attribute, &node->n_attribute, sizeof(void *)) = attribute;
    set_text(&attribute->name, name, strcspn(name, " "));
    attribute->has_s = !choose(m, 4);
    for (size_t edits = 1 + choose(m, 4); edits; edits--) edit_attribute(m, attribute);
}

static const char *choose_name(mutation *m, const Onnx__GraphProto *graph) {
    size_t index = choose(m, graph->n_input + graph->n_initializer + 1);
    if (index < graph->n_input) return bxi_onnx_name(graph->input[index]->name);
    index -= graph->n_input;
    return index < graph->n_initializer ? bxi_onnx_name(graph->initializer[index]->name) : "";
}

static void connect_input(mutation *m, const Onnx__GraphProto *graph, Onnx__NodeProto *node, size_t index) {
    const char *name = choose_name(m, graph);
    set_text(index < node->n_input ? &node->input[index]
                                   : append(&node->input, &node->n_input, sizeof(char *)),
             name, strlen(name));
}

static void change_operator(mutation *m, const Onnx__GraphProto *graph, Onnx__NodeProto *node) {
    size_t count = 0;
    while (bx_onnx_operator(count)) count++;
    const bxi_onnx_operator *row = count ? bxi_onnx_find_operator(bx_onnx_operator(choose(m, count))) : NULL;
    if (!row) return;
    set_text(&node->op_type, row->name, strlen(row->name));
    while (node->n_attribute) bxi_onnx_free_message(node->attribute[--node->n_attribute]);
    while (node->n_input > (size_t)row->least_inputs) free(node->input[--node->n_input]);
    while (node->n_input < (size_t)row->least_inputs) connect_input(m, graph, node, SIZE_MAX);
}

static void edit_port(mutation *m, const Onnx__ValueInfoProto *port) {
    if (!port->type || port->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) return;
    Onnx__TypeProto__Tensor *type = port->type->tensor_type;
    size_t rank = type->shape ? type->shape->n_dim : 0, kind = rank ? choose(m, 6) : 0;
    if (kind == 0) {
        type->elem_type = (int32_t)choose(m, 17);
    } else if (kind == 1) {
        bxi_onnx_free_message(type->shape->dim[--type->shape->n_dim]);
    } else {
        Onnx__TensorShapeProto__Dimension *size = type->shape->dim[choose(m, rank)];
        if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            size->dim_value = choose_integer(m);
    }
}

static void edit_graph(mutation *m, Onnx__GraphProto *graph) {
    size_t kind = choose(m, 12);
    Onnx__NodeProto *node = graph->n_node ? graph->node[choose(m, graph->n_node)] : NULL;
    if (kind < 3 && graph->n_initializer)
        edit_tensor(m, graph->initializer[choose(m, graph->n_initializer)]);
    else if (kind < 6 && graph->n_input)
        edit_port(m, graph->input[choose(m, graph->n_input)]);
    else if (node && kind < 9 && node->n_attribute)
        edit_attribute(m, node->attribute[choose(m, node->n_attribute)]);
    else if (node && kind < 10)
        add_attribute(m, node);
    else if (node && kind == 10)
        connect_input(m, graph, node, choose(m, node->n_input + 1));
    else if (node)
        change_operator(m, graph, node);
}

bool mutate_onnx(mutation *m) {
    bxi_input input = bxi_memory_input("input", m->data, m->size);
    bx_scope attempt = bxi_attempt_begin();
    Onnx__ModelProto *model = bxi_onnx_parse_message(&input, &onnx__model_proto__descriptor);
    bool fits = model && model->graph;
    for (size_t edits = 1 + choose(m, MOST_EDITS); fits && edits; edits--) edit_graph(m, model->graph);
    if (fits && model->n_opset_import && !choose(m, 10))
        model->opset_import[0]->version = 1 + (int64_t)choose(m, BXI_ONNX_NEWEST_OPSET);
    fits = fits && onnx__model_proto__get_packed_size(model) <= m->capacity;
    if (fits) m->size = onnx__model_proto__pack(model, m->data);
    bxi_onnx_free_message(model);
    (void)bxi_attempt_end(attempt, NULL, 0);
    return fits;
}
