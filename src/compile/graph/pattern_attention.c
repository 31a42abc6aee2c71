/*
 * Attention is a matmul whose left factor is the softmax of another. Between the two may lie scales, biases,
 * masks, casts, and reshapes of the batch.
 */
#include "compile/graph/match.h"
#include "ops/attention.h"
#include "ops/matmul.h"

#include <borax/attention.h>

#include <math.h>

enum {
    MOST_TERMS = 4,
    FEWEST_QUERIES = 16, /* with fewer, the fused kernels' tiles are mostly empty */
};

/* A score that is added to this, or to anything lower, leaves no trace. */
#define SWALLOWS_SCORES (-1e30)

/* Something that is added to the scores, or a condition under which a filler replaces them. */
typedef struct term {
    size_t value;
    bx_shape scores; /* as it meets them */
    double scale;    /* that it is multiplied by afterwards */
    bool is_condition, hides_where_true;
    double filler;
} term;

typedef struct spelling {
    const bxi_node *product; /* of queries and keys */
    bx_shape scores;         /* the view of them that has most axes */
    double scale;
    bool gives_nan; /* to a query that sees no key */
    int term_count;
    term terms[MOST_TERMS]; /* the last to be applied comes first */
} spelling;

/* ---- Reading ---- */

static bx_shape with_matrix(bx_shape shape, int64_t rows, int64_t columns) {
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

/* Whether an op only rounds its input's matrices, or numbers them otherwise. */
static bool keeps_matrices(const bxi_graph *graph, const bxi_node *node) {
    if (!bxi_has_kind(node, BXI_KIND_RESHAPE) && !bxi_has_kind(node, BXI_KIND_BROADCAST))
        return bxi_is_rounding(graph, node);
    const bxi_array *from = bxi_array_of_value(graph, node->in[0]),
                    *to = bxi_array_of_value(graph, node->first_out);
    return from->shape.rank >= 2 && bxi_array_numel(from) == bxi_array_numel(to) &&
           !memcmp(&from->shape.dims[from->shape.rank - 2], &to->shape.dims[to->shape.rank - 2],
                   2 * sizeof(int64_t));
}

/* Reads a `where` that keeps operand `1 + side`, and otherwise gives a constant that hides a score. */
static bool read_condition(const bxi_graph *graph, const bxi_node *node, int side, term *found) {
    double filler = 0;
    if (!bxi_has_opcode(node, BXI_WHERE) || !bxi_match_constant(graph, node->in[2 - side], &filler) ||
        !(filler <= SWALLOWS_SCORES))
        return false;
    found->value = node->in[0];
    found->is_condition = true;
    found->hides_where_true = side == 1;
    found->filler = filler;
    return true;
}

/* Exporters turn a mask into zeros and -infinities to add. The kernels read the mask itself faster. */
static void read_addend(const bxi_graph *graph, size_t value, term *found) {
    const bxi_node *choice = bxi_producer_of(graph, bxi_behind(graph, value, BXI_KIND_BROADCAST));
    found->value = value;
    for (int side = 0; side < 2; side++) {
        term mask = *found;
        double kept = 1;
        if (read_condition(graph, choice, side, &mask) && isinf(mask.filler) &&
            bxi_match_constant(graph, choice->in[1 + side], &kept) && kept == 0)
            *found = mask;
    }
}

static bool read_logits(const bxi_graph *graph, size_t value, spelling *self) {
    for (const bxi_node *node; (node = bxi_sole_producer(graph, value));) {
        const bx_shape *shape = &bxi_array_of_value(graph, value)->shape;
        double factor = 0;
        if (shape->rank > self->scores.rank) self->scores = *shape;
        if (node->op == &bxi_op_matmul) {
            self->product = node;
            return node->in_count == 2;
        }
        if (keeps_matrices(graph, node)) {
            value = node->in[0];
            continue;
        }
        if (bxi_match_scaling(graph, node, &value, &factor)) {
            if (!(factor > 0)) return false;
            self->scale *= factor;
            continue;
        }
        for (int side = 0; side < 2 && self->term_count < MOST_TERMS; side++) {
            spelling longer = *self;
            term *found = &longer.terms[longer.term_count++];
            *found = (term){.scores = *shape, .scale = self->scale};
            bool adds = bxi_has_opcode(node, BXI_ADD);
            if (adds) read_addend(graph, node->in[1 - side], found);
            if ((adds || read_condition(graph, node, side, found)) &&
                read_logits(graph, node->in[adds ? side : 1 + side], &longer)) {
                *self = longer;
                return true;
            }
        }
        return false;
    }
    return false;
}

/* PyTorch's exporter turns the NaN of a query that sees no key into zeros. This gives the op before that. */
static const bxi_node *behind_nan_guard(const bxi_graph *graph, const bxi_node *node) {
    if (!bxi_has_opcode(node, BXI_WHERE)) return NULL;
    const bxi_node *test = bxi_sole_producer(graph, node->in[0]);
    double filler = 1;
    bool guards = bxi_has_kind(test, BXI_KIND_IS_NAN) && test->in[0] == node->in[2] &&
                  graph->values[node->in[2]].uses == 2 && bxi_match_constant(graph, node->in[1], &filler) &&
                  filler == 0;
    return guards ? bxi_producer_of(graph, node->in[2]) : NULL;
}

static bool read_weights(const bxi_graph *graph, size_t value, spelling *self) {
    const bxi_node *node = bxi_sole_producer(graph, value);
    bool is_guarded = false;
    while (keeps_matrices(graph, node) || behind_nan_guard(graph, node)) {
        is_guarded |= !keeps_matrices(graph, node);
        node = keeps_matrices(graph, node) ? bxi_sole_producer(graph, node->in[0])
                                           : behind_nan_guard(graph, node);
    }
    bool is_strict = bxi_has_kind(node, BXI_KIND_STRICT_SOFTMAX);
    if (!is_strict && !bxi_has_kind(node, BXI_KIND_SOFTMAX)) return false;
    *self = (spelling){.scores = bxi_array_of_value(graph, node->first_out)->shape,
                       .scale = 1,
                       .gives_nan = is_strict && !is_guarded};
    return *(const bxi_axis_mask *)node->attrs == 1U << (self->scores.rank - 1) &&
           read_logits(graph, node->in[0], self);
}

/* ---- Writing ---- */

static size_t before_scaling(const bxi_graph *graph, size_t value, double *scale) {
    size_t scaled = 0;
    double factor = 0;
    if (!bxi_match_scaling(graph, bxi_sole_producer(graph, value), &scaled, &factor) || !(factor > 0))
        return value;
    *scale *= factor;
    return scaled;
}

/* A factor without its constant scale, which joins `scale`. Keys are often scaled before they are transposed.
 */
static bx_tensor *unscaled(const bxi_rewrite *rewrite, size_t value, double *scale) {
    const bxi_graph *graph = rewrite->replay.graph;
    value = before_scaling(graph, value, scale);
    const bxi_node *node = bxi_sole_producer(graph, value);
    if (!bxi_has_kind(node, BXI_KIND_PERMUTE)) return bxi_rewritten(rewrite, value);
    return bxi_apply(node->op, node->attrs,
                     BX_LIST(bxi_rewritten(rewrite, before_scaling(graph, node->in[0], scale))));
}

static bx_tensor *in_batch_of(bx_tensor *x, bx_shape scores) {
    return bx_reshape(x, with_matrix(scores, bx_dim(x, -2), bx_dim(x, -1)));
}

/* With the scores' axes, but size 1 along those that it repeats. */
static bx_tensor *tensor_of(const bxi_rewrite *rewrite, const term *given, bx_shape scores) {
    bx_tensor *x = bx_reshape(bx_broadcast(bxi_rewritten(rewrite, given->value), given->scores), scores);
    for (int axis = 0; axis < scores.rank && !bxi_failed(); axis++)
        if (!x->array->strides[axis]) x = bx_slice(x, axis, 0, 1, 1);
    return given->hides_where_true ? bx_logical_not(x) : x;
}

static bx_tensor *bias_of(const bxi_rewrite *rewrite, const spelling *self, bx_dtype dtype) {
    bx_tensor *bias = NULL;
    for (int i = self->term_count; i-- > 0;) {
        const term *next = &self->terms[i];
        bx_tensor *x = tensor_of(rewrite, next, self->scores);
        if (next->is_condition) {
            bx_tensor *zero =
                bx_zeros(bx_shape_of(x), BX_OPTS(tensor, .dtype = dtype, .device = bx_device_of(x)));
            bias = bx_where(x, bias ? bxi_widen(bias) : zero, bx_scalar(next->scale * next->filler));
            continue;
        }
        if (next->scale != 1) x = bx_mul_scalar(bxi_widen(x), next->scale);
        bias = bias ? bx_add(bxi_widen(bias), x) : x;
    }
    if (!bias || !self->gives_nan || bxi_failed()) return bias;
    bx_tensor *sees_nothing =
        bx_equal(bxi_max_over(bias, 1U << (self->scores.rank - 1)), bx_scalar(-INFINITY));
    return bx_where(sees_nothing, bx_scalar(NAN), bias);
}

/* Attention without a kernel would widen half-precision factors, and so be slower than it is spelt out. */
static bool pays(const bxi_rewrite *rewrite, const spelling *self, bx_tensor *value) {
    bx_tensor *query = bxi_rewritten(rewrite, self->product->in[0]);
    if (bx_dtype_of(query) != bx_dtype_of(value) || bx_numel(query) == 0 || bx_numel(value) == 0)
        return false;
    if (!bxi_is_half(bx_dtype_of(value))) return true;
    bx_tensor *key = bx_transpose(bxi_rewritten(rewrite, self->product->in[1]), -2, -1);
    return bx_dim(query, -2) >= FEWEST_QUERIES && !bxi_failed() &&
           bxi_has_attention_kernel(query, key, value);
}

bool bxi_recognise_attention(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const bxi_graph *graph = rewrite->replay.graph;
    spelling self;
    if (node->op != &bxi_op_matmul || node->in_count != 2 || !read_weights(graph, node->in[0], &self) ||
        self.product->tf32 != node->tf32 || !pays(rewrite, &self, call->in[1]))
        return false;
    bx_tensor *query = unscaled(rewrite, self.product->in[0], &self.scale);
    bx_tensor *key = bx_transpose(unscaled(rewrite, self.product->in[1], &self.scale), -2, -1);
    if (!isnormal((float)self.scale)) return false;

    bx_attention_opts options = {sizeof options, .scale = BX_SOME(self.scale)};
    if (self.term_count == 1 && self.terms[0].is_condition && isinf(self.terms[0].filler) && !self.gives_nan)
        options.mask = tensor_of(rewrite, &self.terms[0], self.scores);
    else
        options.bias = bias_of(rewrite, &self, bxi_compute_dtype(bx_dtype_of(query)));
    bxi_level level;
    bxi_level_push(&level, &bxi_expansion);
    bx_tensor *result = bx_attention(in_batch_of(query, self.scores), in_batch_of(key, self.scores),
                                     in_batch_of(call->in[1], self.scores), &options);
    bxi_level_remove(&level);
    call->out[0] = bx_reshape(result, bxi_array_of_value(graph, node->first_out)->shape);
    return true;
}
