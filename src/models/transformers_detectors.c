/* DETR and RT-DETR in the layout of transformers: their keys, their config.json and their image processors.
 */
#include "models/transformers.h"

#include "formats/json.h"
#include "hub/config.h"
#include "models/detectors.h"
#include "models/model.h"

#include <math.h>
#include <string.h>

enum {
    USUAL_LONGEST_SIDE = 1333,
    MOST_SIDE = 1 << 14
};

/* ---- Keys. Version 5 of transformers renamed some layers, and writes either name. ---- */

// clang-format off
#define RENAMED_IN_A_LAYER(theirs, ours) \
    {theirs ".#.self_attn.o_proj",    ours ".#.self_attn.out_proj"}, \
    {theirs ".#.encoder_attn.o_proj", ours ".#.encoder_attn.out_proj"}, \
    {theirs ".#.mlp",                 ours ".#"}, \
    {theirs,                          ours}

static const bxi_key_rule detr_keys[] = {
    {"backbone.conv_encoder.model", "backbone"},
    {"backbone.model",              "backbone"},
    {"input_projection",            "input_projection"},
    {"query_position_embeddings",   "query_position_embeddings"},
    RENAMED_IN_A_LAYER("encoder.layers", "encoder.layers"),
    RENAMED_IN_A_LAYER("decoder.layers", "decoder.layers"),
    {"decoder.layernorm",           "decoder.layernorm"},
};

/* The heads have two paths, of which a file may hold either or both. Denoising serves only training. */
static const bxi_key_rule rt_detr_keys[] = {
    {"backbone.model.embedder.embedder",             "backbone.stem"},
    {"backbone.model.encoder",                       "backbone"},
    {"encoder_input_proj",                           "encoder_input_proj"},
    RENAMED_IN_A_LAYER("encoder.encoder.0.layers",   "encoder.aifi.layers"),
    RENAMED_IN_A_LAYER("encoder.aifi.0.layers",      "encoder.aifi.layers"),
    {"encoder",                                      "encoder"},
    {"decoder_input_proj",                           "decoder_input_proj"},
    {"enc_output",                                   "enc_output"},
    {"enc_score_head",                               "enc_score_head"},
    {"enc_bbox_head",                                "enc_bbox_head"},
    {"denoising_class_embed",                        NULL},
    {"decoder.layers.#.encoder_attn.n_points_scale", NULL},
    RENAMED_IN_A_LAYER("decoder.layers",             "decoder.layers"),
    {"decoder",                                      "decoder"},
    {"class_embed",                                  "decoder.class_embed", .part = 1, .is_copy = true},
    {"bbox_embed",                                   "decoder.bbox_embed",  .part = 1, .is_copy = true},
};

/* ---- Settings that change what a model computes, and the one value, as JSON, that the zoo's has ---- */

typedef struct setting {
    const char *path, *value;
} setting;

static const setting detr_settings[] = {
    {"num_channels",                  "3"},
    {"activation_function",           "\"relu\""},
    {"position_embedding_type",       "\"sine\""},
    {"dilation",                      "false"},
    {"backbone_config.output_stride", "32"},
    {0},
};

static const setting rt_detr_settings[] = {
    {"backbone",                                  "null"},
    {"backbone_config.model_type",                "\"rt_detr_resnet\""},
    {"backbone_config.num_channels",              "3"},
    {"backbone_config.hidden_act",                "\"relu\""},
    {"backbone_config.downsample_in_first_stage", "false"},
    {"backbone_config.downsample_in_bottleneck",  "false"},
    {"backbone_config.out_indices",               "[2,3,4]"},
    {"activation_function",                       "\"silu\""},
    {"encoder_activation_function",               "\"gelu\""},
    {"decoder_activation_function",               "\"relu\""},
    {"encode_proj_layers",                        "[2]"},
    {"positional_encoding_temperature",           "10000"},
    {"eval_size",                                 "null"},
    {"normalize_before",                          "false"},
    {"layer_norm_eps",                            "1e-5"},
    {"batch_norm_eps",                            "1e-5"},
    {"num_feature_levels",                        "3"},
    {"decoder_n_levels",                          "3"},
    {"decoder_method",                            "\"default\""},
    {"decoder_offset_scale",                      "0.5"},
    {"learn_initial_query",                       "false"},
    {"use_focal_loss",                            "true"},
    {0},
};
// clang-format on

typedef struct layout {
    const char *model_type;
    const bxi_family *family;
    const setting *settings;
    bxi_key_table keys;
    bool keeps_shape; /* of an image */
} layout;

static const layout layouts[] = {
    {"detr",
     &bxi_detr_family,
     detr_settings,
     {detr_keys, BXI_COUNT(detr_keys), "model.", .next = &bxi_transformers_resnet_keys},
     .keeps_shape = true},
    {"rt_detr", &bxi_rt_detr_family, rt_detr_settings, BXI_KEY_TABLE(rt_detr_keys, "model.")},
    {"rt_detr_v2", &bxi_rt_detr_family, rt_detr_settings, BXI_KEY_TABLE(rt_detr_keys, "model.")},
};

/* ---- config.json ---- */

typedef struct reader {
    const bxi_input *input;
    const json_t *document;
    const layout *layout;
} reader;

/* A path's parts are keys, or positions in a list. NULL if the value is absent or null. */
static const json_t *value_at(const json_t *value, const char *path) {
    for (const char *rest = path; value && *rest;) {
        char part[64];
        size_t length = strcspn(rest, ".");
        (void)snprintf(part, sizeof part, "%.*s", (int)length, rest);
        value = json_is_array(value) ? json_array_get(value, strtoul(part, NULL, 10))
                                     : bxi_json_field(value, part);
        rest += length + (rest[length] == '.');
    }
    return value;
}

static bx_status check_setting(const reader *self, const setting *wanted) {
    const json_t *given = value_at(self->document, wanted->path);
    if (!given) return BX_OK;
    json_t *value = json_loads(wanted->value, JSON_DECODE_ANY, NULL);
    if (!value) return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", self->input->name);
    bool is_same = json_is_number(given) && json_is_number(value)
                       ? json_number_value(given) == json_number_value(value)
                       : json_equal(given, value);
    json_decref(value);
    if (is_same) return BX_OK;
    return bxi_unsupported(self->input, "its \"%s\" is not %s, which the zoo's %s has: export it to ONNX",
                           wanted->path, wanted->value, self->layout->family->name);
}

/* NaN for a value of the wrong kind. */
static double argument_of(const reader *self, const bxi_argument *argument) {
    const json_t *value = value_at(self->document, argument->name);
    if (!value) return argument->usual;
    for (size_t i = 0; i < BXI_COUNT(argument->choices) && argument->choices[i] && json_is_string(value); i++)
        if (strcmp(json_string_value(value), argument->choices[i]) == 0) return (double)i;
    if (json_is_boolean(value)) return json_is_true(value);
    return json_is_number(value) ? json_number_value(value) * (argument->is_percentage ? 100 : 1) : NAN;
}

/* Of a family whose rows hold their arguments: the row that differs least. */
static const char *nearest_row(const reader *self) {
    const bxi_family *family = self->layout->family;
    const bxi_variant *nearest = family->rows;
    for (size_t i = 0, fewest = SIZE_MAX; i < family->row_count; i++) {
        const bxi_variant *row = (const void *)((const char *)family->rows + i * family->row_size);
        size_t differences = 0;
        for (const bxi_argument *each = family->arguments; each->name; each++)
            differences += argument_of(self, each) != bxi_argument_in(each, row);
        if (differences >= fewest) continue;
        fewest = differences;
        nearest = row;
    }
    return nearest->name;
}

/* The backbone is one of timm's, by name, or a ResNet of transformers' own. */
static bx_status name_on_backbone(const reader *self, char *name, size_t capacity) {
    const json_t *settings = json_object_get(self->document, "backbone_config");
    const char *type = json_string_value(json_object_get(settings, "model_type"));
    const char *backbone = json_string_value(json_object_get(type ? settings : self->document, "backbone"));
    if (type && strcmp(type, "resnet") == 0)
        BXI_TRY(bxi_transformers_name(self->input, settings, &backbone));
    else if (type && strcmp(type, "timm_backbone") != 0)
        return bxi_unsupported(self->input, "its backbone is a \"%s\", and not a ResNet: export it to ONNX",
                               type);
    if (!backbone) backbone = "resnet50";
    int length = snprintf(name, capacity, "%s%.*s", self->layout->family->prefix, (int)strcspn(backbone, "."),
                          backbone);
    if (length >= 0 && (size_t)length < capacity) return BX_OK;
    return bxi_unsupported(self->input, "the name of its backbone is longer than any in the zoo");
}

static bx_status fill_config(const reader *self, bx_config *config) {
    const bxi_family *family = self->layout->family;
    for (const bxi_argument *each = family->arguments; each->name; each++) {
        double value = argument_of(self, each);
        if (!bxi_argument_allows(each, value))
            return bxi_unsupported(self->input, "its \"%s\" is not one that the zoo's %s can have",
                                   each->name, family->name);
        BXI_TRY(bx_config_set_argument(config, each->name, value));
    }
    BXI_TRY(bxi_transformers_classes(self->input, self->document, config));
    bx_preprocess_opts usual = bxi_variant_preprocess(family->rows);
    config->is_preprocess_assumed = true;
    BXI_TRY(bx_config_set_preprocess(config, &usual));
    BXI_TRY(bxi_config_name_task(config, "detect"));
    return self->layout->keeps_shape
               ? bxi_json_set(config->document, BXI_LONGEST_SIDE_KEY, json_integer(USUAL_LONGEST_SIDE))
               : BX_OK;
}

static const layout *layout_of(const json_t *document) {
    const char *type = json_string_value(json_object_get(document, "model_type"));
    for (size_t i = 0; type && i < BXI_COUNT(layouts); i++)
        if (strcmp(layouts[i].model_type, type) == 0) return &layouts[i];
    return NULL;
}

bool bxi_is_transformers_detector(const json_t *document) {
    return layout_of(document) != NULL;
}

bx_config *bxi_transformers_detector(const bxi_input *input, const json_t *document,
                                     const bxi_key_table **keys) {
    reader self = {.input = input, .document = document, .layout = layout_of(document)};
    if (!self.layout) return NULL;
    for (const setting *each = self.layout->settings; each->path; each++)
        if (check_setting(&self, each)) return NULL;
    char name[128];
    if (!self.layout->family->prefix)
        (void)snprintf(name, sizeof name, "%s", nearest_row(&self));
    else if (name_on_backbone(&self, name, sizeof name))
        return NULL;
    bx_config *config = bx_config_new(name, 0);
    *keys = &self.layout->keys;
    if (config && fill_config(&self, config) == BX_OK) return config;
    bx_config_free(config);
    return NULL;
}

/* ---- preprocessor_config.json ---- */

bx_status bxi_config_fit_detector(bx_config *config, const bxi_input *input, const json_t *processor,
                                  bx_preprocess_opts *preprocess) {
    const json_t *size = json_object_get(processor, "size"), *longest = value_at(size, "longest_edge");
    if (!size) return BX_OK;
    /* The oldest files give the shorter side as one number. */
    bool keeps_shape = json_is_number(size) || value_at(size, "shortest_edge");
    if (!longest) longest = bxi_json_field(processor, "max_size");
    double side = longest ? json_number_value(longest) : USUAL_LONGEST_SIDE;
    if (!(side >= 1 && side <= MOST_SIDE))
        return bxi_damaged(input, "its longest edge must be from 1 to %d", MOST_SIDE);
    preprocess->crop_mode = BX_CROP_SQUASH;
    (void)json_object_del(config->document, BXI_LONGEST_SIDE_KEY);
    return keeps_shape ? bxi_json_set(config->document, BXI_LONGEST_SIDE_KEY, json_integer((json_int_t)side))
                       : BX_OK;
}
