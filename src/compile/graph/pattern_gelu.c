/*
 * Gelu is x/2 + gate x/2, where the gate is an erf or a tanh of a polynomial in x. Both are multiplied out,
 * so it does not matter how the terms were grouped.
 */
#include "compile/graph/match.h"
#include "ops/rules.h"

#include <borax/activation.h>

#include <math.h>

enum {
    POWERS = 4, /* of x, from zero on */
    DEEPEST = 8,
};

#define NO_GATE SIZE_MAX
#define TANH_LINEAR (M_2_SQRTPI * M_SQRT1_2)

/* Its coefficients, by the powers of the gate and of x. */
typedef struct polynomial {
    double at[2][POWERS];
} polynomial;

typedef struct unknowns {
    const bxi_graph *graph;
    size_t x, gate;
} unknowns;

static bool is_arithmetic(const bxi_graph *graph, const bxi_node *node) {
    return bxi_has_opcode(node, BXI_ADD) || bxi_has_opcode(node, BXI_MUL) || bxi_has_opcode(node, BXI_DIV) ||
           bxi_has_opcode(node, BXI_POW) || bxi_has_kind(node, BXI_KIND_SQUARE) ||
           bxi_is_rounding(graph, node);
}

static const bxi_node *find_gate(const bxi_graph *graph, const bxi_node *node, int depth) {
    if (bxi_has_opcode(node, BXI_ERF) || bxi_has_opcode(node, BXI_TANH)) return node;
    for (int i = 0; depth < DEEPEST && is_arithmetic(graph, node) && i < node->in_count; i++) {
        const bxi_node *gate = find_gate(graph, bxi_sole_producer(graph, node->in[i]), depth + 1);
        if (gate) return gate;
    }
    return NULL;
}

/* The formula reads x at least twice, and each of its other values once. */
static size_t find_x(const bxi_graph *graph, size_t value) {
    for (const bxi_node *node; is_arithmetic(graph, node = bxi_sole_producer(graph, value));)
        value = node->in[node->in_count > 1 && bxi_match_constant(graph, node->in[0], &(double){0})];
    return value;
}

/* False if the product has powers too high. */
static bool multiply(polynomial *a, polynomial b) {
    polynomial product = {0};
    for (int i = 0; i < 2 * POWERS; i++) {
        for (int k = 0; k < 2 * POWERS; k++) {
            double term = a->at[i / POWERS][i % POWERS] * b.at[k / POWERS][k % POWERS];
            int of_gate = i / POWERS + k / POWERS, of_x = i % POWERS + k % POWERS;
            if (term == 0) continue;
            if (of_gate > 1 || of_x >= POWERS) return false;
            product.at[of_gate][of_x] += term;
        }
    }
    *a = product;
    return true;
}

static bool expand(const unknowns *self, size_t value, int depth, polynomial *result) {
    const bxi_graph *graph = self->graph;
    *result = (polynomial){0};
    value = bxi_before_rounding(graph, value);
    if (value == bxi_before_rounding(graph, self->x) || value == self->gate) {
        *(value == self->gate ? &result->at[1][0] : &result->at[0][1]) = 1;
        return true;
    }
    if (bxi_match_constant(graph, value, &result->at[0][0])) return true;
    const bxi_node *node = bxi_producer_of(graph, value);
    if (depth++ == DEEPEST || !is_arithmetic(graph, node)) return false;

    size_t operand = 0;
    double number = 0;
    polynomial other;
    if (bxi_match_scaling(graph, node, &operand, &number))
        return expand(self, operand, depth, result) && multiply(result, (polynomial){.at[0][0] = number});
    if (bxi_match_power(graph, node, &operand, &number)) {
        if ((number != 2 && number != 3) || !expand(self, operand, depth, &other)) return false;
        *result = other;
        return multiply(result, other) && (number == 2 || multiply(result, other));
    }
    bool adds = bxi_has_opcode(node, BXI_ADD);
    if ((!adds && !bxi_has_opcode(node, BXI_MUL)) || !expand(self, node->in[0], depth, result) ||
        !expand(self, node->in[1], depth, &other))
        return false;
    if (!adds) return multiply(result, other);
    for (int i = 0; i < 2 * POWERS; i++)
        result->at[i / POWERS][i % POWERS] += other.at[i / POWERS][i % POWERS];
    return true;
}

/* A coefficient may be the product of two constants, each rounded to the result's dtype. */
static bool expands_to(const unknowns *self, size_t value, polynomial wanted, bx_dtype dtype) {
    polynomial found;
    if (!expand(self, value, 0, &found)) return false;
    double tolerance = ldexp(2, -bxi_dtype_row_of(dtype)->digits);
    for (int i = 0; i < 2 * POWERS; i++) {
        double coefficient = wanted.at[i / POWERS][i % POWERS];
        if (!(fabs(found.at[i / POWERS][i % POWERS] - coefficient) <= tolerance * coefficient)) return false;
    }
    return true;
}

bool bxi_recognise_gelu(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    static const polynomial halves = {.at = {{[1] = 0.5}, {[1] = 0.5}}};
    static const polynomial of_erf = {.at[0][1] = M_SQRT1_2};
    static const polynomial of_tanh = {.at[0] = {[1] = TANH_LINEAR, [3] = TANH_LINEAR * 0.044715}};
    const bxi_graph *graph = rewrite->replay.graph;
    const bxi_node *gate =
        is_arithmetic(graph, node) && !bxi_is_rounding(graph, node) ? find_gate(graph, node, 0) : NULL;
    if (!gate) return false;
    bool is_exact = bxi_has_opcode(gate, BXI_ERF);
    bx_dtype dtype = bxi_array_of_value(graph, node->first_out)->dtype;
    unknowns inside = {.graph = graph, .x = find_x(graph, gate->in[0]), .gate = NO_GATE}, outside = inside;
    outside.gate = gate->first_out;
    if (!expands_to(&inside, gate->in[0], is_exact ? of_erf : of_tanh, dtype) ||
        !expands_to(&outside, node->first_out, halves, dtype))
        return false;
    call->out[0] = (is_exact ? bx_gelu : bx_gelu_tanh)(bxi_as_dtype(bxi_rewritten(rewrite, inside.x), dtype));
    return true;
}
