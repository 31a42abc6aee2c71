#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/product/convolutions.h"
#include "backend/cpu/product/derived.h"
#include "backend/cpu/product/windows.h"
#include "backend/cpu/vendor/gemm.h"
#include "base/error.h"

typedef struct depthwise_job {
    bxi_window_axis height;
    int64_t rows;
    bxi_depthwise_row first; /* with the arrays' own starts */
    void (*run)(const bxi_depthwise_row *row);
    int64_t thread_stride; /* between threads' own copies of the weights */
} depthwise_job;

bool bxi_depthwise_applies(const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    const bx_shape *w = &bxi_conv_arrays_of(launch).w->shape;
    return w->rank <= 4 && w->dims[0] == attrs->groups && w->dims[1] == 1 &&
           (launch->kernel != BXI_KERNEL_CONV_DATA_GRAD || bxi_has_unit_strides(launch));
}

static depthwise_job describe(bxi_windows windows, const bxi_array *out) {
    bxi_window_axis height = windows.axes[1], width = windows.axes[2];
    int64_t channels = windows.pixel_stride, lanes = bxi_cpu_packed_primitives()->lanes;
    bxi_depthwise_row first = {.in = windows.data,
                               .out = bxi_array_data(out),
                               .channels = channels,
                               .padded_channels = bxi_divide_up(channels, lanes) * lanes,
                               .in_width = width.inputs,
                               .out_width = width.outputs,
                               .row_step = height.dilation * width.inputs * channels,
                               .window = width.size,
                               .stride = width.stride,
                               .dilation = width.dilation,
                               .pad = width.pad};
    return (depthwise_job){height, windows.images * height.outputs, first};
}

static void run_rows(const void *context, int thread, int64_t begin, int64_t end) {
    const depthwise_job *job = context;
    const bxi_window_axis *axis = &job->height;
    for (int64_t number = begin; number < end; number++) {
        bxi_depthwise_row row = job->first;
        int64_t top = number % axis->outputs * axis->stride - axis->pad;
        int64_t skipped = bxi_taps_before(0, top, axis->dilation, axis->size);
        row.height = bxi_taps_before(axis->inputs, top, axis->dilation, axis->size) - skipped;
        if (row.height)
            row.in += (number / axis->outputs * axis->inputs + top + skipped * axis->dilation) *
                      row.in_width * row.channels;
        row.weights += thread * job->thread_stride + skipped * row.window * row.padded_channels;
        row.out += number * row.out_width * row.channels;
        job->run(&row);
    }
}

static int threads_for(const depthwise_job *job, const bxi_launch *launch) {
    return bxi_threads_for(job->rows, bxi_conv_multiplications(bxi_conv_arrays_of(launch)));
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
    BXI_TRY(bxi_array_conform(&plain, w, BX_F32, BX_LAYOUT_ROW_MAJOR));
    bxi_tile target =
        flipped ? (bxi_tile){data + (taps - 1) * padded, -padded, 1} : (bxi_tile){data, padded, 1};
    bxi_cpu_primitives()->moves[sizeof(float)]((bxi_tile[]){target, {bxi_array_data(&plain), 1, taps}}, taps,
                                               channels);
    bxi_array_release(&plain);
    bxi_derived_offer(w, &key, *packed);
    return BX_OK;
}

static bx_status convolve(const bxi_launch *launch) {
    bool backward = launch->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    depthwise_job job =
        describe(backward ? bxi_flipped_windows_of(launch) : bxi_windows_of(launch), launch->out);
    job.run = bxi_cpu_packed_primitives()->depthwise;
    job.first.finish = bxi_finish_of(launch);
    bxi_derived *weights;
    bx_status status = pack_by_channel(&launch->in[1], job.first.padded_channels, backward, &weights);
    if (status == BX_OK) {
        job.first.weights = weights->data;
        bxi_parallel(threads_for(&job, launch), job.rows, run_rows, &job);
    }
    bxi_release(weights);
    return status;
}

/* Each thread sums over its own rows, and the threads' sums are added in order. */
static bx_status correlate(const bxi_launch *launch) {
    depthwise_job job = describe(bxi_windows_of(launch), &launch->in[1]);
    int64_t channels = job.first.channels, padded = job.first.padded_channels,
            taps = bxi_array_numel(launch->out) / channels;
    int threads = threads_for(&job, launch);
    job.run = bxi_cpu_packed_primitives()->depthwise_weight_gradient;
    job.thread_stride = taps * padded;
    size_t bytes = (size_t)(threads * job.thread_stride) * sizeof(float);
    float *sums = job.first.weights = bxi_cpu_allocate(bytes);
    if (!sums) return BX_ERROR_MEMORY;
    memset(sums, 0, bytes);
    bxi_parallel(threads, job.rows, run_rows, &job);
    for (int thread = 1; thread < threads; thread++)
        for (int64_t i = 0; i < job.thread_stride; i++) sums[i] += sums[thread * job.thread_stride + i];
    /* With one channel a filter, both layouts are the same. */
    bxi_cpu_primitives()->moves[sizeof(float)](
        (bxi_tile[]){{bxi_array_data(launch->out), 1, taps}, {sums, padded, 1}}, taps, channels);
    bxi_cpu_free(sums);
    return BX_OK;
}

bx_status bxi_depthwise_convolve(const bxi_launch *launch) {
    return launch->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD ? correlate(launch) : convolve(launch);
}
