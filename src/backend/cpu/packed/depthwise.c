#include "backend/cpu/derived.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/packed/convolutions.h"
#include "backend/cpu/packed/windows.h"
#include "backend/cpu/parallel.h"
#include "base/error.h"

typedef struct depthwise_job {
    bxi_window_axis height;
    bxi_depthwise_row first; /* with the arrays' own starts */
} depthwise_job;

bool bxi_depthwise_applies(const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    const bx_shape *w = &bxi_conv_arrays_of(launch).w->shape;
    if (w->rank > 4 || w->dims[0] != attrs->groups || w->dims[1] != 1) return false;
    bool unit_strides = attrs->window.stride[0] == 1 && attrs->window.stride[w->rank - 3] == 1;
    return launch->kernel == BXI_KERNEL_CONV || (launch->kernel == BXI_KERNEL_CONV_DATA_GRAD && unit_strides);
}

static void convolve_rows(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const depthwise_job *job = context;
    const bxi_window_axis *axis = &job->height;
    void (*convolve)(const bxi_depthwise_row *) = bxi_cpu_packed_primitives()->depthwise;
    for (int64_t number = begin; number < end; number++) {
        bxi_depthwise_row row = job->first;
        int64_t top = number % axis->outputs * axis->stride - axis->pad;
        int64_t skipped = bxi_taps_before(0, top, axis->dilation, axis->size);
        row.height = bxi_taps_before(axis->inputs, top, axis->dilation, axis->size) - skipped;
        if (row.height)
            row.in += (number / axis->outputs * axis->inputs + top + skipped * axis->dilation) *
                      row.in_width * row.channels;
        row.weights += skipped * row.window * row.padded_channels;
        row.out += number * row.out_width * row.channels;
        convolve(&row);
    }
}

/* [tap, padded channels], with the taps in reverse if `flipped`. */
static bx_status pack_by_channel(const bxi_array *w, int64_t padded, bool flipped, bxi_derived **packed) {
    bxi_derived_key key = bxi_derived_key_of(w, BXI_WEIGHTS_BY_CHANNEL, padded, flipped, 0);
    *packed = bxi_derived_find(w, &key);
    if (*packed) return BX_OK;
    int64_t channels = w->shape.dims[0], taps = bxi_array_numel(w) / channels;
    size_t bytes = (size_t)(taps * padded) * sizeof(float);
    *packed = bxi_derived_create(bytes);
    if (!*packed) return BX_ERROR_MEMORY;
    float *data = memset((*packed)->data, 0, bytes);
    bxi_array plain;
    BXI_TRY(bxi_array_conform(&plain, w, BX_F32, BX_ROW_MAJOR));
    bxi_tile target =
        flipped ? (bxi_tile){data + (taps - 1) * padded, -padded, 1} : (bxi_tile){data, padded, 1};
    bxi_cpu_primitives()->moves[sizeof(float)]((bxi_tile[]){target, {bxi_array_data(&plain), 1, taps}}, taps,
                                               channels);
    bxi_array_release(&plain);
    bxi_derived_offer(w, &key, *packed);
    return BX_OK;
}

bx_status bxi_depthwise_convolve(const bxi_launch *launch) {
    bool backward = launch->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    bxi_windows windows = backward ? bxi_flipped_windows_of(launch) : bxi_windows_of(launch);
    bxi_window_axis height = windows.axes[1], width = windows.axes[2];
    int64_t channels = windows.pixel_stride, lanes = bxi_cpu_packed_primitives()->lanes;
    int64_t padded = bxi_divide_up(channels, lanes) * lanes, rows = windows.images * height.outputs;
    bxi_derived *weights;
    bx_status status = pack_by_channel(&launch->in[1], padded, backward, &weights);
    if (status == BX_OK) {
        depthwise_job job = {height,
                             {windows.data, weights->data, bxi_array_data(launch->out), channels, padded,
                              width.inputs, width.outputs, 0, height.dilation * width.inputs * channels,
                              width.size, width.stride, width.dilation, width.pad, bxi_finish_of(launch)}};
        bxi_parallel(bxi_threads_for(rows, bxi_conv_multiplications(bxi_conv_arrays_of(launch))), rows,
                     convolve_rows, &job);
    }
    bxi_release(weights);
    return status;
}
