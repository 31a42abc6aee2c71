/*
 * Checkpointing. The callback is recorded, and then applied as one op with no state: captures and variables
 * become further inputs, and assignments further outputs. So its gradient can run it again.
 */
#include "base/options.h"
#include "ops/rules.h"
#include "transform/callback.h"
#include "transform/grads.h"
#include "transform/graph.h"

static const bxi_graph *graph_of(const bxi_call *call) {
    return (const bxi_graph *)call->payload;
}

static void compose_checkpoint(const bxi_call *call) {
    const bxi_graph *graph = graph_of(call);
    bx_tensor **captures = bxi_scope_tensors(graph->value_count + graph->variable_count);
    if (!captures) return;
    bx_tensor **variables = captures + graph->value_count;
    bx_tensor *const *next = call->in + graph->input_count;
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i].captured) captures[i] = *next++;
    for (size_t i = 0; i < graph->variable_count; i++) variables[i] = *next++;

    if (bxi_graph_replay(&(bxi_replay){graph, captures, variables}, (bx_list){graph->input_count, call->in},
                         call->out))
        return;
    bx_tensor **written = call->out + graph->output_count;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].is_written) *written++ = variables[i];
}

static void checkpoint_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                           bx_tensor **grad_in) {
    size_t in_count = (size_t)call->in_count, out_count = (size_t)call->out_count, watched_count = 0,
           seed_count = 0;
    bx_tensor **in = bxi_scope_tensors(2 * (in_count + out_count));
    if (!in) return;
    bx_tensor **watched = in + in_count, **out = watched + in_count, **seeds = out + out_count;
    for (size_t i = 0; i < in_count; i++) {
        in[i] = bx_snapshot(call->in[i]);
        if (needed[i]) watched[watched_count++] = in[i];
    }
    bx_tape *tape = bx_record((bx_list){watched_count, watched});
    bxi_call again = *call;
    again.in = in;
    again.out = out;
    if (!bxi_failed()) compose_checkpoint(&again);
    for (size_t i = 0; i < out_count; i++) {
        if (!grad_out[i]) continue;
        out[seed_count] = out[i];
        seeds[seed_count++] = grad_out[i];
    }
    if (bxi_failed()) return;
    bx_grads *grads = bx_pullback(tape, (bx_list){seed_count, out}, (bx_list){seed_count, seeds}, NULL);
    for (size_t i = 0; i < in_count; i++)
        if (needed[i]) grad_in[i] = bxi_grad_if_reached(grads, in[i]);
}

static const bxi_op op_checkpoint = {
    .name = "checkpoint",
    .flags = BXI_OP_READS_ALL | BXI_OP_PER_SLICE | BXI_OP_EFFECT | BXI_OP_ANY_DEVICES | BXI_OP_PASSES_COMPLEX,
    .compose = compose_checkpoint,
    .vjp = checkpoint_vjp,
};

static bx_list gather_inputs(const bxi_graph *graph, bx_list inputs) {
    bx_tensor **in = bxi_scope_tensors(graph->value_count + graph->variable_count);
    size_t count = 0;
    for (size_t i = 0; in && i < graph->value_count; i++) {
        if (i < inputs.count) in[count++] = inputs.items[i];
        if (graph->values[i].captured) in[count++] = bxi_tensor_of(graph->values[i].captured);
    }
    for (size_t i = 0; in && i < graph->variable_count; i++)
        in[count++] = bxi_tensor_of_variable(graph->variables[i].variable);
    return (bx_list){count, in};
}

static void apply_graph(bxi_graph *graph, bx_list inputs, bx_tensor **outputs) {
    size_t count = graph->output_count;
    for (size_t i = 0; i < graph->variable_count; i++) count += graph->variables[i].is_written;
    bx_tensor **out = bxi_scope_tensors(count);
    inputs = gather_inputs(graph, inputs);
    if (!out || bxi_failed() || bxi_dispatch(&op_checkpoint, NULL, &graph->object, inputs, out, (int)count))
        return;
    for (size_t i = 0; i < graph->output_count; i++) outputs[i] = *out++;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].is_written && bxi_variable_write(graph->variables[i].variable, *out++))
            return;
}

bx_status bx_checkpoint(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                        size_t output_count, const bx_checkpoint_opts *opts) {
    bx_scope scope = bxi_enter_transform("checkpoint", f, inputs, outputs, output_count);
    bxi_graph *graph = bxi_failed() || bxi_check_no_options(opts)
                           ? NULL
                           : bxi_graph_record(f, context, inputs, output_count, "recorded by bx_checkpoint",
                                              "return it from the callback, or do without the checkpoint");
    if (graph) apply_graph(graph, inputs, outputs);
    bxi_release(graph);
    return bxi_return_results(scope, outputs, output_count);
}
