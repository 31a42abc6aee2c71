/* Recurrent layers as one op, against plain loops. tests/nn/reference.c has PyTorch's answers for the
 * modules. */
#include "ops/recurrence.h"
#include "support/harness.h"

enum {
    X,
    INPUT_WEIGHT,
    HIDDEN_WEIGHT,
    BIASES,  /* [2, D, G H] */
    STATES,  /* [2, D, N, H] */
    LENGTHS, /* optional */
    MOST_UNITS = 300,
};

typedef struct layer_case {
    bxi_cell cell;
    bxi_direction direction;
    bool has_lengths;
    bxi_cell_activation activation;
} layer_case;

/* Every step's result, then the last hidden state and an LSTM's last memory: [T + 2, N, D, H]. */
static bx_tensor *run_layer(bx_tensor *const *in, const void *data) {
    const layer_case *self = data;
    bxi_recurrent_layer layer = {self->cell,
                                 self->direction,
                                 self->activation,
                                 in[INPUT_WEIGHT],
                                 in[HIDDEN_WEIGHT],
                                 bx_select(in[BIASES], 0, 0),
                                 bx_select(in[BIASES], 0, 1)};
    bool is_lstm = self->cell == BXI_CELL_LSTM;
    bxi_cell_state state = {bx_select(in[STATES], 0, 0), is_lstm ? bx_select(in[STATES], 0, 1) : NULL};
    bx_tensor *y = bxi_recur(&layer, in[X], self->has_lengths ? in[LENGTHS] : NULL, &state);
    bx_tensor *ends = bx_stack(BX_LIST(state.hidden, is_lstm ? state.memory : state.hidden), 0);
    return bx_concat(BX_LIST(y, bx_transpose(ends, 1, 2)), 0);
}

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static double affine(const host_array *weight, const double *bias, int64_t row, const double *x) {
    int64_t width = weight->shape.dims[2];
    double sum = bias[row];
    for (int64_t i = 0; i < width; i++) sum += weight->at[row * width + i] * x[i];
    return sum;
}

static void plain_step(const host_array *in, const layer_case *self, int64_t cell, const double *x, double *h,
                       double *c) {
    int64_t rows = in[HIDDEN_WEIGHT].shape.dims[1], units = in[HIDDEN_WEIGHT].shape.dims[2];
    double next[MOST_UNITS];
    for (int64_t unit = 0; unit < units; unit++) {
        double a[4] = {0}, b[4] = {0};
        for (int64_t gate = 0; gate < rows / units; gate++) {
            int64_t row = cell * rows + gate * units + unit;
            a[gate] = affine(&in[INPUT_WEIGHT], in[BIASES].at, row, x);
            b[gate] = affine(&in[HIDDEN_WEIGHT], in[BIASES].at + in[BIASES].count / 2, row, h);
        }
        double sum = a[0] + b[0], second = logistic(a[1] + b[1]);
        next[unit] = self->activation              ? logistic(sum)
                     : self->cell == BXI_CELL_RELU ? fmax(sum, 0)
                                                   : tanh(sum);
        if (self->cell == BXI_CELL_GRU)
            next[unit] = (1 - second) * tanh(a[2] + logistic(sum) * b[2]) + second * h[unit];
        if (self->cell != BXI_CELL_LSTM) continue;
        c[unit] = second * c[unit] + logistic(sum) * tanh(a[2] + b[2]);
        next[unit] = logistic(a[3] + b[3]) * tanh(c[unit]);
    }
    memcpy(h, next, (size_t)units * sizeof *h);
}

static host_array plain_layer(const host_array *in, const void *data) {
    const layer_case *self = data;
    int64_t steps = in[X].shape.dims[0], samples = in[X].shape.dims[1], features = in[X].shape.dims[2];
    int64_t cells = in[HIDDEN_WEIGHT].shape.dims[0], units = in[HIDDEN_WEIGHT].shape.dims[2];
    host_array result = host_zeros(BX_SHAPE(steps + 2, samples, cells, units));
    size_t bytes = (size_t)units * sizeof(double);
    for (int64_t lane = 0, pitch = samples * cells * units; lane < samples * cells; lane++) {
        int64_t sample = lane / cells, cell = lane % cells;
        int64_t length = self->has_lengths ? (int64_t)fmin(in[LENGTHS].at[sample], (double)steps) : steps;
        double *y = result.at + lane * units, *h = y + steps * pitch, *c = h + pitch;
        memcpy(h, in[STATES].at + (cell * samples + sample) * units, bytes);
        memcpy(c, in[STATES].at + pitch + (cell * samples + sample) * units, bytes);
        for (int64_t step = 0; step < length; step++) {
            int64_t time = self->direction == BXI_DIRECTION_REVERSE || cell == 1 ? length - 1 - step : step;
            plain_step(in, self, cell, in[X].at + (time * samples + sample) * features, h, c);
            memcpy(y + time * pitch, h, bytes);
        }
        if (self->cell != BXI_CELL_LSTM) memcpy(c, h, bytes);
    }
    return result;
}

// clang-format off
#define SMALL(...) {DIMS(__VA_ARGS__), -0.7, 0.7}
#define LAYER(cells, gates) INPUT(4, ANY, 2), SMALL(cells, (gates) * INT64_C(3), 2), SMALL(cells, (gates) * INT64_C(3), 3), \
                            SMALL(2, cells, (gates) * INT64_C(3)), SMALL(2, cells, ANY, 3)
#define SOME_LENGTHS {DIMS(ANY), 0, 6, BX_I32}
#define ROW(name, ...) "recurrence/" name, run_layer, plain_layer, .data = &(layer_case){__VA_ARGS__}

static const op_row rows[] = {
    {ROW("lstm", BXI_CELL_LSTM), .inputs = {LAYER(1, 4)}},
    {ROW("lstm_both_ways", BXI_CELL_LSTM, BXI_DIRECTION_BOTH, .has_lengths = true), .inputs = {LAYER(2, 4), SOME_LENGTHS}},
    {ROW("gru_reversed", BXI_CELL_GRU, BXI_DIRECTION_REVERSE), .inputs = {LAYER(1, 3)}},
    {ROW("gru_both_ways", BXI_CELL_GRU, BXI_DIRECTION_BOTH, .has_lengths = true), .inputs = {LAYER(2, 3), SOME_LENGTHS}},
    {ROW("tanh", BXI_CELL_TANH, BXI_DIRECTION_BOTH, .has_lengths = true), .inputs = {LAYER(2, 1), SOME_LENGTHS}},
    {ROW("relu", BXI_CELL_RELU), .inputs = {LAYER(1, 1)}},
    {ROW("own_activation", BXI_CELL_TANH, BXI_DIRECTION_BOTH, .has_lengths = true, .activation = bx_sigmoid),
     .inputs = {LAYER(2, 1), SOME_LENGTHS}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

/* ---- Sizes that take several patches, blocks and teams ---- */

static void layer_function(bx_list inputs, bx_tensor **outputs, void *context) {
    outputs[0] = run_layer(inputs.items, context);
}

static void with_gradients(const layer_case *self, bx_tensor *const *given, bx_dtype dtype, bx_device device,
                           bx_tensor **results) {
    bx_tensor *in[LENGTHS + 1];
    for (int i = 0; i <= LENGTHS; i++)
        in[i] = bx_to_device(i < LENGTHS ? bx_cast(given[i], dtype) : given[i], device);
    bx_tensor *untraced = run_layer(in, self);
    bx_tensor *upstream = bx_cast(bx_cast(sample_tensor(device, bx_shape_of(untraced), 9), BX_BF16), dtype);
    assert_ok(bx_vjp(layer_function, (void *)self, (bx_list){LENGTHS + 1, in}, BX_LIST(upstream), results,
                     results + 1));
    assert_identical(results[0], untraced);
}

static void check_large_layer(bx_device device, bxi_cell cell, int64_t samples, int64_t units) {
    const layer_case self = {cell, BXI_DIRECTION_BOTH, .has_lengths = true};
    int64_t steps = 7, features = 4, rows_of_weight = bxi_cell_gates(cell) * units;
    const bx_shape shapes[] = {BX_SHAPE(steps, samples, features), BX_SHAPE(2, rows_of_weight, features),
                               BX_SHAPE(2, rows_of_weight, units), BX_SHAPE(2, 2, rows_of_weight),
                               BX_SHAPE(2, 2, samples, units)};
    bx_tensor *in[LENGTHS + 1], *expected[LENGTHS + 2], *found[LENGTHS + 2], *again[LENGTHS + 2];
    host_array on_host[LENGTHS + 1];
    for (int i = 0; i < LENGTHS; i++) {
        double limit = i == HIDDEN_WEIGHT ? 1 / sqrt((double)units) : 0.5;
        in[i] = host_upload(host_random(shapes[i], -limit, limit, (uint64_t)i), BX_BF16, BX_CPU);
    }
    in[LENGTHS] = host_upload(host_random(BX_SHAPE(samples), 0, (double)steps + 3, 7), BX_I64, BX_CPU);
    with_gradients(&self, in, BX_F64, BX_CPU, expected);
    for (int i = 0; i <= LENGTHS; i++) on_host[i] = host_read(in[i]);
    if (units <= MOST_UNITS)
        check_matches(__FILE__, __LINE__, "f64", expected[0], plain_layer(on_host, &self),
                      tolerance_of(BX_F64));
    const bx_dtype dtypes[] = {BX_F32, BX_BF16, BX_F16};
    for (size_t k = 0; k < 3; k++) {
        with_gradients(&self, in, dtypes[k], device, found);
        with_gradients(&self, in, dtypes[k], device, again);
        for (int i = 0; i <= LENGTHS; i++) assert_matches(found[i], expected[i]);
        assert_identical(again[0], found[0]);
        assert_identical(again[1 + STATES], found[1 + STATES]);
    }
}

DEVICE_TEST(wide_layers_match_f64_and_repeat) {
    check_large_layer(device, BXI_CELL_LSTM, 35, 40);
    check_large_layer(device, BXI_CELL_GRU, 3, 260);
    check_large_layer(device, BXI_CELL_TANH, 11, 33);
}

GPU_TEST(layers_that_fill_the_gpu_match_f64_and_repeat) {
    check_large_layer(device, BXI_CELL_LSTM, 70, 512);
    check_large_layer(device, BXI_CELL_LSTM, 3, 700);
}

/* ---- Costs that must not grow with the number of steps ---- */

static void lstm_gradient(bx_list inputs, bx_tensor **outputs, void *lstm) {
    bx_tape *tape = bx_record(bx_module_parameters(lstm));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_forward(lstm, inputs.items[0]), NULL));
    outputs[0] = bx_grad(grads, bx_module_variable(lstm, "weight_hh_l0"));
}

static int lines_of_plan(bx_module *lstm, bx_tensor *x) {
    bx_compiled *compiled = bx_compile(lstm_gradient, lstm, 1, BX_OPTS(compile, .skip_passes = "all"));
    bx_tensor *gradient;
    assert_ok(bx_call(compiled, BX_LIST(x), &gradient));
    FILE *file = fopen(test_temporary_path("plan"), "w+");
    require(file);
    assert_ok(bx_compiled_print(compiled, file));
    rewind(file);
    int lines = 0;
    for (int letter; (letter = fgetc(file)) != EOF;) lines += letter == '\n';
    assert_int_equal(fclose(file), 0);
    bx_compiled_free(compiled);
    return lines;
}

DEVICE_TEST(a_plan_does_not_grow_with_the_sequence) {
    bx_module *lstm = bx_nn_lstm(3, 4, BX_OPTS(nn_recurrent, .layers = 2, .bidirectional = true));
    assert_ok(bx_module_init(lstm, 1));
    assert_ok(bx_module_to_device(lstm, device));
    assert_int_equal(lines_of_plan(lstm, sample_tensor(device, BX_SHAPE(1000, 2, 3), 1)),
                     lines_of_plan(lstm, sample_tensor(device, BX_SHAPE(10, 2, 3), 1)));
    bx_module_free(lstm);
}
