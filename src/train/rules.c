#include "train/rules.h"

#include <borax/elementwise.h>

#define RPROP_LEAST_STEP 1e-6
#define RPROP_GREATEST_STEP 50
#define NADAM_MOMENTUM_DECAY 4e-3
#define RADAM_LEAST_LENGTH 5

/* Throughout, `u` is the update, `s` the settings, and `c` the coefficients from the rule's `prepare`. */

static bx_tensor *one_minus(bx_tensor *x) {
    return bx_sub(bx_scalar(1), x);
}

static bx_tensor *moving_average(bx_tensor *average, bx_tensor *x, double beta) {
    return bx_add(bx_mul_scalar(average, beta), bx_mul_scalar(x, 1 - beta));
}

static bx_tensor *root_plus(bx_tensor *x, double epsilon) {
    return bx_add_scalar(bx_sqrt(x), epsilon);
}

static bx_tensor *descend(const bx_update *u, bx_tensor *direction) {
    return bx_sub(u->parameter, bx_mul(u->lr, direction));
}

/* ---- Rules that do not count steps ---- */

static bx_tensor *sgd(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    (void)c;
    if (s->momentum == 0) return descend(u, u->gradient);
    bx_tensor *velocity = u->state[0] = bx_add(bx_mul_scalar(u->state[0], s->momentum), u->gradient);
    return descend(u, s->nesterov ? bx_add(u->gradient, bx_mul_scalar(velocity, s->momentum)) : velocity);
}

static bx_tensor *rmsprop(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    (void)c;
    bx_tensor *variance = u->state[1] = moving_average(u->state[1], bx_square(u->gradient), s->beta2);
    if (s->centered) {
        u->state[2] = moving_average(u->state[2], u->gradient, s->beta2);
        /* Rounding can take the difference below zero once the gradient is steady. */
        variance = bx_maximum(bx_sub(variance, bx_square(u->state[2])), bx_scalar(0));
    }
    bx_tensor *direction = bx_div(u->gradient, root_plus(variance, s->epsilon));
    if (s->momentum != 0)
        direction = u->state[0] = bx_add(bx_mul_scalar(u->state[0], s->momentum), direction);
    return descend(u, direction);
}

static bx_tensor *rprop(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    (void)c;
    bx_tensor *zero = bx_scalar(0), *agreement = bx_mul(u->gradient, u->state[0]);
    bx_tensor *reversed = bx_less(agreement, zero);
    bx_tensor *size = bx_where(bx_equal(u->state[1], zero), u->lr, u->state[1]);
    size = bx_where(reversed, bx_mul_scalar(size, s->beta1),
                    bx_where(bx_greater(agreement, zero), bx_mul_scalar(size, s->beta2), size));
    u->state[0] = bx_where(reversed, zero, u->gradient);
    u->state[1] = bx_clamp(size, bx_scalar(RPROP_LEAST_STEP), bx_scalar(RPROP_GREATEST_STEP));
    return bx_sub(u->parameter, bx_mul(bx_sign(u->state[0]), u->state[1]));
}

static bx_tensor *adagrad(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    (void)c;
    u->state[0] = bx_add(u->state[0], bx_square(u->gradient));
    return descend(u, bx_div(u->gradient, root_plus(u->state[0], s->epsilon)));
}

static bx_tensor *adadelta(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    (void)c;
    u->state[0] = moving_average(u->state[0], bx_square(u->gradient), s->beta2);
    bx_tensor *ratio = bx_div(bx_add_scalar(u->state[1], s->epsilon), bx_add_scalar(u->state[0], s->epsilon));
    bx_tensor *delta = bx_mul(bx_sqrt(ratio), u->gradient);
    u->state[1] = moving_average(u->state[1], bx_square(delta), s->beta2);
    return descend(u, delta);
}

static bx_tensor *lion(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    (void)c;
    bx_tensor *direction = bx_sign(moving_average(u->state[0], u->gradient, s->beta1));
    u->state[0] = moving_average(u->state[0], u->gradient, s->beta2);
    return descend(u, direction);
}

/* ---- Adam's family. Coefficient 0 corrects the first moment's bias, and 1 that of the second's root. ----
 */

static void correct_biases(bx_tensor *step, const bxi_settings *s, bx_tensor **carry, bx_tensor **c) {
    (void)carry;
    c[0] = bx_reciprocal(one_minus(bx_pow(bx_scalar(s->beta1), step)));
    c[1] = bx_rsqrt(one_minus(bx_pow(bx_scalar(s->beta2), step)));
}

static void update_moments(const bx_update *u, const bxi_settings *s) {
    u->state[0] = moving_average(u->state[0], u->gradient, s->beta1);
    u->state[1] = moving_average(u->state[1], bx_square(u->gradient), s->beta2);
}

static bx_tensor *adam_direction(bx_tensor *first, bx_tensor *second, const bxi_settings *s,
                                 bx_tensor *const *c) {
    return bx_div(bx_mul(first, c[0]), bx_add_scalar(bx_mul(bx_sqrt(second), c[1]), s->epsilon));
}

static bx_tensor *adam(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    update_moments(u, s);
    return descend(u, adam_direction(u->state[0], u->state[1], s, c));
}

static bx_tensor *amsgrad(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    update_moments(u, s);
    u->state[2] = bx_maximum(u->state[2], u->state[1]);
    return descend(u, adam_direction(u->state[0], u->state[2], s, c));
}

static bx_tensor *adamax(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    u->state[0] = moving_average(u->state[0], u->gradient, s->beta1);
    u->state[1] =
        bx_maximum(bx_mul_scalar(u->state[1], s->beta2), bx_add_scalar(bx_abs(u->gradient), s->epsilon));
    return descend(u, bx_div(bx_mul(u->state[0], c[0]), u->state[1]));
}

static bx_tensor *oadam(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    update_moments(u, s);
    bx_tensor *previous = u->state[2];
    u->state[2] = bx_mul(u->lr, adam_direction(u->state[0], u->state[1], s, c));
    return bx_sub(u->parameter, bx_sub(bx_mul_scalar(u->state[2], 2), previous));
}

static bx_tensor *adabelief(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    u->state[0] = moving_average(u->state[0], u->gradient, s->beta1);
    bx_tensor *surprise = bx_square(bx_sub(u->gradient, u->state[0]));
    u->state[1] = bx_add_scalar(moving_average(u->state[1], surprise, s->beta2), s->epsilon);
    return descend(u, adam_direction(u->state[0], u->state[1], s, c));
}

static bx_tensor *nadam_momentum(bx_tensor *step, const bxi_settings *s) {
    bx_tensor *fading = bx_pow(bx_scalar(0.96), bx_mul_scalar(step, NADAM_MOMENTUM_DECAY));
    return bx_mul_scalar(one_minus(bx_mul_scalar(fading, 0.5)), s->beta1);
}

/* Coefficient 2 is the gradient's share. The product of the momenta is kept as a logarithm, to start at zero.
 */
static void prepare_nadam(bx_tensor *step, const bxi_settings *s, bx_tensor **carry, bx_tensor **c) {
    correct_biases(step, s, carry, c);
    bx_tensor *now = nadam_momentum(step, s), *next = nadam_momentum(bx_add_scalar(step, 1), s);
    *carry = bx_add(*carry, bx_log(now));
    bx_tensor *product = bx_exp(*carry);
    c[0] = bx_div(next, one_minus(bx_mul(product, next)));
    c[2] = bx_div(one_minus(now), one_minus(product));
}

static bx_tensor *nadam(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    update_moments(u, s);
    bx_tensor *ahead = bx_add(bx_mul(u->state[0], c[0]), bx_mul(u->gradient, c[2]));
    return descend(u, bx_div(ahead, bx_add_scalar(bx_mul(bx_sqrt(u->state[1]), c[1]), s->epsilon)));
}

/* Coefficient 1 becomes the rectified scale of the adaptive step, or zero while its variance is intractable.
 */
static void prepare_radam(bx_tensor *step, const bxi_settings *s, bx_tensor **carry, bx_tensor **c) {
    correct_biases(step, s, carry, c);
    double most = 2 / (1 - s->beta2) - 1;
    bx_tensor *power = bx_pow(bx_scalar(s->beta2), step);
    bx_tensor *length =
        bx_sub(bx_scalar(most), bx_div(bx_mul(bx_mul_scalar(step, 2), power), one_minus(power)));
    bx_tensor *ratio = bx_div(bx_mul(bx_add_scalar(length, -4), bx_add_scalar(length, -2)), length);
    bx_tensor *rectifier = bx_sqrt(bx_mul_scalar(ratio, most / ((most - 4) * (most - 2))));
    c[1] = bx_where(bx_greater(length, bx_scalar(RADAM_LEAST_LENGTH)), bx_div(rectifier, c[1]), bx_scalar(0));
}

static bx_tensor *radam(const bx_update *u, const bxi_settings *s, bx_tensor *const *c) {
    update_moments(u, s);
    bx_tensor *mean = bx_mul(u->state[0], c[0]);
    bx_tensor *adaptive = bx_div(bx_mul(mean, c[1]), root_plus(u->state[1], s->epsilon));
    return descend(u, bx_where(bx_greater(c[1], bx_scalar(0)), adaptive, mean));
}

static void pass_step(bx_tensor *step, const bxi_settings *s, bx_tensor **carry, bx_tensor **c) {
    (void)s, (void)carry;
    c[0] = step;
}

/* ---- The table ---- */

enum {
    SECOND_MOMENT = BXI_TAKES_BETA2 | BXI_TAKES_EPSILON,
    BETAS = BXI_TAKES_BETA1 | BXI_TAKES_BETA2,
    MOMENTS = BETAS | BXI_TAKES_EPSILON,
};

/* Name, rule, states; rate; {momentum, beta1, beta2, epsilon, weight decay, decoupled}; options;
 * coefficients. */
// clang-format off
const bxi_rule bxi_rules[] = {
    [BX_RULE_SGD] = {"SGD", sgd, {"momentum_buffer"},
                1e-3, {0}, BXI_TAKES_MOMENTUM | BXI_TAKES_NESTEROV},
    [BX_RULE_RMSPROP] = {"RMSProp", rmsprop, {"momentum_buffer", "square_avg", "grad_avg"},
                1e-2, {0, 0, 0.99, 1e-8}, SECOND_MOMENT | BXI_TAKES_MOMENTUM | BXI_TAKES_CENTERED},
    [BX_RULE_RPROP] = {"Rprop", rprop, {"prev", "step_size"},
                1e-2, {0, 0.5, 1.2}, BETAS},
    [BX_RULE_ADAM] = {"Adam", adam, {"exp_avg", "exp_avg_sq"},
                1e-3, {0, 0.9, 0.999, 1e-8}, MOMENTS, correct_biases, 2},
    [BX_RULE_ADAMW] = {"AdamW", adam, {"exp_avg", "exp_avg_sq"},
                1e-3, {0, 0.9, 0.999, 1e-8, 0.01, true}, MOMENTS, correct_biases, 2},
    [BX_RULE_AMSGRAD] = {"AMSGrad", amsgrad, {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
                1e-3, {0, 0.9, 0.999, 1e-8}, MOMENTS, correct_biases, 2},
    [BX_RULE_ADAMAX] = {"AdaMax", adamax, {"exp_avg", "exp_inf"},
                2e-3, {0, 0.9, 0.999, 1e-8}, MOMENTS, correct_biases, 2},
    [BX_RULE_NADAM] = {"NAdam", nadam, {"exp_avg", "exp_avg_sq"},
                2e-3, {0, 0.9, 0.999, 1e-8}, MOMENTS, prepare_nadam, 3, "log_mu_product"},
    [BX_RULE_RADAM] = {"RAdam", radam, {"exp_avg", "exp_avg_sq"},
                1e-3, {0, 0.9, 0.999, 1e-8}, MOMENTS, prepare_radam, 2},
    [BX_RULE_OADAM] = {"OAdam", oadam, {"exp_avg", "exp_avg_sq", "last_update"},
                1e-3, {0, 0.5, 0.9, 1e-8}, MOMENTS, correct_biases, 2},
    [BX_RULE_ADAGRAD] = {"AdaGrad", adagrad, {"sum"},
                1e-2, {0, 0, 0, 1e-10}, BXI_TAKES_EPSILON},
    [BX_RULE_ADADELTA] = {"AdaDelta", adadelta, {"square_avg", "acc_delta"},
                1, {0, 0, 0.9, 1e-6}, SECOND_MOMENT},
    [BX_RULE_ADABELIEF] = {"AdaBelief", adabelief, {"exp_avg", "exp_avg_var"},
                1e-3, {0, 0.9, 0.999, 1e-16}, MOMENTS, correct_biases, 2},
    [BX_RULE_LION] = {"Lion", lion, {"exp_avg"},
                1e-4, {0, 0.9, 0.99, 0, 0, true}, BETAS},
    [BX_RULE_CUSTOM] = {"a custom rule", NULL, {"state0", "state1", "state2", "state3"},
                1e-3, {0}, 0, pass_step, 1},
};
// clang-format on

bool bxi_rule_uses_state(const bxi_rule *rule, const bxi_settings *settings, size_t state) {
    if (state == 0 && (rule->takes & BXI_TAKES_MOMENTUM)) return settings->momentum != 0;
    if (state == 2 && (rule->takes & BXI_TAKES_CENTERED)) return settings->centered;
    return rule->states[state] != NULL;
}
