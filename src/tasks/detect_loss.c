/*
 * FCOS's loss. Each cell learns the nearest object of its level's size whose centre is close by, or else the
 * background, unless it lies in a crowd. Every shape is fixed, since boxes come padded, so a whole step
 * compiles to one plan.
 */
#include "tasks/detect.h"

#include "ops/boxes.h"

#include <borax/index.h>
#include <borax/reduce.h>

#include <math.h>

/* How far from an object's centre, in cells, one may learn it. */
#define RADIUS 1.5
/* A level learns objects within this many doublings of its own size. Over 0.5, some objects get two levels.
 */
#define OCTAVES 0.75
#define BOX_WEIGHT 2
/* What an image with no object is divided by: the cells that one object has. */
#define LEAST_POSITIVES 9

typedef struct stride_range {
    double finest, coarsest;
} stride_range;

/* The inputs of the bodies below. They broadcast, so they may hold every pair of a cell and an object. */
enum {
    LABEL = BXI_BOX_EDGES,
    CELL_X,
    CELL_Y,
    STRIDE,
    INPUT_COUNT
};

typedef struct offset {
    bx_tensor *cells, *is_near, *side;
} offset;

/* An object narrower than a cell may hold no cell's centre, so the nearest always counts. */
static offset offset_along(bx_tensor *low, bx_tensor *high, bx_tensor *centre, bx_tensor *stride) {
    offset along = {.cells = bx_div(bx_sub(bx_mul_scalar(bx_add(low, high), 0.5), centre), stride),
                    .side = bx_sub(high, low)};
    bx_tensor *reach =
        bx_clamp(bx_div(bx_mul_scalar(along.side, 0.5), stride), bx_scalar(0.5), bx_scalar(RADIUS));
    along.is_near = bx_less_equal(bx_abs(along.cells), reach);
    return along;
}

/* The squared distance in cells, or infinity where the cell must not learn the object. */
static void distance_body(const bxi_call *call) {
    const stride_range *strides = call->attrs;
    bx_tensor *const *in = call->in;
    offset x = offset_along(in[BXI_LEFT], in[BXI_RIGHT], in[CELL_X], in[STRIDE]);
    offset y = offset_along(in[BXI_TOP], in[BXI_BOTTOM], in[CELL_Y], in[STRIDE]);
    bx_tensor *best_stride =
        bx_clamp(bx_mul_scalar(bx_sqrt(bx_mul(x.side, y.side)), 1.0 / BXI_FCOS_CELLS_PER_BOX),
                 bx_scalar(strides->finest), bx_scalar(strides->coarsest));
    bx_tensor *suits_level = bx_less_equal(bx_maximum(best_stride, in[STRIDE]),
                                           bx_mul_scalar(bx_minimum(best_stride, in[STRIDE]), exp2(OCTAVES)));
    bx_tensor *may_learn =
        bx_logical_and(bx_logical_and(x.is_near, y.is_near),
                       bx_logical_and(suits_level, bx_greater_equal(in[LABEL], bx_integer(0))));
    call->out[0] = bx_where(may_learn, bx_add(bx_square(x.cells), bx_square(y.cells)), bx_scalar(INFINITY));
}

/* A crowd is a box with no label. So is the padding, but that has no inside. */
static void in_crowd_body(const bxi_call *call) {
    bx_tensor *const *in = call->in;
    bx_tensor *across = bx_logical_and(bx_less(in[BXI_LEFT], in[CELL_X]), bx_less(in[CELL_X], in[BXI_RIGHT]));
    bx_tensor *down = bx_logical_and(bx_less(in[BXI_TOP], in[CELL_Y]), bx_less(in[CELL_Y], in[BXI_BOTTOM]));
    call->out[0] = bx_logical_and(bx_logical_and(across, down), bx_less(in[LABEL], bx_integer(0)));
}

/* Boxes [N, K or 1, M, 4] and their labels [N, K or 1, M] give [N, K, M]. */
static bx_tensor *for_pairs(bxi_body body, const bxi_fcos_cells *cells, bx_tensor *boxes, bx_tensor *labels) {
    stride_range strides = {.finest = cells->finest_stride, .coarsest = cells->coarsest_stride};
    bx_tensor *inputs[INPUT_COUNT] = {[LABEL] = labels,
                                      [CELL_X] = bx_slice(cells->centres, 1, 0, 1, 1),
                                      [CELL_Y] = bx_slice(cells->centres, 1, 1, 2, 1),
                                      [STRIDE] = cells->strides};
    for (int i = 0; i < BXI_BOX_EDGES; i++) inputs[i] = bx_select(boxes, -1, i);
    return bxi_fuse_one(body, &strides, sizeof strides, (bx_list){INPUT_COUNT, inputs});
}

/*
 * Li et al.'s quality focal loss: cross-entropy against a soft target, scaled by the squared error. The
 * target of a cell's own class is its box's IoU, which is 1 less the `misses`.
 */
static void focal_body(const bxi_call *call) {
    bx_tensor *logits = call->in[0], *classes = call->in[1], *own_classes = call->in[2],
              *is_positive = call->in[3], *misses = call->in[4], *is_in_crowd = call->in[5];
    bx_tensor *targets = bx_where(bx_equal(classes, own_classes),
                                  bx_mul(is_positive, bx_sub(bx_scalar(1), misses)), bx_scalar(0));
    bx_tensor *surprise = bx_sub(bx_softplus(logits), bx_mul(logits, targets));
    bx_tensor *weight = bx_where(is_in_crowd, is_positive, bx_scalar(1));
    call->out[0] = bx_mul(bx_mul(weight, bx_square(bx_sub(bx_sigmoid(logits), targets))), surprise);
}

bx_tensor *bxi_fcos_losses(const bxi_fcos_cells *cells, bx_tensor *boxes, bx_tensor *labels) {
    boxes = bx_cast(boxes, bx_dtype_of(cells->boxes));
    bx_tensor *all_boxes = bx_unsqueeze(boxes, 1), *all_labels = bx_unsqueeze(labels, 1);
    bx_tensor *nearest = bx_argmin(for_pairs(distance_body, cells, all_boxes, all_labels), BX_OVER(2));
    bx_tensor *is_in_crowd = bx_any(for_pairs(in_crowd_body, cells, all_boxes, all_labels), BX_OVER_KEEP(2));
    bx_tensor *objects =
        bx_gather(boxes, bx_broadcast(bx_unsqueeze(nearest, 2), bx_shape_of(cells->boxes)), 1);
    bx_tensor *classes = bx_unsqueeze(bx_gather(labels, nearest, 1), 2);
    bx_tensor *is_positive = bx_cast(
        bx_isfinite(bx_squeeze(for_pairs(distance_body, cells, bx_unsqueeze(objects, 2), classes), 2)),
        bx_dtype_of(boxes));

    const bx_loss_opts *each = BX_OPTS(loss, .reduction = BX_LOSS_NONE);
    bx_tensor *misses = bx_iou_loss(bx_stop_gradient(cells->boxes), objects, each);
    bx_tensor *all_classes = bx_arange(0, (double)bx_dim(cells->logits, 2), 1, BX_LIKE(classes));
    bx_tensor *class_losses =
        bx_sum(bxi_fuse_one(focal_body, NULL, 0,
                            BX_LIST(cells->logits, all_classes, classes, bx_unsqueeze(is_positive, 2),
                                    bx_unsqueeze(misses, 2), is_in_crowd)),
               BX_OVER(1, 2));
    bx_tensor *box_losses =
        bx_sum(bx_mul(bx_giou_loss(cells->boxes, objects, each), is_positive), BX_OVER(1));
    /* Each image by its own count, so that the loss does not depend on how ranks divide a batch. */
    return bx_div(bx_add(class_losses, bx_mul_scalar(box_losses, BOX_WEIGHT)),
                  bx_maximum(bx_sum(is_positive, BX_OVER(1)), bx_scalar(LEAST_POSITIVES)));
}
