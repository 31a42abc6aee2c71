/* The way from a launch to its kernel. No kernel comes back here. */
#ifndef BORAX_CUDA_DISPATCH_H
#define BORAX_CUDA_DISPATCH_H

#include "backend/cuda/jit/launcher.h"

/* Transfers and callbacks are not its business. */
bxi_cuda_kernel_function bxi_cuda_dispatch;

/* The backend's entries of these names. */
bool bxi_cuda_supports(const bxi_launch *launch);
bx_status bxi_cuda_prepare(const bxi_launch *launches, size_t count);

/* Compiles Borax's own kernels for some launches into the cache, as for `gpu`, which need not exist. */
bx_status bxi_cuda_precompile(const bxi_gpu *gpu, const bxi_launch *launches, size_t count);

/* The backend's `tune`, for products and recurrences. */
bx_status bxi_cuda_tune_launches(const bxi_launch *launches, size_t count);

#endif
