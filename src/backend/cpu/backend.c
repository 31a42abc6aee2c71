#include "core/backend.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/openblas.h"
#include "backend/cpu/vector/primitives.h"
#include "backend/cpu/vendor/onednn.h"
#include "base/error.h"
#include "base/threads.h"

#include <borax/dlpack.h>

#include <stdio.h>

static int count_devices(void) {
    return 1;
}

static bx_status open_device(int index) {
    if (index != 0)
        return bxi_fail(BX_ERROR_DEVICE, "there is no cpu:%d; the CPU is one device, index 0", index);
    return BX_OK;
}

static void read_model_name(char *name, size_t capacity) {
    (void)snprintf(name, capacity, "CPU");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file) return;
    char line[256], model[128];
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "model name : %127[^\n]", model) != 1) continue;
        (void)snprintf(name, capacity, "%s", model);
        break;
    }
    (void)fclose(file);
}

static bx_status describe(int index, bx_device_info *info) {
    (void)index;
    read_model_name(info->model, sizeof info->model);
    char onednn[48], openblas[48];
    bxi_onednn_describe(onednn, sizeof onednn);
    bxi_openblas_describe(openblas, sizeof openblas);
    (void)snprintf(info->libraries, sizeof info->libraries, "%s kernels%s%s", bxi_isa_name(bxi_cpu_isa()),
                   onednn, openblas);
    info->memory_bytes = bxi_usable_memory();
    info->processors = bxi_usable_cores();
    info->fast_bf16 = bxi_onednn_has_fast_bf16();
    return BX_OK;
}

static bx_status allocate(bxi_storage *storage) {
    storage->block = storage->data = bxi_cpu_allocate(storage->bytes);
    return storage->data ? BX_OK : BX_ERROR_MEMORY;
}

static void release(bxi_storage *storage) {
    bxi_cpu_free(storage->block);
}

static bx_status run_callback(const bxi_launch *launch) {
    const bxi_callback_attrs *attrs = launch->attrs;
    return attrs->run(launch);
}

static bx_status launch_kernel(const bxi_launch *launch) {
    static bxi_cpu_kernel *const kernels[BXI_KERNEL_COUNT] = {
        [BXI_KERNEL_LOOP] = bxi_cpu_loop,
        [BXI_KERNEL_CALLBACK] = run_callback,
        [BXI_KERNEL_MATMUL] = bxi_cpu_product,
        [BXI_KERNEL_CONV] = bxi_cpu_product,
        [BXI_KERNEL_CONV_DATA_GRAD] = bxi_cpu_product,
        [BXI_KERNEL_CONV_WEIGHT_GRAD] = bxi_cpu_product,
        [BXI_KERNEL_ATTENTION] = bxi_cpu_attention,
        [BXI_KERNEL_MAX_POOL] = bxi_cpu_max_pool,
        [BXI_KERNEL_MAX_POOL_INDEX] = bxi_cpu_max_pool_index,
        [BXI_KERNEL_MAX_POOL_GRAD] = bxi_cpu_max_pool_grad,
        [BXI_KERNEL_MEAN_POOL] = bxi_cpu_mean_pool,
        [BXI_KERNEL_MEAN_POOL_GRAD] = bxi_cpu_mean_pool,
        [BXI_KERNEL_RESIZE] = bxi_cpu_resize,
        [BXI_KERNEL_RESIZE_GRAD] = bxi_cpu_resize,
        [BXI_KERNEL_GATHER] = bxi_cpu_gather,
        [BXI_KERNEL_SCATTER] = bxi_cpu_scatter,
        [BXI_KERNEL_PUT] = bxi_cpu_scatter,
        [BXI_KERNEL_CUMSUM] = bxi_cpu_cumsum,
        [BXI_KERNEL_SEARCH] = bxi_cpu_search,
        [BXI_KERNEL_ARGSORT] = bxi_cpu_argsort,
        [BXI_KERNEL_TOP_K] = bxi_cpu_argsort,
        [BXI_KERNEL_CHOLESKY] = bxi_cpu_linalg,
        [BXI_KERNEL_TRIANGULAR_SOLVE] = bxi_cpu_linalg,
        [BXI_KERNEL_LU] = bxi_cpu_linalg,
        [BXI_KERNEL_LU_SOLVE] = bxi_cpu_linalg,
        [BXI_KERNEL_QR] = bxi_cpu_linalg,
        [BXI_KERNEL_SVD] = bxi_cpu_linalg,
        [BXI_KERNEL_EIGH] = bxi_cpu_linalg,
        [BXI_KERNEL_FFT] = bxi_cpu_fft,
        [BXI_KERNEL_DECODE] = bxi_cpu_decode,
        [BXI_KERNEL_RECURRENCE] = bxi_cpu_recurrence,
        [BXI_KERNEL_RECURRENCE_GRAD] = bxi_cpu_recurrence,
    };
    if (!kernels[launch->kernel])
        return bxi_fail(BX_ERROR_UNSUPPORTED, "the CPU has no kernel number %d", (int)launch->kernel);
    return kernels[launch->kernel](launch);
}

const bxi_backend bxi_cpu_backend = {
    .name = "cpu",
    .most_devices = 1,
    .is_host = true,
    .dlpack_type = BX_DLPACK_CPU,
    .traits =
        {.launch_cost = 4e3,
         .instruction_cost = 0.6,
         .repacks_weights = true,
         /* A fresh output's cache lines must be fetched before they are written; an input's are there. */
         .fuses_in_place = true,
         .byte_channels = 1,
         .attention_scores = 1 << 24},
    .count = count_devices,
    .open = open_device,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .memory_query = bxi_cpu_memory_query,
    .memory_reset_peak = bxi_cpu_memory_reset_peak,
    .memory_set_limit = bxi_cpu_memory_set_limit,
    .memory_trim = bxi_cpu_memory_trim,
    .launch = launch_kernel,
    .supports = bxi_cpu_has_attention,
    .fuses = bxi_cpu_fuses,
};
