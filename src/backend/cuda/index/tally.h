/* Scatters that need no sort; see tally.cu. */
#ifndef BORAX_CUDA_INDEX_TALLY_H
#define BORAX_CUDA_INDEX_TALLY_H

#include "backend/cuda/jit/launcher.h"

/* Whether tallying is the faster way. It depends on the inputs' dtypes, shapes and strides alone. */
bool bxi_cuda_tallies(const bxi_launch *scatter);

bxi_cuda_kernel_function bxi_cuda_tally;

#endif
