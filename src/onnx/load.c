/* The importer's public functions. */
#include "base/options.h"
#include "core/level.h"
#include "nn/module.h"
#include "onnx/model.h"

static void release_model(void *config) {
    bxi_onnx_clear(config);
}

static bx_module *build(bxi_input *input, const bx_onnx_opts *opts) {
    bx_onnx_opts options;
    if (BXI_READ_OPTIONS(options, opts) || bx_device_check(options.device)) return NULL;
    bxi_onnx_model model = {.device = options.device};
    if (bxi_onnx_import(&model, input, options.classes) || bxi_onnx_find_scores(&model)) {
        bxi_onnx_clear(&model);
        return NULL;
    }
    bx_module *module = bx_module_new(
        "ONNX", BX_OPTS(module, .forward_many = bxi_onnx_forward, .input_count = model.graph.input_count,
                        .output_count = model.graph.output_count, .input_names = model.input_names,
                        BX_CONFIG(model), .release = release_model));
    if (bxi_failed() || bxi_onnx_register_variables(bx_module_config(module), module)) return module;
    if (options.dtype && bx_module_to_dtype(module, options.dtype)) return module;
    if (options.device.kind != BX_DEVICE_CPU) bx_module_to_device(module, options.device);
    return module;
}

/* With a path, `input` is opened here. */
static bx_module *import(const char *path, bxi_input input, const bx_onnx_opts *opts) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_scope scope = bx_scope_begin();
    bx_module *module = input.name || bxi_input_open(&input, path) == BX_OK ? build(&input, opts) : NULL;
    bxi_input_close(&input);
    bx_status status = bxi_scope_finish(scope);
    bxi_context = saved;
    if (status == BX_OK) return module;
    bx_module_free(module);
    return bxi_module_error();
}

bx_module *bx_onnx_load(const char *path, const bx_onnx_opts *opts) {
    return import(path, (bxi_input){0}, opts);
}

bx_module *bx_onnx_decode(const void *data, size_t size, const bx_onnx_opts *opts) {
    if (!data && size) return bxi_module_reject("onnx_decode", "the data is NULL");
    return import(NULL, bxi_memory_input("the ONNX input", data, size), opts);
}

static bx_status model_of(const bx_module *module, const bxi_onnx_model **model) {
    BXI_TRY(bxi_module_check(module));
    if (module->opts.forward_many != bxi_onnx_forward)
        return bxi_fail(BX_ERROR_ARGUMENT, "this %s was not imported from ONNX", module->kind);
    *model = module->config;
    return BX_OK;
}

bx_status bx_onnx_describe(const bx_module *model, bx_onnx_info *info) {
    const bxi_onnx_model *own = NULL;
    BXI_TRY(model_of(model, &own));
    const Onnx__ModelProto *proto = own->proto;
    bx_onnx_info local = {
        .size = sizeof local,
        .opset = own->opset,
        .producer = proto->producer_name ? proto->producer_name : "",
        .producer_version = proto->producer_version ? proto->producer_version : "",
        .input_count = own->graph.input_count,
        .output_count = own->graph.output_count,
        .node_count = proto->graph->n_node,
    };
    return bxi_write_result(info, &local, sizeof local);
}

static bx_status describe_port(const bx_module *model, bool is_input, size_t index, bx_onnx_port *port) {
    const bxi_onnx_model *own = NULL;
    BXI_TRY(model_of(model, &own));
    size_t count = is_input ? own->graph.input_count : own->graph.output_count;
    if (index >= count)
        return bxi_fail(BX_ERROR_INDEX, "there is no %s %zu: the model has %zu",
                        is_input ? "input" : "output", index, count);
    return bxi_write_result(port, &(is_input ? own->inputs : own->outputs)[index], sizeof *port);
}

bx_status bx_onnx_input(const bx_module *model, size_t index, bx_onnx_port *port) {
    return describe_port(model, true, index, port);
}

bx_status bx_onnx_output(const bx_module *model, size_t index, bx_onnx_port *port) {
    return describe_port(model, false, index, port);
}
