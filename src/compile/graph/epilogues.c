/* Has a convolution or a matmul add the residual and apply the activation that follow it. */
#include "compile/graph/rewrite.h"
#include "core/backend.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/rules.h"

/* A linear layer on more than two axes is a matmul and then a reshape. */
static const bxi_node *product_behind(const bxi_graph *graph, size_t value) {
    const bxi_node *node = bxi_sole_producer(graph, value);
    if (bxi_node_is(node, "reshape")) {
        node = bxi_sole_producer(graph, node->in[0]);
        return node && node->op == &bxi_op_matmul ? node : NULL;
    }
    return node && (node->op == &bxi_op_conv || node->op == &bxi_op_matmul) ? node : NULL;
}

typedef struct match {
    const bxi_node *product;
    bx_tensor *residual;
} match;

/* Of two products, the later one takes the other as its residual. */
static match match_sum(const bxi_rewrite *rewrite, const bxi_node *sum) {
    const bxi_graph *graph = rewrite->replay.graph;
    match found = {0};
    for (int i = 0; i < 2; i++) {
        const bxi_node *product = product_behind(graph, sum->in[i]);
        bx_tensor *other = bxi_rewritten(rewrite, sum->in[1 - i]);
        if (product && (!found.product || product->first_out > found.product->first_out) &&
            bxi_array_same_strides(other->array, &graph->values[sum->in[i]].array))
            found = (match){product, other};
    }
    return found;
}

static bx_tensor *apply_fused(const bxi_rewrite *rewrite, match found, bxi_activation activation) {
    const bxi_node *product = found.product;
    bx_tensor *in[4];
    size_t count = 0;
    for (; count < (size_t)product->in_count; count++) in[count] = bxi_rewritten(rewrite, product->in[count]);
    if (found.residual)
        in[count++] =
            bxi_as_shape(found.residual, &rewrite->replay.graph->values[product->first_out].array.shape);

    bxi_epilogue epilogue = {activation, found.residual != NULL};
    bx_set_precision(product->tf32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL);
    if (product->op == &bxi_op_matmul) return bxi_apply(product->op, &epilogue, (bx_list){count, in});
    bxi_conv_geometry geometry = *(const bxi_conv_geometry *)product->attrs;
    geometry.kernel.epilogue = epilogue;
    return bxi_apply(product->op, &geometry, (bx_list){count, in});
}

static bxi_activation activation_of(const bxi_graph *graph, const bxi_node *node) {
    if (bxi_node_is(node, "relu")) return BXI_ACTIVATION_RELU;
    if (bxi_node_is(node, "gelu_tanh")) return BXI_ACTIVATION_GELU_TANH;
    bxi_activation clipping = bxi_node_is(node, "relu6")       ? BXI_ACTIVATION_RELU6
                              : bxi_node_is(node, "hardswish") ? BXI_ACTIVATION_HARDSWISH
                                                               : BXI_ACTIVATION_NONE;
    return clipping && graph->values[node->in[0]].array.device.kind == BX_DEVICE_CPU ? clipping
                                                                                     : BXI_ACTIVATION_NONE;
}

static bool fuse(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const bxi_graph *graph = rewrite->replay.graph;
    if (node->in_count == 0 || bxi_backend_of(graph->values[node->in[0]].array.device)->fuses) return false;
    bxi_activation activation = activation_of(graph, node);
    const bxi_node *sum = activation ? bxi_sole_producer(graph, node->in[0]) : node;
    match found = {activation ? product_behind(graph, node->in[0]) : NULL};
    if (bxi_node_is(sum, "add")) found = match_sum(rewrite, sum);
    /* A kernel is not run on an empty input, and so would not run its epilogue. */
    if (!found.product || bx_numel(bxi_rewritten(rewrite, found.product->in[0])) == 0) return false;
    call->out[0] = bxi_as_shape(apply_fused(rewrite, found, activation), &call->in[0]->array->shape);
    return true;
}

bxi_graph *bxi_pass_epilogues(const bxi_graph *graph) {
    return bxi_rewrite_graph(graph, fuse, NULL);
}
