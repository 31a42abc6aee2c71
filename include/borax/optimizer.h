/*
 * Optimisers.
 *
 *     bx_optimizer *sgd = bx_optimizer_new(BX_RULE_SGD, params, BX_OPTS(optimizer, .lr = 0.1));
 *     ...
 *     bx_optimizer_step(sgd, bx_backward(tape, loss));
 *
 * All state is in variables and a step reads nothing on the host, so a whole training step compiles. State is
 * f64 for f64 parameters and f32 for the rest, half-precision ones included, and follows a parameter that
 * moves to another device or dtype. One thread uses an optimiser at a time.
 */
#ifndef BORAX_OPTIMIZER_H
#define BORAX_OPTIMIZER_H

#include <borax/gradient.h>
#include <borax/io.h>
#include <borax/schedule.h>

BX_BEGIN_DECLS

typedef struct bx_optimizer bx_optimizer;

/** PyTorch's formulas and defaults, or the paper's for OAdam, AdaBelief and Lion. */
typedef enum bx_rule {
    BX_RULE_SGD = 0,       /**< lr 1e-3; takes `momentum` and `nesterov` */
    BX_RULE_RMSPROP = 1,   /**< lr 1e-2, beta2 (alpha) 0.99, epsilon 1e-8; takes `momentum`, `centered` */
    BX_RULE_RPROP = 2,     /**< lr 1e-2 is the first step, which shrinks by beta1 0.5 or grows by beta2 1.2 */
    BX_RULE_ADAM = 3,      /**< lr 1e-3, betas 0.9 and 0.999, epsilon 1e-8 */
    BX_RULE_ADAMW = 4,     /**< as Adam, with a decoupled weight decay of 0.01 */
    BX_RULE_AMSGRAD = 5,   /**< as Adam */
    BX_RULE_ADAMAX = 6,    /**< as Adam, with lr 2e-3 */
    BX_RULE_NADAM = 7,     /**< as Adam, with lr 2e-3 */
    BX_RULE_RADAM = 8,     /**< as Adam */
    BX_RULE_OADAM = 9,     /**< as Adam, with betas 0.5 and 0.9 */
    BX_RULE_ADAGRAD = 10,  /**< lr 1e-2, epsilon 1e-10 */
    BX_RULE_ADADELTA = 11, /**< lr 1, beta2 0.9 (PyTorch's rho), epsilon 1e-6 */
    BX_RULE_ADABELIEF = 12, /**< as Adam, with epsilon 1e-16 */
    BX_RULE_LION = 13,      /**< lr 1e-4, betas 0.9 and 0.99; weight decay is decoupled */
    BX_RULE_CUSTOM = 14,    /**< the options' `rule`; lr 1e-3 */
} bx_rule;

/** One parameter's update. The tensors have its device and the state's dtype. */
typedef struct bx_update {
    size_t size;
    bx_tensor *parameter;
    bx_tensor *gradient; /**< after unscaling, clipping and weight decay */
    bx_tensor *lr;       /**< rank 0, with the schedule applied */
    bx_tensor *step;     /**< rank 0: 1 at this parameter's first update */
    bx_tensor **state;   /**< in the parameter's shape, zero at first; the rule replaces the entries */
    void *context;
} bx_update;

/**
 * Returns the parameter's new value, from ordinary ops, which run as one kernel where they can. It may be
 * called more than once for an update, so it must not assign, draw or read on the host.
 */
typedef bx_tensor *(*bx_rule_function)(const bx_update *update);

#define BX_MAX_RULE_STATES 4

typedef enum bx_average {
    BX_AVERAGE_OFF = 0,
    BX_AVERAGE_EXPONENTIAL = 1, /**< EMA */
    BX_AVERAGE_EQUAL = 2,       /**< SWA */
} bx_average;

/** A rule refuses a member that does not apply to it. */
typedef struct bx_optimizer_opts {
    size_t size;
    /** Needed by every rule but a custom one, since zero is refused: for that rate, use bx_optimizer_set_lr.
     */
    double lr;
    double momentum;
    bx_optional beta1, beta2, epsilon;
    bx_optional weight_decay; /**< adds this times the parameter to its gradient, unless decoupled */
    bool decoupled;           /**< decay the parameter itself, by lr * weight_decay, as AdamW does */
    bool nesterov, centered;
    const bx_schedule_opts *schedule; /**< copied */

    double clip_norm;   /**< scales gradients down to this L2 norm, taken over all of them together */
    double clip_value;  /**< then limits each element to this magnitude */
    int64_t accumulate; /**< update at every such number of steps, with the mean of their gradients */

    /** For f16: the first loss scale, usually 65536. An update that overflows is skipped, and halves it. */
    double loss_scale;
    int64_t loss_scale_interval; /**< the clean updates in a row that double it; 2000 by default */

    bx_average average;    /**< keeps an average of each parameter, for bx_optimizer_swap_average */
    double average_decay;  /**< of the exponential one; 0.999 by default */
    int64_t average_start; /**< the updates that it leaves out */

    /** One per parameter, for saved state and errors; copied. By default, their positions. */
    const char *const *names;

    bx_rule_function rule;
    size_t rule_states; /**< at most BX_MAX_RULE_STATES */
    void *context;      /**< must outlive the optimiser, and compiled functions that use it */
} bx_optimizer_opts;

/**
 * `parameters` are float variables, which it keeps alive; one that is listed twice is updated once. NULL
 * options give the rule's defaults. The
 * caller frees the result. NULL on failure, which the other calls then report.
 */
BX_API bx_optimizer *bx_optimizer_new(bx_rule rule, bx_list parameters, const bx_optimizer_opts *opts);

/** NULL is ignored. */
BX_API void bx_optimizer_free(bx_optimizer *optimizer);

/**
 * Updates each parameter that the set's loss reached and that is not frozen. The others keep their values,
 * their state and their count of steps. Gradients of other tensors are ignored, but a set of nothing else is
 * an error.
 *
 * It is also an error if the model's mode matters and was never set, or if the model has gained a layer that
 * no optimiser has. On failure nothing has changed.
 */
BX_API bx_status bx_optimizer_step(bx_optimizer *optimizer, const bx_grads *grads);

/** `loss` times the loss scale, to pass to bx_backward. Without loss scaling, the same value. */
BX_API bx_tensor *bx_optimizer_scale_loss(bx_optimizer *optimizer, bx_tensor *loss);

/**
 * Exchanges the parameters with their averages, to evaluate them or for bx_module_save. Until it is called
 * again, a step, storing or restoring the optimiser, and loading the model are errors.
 */
BX_API bx_status bx_optimizer_swap_average(bx_optimizer *optimizer);

/* ---- Groups and learning rates ---- */

/** What is not set is as the optimiser was made. */
typedef struct bx_optimizer_group_opts {
    size_t size;
    bx_optional lr, momentum, beta1, beta2, epsilon, weight_decay;
} bx_optimizer_group_opts;

/** Moves some of the parameters to a new group. All start in group 0, and new groups count from 1. */
BX_API bx_status bx_optimizer_add_group(bx_optimizer *optimizer, bx_list parameters,
                                        const bx_optimizer_group_opts *opts);

/** At least 1; 0 for NULL. */
BX_API size_t bx_optimizer_group_count(const bx_optimizer *optimizer);

/** A group's rate before the schedule, read on the host. NaN on error. */
BX_API double bx_optimizer_lr(bx_optimizer *optimizer, size_t group);

/** Compiled functions see the new rate without tracing again. */
BX_API bx_status bx_optimizer_set_lr(bx_optimizer *optimizer, size_t group, double lr);

/* ---- Saving ---- */

typedef struct bx_optimizer_state_opts {
    size_t size;
    const char *prefix; /**< starts each key, as "critic." does, so that one dictionary can hold several */
} bx_optimizer_state_opts;

/**
 * Adds snapshots of all state to `dict`, under names such as "optimizer.fc.weight.exp_avg". It is an error if
 * another optimiser's state is there under the same prefix.
 */
BX_API bx_status bx_optimizer_store(bx_optimizer *optimizer, bx_dict *dict,
                                    const bx_optimizer_state_opts *opts);

/**
 * Restores that state, from any device, into an optimiser made with the same rule, groups and names. A
 * missing, unused or misshapen entry is BX_ERROR_FORMAT, and state in a later format BX_ERROR_UNSUPPORTED.
 * Then nothing has changed.
 */
BX_API bx_status bx_optimizer_restore(bx_optimizer *optimizer, const bx_dict *dict,
                                      const bx_optimizer_state_opts *opts);

BX_END_DECLS

#endif
