/*
 * Passes over ops. Each replays a graph while a new one is recorded, and where it knows better, calls other
 * ops instead. Shapes and layouts downstream then follow by themselves.
 */
#ifndef BORAX_COMPILE_GRAPH_REWRITE_H
#define BORAX_COMPILE_GRAPH_REWRITE_H

#include "transform/graph.h"

typedef struct bxi_rewrite bxi_rewrite;

/* May set call->out and return true; otherwise the op is kept. `node` belongs to the old graph. */
typedef bool (*bxi_visitor)(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call);

struct bxi_rewrite {
    bxi_replay replay;
    bxi_visitor visit;
    void *state;
};

/* These give a new graph, or NULL. It has no record of flags. */
bxi_graph *bxi_record_replay(bxi_replay *replay);
bxi_graph *bxi_rewrite_graph(const bxi_graph *graph, bxi_visitor visit, void *state);

/* The new tensor for one of the old graph's values. */
static inline bx_tensor *bxi_rewritten(const bxi_rewrite *rewrite, size_t value) {
    return rewrite->replay.tensors[value];
}

/* The op that makes a value, if nothing else uses that value. Otherwise NULL. */
const bxi_node *bxi_sole_producer(const bxi_graph *graph, size_t value);

/*
 * By value: whether it depends on nothing but captures and variables that the graph does not assign. The
 * innermost scope frees it. NULL on failure.
 */
bool *bxi_find_invariants(const bxi_graph *graph);

/* A level that does the work of bxi_pass_expand, for a later pass that calls a composed op. */
extern const bxi_level_kind bxi_expansion;

/* The passes, one to a file. */
bxi_graph *bxi_pass_share(const bxi_graph *graph);
bxi_graph *bxi_pass_expand(const bxi_graph *graph);
bxi_graph *bxi_pass_patterns(const bxi_graph *graph);
bxi_graph *bxi_pass_fold_norms(const bxi_graph *graph);
bxi_graph *bxi_pass_quantised_products(const bxi_graph *graph);
bxi_graph *bxi_pass_thin_products(const bxi_graph *graph);
bxi_graph *bxi_pass_join_products(const bxi_graph *graph);
bxi_graph *bxi_pass_layout(const bxi_graph *graph);
bxi_graph *bxi_pass_scatters(const bxi_graph *graph);
bxi_graph *bxi_pass_dead_code(const bxi_graph *graph);

#endif
