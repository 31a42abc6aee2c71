/* Matrix products. Operands promote, and mixed precision lowers them. */
#ifndef BORAX_MATMUL_H
#define BORAX_MATMUL_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/**
 * [..., M, K] by [..., K, N] gives [..., M, N]; the leading axes broadcast. A vector counts as a row on the
 * left and a column on the right, and that axis is dropped from the result.
 */
BX_API bx_tensor *bx_matmul(bx_tensor *a, bx_tensor *b);

/** x [..., in] times the transpose of weight [out, in], plus bias [out], which may be NULL. */
BX_API bx_tensor *bx_linear(bx_tensor *x, bx_tensor *weight, bx_tensor *bias);

BX_END_DECLS

#endif
