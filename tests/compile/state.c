/* A compiled function sees each change to what it read, and leaves behind what its callback would. */
#include "nn/modules.h"

#include <string.h>

static bx_tensor *call(bx_compiled *compiled, bx_tensor *x) {
    bx_tensor *y;
    bx_call(compiled, BX_LIST(x), &y);
    return y;
}

static bx_module *times(double factor, bx_device device) {
    bx_module *layer = bx_nn_scale(BX_SHAPE(1), BX_OPTS(nn_layer, .no_bias = true));
    assert_ok(bx_module_to_device(layer, device));
    SET_VARIABLE(layer, "weight", factor);
    return layer;
}

DEVICE_TEST(an_edited_module_is_traced_again) {
    bx_module *inner = bx_nn_chain(BX_MODULES(times(3, device)));
    bx_module *model = scoped(bx_nn_chain(BX_MODULES(times(2, device), inner)));
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    bx_tensor *x = VECTOR(device, 1);
    assert_elements(call(compiled, x), 6);
    assert_ok(bx_module_replace(model, "1.0", times(5, device)));
    assert_elements(call(compiled, x), 10);
    assert_ok(bx_module_tie(model, "0.weight", bx_module_variable(model, "1.0.weight")));
    assert_elements(call(compiled, x), 25);
    bx_module_add(inner, NULL, times(-1, device));
    assert_elements(call(compiled, x), -25);
    bx_compiled_free(compiled);
}

typedef struct adversary {
    bx_module *module;
    int traces;
} adversary;

static void run_frozen(bx_list inputs, bx_tensor **outputs, void *context) {
    adversary *self = context;
    self->traces++;
    bx_module_set_frozen(self->module, true);
    bx_module_set_mode(self->module, BX_MODE_TRAIN);
    bx_record(bx_module_parameters(self->module));
    outputs[0] = bx_forward(self->module, inputs.items[0]);
    bx_module_set_frozen(self->module, false);
}

TEST(a_callback_may_set_flags) {
    adversary self = {scoped(times(2, BX_CPU))};
    bx_compiled *compiled = bx_compile(run_frozen, &self, 1, NULL);
    for (int i = 0; i < 3; i++) {
        assert_ok(bx_module_set_mode(self.module, BX_MODE_EVAL));
        assert_elements(call(compiled, VECTOR(BX_CPU, i)), 2 * i);
        assert_int_equal(bx_module_mode(self.module), BX_MODE_TRAIN);
        assert_false(bx_is_frozen(bx_module_variable(self.module, "weight")));
    }
    assert_int_equal(self.traces, 1);
    bx_compiled_free(compiled);
}

static void use_local_variables(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    bx_tensor *x = inputs.items[0], *generator = bx_generator(4, bx_device_of(x));
    bx_tensor *total = bx_variable(bx_zeros(BX_SHAPE(2), BX_LIKE(x)));
    bx_assign(total, bx_add(total, x));
    outputs[0] = bx_add(total, bx_uniform(generator, BX_SHAPE(2), 0, 1, NULL));
    bx_free(total);
    bx_free(generator);
}

DEVICE_TEST(a_callbacks_own_variables_start_afresh) {
    bx_compiled *compiled = bx_compile(use_local_variables, NULL, 1, NULL);
    bx_tensor *x = VECTOR(device, 1, 2), *expected;
    use_local_variables(BX_LIST(x), &expected, NULL);
    for (int i = 0; i < 4; i++) {
        if (i == 2) bx_record(BX_LIST(x)); /* from here on, op by op */
        assert_identical(call(compiled, x), expected);
    }
    bx_compiled_free(compiled);
}

static void add_square(bx_list inputs, bx_tensor **outputs, void *variable) {
    outputs[0] = bx_add(inputs.items[0], bx_square(variable));
}

TEST(touching_a_variables_memory_refreshes_folded_values) {
    float memory[1] = {2};
    bx_tensor *borrowed = bx_borrow(memory, BX_SHAPE(1), NULL), *variable = bx_variable(borrowed);
    bx_compiled *compiled = bx_compile(add_square, variable, 1, NULL);
    assert_elements(call(compiled, VECTOR(BX_CPU, 1)), 5);
    memory[0] = 3;
    assert_ok(bx_touch(borrowed));
    assert_elements(call(compiled, VECTOR(BX_CPU, 1)), 10);
    bx_compiled_free(compiled);
    bx_free(variable);
}

typedef struct change {
    bx_module *module;
    bx_dict *saved;
    int which;
} change;

static void change_module(bx_list inputs, bx_tensor **outputs, void *context) {
    const change *self = context;
    if (self->which == 0) bx_module_init(self->module, 1);
    if (self->which == 1) bx_module_restore(self->module, self->saved, NULL);
    if (self->which == 2) bx_module_to_device(self->module, BX_CPU);
    if (self->which == 3) bx_module_to_dtype(self->module, BX_F64);
    outputs[0] = inputs.items[0];
}

TEST(a_callback_cannot_initialise_load_or_move_a_module) {
    change self = {scoped(times(2, BX_CPU)), bx_dict_new()};
    bx_tensor *x = VECTOR(BX_CPU, 1), *y;
    assert_ok(bx_dict_set(self.saved, "weight", x));
    const char *const names[] = {"bx_module_init", "loading", "bx_module_to_device", "bx_module_to_dtype"};
    for (; self.which < 4; self.which++) {
        bx_compiled *compiled = bx_compile(change_module, &self, 1, NULL);
        assert_refused(call(compiled, x), BX_ERROR_TRANSFORM, names[self.which], "only once", "bx_compile");
        bx_compiled_free(compiled);
        assert_error(bx_checkpoint(change_module, &self, BX_LIST(x), &y, 1, NULL), BX_ERROR_TRANSFORM,
                     "bx_checkpoint");
    }
    assert_identical(bx_forward(self.module, x), VECTOR(BX_CPU, 2));
    bx_dict_free(self.saved);
}

static void add_local(bx_list inputs, bx_tensor **outputs, void *start) {
    bx_tensor *local = bx_variable(bx_full(BX_SHAPE(1), *(const double *)start, NULL));
    outputs[0] = bx_add(inputs.items[0], local);
    bx_free(local);
}

TEST(debugging_compares_a_callbacks_own_variables_by_value) {
    double start = 1;
    bx_compiled *steady = bx_compile(use_local_variables, NULL, 1, NULL),
                *varying = bx_compile(add_local, &start, 1, NULL);
    bx_tensor *x = VECTOR(BX_CPU, 1, 2);
    bx_set_debug(true);
    for (int i = 0; i < 3; i++) {
        assert_ok(bx_status_of(call(steady, x)));
        assert_elements(call(varying, x), 2, 3);
    }
    start = 2;
    assert_refused(call(varying, x), BX_ERROR_TRANSFORM, "trace differently");
    bx_set_debug(false);
    bx_compiled_free(steady);
    bx_compiled_free(varying);
}

static void count_warning(bx_log_level level, const char *message, void *count) {
    *(int *)count += level == BX_LOG_WARNING && strstr(message, "outgrown its 2 plans");
}

TEST(tracing_again_is_counted_and_logged) {
    static int warnings;
    bx_compiled *compiled =
        bx_compile(bx_module_function, scoped(times(2, BX_CPU)), 1, BX_OPTS(compile, .max_plans = 2));
    bx_set_log_callback(count_warning, &warnings);
    for (int64_t i = 0; i < 8; i++) {
        call(compiled, bx_zeros(BX_SHAPE(1 + i / 2), NULL));
        assert_int_equal(warnings, i >= 4);
    }
    bx_set_log_callback(NULL, NULL);
    bx_compiled_info info = {sizeof info};
    assert_ok(bx_compiled_describe(compiled, &info));
    require(info.calls == 8 && info.traces == 4 && info.plans == 2);
    assert_error(bx_compiled_describe(NULL, &info), BX_ERROR_ARGUMENT, "NULL");
    bx_compiled_free(compiled);
}

static bx_tensor *call_compiled(bx_tensor *x, void *compiled) {
    return call(compiled, x);
}

TEST(a_plan_from_a_summary_does_not_hide_missing_values) {
    bx_compiled *compiled = bx_compile(bx_module_function, scoped(bx_nn_dense(1, 1, NULL)), 1, NULL);
    bx_tensor *x = VECTOR(BX_CPU, 1);
    assert_ok(bx_module_trace(scoped(bx_nn_function(call_compiled, compiled)), BX_LIST(x), NULL, NULL));
    assert_refused(call(compiled, x), BX_ERROR_ARGUMENT, "no value yet");
    bx_compiled_free(compiled);
}
