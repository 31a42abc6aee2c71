/*
 * Convolutions of bytes with one filter for each channel, over one or two axes. For each output row, the
 * input rows that it reads are interleaved, four to a plane of words, with the padding filled in.
 */
#include "backend/cpu/product/narrow_weights.h"
#include "backend/cpu/product/sink.h"
#include "backend/cpu/product/windows.h"
#include "base/error.h"

enum {
    LEAST_CHANNELS = 4,
    BLOCK_SUMS = 4096, /* that wait for the epilogue together */
    LEAST_BLOCK_PIXELS = 2 * BXI_NARROW_RUN,
};

typedef struct depthwise_job {
    const bxi_narrow_primitives *primitives;
    bxi_window_axis height, width;
    const uint8_t *images, *padding; /* the latter is as long as the inputs of a block */
    uint8_t flip;
    int64_t pixels, block_pixels; /* of the result */
    bxi_narrow_depthwise first;
    bxi_workspace workspace;
    size_t planes;
    bxi_sink sink;
} depthwise_job;

/* The cells along a row that some neighbouring windows cover. */
static int64_t cells_under(const bxi_window_axis *axis, int64_t windows) {
    return (windows - 1) * axis->stride + (axis->size - 1) * axis->dilation + 1;
}

/* `row` counts output rows through the batch, and `cells` may reach into the padding. */
static void fill_plane(const depthwise_job *job, int64_t row, int64_t plane, bxi_range cells,
                       int32_t *words) {
    const bxi_window_axis *height = &job->height;
    int64_t channels = job->first.channels, begin = bxi_smaller(bxi_larger(cells.begin, 0), cells.end);
    bxi_range inside = {begin, bxi_larger(bxi_smaller(cells.end, job->width.inputs), begin)};
    const uint8_t *rows[BXI_WORD_BYTES], *outside[BXI_WORD_BYTES];
    for (int i = 0; i < BXI_WORD_BYTES; i++) {
        int64_t tap = plane * BXI_WORD_BYTES + i, y = bxi_window_cell(height, row % height->outputs, tap);
        rows[i] = outside[i] = job->padding;
        if (tap < height->size && (uint64_t)y < (uint64_t)height->inputs && inside.begin < inside.end)
            rows[i] = job->images +
                      ((row / height->outputs * height->inputs + y) * job->width.inputs + begin) * channels;
    }
    /* In order, since each part may write beyond its end. */
    const int64_t edges[] = {cells.begin, inside.begin, inside.end, cells.end};
    for (int part = 0; part < 3; part++)
        if (edges[part] < edges[part + 1])
            job->primitives->interleave(words + (edges[part] - cells.begin) * channels,
                                        part == 1 ? rows : outside,
                                        (edges[part + 1] - edges[part]) * channels, job->flip);
}

static void convolve_pixels(const depthwise_job *job, int thread, bxi_range pixels) {
    bxi_block block = {.rows = pixels, .columns = {0, job->first.channels}};
    bxi_tile sums = bxi_sink_place(&job->sink, thread, block, 0);
    int32_t *words = bxi_workspace_at(&job->workspace, thread, job->planes);
    bxi_narrow_depthwise part = job->first;
    part.words = words;
    for (int64_t next = pixels.begin, width = job->width.outputs; next < pixels.end; next += part.pixels) {
        part.pixels = bxi_smaller(width - next % width, pixels.end - next);
        part.sums = (int32_t *)sums.data + (next - pixels.begin) * part.channels;
        int64_t left = bxi_window_cell(&job->width, next % width, 0);
        for (int64_t plane = 0; plane < part.planes; plane++)
            fill_plane(job, next / width, plane,
                       (bxi_range){left, left + cells_under(&job->width, part.pixels)},
                       words + plane * part.plane_step);
        job->primitives->depthwise(&part);
    }
    bxi_sink_finish(&job->sink, thread, block, sums);
}

static void convolve_blocks(const void *context, int thread, int64_t begin, int64_t end) {
    const depthwise_job *job = context;
    for (int64_t block = begin; block < end; block++)
        convolve_pixels(job, thread,
                        bxi_range_from(block * job->block_pixels, job->block_pixels, job->pixels));
}

/* [plane, tap, padded channels], and then each filter's sum. Release `packed` even after a failure. */
static bx_status pack(const depthwise_job *job, const bxi_array *w, bxi_derived **packed) {
    int64_t padded = job->first.padded_channels, taps = job->first.taps, rows = job->first.planes * taps;
    bxi_derived_key key =
        bxi_derived_key_of(w, (bxi_weight_form){.order = BXI_WEIGHTS_BY_CHANNEL, .width = padded});
    if ((*packed = bxi_derived_find(w, &key))) return BX_OK;
    size_t bytes = (size_t)((rows + 1) * padded) * BXI_WORD_BYTES;
    if (!(*packed = bxi_derived_create(bytes))) return BX_ERROR_MEMORY;
    int8_t *target = memset((*packed)->data, 0, bytes);
    int32_t *sums = (int32_t *)(*packed)->data + rows * padded;
    const int8_t *source = bxi_array_data(w);
    int64_t down = w->shape.rank == 4 ? w->strides[2] : 0, across = w->strides[w->shape.rank - 1];
    for (int64_t channel = 0; channel < job->first.channels; channel++)
        for (int64_t y = 0; y < job->height.size; y++)
            for (int64_t x = 0; x < taps; x++) {
                int8_t weight = source[channel * w->strides[0] + y * down + x * across];
                int64_t word = (y / BXI_WORD_BYTES * taps + x) * padded + channel;
                target[word * BXI_WORD_BYTES + y % BXI_WORD_BYTES] = weight;
                sums[channel] += weight;
            }
    bxi_derived_offer(w, &key, *packed);
    return BX_OK;
}

static void describe(depthwise_job *job, const bxi_product *conv) {
    bxi_windows windows = bxi_windows_of(conv);
    int64_t channels = windows.pixel_stride, lanes = job->primitives->lanes;
    job->height = windows.axes[1];
    job->width = windows.axes[2];
    job->images = bxi_array_data(bxi_conv_x(conv));
    job->flip = bxi_conv_x(conv)->dtype == BX_I8 ? BXI_SIGN_BIT : 0;
    job->pixels = bxi_window_count(&windows);
    job->block_pixels = bxi_larger(BLOCK_SUMS / (channels * LEAST_BLOCK_PIXELS), 1) * LEAST_BLOCK_PIXELS;
    int64_t runs = bxi_divide_up(bxi_smaller(job->block_pixels, job->width.outputs), BXI_NARROW_RUN);
    int64_t plane_words = cells_under(&job->width, runs * BXI_NARROW_RUN) * channels + lanes;
    job->first = (bxi_narrow_depthwise){.planes = bxi_divide_up(job->height.size, BXI_WORD_BYTES),
                                        .plane_step = bxi_divide_up(plane_words, lanes) * lanes,
                                        .taps = job->width.size,
                                        .tap_step = job->width.dilation * channels,
                                        .pixel_step = job->width.stride * channels,
                                        .channels = channels,
                                        .padded_channels = bxi_divide_up(channels, lanes) * lanes};
}

/* The part of the workspace that all threads read holds the sums' first values, and then the padding. */
static bx_status convolve(depthwise_job *job, const bxi_cpu_problem *problem) {
    const bxi_product *conv = &problem->product;
    bxi_narrow_depthwise *first = &job->first;
    int64_t blocks = bxi_divide_up(job->pixels, job->block_pixels);
    int threads = bxi_threads_for(blocks, bxi_product_multiplications(conv) / 2);
    job->workspace = (bxi_workspace){0};
    job->planes = bxi_workspace_add(&job->workspace, first->planes * first->plane_step, BXI_WORD_BYTES);
    bxi_sink_init(&job->sink, problem,
                  (bxi_sink_needs){.most_rows = job->block_pixels, .most_columns = first->channels},
                  &job->workspace);
    BXI_TRY(bxi_workspace_allocate(&job->workspace,
                                   first->padded_channels + first->plane_step / BXI_WORD_BYTES, threads));
    int32_t *start = (int32_t *)job->workspace.zeros;
    bxi_narrow_start(start, first->channels, bxi_array_data(&conv->arrays[BXI_ROLE_BIAS]),
                     first->weights + first->planes * first->taps * first->padded_channels,
                     bxi_conv_x(conv)->dtype, job->primitives);
    first->start = start;
    job->padding = memset(start + first->padded_channels, (int)conv->conv.padding, (size_t)first->plane_step);
    bxi_parallel(threads, blocks, convolve_blocks, job);
    bxi_workspace_free(&job->workspace);
    return BX_OK;
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)outcome;
    depthwise_job job;
    job.primitives = bxi_cpu_narrow_primitives(BX_I32)[candidate->variant];
    describe(&job, &problem->product);
    bxi_derived *weights;
    bx_status status = pack(&job, bxi_conv_w(&problem->product), &weights);
    if (status == BX_OK) {
        job.first.weights = weights->data;
        status = convolve(&job, problem);
    }
    bxi_release(weights);
    return status;
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    static const bxi_form pixels = {.layout = BX_LAYOUT_CHANNELS_LAST};
    const bxi_array *w = bxi_conv_w(conv);
    int64_t groups = conv->conv.groups;
    if (conv->kernel != BXI_KERNEL_CONV || w->shape.rank > 4 || w->shape.dims[0] != groups ||
        w->shape.dims[1] != 1 || groups < LEAST_CHANNELS)
        return 0;
    const bxi_narrow_primitives *const *tables = bxi_cpu_narrow_primitives(BX_I32);
    int count = 0;
    for (int i = 0; tables[i]; i++)
        if (tables[i]->depthwise)
            candidates[count++] = (bxi_cpu_candidate){
                .name = "depthwise bytes",
                .variant = i,
                .cost = bxi_product_multiplications(conv) / tables[i]->speed,
                .share = bxi_sink_share(conv),
                .forms = {[BXI_ROLE_LEFT] = &pixels, [BXI_ROLE_BIAS] = &bxi_row_major_form}};
    return count;
}

const bxi_cpu_method bxi_cpu_narrow_depthwise = {.name = "narrow depthwise", .offer = offer, .run = run};
