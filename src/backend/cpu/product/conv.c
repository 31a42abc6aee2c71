#include "backend/cpu/product/conv.h"

#include "backend/cpu/product/convolutions.h"
#include "backend/cpu/product/windows.h"
#include "backend/cpu/staging.h"
#include "backend/cpu/vendor/gemm.h"
#include "backend/cpu/vendor/onednn.h"
#include "base/error.h"
#include "core/epilogue.h"

/* The fewest channels with which vectors along them beat the libraries' ways with narrow convolutions. */
enum {
    LEAST_COLUMNS = 8,
    LEAST_GROUP_COLUMNS = 16,
    LEAST_COLUMNS_TO_UNFOLD = 32, /* for a weight gradient that must gather a few channels at a time */
};

/* oneDNN spends milliseconds and megabytes on the code for each new shape. */
#define LEAST_WORK_TO_PLAN 262144.0

/* That cost grows with the length of a row, to a gigabyte for a minute of sound. */
#define LONGEST_ROW_TO_PLAN 4096

static bx_status convolve_dense(const bxi_launch *launch) {
    bool done = false;
    BXI_TRY(bxi_onednn_run(launch, &done));
    if (done) return BX_OK;
    if (!bxi_is_half(launch->out->dtype)) return bxi_conv_by_gemm(launch);
    return bxi_run_staged(launch, (bxi_staging){true, BX_LAYOUT_CHANNELS_LAST, bxi_array_is_dense},
                          convolve_dense);
}

static bool is_plain(const bxi_array *array) {
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->shape.dims[axis] > 1 && array->strides[axis] < 0) return false;
    return bxi_array_is_dense(array);
}

static bx_status convolve_on_libraries(const bxi_launch *launch) {
    if (bxi_conv_multiplications(bxi_conv_arrays_of(launch)) <= BXI_TINY_PRODUCT)
        return bxi_conv_by_gemm(launch);
    return bxi_run_staged(launch, (bxi_staging){false, BX_LAYOUT_CHANNELS_LAST, is_plain}, convolve_dense);
}

static bx_status convolve_directly(const bxi_launch *launch) {
    if (launch->kernel == BXI_KERNEL_CONV) return bxi_direct_forward(launch);
    return launch->kernel == BXI_KERNEL_CONV_DATA_GRAD ? bxi_direct_data_gradient(launch)
                                                       : bxi_direct_weight_gradient(launch);
}

static bx_status convolve_by_winograd(const bxi_launch *launch) {
    return launch->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD ? bxi_winograd_weight_gradient(launch)
                                                         : bxi_winograd_convolve(launch, BXI_LARGE_TILE);
}

static bx_status convolve_by_small_winograd(const bxi_launch *launch) {
    return bxi_winograd_convolve(launch, BXI_SMALL_TILE);
}

bxi_conv_method bxi_conv_method_for(const bxi_launch *launch) {
    bx_dtype dtype = launch->out->dtype;
    const bx_shape *y = &bxi_conv_arrays_of(launch).y->shape;
    bool is_long = y->dims[y->rank - 1] > LONGEST_ROW_TO_PLAN;
    if (dtype == BX_F64 || (dtype == BX_BF16 && !is_long && bxi_onednn_convolves_bf16()))
        return BXI_CONV_LIBRARY;
    const bx_shape *w = &bxi_conv_arrays_of(launch).w->shape;
    int64_t groups = ((const bxi_conv_attrs *)launch->attrs)->groups;
    if (groups >= LEAST_COLUMNS && bxi_depthwise_applies(launch)) return BXI_CONV_DEPTHWISE;
    int tile = bx_get_winograd() && bxi_winograd_applies(launch) ? bxi_winograd_tile_for(launch) : 0;
    if (tile) return tile == BXI_LARGE_TILE ? BXI_CONV_WINOGRAD : BXI_CONV_SMALL_WINOGRAD;
    int64_t columns = launch->kernel == BXI_KERNEL_CONV_DATA_GRAD ? w->dims[1] : w->dims[0] / groups;
    int64_t least = groups > 1 ? LEAST_GROUP_COLUMNS : LEAST_COLUMNS;
    if (launch->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD && w->dims[1] < LEAST_COLUMNS)
        least = LEAST_COLUMNS_TO_UNFOLD;
    bool is_small = bxi_conv_multiplications(bxi_conv_arrays_of(launch)) < LEAST_WORK_TO_PLAN;
    return columns >= least || is_small || is_long ? BXI_CONV_DIRECT : BXI_CONV_LIBRARY;
}

bx_status bxi_convolve_by(const bxi_launch *launch, bxi_conv_method method) {
    static bxi_cpu_kernel *const kernels[] = {[BXI_CONV_DIRECT] = convolve_directly,
                                              [BXI_CONV_WINOGRAD] = convolve_by_winograd,
                                              [BXI_CONV_SMALL_WINOGRAD] = convolve_by_small_winograd,
                                              [BXI_CONV_DEPTHWISE] = bxi_depthwise_convolve};
    if (method == BXI_CONV_LIBRARY) return bxi_run_then_epilogue(launch, convolve_on_libraries);

    bxi_staging staging = {.widen = true, .layout = BX_LAYOUT_CHANNELS_LAST};
    if (launch->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD)
        staging.untouched |= 1U << 1;
    else
        staging.either_layout_out = true;
    if (method == BXI_CONV_DIRECT && launch->kernel != BXI_KERNEL_CONV_DATA_GRAD &&
        bxi_windows_should_merge_rows(launch))
        staging.untouched |= 1U << 0;
    BXI_TRY(bxi_run_staged(launch, staging, kernels[method]));

    bxi_epilogue_loop rest;
    bxi_activation activation = bxi_epilogue_of(launch).activation;
    if (activation != BXI_ACTIVATION_GELU_TANH ||
        !bxi_epilogue_loop_init(&rest, launch, (bxi_epilogue_parts){.activation = activation}))
        return BX_OK;
    return bxi_cpu_loop(&rest.launch);
}

/* Whether one window covers one image, as in squeeze-and-excitation or a dense layer written as a
 * convolution. */
static bool is_one_window(const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    const bxi_array *x = &launch->in[0], *w = &launch->in[1];
    if (launch->kernel != BXI_KERNEL_CONV || attrs->groups > 1 ||
        bxi_array_numel(launch->out) != w->shape.dims[0])
        return false;
    bool has_one_tap = true;
    for (int axis = 2; axis < x->shape.rank; axis++) {
        int64_t taps = w->shape.dims[axis];
        if (attrs->window.pad_lo[axis - 2] || x->shape.dims[axis] != taps ||
            (taps > 1 && attrs->window.dilation[axis - 2] > 1))
            return false;
        has_one_tap &= taps == 1;
    }
    return has_one_tap || (w->dtype == BX_F32 && bxi_array_has_layout(w, bxi_array_nearest_layout(w)));
}

/* A matrix times a vector only has to read the weights, and is fastest unpacked. */
static bx_status multiply_one_window(const bxi_launch *launch) {
    bxi_array in[4], out = *launch->out;
    memcpy(in, launch->in, (size_t)launch->in_count * sizeof *in);
    int64_t terms = bxi_array_numel(launch->in);
    BXI_TRY(bxi_array_conform(&in[0], launch->in, out.dtype, bxi_array_nearest_layout(&in[1])));
    for (int i = 0; i < 2 && terms > in[i].shape.dims[1]; i++) {
        in[i].shape.dims[1] = terms;
        in[i].strides[1] = 1;
    }
    for (int i = 0; i < launch->in_count; i++)
        if (in[i].shape.rank > 2) in[i].shape.rank = 2;
    out.shape.rank = 2;
    bxi_array_permute(&in[1], (const int[]){1, 0});
    const bxi_epilogue *epilogue = &((const bxi_conv_attrs *)launch->attrs)->epilogue;
    bx_status status = bxi_cpu_matmul(&(bxi_launch){BXI_KERNEL_MATMUL, launch->device, epilogue,
                                                    sizeof *epilogue, NULL, in, &out, launch->in_count, 1});
    bxi_array_release(&in[0]);
    return status;
}

bx_status bxi_cpu_conv(const bxi_launch *launch) {
    if (is_one_window(launch)) return multiply_one_window(launch);
    return bxi_convolve_by(launch, bxi_conv_method_for(launch));
}
