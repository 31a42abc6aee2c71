#include "backend/cuda/dispatch.h"

#include "backend/cuda/kernels.h"
#include "backend/cuda/linalg/linalg.h"
#include "backend/cuda/product/product.h"

static bxi_cuda_kernel_function *const kernels[BXI_KERNEL_COUNT] = {
    [BXI_KERNEL_LOOP] = bxi_cuda_loop,
    [BXI_KERNEL_LOOP_BATCH] = bxi_cuda_loop_batch,
    [BXI_KERNEL_MATMUL] = bxi_cuda_product,
    [BXI_KERNEL_CONV] = bxi_cuda_product,
    [BXI_KERNEL_CONV_DATA_GRAD] = bxi_cuda_product,
    [BXI_KERNEL_CONV_WEIGHT_GRAD] = bxi_cuda_product,
    [BXI_KERNEL_ATTENTION] = bxi_cuda_product,
    [BXI_KERNEL_ATTENTION_GRAD] = bxi_cuda_product,
    [BXI_KERNEL_MAX_POOL] = bxi_cuda_pool,
    [BXI_KERNEL_MAX_POOL_INDEX] = bxi_cuda_pool,
    [BXI_KERNEL_MAX_POOL_GRAD] = bxi_cuda_pool,
    [BXI_KERNEL_MAX_POOL_BACK] = bxi_cuda_max_pool_back,
    [BXI_KERNEL_MEAN_POOL] = bxi_cuda_pool,
    [BXI_KERNEL_MEAN_POOL_GRAD] = bxi_cuda_pool,
    [BXI_KERNEL_RESIZE] = bxi_cuda_resize,
    [BXI_KERNEL_RESIZE_GRAD] = bxi_cuda_resize,
    [BXI_KERNEL_GATHER] = bxi_cuda_gather,
    [BXI_KERNEL_SCATTER] = bxi_cuda_scatter,
    [BXI_KERNEL_PUT] = bxi_cuda_put,
    [BXI_KERNEL_CUMSUM] = bxi_cuda_cumsum,
    [BXI_KERNEL_SEARCH] = bxi_cuda_search,
    [BXI_KERNEL_ARGSORT] = bxi_cuda_argsort,
    [BXI_KERNEL_TOP_K] = bxi_cuda_top_k,
    [BXI_KERNEL_SORT] = bxi_cuda_sort_elements,
    [BXI_KERNEL_SORT_INDICES] = bxi_cuda_sort_indices,
    [BXI_KERNEL_SAMPLE] = bxi_cuda_grid_sample,
    [BXI_KERNEL_SAMPLE_GRAD] = bxi_cuda_grid_sample_grad,
    [BXI_KERNEL_SAMPLE_SLOPES] = bxi_cuda_grid_sample_slopes,
    [BXI_KERNEL_CTC_ARRIVALS] = bxi_cuda_ctc_arrivals,
    [BXI_KERNEL_CHOLESKY] = bxi_cuda_linalg,
    [BXI_KERNEL_TRIANGULAR_SOLVE] = bxi_cuda_linalg,
    [BXI_KERNEL_LU] = bxi_cuda_linalg,
    [BXI_KERNEL_LU_SOLVE] = bxi_cuda_linalg,
    [BXI_KERNEL_QR] = bxi_cuda_linalg,
    [BXI_KERNEL_SVD] = bxi_cuda_linalg,
    [BXI_KERNEL_EIGH] = bxi_cuda_linalg,
    [BXI_KERNEL_FFT] = bxi_cuda_fft,
    [BXI_KERNEL_DECODE] = bxi_cuda_decode,
    [BXI_KERNEL_RECURRENCE] = bxi_cuda_recurrence,
    [BXI_KERNEL_RECURRENCE_GRAD] = bxi_cuda_recurrence,
};

bx_status bxi_cuda_dispatch(bxi_launcher *launcher, const bxi_launch *launch) {
    if (kernels[launch->kernel]) return kernels[launch->kernel](launcher, launch);
    return bxi_fail(BX_ERROR_UNSUPPORTED, "the GPU has no kernel number %d", (int)launch->kernel);
}

bool bxi_cuda_supports(const bxi_launch *launch) {
    if (launch->kernel == BXI_KERNEL_MAX_POOL_BACK) return bxi_cuda_marks_windows(launch->attrs, launch->out);
    if (!bxi_kernel_is_product(launch->kernel)) return kernels[launch->kernel] != NULL;
    return bxi_cuda_has_method(bxi_gpu_at(launch->device.index), launch);
}

/* A dry run learns which kernels the launches need, so that they can be compiled side by side. */
static bx_status build_kernels(const bxi_gpu *gpu, bxi_stream *stream, const bxi_launch *launches,
                               size_t count) {
    bxi_kernel_specs specs = {0};
    bx_status status = BX_OK;
    for (size_t i = 0; i < count && status == BX_OK; i++) {
        if (!kernels[launches[i].kernel]) continue;
        bxi_launcher launcher = {.gpu = gpu, .stream = stream, .dry_run = &specs};
        status = bxi_launcher_finish(&launcher, bxi_cuda_dispatch(&launcher, &launches[i]));
    }
    if (status == BX_OK) status = bxi_cuda_build_noted(gpu, &specs, stream != NULL);
    bxi_kernel_specs_clear(&specs);
    return status;
}

bx_status bxi_cuda_tune_launches(const bxi_launch *launches, size_t count) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && bxi_kernel_is_product(launches[end].kernel)) end++;
        if (end > start) BXI_TRY(bxi_cuda_tune(launches + start, end - start));
        if (end == count) break;
        bxi_kernel_specs unused = {0};
        bxi_launcher launcher = {.gpu = bxi_gpu_at(launches->device.index), .dry_run = &unused};
        bx_status status =
            bxi_launcher_finish(&launcher, bxi_cuda_tune_recurrence(&launcher, &launches[end]));
        bxi_kernel_specs_clear(&unused);
        BXI_TRY(status);
    }
    return BX_OK;
}

bx_status bxi_cuda_prepare(const bxi_launch *launches, size_t count) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(launches->device.index, &stream));
    BXI_TRY(build_kernels(stream->gpu, stream, launches, count));
    return bxi_stream_publish(stream);
}

bx_status bxi_cuda_precompile(const bxi_gpu *gpu, const bxi_launch *launches, size_t count) {
    const char *problem = bxi_nvrtc_load();
    if (problem) return bxi_fail(BX_ERROR_UNSUPPORTED, "%s", problem);
    return build_kernels(gpu, NULL, launches, count);
}
