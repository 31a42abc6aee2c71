/* Products' arrays as matrices. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_MATRICES_H
#define BORAX_BACKEND_CPU_PRODUCT_MATRICES_H

#include "backend/cpu/product/gemm.h"
#include "core/product.h"

/* Of each matrix in a batch. */

static inline int64_t bxi_matrix_rows(const bxi_array *array) {
    return array->shape.dims[array->shape.rank - 2];
}

static inline int64_t bxi_matrix_columns(const bxi_array *array) {
    return array->shape.dims[array->shape.rank - 1];
}

/* The axis of a product's result that the methods' vectors run along. */
static inline int bxi_column_axis(const bxi_product *product) {
    return product->kernel == BXI_KERNEL_MATMUL ? product->arrays[BXI_ROLE_RESULT].shape.rank - 1 : 1;
}

/* Whether one side is a vector, and both are contiguous along the sum. That only has to read memory. */
static inline bool bxi_matmul_is_dot_products(const bxi_product *matmul) {
    const bxi_array *a = &matmul->arrays[BXI_ROLE_LEFT], *b = &matmul->arrays[BXI_ROLE_RIGHT];
    return (bxi_matrix_rows(a) == 1 || bxi_matrix_columns(b) == 1) && a->strides[a->shape.rank - 1] == 1 &&
           b->strides[b->shape.rank - 2] == 1;
}

#endif
