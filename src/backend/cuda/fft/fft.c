/* BXI_KERNEL_FFT, on cuFFT. */
#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/vendor/cufft.h"

#include "backend/cuda/fft/fft_shared.h"

static bx_status run_on_pairs(bxi_launcher *launcher, const char *name, const bxi_fft_attrs *attrs,
                              const bxi_array *target, const bxi_array *source) {
    int64_t last = attrs->lengths[attrs->rank - 1];
    bxi_cuda_fft_arguments arguments = {.source = bxi_array_data(source),
                                        .target = bxi_array_data(target),
                                        .count = bxi_array_numel(target) / 2,
                                        .last_length = last,
                                        .scale = attrs->scale};
    for (int i = 0; i < BXI_MOST_FFT_AXES; i++)
        arguments.axes[i] = bxi_cuda_axis_of(i == 0            ? last / 2 + 1
                                             : i < attrs->rank ? attrs->lengths[attrs->rank - 1 - i]
                                                               : 1);
    bxi_cuda_template kernel = {
        .name = name, .sources = {bxi_cuda_fft_shared_text, bxi_cuda_fft_text}, .dtype = target->dtype};
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.count), &arguments);
}

static bx_status run_plan(bxi_launcher *launcher, const bxi_launch *launch, const bxi_array *source,
                          const bxi_array *target) {
    if (!launcher->stream) return BX_OK;
    /* A dry run makes the plan too, which cannot be done while a graph is being captured. */
    bxi_cufft_plan *plan =
        bxi_cufft_plan_for(launcher->stream, launch->attrs, source->dtype, bxi_fft_batch(launch));
    if (!plan) return bx_last_status();
    void *work = NULL;
    bx_status status =
        launcher->dry_run ? BX_OK : bxi_cuda_scratch(launcher, bxi_cufft_work_bytes(plan), &work);
    if (status == BX_OK && !launcher->dry_run)
        status = bxi_cufft_run(launcher->stream, plan, bxi_array_data(source), bxi_array_data(target), work);
    bxi_release(plan);
    return status;
}

bx_status bxi_cuda_fft(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_fft_attrs *attrs = launch->attrs;
    bxi_array source = *launch->in, target = *launch->out;
    BXI_TRY(bxi_cuda_conform(launcher, &source, BX_LAYOUT_ROW_MAJOR));
    bool is_staged = !bxi_cuda_conforms(&target, BX_LAYOUT_ROW_MAJOR);
    if (is_staged) {
        target = bxi_array_dense(target.dtype, target.device, &target.shape, BX_LAYOUT_ROW_MAJOR);
        BXI_TRY(bxi_cuda_scratch_array(launcher, &target));
    }
    if (attrs->kind == BXI_FFT_TO_REAL) {
        /* cuFFT overwrites these bins. */
        bxi_array bins = bxi_array_dense(source.dtype, source.device, &source.shape, BX_LAYOUT_ROW_MAJOR);
        BXI_TRY(bxi_cuda_scratch_array(launcher, &bins));
        BXI_TRY(run_on_pairs(launcher, "symmetrise_bins", attrs, &bins, &source));
        source = bins;
    }
    BXI_TRY(run_plan(launcher, launch, &source, &target));
    if (attrs->kind != BXI_FFT_TO_REAL && attrs->scale != 1)
        BXI_TRY(run_on_pairs(launcher, "scale_pairs", attrs, &target, &target));
    return is_staged ? bxi_cuda_copy(launcher, launch->out, &target) : BX_OK;
}
