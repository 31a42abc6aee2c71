/* An imported model: its graphs with every name resolved, as the importer leaves them for the interpreter. */
#ifndef BORAX_ONNX_MODEL_H
#define BORAX_ONNX_MODEL_H

#include "onnx/proto.h"

#include <borax/onnx.h>

#define BXI_ONNX_NEWEST_OPSET 29

/* Values are numbered across all of a model's graphs. Zero stands for an input or output that is left out. */
typedef size_t bxi_onnx_id;

typedef struct bxi_onnx_graph bxi_onnx_graph;

typedef struct bxi_onnx_node {
    const struct bxi_onnx_operator *row;
    const Onnx__NodeProto *proto;
    const char *name; /* its own, or its first output's */
    size_t input_count, output_count;
    bxi_onnx_id *inputs, *outputs;
    bxi_onnx_id tensor;             /* the value of its tensor attribute */
    bxi_onnx_id generator;          /* the value that it draws from, if it is random */
    bxi_onnx_graph *graphs;         /* one per attribute, filled for those with a graph; or a call's body */
    bxi_onnx_id first_dying;        /* the values that nothing reads after it, linked by next_dying */
    struct bxi_onnx_node *previous; /* in the order of import, across graphs */
} bxi_onnx_node;

struct bxi_onnx_graph {
    size_t node_count, input_count, output_count;
    bxi_onnx_node *nodes;
    bxi_onnx_id *inputs, *outputs;
};

typedef struct bxi_onnx_definition {
    const char *name;
    /* An initialiser or a Constant ends up with one of these two. */
    bx_tensor *constant; /* on the CPU, and owned */
    bx_tensor *variable; /* the module's */
    bx_tensor *common;   /* owned: the one number in a list of zero points, which stands for the list */
    Onnx__TensorProto *message; /* that it was read from, if any */
    bx_dtype dtype;             /* that it has in the file */
    bool is_initialiser, is_parameter;
    bool is_generator;
    uint64_t seed;
    bool is_huge;               /* a small variable, all finite, that f16 cannot hold */
    bool varies;                /* it depends on the elements of a graph's input */
    int depth;                  /* of the graph that defines it */
    bxi_onnx_node *last_reader; /* in that graph; NULL if it is not a node's to free */
    bxi_onnx_id next_dying;
} bxi_onnx_definition;

typedef struct bxi_onnx_model {
    Onnx__ModelProto *proto; /* nodes read their attributes from it */
    void **messages;         /* parts of it that had to be parsed apart */
    size_t message_count, message_capacity;
    int64_t opset;
    bxi_onnx_graph graph;
    bxi_onnx_node *last_node;
    bxi_onnx_definition *values;
    size_t value_count, value_capacity;
    bx_onnx_port *inputs, *outputs;
    const char **input_names;
    bx_onnx_scores *scores; /* of each value */
    bx_device device;       /* where it runs if it has neither variables nor inputs */
    void **blocks;          /* everything from bxi_onnx_allocate */
    size_t block_count, block_capacity;
} bxi_onnx_model;

/* Zeroed memory that goes with the model. NULL on failure. */
void *bxi_onnx_allocate(bxi_onnx_model *model, size_t count, size_t size);

/* Fills a zeroed model from the input. Clear the model whether or not this succeeds. */
bx_status bxi_onnx_import(bxi_onnx_model *model, bxi_input *input, int64_t new_classes);
void bxi_onnx_clear(bxi_onnx_model *model);

/* Fills `scores`, once the model is imported. */
bx_status bxi_onnx_find_scores(bxi_onnx_model *model);

/* What bx_onnx_opts' `classes` asks for, before the import. */
bx_status bxi_onnx_replace_head(Onnx__ModelProto *model, int64_t classes);

/* Gives the module those of the model's constants that should be its parameters and buffers. */
bx_status bxi_onnx_register_variables(bxi_onnx_model *model, bx_module *module);

/* The module's forward function. */
void bxi_onnx_forward(bx_module *module, bx_list inputs, bx_tensor **outputs, size_t count);

#endif
