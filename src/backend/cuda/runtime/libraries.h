/* NVIDIA's libraries, opened when first needed and never closed. */
#ifndef BORAX_CUDA_RUNTIME_LIBRARIES_H
#define BORAX_CUDA_RUNTIME_LIBRARIES_H

#include "base/error.h"

#include <cuda.h>
#include <nvrtc.h>

// clang-format off
#define BXI_DRIVER_FUNCTIONS(F) \
    F(cuInit) F(cuDriverGetVersion) F(cuGetErrorName) F(cuGetErrorString) \
    F(cuDeviceGet) F(cuDeviceGetCount) F(cuDeviceGetName) F(cuDeviceGetAttribute) F(cuDeviceTotalMem) \
    F(cuDevicePrimaryCtxRetain) F(cuCtxGetCurrent) F(cuCtxSetCurrent) \
    F(cuStreamCreate) F(cuStreamDestroy) F(cuStreamSynchronize) F(cuStreamWaitEvent) \
    F(cuEventCreate) F(cuEventDestroy) F(cuEventRecord) F(cuEventSynchronize) F(cuEventElapsedTime) \
    F(cuMemAlloc) F(cuMemFree) F(cuMemHostAlloc) F(cuMemFreeHost) F(cuMemsetD8Async) \
    F(cuMemcpyHtoDAsync) F(cuMemcpyDtoHAsync) F(cuMemcpyPeerAsync) \
    F(cuModuleLoadData) F(cuModuleUnload) F(cuModuleGetFunction) F(cuFuncGetAttribute) F(cuFuncSetAttribute) \
    F(cuLaunchKernel) F(cuLaunchKernelEx) F(cuTensorMapEncodeTiled) F(cuTensorMapEncodeIm2col) \
    F(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
    F(cuStreamBeginCapture) F(cuStreamEndCapture) F(cuGraphInstantiateWithFlags) F(cuGraphLaunch) \
    F(cuGraphDestroy) F(cuGraphExecDestroy)

#define BXI_NVRTC_FUNCTIONS(F) \
    F(nvrtcVersion) F(nvrtcGetErrorString) F(nvrtcGetNumSupportedArchs) F(nvrtcGetSupportedArchs) \
    F(nvrtcCreateProgram) F(nvrtcDestroyProgram) F(nvrtcAddNameExpression) F(nvrtcGetLoweredName) \
    F(nvrtcCompileProgram) F(nvrtcGetProgramLogSize) F(nvrtcGetProgramLog) \
    F(nvrtcGetCUBINSize) F(nvrtcGetCUBIN) F(nvrtcGetPTXSize) F(nvrtcGetPTX)
// clang-format on

/* CUDA 13's headers ask for a version of this that drivers before 12.8 lack. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

/* NVIDIA's headers rename functions to their current versions, so a name is expanded before it is quoted. */
#define BXI_QUOTE(name) #name
#define BXI_FUNCTION_POINTER(name) __typeof__(name) *(name);
#define BXI_FUNCTION_NAME(name) BXI_QUOTE(name),

typedef struct bxi_driver_functions {
    BXI_DRIVER_FUNCTIONS(BXI_FUNCTION_POINTER)
} bxi_driver_functions;

typedef struct bxi_nvrtc_functions {
    BXI_NVRTC_FUNCTIONS(BXI_FUNCTION_POINTER)
} bxi_nvrtc_functions;

extern bxi_driver_functions bxi_driver;
extern bxi_nvrtc_functions bxi_nvrtc;

typedef struct bxi_cuda_library {
    const char *title, *stem; /* "cuDNN 9" and "libcudnn" */
    int major;                /* of the file's name; zero for that of CUDA, 13 or 12 */
    const char *companion;    /* a pattern for what it opens by bare name, and may not find beside itself */
    const char *const *names; /* ends with NULL */
    void *functions;          /* a pointer for each name */
    bool trails_cuda;         /* the number in its name is one less than CUDA's */
    int found_major;
    atomic_bool tried;
    char problem[400];
} bxi_cuda_library;

enum {
    BXI_OLDEST_FOR_CUDA_13 = 75 /* and for cuDNN from 9.11 on */
};

/* Opens the copy that suits a driver and its oldest GPU, either of which is zero if unknown. NULL if none
 * does. */
void *bxi_cuda_open_for(bxi_cuda_library *library, int newest_cuda, int oldest_architecture);

/* 90 for compute capability 9.0. The driver is loaded. */
int bxi_cuda_architecture_of(CUdevice handle);

/* Each gives NULL once the library's functions are usable, and otherwise why they are not. */
const char *bxi_cuda_library_load(bxi_cuda_library *library);
const char *bxi_driver_load(void);
const char *bxi_nvrtc_load(void);

/* These two need NVRTC loaded. A version reads as 13000. */
int bxi_nvrtc_version(void);

/* The newest architecture that NVRTC knows and such a GPU can run, or zero. */
int bxi_nvrtc_target(int architecture);

/* Likewise, among the architectures given. */
int bxi_cuda_pick_target(int architecture, const int *known, int count);

/* Whether a library that has a slower stand-in loaded, given its problem. Warns once that it did not. */
bool bxi_cuda_library_serves(const char *problem, atomic_flag *warned);

/* The newest CUDA that the driver serves, as 13000, or zero without a driver. */
int bxi_driver_version(void);

/* Whether the driver was started before a fork that made this process, which leaves it unusable. */
bool bxi_cuda_is_forked(void);

bx_status bxi_driver_fail(CUresult result, const char *call);

static inline bx_status bxi_driver_check(CUresult result, const char *call) {
    return result == CUDA_SUCCESS ? BX_OK : bxi_driver_fail(result, call);
}

/* Calls the driver, and gives a status. */
#define BXI_DRIVER(name, ...) bxi_driver_check(bxi_driver.name(__VA_ARGS__), #name)

#endif
