/* Your own CUDA kernels, compiled at run time. A custom op's callback launches them on its buffers. */
#ifndef BORAX_CUDA_H
#define BORAX_CUDA_H

#include <borax/base.h>
#include <borax/device.h>

BX_BEGIN_DECLS

typedef struct bx_cuda_kernel bx_cuda_kernel;

typedef struct bx_cuda_compile_opts {
    size_t size;
    const char *file_name;    /**< what errors call the source; "kernel.cu" by default */
    const char *const *flags; /**< more options for NVRTC, such as "-DTILE=16" */
    size_t flag_count;
} bx_cuda_compile_opts;

/**
 * Compiles CUDA C++ that defines `extern "C" __global__ void name(...)`, or finds it in the kernel cache. It
 * needs NVRTC but no GPU. Any thread may launch the kernel, on any GPU; free it with bx_cuda_kernel_free.
 *
 * NULL on failure. BX_ERROR_ARGUMENT quotes the compiler's errors with their source lines, or
 * says that no kernel has that name. BX_ERROR_UNSUPPORTED says what to install.
 */
BX_API bx_cuda_kernel *bx_cuda_compile(const char *source, const char *name,
                                       const bx_cuda_compile_opts *opts);

typedef struct bx_cuda_launch_opts {
    size_t size;
    uint32_t grid[3];    /**< blocks along x, y and z; zero means one */
    uint32_t block[3];   /**< threads per block, likewise */
    size_t shared_bytes; /**< dynamic shared memory per block */
} bx_cuda_launch_opts;

/**
 * Queues the kernel on this thread's stream, or records it while bx_compile captures a CUDA graph.
 * `arguments[i]` points to the value of parameter i, which is copied before the call returns.
 *
 * BX_ERROR_DEVICE unless `device` is a usable GPU; BX_ERROR_ARGUMENT for sizes that it cannot run. A fault
 * inside the kernel surfaces at the next wait.
 */
BX_API bx_status bx_cuda_launch(bx_cuda_kernel *kernel, bx_device device, void *const *arguments,
                                const bx_cuda_launch_opts *opts);

/** Queued launches and compiled functions that use the kernel stay valid. NULL is ignored. */
BX_API void bx_cuda_kernel_free(bx_cuda_kernel *kernel);

BX_END_DECLS

#endif
