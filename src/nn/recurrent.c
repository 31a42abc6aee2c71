/* Recurrent cells, and the layers that run them along sequences. */
#include "nn/module.h"

#include "base/options.h"
#include "ops/axis.h"
#include "ops/recurrence.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/matmul.h>
#include <borax/sequence.h>
#include <borax/shape.h>

#include <inttypes.h>

enum {
    MOST_STATES = 2,
    MOST_LAYERS = 1024,
    NAME_CAPACITY = 48
};

typedef struct cell_kind {
    const char *cell_name, *sequence_name;
    bxi_cell cell;
    size_t states;
} cell_kind;

static const cell_kind rnn = {"RNNCell", "RNN", BXI_CELL_TANH, .states = 1};
static const cell_kind gru = {"GRUCell", "GRU", BXI_CELL_GRU, .states = 1};
static const cell_kind lstm = {"LSTMCell", "LSTM", BXI_CELL_LSTM, .states = 2};

typedef struct settings {
    const cell_kind *kind;
    int64_t hidden;
    bxi_cell cell;
    bx_nn_recurrent_opts opts; /* whose activation is NULL if `cell` has it */
    const char *input_names[2 + MOST_STATES];
} settings;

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
    int64_t rows = bxi_cell_gates(config->cell) * config->hidden;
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
    bxi_cell_state after =
        bxi_cell_step(config->cell, config->opts.activation, bx_linear(x, p[WEIGHT_IH], p[BIAS_IH]),
                      bx_linear(state[0], p[WEIGHT_HH], p[BIAS_HH]), (bxi_cell_state){state[0], state[1]});
    outputs[0] = after.hidden;
    if (count > 1) outputs[1] = after.memory;
}

/* ---- Sequences ---- */

static bxi_recurrent_layer find_layer(const bx_module *self, int64_t layer) {
    const settings *config = self->config;
    bool is_both = config->opts.bidirectional;
    bx_tensor *p[PARAMETERS], *reverse[PARAMETERS];
    find_cell(self, layer, false, p);
    if (is_both) find_cell(self, layer, true, reverse);
    for (int i = 0; i < PARAMETERS; i++)
        if (p[i]) p[i] = is_both ? bx_stack(BX_LIST(p[i], reverse[i]), 0) : bx_unsqueeze(p[i], 0);
    return (bxi_recurrent_layer){.cell = config->cell,
                                 .direction = is_both ? BXI_DIRECTION_BOTH : BXI_DIRECTION_FORWARD,
                                 .activation = config->opts.activation,
                                 .input_weight = p[WEIGHT_IH],
                                 .hidden_weight = p[WEIGHT_HH],
                                 .input_bias = p[BIAS_IH],
                                 .hidden_bias = p[BIAS_HH]};
}

static bx_status check_lengths(const bx_module *self, bx_tensor *x, bx_tensor *lengths) {
    if (!lengths ||
        (bx_rank(lengths) == 1 && bx_numel(lengths) == bx_dim(x, 1) && bxi_is_integer(bx_dtype_of(lengths))))
        return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "%s: the lengths are %s %s instead of %" PRId64 " integers", self->kind,
                    bx_dtype_name(bx_dtype_of(lengths)), BXI_SHAPE_TEXT(lengths->array->shape), bx_dim(x, 1));
}

static void sequence_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    const settings *config = self->config;
    const bx_nn_recurrent_opts *opts = &config->opts;
    if (check_rank(self, inputs, 3,
                   opts->batch_first ? "[N, time, features] with some time"
                                     : "[time, N, features] with some time"))
        return;
    size_t states = config->kind->states, layers = (size_t)opts->layers;
    int64_t directions = opts->bidirectional ? 2 : 1;
    bx_tensor *x = opts->batch_first ? bx_transpose(inputs.items[0], 0, 1) : inputs.items[0];
    bx_tensor *lengths = inputs.count > states + 1 ? inputs.items[states + 1] : NULL;
    bx_tensor *first[MOST_STATES] = {0}, **last = bxi_scope_tensors(MOST_STATES * layers);
    if (bxi_failed() || check_lengths(self, x, lengths) ||
        read_state(self, inputs, BX_SHAPE(opts->layers * directions, bx_dim(x, 1), config->hidden), first))
        return;
    if (lengths) lengths = bxi_checked_lengths(lengths, bx_dim(x, 0), bx_device_of(x));

    for (int64_t layer = 0; layer < opts->layers && !bxi_failed(); layer++) {
        if (layer > 0 && opts->dropout > 0) x = bx_forward(bx_module_child(self, "dropout"), x);
        bx_tensor *own[MOST_STATES] = {0};
        for (size_t i = 0; i < states; i++)
            own[i] = bx_slice(first[i], 0, layer * directions, (layer + 1) * directions, 1);
        bxi_cell_state state = {own[0], own[1]};
        bxi_recurrent_layer found = find_layer(self, layer);
        x = bx_flatten(bxi_recur(&found, x, lengths, &state), 2, 3);
        last[layer] = state.hidden;
        last[opts->layers + layer] = state.memory;
    }
    outputs[0] = opts->batch_first ? bx_transpose(x, 0, 1) : x;
    for (size_t i = 1; i < count && !bxi_failed(); i++)
        outputs[i] =
            bx_to_layout(bx_concat((bx_list){layers, last + (i - 1) * layers}, 0), BX_LAYOUT_ROW_MAJOR);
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
    config.cell = opts->activation == bx_relu ? BXI_CELL_RELU : kind->cell;
    if (opts->activation == bx_relu || opts->activation == bx_tanh) opts->activation = NULL;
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
