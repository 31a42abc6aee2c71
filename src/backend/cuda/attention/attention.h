/* What the methods of attention share. */
#ifndef BORAX_CUDA_ATTENTION_ATTENTION_H
#define BORAX_CUDA_ATTENTION_ATTENTION_H

#include "backend/cuda/product/method.h"

#include "backend/cuda/attention/attention_shared.h"

static inline int64_t bxi_rows_of(const bxi_array *matrices) {
    return matrices->shape.dims[matrices->shape.rank - 2];
}

static inline int64_t bxi_columns_of(const bxi_array *matrices) {
    return matrices->shape.dims[matrices->shape.rank - 1];
}

/* Whether it is attention, or its gradient, of a dtype and sizes that the kernels take. */
bool bxi_cuda_attention_fits(const bxi_product *product);

/* Whether a thread's registers are too few for the totals of both the keys' and the values' gradients. */
bool bxi_cuda_attention_is_wide(const bxi_product *attention);

/* Whether all its queries, keys, values and their like have rows of whole, aligned packs. */
bool bxi_cuda_attention_is_packed(const bxi_product *attention);

/* The kernels skip the tiles that the causal rule hides, so this zeroes the bias's gradient first. */
bx_status bxi_cuda_clear_unseen_bias_grad(bxi_launcher *launcher, const bxi_product *attention);

/* All but `tiles` and `row_states`. */
bxi_cuda_attention_arguments bxi_cuda_attention_arguments_of(const bxi_product *attention);

#endif
