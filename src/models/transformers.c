#include "models/transformers.h"

#include "formats/json.h"
#include "hub/config.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    STAGES = 4,
    HEAD_WIDTH = 64,
    USUAL_SIDE = 224,
    LONGEST_SIDE = 1 << 14,
    MOST_CLASSES = 1 << 24
};

/* ---- Keys ---- */

// clang-format off
static const bxi_key_rule resnet_keys[] = {
    {"embedder.embedder.convolution",                    "conv1"},
    {"embedder.embedder.normalization",                  "bn1"},
    {"encoder.stages.#.layers.#.layer.#.convolution",    "layer+.#.conv+"},
    {"encoder.stages.#.layers.#.layer.#.normalization",  "layer+.#.bn+"},
    {"encoder.stages.#.layers.#.shortcut.convolution",   "layer+.#.downsample.0"},
    {"encoder.stages.#.layers.#.shortcut.normalization", "layer+.#.downsample.1"},
    {"classifier.1",                                     "fc"},
};

static const bxi_key_rule convnext_keys[] = {
    {"embeddings.patch_embeddings",                     "stem.0"},
    {"embeddings.layernorm",                            "stem.1"},
    {"encoder.stages.#.downsampling_layer",             "stages.#.downsample"},
    {"encoder.stages.#.layers.#.dwconv",                "stages.#.blocks.#.conv_dw"},
    {"encoder.stages.#.layers.#.layernorm",             "stages.#.blocks.#.norm"},
    {"encoder.stages.#.layers.#.pwconv#",               "stages.#.blocks.#.mlp.fc#"},
    {"encoder.stages.#.layers.#.layer_scale_parameter", "stages.#.blocks.#.gamma"},
    {"layernorm",                                       "head.norm"},
    {"classifier.weight",                               "head.fc.weight"},
    {"classifier.bias",                                 "head.fc.bias"},
};

/* ViT's and DINOv2's. The pooler and the mask token serve only their pretraining. */
static const bxi_key_rule vit_keys[] = {
    {"embeddings.cls_token",                      "cls_token"},
    {"embeddings.mask_token",                     NULL},
    {"embeddings.position_embeddings",            "pos_embed"},
    {"embeddings.patch_embeddings.projection",    "patch_embed.proj"},
    {"encoder.layer.#.attention.attention.query", "blocks.#.attn.qkv"},
    {"encoder.layer.#.attention.attention.key",   "blocks.#.attn.qkv", .part = 1},
    {"encoder.layer.#.attention.attention.value", "blocks.#.attn.qkv", .part = 2},
    {"encoder.layer.#.attention.output.dense",    "blocks.#.attn.proj"},
    {"encoder.layer.#.layernorm_before",          "blocks.#.norm1"},
    {"encoder.layer.#.layernorm_after",           "blocks.#.norm2"},
    {"encoder.layer.#.intermediate.dense",        "blocks.#.mlp.fc1"},
    {"encoder.layer.#.output.dense",              "blocks.#.mlp.fc2"},
    {"encoder.layer.#.norm#",                     "blocks.#.norm#"},
    {"encoder.layer.#.mlp",                       "blocks.#.mlp"},
    {"encoder.layer.#.layer_scale#.lambda1",      "blocks.#.ls#.gamma"},
    {"layernorm",                                 "norm"},
    {"pooler.dense",                              NULL},
    {"classifier.weight",                         "head.weight"},
    {"classifier.bias",                           "head.bias"},
};
// clang-format on

const bxi_key_table bxi_transformers_resnet_keys = BXI_KEY_TABLE(resnet_keys, NULL);

/* ---- Architectures ---- */

typedef struct design {
    const char *name;   /* in the zoo */
    int depths[STAGES]; /* a transformer has one */
    int width, patch;   /* the first stage's width */
} design;

/* Each list starts with what transformers builds by default. */
// clang-format off
static const design resnets[] = {
    {"resnet50",  {3, 4, 6, 3},  256},
    {"resnet18",  {2, 2, 2, 2},  64},
    {"resnet34",  {3, 4, 6, 3},  64},
    {"resnet101", {3, 4, 23, 3}, 256},
    {"resnet152", {3, 8, 36, 3}, 256},
    {0},
};

static const design convnexts[] = {
    {"convnext_tiny",   {3, 3, 9, 3},  96,  4},
    {"convnext_small",  {3, 3, 27, 3}, 96,  4},
    {"convnext_base",   {3, 3, 27, 3}, 128, 4},
    {"convnext_large",  {3, 3, 27, 3}, 192, 4},
    {"convnext_xlarge", {3, 3, 27, 3}, 256, 4},
    {0},
};

static const design vits[] = {
    {"vit_base_patch16_224",  {12}, 768,  16},
    {"vit_base_patch32_224",  {12}, 768,  32},
    {"vit_tiny_patch16_224",  {12}, 192,  16},
    {"vit_small_patch16_224", {12}, 384,  16},
    {"vit_small_patch32_224", {12}, 384,  32},
    {"vit_large_patch16_224", {24}, 1024, 16},
    {"vit_large_patch32_224", {24}, 1024, 32},
    {0},
};

static const design dinov2s[] = {
    {"vit_base_patch14_dinov2",  {12}, 768,  14},
    {"vit_small_patch14_dinov2", {12}, 384,  14},
    {"vit_large_patch14_dinov2", {24}, 1024, 14},
    {0},
};
// clang-format on

typedef struct layout {
    const char *model_type, *activation;
    const design *designs;
    bxi_key_table keys;
    double norm_epsilon;
    bool has_positions, head_pools_patches;
    bx_preprocess_opts usual; /* what its published checkpoints ask for */
} layout;

#define CROPPED                                                                                              \
    { sizeof(bx_preprocess_opts), .crop_mode = BX_CROP_CENTER_FLOOR }
#define STRETCHED                                                                                            \
    {                                                                                                        \
        sizeof(bx_preprocess_opts), .interpolation = BX_FILTER_BILINEAR, .crop_mode = BX_CROP_SQUASH,        \
                                    .crop_pct = 1, .mean = {0.5, 0.5, 0.5}, .std = {                         \
                                        0.5,                                                                 \
                                        0.5,                                                                 \
                                        0.5                                                                  \
                                    }                                                                        \
    }

static const layout layouts[] = {
    {"resnet", "relu", resnets, BXI_KEY_TABLE(resnet_keys, "resnet."), .usual = CROPPED},
    {"convnext", "gelu", convnexts, BXI_KEY_TABLE(convnext_keys, "convnext."), .norm_epsilon = 1e-12,
     .usual = CROPPED},
    {"vit", "gelu", vits, BXI_KEY_TABLE(vit_keys, "vit."), .norm_epsilon = 1e-12, .has_positions = true,
     .usual = STRETCHED},
    {"dinov2", "gelu", dinov2s, BXI_KEY_TABLE(vit_keys, "dinov2."), .norm_epsilon = 1e-6,
     .has_positions = true, .head_pools_patches = true, .usual = CROPPED},
};

/* ---- Reading config.json ---- */

typedef struct reader {
    const bxi_input *input;
    const json_t *document;
    const layout *layout;
} reader;

/* NaN, which equals nothing, for a value that is not a number. */
static double number_in(const json_t *value, double otherwise) {
    return !value ? otherwise : json_is_number(value) ? json_number_value(value) : NAN;
}

static double number_at(const json_t *object, const char *key, double otherwise) {
    return number_in(bxi_json_field(object, key), otherwise);
}

/* One number, or a height and a width that are the same. */
static double side_at(const json_t *object, const char *key, double otherwise) {
    const json_t *value = bxi_json_field(object, key), *first = json_array_get(value, 0);
    return number_in(json_array_size(value) == 2 && json_equal(first, json_array_get(value, 1)) ? first
                                                                                                : value,
                     otherwise);
}

static bool is_count(double number, double most) {
    return number >= 1 && number <= most && number == floor(number);
}

static bool describes(const reader *self, const design *wanted) {
    const json_t *document = self->document, *depths = bxi_json_field(document, "depths");
    const design *usual = self->layout->designs;
    if (usual->patch && side_at(document, "patch_size", usual->patch) != wanted->patch) return false;
    if (self->layout->has_positions)
        return number_at(document, "num_hidden_layers", usual->depths[0]) == wanted->depths[0] &&
               number_at(document, "hidden_size", usual->width) == wanted->width &&
               number_at(document, "num_attention_heads", (double)usual->width / HEAD_WIDTH) * HEAD_WIDTH ==
                   wanted->width;
    for (size_t stage = 0; stage < STAGES; stage++)
        if (number_in(json_array_get(depths, stage), depths ? NAN : (double)usual->depths[stage]) !=
            wanted->depths[stage])
            return false;
    return number_in(json_array_get(json_object_get(document, "hidden_sizes"), 0), usual->width) ==
           wanted->width;
}

static bool is_size(const json_t *value) {
    return is_count(number_in(value, NAN), INT32_MAX);
}

static bx_status check_sizes(const reader *self) {
    static const char *const numbers[] = {"num_hidden_layers", "hidden_size", "num_attention_heads"};
    static const char *const lists[] = {"depths", "hidden_sizes"};
    for (size_t i = 0; i < BXI_COUNT(numbers); i++) {
        const json_t *value = bxi_json_field(self->document, numbers[i]);
        if (value && !is_size(value))
            return bxi_damaged(self->input, "\"%s\" must be a positive whole number", numbers[i]);
    }
    for (size_t i = 0; i < BXI_COUNT(lists); i++) {
        const json_t *list = bxi_json_field(self->document, lists[i]);
        size_t whole = 0;
        while (is_size(json_array_get(list, whole))) whole++;
        if (list && (!whole || whole < json_array_size(list)))
            return bxi_damaged(self->input, "\"%s\" must be a list of positive whole numbers", lists[i]);
    }
    if (isnan(side_at(self->document, "patch_size", 0)))
        return bxi_damaged(self->input, "\"patch_size\" must be a number, or two that are the same");
    return BX_OK;
}

/* These change what a model computes, and the weights' shapes need not show it. */
static bx_status check_settings(const reader *self) {
    static const char *const switches[] = {"downsample_in_first_stage", "downsample_in_bottleneck",
                                           "use_swiglu_ffn"};
    for (size_t i = 0; i < BXI_COUNT(switches); i++) {
        const json_t *value = bxi_json_field(self->document, switches[i]);
        if (value && !json_is_boolean(value))
            return bxi_damaged(self->input, "\"%s\" must be true or false", switches[i]);
        if (json_is_true(value))
            return bxi_unsupported(self->input, "it sets \"%s\", which the zoo's %s lacks", switches[i],
                                   self->layout->model_type);
    }
    const json_t *activation = bxi_json_field(self->document, "hidden_act");
    if (activation &&
        (!json_is_string(activation) || strcmp(json_string_value(activation), self->layout->activation) != 0))
        return bxi_unsupported(self->input, "its \"hidden_act\" is not \"%s\", which the zoo's %s has",
                               self->layout->activation, self->layout->model_type);
    return BX_OK;
}

static bx_status find_design(reader *self, const design **found) {
    const char *type = json_string_value(json_object_get(self->document, "model_type"));
    for (size_t i = 0; i < BXI_COUNT(layouts); i++)
        if (strcmp(layouts[i].model_type, type) == 0) self->layout = &layouts[i];
    if (!self->layout)
        return bxi_unsupported(
            self->input,
            "the zoo has no \"%s\". Of the models of transformers it has convnext, detr, dinov2, "
            "resnet, rt_detr, rt_detr_v2 and vit: export another to ONNX",
            type);
    BXI_TRY(check_sizes(self));
    BXI_TRY(check_settings(self));
    for (*found = self->layout->designs; (*found)->name; ++*found)
        if (describes(self, *found)) return BX_OK;
    return bxi_unsupported(
        self->input, "the zoo has no %s of its depth, width, heads and patch size: export it to ONNX", type);
}

bx_status bxi_transformers_name(const bxi_input *input, const json_t *document, const char **name) {
    const design *found = NULL;
    BXI_TRY(find_design(&(reader){.input = input, .document = document}, &found));
    *name = found->name;
    return BX_OK;
}

static bool is_classifier(const json_t *document) {
    const char *class = json_string_value(json_array_get(json_object_get(document, "architectures"), 0));
    return class ? strstr(class, "ForImageClassification") != NULL
                 : bxi_json_field(document, "id2label") != NULL;
}

/* transformers leaves out the labels when they are its default two. */
bx_status bxi_transformers_classes(const bxi_input *input, const json_t *document, bx_config *config) {
    const json_t *labels = bxi_json_field(document, "id2label");
    const char *problem = json_string_value(json_object_get(document, BXI_PROBLEM_KEY));
    if (problem) BXI_TRY(bx_config_set_text(config, BXI_PROBLEM_KEY, problem));
    if (labels) return bxi_config_parse_labels(config, input, labels);
    double count = number_at(document, "num_labels", 2);
    if (!is_count(count, MOST_CLASSES))
        return bxi_damaged(input, "\"num_labels\" must be a whole number from 1 to %d", MOST_CLASSES);
    return bxi_config_set_class_count(config, (int64_t)count);
}

static bx_status fill_config(const reader *self, bx_config *config) {
    const layout *own = self->layout;
    double side = own->has_positions ? side_at(self->document, "image_size", USUAL_SIDE) : USUAL_SIDE;
    double channels = number_at(self->document, "num_channels", 3);
    double epsilon =
        own->norm_epsilon > 0 ? number_at(self->document, "layer_norm_eps", own->norm_epsilon) : 0;
    if (!is_count(side, LONGEST_SIDE))
        return bxi_unsupported(self->input, "its \"image_size\" is not the side of a square, up to %d",
                               LONGEST_SIDE);
    if (channels != 1 && channels != 3)
        return bxi_unsupported(self->input, "its \"num_channels\" is not 1 or 3");
    if (own->norm_epsilon > 0 && !(epsilon > 0))
        return bxi_damaged(self->input, "\"layer_norm_eps\" must be positive");

    bool has_head = is_classifier(self->document);
    if (has_head) BXI_TRY(bxi_transformers_classes(self->input, self->document, config));
    bx_preprocess_opts usual = own->usual;
    usual.channels = (int)channels;
    usual.height = usual.width = usual.crop_mode == BX_CROP_SQUASH ? (int64_t)side : USUAL_SIDE;
    BXI_TRY(bx_config_set_preprocess(config, &usual));
    config->is_preprocess_assumed = true;
    return bxi_config_set_quirks(config,
                                 &(bxi_quirks){.norm_epsilon = epsilon,
                                               .positions_side = own->has_positions ? (int64_t)side : 0,
                                               .head_pools_patches = has_head && own->head_pools_patches});
}

bx_config *bxi_parse_model_config(const bxi_input *input, const bxi_key_table **keys) {
    json_t *document = NULL;
    *keys = NULL;
    if (bxi_config_parse_json(input, &document)) return NULL;
    if (bxi_json_field(document, "architecture") || !json_is_string(json_object_get(document, "model_type")))
        return bxi_config_from_json(input, document);
    if (bxi_is_transformers_detector(document)) {
        bx_config *detector = bxi_transformers_detector(input, document, keys);
        json_decref(document);
        return detector;
    }
    reader self = {input, document};
    const design *found = NULL;
    bx_config *config = find_design(&self, &found) == BX_OK ? bx_config_new(found->name, 0) : NULL;
    if (config && fill_config(&self, config) == BX_OK) {
        *keys = &self.layout->keys;
    } else {
        bx_config_free(config);
        config = NULL;
    }
    json_decref(document);
    return config;
}

bx_status bxi_config_read_processor(bx_config *config, const char *path) {
    bxi_input input;
    json_t *document = NULL;
    bx_preprocess_opts opts;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_config_parse_json(&input, &document);
    if (status == BX_OK) status = bxi_parse_image_processor(&input, document, &opts);
    if (status == BX_OK && bxi_named_task(config->document))
        status = bxi_config_fit_detector(config, &input, document, &opts);
    /* Where the file is silent, each processor has statistics of its own. */
    bool is_whole = bxi_json_field(document, "image_mean") || bxi_json_field(document, "do_normalize");
    json_decref(document);
    bxi_input_close(&input);
    BXI_TRY(status);
    if (!is_whole) {
        memcpy(opts.mean, config->preprocess.mean, sizeof opts.mean);
        memcpy(opts.std, config->preprocess.std, sizeof opts.std);
    }
    opts.channels = config->preprocess.channels;
    if (!opts.height) opts.height = opts.width = config->preprocess.height;
    config->is_preprocess_assumed = !is_whole;
    return bx_config_set_preprocess(config, &opts);
}

/* ---- Quirks, in a config.json that Borax writes ---- */

#define QUIRKS_KEY "transformers"

bx_status bxi_config_quirks(const bx_config *config, bxi_quirks *quirks) {
    const json_t *saved = config ? json_object_get(config->document, QUIRKS_KEY) : NULL;
    double epsilon = number_at(saved, "layer_norm_eps", 0), side = number_at(saved, "image_size", 0);
    if (!(epsilon >= 0) || (side != 0 && !is_count(side, LONGEST_SIDE)))
        return bxi_fail(BX_ERROR_FORMAT,
                        "config.json has a wrong \"layer_norm_eps\" or \"image_size\" under \"" QUIRKS_KEY
                        "\"");
    *quirks =
        (bxi_quirks){epsilon, (int64_t)side, json_is_true(json_object_get(saved, "head_pools_patches"))};
    return BX_OK;
}

bx_status bxi_config_set_quirks(bx_config *config, const bxi_quirks *quirks) {
    if (quirks->norm_epsilon == 0 && !quirks->positions_side && !quirks->head_pools_patches) return BX_OK;
    return bxi_json_set(config->document, QUIRKS_KEY,
                        json_pack("{sf sI sb}", "layer_norm_eps", quirks->norm_epsilon, "image_size",
                                  (json_int_t)quirks->positions_side, "head_pools_patches",
                                  quirks->head_pools_patches));
}
