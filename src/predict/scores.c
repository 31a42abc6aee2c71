/* The one way from a classifier's outputs to probabilities. */
#include "base/scope.h"
#include "core/shape.h"
#include "core/tensor.h"
#include "hub/config.h"
#include "predict/ports.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/models.h>
#include <borax/pad.h>
#include <borax/predict.h>
#include <borax/shape.h>

#include <float.h>
#include <math.h>
#include <string.h>

/* A sigmoid that was quantised, or averaged in half precision, may pass 1 by this much. */
#define MOST_PROBABILITY 1.01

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

static bx_tensor *run_once(bx_module *model, bx_tensor *inputs) {
    size_t index = bxi_find_scores_port(model);
    bx_tensor **outputs = bxi_scope_alloc(index + 1, sizeof(bx_tensor *));
    if (!outputs || bx_forward_many(model, BX_LIST(inputs), outputs, index + 1)) return bxi_tensor_error();
    return as_rows(outputs[index], bx_dim(inputs, 0));
}

/* A graph with a fixed batch size gets the images in batches of that size, the last one filled with zeros. */
static bx_tensor *run_as_declared(bx_module *model, const bxi_image_port *port, bx_tensor *images) {
    if (port->is_channels_last) images = bx_move_axis(images, 1, 3);
    if (port->dtype == BX_U8 && bx_dtype_is_float(bx_dtype_of(images)))
        images = bx_cast(bx_clamp(bx_round(images), bx_scalar(0), bx_scalar(UINT8_MAX)), BX_U8);
    int64_t count = bx_dim(images, 0), batch = port->batch;
    if (!batch || count <= 0 || batch == count) return run_once(model, images);
    size_t part_count = (size_t)((count + batch - 1) / batch);
    bx_tensor **parts = bxi_scope_alloc(part_count, sizeof(bx_tensor *));
    if (!parts) return bxi_tensor_error();
    images =
        bx_pad(images, BX_SHAPE(0, 0, 0, 0), BX_SHAPE((int64_t)part_count * batch - count, 0, 0, 0), NULL);
    for (int64_t i = 0; i < (int64_t)part_count; i++)
        parts[i] = run_once(model, bx_slice(images, 0, i * batch, (i + 1) * batch, 1));
    return bx_slice(bx_concat((bx_list){part_count, parts}, 0), 0, 0, count, 1);
}

/* A probability that has rounded to zero still gives a finite loss. */
static bx_tensor *finite_log(bx_tensor *probability) {
    return bx_log(bx_maximum(probability, bx_scalar(FLT_MIN)));
}

static bx_tensor *undo_activation(bx_tensor *scores, bx_onnx_scores kind) {
    if (kind == BX_ONNX_RAW) return scores;
    if (bx_dtype_of(scores) != BX_F64) scores = bx_cast(scores, BX_F32);
    if (kind == BX_ONNX_SOFTMAX && bx_dim(scores, 1) > 1) return finite_log(scores);
    bx_tensor *logits = bx_sub(finite_log(scores), finite_log(bx_sub(bx_scalar(1), scores)));
    return bx_where(bx_greater(scores, bx_scalar(MOST_PROBABILITY)), bx_scalar(NAN), logits);
}

bx_tensor *bx_class_logits(bx_module *model, bx_tensor *inputs) {
    bx_scope scope = bx_scope_begin();
    if (bx_module_check(model)) return bx_scope_return(scope, NULL);
    bxi_image_port port;
    bx_tensor *scores = bx_rank(inputs) == 4 && bxi_find_image_port(model, &port)
                            ? run_as_declared(model, &port, inputs)
                            : run_once(model, inputs);
    if (!bxi_failed() && !bx_dtype_is_float(bx_dtype_of(scores)))
        bxi_raise(
            BX_ERROR_DTYPE,
            "the model gives %s, where a classifier gives floats: export it with its scores as an output",
            bx_dtype_name(bx_dtype_of(scores)));
    return bx_scope_return(
        scope, undo_activation(scores, bx_onnx_output_scores(model, bxi_find_scores_port(model))));
}

bx_tensor *bx_class_log_probabilities(const bx_module *model, const bx_config *config, bx_tensor *logits) {
    bx_scope scope = bxi_enter("class_log_probabilities", BX_LIST(logits));
    if (bxi_failed() || bx_module_check(model)) return bx_scope_return(scope, NULL);
    const char *problem = bx_config_text(config ? config : bx_model_config(model), BXI_PROBLEM_KEY);
    bool stand_alone = bx_dim(logits, -1) == 1 || (problem && strcmp(problem, BXI_MULTI_LABEL) == 0) ||
                       bx_onnx_output_scores(model, bxi_find_scores_port(model)) == BX_ONNX_SIGMOID;
    return bx_scope_return(scope, stand_alone ? bx_logsigmoid(logits) : bx_log_softmax(logits, -1));
}
