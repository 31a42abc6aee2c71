/* Running a graph op by op. */
#include "ops/onnx/rules.h"
#include "ops/rules.h"
#include "transform/graph.h"

/* ---- A variable's new value: that of the first input, but with the gradient going to the second ---- */

static bool view_first(const bxi_call *call, bxi_array *array) {
    (void)call, (void)array;
    return true;
}

static void reassigned_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                           bx_tensor **grad_in) {
    (void)call, (void)needed;
    grad_in[1] = grad_out[0];
}

static void reassigned_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    (void)call;
    tangent_out[0] = tangent_in[1];
}

static const bxi_op op_reassigned = {
    .name = "reassigned",
    .view = view_first,
    .vjp = reassigned_vjp,
    .jvp = reassigned_jvp,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = bxi_identity_to_onnx,
};

/* ---- Replay ---- */

static void access_variable(const bxi_replay *replay, const bxi_node *node, bx_tensor *written) {
    bxi_variable *variable = replay->graph->variables[node->variable].variable;
    bx_tensor **stand_in =
        replay->variables && replay->variables[node->variable] ? &replay->variables[node->variable] : NULL;
    if (!written)
        replay->tensors[node->first_out] =
            stand_in ? bxi_tensor_share(*stand_in) : bxi_tensor_adopt(bxi_variable_read(variable));
    else if (stand_in)
        *stand_in = bx_hoist(bxi_apply(&op_reassigned, NULL, BX_LIST(written, *stand_in)));
    else
        bxi_variable_write(variable, written);
}

static void run_node(bxi_replay *replay, const bxi_node *node, bx_tensor **in) {
    for (int i = 0; i < node->in_count; i++) in[i] = replay->tensors[node->in[i]];
    if (!node->op) {
        access_variable(replay, node, node->in_count ? in[0] : NULL);
        return;
    }
    bxi_call call = {node->op,       node->attrs,     node->payload, in, &replay->tensors[node->first_out],
                     node->in_count, node->out_count, node->tf32};
    /* The casts of mixed precision are in the graph already. */
    bxi_context.precision = node->tf32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL;
    if (!replay->visit || !replay->visit(replay, node, &call)) bxi_reapply(&call, NULL, in, call.out);
}

static void drop_if_unused(const bxi_replay *replay, const size_t *used, size_t value) {
    if (replay->visit || used[value] < replay->graph->values[value].uses) return;
    bx_free(replay->tensors[value]);
    replay->tensors[value] = NULL;
}

static void run_nodes(bxi_replay *replay) {
    const bxi_graph *graph = replay->graph;
    int most_inputs = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->in_count > most_inputs) most_inputs = graph->nodes[i]->in_count;
    bx_tensor **in = bxi_scope_tensors((size_t)most_inputs);
    size_t *used = bxi_scope_alloc(graph->value_count, sizeof *used);
    for (size_t i = 0; in && used && i < graph->node_count && !bxi_failed(); i++) {
        const bxi_node *node = graph->nodes[i];
        run_node(replay, node, in);
        for (int k = 0; k < node->in_count; k++) {
            used[node->in[k]]++;
            drop_if_unused(replay, used, node->in[k]);
        }
        for (int k = 0; k < node->out_count; k++) drop_if_unused(replay, used, node->first_out + (size_t)k);
    }
}

bx_status bxi_graph_replay(bxi_replay *replay, bx_list inputs, bx_tensor **outputs) {
    const bxi_graph *graph = replay->graph;
    bx_scope scope = bx_scope_begin();
    bx_precision precision = bxi_context.precision;
    bx_tensor **tensors = replay->tensors = bxi_scope_tensors(graph->value_count);
    for (size_t i = 0; tensors && i < graph->value_count; i++) {
        bxi_value *captured = graph->values[i].captured;
        if (i < inputs.count) tensors[i] = bxi_tensor_share(inputs.items[i]);
        if (captured)
            tensors[i] = replay->captures ? bxi_tensor_share(replay->captures[i]) : bxi_tensor_of(captured);
    }
    if (tensors && !bxi_failed()) run_nodes(replay);
    bxi_context.precision = precision;

    /* A variable's own value must not reach the caller, whose copy would then collect its gradient. */
    for (size_t i = 0; tensors && i < graph->output_count && !bxi_failed(); i++) {
        const bxi_node *producer = bxi_producer_of(graph, graph->outputs[i]);
        bx_tensor *output = tensors[graph->outputs[i]];
        outputs[i] = producer && !producer->op ? bx_snapshot(output) : output;
    }
    return bxi_scope_return_all(scope, outputs, graph->output_count);
}
