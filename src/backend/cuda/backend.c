#include "core/backend.h"

#include "backend/cuda/dispatch.h"
#include "backend/cuda/image/resampler.h"
#include "backend/cuda/index/tally.h"
#include "backend/cuda/linalg/linalg.h"
#include "backend/cuda/product/product.h"
#include "backend/cuda/runtime/allocator.h"
#include "backend/cuda/runtime/graph.h"
#include "backend/cuda/runtime/inspect.h"
#include "backend/cuda/runtime/transfer.h"
#include "backend/cuda/vendor/cublas.h"
#include "backend/cuda/vendor/cudnn.h"

#include <borax/dlpack.h>

#include <stdio.h>

enum {
    FIRST_WITH_BF16 = 80
};

static void name_version(char *text, size_t capacity, const char *problem, size_t (*version_of)(void)) {
    size_t version = problem ? 0 : version_of();
    if (problem)
        (void)snprintf(text, capacity, "missing");
    else
        (void)snprintf(text, capacity, "%zu.%zu", version / 10000, version / 100 % 100);
}

static bx_status describe(int index, bx_device_info *info) {
    const bxi_gpu *gpu = bxi_gpu_at(index);
    BXI_TRY(BXI_DRIVER(cuDeviceGetName, info->model, (int)sizeof info->model, gpu->handle));
    char cudnn[48], cublas[48];
    name_version(cudnn, sizeof cudnn, bxi_cudnn_load(), bxi_cudnn_version);
    name_version(cublas, sizeof cublas, bxi_cublas_load(), bxi_cublas_version);
    int driver = bxi_driver_version(), nvrtc = bxi_nvrtc_version();
    (void)snprintf(info->libraries, sizeof info->libraries,
                   "driver for CUDA %d.%d, NVRTC %d.%d, cuDNN %s, cuBLAS %s", driver / 1000,
                   driver % 1000 / 10, nvrtc / 1000, nvrtc % 1000 / 10, cudnn, cublas);
    info->memory_bytes = gpu->memory_bytes;
    info->processors = gpu->processors;
    info->fast_bf16 = gpu->architecture >= FIRST_WITH_BF16;
    return BX_OK;
}

/* ---- Launches ---- */

static bx_status launch_kernel(const bxi_launch *launch) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(launch->device.index, &stream));
    if (launch->kernel == BXI_KERNEL_TRANSFER) return bxi_cuda_transfer(stream, launch->out, launch->in);
    /* A graph's arrays are ordered before each replay instead. */
    for (int i = 0; i < launch->in_count && !stream->graph; i++)
        BXI_TRY(bxi_cuda_order(stream, launch->in[i].storage, false));
    for (int i = 0; i < launch->out_count && !stream->graph; i++)
        BXI_TRY(bxi_cuda_order(stream, launch->out[i].storage, true));
    for (int i = 0; i < launch->out_count && stream->graph; i++)
        stream->graph->writes_long_lived |= launch->out[i].storage && launch->out[i].storage->long_lived;

    bxi_launcher launcher = {.gpu = stream->gpu, .stream = stream};
    bxi_cuda_range_begin(launch->name);
    bx_status status = launch->kernel == BXI_KERNEL_CALLBACK
                           ? ((const bxi_callback_attrs *)launch->attrs)->run(launch)
                           : bxi_cuda_dispatch(&launcher, launch);
    bxi_cuda_range_end();
    bx_status published = bxi_stream_publish(stream);
    return bxi_launcher_finish(&launcher, status == BX_OK ? published : status);
}

/* ---- Streams ---- */

static bx_status synchronize(int index) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(index, &stream));
    return bxi_stream_wait(stream);
}

static bx_status get_stream(int index, void **handle) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(index, &stream));
    *handle = bxi_stream_target(stream);
    return BX_OK;
}

static bx_status set_stream(int index, void *handle) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(index, &stream));
    if (stream->graph)
        return bxi_fail(BX_ERROR_TRANSFORM, "cannot change streams while capturing a CUDA graph");
    return bxi_stream_set_handle(stream, handle);
}

static bx_status acquire(bxi_storage *storage, bool writing) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(storage->device.index, &stream));
    BXI_TRY(bxi_cuda_order(stream, storage, writing));
    return bxi_stream_publish(stream);
}

const bxi_backend bxi_cuda_backend = {
    .name = "cuda",
    .most_devices = BXI_MOST_DEVICES,
    .dlpack_type = BX_DLPACK_CUDA,
    /* A GPU moves megabytes in the time of a launch, and computes almost for free. */
    .traits = {.launch_cost = 4e6,
               .instruction_cost = 0.05,
               .has_costly_launches = true,
               .byte_channels = 16,
               .filters_any_views = true,
               .close_row = 1 << 18,
               .close_column = 256,
               .joins_layers = true,
               .stores_prologues = true,
               .attention_scores = 1 << 26},
    .count = bxi_gpu_count,
    .open = bxi_gpu_open,
    .describe = describe,
    .allocate = bxi_cuda_allocate,
    .adopt = bxi_cuda_adopt,
    .release = bxi_cuda_release,
    .memory_query = bxi_cuda_memory_query,
    .memory_reset_peak = bxi_cuda_memory_reset_peak,
    .memory_set_limit = bxi_cuda_memory_set_limit,
    .memory_trim = bxi_cuda_memory_trim,
    .launch = launch_kernel,
    .spares_sort = bxi_cuda_tallies,
    .supports = bxi_cuda_supports,
    .fuses = bxi_cuda_fuses,
    .synchronize = synchronize,
    .time = bxi_cuda_time,
    .get_stream = get_stream,
    .set_stream = set_stream,
    .acquire = acquire,
    .allocate_pinned = bxi_cuda_allocate_pinned,
    .free_pinned = bxi_cuda_free_pinned,
    .tune = bxi_cuda_tune_launches,
    .prepare = bxi_cuda_prepare,
    .capture_begin = bxi_cuda_capture_begin,
    .capture_end = bxi_cuda_capture_end,
    .replay = bxi_cuda_replay,
    .waits = bxi_cuda_linalg_waits,
    .images = &bxi_cuda_image_backend,
};
