/* What the commands do differently for an .onnx file. */
#include "cli.h"

#include <inttypes.h>

enum {
    USUAL_SIDE = 224
};

bool is_onnx(const char *source) {
    return has_extension(source, ".onnx") && !is_folder(source);
}

bx_module *open_onnx(const arguments *given, const char *path, const char *weights, bx_device device) {
    bx_dtype dtype = given->dtype == BX_F64 ? BX_F64 : BX_DTYPE_DEFAULT;
    bx_module *model = bx_onnx_load(path, BX_OPTS(onnx, .device = device, .dtype = dtype));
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

/* ---- classify ---- */

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3;
}

/* The first input's declared shape as [batch, channels, height, width], and whether the channels come last.
 */
static bool read_image_shape(const bx_module *model, bx_shape *shape) {
    bx_onnx_port port = {sizeof port};
    bx_onnx_input(model, 0, &port);
    *shape = port.shape.rank < 0 ? BX_SHAPE(-1, -1, -1, -1) : port.shape;
    const int64_t *sizes = port.shape.dims;
    bool is_channels_last = port.shape.rank == 4 && !is_channel_count(sizes[1]) && is_channel_count(sizes[3]);
    if (is_channels_last) *shape = BX_SHAPE(sizes[0], sizes[3], sizes[1], sizes[2]);
    return is_channels_last;
}

bx_status onnx_preprocess(const bx_module *model, bx_preprocess_opts *preprocess) {
    bx_shape shape;
    read_image_shape(model, &shape);
    if (bx_module_input_count(model) > 1 || shape.rank != 4 || shape.dims[0] == 0 ||
        (shape.dims[1] >= 0 && !is_channel_count(shape.dims[1])))
        return bx_raise(BX_ERROR_SHAPE,
                        "the model does not take one batch of images: `borax inspect` shows its inputs");
    preprocess->channels = shape.dims[1] == 1 ? 1 : 3;
    preprocess->height = shape.dims[2] > 0 ? shape.dims[2] : USUAL_SIDE;
    preprocess->width = shape.dims[3] > 0 ? shape.dims[3] : USUAL_SIDE;
    return BX_OK;
}

/* A model with a fixed batch size gets the images in batches of that size, the last one filled with zeros. */
void onnx_scores(bx_list inputs, bx_tensor **outputs, void *model) {
    bx_shape shape;
    bx_tensor *images =
        read_image_shape(model, &shape) ? bx_move_axis(inputs.items[0], 1, 3) : inputs.items[0];
    int64_t count = bx_dim(images, 0), batch = shape.dims[0] > 0 ? shape.dims[0] : count;
    for (int64_t first = 0; first < count; first += batch) {
        int64_t used = count - first < batch ? count - first : batch;
        bx_tensor *part = bx_slice(images, 0, first, first + used, 1);
        if (used < batch) part = bx_pad(part, BX_SHAPE(0, 0, 0, 0), BX_SHAPE(batch - used, 0, 0, 0), NULL);
        bx_tensor *scores = bx_forward(model, part);
        if (used < batch) scores = bx_slice(scores, 0, 0, used, 1);
        outputs[0] = first ? bx_concat(BX_LIST(outputs[0], scores), 0) : scores;
    }
}

bool are_probabilities(bx_tensor *scores) {
    bx_tensor *errors = bx_abs(bx_add_scalar(bx_sum(scores, BX_OVER(1)), -1));
    return bx_item(bx_min(scores, NULL)) >= 0 && bx_item(bx_max(errors, NULL)) < 1e-2;
}
