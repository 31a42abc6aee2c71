/* The steps from a function to a file: trace it for any batch, fold its constants, and describe it. */
#ifndef BORAX_ONNX_EXPORT_EXPORT_H
#define BORAX_ONNX_EXPORT_EXPORT_H

#include "onnx/write.h"
#include "ops/onnx/graph.h"

#include <borax/onnx.h>

/* What is exported. */
typedef struct bxi_export_subject {
    bx_function function;
    void *context;
    bx_list examples;
    const int *batch_axes; /* for each example: in range, or BX_UNMAPPED */
    size_t output_count;
    int opset;
} bxi_export_subject;

/* The axes of an input or an output whose sizes vary, and those of them that are the batch. */
typedef struct bxi_varying_axes {
    bxi_axis_mask all, batch;
} bxi_varying_axes;

/* ---- batch.c ---- */

/* Traces it with that many samples. Clear the graph whether or not this succeeds. */
bx_status bxi_export_trace_batch(bxi_export_graph *graph, const bxi_export_subject *subject, int64_t batch);

/* Gives a graph for every batch, or refuses the subject. `outputs` has a zeroed entry for each. */
bx_status bxi_export_trace_any_batch(bxi_export_graph *graph, const bxi_export_subject *subject,
                                     int64_t example_batch, bxi_varying_axes *outputs);

/* ---- formula.c ---- */

/* A number as a polynomial in the batch, or as one over that. */
typedef struct bxi_batch_formula {
    double terms[3]; /* by power */
    bool is_reciprocal;
} bxi_batch_formula;

/* Finds a formula through three points. It may yet be wrong for other batches. */
bxi_batch_formula bxi_fit_formula(const int64_t batches[3], const double values[3]);

bool bxi_formula_varies(const bxi_batch_formula *formula);
bool bxi_formula_gives(const bxi_batch_formula *formula, int64_t batch, double value, bx_dtype dtype);

/*
 * Has the graph compute its numbers from the size of an input's axis. `formulas` goes by each value's place,
 * and has one for each of its numbers, or NULL if none varies.
 */
bx_status bxi_apply_formulas(bxi_export_graph *graph, bxi_batch_formula *const *formulas, size_t input,
                             int axis);

/* ---- run.c ---- */

/* Runs a graph through the importer, on a device that the inputs are on. */
bx_status bxi_export_run(const bxi_export_graph *graph, bx_list inputs, bx_device device,
                         bx_tensor **outputs);

/* Stores what depends on no input, in place of the nodes that compute it. */
bx_status bxi_export_fold(bxi_export_graph *graph);

/* ---- e4m3.c ---- */

/* Refuses 8-bit floats where ONNX has none, and adapts the rest of a graph that has them. */
bx_status bxi_export_settle_e4m3(bxi_export_graph *graph);

/* ---- message.c ---- */

typedef struct bxi_export_message {
    Onnx__ModelProto model;
    bxi_onnx_weight *weights;
    size_t weight_count;
} bxi_export_message;

/*
 * Describes a graph in memory that the scope frees. `ports` has the inputs' axes and then the outputs'. If it
 * is NULL, the message is only for running: it declares no shapes, and the weights are more inputs.
 */
bx_status bxi_export_describe(bxi_export_message *message, const bxi_export_graph *graph,
                              const bxi_varying_axes *ports);

#endif
