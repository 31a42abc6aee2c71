/* On a GPU, a small product with a vector is more launch than work, so it becomes a loop, which can fuse with
 * its neighbours. */
#include "compile/graph/rewrite.h"
#include "core/backend.h"
#include "ops/matmul.h"
#include "ops/rules.h"

enum {
    MOST_TERMS = 1 << 16
};

/* Takes [..., M, K, 1] and [..., 1, K, N]. */
static void sum_of_products(const bxi_call *call) {
    bx_tensor *sums = bxi_sum_over(bx_mul(call->in[0], call->in[1]), 1U << (bx_rank(call->in[0]) - 2));
    call->out[0] = call->in_count > 2 ? bx_add(sums, call->in[2]) : sums;
}

static bool make_loop(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    (void)rewrite, (void)node;
    if (call->op != &bxi_op_matmul) return false;
    bx_tensor *a = call->in[0], *b = call->in[1];
    int64_t larger = bx_numel(a) > bx_numel(b) ? bx_numel(a) : bx_numel(b);
    if (!bxi_backend_of(a->array->device)->traits.has_costly_launches ||
        (bx_dim(a, -2) != 1 && bx_dim(b, -1) != 1) || larger > MOST_TERMS || bx_rank(a) == BX_MAX_RANK)
        return false;
    bx_tensor *in[] = {bx_unsqueeze(a, -1), bx_unsqueeze(b, -3), call->in_count > 2 ? call->in[2] : NULL};
    call->out[0] =
        bx_squeeze(bxi_fuse_one(sum_of_products, NULL, 0, (bx_list){(size_t)call->in_count, in}), -2);
    return true;
}

bxi_graph *bxi_pass_thin_products(const bxi_graph *graph) {
    return bxi_rewrite_graph(graph, make_loop, NULL);
}
