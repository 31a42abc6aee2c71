#include "predict/ports.h"

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3;
}

static int64_t fixed_size(bx_shape shape, int axis) {
    return shape.rank < 0 || shape.dims[axis] < 0 ? 0 : shape.dims[axis];
}

bool bxi_find_image_port(const bx_module *model, bxi_image_port *images) {
    bx_onnx_info info = {sizeof info};
    bx_onnx_port port = {sizeof port};
    if (!bx_is_onnx(model) || bx_onnx_describe(model, &info) || info.input_count != 1 ||
        bx_onnx_input(model, 0, &port) || (port.shape.rank >= 0 && port.shape.rank != 4))
        return false;
    bool is_last =
        !is_channel_count(fixed_size(port.shape, 1)) && is_channel_count(fixed_size(port.shape, 3));
    *images = (bxi_image_port){
        .batch = fixed_size(port.shape, 0),
        .channels = fixed_size(port.shape, is_last ? 3 : 1),
        .height = fixed_size(port.shape, is_last ? 1 : 2),
        .width = fixed_size(port.shape, is_last ? 2 : 3),
        .is_channels_last = is_last,
        .dtype = port.dtype,
    };
    return !images->channels || is_channel_count(images->channels);
}

size_t bxi_find_scores_port(const bx_module *model) {
    bx_onnx_port port = {sizeof port};
    for (size_t i = 0; bx_is_onnx(model) && i < bx_module_output_count(model); i++)
        if (bx_onnx_output(model, i, &port) == BX_OK && (!port.dtype || bx_dtype_is_float(port.dtype)))
            return i;
    return 0;
}
