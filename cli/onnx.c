/* What `inspect` shows of an .onnx file. */
#include "cli.h"

#include <inttypes.h>

enum {
    USUAL_SIDE = 224
};

static const char *dtype_of(const bx_onnx_port *port) {
    return port->dtype ? bx_dtype_name(port->dtype) : "any";
}

static void print_json_port(const char *kind, const bx_onnx_port *port) {
    json_t *shape = port->shape.rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < port->shape.rank; axis++)
        append_value(shape, port->shape.dims[axis] >= 0 ? json_integer(port->shape.dims[axis])
                                                        : text_value(port->size_names[axis]));
    print_json(
        json_pack("{so ss so}", kind, text_value(port->name), "dtype", dtype_of(port), "shape", shape));
}

static void print_port(const char *kind, const bx_onnx_port *port) {
    printf("%s ", kind);
    print_name(stdout, port->name);
    printf(": %s %s", dtype_of(port), port->shape.rank >= 0 ? "[" : "of any rank");
    for (int axis = 0; axis < port->shape.rank; axis++) {
        if (axis) printf(", ");
        if (port->shape.dims[axis] >= 0)
            printf("%" PRId64, port->shape.dims[axis]);
        else
            print_name(stdout, port->size_names[axis] ? port->size_names[axis] : "?");
    }
    puts(port->shape.rank >= 0 ? "]" : "");
}

void print_onnx_interface(const bx_module *model, bool json) {
    bx_onnx_info info = {sizeof info};
    bx_onnx_port port = {sizeof port};
    if (bx_onnx_describe(model, &info) != BX_OK) return;
    if (json) {
        print_json(json_pack("{sI sI so}", "opset", (json_int_t)info.opset, "nodes",
                             (json_int_t)info.node_count, "producer", text_value(info.producer)));
    } else {
        printf("ONNX opset %" PRId64 ", %zu nodes%s", info.opset, info.node_count,
               *info.producer ? ", from " : "");
        print_name(stdout, info.producer);
        putchar('\n');
    }
    for (size_t i = 0; i < info.input_count && bx_onnx_input(model, i, &port) == BX_OK; i++)
        (json ? print_json_port : print_port)("input", &port);
    for (size_t i = 0; i < info.output_count && bx_onnx_output(model, i, &port) == BX_OK; i++)
        (json ? print_json_port : print_port)("output", &port);
    if (!json) putchar('\n');
}

/* A size that may vary is a guess: one sample, of a photo's or a sentence's usual size. */
static int64_t usual_size(bx_shape shape, int axis) {
    if (shape.dims[axis] >= 0) return shape.dims[axis];
    if (axis == 0) return 1;
    return shape.rank != 4 ? 16 : axis == 1 && shape.dims[3] != 3 ? 3 : USUAL_SIDE;
}

size_t sample_onnx_inputs(const bx_module *model, bx_tensor **inputs) {
    bx_onnx_info info = {sizeof info};
    bx_onnx_port port = {sizeof port};
    bx_onnx_describe(model, &info);
    for (size_t i = 0; i < info.input_count && bx_onnx_input(model, i, &port) == BX_OK; i++) {
        bx_shape shape = {port.shape.rank < 0 ? 0 : port.shape.rank};
        for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = usual_size(port.shape, axis);
        inputs[i] = bx_zeros(shape, BX_OPTS(tensor, .dtype = port.dtype));
    }
    return info.input_count;
}
