/* Common subexpressions: an op that repeats an earlier one takes its results. */
#include "base/map.h"
#include "compile/graph/rewrite.h"

/* Constants are made afresh for each use, so they are compared by what they hold. */
static bool is_same_operand(const bxi_value *a, const bxi_value *b) {
    if (a->kind != b->kind) return false;
    if (a->kind == BXI_VALUE_SYMBOLIC) return a->slot == b->slot;
    return a->array.storage == b->array.storage && a->array.offset == b->array.offset &&
           a->array.dtype == b->array.dtype && bx_device_equal(a->array.device, b->array.device) &&
           bxi_shape_equal(&a->array.shape, &b->array.shape) &&
           bxi_array_same_strides(&a->array, &b->array) && bxi_is_same_number(a->number, b->number);
}

static uint64_t hash_call(const bxi_call *call) {
    uint64_t hash = bxi_hash(call->attrs, call->op->attrs_size, (uintptr_t)call->op);
    for (int i = 0; i < call->in_count; i++) {
        const bxi_value *value = call->in[i]->value;
        hash = bxi_hash(&value->number, sizeof value->number,
                        hash + value->slot + (uintptr_t)value->array.storage);
    }
    return hash | 1;
}

static bool repeats(const bxi_rewrite *rewrite, const bxi_node *earlier, const bxi_call *call) {
    if (earlier->op != call->op || earlier->payload != call->payload || earlier->tf32 != call->tf32 ||
        earlier->in_count != call->in_count || earlier->out_count != call->out_count ||
        memcmp(earlier->attrs, call->attrs, call->op->attrs_size) != 0)
        return false;
    for (int i = 0; i < call->in_count; i++)
        if (!is_same_operand(bxi_rewritten(rewrite, earlier->in[i])->value, call->in[i]->value)) return false;
    return true;
}

static bool reuse_earlier(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    if (call->op->flags & BXI_OP_EFFECT || call->out_count == 0) return false;
    const bxi_graph *graph = rewrite->replay.graph;
    uint64_t hash = hash_call(call);
    size_t first_out;
    if (!bxi_map_get(rewrite->state, hash, &first_out) ||
        !repeats(rewrite, bxi_producer_of(graph, first_out), call)) {
        bxi_map_put(rewrite->state, hash, node->first_out);
        return false;
    }
    for (int i = 0; i < call->out_count; i++) call->out[i] = bxi_rewritten(rewrite, first_out + (size_t)i);
    return true;
}

bxi_graph *bxi_pass_share(const bxi_graph *graph) {
    bxi_map seen = {0};
    bxi_graph *result = bxi_rewrite_graph(graph, reuse_earlier, &seen);
    bxi_map_clear(&seen);
    return result;
}
