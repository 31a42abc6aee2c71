/* The `to_onnx` rules that need nothing private to their ops, and the parts of those that do. */
#ifndef BORAX_OPS_ONNX_RULES_H
#define BORAX_OPS_ONNX_RULES_H

#include "ops/onnx/emit.h"
#include "ops/recurrence.h"

#include <borax/resize.h>

typedef bool bxi_onnx_rule(const bxi_call *call);

/* views.c */
bxi_onnx_rule bxi_identity_to_onnx, bxi_reshape_to_onnx, bxi_permute_to_onnx, bxi_broadcast_to_onnx,
    bxi_concat_to_onnx;

/* activations.c */
bxi_onnx_rule bxi_relu_to_onnx, bxi_relu6_to_onnx, bxi_leaky_relu_to_onnx, bxi_prelu_to_onnx, bxi_elu_to_onnx,
    bxi_selu_to_onnx, bxi_sigmoid_to_onnx, bxi_hardsigmoid_to_onnx, bxi_softplus_to_onnx,
    bxi_softsign_to_onnx, bxi_hardtanh_to_onnx, bxi_gelu_to_onnx, bxi_gelu_tanh_to_onnx, bxi_silu_to_onnx,
    bxi_hardswish_to_onnx, bxi_clamp_to_onnx, bxi_reciprocal_to_onnx, bxi_is_nan_to_onnx, bxi_not_to_onnx;

/* products.c */
bxi_onnx_rule bxi_matmul_to_onnx, bxi_conv_to_onnx, bxi_conv_transpose_to_onnx;

/* The layer as one node. NULL, having emitted nothing, if ONNX has none like it. As bxi_recur otherwise. */
bx_tensor *bxi_emit_recurrence(const bxi_recurrent_layer *layer, bx_tensor *x, bx_tensor *lengths,
                               bxi_cell_state *state);

/* pools.c and images.c. The attributes of pooling and resizing start with their kernel's. */
bxi_onnx_rule bxi_max_pool_to_onnx, bxi_max_pool_index_to_onnx, bxi_mean_pool_to_onnx, bxi_resize_to_onnx;

bxi_export_attribute bxi_pads_attribute(const bxi_window *window, int rank);

/* NULL, having emitted nothing, if ONNX has no such node. */
bx_tensor *bxi_emit_grid_sample(bx_tensor *x, bx_tensor *grid, const bx_grid_sample_opts *options);

/* index.c */
bxi_onnx_rule bxi_gather_to_onnx, bxi_scatter_to_onnx, bxi_cumsum_to_onnx, bxi_order_to_onnx;

/* ArgMax or ArgMin, which keeps its axis. NULL, having emitted nothing, for several axes. */
bx_tensor *bxi_emit_position(const char *op, bx_tensor *x, bxi_axis_mask axes);

/* norms.c. The attributes of the rules are a bxi_axis_mask. */
bxi_onnx_rule bxi_mean_to_onnx, bxi_softmax_to_onnx, bxi_log_softmax_to_onnx, bxi_strict_softmax_to_onnx;

/* The operands have the rank of `x`. The weight and the bias may be NULL, and so may the two statistics. */
typedef struct bxi_norm_operands {
    bx_tensor *x, *weight, *bias, *mean, *variance;
    bxi_axis_mask axes; /* to take statistics over, if they are not given */
    double epsilon;
} bxi_norm_operands;

/* A norm that centres its data. NULL if ONNX has none like it. */
bx_tensor *bxi_emit_norm(const bxi_norm_operands *norm);

/* levels.c */
bxi_onnx_rule bxi_quantise_to_onnx, bxi_dequantise_to_onnx;

/* The same matrix. If it is a quantised weight's transpose, it then has transposed levels. */
bx_tensor *bxi_transpose_levels(bx_tensor *matrix);

/* A batch norm as a part of the quantised convolution that made its input. NULL if none did. */
bx_tensor *bxi_fold_into_levels(const bxi_norm_operands *norm);

#endif
