#include "predict/ports.h"

#include "core/host.h"

#include <borax/elementwise.h>
#include <borax/pad.h>
#include <borax/shape.h>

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

/* ---- Running ---- */

/* A row for each sample. Axes of size 1 may be added or squeezed away, but a segmenter's maps are no rows. */
static bx_tensor *as_rows(bx_tensor *output, int64_t samples) {
    if (bxi_failed()) return output;
    bx_shape shape = bx_shape_of(output);
    bool has_batch_axis = shape.rank > 0 && shape.dims[0] == samples;
    if (has_batch_axis && shape.rank == 2 && shape.dims[1] > 0) return output;
    int long_axes = 0;
    for (int axis = has_batch_axis; axis < shape.rank; axis++) long_axes += shape.dims[axis] > 1;
    if ((has_batch_axis || samples == 1) && long_axes <= 1 && bx_numel(output) > 0)
        return bx_reshape(output, BX_SHAPE(samples, bx_numel(output) / samples));
    bxi_raise(BX_ERROR_SHAPE, "the model gives %s, which is not a row of scores for each image",
              BXI_SHAPE_TEXT(shape));
    return bxi_tensor_error();
}

typedef bx_tensor *(*shaper)(bx_tensor *output, int64_t samples);

static bx_tensor *as_maps(bx_tensor *output, int64_t samples) {
    if (bxi_failed() ||
        (bx_rank(output) == 4 && bx_dim(output, 0) == samples && bx_dtype_is_float(bx_dtype_of(output))))
        return output;
    bxi_raise(BX_ERROR_SHAPE,
              "the model gives %s %s, where a segmenter gives floats [N, classes, height, width]",
              bx_dtype_name(bx_dtype_of(output)), BXI_SHAPE_TEXT(output->array->shape));
    return bxi_tensor_error();
}

static bx_tensor *run_once(bx_module *model, bx_tensor *inputs, shaper shape) {
    size_t index = bxi_find_scores_port(model);
    bx_tensor **outputs = bxi_scope_alloc(index + 1, sizeof(bx_tensor *));
    if (!outputs || bx_forward_many(model, BX_LIST(inputs), outputs, index + 1)) return bxi_tensor_error();
    return shape(outputs[index], bx_dim(inputs, 0));
}

/* A graph with a fixed batch size gets the images in batches of that size, the last one filled with zeros. */
static bx_tensor *run_as_declared(bx_module *model, const bxi_image_port *port, bx_tensor *images,
                                  shaper shape) {
    if (port->is_channels_last) images = bx_move_axis(images, 1, 3);
    if (port->dtype == BX_U8 && bx_dtype_is_float(bx_dtype_of(images)))
        images = bx_cast(bx_clamp(bx_round(images), bx_scalar(0), bx_scalar(UINT8_MAX)), BX_U8);
    int64_t count = bx_dim(images, 0), batch = port->batch;
    if (!batch || count <= 0 || batch == count) return run_once(model, images, shape);
    size_t part_count = (size_t)((count + batch - 1) / batch);
    bx_tensor **parts = bxi_scope_alloc(part_count, sizeof(bx_tensor *));
    if (!parts) return bxi_tensor_error();
    images =
        bx_pad(images, BX_SHAPE(0, 0, 0, 0), BX_SHAPE((int64_t)part_count * batch - count, 0, 0, 0), NULL);
    for (int64_t i = 0; i < (int64_t)part_count; i++)
        parts[i] = run_once(model, bx_slice(images, 0, i * batch, (i + 1) * batch, 1), shape);
    return bx_slice(bx_concat((bx_list){part_count, parts}, 0), 0, 0, count, 1);
}

static bx_tensor *run(bx_module *model, bx_tensor *inputs, shaper shape) {
    bxi_image_port port;
    return bx_rank(inputs) == 4 && bxi_find_image_port(model, &port)
               ? run_as_declared(model, &port, inputs, shape)
               : run_once(model, inputs, shape);
}

bx_tensor *bxi_run_for_rows(bx_module *model, bx_tensor *inputs) {
    return run(model, inputs, as_rows);
}

bx_tensor *bxi_run_for_maps(bx_module *model, bx_tensor *inputs) {
    bx_tensor *maps = run(model, inputs, as_maps);
    bxi_image_port port;
    /* A graph that takes its channels last gives them so. */
    return bxi_find_image_port(model, &port) && port.is_channels_last ? bx_move_axis(maps, 3, 1) : maps;
}
