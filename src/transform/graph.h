/* A recording of a callback, as ops on numbered values. Checkpointing and compilation both start from one. */
#ifndef BORAX_TRANSFORM_GRAPH_H
#define BORAX_TRANSFORM_GRAPH_H

#include "core/level.h"

#include <borax/transform.h>

#define BXI_NO_NODE SIZE_MAX

typedef struct bxi_graph_value {
    bxi_array array;     /* no storage */
    size_t node;         /* that makes it; BXI_NO_NODE for an input or a capture */
    bxi_value *captured; /* a value from outside the recording */
    size_t uses;         /* by nodes and as an output */
} bxi_graph_value;

/* Without an op, it reads a variable into its one output, or writes its one input there. */
typedef struct bxi_node {
    const bxi_op *op;
    bxi_object *payload;
    const void *attrs; /* within the node's own memory */
    size_t variable;
    size_t first_out; /* outputs are numbered consecutively */
    int in_count, out_count;
    bool tf32;
    size_t in[];
} bxi_node;

typedef struct bxi_graph_variable {
    bxi_variable *variable;
    bxi_array array; /* as it was while recording */
    bool is_written;
    bool is_local; /* the callback made and freed it */
} bxi_graph_variable;

typedef struct bxi_flag_reading {
    bxi_flag *flag;
    int value, last; /* as the callback found it, and as it left it */
} bxi_flag_reading;

/* An input, a capture or a variable's value, whose gradient an output would carry. */
typedef struct bxi_graph_source {
    size_t output, value;
} bxi_graph_source;

/* Counted, and unchanged once recorded. The inputs are the first values. */
typedef struct bxi_graph {
    bxi_object object;
    size_t input_count, output_count;
    size_t *outputs;
    bxi_graph_value *values;
    bxi_node **nodes;
    bxi_graph_variable *variables;
    bxi_flag_reading *flags;
    bxi_graph_source *sources; /* in the order of the outputs */
    size_t value_count, node_count, variable_count, flag_count, source_count;
} bxi_graph;

/*
 * Runs `f` on symbols like the inputs, computing nothing. It gets variables and C numbers as they are.
 * `state` and `way_out` are as in bxi_level_kind. NULL on failure.
 */
bxi_graph *bxi_graph_record(bx_function f, void *context, bx_list inputs, size_t output_count,
                            const char *state, const char *way_out);

/* Fills in the sources. `symbols` stood for the inputs, and the recording began at that entry of the lineage.
 */
bx_status bxi_graph_find_sources(bxi_graph *graph, bx_tensor *const *symbols, bx_tensor *const *outputs,
                                 uint64_t start);

/* Gives the results of a plan, which ran without dispatch, the origins that replaying the graph would. */
void bxi_graph_note_lineage(const bxi_graph *graph, bx_list inputs, bx_tensor *const *outputs);

typedef struct bxi_replay bxi_replay;

struct bxi_replay {
    const bxi_graph *graph;
    /* Optional, by value: what stands for each capture, instead of the capture itself. */
    bx_tensor *const *captures;
    /* Optional, by variable: values that stand in for the variables, and that writes replace; or NULL. */
    bx_tensor **variables;
    /* Optional: may set call->out itself and return true. It can use the tensors of all earlier values. */
    bool (*visit)(bxi_replay *replay, const bxi_node *node, const bxi_call *call);
    bx_tensor **tensors; /* by value, while it runs */
};

/* Dispatches the recorded ops through the transforms in force, freeing each value after its last use. */
bx_status bxi_graph_replay(bxi_replay *replay, bx_list inputs, bx_tensor **outputs);

static inline const bxi_node *bxi_producer_of(const bxi_graph *graph, size_t value) {
    size_t node = graph->values[value].node;
    return node == BXI_NO_NODE ? NULL : graph->nodes[node];
}

#endif
