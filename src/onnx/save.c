/* Writing an imported model back as ONNX, with the values that its variables have now. */
#include "base/options.h"
#include "core/tensor.h"
#include "nn/module.h"
#include "onnx/model.h"
#include "onnx/write.h"

#include <borax/shape.h>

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

/* The tensors' messages gave up their elements when they were imported, and borrow them for the while. */
static void save(bx_module *module, const Onnx__ModelProto *described, const char *path,
                 const bx_onnx_save_opts *options) {
    const bxi_onnx_model *model = module->config;
    Onnx__TensorProto *before = bxi_scope_alloc(model->value_count, sizeof *before);
    bxi_onnx_weight *weights = bxi_scope_alloc(model->value_count, sizeof *weights);
    if (!before || !weights) return;
    size_t count = 0;
    for (const bxi_onnx_definition *value = model->values; value < model->values + model->value_count;
         value++) {
        if (!value->message) continue;
        before[count] = *value->message;
        weights[count++] = (bxi_onnx_weight){value->message, value_of(module, value, options->weights)};
    }
    if (!bxi_failed()) bxi_onnx_write(described, weights, count, path, options->external_data);
    while (count--) *weights[count].message = before[count];
}

bx_status bx_onnx_save(bx_module *model, const char *path, const bx_onnx_save_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("onnx_save");
    bx_onnx_save_opts options;
    bx_onnx_info info = {sizeof info};
    if (BXI_READ_OPTIONS(options, opts) || bx_onnx_describe(model, &info)) return bxi_scope_finish(scope);
    Onnx__ModelProto described = *((const bxi_onnx_model *)model->config)->proto;
    if (!options.config || bxi_onnx_set_config(&described, options.config) == BX_OK)
        save(model, &described, path, &options);
    return bxi_scope_finish(scope);
}
