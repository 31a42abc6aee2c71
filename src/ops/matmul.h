/* The matrix product's primitive, for the compiler's passes. */
#ifndef BORAX_OPS_MATMUL_H
#define BORAX_OPS_MATMUL_H

#include "core/op.h"

/* It takes operands with equal batch axes, and an optional bias. */
extern const bxi_op bxi_op_matmul;

#endif
