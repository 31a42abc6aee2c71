/* Writing small ONNX models in tests. Everything here lives until the innermost scope ends. */
#ifndef BORAX_TESTS_ONNX_GRAPHS_H
#define BORAX_TESTS_ONNX_GRAPHS_H

#include "support/tensors.h"

/* One member besides the name is set. */
typedef struct attribute {
    const char *name;
    bx_optional integer, real;
    const char *text;
} attribute;

typedef struct one_node {
    const char *type;
    int64_t opset; /* 22 by default */
    attribute attributes[4];
    size_t output_count; /* 1 by default */
} one_node;

/* A model of that node, whose inputs are the graph's. NULL leaves one out. */
bx_module *node_model(const one_node *node, bx_list inputs, bx_device device);

/* Its first output. */
bx_tensor *run_node(const one_node *node, bx_list inputs);

/* `RUN(("Clip", .opset = 6), x)` */
#define RUN(node, ...) run_node(&(one_node){NODE_MEMBERS node}, BX_LIST(__VA_ARGS__))
#define NODE_MEMBERS(...) __VA_ARGS__

/* Exact i64 values, which the helpers that take doubles cannot give or compare. */
#define I64_LIST(...) ((const int64_t[]){__VA_ARGS__}), BX_COUNT_OF(int64_t, __VA_ARGS__)
#define I64S(device, ...) upload_i64(device, I64_LIST(__VA_ARGS__))
#define I64(device, value) bx_reshape(I64S(device, value), BX_RANK0)
#define assert_i64(x, ...) check_i64(__FILE__, __LINE__, (x), I64_LIST(__VA_ARGS__))
bx_tensor *upload_i64(bx_device device, const int64_t *values, size_t count);
void check_i64(const char *file, int line, bx_tensor *x, const int64_t *values, size_t count);

#endif
