/* The exporter's public functions. */
#include "onnx/export/export.h"

#include "base/options.h"
#include "base/unicode.h"
#include "core/level.h"
#include "nn/module.h"

#include <borax/models.h>

#include <inttypes.h>

enum {
    OLDEST_OPSET = 17, /* the first with LayerNormalization */
    NEWEST_OPSET = 20  /* the first with Gelu */
};

typedef struct request {
    bx_function function;
    void *context;
    bx_list examples;  /* as they were given, with any NULLs */
    size_t *positions; /* of the subject's examples among those */
    bxi_export_subject subject;
    bx_onnx_export_opts options;
    bx_module *module;       /* NULL for a function */
    int64_t batch;           /* of the examples; -1 if none has one */
    const char **names;      /* of the inputs, and then of the outputs */
    bxi_varying_axes *ports; /* likewise */
} request;

/* ---- What was asked for ---- */

static void run_request(bx_list present, bx_tensor **outputs, void *context) {
    const request *self = context;
    bx_tensor **inputs = bxi_scope_tensors(self->examples.count);
    if (!inputs) return;
    for (size_t i = 0; i < present.count; i++) inputs[self->positions[i]] = present.items[i];
    bx_list all = {self->examples.count, inputs};
    if (self->module)
        bx_forward_many(self->module, all, outputs, self->subject.output_count);
    else
        self->function(all, outputs, self->context);
}

static bx_status find_present_examples(request *self) {
    bx_tensor **present = bxi_scope_tensors(self->examples.count);
    self->positions = bxi_scope_alloc(self->examples.count, sizeof *self->positions);
    if (!present || !self->positions) return BX_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < self->examples.count; i++) {
        if (!self->examples.items[i]) continue;
        self->positions[count] = i;
        present[count++] = self->examples.items[i];
    }
    self->subject.examples = (bx_list){count, present};
    return BX_OK;
}

static bx_status read_batch_axis(request *self, size_t input, int *axis) {
    bx_tensor *example = self->subject.examples.items[input];
    BXI_TRY(bxi_check_input(example));
    *axis = self->options.batch_axes ? self->options.batch_axes[self->positions[input]]
            : bx_rank(example)       ? 0
                                     : BX_UNMAPPED;
    if (self->options.fixed_batch) *axis = BX_UNMAPPED;
    if (*axis == BX_UNMAPPED) return BX_OK;
    BXI_TRY(bxi_axis_resolve(axis, bx_rank(example)));
    int64_t size = bx_dim(example, *axis);
    if (self->batch >= 0 && size != self->batch)
        return bxi_fail(BX_ERROR_SHAPE,
                        "input %zu has a batch of %" PRId64 ", and an earlier one of %" PRId64
                        ": `batch_axes` says where an input's batch is, or that it has none",
                        self->positions[input], size, self->batch);
    self->batch = size;
    self->ports[input] = (bxi_varying_axes){.all = 1U << *axis, .batch = 1U << *axis};
    return BX_OK;
}

static const char *default_name(const request *self, bool is_input, size_t index) {
    bx_onnx_port port = {sizeof port};
    if (bx_is_onnx(self->module) &&
        (is_input ? bx_onnx_input : bx_onnx_output)(self->module, index, &port) == BX_OK)
        return port.name;
    if (is_input && bx_module_input_name(self->module, index))
        return bx_module_input_name(self->module, index);
    const char *noun = is_input ? "input" : "output";
    return index ? bxi_onnx_text("%s%zu", noun, index) : noun;
}

static bx_status read_name(const request *self, size_t port) {
    size_t inputs = self->subject.examples.count,
           index = port < inputs ? self->positions[port] : port - inputs;
    const char *const *given = port < inputs ? self->options.input_names : self->options.output_names;
    const char *name = self->names[port] = given ? given[index] : default_name(self, port < inputs, index);
    BXI_TRY(bx_scope_status());
    if (!name || !*name || !bxi_is_utf8(name))
        return bxi_fail(BX_ERROR_ARGUMENT, "the name of %s %zu is missing, or is not UTF-8",
                        port < inputs ? "input" : "output", index);
    for (size_t earlier = 0; earlier < port; earlier++)
        if (strcmp(self->names[earlier], name) == 0)
            return bxi_fail(BX_ERROR_ARGUMENT, "two of the inputs and outputs are named '%s'", name);
    return BX_OK;
}

static bx_status read_request(request *self, const char *path, const bx_onnx_export_opts *opts) {
    bxi_export_subject *subject = &self->subject;
    BXI_TRY(BXI_READ_OPTIONS(self->options, opts));
    if (!(self->function || self->module) || !path || (self->examples.count && !self->examples.items))
        return bxi_fail(BX_ERROR_ARGUMENT, "the function, the path or the list of examples is NULL");
    BXI_TRY(find_present_examples(self));
    subject->function = run_request;
    subject->context = self;
    if (self->module && self->options.output_count) subject->output_count = self->options.output_count;
    if (subject->output_count == 0) return bxi_fail(BX_ERROR_ARGUMENT, "a model needs an output");
    subject->opset = self->options.opset ? self->options.opset : NEWEST_OPSET;
    if (subject->opset < OLDEST_OPSET || subject->opset > NEWEST_OPSET)
        return bxi_fail(BX_ERROR_ARGUMENT, "Borax writes the opsets %d to %d, not %d", OLDEST_OPSET,
                        NEWEST_OPSET, subject->opset);
    size_t inputs = subject->examples.count, ports = inputs + subject->output_count;
    int *axes = bxi_scope_alloc(inputs, sizeof *axes);
    self->names = bxi_scope_alloc(ports, sizeof(void *));
    self->ports = bxi_scope_alloc(ports, sizeof *self->ports);
    if (!axes || !self->names || !self->ports) return BX_ERROR_MEMORY;
    subject->batch_axes = axes;
    self->batch = -1;
    for (size_t i = 0; i < inputs; i++) BXI_TRY(read_batch_axis(self, i, &axes[i]));
    for (size_t i = 0; i < ports; i++) BXI_TRY(read_name(self, i));
    return BX_OK;
}

/* ---- Names ---- */

/* A layer's own variables got their names as they were read, but one that an ancestor reads did not. */
static bx_status name_variables(const bxi_export_graph *graph, bx_module *module) {
    const unsigned roles = BX_ROLE_PARAMETER | BX_ROLE_BUFFER;
    bx_list variables = bx_module_variables(module, roles);
    const char *const *paths = bx_module_paths(module, roles);
    bxi_map indices = {0};
    for (size_t i = 0; i < variables.count && !bxi_failed(); i++)
        bxi_map_put(&indices, variables.items[i]->variable->id, i);
    for (size_t i = 0, index; i < graph->value_count && !bxi_failed(); i++)
        if (graph->values[i]->variable_id && bxi_map_get(&indices, graph->values[i]->variable_id, &index))
            graph->values[i]->name = paths[index];
    bxi_map_clear(&indices);
    return bx_scope_status();
}

/* An output that is also an input, a constant or an earlier output has a name already, and so needs a node.
 */
static bx_status name_ports(bxi_export_graph *graph, const char *const *names) {
    for (size_t i = 0; i < graph->input_count; i++) graph->inputs[i]->name = *names++;
    for (bxi_export_value **output = graph->outputs; output < graph->outputs + graph->output_count;
         output++) {
        if (!(*output)->maker || (*output)->name) {
            bxi_export_node *node = bxi_export_add_node(graph, "Identity", 1, 1, NULL);
            bxi_export_value *copy = bxi_export_add_value(graph, (*output)->dtype, &(*output)->shape);
            if (!node || !copy) return BX_ERROR_MEMORY;
            node->in[0] = *output;
            copy->maker = node;
            *output = node->out[0] = copy;
        }
        (*output)->name = *names++;
    }
    return BX_OK;
}

/* ---- Exporting ---- */

static bx_status write_graph(const request *self, bxi_export_graph *graph, const char *path) {
    /* The examples' own batch comes first, so that the function's own errors are told as they are. */
    BXI_TRY(bxi_export_trace_batch(graph, &self->subject, self->batch));
    if (self->batch >= 0) {
        bxi_export_clear(graph);
        BXI_TRY(bxi_export_trace_any_batch(graph, &self->subject, self->batch,
                                           self->ports + self->subject.examples.count));
    }
    if (self->module) BXI_TRY(name_variables(graph, self->module));
    BXI_TRY(bxi_export_fold(graph));
    BXI_TRY(bxi_export_settle_e4m3(graph));
    BXI_TRY(name_ports(graph, self->names));

    bxi_export_message message;
    BXI_TRY(bxi_export_describe(&message, graph, self->ports));
    const bx_config *config = self->options.config ? self->options.config
                              : self->module       ? bx_model_config(self->module)
                                                   : NULL;
    if (config) BXI_TRY(bxi_onnx_set_config(&message.model, config));
    return bxi_onnx_write(&message.model, message.weights, message.weight_count, path,
                          self->options.external_data);
}

static bx_status export(request *self, const char *path, const bx_onnx_export_opts *opts) {
    bxi_export_graph graph = {0};
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_scope scope = bx_scope_begin();
    const int *modes = self->module ? bxi_module_save_modes(self->module) : NULL;
    if (modes) bx_module_set_mode(self->module, BX_MODE_EVAL);
    if (!bxi_failed() && read_request(self, path, opts) == BX_OK) write_graph(self, &graph, path);
    bxi_module_restore_modes(self->module, modes);
    bxi_export_clear(&graph);
    bx_status status = bxi_scope_finish(scope);
    bxi_context = saved;
    return status;
}

bx_status bx_onnx_export_function(bx_function f, void *context, bx_list examples, size_t output_count,
                                  const char *path, const bx_onnx_export_opts *opts) {
    request self = {
        .function = f, .context = context, .examples = examples, .subject.output_count = output_count};
    return export(&self, path, opts);
}

bx_status bx_onnx_export(bx_module *module, bx_list examples, const char *path,
                         const bx_onnx_export_opts *opts) {
    BXI_TRY(bx_module_check(module));
    size_t count = bx_module_output_count(module);
    request self = {.module = module, .examples = examples, .subject.output_count = count ? count : 1};
    return export(&self, path, opts);
}
