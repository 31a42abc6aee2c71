/* Reading timm's config.json. */
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "formats/json.h"
#include "formats/parsers.h"
#include "hub/config.h"
#include "image/pixels.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const bxi_filter_names[] = {"bicubic", "bilinear", "nearest", "lanczos", NULL};
const char *const bxi_crop_mode_names[] = {"center", "squash", "border", "center_floor", NULL};

enum {
    MAX_FILE_BYTES = 16 << 20,
    MAX_CLASSES = 1 << 24
};

static bool get_count(const json_t *value, int64_t least, int64_t *count) {
    double number = json_number_value(value);
    if (!json_is_number(value) || number != floor(number) || number < (double)least || number > MAX_CLASSES)
        return false;
    *count = (int64_t)number;
    return true;
}

static bx_status move_up(json_t *document, json_t *settings, const char *old_key, const char *key) {
    json_t *value = bxi_json_field(settings, old_key);
    if (value && !bxi_json_field(document, key)) BXI_TRY(bxi_json_set(document, key, json_incref(value)));
    (void)json_object_del(settings, old_key);
    return BX_OK;
}

/* Older files have everything in one object. */
static bx_status modernise(const bxi_input *input, bx_config *config) {
    json_t *settings = bxi_json_field(config->document, "pretrained_cfg");
    if (!settings) {
        settings = config->document;
        config->document = json_object();
        (void)json_object_del(settings, "pretrained_cfg");
        BXI_TRY(bxi_json_set(config->document, "pretrained_cfg", settings));
    }
    if (!json_is_object(settings)) return bxi_damaged(input, "\"pretrained_cfg\" must be an object");
    static const char *const keys[] = {"architecture", "num_features", "model_args", "label_names",
                                       "label_descriptions"};
    for (size_t i = 0; i < BXI_COUNT(keys); i++)
        BXI_TRY(move_up(config->document, settings, keys[i], keys[i]));
    return move_up(config->document, settings, "labels", "label_names");
}

static bool holds_only_strings(json_t *values) {
    for (size_t i = 0; i < json_array_size(values); i++)
        if (!json_is_string(json_array_get(values, i))) return false;
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at))
        if (!json_is_string(json_object_iter_value(at))) return false;
    return json_is_array(values) || json_is_object(values);
}

static bx_status parse_classes(const bxi_input *input, bx_config *config) {
    json_t *labels = bxi_json_field(config->document, "label_names"),
           *count = bxi_json_field(config->document, "num_classes");
    if (!count) count = bxi_json_field(bxi_json_field(config->document, "pretrained_cfg"), "num_classes");
    if (labels && !holds_only_strings(labels)) return bxi_damaged(input, "\"label_names\" must hold strings");
    int64_t label_count = (int64_t)json_array_size(labels);
    config->class_count = label_count ? label_count : BX_IMAGENET_CLASSES;
    if (count && !get_count(count, 0, &config->class_count))
        return bxi_damaged(input, "\"num_classes\" must be a whole number from 0 to %d", MAX_CLASSES);
    if (label_count && label_count != config->class_count)
        return bxi_damaged(input, "it has %" PRId64 " label_names for %" PRId64 " classes", label_count,
                           config->class_count);
    return bxi_json_set(config->document, "num_classes", json_integer(config->class_count));
}

static bx_status parse_size(const bxi_input *input, const json_t *document, bx_preprocess_opts *opts) {
    const json_t *settings = bxi_json_field(document, "pretrained_cfg"),
                 *arguments = bxi_json_field(document, "model_args");
    const json_t *size = bxi_json_field(settings, "input_size"),
                 *side = bxi_json_field(arguments, "img_size");
    int64_t channels = 3;
    if (arguments && !json_is_object(arguments))
        return bxi_damaged(input, "\"model_args\" must be an object");
    if (size && (json_array_size(size) != 3 || !get_count(json_array_get(size, 0), 1, &channels) ||
                 !get_count(json_array_get(size, 1), 1, &opts->height) ||
                 !get_count(json_array_get(size, 2), 1, &opts->width)))
        return bxi_damaged(input,
                           "\"input_size\" must be three positive whole numbers: channels, height, width");
    if (bxi_json_field(arguments, "in_chans") &&
        !get_count(bxi_json_field(arguments, "in_chans"), 1, &channels))
        return bxi_damaged(input, "\"in_chans\" must be a positive whole number");
    opts->channels = (int)channels;
    if (!side || !json_is_true(bxi_json_field(settings, "fixed_input_size"))) return BX_OK;
    if (get_count(json_is_array(side) ? json_array_get(side, 0) : side, 1, &opts->height) &&
        get_count(json_is_array(side) ? json_array_get(side, 1) : side, 1, &opts->width))
        return BX_OK;
    return bxi_damaged(input, "\"img_size\" must be one or two positive whole numbers");
}

/* As in timm's loader, values that do not number one per channel are averaged. */
static bx_status parse_statistic(const bxi_input *input, const json_t *settings, const char *key,
                                 int channels, double *values) {
    const json_t *list = bxi_json_field(settings, key);
    if (!list) return BX_OK;
    size_t count = json_array_size(list), numbers = 0;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        numbers += json_is_number(json_array_get(list, i));
        total += json_number_value(json_array_get(list, i));
    }
    if (!count || numbers != count) return bxi_damaged(input, "\"%s\" must be a list of numbers", key);
    for (int c = 0; c < 3 && c < channels; c++)
        values[c] = count == (size_t)channels ? json_number_value(json_array_get(list, (size_t)c))
                                              : total / (double)count;
    return BX_OK;
}

static bx_status parse_choice(const bxi_input *input, const json_t *settings, const char *key,
                              const char *const *names, int *choice) {
    if (!bxi_json_field(settings, key)) return BX_OK;
    const char *name = json_string_value(bxi_json_field(settings, key));
    if (!name) return bxi_damaged(input, "\"%s\" must be a string such as \"%s\"", key, names[0]);
    for (*choice = 0; names[*choice]; ++*choice)
        if (strcmp(names[*choice], name) == 0) return BX_OK;
    return bxi_damaged(input, "the %s \"%s\" is not known; \"%s\" and \"%s\" are the usual ones", key, name,
                       names[0], names[1]);
}

/* A model with other channel counts takes no images, but is a valid model. */
bx_status bxi_config_check_ranges(const bxi_input *input, bx_preprocess_opts *opts) {
    int channels = opts->channels;
    char reason[256];
    if (channels != 1) opts->channels = 3;
    if (opts->crop_pct == 0 || opts->std[0] == 0)
        return bxi_damaged(input, "\"crop_pct\" and \"std\" cannot be zero");
    bx_scope attempt = bxi_attempt_begin();
    (void)bxi_preprocess_resolve(opts, opts);
    opts->channels = channels;
    return bxi_attempt_end(attempt, reason, sizeof reason) == BX_OK ? BX_OK
                                                                    : bxi_damaged(input, "%s", reason);
}

static bx_status parse_preprocess(const bxi_input *input, const json_t *document, bx_preprocess_opts *opts) {
    const json_t *settings = bxi_json_field(document, "pretrained_cfg"),
                 *crop = bxi_json_field(settings, "crop_pct");
    bx_preprocess_opts sized = {sizeof sized};
    BXI_TRY(parse_size(input, document, &sized));
    BXI_TRY(bxi_preprocess_resolve(BX_OPTS(preprocess, .channels = sized.channels == 1 ? 1 : 3), opts));
    opts->height = sized.height;
    opts->width = sized.width;
    opts->channels = sized.channels;
    if (crop && !json_is_number(crop)) return bxi_damaged(input, "\"crop_pct\" must be a number");
    if (crop) opts->crop_pct = json_number_value(crop);
    if (bxi_json_field(document, BXI_DEPTH_KEY) &&
        !get_count(bxi_json_field(document, BXI_DEPTH_KEY), 1, &opts->depth))
        return bxi_damaged(input, "\"" BXI_DEPTH_KEY "\" must be 8 or 16");
    int filter = 0, mode = 0;
    BXI_TRY(parse_choice(input, settings, "interpolation", bxi_filter_names, &filter));
    BXI_TRY(parse_choice(input, settings, "crop_mode", bxi_crop_mode_names, &mode));
    opts->interpolation = (bx_image_filter)filter;
    opts->crop_mode = (bx_crop_mode)mode;
    BXI_TRY(parse_statistic(input, settings, "mean", opts->channels, opts->mean));
    BXI_TRY(parse_statistic(input, settings, "std", opts->channels, opts->std));
    return bxi_config_check_ranges(input, opts);
}

bx_status bxi_config_parse_json(const bxi_input *input, json_t **document) {
    if (input->size > MAX_FILE_BYTES)
        return bxi_damaged(input, "it takes %zu bytes, and the limit for a config is 16 MiB", input->size);
    char *text = NULL;
    BXI_TRY(bxi_input_text(input, &text));
    bxi_input decoded = bxi_memory_input(input->name, text, strlen(text));
    bx_status status = bxi_json_parse(&decoded, 0, decoded.size, "it", document);
    free(text);
    return status;
}

static bx_status parse(const bxi_input *input, bx_config *config) {
    BXI_TRY(bxi_json_check_format(input, config->document, BXI_TASK_FORMAT));
    BXI_TRY(modernise(input, config));
    if (!json_string_length(bxi_json_field(config->document, "architecture")))
        return bxi_damaged(input, "it is not timm's config.json: it names no \"architecture\"");
    BXI_TRY(parse_classes(input, config));
    BXI_TRY(bxi_config_check_scale(input, config));
    return parse_preprocess(input, config->document, &config->preprocess);
}

bx_config *bxi_config_from_json(const bxi_input *input, json_t *document) {
    bx_config *config = bxi_calloc(1, sizeof *config);
    if (!config) {
        json_decref(document);
        return NULL;
    }
    config->document = document;
    if (parse(input, config) == BX_OK) return config;
    bx_config_free(config);
    return NULL;
}

bx_config *bxi_parse_config(bxi_input *input) {
    json_t *document = NULL;
    return bxi_config_parse_json(input, &document) == BX_OK ? bxi_config_from_json(input, document) : NULL;
}

bx_config *bx_read_config(const char *path, const bx_config_opts *opts) {
    if (bxi_check_no_options(opts)) return NULL;
    bxi_input input;
    bx_config *config = bxi_input_open(&input, path) == BX_OK ? bxi_parse_config(&input) : NULL;
    bxi_input_close(&input);
    return config;
}
