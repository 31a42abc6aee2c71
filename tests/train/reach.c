/* A step updates the parameters that its loss reached, and no others. */
#include "dist/launcher.h"

typedef struct heads {
    bx_tensor *w[2];
    bx_optimizer *optimizer;
    bx_dist *group;
    bool records_both, uses_checkpoint;
} heads;

static heads heads_new(bx_device device, double start, bx_rule rule, const bx_optimizer_opts *opts) {
    heads self = {.records_both = true};
    for (int i = 0; i < 2; i++) self.w[i] = bx_variable(TYPED_TENSOR(BX_F64, device, BX_SHAPE(1), start));
    self.optimizer = bx_optimizer_new(rule, (bx_list){2, self.w}, opts);
    require(self.optimizer);
    return self;
}

static void heads_free(const heads *self) {
    bx_optimizer_free(self->optimizer);
    bx_free(self->w[0]);
    bx_free(self->w[1]);
}

static void copy_both(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    for (int i = 0; i < 2; i++) outputs[i] = bx_mul_scalar(inputs.items[i], 1);
}

/* The input is a C number that chooses the head, whose gradient is 1. */
static void step(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)outputs;
    const heads *self = context;
    int head = (int)bx_item(inputs.items[0]);
    bx_tape *tape = bx_record(self->records_both ? (bx_list){2, self->w} : BX_LIST(self->w[head]));
    bx_tensor *results[] = {self->w[0], self->w[1]};
    if (self->uses_checkpoint) bx_checkpoint(copy_both, NULL, (bx_list){2, self->w}, results, 2, NULL);
    bx_tensor *loss = bx_sum(results[head], NULL);
    bx_optimizer_step(self->optimizer,
                      self->group ? bx_dist_backward(self->group, tape, loss, 1) : bx_backward(tape, loss));
}

/* Each digit of `turns` is the head of one step. */
static void take_turns(heads *self, const char *turns, bool compiles) {
    bx_compiled *compiled = bx_compile(step, self, 0, NULL);
    for (; *turns; turns++) {
        bx_list head = BX_LIST(bx_integer(*turns - '0'));
        if (compiles)
            bx_call(compiled, head, NULL);
        else
            step(head, NULL, self);
    }
    bx_compiled_free(compiled);
    assert_ok(bx_scope_status());
}

DEVICE_TEST(a_parameter_that_the_loss_misses_is_not_stepped) {
    for (int way = 0; way < 4; way++) {
        heads self = heads_new(device, 1, BX_RULE_ADAMW, BX_OPTS(optimizer, .lr = 0.1));
        self.uses_checkpoint = way / 2;
        take_turns(&self, "01111111111", way % 2);
        assert_elements(self.w[0], 0.899);
        /* Its second update has the bias correction of a second one. */
        take_turns(&self, "0", way % 2);
        assert_elements(self.w[0], 0.798101);
        heads_free(&self);
    }
}

DEVICE_TEST(every_rule_keeps_a_missed_parameters_state) {
    for (bx_rule rule = BX_RULE_SGD; rule < BX_RULE_CUSTOM; rule++) {
        const bx_optimizer_opts *opts = BX_OPTS(optimizer, .lr = 0.1, .weight_decay = BX_SOME(0.1),
                                                .momentum = rule == BX_RULE_SGD ? 0.9 : 0);
        heads mixed = heads_new(device, 1, rule, opts), alone = heads_new(device, 1, rule, opts);
        take_turns(&mixed, "101100", false);
        take_turns(&alone, "000", false);
        assert_identical(mixed.w[0], alone.w[0]);
        assert_elements(alone.w[1], 1);
        heads_free(&mixed);
        heads_free(&alone);
    }
}

DEVICE_TEST(a_set_tells_what_was_reached) {
    heads self = heads_new(device, 1, BX_RULE_SGD, BX_OPTS(optimizer, .lr = 0.5, .weight_decay = BX_SOME(1)));
    bx_list both = {2, self.w};
    bx_tape *tape = bx_record(both);
    bx_grads *grads = bx_backward(tape, bx_mul_scalar(self.w[0], 0));
    assert_true(bx_grads_reached(grads, self.w[0]) && !bx_grads_reached(grads, self.w[1]));
    assert_elements(bx_grad(grads, self.w[1]), 0);
    assert_ok(bx_optimizer_step(self.optimizer, grads));
    assert_ok(
        bx_optimizer_step(self.optimizer, bx_grads_new(both, BX_LIST(bx_grad(grads, self.w[0]), NULL))));
    assert_elements(self.w[0], 0.25);
    assert_elements(self.w[1], 1);
    heads_free(&self);
}

DEVICE_TEST(heads_in_turn_accumulate) {
    for (int way = 0; way < 4; way++) {
        heads self = heads_new(device, 0, BX_RULE_SGD, BX_OPTS(optimizer, .lr = 1, .accumulate = 2));
        self.records_both = way / 2;
        take_turns(&self, "01010101", way % 2);
        assert_elements(self.w[0], -2);
        assert_elements(self.w[1], -2);
        heads_free(&self);
    }
}

DEVICE_TEST(an_update_covers_what_its_own_steps_reached) {
    for (int compiles = 0; compiles < 2; compiles++) {
        heads self = heads_new(device, 1, BX_RULE_ADAMW, BX_OPTS(optimizer, .lr = 0.1, .accumulate = 2));
        take_turns(&self, "011111", compiles);
        assert_elements(self.w[0], 0.899);
        /* What was summed for a parameter that is frozen at the update is dropped, not applied later. */
        take_turns(&self, "0", compiles);
        bx_set_frozen(self.w[0], true);
        bx_tensor *before = bx_snapshot(self.w[0]);
        take_turns(&self, "1", compiles);
        bx_set_frozen(self.w[0], false);
        take_turns(&self, "11", compiles);
        assert_identical(self.w[0], before);
        heads_free(&self);
    }
}

DEVICE_TEST(a_run_resumes_between_the_steps_of_an_update) {
    const bx_optimizer_opts *opts = BX_OPTS(optimizer, .lr = 1, .accumulate = 2);
    heads first = heads_new(device, 0, BX_RULE_SGD, opts), second = heads_new(device, 0, BX_RULE_SGD, opts);
    take_turns(&first, "110", false);
    bx_dict *saved = bx_dict_new();
    assert_ok(bx_optimizer_store(first.optimizer, saved, NULL));
    assert_ok(bx_optimizer_restore(second.optimizer, saved, NULL));
    take_turns(&second, "1", false);
    assert_elements(second.w[0], -0.5);
    assert_elements(second.w[1], -0.5);
    bx_dict_free(saved);
    heads_free(&first);
    heads_free(&second);
}

DEVICE_TEST(ranks_step_what_any_of_them_reached) {
    bx_dist *group = ON_RANKS(2);
    if (!group) return;
    for (int way = 0; way < 4; way++) {
        int accumulate = 1 + way / 2;
        heads self =
            heads_new(device, 1, BX_RULE_ADAMW, BX_OPTS(optimizer, .lr = 0.1, .accumulate = accumulate));
        self.group = group;
        take_turns(&self, bx_dist_rank(group) ? "111111" : "011111", way % 2);
        assert_elements(self.w[0], 0.899);
        for (int i = 0; i < 2; i++) assert_identical(self.w[i], bx_dist_broadcast(group, self.w[i], 0));
        heads_free(&self);
    }
    assert_ok(bx_dist_leave(group));
}
