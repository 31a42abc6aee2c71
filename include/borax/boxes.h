/*
 * Boxes, for detectors. A box is x0, y0, x1, y1: its left, top, right and bottom edges. Results are
 * torchvision's.
 */
#ifndef BORAX_BOXES_H
#define BORAX_BOXES_H

#include <borax/loss.h>

BX_BEGIN_DECLS

/** The intersection over union of each of a [N, 4] with each of b [M, 4]: [N, M]. Boxes with no area give 0.
 */
BX_API bx_tensor *bx_box_iou(bx_tensor *a, bx_tensor *b);

typedef struct bx_nms_opts {
    size_t size;
    bx_tensor *groups; /**< integers [N], such as classes: only boxes of one group suppress each other */
    int64_t limit;     /**< the most boxes to keep; all of them by default */
} bx_nms_opts;

/**
 * Non-maximum suppression of boxes [N, 4] with scores [N]. From the highest score down, it keeps each box
 * whose intersection over union with those kept so far is at most `threshold`. It gives their i64 positions
 * in that order; of equal scores, the first comes first.
 *
 * Their count depends on the data, so it waits for the GPU, and bx_vmap and bx_compile refuse it.
 */
BX_API bx_tensor *bx_nms(bx_tensor *boxes, bx_tensor *scores, double threshold, const bx_nms_opts *opts);

typedef struct bx_roi_align_opts {
    size_t size;
    bx_optional scale; /**< from the boxes' units to cells of `x`, such as 1/16; 1 by default */
    /**
     * Samples along each side of a bin. By default there is one for each cell that the bin covers. That
     * depends on the data, so it waits for the GPU, and bx_vmap and bx_compile refuse boxes that they trace.
     */
    int64_t samples;
    bool aligned; /**< a cell's centre is at a half, and a box may be smaller than a cell */
} bx_roi_align_opts;

/**
 * Cuts boxes [K, 4] out of x [N, C, H, W], each from the image that the integers `images` [K] name. It gives
 * [K, C, size...], where each bin is the mean of its bilinear samples. Gradients reach `x` and the boxes.
 */
BX_API bx_tensor *bx_roi_align(bx_tensor *x, bx_tensor *boxes, bx_tensor *images, bx_shape size,
                               const bx_roi_align_opts *opts);

/* ---- Losses, as in loss.h, with a term for each pair of boxes [..., 4]. The mean over no boxes is 0. ----
 */

/** 1 - IoU. It has no gradient while two boxes lie apart, which the next three mend. */
BX_API bx_tensor *bx_iou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** Generalised IoU: adds the share of the smallest enclosing box that neither covers. */
BX_API bx_tensor *bx_giou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** Distance IoU: adds the squared distance between the centres, over that box's squared diagonal. */
BX_API bx_tensor *bx_diou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

/** Complete IoU: also adds a term for the difference in shape, whose weight the gradient takes as constant.
 */
BX_API bx_tensor *bx_ciou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);

BX_END_DECLS

#endif
