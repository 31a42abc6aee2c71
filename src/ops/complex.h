/*
 * Complex tensors are pairs of real ones to everything below dispatch. So kernels, the compiler and the rules
 * of ops know nothing of them, and differentiating the parts gives PyTorch's convention for gradients.
 */
#ifndef BORAX_OPS_COMPLEX_H
#define BORAX_OPS_COMPLEX_H

#include "ops/rules.h"

#include <borax/complex.h>

/* A complex tensor as a real one [..., 2]: a view. */
bx_tensor *bxi_as_pairs(bx_tensor *z);

/* The reverse, for f32 or f64 that an op has just computed. It copies unless each pair lies together. */
bx_tensor *bxi_from_pairs(bx_tensor *pairs);

/* bx_cast, where the dtypes differ and one is complex. */
bx_tensor *bxi_cast_complex(bx_tensor *x, bx_dtype dtype);

/* An elementwise op whose operands broadcast and promote to `common`, which is complex. */
bx_tensor *bxi_complex_elementwise(const bxi_op *op, bx_list operands, const bxi_array *common);

#endif
