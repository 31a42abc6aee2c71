/* Plans, their guards, and variables. */
#include "support/tensors.h"

#include <pthread.h>

typedef struct counted {
    int traces;
    double factor;
    bx_tensor *variable;
} counted;

static void scale(bx_list inputs, bx_tensor **outputs, void *context) {
    counted *self = context;
    self->traces++;
    outputs[0] = bx_mul_scalar(inputs.items[0], self->factor);
    if (self->variable && !bx_is_frozen(self->variable))
        outputs[0] = bx_add(outputs[0], bx_exp(self->variable));
}

static bx_tensor *call(bx_compiled *compiled, bx_tensor *x) {
    bx_tensor *y;
    bx_call(compiled, BX_LIST(x), &y);
    return y;
}

DEVICE_TEST(a_plan_is_made_for_each_kind_of_call) {
    counted self = {.factor = 2};
    bx_compiled *compiled = bx_compile(scale, &self, 1, BX_OPTS(compile, .max_plans = 3));
    bx_tensor *square = TENSOR(device, BX_SHAPE(2, 2), 1, 2, 3, 4), *first = call(compiled, square);
    assert_elements(call(compiled, bx_neg(square)), -2, -4, -6, -8);
    assert_elements(call(compiled, bx_ones(BX_SHAPE(2, 2), BX_LIKE(square))), 2, 2, 2, 2);
    assert_elements(call(compiled, bx_slice(TENSOR(device, BX_SHAPE(3, 2), 0, 0, 5, 6, 7, 8), 0, 1, 3, 1)),
                    10, 12, 14, 16);
    assert_elements(first, 2, 4, 6, 8);
    assert_int_equal(self.traces, 1);

    assert_elements(call(compiled, bx_transpose(square, 0, 1)), 2, 6, 4, 8);
    assert_kind(call(compiled, bx_cast(square, BX_F64)), BX_F64, device, BX_SHAPE(2, 2));
    call(compiled, square);
    assert_int_equal(self.traces, 3);
    bx_precision outer = bx_set_precision(BX_PRECISION_BF16);
    call(compiled, square);
    bx_set_precision(outer);
    call(compiled, square);
    assert_int_equal(self.traces, 4);
    call(compiled, bx_transpose(square, 0, 1)); /* the least recently used, and so dropped */
    assert_int_equal(self.traces, 5);
    bx_compiled_free(compiled);
}

DEVICE_TEST(folded_values_and_flags_are_watched) {
    counted self = {.factor = 1, .variable = bx_variable(VECTOR(device, 0))};
    bx_compiled *compiled = bx_compile(scale, &self, 1, NULL);
    bx_tensor *x = VECTOR(device, 1, 2);
    assert_elements(call(compiled, x), 2, 3);
    bx_tensor *held = bx_snapshot(self.variable);
    assert_ok(bx_assign(self.variable, bx_log(bx_scalar(3))));
    assert_elements(call(compiled, x), 4, 5);
    assert_elements(held, 0);
    assert_int_equal(self.traces, 1);
    assert_ok(bx_set_frozen(self.variable, true));
    assert_elements(call(compiled, x), 1, 2);
    assert_ok(bx_set_frozen(self.variable, false));
    assert_elements(call(compiled, x), 4, 5);
    assert_int_equal(self.traces, 2);
    bx_compiled_free(compiled);
    bx_free(self.variable);
}

static void rotate_variables(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    bx_tensor *a = inputs.items[0], *b = inputs.items[1], *old = bx_snapshot(a);
    bx_assign(a, bx_flip(b, BX_AXES(0)));
    bx_assign(b, bx_add(old, bx_flip(a, BX_AXES(0))));
    outputs[0] = old;
    outputs[1] = b;
}

DEVICE_TEST(assignments_happen_in_order_and_spare_snapshots) {
    bx_tensor *a = bx_variable(VECTOR(device, 1, 2)), *b = bx_variable(VECTOR(device, 10, 20)), *first[2],
              *second[2];
    bx_compiled *compiled = bx_compile(rotate_variables, NULL, 2, NULL);
    assert_ok(bx_call(compiled, BX_LIST(a, b), first));
    bx_tensor *between = bx_snapshot(a);
    assert_ok(bx_call(compiled, BX_LIST(a, b), second));
    assert_elements(first[0], 1, 2);
    assert_elements(first[1], 11, 22);
    assert_elements(between, 20, 10);
    assert_elements(second[0], 20, 10);
    assert_elements(a, 22, 11);
    assert_elements(b, 31, 32);
    bx_compiled_free(compiled);
    bx_free(a);
    bx_free(b);
}

static void draw(bx_list inputs, bx_tensor **outputs, void *generator) {
    outputs[0] = bx_add(bx_dropout(inputs.items[0], generator, 0.5, NULL),
                        bx_uniform(generator, BX_SHAPE(32), 0, 1, NULL));
}

DEVICE_TEST(draws_are_those_of_eager_code_on_the_cpu) {
    bx_tensor *generator = bx_generator(9, device), *twin = bx_generator(9, BX_CPU), *expected;
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(32), 1);
    bx_compiled *compiled = bx_compile(draw, generator, 1, NULL);
    for (int i = 0; i < 3; i++) {
        draw(BX_LIST(x), &expected, twin);
        assert_identical(call(compiled, bx_to_device(x, device)), expected);
    }
    bx_compiled_free(compiled);
    bx_free(generator);
    bx_free(twin);
}

static void pass_through(bx_list inputs, bx_tensor **outputs, void *captured) {
    outputs[0] = bx_flip(inputs.items[0], BX_AXES(0));
    outputs[1] = captured;
    outputs[2] = bx_ones(BX_SHAPE(2), BX_LIKE(captured));
    outputs[3] = outputs[4] = bx_mul(inputs.items[0], inputs.items[1]);
}

DEVICE_TEST(outputs_may_be_inputs_captures_constants_or_repeats) {
    bx_tensor *outputs[5];
    bx_compiled *compiled = bx_compile(pass_through, VECTOR(device, 7), 5, NULL);
    for (int factor = 2; factor < 4; factor++) {
        assert_ok(bx_call(compiled, BX_LIST(VECTOR(device, 1, factor), bx_scalar(factor)), outputs));
        assert_elements(outputs[0], factor, 1);
        assert_elements(outputs[1], 7);
        assert_elements(outputs[2], 1, 1);
        assert_elements(outputs[3], factor, factor * factor);
        assert_identical(outputs[4], outputs[3]);
    }
    bx_compiled_free(compiled);
}

static void two_layers(bx_list inputs, bx_tensor **outputs, void *weight) {
    outputs[0] = bx_softmax(bx_matmul(bx_tanh(bx_matmul(inputs.items[0], weight)), weight), 1);
}

GPU_TEST(a_plan_is_one_graph_launch) {
    bx_tensor *weight = sample_tensor(device, BX_SHAPE(16, 16), 1),
              *x = sample_tensor(device, BX_SHAPE(8, 16), 2);
    bx_compiled *compiled = bx_compile(two_layers, weight, 1, NULL);
    for (int i = 0; i < 3; i++) bx_free(call(compiled, x));
    uint64_t before = bx_launch_count();
    call(compiled, x);
    assert_int_equal(bx_launch_count() - before, 1);
    bx_compiled_free(compiled);
}

/* Nothing is freed, so every call has new addresses: small ones are staged, and large ones end up uncaptured.
 */
DEVICE_TEST(results_survive_calls_at_ever_new_addresses) {
    enum {
        CALLS = 24
    };
    for (int64_t size = 4; size <= (device.kind == BX_DEVICE_CPU ? 4 : 1 << 21); size <<= 19) {
        counted self = {.factor = 2};
        bx_compiled *compiled = bx_compile(scale, &self, 1, NULL);
        bx_tensor *results[CALLS];
        for (int i = 0; i < CALLS; i++)
            results[i] =
                call(compiled, bx_to_layout(bx_full(BX_SHAPE(size), i, BX_OPTS(tensor, .device = device)),
                                            BX_LAYOUT_ROW_MAJOR));
        bx_compiled_free(compiled);
        for (int i = 0; i < CALLS; i++) assert_elements(bx_mean(results[i], NULL), 2 * i);
    }
}

typedef struct caller {
    bx_compiled *compiled;
    bx_tensor *x, *expected;
    bool agreed;
} caller;

static void *call_repeatedly(void *context) {
    caller *self = context;
    self->agreed = true;
    for (int i = 0; i < 50; i++) {
        bx_scope scope = bx_scope_begin();
        self->agreed &=
            bx_item(bx_vector_norm(bx_sub(call(self->compiled, self->x), self->expected), NULL)) < 1e-5;
        self->agreed &= bx_scope_end(scope) == BX_OK;
    }
    return NULL;
}

DEVICE_TEST(threads_share_a_compiled_function) {
    enum {
        THREADS = 4
    };
    bx_tensor *weight = bx_variable(sample_tensor(device, BX_SHAPE(16, 16), 1));
    bx_compiled *compiled = bx_compile(two_layers, weight, 1, NULL);
    caller callers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        callers[i] = (caller){compiled, sample_tensor(device, BX_SHAPE(8 + i % 2, 16), (uint64_t)i)};
        two_layers(BX_LIST(callers[i].x), &callers[i].expected, weight);
    }
    for (int i = 0; i < THREADS; i++)
        require(!pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]));
    for (int i = 0; i < THREADS; i++) require(!pthread_join(threads[i], NULL) && callers[i].agreed);
    bx_compiled_free(compiled);
    bx_free(weight);
}

static void read_on_host(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_mul_scalar(inputs.items[0], bx_item(inputs.items[0]));
}

TEST(misuse_is_named) {
    bx_compiled *compiled = bx_compile(read_on_host, NULL, 1, NULL);
    assert_refused(call(compiled, VECTOR(BX_CPU, 1)), BX_ERROR_TRANSFORM, "item", "bx_compile", "eagerly");
    bx_compiled_free(compiled);
    assert_null(bx_compile(read_on_host, NULL, 1, BX_OPTS(compile, .skip_passes = "layout, magic")));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "'magic'");
    assert_refused(call(NULL, VECTOR(BX_CPU, 1)), BX_ERROR_ARGUMENT, "bx_compile failed");
}

TEST(debug_mode_reports_a_changed_constant) {
    counted self = {.factor = 2};
    bx_compiled *compiled = bx_compile(scale, &self, 1, NULL);
    bx_tensor *x = VECTOR(BX_CPU, 1);
    call(compiled, x);
    bx_set_debug(true);
    assert_elements(call(compiled, x), 2);
    self.factor = 3;
    assert_refused(call(compiled, x), BX_ERROR_TRANSFORM, "trace differently", "mul");
    bx_set_debug(false);
    assert_elements(call(compiled, x), 2);
    bx_compiled_free(compiled);
}
