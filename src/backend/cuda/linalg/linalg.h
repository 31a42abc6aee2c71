/* The kernels of core/linalg.h. Borax's own take matrices that fit in shared memory, and cuSOLVER the rest.
 */
#ifndef BORAX_CUDA_LINALG_LINALG_H
#define BORAX_CUDA_LINALG_LINALG_H

#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"
#include "core/linalg.h"

#include "backend/cuda/linalg/linalg_shared.h"

typedef struct bxi_cuda_linalg_job {
    bxi_launcher *launcher;
    const bxi_launch *launch;
    bx_dtype dtype;
    bxi_array a, b; /* as [count, rows, columns], and as in the arguments */
    bxi_cuda_linalg_arguments arguments;
} bxi_cuda_linalg_job;

bxi_cuda_kernel_function bxi_cuda_linalg;

/* Whether the launch is one of these, and goes to cuSOLVER, which may wait for the GPU. */
bool bxi_cuda_linalg_waits(const bxi_launch *launch);

bxi_cuda_matrices bxi_cuda_matrices_of(const bxi_array *stack);

bool bxi_cuda_takes_small_matrices(const bxi_gpu *gpu, const bxi_launch *launch);
bx_status bxi_cuda_small_matrices(bxi_cuda_linalg_job *job);
bx_status bxi_cuda_large_matrices(bxi_cuda_linalg_job *job);

#endif
