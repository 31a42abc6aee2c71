/* Rows for the losses. */
#include "support/harness.h"

typedef struct loss_case {
    bx_tensor *(*plain)(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);
    bx_tensor *(*with_number)(bx_tensor *prediction, bx_tensor *target, double number,
                              const bx_loss_opts *opts);
    double (*term)(double p, double t, const struct loss_case *self); /* of an elementwise loss */
    double number;
    bx_loss_opts opts;
    bool weighs, weighs_positives; /* by the third input */
} loss_case;

static bx_tensor *run_loss(bx_tensor *const *in, const void *data) {
    const loss_case *self = data;
    bx_loss_opts opts = self->opts;
    opts.size = sizeof opts;
    if (self->weighs) opts.weight = in[2];
    if (self->weighs_positives) opts.positive_weight = in[2];
    return self->plain ? self->plain(in[0], in[1], &opts)
                       : self->with_number(in[0], in[1], self->number, &opts);
}

static host_array reduced(host_array losses, double count, const loss_case *self) {
    if (self->opts.reduction == BX_LOSS_NONE) return losses;
    host_array total = host_zeros(BX_RANK0);
    for (int64_t i = 0; i < losses.count; i++) total.at[0] += losses.at[i];
    if (self->opts.reduction == BX_LOSS_MEAN) total.at[0] /= count;
    return total;
}

/* ---- A term per element ---- */

#define TERM(name, expression)                                                                               \
    static double name(double p, double t, const loss_case *self) {                                          \
        (void)self;                                                                                          \
        return (expression);                                                                                 \
    }

static double surprise(double p, const loss_case *self) {
    return -pow(1 - p, self->number) * log(p);
}

// clang-format off
TERM(mae, fabs(p - t))
TERM(mse, pow(p - t, 2))
TERM(msle, pow(log(p) - log(t), 2))
TERM(huber, fabs(p - t) < self->number ? pow(p - t, 2) / 2 : self->number * (fabs(p - t) - self->number / 2))
TERM(poisson, self->opts.rates ? p - t * log(p + 1e-8) : exp(p) - t * p)
TERM(hinge, fmax(0, 1 - p * t))
TERM(squared_hinge, pow(fmax(0, 1 - p * t), 2))
TERM(contrastive, (1 - t) * p * p + t * pow(fmax(0, self->number - p), 2))
// clang-format on

static double binary(double p, double t, double positive_weight, const loss_case *self) {
    if (self->opts.scores == BX_SCORES_LOGITS) p = 1 / (1 + exp(-p));
    t += self->opts.smoothing * (0.5 - t);
    return positive_weight * t * surprise(p, self) + (1 - t) * surprise(1 - p, self);
}

static host_array by_elements(const host_array *in, const void *data) {
    const loss_case *self = data;
    host_array losses = host_zeros(in->shape);
    for (int64_t i = 0; i < losses.count; i++) {
        double p = in[0].at[i], t = in[1].at[i];
        double weight = self->weighs || self->weighs_positives ? in[2].at[i % in[2].count] : 1;
        losses.at[i] = self->term ? weight * self->term(p, t, self) : binary(p, t, weight, self);
    }
    return reduced(losses, (double)losses.count, self);
}

/* ---- A term per class, for predictions [N, C, K] ---- */

static double probability(const host_array *scores, int64_t first, int64_t which, const loss_case *self) {
    int64_t classes = scores->shape.dims[1], stride = scores->shape.dims[2];
    double score = scores->at[first + which * stride], total = 0;
    if (self->opts.scores != BX_SCORES_LOGITS)
        return self->opts.scores == BX_SCORES_PROBABILITIES ? score : exp(score);
    for (int64_t c = 0; c < classes; c++) total += exp(scores->at[first + c * stride]);
    return exp(score) / total;
}

static host_array by_classes(const host_array *in, const void *data) {
    const loss_case *self = data;
    int64_t classes = in->shape.dims[1], stride = in->shape.dims[2];
    bool indexed = in[1].shape.rank == 2;
    host_array losses = host_zeros(BX_SHAPE(in->shape.dims[0], stride));
    double count = 0, smoothing = self->opts.smoothing;
    for (int64_t i = 0; i < losses.count; i++) {
        int64_t first = i / stride * classes * stride + i % stride;
        if (self->opts.ignore_index.is_set && in[1].at[i] == self->opts.ignore_index.value) continue;
        count += indexed && self->weighs ? in[2].at[(int)in[1].at[i]] : 1;
        for (int64_t c = 0; c < classes; c++) {
            double t = indexed ? in[1].at[i] == (double)c : in[1].at[first + c * stride];
            double p = probability(in, first, c, self), weight = self->weighs ? in[2].at[c] : 1;
            t += smoothing * (1 / (double)classes - t);
            losses.at[i] += self->plain == bx_kl_loss ? t * log(t / p) : weight * t * surprise(p, self);
        }
    }
    return reduced(losses, count, self);
}

/* ---- Overlap, for [N, K] ---- */

static host_array by_overlap(const host_array *in, const void *data) {
    const loss_case *self = data;
    host_array losses = host_zeros(self->opts.axes.count ? BX_SHAPE(in->shape.dims[0]) : BX_RANK0);
    for (int64_t sample = 0; sample < losses.count; sample++) {
        double both = 0, squares = 0, extra = 0, missed = 0;
        for (int64_t size = in->count / losses.count, i = sample * size; i < (sample + 1) * size; i++) {
            double p = in[0].at[i], t = in[1].at[i];
            both += p * t, squares += p * p + t * t, extra += p * (1 - t), missed += (1 - p) * t;
        }
        losses.at[sample] =
            self->with_number == bx_dice_loss
                ? 1 - (2 * both + self->number) / (squares + self->number)
                : 1 - (both + 1) / (both + self->number * extra + (1 - self->number) * missed + 1);
    }
    return reduced(losses, (double)losses.count, self);
}

// clang-format off
#define ELEMENTS(...) run_loss, by_elements, .data = &(loss_case){__VA_ARGS__}
#define CLASSES(...) run_loss, by_classes, .data = &(loss_case){__VA_ARGS__}
#define OVERLAP(...) run_loss, by_overlap, .data = &(loss_case){__VA_ARGS__}
#define REAL INPUT(ANY, 4)
#define UNIT {DIMS(ANY, 4), 0.1, 0.9}
#define LOGITS INPUT(ANY, 5, 2)
#define SHARES {DIMS(ANY, 5, 2), 0.05, 0.4}
#define INDICES {DIMS(ANY, 2), 0, 5, BX_I64}
#define WEIGHTS(size) {DIMS(size), 0.5, 2}
#define NONE .reduction = BX_LOSS_NONE
#define SUM .reduction = BX_LOSS_SUM

static const op_row rows[] = {
    {"mae_loss", ELEMENTS(bx_mae_loss, NULL, mae), .inputs = {REAL, REAL}},
    {"mse_loss", ELEMENTS(bx_mse_loss, NULL, mse), .inputs = {REAL, REAL}},
    {"mse_loss/none", ELEMENTS(bx_mse_loss, NULL, mse, .opts = {NONE}), .inputs = {REAL, REAL}},
    {"mse_loss/weighted", ELEMENTS(bx_mse_loss, NULL, mse, .opts = {SUM}, .weighs = true), .inputs = {REAL, REAL, WEIGHTS(4)}},
    {"msle_loss", ELEMENTS(bx_msle_loss, NULL, msle), .inputs = {UNIT, UNIT}},
    {"huber_loss", ELEMENTS(NULL, bx_huber_loss, huber, 0.7, {SUM}), .inputs = {REAL, REAL}},
    {"poisson_loss", ELEMENTS(bx_poisson_loss, NULL, poisson), .inputs = {REAL, UNIT}},
    {"poisson_loss/rates", ELEMENTS(bx_poisson_loss, NULL, poisson, .opts = {NONE, .rates = true}), .inputs = {UNIT, UNIT}},
    {"hinge_loss", ELEMENTS(bx_hinge_loss, NULL, hinge), .inputs = {REAL, REAL}},
    {"squared_hinge_loss", ELEMENTS(bx_squared_hinge_loss, NULL, squared_hinge), .inputs = {REAL, REAL}},
    {"contrastive_loss", ELEMENTS(NULL, bx_contrastive_loss, contrastive, 0.6), .inputs = {UNIT, UNIT}},

    {"binary_cross_entropy", ELEMENTS(bx_binary_cross_entropy), .inputs = {REAL, UNIT}},
    {"binary_cross_entropy/probabilities", ELEMENTS(bx_binary_cross_entropy, .opts = {NONE, .scores = BX_SCORES_PROBABILITIES, .smoothing = 0.2}), .inputs = {UNIT, UNIT}},
    {"binary_cross_entropy/positive_weight", ELEMENTS(bx_binary_cross_entropy, .opts = {.smoothing = 0.2}, .weighs_positives = true), .inputs = {REAL, UNIT, WEIGHTS(4)}},
    {"binary_focal_loss", ELEMENTS(NULL, bx_binary_focal_loss, NULL, 2), .inputs = {REAL, UNIT}},
    {"binary_focal_loss/probabilities", ELEMENTS(NULL, bx_binary_focal_loss, NULL, 0.5, {.scores = BX_SCORES_PROBABILITIES}), .inputs = {UNIT, UNIT}},

    {"cross_entropy", CLASSES(bx_cross_entropy), .inputs = {LOGITS, INDICES}},
    {"cross_entropy/ignored", CLASSES(bx_cross_entropy, .opts = {NONE, .smoothing = 0.1, .ignore_index = {true, 2}}), .inputs = {LOGITS, INDICES}},
    {"cross_entropy/weighted", CLASSES(bx_cross_entropy, .opts = {.smoothing = 0.1, .ignore_index = {true, 2}}, .weighs = true), .inputs = {LOGITS, INDICES, WEIGHTS(5)}},
    {"cross_entropy/soft", CLASSES(bx_cross_entropy, .opts = {.smoothing = 0.1}), .inputs = {LOGITS, SHARES}},
    {"cross_entropy/soft_weighted", CLASSES(bx_cross_entropy, .weighs = true), .inputs = {LOGITS, SHARES, WEIGHTS(5)}},
    {"cross_entropy/probabilities", CLASSES(bx_cross_entropy, .opts = {SUM, .scores = BX_SCORES_PROBABILITIES}), .inputs = {SHARES, INDICES}},
    {"cross_entropy/log_probabilities", CLASSES(bx_cross_entropy, .opts = {NONE, .scores = BX_SCORES_LOG_PROBABILITIES}), .inputs = {LOGITS, INDICES}},
    {"focal_loss", CLASSES(NULL, bx_focal_loss, NULL, 2), .inputs = {LOGITS, INDICES}},
    {"focal_loss/soft", CLASSES(NULL, bx_focal_loss, NULL, 0.5, {.scores = BX_SCORES_PROBABILITIES}), .inputs = {SHARES, SHARES}},
    {"kl_loss", CLASSES(bx_kl_loss), .inputs = {LOGITS, SHARES}},

    {"dice_loss", OVERLAP(NULL, bx_dice_loss, NULL, 1), .inputs = {UNIT, UNIT}},
    {"tversky_loss", OVERLAP(NULL, bx_tversky_loss, NULL, 0.7, {NONE, .axes = {1, {1}}}), .inputs = {UNIT, UNIT}},
};
// clang-format on

REGISTER_OP_ROWS(rows)
