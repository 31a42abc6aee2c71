/* Losses on how boxes overlap: Rezatofighi et al., "Generalized IoU", and Zheng et al., "Distance-IoU Loss".
 */
#include "nn/loss.h"
#include "ops/boxes.h"

#include <math.h>

/* torchvision's guard against dividing by an area or a length of zero. */
#define EPSILON 1e-7

typedef enum penalty {
    NO_PENALTY,
    UNCOVERED_SHARE, /* of the smallest box that encloses both */
    DISTANCE,        /* between the centres, against that box's diagonal */
    DISTANCE_AND_SHAPE
} penalty;

static bx_tensor *over(bx_tensor *above, bx_tensor *below) {
    return bx_div(above, bx_add_scalar(below, EPSILON));
}

static bx_tensor *enclosing_length(bx_tensor *const *a, bx_tensor *const *b, int low, int high) {
    return bx_sub(bx_maximum(a[high], b[high]), bx_minimum(a[low], b[low]));
}

static bx_tensor *centre_offset(bx_tensor *const *a, bx_tensor *const *b, int low, int high) {
    return bx_mul_scalar(bx_sub(bx_add(a[low], a[high]), bx_add(b[low], b[high])), 0.5);
}

static bx_tensor *slant(bx_tensor *const *box) {
    bx_tensor *height = bx_sub(box[BXI_BOTTOM], box[BXI_TOP]);
    height = bx_where(bx_equal(height, bx_scalar(0)), bx_scalar(EPSILON), height);
    return bx_atan(bx_div(bx_sub(box[BXI_RIGHT], box[BXI_LEFT]), height));
}

/* The paper holds the weight constant: its gradient would reward a smaller overlap. */
static bx_tensor *shape_penalty(bx_tensor *const *a, bx_tensor *const *b, bx_tensor *miss) {
    bx_tensor *difference = bx_mul_scalar(bx_square(bx_sub(slant(b), slant(a))), 4 / (M_PI * M_PI));
    return bx_mul(bx_stop_gradient(over(difference, bx_add(miss, difference))), difference);
}

static void loss_body(const bxi_call *call) {
    penalty kind = *(const penalty *)call->attrs;
    bx_tensor *const *a = call->in, *const *b = a + BXI_BOX_EDGES;
    bx_tensor *shared = bxi_shared_area(a, b),
              *covered = bx_sub(bx_add(bxi_box_area(a), bxi_box_area(b)), shared);
    bx_tensor *miss = call->out[0] = bx_sub(bx_scalar(1), over(shared, covered));
    if (kind == NO_PENALTY) return;
    bx_tensor *width = enclosing_length(a, b, BXI_LEFT, BXI_RIGHT),
              *height = enclosing_length(a, b, BXI_TOP, BXI_BOTTOM);
    if (kind == UNCOVERED_SHARE) {
        bx_tensor *enclosed = bx_mul(width, height);
        call->out[0] = bx_add(miss, over(bx_sub(enclosed, covered), enclosed));
        return;
    }
    bx_tensor *distance = bx_add(bx_square(centre_offset(a, b, BXI_LEFT, BXI_RIGHT)),
                                 bx_square(centre_offset(a, b, BXI_TOP, BXI_BOTTOM)));
    call->out[0] = bx_add(miss, over(distance, bx_add(bx_square(width), bx_square(height))));
    if (kind == DISTANCE_AND_SHAPE) call->out[0] = bx_add(call->out[0], shape_penalty(a, b, miss));
}

static bx_tensor *box_loss(const char *name, penalty kind, bx_tensor *prediction, bx_tensor *target,
                           const bx_loss_opts *opts) {
    bx_loss_opts options;
    bx_scope scope = bxi_loss_enter(name, BX_LIST(prediction, target), 0, opts, &options);
    if (bxi_failed() || bxi_loss_match(&prediction, &target)) return bx_scope_return(scope, NULL);
    if (bx_rank(prediction) == 0 || bx_dim(prediction, -1) != BXI_BOX_EDGES)
        return bxi_reject(scope, BX_ERROR_SHAPE, "boxes must be [..., 4], not %s",
                          BXI_SHAPE_TEXT(prediction->array->shape));
    bx_dtype dtype = bx_dtype_of(bxi_apply_precision(prediction, BXI_PRECISION_F32));
    bx_tensor *sides[] = {bxi_widen(prediction), bxi_widen(target)}, *edges[2 * BXI_BOX_EDGES];
    for (int i = 0; i < 2 * BXI_BOX_EDGES; i++)
        edges[i] = bx_select(sides[i / BXI_BOX_EDGES], -1, i % BXI_BOX_EDGES);
    bx_tensor *losses = bxi_fuse_one(loss_body, &kind, sizeof kind, (bx_list){BXI_COUNT(edges), edges});
    /* A batch may well have no object. */
    if (options.reduction == BX_LOSS_MEAN && bx_numel(losses) == 0) options.reduction = BX_LOSS_SUM;
    return bx_scope_return(scope, bxi_as_dtype(bxi_loss_reduce(losses, &options), dtype));
}

bx_tensor *bx_iou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    return box_loss("iou_loss", NO_PENALTY, prediction, target, opts);
}

bx_tensor *bx_giou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    return box_loss("giou_loss", UNCOVERED_SHARE, prediction, target, opts);
}

bx_tensor *bx_diou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    return box_loss("diou_loss", DISTANCE, prediction, target, opts);
}

bx_tensor *bx_ciou_loss(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts) {
    return box_loss("ciou_loss", DISTANCE_AND_SHAPE, prediction, target, opts);
}
