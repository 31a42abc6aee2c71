/* ONNX's messages: parsing them, and turning their tensors into Borax's. */
#ifndef BORAX_ONNX_PROTO_H
#define BORAX_ONNX_PROTO_H

#include "formats/input.h"

#include <onnx.pb-c.h>

/* Parses the whole input. NULL on failure. Free the result with bxi_onnx_free_message. */
void *bxi_onnx_parse_message(bxi_input *input, const ProtobufCMessageDescriptor *type);
void bxi_onnx_free_message(void *message);

/* Puts the nodes of each graph and function in an order that they can run in. Any cycle is left as it is. */
bx_status bxi_onnx_sort_nodes(Onnx__ModelProto *model);

/* Masks control characters in place, so that a name cannot break an error's line. NULL gives "". */
const char *bxi_onnx_name(char *text);

/* BX_DTYPE_DEFAULT for an element type that Borax lacks. */
bx_dtype bxi_onnx_dtype(int64_t element_type);

/* ONNX's name for an element type, or NULL if it has none. */
const char *bxi_onnx_type_name(int64_t element_type);

/*
 * A tensor on the CPU, owned by the innermost scope. The message gives up its elements. External data is
 * looked for beside `input`, which must then be a file.
 */
bx_status bxi_onnx_read_tensor(const bxi_input *input, Onnx__TensorProto *proto, bx_tensor **tensor);

/* Opens the file that holds a tensor's external data, and sets `*path` for the caller to free after it. */
bx_status bxi_onnx_open_external(const bxi_input *model, const char *location, bxi_input *file, char **path);

#endif
