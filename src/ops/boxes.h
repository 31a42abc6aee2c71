/* What the ops on boxes share. */
#ifndef BORAX_OPS_BOXES_H
#define BORAX_OPS_BOXES_H

#include "ops/axis.h"

#include <borax/boxes.h>

/* A box's columns. */
enum {
    BXI_LEFT,
    BXI_TOP,
    BXI_RIGHT,
    BXI_BOTTOM,
    BXI_BOX_EDGES
};

/* A box is a tensor for each of those columns. All of them broadcast. */
bx_tensor *bxi_box_area(bx_tensor *const *box);
bx_tensor *bxi_shared_area(bx_tensor *const *a, bx_tensor *const *b);

bx_status bxi_check_boxes(const bx_tensor *boxes);

/* Refuses a tensor that does not have one element for each box, calling it `name`. */
bx_status bxi_check_per_box(const bx_tensor *x, const bx_tensor *boxes, const char *name);

/* As bx_roi_align, but a bin is the largest weighted cell of any of its samples, as in ONNX's "max" mode. */
bx_tensor *bxi_roi_align_max(bx_tensor *x, bx_tensor *boxes, bx_tensor *images, bx_shape size,
                             const bx_roi_align_opts *opts);

#endif
