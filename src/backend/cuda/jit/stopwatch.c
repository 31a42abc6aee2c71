/* Times a launch by the GPU's own clock. */
#include "backend/cuda/jit/template.h"

static bx_status queue_between_timers(bxi_stream *stream, const bxi_launch *launch,
                                      bx_status (*run)(const bxi_launch *launch)) {
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[0], bxi_stream_target(stream)));
    BXI_TRY(run(launch));
    return BXI_DRIVER(cuEventRecord, stream->timers[1], bxi_stream_target(stream));
}

bx_status bxi_cuda_time(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch),
                        double *seconds) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(launch->device.index, &stream));
    BXI_TRY(bxi_stream_create_timers(stream));
    if (!stream->is_queued)
        BXI_TRY(BXI_DRIVER(cuMemHostAlloc, (void **)&stream->is_queued, sizeof *stream->is_queued,
                           CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    /* An idle GPU would start the clock at once, and then wait for the host before each of the launch's
     * kernels. */
    bxi_launcher launcher = {.gpu = stream->gpu, .stream = stream};
    bxi_cuda_template pause = {.name = "pause", .sources = {bxi_cuda_stopwatch_text}, .dtype = BX_I32};
    *stream->is_queued = false;
    BXI_TRY(bxi_cuda_run_template(&launcher, &pause, (bxi_cuda_grid){.blocks = 1, .x = 1, .y = 1},
                                  &stream->is_queued));
    bx_status status = queue_between_timers(stream, launch, run);
    *stream->is_queued = true;
    BXI_TRY(status);
    BXI_TRY(bxi_stream_wait(stream));
    float milliseconds = 0;
    BXI_TRY(BXI_DRIVER(cuEventElapsedTime, &milliseconds, stream->timers[0], stream->timers[1]));
    *seconds = 1e-3 * milliseconds;
    return BX_OK;
}
