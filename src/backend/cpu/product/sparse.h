/* A vector with many zeros, as relu leaves, times large weights: the rows that would meet a zero are not
 * read. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_SPARSE_H
#define BORAX_BACKEND_CPU_PRODUCT_SPARSE_H

#include "core/kernel.h"

/* Takes a matmul without residual or activation that is made of dot products, and gives their very bits. Sets
 * `done` if it pays to. */
bx_status bxi_multiply_sparse_vector(const bxi_launch *launch, bool *done);

#endif
