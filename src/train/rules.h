/* The optimisers' update rules. */
#ifndef BORAX_TRAIN_RULES_H
#define BORAX_TRAIN_RULES_H

#include <borax/optimizer.h>

#define BXI_MAX_COEFFICIENTS 4

/* A group's hyperparameters, but for its learning rate, which is a variable. It has no padding. */
typedef struct bxi_settings {
    double momentum, beta1, beta2, epsilon, weight_decay;
    int16_t decoupled, nesterov, centered, unused;
} bxi_settings;

/* The options that only some rules take. */
enum {
    BXI_TAKES_MOMENTUM = 1 << 0,
    BXI_TAKES_BETA1 = 1 << 1,
    BXI_TAKES_BETA2 = 1 << 2,
    BXI_TAKES_EPSILON = 1 << 3,
    BXI_TAKES_NESTEROV = 1 << 4,
    BXI_TAKES_CENTERED = 1 << 5,
};

typedef struct bxi_rule {
    const char *name;
    /* Gives the new parameter. `update->step` is not set: what depends on it comes in `coefficients`. */
    bx_tensor *(*apply)(const bx_update *update, const bxi_settings *settings,
                        bx_tensor *const *coefficients);
    const char *states[BX_MAX_RULE_STATES];
    double lr;
    bxi_settings defaults;
    unsigned takes;

    /*
     * Computes what depends on the step count alone, once for all parameters and in f64. `carry` is a number
     * that the rule keeps for each parameter, zero at first, if it has a `carry_name`.
     */
    void (*prepare)(bx_tensor *step, const bxi_settings *settings, bx_tensor **carry,
                    bx_tensor **coefficients);
    int coefficient_count;
    const char *carry_name;
} bxi_rule;

/* Indexed by bx_rule. */
extern const bxi_rule bxi_rules[BX_RULE_CUSTOM + 1];

/* Whether a state is in use with these settings, as a momentum buffer is not without momentum. */
bool bxi_rule_uses_state(const bxi_rule *rule, const bxi_settings *settings, size_t state);

#endif
