#include "support/harness.h"

typedef struct ctc_case {
    int64_t blank;
    bool has_lengths;
} ctc_case;

/* Classes are 0 to 3, and the blank is the first or the last. Targets come as 0 to 2. */
enum {
    CLASSES = 4
};

static bx_tensor *run_ctc(bx_tensor *const *in, const void *data) {
    const ctc_case *self = data;
    return bx_ctc(in[0], bx_add(in[1], bx_integer(self->blank == 0)),
                  BX_OPTS(ctc, self->has_lengths ? in[2] : NULL, self->has_lengths ? in[3] : NULL,
                          self->blank, .zero_infinity = true));
}

/* The probability of one path, numbered in base CLASSES, if it spells the target; else zero. */
static double path_probability(const host_array *in, const ctc_case *self, int64_t sample, int64_t path,
                               int64_t frames) {
    int64_t longest = in[1].shape.dims[1], length = self->has_lengths ? (int64_t)in[3].at[sample] : longest;
    int64_t blank = self->blank == 0 ? 0 : CLASSES - 1, previous = blank, spelt = 0;
    double probability = 1;
    for (int64_t frame = 0; frame < frames; frame++, previous = path % CLASSES, path /= CLASSES) {
        int64_t class = path % CLASSES;
        if (class != blank && class != previous &&
            (spelt == length || (int64_t)in[1].at[sample * longest + spelt++] + (blank == 0) != class))
            return 0;
        const double *scores = &in->at[(frame * in->shape.dims[1] + sample) * CLASSES];
        probability *=
            exp(scores[class]) / (exp(scores[0]) + exp(scores[1]) + exp(scores[2]) + exp(scores[3]));
    }
    return spelt == length ? probability : 0;
}

static host_array every_path(const host_array *in, const void *data) {
    const ctc_case *self = data;
    host_array result = host_zeros(BX_SHAPE(in->shape.dims[1]));
    for (int64_t sample = 0; sample < result.count; sample++) {
        int64_t frames = self->has_lengths ? (int64_t)in[2].at[sample] : in->shape.dims[0];
        double total = 0;
        for (int64_t path = 0; path < INT64_C(1) << 2 * frames; path++)
            total += path_probability(in, self, sample, path, frames);
        result.at[sample] = total > 0 ? -log(total) : 0;
    }
    return result;
}

static bx_tensor *run_mean_loss(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_ctc_loss(in[0], bx_add(in[1], bx_integer(1)), BX_OPTS(ctc, .zero_infinity = true), NULL);
}

static host_array mean_per_label(const host_array *in, const void *data) {
    host_array losses = every_path(in, data), mean = host_zeros(BX_RANK0);
    for (int64_t i = 0; i < losses.count; i++) mean.at[0] += losses.at[i] / (double)in[1].count;
    return mean;
}

// clang-format off
static const op_row rows[] = {
    {"ctc_loss", run_mean_loss, mean_per_label, .data = &(ctc_case){0}, .inputs = {INPUT(5, 2, CLASSES), {DIMS(2, 3), 0, 3, BX_I64}}},
    {"ctc", run_ctc, every_path, .data = &(ctc_case){0}, .inputs = {INPUT(5, ANY, CLASSES), {DIMS(ANY, 3), 0, 3, BX_I64}}},
    {"ctc/lengths", run_ctc, every_path, .data = &(ctc_case){-1, true},
     .inputs = {INPUT(5, ANY, CLASSES), {DIMS(ANY, 3), 0, 3, BX_I32}, {DIMS(ANY), 0, 6, BX_I32}, {DIMS(ANY), 0, 4, BX_I64}}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

#define INTEGERS(shape, ...) TYPED_TENSOR(BX_I64, device, shape, __VA_ARGS__)

static bx_tensor *ctc_gradient(bx_tensor *scores, bx_tensor *targets, const bx_ctc_opts *opts,
                               bx_tensor **loss) {
    bx_tape *tape = bx_record(BX_LIST(scores));
    *loss = bx_ctc(scores, targets, opts);
    return bx_grad(bx_backward(tape, bx_sum(*loss, NULL)), scores);
}

DEVICE_TEST(an_impossible_target_costs_infinity_and_gets_no_gradient) {
    bx_tensor *scores = sample_tensor(device, BX_SHAPE(2, 1, 2), 1), *loss;
    assert_elements(ctc_gradient(scores, INTEGERS(BX_SHAPE(1, 2), 1, 1), NULL, &loss), 0, 0, 0, 0);
    assert_elements(loss, INFINITY);
}

DEVICE_TEST(ctc_ignores_whatever_lies_past_the_lengths) {
    bx_tensor *scores = TENSOR(device, BX_SHAPE(2, 1, 2), 0, 0, NAN, INFINITY),
              *one = INTEGERS(BX_SHAPE(1), 1), *loss;
    assert_elements(ctc_gradient(scores, INTEGERS(BX_SHAPE(1, 2), 1, -100), BX_OPTS(ctc, one, one), &loss),
                    0.5, -0.5, 0, 0);
    assert_elements(loss, log(2));
}

DEVICE_TEST(ctc_takes_no_frames_and_no_labels) {
    bx_tensor *nothing = bx_zeros(BX_SHAPE(1, 0), BX_OPTS(tensor, BX_I64, device)), *loss;
    bx_tensor *scores = bx_zeros(BX_SHAPE(3, 1, 2), BX_OPTS(tensor, BX_F32, device));
    assert_elements(bx_ctc(scores, nothing, NULL), 3 * log(2));
    assert_kind(ctc_gradient(bx_slice(scores, 0, 0, 0, 1), nothing, NULL, &loss), BX_F32, device,
                BX_SHAPE(0, 1, 2));
    assert_elements(loss, 0);
}

/* With uniform scores, a single label has T (T + 1) / 2 paths, each far below what a float can hold. */
DEVICE_TEST(ctc_does_not_underflow_on_long_inputs) {
    bx_tensor *scores = bx_zeros(BX_SHAPE(400, 1, 50), BX_OPTS(tensor, BX_F64, device)), *loss;
    bx_tensor *gradient = ctc_gradient(scores, INTEGERS(BX_SHAPE(1, 1), 7), NULL, &loss);
    assert_elements(loss, 400 * log(50) - log(400 * 401 / 2.0));
    assert_elements(bx_select(bx_select(gradient, 2, 7), 0, 0), 1 / 50.0 - 2 / 401.0);
}

DEVICE_TEST(ctc_refuses_bad_arguments) {
    bx_tensor *scores = sample_tensor(device, BX_SHAPE(4, 1, 3), 1),
              *targets = INTEGERS(BX_SHAPE(1, 2), 1, 2);
    assert_refused(bx_ctc(scores, bx_transpose(targets, 0, 1), NULL), BX_ERROR_SHAPE, "ctc", "[4, 1, 3]",
                   "[2, 1]");
    assert_refused(bx_ctc(scores, bx_cast(targets, BX_F32), NULL), BX_ERROR_DTYPE, "ctc", "targets", "f32");
    assert_refused(bx_ctc(bx_cast(scores, BX_I32), targets, NULL), BX_ERROR_DTYPE, "ctc", "i32");
    assert_refused(bx_ctc(scores, targets, BX_OPTS(ctc, .blank = 3)), BX_ERROR_INDEX, "ctc", "blank 3");
    assert_refused(bx_ctc(scores, targets, BX_OPTS(ctc, .input_lengths = targets)), BX_ERROR_SHAPE, "ctc",
                   "input lengths", "[1, 2]");

    /* An input's length, a target's length, and a label. */
    static const double wrong[][3] = {{5, 2, 1}, {-1, 2, 1}, {4, 3, 1}, {4, -1, 1}, {4, 2, 3}, {4, 2, -1}};
    for (size_t i = 0; i < sizeof wrong / sizeof wrong[0]; i++) {
        bx_tensor *loss =
            bx_ctc(scores, INTEGERS(BX_SHAPE(1, 2), 1, wrong[i][2]),
                   BX_OPTS(ctc, INTEGERS(BX_SHAPE(1), wrong[i][0]), INTEGERS(BX_SHAPE(1), wrong[i][1])));
        assert_error(bx_status_of(loss) ? bx_status_of(loss) : bx_synchronize(device), BX_ERROR_INDEX, "ctc");
    }
}
