/* Losses with a term per element. In each, `p` is the prediction and `t` the target. */
#include "nn/loss.h"

#include <borax/activation.h>
#include <borax/elementwise.h>

#include <math.h>

/* PyTorch's guards for binary cross-entropy on probabilities, and for Poisson's loss on rates. */
#define LEAST_LOG (-100)
#define LEAST_VARIANCE 1e-12
#define RATE_EPSILON 1e-8

#define TERM(name, expression)                                                                               \
    static bx_tensor *name(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {                               \
        (void)t, (void)loss;                                                                                 \
        return (expression);                                                                                 \
    }

static bx_tensor *one_minus(bx_tensor *x) {
    return bx_sub(bx_scalar(1), x);
}

static bx_tensor *apply(bxi_loss loss, bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    if (bxi_failed() || bxi_loss_match(&prediction, &target)) return NULL;
    loss.scale = 1;
    loss.has_weights = opts->weight != NULL;
    if (opts->weight || opts->reduction == BX_LOSS_NONE)
        return bxi_loss_reduce(bxi_loss_apply(&loss, prediction, target), opts);
    return bxi_loss_total(loss, prediction, target, opts->reduction, (double)bx_numel(prediction));
}

/* A loss that takes no options but the reduction and weight. */
static bx_tensor *plain_loss(const char *name, bxi_loss loss, bx_tensor *prediction, bx_tensor *target,
                             const bx_loss_opts *opts) {
    bx_loss_opts options;
    bx_scope scope = bxi_loss_enter(name, BX_LIST(prediction, target), 0, opts, &options);
    return bx_scope_return(scope, apply(loss, prediction, target, &options));
}

static bx_tensor *refuse_parameter(const char *name, const char *parameter, double value) {
    bx_scope scope = bxi_scope_begin_op(name);
    return bxi_reject(scope, BX_ERROR_ARGUMENT, "%s must be positive and finite, but is %g", parameter,
                      value);
}

/* ---- Regression. The slope of a loss of p - t for one input is its slope for the other with the two
 * swapped. ---- */

TERM(mae, bx_abs(bx_sub(p, t)))
TERM(mae_dp, bx_sign(bx_sub(p, t)))
TERM(mae_dt, mae_dp(t, p, loss))

bx_tensor *bx_mae_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {mae, {mae_dp, mae_dt}};
    return plain_loss("mae_loss", (bxi_loss){&kind}, prediction, target, opts);
}

TERM(mse, bx_square(bx_sub(p, t)))
TERM(mse_dp, bx_mul_scalar(bx_sub(p, t), 2))
TERM(mse_dt, mse_dp(t, p, loss))

bx_tensor *bx_mse_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {mse, {mse_dp, mse_dt}};
    return plain_loss("mse_loss", (bxi_loss){&kind}, prediction, target, opts);
}

TERM(nudged, bx_add_scalar(p, bxi_epsilon_of(p)))
TERM(log_ratio, bx_log(bx_div(nudged(p, NULL, loss), nudged(t, NULL, loss))))
TERM(msle, bx_square(log_ratio(p, t, loss)))
TERM(msle_dp, bx_div(bx_mul_scalar(log_ratio(p, t, loss), 2), nudged(p, NULL, loss)))
TERM(msle_dt, msle_dp(t, p, loss))

bx_tensor *bx_msle_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {msle, {msle_dp, msle_dt}};
    return plain_loss("msle_loss", (bxi_loss){&kind}, prediction, target, opts);
}

TERM(huber_dp, bx_clamp(bx_sub(p, t), bx_scalar(-loss->parameter), bx_scalar(loss->parameter)))
TERM(huber_dt, huber_dp(t, p, loss))

static bx_tensor *huber(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    bx_tensor *limited = huber_dp(p, t, loss);
    return bx_mul(limited, bx_sub(bx_sub(p, t), bx_mul_scalar(limited, 0.5)));
}

bx_tensor *bx_huber_loss(bx_tensor *prediction, bx_tensor *target, double delta, const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {huber, {huber_dp, huber_dt}};
    if (!(delta > 0 && isfinite(delta))) return refuse_parameter("huber_loss", "delta", delta);
    return plain_loss("huber_loss", (bxi_loss){&kind, delta}, prediction, target, opts);
}

TERM(poisson, bx_sub(bx_exp(p), bx_mul(t, p)))
TERM(poisson_dp, bx_sub(bx_exp(p), t))
TERM(poisson_dt, bx_neg(p))
TERM(rate_dt, bx_neg(bx_log(bx_add_scalar(p, RATE_EPSILON))))
TERM(rate_dp, one_minus(bx_div(t, bx_add_scalar(p, RATE_EPSILON))))
TERM(rate, bx_add(p, bx_mul(t, rate_dt(p, t, loss))))

bx_tensor *bx_poisson_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    static const bxi_loss_kind of_logs = {poisson, {poisson_dp, poisson_dt}},
                               of_rates = {rate, {rate_dp, rate_dt}};
    bx_loss_opts options;
    bx_scope scope =
        bxi_loss_enter("poisson_loss", BX_LIST(prediction, target), BXI_LOSS_RATES, opts, &options);
    return bx_scope_return(
        scope, apply((bxi_loss){options.rates ? &of_rates : &of_logs}, prediction, target, &options));
}

/* ---- Margins ---- */

/* A target of 0 adds a constant, so with labels of 0 and 1 the first class would never be learnt. */
static bx_tensor *margin_loss(const char *name, bxi_loss loss, bx_tensor *prediction, bx_tensor *target,
                              const bx_loss_opts *opts) {
    bx_dtype dtype = bx_dtype_of(target);
    if (dtype != BX_BOOL && dtype != BX_U8) return plain_loss(name, loss, prediction, target, opts);
    bx_scope scope = bxi_scope_begin_op(name);
    return bxi_reject(scope, BX_ERROR_DTYPE,
                      "targets are -1 and 1, which %s cannot hold: give 2 * target - 1 as floats",
                      bx_dtype_name(dtype));
}

TERM(hinge, bx_relu(one_minus(bx_mul(p, t))))
TERM(hinge_dp, bx_where(bx_less(bx_mul(p, t), bx_scalar(1)), bx_neg(t), bx_scalar(0)))
TERM(hinge_dt, hinge_dp(t, p, loss))

bx_tensor *bx_hinge_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {hinge, {hinge_dp, hinge_dt}};
    return margin_loss("hinge_loss", (bxi_loss){&kind}, prediction, target, opts);
}

TERM(squared_hinge, bx_square(hinge(p, t, loss)))
TERM(squared_hinge_dp, bx_mul(bx_mul_scalar(t, -2), hinge(p, t, loss)))
TERM(squared_hinge_dt, squared_hinge_dp(t, p, loss))

bx_tensor *bx_squared_hinge_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {squared_hinge, {squared_hinge_dp, squared_hinge_dt}};
    return margin_loss("squared_hinge_loss", (bxi_loss){&kind}, prediction, target, opts);
}

TERM(shortfall, bx_relu(bx_sub(bx_scalar(loss->parameter), p)))
TERM(contrastive, bx_add(bx_mul(one_minus(t), bx_square(p)), bx_mul(t, bx_square(shortfall(p, t, loss)))))
TERM(contrastive_dp, bx_mul_scalar(bx_sub(bx_mul(one_minus(t), p), bx_mul(t, shortfall(p, t, loss))), 2))
TERM(contrastive_dt, bx_sub(bx_square(shortfall(p, t, loss)), bx_square(p)))

bx_tensor *bx_contrastive_loss(bx_tensor *distance, bx_tensor *target, double margin,
                               const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {contrastive, {contrastive_dp, contrastive_dt}};
    if (!(margin > 0 && isfinite(margin))) return refuse_parameter("contrastive_loss", "margin", margin);
    return plain_loss("contrastive_loss", (bxi_loss){&kind, margin}, distance, target, opts);
}

/* ---- Two classes: t surprise(log yes) + (1 - t) surprise(log no) ---- */

typedef struct outcome {
    bx_tensor *share, *log_p;
} outcome;

static outcome outcome_of(bx_tensor *p, bx_tensor *t, const bxi_loss *loss, bool yes) {
    if (loss->smoothing > 0) t = bx_add_scalar(bx_mul_scalar(t, 1 - loss->smoothing), loss->smoothing / 2);
    bx_tensor *share = yes ? t : one_minus(t);
    if (loss->scores == BX_SCORES_LOGITS) return (outcome){share, bx_logsigmoid(yes ? p : bx_neg(p))};
    return (outcome){share, bx_maximum(yes ? bx_log(p) : bx_log1p(bx_neg(p)), bx_scalar(LEAST_LOG))};
}

/* An outcome that cannot happen costs nothing, even at an infinite logit. */
static bx_tensor *binary_term(outcome given, const bxi_loss *loss) {
    bx_tensor *term = bx_mul(given.share, bxi_surprise(given.log_p, loss->parameter));
    return bx_where(bx_logical_and(bx_equal(given.share, bx_scalar(0)), bx_isinf(given.log_p)), bx_scalar(0),
                    term);
}

TERM(binary, bx_add(binary_term(outcome_of(p, t, loss, true), loss),
                    binary_term(outcome_of(p, t, loss, false), loss)))

static bx_tensor *binary_dp(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    outcome yes = outcome_of(p, t, loss, true), no = outcome_of(p, t, loss, false);
    bool logits = loss->scores == BX_SCORES_LOGITS;
    bx_tensor *p_yes = logits ? bx_sigmoid(p) : p, *p_no = logits ? bx_sigmoid(bx_neg(p)) : one_minus(p);
    bx_tensor *for_logit =
        bx_sub(bx_mul(bx_mul(yes.share, bxi_surprise_slope(yes.log_p, loss->parameter)), p_no),
               bx_mul(bx_mul(no.share, bxi_surprise_slope(no.log_p, loss->parameter)), p_yes));
    return logits ? for_logit : bx_div(for_logit, bx_maximum(bx_mul(p_yes, p_no), bx_scalar(LEAST_VARIANCE)));
}

static bx_tensor *binary_dt(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    bx_tensor *yes = bxi_surprise(outcome_of(p, t, loss, true).log_p, loss->parameter);
    bx_tensor *no = bxi_surprise(outcome_of(p, t, loss, false).log_p, loss->parameter);
    return bx_mul_scalar(bx_sub(yes, no), 1 - loss->smoothing);
}

/* The two terms are weighed apart, so each is the loss against a constant target. */
static bx_tensor *weigh_positives(bxi_loss loss, bx_tensor *prediction, bx_tensor *target,
                                  const bx_loss_opts *opts) {
    if (bxi_loss_match(&prediction, &target)) return NULL;
    bx_tensor *share = bx_add_scalar(bx_mul_scalar(target, 1 - loss.smoothing), loss.smoothing / 2);
    /* A missing target that has no weight must not reach the gradient. */
    if (opts->weight)
        share = bx_where(bx_isnan(bxi_loss_weigh(share, opts->weight, "weight")), share,
                         bx_where(bx_isnan(share), bx_scalar(0), share));
    loss.smoothing = 0;
    loss.scale = 1;
    loss.has_weights = true;
    bx_tensor *yes = bxi_loss_apply(&loss, prediction, bx_ones(bx_shape_of(target), BX_LIKE(target)));
    bx_tensor *no = bxi_loss_apply(&loss, prediction, bx_zeros(bx_shape_of(target), BX_LIKE(target)));
    yes = bxi_loss_weigh(bxi_share_of(share, yes), opts->positive_weight, "positive_weight");
    return bxi_loss_reduce(bx_add(yes, bxi_share_of(one_minus(share), no)), opts);
}

static bx_tensor *binary_loss(const char *name, bx_tensor *prediction, bx_tensor *target, double gamma,
                              const bx_loss_opts *opts) {
    static const bxi_loss_kind kind = {binary, {binary_dp, binary_dt}};
    bx_loss_opts options;
    bx_scope scope =
        bxi_loss_enter(name, BX_LIST(prediction, target),
                       BXI_LOSS_SCORES | BXI_LOSS_SMOOTHING | BXI_LOSS_POSITIVE_WEIGHT, opts, &options);
    if (bxi_failed() || bxi_check_gamma(gamma) ||
        bxi_check_logits(prediction, options.scores, BXI_SQUASH_SIGMOID))
        return bx_scope_return(scope, NULL);
    if (options.scores == BX_SCORES_LOG_PROBABILITIES)
        return bxi_reject(scope, BX_ERROR_ARGUMENT,
                          "a binary loss takes logits or probabilities, not their logarithms");
    bxi_loss loss = {&kind, gamma, options.smoothing, .scores = options.scores};
    return bx_scope_return(
        scope, (options.positive_weight ? weigh_positives : apply)(loss, prediction, target, &options));
}

bx_tensor *bx_binary_cross_entropy(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    return binary_loss("binary_cross_entropy", prediction, target, 0, opts);
}

bx_tensor *bx_binary_focal_loss(bx_tensor *prediction, bx_tensor *target, double gamma,
                                const bx_loss_opts *opts) {
    return binary_loss("binary_focal_loss", prediction, target, gamma, opts);
}
