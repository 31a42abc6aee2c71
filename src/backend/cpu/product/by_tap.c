/*
 * The plain convolution: for each tap, a matrix product over the pixels of a row whose tap lies in the image.
 * It multiplies nothing by padding, so it serves where other methods meet an infinity or NaN.
 */
#include "backend/cpu/parallel.h"
#include "backend/cpu/product/bias.h"
#include "backend/cpu/product/method.h"
#include "backend/cpu/product/windows.h"
#include "base/error.h"

#define SLOWDOWN 8.0

typedef struct tap_job {
    bxi_kernel kernel;
    bx_dtype dtype;
    bxi_windows windows;               /* for their geometry alone */
    int64_t groups, channels, filters; /* the last two of one group */
    int64_t taps, image_rows;          /* rows of y in one image */
    void *x, *w, *y;
} tap_job;

/* Adds what one tap contributes along one row of y, counted through the batch, for one group. */
static void add_run(const tap_job *job, int64_t group, int64_t row, int64_t tap) {
    const bxi_window_axis *depth = &job->windows.axes[0], *height = &job->windows.axes[1];
    const bxi_window_axis *width = &job->windows.axes[2];
    int64_t slice = row / height->outputs, image = slice / depth->outputs;
    int64_t z = bxi_window_cell(depth, slice % depth->outputs, tap / width->size / height->size);
    int64_t y = bxi_window_cell(height, row % height->outputs, tap / width->size % height->size);
    int64_t start = bxi_window_cell(width, 0, tap % width->size);
    int64_t first = bxi_taps_before(0, start, width->stride, width->outputs);
    int64_t count = bxi_taps_before(width->inputs, start, width->stride, width->outputs) - first;
    if (z < 0 || z >= depth->inputs || y < 0 || y >= height->inputs || count <= 0) return;

    int64_t x_pixel =
        ((image * depth->inputs + z) * height->inputs + y) * width->inputs + start + first * width->stride;
    int64_t y_pixel = row * width->outputs + first;
    bxi_tile inputs = {.data =
                           bxi_advance(job->x, (x_pixel * job->groups + group) * job->channels, job->dtype),
                       .row = width->stride * job->groups * job->channels,
                       .column = 1};
    bxi_tile outputs = {.data =
                            bxi_advance(job->y, (y_pixel * job->groups + group) * job->filters, job->dtype),
                        .row = job->groups * job->filters,
                        .column = 1};
    bxi_tile weights = {
        .data = bxi_advance(job->w, (group * job->filters * job->taps + tap) * job->channels, job->dtype),
        .row = job->taps * job->channels,
        .column = 1};
    bxi_gemm_problem product = {.m = count,
                                .n = job->filters,
                                .k = job->channels,
                                .a = inputs,
                                .b = bxi_tile_transposed(weights),
                                .c = outputs};
    if (job->kernel == BXI_KERNEL_CONV_DATA_GRAD)
        product = (bxi_gemm_problem){
            .m = count, .n = job->channels, .k = job->filters, .a = outputs, .b = weights, .c = inputs};
    if (job->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD)
        product = (bxi_gemm_problem){.m = job->filters,
                                     .n = job->channels,
                                     .k = count,
                                     .a = bxi_tile_transposed(outputs),
                                     .b = inputs,
                                     .c = weights};
    product.accumulate = true;
    bxi_gemm(job->dtype, &product);
}

/* A task is one group of one image. */
static void add_to_images(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const tap_job *job = context;
    for (int64_t task = begin; task < end; task++)
        for (int64_t tap = 0; tap < job->taps; tap++)
            for (int64_t row = 0; row < job->image_rows; row++)
                add_run(job, task % job->groups, task / job->groups * job->image_rows + row, tap);
}

/* A task is one group of one tap. */
static void add_to_weights(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const tap_job *job = context;
    for (int64_t task = begin; task < end; task++)
        for (int64_t row = 0; row < job->windows.images * job->image_rows; row++)
            add_run(job, task % job->groups, row, task / job->groups);
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)candidate, (void)outcome;
    const bxi_product *conv = &problem->product;
    const bxi_array *w = bxi_conv_w(conv);
    bxi_windows windows = bxi_windows_of(conv);
    tap_job job = {.kernel = conv->kernel,
                   .dtype = w->dtype,
                   .windows = windows,
                   .groups = conv->conv.groups,
                   .channels = w->shape.dims[1],
                   .filters = w->shape.dims[0] / conv->conv.groups,
                   .taps = bxi_window_taps(&windows),
                   .image_rows = windows.axes[0].outputs * windows.axes[1].outputs,
                   .x = bxi_array_data(bxi_conv_x(conv)),
                   .w = bxi_array_data(w),
                   .y = bxi_array_data(bxi_conv_y(conv))};
    BXI_TRY(bxi_start_sums(conv));
    bool writes_weights = conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD;
    int64_t tasks = job.groups * (writes_weights ? job.taps : windows.images);
    bxi_parallel(bxi_threads_for(tasks, bxi_product_multiplications(conv)), tasks,
                 writes_weights ? add_to_weights : add_to_images, &job);
    return BX_OK;
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    const bxi_form *form = &bxi_channels_last_form;
    *candidates = (bxi_cpu_candidate){
        .name = "by tap",
        .cost = SLOWDOWN * bxi_product_multiplications(conv),
        .forms = {[BXI_ROLE_LEFT] = form, [BXI_ROLE_RIGHT] = form, [BXI_ROLE_RESULT] = form},
        .skips_padding = true};
    return 1;
}

const bxi_cpu_method bxi_cpu_by_tap = {.name = "by tap", .offer = offer, .run = run};
