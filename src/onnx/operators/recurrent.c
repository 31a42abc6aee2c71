/* RNN, GRU and LSTM: one op for the sequence where their options allow, and otherwise unrolled over time. */
#include "onnx/operator.h"
#include "ops/recurrence.h"

#include <string.h>
#include <strings.h>

enum {
    INPUT,
    INPUT_WEIGHT,
    STATE_WEIGHT,
    BIAS,
    LENGTHS,
    FIRST_STATE,
    FIRST_MEMORY,
    PEEPHOLES
};

enum {
    MOST_ACTIVATIONS = 3,
    MOST_GATES = 4
};

/* It has one of the two functions. The second takes the first `parameter_count` of alpha and beta. */
typedef struct activation {
    const char *name;
    bx_activation plain;
    bx_tensor *(*tuned)(bx_tensor *x, double alpha, double beta);
    int parameter_count;
    double alpha, beta;
} activation;

/* One direction of a layer. */
typedef struct cell {
    const bxi_onnx_call *op;
    int64_t width;
    bx_tensor *weight, *bias, *peepholes; /* the state's; the last two may be NULL */
    activation activations[MOST_ACTIVATIONS];
} cell;

typedef struct state {
    bx_tensor *hidden, *memory;
} state;

typedef struct cell_kind {
    state (*step)(const cell *self, bx_tensor *from_input, state before);
    size_t activation_count;
    const char *activations[MOST_ACTIVATIONS];
    bxi_cell whole_sequence;
    int gate_order[MOST_GATES]; /* where the file has each of that cell's gates */
} cell_kind;

/* ---- Activations ---- */

static bx_tensor *affine(bx_tensor *x, double alpha, double beta) {
    return bx_add_scalar(bx_mul_scalar(x, alpha), beta);
}

static bx_tensor *elu(bx_tensor *x, double alpha, double beta) {
    (void)beta;
    return bx_elu(x, alpha);
}

static bx_tensor *hard_sigmoid(bx_tensor *x, double alpha, double beta) {
    return bx_hardtanh(affine(x, alpha, beta), 0, 1);
}

static bx_tensor *leaky_relu(bx_tensor *x, double alpha, double beta) {
    (void)beta;
    return bx_leaky_relu(x, alpha);
}

static bx_tensor *scaled_tanh(bx_tensor *x, double alpha, double beta) {
    return bx_mul_scalar(bx_tanh(bx_mul_scalar(x, beta)), alpha);
}

static bx_tensor *thresholded_relu(bx_tensor *x, double alpha, double beta) {
    (void)beta;
    return bx_trelu(x, alpha);
}

static const activation activations[] = {
    {"Affine", .tuned = affine, .parameter_count = 2, .alpha = 1},
    {"Elu", .tuned = elu, .parameter_count = 1, .alpha = 1},
    {"HardSigmoid", .tuned = hard_sigmoid, .parameter_count = 2, .alpha = 0.2F, .beta = 0.5},
    {"LeakyRelu", .tuned = leaky_relu, .parameter_count = 1, .alpha = 0.01F},
    {"Relu", bx_relu},
    {"ScaledTanh", .tuned = scaled_tanh, .parameter_count = 2, .alpha = 1, .beta = 1},
    {"Sigmoid", bx_sigmoid},
    {"Softplus", bx_softplus},
    {"Softsign", bx_softsign},
    {"Tanh", bx_tanh},
    {"ThresholdedRelu", .tuned = thresholded_relu, .parameter_count = 1, .alpha = 1},
};

static activation find_activation(const char *name, size_t length) {
    for (size_t i = 0; i < BXI_COUNT(activations); i++)
        if (strlen(activations[i].name) == length && strncasecmp(activations[i].name, name, length) == 0)
            return activations[i];
    bxi_raise(BX_ERROR_UNSUPPORTED, "the activation '%.*s' is not supported", (int)length,
              length ? name : "");
    return activations[0];
}

/* Each activation that has an alpha or a beta takes the next of that list, through both directions. */
static void choose_activations(cell *self, const cell_kind *kind, size_t direction) {
    const Onnx__AttributeProto *given = bxi_attribute(self->op, "activations");
    bxi_reals alphas = bxi_attribute_reals(self->op, "activation_alpha");
    bxi_reals betas = bxi_attribute_reals(self->op, "activation_beta");
    size_t next_alpha = 0, next_beta = 0;
    for (size_t i = 0; i < (direction + 1) * kind->activation_count; i++) {
        const char *usual = kind->activations[i % kind->activation_count];
        activation chosen = given && i < given->n_strings
                                ? find_activation((const char *)given->strings[i].data, given->strings[i].len)
                                : find_activation(usual, strlen(usual));
        if (chosen.parameter_count > 0 && next_alpha < alphas.count) chosen.alpha = alphas.at[next_alpha++];
        if (chosen.parameter_count > 1 && next_beta < betas.count) chosen.beta = betas.at[next_beta++];
        self->activations[i % kind->activation_count] = chosen;
    }
}

static bx_tensor *apply(const activation *function, bx_tensor *x) {
    return function->plain ? function->plain(x) : function->tuned(x, function->alpha, function->beta);
}

static bx_tensor *activate(const cell *self, int which, bx_tensor *x) {
    double limit = bxi_attribute_real(self->op, "clip", 0);
    return apply(&self->activations[which], limit > 0 ? bx_hardtanh(x, -limit, limit) : x);
}

/* ---- Steps ---- */

static bx_tensor *gates(const cell *self, bx_tensor *x, int axis, int first, int count) {
    return x ? bx_slice(x, axis, first * self->width, (first + count) * self->width, 1) : NULL;
}

static state rnn_step(const cell *self, bx_tensor *from_input, state before) {
    return (state){activate(self, 0, bx_add(from_input, bx_linear(before.hidden, self->weight, self->bias)))};
}

static bx_tensor *project(const cell *self, bx_tensor *hidden, int first, int count) {
    return bx_linear(hidden, gates(self, self->weight, 0, first, count),
                     gates(self, self->bias, 0, first, count));
}

static state gru_step(const cell *self, bx_tensor *from_input, state before) {
    bx_tensor *hidden = before.hidden;
    bx_tensor *both =
        activate(self, 0, bx_add(gates(self, from_input, 1, 0, 2), project(self, hidden, 0, 2)));
    bx_tensor *update = gates(self, both, 1, 0, 1), *reset = gates(self, both, 1, 1, 1);
    bx_tensor *recalled = bxi_attribute_int(self->op, "linear_before_reset", 0)
                              ? bx_mul(reset, project(self, hidden, 2, 1))
                              : project(self, bx_mul(reset, hidden), 2, 1);
    bx_tensor *candidate = activate(self, 1, bx_add(gates(self, from_input, 1, 2, 1), recalled));
    return (state){bx_add(candidate, bx_mul(update, bx_sub(hidden, candidate)))};
}

static bx_tensor *lstm_gate(const cell *self, bx_tensor *sums, int index, bx_tensor *memory) {
    bx_tensor *sum = gates(self, sums, 1, index, 1);
    if (self->peepholes) sum = bx_add(sum, bx_mul(gates(self, self->peepholes, 0, index, 1), memory));
    return activate(self, 0, sum);
}

/* The gates are in the order input, output, forget, candidate. */
static state lstm_step(const cell *self, bx_tensor *from_input, state before) {
    bx_tensor *sums = bx_add(from_input, bx_linear(before.hidden, self->weight, self->bias));
    bx_tensor *admit = lstm_gate(self, sums, 0, before.memory);
    bx_tensor *retain = bxi_attribute_int(self->op, "input_forget", 0)
                            ? bx_sub(bx_scalar(1), admit)
                            : lstm_gate(self, sums, 2, before.memory);
    bx_tensor *memory =
        bx_add(bx_mul(retain, before.memory), bx_mul(admit, activate(self, 1, gates(self, sums, 1, 3, 1))));
    return (state){bx_mul(lstm_gate(self, sums, 1, memory), apply(&self->activations[2], memory)), memory};
}

/* ---- Unrolled ---- */

static bx_tensor *of_direction(const bxi_onnx_call *op, size_t input, int axis, size_t direction) {
    return op->in[input] ? bx_select(op->in[input], axis, (int64_t)direction) : NULL;
}

/* A sequence that has ended keeps its state, and gives zeros. Frees the step's temporaries. */
static bx_tensor *advance(const cell *self, const cell_kind *kind, bx_tensor *from_inputs, int64_t time,
                          state *now) {
    bx_scope scope = bx_scope_begin();
    state next = kind->step(self, bx_select(from_inputs, 0, time), *now);
    bx_tensor *results[] = {next.hidden, next.hidden, next.memory}, *lengths = self->op->in[LENGTHS];
    if (lengths) {
        bx_tensor *is_running = bx_unsqueeze(bx_greater(lengths, bx_integer(time)), 1);
        results[0] = bx_where(is_running, next.hidden, bx_scalar(0));
        results[1] = bx_where(is_running, next.hidden, now->hidden);
        if (next.memory) results[2] = bx_where(is_running, next.memory, now->memory);
    }
    bxi_scope_return_all(scope, results, BXI_COUNT(results));
    *now = (state){results[1], results[2]};
    return results[0];
}

/* Gives [time, batch, width], and the last state. */
static bx_tensor *run_direction(const bxi_onnx_call *op, const cell_kind *kind, size_t direction,
                                bool is_reversed, state *now) {
    int layout = bxi_attribute_int(op, "layout", 0) != 0;
    bx_tensor *x = bx_move_axis(op->in[INPUT], layout, 0), *biases[2] = {NULL, NULL};
    if (op->in[BIAS]) bx_split(of_direction(op, BIAS, 0, direction), 0, NULL, biases, 2);
    cell self = {op, bx_dim(op->in[STATE_WEIGHT], 2), of_direction(op, STATE_WEIGHT, 0, direction), biases[1],
                 of_direction(op, PEEPHOLES, 0, direction)};
    choose_activations(&self, kind, direction);

    bx_tensor *from_inputs = bx_linear(x, of_direction(op, INPUT_WEIGHT, 0, direction), biases[0]);
    bx_tensor *zeros = bx_zeros(BX_SHAPE(bx_dim(x, 1), self.width), BX_LIKE(x));
    *now = (state){op->in[FIRST_STATE] ? of_direction(op, FIRST_STATE, layout, direction) : zeros,
                   op->in[FIRST_MEMORY] ? of_direction(op, FIRST_MEMORY, layout, direction) : zeros};
    int64_t steps = bx_dim(x, 0);
    if (steps == 0) return bx_broadcast(zeros, BX_SHAPE(0, bx_dim(x, 1), self.width));
    bx_tensor **outputs = bxi_failed() ? NULL : bxi_scope_tensors((size_t)steps);
    for (int64_t i = 0; outputs && i < steps && !bxi_failed(); i++) {
        int64_t time = is_reversed ? steps - 1 - i : i;
        outputs[time] = advance(&self, kind, from_inputs, time, now);
    }
    return bxi_failed() ? NULL : bx_stack((bx_list){(size_t)steps, outputs}, 0);
}

/* Gives [time, directions, batch, width]. */
static bx_tensor *run_unrolled(const bxi_onnx_call *op, const cell_kind *kind, bxi_direction way,
                               int layout) {
    size_t count = way == BXI_DIRECTION_BOTH ? 2 : 1;
    bx_tensor *outputs[2], *hiddens[2], *memories[2];
    for (size_t i = 0; i < count; i++) {
        state last;
        outputs[i] = run_direction(op, kind, i, bxi_cell_is_reversed(way, (int64_t)i), &last);
        hiddens[i] = last.hidden;
        memories[i] = last.memory;
    }
    op->out[1] = bx_stack((bx_list){count, hiddens}, layout);
    if (op->out_count > 2) op->out[2] = bx_stack((bx_list){count, memories}, layout);
    return bx_stack((bx_list){count, outputs}, 1);
}

/* ---- As one op ---- */

static bool has_activations(const bxi_onnx_call *op, const cell_kind *kind, size_t directions,
                            const char *const *names) {
    for (size_t direction = 0; direction < directions; direction++) {
        cell self = {op};
        choose_activations(&self, kind, direction);
        for (size_t i = 0; i < MOST_ACTIVATIONS && names[i]; i++)
            if (self.activations[i].name && strcmp(self.activations[i].name, names[i]) != 0) return false;
    }
    return true;
}

static bool has_shape(bx_tensor *x, bx_shape shape) {
    return !x || bxi_shape_equal(&x->array->shape, &shape);
}

/* Anything else is left to the unrolled ops, which refuse it or broadcast it. */
static bool has_plain_shapes(const bxi_onnx_call *op, int gates, int64_t directions, int layout) {
    bx_tensor *const *in = op->in;
    if (bx_rank(in[INPUT]) != 3 || bx_rank(in[STATE_WEIGHT]) != 3) return false;
    int64_t batch = bx_dim(in[INPUT], !layout), width = bx_dim(in[STATE_WEIGHT], 2), rows = gates * width;
    bx_shape state_shape = layout ? BX_SHAPE(batch, directions, width) : BX_SHAPE(directions, batch, width);
    return bxi_is_float(bx_dtype_of(in[INPUT])) && width > 0 &&
           has_shape(in[INPUT_WEIGHT], BX_SHAPE(directions, rows, bx_dim(in[INPUT], 2))) &&
           has_shape(in[STATE_WEIGHT], BX_SHAPE(directions, rows, width)) &&
           has_shape(in[BIAS], BX_SHAPE(directions, 2 * rows)) && has_shape(in[LENGTHS], BX_SHAPE(batch)) &&
           has_shape(in[FIRST_STATE], state_shape) && has_shape(in[FIRST_MEMORY], state_shape);
}

/* A lone step, as streaming models take, does not repay putting the weights in another order. */
static bool fits_one_op(const bxi_onnx_call *op, const cell_kind *kind, int layout,
                        bxi_recurrent_layer *layer) {
    size_t directions = layer->direction == BXI_DIRECTION_BOTH ? 2 : 1;
    static const char *const rectified[MOST_ACTIVATIONS] = {"Relu"};
    layer->cell = kind->whole_sequence;
    if (op->in[PEEPHOLES] || bxi_attribute_real(op, "clip", 0) > 0 ||
        bxi_attribute_int(op, "input_forget", 0) ||
        (layer->cell == BXI_CELL_GRU && !bxi_attribute_int(op, "linear_before_reset", 0)) ||
        !has_plain_shapes(op, bxi_cell_gates(layer->cell), (int64_t)directions, layout) ||
        bx_dim(op->in[INPUT], layout) < 2)
        return false;
    if (has_activations(op, kind, directions, kind->activations)) return true;
    layer->cell = BXI_CELL_RELU;
    return kind->whole_sequence == BXI_CELL_TANH && has_activations(op, kind, directions, rectified);
}

static bx_tensor *in_gate_order(const cell_kind *kind, bx_tensor *x) {
    size_t count = (size_t)bxi_cell_gates(kind->whole_sequence);
    bx_tensor *given[MOST_GATES], *ordered[MOST_GATES];
    if (!x || count == 1) return x;
    bx_split(x, 1, NULL, given, count);
    for (size_t i = 0; i < count; i++) ordered[i] = given[kind->gate_order[i]];
    return bx_concat((bx_list){count, ordered}, 1);
}

static bx_tensor *with_axes_swapped(bx_tensor *x, bool swaps) {
    return x && swaps ? bx_transpose(x, 0, 1) : x;
}

static bx_tensor *run_as_one_op(const bxi_onnx_call *op, const cell_kind *kind, int layout,
                                bxi_recurrent_layer layer) {
    bx_tensor *biases[2] = {NULL, NULL};
    if (op->in[BIAS]) bx_split(op->in[BIAS], 1, NULL, biases, 2);
    layer.input_weight = in_gate_order(kind, op->in[INPUT_WEIGHT]);
    layer.hidden_weight = in_gate_order(kind, op->in[STATE_WEIGHT]);
    layer.input_bias = in_gate_order(kind, biases[0]);
    layer.hidden_bias = in_gate_order(kind, biases[1]);
    bxi_cell_state ends = {with_axes_swapped(op->in[FIRST_STATE], layout),
                           with_axes_swapped(op->in[FIRST_MEMORY], layout)};
    bx_tensor *y = bxi_recur(&layer, with_axes_swapped(op->in[INPUT], layout), op->in[LENGTHS], &ends);
    op->out[1] = with_axes_swapped(ends.hidden, layout);
    if (op->out_count > 2) op->out[2] = with_axes_swapped(ends.memory, layout);
    return bx_transpose(y, 1, 2);
}

/* ---- The operators ---- */

static bx_tensor *recur(const bxi_onnx_call *op, const cell_kind *kind) {
    bxi_recurrent_layer layer = {.direction =
                                     bxi_attribute_choice(op, "direction", "forward reverse bidirectional")};
    int layout = bxi_attribute_int(op, "layout", 0) != 0;
    bx_tensor *y = fits_one_op(op, kind, layout, &layer) ? run_as_one_op(op, kind, layout, layer)
                                                         : run_unrolled(op, kind, layer.direction, layout);
    return layout ? bx_move_axis(y, 2, 0) : y;
}

static bx_tensor *rnn(const bxi_onnx_call *op) {
    return recur(op, &(cell_kind){rnn_step, 1, {"Tanh"}, BXI_CELL_TANH});
}

static bx_tensor *gru(const bxi_onnx_call *op) {
    return recur(op, &(cell_kind){gru_step, 2, {"Sigmoid", "Tanh"}, BXI_CELL_GRU, .gate_order = {1, 0, 2}});
}

static bx_tensor *lstm(const bxi_onnx_call *op) {
    return recur(
        op,
        &(cell_kind){lstm_step, 3, {"Sigmoid", "Tanh", "Tanh"}, BXI_CELL_LSTM, .gate_order = {0, 2, 3, 1}});
}

#define COMMON                                                                                               \
    "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"
#define STATES (BXI_INPUT(FIRST_STATE) | BXI_INPUT(FIRST_MEMORY))

const bxi_onnx_operator bxi_onnx_recurrent[] = {
    {"GRU", gru, 3, 6, COMMON " linear_before_reset", 2, .fixed_inputs = STATES},
    {"LSTM", lstm, 3, 8, COMMON " input_forget", 3, .fixed_inputs = STATES},
    {"RNN", rnn, 3, 6, COMMON, 2, .fixed_inputs = STATES},
    {0},
};
