#include "onnx/graphs.h"

#include "base/scope.h"
#include "core/host.h"
#include "nn/modules.h"
#include "parts.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_PORTS = 9
};

#if BORAX_HAVE_ONNX

#include "onnx/proto.h"

static Onnx__AttributeProto attribute_proto(const attribute *given) {
    Onnx__AttributeProto proto = ONNX__ATTRIBUTE_PROTO__INIT;
    proto.name = (char *)given->name;
    proto.has_i = given->integer.is_set;
    proto.i = (int64_t)given->integer.value;
    proto.has_f = given->real.is_set;
    proto.f = (float)given->real.value;
    proto.has_s = given->text != NULL;
    if (given->text) proto.s = (ProtobufCBinaryData){strlen(given->text), (uint8_t *)given->text};
    return proto;
}

static bx_module *model_of(Onnx__GraphProto *graph, int64_t version, bx_device device) {
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.has_version = true;
    opset.version = version;
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.graph = graph;
    model.n_opset_import = 1;
    model.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};
    uint8_t *bytes = bxi_scope_alloc(onnx__model_proto__get_packed_size(&model), 1);
    require(bytes);
    return scoped(bx_onnx_decode(bytes, onnx__model_proto__pack(&model, bytes), BX_OPTS(onnx, device)));
}

bx_module *node_model(const one_node *node, bx_list inputs, bx_device device) {
    static char *const input_names[MOST_PORTS] = {"a", "b", "c", "d", "e", "f", "g", "h", "i"};
    char *given[MOST_PORTS], *results[] = {"x", "y", "z"};
    Onnx__ValueInfoProto ports[2 * MOST_PORTS], *listed[2 * MOST_PORTS];
    Onnx__AttributeProto attributes[BXI_COUNT(node->attributes)], *set[BXI_COUNT(node->attributes)];
    Onnx__NodeProto proto = ONNX__NODE_PROTO__INIT;
    proto.op_type = (char *)node->type;
    proto.n_input = inputs.count;
    proto.input = given;
    proto.n_output = node->output_count ? node->output_count : 1;
    proto.output = results;
    proto.attribute = set;
    for (size_t i = 0; i < BXI_COUNT(attributes) && node->attributes[i].name; i++) {
        attributes[i] = attribute_proto(&node->attributes[i]);
        set[proto.n_attribute++] = &attributes[i];
    }
    for (size_t i = 0; i < BXI_COUNT(ports); i++) onnx__value_info_proto__init(listed[i] = &ports[i]);

    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.n_node = 1;
    graph.node = (Onnx__NodeProto *[]){&proto};
    graph.input = listed;
    graph.output = listed + MOST_PORTS;
    for (size_t i = 0; i < inputs.count; i++) {
        given[i] = inputs.items[i] ? input_names[i] : "";
        if (inputs.items[i]) graph.input[graph.n_input++]->name = given[i];
    }
    for (size_t i = 0; i < proto.n_output; i++) graph.output[graph.n_output++]->name = results[i];
    return model_of(&graph, node->opset ? node->opset : 22, device);
}

#else

bx_module *node_model(const one_node *node, bx_list inputs, bx_device device) {
    (void)node, (void)inputs, (void)device;
    test_needs("ONNX");
    return NULL;
}

#endif

bx_tensor *run_node(const one_node *node, bx_list inputs) {
    bx_tensor *given[MOST_PORTS], *y = NULL;
    size_t count = 0;
    for (size_t i = 0; i < inputs.count; i++)
        if (inputs.items[i]) given[count++] = inputs.items[i];
    bx_forward_many(node_model(node, inputs, bx_device_of(inputs.items[0])), (bx_list){count, given}, &y, 1);
    return y;
}

bx_tensor *upload_i64(bx_device device, const int64_t *values, size_t count) {
    return bx_from_host(values, BX_SHAPE((int64_t)count), BX_OPTS(tensor, BX_I64, device));
}

void check_i64(const char *file, int line, bx_tensor *x, const int64_t *values, size_t count) {
    test_check_ok(file, line, bx_status_of(x));
    const int64_t *found = bxi_read_elements(x);
    if (!found || bx_dtype_of(x) != BX_I64 || bx_numel(x) != (int64_t)count)
        test_fail_at(file, line, "it is not %zu i64 elements", count);
    for (size_t i = 0; i < count; i++)
        if (found[i] != values[i])
            test_fail_at(file, line, "element %zu is %" PRId64 ", not %" PRId64, i, found[i], values[i]);
}
