#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"

#include "backend/cuda/recurrent/ctc_shared.h"

/* For [N, frames, states], or for [N, states]. */
static bxi_cuda_ctc_array describe(const bxi_array *array) {
    return (bxi_cuda_ctc_array){.data = bxi_array_data(array),
                                .sample = array->strides[0],
                                .frame = array->strides[1],
                                .state = array->strides[array->shape.rank - 1]};
}

bx_status bxi_cuda_ctc_arrivals(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_array *emissions = launch->in;
    int64_t samples = emissions->shape.dims[0], states = emissions->shape.dims[2];
    bxi_cuda_ctc_arguments arguments = {.emissions = describe(emissions),
                                        .skips = describe(&launch->in[1]),
                                        .starts = describe(&launch->in[2]),
                                        .arrivals = describe(launch->out),
                                        .frames = emissions->shape.dims[1],
                                        .states = states};
    bxi_cuda_template kernel = {.name = "ctc_arrivals",
                                .sources = {bxi_cuda_ctc_shared_text, bxi_cuda_ctc_text},
                                .dtype = emissions->dtype};
    int64_t bytes = bxi_cuda_power_above(2 * states * (int64_t)bx_dtype_size(emissions->dtype));
    if (bytes <= launcher->gpu->most_shared_bytes)
        kernel.spec.shared_bytes = (uint32_t)bytes;
    else
        BXI_TRY(bxi_cuda_scratch(launcher, (size_t)(samples * bytes), &arguments.paths));
    int64_t threads =
        bxi_cuda_min(bxi_cuda_divide_up(states, BXI_CUDA_WARP) * BXI_CUDA_WARP, BXI_CUDA_LARGEST_BLOCK);
    return bxi_cuda_run_template(launcher, &kernel,
                                 (bxi_cuda_grid){.blocks = samples, .x = (int)threads, .y = 1}, &arguments);
}
