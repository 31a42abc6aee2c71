/* ONNX asks for nodes in the order that they run, but tools such as ONNX Runtime's f16 converter append
 * theirs. */
#include "base/map.h"
#include "base/memory.h"
#include "onnx/proto.h"

#include <string.h>

/* The names that one graph defines. */
typedef struct scope {
    struct scope *outer;
    bxi_map makers; /* from a name to its node, or NO_NODE for an input or an initialiser */
    /* The nodes that each node reads from, itself or through its graphs. Node i's start at `starts[i]`. */
    size_t *edges, edge_count, edge_capacity, *starts;
} scope;

#define NO_NODE SIZE_MAX

static bx_status add_name(scope *self, char *name, size_t node) {
    return *bxi_onnx_name(name) ? bxi_map_put(&self->makers, bxi_name_key(name, 0), node) : BX_OK;
}

/* The reader is the node that is being visited in the graph which defines the name. */
static bx_status note_read(scope *self, char *name) {
    uint64_t key = bxi_name_key(bxi_onnx_name(name), 0);
    size_t maker = NO_NODE;
    while (self && !bxi_map_get(&self->makers, key, &maker)) self = self->outer;
    if (!self || maker == NO_NODE) return BX_OK;
    BXI_TRY(bxi_reserve(&self->edges, &self->edge_capacity, self->edge_count + 1, sizeof *self->edges));
    self->edges[self->edge_count++] = maker;
    return BX_OK;
}

static bx_status sort_graph(scope *outer, Onnx__GraphProto *graph);

static bx_status find_edges(scope *self, Onnx__NodeProto *const *nodes, size_t count) {
    self->starts = bxi_calloc(count + 1, sizeof *self->starts);
    if (!self->starts) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < nodes[i]->n_output; k++) BXI_TRY(add_name(self, nodes[i]->output[k], i));
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < nodes[i]->n_input; k++) BXI_TRY(note_read(self, nodes[i]->input[k]));
        for (size_t k = 0; k < nodes[i]->n_attribute; k++)
            if (nodes[i]->attribute[k]->g) BXI_TRY(sort_graph(self, nodes[i]->attribute[k]->g));
        self->starts[i + 1] = self->edge_count;
    }
    return BX_OK;
}

typedef struct visit {
    Onnx__NodeProto *node; /* NULL until the search reaches it */
    size_t next_edge, came_from;
} visit;

/* A depth-first search, which keeps an order that is already right. */
static bx_status reorder(const scope *self, Onnx__NodeProto **nodes, size_t count) {
    visit *visits = bxi_calloc(count, sizeof *visits);
    Onnx__NodeProto **sorted = visits ? bxi_calloc(count, sizeof(void *)) : NULL;
    for (size_t root = 0, done = 0; sorted && root < count; root++) {
        if (visits[root].node) continue;
        visits[root] = (visit){nodes[root], self->starts[root], NO_NODE};
        for (size_t at = root; at != NO_NODE;) {
            if (visits[at].next_edge == self->starts[at + 1]) {
                sorted[done++] = nodes[at];
                at = visits[at].came_from;
                continue;
            }
            size_t maker = self->edges[visits[at].next_edge++];
            if (visits[maker].node) continue;
            visits[maker] = (visit){nodes[maker], self->starts[maker], at};
            at = maker;
        }
    }
    bx_status status = sorted ? BX_OK : BX_ERROR_MEMORY;
    if (sorted && count) memcpy(nodes, sorted, count * sizeof(void *));
    free(sorted);
    free(visits);
    return status;
}

static bx_status sort_nodes(scope *self, Onnx__NodeProto **nodes, size_t count) {
    BXI_TRY(find_edges(self, nodes, count));
    return self->edge_count ? reorder(self, nodes, count) : BX_OK;
}

static bx_status finish(scope *self, bx_status status) {
    bxi_map_clear(&self->makers);
    free(self->edges);
    free(self->starts);
    return status;
}

static bx_status sort_in_scope(scope *self, Onnx__GraphProto *graph) {
    for (size_t i = 0; i < graph->n_input; i++) BXI_TRY(add_name(self, graph->input[i]->name, NO_NODE));
    for (size_t i = 0; i < graph->n_initializer; i++)
        BXI_TRY(add_name(self, graph->initializer[i]->name, NO_NODE));
    BXI_TRY(sort_nodes(self, graph->node, graph->n_node));
    for (size_t i = 0; i < graph->n_output; i++) BXI_TRY(note_read(self, graph->output[i]->name));
    return BX_OK;
}

static bx_status sort_graph(scope *outer, Onnx__GraphProto *graph) {
    scope self = {outer};
    return finish(&self, sort_in_scope(&self, graph));
}

bx_status bxi_onnx_sort_nodes(Onnx__ModelProto *model) {
    for (size_t i = 0; i < model->n_functions; i++) {
        scope self = {0};
        BXI_TRY(finish(&self, sort_nodes(&self, model->functions[i]->node, model->functions[i]->n_node)));
    }
    return sort_graph(NULL, model->graph);
}
