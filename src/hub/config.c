/* Querying, changing and writing a model's description. */
#include "hub/config.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "formats/json.h"
#include "hub/labels.h"
#include "image/pixels.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

int64_t bx_config_class_count(const bx_config *config) {
    return config ? config->class_count : 0;
}

const char *bx_config_architecture(const bx_config *config) {
    return bx_config_text(config, "architecture");
}

bx_status bx_config_preprocess(const bx_config *config, bx_preprocess_opts *preprocess) {
    if (!config) return bxi_fail(BX_ERROR_ARGUMENT, "config_preprocess: the config is NULL");
    return bxi_write_result(preprocess, &config->preprocess, sizeof config->preprocess);
}

static json_t *get(const bx_config *config, const char *key) {
    return config ? json_object_get(config->document, key) : NULL;
}

/* Takes `changes`, an object to merge into the document at every depth, and applies all of them or none. */
static bx_status apply(bx_config *config, json_t *changes) {
    json_t *document = config && changes ? json_deep_copy(config->document) : NULL;
    bool merged = json_object_update_recursive(document, changes) == 0;
    json_decref(changes);
    if (!config) return bxi_fail(BX_ERROR_ARGUMENT, "the config is NULL");
    json_decref(merged ? config->document : document);
    if (!merged)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "a config holds only UTF-8 text and finite numbers, or memory ran out");
    config->document = document;
    return BX_OK;
}

static json_t *class_count_fields(int64_t count) {
    return json_pack("{sI s{sI}}", "num_classes", (json_int_t)count, "pretrained_cfg", "num_classes",
                     (json_int_t)count);
}

bx_status bxi_config_set_class_count(bx_config *config, int64_t count) {
    BXI_TRY(apply(config, class_count_fields(count)));
    config->class_count = count;
    return BX_OK;
}

bx_config *bx_config_new(const char *architecture, int64_t class_count) {
    if (!architecture || !*architecture || class_count < 0) {
        bxi_raise(BX_ERROR_ARGUMENT, "a config needs an architecture, and 0 or more classes");
        return NULL;
    }
    bx_config *config = bxi_calloc(1, sizeof *config);
    if (!config) return NULL;
    config->document = json_object();
    config->class_count = class_count;
    if (apply(config, json_pack("{ss}", "architecture", architecture)) == BX_OK &&
        apply(config, class_count_fields(class_count)) == BX_OK &&
        bx_config_set_preprocess(config, NULL) == BX_OK)
        return config;
    bx_config_free(config);
    return NULL;
}

bx_config *bxi_config_copy(const bx_config *config) {
    bx_config *copy = bxi_memdup(config, sizeof *config);
    if (copy) copy->weights_file = NULL;
    if (!copy || (copy->document = json_deep_copy(config->document))) return copy;
    free(copy);
    bxi_raise_out_of_memory();
    return NULL;
}

void bx_config_free(bx_config *config) {
    if (!config) return;
    json_decref(config->document);
    free(config->weights_file);
    free(config);
}

/* 15 digits print 0.485 as it was typed; 17 are for documents with a number that needs them. */
static char *dump(const json_t *document) {
    char *text = bxi_json_dump(document, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_t *again = text ? json_loads(text, 0, NULL) : NULL;
    bool exact = json_equal(again, document);
    json_decref(again);
    if (exact || !text) return text;
    free(text);
    return bxi_json_dump(document, JSON_INDENT(2));
}

static char *dump_with_version(json_t *document) {
    json_t *copy = json_pack("{si}", BXI_JSON_FORMAT_KEY, BXI_JSON_FORMAT);
    char *text = NULL;
    if (json_object_update(copy, document) == 0)
        text = dump(copy);
    else
        bxi_raise_out_of_memory();
    json_decref(copy);
    return text;
}

bx_status bxi_config_write(bxi_output_file *file, const bx_config *config) {
    char *text = dump_with_version(config->document);
    if (!text) return BX_ERROR_MEMORY;
    size_t length = strlen(text);
    text[length] = '\n';
    bx_status status = bxi_output_write(file, text, length + 1);
    free(text);
    return status;
}

bx_status bx_write_config(const char *path, const bx_config *config, const bx_config_opts *opts) {
    if (!path || !config) return bxi_fail(BX_ERROR_ARGUMENT, "write_config: an argument is NULL");
    BXI_TRY(bxi_check_no_options(opts));
    bxi_output_file file;
    BXI_TRY(bxi_output_begin(&file, path));
    return bxi_output_finish(&file, bxi_config_write(&file, config));
}

bool bx_config_has_labels(const bx_config *config) {
    const json_t *labels = get(config, "label_names");
    return json_array_size(labels) || json_object_size(labels);
}

const char *bx_config_label(const bx_config *config, int64_t index) {
    if (index < 0 || index >= bx_config_class_count(config)) return NULL;
    if (!bx_config_has_labels(config)) return bxi_usual_label(config->class_count, index);
    const json_t *labels = get(config, "label_names");
    char key[24];
    (void)snprintf(key, sizeof key, "%" PRId64, index);
    const char *name = json_string_value(json_is_array(labels) ? json_array_get(labels, (size_t)index)
                                                               : json_object_get(labels, key));
    const char *description = json_string_value(json_object_get(get(config, "label_descriptions"), name));
    return description ? description : name;
}

bx_status bx_config_set_labels(bx_config *config, const char *const *labels, size_t count) {
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++)
        if (!labels || json_array_append_new(names, json_string(labels[i])) != 0) {
            json_decref(names);
            return bxi_fail(BX_ERROR_ARGUMENT, "label %zu, \"%s\", is not UTF-8 text", i,
                            labels && labels[i] ? labels[i] : "(null)");
        }
    json_t *changes = class_count_fields((int64_t)count);
    if (json_object_set_new(changes, "label_names", names) != 0) {
        json_decref(changes);
        changes = NULL;
    }
    BXI_TRY(apply(config, changes));
    (void)json_object_del(config->document, "label_descriptions");
    if (config->class_count != (int64_t)count) (void)json_object_del(config->document, BXI_SCALE_KEY);
    config->class_count = (int64_t)count;
    return BX_OK;
}

static json_t *statistic(const double *values, int channels) {
    return channels == 1 ? json_pack("[f]", values[0]) : json_pack("[fff]", values[0], values[1], values[2]);
}

bx_status bx_config_set_preprocess(bx_config *config, const bx_preprocess_opts *preprocess) {
    bx_preprocess_opts opts;
    BXI_TRY(bxi_preprocess_resolve(preprocess, &opts));
    json_t *settings =
        json_pack("{s[iII] ss sf ss so so}", "input_size", opts.channels, (json_int_t)opts.height,
                  (json_int_t)opts.width, "interpolation", bxi_filter_names[opts.interpolation], "crop_pct",
                  opts.crop_pct, "crop_mode", bxi_crop_mode_names[opts.crop_mode], "mean",
                  statistic(opts.mean, opts.channels), "std", statistic(opts.std, opts.channels));
    bool needs_argument = opts.channels != 3 || bx_config_argument(config, "in_chans").is_set;
    BXI_TRY(apply(config, needs_argument
                              ? json_pack("{so sI s{si}}", "pretrained_cfg", settings, BXI_DEPTH_KEY,
                                          (json_int_t)opts.depth, "model_args", "in_chans", opts.channels)
                              : json_pack("{so sI}", "pretrained_cfg", settings, BXI_DEPTH_KEY,
                                          (json_int_t)opts.depth)));
    if (opts.depth == 8) (void)json_object_del(config->document, BXI_DEPTH_KEY);
    (void)json_object_del(get(config, "pretrained_cfg"), "test_input_size");
    (void)json_object_del(get(config, "pretrained_cfg"), "test_crop_pct");
    config->preprocess = opts;
    return BX_OK;
}

bx_status bxi_config_fix_input_size(bx_config *config) {
    BXI_TRY(apply(config, json_pack("{s{sb}}", "pretrained_cfg", "fixed_input_size", true)));
    (void)json_object_del(get(config, "model_args"), "img_size");
    return BX_OK;
}

size_t bx_config_argument_count(const bx_config *config) {
    return json_object_size(get(config, "model_args"));
}

const char *bx_config_argument_name(const bx_config *config, size_t index) {
    json_t *arguments = get(config, "model_args");
    void *at = json_object_iter(arguments);
    for (; at && index; index--) at = json_object_iter_next(arguments, at);
    return json_object_iter_key(at);
}

bx_optional bx_config_argument(const bx_config *config, const char *name) {
    const json_t *value = json_object_get(get(config, "model_args"), name);
    if (json_is_boolean(value)) return BX_SOME(json_is_true(value));
    return (bx_optional){json_is_number(value), json_number_value(value)};
}

const char *bxi_config_argument_text(const bx_config *config, const char *name) {
    return json_string_value(json_object_get(get(config, "model_args"), name));
}

bx_status bx_config_set_argument(bx_config *config, const char *name, double value) {
    bool whole = value == floor(value) && fabs(value) < 0x1p53;
    return apply(config, json_pack("{s{so}}", "model_args", name,
                                   whole ? json_integer((json_int_t)value) : json_real(value)));
}

const char *bx_config_text(const bx_config *config, const char *key) {
    return json_string_value(get(config, key));
}

bx_status bx_config_set_text(bx_config *config, const char *key, const char *value) {
    static const char *const reserved[] = {"architecture",       "num_classes",       "label_names",
                                           "label_descriptions", "model_args",        "pretrained_cfg",
                                           BXI_DEPTH_KEY,        BXI_JSON_FORMAT_KEY, BXI_SCALE_KEY};
    for (size_t i = 0; key && i < BXI_COUNT(reserved); i++)
        if (strcmp(key, reserved[i]) == 0)
            return bxi_fail(BX_ERROR_ARGUMENT, "config_set_text: \"%s\" is reserved", key);
    return apply(config, json_pack("{ss}", key, value));
}
