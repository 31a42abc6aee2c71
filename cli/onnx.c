/* What the commands do differently for an .onnx file. */
#include "cli.h"

#include <inttypes.h>
#include <string.h>

enum {
    USUAL_SIDE = 224
};

bool is_onnx(const char *source) {
    if (!is_folder(source)) return has_extension(source, ".onnx");
    if (!has_file(source, "model.onnx") || !has_file(source, "config.json")) return false;
    /* A hub's folder may hold an export beside the weights that its config describes. */
    char path[BX_MAX_PATH];
    (void)snprintf(path, sizeof path, "%s/config.json", source);
    bx_scope scope = bx_scope_begin();
    bx_config *config = bx_read_config(path, NULL);
    bool is_tuned = config && strcmp(bx_config_architecture(config), "onnx") == 0;
    bx_config_free(config);
    bx_clear_error();
    bx_scope_end(scope);
    return is_tuned;
}

const char *onnx_file_of(const char *source) {
    static char path[BX_MAX_PATH];
    (void)snprintf(path, sizeof path, "%s/model.onnx", source);
    return is_folder(source) ? path : source;
}

bx_module *open_onnx(const arguments *given, const char *path, const char *weights, bx_device device) {
    bx_dtype dtype = given->dtype == BX_F64 ? BX_F64 : BX_DTYPE_DEFAULT;
    bx_module *model = bx_onnx_load(onnx_file_of(path), BX_OPTS(onnx, .device = device, .dtype = dtype));
    /* A run writes its graph as it starts, and has trained weights only once it writes these. */
    char trained[BX_MAX_PATH];
    (void)snprintf(trained, sizeof trained, "%s/model.safetensors", path);
    if (!weights && is_folder(path)) weights = trained;
    if (!weights || bx_module_check(model) != BX_OK || bx_module_load(model, weights, NULL) == BX_OK)
        return model;
    return bx_module_fail(model, bx_last_status(), bx_last_error());
}

/* ---- inspect ---- */

static void print_size(const bx_onnx_port *port, int axis, bool json) {
    if (port->shape.dims[axis] >= 0)
        printf("%" PRId64, port->shape.dims[axis]);
    else if (json)
        print_json_string(port->size_names[axis]);
    else
        print_name(stdout, port->size_names[axis] ? port->size_names[axis] : "?");
}

static void print_port(const char *kind, const bx_onnx_port *port, bool json) {
    const char *dtype = port->dtype ? bx_dtype_name(port->dtype) : "any";
    if (json) {
        printf("{\"%s\": ", kind);
        print_json_string(port->name);
        printf(", \"dtype\": \"%s\", \"shape\": ", dtype);
    } else {
        printf("%s ", kind);
        print_name(stdout, port->name);
        printf(": %s ", dtype);
    }
    printf("%s", port->shape.rank >= 0 ? "[" : json ? "null" : "of any rank");
    for (int axis = 0; axis < port->shape.rank; axis++) {
        if (axis) printf(", ");
        print_size(port, axis, json);
    }
    printf("%s%s\n", port->shape.rank >= 0 ? "]" : "", json ? "}" : "");
}

void print_onnx_interface(const bx_module *model, bool json) {
    bx_onnx_info info = {sizeof info};
    bx_onnx_port port = {sizeof port};
    if (bx_onnx_describe(model, &info) != BX_OK) return;
    if (json) {
        printf("{\"opset\": %" PRId64 ", \"nodes\": %zu, \"producer\": ", info.opset, info.node_count);
        print_json_string(info.producer);
        puts("}");
    } else {
        printf("ONNX opset %" PRId64 ", %zu nodes%s", info.opset, info.node_count,
               *info.producer ? ", from " : "");
        print_name(stdout, info.producer);
        putchar('\n');
    }
    for (size_t i = 0; i < info.input_count && bx_onnx_input(model, i, &port) == BX_OK; i++)
        print_port("input", &port, json);
    for (size_t i = 0; i < info.output_count && bx_onnx_output(model, i, &port) == BX_OK; i++)
        print_port("output", &port, json);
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
