/* Folds a norm with fixed statistics into the weights and bias of the convolution before it. */
#include "compile/graph/rewrite.h"
#include "ops/conv.h"
#include "ops/norm_primitives.h"
#include "ops/rules.h"

static bool has_fixed_parameters(const bxi_node *node, const bool *invariant) {
    for (int i = 1; i < node->in_count; i++)
        if (!invariant[node->in[i]]) return false;
    return true;
}

/* A parameter as it was before mixed precision lowered it, so that folding does not round it twice. */
static bx_tensor *unlowered(const bxi_rewrite *rewrite, size_t value, bx_dtype dtype) {
    const bxi_node *producer = bxi_producer_of(rewrite->replay.graph, value);
    if (producer && producer->op && producer->op->opcode == BXI_CAST &&
        bx_dtype_of(bxi_rewritten(rewrite, producer->in[0])) == dtype)
        value = producer->in[0];
    return bxi_as_dtype(bxi_rewritten(rewrite, value), dtype);
}

static bx_tensor *as_vector(bx_tensor *per_channel, bx_dtype dtype) {
    return bx_flatten(bxi_as_dtype(per_channel, dtype), 0, -1);
}

static bool fold(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    bxi_given_statistics norm;
    if (!bxi_match_normalise_with(call, &norm)) return false;
    const bxi_node *conv = bxi_sole_producer(rewrite->replay.graph, node->in[0]);
    if (!conv || conv->op != &bxi_op_conv || !has_fixed_parameters(conv, rewrite->state) ||
        !has_fixed_parameters(node, rewrite->state) || bx_numel(bxi_rewritten(rewrite, conv->in[0])) == 0)
        return false;

    bx_dtype dtype = bx_dtype_of(call->in[0]), wide = bxi_compute_dtype(dtype);
    bx_tensor *scale = bx_rsqrt(bx_add_scalar(as_vector(norm.variance, wide), norm.epsilon));
    if (norm.weight) scale = bx_mul(scale, as_vector(norm.weight, wide));
    bx_tensor *offset = bx_neg(as_vector(norm.mean, wide));
    if (conv->in_count > 2) offset = bx_add(offset, unlowered(rewrite, conv->in[2], wide));
    bx_tensor *bias = bxi_add_terms(bx_mul(offset, scale), norm.bias ? as_vector(norm.bias, wide) : NULL);
    bx_tensor *weight = unlowered(rewrite, conv->in[1], wide);
    weight = bx_mul(weight, bxi_along_channels(scale, bx_rank(weight) + 1));

    bx_set_precision(conv->tf32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL);
    call->out[0] = bxi_apply(
        conv->op, conv->attrs,
        BX_LIST(bxi_rewritten(rewrite, conv->in[0]), bxi_as_dtype(weight, dtype), bxi_as_dtype(bias, dtype)));
    return true;
}

bxi_graph *bxi_pass_fold_norms(const bxi_graph *graph) {
    bool *invariant = bxi_find_invariants(graph);
    return invariant ? bxi_rewrite_graph(graph, fold, invariant) : NULL;
}
