/* Models that are built on a backbone, such as a U-Net: making one, and giving it a trained backbone. */
#include "base/memory.h"
#include "base/text.h"
#include "hub/config.h"
#include "models/model.h"
#include "models/transformers.h"
#include "nn/module.h"

bx_module *bxi_net_build_encoder(const bxi_net *net, const char *name) {
    bxi_entry entry;
    if (bxi_catalogue_find(name, &entry)) return bxi_module_error();
    bx_module *encoder = bxi_model_build(&entry, (bxi_net){.channels = net->channels,
                                                           .classes = 1,
                                                           .height = net->height,
                                                           .width = net->width,
                                                           .stochastic_depth = net->stochastic_depth,
                                                           .quirks = net->quirks});
    const bxi_model *model = bxi_model_of(encoder);
    if (model && !model->net.stage_count) {
        bxi_raise(BX_ERROR_UNSUPPORTED, "%s has no stages of feature maps, so it cannot be a backbone", name);
        return bxi_module_poison(encoder);
    }
    if (model) bxi_model_set_output(encoder, BX_MODEL_STAGES);
    return encoder;
}

/* The backbone's statistics stay, and the family says how an image is fitted to the input. */
static bx_status describe(bxi_model *model, const bxi_variant *variant, const bx_config *backbone) {
    bx_preprocess_opts input = backbone->preprocess;
    input.crop_mode = variant->crop_mode;
    input.crop_pct = variant->crop_pct;
    input.interpolation = variant->interpolation;
    if (!(model->config = bx_config_new(variant->name, model->net.classes))) return bx_last_status();
    model->config->is_preprocess_assumed = backbone->is_preprocess_assumed;
    if (backbone->weights_file && !(model->config->weights_file = bxi_strdup(backbone->weights_file)))
        return BX_ERROR_MEMORY;
    BXI_TRY(bx_config_set_preprocess(model->config, &input));
    return bxi_config_set_quirks(model->config, &model->net.quirks);
}

static bx_status assemble(bx_module **module, const char *name, bx_module *backbone,
                          const bx_model_opts *opts) {
    bxi_entry entry;
    BXI_TRY(bxi_catalogue_find(name, &entry));
    const bxi_model *inside = bxi_model_of(backbone);
    *module = bxi_model_build(&entry, (bxi_net){.channels = inside->net.channels,
                                                .classes = opts->classes,
                                                .height = inside->net.height,
                                                .width = inside->net.width,
                                                .dropout = opts->dropout,
                                                .quirks = inside->net.quirks});
    BXI_TRY(bx_module_check(*module));
    if (opts->dtype) BXI_TRY(bx_module_to_dtype(*module, opts->dtype));
    BXI_TRY(bx_module_to_device(*module, opts->device));
    BXI_TRY(bx_module_replace(*module, BXI_ENCODER, bx_module_share(backbone)));
    if (!opts->uninitialized) BXI_TRY(bx_module_init(*module, opts->seed));
    return describe(bxi_model_of(*module), entry.variant, inside->config);
}

bx_module *bxi_model_on_backbone(const char *prefix, bx_module *backbone, const bx_model_opts *opts) {
    if (bxi_module_check(backbone)) return backbone;
    bx_scope scope = bx_scope_begin();
    bx_module *module = NULL;
    char *name = bxi_format("%s%s", prefix, bx_module_kind(backbone));
    if (name) assemble(&module, name, backbone, opts);
    free(name);
    bx_module_free(backbone);
    if (bxi_scope_finish(scope) == BX_OK) return module;
    bx_module_free(module);
    return bxi_module_error();
}
