/*
 * Writing an op's `to_onnx` rule. A rule mixes ordinary ops, which are exported in their turn, with ONNX
 * nodes:
 *
 *     call->out[0] = bxi_emit("Softmax", BX_LIST(x), x->array, BXI_ATTRIBUTES(BXI_INT("axis", 1)));
 *
 * Sizes that may depend on the batch must go in inputs, made by bxi_emit_integers, and never in attributes.
 */
#ifndef BORAX_OPS_ONNX_EMIT_H
#define BORAX_OPS_ONNX_EMIT_H

#include "ops/onnx/graph.h"
#include "ops/rules.h"

/*
 * Whether ops go straight to an export. A function that is made of many ops, where ONNX has one, may then
 * emit that itself.
 */
bool bxi_is_exporting(void);

int bxi_export_opset(void);

/* A node with one output, whose dtype, device and shape are those of `like`. An input may be NULL. */
bx_tensor *bxi_emit(const char *op, bx_list inputs, const bxi_array *like,
                    const bxi_export_attribute *attributes);

void bxi_emit_many(const char *op, bx_list inputs, const bxi_array *likes, bx_tensor **outputs, size_t count,
                   const bxi_export_attribute *attributes);

/* Vectors for a node's inputs, of i64 and of f32, with at most twice BX_MAX_RANK elements. */
bx_tensor *bxi_emit_integers(const int64_t *values, int count);
bx_tensor *bxi_emit_reals(const double *values, int count);

/* A rank-0 constant with the dtype and device of `x`. */
bx_tensor *bxi_number_like(const bx_tensor *x, double value);

/* What the graph holds for a tensor. NULL on failure. */
bxi_export_value *bxi_export_value_of(bx_tensor *x);

/* A value of the graph as a tensor with the dtype and device of `like`. */
bx_tensor *bxi_exported_tensor(const bxi_export_value *value, const bx_tensor *like);

/* The first input of the node that made `x`, if that node is an `op`; otherwise NULL. */
bx_tensor *bxi_emitted_source(bx_tensor *x, const char *op);

/* Borax broadcasts before an op, and ONNX within one. These undo a broadcast, and make one. */
bx_tensor *bxi_before_expansion(bx_tensor *x);
bx_tensor *bxi_emit_expansion(bx_tensor *x, const bx_shape *shape);

/* A node that broadcasts its inputs, for a result like `like`. */
bx_tensor *bxi_emit_elementwise(const char *op, bx_list inputs, const bxi_array *like,
                                const bxi_export_attribute *attributes);

/* For an op with an opcode and no rule of its own. */
bool bxi_instruction_to_onnx(const bxi_call *call);

/* For any other view, as a gather. */
bool bxi_view_to_onnx(const bxi_call *call);

/* One of ONNX's reductions, which keeps its axes. */
bx_tensor *bxi_emit_reduction(const char *op, bx_tensor *x, bxi_axis_mask axes);

#endif
