/* What the families of losses share. */
#ifndef BORAX_NN_LOSS_H
#define BORAX_NN_LOSS_H

#include "core/op.h"

#include <borax/loss.h>

struct bxi_loss;

/* A loss as the terms of a sum, and their derivatives. Each function sees f32 or f64 inputs. */
typedef bx_tensor *(*bxi_loss_function)(bx_tensor *prediction, bx_tensor *target,
                                        const struct bxi_loss *loss);

typedef struct bxi_loss_kind {
    bxi_loss_function value;
    bxi_loss_function slopes[2]; /* for the prediction and for the target, in that input's shape */
    bool sums_its_terms;         /* `value` gives their scaled sum, with the summed axes kept */
} bxi_loss_kind;

/* The attributes of the one op that runs every loss. It has no padding. */
typedef struct bxi_loss {
    const bxi_loss_kind *kind;
    double parameter; /* delta, margin or gamma */
    double smoothing;
    double scale; /* of the sum */
    int64_t ignore_index;
    /* Axes count from the end, so that vmap's do not move them. */
    bxi_axis_mask summed;
    int32_t class_axis;
    int32_t scores;      /* bx_scores */
    int32_t has_weights; /* a term whose weight is zero has no slope, even if it is not finite */
} bxi_loss;

/* The options that only some losses take. */
enum {
    BXI_LOSS_SCORES = 1 << 0,
    BXI_LOSS_SMOOTHING = 1 << 1,
    BXI_LOSS_AXES = 1 << 2,
    BXI_LOSS_IGNORE_INDEX = 1 << 3,
    BXI_LOSS_POSITIVE_WEIGHT = 1 << 4,
    BXI_LOSS_RATES = 1 << 5,
};

/* Opens a loss's scope, and reads and checks its options. */
bx_scope bxi_loss_enter(const char *name, bx_list inputs, unsigned takes, const bx_loss_opts *given,
                        bx_loss_opts *opts);

/* Refuses the results of `squash` where they are taken as logits, to which the loss applies it itself. */
bx_status bxi_check_logits(const bx_tensor *prediction, bx_scores scores, bxi_squash squash);

/* Checks that the shapes are equal, and casts both to their common float dtype. */
bx_status bxi_loss_match(bx_tensor **prediction, bx_tensor **target);

/* The terms, summed over `loss->summed`, which are kept, and scaled. One kernel, and one node on a tape. */
bx_tensor *bxi_loss_apply(const bxi_loss *loss, bx_tensor *prediction, bx_tensor *target);

/* The sum of all terms, or their sum over `count`, as rank 0. */
bx_tensor *bxi_loss_total(bxi_loss loss, bx_tensor *prediction, bx_tensor *target,
                          bx_loss_reduction reduction, double count);

/* `share` times `x`, but zero where the share is zero and `x` is not finite. */
bx_tensor *bxi_share_of(bx_tensor *share, bx_tensor *x);

/* `losses` times a weight that must broadcast to their shape. */
bx_tensor *bxi_loss_weigh(bx_tensor *losses, bx_tensor *weight, const char *name);

/* Applies the options' weight and reduction to unreduced losses. */
bx_tensor *bxi_loss_reduce(bx_tensor *losses, const bx_loss_opts *opts);

/* The cost of giving the right answer the log-probability `log_p`: -(1 - p)^gamma log p. And its derivative.
 */
bx_tensor *bxi_surprise(bx_tensor *log_p, double gamma);
bx_tensor *bxi_surprise_slope(bx_tensor *log_p, double gamma);

bx_status bxi_check_gamma(double gamma);

/* The distance from 1 to the next number, in the dtype that `x` is computed in. */
double bxi_epsilon_of(const bx_tensor *x);

#endif
