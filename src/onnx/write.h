/* Writing a model's file, for imported models and exported ones. */
#ifndef BORAX_ONNX_WRITE_H
#define BORAX_ONNX_WRITE_H

#include "onnx/proto.h"

#include <borax/hub.h>

/* A tensor's message within a model, and where its elements come from. */
typedef struct bxi_onnx_weight {
    Onnx__TensorProto *message;
    bx_tensor *tensor; /* it is cast to the message's type */
} bxi_onnx_weight;

/*
 * Replaces the file whole or not at all. If one file cannot hold the model, or if `is_external`, large
 * weights go to PATH.data. The weights' messages are changed, and point to freed memory afterwards.
 */
bx_status bxi_onnx_write(const Onnx__ModelProto *model, const bxi_onnx_weight *weights, size_t count,
                         const char *path, bool is_external);

/*
 * Puts a description in the model's metadata, in memory that the scope frees. The keys that were there may
 * give other labels or preprocessing, so they are renamed, and come last.
 */
bx_status bxi_onnx_set_config(Onnx__ModelProto *model, const bx_config *config);

/* A formatted string that the scope frees. NULL on failure. */
char *bxi_onnx_text(const char *format, ...) BXI_PRINTF(1);

#endif
