/*
 * Makes convolutions channels-last, which both backends run fastest. Other ops keep the layout that they are
 * given, so a network is converted once, at its entrance, and the conversions fuse with any casts there.
 */
#include "compile/graph/rewrite.h"
#include "core/backend.h"
#include "ops/conv.h"
#include "ops/rules.h"

static bx_tensor *channels_last(bx_tensor *x) {
    return bxi_array_has_layout(x->array, BX_LAYOUT_CHANNELS_LAST) ? x
                                                                   : bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST);
}

static bool convert(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    (void)rewrite, (void)node;
    const bxi_op *op = call->op;
    if (op->kernel != BXI_KERNEL_CONV && op != &bxi_op_conv_data_grad && op != &bxi_op_conv_weight_grad)
        return false;
    bxi_conv_geometry geometry = *(const bxi_conv_geometry *)call->attrs;
    geometry.layouts[BXI_CONV_INPUT] = geometry.layouts[BXI_CONV_OUTPUT] = BX_LAYOUT_CHANNELS_LAST;
    bx_tensor *in[3] = {channels_last(call->in[0]), call->in[1], call->in_count > 2 ? call->in[2] : NULL};

    bool converts_weights = !bxi_backend_of(call->in[0]->array->device)->traits.repacks_weights;
    if (converts_weights) geometry.layouts[BXI_CONV_WEIGHT] = BX_LAYOUT_CHANNELS_LAST;
    if (converts_weights || op == &bxi_op_conv_weight_grad) in[1] = channels_last(in[1]);
    bxi_reapply(call, &geometry, in, call->out);
    return true;
}

bxi_graph *bxi_pass_layout(const bxi_graph *graph) {
    return bxi_rewrite_graph(graph, convert, NULL);
}
