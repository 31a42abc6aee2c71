/* The GPUs, each used through its primary context, which PyTorch and the runtime API share. */
#ifndef BORAX_CUDA_RUNTIME_DEVICE_H
#define BORAX_CUDA_RUNTIME_DEVICE_H

#include "backend/cuda/runtime/libraries.h"

#include <borax/device.h>

enum {
    BXI_MAX_GPUS = 32
};

typedef struct bxi_gpu {
    int index;
    int architecture; /* 90 for compute capability 9.0 */
    int processors;
    bool overlaps_kernels; /* whether one may start before its predecessor ends, in graphs too */
    int most_shared_bytes; /* that one block may ask for */
    size_t memory_bytes;
    CUdevice handle;
    CUcontext context;
} bxi_gpu;

int bxi_gpu_count(void);
bx_status bxi_gpu_open(int index);

/* A GPU that has been opened. */
const bxi_gpu *bxi_gpu_at(int index);

/* Whether kernels can be built for it as sm_90a, with wgmma and tensor maps. */
bool bxi_gpu_is_hopper(const bxi_gpu *gpu);

/* The architecture of the first GPU, without opening it, or zero. */
int bxi_gpu_first_architecture(void);

/* The older architecture that kernels are to be built for, as PTX that a newer GPU runs too. Usually zero. */
int bxi_gpu_imitated_architecture(void);

/* Makes the GPU's context this thread's current one. */
CUresult bxi_gpu_bind(const bxi_gpu *gpu);

#endif
