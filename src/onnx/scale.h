/* The nodes that take a tuned regression's standardised values to the table's units, in its saved graph. */
#ifndef BORAX_ONNX_SCALE_H
#define BORAX_ONNX_SCALE_H

#include <borax/onnx.h>

#include <string.h>

/* Their values' names start so. */
#define BXI_ONNX_SCALE_PREFIX "value_scale."
#define BXI_ONNX_SCALED_OUTPUT BXI_ONNX_SCALE_PREFIX "values"

static inline bool bxi_onnx_applies_scale(const bx_module *model) {
    bx_onnx_port port = {sizeof port};
    return bx_is_onnx(model) && bx_onnx_output(model, 0, &port) == BX_OK &&
           strcmp(port.name, BXI_ONNX_SCALED_OUTPUT) == 0;
}

#endif
