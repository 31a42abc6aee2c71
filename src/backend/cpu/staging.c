#include "backend/cpu/staging.h"

enum {
    MOST_INPUTS = 4
};

bool bxi_any_strides(const bxi_array *array) {
    (void)array;
    return true;
}

static bx_dtype staged_dtype(const bxi_array *array, bxi_staging staging) {
    return staging.widen ? bxi_compute_dtype(array->dtype) : array->dtype;
}

static bool is_ready(const bxi_array *array, bxi_staging staging) {
    if (array->dtype != staged_dtype(array, staging)) return false;
    return staging.takes ? staging.takes(array) : bxi_array_has_layout(array, staging.layout);
}

static bx_status run_into_copy(bxi_launch launch, bxi_staging staging, bxi_cpu_kernel *kernel) {
    const bxi_array *target = launch.out;
    bxi_array result = bxi_array_dense(staged_dtype(target, staging), BX_CPU, &target->shape, staging.layout);
    launch.out = &result;
    bx_status status = bxi_array_allocate(&result);
    if (status == BX_OK) status = kernel(&launch);
    if (status == BX_OK) status = bxi_array_copy(target, &result);
    bxi_array_release(&result);
    return status;
}

bx_status bxi_run_staged(const bxi_launch *launch, bxi_staging staging, bxi_cpu_kernel *kernel) {
    bxi_array in[MOST_INPUTS];
    bool copied[MOST_INPUTS] = {false};
    bx_status status = BX_OK;
    for (int i = 0; i < launch->in_count && status == BX_OK; i++) {
        const bxi_array *given = &launch->in[i];
        in[i] = *given;
        if (((staging.untouched >> i) & 1U) || is_ready(given, staging)) continue;
        status = bxi_array_conform(&in[i], given, staged_dtype(given, staging), staging.layout);
        copied[i] = status == BX_OK;
    }
    bxi_launch staged = *launch;
    staged.in = in;
    if (staging.either_layout_out) staging.layout = bxi_array_nearest_layout(launch->out);
    if (status == BX_OK)
        status = is_ready(launch->out, staging) ? kernel(&staged) : run_into_copy(staged, staging, kernel);
    for (int i = 0; i < MOST_INPUTS; i++)
        if (copied[i]) bxi_array_release(&in[i]);
    return status;
}
