#include "io/files.h"
#include "support/tensors.h"

#include <math.h>

static bx_tensor *factors(bx_device device, int count, const bx_schedule_opts *opts) {
    return bx_schedule_factor(bx_arange(0, count, 1, BX_OPTS(tensor, BX_I64, device)), opts);
}

/* PyTorch's OneCycleLR, and LinearLR followed by CosineAnnealingLR, give the first two. */
DEVICE_TEST(schedules_follow_their_curves_and_then_hold) {
    assert_elements(factors(device, 11, BX_OPTS(schedule, BX_SCHEDULE_ONE_CYCLE, 10)), 0.04, 0.52, 1,
                    0.9504846, 0.8117457, 0.611262, 0.388742, 0.1882583, 0.04951937, 4e-06, 4e-06);
    assert_elements(factors(device, 10, BX_OPTS(schedule, BX_SCHEDULE_COSINE, 8, 3, .floor = BX_SOME(0.1))),
                    1.0 / 3, 2.0 / 3, 1, 1, 0.9140576, 0.6890576, 0.4109424, 0.1859424, 0.1, 0.1);
    assert_elements(factors(device, 6, BX_OPTS(schedule, BX_SCHEDULE_LINEAR, 4)), 1, 0.75, 0.5, 0.25, 0, 0);
    assert_elements(factors(device, 7, BX_OPTS(schedule, BX_SCHEDULE_STEP, 3)), 1, 1, 1, 0.1, 0.1, 0.1, 0.01);
    assert_elements(factors(device, 3, BX_OPTS(schedule, BX_SCHEDULE_ONE_CYCLE, 3, 1)), 1, 0.500002, 4e-6);
    assert_elements(factors(device, 2, NULL), 1, 1);
}

static bx_tensor *inverse(bx_tensor *step, void *context) {
    (void)context;
    return bx_reciprocal(bx_add_scalar(step, 1));
}

DEVICE_TEST(a_custom_schedule_starts_after_the_warm_up) {
    assert_elements(factors(device, 5, BX_OPTS(schedule, .warmup = 2, .function = inverse)), 0.5, 1, 1, 0.5,
                    1.0 / 3);
}

TEST(schedules_refuse_bad_lengths) {
    assert_refused(factors(device, 1, BX_OPTS(schedule, BX_SCHEDULE_COSINE)), BX_ERROR_ARGUMENT, "0 steps");
    assert_refused(factors(device, 1, BX_OPTS(schedule, BX_SCHEDULE_COSINE, 5, 5)), BX_ERROR_ARGUMENT,
                   "warm-up of 5");
    assert_none(bx_plateau_new(BX_OPTS(plateau, .factor = 2)), BX_ERROR_ARGUMENT, "2");
}

DEVICE_TEST(a_plateau_lowers_the_rate_down_to_its_floor) {
    bx_tensor *w = bx_variable(VECTOR(device, 1));
    bx_optimizer *sgd = bx_optimizer_new(BX_RULE_SGD, BX_LIST(w), BX_OPTS(optimizer, .lr = 1));
    bx_plateau *plateau = bx_plateau_new(
        BX_OPTS(plateau, BX_SOME(1), .cooldown = 1, .optimizer = sgd, .factor = 0.5, .min_lr = 0.3));
    static const double results[] = {5, 4, 3.99999, NAN, 4, 4, 4, 3},
                        rates[] = {1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3};
    for (int i = 0; i < 8; i++) {
        assert_int_equal(bx_plateau_reached(plateau, results[i]), i == 3 || i == 6);
        assert_true(bx_optimizer_lr(sgd, 0) == rates[i]);
    }
    bx_plateau_free(plateau);
    bx_optimizer_free(sgd);
    bx_free(w);
}

TEST(early_stopping_carries_over_through_its_state) {
    const bx_plateau_opts *opts = BX_OPTS(plateau, BX_SOME(1), .maximize = true);
    bx_plateau *before = bx_plateau_new(opts), *after = bx_plateau_new(opts);
    assert_false(bx_plateau_reached(before, 0.5) || bx_plateau_reached(before, 0.7) ||
                 bx_plateau_reached(before, 0.6));
    assert_ok(bx_assign(bx_plateau_state(after), bx_plateau_state(before)));
    assert_true(bx_plateau_reached(after, 0.7));
    bx_plateau_free(before);
    bx_plateau_free(after);
}
