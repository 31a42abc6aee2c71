/* How much boxes overlap, and non-maximum suppression. */
#include "ops/boxes.h"

#include <borax/activation.h>
#include <borax/index.h>
#include <borax/reduce.h>
#include <borax/sort.h>

enum {
    /* Boxes are settled this many at a time, so that no table of all pairs is made. */
    BLOCK = 512,
    GROUP = BXI_BOX_EDGES,
    COLUMNS
};

bx_status bxi_check_boxes(const bx_tensor *boxes) {
    if (bx_rank(boxes) == 2 && bx_dim(boxes, 1) == BXI_BOX_EDGES) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "boxes must be [count, 4], not %s", BXI_SHAPE_TEXT(boxes->array->shape));
}

bx_status bxi_check_per_box(const bx_tensor *x, const bx_tensor *boxes, const char *name) {
    BXI_TRY(bxi_check_input(x));
    if (bx_rank(x) != 1 || bx_numel(x) != bx_dim(boxes, 0))
        return bxi_fail(BX_ERROR_SHAPE, "%s of shape %s do not suit boxes of shape %s", name,
                        BXI_SHAPE_TEXT(x->array->shape), BXI_SHAPE_TEXT(boxes->array->shape));
    return bxi_check_same_device(BX_LIST((bx_tensor *)x, (bx_tensor *)boxes));
}

/* ---- Overlaps ---- */

bx_tensor *bxi_box_area(bx_tensor *const *box) {
    return bx_mul(bx_sub(box[BXI_RIGHT], box[BXI_LEFT]), bx_sub(box[BXI_BOTTOM], box[BXI_TOP]));
}

static bx_tensor *shared_length(bx_tensor *const *a, bx_tensor *const *b, int low, int high) {
    return bx_relu(bx_sub(bx_minimum(a[high], b[high]), bx_maximum(a[low], b[low])));
}

bx_tensor *bxi_shared_area(bx_tensor *const *a, bx_tensor *const *b) {
    return bx_mul(shared_length(a, b, BXI_LEFT, BXI_RIGHT), shared_length(a, b, BXI_TOP, BXI_BOTTOM));
}

static bx_tensor *iou(bx_tensor *const *a, bx_tensor *const *b) {
    bx_tensor *shared = bxi_shared_area(a, b);
    bx_tensor *both = bx_sub(bx_add(bxi_box_area(a), bxi_box_area(b)), shared);
    return bx_div(shared, bx_where(bx_less_equal(both, bx_scalar(0)), bx_scalar(1), both));
}

/* Each edge of the boxes as a column [N, 1] if `axis` is 0, or as a row [1, N] if it is 1. */
static void spread_edges(bx_tensor *boxes, int axis, bx_tensor **edges) {
    bx_tensor *by_edge =
        bx_to_layout(bx_transpose(bxi_widen(bxi_as_float(boxes)), 0, 1), BX_LAYOUT_ROW_MAJOR);
    for (int i = 0; i < BXI_BOX_EDGES; i++) edges[i] = bx_unsqueeze(bx_select(by_edge, 0, i), 1 - axis);
}

static void iou_body(const bxi_call *call) {
    call->out[0] = iou(call->in, call->in + BXI_BOX_EDGES);
}

bx_tensor *bx_box_iou(bx_tensor *a, bx_tensor *b) {
    bx_scope scope = bxi_enter("box_iou", BX_LIST(a, b));
    if (bxi_failed() || bxi_check_boxes(a) || bxi_check_boxes(b) || bxi_check_same_device(BX_LIST(a, b)))
        return bx_scope_return(scope, NULL);
    bx_tensor *edges[2 * BXI_BOX_EDGES];
    spread_edges(a, 0, edges);
    spread_edges(b, 1, edges + BXI_BOX_EDGES);
    bx_tensor *overlaps = bxi_fuse_one(iou_body, NULL, 0, (bx_list){BXI_COUNT(edges), edges});
    return bx_scope_return(scope,
                           bxi_as_dtype(overlaps, bxi_promote(BX_LIST(bxi_as_float(a), bxi_as_float(b)))));
}

/* ---- Suppression ---- */

typedef struct suppression {
    bx_tensor *boxes, *groups;
    bx_tensor *threshold; /* a tensor, so that one kernel serves every value */
} suppression;

static void conflict_body(const bxi_call *call) {
    bx_tensor *const *a = call->in, *const *b = a + COLUMNS, *threshold = b[COLUMNS];
    call->out[0] = bx_logical_and(bx_greater(iou(a, b), threshold), bx_equal(a[GROUP], b[GROUP]));
}

/* Bools [first, second]: whether those two boxes cannot both stay. */
static bx_tensor *conflicts(const suppression *self, bx_tensor *first, bx_tensor *second) {
    bx_tensor *positions[] = {first, second}, *inputs[2 * COLUMNS + 1];
    for (int axis = 0; axis < 2; axis++) {
        bx_tensor **columns = axis ? inputs + COLUMNS : inputs;
        spread_edges(bx_take(self->boxes, positions[axis], 0), axis, columns);
        columns[GROUP] = bx_unsqueeze(bx_take(self->groups, positions[axis], 0), 1 - axis);
    }
    inputs[BXI_COUNT(inputs) - 1] = self->threshold;
    return bxi_fuse_one(conflict_body, NULL, 0, (bx_list){BXI_COUNT(inputs), inputs});
}

/*
 * A box stays if no earlier box that stays conflicts with it. Applying that rule to all at once settles at
 * least one more box each round, and usually all of them in a few.
 */
static bx_tensor *settle(const suppression *self, bx_tensor *candidates) {
    bx_tensor *suppresses = bx_triu(conflicts(self, candidates, candidates), 1);
    bx_tensor *stays = bx_ones(bx_shape_of(candidates), BX_LIKE(suppresses));
    for (bool changed = true; changed && !bxi_failed();) {
        bx_scope round = bx_scope_begin();
        bx_tensor *next =
            bx_logical_not(bx_any(bx_logical_and(suppresses, bx_unsqueeze(stays, 1)), BX_OVER(0)));
        changed = bx_item(bx_any(bx_not_equal(next, stays), NULL)) == 1;
        stays = bx_scope_return(round, next);
    }
    return bx_masked_select(candidates, stays);
}

static bx_tensor *keep_from_block(const suppression *self, bx_tensor *kept, bx_tensor *block) {
    bx_scope scope = bx_scope_begin();
    if (bx_numel(kept))
        block = bx_masked_select(block, bx_logical_not(bx_any(conflicts(self, kept, block), BX_OVER(0))));
    return bx_scope_return(scope, bx_concat(BX_LIST(kept, settle(self, block)), 0));
}

bx_tensor *bx_nms(bx_tensor *boxes, bx_tensor *scores, double threshold, const bx_nms_opts *opts) {
    bx_nms_opts options;
    bx_scope scope = bxi_enter("nms", BX_LIST(boxes, scores));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_boxes(boxes) ||
        bxi_check_per_box(scores, boxes, "scores") ||
        (options.groups &&
         (bxi_check_per_box(options.groups, boxes, "groups") || bxi_check_indices(options.groups, "groups"))))
        return bx_scope_return(scope, NULL);
    if (!(threshold >= 0 && threshold <= 1))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the threshold must be from 0 to 1, not %g", threshold);
    if (options.limit < 0)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the limit cannot be %" PRId64, options.limit);

    bx_tensor *order = bx_argsort(scores, 0, BX_OPTS(sort, .descending = true));
    boxes = bxi_widen(bxi_as_float(bx_stop_gradient(boxes)));
    suppression self = {boxes, options.groups ? options.groups : bx_zeros(bx_shape_of(order), BX_LIKE(order)),
                        bx_full(BX_RANK0, threshold, BX_LIKE(boxes))};
    int64_t limit = options.limit ? options.limit : INT64_MAX;
    bx_tensor *kept = bx_slice(order, 0, 0, 0, 1);
    for (int64_t first = 0; first < bx_numel(order) && bx_numel(kept) < limit && !bxi_failed();
         first += BLOCK)
        kept = keep_from_block(&self, kept, bx_slice(order, 0, first, first + BLOCK, 1));
    return bx_scope_return(scope, bx_slice(kept, 0, 0, limit, 1));
}
