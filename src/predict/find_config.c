/* The one search for a model's preprocessing and labels. */
#include "base/options.h"
#include "base/scope.h"
#include "base/text.h"
#include "core/shape.h"
#include "formats/json.h"
#include "hub/config.h"
#include "image/pixels.h"
#include "models/detectors.h"
#include "predict/ports.h"

#include <borax/models.h>
#include <borax/predict.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_METADATA_KEYS = 1000
};

/* Each thing that is looked for is taken from the first document that gives it. */
typedef struct search {
    bx_config *config;
    bx_preprocess_opts preprocess;
    bool has_preprocess;
    int64_t outputs; /* 0 while unknown */
    bool names_task;
} search;

/* ---- One document ---- */

static const json_t *find_labels(const json_t *document) {
    static const char *const keys[] = {"id2label",    "label_names", "labels",
                                       "class_names", "classes",     "names"};
    for (size_t i = 0; i < BXI_COUNT(keys); i++) {
        const json_t *labels = json_object_get(document, keys[i]);
        if (json_array_size(labels) || json_object_size(labels)) return labels;
    }
    return NULL;
}

/* One output may stand for the second of two classes. */
static bool fits_outputs(int64_t classes, int64_t outputs) {
    return !outputs || classes == outputs || (outputs == 1 && classes == 2);
}

/* timm's keys are for values from 0 to 1, but people also give them for values from 0 to 255. */
static void scale_to_unit(bx_preprocess_opts *opts) {
    bool is_for_bytes = false;
    for (int c = 0; c < 3; c++) is_for_bytes |= opts->mean[c] > 1 || opts->std[c] > 1;
    for (int c = 0; is_for_bytes && c < 3; c++) {
        opts->mean[c] /= UINT8_MAX;
        opts->std[c] /= UINT8_MAX;
    }
}

static bx_status read_timms_preprocess(const bxi_input *source, const json_t *document,
                                       bx_preprocess_opts *preprocess) {
    json_t *copy = json_deep_copy(document);
    if (json_object_set_new(copy, "architecture", json_string("onnx")) != 0) {
        json_decref(copy);
        bxi_raise_out_of_memory();
        return BX_ERROR_MEMORY;
    }
    bx_config *config = bxi_config_from_json(source, copy);
    if (!config) return bx_last_status();
    *preprocess = config->preprocess;
    scale_to_unit(preprocess);
    bx_config_free(config);
    return BX_OK;
}

static bool has_text(const json_t *document, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(document, key));
    return value && strcasecmp(value, text) == 0;
}

static bx_preprocess_opts with_statistics(bx_preprocess_opts opts, double mean, double std) {
    for (int c = 0; c < 3; c++) {
        opts.mean[c] = mean;
        opts.std[c] = std;
    }
    return opts;
}

/* The keys that ONNX's own document on metadata gives for images, and the habit of one exporter that gives
 * none. */
static bool read_conventions(const json_t *document, bx_preprocess_opts *preprocess) {
    const char *range = "Image.NominalPixelRange";
    bx_preprocess_opts whole = {sizeof whole, .interpolation = BX_FILTER_BILINEAR, .crop_pct = 1};
    if (has_text(document, range, "Normalized_0_1") || has_text(document, "author", "Ultralytics"))
        *preprocess = with_statistics(whole, 0, 1);
    else if (has_text(document, range, "Normalized_1_1"))
        *preprocess = with_statistics(whole, 0.5, 0.5);
    else if (has_text(document, range, "NominalRange_0_255"))
        *preprocess = with_statistics(whole, 0, 1.0 / UINT8_MAX);
    else
        return false;
    return true;
}

static bx_status read_preprocess(search *self, const bxi_input *source, const json_t *document) {
    if (has_text(document, "Image.BitmapPixelFormat", "Bgr8"))
        return bxi_unsupported(source, "it puts blue before red, which Borax's preprocessing cannot");
    self->has_preprocess = true;
    if (json_is_object(json_object_get(document, "data_config")))
        document = json_object_get(document, "data_config");
    if (bxi_json_field(document, "pretrained_cfg") || bxi_json_field(document, "mean") ||
        bxi_json_field(document, "std"))
        return read_timms_preprocess(source, document, &self->preprocess);
    if (bxi_is_image_processor(document))
        return bxi_parse_image_processor(source, document, &self->preprocess);
    self->has_preprocess = read_conventions(document, &self->preprocess);
    return BX_OK;
}

/* Borax wrote the document for this very model, whose outputs need not be a row of classes. */
static bx_status read_task(search *self, const bxi_input *source, const json_t *document, int64_t classes) {
    self->names_task = true;
    self->outputs = 0;
    BXI_TRY(bxi_json_check_format(source, document, BXI_TASK_FORMAT));
    if (classes < 0 || classes > INT32_MAX) return bxi_damaged(source, "\"num_classes\" is out of range");
    BXI_TRY(bxi_config_set_class_count(self->config, classes));
    BXI_TRY(bxi_config_name_task(self->config, bxi_named_task(document)));
    json_t *scale = bxi_json_field(document, BXI_SCALE_KEY);
    if (scale) BXI_TRY(bxi_json_set(self->config->document, BXI_SCALE_KEY, json_deep_copy(scale)));
    return bxi_config_check_scale(source, self->config);
}

/* What a document says of the kind of classifier or detector, and of how its data was read. */
static bx_status copy_texts(bx_config *config, const json_t *document) {
    static const char *const problems[] = {BXI_MULTI_LABEL, BXI_REGRESSION};
    for (size_t i = 0; i < BXI_COUNT(problems); i++)
        if (has_text(document, BXI_PROBLEM_KEY, problems[i]))
            BXI_TRY(bx_config_set_text(config, BXI_PROBLEM_KEY, problems[i]));
    if (has_text(document, BXI_TASK_KEY, "classify") && !bx_config_text(config, BXI_TASK_KEY))
        BXI_TRY(bx_config_set_text(config, BXI_TASK_KEY, "classify"));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)document, key, value) {
        bool is_wanted = strncmp(key, "data_", strlen("data_")) == 0 || strcmp(key, BXI_SELECTION_KEY) == 0;
        if (is_wanted && json_is_string(value) && !bx_config_text(config, key))
            BXI_TRY(bx_config_set_text(config, key, json_string_value(value)));
    }
    return BX_OK;
}

static bx_status read_document(search *self, const char *name, const json_t *document) {
    bxi_input source = bxi_memory_input(name, NULL, 0);
    const json_t *labels = find_labels(document);
    int64_t classes =
        labels ? (int64_t)(json_array_size(labels) + json_object_size(labels))
               : (int64_t)fmin(fmax(json_number_value(json_object_get(document, "num_classes")), -1), 0x1p53);
    if (bxi_named_task(document) && !self->names_task) BXI_TRY(read_task(self, &source, document, classes));
    if (classes && !fits_outputs(classes, self->outputs)) {
        bxi_log(BX_LOG_WARNING, "passing over %s: it is for %" PRId64 " classes, and the model has %" PRId64,
                name, classes, self->outputs);
        return BX_OK;
    }
    if (labels && !bx_config_has_labels(self->config)) {
        BXI_TRY(bxi_config_parse_labels(self->config, &source, labels));
        json_t *descriptions = bxi_json_field(document, "label_descriptions");
        if (descriptions)
            BXI_TRY(bxi_json_set(self->config->document, "label_descriptions", json_incref(descriptions)));
    }
    BXI_TRY(copy_texts(self->config, document));
    return self->has_preprocess ? BX_OK : read_preprocess(self, &source, document);
}

/* ---- The places ---- */

/* Metadata is all text. What reads as JSON is taken as JSON, and a whole document may lie under one key. */
static bx_status gather_metadata(const bx_module *model, const bxi_input *source, json_t *metadata) {
    for (size_t i = 0; i < MAX_METADATA_KEYS && bx_onnx_metadata_key(model, i); i++) {
        const char *key = bx_onnx_metadata_key(model, i), *text = bx_onnx_metadata(model, key);
        if (!text || !bxi_is_utf8(key) || !bxi_is_utf8(text)) continue;
        bxi_input value = bxi_memory_input(source->name, text, strlen(text));
        BXI_TRY(bxi_json_check_limits(&value, 0, value.size, "a value"));
        errno = 0;
        json_t *parsed = json_loads(text, JSON_DECODE_ANY, NULL);
        if (!parsed) BXI_TRY(bxi_check_library_memory(source));
        BXI_TRY(bxi_json_set(metadata, key, parsed ? parsed : json_string(text)));
    }
    return BX_OK;
}

static bx_status read_metadata(search *self, const bx_module *model) {
    bxi_input source = bxi_memory_input("the model's metadata", NULL, 0);
    json_t *metadata = json_object();
    bx_status status = gather_metadata(model, &source, metadata);
    /* Borax's own description comes first, since its other keys only repeat parts of it. */
    const json_t *own = json_object_get(metadata, "config");
    if (status == BX_OK && bxi_json_field(own, "architecture"))
        status = read_document(self, source.name, own);
    if (status == BX_OK) status = read_document(self, source.name, metadata);
    for (void *at = json_object_iter(metadata); at && status == BX_OK;
         at = json_object_iter_next(metadata, at))
        status = read_document(self, source.name, json_object_iter_value(at));
    json_decref(metadata);
    return status;
}

static bx_status read_file(search *self, const char *path) {
    bxi_input input;
    json_t *document = NULL;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_config_parse_json(&input, &document);
    if (status == BX_OK) status = read_document(self, path, document);
    json_decref(document);
    bxi_input_close(&input);
    return status;
}

/* A repository on the hub keeps its models in onnx/, and their descriptions above that. */
static bx_status read_file_beside(search *self, const char *model_path, const char *name) {
    const char *slash = strrchr(model_path, '/');
    int length = slash ? (int)(slash - model_path) + 1 : 0;
    char *path = bxi_format("%.*s%s", length, model_path, name), folder[BX_MAX_PATH];
    if (path && access(path, F_OK) != 0) {
        path[length] = '\0';
        bool is_in_onnx = realpath(length ? path : ".", folder) && strcmp(strrchr(folder, '/'), "/onnx") == 0;
        free(path);
        if (!is_in_onnx) return BX_OK;
        path = bxi_format("%.*s../%s", length, model_path, name);
    }
    bx_status status = !path ? BX_ERROR_MEMORY : access(path, F_OK) == 0 ? read_file(self, path) : BX_OK;
    free(path);
    return status;
}

/* ---- The graph ---- */

/* The one long axis after the batch's, if the file declares it. */
static int64_t declared_outputs(const bx_module *model) {
    bx_onnx_port port = {sizeof port};
    if (bx_onnx_output(model, bxi_find_scores_port(model), &port) || port.shape.rank < 2) return 0;
    int64_t count = 1;
    for (int axis = 1; axis < port.shape.rank; axis++) {
        int64_t size = port.shape.dims[axis];
        if (size < 1 || (size > 1 && count > 1)) return 0;
        count *= size;
    }
    return count;
}

static bool declares_maps(const bx_module *model) {
    bx_onnx_port port = {sizeof port};
    if (bx_onnx_output(model, bxi_find_scores_port(model), &port) || port.shape.rank != 4) return false;
    int long_axes = 0;
    for (int axis = 1; axis < port.shape.rank; axis++) long_axes += port.shape.dims[axis] != 1;
    return long_axes > 1;
}

static int64_t count_outputs(bx_module *model, const bx_preprocess_opts *input, bool gives_maps) {
    bx_list variables = bx_module_variables(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    bx_device device = variables.count ? bx_device_of(variables.items[0]) : BX_CPU;
    bx_tensor *blank = bx_zeros(BX_SHAPE(1, input->channels, input->height, input->width),
                                BX_OPTS(tensor, .device = device));
    return bx_dim(gives_maps ? bxi_run_for_maps(model, blank) : bx_class_logits(model, blank), 1);
}

static bx_status fit_to_port(bx_preprocess_opts *opts, const bxi_image_port *port) {
    if (port->height) opts->height = port->height;
    if (port->width) opts->width = port->width;
    for (int c = 1; c < 3 && opts->channels == 1; c++) {
        opts->mean[c] = opts->mean[0];
        opts->std[c] = opts->std[0];
    }
    if (port->channels == 1)
        *opts = with_statistics(*opts, (opts->mean[0] + opts->mean[1] + opts->mean[2]) / 3,
                                (opts->std[0] + opts->std[1] + opts->std[2]) / 3);
    if (port->channels) opts->channels = (int)port->channels;
    /* A graph that takes bytes does its own scaling. */
    if (port->dtype == BX_U8) *opts = with_statistics(*opts, 0, 1.0 / UINT8_MAX);
    return bxi_preprocess_resolve(opts, opts);
}

/* Such a file says all that there is to say, and whatever lies beside it may be another model's. */
static bool is_described_export(const bx_module *model) {
    bx_onnx_info info = {sizeof info};
    return bx_onnx_describe(model, &info) == BX_OK && strcmp(info.producer, "borax") == 0 &&
           bx_onnx_metadata(model, "config");
}

static bx_status search_onnx(search *self, bx_module *model, const char *path) {
    bxi_image_port port;
    if (!bxi_find_image_port(model, &port))
        return bxi_fail(BX_ERROR_SHAPE,
                        "the model does not take one batch of images: `borax inspect` shows its inputs");
    self->outputs = declared_outputs(model);
    self->config = bx_config_new("onnx", self->outputs);
    if (!self->config) return bx_last_status();
    BXI_TRY(read_metadata(self, model));
    if (is_described_export(model)) path = NULL;
    if (path) BXI_TRY(read_file_beside(self, path, "preprocessor_config.json"));
    if (path) BXI_TRY(read_file_beside(self, path, "config.json"));
    bool gives_maps = !self->names_task && declares_maps(model);
    /* ImageNet's crop would leave the image's border without an answer. */
    if (gives_maps && !self->has_preprocess) {
        self->preprocess.crop_mode = BX_CROP_SQUASH;
        self->preprocess.crop_pct = 1;
    }
    BXI_TRY(fit_to_port(&self->preprocess, &port));
    BXI_TRY(bx_config_set_preprocess(self->config, &self->preprocess));
    if (self->outputs || self->names_task) return BX_OK;

    if (gives_maps) BXI_TRY(bxi_config_name_task(self->config, "segment"));
    int64_t outputs = count_outputs(model, &self->preprocess, gives_maps);
    BXI_TRY(bx_scope_status());
    if (!bx_config_has_labels(self->config)) return bxi_config_set_class_count(self->config, outputs);
    if (fits_outputs(self->config->class_count, outputs)) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE,
                    "the model has %" PRId64
                    " classes, but its metadata or the config.json beside it names %" PRId64,
                    outputs, self->config->class_count);
}

bx_config *bx_find_config(bx_module *model, bool *is_assumed, const bx_find_config_opts *opts) {
    bx_find_config_opts options;
    if (is_assumed) *is_assumed = false;
    if (BXI_READ_OPTIONS(options, opts) || bx_module_check(model)) return NULL;
    if (bx_model_config(model)) {
        if (is_assumed) *is_assumed = bx_model_config(model)->is_preprocess_assumed;
        return bxi_config_copy(bx_model_config(model));
    }
    if (!bx_is_onnx(model)) {
        bxi_raise(BX_ERROR_ARGUMENT, "find_config: this %s is neither from the zoo nor from an ONNX file",
                  bx_module_kind(model));
        return NULL;
    }
    bx_scope scope = bx_scope_begin();
    search self = {.preprocess = {sizeof self.preprocess}};
    (void)search_onnx(&self, model, options.path);
    if (bxi_scope_finish(scope) != BX_OK) {
        bx_config_free(self.config);
        return NULL;
    }
    if (is_assumed) *is_assumed = !self.has_preprocess;
    return self.config;
}
