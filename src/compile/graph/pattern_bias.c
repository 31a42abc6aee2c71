/* A matmul, and then the sum with a vector along its columns. */
#include "compile/graph/match.h"
#include "ops/matmul.h"
#include "ops/rules.h"

static int64_t columns_of(const bxi_graph *graph, size_t value) {
    const bx_shape *shape = &bxi_array_of_value(graph, value)->shape;
    return shape->rank ? shape->dims[shape->rank - 1] : 0;
}

/* The matmul without a bias that makes a value for one reader. Reshapes may lie between. */
static const bxi_node *product_behind(const bxi_graph *graph, size_t value) {
    const bxi_node *node = bxi_sole_producer(graph, value);
    while (bxi_has_kind(node, BXI_KIND_RESHAPE)) node = bxi_sole_producer(graph, node->in[0]);
    bool fits = node && node->op == &bxi_op_matmul && node->in_count == 2 &&
                columns_of(graph, node->first_out) == columns_of(graph, value) &&
                columns_of(graph, node->in[0]) > 0;
    return fits ? node : NULL;
}

bool bxi_recognise_bias(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const bxi_graph *graph = rewrite->replay.graph;
    for (int side = 0; side < 2 && bxi_has_opcode(node, BXI_ADD); side++) {
        const bxi_node *product = product_behind(graph, node->in[side]);
        size_t bias = bxi_behind(graph, node->in[1 - side], BXI_KIND_BROADCAST);
        int64_t columns = columns_of(graph, node->first_out);
        if (!product || columns_of(graph, bias) != columns ||
            bxi_array_numel(bxi_array_of_value(graph, bias)) != columns ||
            bxi_match_constant(graph, bias, &(double){0}))
            continue;
        bx_set_precision(product->tf32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL);
        bx_tensor *sums =
            bxi_apply(&bxi_op_matmul, NULL,
                      BX_LIST(bxi_rewritten(rewrite, product->in[0]), bxi_rewritten(rewrite, product->in[1]),
                              bx_flatten(bxi_rewritten(rewrite, bias), 0, -1)));
        call->out[0] = bx_reshape(sums, call->in[0]->array->shape);
        return true;
    }
    return false;
}
