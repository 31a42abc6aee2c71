/* Matmuls, convolutions and recurrent layers in ONNX. */
#include "ops/conv.h"
#include "ops/onnx/rules.h"
#include "ops/window.h"

/* ---- Matmul ---- */

/* Borax makes a batch of matrices into more rows. This gives the batch back, or else its argument. */
static bx_tensor *batch_behind(bx_tensor *rows) {
    const bxi_export_value *value = bxi_export_value_of(rows), *batch = value ? value->reshaped_from : NULL;
    if (!batch || bx_rank(rows) > 2 || batch->shape.rank <= 2 ||
        batch->shape.dims[batch->shape.rank - 1] != bx_dim(rows, 1))
        return rows;
    return bxi_exported_tensor(batch, rows);
}

static bx_tensor *emit_matmul(bx_tensor *a, bx_tensor *b, bx_tensor *bias) {
    bxi_array like = *a->array;
    like.shape.dims[like.shape.rank - 1] = bx_dim(b, -1);
    return bxi_add_terms(bxi_emit("MatMul", BX_LIST(a, bxi_transpose_levels(b)), &like, NULL), bias);
}

bool bxi_matmul_to_onnx(const bxi_call *call) {
    bx_tensor *a = call->in[0], *b = call->in[1], *bias = call->in_count > 2 ? call->in[2] : NULL;
    const bxi_array *like = call->out[0]->array;
    bx_tensor *batch = batch_behind(a), *weight = bxi_emitted_source(b, "Transpose");
    if (bxi_failed()) return true;
    if (bx_rank(batch) > 2 || !(weight || bias))
        call->out[0] = bx_reshape(emit_matmul(batch, b, bias), like->shape);
    else
        call->out[0] = bxi_emit("Gemm", BX_LIST(a, weight ? weight : b, bias), like,
                                BXI_ATTRIBUTES(BXI_INT("transB", weight != NULL)));
    return true;
}

/* ---- Convolution ---- */

/* `extra` may have no name. */
static bool emit_convolution(const bxi_call *call, const char *op, bxi_export_attribute extra) {
    const bxi_conv_geometry *geometry = call->attrs;
    const bxi_window *window = &geometry->kernel.window;
    int rank = bx_rank(call->in[0]) - 2;
    call->out[0] = bxi_emit(
        op, bxi_inputs_of(call), call->out[0]->array,
        BXI_ATTRIBUTES(bxi_ints_attribute("kernel_shape", geometry->sizes[BXI_CONV_WEIGHT], rank),
                       bxi_ints_attribute("strides", window->stride, rank),
                       bxi_ints_attribute("dilations", window->dilation, rank),
                       bxi_pads_attribute(window, rank), BXI_INT("group", geometry->kernel.groups), extra));
    return true;
}

bool bxi_conv_to_onnx(const bxi_call *call) {
    return emit_convolution(call, "Conv", (bxi_export_attribute){0});
}

bool bxi_conv_transpose_to_onnx(const bxi_call *call) {
    const bxi_conv_geometry *geometry = call->attrs;
    const bxi_window *window = &geometry->kernel.window;
    int rank = bx_rank(call->in[0]) - 2;
    int64_t unreached[BXI_MAX_SPATIAL];
    for (int axis = 0; axis < rank; axis++) {
        int64_t reach = (geometry->sizes[BXI_CONV_OUTPUT][axis] - 1) * window->stride[axis] +
                        bxi_window_span(window, axis, geometry->sizes[BXI_CONV_WEIGHT][axis]);
        unreached[axis] =
            geometry->sizes[BXI_CONV_INPUT][axis] + window->pad_lo[axis] + window->pad_hi[axis] - reach;
    }
    return emit_convolution(call, "ConvTranspose", bxi_ints_attribute("output_padding", unreached, rank));
}

/* ---- Recurrent layers ---- */

enum {
    MOST_GATES = 4
};

static const struct {
    const char *op;
    int gates[MOST_GATES]; /* Borax's, in ONNX's order */
} cells[] = {
    [BXI_CELL_TANH] = {.op = "RNN", .gates = {0}},
    [BXI_CELL_GRU] = {.op = "GRU", .gates = {1, 0, 2}},
    [BXI_CELL_LSTM] = {.op = "LSTM", .gates = {0, 3, 1, 2}},
};

static bx_tensor *in_gate_order(bx_tensor *x, bxi_cell cell) {
    bx_tensor *gates[MOST_GATES] = {NULL}, *ordered[MOST_GATES] = {NULL};
    size_t count = (size_t)bxi_cell_gates(cell);
    if (bx_split(x, 1, NULL, gates, count)) return bxi_tensor_error();
    for (size_t i = 0; i < count; i++) ordered[i] = gates[cells[cell].gates[i]];
    return bx_concat((bx_list){count, ordered}, 1);
}

static bool is_absent_or(const bx_tensor *x, bx_dtype dtype) {
    return !x || bx_dtype_of(x) == dtype;
}

/* ONNX Runtime ends an empty sequence with zeros, where Borax keeps the first state. */
static bx_tensor *unless_empty(bx_tensor *end, bx_tensor *first, bx_tensor *lengths) {
    return first && lengths ? bx_where(bx_unsqueeze(bx_greater(lengths, bx_integer(0)), 1), end, first) : end;
}

bx_tensor *bxi_emit_recurrence(const bxi_recurrent_layer *layer, bx_tensor *x, bx_tensor *lengths,
                               bxi_cell_state *state) {
    static const char *const directions[] = {[BXI_DIRECTION_FORWARD] = "forward",
                                             [BXI_DIRECTION_REVERSE] = "reverse",
                                             [BXI_DIRECTION_BOTH] = "bidirectional"};
    bxi_cell cell = layer->cell;
    bx_dtype dtype = bx_dtype_of(x);
    int64_t count = bx_dim(layer->hidden_weight, 0), units = bx_dim(layer->hidden_weight, 2);
    bx_tensor *first[] = {state->hidden, cell == BXI_CELL_LSTM ? state->memory : NULL};
    if (!cells[cell].op || layer->activation || count != 1 + (layer->direction == BXI_DIRECTION_BOTH) ||
        dtype == BX_F64 || bx_dtype_of(layer->hidden_weight) != dtype || !is_absent_or(first[0], dtype) ||
        !is_absent_or(first[1], dtype))
        return NULL;

    bxi_array likes[] = {*x->array, *x->array, *x->array};
    likes[0].shape = BX_SHAPE(bx_dim(x, 0), count, bx_dim(x, 1), units);
    likes[1].shape = likes[2].shape = BX_SHAPE(count, bx_dim(x, 1), units);
    for (size_t i = 0; i < BXI_COUNT(first); i++)
        if (first[i]) first[i] = bx_broadcast(first[i], likes[1].shape);
    bx_tensor *bias = layer->input_bias ? bx_concat(BX_LIST(in_gate_order(layer->input_bias, cell),
                                                            in_gate_order(layer->hidden_bias, cell)),
                                                    1)
                                        : NULL;
    if (lengths) lengths = bx_clamp(bx_cast(lengths, BX_I64), bx_integer(0), bx_integer(bx_dim(x, 0)));
    bx_list inputs =
        BX_LIST(x, in_gate_order(layer->input_weight, cell), in_gate_order(layer->hidden_weight, cell), bias,
                lengths ? bx_cast(lengths, BX_I32) : NULL, first[0], first[1]);
    bx_tensor *out[BXI_COUNT(likes)] = {NULL};
    bxi_export_attribute reset =
        cell == BXI_CELL_GRU ? BXI_INT("linear_before_reset", 1) : (bxi_export_attribute){0};
    bxi_emit_many(cells[cell].op, inputs, likes, out, cell == BXI_CELL_LSTM ? 3 : 2,
                  BXI_ATTRIBUTES(BXI_INT("hidden_size", units),
                                 BXI_TEXT("direction", directions[layer->direction]), reset));
    state->hidden = unless_empty(out[1], first[0], lengths);
    state->memory = out[2] ? unless_empty(out[2], first[1], lengths) : bxi_zeros_like(&likes[2]);
    return bx_transpose(out[0], 1, 2);
}
