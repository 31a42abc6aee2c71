/* The level that exports, as trace.c and emit.c share it. */
#ifndef BORAX_OPS_ONNX_TRACER_H
#define BORAX_OPS_ONNX_TRACER_H

#include "base/map.h"
#include "core/level.h"
#include "ops/onnx/graph.h"

typedef struct bxi_tracer {
    bxi_level level;
    bxi_export_graph *graph;
    bxi_map captures, variables; /* from an identity to the place of its value */
    struct bxi_assigned *assigned;
    size_t assigned_count, assigned_capacity;
} bxi_tracer;

/* Within a rule, the tracer is the top level. */
static inline bxi_tracer *bxi_current_tracer(void) {
    return (bxi_tracer *)bxi_context.top;
}

/* A symbol for the value, with the dtype, device, shape and strides that the function would see. */
bxi_value *bxi_tracer_symbol(const bxi_tracer *tracer, const bxi_export_value *value, const bxi_array *array);

#endif
