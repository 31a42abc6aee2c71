/* Embedding: a model's features for an image, which are those that its classifier would get. */
#include "hub/config.h"
#include "models/model.h"
#include "predict/ports.h"
#include "tasks/task.h"

bx_status bxi_take_classifier_off(bx_module *model, bx_config *config) {
    bxi_model *inside = bxi_model_of(model);
    bx_task task = bx_config_task(config);
    if (!task || task == BX_TASK_EMBED || bxi_task_row_of(task)->family_prefix) return BX_OK;
    if (!inside && bx_config_has_labels(config))
        return bxi_fail(
            BX_ERROR_ARGUMENT,
            "an ONNX file's last layer cannot be taken off, so its command is `borax %s`. For embeddings, "
            "give the folder or the name of the model that it came from",
            bx_task_name(task));
    if (!inside) return BX_OK;
    bxi_model_set_output(model, BX_MODEL_EMBEDDING);
    bx_config *configs[] = {config, inside->config};
    for (size_t i = 0; i < BXI_COUNT(configs); i++) {
        BXI_TRY(bx_config_set_labels(configs[i], NULL, 0));
        BXI_TRY(bx_config_set_task(configs[i], BX_TASK_EMBED));
    }
    return BX_OK;
}

static void forward(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs) {
    outputs[0] = bxi_run_for_rows(task->model, bxi_task_inputs(task, inputs));
}

static bx_tensor *result(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                         const bx_predict_opts *opts) {
    (void)task, (void)geometry, (void)opts;
    return bx_cast(outputs.items[0], BX_F32);
}

const bxi_task_row bxi_embed_row = {
    .task = BX_TASK_EMBED,
    .name = "embed",
    .model_noun = "a feature extractor",
    .outputs = {"embedding"},
    .forward = forward,
    .result = result,
};
