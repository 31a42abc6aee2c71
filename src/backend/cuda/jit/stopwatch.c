/* Times a launch by the GPU's own clock. */
#include "backend/cuda/jit/template.h"

enum {
    /* Some 60 microseconds and 3 for each array: longer than the host takes to queue most launches. */
    HEAD_START_CYCLES = 100000,
    CYCLES_PER_ARRAY = 5000,
};

bx_status bxi_cuda_time(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch),
                        double *seconds) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(launch->device.index, &stream));
    BXI_TRY(bxi_stream_create_timers(stream));
    /* An idle GPU would start the clock at once, and then wait for the host. */
    bxi_launcher launcher = {.gpu = stream->gpu, .stream = stream};
    bxi_cuda_template pause = {.name = "pause", .sources = {bxi_cuda_stopwatch_text}, .dtype = BX_I64};
    long long cycles =
        HEAD_START_CYCLES + (long long)CYCLES_PER_ARRAY * (launch->in_count + launch->out_count);
    BXI_TRY(bxi_cuda_run_template(&launcher, &pause, (bxi_cuda_grid){.blocks = 1, .x = 1, .y = 1}, &cycles));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[0], bxi_stream_target(stream)));
    BXI_TRY(run(launch));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[1], bxi_stream_target(stream)));
    BXI_TRY(bxi_stream_wait(stream));
    float milliseconds = 0;
    BXI_TRY(BXI_DRIVER(cuEventElapsedTime, &milliseconds, stream->timers[0], stream->timers[1]));
    *seconds = 1e-3 * milliseconds;
    return BX_OK;
}
