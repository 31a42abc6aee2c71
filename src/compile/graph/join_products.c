/*
 * Where launches are costly, matmuls of one input with several fixed weights, such as those that make
 * queries, keys and values, become one. Its weight is theirs side by side, which `fold-constants` computes
 * ahead.
 */
#include "base/scope.h"
#include "compile/graph/match.h"
#include "core/backend.h"
#include "ops/matmul.h"
#include "ops/rules.h"

enum {
    MOST_JOINED = 8,
    MOST_STEPS = 6,
    PACK_BYTES = 16, /* each part of the result starts at a multiple, so that its readers keep their speed */
};

enum {
    INPUT,
    WEIGHT,
    BIAS
};

typedef struct family {
    int count;
    const bxi_node *members[MOST_JOINED];
} family;

/* Whether a value is a capture or a fixed variable, behind nothing but views and casts. */
static bool is_parameter(const bxi_graph *graph, size_t value) {
    for (int steps = 0; steps < MOST_STEPS; steps++) {
        const bxi_node *node = bxi_producer_of(graph, value);
        if (!node) return graph->values[value].captured != NULL;
        if (!node->op) return !graph->variables[node->variable].is_written;
        if (node->in_count != 1 || (!node->op->view && node->op->opcode != BXI_CAST)) return false;
        value = node->in[0];
    }
    return false;
}

/* The replay may not have reached it yet. */
static bx_tensor *read_parameter(const bxi_rewrite *rewrite, size_t value) {
    const bxi_graph *graph = rewrite->replay.graph;
    const bxi_node *node = bxi_producer_of(graph, value);
    if (bxi_rewritten(rewrite, value)) return bxi_rewritten(rewrite, value);
    if (!node->op) return bxi_tensor_adopt(bxi_variable_read(graph->variables[node->variable].variable));
    return bxi_apply(node->op, node->attrs, BX_LIST(read_parameter(rewrite, node->in[0])));
}

/* By value: whether a loop reads it, and so could be the epilogue of a product that stayed alone. */
static bool *find_loop_inputs(const bxi_graph *graph) {
    bool *feeds_loop = bxi_scope_alloc(graph->value_count, sizeof *feeds_loop);
    for (size_t i = graph->node_count; feeds_loop && i-- > 0;) {
        const bxi_node *node = graph->nodes[i];
        if (!node->op) continue;
        bool passes_on = node->op->kind == BXI_KIND_RESHAPE && feeds_loop[node->first_out];
        for (int k = 0; k < node->in_count; k++)
            feeds_loop[node->in[k]] |= passes_on || node->op->opcode || node->op->flags & BXI_OP_FUSED;
    }
    return feeds_loop;
}

static bool can_join(const bxi_graph *graph, const bxi_node *node) {
    if (node->op != &bxi_op_matmul) return false;
    const bxi_array *weight = bxi_array_of_value(graph, node->in[WEIGHT]);
    return bxi_backend_of(weight->device)->traits.has_costly_launches && weight->shape.rank == 2 &&
           weight->shape.dims[1] * (int64_t)bx_dtype_size(weight->dtype) % PACK_BYTES == 0 &&
           is_parameter(graph, node->in[WEIGHT]) &&
           (node->in_count <= BIAS || is_parameter(graph, node->in[BIAS]));
}

/* By the value that they multiply. */
static family **find_families(const bxi_graph *graph) {
    family **families = bxi_scope_alloc(graph->value_count, sizeof(void *));
    const bool *feeds_loop = find_loop_inputs(graph);
    for (size_t i = 0; i < graph->node_count && !bxi_failed(); i++) {
        const bxi_node *node = graph->nodes[i];
        if (!can_join(graph, node) || feeds_loop[node->first_out]) continue;
        family **found = &families[node->in[INPUT]];
        if (!*found && !(*found = bxi_scope_alloc(1, sizeof **found))) break;
        if ((*found)->count < MOST_JOINED && (!(*found)->count || (*found)->members[0]->tf32 == node->tf32))
            (*found)->members[(*found)->count++] = node;
    }
    return bxi_failed() ? NULL : families;
}

/* The first of a family computes the results of all. */
static bool join(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    if (node->op != &bxi_op_matmul) return false;
    if (call->out[0]) return true;
    const family *siblings = ((family **)rewrite->state)[node->in[INPUT]];
    if (!siblings || siblings->count < 2 || siblings->members[0] != node) return false;

    bx_tensor *weights[MOST_JOINED], *biases[MOST_JOINED];
    size_t count = (size_t)siblings->count;
    bool has_bias = false;
    for (size_t i = 0; i < count; i++) {
        const bxi_node *member = siblings->members[i];
        weights[i] = read_parameter(rewrite, member->in[WEIGHT]);
        biases[i] = member->in_count > BIAS ? read_parameter(rewrite, member->in[BIAS])
                                            : bx_zeros(BX_SHAPE(bx_dim(weights[i], 1)), BX_LIKE(weights[i]));
        has_bias |= member->in_count > BIAS;
    }
    bx_tensor *operands[] = {call->in[INPUT], bx_concat((bx_list){count, weights}, 1),
                             has_bias ? bx_concat((bx_list){count, biases}, 0) : NULL};
    bx_tensor *results = bxi_apply(&bxi_op_matmul, NULL, (bx_list){has_bias ? 3 : 2, operands});
    int64_t first = 0;
    for (size_t i = 0; i < count; first += bx_dim(weights[i++], 1))
        rewrite->replay.tensors[siblings->members[i]->first_out] =
            bx_slice(results, 1, first, first + bx_dim(weights[i], 1), 1);
    return true;
}

bxi_graph *bxi_pass_join_products(const bxi_graph *graph) {
    family **families = find_families(graph);
    return families ? bxi_rewrite_graph(graph, join, families) : NULL;
}
