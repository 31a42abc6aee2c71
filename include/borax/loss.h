/*
 * Losses. Each takes a prediction, then a target of the same shape unless it says otherwise: shapes never
 * broadcast, so a missing axis is an error and not a wrong loss. The result has the inputs' common float
 * dtype, and under mixed precision is f32. Gradients reach float targets and weights too.
 */
#ifndef BORAX_LOSS_H
#define BORAX_LOSS_H

#include <borax/ctc.h>

BX_BEGIN_DECLS

typedef enum bx_loss_reduction {
    BX_LOSS_MEAN = 0,
    BX_LOSS_SUM = 1,
    BX_LOSS_NONE = 2, /**< a loss per element, or per sample for those with a class axis */
} bx_loss_reduction;

/** What a classifier's prediction holds. */
typedef enum bx_scores {
    BX_SCORES_LOGITS = 0,
    BX_SCORES_LOG_PROBABILITIES = 1, /**< as for PyTorch's nll_loss; not for the binary losses */
    BX_SCORES_PROBABILITIES = 2,
} bx_scores;

/** A loss refuses a member that does not apply to it. */
typedef struct bx_loss_opts {
    size_t size;
    bx_loss_reduction reduction;
    /**
     * Scales each loss, and broadcasts to their shape. For cross-entropy and focal loss: one per class. A
     * weight of zero leaves a loss out even if it is not finite, as for a missing target.
     */
    bx_tensor *weight;

    /* Cross-entropy, focal and KL, and the binary forms. */
    bx_scores scores;
    double smoothing; /**< the share of each target that is spread evenly over the classes; not for KL */

    /**
     * The class axis: by default axis 1, or axis 0 of a vector. For Dice and Tversky, the axes that make up
     * one sample; all by default.
     */
    bx_axes axes;
    bx_optional ignore_index; /**< a class index that adds nothing to the loss or the mean; -100 by default */
    bx_tensor *positive_weight; /**< binary losses: scales the positive term, and broadcasts to the target */
    bool rates;                 /**< Poisson: the prediction holds rates, not their logarithms */
} bx_loss_opts;

/* ---- Regression ---- */

/** The absolute and the squared difference. */
BX_API bx_tensor *bx_mae_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);
BX_API bx_tensor *bx_mse_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** log((prediction + e) / (target + e)) squared, where e is the machine epsilon, as in Flux. */
BX_API bx_tensor *bx_msle_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** Half the squared error up to a positive `delta`, usually 1, and linear beyond. */
BX_API bx_tensor *bx_huber_loss(bx_tensor *prediction, bx_tensor *target, double delta,
                                const bx_loss_opts *opts);

/** rate - target * log(rate). */
BX_API bx_tensor *bx_poisson_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/* ---- Several classes ---- */

/**
 * `prediction` is [N, C, ...] or [C]. `target` is either integer class indices, in that shape less the class
 * axis, or float probabilities in the same shape. An index out of range is BX_ERROR_INDEX. With indices, the
 * mean divides by the targets' total class weight, as in PyTorch. If that is zero, as when every target is
 * ignored, the loss and its gradient are zero.
 */
BX_API bx_tensor *bx_cross_entropy(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** Cross-entropy with each class's term scaled by (1 - p)^gamma. The usual gamma is 2. */
BX_API bx_tensor *bx_focal_loss(bx_tensor *prediction, bx_tensor *target, double gamma,
                                const bx_loss_opts *opts);

/** The divergence of each sample from the target's probabilities, so the mean is PyTorch's "batchmean". */
BX_API bx_tensor *bx_kl_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** bx_ctc, reduced. As in PyTorch, the mean first divides each sample's loss by its target's length. */
BX_API bx_tensor *bx_ctc_loss(bx_tensor *scores, bx_tensor *targets, const bx_ctc_opts *ctc,
                              const bx_loss_opts *opts);

/* ---- Two classes ---- */

/** Targets are from 0 to 1. The logarithm of a probability is taken as at least -100. */
BX_API bx_tensor *bx_binary_cross_entropy(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);
BX_API bx_tensor *bx_binary_focal_loss(bx_tensor *prediction, bx_tensor *target, double gamma,
                                       const bx_loss_opts *opts);

/** max(0, 1 - prediction * target) and its square, for targets of -1 and 1. */
BX_API bx_tensor *bx_hinge_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);
BX_API bx_tensor *bx_squared_hinge_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** distance^2 for a like pair (target 0), and max(0, margin - distance)^2 for an unlike one (target 1). */
BX_API bx_tensor *bx_contrastive_loss(bx_tensor *distance, bx_tensor *target, double margin,
                                      const bx_loss_opts *opts);

/* ---- Overlap of predicted probabilities p with a mask t ---- */

/** 1 - (2 sum(p t) + smooth) / (sum(p^2) + sum(t^2) + smooth). The usual `smooth` is 1. */
BX_API bx_tensor *bx_dice_loss(bx_tensor *prediction, bx_tensor *target, double smooth,
                               const bx_loss_opts *opts);

/** 1 - (TP + 1) / (TP + beta FP + (1 - beta) FN + 1). The usual beta is 0.7. */
BX_API bx_tensor *bx_tversky_loss(bx_tensor *prediction, bx_tensor *target, double beta,
                                  const bx_loss_opts *opts);

BX_END_DECLS

#endif
