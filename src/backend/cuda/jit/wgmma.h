/* Hopper's matrix instruction names each register of its sums, so its wrappers are written for each width. */
#ifndef BORAX_CUDA_JIT_WGMMA_H
#define BORAX_CUDA_JIT_WGMMA_H

#include "base/text.h"

#include <borax/tensor.h>

/*
 * Defines, for a left factor of that dtype,
 *
 *     template <int TRANSPOSES_B, int TRANSPOSES_A = 0>
 *     void wgmma(Sum (&sums)[width / 2], A a, u64 b, bool adds);
 *
 * which starts sums [64, width] = a b over 32 bytes of terms, or adds that to them. `a` is a descriptor of
 * shared memory as `b` is, or four words in registers. See hopper.cu for descriptors. Only half dtypes can be
 * transposed. f32 is multiplied as TF32, and with bytes on the left the right factor is i8.
 */
void bxi_cuda_write_wgmma(bxi_text *source, bx_dtype dtype, int width);

#endif
