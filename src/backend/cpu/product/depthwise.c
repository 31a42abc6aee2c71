/* Convolutions with one filter for each channel, over one or two axes. A vector holds several channels. */
#include "backend/cpu/product/derived.h"
#include "backend/cpu/product/sink.h"
#include "backend/cpu/product/windows.h"
#include "base/error.h"

#include <math.h>

enum {
    LEAST_CHANNELS = 8, /* with fewer, vectors along the rows do better */
    BLOCK_SUMS = 4096,  /* that wait for the epilogue together */
};

#define BF16_COST 0.5 /* memory sets the pace, and there is half as much */

typedef struct depthwise_job {
    bxi_window_axis height;
    int64_t rows;
    bxi_depthwise_row first; /* with the arrays' own starts */
    int64_t block_pixels;
    const bxi_sink *sink;
    int64_t thread_stride; /* between threads' own sums of the weight gradient */
} depthwise_job;

static depthwise_job describe(bxi_windows windows) {
    bxi_window_axis height = windows.axes[1], width = windows.axes[2];
    int64_t channels = windows.pixel_stride, lanes = bxi_cpu_packed_primitives()->lanes;
    bxi_depthwise_row first = {.in = windows.data,
                               .channels = channels,
                               .padded_channels = bxi_divide_up(channels, lanes) * lanes,
                               .in_width = width.inputs,
                               .out_width = width.outputs,
                               .row_step = height.dilation * width.inputs * channels,
                               .window = width.size,
                               .stride = width.stride,
                               .dilation = width.dilation,
                               .pad = width.pad};
    return (depthwise_job){.height = height, .rows = windows.images * height.outputs, .first = first};
}

/* The output row with this number, counted through the batch. It has no `out` yet. */
static bxi_depthwise_row row_at(const depthwise_job *job, int64_t number) {
    const bxi_window_axis *axis = &job->height;
    bxi_depthwise_row row = job->first;
    int64_t top = bxi_window_cell(axis, number % axis->outputs, 0);
    int64_t skipped = bxi_taps_before(0, top, axis->dilation, axis->size);
    row.height = bxi_taps_before(axis->inputs, top, axis->dilation, axis->size) - skipped;
    if (row.height)
        row.in = bxi_advance(row.in,
                             (number / axis->outputs * axis->inputs + top + skipped * axis->dilation) *
                                 row.in_width * row.channels,
                             row.reads_bf16 ? BX_BF16 : BX_F32);
    row.weights += skipped * row.window * row.padded_channels;
    return row;
}

/* ---- The forward pass, and a data gradient with unit strides ---- */

static void convolve_pixels(const depthwise_job *job, int thread, bxi_range pixels) {
    bxi_block block = {.rows = pixels, .columns = {0, job->first.channels}};
    bxi_tile sums = bxi_sink_place(job->sink, thread, block, 0);
    for (int64_t next = pixels.begin, width = job->first.out_width; next < pixels.end;) {
        bxi_depthwise_row row = row_at(job, next / width);
        row.out = (float *)sums.data + (next - pixels.begin) * row.channels;
        row.out_width = bxi_smaller(width - next % width, pixels.end - next);
        row.pad -= next % width * row.stride;
        bxi_cpu_packed_primitives()->depthwise(&row);
        next += row.out_width;
    }
    bxi_sink_finish(job->sink, thread, block, sums);
}

/* A block is part of a long row, or several short ones. */
static void convolve_rows(const void *context, int thread, int64_t begin, int64_t end) {
    const depthwise_job *job = context;
    int64_t width = job->first.out_width, rows = bxi_larger(job->block_pixels / width, 1);
    for (int64_t top = begin; top < end; top += rows) {
        int64_t stop = bxi_smaller(top + rows, end) * width;
        for (int64_t first = top * width; first < stop; first += job->block_pixels)
            convolve_pixels(job, thread, bxi_range_from(first, job->block_pixels, stop));
    }
}

/* [tap, padded channels], with the taps in reverse if `flipped`. Release `packed` even after a failure. */
static bx_status pack_by_channel(const bxi_array *w, int64_t padded, bool flipped, bxi_derived **packed) {
    bxi_derived_key key = bxi_derived_key_of(
        w, (bxi_weight_form){.order = BXI_WEIGHTS_BY_CHANNEL, .width = padded, .is_backward = flipped});
    *packed = bxi_derived_find(w, &key);
    if (*packed) return BX_OK;
    int64_t channels = w->shape.dims[0], taps = bxi_array_numel(w) / channels;
    size_t bytes = (size_t)(taps * padded) * sizeof(float);
    *packed = bxi_derived_create(bytes);
    if (!*packed) return BX_ERROR_MEMORY;
    float *data = memset((*packed)->data, 0, bytes);
    bxi_array plain;
    BXI_TRY(bxi_cpu_conform(&plain, w, BX_F32, BX_LAYOUT_ROW_MAJOR));
    bxi_tile target = {
        .data = flipped ? data + (taps - 1) * padded : data, .row = flipped ? -padded : padded, .column = 1};
    bxi_move_tile(target, (bxi_tile){.data = bxi_array_data(&plain), .row = 1, .column = taps}, taps,
                  channels, BX_F32);
    bxi_array_release(&plain);
    bxi_derived_offer(w, &key, *packed);
    return BX_OK;
}

static bx_status convolve(const bxi_cpu_problem *problem) {
    const bxi_product *conv = &problem->product;
    bool is_backward = conv->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    depthwise_job job = describe(is_backward ? bxi_flipped_windows_of(conv) : bxi_windows_of(conv));
    int64_t channels = job.first.channels;
    int threads = bxi_threads_for(job.rows, bxi_product_multiplications(conv));
    job.block_pixels = bxi_divide_up(BLOCK_SUMS, channels * BXI_CHAIN_ROWS) * BXI_CHAIN_ROWS;
    job.first.reads_bf16 = conv->arrays[BXI_ROLE_LEFT].dtype == BX_BF16;
    bxi_sink_needs needs = {.most_rows = job.block_pixels, .most_columns = channels, .applies_finish = true};
    bxi_workspace workspace = {0};
    bxi_sink sink;
    bxi_sink_init(&sink, problem, needs, &workspace);
    job.sink = &sink;
    job.first.finish = sink.finish;

    bxi_derived *weights;
    bx_status status = pack_by_channel(bxi_conv_w(conv), job.first.padded_channels, is_backward, &weights);
    if (status == BX_OK && sink.has_loop) status = bxi_workspace_allocate(&workspace, 0, threads);
    if (status == BX_OK) {
        job.first.weights = weights->data;
        bxi_parallel(threads, job.rows, convolve_rows, &job);
    }
    bxi_workspace_free(&workspace);
    bxi_release(weights);
    return status;
}

/* ---- The weight gradient ---- */

static void correlate_rows(const void *context, int thread, int64_t begin, int64_t end) {
    const depthwise_job *job = context;
    for (int64_t number = begin; number < end; number++) {
        bxi_depthwise_row row = row_at(job, number);
        row.weights += thread * job->thread_stride;
        row.out += number * row.out_width * row.channels;
        bxi_cpu_packed_primitives()->depthwise_weight_gradient(&row);
    }
}

/* Each thread sums over its own rows, and the threads' sums are added in order into the first's. */
static void add_up_rows(const depthwise_job *job, int threads) {
    float *sums = memset(job->first.weights, 0, (size_t)(threads * job->thread_stride) * sizeof(float));
    bxi_parallel(threads, job->rows, correlate_rows, job);
    for (int thread = 1; thread < threads; thread++)
        for (int64_t i = 0; i < job->thread_stride; i++) sums[i] += sums[thread * job->thread_stride + i];
}

static bx_status correlate(const bxi_product *conv) {
    depthwise_job job = describe(bxi_windows_of(conv));
    const bxi_array *dw = bxi_conv_w(conv);
    int64_t channels = job.first.channels, padded = job.first.padded_channels,
            taps = bxi_array_numel(dw) / channels;
    int threads = bxi_threads_for(job.rows, bxi_product_multiplications(conv));
    job.thread_stride = taps * padded;
    job.first.out = bxi_array_data(bxi_conv_y(conv));
    float *sums = job.first.weights = bxi_cpu_allocate((size_t)(threads * job.thread_stride) * sizeof(float));
    if (!sums) return BX_ERROR_MEMORY;
    add_up_rows(&job, threads);
    job.first.stops_at_end = !isfinite(bxi_cpu_primitives()->largest_magnitude(sums, job.thread_stride));
    if (job.first.stops_at_end) add_up_rows(&job, threads);
    /* With one channel a filter, both layouts are the same. */
    bxi_move_tile((bxi_tile){.data = bxi_array_data(dw), .row = 1, .column = taps},
                  (bxi_tile){.data = sums, .row = padded, .column = 1}, taps, channels, BX_F32);
    bxi_cpu_free(sums);
    return BX_OK;
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)candidate, (void)outcome;
    return problem->product.kernel == BXI_KERNEL_CONV_WEIGHT_GRAD ? correlate(&problem->product)
                                                                  : convolve(problem);
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    static const bxi_form as_stored = {.layout = BX_LAYOUT_CHANNELS_LAST};
    const bxi_array *w = bxi_conv_w(conv);
    int64_t groups = conv->conv.groups;
    if (bxi_compute_dtype(w->dtype) != BX_F32 || w->shape.rank > 4 || w->shape.dims[0] != groups ||
        w->shape.dims[1] != 1 || (conv->kernel == BXI_KERNEL_CONV_DATA_GRAD && !bxi_has_unit_strides(conv)))
        return 0;
    *candidates = (bxi_cpu_candidate){
        .name = "depthwise",
        .cost = bxi_product_multiplications(conv) * fmax(1, LEAST_CHANNELS / (double)groups),
        .forms = {[BXI_ROLE_LEFT] = &bxi_channels_last_form, [BXI_ROLE_BIAS] = &bxi_row_major_form},
        .skips_padding = true};
    if (conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD)
        candidates->forms[BXI_ROLE_RIGHT] = candidates->forms[BXI_ROLE_RESULT] = &bxi_channels_last_form;
    else
        candidates->share = bxi_sink_share(conv);
    if (conv->kernel == BXI_KERNEL_CONV && w->dtype == BX_BF16) {
        candidates->forms[BXI_ROLE_LEFT] = &as_stored;
        candidates->cost *= BF16_COST;
    }
    return 1;
}

const bxi_cpu_method bxi_cpu_depthwise = {.name = "depthwise", .offer = offer, .run = run};
