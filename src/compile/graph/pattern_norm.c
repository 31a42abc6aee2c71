/*
 * Layer norm and RMS norm are d / sqrt(mean(d^2) + epsilon), where d is x or x less its mean. A weight and a
 * bias after that fuse with it as any loops do.
 */
#include "compile/graph/match.h"
#include "ops/norm_primitives.h"
#include "ops/rules.h"

/* The value whose elements another repeats or rounds. */
static size_t origin_of(const bxi_graph *graph, size_t value) {
    for (size_t previous = BXI_NO_NODE; value != previous;) {
        previous = value;
        value = bxi_before_rounding(graph, bxi_behind(graph, value, BXI_KIND_BROADCAST));
    }
    return value;
}

static const bxi_node *source_of(const bxi_graph *graph, size_t value) {
    return bxi_producer_of(graph, origin_of(graph, value));
}

/* The sum that a value, raised to `exponent`, is the inverse root of. */
static const bxi_node *radicand_of(const bxi_graph *graph, size_t value, double exponent) {
    const bxi_node *node = source_of(graph, value);
    double step = 0;
    for (; bxi_match_power(graph, node, &value, &step); node = source_of(graph, value)) {
        if (step != -1 && step != 0.5 && step != -0.5) return NULL;
        exponent *= step;
    }
    return exponent == -0.5 && bxi_has_opcode(node, BXI_ADD) ? node : NULL;
}

/* The mean that `value` holds, if that is one of `x` raised to `power`. */
static const bxi_node *mean_of(const bxi_graph *graph, size_t value, size_t x, double power) {
    const bxi_node *mean = source_of(graph, value);
    if (!bxi_has_kind(mean, BXI_KIND_MEAN)) return NULL;
    size_t terms = bxi_before_rounding(graph, mean->in[0]);
    double exponent = 1;
    if (power != 1 && !bxi_match_power(graph, bxi_producer_of(graph, terms), &terms, &exponent)) return NULL;
    return exponent == power && bxi_before_rounding(graph, terms) == bxi_before_rounding(graph, x) ? mean
                                                                                                   : NULL;
}

static bxi_axis_mask axes_of(const bxi_node *mean) {
    return *(const bxi_axis_mask *)mean->attrs;
}

static bx_tensor *normalised(const bxi_rewrite *rewrite, size_t offsets, bxi_axis_mask axes, double epsilon,
                             bx_dtype dtype) {
    const bxi_graph *graph = rewrite->replay.graph;
    const bxi_node *difference = bxi_producer_of(graph, bxi_before_rounding(graph, offsets));
    const bxi_node *mean =
        bxi_has_opcode(difference, BXI_SUB) ? mean_of(graph, difference->in[1], difference->in[0], 1) : NULL;
    bool centres = mean && axes_of(mean) == axes;
    bx_tensor *x = bxi_rewritten(rewrite, centres ? difference->in[0] : offsets);
    x = bxi_as_dtype(x, bxi_promote_dtypes(bx_dtype_of(x), dtype));
    return bxi_as_dtype(bxi_normalise(x, NULL, NULL, axes, epsilon, centres).y, dtype);
}

bool bxi_recognise_norm(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const bxi_graph *graph = rewrite->replay.graph;
    bool divides = bxi_has_opcode(node, BXI_DIV);
    for (int side = 0; side < (divides ? 1 : bxi_has_opcode(node, BXI_MUL) ? 2 : 0); side++) {
        const bxi_node *sum = radicand_of(graph, node->in[1 - side], divides ? -1 : 1);
        for (int term = 0; sum && term < 2; term++) {
            const bxi_node *variance = mean_of(graph, sum->in[term], node->in[side], 2);
            double epsilon = 0;
            if (!variance || !axes_of(variance) || !bxi_match_constant(graph, sum->in[1 - term], &epsilon))
                continue;
            call->out[0] =
                normalised(rewrite, node->in[side], axes_of(variance), epsilon, bx_dtype_of(call->in[side]));
            return true;
        }
    }
    return false;
}
