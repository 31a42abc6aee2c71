/* The level that turns ops into ONNX nodes. It passes nothing on to the levels below it. */
#include "ops/onnx/tracer.h"

#include "base/memory.h"
#include "base/text.h"
#include "core/execute.h"
#include "ops/onnx/emit.h"

enum {
    NAME_CAPACITY = 256
};

typedef struct bxi_assigned {
    bxi_variable *variable; /* counted */
    const char *name;
} bxi_assigned;

bxi_value *bxi_tracer_symbol(const bxi_tracer *tracer, const bxi_export_value *value,
                             const bxi_array *array) {
    bxi_array seen = *array;
    seen.storage = NULL;
    seen.offset = 0;
    return value ? bxi_value_symbol(&seen, tracer->level.serial, value->place) : NULL;
}

/* ---- Ops ---- */

static bool has_complex(const bxi_call *call) {
    return bxi_is_complex(bx_dtype_of(call->out[0])) ||
           (call->in_count && bxi_is_complex(bx_dtype_of(call->in[0])));
}

/* A node that stands for results which ONNX cannot give. They matter only if an output needs them. */
static void emit_missing(const bxi_call *call) {
    const char *op = call->op->name, *caller = bxi_scope_op() ? bxi_scope_op() : op;
    char name[NAME_CAPACITY];
    (void)snprintf(name, sizeof name, strcmp(op, caller) == 0 ? "%s" : "%s (its %s)", caller, op);
    const char *kept =
        has_complex(call) ? "complex numbers" : bxi_export_copy_text(bxi_current_tracer()->graph, name);
    for (int i = 0; kept && i < call->out_count && !bxi_failed(); i++) {
        if (!bxi_value_belongs_to(call->out[i]->value, 0)) continue;
        call->out[i] = bxi_emit(kept, bxi_inputs_of(call), call->out[i]->array, NULL);
        if (!bxi_failed()) bxi_export_value_of(call->out[i])->maker->has_no_rule = true;
    }
}

/* False, leaving the outputs as shapes, if the op has no rule or its rule declines. */
static bool apply_rule(const bxi_call *call) {
    const bxi_op *op = call->op;
    if (has_complex(call)) return false;
    return (op->to_onnx && op->to_onnx(call)) || (op->opcode && bxi_instruction_to_onnx(call)) ||
           (op->view && bxi_view_to_onnx(call));
}

static bool lacks_outputs(const bxi_call *call) {
    for (int i = 0; i < call->out_count; i++)
        if (bxi_value_belongs_to(call->out[i]->value, 0)) return true;
    return false;
}

/* The results get the strides that running the op would give, and identities of their own. */
static void export_call(bxi_tracer *self, const bxi_call *call) {
    bxi_execute_shapes(call);
    bxi_array *arrays = bxi_scope_alloc((size_t)call->out_count, sizeof *arrays);
    if (!arrays || bxi_failed()) return;
    for (int i = 0; i < call->out_count; i++) {
        arrays[i] = *call->out[i]->array;
        call->out[i] = bxi_tensor_adopt(bxi_value_symbol(&arrays[i], 0, 0));
    }
    if (!bxi_failed() && !apply_rule(call) && call->op->compose) bxi_compose_at(&self->level, call);
    if (!bxi_failed() && lacks_outputs(call)) emit_missing(call);
    for (int i = 0; i < call->out_count && !bxi_failed(); i++)
        call->out[i] =
            bxi_tensor_adopt(bxi_tracer_symbol(self, bxi_export_value_of(call->out[i]), &arrays[i]));
}

static void apply_tracer(bxi_level *level, const bxi_call *call) {
    if (call->op->compose && !call->op->to_onnx) {
        bxi_compose_at(level, call);
        return;
    }
    bxi_level *below = bxi_context.top;
    bxi_context.top = level;
    export_call((bxi_tracer *)level, call);
    bxi_context.top = below;
}

/* ---- Variables ---- */

static const char *name_of(bxi_tracer *self, const bxi_variable *variable) {
    char name[NAME_CAPACITY];
    return bxi_location_name_variable(variable->id, NULL, name, sizeof name)
               ? bxi_export_copy_text(self->graph, name)
               : NULL;
}

static bxi_export_value *first_reading(bxi_tracer *self, bxi_variable *variable) {
    bxi_export_value *value =
        bxi_export_add_value(self->graph, variable->array.dtype, &variable->array.shape);
    if (!value) return NULL;
    bxi_value *current = bxi_variable_current(variable);
    value->stored = bxi_export_hold(self->graph, current);
    bxi_release(current);
    value->variable_id = variable->id;
    value->name = name_of(self, variable);
    return value->stored && bxi_map_put(&self->variables, variable->id, value->place) == BX_OK ? value : NULL;
}

static bxi_value *read_variable(bxi_level *level, bxi_variable *variable) {
    bxi_tracer *self = (bxi_tracer *)level;
    size_t place;
    bxi_export_value *value = bxi_map_get(&self->variables, variable->id, &place)
                                  ? self->graph->values[place]
                                  : first_reading(self, variable);
    bxi_value *symbol = bxi_tracer_symbol(self, value, &variable->array);
    if (symbol) symbol->id = variable->id;
    return symbol;
}

static bx_status write_variable(bxi_level *level, bxi_variable *variable, bxi_value *written) {
    bxi_tracer *self = (bxi_tracer *)level;
    bxi_level *top = bxi_context.top;
    bxi_context.top = level;
    bxi_export_value *value = bxi_export_value_of(bxi_tensor_of(written));
    bxi_context.top = top;
    if (!value) return bx_last_status();
    BXI_TRY(bxi_map_put(&self->variables, variable->id, value->place));
    for (size_t i = 0; i < self->assigned_count; i++)
        if (self->assigned[i].variable == variable) return BX_OK;
    BXI_TRY(bxi_reserve(&self->assigned, &self->assigned_capacity, self->assigned_count + 1,
                        sizeof(bxi_assigned)));
    self->assigned[self->assigned_count++] = (bxi_assigned){bxi_retain(variable), name_of(self, variable)};
    return BX_OK;
}

/* Nothing is guarded by a flag here. Listening marks this level as one that runs its callback only once. */
static void ignore_flag(bxi_level *level, bxi_flag *flag, int value) {
    (void)level, (void)flag, (void)value;
}

static const bxi_level_kind tracer_kind = {
    .state = "being exported",
    .way_out = "an ONNX graph cannot branch on it in C, so use bx_where, or return it",
    .apply = apply_tracer,
    .read = read_variable,
    .write = write_variable,
    .observe = ignore_flag,
};

bool bxi_is_exporting(void) {
    return bxi_context.top && bxi_context.top->kind == &tracer_kind &&
           bxi_context.precision < BX_PRECISION_BF16;
}

/* ---- Refusals ---- */

static bool is_first_of_its_op(const bxi_export_graph *graph, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (graph->nodes[i]->has_no_rule && strcmp(graph->nodes[i]->op, graph->nodes[index]->op) == 0)
            return false;
    return true;
}

static bx_status check_rules(const bxi_export_graph *graph) {
    bxi_text list = {0};
    for (size_t i = 0; i < graph->node_count; i++) {
        const bxi_export_node *node = graph->nodes[i];
        if (node->has_no_rule && is_first_of_its_op(graph, i))
            bxi_text_printf(&list, "%s%s%s%s", list.length ? ", " : "", node->op, *node->path ? " in " : "",
                            node->path);
    }
    if (!list.length && !list.failed) return BX_OK;
    char *text = bxi_text_finish(&list);
    if (text)
        bxi_raise(
            BX_ERROR_UNSUPPORTED,
            "there is no rule for writing this in ONNX's opset %d: %s. Leave it out of what is exported",
            graph->opset, text);
    free(text);
    return bx_scope_status();
}

/* A variable that the function made and freed is only a name for a value. */
static bx_status check_state(const bxi_tracer *self) {
    for (const bxi_assigned *at = self->assigned; at < self->assigned + self->assigned_count; at++)
        if (bxi_is_shared(at->variable))
            return bxi_fail(BX_ERROR_UNSUPPORTED,
                            "the function assigns %s%s, and an ONNX model keeps no state: put modules in "
                            "BX_MODE_EVAL, and pass other state as an input and an output",
                            at->name ? "the variable " : "a variable", at->name ? at->name : "");
    return BX_OK;
}

/* ---- Tracing ---- */

static bx_status run_function(bxi_tracer *self, bx_function f, void *context, const bxi_array *inputs) {
    bxi_export_graph *graph = self->graph;
    bx_tensor **symbols = bxi_scope_tensors(graph->input_count + graph->output_count);
    graph->inputs = bxi_export_allocate(graph, graph->input_count, sizeof(void *));
    graph->outputs = bxi_export_allocate(graph, graph->output_count, sizeof(void *));
    if (!symbols || !graph->inputs || !graph->outputs) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < graph->input_count; i++) {
        graph->inputs[i] = bxi_export_add_value(graph, inputs[i].dtype, &inputs[i].shape);
        symbols[i] = bxi_tensor_adopt(bxi_tracer_symbol(self, graph->inputs[i], &inputs[i]));
    }
    BXI_TRY(bx_scope_status());

    bx_tensor **outputs = symbols + graph->input_count;
    bx_scope scope = bxi_scope_begin_callback();
    f((bx_list){graph->input_count, symbols}, outputs, context);
    for (size_t i = 0; i < graph->output_count && !bxi_failed(); i++)
        if (!outputs[i]) bxi_raise(BX_ERROR_ARGUMENT, "the function left its output %zu NULL", i);
    BXI_TRY(bxi_scope_return_all(scope, outputs, graph->output_count));
    bxi_context.top = &self->level;
    for (size_t i = 0; i < graph->output_count; i++) graph->outputs[i] = bxi_export_value_of(outputs[i]);
    return bx_scope_status();
}

bx_status bxi_export_trace(bxi_export_graph *graph, bx_function f, void *context, const bxi_array *inputs,
                           size_t input_count, size_t output_count) {
    bxi_tracer self = {.graph = graph};
    graph->input_count = input_count;
    graph->output_count = output_count;
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_scope scope = bx_scope_begin();
    bxi_level_push(&self.level, &tracer_kind);
    run_function(&self, f, context, inputs);
    bx_status status = bxi_scope_finish(scope);
    bxi_context = saved;
    if (status == BX_OK) status = bxi_export_prune(graph);
    if (status == BX_OK) status = check_rules(graph);
    if (status == BX_OK) status = check_state(&self);
    for (size_t i = 0; i < self.assigned_count; i++) bxi_release(self.assigned[i].variable);
    free(self.assigned);
    bxi_map_clear(&self.captures);
    bxi_map_clear(&self.variables);
    return status;
}
