/* The interpreter: checks a call's inputs, then runs each node, or folds it if all that it reads is known. */
#include "core/host.h"
#include "core/level.h"
#include "nn/module.h"
#include "onnx/operator.h"

#include <stdlib.h>
#include <string.h>

/* ---- Nodes ---- */

/* One number becomes a constant of the kernel that reads it, and so is never uploaded. */
static bx_tensor *as_constant(bx_tensor *x, bx_dtype dtype, bx_device device) {
    bxi_number number =
        dtype == BX_I64 ? bxi_integer_number(bxi_host_int(x, 0)) : bxi_real_number(bx_item(x));
    return bxi_constant(bxi_round_number(number, dtype), dtype, device, &x->array->shape);
}

/* Masks are often written with the file's largest float. As an infinity, it would turn a zero into NaN. */
static bx_tensor *within_range(bx_tensor *x, bx_dtype dtype) {
    double most = bxi_onnx_largest(dtype);
    return bx_clamp(x, bx_scalar(-most), bx_scalar(most));
}

bx_tensor *bxi_onnx_place(const bxi_onnx_run *run, bxi_onnx_value value) {
    if (value.is_sequence)
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED, "a sequence is not supported in place of a tensor");
    if (!value.is_known || !value.tensor) return value.tensor;
    bx_tensor *x = value.tensor;
    bx_dtype dtype = bx_dtype_of(x) == run->file_float ? run->own_float : bx_dtype_of(x);
    bxi_dispatch_context saved = bxi_suspend_transforms();
    if (bx_dtype_size(dtype) < bx_dtype_size(bx_dtype_of(x)))
        x = bx_where(bx_isinf(x), x, within_range(x, dtype));
    x = bx_numel(x) == 1 ? as_constant(x, dtype, run->device) : bx_to_device(bx_cast(x, dtype), run->device);
    bxi_context = saved;
    return x;
}

static bool can_fold(const bxi_onnx_run *run, const bxi_onnx_node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !run->values[node->inputs[i]].is_known &&
            !bxi_onnx_has_input(node->row->shape_inputs, i))
            return false;
    return !node->row->is_control_flow && !node->generator;
}

static void run_widened(bxi_onnx_call *op) {
    bx_dtype dtype = bx_dtype_of(op->in[0]);
    for (size_t i = 0; i < op->in_count; i++)
        if (op->in[i] && bx_dtype_of(op->in[i]) == dtype) op->in[i] = bx_cast(op->in[i], BX_F32);
    op->out[0] = op->node->row->run(op);
    for (size_t i = 0; i < op->out_count; i++)
        if (op->out[i]) op->out[i] = bx_cast(op->out[i], dtype);
}

static void call_operator(bxi_onnx_call *op) {
    const bxi_onnx_node *node = op->node;
    const bxi_onnx_operator *row = node->row;
    for (size_t i = 0; i < node->input_count; i++) {
        bxi_onnx_value value = op->run->values[node->inputs[i]];
        bool stays = op->is_folding || row->is_control_flow || bxi_onnx_has_input(row->host_inputs, i);
        if (value.is_sequence) stays = bxi_onnx_has_input(row->sequence_inputs, i);
        op->in[i] = stays ? value.tensor : bxi_onnx_place(op->run, value);
    }
    if (bxi_failed()) return;
    bxi_dispatch_context saved = op->is_folding ? bxi_suspend_transforms() : bxi_context;
    if (row->widens && bxi_is_half(bx_dtype_of(op->in[0])))
        run_widened(op);
    else
        op->out[0] = row->run(op);
    bxi_context = saved;
    for (size_t i = 0; i < op->out_count && !bxi_failed(); i++)
        if (!op->out[i]) bxi_raise(BX_ERROR_UNSUPPORTED, "its output %zu is not supported here", i);
}

static void report_to_observer(const bxi_onnx_run *run, const bxi_onnx_node *node, const bx_tensor *output) {
    int64_t parameters = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const bxi_onnx_definition *input = &run->model->values[node->inputs[i]];
        if (input->is_parameter) parameters += bx_numel(input->variable);
    }
    bxi_observe_step(node->name, node->row->name, parameters, output);
}

static size_t room_for_node(const bxi_onnx_node *node) {
    size_t most = node->input_count > node->output_count ? node->input_count : node->output_count;
    return most > BXI_ONNX_LEAST_ROOM ? most : BXI_ONNX_LEAST_ROOM;
}

/* `op` brings arrays that have room for any node of the graph. */
static bx_status run_node(bxi_onnx_call op, const bxi_onnx_node *node) {
    const bxi_onnx_run *run = op.run;
    op.node = node;
    op.in_count = node->input_count;
    op.out_count = node->output_count;
    op.is_folding = can_fold(run, node);
    op.device = op.is_folding ? BX_CPU : run->device;
    for (size_t i = 0; i < room_for_node(node); i++) {
        op.in[i] = op.out[i] = NULL;
        op.out_known[i] = op.is_folding;
        op.out_sequence[i] = false;
    }

    bxi_location location = {.name = node->name};
    bxi_location_push(&location);
    bx_scope scope = bxi_scope_begin_op(node->row->name);
    call_operator(&op);
    bx_status status = bxi_scope_return_all(scope, op.out, op.out_count);
    bxi_location_pop(&location);
    if (status != BX_OK) return status;

    if (!op.is_folding) report_to_observer(run, node, op.out[0]);
    for (size_t i = 0; i < op.out_count; i++)
        run->values[node->outputs[i]] = (bxi_onnx_value){op.out[i], op.out_known[i], op.out_sequence[i]};
    for (bxi_onnx_id id = node->first_dying; id; id = run->model->values[id].next_dying)
        bx_free(run->values[id].tensor);
    return BX_OK;
}

/* ---- Graphs ---- */

static size_t room_for(const bxi_onnx_graph *graph) {
    size_t room = BXI_ONNX_LEAST_ROOM;
    for (const bxi_onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (room_for_node(node) > room) room = room_for_node(node);
    return room;
}

static bx_status run_nodes(const bxi_onnx_run *run, const bxi_onnx_graph *graph) {
    size_t room = room_for(graph);
    bxi_onnx_call op = {.run = run,
                        .opset = run->model->opset,
                        .in = bxi_scope_tensors(room),
                        .out = bxi_scope_tensors(room),
                        .out_known = bxi_scope_alloc(room, sizeof(bool)),
                        .out_sequence = bxi_scope_alloc(room, sizeof(bool))};
    if (!op.in || !op.out || !op.out_known || !op.out_sequence) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < graph->node_count; i++) BXI_TRY(run_node(op, &graph->nodes[i]));
    return BX_OK;
}

bx_status bxi_onnx_run_graph(const bxi_onnx_run *run, const bxi_onnx_graph *graph,
                             const bxi_onnx_value *inputs, bxi_onnx_value *outputs) {
    bx_tensor **results = bxi_scope_tensors(graph->output_count);
    if (!results) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < graph->input_count; i++) run->values[graph->inputs[i]] = inputs[i];
    bx_scope scope = bxi_scope_begin_callback();
    if (run_nodes(run, graph) == BX_OK) {
        for (size_t i = 0; i < graph->output_count; i++) {
            outputs[i] = run->values[graph->outputs[i]];
            results[i] =
                bx_is_variable(outputs[i].tensor) ? bx_snapshot(outputs[i].tensor) : outputs[i].tensor;
        }
    }
    BXI_TRY(bxi_scope_return_all(scope, results, graph->output_count));
    for (size_t i = 0; i < graph->output_count; i++) outputs[i].tensor = results[i];
    return BX_OK;
}

/* ---- The module's forward function ---- */

/* The variables say where the model is, and what its floats have become. Without them, the inputs do. */
static void choose_device_and_dtype(bxi_onnx_run *run, bx_list inputs) {
    const bxi_onnx_model *model = run->model;
    run->device = inputs.count && inputs.items[0] ? bx_device_of(inputs.items[0]) : model->device;
    for (size_t i = inputs.count; i-- > 0;) {
        if (!bx_dtype_is_float(model->inputs[i].dtype) || model->inputs[i].dtype == BX_E4M3 ||
            !bx_dtype_is_float(bx_dtype_of(inputs.items[i])))
            continue;
        run->file_float = model->inputs[i].dtype;
        run->own_float = bx_dtype_of(inputs.items[i]);
    }
    int64_t largest = -1;
    for (const bxi_onnx_definition *value = model->values; value < model->values + model->value_count;
         value++) {
        if (!value->variable) continue;
        run->device = bx_device_of(value->variable);
        if (!bx_dtype_is_float(value->dtype) || value->dtype == BX_E4M3 ||
            bx_numel(value->variable) <= largest)
            continue;
        largest = bx_numel(value->variable);
        run->file_float = value->dtype;
        run->own_float = bx_dtype_of(value->variable);
    }
}

static bx_status check_shape(const bx_onnx_port *port, const bx_tensor *x) {
    bx_shape shape = bx_shape_of(x);
    bool fits = port->shape.rank < 0 || port->shape.rank == shape.rank;
    for (int i = 0; fits && i < port->shape.rank; i++)
        fits = port->shape.dims[i] < 0 || port->shape.dims[i] == shape.dims[i];
    if (fits) return BX_OK;
    char wanted[40 * BX_MAX_RANK] = "";
    for (int i = 0; i < port->shape.rank; i++) {
        char size[24];
        (void)snprintf(size, sizeof size, "%" PRId64, port->shape.dims[i]);
        const char *text = port->shape.dims[i] >= 0 ? size
                           : port->size_names[i]    ? port->size_names[i]
                                                    : "any";
        (void)snprintf(wanted + strlen(wanted), sizeof wanted - strlen(wanted), "%s%.32s", i ? ", " : "",
                       text);
    }
    return bxi_fail(BX_ERROR_SHAPE, "the input '%s' has the shape %s, but the model takes [%s]", port->name,
                    BXI_SHAPE_TEXT(shape), wanted);
}

/* Floats are converted to the model's, and integers are widened. */
static bx_status accept_input(const bxi_onnx_run *run, const bx_onnx_port *port, bx_tensor *x,
                              bxi_onnx_value *value) {
    if (!x) return bxi_fail(BX_ERROR_ARGUMENT, "the input '%s' is missing", port->name);
    BXI_TRY(check_shape(port, x));
    if (!bx_device_equal(bx_device_of(x), run->device) && !bxi_is_number(x))
        return bxi_fail(BX_ERROR_DEVICE, "the input '%s' is on %s but the model runs on %s: move one of them",
                        port->name, bx_device_name(bx_device_of(x)), bx_device_name(run->device));
    bx_dtype given = bx_dtype_of(x), wanted = port->dtype ? port->dtype : given;
    if (wanted == run->file_float) wanted = run->own_float;
    bool converts = bxi_is_float(given)
                        ? bxi_is_float(wanted)
                        : !bxi_is_float(wanted) && bxi_promote_dtypes(given, wanted) == wanted;
    if (!converts)
        return bxi_fail(BX_ERROR_DTYPE, "the input '%s' is %s, but the model takes %s", port->name,
                        bx_dtype_name(given), bx_dtype_name(wanted));
    value->tensor = given == wanted ? x : bx_cast(x, wanted);
    return bx_status_of(value->tensor);
}

void bxi_onnx_forward(bx_module *module, bx_list inputs, bx_tensor **outputs, size_t count) {
    const bxi_onnx_model *model = bx_module_config(module);
    const bxi_onnx_graph *graph = &model->graph;
    if (inputs.count > graph->input_count) {
        bxi_raise(BX_ERROR_ARGUMENT, "the model takes no input");
        return;
    }
    size_t port_count = graph->input_count + graph->output_count;
    bxi_onnx_elements elements = {0};
    bxi_onnx_run run = {model, bxi_scope_alloc(model->value_count + port_count, sizeof(bxi_onnx_value)),
                        &elements};
    if (!run.values) return;
    for (size_t i = 0; i < model->value_count; i++) {
        const bxi_onnx_definition *value = &model->values[i];
        run.values[i] =
            (bxi_onnx_value){value->constant ? value->constant : value->variable, value->constant != NULL};
        if (value->common) run.values[i] = (bxi_onnx_value){.tensor = value->common, .is_known = true};
        if (value->variable && value->is_huge && bx_dtype_of(value->variable) != value->dtype)
            run.values[i].tensor = within_range(value->variable, bx_dtype_of(value->variable));
    }
    choose_device_and_dtype(&run, inputs);

    bxi_onnx_value *given = run.values + model->value_count, *results = given + graph->input_count;
    for (size_t i = 0; i < graph->input_count; i++)
        if (accept_input(&run, &model->inputs[i], i < inputs.count ? inputs.items[i] : NULL, &given[i]))
            return;
    if (bxi_onnx_run_graph(&run, graph, given, results) == BX_OK)
        for (size_t i = 0; i < count; i++) outputs[i] = bxi_onnx_place(&run, results[i]);
    for (size_t i = 0; i < elements.count; i++) bx_free(elements.items[i].tensor);
    free(elements.items);
}
