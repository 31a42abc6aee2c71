/* A function as ONNX nodes. The ops' rules build it, and src/onnx/export/ turns it into a file. */
#ifndef BORAX_OPS_ONNX_GRAPH_H
#define BORAX_OPS_ONNX_GRAPH_H

#include "core/variable.h"

#include <borax/transform.h>

typedef enum bxi_attribute_kind {
    BXI_ATTRIBUTE_INT,
    BXI_ATTRIBUTE_INTS,
    BXI_ATTRIBUTE_REAL,
    BXI_ATTRIBUTE_TEXT,
    BXI_ATTRIBUTE_DTYPE, /* a bx_dtype in ints[0] */
} bxi_attribute_kind;

/* Its strings are static. */
typedef struct bxi_export_attribute {
    const char *name;
    bxi_attribute_kind kind;
    int count;
    int64_t ints[BX_MAX_RANK];
    double real;
    const char *text;
} bxi_export_attribute;

#define BXI_INT(key, value)                                                                                  \
    ((bxi_export_attribute){.name = (key), .kind = BXI_ATTRIBUTE_INT, .ints = {(value)}})
#define BXI_REAL(key, value)                                                                                 \
    ((bxi_export_attribute){.name = (key), .kind = BXI_ATTRIBUTE_REAL, .real = (value)})
#define BXI_TEXT(key, value)                                                                                 \
    ((bxi_export_attribute){.name = (key), .kind = BXI_ATTRIBUTE_TEXT, .text = (value)})
#define BXI_DTYPE(key, value)                                                                                \
    ((bxi_export_attribute){.name = (key), .kind = BXI_ATTRIBUTE_DTYPE, .ints = {(value)}})
bxi_export_attribute bxi_ints_attribute(const char *name, const int64_t *values, int count);

/* A list, which ends at the first attribute without a name. */
#define BXI_ATTRIBUTES(...) ((const bxi_export_attribute[]){__VA_ARGS__, {0}})

typedef struct bxi_export_node bxi_export_node;

/* It has a maker, a stored tensor or numbers, or else is an input. */
typedef struct bxi_export_value {
    bx_dtype dtype;
    bx_shape shape;
    bxi_export_node *maker;
    bx_tensor *stored;    /* a weight or a table */
    bxi_number *numbers;  /* a scalar or a short vector, such as a shape. Only these can follow the batch */
    uint64_t variable_id; /* of the variable that `stored` was read from, or zero */
    const char *name;     /* the one that it would like, or NULL */
    size_t place;         /* in the graph's values, once that is pruned */

    /* What rules have noted of it. */
    struct bxi_export_value *reshaped_from; /* its maker may skip this one, and read that one's source */
    struct bxi_export_value *transposed;    /* its latest transpose */
    bool is_known_finite;
    bool is_symmetric; /* a weight from levels that have a scale for each filter, and that can be negated */
} bxi_export_value;

struct bxi_export_node {
    const char *op;   /* ONNX's name, or Borax's if it has no rule */
    const char *path; /* of the layer that ran it, or "" */
    bool has_no_rule;
    bxi_export_attribute *attributes;
    bxi_export_value **in, **out; /* an input that is left out is NULL */
    size_t attribute_count, in_count, out_count;
};

/* Starts zeroed, but for the opset. */
typedef struct bxi_export_graph {
    int opset;
    bxi_export_value **inputs, **outputs, **values;
    bxi_export_node **nodes; /* in an order that they can run in */
    size_t input_count, output_count, value_count, node_count;

    void **blocks;
    bx_tensor **tensors;
    size_t value_capacity, node_capacity, block_count, block_capacity, tensor_count, tensor_capacity;
} bxi_export_graph;

void bxi_export_clear(bxi_export_graph *graph);

/* The functions below give what the graph owns, or NULL on failure. */

void *bxi_export_allocate(bxi_export_graph *graph, size_t count, size_t size);
const char *bxi_export_copy_text(bxi_export_graph *graph, const char *text);
bx_tensor *bxi_export_hold(bxi_export_graph *graph, bxi_value *value);

/* ONNX had no convolution in bf16 before opset 22, and few runtimes have one now, so it is written as f32. */
static inline bx_dtype bxi_export_dtype(bx_dtype dtype) {
    return dtype == BX_BF16 ? BX_F32 : dtype;
}

bxi_export_value *bxi_export_add_value(bxi_export_graph *graph, bx_dtype dtype, const bx_shape *shape);
bxi_export_value *bxi_export_add_numbers(bxi_export_graph *graph, bx_dtype dtype, const bx_shape *shape,
                                         const bxi_number *numbers);

/* With room for its inputs and outputs, which the caller sets. `attributes` may be NULL. */
bxi_export_node *bxi_export_add_node(bxi_export_graph *graph, const char *op, size_t in_count,
                                     size_t out_count, const bxi_export_attribute *attributes);

static inline bool bxi_export_is_made_by(const bxi_export_value *value, const char *op) {
    return value && value->maker && strcmp(value->maker->op, op) == 0;
}

/* Drops the nodes that no output needs, and lists the values in the order of their first use. */
bx_status bxi_export_prune(bxi_export_graph *graph);

/*
 * Runs `f` on symbols like the arrays, computing nothing, and gives a pruned graph. Ops without a rule and
 * assignments are BX_ERROR_UNSUPPORTED. Clear the graph whether or not this succeeds.
 */
bx_status bxi_export_trace(bxi_export_graph *graph, bx_function f, void *context, const bxi_array *inputs,
                           size_t input_count, size_t output_count);

#endif
