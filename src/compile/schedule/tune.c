/* Has backends time the ways of running each product now, while the plan's own memory is still free. */
#include "compile/schedule/schedule.h"
#include "core/backend.h"
#include "core/product.h"

static bool multiplies(bxi_kernel kernel) {
    return bxi_kernel_is_product(kernel) || kernel == BXI_KERNEL_RECURRENCE ||
           kernel == BXI_KERNEL_RECURRENCE_GRAD;
}

static const bxi_launch *tunable_launch(const bxi_step *step) {
    bool is_tunable = step && !step->is_folded && multiplies(step->launch.kernel) &&
                      bxi_backend_of(step->launch.device)->tune;
    return is_tunable ? &step->launch : NULL;
}

bx_status bxi_tune_products(bxi_schedule *schedule) {
    size_t count = 0;
    for (size_t i = 0; i < schedule->step_count; i++) count += tunable_launch(schedule->steps[i]) != NULL;
    if (count == 0) return BX_OK;
    bxi_launch *launches = bxi_scope_alloc(count, sizeof *launches);
    if (!launches) return BX_ERROR_MEMORY;
    count = 0;
    for (size_t i = 0; i < schedule->step_count; i++)
        if (tunable_launch(schedule->steps[i])) launches[count++] = schedule->steps[i]->launch;
    for (size_t start = 0, end = 0; start < count; start = end) {
        bx_device device = launches[start].device;
        while (end < count && bx_device_equal(launches[end].device, device)) end++;
        BXI_TRY(bxi_backend_of(device)->tune(launches + start, end - start));
    }
    return BX_OK;
}
