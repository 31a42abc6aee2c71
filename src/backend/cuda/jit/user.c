/* Users' own kernels. */
#include "backend/cuda/jit/compile.h"
#include "backend/cuda/runtime/stream.h"
#include "base/memory.h"
#include "base/options.h"

#include <borax/cuda.h>

#include <limits.h>

/* The architecture that a source is checked for where there is no GPU. */
enum {
    USUAL_ARCHITECTURE = 90,
    DEFAULT_SHARED_BYTES = 48 << 10
};

struct bx_cuda_kernel {
    bxi_cuda_source source;
    _Atomic(CUfunction) functions[BXI_MAX_GPUS];
    size_t string_count;
    char *strings[]; /* what the source points to: text, file name, entry, then flags */
};

void bx_cuda_kernel_free(bx_cuda_kernel *kernel) {
    for (size_t i = 0; kernel && i < kernel->string_count; i++) free(kernel->strings[i]);
    free(kernel);
}

static bx_cuda_kernel *create(const char *text, const char *name, const bx_cuda_compile_opts *opts) {
    const char *fixed[] = {text, opts->file_name ? opts->file_name : "kernel.cu", name};
    size_t count = BXI_COUNT(fixed) + opts->flag_count;
    bx_cuda_kernel *kernel = bxi_calloc(1, sizeof *kernel + count * sizeof(char *));
    if (!kernel) return NULL;
    kernel->string_count = count;
    char **strings = kernel->strings;
    for (size_t i = 0; i < count; i++) {
        strings[i] = bxi_strdup(i < BXI_COUNT(fixed) ? fixed[i] : opts->flags[i - BXI_COUNT(fixed)]);
        if (strings[i]) continue;
        bx_cuda_kernel_free(kernel);
        return NULL;
    }
    kernel->source = (bxi_cuda_source){.text = strings[0],
                                       .file_name = strings[1],
                                       .entry = strings[2],
                                       .flags = (const char *const *)strings + BXI_COUNT(fixed),
                                       .flag_count = opts->flag_count};
    return kernel;
}

static bx_status compile(const char *source, const char *name, const bx_cuda_compile_opts *opts,
                         bx_cuda_kernel **kernel) {
    if (!source || !name || !*name)
        return bxi_fail(BX_ERROR_ARGUMENT, "cuda_compile: the source or the kernel's name is missing");
    bx_cuda_compile_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    for (size_t i = 0; i < options.flag_count; i++)
        if (!options.flags || !options.flags[i])
            return bxi_fail(BX_ERROR_ARGUMENT, "cuda_compile: flag %zu of %zu is NULL", i,
                            options.flag_count);

    bx_cuda_kernel *fresh = create(source, name, &options);
    if (!fresh) return BX_ERROR_MEMORY;
    int architecture = bxi_gpu_first_architecture();
    bxi_cuda_image *image = NULL;
    bx_status status =
        bxi_cuda_compile(&fresh->source, architecture ? architecture : USUAL_ARCHITECTURE, &image);
    free(image);
    if (status == BX_OK)
        *kernel = fresh;
    else
        bx_cuda_kernel_free(fresh);
    return status;
}

bx_cuda_kernel *bx_cuda_compile(const char *source, const char *name, const bx_cuda_compile_opts *opts) {
    bx_cuda_kernel *kernel = NULL;
    compile(source, name, opts, &kernel);
    return kernel;
}

static CUresult launch(CUfunction function, const bx_cuda_launch_opts *opts, CUstream stream,
                       void *const *arguments) {
    if (opts->shared_bytes > INT_MAX) return CUDA_ERROR_INVALID_VALUE;
    if (opts->shared_bytes > DEFAULT_SHARED_BYTES) {
        CUresult result = bxi_driver.cuFuncSetAttribute(
            function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)opts->shared_bytes);
        if (result != CUDA_SUCCESS) return result;
    }
    return bxi_driver.cuLaunchKernel(function, opts->grid[0], opts->grid[1], opts->grid[2], opts->block[0],
                                     opts->block[1], opts->block[2], (unsigned)opts->shared_bytes, stream,
                                     (void **)arguments, NULL);
}

bx_status bx_cuda_launch(bx_cuda_kernel *kernel, bx_device device, void *const *arguments,
                         const bx_cuda_launch_opts *opts) {
    if (!kernel) return bxi_fail(BX_ERROR_ARGUMENT, "cuda_launch: the kernel is NULL");
    if (device.kind != BX_DEVICE_CUDA)
        return bxi_fail(BX_ERROR_DEVICE, "the CUDA kernel %s cannot run on %s", kernel->source.entry,
                        bx_device_name(device));
    bx_cuda_launch_opts sizes;
    BXI_TRY(BXI_READ_OPTIONS(sizes, opts));
    for (int i = 0; i < 3; i++) {
        if (!sizes.grid[i]) sizes.grid[i] = 1;
        if (!sizes.block[i]) sizes.block[i] = 1;
    }
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_gpu_open(device.index));
    BXI_TRY(bxi_stream_enter(device.index, &stream));
    CUfunction function = kernel->functions[device.index];
    if (!function) {
        BXI_TRY(bxi_cuda_load(stream->gpu, &kernel->source, &function));
        kernel->functions[device.index] = function;
    }
    CUresult result = launch(function, &sizes, bxi_stream_target(stream), arguments);
    if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)
        return bxi_fail(
            BX_ERROR_ARGUMENT,
            "%s cannot run %s with these arguments, grid [%u, %u, %u], block [%u, %u, %u] and %zu "
            "shared bytes",
            bx_device_name(device), kernel->source.entry, sizes.grid[0], sizes.grid[1], sizes.grid[2],
            sizes.block[0], sizes.block[1], sizes.block[2], sizes.shared_bytes);
    BXI_TRY(bxi_driver_check(result, "cuLaunchKernel"));
    return bxi_stream_publish(stream);
}
