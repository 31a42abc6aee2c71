/* Writing an imported model back as ONNX, with the values that its variables have now. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/tensor.h"
#include "formats/elements.h"
#include "formats/json.h"
#include "hub/config.h"
#include "nn/module.h"
#include "onnx/model.h"

#include <borax/shape.h>

#define CONFIG_KEY "config"
#define FORMER_PREFIX "original."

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

static bx_status write_message(const Onnx__ModelProto *model, const char *path) {
    if (protobuf_c_message_get_packed_size(&model->base) > INT32_MAX)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "the model is larger than the 2 GiB that one ONNX file can hold");
    writer self = {.buffer = {.append = append}};
    BXI_TRY(bxi_output_begin(&self.file, path));
    protobuf_c_message_pack_to_buffer(&model->base, &self.buffer);
    return bxi_output_finish(&self.file, self.status);
}

/* ---- Metadata ---- */

static Onnx__StringStringEntryProto *entry_of(const char *prefix, const char *key, char *value) {
    size_t size = strlen(prefix) + strlen(key) + 1;
    Onnx__StringStringEntryProto *entry = bxi_scope_alloc(1, sizeof *entry + size);
    if (!entry) return NULL;
    onnx__string_string_entry_proto__init(entry);
    entry->key = (char *)(entry + 1);
    entry->value = value;
    (void)snprintf(entry->key, size, "%s%s", prefix, key);
    return entry;
}

/* The file's own keys may give other labels or preprocessing, so they are renamed, and come last. */
static bx_status describe(Onnx__ModelProto *model, char *config) {
    Onnx__StringStringEntryProto **entries = bxi_scope_alloc(model->n_metadata_props + 1, sizeof(void *));
    if (!entries) return BX_ERROR_MEMORY;
    size_t count = 0;
    entries[count++] = entry_of("", CONFIG_KEY, config);
    for (size_t i = 0; i < model->n_metadata_props; i++) {
        const char *key = bxi_onnx_name(model->metadata_props[i]->key);
        bool is_renamed = strncmp(key, FORMER_PREFIX, strlen(FORMER_PREFIX)) == 0;
        if (strcmp(key, CONFIG_KEY) != 0)
            entries[count++] =
                entry_of(is_renamed ? "" : FORMER_PREFIX, key, model->metadata_props[i]->value);
    }
    model->metadata_props = entries;
    model->n_metadata_props = count;
    return bx_scope_status();
}

/* ---- Tensors. The messages gave up their elements when they were imported. ---- */

static bx_tensor *value_of(bx_module *module, const bxi_onnx_definition *value, const bx_dict *weights) {
    if (!value->variable) return value->constant;
    const unsigned roles = BX_ROLE_PARAMETER | BX_ROLE_BUFFER;
    bx_list variables = weights ? bx_module_variables(module, roles) : BX_NO_TENSORS;
    for (size_t i = 0; i < variables.count; i++)
        if (variables.items[i]->variable == value->variable->variable)
            return bx_reshape(bx_dict_get(weights, bx_module_paths(module, roles)[i]),
                              bx_shape_of(value->variable));
    return value->variable;
}

static bx_status lend_elements(Onnx__TensorProto *message, bx_tensor *tensor) {
    const void *data = NULL;
    size_t bytes = 0;
    BXI_TRY(bxi_host_elements(tensor, &data, &bytes));
    message->has_raw_data = true;
    message->raw_data = (ProtobufCBinaryData){.len = bytes, .data = (uint8_t *)data};
    message->n_int32_data = message->n_int64_data = message->n_double_data = message->n_external_data = 0;
    message->has_data_location = false;
    return BX_OK;
}

static bx_status save(bx_module *module, const Onnx__ModelProto *described, const char *path,
                      const bx_dict *weights) {
    const bxi_onnx_model *model = module->config;
    Onnx__TensorProto *before = bxi_scope_alloc(model->value_count, sizeof *before);
    if (!before) return BX_ERROR_MEMORY;
    size_t done = 0;
    for (; done < model->value_count && !bxi_failed(); done++) {
        const bxi_onnx_definition *value = &model->values[done];
        if (!value->message) continue;
        before[done] = *value->message;
        lend_elements(value->message, bx_cast(value_of(module, value, weights), value->dtype));
    }
    if (!bxi_failed()) write_message(described, path);
    while (done--)
        if (model->values[done].message) *model->values[done].message = before[done];
    return bx_scope_status();
}

bx_status bx_onnx_save(bx_module *model, const char *path, const bx_onnx_save_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("onnx_save");
    bx_onnx_save_opts options;
    bx_onnx_info info = {sizeof info};
    if (BXI_READ_OPTIONS(options, opts) || bx_onnx_describe(model, &info)) return bxi_scope_finish(scope);
    Onnx__ModelProto described = *((const bxi_onnx_model *)model->config)->proto;
    char *config = options.config ? bxi_json_dump(options.config->document, JSON_COMPACT) : NULL;
    if (config) describe(&described, config);
    if (!bxi_failed()) save(model, &described, path, options.weights);
    free(config);
    return bxi_scope_finish(scope);
}
