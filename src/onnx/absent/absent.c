/* ONNX's functions in a build without protobuf-c or ONNX's schema. */
#include "base/optional_library.h"
#include "nn/module.h"

#include <borax/onnx.h>

#define PACKAGES "libonnx-dev, protobuf-c-compiler and libprotobuf-c-dev"

static bx_status refuse(void) {
    return bxi_fail_not_built("import ONNX models", PACKAGES);
}

bx_module *bx_onnx_load(const char *path, const bx_onnx_opts *opts) {
    (void)path;
    return bx_onnx_decode(NULL, 0, opts);
}

bx_module *bx_onnx_decode(const void *data, size_t size, const bx_onnx_opts *opts) {
    (void)data, (void)size, (void)opts;
    refuse();
    return bxi_module_error();
}

bx_status bx_onnx_describe(const bx_module *model, bx_onnx_info *info) {
    (void)model, (void)info;
    return refuse();
}

bx_status bx_onnx_input(const bx_module *model, size_t index, bx_onnx_port *port) {
    (void)model, (void)index, (void)port;
    return refuse();
}

bx_status bx_onnx_output(const bx_module *model, size_t index, bx_onnx_port *port) {
    return bx_onnx_input(model, index, port);
}

const char *bx_onnx_operator(size_t index) {
    (void)index;
    return NULL;
}

bool bx_is_onnx(const bx_module *model) {
    (void)model;
    return false;
}

const char *bx_onnx_metadata(const bx_module *model, const char *key) {
    (void)model, (void)key;
    return NULL;
}

const char *bx_onnx_metadata_key(const bx_module *model, size_t index) {
    (void)model, (void)index;
    return NULL;
}

bx_onnx_scores bx_onnx_output_scores(const bx_module *model, size_t index) {
    (void)model, (void)index;
    return BX_ONNX_RAW;
}

bx_module *bx_onnx_classifier(bx_module *model) {
    (void)model;
    return bx_onnx_decode(NULL, 0, NULL);
}

bx_status bx_onnx_save(bx_module *model, const char *path, const bx_onnx_save_opts *opts) {
    (void)model, (void)path, (void)opts;
    return refuse();
}

bx_status bx_onnx_export_function(bx_function f, void *context, bx_list examples, size_t output_count,
                                  const char *path, const bx_onnx_export_opts *opts) {
    (void)f, (void)context, (void)examples, (void)output_count, (void)path, (void)opts;
    return bxi_fail_not_built("export ONNX models", PACKAGES);
}

bx_status bx_onnx_export(bx_module *module, bx_list examples, const char *path,
                         const bx_onnx_export_opts *opts) {
    return bx_onnx_export_function(bx_module_function, module, examples, 1, path, opts);
}
