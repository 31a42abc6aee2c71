/* Sums of products in Einstein's notation. */
#ifndef BORAX_EINSUM_H
#define BORAX_EINSUM_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/**
 * NumPy's einsum: `bx_einsum("bij,bjk->bik", BX_LIST(a, b))`. Labels are letters, and "..." stands for axes
 * that broadcast, as do those of size 1. A label repeated within an operand takes a diagonal. Without "->",
 * the result has the "..." axes, then the labels that occur once, capitals first and in alphabetical order.
 *
 * Operands promote. They are contracted in pairs, cheapest first, and floats go through bx_matmul, so mixed
 * precision lowers them.
 */
BX_API bx_tensor *bx_einsum(const char *equation, bx_list operands);

BX_END_DECLS

#endif
