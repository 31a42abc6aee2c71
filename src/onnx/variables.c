/* Decides what each of a model's constants becomes: a parameter, a buffer, or a value known on the host. */
#include "base/text.h"
#include "nn/module.h"
#include "onnx/operator.h"
#include "onnx/scale.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* A constant up to this size may well be part of a shape, and costs little to upload. */
    MOST_KNOWN_ELEMENTS = 64
};

typedef struct usage {
    bool on_host, is_fixed, is_filter;
    bool is_zero_point, is_anything_else;
} usage;

static void note_outputs(const bxi_onnx_graph *graph, usage *usages) {
    for (size_t i = 0; i < graph->output_count; i++) usages[graph->outputs[i]].is_anything_else = true;
}

/*
 * Whatever a shape is computed from is needed on the host too. That stops at a value that depends on an
 * input, which has to be computed on the device and read back.
 */
static void find_usages(const bxi_onnx_model *model, usage *usages) {
    for (const bxi_onnx_node *node = model->last_node; node; node = node->previous) {
        const bxi_onnx_operator *row = node->row;
        uint32_t on_host = row->host_inputs;
        for (size_t i = 0; i < node->output_count; i++)
            if (usages[node->outputs[i]].on_host) on_host |= ~row->shape_inputs;
        for (size_t i = 0; i < node->input_count; i++) {
            usage *input = &usages[node->inputs[i]];
            input->on_host |= bxi_onnx_has_input(on_host, i) && !model->values[node->inputs[i]].varies;
            input->is_fixed |= bxi_onnx_has_input(row->fixed_inputs, i);
            *(bxi_onnx_has_input(row->zero_inputs, i) ? &input->is_zero_point : &input->is_anything_else) =
                true;
            input->is_filter |= bxi_onnx_has_input(row->filter_inputs, i);
        }
        size_t graph_count = row == &bxi_onnx_function_call ? 1 : node->proto->n_attribute;
        for (size_t k = 0; node->graphs && k < graph_count; k++) note_outputs(&node->graphs[k], usages);
    }
    note_outputs(&model->graph, usages);
}

/* Exporters store the literals of a model's source, such as an epsilon, as initialisers of rank 0. */
static bx_role role_of(const bxi_onnx_definition *value, usage used) {
    if (!value->constant || used.on_host || !*value->name) return 0;
    /* Those were added as the graph was saved, so the run's weights and checkpoint lack them. */
    if (strncmp(value->name, BXI_ONNX_SCALE_PREFIX, strlen(BXI_ONNX_SCALE_PREFIX)) == 0) return 0;
    if (value->is_initialiser && bx_dtype_is_float(value->dtype))
        return used.is_fixed || value->dtype == BX_E4M3 || bx_rank(value->constant) == 0 ? BX_ROLE_BUFFER
                                                                                         : BX_ROLE_PARAMETER;
    return used.is_filter || bx_numel(value->constant) > MOST_KNOWN_ELEMENTS ? BX_ROLE_BUFFER : 0;
}

static bool is_huge(bx_tensor *x) {
    if (!bx_dtype_is_float(bx_dtype_of(x)) || bx_numel(x) > MOST_KNOWN_ELEMENTS) return false;
    bxi_reals elements = bxi_host_reals(x);
    double most = 0;
    for (size_t i = 0; i < elements.count; i++) most = fmax(most, fabs(elements.at[i]));
    return isfinite(most) && most > bxi_onnx_largest(BX_F16);
}

static bx_status register_generator(bx_module *module, bxi_onnx_definition *value, bxi_onnx_id id) {
    char *name = bxi_format("%s#generator%zu", value->name, id);
    bx_tensor *generator = name ? bx_generator(value->seed, BX_CPU) : NULL;
    if (name) value->variable = bx_module_register(module, name, generator, BX_ROLE_GENERATOR);
    bx_free(generator);
    free(name);
    return bx_scope_status();
}

/*
 * Symmetric weights come with a zero point of 0 for each filter. As one known number, it costs their products
 * nothing. Gives that number, for the model to own, or NULL.
 */
static bx_tensor *common_zero_point(const bxi_onnx_definition *value, usage used) {
    if (!value->constant || !used.is_zero_point || used.is_anything_else || bx_numel(value->constant) == 0)
        return NULL;
    bx_scope scope = bx_scope_begin();
    bxi_reals zeros = bxi_host_reals(value->constant);
    size_t same = 0;
    while (same < zeros.count && zeros.at[same] == zeros.at[0]) same++;
    bx_tensor *common =
        same && same == zeros.count ? bx_keep(bx_cast(bx_scalar(zeros.at[0]), value->dtype)) : NULL;
    bxi_scope_finish(scope);
    return common;
}

static bx_status register_one(bx_module *module, bxi_onnx_definition *value, bxi_onnx_id id, usage used) {
    if (value->is_generator) return register_generator(module, value, id);
    bx_role role = role_of(value, used);
    if (!role) return BX_OK;
    /* Two subgraphs may use one name. */
    char *name = bxi_module_slot(module, value->name, NULL) ? bxi_format("%s#%zu", value->name, id)
                                                            : bxi_format("%s", value->name);
    if (!name) return BX_ERROR_MEMORY;
    bx_scope scope = bx_scope_begin();
    bx_tensor *initial =
        used.is_filter ? bx_to_layout(value->constant, BX_LAYOUT_CHANNELS_LAST) : value->constant;
    value->variable = bx_module_register(module, name, initial, role);
    if (role == BX_ROLE_BUFFER && !bxi_failed() && bx_rank(initial) == 0 && bx_dtype_is_float(value->dtype))
        value->variable->variable->is_literal = true;
    value->is_parameter = role == BX_ROLE_PARAMETER;
    value->is_huge = is_huge(value->constant);
    bx_free(value->constant);
    value->constant = NULL;
    free(name);
    return bxi_scope_finish(scope);
}

bx_status bxi_onnx_register_variables(bxi_onnx_model *model, bx_module *module) {
    usage *usages = bxi_scope_alloc(model->value_count, sizeof *usages);
    if (!usages) return BX_ERROR_MEMORY;
    find_usages(model, usages);
    for (bxi_onnx_id id = 1; id < model->value_count && !bxi_failed(); id++) {
        model->values[id].common = common_zero_point(&model->values[id], usages[id]);
        BXI_TRY(register_one(module, &model->values[id], id, usages[id]));
    }
    return bx_scope_status();
}
