/* What the files of the importer share while they turn a parsed model into a bxi_onnx_model. */
#ifndef BORAX_ONNX_IMPORTER_H
#define BORAX_ONNX_IMPORTER_H

#include "base/map.h"
#include "base/text.h"
#include "onnx/operator.h"

/* Operators search a node's attributes by name, some once per input. */
#define BXI_ONNX_MOST_ATTRIBUTES 64

/* One of the model's own functions. */
typedef struct bxi_onnx_function {
    const Onnx__FunctionProto *proto;
    Onnx__AttributeProto **defaults;
    size_t default_count;
    size_t size; /* in the file */
} bxi_onnx_function;

typedef struct bxi_importer {
    bxi_onnx_model *model;
    const bxi_input *input;
    bxi_text lacking;
    bxi_map already_lacking;
    bxi_map stored_tensors; /* from a message's address to its value */
    bxi_onnx_function *functions;
    bxi_map functions_by_name;
    size_t expansion; /* what calls of functions have added so far */
} bxi_importer;

/* A graph, or the body of one call, that is being imported. A graph also sees the names of those around it.
 */
typedef struct bxi_name_table {
    struct bxi_name_table *outer;
    int depth;
    bool is_function;
    /* The innermost call around it, if there is one. */
    const bxi_onnx_function *function;
    const Onnx__NodeProto *caller;
    bxi_map ids;         /* by a hash of the name */
    bxi_onnx_node *node; /* the one being imported */
} bxi_name_table;

#define BXI_ALLOCATE(self, pointer, count)                                                                   \
    (((pointer) = bxi_onnx_allocate((self)->model, (count), sizeof *(pointer))) ? BX_OK : BX_ERROR_MEMORY)

/* ---- import.c ---- */

/* Notes something that Borax does not support. The import goes on, to find the rest. */
bx_status bxi_onnx_lack(bxi_importer *self, const char *format, ...) BXI_PRINTF(2);
bx_status bxi_onnx_check_type(bxi_importer *self, int64_t type);

/* A value with no name, another name for a value, and a new value with its name. */
bx_status bxi_onnx_add_value(bxi_importer *self, bxi_onnx_definition definition, bxi_onnx_id *id);
bx_status bxi_onnx_give_name(bxi_importer *self, bxi_name_table *names, const char *name, bxi_onnx_id id);
bx_status bxi_onnx_define(bxi_importer *self, bxi_name_table *names, bxi_onnx_definition definition,
                          bxi_onnx_id *id);

/* The table that has the name, or NULL. */
const bxi_name_table *bxi_onnx_find_name(const bxi_name_table *names, const char *name, bxi_onnx_id *id);

/* Finds a value, which must then outlive the node that is being imported in the value's own graph. */
bx_status bxi_onnx_use(bxi_importer *self, const bxi_name_table *names, const char *name, bxi_onnx_id *id);

bx_status bxi_onnx_import_graph(bxi_importer *self, bxi_name_table *outer, const Onnx__GraphProto *proto,
                                bxi_onnx_graph *graph);

/* ---- nodes.c ---- */

bool bxi_onnx_is_default_domain(char *domain);
bx_status bxi_onnx_store_tensor(bxi_importer *self, bxi_onnx_id id, Onnx__TensorProto *proto);

/* Appends to the graph, whose `nodes` must have room. */
bx_status bxi_onnx_import_node(bxi_importer *self, bxi_name_table *names, const Onnx__NodeProto *proto,
                               bxi_onnx_graph *graph);

/* ---- functions.c ---- */

bx_status bxi_onnx_list_functions(bxi_importer *self);

/* The function that a node calls, or NULL. */
const bxi_onnx_function *bxi_onnx_find_function(const bxi_importer *self, const Onnx__NodeProto *node);

/* Gives a node whose inputs are resolved its row and its body. */
bx_status bxi_onnx_import_call(bxi_importer *self, bxi_name_table *names, const bxi_onnx_function *function,
                               bxi_onnx_node *node);

/* Inside a call, replaces the node by a copy whose attributes hold the caller's values. */
bx_status bxi_onnx_bind_attributes(bxi_importer *self, const bxi_name_table *names,
                                   const Onnx__NodeProto **node);

/* Starts a table inside another. These two keep the limits that stop functions from multiplying without end.
 */
bx_status bxi_onnx_nest(const bxi_importer *self, bxi_name_table *outer, bxi_name_table *inner);
bx_status bxi_onnx_count_expansion(bxi_importer *self, const bxi_name_table *names, size_t count);

#endif
