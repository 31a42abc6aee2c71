/* The matrix product's primitive, for the compiler's passes. */
#ifndef BORAX_OPS_MATMUL_H
#define BORAX_OPS_MATMUL_H

#include "core/op.h"

/* It takes operands with equal batch axes, and an optional bias. */
extern const bxi_op bxi_op_matmul;

/* The same for 8-bit factors, as core/kernel.h describes it. */
extern const bxi_op bxi_op_byte_matmul;

/* Applies either to operands that have at least two axes, and batch axes that broadcast. */
bx_tensor *bxi_matrix_product(const bxi_op *op, bx_tensor *a, bx_tensor *b, bx_tensor *bias);

/* Refuses what bx_matmul cannot multiply. */
bx_status bxi_check_matmul_shapes(const bx_tensor *a, const bx_tensor *b);

#endif
