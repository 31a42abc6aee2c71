/* The module that every zoo model is: a chain that knows its stages, its head and its description. */
#include "models/model.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "hub/config.h"
#include "nn/containers.h"

#include <inttypes.h>
#include <stdarg.h>

/* ---- What a family calls ---- */

void bxi_add(bx_module *parent, bx_module *layer, const char *format, ...) {
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    bx_module_add(parent, name, layer);
}

void bxi_net_end_stage(bxi_net *net, int64_t channels) {
    if (net->stage_count == BXI_MAX_STAGES) {
        bx_module_fail(net->root, BX_ERROR_ARGUMENT, "it has too many stages");
        return;
    }
    net->stage_ends[net->stage_count] = net->root->child_count;
    net->stage_channels[net->stage_count++] = channels;
}

void bxi_net_begin_head(bxi_net *net) {
    net->head = net->root->child_count;
}

void bxi_net_add_classifier(bxi_net *net, bx_module *layer, const char *name) {
    net->classifier = net->root->child_count;
    bx_module_add(net->root, name, layer);
}

void bxi_net_prefer_dropout(bxi_net *net, double probability) {
    if (!net->dropout.is_set) net->dropout = BX_SOME(probability);
}

void bxi_net_add_dense_head(bxi_net *net, int64_t features, const char *classifier_name) {
    if (net->dropout.value != 0) bxi_net_add(net, bx_nn_dropout(net->dropout.value, NULL), "head_drop");
    bxi_net_add_classifier(net, bx_nn_dense(features, net->classes, NULL), classifier_name);
}

void bxi_net_add_pooled_head(bxi_net *net, int64_t features, const char *classifier_name) {
    if (!net->head) bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_global_mean_pool(), "global_pool");
    bxi_net_add(net, bx_nn_flatten(), "flatten");
    bxi_net_add_dense_head(net, features, classifier_name);
}

void bxi_net_detect_with(bxi_net *net, bxi_detector_function detect, const char *selection) {
    net->detect = detect;
    net->box_selection = selection;
    net->root->opts.output_count = BXI_DETECTOR_OUTPUTS;
}

/* ---- The module ---- */

static void model_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    const bxi_model *model = self->config;
    bx_tensor *x = inputs.count ? inputs.items[0] : NULL;
    if (bxi_check_input(x)) return;
    bx_shape shape = bx_shape_of(x);
    if (shape.rank != 4 || shape.dims[1] != model->net.channels) {
        bxi_raise(BX_ERROR_SHAPE, "%s takes images [N, %d, height, width], not %s", self->kind,
                  (int)model->net.channels, BXI_SHAPE_TEXT(shape));
    } else if (model->net.detect) {
        bx_tensor *both[BXI_DETECTOR_OUTPUTS] = {0};
        model->net.detect(self, x, both);
        for (size_t i = 0; i < count && i < BXI_DETECTOR_OUTPUTS; i++) outputs[i] = both[i];
    } else if (model->output != BX_MODEL_STAGES) {
        outputs[0] = bxi_config_apply_scale(model->config, bxi_run_children(self, x, 0, self->child_count));
    } else {
        const size_t *ends = model->net.stage_ends;
        for (size_t i = 0; i < count; i++)
            x = outputs[i] = bxi_run_children(self, x, i ? ends[i - 1] : 0, ends[i]);
    }
}

static void release_model(void *model) {
    bx_config_free(((bxi_model *)model)->config);
}

static void own_model(bx_module *copy) {
    bxi_model *model = copy->config;
    model->net.root = copy;
    if (model->config) model->config = bxi_config_copy(model->config);
}

bxi_model *bxi_model_of(const bx_module *module) {
    return module && !module->error && module->opts.forward_many == model_forward ? module->config : NULL;
}

bx_module *bxi_model_build(const bxi_entry *entry, bxi_net net) {
    bxi_model initial = {net};
    bx_module *root =
        bx_module_new(entry->variant->name, BX_OPTS(module, .forward_many = model_forward, BX_CONFIG(initial),
                                                    .release = release_model));
    bxi_model *model = bxi_model_of(root);
    if (!model) return root;
    bx_scope scope = bx_scope_begin();
    root->own_config = own_model;
    model->net.root = root;
    entry->family->build(&model->net, entry->variant);
    model->net.description = NULL;
    return bxi_scope_finish(scope) ? bxi_module_poison(root) : root;
}

bool bxi_model_uses_layer(const bxi_net *net, bx_model_output output, size_t position) {
    switch (output) {
    case BX_MODEL_EMBEDDING: return position != net->classifier;
    case BX_MODEL_FEATURES: return position < net->head;
    case BX_MODEL_STAGES: return net->stage_count && position < net->stage_ends[net->stage_count - 1];
    default: return true;
    }
}

void bxi_model_set_output(bx_module *module, bx_model_output output) {
    bxi_model *model = module->config;
    for (size_t i = module->child_count; i-- > 0;)
        if (!bxi_model_uses_layer(&model->net, output, i)) bxi_module_remove_child(module, i);
    model->output = output;
    if (output == BX_MODEL_STAGES) module->opts.output_count = model->net.stage_count;
}

/* ---- Queries ---- */

bx_config *bx_model_config(const bx_module *model) {
    const bxi_model *inside = bxi_model_of(model);
    return inside ? inside->config : NULL;
}

bx_shape bx_model_input_shape(const bx_module *model) {
    const bxi_model *inside = bxi_model_of(model);
    return inside ? BX_SHAPE(1, inside->net.channels, inside->net.height, inside->net.width) : BX_RANK0;
}

bx_module *bx_model_classifier(const bx_module *model) {
    const bxi_model *inside = bxi_model_of(model);
    return inside && inside->output == BX_MODEL_LOGITS ? bx_module_child_at(model, inside->net.classifier)
                                                       : NULL;
}

int64_t bx_model_stage_channels(const bx_module *model, size_t stage) {
    const bxi_model *inside = bxi_model_of(model);
    return inside && stage < inside->net.stage_count ? inside->net.stage_channels[stage] : 0;
}

bx_status bx_model_save(bx_module *model, const char *folder, const bx_model_save_opts *opts) {
    BXI_TRY(bx_module_check(model));
    BXI_TRY(bxi_check_no_options(opts));
    if (!folder) return bxi_fail(BX_ERROR_ARGUMENT, "model_save: the folder is NULL");
    if (!bxi_model_of(model))
        return bxi_fail(BX_ERROR_ARGUMENT, "model_save: %s is not from the zoo: use bx_module_save",
                        model->kind);
    int64_t rows = bx_shape_of(bx_module_variable(bx_model_classifier(model), "weight")).dims[0];
    int64_t classes = bx_config_class_count(bx_model_config(model));
    if (rows) rows -= bxi_model_of(model)->net.spare_classes;
    if (rows && rows != classes)
        return bxi_fail(BX_ERROR_SHAPE,
                        "model_save: the classifier has %" PRId64 " classes but the config has %" PRId64
                        ": set its labels",
                        rows, classes);
    char *weights = bxi_format("%s/model.safetensors", folder),
         *config = bxi_format("%s/config.json", folder);
    bx_status status = weights && config ? bxi_make_folders(folder) : BX_ERROR_MEMORY;
    /* New weights must not be left beside an old description. */
    bxi_output_file description = {0};
    if (status == BX_OK) status = bxi_output_begin(&description, config);
    if (status == BX_OK) status = bxi_config_write(&description, bx_model_config(model));
    if (status == BX_OK) status = bxi_output_sync(&description);
    if (status == BX_OK) status = bx_module_save(model, weights, NULL);
    status = bxi_output_finish(&description, status);
    free(weights);
    free(config);
    return status;
}
