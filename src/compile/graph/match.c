#include "compile/graph/match.h"

size_t bxi_behind(const bxi_graph *graph, size_t value, bxi_op_kind kind) {
    while (bxi_has_kind(bxi_producer_of(graph, value), kind)) value = bxi_producer_of(graph, value)->in[0];
    return value;
}

bool bxi_is_rounding(const bxi_graph *graph, const bxi_node *node) {
    return bxi_has_opcode(node, BXI_CAST) && bxi_is_float(bxi_array_of_value(graph, node->in[0])->dtype) &&
           bxi_is_float(bxi_array_of_value(graph, node->first_out)->dtype);
}

size_t bxi_before_rounding(const bxi_graph *graph, size_t value) {
    while (bxi_is_rounding(graph, bxi_producer_of(graph, value)))
        value = bxi_producer_of(graph, value)->in[0];
    return value;
}

static size_t behind_views(const bxi_graph *graph, size_t value) {
    return bxi_behind(graph, bxi_behind(graph, value, BXI_KIND_BROADCAST), BXI_KIND_RESHAPE);
}

bool bxi_match_constant(const bxi_graph *graph, size_t value, double *number) {
    size_t origin = behind_views(graph, value);
    if (bxi_has_opcode(bxi_producer_of(graph, origin), BXI_CAST))
        origin = behind_views(graph, bxi_producer_of(graph, origin)->in[0]);
    const bxi_value *captured = graph->values[origin].captured;
    if (!captured || captured->kind != BXI_VALUE_CONSTANT) return false;
    bx_dtype dtype = bxi_array_of_value(graph, value)->dtype;
    *number =
        (dtype == captured->array.dtype ? captured->number : bxi_round_number(captured->number, dtype)).real;
    return true;
}

bool bxi_match_scaling(const bxi_graph *graph, const bxi_node *node, size_t *scaled, double *factor) {
    bool divides = bxi_has_opcode(node, BXI_DIV);
    if (!divides && !bxi_has_opcode(node, BXI_MUL)) return false;
    for (int side = 0; side < (divides ? 1 : 2); side++) {
        if (!bxi_match_constant(graph, node->in[1 - side], factor)) continue;
        *scaled = node->in[side];
        if (divides) *factor = 1 / *factor;
        return true;
    }
    return false;
}

bool bxi_match_power(const bxi_graph *graph, const bxi_node *node, size_t *base, double *exponent) {
    if (!node || !node->op || !node->in_count) return false;
    double numerator = 0;
    *base = node->in[0];
    if (node->op->kind == BXI_KIND_SQUARE || (node->op->opcode == BXI_MUL && node->in[0] == node->in[1])) {
        *exponent = 2;
    } else if (node->op->opcode == BXI_SQRT || node->op->opcode == BXI_RSQRT) {
        *exponent = node->op->opcode == BXI_SQRT ? 0.5 : -0.5;
    } else if (node->op->kind == BXI_KIND_RECIPROCAL) {
        *exponent = -1;
    } else if (node->op->opcode == BXI_DIV) {
        *base = node->in[1];
        *exponent = -1;
        return bxi_match_constant(graph, node->in[0], &numerator) && numerator == 1;
    } else {
        return node->op->opcode == BXI_POW && bxi_match_constant(graph, node->in[1], exponent);
    }
    return true;
}
