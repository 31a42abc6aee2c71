/* The parameters of plain_matmul.cu. */
#ifndef BORAX_CUDA_PRODUCT_PLAIN_MATMUL_SHARED_H
#define BORAX_CUDA_PRODUCT_PLAIN_MATMUL_SHARED_H

/* The result is row-major [batch, m, n]. */
typedef struct bxi_cuda_matmul_sample_arguments {
    const void *a, *b, *bias, *result;
    long long batch, m, n, k;
    long long a_strides[3], b_strides[3], bias_stride;
    bxi_cuda_samples samples;
} bxi_cuda_matmul_sample_arguments;

#endif
