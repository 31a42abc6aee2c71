/* How an ONNX operator is defined: a row in its family's table, and a function written in public ops. */
#ifndef BORAX_ONNX_OPERATOR_H
#define BORAX_ONNX_OPERATOR_H

#include "core/shape.h"
#include "core/tensor.h"
#include "onnx/model.h"

#include <borax/borax.h>

#include <inttypes.h>

/* What flows along a graph's edge. */
typedef struct bxi_onnx_value {
    bx_tensor *tensor;
    bool is_known;    /* it follows from constants and shapes, and lives on the CPU, outside any transform */
    bool is_sequence; /* the tensor then lists places in the run's `elements`, and is known */
} bxi_onnx_value;

/* Whatever has been put in a sequence. The tensors are kept until the run ends. */
typedef struct bxi_onnx_elements {
    bxi_onnx_value *items;
    size_t count, capacity;
} bxi_onnx_elements;

/* One forward pass. */
typedef struct bxi_onnx_run {
    const bxi_onnx_model *model;
    bxi_onnx_value *values;
    bxi_onnx_elements *elements;
    bx_device device;
    bx_dtype file_float, own_float; /* the file's float dtype, and the one that stands for it now */
} bxi_onnx_run;

/* A call's arrays have at least this many entries, whatever the node gives. */
#define BXI_ONNX_LEAST_ROOM 12

/* One node being run. If all that it reads is known it folds: it runs on the CPU, and its results are known.
 */
typedef struct bxi_onnx_call {
    const bxi_onnx_node *node;
    const bxi_onnx_run *run;
    int64_t opset;
    bool is_folding;
    bx_device device;               /* where to make tensors */
    bx_tensor **in;                 /* NULL where one is left out */
    bx_tensor **out;                /* the function returns the first, and sets the rest */
    bool *out_known, *out_sequence; /* control flow may set these */
    size_t in_count, out_count;
} bxi_onnx_call;

#define BXI_VARIADIC (-1)
#define BXI_INPUT(index) (1U << (index))
#define BXI_INPUTS_FROM(index) (~0U << (index))

typedef struct bxi_onnx_operator {
    const char *name;
    bx_tensor *(*run)(const bxi_onnx_call *op);
    int least_inputs, most_inputs; /* most_inputs is least_inputs by default */
    /* Every attribute that it follows, separated by spaces. A model that sets another is refused. */
    const char *attributes;
    int most_outputs;         /* 1 by default */
    int since;                /* older opsets gave the name another meaning */
    uint32_t host_inputs;     /* those whose elements it reads on the host: shapes, axes, counts */
    uint32_t shape_inputs;    /* those of which it reads only the shape and the dtype */
    uint32_t fixed_inputs;    /* those that training must leave alone */
    uint32_t zero_inputs;     /* zero points, of which a list of equal ones counts as one */
    uint32_t filter_inputs;   /* convolutions' weights, which are stored channels-last */
    bool widens;              /* its steps could overflow a half type, so it takes f32 and rounds once */
    bool is_random;           /* it never folds, and draws from bxi_onnx_generator */
    uint32_t sequence_inputs; /* those that may be sequences, for which it must count as control flow */
    bool is_control_flow;     /* it never folds, and its inputs stay where they are */
    /* For a function that serves several rows. */
    bx_tensor *(*unary)(bx_tensor *x);
    bx_tensor *(*binary)(bx_tensor *a, bx_tensor *b);
    bx_tensor *(*reduce)(bx_tensor *x, const bx_reduce_opts *opts);
} bxi_onnx_operator;

/* Each family's rows, ending with one that has no name. */
extern const bxi_onnx_operator bxi_onnx_activations[], bxi_onnx_arithmetic[], bxi_onnx_attention[],
    bxi_onnx_control[], bxi_onnx_creation[], bxi_onnx_detection[], bxi_onnx_indexing[], bxi_onnx_losses[],
    bxi_onnx_norms[], bxi_onnx_products[], bxi_onnx_quantisation[], bxi_onnx_random[], bxi_onnx_recurrent[],
    bxi_onnx_reductions[], bxi_onnx_resampling[], bxi_onnx_sequences[], bxi_onnx_shapes[], bxi_onnx_signals[],
    bxi_onnx_windows[];

/* The row of a node that calls one of the model's own functions. */
extern const bxi_onnx_operator bxi_onnx_function_call;

/* NULL if there is none. */
const bxi_onnx_operator *bxi_onnx_find_operator(const char *name);

static inline bool bxi_onnx_has_input(uint32_t mask, size_t index) {
    return (mask >> (index < 31 ? index : 31)) & 1U;
}

/* The position of a word in a list of them separated by spaces, or -1. */
int bxi_onnx_find_word(const char *words, const char *word, size_t length);

/* ---- Reading a node. A failure is raised, and gives the fallback, zero or an empty list. ---- */

/* Raises an error, as an expression that an operator's function can return. */
#define bxi_onnx_refuse(status, ...) (bxi_raise((status), __VA_ARGS__), (bx_tensor *)NULL)

typedef struct bxi_ints {
    size_t count;
    const int64_t *at;
} bxi_ints;

typedef struct bxi_reals {
    size_t count;
    const double *at;
} bxi_reals;

/* NULL if the node does not set it. */
const Onnx__AttributeProto *bxi_attribute(const bxi_onnx_call *op, const char *name);

int64_t bxi_attribute_int(const bxi_onnx_call *op, const char *name, int64_t fallback);
double bxi_attribute_real(const bxi_onnx_call *op, const char *name, double fallback);
bxi_ints bxi_attribute_ints(const bxi_onnx_call *op, const char *name);
bxi_reals bxi_attribute_reals(const bxi_onnx_call *op, const char *name);
const char *bxi_attribute_text(const bxi_onnx_call *op, const char *name);

/* A count that must be given, is positive, and is small enough to multiply by another. 1 on failure. */
int64_t bxi_attribute_size(const bxi_onnx_call *op, const char *name);

/* The position of its text among the space-separated choices. The first is the default. */
int bxi_attribute_choice(const bxi_onnx_call *op, const char *name, const char *choices);

/* An element type, as the dtype that stands for it in this run. */
bx_dtype bxi_attribute_dtype(const bxi_onnx_call *op, const char *name, bx_dtype fallback);

/* The attribute "axis", resolved for a tensor of that rank. */
int bxi_attribute_axis(const bxi_onnx_call *op, int64_t fallback, int rank);

/* The elements of a tensor, which may be NULL, in memory that the node's scope frees. */
bxi_ints bxi_host_ints(bx_tensor *x);
bxi_reals bxi_host_reals(bx_tensor *x);

/* The one element of a tensor, or the fallback for NULL. */
int64_t bxi_host_int(bx_tensor *x, int64_t fallback);
double bxi_host_real(bx_tensor *x, double fallback);

/* A list that older opsets give as an attribute, and newer ones as an input. */
bxi_ints bxi_attribute_or_input(const bxi_onnx_call *op, const char *name, size_t input);

int bxi_onnx_axis(int64_t axis, int rank);
bx_axes bxi_onnx_axes(bxi_ints axes, int rank);
bx_shape bxi_onnx_shape(bxi_ints sizes);

/* ---- Small things that several families need ---- */

/* The function of a row that has only a `unary`. */
bx_tensor *bxi_onnx_unary(const bxi_onnx_call *op);

/* An attribute's number as an operand beside `x`. Beside integers it is exact, where bx_scalar gives f32. */
bx_tensor *bxi_onnx_operand(const bx_tensor *x, double number);

/* The dtype's largest finite value, for floats. */
double bxi_onnx_largest(bx_dtype dtype);

/* A random node's own. */
static inline bx_tensor *bxi_onnx_generator(const bxi_onnx_call *op) {
    return op->run->values[op->node->generator].tensor;
}

/* The product of the sizes of the axes from `first` up to but not including `stop`. */
int64_t bxi_onnx_span(const bx_tensor *x, int first, int stop);

/* The axes from `first` to the last. */
bx_axes bxi_onnx_axes_from(int first, int rank);

/* A vector as a tensor of that rank that extends along one axis. */
bx_tensor *bxi_onnx_along(bx_tensor *vector, int axis, int rank);

/* The i64 numbers from 0 to count - 1. */
bx_tensor *bxi_onnx_positions(const bxi_onnx_call *op, int64_t count);

/* Host memory as a tensor on the node's device, which no transform sees being made. */
bx_tensor *bxi_onnx_upload(const bxi_onnx_call *op, const void *data, bx_shape shape, bx_dtype dtype);

/* As bx_log_softmax, but a probability within rounding of 1 keeps its logarithm, and a masked row is NaN. */
bx_tensor *bxi_onnx_log_softmax(bx_tensor *x, int axis);

/* The node's Conv attributes, for that weight. */
bx_conv_opts bxi_onnx_conv_options(const bxi_onnx_call *op, const bx_tensor *weight);

/* ---- For control flow ---- */

static inline bxi_onnx_value bxi_onnx_input_value(const bxi_onnx_call *op, size_t index) {
    return op->run->values[index < op->in_count ? op->node->inputs[index] : 0];
}

/* Sets the node's first outputs, and returns the first. */
bx_tensor *bxi_onnx_give(const bxi_onnx_call *op, const bxi_onnx_value *values, size_t count);

/* The graph in an attribute. NULL, with an error, unless it has those counts. */
const bxi_onnx_graph *bxi_onnx_subgraph(const bxi_onnx_call *op, const char *name, size_t inputs,
                                        size_t least_outputs);

/* The value on the run's device. A sequence is refused. */
bx_tensor *bxi_onnx_place(const bxi_onnx_run *run, bxi_onnx_value value);

/* Takes a value per input of the graph, and gives one per output, owned by the innermost scope. */
bx_status bxi_onnx_run_graph(const bxi_onnx_run *run, const bxi_onnx_graph *graph,
                             const bxi_onnx_value *inputs, bxi_onnx_value *outputs);

#endif
