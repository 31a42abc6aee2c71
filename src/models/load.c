/* From a checkpoint to a model: finding out what it is, and fitting it to the options. */
#include "models/source.h"

#include "base/memory.h"
#include "base/options.h"
#include "hub/config.h"
#include "models/keys.h"
#include "models/tokens.h"
#include "models/transformers.h"
#include "nn/module.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct loader {
    bx_model_opts opts;
    bxi_source source;
    /* What the checkpoint is: from its config.json, or else from its tag's row and the weights. */
    bx_preprocess_opts preprocess;
    bool is_preprocess_assumed;
    int64_t classes;
    bxi_quirks quirks;
} loader;

/* ---- What the checkpoint is ---- */

/* Any other argument would change the architecture, and ignoring it would give wrong results. */
static bx_status check_arguments(const loader *self) {
    static const char *const known[] = {"in_chans", "num_classes", "img_size", "drop_rate", "drop_path_rate"};
    const char *own_pooling = self->source.entry.family->pooling ? self->source.entry.family->pooling : "avg";
    const char *pooling = bxi_config_argument_text(self->source.config, "global_pool");
    if (pooling && strcmp(pooling, own_pooling) != 0)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "config.json gives %s the global_pool '%s', but Borax's is '%s'",
                        self->source.entry.variant->name, pooling, own_pooling);
    for (size_t i = 0; i < bx_config_argument_count(self->source.config); i++) {
        const char *name = bx_config_argument_name(self->source.config, i);
        bool is_known = pooling && strcmp(name, "global_pool") == 0;
        for (size_t k = 0; k < BXI_COUNT(known); k++) is_known |= strcmp(name, known[k]) == 0;
        for (const bxi_argument *own = self->source.entry.family->arguments; own && own->name; own++)
            is_known |= strcmp(name, own->name) == 0;
        if (!is_known)
            return bxi_fail(BX_ERROR_UNSUPPORTED,
                            "config.json gives %s the argument '%s', which Borax's lacks",
                            self->source.entry.variant->name, name);
    }
    return BX_OK;
}

static const char *key_for(const bx_dict *weights, const char *path) {
    for (size_t i = 0; path && i < bx_dict_count(weights); i++)
        if (strcmp(bxi_unwrapped_key(bx_dict_name(weights, i)), path) == 0) return bx_dict_name(weights, i);
    return NULL;
}

/* The key of the convolution that reads the image, if the checkpoint has it. */
static const char *stem_key(const loader *self, bx_module *module) {
    bx_list parameters = bx_module_parameters(module);
    for (size_t i = 0; i < parameters.count; i++)
        if (bx_rank(parameters.items[i]) == 4)
            return key_for(self->source.weights, bx_module_paths(module, BX_ROLE_PARAMETER)[i]);
    return NULL;
}

static int64_t size_in_checkpoint(const loader *self, const char *key, int axis, int64_t fallback) {
    bx_shape shape = bx_shape_of(key ? bx_dict_get(self->source.weights, key) : NULL);
    return shape.rank >= 2 && shape.dims[axis] > 0 && shape.dims[axis] <= INT32_MAX ? shape.dims[axis]
                                                                                    : fallback;
}

static void set_channels(bx_preprocess_opts *preprocess, int64_t channels) {
    if (channels == 1 && preprocess->channels == 3) {
        preprocess->mean[0] = (preprocess->mean[0] + preprocess->mean[1] + preprocess->mean[2]) / 3;
        preprocess->std[0] = (preprocess->std[0] + preprocess->std[1] + preprocess->std[2]) / 3;
    }
    for (int i = 1; i < 3 && preprocess->channels == 1; i++) {
        preprocess->mean[i] = preprocess->mean[0];
        preprocess->std[i] = preprocess->std[0];
    }
    preprocess->channels = (int)channels;
}

/* The patches that the checkpoint's positions are for: its input's, or else a square. Rank 0 if neither. */
static bx_shape grid_in_checkpoint(const loader *self, const bxi_net *net) {
    int64_t count = size_in_checkpoint(self, key_for(self->source.weights, net->positions), 1, 0) - 1;
    if (count < 1) return BX_RANK0;
    int64_t rows = self->preprocess.height / net->patch, columns = self->preprocess.width / net->patch;
    if (rows * columns != count) rows = columns = llround(sqrt((double)count));
    return rows * columns == count ? BX_SHAPE(rows, columns) : BX_RANK0;
}

/* A bare file shows its class and channel counts, and a transformer's size, by its shapes alone. */
static bx_status measure_against(loader *self, bx_module *usual) {
    bxi_source *source = &self->source;
    BXI_TRY(bx_module_check(usual));
    BXI_TRY(bxi_unwrap_keys(&source->weights, usual, source->weights_path));
    const bxi_net *net = &bxi_model_of(usual)->net;
    char *path = bxi_join_path(bx_module_child_name(usual, net->classifier), "weight");
    self->classes = size_in_checkpoint(self, key_for(source->weights, path), 0,
                                       (source->is_published ? 0 : self->classes) + net->spare_classes) -
                    net->spare_classes;
    free(path);
    set_channels(&self->preprocess, size_in_checkpoint(self, stem_key(self, usual), 1, net->channels));
    bx_shape grid = grid_in_checkpoint(self, net);
    if (grid.rank) {
        self->preprocess.height = grid.dims[0] * net->patch;
        self->preprocess.width = grid.dims[1] * net->patch;
    }
    return bx_scope_status();
}

static bx_status measure_weights(loader *self) {
    const bx_preprocess_opts *input = &self->preprocess;
    bx_module *usual = bxi_model_build(
        &self->source.entry, (bxi_net){NULL, input->channels, self->classes, input->height, input->width});
    bx_status status = measure_against(self, usual);
    bx_module_free(usual);
    return status;
}

static bx_status describe_checkpoint(loader *self) {
    const bx_config *config = self->source.config;
    const bxi_variant *variant = self->source.entry.variant, *tagged = bxi_find_tag(&self->source.entry);
    self->preprocess = bxi_variant_preprocess(tagged ? tagged : variant);
    self->is_preprocess_assumed = config ? config->is_preprocess_assumed : !tagged;
    self->classes = config ? bx_config_class_count(config) : bxi_variant_classes(variant);
    if (!config) return self->source.weights ? measure_weights(self) : BX_OK;
    BXI_TRY(check_arguments(self));
    BXI_TRY(bxi_config_quirks(config, &self->quirks));
    return bx_config_preprocess(config, &self->preprocess);
}

/* ---- Fitting it to the options ---- */

/* Grey images get the sum of the colours' filters; other counts repeat them, keeping the response's scale. */
static void adapt_stem(loader *self, bx_module *module, int64_t channels) {
    const char *key = stem_key(self, module);
    int64_t given = self->preprocess.channels;
    if (channels == given || given < 1 || size_in_checkpoint(self, key, 1, 0) != given) return;
    bx_tensor *weight = bx_dict_get(self->source.weights, key);
    if (bx_dtype_of(weight) != BX_F64) weight = bx_cast(weight, BX_F32);
    if (channels == 1) {
        weight = bx_sum(weight, BX_OVER_KEEP(1));
    } else {
        weight =
            bx_slice(bx_tile(weight, BX_SHAPE(1, (channels + given - 1) / given, 1, 1)), 1, 0, channels, 1);
        weight = bx_mul_scalar(weight, (double)given / (double)channels);
    }
    bx_dict_set(self->source.weights, key, weight);
}

/* A table that fits no grid is left for the strict load to report. */
static void adapt_positions(loader *self, const bxi_net *net) {
    bx_shape grid = grid_in_checkpoint(self, net);
    const char *key = key_for(self->source.weights, net->positions);
    if (!grid.rank || bx_rank(bx_dict_get(self->source.weights, key)) != 3) return;
    bx_dict_set(
        self->source.weights, key,
        bxi_resample_positions(bx_dict_get(self->source.weights, key), grid, bxi_patch_grid(net), true));
}

static bx_status restore(loader *self, bx_module *module, bx_model_output output) {
    const bxi_net *net = &bxi_model_of(module)->net;
    const char **skip = bxi_scope_alloc(module->child_count + BXI_COUNT(net->ignored), sizeof *skip);
    if (!skip) return BX_ERROR_MEMORY;
    size_t count = 0;
    bool has_new_classifier = self->opts.new_classifier || net->classes != self->classes;
    for (size_t i = 0; i < module->child_count; i++)
        if (!bxi_model_uses_layer(net, output, i) || (i == net->classifier && has_new_classifier))
            skip[count++] = module->children[i].name;
    for (size_t i = 0; i < BXI_COUNT(net->ignored); i++)
        if (net->ignored[i]) skip[count++] = net->ignored[i];
    BXI_TRY(bxi_unwrap_keys(&self->source.weights, module, self->source.weights_path));
    if (has_new_classifier || self->opts.output != BX_MODEL_LOGITS)
        BXI_TRY(bxi_drop_other_head(&self->source.weights, module));
    adapt_stem(self, module, net->channels);
    if (!net->quirks.positions_side) adapt_positions(self, net);
    BXI_TRY(bx_scope_status());
    return bxi_module_restore(module, self->source.weights,
                              BX_OPTS(module_state, .skip = skip, .skip_count = count),
                              self->source.weights_path);
}

/* The checkpoint's own description passes to the model if it still holds; new classes have no labels. */
static bx_status describe_model(loader *self, bxi_model *model) {
    const bxi_net *net = &model->net;
    int64_t classes = model->output == BX_MODEL_LOGITS ? net->classes : 0;
    bx_preprocess_opts input = self->preprocess;
    bool has_same_input =
        net->channels == input.channels && net->height == input.height && net->width == input.width;
    if (self->source.config && classes == self->classes && !self->opts.new_classifier) {
        model->config = self->source.config;
        self->source.config = NULL;
        if (has_same_input) return BX_OK;
    } else if (!(model->config = bx_config_new(self->source.entry.variant->name, classes))) {
        return bx_last_status();
    }
    /* Preprocessing knows grey and colour images. Other inputs are the caller's to prepare. */
    set_channels(&input, net->channels == 1 ? 1 : 3);
    input.height = net->height;
    input.width = net->width;
    BXI_TRY(bx_config_set_preprocess(model->config, &input));
    BXI_TRY(bxi_config_set_quirks(model->config, &net->quirks));
    if (net->has_weights_per_patch) BXI_TRY(bxi_config_fix_input_size(model->config));
    if (net->channels == input.channels) return BX_OK;
    return bx_config_set_argument(model->config, "in_chans", (double)net->channels);
}

static int64_t or_default(int64_t value, int64_t fallback) {
    return value ? value : fallback;
}

static bxi_net sizes_for(const loader *self) {
    const bx_model_opts *opts = &self->opts;
    return (bxi_net){
        .channels = or_default(opts->channels, self->preprocess.channels),
        .classes = or_default(opts->classes, or_default(self->classes, 1)),
        .height = or_default(opts->height, self->preprocess.height),
        .width = or_default(opts->width, self->preprocess.width),
        .dropout =
            opts->dropout.is_set ? opts->dropout : bx_config_argument(self->source.config, "drop_rate"),
        .stochastic_depth = opts->stochastic_depth != 0
                                ? opts->stochastic_depth
                                : bx_config_argument(self->source.config, "drop_path_rate").value,
        .quirks = self->quirks,
        .description = self->source.config,
    };
}

static bool has_stochastic_depth(const bx_module *module) {
    bool found = !strcmp(bx_module_kind(module), "StochasticDepth");
    for (size_t i = 0; !found && i < bx_module_child_count(module); i++)
        found = has_stochastic_depth(bx_module_child_at(module, i));
    return found;
}

static bx_status finish(loader *self, bx_module *module) {
    BXI_TRY(bx_module_check(module));
    if (self->opts.stochastic_depth != 0 && !has_stochastic_depth(module))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "%s has no blocks that can be skipped: leave `stochastic_depth` out", module->kind);
    bxi_model *model = bxi_model_of(module);
    bx_model_output output = self->opts.output;
    if (output == BX_MODEL_LOGITS && !self->classes && !self->opts.classes) output = BX_MODEL_EMBEDDING;
    if (output != BX_MODEL_LOGITS && model->net.detect)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "%s is a detector, which gives only boxes and their scores",
                        module->kind);
    if (output == BX_MODEL_STAGES && !model->net.stage_count)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "%s has no stages of feature maps", module->kind);

    /* Moving costs nothing while there are no values, which then go straight to their place. */
    if (self->opts.dtype) BXI_TRY(bx_module_to_dtype(module, self->opts.dtype));
    BXI_TRY(bx_module_to_device(module, self->opts.device));
    if (self->source.weights) BXI_TRY(restore(self, module, output));
    bxi_model_set_output(module, output);
    if (self->source.weights || !self->opts.uninitialized) BXI_TRY(bx_module_init(module, self->opts.seed));
    BXI_TRY(describe_model(self, model));
    BXI_TRY(bxi_describe_design(model->config, self->source.entry.family, &model->net, self->source.config));
    model->config->is_preprocess_assumed = self->is_preprocess_assumed;
    if (self->source.weights && !(model->config->weights_file = bxi_strdup(self->source.weights_path)))
        return BX_ERROR_MEMORY;
    return BX_OK;
}

static bx_status read_options(bx_model_opts *options, const bx_model_opts *given, bool is_trained) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (options->weights && !is_trained)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "bx_model_new gives random weights: to read %s, call bx_model_load",
                        options->weights);
    const int64_t sizes[] = {options->classes, options->channels, options->height, options->width};
    for (size_t i = 0; i < BXI_COUNT(sizes); i++)
        if (sizes[i] < 0 || sizes[i] > INT32_MAX)
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "%" PRId64 " is not a model's class count, channel count or size", sizes[i]);
    if ((unsigned)options->output > BX_MODEL_STAGES)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a model's output", options->output);
    return bx_device_check(options->device);
}

static bx_module *make(const char *source, const bx_model_opts *opts, bool is_trained) {
    loader self = {0};
    bx_module *module = NULL;
    bx_scope scope = bx_scope_begin();
    if (!read_options(&self.opts, opts, is_trained) &&
        !bxi_source_read(&self.source, source, &self.opts, is_trained) && !describe_checkpoint(&self)) {
        module = bxi_model_build(&self.source.entry, sizes_for(&self));
        finish(&self, module);
    }
    bxi_source_clear(&self.source);
    if (bxi_scope_finish(scope) == BX_OK) return module;
    bx_module_free(module);
    return bxi_module_error();
}

bx_module *bx_model_new(const char *source, const bx_model_opts *opts) {
    return make(source, opts, false);
}

bx_module *bx_model_load(const char *source, const bx_model_opts *opts) {
    return make(source, opts, true);
}
