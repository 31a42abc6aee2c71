/* The operators of detectors. */
#include "onnx/operator.h"

#include "ops/boxes.h"

enum {
    BOXES,
    SCORES,
    LIMIT,
    OVERLAP_THRESHOLD,
    SCORE_THRESHOLD
};

/* From a centre and a size, or from any two opposite corners. Overlaps do not care which axis comes first. */
static bx_tensor *ordered_corners(const bxi_onnx_call *op) {
    bx_tensor *a = bx_slice(op->in[BOXES], 2, 0, 2, 1), *b = bx_slice(op->in[BOXES], 2, 2, BX_END, 1);
    if (!bxi_attribute_int(op, "center_point_box", 0))
        return bx_concat(BX_LIST(bx_minimum(a, b), bx_maximum(a, b)), 2);
    bx_tensor *half = bx_mul_scalar(b, 0.5);
    return bx_concat(BX_LIST(bx_sub(a, half), bx_add(a, half)), 2);
}

/* Gives a row of image, class and box for each box that stays. */
static bx_tensor *suppress_in_class(const bxi_onnx_call *op, bx_tensor *corners, int64_t image,
                                    int64_t class) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *scores = bx_select(bx_select(op->in[SCORES], 0, image), 0, class);
    bx_tensor *positions = bxi_onnx_positions(op, bx_numel(scores));
    if (op->in[SCORE_THRESHOLD]) {
        bx_tensor *least = bx_scalar(bxi_host_real(op->in[SCORE_THRESHOLD], 0));
        positions = bx_masked_select(positions, bx_greater(scores, least));
    }
    bx_tensor *kept = bx_nms(bx_take(bx_select(corners, 0, image), positions, 0),
                             bx_take(scores, positions, 0), bxi_host_real(op->in[OVERLAP_THRESHOLD], 0),
                             BX_OPTS(nms, .limit = bxi_host_int(op->in[LIMIT], 0)));
    bx_tensor *source = bxi_onnx_upload(op, (int64_t[]){image, class}, BX_SHAPE(2), BX_I64);
    bx_list columns = BX_LIST(bx_broadcast(source, BX_SHAPE(bx_numel(kept), 2)),
                              bx_unsqueeze(bx_take(positions, kept, 0), 1));
    return bx_scope_return(scope, bx_concat(columns, 1));
}

static bx_tensor *non_max_suppression(const bxi_onnx_call *op) {
    bx_shape boxes = bx_shape_of(op->in[BOXES]), scores = bx_shape_of(op->in[SCORES]);
    if (scores.rank != 3 ||
        !bxi_shape_equal(&boxes, &BX_SHAPE(scores.dims[0], scores.dims[2], BXI_BOX_EDGES)))
        return bxi_onnx_refuse(BX_ERROR_SHAPE,
                               "it takes boxes [N, count, 4] and scores [N, classes, count], not %s and %s",
                               BXI_SHAPE_TEXT(boxes), BXI_SHAPE_TEXT(scores));
    if (bxi_host_int(op->in[LIMIT], 0) <= 0 || bx_numel(op->in[SCORES]) == 0)
        return bx_zeros(BX_SHAPE(0, 3), BX_OPTS(tensor, BX_I64, op->device));
    int64_t classes = scores.dims[1], count = scores.dims[0] * classes;
    bx_tensor *corners = ordered_corners(op), **parts = bxi_scope_tensors((size_t)count);
    for (int64_t i = 0; parts && i < count && !bxi_failed(); i++)
        parts[i] = suppress_in_class(op, corners, i / classes, i % classes);
    return bxi_failed() ? NULL : bx_concat((bx_list){(size_t)count, parts}, 0);
}

static bx_tensor *roi_align(const bxi_onnx_call *op) {
    bool is_aligned = bxi_attribute(op, "coordinate_transformation_mode") || op->opset >= 16;
    if (bxi_attribute_choice(op, "coordinate_transformation_mode", "half_pixel output_half_pixel"))
        is_aligned = false;
    return (bxi_attribute_choice(op, "mode", "avg max") ? bxi_roi_align_max : bx_roi_align)(
        op->in[0], op->in[1], op->in[2],
        BX_SHAPE(bxi_attribute_int(op, "output_height", 1), bxi_attribute_int(op, "output_width", 1)),
        BX_OPTS(roi_align, .scale = BX_SOME(bxi_attribute_real(op, "spatial_scale", 1)),
                .samples = bxi_attribute_int(op, "sampling_ratio", 0), .aligned = is_aligned));
}

const bxi_onnx_operator bxi_onnx_detection[] = {
    {"NonMaxSuppression", non_max_suppression, 2, 5, "center_point_box",
     .host_inputs = BXI_INPUTS_FROM(LIMIT)},
    {"RoiAlign", roi_align, 3,
     .attributes =
         "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     .fixed_inputs = BXI_INPUT(1)},
    {0},
};
