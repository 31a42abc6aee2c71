/* Copies to, from and between GPUs. */
#ifndef BORAX_CUDA_RUNTIME_TRANSFER_H
#define BORAX_CUDA_RUNTIME_TRANSFER_H

#include "backend/cuda/runtime/stream.h"
#include "core/array.h"

/* BXI_KERNEL_TRANSFER. */
bx_status bxi_cuda_transfer(bxi_stream *stream, const bxi_array *target, const bxi_array *source);

/* The backend's entries of these names. */
void *bxi_cuda_allocate_pinned(int index, size_t bytes);
void bxi_cuda_free_pinned(int index, void *data);

#endif
