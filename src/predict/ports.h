/* How an ONNX model takes its images and gives its scores. */
#ifndef BORAX_PREDICT_PORTS_H
#define BORAX_PREDICT_PORTS_H

#include "base/error.h"

#include <borax/onnx.h>

/* A size that may vary is 0. */
typedef struct bxi_image_port {
    int64_t batch, channels, height, width;
    bool is_channels_last;
    bx_dtype dtype;
} bxi_image_port;

/* False, raising nothing, if the model does not take one batch of images. */
bool bxi_find_image_port(const bx_module *model, bxi_image_port *images);

/* The first output of floats, since a classifier may give its answer before its scores. */
size_t bxi_find_scores_port(const bx_module *model);

/*
 * Runs any model on images [N, channels, height, width], which an ONNX one gets as its graph declares them.
 * They give that output as rows [N, outputs], or as maps [N, classes, height, width].
 */
bx_tensor *bxi_run_for_rows(bx_module *model, bx_tensor *inputs);
bx_tensor *bxi_run_for_maps(bx_module *model, bx_tensor *inputs);

#endif
