#include "onnx/write.h"

#include "base/file.h"
#include "core/tensor.h"
#include "formats/elements.h"
#include "formats/json.h"
#include "hub/config.h"

#include <stdarg.h>
#include <stdlib.h>

#define FORMER_PREFIX "original."

enum {
    /* Shape inference reads small tensors, and does not follow them to another file. */
    FEWEST_EXTERNAL_BYTES = 1024,
    /* So that runtimes can map the weights. */
    EXTERNAL_ALIGNMENT = 4096
};

char *bxi_onnx_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = bxi_scope_alloc(size, 1);
    va_start(arguments, format);
    if (text) (void)vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

static Onnx__StringStringEntryProto *entry_of(const char *key, const char *value) {
    Onnx__StringStringEntryProto *entry = bxi_scope_alloc(1, sizeof *entry);
    if (!entry) return NULL;
    onnx__string_string_entry_proto__init(entry);
    entry->key = (char *)key;
    entry->value = (char *)value;
    return entry;
}

/* ---- Metadata ---- */

static const char *text_of(const json_t *document) {
    char *dumped = bxi_json_dump(document, JSON_COMPACT), *text = dumped ? bxi_onnx_text("%s", dumped) : NULL;
    free(dumped);
    return text;
}

/* A description may only imply its labels, as for ImageNet, which other programs cannot know. */
static const char *list_labels(const bx_config *config) {
    json_t *labels = json_array();
    bool is_whole = labels != NULL;
    for (int64_t i = 0; is_whole && bx_config_label(config, i); i++)
        is_whole = json_array_append_new(labels, json_string(bx_config_label(config, i))) == 0;
    if (!is_whole) bxi_raise_out_of_memory();
    const char *text = is_whole ? text_of(labels) : NULL;
    json_decref(labels);
    return text;
}

bx_status bxi_onnx_set_config(Onnx__ModelProto *model, const bx_config *config) {
    const char *task = bx_config_text(config, "task");
    Onnx__StringStringEntryProto *own[] = {entry_of("config", text_of(config->document)),
                                           entry_of("task", task ? task : "classify"),
                                           entry_of("class_labels", list_labels(config))};
    Onnx__StringStringEntryProto **entries =
        bxi_scope_alloc(BXI_COUNT(own) + model->n_metadata_props, sizeof(void *));
    if (!entries || bxi_failed()) return bx_scope_status();
    memcpy(entries, own, sizeof own);
    size_t count = BXI_COUNT(own);
    for (size_t i = 0; i < model->n_metadata_props; i++) {
        const char *key = bxi_onnx_name(model->metadata_props[i]->key);
        bool is_replaced = false, is_renamed = strncmp(key, FORMER_PREFIX, strlen(FORMER_PREFIX)) == 0;
        for (size_t k = 0; k < BXI_COUNT(own); k++) is_replaced |= own[k] && strcmp(key, own[k]->key) == 0;
        if (!is_replaced)
            entries[count++] = entry_of(bxi_onnx_text("%s%s", is_renamed ? "" : FORMER_PREFIX, key),
                                        model->metadata_props[i]->value);
    }
    model->metadata_props = entries;
    model->n_metadata_props = count;
    return bx_scope_status();
}

/* ---- Weights ---- */

static bx_status elements_of(const bxi_onnx_weight *weight, const void **data) {
    size_t bytes = 0;
    return bxi_host_elements(bx_cast(weight->tensor, bxi_onnx_dtype(weight->message->data_type)), data,
                             &bytes);
}

/* Its length is enough for finding the size of the model's message. */
static void expect_raw_data(const bxi_onnx_weight *weight) {
    Onnx__TensorProto *message = weight->message;
    size_t bytes = (size_t)bx_numel(weight->tensor) * bx_dtype_size(bxi_onnx_dtype(message->data_type));
    message->has_raw_data = true;
    message->raw_data = (ProtobufCBinaryData){.len = bytes};
    message->n_float_data = message->n_int32_data = message->n_int64_data = message->n_double_data = 0;
    message->n_external_data = 0;
    message->has_data_location = false;
}

typedef struct data_file {
    bxi_output_file file;
    const char *name; /* without its folder */
    size_t size;
} data_file;

/* One weight at a time is in memory in the file's form. */
static bx_status write_external(data_file *self, const bxi_onnx_weight *weight) {
    static const char zeros[EXTERNAL_ALIGNMENT];
    Onnx__TensorProto *message = weight->message;
    size_t bytes = message->raw_data.len, gap = -self->size % EXTERNAL_ALIGNMENT;
    message->has_raw_data = false;
    message->has_data_location = true;
    message->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    Onnx__StringStringEntryProto *entries[] = {entry_of("location", self->name),
                                               entry_of("offset", bxi_onnx_text("%zu", self->size + gap)),
                                               entry_of("length", bxi_onnx_text("%zu", bytes))};
    message->external_data = bxi_scope_alloc(1, sizeof entries);
    if (!message->external_data || bxi_failed()) return bx_scope_status();
    memcpy(message->external_data, entries, sizeof entries);
    message->n_external_data = BXI_COUNT(entries);
    self->size += gap + bytes;

    bx_scope scope = bx_scope_begin();
    const void *data = NULL;
    if (elements_of(weight, &data) == BX_OK && bxi_output_write(&self->file, zeros, gap) == BX_OK)
        bxi_output_write(&self->file, data, bytes);
    return bxi_scope_finish(scope);
}

/* `external` is NULL if all weights stay in the model's message. */
static bx_status place_weights(const bxi_onnx_weight *weights, size_t count, data_file *external) {
    for (const bxi_onnx_weight *weight = weights; weight < weights + count; weight++) {
        ProtobufCBinaryData *raw = &weight->message->raw_data;
        const void *data = NULL;
        BXI_TRY(external && raw->len >= FEWEST_EXTERNAL_BYTES ? write_external(external, weight)
                                                              : elements_of(weight, &data));
        raw->data = (uint8_t *)data;
    }
    return external ? bxi_output_sync(&external->file) : BX_OK;
}

/* ---- The model ---- */

/* protobuf-c's interface to a stream. */
typedef struct writer {
    ProtobufCBuffer buffer;
    bxi_output_file file;
    bx_status status;
} writer;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
    writer *self = (writer *)buffer;
    if (self->status == BX_OK) self->status = bxi_output_write(&self->file, data, size);
}

static bool fits_one_file(const Onnx__ModelProto *model) {
    return protobuf_c_message_get_packed_size(&model->base) < INT32_MAX;
}

static bx_status write_message(writer *self, const Onnx__ModelProto *model) {
    if (!fits_one_file(model))
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "even without its weights, the graph is larger than ONNX's 2 GiB");
    protobuf_c_message_pack_to_buffer(&model->base, &self->buffer);
    return self->status == BX_OK ? bxi_output_sync(&self->file) : self->status;
}

static bx_status begin_data_file(data_file *self, const char *model_path) {
    const char *path = bxi_onnx_text("%s.data", model_path);
    if (!path) return BX_ERROR_MEMORY;
    self->name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return bxi_output_begin(&self->file, path);
}

bx_status bxi_onnx_write(const Onnx__ModelProto *model, const bxi_onnx_weight *weights, size_t count,
                         const char *path, bool is_external) {
    for (size_t i = 0; i < count; i++) expect_raw_data(&weights[i]);
    is_external |= !fits_one_file(model);
    writer self = {.buffer = {.append = append}};
    data_file external = {0};
    BXI_TRY(bxi_output_begin(&self.file, path));
    bx_scope scope = bx_scope_begin();
    bx_status status = is_external ? begin_data_file(&external, path) : BX_OK;
    if (status == BX_OK) status = place_weights(weights, count, is_external ? &external : NULL);
    if (status == BX_OK) status = write_message(&self, model);
    /* Both are on the disk before either takes its name. */
    bxi_output_finish(&self.file, bxi_output_finish(&external.file, status));
    return bxi_scope_finish(scope);
}
