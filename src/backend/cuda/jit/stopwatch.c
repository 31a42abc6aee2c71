/* Times a launch by the GPU's own clock. */
#include "backend/cuda/kernels.h"

extern const char bxi_cuda_stopwatch_text[];

enum {
    /* Some 60 microseconds and 3 for each array: longer than the host takes to queue most launches. */
    HEAD_START_CYCLES = 100000,
    CYCLES_PER_ARRAY = 5000,
};

bx_status bxi_cuda_time(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch),
                        double *seconds) {
    bxi_lane *lane = NULL;
    BXI_TRY(bxi_lane_enter(launch->device.index, &lane));
    BXI_TRY(bxi_lane_create_timers(lane));
    /* An idle GPU would start the clock at once, and then wait for the host. */
    bxi_cuda_job job = {.gpu = lane->gpu, .lane = lane};
    bxi_cuda_template pause = {.text = bxi_cuda_stopwatch_text, .name = "pause", .dtype = BX_I64};
    long long cycles =
        HEAD_START_CYCLES + (long long)CYCLES_PER_ARRAY * (launch->in_count + launch->out_count);
    BXI_TRY(bxi_cuda_run_template(&job, &pause, (bxi_cuda_grid){1, 1, 1}, &cycles));
    BXI_TRY(BXI_DRIVER(cuEventRecord, lane->timers[0], bxi_lane_stream(lane)));
    BXI_TRY(run(launch));
    BXI_TRY(BXI_DRIVER(cuEventRecord, lane->timers[1], bxi_lane_stream(lane)));
    BXI_TRY(bxi_lane_wait(lane));
    float milliseconds = 0;
    BXI_TRY(BXI_DRIVER(cuEventElapsedTime, &milliseconds, lane->timers[0], lane->timers[1]));
    *seconds = 1e-3 * milliseconds;
    return BX_OK;
}
