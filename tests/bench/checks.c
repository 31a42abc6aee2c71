/* borax-bench's check must be able to fail. Each fault here is planted in the timed side alone. */
#include "support/test.h"

#include "../bench/workloads/kinds.h"

#include <string.h>

typedef enum fault {
    NO_FAULT,
    EARLY_GRADIENT_DOUBLED,
    NORM_LEAKS_GRADIENT,
    RATE_TOO_HIGH,
    STATISTICS_SPOILT,
} fault;

static fault planted;

static bool has_fault(const subject *self, fault kind) {
    return planted == kind && !self->is_reference;
}

/* The convolutions' biases come before norms, so their true gradients are zero. */
static void set_up_network(subject *self) {
    bx_module *net = bx_nn_chain(BX_NO_MODULES);
    for (int i = 0; i < 2; i++) {
        bx_module_add(net, NULL, bx_nn_conv(i ? 8 : 3, 8, BX_SHAPE(3, 3), NULL, NULL));
        bx_module_add(net, NULL, bx_nn_batch_norm(8, NULL));
        bx_module_add(net, NULL, bx_nn_activation(bx_relu));
    }
    bx_module_add(net, NULL, bx_nn_flatten());
    adopt_model(self, bx_module_add(net, NULL, bx_nn_dense(8 * 6 * 6, 5, NULL)));
    add_floats(self, BX_SHAPE(8, 3, 10, 10), BX_LAYOUT_CHANNELS_LAST);
    add_integers(self, BX_SHAPE(8), 5);
}

/* Zero, with the gradient of `x`. */
static bx_tensor *only_gradient_of(bx_tensor *x) {
    return bx_sub(x, bx_stop_gradient(x));
}

static bx_tensor *faulty_loss(const subject *self, bx_list inputs) {
    bx_tensor *h = apply_layer(self, 0, inputs.items[0]);
    if (has_fault(self, EARLY_GRADIENT_DOUBLED)) h = bx_add(h, only_gradient_of(h));
    h = apply_layer(self, 1, h);
    if (has_fault(self, NORM_LEAKS_GRADIENT)) {
        bx_tensor *bias = bx_reshape(bx_module_variable(self->model, "0.bias"), BX_SHAPE(8, 1, 1));
        h = bx_add(h, bx_cast(only_gradient_of(bias), bx_dtype_of(h)));
    }
    if (has_fault(self, STATISTICS_SPOILT))
        bx_assign(bx_module_variable(self->model, "1.running_var"), bx_scalar(2));
    for (size_t i = 2; i < bx_module_child_count(self->model); i++) h = apply_layer(self, i, h);
    return bx_cross_entropy(h, inputs.items[1], NULL);
}

static const update_rule *honest_rule;

static bx_optimizer *create_faulty_optimizer(bx_list parameters, const char *const *names) {
    bx_optimizer *optimizer = honest_rule->create(parameters, names);
    if (planted == RATE_TOO_HIGH) bx_optimizer_set_lr(optimizer, 0, 1.01 * bx_optimizer_lr(optimizer, 0));
    return optimizer;
}

static verdict verdict_with(fault kind, bx_device device, bx_precision precision, const update_rule *rule) {
    planted = kind;
    honest_rule = rule;
    update_rule faulty = *rule;
    faulty.create = create_faulty_optimizer;
    const workload_kind training = {set_up_network, .loss = faulty_loss, .rule = &faulty};
    const workload what = {"planted", &training, .precision = precision};
    measurement result;
    assert_ok(measure(&what, &(bench_options){.device = device, .seconds = 1e-6}, &result));
    return result.verdict;
}

static void assert_caught(fault kind, bx_device device, const char *culprit) {
    const verdict verdicts[] = {verdict_with(kind, device, BX_PRECISION_FULL, &sgd_with_momentum),
                                verdict_with(kind, device, BX_PRECISION_BF16, &adamw)};
    for (int i = 0; i < 2; i++)
        if (verdicts[i].is_correct || !strstr(verdicts[i].worst, culprit))
            test_fail("%s is off by %g of %g", verdicts[i].worst, verdicts[i].error, verdicts[i].allowed);
}

DEVICE_TEST(a_right_step_passes_on_every_result) {
    for (bx_precision precision = BX_PRECISION_FULL; precision <= BX_PRECISION_F16; precision++) {
        verdict found =
            verdict_with(NO_FAULT, device, precision, precision % 2 ? &adamw : &sgd_with_momentum);
        if (!found.is_correct) test_fail("%s is off by %g of %g", found.worst, found.error, found.allowed);
        int parameters = 10, statistics = 6;
        assert_int_equal(found.checked, 1 + 2 * parameters + statistics);
        assert_int_equal(found.undecided, 0);
    }
}

DEVICE_TEST(a_wrong_gradient_in_the_first_layer_fails) {
    assert_caught(EARLY_GRADIENT_DOUBLED, device, "the gradient of 0.weight");
}

DEVICE_TEST(a_gradient_that_should_be_zero_fails) {
    assert_caught(NORM_LEAKS_GRADIENT, device, "the gradient of 0.bias");
}

DEVICE_TEST(an_update_that_is_one_percent_off_fails) {
    assert_caught(RATE_TOO_HIGH, device, "the update of ");
}

DEVICE_TEST(wrong_running_statistics_fail) {
    assert_caught(STATISTICS_SPOILT, device, "the change in 1.running_var");
}
