/* Decoding and resampling batches of images for a loader. */
#ifndef BORAX_CUDA_IMAGE_RESAMPLER_H
#define BORAX_CUDA_IMAGE_RESAMPLER_H

#include "backend/cuda/jit/template.h"
#include "core/staged_images.h"

extern const bxi_image_backend bxi_cuda_image_backend;

bxi_cuda_template bxi_cuda_resampling_kernel(void);

#endif
