#include "backend/cuda/runtime/device.h"

#include <pthread.h>
#include <stdlib.h>

static bxi_gpu gpus[BXI_MAX_GPUS];
static atomic_bool opened[BXI_MAX_GPUS];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static const char *missing_part(void) {
    const char *problem = bxi_driver_load();
    return problem ? problem : bxi_nvrtc_load();
}

int bxi_gpu_count(void) {
    int count = 0;
    if (bxi_driver_load() || bxi_nvrtc_load() || bxi_driver.cuDeviceGetCount(&count) != CUDA_SUCCESS)
        return 0;
    return count < BXI_MAX_GPUS ? count : BXI_MAX_GPUS;
}

static int attribute(CUdevice handle, CUdevice_attribute which) {
    int value = 0;
    bxi_driver.cuDeviceGetAttribute(&value, which, handle);
    return value;
}

/* What one block may have on the GPUs that BORAX_CUDA_ARCHITECTURE can name. */
static int shared_bytes_of(int architecture) {
    if (architecture == 80) return 163 << 10;
    return (architecture > 80 ? 99 : architecture >= 70 ? 64 : 48) << 10;
}

int bxi_gpu_imitated_architecture(void) {
    const char *setting = secure_getenv("BORAX_CUDA_ARCHITECTURE");
    return setting ? (int)strtol(setting, NULL, 10) : 0;
}

static int architecture_of(CUdevice handle) {
    int real = bxi_cuda_architecture_of(handle), imitated = bxi_gpu_imitated_architecture();
    return imitated > 0 && imitated < real ? imitated : real;
}

int bxi_gpu_first_architecture(void) {
    CUdevice handle = 0;
    if (!bxi_gpu_count() || bxi_driver.cuDeviceGet(&handle, 0) != CUDA_SUCCESS) return 0;
    return architecture_of(handle);
}

static bx_status start(bxi_gpu *gpu, int index) {
    gpu->index = index;
    BXI_TRY(BXI_DRIVER(cuDeviceGet, &gpu->handle, index));
    BXI_TRY(BXI_DRIVER(cuDeviceTotalMem, &gpu->memory_bytes, gpu->handle));
    gpu->architecture = architecture_of(gpu->handle);
    gpu->processors = attribute(gpu->handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    gpu->most_shared_bytes = attribute(gpu->handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    if (gpu->architecture < bxi_cuda_architecture_of(gpu->handle))
        gpu->most_shared_bytes = shared_bytes_of(gpu->architecture);
    gpu->overlaps_kernels = bxi_nvrtc_target(gpu->architecture) >= 90 && bxi_driver_version() >= 12030;
    if (!bxi_nvrtc_target(gpu->architecture))
        return bxi_fail(BX_ERROR_DEVICE,
                        "cuda:%d cannot be used: its compute capability, %d.%d, is too old for CUDA %d",
                        index, gpu->architecture / 10, gpu->architecture % 10, bxi_nvrtc_version() / 1000);
    CUresult result = bxi_driver.cuDevicePrimaryCtxRetain(&gpu->context, gpu->handle);
    if (result == CUDA_SUCCESS) return BX_OK;
    const char *text = NULL;
    bxi_driver.cuGetErrorString(result, &text);
    return bxi_fail(BX_ERROR_DEVICE, "cuda:%d cannot be used: %s", index, text ? text : "it does not start");
}

bx_status bxi_gpu_open(int index) {
    if (index >= 0 && index < BXI_MAX_GPUS && opened[index] && !bxi_cuda_is_forked()) return BX_OK;
    const char *problem = missing_part();
    if (problem) return bxi_fail(BX_ERROR_DEVICE, "cuda:%d cannot be used: %s", index, problem);
    int count = bxi_gpu_count();
    if (index < 0 || index >= count)
        return bxi_fail(BX_ERROR_DEVICE, "cuda:%d cannot be used: this machine has %d GPU%s", index, count,
                        count == 1 ? "" : "s");
    pthread_mutex_lock(&opening);
    bx_status status = opened[index] ? BX_OK : start(&gpus[index], index);
    opened[index] = status == BX_OK;
    pthread_mutex_unlock(&opening);
    return status;
}

const bxi_gpu *bxi_gpu_at(int index) {
    return &gpus[index];
}

bool bxi_gpu_is_hopper(const bxi_gpu *gpu) {
    enum {
        HOPPER = 90
    };
    return gpu->architecture == HOPPER && bxi_nvrtc_target(HOPPER) == HOPPER;
}

CUresult bxi_gpu_bind(const bxi_gpu *gpu) {
    CUcontext current = NULL;
    CUresult result = bxi_driver.cuCtxGetCurrent(&current);
    return result != CUDA_SUCCESS || current == gpu->context ? result
                                                             : bxi_driver.cuCtxSetCurrent(gpu->context);
}
