/* Reading a graph backwards from a value, for the passes that look for a pattern. */
#ifndef BORAX_COMPILE_GRAPH_MATCH_H
#define BORAX_COMPILE_GRAPH_MATCH_H

#include "compile/graph/rewrite.h"

/* These two take NULL. */

static inline bool bxi_has_opcode(const bxi_node *node, bxi_opcode opcode) {
    return node && node->op && node->op->opcode == opcode;
}

static inline bool bxi_has_kind(const bxi_node *node, bxi_op_kind kind) {
    return node && node->op && node->op->kind == kind;
}

static inline const bxi_array *bxi_array_of_value(const bxi_graph *graph, size_t value) {
    return &graph->values[value].array;
}

/* The value that a chain of ops of that kind starts from. */
size_t bxi_behind(const bxi_graph *graph, size_t value, bxi_op_kind kind);

/* Whether an op casts from one float dtype to another. It takes NULL. */
bool bxi_is_rounding(const bxi_graph *graph, const bxi_node *node);

/* The value that a chain of such casts starts from. */
size_t bxi_before_rounding(const bxi_graph *graph, size_t value);

/* Whether all of a value's elements are one C number. */
bool bxi_match_constant(const bxi_graph *graph, size_t value, double *number);

/* Whether an op multiplies or divides one value by a constant. It takes NULL. */
bool bxi_match_scaling(const bxi_graph *graph, const bxi_node *node, size_t *scaled, double *factor);

/* Whether an op raises one value to a constant power, as a square, a root and a reciprocal do too. */
bool bxi_match_power(const bxi_graph *graph, const bxi_node *node, size_t *base, double *exponent);

/* The visitors of the pass `patterns`. Each looks at the op in which its pattern ends. */
bool bxi_recognise_attention(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call);
bool bxi_recognise_bias(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call);
bool bxi_recognise_gelu(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call);
bool bxi_recognise_norm(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call);

#endif
