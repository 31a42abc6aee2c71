/* The start of a product that adds its terms into the result. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_BIAS_H
#define BORAX_BACKEND_CPU_PRODUCT_BIAS_H

#include "backend/cpu/product/matrices.h"
#include "backend/cpu/staging.h"

/* Fills the result with the bias or, if there is none, with zeros. */
static inline bx_status bxi_start_sums(const bxi_product *product) {
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT],
                    *bias = bxi_product_array(product, BXI_ROLE_BIAS);
    if (!bias) return bxi_cpu_clear(result);
    bxi_array spread = {
        .dtype = bias->dtype, .shape = result->shape, .offset = bias->offset, .storage = bias->storage};
    spread.strides[bxi_column_axis(product)] = bias->strides[0];
    return bxi_cpu_copy(result, &spread);
}

#endif
