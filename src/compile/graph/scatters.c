/*
 * Where a backend sorts a scatter's indices, this sorts each index once for all the scatters that use it. A
 * scatter whose updates are gathered, and perhaps weighted, then reads them from where they are, so that a
 * graph network's messages are never stored.
 */
#include "base/memory.h"
#include "compile/graph/match.h"
#include "ops/scatter.h"

/* Reshapes keep the order of elements, so indices are known by the value behind them and their final shape.
 */
typedef struct known_sort {
    size_t origin;
    bx_shape shape;
    int axis;
    int64_t size;
    bxi_value *targets, *order; /* counted, since a visit's tensors end with it */
} known_sort;

typedef struct known_sorts {
    known_sort *items;
    size_t count, capacity;
    const bool *invariant; /* by value */
} known_sorts;

/* Leaves out a broadcast of the indices, unless it adds axes or repeats them along their lines. */
static size_t unshared_indices(const bxi_graph *graph, size_t indices, int axis) {
    size_t narrow = bxi_behind(graph, indices, BXI_KIND_BROADCAST);
    const bx_shape *before = &graph->values[narrow].array.shape, *after = &graph->values[indices].array.shape;
    return before->rank == after->rank && before->dims[axis] == after->dims[axis] ? narrow : indices;
}

static bxi_sorted_indices sort_once(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const bxi_graph *graph = rewrite->replay.graph;
    known_sorts *known = rewrite->state;
    int axis = ((const bxi_axis_attrs *)call->attrs)->axis;
    size_t indices = unshared_indices(graph, node->in[BXI_SCATTER_INDICES], axis);
    known_sort wanted = {.origin = bxi_behind(graph, indices, BXI_KIND_RESHAPE),
                         .shape = graph->values[indices].array.shape,
                         .axis = axis,
                         .size = bx_dim(call->in[BXI_SCATTER_BASE], axis)};
    for (size_t i = 0; i < known->count; i++) {
        const known_sort *sort = &known->items[i];
        if (sort->origin == wanted.origin && sort->axis == axis && sort->size == wanted.size &&
            bxi_shape_equal(&sort->shape, &wanted.shape))
            return (bxi_sorted_indices){.targets = bxi_tensor_adopt(bxi_retain(sort->targets)),
                                        .order = bxi_tensor_adopt(bxi_retain(sort->order))};
    }
    bxi_sorted_indices sorted =
        bxi_sort_indices(call, bxi_distinct_lines(bxi_rewritten(rewrite, indices), axis));
    if (bxi_failed() || bxi_reserve(&known->items, &known->capacity, known->count + 1, sizeof wanted))
        return sorted;
    wanted.targets = bxi_retain(sorted.targets->value);
    wanted.order = bxi_retain(sorted.order->value);
    known->items[known->count++] = wanted;
    return sorted;
}

/* The gather along that axis that makes a value, or NULL. Reshapes that undo each other may lie between. */
static const bxi_node *gather_behind(const bxi_graph *graph, size_t value, int axis) {
    size_t origin = value;
    for (size_t previous = BXI_NO_NODE; origin != previous;) {
        previous = origin;
        origin = bxi_behind(graph, bxi_behind(graph, origin, BXI_KIND_BROADCAST), BXI_KIND_RESHAPE);
    }
    const bxi_node *node = bxi_producer_of(graph, origin);
    bool fits = node && node->op == &bxi_op_gather && ((const bxi_axis_attrs *)node->attrs)->axis == axis &&
                bxi_shape_equal(&graph->values[origin].array.shape, &graph->values[value].array.shape);
    return fits ? node : NULL;
}

static bxi_updates gathered(const bxi_rewrite *rewrite, const bxi_node *gather) {
    return (bxi_updates){.values = bxi_rewritten(rewrite, gather->in[0]),
                         .sources = bxi_rewritten(rewrite, gather->in[1])};
}

/* Weights that differ within a row would keep the kernel from moving several of its elements at once. */
static bool weighs_whole_rows(const bxi_array *weights, const bxi_array *indices) {
    for (int axis = 0; axis < indices->shape.rank; axis++)
        if (indices->shape.dims[axis] > 1 && !indices->strides[axis] && weights->strides[axis]) return false;
    return true;
}

static bxi_updates find_updates(const bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const bxi_graph *graph = rewrite->replay.graph;
    const bxi_axis_attrs *attrs = call->attrs;
    const bxi_array *indices = call->in[BXI_SCATTER_INDICES]->array;
    bxi_updates stored = {.values = call->in[BXI_SCATTER_UPDATES]};
    size_t updates = node->in[BXI_SCATTER_UPDATES];
    const bxi_node *gather = gather_behind(graph, updates, attrs->axis);
    if (gather) return gathered(rewrite, gather);

    const bxi_node *product = bxi_sole_producer(graph, updates);
    if (!bxi_has_opcode(product, BXI_MUL) || !bxi_is_float(stored.values->array->dtype)) return stored;
    for (int i = 0; i < 2; i++) {
        gather = gather_behind(graph, product->in[i], attrs->axis);
        bx_tensor *weights = bxi_rewritten(rewrite, product->in[1 - i]);
        if (!gather || !bxi_shape_equal(&weights->array->shape, &indices->shape) ||
            !weighs_whole_rows(weights->array, indices))
            continue;
        bxi_updates weighted = gathered(rewrite, gather);
        weighted.weights = weights;
        return weighted;
    }
    return stored;
}

static bool plan_scatter(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    if (call->op != &bxi_op_scatter_kernel || call->in_count > BXI_SCATTER_TARGETS ||
        !bxi_scatter_sorts(call))
        return false;
    const known_sorts *known = rewrite->state;
    if (!known->invariant[node->in[BXI_SCATTER_INDICES]] && bxi_scatter_spares_sort(call)) return false;
    bxi_sorted_indices sorted = sort_once(rewrite, node, call);
    call->out[0] = bxi_scatter_sorted(call, sorted, find_updates(rewrite, node, call));
    return true;
}

bxi_graph *bxi_pass_scatters(const bxi_graph *graph) {
    known_sorts known = {.invariant = bxi_find_invariants(graph)};
    if (!known.invariant) return NULL;
    bxi_graph *result = bxi_rewrite_graph(graph, plan_scatter, &known);
    for (size_t i = 0; i < known.count; i++) {
        bxi_release(known.items[i].targets);
        bxi_release(known.items[i].order);
    }
    free(known.items);
    return result;
}
