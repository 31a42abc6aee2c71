/*
 * The direct method. A convolution is a product of two matrices: a row for each window of x, and a column of
 * weights for each filter. The windows are never copied, but found through tables of pointers. A chunk of
 * them meets one panel of the weights after another.
 *
 * A data gradient with unit strides is such a convolution of dy. With other strides, each tap's product is
 * added into the pixels of dx that the tap read.
 */
#include "backend/cpu/product/direct.h"

#include "backend/cpu/product/panels.h"
#include "backend/cpu/product/sink.h"
#include "backend/cpu/product/windows.h"
#include "base/error.h"

#include <math.h>

/* Sizes in elements. */
enum {
    SLICE_WEIGHTS = 8192,     /* stay in the first-level cache */
    RESIDENT_WEIGHTS = 65536, /* stay in the second */
    CHUNK_INPUTS = 131072,    /* likewise */
    BLOCK_SUMS = 16384,       /* that wait for the epilogue together */
    SHORT_CHUNK_ROWS = 66,
    LONG_CHUNK_ROWS = 240,
    LEAST_CHUNKS_TO_SHARE = 4,
    /* With fewer, a chunk is much of the whole factor, and a loop of its own makes that as fast. */
    LEAST_PROLOGUE_ROWS = 2 * LONG_CHUNK_ROWS,
};

/* The fewest channels with which vectors along them beat oneDNN's ways with narrow convolutions. */
enum {
    LEAST_COLUMNS = 8,
    LEAST_GROUP_COLUMNS = 16,
    LEAST_COLUMNS_TO_GATHER = 32, /* for a weight gradient that must gather a few channels at a time */
};

#define NARROW_SLOWDOWN 1.125

typedef struct direct_job {
    bxi_windows windows;
    bxi_panels panels;
    const float *weights;
    float *dy; /* of a strided data gradient */
    int64_t dy_channels;
    int64_t taps, depth; /* as the windows have them */
    bool is_resident;    /* the weights stay cached, so it is x that is worth fetching ahead */
    int64_t chunk_rows, block_panels;
    int64_t block_images; /* of a strided data gradient */
    bxi_grid grid;
    bxi_workspace workspace;
    size_t window_table, row_table, discarded, factor, prologue_registers;
    bool is_pointwise, has_prologue;
    bxi_launch prologue;
    bxi_loop_plan prologue_plan;
    bxi_sink sink;
} direct_job;

static void *region(const direct_job *job, int thread, size_t offset) {
    return bxi_workspace_at(&job->workspace, thread, offset);
}

/* Runs a product a slice of its panel at a time, so that the slice stays cached for all the rows. */
static void multiply_in_slices(const bxi_panel_product *whole) {
    void (*multiply)(const bxi_panel_product *) = bxi_cpu_packed_primitives()->multiply;
    if (whole->ahead && whole->taps * whole->depth * whole->b_step <= SLICE_WEIGHTS) {
        multiply(whole);
        return;
    }
    int64_t most_rows = SLICE_WEIGHTS / whole->b_step;
    int64_t depth = bxi_divide_up(whole->depth, bxi_divide_up(whole->depth, most_rows));
    int64_t taps = depth < whole->depth ? 1 : most_rows / depth;
    bxi_panel_product slice = *whole;
    for (int64_t tap = 0; tap < whole->taps; tap += taps)
        for (int64_t k = 0; k < whole->depth; k += depth) {
            slice.taps = bxi_smaller(taps, whole->taps - tap);
            slice.depth = bxi_smaller(depth, whole->depth - k);
            slice.a.pointers = whole->a.pointers + tap * whole->a.tap_stride;
            slice.a.offset = whole->a.offset + k;
            int64_t size = slice.taps * slice.depth * slice.b_step;
            if (!whole->ahead) {
                slice.ahead = slice.b + size;
                slice.ahead_count = size;
            }
            bool last = tap + taps >= whole->taps && k + depth >= whole->depth;
            slice.finish = last ? whole->finish : (bxi_finish){0};
            /* The first slice adds the residual, since it may store over it. */
            slice.finish.residual = tap || k ? NULL : whole->finish.residual;
            slice.finish.origin = whole->finish.origin;
            multiply(&slice);
            slice.b += size;
            slice.accumulate = true;
        }
}

/* What is left is cut into equal chunks of whole register blocks. */
static bxi_range next_chunk(const direct_job *job, int64_t begin, int64_t end) {
    int64_t chunks = bxi_divide_up(end - begin, job->chunk_rows);
    int64_t rows = bxi_divide_up(end - begin, chunks * BXI_BLOCK_ROWS) * BXI_BLOCK_ROWS;
    return bxi_range_from(begin, rows, end);
}

/* ---- Gathering: the forward pass, and a data gradient with unit strides ---- */

/* A pointwise convolution's windows are its pixels. A prologue computes those into the workspace. */
static bxi_pixel_table locate_windows(const direct_job *job, int thread, bxi_range chunk) {
    float **table = region(job, thread, job->window_table);
    int64_t count = bxi_range_length(chunk), channels = job->windows.pixel_stride;
    if (!job->is_pointwise) return bxi_windows_locate(&job->windows, chunk.begin, count, table);
    if (!job->has_prologue)
        return bxi_rows_locate(job->windows.data + chunk.begin * channels, channels, count, table);
    bxi_tile pixels = {.data = region(job, thread, job->factor), .row = channels, .column = 1};
    bxi_run_block(&job->prologue_plan, region(job, thread, job->prologue_registers),
                  (bxi_block){.rows = chunk, .columns = {0, channels}}, pixels);
    return bxi_rows_locate(pixels.data, channels, count, table);
}

/* The elements of the images that the next chunk will be the first to read. */
static bxi_range next_inputs(const direct_job *job, bxi_range chunk) {
    int64_t next_end = bxi_smaller(chunk.end + bxi_range_length(chunk), bxi_window_count(&job->windows));
    return (bxi_range){bxi_windows_reach(&job->windows, chunk.end - 1),
                       bxi_windows_reach(&job->windows, next_end - 1)};
}

static void gather_chunk(const direct_job *job, int thread, bxi_range chunk, bxi_range strip) {
    const bxi_panels *panels = &job->panels;
    bxi_panel_product product = {.rows = bxi_range_length(chunk),
                                 .taps = job->taps,
                                 .depth = job->depth,
                                 .a = locate_windows(job, thread, chunk),
                                 .a_step = 1,
                                 .b_step = panels->width};
    bool fetches_inputs = job->is_resident && job->windows.data;
    bxi_range ahead = fetches_inputs ? next_inputs(job, chunk) : (bxi_range){0};
    for (bxi_range some = {0, strip.begin}; some.end < strip.end;) {
        some = bxi_range_from(some.end, job->sink.has_loop ? job->block_panels : panels->count, strip.end);
        bxi_block block = {.rows = chunk, .columns = bxi_strip_columns(panels, some)};
        bxi_tile sums = bxi_sink_place(&job->sink, thread, block, 0);
        product.c = bxi_rows_locate(sums.data, sums.row, product.rows, region(job, thread, job->row_table));
        for (int64_t panel = some.begin; panel < some.end; panel++) {
            int64_t column = bxi_panel_start(panels, panel);
            product.columns = bxi_panel_columns(panels, panel);
            product.a.offset = bxi_panel_group(panels, panel) * panels->depth;
            product.c.offset = column - block.columns.begin;
            product.b = job->weights + panel * bxi_panel_size(panels);
            product.finish = bxi_finish_from(job->sink.finish, column);
            if (fetches_inputs) {
                bxi_range part =
                    bxi_part_of(bxi_range_length(ahead), bxi_range_length(strip), panel - strip.begin);
                product.ahead = job->windows.data + ahead.begin + part.begin;
                product.ahead_count = bxi_range_length(part);
            }
            multiply_in_slices(&product);
        }
        bxi_sink_finish(&job->sink, thread, block, sums);
    }
}

/* A task is a rectangle of the grid. */
static void gather(const void *context, int thread, int64_t begin, int64_t end) {
    const direct_job *job = context;
    for (int64_t task = begin; task < end; task++) {
        bxi_range rows =
            bxi_part_of(bxi_window_count(&job->windows), job->grid.down, task / job->grid.across);
        bxi_range strip = bxi_part_of(job->panels.count, job->grid.across, task % job->grid.across);
        for (bxi_range chunk = {0, rows.begin}; chunk.end < rows.end;) {
            chunk = next_chunk(job, chunk.end, rows.end);
            gather_chunk(job, thread, chunk, strip);
        }
    }
}

/* ---- Scattering: a data gradient with other strides ---- */

/* Adds some rows of dy, through each tap in turn, into the pixels of `targets`, which start at the strip. */
static void scatter_chunk(const direct_job *job, bxi_pixel_table dy, bxi_pixel_table targets,
                          bxi_range strip) {
    const bxi_panels *panels = &job->panels;
    bxi_panel_product product = {.rows = dy.tap_stride,
                                 .taps = 1,
                                 .depth = panels->depth,
                                 .a = dy,
                                 .a_step = 1,
                                 .b_step = panels->width,
                                 .accumulate = true};
    for (int64_t panel = strip.begin; panel < strip.end; panel++)
        for (int64_t tap = 0; tap < panels->taps; tap++) {
            product.columns = bxi_panel_columns(panels, panel);
            product.a.offset = bxi_panel_group(panels, panel) * panels->depth;
            product.c.pointers = targets.pointers + tap * targets.tap_stride;
            product.c.offset = bxi_panel_start(panels, panel) - bxi_panel_start(panels, strip.begin);
            product.b = job->weights + (panel * panels->taps + tap) * panels->depth * panels->width;
            multiply_in_slices(&product);
        }
}

static int64_t pixels_in_image(const bxi_windows *windows) {
    return windows->axes[0].inputs * windows->axes[1].inputs * windows->axes[2].inputs;
}

static void scatter_images(const direct_job *job, int thread, bxi_range images, bxi_range strip) {
    int64_t pixels = pixels_in_image(&job->windows),
            per_image = bxi_window_count(&job->windows) / job->windows.images;
    bxi_block block = {.rows = {images.begin * pixels, images.end * pixels},
                       .columns = bxi_strip_columns(&job->panels, strip)};
    bxi_tile sums = bxi_sink_place(&job->sink, thread, block, 0);
    bxi_move_tile(sums, (bxi_tile){.data = &(float){0}}, bxi_range_length(block.rows),
                  bxi_range_length(block.columns), BX_F32);
    bxi_windows windows = job->windows;
    windows.data = sums.data;
    windows.pixel_stride = sums.row;
    windows.outside = region(job, thread, job->discarded);
    float *dy = job->dy + images.begin * per_image * job->dy_channels;
    for (bxi_range chunk = {0}; chunk.end < bxi_range_length(images) * per_image;) {
        chunk = next_chunk(job, chunk.end, bxi_range_length(images) * per_image);
        int64_t count = bxi_range_length(chunk);
        scatter_chunk(
            job,
            bxi_rows_locate(dy + chunk.begin * job->dy_channels, job->dy_channels, count,
                            region(job, thread, job->row_table)),
            bxi_windows_locate(&windows, chunk.begin, count, region(job, thread, job->window_table)), strip);
    }
    bxi_sink_finish(&job->sink, thread, block, sums);
}

/* The grid's rows are whole images, so no two threads add into one element. */
static void scatter(const void *context, int thread, int64_t begin, int64_t end) {
    const direct_job *job = context;
    memset(region(job, thread, job->discarded), 0, (size_t)job->windows.pixel_stride * sizeof(float));
    for (int64_t task = begin; task < end; task++) {
        bxi_range images = bxi_part_of(job->windows.images, job->grid.down, task / job->grid.across);
        bxi_range strip = bxi_part_of(job->panels.count, job->grid.across, task % job->grid.across);
        for (int64_t first = images.begin; first < images.end; first += job->block_images)
            scatter_images(job, thread, bxi_range_from(first, job->block_images, images.end), strip);
    }
}

/* ---- Planning ---- */

static bool scatters(const bxi_product *conv) {
    return conv->kernel == BXI_KERNEL_CONV_DATA_GRAD && !bxi_has_unit_strides(conv);
}

/* Gives the number of threads. */
static int share_out(direct_job *job, const bxi_product *conv) {
    /* Weights that stay cached allow short chunks. Others must be fetched again for each chunk. */
    job->is_resident = bxi_array_numel(bxi_conv_w(conv)) <= RESIDENT_WEIGHTS;
    int64_t most_rows = job->is_resident ? 0 : bxi_smaller(LONG_CHUNK_ROWS, CHUNK_INPUTS / job->depth);
    job->chunk_rows = bxi_divide_up(bxi_larger(SHORT_CHUNK_ROWS, most_rows), BXI_BLOCK_ROWS) * BXI_BLOCK_ROWS;
    int64_t rows = scatters(conv) ? job->windows.images : bxi_window_count(&job->windows);
    int threads = bxi_threads_for(rows * job->panels.count, bxi_product_multiplications(conv) / 4);
    job->grid = bxi_grid_for(threads, rows, job->panels.count, job->panels.width);
    /* With rows enough for several chunks a thread, each chunk is a task, which an idle thread can take. */
    int64_t chunks = bxi_divide_up(rows, job->chunk_rows);
    if (!scatters(conv) && chunks >= LEAST_CHUNKS_TO_SHARE * threads)
        job->grid = (bxi_grid){.down = bxi_divide_up(chunks, threads) * threads, .across = 1};
    return threads;
}

/* The most rows in a chunk. */
static int64_t chunk_height(const direct_job *job) {
    return bxi_smaller(job->chunk_rows, bxi_divide_up(bxi_window_count(&job->windows), job->grid.down));
}

static void plan_sink(direct_job *job, const bxi_cpu_problem *problem) {
    bxi_sink_needs needs = {.applies_finish = !scatters(&problem->product)};
    if (scatters(&problem->product)) {
        /* Small images share a chunk. None is split by that, so its additions keep their order. */
        int64_t per_image = bxi_window_count(&job->windows) / job->windows.images;
        job->block_images = bxi_smaller(bxi_larger(job->chunk_rows / per_image, 1), job->windows.images);
        job->block_panels = bxi_divide_up(job->panels.count, job->grid.across);
        needs.most_rows = job->block_images * pixels_in_image(&job->windows);
    } else {
        needs.most_rows = chunk_height(job);
        job->block_panels = bxi_divide_up(BLOCK_SUMS, needs.most_rows * job->panels.width);
    }
    needs.most_columns = job->block_panels * job->panels.width;
    bxi_sink_init(&job->sink, problem, needs, &job->workspace);
}

static void plan_prologue(direct_job *job, const bxi_cpu_problem *problem) {
    const bxi_stage *prologue = &problem->product.prologues[BXI_ROLE_LEFT];
    job->has_prologue = prologue->loop != NULL;
    if (!job->has_prologue) return;
    job->prologue = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                 .attrs = prologue->loop,
                                 .in = prologue->in,
                                 .in_count = prologue->in_count,
                                 .out = prologue->out,
                                 .out_count = 1};
    int64_t channels = job->windows.pixel_stride;
    bxi_plan_blocks(&job->prologue_plan, &job->prologue,
                    (bxi_block_layout){.column_axis = problem->column_axis,
                                       .most_columns = channels,
                                       .link = prologue->in_count});
    job->factor = bxi_workspace_add(&job->workspace, chunk_height(job) * channels, sizeof(float));
    job->prologue_registers =
        bxi_workspace_add(&job->workspace, (int64_t)job->prologue_plan.workspace_bytes, 1);
    /* An input that lies as x would is fetched ahead in its place. */
    if (!bxi_array_has_layout(&problem->product.arrays[BXI_ROLE_LEFT], BX_LAYOUT_CHANNELS_LAST)) return;
    for (const bxi_array *input = prologue->in; input < prologue->in + prologue->in_count; input++)
        if (input->dtype == BX_F32 && bxi_array_same_strides(input, prologue->out))
            job->windows.data = bxi_array_data(input);
}

static bx_status convolve(direct_job *job, const bxi_cpu_problem *problem) {
    const bxi_product *conv = &problem->product;
    job->dy = bxi_array_data(&conv->arrays[BXI_ROLE_LEFT]);
    job->dy_channels = conv->arrays[BXI_ROLE_LEFT].shape.dims[1];
    job->taps = bxi_window_taps(&job->windows);
    job->depth = job->panels.taps / job->taps * job->panels.depth;
    int threads = share_out(job, conv);
    job->workspace = (bxi_workspace){0};
    job->window_table = bxi_workspace_add(&job->workspace, job->taps * job->chunk_rows, sizeof(float *));
    job->row_table = bxi_workspace_add(&job->workspace, job->chunk_rows, sizeof(float *));
    job->discarded = bxi_workspace_add(&job->workspace, job->windows.pixel_stride, sizeof(float));
    plan_sink(job, problem);
    plan_prologue(job, problem);
    BXI_TRY(bxi_workspace_allocate(&job->workspace, job->windows.pixel_stride + job->depth, threads));
    job->windows.outside = job->workspace.zeros;
    bxi_parallel_stealing(threads, job->grid.down * job->grid.across, scatters(conv) ? scatter : gather, job);
    bxi_workspace_free(&job->workspace);
    return BX_OK;
}

/* The forward pass over dy serves, with windows that run backwards in place of flipped filters. */
static bxi_windows backward_windows_of(const bxi_product *conv) {
    bxi_windows windows = bxi_flipped_windows_of(conv);
    for (bxi_window_axis *axis = windows.axes; axis < windows.axes + BXI_MAX_SPATIAL; axis++) {
        axis->pad -= (axis->size - 1) * axis->dilation;
        axis->dilation = -axis->dilation;
    }
    return windows;
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)candidate;
    const bxi_product *conv = &problem->product;
    bool is_backward = conv->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    direct_job job;
    job.windows = is_backward && !scatters(conv) ? backward_windows_of(conv) : bxi_windows_of(conv);
    job.is_pointwise = bxi_conv_is_pointwise(conv);
    job.panels = bxi_panels_of(bxi_conv_w(conv), conv->conv.groups, is_backward);
    bxi_derived *weights;
    BXI_TRY(bxi_weights_pack(bxi_conv_w(conv), &job.panels, BXI_NO_TILE, &weights));
    job.weights = weights->data;
    bxi_array padded = {0};
    bx_status status = BX_OK;
    if (!isfinite(weights->largest) && !job.is_pointwise)
        *outcome = BXI_MEETS_INFINITY;
    else if (bxi_should_merge_rows(conv))
        status = bxi_merge_rows(&job.windows, bxi_conv_x(conv), &padded);
    if (status == BX_OK && *outcome == BXI_DONE) status = convolve(&job, problem);
    bxi_array_release(&padded);
    bxi_release(weights);
    return status;
}

double bxi_direct_cost(const bxi_product *conv) {
    const int64_t *w = bxi_conv_w(conv)->shape.dims, groups = conv->conv.groups;
    int64_t columns = conv->kernel == BXI_KERNEL_CONV_DATA_GRAD ? w[1] : w[0] / groups;
    int64_t least = groups > 1 ? LEAST_GROUP_COLUMNS : LEAST_COLUMNS;
    if (conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD && w[1] < LEAST_COLUMNS) least = LEAST_COLUMNS_TO_GATHER;
    return bxi_product_multiplications(conv) * (columns < least ? NARROW_SLOWDOWN : 1);
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    const bxi_array *left = &conv->arrays[BXI_ROLE_LEFT];
    if (conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD || bxi_compute_dtype(left->dtype) != BX_F32) return 0;
    *candidates = (bxi_cpu_candidate){
        .name = "direct",
        .cost = bxi_direct_cost(conv),
        .share = bxi_sink_share(conv),
        .forms = {[BXI_ROLE_LEFT] = bxi_should_merge_rows(conv) ? NULL : &bxi_channels_last_form,
                  [BXI_ROLE_BIAS] = &bxi_row_major_form}};
    /* A larger window would compute each pixel several times. */
    candidates->share.prologues[BXI_ROLE_LEFT] =
        left->dtype == BX_F32 && bxi_conv_is_pointwise(conv) &&
        bxi_array_numel(left) >= LEAST_PROLOGUE_ROWS * left->shape.dims[1];
    return 1;
}

const bxi_cpu_method bxi_cpu_direct = {.name = "direct", .offer = offer, .run = run};
