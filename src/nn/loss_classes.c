/* Losses with a class axis. In each term, `p` is the prediction and `t` the target. */
#include "base/options.h"
#include "core/fuse.h"
#include "core/host.h"
#include "nn/loss.h"
#include "ops/softmax.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

#define DEFAULT_IGNORE_INDEX (-100)

/* ---- Terms ---- */

static bx_tensor *is_zero(bx_tensor *x) {
    return bx_equal(x, bx_scalar(0));
}

static bx_tensor *is_ignored(bx_tensor *indices, const bxi_loss *loss) {
    return bx_equal(indices, bx_integer(loss->ignore_index));
}

/* The shape of a vector that broadcasts along the class axis. */
static bx_shape along_classes(const bxi_loss *loss, int64_t classes) {
    bx_shape shape = {-loss->class_axis, {classes}};
    for (int axis = 1; axis < shape.rank; axis++) shape.dims[axis] = 1;
    return shape;
}

/* The target's probability for each class. From indices, it exists only inside the loop. */
static bx_tensor *distribution(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    int64_t classes = bx_dim(p, loss->class_axis);
    double spread = loss->smoothing / (double)classes;
    if (bxi_is_float(t->array->dtype))
        return spread > 0 ? bx_add_scalar(bx_mul_scalar(t, 1 - loss->smoothing), spread) : t;
    bx_shape along = along_classes(loss, classes);
    bx_tensor *chosen = bx_cast(bx_equal(bxi_iota(p->array->device, &along), t), p->array->dtype);
    return bx_where(is_ignored(t, loss), bx_scalar(0), distribution(p, chosen, loss));
}

static bx_tensor *nudged(bx_tensor *p) {
    return bx_add_scalar(p, bxi_epsilon_of(p));
}

static bx_tensor *log_probabilities(bx_tensor *p, const bxi_loss *loss) {
    if (loss->scores == BX_SCORES_LOGITS) return bx_log_softmax(p, loss->class_axis);
    return loss->scores == BX_SCORES_PROBABILITIES ? bx_log(nudged(p)) : p;
}

/* A class that the target rules out adds nothing, even if the prediction rules it out too. */
static bx_tensor *cross_entropy(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    return bxi_share_of(distribution(p, t, loss), bxi_surprise(log_probabilities(p, loss), loss->parameter));
}

static bx_tensor *cross_entropy_dp(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    bx_tensor *log_p = log_probabilities(p, loss), *shares = distribution(p, t, loss);
    bx_tensor *slope = loss->parameter == 0
                           ? bx_neg(shares)
                           : bxi_share_of(shares, bxi_surprise_slope(log_p, loss->parameter));
    if (loss->scores == BX_SCORES_LOGITS)
        return bx_sub(slope, bxi_share_of(bx_sum(slope, BX_OVER_KEEP(loss->class_axis)), bx_exp(log_p)));
    return loss->scores == BX_SCORES_PROBABILITIES ? bx_div(slope, nudged(p)) : slope;
}

static bx_tensor *cross_entropy_dt(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    (void)t;
    return bx_mul_scalar(bxi_surprise(log_probabilities(p, loss), loss->parameter), 1 - loss->smoothing);
}

static bx_tensor *log_ratio(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    return bx_sub(bx_log(bx_where(is_zero(t), bx_scalar(1), t)), log_probabilities(p, loss));
}

static bx_tensor *divergence(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    return bxi_share_of(t, log_ratio(p, t, loss));
}

static bx_tensor *divergence_dt(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    return bx_where(is_zero(t), bx_scalar(0), bx_add_scalar(log_ratio(p, t, loss), 1));
}

/* ---- Logits and class indices, which take two passes over a row: the slope shares both with the loss ----
 */

static bx_tensor *sum_over_classes(bx_tensor *x, const bxi_loss *loss) {
    return bx_sum(x, BX_OVER_KEEP(loss->class_axis));
}

static bx_tensor *is_target(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    int64_t classes = bx_dim(p, loss->class_axis);
    bx_shape along = along_classes(loss, classes);
    bx_dtype dtype = classes <= INT32_MAX ? BX_I32 : BX_I64; /* narrower integers compare faster */
    return bx_equal(bx_cast(bxi_iota(p->array->device, &along), dtype), bx_cast(t, dtype));
}

static bx_tensor *shifted_logits(bx_tensor *p, const bxi_loss *loss, bx_tensor **total) {
    return bxi_shift_rows(p, 1U << (bx_rank(p) + loss->class_axis), total);
}

/* A sample's whole loss, rather than its terms. */
static bx_tensor *indexed_loss(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    bx_tensor *total, *shifted = shifted_logits(p, loss, &total), *zero = bx_scalar(0);
    bx_tensor *expected = sum_over_classes(bx_where(is_target(p, t, loss), shifted, zero), loss);
    if (loss->smoothing > 0) {
        double spread = loss->smoothing / (double)bx_dim(p, loss->class_axis);
        bx_tensor *spread_part = bx_mul_scalar(sum_over_classes(shifted, loss), spread);
        expected = loss->smoothing == 1 ? spread_part
                                        : bx_add(bx_mul_scalar(expected, 1 - loss->smoothing), spread_part);
    }
    return bx_where(is_ignored(t, loss), zero, bx_sub(bx_log(total), expected));
}

static bx_tensor *indexed_loss_dp(bx_tensor *p, bx_tensor *t, const bxi_loss *loss) {
    bx_tensor *total, *shifted = shifted_logits(p, loss, &total);
    bx_tensor *slope = bx_mul(bxi_exp_of_gap(shifted), bx_reciprocal(total));
    if (loss->smoothing > 0)
        slope = bx_add_scalar(slope, -loss->smoothing / (double)bx_dim(p, loss->class_axis));
    slope = bx_where(is_target(p, t, loss), bx_add_scalar(slope, loss->smoothing - 1), slope);
    return bx_where(is_ignored(t, loss), bx_scalar(0), slope);
}

static const bxi_loss_kind indexed_kind = {indexed_loss, {indexed_loss_dp}, .sums_its_terms = true};
static const bxi_loss_kind cross_entropy_kind = {cross_entropy, {cross_entropy_dp, cross_entropy_dt}};
static const bxi_loss_kind divergence_kind = {divergence, {cross_entropy_dp, divergence_dt}};

/* ---- Arguments ---- */

typedef struct problem {
    bxi_loss loss;
    bx_loss_opts opts;
    bx_tensor *prediction, *target; /* indices have a class axis of size 1 */
    bx_tensor *class_weights;       /* a vector, or NULL */
    bx_shape samples;
    int64_t classes;
} problem;

static bx_status find_classes(problem *job) {
    job->samples = bx_shape_of(job->prediction);
    int rank = job->samples.rank, axis = job->opts.axes.count ? job->opts.axes.at[0] : rank > 1;
    if (!bxi_is_float(bx_dtype_of(job->prediction)))
        return bxi_fail(BX_ERROR_DTYPE, "the prediction is %s, not a float: it comes before the target",
                        bx_dtype_name(bx_dtype_of(job->prediction)));
    if (job->opts.axes.count > 1 || job->opts.axes.count < 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "there is one class axis, not %d", job->opts.axes.count);
    BXI_TRY(bxi_axis_resolve(&axis, rank));
    job->classes = job->samples.dims[axis];
    if (!job->classes)
        return bxi_fail(BX_ERROR_SHAPE, "shape %s has no classes", BXI_SHAPE_TEXT(job->samples));
    bxi_shape_remove(&job->samples, axis);
    job->loss.class_axis = axis - rank;
    job->loss.summed = 1U << (rank - 1 - axis);
    return BX_OK;
}

/* Where they can be seen without waiting, a bad index gets a better message than gathering would give it. */
static bx_status check_indices_on_host(const problem *job) {
    const bxi_value *value = job->target->value;
    if (value->kind != BXI_VALUE_STORED || value->array.device.kind != BX_DEVICE_CPU) return BX_OK;
    const int64_t *indices = bxi_read_elements(job->target);
    for (int64_t i = 0; indices && i < bx_numel(job->target); i++)
        if ((indices[i] < 0 || indices[i] >= job->classes) && indices[i] != job->loss.ignore_index)
            return bxi_fail(BX_ERROR_INDEX,
                            "target %" PRId64 " is class %" PRId64 ", but the prediction has %" PRId64
                            " classes",
                            i, indices[i], job->classes);
    return bx_scope_status();
}

static bx_status read_target(problem *job) {
    const bxi_array *target = job->target->array;
    double ignored = bxi_value_or(job->opts.ignore_index, DEFAULT_IGNORE_INDEX);
    if (ignored != floor(ignored) || fabs(ignored) > 0x1p62)
        return bxi_fail(BX_ERROR_ARGUMENT, "ignore_index is %g, which is not an index", ignored);
    job->loss.ignore_index = (int64_t)ignored;
    bool fits_as_indices = bxi_shape_equal(&target->shape, &job->samples);
    if (bxi_is_float(target->dtype) && job->opts.ignore_index.is_set)
        return bxi_fail(BX_ERROR_ARGUMENT, "ignore_index needs class indices, but the target is %s",
                        bx_dtype_name(target->dtype));
    if (bxi_is_float(target->dtype) && !fits_as_indices)
        return bxi_loss_match(&job->prediction, &job->target);
    if (!bxi_is_integer(target->dtype) || !fits_as_indices)
        return bxi_fail(fits_as_indices ? BX_ERROR_DTYPE : BX_ERROR_SHAPE,
                        "the target is %s %s, but must be integer indices %s or float probabilities %s",
                        bx_dtype_name(target->dtype), BXI_SHAPE_TEXT(target->shape),
                        BXI_SHAPE_TEXT(job->samples), BXI_SHAPE_TEXT(job->prediction->array->shape));
    job->target = bx_unsqueeze(bx_cast(job->target, BX_I64), job->loss.class_axis);
    return check_indices_on_host(job);
}

/* ---- Weights ---- */

static void weigh_classes_body(const bxi_call *call) {
    call->out[0] = bx_mul(distribution(call->in[0], call->in[1], call->attrs), call->in[2]);
}

/* The loss is linear in the target's distribution, so class weights are folded into that. */
static bx_tensor *weighted_losses(const problem *job, bx_dtype dtype) {
    bx_tensor *p = bx_cast(job->prediction, dtype);
    bx_tensor *t = bxi_is_float(bx_dtype_of(job->target)) ? bx_cast(job->target, dtype) : job->target;
    bx_tensor *weights =
        bx_reshape(bx_cast(job->class_weights, dtype), along_classes(&job->loss, job->classes));
    bx_tensor *shares = bxi_fuse_one(weigh_classes_body, &job->loss, sizeof job->loss,
                                     BX_LIST(bx_zeros(bx_shape_of(p), BX_LIKE(p)), t, weights));
    bxi_loss loss = job->loss;
    loss.smoothing = 0;
    return bxi_loss_apply(&loss, p, shares);
}

/* A gather counts negative indices from the end. These are moved beyond its range, so that it refuses them.
 */
static bx_tensor *gather_position(const bxi_call *call) {
    const int64_t *attrs = call->attrs, ignore_index = attrs[0], classes = attrs[1];
    bx_tensor *t = call->in[0], *zero = bx_integer(0);
    bx_tensor *position = bx_where(bx_less(t, zero), bx_minimum(t, bx_integer(-classes - 1)), t);
    return bx_where(bx_equal(t, bx_integer(ignore_index)), zero, position);
}

static void gather_position_body(const bxi_call *call) {
    call->out[0] = gather_position(call);
}

/* The position that is out of range if any is, and how many samples are not ignored. */
static void survey_targets_body(const bxi_call *call) {
    const bx_reduce_opts *all = BX_OPTS(reduce, .keep_axes = true);
    bx_tensor *positions = gather_position(call), *lowest = bx_min(positions, all);
    call->out[0] = bx_where(bx_less(lowest, bx_integer(0)), lowest, bx_max(positions, all));
    call->out[1] = bx_sum(bx_not_equal(call->in[0], bx_integer(*(const int64_t *)call->attrs)), all);
}

/* The weight of the samples that are not ignored. The gather is also what finds a bad index on a GPU. */
static bx_tensor *total_weight(const problem *job, bx_dtype dtype) {
    if (bx_numel(job->target) == 0) return NULL;
    const int64_t attrs[] = {job->loss.ignore_index, job->classes};
    if (job->class_weights) {
        bx_tensor *positions = bxi_fuse_one(gather_position_body, attrs, sizeof attrs, BX_LIST(job->target));
        bx_tensor *picked = bx_take(bx_cast(job->class_weights, dtype), positions, 0);
        return bx_sum(bx_where(is_ignored(job->target, &job->loss), bx_scalar(0), picked), NULL);
    }
    bx_tensor *found[2];
    bxi_fuse(survey_targets_body, attrs, sizeof attrs, BX_LIST(job->target), found, BXI_COUNT(found));
    bx_tensor *ones = bx_ones(BX_SHAPE(job->classes), BX_OPTS(tensor, dtype, bx_device_of(job->target)));
    return bx_reshape(bx_mul(bx_take(ones, found[0], 0), found[1]), BX_RANK0);
}

/* Where no sample has any weight, dividing by infinity makes both the mean and its gradient zero. */
static void weighted_mean_body(const bxi_call *call) {
    call->out[0] = bx_div(call->in[0], bx_where(is_zero(call->in[1]), bx_scalar(INFINITY), call->in[1]));
}

static bx_tensor *evaluate(problem *job) {
    if (bxi_check_logits(job->prediction, job->opts.scores, BXI_SQUASH_SOFTMAX) || find_classes(job) ||
        read_target(job))
        return NULL;
    if (job->class_weights &&
        (bx_rank(job->class_weights) != 1 || bx_numel(job->class_weights) != job->classes)) {
        bxi_raise(BX_ERROR_SHAPE, "`weight` has shape %s, but there are %" PRId64 " classes",
                  BXI_SHAPE_TEXT(job->class_weights->array->shape), job->classes);
        return NULL;
    }
    bool indexed = !bxi_is_float(bx_dtype_of(job->target));
    bool is_plain = job->opts.scores == BX_SCORES_LOGITS && job->loss.parameter == 0 && !job->class_weights;
    if (indexed) job->loss.kind = is_plain ? &indexed_kind : &cross_entropy_kind;
    job->prediction = bxi_apply_precision(job->prediction, BXI_PRECISION_F32);
    bx_dtype dtype = bx_dtype_of(job->prediction), wide = bxi_compute_dtype(dtype);
    job->loss.has_weights = job->opts.weight != NULL;
    /* This comes first, so that a plan can find the gradient in the same loop as the losses. */
    bx_tensor *weight = indexed ? total_weight(job, wide) : NULL;
    bx_tensor *losses = job->class_weights ? weighted_losses(job, wide)
                                           : bxi_loss_apply(&job->loss, job->prediction, job->target);
    if (weight && job->opts.reduction == BX_LOSS_MEAN && !job->opts.weight) {
        bx_tensor *sum = bx_sum(bx_cast(losses, wide), NULL);
        return bx_cast(bxi_fuse_one(weighted_mean_body, NULL, 0, BX_LIST(sum, weight)), dtype);
    }
    /* This changes no value, but keeps the compiler from dropping the check of the indices as dead code. */
    if (weight) losses = bx_where(bx_less(weight, weight), bx_scalar(NAN), losses);
    return bx_cast(bxi_loss_reduce(bx_reshape(losses, job->samples), &job->opts), dtype);
}

static bx_tensor *class_loss(const char *name, bx_tensor *prediction, bx_tensor *target, double gamma,
                             const bx_loss_opts *opts) {
    problem job = {.prediction = prediction, .target = target};
    unsigned takes = BXI_LOSS_SCORES | BXI_LOSS_SMOOTHING | BXI_LOSS_AXES | BXI_LOSS_IGNORE_INDEX;
    bx_scope scope = bxi_loss_enter(name, BX_LIST(prediction, target), takes, opts, &job.opts);
    if (bxi_failed() || bxi_check_gamma(gamma)) return bx_scope_return(scope, NULL);
    job.loss = (bxi_loss){&cross_entropy_kind, gamma, job.opts.smoothing, 1, .scores = job.opts.scores};
    job.class_weights = job.opts.weight;
    job.opts.weight = NULL;
    return bx_scope_return(scope, evaluate(&job));
}

bx_tensor *bx_cross_entropy(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    return class_loss("cross_entropy", prediction, target, 0, opts);
}

bx_tensor *bx_focal_loss(bx_tensor *prediction, bx_tensor *target, double gamma, const bx_loss_opts *opts) {
    return class_loss("focal_loss", prediction, target, gamma, opts);
}

bx_tensor *bx_kl_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    problem job = {.prediction = prediction, .target = target};
    bx_scope scope = bxi_loss_enter("kl_loss", BX_LIST(prediction, target), BXI_LOSS_SCORES | BXI_LOSS_AXES,
                                    opts, &job.opts);
    job.loss = (bxi_loss){&divergence_kind, .scale = 1, .scores = job.opts.scores};
    return bx_scope_return(scope, bxi_failed() ? NULL : evaluate(&job));
}
