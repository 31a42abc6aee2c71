/* Hopper's matrix instruction names each register of its sums, so its wrappers are written for each width. */
#ifndef BORAX_CUDA_JIT_WGMMA_H
#define BORAX_CUDA_JIT_WGMMA_H

#include "base/text.h"

#include <borax/tensor.h>

/*
 * Defines, for factors of a half dtype,
 *
 *     template <int TRANSPOSES_B> void wgmma(f32 (&sums)[width / 2], A a, u64 b, bool adds);
 *
 * which starts sums [64, width] = a [64, 16] b [16, width], or adds that to them. `a` is a descriptor of
 * shared memory as `b` is, or four words in registers. A descriptor may be of a transposed `a`, which a
 * second template argument then says. See hopper.cu for descriptors.
 */
void bxi_cuda_write_wgmma(bxi_text *source, bx_dtype dtype, int width);

#endif
