/*
 * Replaces composed ops by their parts, and drops those that only differentiation cared about, so that later
 * passes see what really runs. Sharing comes first: it would merge what a checkpoint recomputes with the
 * original.
 */
#include "compile/graph/rewrite.h"

static bool is_identity(const bxi_op *op) {
    return op->view && op->attrs_size == 0;
}

static bool is_composed(const bxi_op *op) {
    return !op->view && !op->opcode && !op->kernel && !op->lower && !(op->flags & BXI_OP_FUSED);
}

/* A level, so that it also sees the parts' own parts. */
static void apply_expansion(bxi_level *level, const bxi_call *call) {
    if (is_identity(call->op))
        call->out[0] = call->in[0];
    else if (is_composed(call->op))
        bxi_compose_at(level, call);
    else
        bxi_call_top(call);
}

const bxi_level_kind bxi_expansion = {.apply = apply_expansion};

static bool expand(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    (void)rewrite, (void)node;
    bxi_level level;
    bxi_level_push(&level, &bxi_expansion);
    bxi_dispatch(call->op, call->attrs, call->payload, bxi_inputs_of(call), call->out, call->out_count);
    bxi_level_remove(&level);
    return true;
}

bxi_graph *bxi_pass_expand(const bxi_graph *graph) {
    return bxi_rewrite_graph(graph, expand, NULL);
}
