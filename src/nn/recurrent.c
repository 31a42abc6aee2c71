/* Recurrent cells, and the layers that run them along sequences. */
#include "nn/module.h"

#include "base/options.h"
#include "core/fuse.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/matmul.h>
#include <borax/sequence.h>
#include <borax/shape.h>

#include <inttypes.h>

enum {
    MOST_STATES = 2,
    MOST_GATES = 4,
    MOST_LAYERS = 1024,
    NAME_CAPACITY = 48
};

typedef struct settings settings;

typedef struct cell_kind {
    const char *cell_name, *sequence_name;
    int gates;
    size_t states;
    /* Replaces the state, given the input's and the hidden state's shares of the gates. */
    void (*step)(const settings *config, bx_tensor *from_input, bx_tensor *from_hidden, bx_tensor **state);
} cell_kind;

struct settings {
    const cell_kind *kind;
    int64_t hidden;
    bx_nn_recurrent_opts opts;
    const char *input_names[2 + MOST_STATES];
};

/* ---- One step ---- */

static void rnn_step(const settings *config, bx_tensor *from_input, bx_tensor *from_hidden,
                     bx_tensor **state) {
    state[0] = config->opts.activation(bx_add(from_input, from_hidden));
}

/*
 * The inputs are the reset, update and candidate terms from x, the same three from the hidden state, and then
 * h.
 */
static void gru_gates(const bxi_call *call) {
    bx_tensor *const *input = call->in, *const *hidden = call->in + 3, *h = call->in[6];
    bx_tensor *reset = bx_sigmoid(bx_add(input[0], hidden[0])),
              *update = bx_sigmoid(bx_add(input[1], hidden[1]));
    bx_tensor *candidate = bx_tanh(bx_add(input[2], bx_mul(reset, hidden[2])));
    call->out[0] = bx_add(candidate, bx_mul(update, bx_sub(h, candidate)));
}

static void gru_step(const settings *config, bx_tensor *from_input, bx_tensor *from_hidden,
                     bx_tensor **state) {
    (void)config;
    bx_tensor *parts[7] = {[6] = state[0]};
    bx_split(from_input, -1, NULL, parts, 3);
    bx_split(from_hidden, -1, NULL, parts + 3, 3);
    bxi_fuse(gru_gates, NULL, 0, (bx_list){BXI_COUNT(parts), parts}, state, 1);
}

/* The inputs are the input, forget, cell and output gates before their activations, and then c. */
static void lstm_gates(const bxi_call *call) {
    bx_tensor *const *gate = call->in;
    bx_tensor *c =
        bx_add(bx_mul(bx_sigmoid(gate[1]), call->in[4]), bx_mul(bx_sigmoid(gate[0]), bx_tanh(gate[2])));
    call->out[0] = bx_mul(bx_sigmoid(gate[3]), bx_tanh(c));
    call->out[1] = c;
}

static void lstm_step(const settings *config, bx_tensor *from_input, bx_tensor *from_hidden,
                      bx_tensor **state) {
    (void)config;
    bx_tensor *parts[MOST_GATES + 1] = {[MOST_GATES] = state[1]};
    bx_split(bx_add(from_input, from_hidden), -1, NULL, parts, MOST_GATES);
    bxi_fuse(lstm_gates, NULL, 0, (bx_list){BXI_COUNT(parts), parts}, state, 2);
}

static const cell_kind rnn = {"RNNCell", "RNN", 1, 1, rnn_step};
static const cell_kind gru = {"GRUCell", "GRU", 3, 1, gru_step};
static const cell_kind lstm = {"LSTMCell", "LSTM", 4, 2, lstm_step};

/* ---- Parameters ---- */

enum {
    WEIGHT_IH,
    WEIGHT_HH,
    BIAS_IH,
    BIAS_HH,
    PARAMETERS
};

/*
 * PyTorch's name, such as "weight_ih_l0_reverse". A negative layer means a lone cell, whose names have no
 * suffix.
 */
static const char *parameter_name(int which, int64_t layer, bool reverse, char name[NAME_CAPACITY]) {
    static const char *const stems[PARAMETERS] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    if (layer < 0) return stems[which];
    (void)snprintf(name, NAME_CAPACITY, "%s_l%" PRId64 "%s", stems[which], layer, reverse ? "_reverse" : "");
    return name;
}

static void declare_cell(bx_module *self, const settings *config, int64_t in, int64_t layer, bool reverse) {
    int64_t rows = config->kind->gates * config->hidden;
    const bx_shape shapes[PARAMETERS] = {BX_SHAPE(rows, in), BX_SHAPE(rows, config->hidden), BX_SHAPE(rows),
                                         BX_SHAPE(rows)};
    char name[NAME_CAPACITY];
    for (int i = 0; i < (config->opts.no_bias ? BIAS_IH : PARAMETERS); i++)
        bx_module_declare(self, parameter_name(i, layer, reverse, name), shapes[i],
                          BX_OPTS(module_declare, .init = BX_INIT(DEFAULT, .fan = config->hidden)));
}

static void find_cell(const bx_module *self, int64_t layer, bool reverse, bx_tensor *parameters[PARAMETERS]) {
    char name[NAME_CAPACITY];
    for (int i = 0; i < PARAMETERS; i++)
        parameters[i] = bx_module_variable(self, parameter_name(i, layer, reverse, name));
}

/* The state among the inputs, or zeros like `x`. */
static bx_status read_state(const bx_module *self, bx_list inputs, bx_shape shape, bx_tensor **state) {
    const settings *config = self->config;
    for (size_t i = 0; i < config->kind->states; i++) {
        bx_tensor *given = i + 1 < inputs.count ? inputs.items[i + 1] : NULL;
        if (given && !bxi_shape_equal(&given->array->shape, &shape))
            return bxi_fail(BX_ERROR_SHAPE, "%s: the state '%s' is %s instead of %s%s", self->kind,
                            config->input_names[i + 1], BXI_SHAPE_TEXT(given->array->shape),
                            BXI_SHAPE_TEXT(shape),
                            shape.rank == 3 && bxi_is_integer(given->array->dtype)
                                ? ": lengths come after the state, which may be NULL"
                                : "");
        state[i] = given ? given : bx_zeros(shape, BX_LIKE(inputs.items[0]));
    }
    return BX_OK;
}

static bx_status check_rank(const bx_module *self, bx_list inputs, int rank, const char *form) {
    BXI_TRY(bxi_check_input(inputs.count ? inputs.items[0] : NULL));
    const bx_shape *shape = &inputs.items[0]->array->shape;
    if (shape->rank == rank &&
        (rank == 2 || shape->dims[((const settings *)self->config)->opts.batch_first] > 0))
        return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "%s takes %s, not %s", self->kind, form, BXI_SHAPE_TEXT(*shape));
}

/* ---- Cells ---- */

static void cell_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    const settings *config = self->config;
    bx_tensor *state[MOST_STATES] = {0}, *p[PARAMETERS];
    if (check_rank(self, inputs, 2, "[N, features]")) return;
    bx_tensor *x = inputs.items[0];
    if (read_state(self, inputs, BX_SHAPE(bx_dim(x, 0), config->hidden), state)) return;
    find_cell(self, -1, false, p);
    config->kind->step(config, bx_linear(x, p[WEIGHT_IH], p[BIAS_IH]),
                       bx_linear(state[0], p[WEIGHT_HH], p[BIAS_HH]), state);
    for (size_t i = 0; i < count && i < MOST_STATES; i++) outputs[i] = state[i];
}

/* ---- Sequences ---- */

/* Advances the state, and returns the step's output. Sequences that are not `active` keep theirs and give
 * zeros. */
static bx_tensor *advance(const settings *config, bx_tensor *const *p, bx_tensor *from_input,
                          bx_tensor *active, bx_tensor **state) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *next[MOST_STATES + 1] = {state[0], state[1]};
    config->kind->step(config, from_input, bx_linear(state[0], p[WEIGHT_HH], p[BIAS_HH]), next);
    if (active) next[MOST_STATES] = bx_where(active, next[0], bx_scalar(0));
    for (size_t i = 0; active && i < config->kind->states; i++) next[i] = bx_where(active, next[i], state[i]);
    bxi_scope_return_all(scope, next, BXI_COUNT(next));
    for (size_t i = 0; i < MOST_STATES; i++) state[i] = next[i];
    return active ? next[MOST_STATES] : next[0];
}

/*
 * One layer in one direction, over x [time, N, in]. x's part of the gates does not depend on the state, so
 * one product computes it for every step.
 */
static bx_tensor *run_direction(const bx_module *self, int64_t layer, bool reverse, bx_tensor *x,
                                bx_tensor *active, bx_tensor **state) {
    size_t time = (size_t)bx_dim(x, 0);
    bx_tensor *p[PARAMETERS], **steps = bxi_scope_tensors(time);
    find_cell(self, layer, reverse, p);
    if (!steps || bx_split(bx_linear(x, p[WEIGHT_IH], p[BIAS_IH]), 0, NULL, steps, time))
        return bxi_tensor_error();
    for (size_t i = 0; i < time && !bxi_failed(); i++) {
        size_t t = reverse ? time - 1 - i : i;
        steps[t] = advance(self->config, p, bx_squeeze(steps[t], 0),
                           active ? bx_select(active, 0, (int64_t)t) : NULL, state);
    }
    return bx_stack((bx_list){time, steps}, 0);
}

/* Bools [time, N, 1]: whether each sequence is still going. NULL without lengths. */
static bx_tensor *active_steps(const bx_module *self, bx_tensor *x, bx_tensor *lengths) {
    if (!lengths) return NULL;
    if (bx_rank(lengths) != 1 || bx_numel(lengths) != bx_dim(x, 1) || !bxi_is_integer(bx_dtype_of(lengths))) {
        bxi_raise(BX_ERROR_SHAPE, "%s: the lengths are %s %s instead of %" PRId64 " integers", self->kind,
                  bx_dtype_name(bx_dtype_of(lengths)), BXI_SHAPE_TEXT(lengths->array->shape), bx_dim(x, 1));
        return NULL;
    }
    return bx_less(bxi_iota(bx_device_of(x), &BX_SHAPE(bx_dim(x, 0), 1, 1)), bx_unsqueeze(lengths, 1));
}

static void sequence_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    const settings *config = self->config;
    const bx_nn_recurrent_opts *opts = &config->opts;
    if (check_rank(self, inputs, 3,
                   opts->batch_first ? "[N, time, features] with some time"
                                     : "[time, N, features] with some time"))
        return;
    size_t states = config->kind->states, directions = opts->bidirectional ? 2 : 1,
           cells = (size_t)opts->layers * directions;
    bx_tensor *x = opts->batch_first ? bx_transpose(inputs.items[0], 0, 1) : inputs.items[0];
    bx_tensor *active = active_steps(self, x, inputs.count > states + 1 ? inputs.items[states + 1] : NULL);
    bx_tensor *first[MOST_STATES] = {0}, **last = bxi_scope_tensors(states * cells);
    if (bxi_failed() ||
        read_state(self, inputs, BX_SHAPE((int64_t)cells, bx_dim(x, 1), config->hidden), first))
        return;
    /* Whatever pads a short sequence, even NaN, must not reach a gradient. */
    if (active) x = bx_where(active, x, bx_scalar(0));

    for (size_t cell = 0; cell < cells && !bxi_failed();) {
        int64_t layer = (int64_t)(cell / directions);
        if (layer > 0 && opts->dropout > 0) x = bx_forward(bx_module_child(self, "dropout"), x);
        bx_tensor *halves[2] = {0};
        for (size_t direction = 0; direction < directions; direction++, cell++) {
            bx_tensor *state[MOST_STATES] = {0};
            for (size_t i = 0; i < states; i++) state[i] = bx_select(first[i], 0, (int64_t)cell);
            halves[direction] = run_direction(self, layer, direction == 1, x, active, state);
            for (size_t i = 0; i < states; i++) last[i * cells + cell] = state[i];
        }
        x = opts->bidirectional ? bx_concat((bx_list){2, halves}, 2) : halves[0];
    }
    outputs[0] = opts->batch_first ? bx_transpose(x, 0, 1) : x;
    for (size_t i = 1; i < count && !bxi_failed(); i++)
        outputs[i] = bx_stack((bx_list){cells, last + (i - 1) * cells}, 0);
}

/* ---- Building ---- */

static bx_module *new_recurrent(const cell_kind *kind, bool is_cell, int64_t in, int64_t hidden,
                                const bx_nn_recurrent_opts *given) {
    const char *name = is_cell ? kind->cell_name : kind->sequence_name;
    settings config = {kind, hidden, .input_names = {"input", "h", "c"}};
    bx_nn_recurrent_opts *opts = &config.opts;
    if (BXI_READ_OPTIONS(*opts, given)) return bxi_module_error();
    if (in < 1 || hidden < 1 || hidden > INT32_MAX || opts->layers < 0 || opts->layers > MOST_LAYERS)
        return bxi_module_reject(
            name, "it cannot have %" PRId64 " inputs, %" PRId64 " hidden features and %" PRId64 " layers", in,
            hidden, opts->layers);
    if (opts->activation && kind != &rnn)
        return bxi_module_reject(name, "only a plain RNN takes an activation");
    if (is_cell && (opts->layers > 1 || opts->bidirectional || opts->dropout != 0))
        return bxi_module_reject(name, "a cell has one layer, one direction and no dropout");
    if (!opts->activation) opts->activation = bx_tanh;
    if (!opts->layers) opts->layers = 1;
    config.input_names[kind->states + 1] = "lengths";

    bx_module *self =
        bx_module_new(name, BX_OPTS(module, .forward_many = is_cell ? cell_forward : sequence_forward,
                                    .input_count = kind->states + (is_cell ? 1 : 2),
                                    .output_count = kind->states + !is_cell, BX_CONFIG(config)));
    if (!self->error) self->opts.input_names = ((settings *)self->config)->input_names;
    for (int64_t layer = 0; layer < opts->layers; layer++) {
        declare_cell(self, &config, in, is_cell ? -1 : layer, false);
        if (opts->bidirectional) declare_cell(self, &config, in, layer, true);
        in = opts->bidirectional ? 2 * hidden : hidden;
    }
    return opts->dropout != 0 ? bx_module_add(self, "dropout", bx_nn_dropout(opts->dropout, NULL)) : self;
}

bx_module *bx_nn_rnn_cell(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts) {
    return new_recurrent(&rnn, true, in, hidden, opts);
}

bx_module *bx_nn_gru_cell(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts) {
    return new_recurrent(&gru, true, in, hidden, opts);
}

bx_module *bx_nn_lstm_cell(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts) {
    return new_recurrent(&lstm, true, in, hidden, opts);
}

bx_module *bx_nn_rnn(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts) {
    return new_recurrent(&rnn, false, in, hidden, opts);
}

bx_module *bx_nn_gru(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts) {
    return new_recurrent(&gru, false, in, hidden, opts);
}

bx_module *bx_nn_lstm(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts) {
    return new_recurrent(&lstm, false, in, hidden, opts);
}
