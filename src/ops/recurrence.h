/* Recurrent cells, one step at a time or along whole sequences. core/recurrence.h has the terms. */
#ifndef BORAX_OPS_RECURRENCE_H
#define BORAX_OPS_RECURRENCE_H

#include "core/recurrence.h"
#include "ops/rules.h"

/* What a plain RNN may apply in place of its cell's function. */
typedef bx_tensor *(*bxi_cell_activation)(bx_tensor *x);

typedef struct bxi_cell_state {
    bx_tensor *hidden, *memory; /* only an LSTM's memory matters to callers */
} bxi_cell_state;

/* One step, given the input's and the hidden state's shares of the gates. `activation` may be NULL. */
bxi_cell_state bxi_cell_step(bxi_cell cell, bxi_cell_activation activation, bx_tensor *from_input,
                             bx_tensor *from_hidden, bxi_cell_state before);

/* A layer with D directions. */
typedef struct bxi_recurrent_layer {
    bxi_cell cell;
    bxi_direction direction;
    bxi_cell_activation activation;          /* may be NULL; otherwise the steps run as ordinary ops */
    bx_tensor *input_weight, *hidden_weight; /* [D, G H, in] and [D, G H, H] */
    bx_tensor *input_bias, *hidden_bias;     /* [D, G H], or both NULL */
} bxi_recurrent_layer;

/*
 * Runs it over x [T, N, in], where T is not zero, and gives [T, N, D, H] in the products' dtype. `lengths`
 * are integers [N], or NULL. It replaces the state, whose parts are [D, N, H] or NULL for zeros.
 */
bx_tensor *bxi_recur(const bxi_recurrent_layer *layer, bx_tensor *x, bx_tensor *lengths,
                     bxi_cell_state *state);

/* ---- The kernels' definitions in ordinary ops, which take and give what the kernels do ---- */

void bxi_unroll_recurrence(const bxi_call *call, bxi_cell_activation activation);

/* It may have two more inputs, for higher derivatives. */
enum {
    BXI_RECURRENCE_BEFORE_GRAD = BXI_RECURRENCE_GRAD_INPUTS,
    BXI_RECURRENCE_TRACE_GRAD,
    BXI_RECURRENCE_MOST_INPUTS
};

void bxi_unroll_recurrence_grad(const bxi_call *call);

#endif
