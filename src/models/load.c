/* From a name or a folder to a model: finding its description and weights, and fitting them to the options.
 */
#include "models/model.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "hub/config.h"
#include "models/tokens.h"
#include "nn/module.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

typedef struct loader {
    bx_model_opts opts;
    bxi_entry entry;
    const char *folder;
    char weights_path[BX_MAX_PATH];
    bx_dict *weights;
    /* What the checkpoint is: from its config.json, or else from the variant's row and the weights. */
    bx_config *config;
    bx_preprocess_opts preprocess;
    int64_t classes;
} loader;

/* ---- Finding the files ---- */

static bx_status join(char path[BX_MAX_PATH], const char *folder, size_t length, const char *file) {
    bool needs_slash = length > 0 && folder[length - 1] != '/';
    if (snprintf(path, BX_MAX_PATH, "%.*s%s%s", (int)length, folder, needs_slash ? "/" : "", file) <
        BX_MAX_PATH)
        return BX_OK;
    return bxi_fail(BX_ERROR_FILE, "the path of the model's folder is too long");
}

static bx_status read_config(loader *self, const char *path) {
    self->config = bx_read_config(path, NULL);
    return self->config ? BX_OK : bx_last_status();
}

static bx_status find_source(loader *self, const char *source) {
    if (!source || !*source) return bxi_fail(BX_ERROR_ARGUMENT, "the model's name is empty");
    char path[BX_MAX_PATH];
    struct stat about;
    BXI_TRY(join(path, source, strlen(source), "config.json"));
    if (stat(path, &about) == 0) {
        self->folder = source;
        BXI_TRY(read_config(self, path));
        return bxi_catalogue_find(bx_config_architecture(self->config), &self->entry);
    }
    bx_scope attempt = bxi_attempt_begin();
    bxi_catalogue_find(source, &self->entry);
    if (bxi_attempt_end(attempt, NULL, 0) == BX_OK && !strchr(source, '/')) return BX_OK;
    if (stat(source, &about) == 0)
        return bxi_fail(BX_ERROR_FILE,
                        S_ISDIR(about.st_mode) ? "%s is not a model's folder: it has no config.json"
                                               : "%s is a file, not a model's name or folder",
                        source);
    if (strchr(source, '/')) return bxi_fail(BX_ERROR_FILE, "there is no folder %s", source);
    return bxi_catalogue_find(source, &self->entry);
}

typedef enum fetching {
    FROM_CACHE_ONLY,
    FROM_CACHE_FIRST,
    CHECKED_WITH_HUB
} fetching;

static bx_status fetch(const loader *self, const char *file, fetching how, char path[BX_MAX_PATH]) {
    bx_hub_opts hub;
    BXI_TRY(BXI_READ_OPTIONS(hub, self->opts.hub));
    hub.offline |= how == FROM_CACHE_ONLY;
    hub.refresh |= how == CHECKED_WITH_HUB;
    char *repository = bxi_format("timm/%s.%s", self->entry.variant->name, self->entry.tag);
    bx_status status = repository ? bx_hub_fetch(repository, file, path, BX_MAX_PATH, &hub) : BX_ERROR_MEMORY;
    free(repository);
    return status;
}

/* A weights file has no description, unless it lies in its model's folder, or its tag's is in the cache. */
static bx_status look_for_config(loader *self) {
    const char *file = self->opts.weights, *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    const bxi_variant *variant = self->entry.variant;
    bool has_other_tag = self->entry.tag && (!variant->tag || strcmp(self->entry.tag, variant->tag) != 0);
    char path[BX_MAX_PATH];
    bx_scope attempt = bxi_attempt_begin();
    if (strcmp(name, "model.safetensors") == 0 && !join(path, file, (size_t)(name - file), "config.json") &&
        !read_config(self, path) && strcmp(bx_config_architecture(self->config), variant->name) != 0) {
        bx_config_free(self->config);
        self->config = NULL;
    }
    if (!self->config && has_other_tag &&
        (fetch(self, "config.json", FROM_CACHE_ONLY, path) || read_config(self, path)))
        bxi_log(BX_LOG_WARNING,
                "the config.json of %s.%s is not cached, so images are prepared as for plain %s",
                variant->name, self->entry.tag, variant->name);
    /* The description may well be there, and going on without it would prepare images wrongly. */
    if (bxi_attempt_end(attempt, NULL, 0) != BX_ERROR_MEMORY) return BX_OK;
    bxi_raise_out_of_memory();
    return BX_ERROR_MEMORY;
}

static bx_status translate_keys(loader *self) {
    bx_scope scope = bx_scope_begin();
    bx_dict *translated = bx_dict_new();
    for (size_t i = 0; translated && i < bx_dict_count(self->weights); i++) {
        const char *key = bx_dict_name(self->weights, i);
        bx_tensor *value = bx_dict_get(self->weights, key);
        const char *own = self->entry.family->translate(bxi_unwrapped_key(key), &value);
        bx_dict_set(translated, own && !bx_dict_has(self->weights, own) ? own : key, value);
    }
    bx_dict_free(self->weights);
    self->weights = translated;
    return bxi_scope_finish(scope);
}

static bx_status read_weights(loader *self, const char *path) {
    self->weights = bx_read_weights(path, BX_OPTS(weights, .map = self->opts.map));
    return self->weights ? BX_OK : bx_last_status();
}

/* A file that was damaged in the cache is downloaded again. If it cannot be, the error is about the damage.
 */
static bx_status read_from_hub(loader *self, const char *file,
                               bx_status (*read)(loader *self, const char *path)) {
    char *path = self->weights_path, mended[BX_MAX_PATH];
    BXI_TRY(fetch(self, file, FROM_CACHE_FIRST, path));
    bx_scope attempt = bxi_attempt_begin();
    bx_status status = read(self, path);
    if (status == BX_ERROR_FORMAT && fetch(self, file, CHECKED_WITH_HUB, mended) == BX_OK)
        memcpy(path, mended, strlen(mended) + 1);
    bxi_attempt_end(attempt, NULL, 0);
    return status == BX_OK ? BX_OK : read(self, path);
}

static bx_status read_checkpoint(loader *self) {
    char *path = self->weights_path;
    if (self->opts.weights) {
        BXI_TRY(join(path, "", 0, self->opts.weights));
        if (!self->config) BXI_TRY(look_for_config(self));
    } else if (self->folder) {
        BXI_TRY(join(path, self->folder, strlen(self->folder), "model.safetensors"));
    } else if (self->entry.tag) {
        BXI_TRY(read_from_hub(self, "config.json", read_config));
        BXI_TRY(read_from_hub(self, "model.safetensors", read_weights));
    } else {
        return bxi_fail(BX_ERROR_UNSUPPORTED, "%s has no published weights: train it, or give a weights file",
                        self->entry.variant->name);
    }
    if (!self->weights) BXI_TRY(read_weights(self, path));
    return self->entry.family->translate ? translate_keys(self) : BX_OK;
}

/* ---- What the checkpoint is ---- */

/* Any other argument would change the architecture, and ignoring it would give wrong results. */
static bx_status check_arguments(const loader *self) {
    static const char *const known[] = {"in_chans", "num_classes", "img_size", "drop_rate", "drop_path_rate"};
    const char *own_pooling = self->entry.family->pooling ? self->entry.family->pooling : "avg";
    const char *pooling = bxi_config_argument_text(self->config, "global_pool");
    if (pooling && strcmp(pooling, own_pooling) != 0)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "config.json gives %s the global_pool '%s', but Borax's is '%s'",
                        self->entry.variant->name, pooling, own_pooling);
    for (size_t i = 0; i < bx_config_argument_count(self->config); i++) {
        const char *name = bx_config_argument_name(self->config, i);
        bool is_known = pooling && strcmp(name, "global_pool") == 0;
        for (size_t k = 0; k < BXI_COUNT(known); k++) is_known |= strcmp(name, known[k]) == 0;
        if (!is_known)
            return bxi_fail(BX_ERROR_UNSUPPORTED,
                            "config.json gives %s the argument '%s', which Borax's lacks",
                            self->entry.variant->name, name);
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
            return key_for(self->weights, bx_module_paths(module, BX_ROLE_PARAMETER)[i]);
    return NULL;
}

static int64_t size_in_checkpoint(const loader *self, const char *key, int axis, int64_t fallback) {
    bx_shape shape = bx_shape_of(key ? bx_dict_get(self->weights, key) : NULL);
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
    int64_t count = size_in_checkpoint(self, key_for(self->weights, net->positions), 1, 0) - 1;
    if (count < 1) return BX_RANK0;
    int64_t rows = self->preprocess.height / net->patch, columns = self->preprocess.width / net->patch;
    if (rows * columns != count) rows = columns = llround(sqrt((double)count));
    return rows * columns == count ? BX_SHAPE(rows, columns) : BX_RANK0;
}

/* A bare file shows its class and channel counts, and a transformer's size, by its shapes alone. */
static bx_status measure_weights(loader *self) {
    const bx_preprocess_opts *input = &self->preprocess;
    bx_module *usual = bxi_model_build(
        &self->entry, (bxi_net){NULL, input->channels, self->classes, input->height, input->width});
    const bxi_model *model = bxi_model_of(usual);
    char *path = model ? bxi_join_path(bx_module_child_name(usual, model->net.classifier), "weight") : NULL;
    self->classes = size_in_checkpoint(self, key_for(self->weights, path), 0, self->classes);
    set_channels(&self->preprocess, size_in_checkpoint(self, stem_key(self, usual), 1, input->channels));
    bx_shape grid = model ? grid_in_checkpoint(self, &model->net) : BX_RANK0;
    if (grid.rank) {
        self->preprocess.height = grid.dims[0] * model->net.patch;
        self->preprocess.width = grid.dims[1] * model->net.patch;
    }
    free(path);
    bx_module_free(usual);
    return bx_scope_status();
}

static bx_status describe_checkpoint(loader *self) {
    self->preprocess = bxi_variant_preprocess(self->entry.variant);
    self->classes =
        self->config ? bx_config_class_count(self->config) : bxi_variant_classes(self->entry.variant);
    if (!self->config) return self->weights ? measure_weights(self) : BX_OK;
    BXI_TRY(check_arguments(self));
    return bx_config_preprocess(self->config, &self->preprocess);
}

/* ---- Fitting it to the options ---- */

/* Grey images get the sum of the colours' filters; other counts repeat them, keeping the response's scale. */
static void adapt_stem(loader *self, bx_module *module, int64_t channels) {
    const char *key = stem_key(self, module);
    int64_t given = self->preprocess.channels;
    if (channels == given || given < 1 || size_in_checkpoint(self, key, 1, 0) != given) return;
    bx_tensor *weight = bx_dict_get(self->weights, key);
    if (bx_dtype_of(weight) != BX_F64) weight = bx_cast(weight, BX_F32);
    if (channels == 1) {
        weight = bx_sum(weight, BX_OVER_KEEP(1));
    } else {
        weight =
            bx_slice(bx_tile(weight, BX_SHAPE(1, (channels + given - 1) / given, 1, 1)), 1, 0, channels, 1);
        weight = bx_mul_scalar(weight, (double)given / (double)channels);
    }
    bx_dict_set(self->weights, key, weight);
}

/* A table that fits no grid is left for the strict load to report. */
static void adapt_positions(loader *self, const bxi_net *net) {
    bx_shape grid = grid_in_checkpoint(self, net);
    const char *key = key_for(self->weights, net->positions);
    if (!grid.rank || bx_rank(bx_dict_get(self->weights, key)) != 3) return;
    bx_dict_set(self->weights, key,
                bxi_resample_positions(bx_dict_get(self->weights, key), grid, bxi_patch_grid(net)));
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
    adapt_stem(self, module, net->channels);
    adapt_positions(self, net);
    BXI_TRY(bx_scope_status());
    return bxi_module_restore(module, self->weights, BX_OPTS(module_state, .skip = skip, .skip_count = count),
                              self->weights_path);
}

/* The checkpoint's own description passes to the model if it still holds; new classes have no labels. */
static bx_status describe_model(loader *self, bxi_model *model) {
    const bxi_net *net = &model->net;
    int64_t classes = model->output == BX_MODEL_LOGITS ? net->classes : 0;
    bx_preprocess_opts input = self->preprocess;
    bool has_same_input =
        net->channels == input.channels && net->height == input.height && net->width == input.width;
    if (self->config && classes == self->classes && !self->opts.new_classifier) {
        model->config = self->config;
        self->config = NULL;
        if (has_same_input) return BX_OK;
    } else if (!(model->config = bx_config_new(self->entry.variant->name, classes))) {
        return bx_last_status();
    }
    /* Preprocessing knows grey and colour images. Other inputs are the caller's to prepare. */
    set_channels(&input, net->channels == 1 ? 1 : 3);
    input.height = net->height;
    input.width = net->width;
    BXI_TRY(bx_config_set_preprocess(model->config, &input));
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
        .dropout = opts->dropout.is_set ? opts->dropout : bx_config_argument(self->config, "drop_rate"),
        .stochastic_depth = opts->stochastic_depth != 0
                                ? opts->stochastic_depth
                                : bx_config_argument(self->config, "drop_path_rate").value,
    };
}

static bx_status finish(loader *self, bx_module *module) {
    BXI_TRY(bx_module_check(module));
    bxi_model *model = bxi_model_of(module);
    bx_model_output output = self->opts.output;
    if (output == BX_MODEL_LOGITS && !self->classes && !self->opts.classes) output = BX_MODEL_EMBEDDING;
    if (output == BX_MODEL_STAGES && !model->net.stage_count)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "%s has no stages of feature maps", module->kind);

    /* Moving costs nothing while there are no values, which then go straight to their place. */
    if (self->opts.dtype) BXI_TRY(bx_module_to_dtype(module, self->opts.dtype));
    BXI_TRY(bx_module_to_device(module, self->opts.device));
    if (self->weights) BXI_TRY(restore(self, module, output));
    bxi_model_set_output(module, output);
    if (self->weights || !self->opts.uninitialized) BXI_TRY(bx_module_init(module, self->opts.seed));
    BXI_TRY(describe_model(self, model));
    if (self->weights && !(model->config->weights_file = bxi_strdup(self->weights_path)))
        return BX_ERROR_MEMORY;
    return BX_OK;
}

static bx_status read_options(bx_model_opts *options, const bx_model_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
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
    if (!read_options(&self.opts, opts) && !find_source(&self, source) &&
        !(is_trained && read_checkpoint(&self)) && !describe_checkpoint(&self)) {
        module = bxi_model_build(&self.entry, sizes_for(&self));
        finish(&self, module);
    }
    bx_dict_free(self.weights);
    bx_config_free(self.config);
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
