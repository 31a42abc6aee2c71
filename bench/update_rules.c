/* The optimisers that workloads train with. The checks hold each to the formula beside it. */
#include "bench.h"

#define SGD_RATE 0.01
#define ADAMW_RATE 1e-4
#define ADAMW_BETA1 0.9
#define ADAMW_EPSILON 1e-8
#define ADAMW_DECAY 0.01

static bx_optimizer *create_sgd(bx_list parameters, const char *const *names) {
    return bx_optimizer_new(BX_RULE_SGD, parameters,
                            BX_OPTS(optimizer, .lr = SGD_RATE, .momentum = 0.9, .names = names));
}

static bx_tensor *first_sgd_update(bx_tensor *parameter, bx_tensor *gradient) {
    (void)parameter;
    return bx_mul_scalar(gradient, -SGD_RATE);
}

static bx_optimizer *create_adamw(bx_list parameters, const char *const *names) {
    return bx_optimizer_new(BX_RULE_ADAMW, parameters, BX_OPTS(optimizer, .lr = ADAMW_RATE, .names = names));
}

/* After one step, the corrected moments are the gradient and its square. */
static bx_tensor *first_adamw_update(bx_tensor *parameter, bx_tensor *gradient) {
    bx_tensor *direction = bx_div(gradient, bx_add_scalar(bx_abs(gradient), ADAMW_EPSILON));
    return bx_mul_scalar(bx_add(direction, bx_mul_scalar(parameter, ADAMW_DECAY)), -ADAMW_RATE);
}

const update_rule sgd_with_momentum = {
    .create = create_sgd, .state = "momentum_buffer", .share = 1, .first_update = first_sgd_update};
const update_rule adamw = {
    .create = create_adamw, .state = "exp_avg", .share = 1 - ADAMW_BETA1, .first_update = first_adamw_update};
