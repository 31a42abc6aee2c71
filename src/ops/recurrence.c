/* A recurrent layer as one op for a whole sequence, between the products that need no earlier step. */
#include "ops/recurrence.h"
#include "ops/axis.h"
#include "ops/onnx/rules.h"

#include <borax/matmul.h>

enum {
    SEQUENCE_RANK = 4,
    UNTRACED_OUTPUTS = BXI_RECURRENCE_BEFORE
};

static bxi_cell cell_of(const bxi_call *call) {
    return ((const bxi_recurrence_attrs *)call->attrs)->cell;
}

/* ---- Shapes ---- */

/* A sequence with this many features for each unit. */
static bxi_array sequence_of(const bxi_call *call, int parts) {
    const bxi_array *steps = call->in[BXI_RECURRENCE_STEPS]->array;
    bx_shape shape = steps->shape;
    shape.dims[SEQUENCE_RANK - 1] = parts * bx_dim(call->in[BXI_RECURRENCE_WEIGHT], 2);
    return bxi_array_dense(steps->dtype, steps->device, &shape, BX_LAYOUT_ROW_MAJOR);
}

static bx_status infer_outputs(const bxi_call *call, bxi_array *out, int parts) {
    const bxi_array *state = call->in[BXI_RECURRENCE_HIDDEN]->array;
    for (int i = 0; i < call->out_count; i++)
        out[i] = sequence_of(call, i == BXI_RECURRENCE_TRACE ? bxi_cell_trace_parts(cell_of(call)) : parts);
    out[BXI_RECURRENCE_END_HIDDEN] = out[BXI_RECURRENCE_END_MEMORY] =
        bxi_array_dense(state->dtype, state->device, &state->shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static bx_status infer_recurrence(const bxi_call *call, bxi_array *out) {
    return infer_outputs(call, out, 1);
}

static bx_status infer_grad(const bxi_call *call, bxi_array *out) {
    return infer_outputs(call, out, bxi_cell_gates(cell_of(call)));
}

/* ---- Batching: slices that share the weight are more samples, and otherwise they are more cells ---- */

static int merged_axis(int slice_rank, bool as_cells) {
    return (slice_rank == SEQUENCE_RANK) + as_cells;
}

static void recurrence_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bool as_cells = batched[BXI_RECURRENCE_WEIGHT];
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (!in) return;
    int64_t each = bx_dim(in[BXI_RECURRENCE_LENGTHS], 1 + as_cells);
    for (int i = 0; i < call->in_count; i++) {
        int axis = i == BXI_RECURRENCE_WEIGHT ? 0 : merged_axis(bx_rank(in[i]) - 1, as_cells);
        in[i] = i == BXI_RECURRENCE_WEIGHT && !as_cells
                    ? call->in[i]
                    : bx_flatten(bx_move_axis(in[i], 0, axis), axis, axis + 1);
    }
    bxi_reapply(call, NULL, in, call->out);
    for (int i = 0; i < call->out_count && !bxi_failed(); i++) {
        bx_shape shape = bx_shape_of(call->out[i]);
        int axis = merged_axis(shape.rank, as_cells);
        shape.dims[axis] = each;
        if (bxi_shape_insert(&shape, axis, size)) return;
        call->out[i] = bx_move_axis(bx_reshape(call->out[i], shape), axis, 0);
    }
}

/* ---- The gradient ---- */

static const bxi_op op_grad = {
    .name = "recurrence_grad",
    .attrs_size = sizeof(bxi_recurrence_attrs),
    .infer = infer_grad,
    .kernel = BXI_KERNEL_RECURRENCE_GRAD,
    .compose = bxi_unroll_recurrence_grad,
    .vmap = recurrence_vmap,
};

/* For higher derivatives, in which what the forward pass saved has gradients too. */
static const bxi_op op_unrolled_grad = {
    .name = "recurrence_grad",
    .attrs_size = sizeof(bxi_recurrence_attrs),
    .compose = bxi_unroll_recurrence_grad,
    .vmap = recurrence_vmap,
};

/* [T, N, D, features] as [D, T N, features]. */
static bx_tensor *by_cell(bx_tensor *sequence) {
    return bx_transpose(bx_flatten(sequence, 0, 1), 0, 1);
}

static void recurrence_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                           bx_tensor **grad_in) {
    bx_tensor *upstream[BXI_RECURRENCE_OUTPUTS], *out[BXI_RECURRENCE_OUTPUTS];
    for (int i = 0; i < BXI_RECURRENCE_OUTPUTS; i++)
        upstream[i] = grad_out[i] ? grad_out[i] : bxi_zeros_like(call->out[i]->array);
    bx_tensor *in[] = {
        [BXI_RECURRENCE_STEPS] = call->out[BXI_RECURRENCE_TRACE],
        [BXI_RECURRENCE_WEIGHT] = call->in[BXI_RECURRENCE_WEIGHT],
        [BXI_RECURRENCE_LENGTHS] = call->in[BXI_RECURRENCE_LENGTHS],
        [BXI_RECURRENCE_HIDDEN] = upstream[BXI_RECURRENCE_END_HIDDEN],
        [BXI_RECURRENCE_MEMORY] = upstream[BXI_RECURRENCE_END_MEMORY],
        [BXI_RECURRENCE_RESULT_GRAD] = upstream[BXI_RECURRENCE_RESULT],
        [BXI_RECURRENCE_SAVED_BEFORE] = call->out[BXI_RECURRENCE_BEFORE],
        [BXI_RECURRENCE_BEFORE_GRAD] = upstream[BXI_RECURRENCE_BEFORE],
        [BXI_RECURRENCE_TRACE_GRAD] = upstream[BXI_RECURRENCE_TRACE],
    };
    bool is_higher = grad_out[BXI_RECURRENCE_BEFORE] || grad_out[BXI_RECURRENCE_TRACE];
    bool is_gru = cell_of(call) == BXI_CELL_GRU;
    bx_list inputs = {is_higher ? BXI_RECURRENCE_MOST_INPUTS : BXI_RECURRENCE_GRAD_INPUTS, in};
    if (bxi_dispatch(is_higher ? &op_unrolled_grad : &op_grad, call->attrs, NULL, inputs, out,
                     BXI_RECURRENCE_SHARE_GRAD + is_gru))
        return;
    grad_in[BXI_RECURRENCE_STEPS] = out[BXI_RECURRENCE_RESULT];
    grad_in[BXI_RECURRENCE_HIDDEN] = out[BXI_RECURRENCE_END_HIDDEN];
    grad_in[BXI_RECURRENCE_MEMORY] = out[BXI_RECURRENCE_END_MEMORY];
    if (!needed[BXI_RECURRENCE_WEIGHT]) return;
    bx_tensor *share = by_cell(out[is_gru ? BXI_RECURRENCE_SHARE_GRAD : BXI_RECURRENCE_RESULT]);
    grad_in[BXI_RECURRENCE_WEIGHT] =
        bx_matmul(bx_transpose(share, 1, 2), by_cell(call->out[BXI_RECURRENCE_BEFORE]));
}

/* ---- The op ---- */

static void compose_traced(const bxi_call *call) {
    bxi_unroll_recurrence(call, NULL);
}

#define SAVED                                                                                                \
    (BXI_IN(BXI_RECURRENCE_WEIGHT) | BXI_IN(BXI_RECURRENCE_LENGTHS) | BXI_OUT(BXI_RECURRENCE_BEFORE) |       \
     BXI_OUT(BXI_RECURRENCE_TRACE))

static const bxi_op op_traced = {
    .name = "recurrence",
    .attrs_size = sizeof(bxi_recurrence_attrs),
    .infer = infer_recurrence,
    .kernel = BXI_KERNEL_RECURRENCE,
    .compose = compose_traced,
    .vjp = recurrence_vjp,
    .reads = {SAVED, SAVED, SAVED, SAVED, SAVED},
    .vmap = recurrence_vmap,
};

static void compose_untraced(const bxi_call *call) {
    bx_tensor *out[BXI_RECURRENCE_OUTPUTS];
    bxi_dispatch(&op_traced, call->attrs, NULL, bxi_inputs_of(call), out, BXI_RECURRENCE_OUTPUTS);
    for (int i = 0; i < call->out_count; i++) call->out[i] = out[i];
}

/* It has no vjp, so a tape turns it into the traced op, and inference saves nothing. */
static const bxi_op op_untraced = {
    .name = "recurrence",
    .attrs_size = sizeof(bxi_recurrence_attrs),
    .infer = infer_recurrence,
    .kernel = BXI_KERNEL_RECURRENCE,
    .compose = compose_untraced,
    .vmap = recurrence_vmap,
};

/* ---- A layer ---- */

/* The two biases as one, but for the part that a GRU's reset gate scales, which goes to `memory`. */
static bx_tensor *joined_bias(const bxi_recurrent_layer *layer, bx_tensor **memory) {
    if (!layer->input_bias) return NULL;
    bx_tensor *hidden_bias = layer->hidden_bias;
    if (layer->cell == BXI_CELL_GRU) {
        int64_t candidate = 2 * bx_dim(layer->hidden_weight, 2);
        *memory = bx_slice(hidden_bias, 1, candidate, BX_END, 1);
        hidden_bias = bx_slice_update(hidden_bias, bx_scalar(0), 1, candidate, BX_END, 1);
    }
    return bx_flatten(bx_add(layer->input_bias, hidden_bias), 0, 1);
}

static bx_tensor *as_state(bx_tensor *x, const bxi_array *steps, int64_t units) {
    bx_shape shape = BX_SHAPE(steps->shape.dims[1], steps->shape.dims[2], units);
    bx_dtype dtype = bxi_compute_dtype(steps->dtype);
    if (!x) return bxi_constant((bxi_number){0}, dtype, steps->device, &shape);
    return bxi_broadcast_to(bxi_as_dtype(x, dtype), &shape);
}

static bx_tensor *as_lengths(bx_tensor *lengths, const bxi_array *steps) {
    bx_shape shape = BX_SHAPE(steps->shape.dims[1], steps->shape.dims[2]);
    if (!lengths)
        return bxi_constant(bxi_integer_number(steps->shape.dims[0]), BX_I64, steps->device, &shape);
    return bx_broadcast(bx_unsqueeze(bx_cast(lengths, BX_I64), 1), shape);
}

/* A state keeps a wider dtype that it came with, so that it can be carried from call to call. */
static bx_tensor *end_state(bx_tensor *end, bx_tensor *first, bx_tensor *x, bx_dtype of_products) {
    bx_dtype dtype = bxi_promote_dtypes(bx_dtype_of(first ? first : x), of_products);
    return bx_transpose(bxi_as_dtype(end, dtype), 0, 1);
}

bx_tensor *bxi_recur(const bxi_recurrent_layer *layer, bx_tensor *x, bx_tensor *lengths,
                     bxi_cell_state *state) {
    if (bxi_failed()) return bxi_tensor_error();
    bx_tensor *node = bxi_is_exporting() ? bxi_emit_recurrence(layer, x, lengths, state) : NULL;
    if (node) return node;
    bx_scope scope = bx_scope_begin();
    bx_tensor *hidden = state->hidden ? bx_transpose(state->hidden, 0, 1) : NULL;
    bx_tensor *memory = state->memory ? bx_transpose(state->memory, 0, 1) : NULL;
    bx_tensor *bias = joined_bias(layer, &memory), *inputs = x;
    /* Whatever pads a short sequence, even NaN, must not reach a gradient. */
    if (lengths) {
        bx_tensor *times = bxi_positions(bx_device_of(x), 3, 0, bx_dim(x, 0));
        inputs = bx_where(bx_less(times, bx_unsqueeze(lengths, 1)), x, bx_scalar(0));
    }
    bx_shape weight = bx_shape_of(layer->hidden_weight);
    bx_tensor *steps = bx_reshape(bx_linear(inputs, bx_flatten(layer->input_weight, 0, 1), bias),
                                  BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1), weight.dims[0], weight.dims[1]));
    bx_tensor *factors[] = {steps, layer->hidden_weight, hidden}, *out[UNTRACED_OUTPUTS] = {NULL};
    if (!bxi_failed() && bxi_convert_factors(factors, hidden ? 3 : 2) == BX_OK) {
        steps = factors[0];
        bxi_recurrence_attrs attrs = {.cell = layer->cell, .direction = layer->direction};
        bx_tensor *in[] = {
            [BXI_RECURRENCE_STEPS] = steps,
            [BXI_RECURRENCE_WEIGHT] = factors[1],
            [BXI_RECURRENCE_LENGTHS] = as_lengths(lengths, steps->array),
            [BXI_RECURRENCE_HIDDEN] = as_state(hidden, steps->array, weight.dims[2]),
            [BXI_RECURRENCE_MEMORY] = as_state(memory, steps->array, weight.dims[2]),
        };
        if (!layer->activation)
            bxi_dispatch(&op_untraced, &attrs, NULL, (bx_list){BXI_COUNT(in), in}, out, UNTRACED_OUTPUTS);
        else if (!bxi_failed())
            bxi_unroll_recurrence(&(bxi_call){.attrs = &attrs,
                                              .in = in,
                                              .out = out,
                                              .in_count = BXI_RECURRENCE_INPUTS,
                                              .out_count = UNTRACED_OUTPUTS},
                                  layer->activation);
    }
    if (!bxi_failed()) {
        out[BXI_RECURRENCE_END_HIDDEN] =
            end_state(out[BXI_RECURRENCE_END_HIDDEN], state->hidden, x, bx_dtype_of(steps));
        out[BXI_RECURRENCE_END_MEMORY] =
            end_state(out[BXI_RECURRENCE_END_MEMORY], state->memory, x, bx_dtype_of(steps));
    }
    bxi_scope_return_all(scope, out, UNTRACED_OUTPUTS);
    *state = (bxi_cell_state){out[BXI_RECURRENCE_END_HIDDEN], out[BXI_RECURRENCE_END_MEMORY]};
    return out[BXI_RECURRENCE_RESULT];
}
