/* Scans, loops and branches. */
#include "support/rows.h"

enum {
    STEPS = 4
};

/* h = sin(h w + x), with w captured. It also gives h x. */
static void recur(bx_list in, bx_tensor **out, void *weight) {
    out[0] = bx_sin(bx_add(bx_mul(in.items[0], weight), in.items[1]));
    out[1] = bx_mul(out[0], in.items[1]);
}

static bx_tensor *run_scan(bx_tensor *const *in, const void *reverse) {
    bx_tensor *out[2];
    bx_scan(recur, in[2], BX_LIST(in[0]), BX_LIST(bx_transpose(in[1], 0, 1)), out, 2,
            BX_OPTS(scan, .reverse = reverse));
    return bx_transpose(bx_add(out[1], out[0]), 0, 1);
}

REFERENCE(scanned) {
    host_array y = host_zeros(in[1].shape);
    for (int64_t row = 0; row < in->count; row++) {
        double h = in->at[row], *out = &y.at[row * STEPS];
        for (int k = 0; k < STEPS; k++) {
            int t = data ? STEPS - 1 - k : k;
            h = sin(h * in[2].at[0] + in[1].at[row * STEPS + t]);
            out[t] = h * in[1].at[row * STEPS + t];
        }
        for (int t = 0; t < STEPS; t++) out[t] += h;
    }
    return y;
}

static bx_tensor *has_steps_left(bx_list in, void *context) {
    (void)context;
    return bx_greater(in.items[1], bx_integer(0));
}

static void count_down(bx_list in, bx_tensor **out, void *weight) {
    out[0] = bx_sin(bx_mul(in.items[0], weight));
    out[1] = bx_sub(in.items[1], bx_integer(1));
}

static bx_tensor *run_while(bx_tensor *const *in, const void *most) {
    bx_tensor *out[2];
    bx_while(has_steps_left, count_down, in[1], BX_LIST(in[0], in[2]), out,
             BX_OPTS(while, .max_steps = most ? STEPS : 0));
    return out[0];
}

static double counted_down(const double *in, const void *data) {
    (void)data;
    double x = in[0];
    for (int i = 0; i < (int)in[2]; i++) x = sin(x * in[1]);
    return x;
}

static void scale(bx_list in, bx_tensor **out, void *weight) {
    out[0] = bx_mul(in.items[0], weight);
}

static void bend(bx_list in, bx_tensor **out, void *weight) {
    (void)weight;
    out[0] = bx_sin(in.items[0]);
}

static bx_tensor *run_cond(bx_tensor *const *in, const void *data) {
    (void)data;
    bx_tensor *y;
    bx_cond(in[2], scale, bend, in[1], BX_LIST(in[0]), &y, 1);
    return y;
}

static double chosen(const double *in, const void *data) {
    (void)data;
    return in[2] != 0 ? in[0] * in[1] : sin(in[0]);
}

// clang-format off
#define WEIGHT {DIMS(1), -1, 1}

static const op_row rows[] = {
    {"scan", run_scan, scanned, .inputs = {INPUT(ANY), INPUT(ANY, STEPS), WEIGHT}},
    {"scan/reverse", run_scan, scanned, .inputs = {INPUT(ANY), INPUT(ANY, STEPS), WEIGHT}, .data = "reverse"},
    {"while", run_while, .element = counted_down, .inputs = {INPUT(ANY), WEIGHT, {{0}, 0, STEPS, BX_I32}}, .data = "bounded"},
    {"cond", run_cond, .element = chosen, .inputs = {INPUT(ANY), WEIGHT, {{0}, 0, 2, BX_BOOL}}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

static void unbounded(bx_list in, bx_tensor **out, void *context) {
    (void)context;
    out[0] = run_while(in.items, NULL);
}

static void gradient_of_unbounded(bx_list in, bx_tensor **out, void *context) {
    bx_tensor *grads[3];
    bx_vjp(unbounded, context, in, BX_LIST(in.items[0]), NULL, grads);
    out[0] = grads[1];
}

DEVICE_TEST(an_unbounded_loop_compiles_and_maps_but_its_gradient_is_eager) {
    bx_tensor *x = bx_cast(VECTOR(device, 1, 2, 3), BX_F64),
              *counts = bx_cast(VECTOR(device, 2, 0, 1), BX_I32), *y;
    assert_ok(bx_vmap(unbounded, NULL, BX_LIST(x, x, counts), &y, 1, NULL));
    assert_elements(y, sin(sin(1)), 2, sin(9));
    bx_list in = BX_LIST(x, x, bx_select(counts, 0, 0));
    assert_ok(bx_check_gradients(unbounded, NULL, in, 1, NULL));
    bx_compiled *forward = bx_compile(unbounded, NULL, 1, NULL),
                *backward = bx_compile(gradient_of_unbounded, NULL, 1, NULL);
    assert_ok(bx_call(forward, BX_LIST(x, x, bx_select(counts, 0, 2)), &y));
    assert_elements(y, sin(1), sin(4), sin(9));
    assert_error(bx_call(backward, in, &y), BX_ERROR_TRANSFORM, "max_steps");
    bx_compiled_free(forward);
    bx_compiled_free(backward);
}

typedef struct noisy {
    bx_tensor *generator, *count, *weight;
    int traces;
} noisy;

static void noisy_step(bx_list in, bx_tensor **out, void *context) {
    noisy *self = context;
    self->traces++;
    out[0] = bx_add(bx_mul(bx_dropout(in.items[0], self->generator, 0.25, NULL), self->weight), self->count);
    bx_assign(self->count, bx_add_scalar(self->count, 1));
}

static bx_tensor *train_noisily(noisy *self, bool scans) {
    bx_tape *tape = bx_record(BX_LIST(self->weight));
    bx_tensor *h = bx_ones(bx_shape_of(self->weight), BX_LIKE(self->weight));
    if (scans) bx_scan(noisy_step, self, BX_LIST(h), BX_NO_TENSORS, &h, 1, BX_OPTS(scan, .steps = STEPS));
    for (int i = 0; !scans && i < STEPS; i++) noisy_step(BX_LIST(h), &h, self);
    return bx_concat(BX_LIST(h, bx_grad(bx_backward(tape, bx_sum(h, NULL)), self->weight), self->count), 0);
}

static void train_by_scan(bx_list in, bx_tensor **out, void *context) {
    (void)in;
    out[0] = train_noisily(context, true);
}

DEVICE_TEST(a_body_draws_and_assigns_as_a_plain_loop_does) {
    bx_tensor *results[3];
    for (int way = 0; way < 3; way++) {
        noisy self = {bx_generator(1, device), bx_variable(VECTOR(device, 0)),
                      bx_variable(sample_tensor(device, BX_SHAPE(16), 1))};
        bx_compiled *compiled = bx_compile(train_by_scan, &self, 1, NULL);
        for (int call = 0; call < 2; call++) {
            if (way < 2) results[way] = train_noisily(&self, way);
            if (way == 2) assert_ok(bx_call(compiled, BX_NO_TENSORS, &results[way]));
        }
        assert_matches(results[way], results[0]);
        assert_int_equal(self.traces, way == 0 ? 2 * STEPS : 3 - way);
        bx_compiled_free(compiled);
        bx_free(self.generator);
        bx_free(self.count);
        bx_free(self.weight);
    }
}

static void add_one(bx_list in, bx_tensor **out, void *variable) {
    (void)in;
    bx_assign(variable, bx_add_scalar(variable, 1));
    out[0] = variable;
}

static void double_it(bx_list in, bx_tensor **out, void *variable) {
    (void)in;
    out[0] = bx_mul_scalar(variable, 2);
}

static void assigning_branch(bx_list in, bx_tensor **out, void *variable) {
    bx_cond(in.items[0], add_one, double_it, variable, BX_NO_TENSORS, out, 1);
}

DEVICE_TEST(only_the_chosen_branch_assigns) {
    bx_tensor *variable = bx_variable(VECTOR(device, 5)), *y;
    bx_compiled *compiled = bx_compile(assigning_branch, variable, 1, NULL);
    for (int i = 0; i < 4; i++)
        assert_ok(bx_call(compiled, BX_LIST(bx_cast(VECTOR(device, i % 2 == 0), BX_BOOL)), &y));
    assert_elements(bx_concat(BX_LIST(variable, y), 0), 7, 14);
    bx_compiled_free(compiled);
    bx_free(variable);
}

static void peek(bx_list in, bx_tensor **out, void *context) {
    (void)context;
    out[0] = bx_mul_scalar(in.items[0], bx_item(in.items[0]));
}

TEST(control_flow_refuses_bad_arguments) {
    bx_tensor *one = VECTOR(device, 1), *two = VECTOR(device, 1, 2), *out[2];
    assert_error(bx_scan(scale, two, BX_LIST(one), BX_NO_TENSORS, out, 1, NULL), BX_ERROR_SHAPE, "scan",
                 "[2]", "[1]");
    assert_error(bx_scan(scale, one, BX_LIST(one), BX_LIST(one, two), out, 1, NULL), BX_ERROR_SHAPE, "[2]",
                 "1 steps");
    assert_error(bx_scan(scale, one, BX_LIST(one, one), BX_NO_TENSORS, out, 1, NULL), BX_ERROR_ARGUMENT,
                 "too few");
    assert_error(bx_scan(peek, NULL, BX_LIST(one), BX_LIST(two), out, 1, NULL), BX_ERROR_TRANSFORM,
                 "traced by bx_scan");
    assert_error(bx_while(has_steps_left, count_down, one, BX_LIST(one, two), out, NULL), BX_ERROR_SHAPE,
                 "one bool", "[2]");
    assert_error(bx_cond(one, scale, bend, one, BX_LIST(one), out, 1), BX_ERROR_DTYPE, "cond", "f32");
    assert_int_equal(bx_status_of(out[0]), BX_ERROR_DTYPE);
}
