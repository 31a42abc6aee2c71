/* The CUDA backend of a build without CUDA: no devices, and a message that says what to install. */
#include "base/error.h"
#include "core/backend.h"

#include <borax/cuda.h>

static const char reason[] =
    "this build of Borax has no CUDA: install the CUDA 12 or 13 toolkit and cuDNN 9, or "
    "name their folders in BORAX_CUDA_ROOTS, and build again with BORAX_WITH_CUDA on";

static int count_devices(void) {
    return 0;
}

static bx_status open_device(int index) {
    return bxi_fail(BX_ERROR_DEVICE, "cuda:%d cannot be used: %s", index, reason);
}

const bxi_backend bxi_cuda_backend = {
    .name = "cuda", .most_devices = BXI_MOST_DEVICES, .count = count_devices, .open = open_device};

bx_cuda_kernel *bx_cuda_compile(const char *source, const char *name, const bx_cuda_compile_opts *opts) {
    (void)source, (void)name, (void)opts;
    bxi_raise(BX_ERROR_UNSUPPORTED, "%s", reason);
    return NULL;
}

bx_status bx_cuda_launch(bx_cuda_kernel *kernel, bx_device device, void *const *arguments,
                         const bx_cuda_launch_opts *opts) {
    (void)kernel, (void)arguments, (void)opts;
    return open_device(device.index);
}

void bx_cuda_kernel_free(bx_cuda_kernel *kernel) {
    (void)kernel;
}
