/* Recurrent cells in ordinary ops, step by step. Forward mode and higher derivatives go through these. */
#include "ops/axis.h"
#include "ops/recurrence.h"

#include <borax/activation.h>
#include <borax/matmul.h>

enum {
    MOST_PARTS = 5
};

/* ---- One step ---- */

/* The inputs are the reset, update and candidate terms from x, the same from the hidden state, and h. */
static void gru_gates(const bxi_call *call) {
    bx_tensor *const *input = call->in, *const *hidden = call->in + 3, *h = call->in[6];
    bx_tensor *reset = bx_sigmoid(bx_add(input[0], hidden[0])),
              *update = bx_sigmoid(bx_add(input[1], hidden[1]));
    bx_tensor *candidate = bx_tanh(bx_add(input[2], bx_mul(reset, hidden[2])));
    call->out[0] = bx_add(candidate, bx_mul(update, bx_sub(h, candidate)));
}

/* The inputs are the input, forget, cell and output gates before their activations, and then c. */
static void lstm_gates(const bxi_call *call) {
    bx_tensor *const *gate = call->in;
    bx_tensor *c =
        bx_add(bx_mul(bx_sigmoid(gate[1]), call->in[4]), bx_mul(bx_sigmoid(gate[0]), bx_tanh(gate[2])));
    call->out[0] = bx_mul(bx_sigmoid(gate[3]), bx_tanh(c));
    call->out[1] = c;
}

bxi_cell_state bxi_cell_step(bxi_cell cell, bxi_cell_activation activation, bx_tensor *from_input,
                             bx_tensor *from_hidden, bxi_cell_state before) {
    bx_tensor *after[] = {NULL, before.memory};
    if (cell == BXI_CELL_GRU) {
        bx_tensor *parts[7] = {[6] = before.hidden};
        bx_split(from_input, -1, NULL, parts, 3);
        bx_split(from_hidden, -1, NULL, parts + 3, 3);
        bxi_fuse(gru_gates, NULL, 0, (bx_list){BXI_COUNT(parts), parts}, after, 1);
    } else if (cell == BXI_CELL_LSTM) {
        bx_tensor *parts[5] = {[4] = before.memory};
        bx_split(bx_add(from_input, from_hidden), -1, NULL, parts, 4);
        bxi_fuse(lstm_gates, NULL, 0, (bx_list){BXI_COUNT(parts), parts}, after, 2);
    } else {
        if (!activation) activation = cell == BXI_CELL_RELU ? bx_relu : bx_tanh;
        after[0] = activation(bx_add(from_input, from_hidden));
    }
    return (bxi_cell_state){after[0], after[1]};
}

static bx_tensor *trace_of_step(bxi_cell cell, bx_tensor *from_input, bx_tensor *from_hidden,
                                bx_tensor *memory) {
    if (cell == BXI_CELL_LSTM) return bx_concat(BX_LIST(bx_add(from_input, from_hidden), memory), 1);
    if (cell != BXI_CELL_GRU) return bx_add(from_input, from_hidden);
    bx_tensor *input[3], *hidden[3];
    bx_split(from_input, 1, NULL, input, 3);
    bx_split(from_hidden, 1, NULL, hidden, 3);
    bx_tensor *reset = bx_add(input[0], hidden[0]);
    bx_tensor *candidate = bx_add(input[2], bx_mul(bx_sigmoid(reset), hidden[2]));
    return bx_concat(BX_LIST(reset, bx_add(input[1], hidden[1]), candidate, hidden[2]), 1);
}

/* ---- One step's gradient ---- */

typedef struct step_gradient {
    bx_tensor *trace[MOST_PARTS], *trace_grad[MOST_PARTS], *hidden_before;
    bxi_cell_state
        carried; /* of the state after the step, and then before it, apart from the product's part */
    bx_tensor *from_input, *from_hidden;
} step_gradient;

static bx_tensor *one_minus(bx_tensor *x) {
    return bx_sub(bx_scalar(1), x);
}

/* These two take the function's result, and add the part of the trace that its argument is. */
static bx_tensor *through_sigmoid(const step_gradient *self, int part, bx_tensor *y, bx_tensor *gradient) {
    return bx_add(bx_mul(gradient, bx_mul(y, one_minus(y))), self->trace_grad[part]);
}

static bx_tensor *through_tanh(const step_gradient *self, int part, bx_tensor *y, bx_tensor *gradient) {
    return bx_add(bx_mul(gradient, one_minus(bx_square(y))), self->trace_grad[part]);
}

static void rnn_gradient(step_gradient *self, bxi_cell cell) {
    bx_tensor *sum = self->trace[0], *zero = bx_scalar(0), *dh = self->carried.hidden;
    self->from_input = self->from_hidden =
        cell == BXI_CELL_RELU ? bx_add(bx_where(bx_greater(sum, zero), dh, zero), self->trace_grad[0])
                              : through_tanh(self, 0, bx_tanh(sum), dh);
    self->carried.hidden = zero;
}

static void gru_gradient(step_gradient *self) {
    bx_tensor *reset = bx_sigmoid(self->trace[0]), *update = bx_sigmoid(self->trace[1]);
    bx_tensor *candidate = bx_tanh(self->trace[2]), *recalled = self->trace[3], *dh = self->carried.hidden;
    bx_tensor *d_candidate = through_tanh(self, 2, candidate, bx_mul(dh, one_minus(update)));
    bx_tensor *d_reset = through_sigmoid(self, 0, reset, bx_mul(d_candidate, recalled));
    bx_tensor *d_update =
        through_sigmoid(self, 1, update, bx_mul(dh, bx_sub(self->hidden_before, candidate)));
    bx_tensor *d_recalled = bx_add(bx_mul(d_candidate, reset), self->trace_grad[3]);
    self->from_input = bx_concat(BX_LIST(d_reset, d_update, d_candidate), 1);
    self->from_hidden = bx_concat(BX_LIST(d_reset, d_update, d_recalled), 1);
    self->carried = (bxi_cell_state){bx_mul(dh, update), bx_add(self->carried.memory, d_recalled)};
}

static void lstm_gradient(step_gradient *self) {
    bx_tensor *admit = bx_sigmoid(self->trace[0]), *retain = bx_sigmoid(self->trace[1]);
    bx_tensor *candidate = bx_tanh(self->trace[2]), *reveal = bx_sigmoid(self->trace[3]);
    bx_tensor *before = self->trace[4], *dh = self->carried.hidden;
    bx_tensor *squashed = bx_tanh(bx_add(bx_mul(retain, before), bx_mul(admit, candidate)));
    bx_tensor *dc = bx_add(self->carried.memory, bx_mul(bx_mul(dh, reveal), one_minus(bx_square(squashed))));
    bx_list gates = BX_LIST(through_sigmoid(self, 0, admit, bx_mul(dc, candidate)),
                            through_sigmoid(self, 1, retain, bx_mul(dc, before)),
                            through_tanh(self, 2, candidate, bx_mul(dc, admit)),
                            through_sigmoid(self, 3, reveal, bx_mul(dh, squashed)));
    self->from_input = self->from_hidden = bx_concat(gates, 1);
    self->carried = (bxi_cell_state){bx_scalar(0), bx_add(bx_mul(dc, retain), self->trace_grad[4])};
}

/* ---- Walking the sequences. A step's tensors are [N D, features], in the compute dtype. ---- */

typedef struct walk {
    const bxi_call *call;
    bxi_recurrence_attrs attrs;
    int64_t steps, samples, cells;
    bx_tensor *weight, *is_active;
    bx_tensor *sequences[BXI_RECURRENCE_MOST_INPUTS]; /* [step, N D, features], by input */
    bxi_cell_state state;
    bx_tensor **results; /* [output][step] */
} walk;

/* Orders a sequence by step rather than by time, or back again. */
static bx_tensor *reordered(const walk *self, bx_tensor *x) {
    if (self->attrs.direction == BXI_DIRECTION_FORWARD) return x;
    bx_tensor *flipped = bx_flip(x, BX_AXES(0));
    if (self->attrs.direction == BXI_DIRECTION_REVERSE) return flipped;
    bx_tensor *parity = bx_mod(bxi_positions(bx_device_of(x), 4, 2, self->cells), bx_integer(2));
    return bx_where(bx_equal(parity, bx_integer(1)), flipped, x);
}

static bx_status begin_walk(walk *self, const bxi_call *call) {
    bx_tensor *const *in = call->in, *steps = in[BXI_RECURRENCE_STEPS];
    *self = (walk){.call = call,
                   .attrs = *(const bxi_recurrence_attrs *)call->attrs,
                   .steps = bx_dim(steps, 0),
                   .samples = bx_dim(steps, 1),
                   .cells = bx_dim(steps, 2)};
    self->weight = bxi_widen(in[BXI_RECURRENCE_WEIGHT]);
    bx_tensor *times = bxi_positions(bx_device_of(steps), 4, 0, self->steps);
    bx_tensor *is_active = bx_less(times, bx_unsqueeze(in[BXI_RECURRENCE_LENGTHS], 2));
    self->is_active = bx_flatten(reordered(self, is_active), 1, 2);
    for (int i = 0; i < call->in_count; i++)
        if (i == BXI_RECURRENCE_STEPS || i >= BXI_RECURRENCE_INPUTS)
            self->sequences[i] = bx_flatten(reordered(self, bxi_widen(in[i])), 1, 2);
    self->state = (bxi_cell_state){bx_flatten(in[BXI_RECURRENCE_HIDDEN], 0, 1),
                                   bx_flatten(in[BXI_RECURRENCE_MEMORY], 0, 1)};
    self->results = bxi_scope_tensors((size_t)self->steps * BXI_RECURRENCE_OUTPUTS);
    return bx_scope_status();
}

/* Zero for an input that is absent. */
static bx_tensor *input_at(const walk *self, int input, int64_t step) {
    return self->sequences[input] ? bx_select(self->sequences[input], 0, step) : bx_scalar(0);
}

static bx_tensor *with_cell_axis(const walk *self, bx_tensor *x) {
    return bx_reshape(x, BX_SHAPE(self->samples, self->cells, bx_dim(x, -1)));
}

static bx_tensor *times_own_matrix(const walk *self, bx_tensor *x, bx_tensor *matrices) {
    bx_tensor *product = bx_matmul(bx_transpose(with_cell_axis(self, x), 0, 1), matrices);
    return bx_flatten(bx_transpose(product, 0, 1), 0, 1);
}

/* Ends a step's scope, keeping its share of each output. The new state is in the last state's places. */
static void end_step(walk *self, bx_scope scope, int64_t step, bx_tensor **out) {
    bxi_scope_return_all(scope, out, (size_t)self->call->out_count);
    self->state = (bxi_cell_state){out[BXI_RECURRENCE_END_HIDDEN], out[BXI_RECURRENCE_END_MEMORY]};
    for (int i = 0; i < self->call->out_count; i++) self->results[i * self->steps + step] = out[i];
}

static void end_walk(const walk *self) {
    const bxi_call *call = self->call;
    for (int i = 0; i < call->out_count && !bxi_failed(); i++) {
        if (i == BXI_RECURRENCE_END_HIDDEN || i == BXI_RECURRENCE_END_MEMORY) continue;
        bx_tensor *all = bx_stack((bx_list){(size_t)self->steps, &self->results[i * self->steps]}, 0);
        all = bx_reshape(all, BX_SHAPE(self->steps, self->samples, self->cells, bx_dim(all, -1)));
        call->out[i] = bxi_as_dtype(reordered(self, all), bx_dtype_of(call->in[BXI_RECURRENCE_STEPS]));
    }
    call->out[BXI_RECURRENCE_END_HIDDEN] = with_cell_axis(self, self->state.hidden);
    call->out[BXI_RECURRENCE_END_MEMORY] = with_cell_axis(self, self->state.memory);
}

static void step_forward(walk *self, int64_t step, bxi_cell_activation activation) {
    bx_scope scope = bx_scope_begin();
    bxi_cell cell = self->attrs.cell;
    bxi_cell_state before = self->state;
    bx_tensor *is_active = bx_select(self->is_active, 0, step), *zero = bx_scalar(0);
    bx_tensor *from_input = input_at(self, BXI_RECURRENCE_STEPS, step);
    bx_tensor *from_hidden = times_own_matrix(self, before.hidden, bx_transpose(self->weight, 1, 2));
    if (cell == BXI_CELL_GRU) {
        bx_tensor *none = bxi_zeros_like(before.memory->array);
        from_hidden = bx_add(from_hidden, bx_concat(BX_LIST(none, none, before.memory), 1));
    }
    bxi_cell_state after = bxi_cell_step(cell, activation, from_input, from_hidden, before);
    bx_tensor *out[BXI_RECURRENCE_OUTPUTS] = {
        [BXI_RECURRENCE_RESULT] = bx_where(is_active, after.hidden, zero),
        [BXI_RECURRENCE_END_HIDDEN] = bx_where(is_active, after.hidden, before.hidden),
        [BXI_RECURRENCE_END_MEMORY] = bx_where(is_active, after.memory, before.memory),
        [BXI_RECURRENCE_BEFORE] = before.hidden,
    };
    if (self->call->out_count > BXI_RECURRENCE_TRACE)
        out[BXI_RECURRENCE_TRACE] =
            bx_where(is_active, trace_of_step(cell, from_input, from_hidden, before.memory), zero);
    end_step(self, scope, step, out);
}

static void step_backward(walk *self, int64_t step) {
    bx_scope scope = bx_scope_begin();
    bxi_cell cell = self->attrs.cell;
    bxi_cell_state after = self->state;
    bx_tensor *is_active = bx_select(self->is_active, 0, step), *zero = bx_scalar(0);
    step_gradient local = {
        .hidden_before = input_at(self, BXI_RECURRENCE_SAVED_BEFORE, step),
        .carried = {bx_add(after.hidden, input_at(self, BXI_RECURRENCE_RESULT_GRAD, step)), after.memory}};
    size_t parts = (size_t)bxi_cell_trace_parts(cell);
    bx_split(input_at(self, BXI_RECURRENCE_STEPS, step), 1, NULL, local.trace, parts);
    for (size_t i = 0; i < parts; i++) local.trace_grad[i] = zero;
    if (self->sequences[BXI_RECURRENCE_TRACE_GRAD])
        bx_split(input_at(self, BXI_RECURRENCE_TRACE_GRAD, step), 1, NULL, local.trace_grad, parts);
    if (cell == BXI_CELL_LSTM)
        lstm_gradient(&local);
    else if (cell == BXI_CELL_GRU)
        gru_gradient(&local);
    else
        rnn_gradient(&local, cell);

    bx_tensor *share = bx_where(is_active, local.from_hidden, zero);
    bx_tensor *hidden = bx_add(local.carried.hidden, times_own_matrix(self, share, self->weight));
    bx_tensor *out[BXI_RECURRENCE_OUTPUTS] = {
        [BXI_RECURRENCE_RESULT] = bx_where(is_active, local.from_input, zero),
        [BXI_RECURRENCE_END_HIDDEN] = bx_add(bx_where(is_active, hidden, after.hidden),
                                             input_at(self, BXI_RECURRENCE_BEFORE_GRAD, step)),
        [BXI_RECURRENCE_END_MEMORY] = bx_where(is_active, local.carried.memory, after.memory),
        [BXI_RECURRENCE_SHARE_GRAD] = share,
    };
    end_step(self, scope, step, out);
}

void bxi_unroll_recurrence(const bxi_call *call, bxi_cell_activation activation) {
    walk self;
    if (begin_walk(&self, call)) return;
    for (int64_t step = 0; step < self.steps && !bxi_failed(); step++) step_forward(&self, step, activation);
    end_walk(&self);
}

void bxi_unroll_recurrence_grad(const bxi_call *call) {
    walk self;
    if (begin_walk(&self, call)) return;
    for (int64_t step = self.steps - 1; step >= 0 && !bxi_failed(); step--) step_backward(&self, step);
    end_walk(&self);
}
