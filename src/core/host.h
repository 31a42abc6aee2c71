/* Host access to tensors, for the library's own use. */
#ifndef BORAX_CORE_HOST_H
#define BORAX_CORE_HOST_H

#include "core/tensor.h"

/* The elements, row-major, in memory that the innermost scope frees. NULL on failure. */
void *bxi_read_elements(bx_tensor *x);

bx_status bxi_describe_buffer(const bxi_array *array, bx_buffer *buffer);

#endif
