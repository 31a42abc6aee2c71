/* The kernels of core/kernel.h. The arrays are ready on the launcher's stream. */
#ifndef BORAX_CUDA_KERNELS_H
#define BORAX_CUDA_KERNELS_H

#include "backend/cuda/jit/launcher.h"

bxi_cuda_kernel_function bxi_cuda_loop, bxi_cuda_loop_batch, bxi_cuda_pool, bxi_cuda_max_pool_back,
    bxi_cuda_resize, bxi_cuda_gather, bxi_cuda_scatter, bxi_cuda_cumsum, bxi_cuda_argsort, bxi_cuda_top_k,
    bxi_cuda_sort_elements, bxi_cuda_sort_indices, bxi_cuda_recurrence, bxi_cuda_ctc_arrivals,
    bxi_cuda_grid_sample, bxi_cuda_grid_sample_grad, bxi_cuda_grid_sample_slopes;

bxi_cuda_kernel_function bxi_cuda_fft, bxi_cuda_search, bxi_cuda_put, bxi_cuda_decode;

/* Matmul, the three convolutions and attention, with their fusions. */
bxi_cuda_kernel_function bxi_cuda_product;

/* In a dry run: has the tuner time the product of a step, if the recurrence goes step by step. */
bxi_cuda_kernel_function bxi_cuda_tune_recurrence;

/* Whether bxi_cuda_max_pool_back takes those windows. */
bool bxi_cuda_marks_windows(const bxi_pool_attrs *attrs, const bxi_array *x);

/* As bxi_array_copy, on a launcher. */
bx_status bxi_cuda_copy(bxi_launcher *launcher, const bxi_array *target, const bxi_array *source);

/* Whether vendors' libraries take the array as it is: dense in that layout, and aligned. */
bool bxi_cuda_conforms(const bxi_array *array, bx_layout layout);

/* Unless the array conforms, replaces it with a copy that does, and lasts as long as the launcher. */
bx_status bxi_cuda_conform(bxi_launcher *launcher, bxi_array *array, bx_layout layout);

#endif
