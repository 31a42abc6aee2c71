#include "backend/cpu/gemm.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/staging.h"
#include "base/error.h"

static bx_status convolve_dense(const bxi_launch *launch) {
    bool done = false;
    BXI_TRY(bxi_onednn_run(launch, &done));
    if (done) return BX_OK;
    if (!bxi_is_half(launch->out->dtype)) return bxi_conv_by_gemm(launch);
    return bxi_run_staged(launch, (bxi_staging){true, BX_CHANNELS_LAST, bxi_array_is_dense}, convolve_dense);
}

static bool is_plain(const bxi_array *array) {
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->shape.dims[axis] > 1 && array->strides[axis] < 0) return false;
    return bxi_array_is_dense(array);
}

bx_status bxi_cpu_conv(const bxi_launch *launch) {
    if (bxi_conv_multiplications(bxi_conv_arrays_of(launch)) <= BXI_TINY_PRODUCT)
        return bxi_conv_by_gemm(launch);
    return bxi_run_staged(launch, (bxi_staging){false, BX_CHANNELS_LAST, is_plain}, convolve_dense);
}
