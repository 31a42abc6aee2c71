/* What optimisers do around their rules. */
#include "base/memory.h"
#include "cli/program.h"
#include "io/files.h"
#include "support/tensors.h"

#include <math.h>

/* One or two parameters and their optimiser. */
typedef struct subject {
    bx_tensor *a, *b;
    bx_optimizer *optimizer;
} subject;

static subject start(bx_rule rule, bx_tensor *a, bx_tensor *b, const bx_optimizer_opts *opts) {
    subject self = {bx_variable(a), b ? bx_variable(b) : NULL};
    self.optimizer = bx_optimizer_new(rule, (bx_list){b ? 2 : 1, (bx_tensor *[]){self.a, self.b}}, opts);
    require(self.optimizer);
    return self;
}

static void stop(const subject *self) {
    bx_optimizer_free(self->optimizer);
    bx_free(self->a);
    bx_free(self->b);
}

static bx_tensor *filled_like(bx_tensor *x, double value) {
    return bx_full(bx_shape_of(x), value, BX_LIKE(x));
}

/* Every element of the first parameter has one gradient, and every one of the second the other. */
static bx_status step(const subject *self, double first, double second) {
    size_t count = self->b ? 2 : 1;
    bx_tensor *values[] = {filled_like(self->a, first), filled_like(self->b, second)};
    return bx_optimizer_step(
        self->optimizer,
        bx_grads_new((bx_list){count, (bx_tensor *[]){self->a, self->b}}, (bx_list){count, values}));
}

DEVICE_TEST(a_linear_model_is_fitted_as_the_overview_shows) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(32, 2), 1);
    bx_tensor *y = bx_add_scalar(bx_matmul(x, VECTOR(device, 2, -3)), 0.5);
    subject self = start(BX_RULE_SGD, VECTOR(device, 0, 0), VECTOR(device, 0), BX_OPTS(optimizer, .lr = 0.5));
    bx_tensor *w = self.a, *b = self.b;
    for (int i = 0; i < 100; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tape *tape = bx_record(BX_LIST(w, b));
        bx_tensor *loss = bx_mean(bx_square(bx_sub(y, bx_add(bx_matmul(x, w), b))), NULL);
        bx_optimizer_step(self.optimizer, bx_backward(tape, loss));
        assert_ok(bx_scope_end(scope));
    }
    assert_elements(w, 2, -3);
    assert_elements(b, 0.5);
    stop(&self);
}

DEVICE_TEST(adam_resumes_from_saved_state) {
    const bx_optimizer_opts *opts = BX_OPTS(optimizer, .lr = 0.1, .names = (const char *[]){"w"});
    subject before = start(BX_RULE_ADAM, VECTOR(device, 1), NULL, opts);
    assert_ok(step(&before, 1, 0));
    assert_elements(before.a, 0.9);
    bx_dict *state = bx_dict_new();
    assert_ok(bx_optimizer_store(before.optimizer, state, NULL));
    assert_elements(bx_dict_get(state, "optimizer.w.exp_avg"), 0.1);

    subject after = start(BX_RULE_ADAM, before.a, NULL, opts);
    assert_ok(step(&before, 5, 0));
    assert_ok(bx_optimizer_restore(after.optimizer, state, NULL));
    assert_ok(step(&after, -1, 0));
    assert_elements(after.a, 0.905263);
    bx_dict_free(state);
    stop(&before);
    stop(&after);
}

DEVICE_TEST(adam_resumes_in_a_new_process) {
    const bx_optimizer_opts *opts = BX_OPTS(optimizer, .lr = 0.1, .names = (const char *[]){"w"});
    bx_dict *state = is_rerun() ? bx_read_safetensors("state", NULL) : bx_dict_new();
    subject self =
        start(BX_RULE_ADAM, is_rerun() ? bx_to_device(bx_dict_get(state, "w"), device) : VECTOR(device, 1),
              NULL, opts);
    if (is_rerun()) {
        assert_ok(bx_optimizer_restore(self.optimizer, state, NULL));
        assert_ok(step(&self, -1, 0));
        assert_elements(self.a, 0.905263);
    } else {
        assert_ok(step(&self, 1, 0));
        assert_elements(self.a, 0.9);
        assert_ok(bx_dict_set(state, "w", self.a));
        assert_ok(bx_optimizer_store(self.optimizer, state, NULL));
        assert_ok(bx_write_safetensors(test_temporary_path("state"), state, NULL));
        rerun_in_new_process(__func__, device);
    }
    bx_dict_free(state);
    stop(&self);
}

DEVICE_TEST(half_parameters_keep_f32_state) {
    subject self = start(BX_RULE_ADAM, host_upload(HOST_VALUES(1), BX_F16, device), NULL, NULL);
    assert_ok(step(&self, 0, 0));
    assert_identical(self.a, VECTOR(device, 1));
    stop(&self);

    /* Each step is far below bf16's resolution at 1. */
    self = start(BX_RULE_SGD, host_upload(HOST_VALUES(1), BX_BF16, device), NULL,
                 BX_OPTS(optimizer, .lr = 1.0 / 1024));
    for (int i = 0; i < 128; i++) assert_ok(step(&self, 1, 0));
    assert_identical(self.a, VECTOR(device, 0.875));
    assert_ok(bx_assign(self.a, bx_scalar(4)));
    assert_ok(step(&self, 0, 0));
    assert_identical(self.a, VECTOR(device, 4));
    stop(&self);
}

DEVICE_TEST(shared_weights_are_updated_once_after_a_move) {
    const bx_nn_layer_opts *three =
        BX_OPTS(nn_layer, .no_bias = true, .weight_init = BX_INIT(CONSTANT, .value = 3));
    bx_module *model = bx_nn_chain(BX_MODULES(bx_nn_dense(1, 1, three), bx_nn_dense(1, 1, three)));
    assert_ok(bx_module_tie(model, "1.weight", bx_module_variable(model, "0.weight")));
    assert_ok(bx_module_init(model, 0));
    bx_list twice = BX_LIST(bx_module_variable(model, "0.weight"), bx_module_variable(model, "1.weight"));
    bx_optimizer *sgd = bx_optimizer_new(BX_RULE_SGD, twice, BX_OPTS(optimizer, .lr = 0.1, .momentum = 0.5));
    assert_ok(bx_optimizer_step(
        sgd, bx_grads_new(twice, BX_LIST(filled_like(twice.items[0], 0), filled_like(twice.items[0], 0)))));
    assert_ok(bx_module_to_device(model, device));
    assert_ok(bx_module_to_dtype(model, BX_F64));

    bx_tape *tape = bx_record(twice);
    bx_tensor *y = bx_forward(model, host_upload(HOST_VALUES(2), BX_F64, device));
    assert_ok(bx_optimizer_step(sgd, bx_backward(tape, y)));
    assert_elements(y, 18);
    assert_elements(twice.items[0], 1.8);
    assert_elements(twice.items[1], 1.8);
    bx_optimizer_free(sgd);
    bx_module_free(model);
}

DEVICE_TEST(a_thawed_parameter_starts_its_own_count) {
    subject self = start(BX_RULE_NADAM, VECTOR(device, 1), VECTOR(device, 1), NULL);
    subject alone =
        start(BX_RULE_NADAM, VECTOR(device, 1), NULL, BX_OPTS(optimizer, .lr = 2e-3, .beta1 = BX_SOME(0.5)));
    assert_ok(bx_optimizer_add_group(self.optimizer, BX_LIST(self.b),
                                     BX_OPTS(optimizer_group, .beta1 = BX_SOME(0.5))));
    for (int i = 0; i < 6; i++) {
        assert_ok(bx_set_frozen(self.b, i < 3));
        assert_ok(step(&self, 1, i));
        if (i >= 3) assert_ok(step(&alone, i, 0));
        assert_identical(self.b, alone.a);
    }
    stop(&self);
    stop(&alone);
}

DEVICE_TEST(groups_have_their_own_settings) {
    subject self = start(BX_RULE_SGD, VECTOR(device, 1), VECTOR(device, 1),
                         BX_OPTS(optimizer, .lr = 0.1, .weight_decay = BX_SOME(1)));
    assert_ok(bx_optimizer_add_group(
        self.optimizer, BX_LIST(self.b),
        BX_OPTS(optimizer_group, .lr = BX_SOME(0.5), .momentum = BX_SOME(0.5), .weight_decay = BX_SOME(0))));
    assert_ok(step(&self, 1, 1));
    assert_ok(bx_optimizer_set_lr(self.optimizer, 0, 0));
    assert_ok(step(&self, 1, 1));
    assert_elements(self.a, 0.8);
    assert_elements(self.b, -0.25);
    assert_true(bx_optimizer_lr(self.optimizer, 1) == 0.5);
    stop(&self);
}

DEVICE_TEST(gradients_are_clipped_together_and_then_singly) {
    subject self = start(BX_RULE_SGD, VECTOR(device, 0), TENSOR(device, BX_SHAPE(2, 2), 0, 0, 0, 0),
                         BX_OPTS(optimizer, .lr = 1, .clip_norm = 1, .clip_value = 0.5));
    assert_ok(step(&self, 30, -20));
    assert_elements(self.a, -0.5);
    assert_elements(self.b, 0.4, 0.4, 0.4, 0.4);
    assert_ok(step(&self, 0.1, 0.1));
    assert_elements(self.a, -0.6);
    stop(&self);
}

DEVICE_TEST(accumulated_steps_match_one_on_their_mean) {
    bx_optimizer_opts opts =
        *BX_OPTS(optimizer, .lr = 0.1, .clip_norm = 2.5, .schedule = BX_OPTS(schedule, .warmup = 4));
    subject whole = start(BX_RULE_ADAMW, VECTOR(device, 1), NULL, &opts);
    opts.accumulate = 3;
    subject parts = start(BX_RULE_ADAMW, VECTOR(device, 1), NULL, &opts);
    for (int i = 0; i < 9; i++) {
        assert_ok(step(&parts, i - 2, 0));
        if (i % 3 == 2) assert_ok(step(&whole, i - 3, 0));
        assert_matches(parts.a, whole.a);
    }
    stop(&whole);
    stop(&parts);
}

static void scaled_step(bx_list slope, bx_tensor **scale, void *context) {
    const subject *self = context;
    bx_tape *tape = bx_record(BX_LIST(self->a));
    bx_tensor *loss = bx_mul(bx_cast(self->a, BX_F16), slope.items[0]);
    bx_optimizer_step(self->optimizer, bx_backward(tape, bx_optimizer_scale_loss(self->optimizer, loss)));
    *scale = bx_optimizer_scale_loss(self->optimizer, bx_ones(BX_RANK0, BX_LIKE(self->a)));
}

DEVICE_TEST(an_overflow_is_skipped_and_lowers_the_loss_scale) {
    static const double scales[] = {32768, 16384, 16384, 32768, 16384}, weights[] = {1, 1, 0.9, 0.8, 0.8};
    for (int compile = 0; compile < 2; compile++) {
        subject self = start(BX_RULE_ADAM, VECTOR(device, 1), NULL,
                             BX_OPTS(optimizer, .lr = 0.1, .loss_scale = 65536, .loss_scale_interval = 2));
        bx_compiled *compiled = bx_compile(scaled_step, &self, 1, NULL);
        bx_tensor *slope = host_upload(HOST_VALUES(3), BX_F16, device), *scale;
        for (int i = 0; i < 5; i++) {
            if (compile)
                assert_ok(bx_call(compiled, BX_LIST(slope), &scale));
            else
                scaled_step(BX_LIST(slope), &scale, &self);
            assert_elements(scale, scales[i]);
            assert_elements(self.a, weights[i]);
        }
        bx_compiled_free(compiled);
        stop(&self);
    }
}

static void unit_step(bx_list gradient, bx_tensor **weight, void *context) {
    const subject *self = context;
    bx_optimizer_step(self->optimizer, bx_grads_new(BX_LIST(self->a), gradient));
    *weight = bx_snapshot(self->a);
}

DEVICE_TEST(a_compiled_step_follows_the_schedule_rates_and_groups) {
    subject self =
        start(BX_RULE_SGD, VECTOR(device, 0), NULL,
              BX_OPTS(optimizer, .lr = 1, .schedule = BX_OPTS(schedule, BX_SCHEDULE_STEP, 2, .decay = 0.5)));
    bx_compiled *compiled = bx_compile(unit_step, &self, 1, NULL);
    static const double expected[] = {1, 2, 2.5, 4.5, 6.5};
    for (int i = 0; i < 5; i++) {
        if (i == 3) assert_ok(bx_optimizer_set_lr(self.optimizer, 0, 4));
        if (i == 4)
            assert_ok(bx_optimizer_add_group(self.optimizer, BX_LIST(self.a),
                                             BX_OPTS(optimizer_group, BX_SOME(8))));
        bx_tensor *weight;
        assert_ok(bx_call(compiled, BX_LIST(VECTOR(device, -1)), &weight));
        assert_elements(weight, expected[i]);
    }
    bx_compiled_free(compiled);
    stop(&self);
}

DEVICE_TEST(averages_swap_in_and_out) {
    const bx_optimizer_opts *kinds[] = {
        BX_OPTS(optimizer, .lr = 1, .average = BX_AVERAGE_EXPONENTIAL, .average_decay = 0.5),
        BX_OPTS(optimizer, .lr = 1, .average = BX_AVERAGE_EQUAL, .average_start = 1),
    };
    for (int kind = 0; kind < 2; kind++) {
        subject self = start(BX_RULE_SGD, VECTOR(device, 0), VECTOR(device, 7), kinds[kind]);
        assert_ok(bx_set_frozen(self.b, true));
        for (int i = 0; i < 4; i++) assert_ok(step(&self, -1, 0));
        assert_ok(bx_optimizer_swap_average(self.optimizer));
        assert_elements(self.a, kind ? 3 : 3.125);
        assert_elements(self.b, 7);
        assert_ok(bx_optimizer_swap_average(self.optimizer));
        assert_elements(self.a, 4);
        stop(&self);
    }
}

/* Steps along the mean of all gradients so far, at unit length. */
static bx_tensor *normalised_mean(const bx_update *update) {
    update->state[0] = bx_add(update->state[0], update->gradient);
    bx_tensor *mean = bx_div(update->state[0], update->step);
    if (update->context && bx_numel(mean) == 1) return bx_stack(BX_LIST(mean, mean), 0);
    return bx_sub(update->parameter, bx_mul(update->lr, bx_div(mean, bx_vector_norm(mean, NULL))));
}

DEVICE_TEST(a_custom_rule_keeps_state_and_may_reduce) {
    subject self = start(BX_RULE_CUSTOM, VECTOR(device, 0, 0, 0, 0), NULL,
                         BX_OPTS(optimizer, .lr = 1, .rule = normalised_mean, .rule_states = 1));
    assert_ok(step(&self, 3, 0));
    assert_ok(step(&self, -1, 0));
    assert_elements(self.a, -1, -1, -1, -1);
    stop(&self);
}

DEVICE_TEST(a_failed_step_changes_nothing) {
    int misbehave;
    subject self =
        start(BX_RULE_CUSTOM, VECTOR(device, 1, 2), VECTOR(device, 3),
              BX_OPTS(optimizer, .rule = normalised_mean, .rule_states = 1, .context = &misbehave));
    assert_error(step(&self, 1, 1), BX_ERROR_SHAPE, "optimizer_step", "[2, 1]", "[1]");
    bx_tape *tape = bx_record(BX_LIST(self.a));
    assert_error(bx_optimizer_step(self.optimizer, bx_backward(tape, self.a)), BX_ERROR_SHAPE, "[2]");
    bx_tensor *stranger = VECTOR(device, 1);
    assert_error(bx_optimizer_step(self.optimizer, bx_grads_new(BX_LIST(stranger), BX_LIST(stranger))),
                 BX_ERROR_ARGUMENT, "none of");
    assert_elements(self.a, 1, 2);
    stop(&self);
}

DEVICE_TEST(an_update_is_one_kernel_for_each_parameter) {
    bx_tensor *weights =
        bx_to_layout(sample_tensor(device, BX_SHAPE(4, 3, 2, 2), 1), BX_LAYOUT_CHANNELS_LAST);
    for (int adam = 0; adam < 2; adam++) {
        subject self = start(adam ? BX_RULE_ADAMW : BX_RULE_SGD, weights, VECTOR(device, 1, 2), NULL);
        bx_grads *grads = bx_grads_new(BX_LIST(self.a, self.b), BX_LIST(weights, VECTOR(device, 1, 2)));
        assert_ok(bx_optimizer_step(self.optimizer, grads));
        uint64_t before = bx_launch_count();
        assert_ok(bx_optimizer_step(self.optimizer, grads));
        /* Adam also counts the step, and corrects its biases. */
        assert_int_equal(bx_launch_count() - before, adam ? 4 : 2);
        stop(&self);
    }
}

DEVICE_TEST(a_thousand_steps_leave_memory_flat) {
    subject self = start(BX_RULE_ADAM, sample_tensor(device, BX_SHAPE(8, 4), 1), NULL,
                         BX_OPTS(optimizer, .lr = 1e-3, .clip_norm = 1));
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 8), 2),
              *labels = host_upload(HOST_VALUES(1, 3), BX_I64, device);
    bx_memory_info early = {sizeof early}, late = early;
    for (int i = 0; i < 1000; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tape *tape = bx_record(BX_LIST(self.a));
        bx_optimizer_step(self.optimizer,
                          bx_backward(tape, bx_cross_entropy(bx_matmul(x, self.a), labels, NULL)));
        assert_ok(bx_scope_end(scope));
        assert_ok(bx_memory_describe(device, i == 10 ? &early : &late));
    }
    assert_int_equal(late.live_bytes, early.live_bytes);
    stop(&self);
}

TEST(state_that_does_not_fit_is_refused_whole) {
    subject saved = start(BX_RULE_AMSGRAD, VECTOR(device, 1), VECTOR(device, 1, 2), NULL);
    subject adam = start(BX_RULE_ADAM, VECTOR(device, 1), VECTOR(device, 1, 2), NULL);
    subject wider = start(BX_RULE_AMSGRAD, VECTOR(device, 1), VECTOR(device, 1, 2, 3), NULL);
    subject fewer = start(BX_RULE_AMSGRAD, VECTOR(device, 1), NULL, NULL);
    bx_dict *state = bx_dict_new();
    assert_error(bx_optimizer_restore(saved.optimizer, state, NULL), BX_ERROR_FORMAT, "optimizer.0.exp_avg");
    assert_ok(step(&saved, 1, 1));
    assert_ok(bx_optimizer_store(saved.optimizer, state, NULL));
    assert_error(bx_optimizer_restore(adam.optimizer, state, NULL), BX_ERROR_FORMAT, "AMSGrad", "Adam");
    assert_error(bx_optimizer_restore(fewer.optimizer, state, NULL), BX_ERROR_FORMAT, "optimizer.1.exp_avg");
    assert_error(bx_optimizer_restore(wider.optimizer, state, NULL), BX_ERROR_FORMAT, "optimizer.1.exp_avg",
                 "[2]", "[3]");
    assert_ok(bx_optimizer_store(wider.optimizer, state, BX_OPTS(optimizer_state, .prefix = "wider.")));
    assert_elements(bx_dict_get(state, "wider.optimizer.0.exp_avg"), 0);
    bx_dict_free(state);
    stop(&saved), stop(&adam), stop(&wider), stop(&fewer);
}

TEST(optimisers_refuse_bad_settings) {
    bx_tensor *w = bx_variable(VECTOR(device, 1)), *count = bx_variable(bx_cast(w, BX_I64));
    assert_none(bx_optimizer_new(BX_RULE_SGD, BX_LIST(VECTOR(device, 1)), NULL), BX_ERROR_ARGUMENT,
                "bx_variable");
    assert_none(bx_optimizer_new(BX_RULE_SGD, BX_LIST(w, count), NULL), BX_ERROR_DTYPE, "'1'", "i64");
    assert_none(bx_optimizer_new(BX_RULE_SGD, BX_NO_TENSORS, NULL), BX_ERROR_ARGUMENT, "no parameters");
    assert_none(bx_optimizer_new(BX_RULE_ADAM, BX_LIST(w), BX_OPTS(optimizer, .lr = 1, .momentum = 0.9)),
                BX_ERROR_ARGUMENT, "Adam takes no momentum");
    assert_none(bx_optimizer_new(BX_RULE_ADAM, BX_LIST(w), BX_OPTS(optimizer, .lr = 1, .beta2 = BX_SOME(1))),
                BX_ERROR_ARGUMENT, "beta2");
    assert_none(bx_optimizer_new(BX_RULE_SGD, BX_LIST(w), BX_OPTS(optimizer, .lr = NAN)), BX_ERROR_ARGUMENT,
                "lr");
    assert_none(bx_optimizer_new(BX_RULE_CUSTOM, BX_LIST(w), NULL), BX_ERROR_ARGUMENT, "`rule`");
    assert_error(bx_optimizer_step(NULL, NULL), BX_ERROR_ARGUMENT, "NULL");
    bx_optimizer *sgd = bx_optimizer_new(BX_RULE_SGD, BX_LIST(w), NULL);
    assert_error(bx_optimizer_set_lr(sgd, 1, 0.1), BX_ERROR_INDEX, "group 1");
    assert_error(bx_optimizer_add_group(sgd, BX_LIST(count), NULL), BX_ERROR_ARGUMENT, "tensor 0");
    assert_error(bx_optimizer_swap_average(sgd), BX_ERROR_ARGUMENT, "`average`");
    bx_optimizer_free(sgd);
    bx_free(w);
    bx_free(count);
}

TEST(each_allocation_of_a_step_can_fail) {
    for (long allowed = 0;; allowed++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *w = bx_variable(VECTOR(device, 1, 2));
        bx_grads *grads = bx_grads_new(BX_LIST(w), BX_LIST(VECTOR(device, 1, 1)));
        bxi_fail_allocation_after(allowed);
        bx_optimizer *adam =
            bx_optimizer_new(BX_RULE_ADAM, BX_LIST(w), BX_OPTS(optimizer, .lr = 0.5, .clip_norm = 9));
        if (adam) bx_optimizer_step(adam, grads);
        bxi_fail_allocation_after(-1);
        bx_status status = bx_scope_end(scope);
        bx_clear_error();
        if (status == BX_OK) assert_elements(w, 0.5, 1.5);
        if (status != BX_OK) assert_elements(w, 1, 2);
        bx_optimizer_free(adam);
        bx_free(w);
        if (status == BX_OK) break;
        assert_int_equal(status, BX_ERROR_MEMORY);
    }
}
