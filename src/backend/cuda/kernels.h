/* The kernels of core/kernel.h. The arrays are ready on the launcher's stream. */
#ifndef BORAX_CUDA_KERNELS_H
#define BORAX_CUDA_KERNELS_H

#include "backend/cuda/jit/launcher.h"
#include "core/epilogue.h"

bxi_cuda_kernel_function bxi_cuda_loop, bxi_cuda_loop_batch, bxi_cuda_matmul, bxi_cuda_conv, bxi_cuda_pool,
    bxi_cuda_resize, bxi_cuda_gather, bxi_cuda_scatter, bxi_cuda_cumsum, bxi_cuda_argsort, bxi_cuda_attention;

/* Whether bxi_cuda_attention takes these inputs, in both directions. */
bool bxi_cuda_attention_fits(const bxi_gpu *gpu, const bxi_launch *launch);

/* Picks among the above. Transfers and callbacks are not its business. */
bxi_cuda_kernel_function bxi_cuda_dispatch;

/* As bxi_array_copy, within a launcher. */
bx_status bxi_cuda_copy(bxi_launcher *launcher, const bxi_array *target, const bxi_array *source);

/* Whether vendors' libraries take the array as it is: dense in that layout, and aligned. */
bool bxi_cuda_conforms(const bxi_array *array, bx_layout layout);

/* Unless the array conforms, replaces it with a copy that does, and lasts as long as the launcher. */
bx_status bxi_cuda_conform(bxi_launcher *launcher, bxi_array *array, bx_layout layout);

/* Applies what a product's kernel left undone to its output. */
bx_status bxi_cuda_epilogue(bxi_launcher *launcher, const bxi_launch *product, bxi_epilogue_parts parts);

/* The backend's `time` and `prepare`. */
bx_status bxi_cuda_time(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch),
                        double *seconds);
bx_status bxi_cuda_prepare(const bxi_launch *launches, size_t count);

/* Compiles Borax's own kernels for some launches into the cache, as for `gpu`, which need not exist. */
bx_status bxi_cuda_precompile(const bxi_gpu *gpu, const bxi_launch *launches, size_t count);

#endif
