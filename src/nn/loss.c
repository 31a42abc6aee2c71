/* The op that runs every loss, and the options and reductions that they share. */
#include "nn/loss.h"

#include "ops/rules.h"
#include "transform/tape.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <float.h>
#include <math.h>

/* ---- The op. Its inputs have one rank; the target has the prediction's dtype, or holds class indices. ----
 */

static bx_tensor *widen(bx_tensor *x) {
    return bxi_is_half(x->array->dtype) ? bx_cast(x, BX_F32) : x;
}

static bx_tensor *narrow(bx_tensor *x, const bx_tensor *like) {
    return bxi_is_half(like->array->dtype) ? bx_cast(x, like->array->dtype) : x;
}

bx_tensor *bxi_share_of(bx_tensor *share, bx_tensor *x) {
    bx_tensor *is_void = bx_logical_and(bx_equal(share, bx_scalar(0)), bx_logical_not(bx_isfinite(x)));
    return bx_mul(share, bx_where(is_void, bx_scalar(0), x));
}

static bx_tensor *sum_terms(bx_tensor *terms, const bxi_loss *loss) {
    bx_reduce_opts over = {sizeof over, .keep_axes = true};
    for (int axis = 0; axis < BX_MAX_RANK; axis++)
        if (bxi_has_axis(loss->summed, axis)) over.axes.at[over.axes.count++] = -1 - axis;
    if (over.axes.count) terms = bx_sum(terms, &over);
    return loss->scale == 1 ? terms : bx_mul_scalar(terms, loss->scale);
}

static void compose_loss(const bxi_call *call) {
    const bxi_loss *loss = call->attrs;
    bx_tensor *terms = loss->kind->value(widen(call->in[0]), widen(call->in[1]), loss);
    call->out[0] = narrow(loss->kind->sums_its_terms ? terms : sum_terms(terms, loss), call->in[0]);
}

typedef struct rule_attrs {
    bxi_loss loss;
    int64_t input;
} rule_attrs;

/* One input's slope times the third input. */
static bx_tensor *along_slope(const bxi_call *call) {
    const rule_attrs *attrs = call->attrs;
    bx_tensor *slope =
        attrs->loss.kind->slopes[attrs->input](widen(call->in[0]), widen(call->in[1]), &attrs->loss);
    return attrs->loss.has_weights ? bxi_share_of(widen(call->in[2]), slope)
                                   : bx_mul(slope, widen(call->in[2]));
}

static void gradient_body(const bxi_call *call) {
    double scale = ((const rule_attrs *)call->attrs)->loss.scale;
    bx_tensor *gradient = along_slope(call);
    call->out[0] = narrow(scale == 1 ? gradient : bx_mul_scalar(gradient, scale), call->in[0]);
}

static void tangent_body(const bxi_call *call) {
    call->out[0] =
        narrow(sum_terms(along_slope(call), &((const rule_attrs *)call->attrs)->loss), call->in[0]);
}

static bx_tensor *apply_rule(bxi_body body, const bxi_call *call, int input, bx_tensor *factor) {
    rule_attrs attrs = {*(const bxi_loss *)call->attrs, input};
    return bxi_fuse_one(body, &attrs, sizeof attrs, BX_LIST(call->in[0], call->in[1], factor));
}

static void loss_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                     bx_tensor **grad_in) {
    for (int i = 0; i < 2; i++)
        if (needed[i]) grad_in[i] = apply_rule(gradient_body, call, i, grad_out[0]);
}

static void loss_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    for (int i = 0; i < 2; i++) {
        if (!tangent_in[i]) continue;
        bx_tensor *part = apply_rule(tangent_body, call, i, tangent_in[i]);
        tangent_out[0] = tangent_out[0] ? bx_add(tangent_out[0], part) : part;
    }
}

static void loss_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor *in[2];
    for (int i = 0; i < 2; i++) {
        bx_shape shape = bx_shape_of(call->in[i]);
        if (!batched[i] && bxi_shape_insert(&shape, 0, size)) return;
        in[i] = batched[i] ? call->in[i] : bx_broadcast(call->in[i], shape);
    }
    bxi_reapply(call, NULL, in, call->out);
}

static const bxi_op op_loss = {
    .name = "loss",
    .attrs_size = sizeof(bxi_loss),
    .precision = BXI_PRECISION_F32,
    .flags = BXI_OP_FUSED,
    .compose = compose_loss,
    .vjp = loss_vjp,
    .reads = {BXI_IN(0) | BXI_IN(1), BXI_IN(0) | BXI_IN(1)},
    .jvp = loss_jvp,
    .vmap = loss_vmap,
};

bx_tensor *bxi_loss_apply(const bxi_loss *loss, bx_tensor *prediction, bx_tensor *target) {
    return bxi_apply(&op_loss, loss, BX_LIST(prediction, target));
}

/* ---- Arguments ---- */

static bx_status check_options(const bx_loss_opts *opts, unsigned takes) {
    const struct {
        const char *name;
        bool is_set;
    } members[] = {
        {"scores", opts->scores != BX_SCORES_LOGITS},
        {"smoothing", opts->smoothing != 0},
        {"axes", opts->axes.count != 0},
        {"ignore_index", opts->ignore_index.is_set},
        {"positive_weight", opts->positive_weight != NULL},
        {"rates", opts->rates},
    };
    for (size_t i = 0; i < BXI_COUNT(members); i++)
        if (members[i].is_set && !(takes >> i & 1U))
            return bxi_fail(BX_ERROR_ARGUMENT, "this loss has no use for the option `%s`", members[i].name);
    if ((unsigned)opts->reduction > BX_LOSS_NONE)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a reduction", (int)opts->reduction);
    if ((unsigned)opts->scores > BX_SCORES_PROBABILITIES)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a kind of scores", (int)opts->scores);
    if (!(opts->smoothing >= 0 && opts->smoothing <= 1))
        return bxi_fail(BX_ERROR_ARGUMENT, "smoothing is from 0 to 1, not %g", opts->smoothing);
    if (opts->weight) BXI_TRY(bxi_check_input(opts->weight));
    return opts->positive_weight ? bxi_check_input(opts->positive_weight) : BX_OK;
}

bx_scope bxi_loss_enter(const char *name, bx_list inputs, unsigned takes, const bx_loss_opts *given,
                        bx_loss_opts *opts) {
    bx_scope scope = bxi_enter(name, inputs);
    if (!BXI_READ_OPTIONS(*opts, given) && !bxi_failed() && !bxi_check_same_device(inputs))
        check_options(opts, takes);
    if (bxi_failed()) return scope;
    /* Targets and weights that the model itself gave before recording began are meant as constants. */
    bxi_tapes_allow_constant(inputs.items[1]);
    if (opts->weight) bxi_tapes_allow_constant(opts->weight);
    return scope;
}

bx_status bxi_check_logits(const bx_tensor *prediction, bx_scores scores, bxi_squash squash) {
    if (scores != BX_SCORES_LOGITS || !prediction->value || prediction->value->squash != squash) return BX_OK;
    const char *name = squash == BXI_SQUASH_SIGMOID ? "sigmoid" : "softmax";
    return bxi_fail(
        BX_ERROR_ARGUMENT,
        "the prediction comes from a %s, but this loss takes logits and would apply another: leave the "
        "%s out, or set .scores = BX_SCORES_PROBABILITIES",
        name, name);
}

bx_status bxi_loss_match(bx_tensor **prediction, bx_tensor **target) {
    const bxi_array *a = (*prediction)->array, *b = (*target)->array;
    if (!bxi_shape_equal(&a->shape, &b->shape))
        return bxi_fail(BX_ERROR_SHAPE, "the prediction has shape %s but the target has %s",
                        BXI_SHAPE_TEXT(a->shape), BXI_SHAPE_TEXT(b->shape));
    bx_dtype dtype = bxi_promote_dtypes(a->dtype, b->dtype);
    if (!bxi_is_float(dtype)) dtype = BX_F32;
    if (a->dtype != dtype) *prediction = bx_cast(*prediction, dtype);
    if (b->dtype != dtype) *target = bx_cast(*target, dtype);
    return bx_scope_status();
}

bx_status bxi_check_gamma(double gamma) {
    if (gamma >= 0 && isfinite(gamma)) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "gamma must be finite and not negative, but is %g", gamma);
}

double bxi_epsilon_of(const bx_tensor *x) {
    return x->array->dtype == BX_F64 ? DBL_EPSILON : FLT_EPSILON;
}

/* ---- Reductions ---- */

bx_tensor *bxi_loss_total(bxi_loss loss, bx_tensor *prediction, bx_tensor *target,
                          bx_loss_reduction reduction, double count) {
    loss.summed = (1U << bx_rank(prediction)) - 1;
    loss.scale = reduction == BX_LOSS_MEAN ? 1 / count : 1;
    return bx_reshape(bxi_loss_apply(&loss, prediction, target), BX_RANK0);
}

static void weigh_body(const bxi_call *call) {
    call->out[0] = bx_cast(bxi_share_of(call->in[1], call->in[0]), bx_dtype_of(call->in[0]));
}

bx_tensor *bxi_loss_weigh(bx_tensor *losses, bx_tensor *weight, const char *name) {
    if (bxi_failed()) return losses;
    bx_shape shape = bx_shape_of(losses);
    if (!bxi_shape_broadcast(&shape, &weight->array->shape) ||
        !bxi_shape_equal(&shape, &losses->array->shape))
        bxi_raise(BX_ERROR_SHAPE, "`%s` has shape %s, which does not broadcast to the losses' %s", name,
                  BXI_SHAPE_TEXT(weight->array->shape), BXI_SHAPE_TEXT(losses->array->shape));
    return bxi_failed() ? losses : bxi_fuse_one(weigh_body, NULL, 0, BX_LIST(losses, weight));
}

bx_tensor *bxi_loss_reduce(bx_tensor *losses, const bx_loss_opts *opts) {
    if (opts->weight) losses = bxi_loss_weigh(losses, opts->weight, "weight");
    if (opts->reduction == BX_LOSS_NONE) return losses;
    return opts->reduction == BX_LOSS_SUM ? bx_sum(losses, NULL) : bx_mean(losses, NULL);
}

/* ---- The term of cross-entropy and the focal losses ---- */

/*
 * 1 - p, the base of the focal factor. Where p is 1 it sets `*certain` and gives 1 instead of 0, at which the
 * power's derivative could be infinite.
 */
static bx_tensor *doubt(bx_tensor *log_p, bx_tensor **certain) {
    *certain = bx_greater_equal(log_p, bx_scalar(0));
    return bx_where(*certain, bx_scalar(1), bx_neg(bx_expm1(log_p)));
}

bx_tensor *bxi_surprise(bx_tensor *log_p, double gamma) {
    if (gamma == 0) return bx_neg(log_p);
    bx_tensor *certain, *focus = bx_pow(doubt(log_p, &certain), bx_scalar(gamma));
    return bx_where(certain, bx_scalar(0), bx_neg(bx_mul(focus, log_p)));
}

bx_tensor *bxi_surprise_slope(bx_tensor *log_p, double gamma) {
    if (gamma == 0) return bx_scalar(-1);
    bx_tensor *certain, *q = doubt(log_p, &certain);
    bx_tensor *p_log_p = bx_mul(bx_exp(log_p), bx_maximum(log_p, bx_scalar(-FLT_MAX)));
    bx_tensor *slope =
        bx_mul(bx_pow(q, bx_scalar(gamma)), bx_add_scalar(bx_mul_scalar(bx_div(p_log_p, q), gamma), -1));
    return bx_where(certain, bx_scalar(0), slope);
}
