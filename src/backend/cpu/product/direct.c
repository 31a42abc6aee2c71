/* Convolution and its data gradient as products of pixels, found through tables, with panels of weights. */
#include "backend/cpu/product/convolutions.h"
#include "backend/cpu/product/panels.h"
#include "backend/cpu/product/windows.h"
#include "backend/cpu/product/workspace.h"
#include "backend/cpu/vendor/gemm.h"
#include "base/error.h"
#include "core/epilogue.h"

/* Sizes in elements. */
enum {
    SLICE_WEIGHTS = 8192,     /* stay in the first-level cache */
    RESIDENT_WEIGHTS = 65536, /* stay in the second */
    CHUNK_INPUTS = 131072,    /* likewise */
    SHORT_CHUNK_ROWS = 66,
    LONG_CHUNK_ROWS = 240,
    LEAST_CHUNKS_TO_SHARE = 4,
};

typedef struct direct_job {
    bxi_windows windows;
    bxi_panels panels;
    const float *weights;
    float *y;
    int64_t y_channels;
    int64_t taps, depth; /* as the windows have them */
    bool is_resident;    /* the weights stay cached, so it is x that is worth fetching ahead */
    int64_t chunk_rows;
    bxi_finish finish;
    bxi_grid grid;
    bxi_workspace workspace;
    size_t window_table, row_table, discarded;
} direct_job;

bxi_finish bxi_finish_of(const bxi_launch *launch) {
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    return (bxi_finish){parts.bias ? bxi_array_data(parts.bias) : NULL,
                        parts.residual ? bxi_array_data(parts.residual) : NULL, bxi_array_data(launch->out),
                        parts.activation == BXI_ACTIVATION_GELU_TANH ? BXI_ACTIVATION_NONE
                                                                     : parts.activation};
}

/* Runs a product a slice of its panel at a time, so that the slice stays cached for all the rows. */
static void multiply_in_slices(const bxi_panel_product *whole) {
    void (*multiply)(const bxi_panel_product *) = bxi_cpu_packed_primitives()->multiply;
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

/* A product with the chunk's windows as a and its rows of y as c. */
static bxi_panel_product locate_chunk(const direct_job *job, const bxi_windows *windows, int thread,
                                      bxi_range rows) {
    int64_t count = rows.end - rows.begin;
    return (bxi_panel_product){
        .rows = count,
        .a = bxi_windows_locate(windows, rows.begin, count,
                                bxi_workspace_at(&job->workspace, thread, job->window_table)),
        .c = bxi_rows_locate(job->y + rows.begin * job->y_channels, job->y_channels, count,
                             bxi_workspace_at(&job->workspace, thread, job->row_table)),
        .a_step = 1,
        .b_step = job->panels.width};
}

/* What is left is cut into equal chunks of whole blocks. */
static bxi_range next_chunk(const direct_job *job, int64_t begin, int64_t end) {
    int64_t chunks = bxi_divide_up(end - begin, job->chunk_rows);
    int64_t rows = bxi_divide_up(end - begin, chunks * BXI_BLOCK_ROWS) * BXI_BLOCK_ROWS;
    return (bxi_range){begin, bxi_smaller(begin + rows, end)};
}

/* A task is a rectangle of the grid. */
static void forward(const void *context, int thread, int64_t begin, int64_t end) {
    const direct_job *job = context;
    const bxi_panels *panels = &job->panels;
    int64_t count = bxi_window_count(&job->windows);
    for (int64_t task = begin; task < end; task++) {
        bxi_range rows = bxi_share(count, job->grid.down, task / job->grid.across);
        bxi_range strip = bxi_share(panels->count, job->grid.across, task % job->grid.across);
        for (bxi_range chunk = {0, rows.begin}; chunk.end < rows.end;) {
            chunk = next_chunk(job, chunk.end, rows.end);
            bxi_panel_product product = locate_chunk(job, &job->windows, thread, chunk);
            product.taps = job->taps;
            product.depth = job->depth;
            bxi_range inputs = {
                bxi_windows_reach(&job->windows, chunk.end - 1),
                bxi_windows_reach(&job->windows, bxi_smaller(chunk.end + product.rows, count) - 1)};
            for (int64_t panel = strip.begin; panel < strip.end; panel++) {
                product.columns = bxi_panel_columns(panels, panel);
                product.a.offset = panel / panels->per_group * panels->depth;
                product.c.offset = bxi_panel_start(panels, panel);
                product.b = job->weights + panel * bxi_panel_size(panels);
                product.finish = bxi_finish_from(job->finish, product.c.offset);
                if (job->is_resident) {
                    bxi_range part =
                        bxi_share(inputs.end - inputs.begin, strip.end - strip.begin, panel - strip.begin);
                    product.ahead = job->windows.data + inputs.begin + part.begin;
                    product.ahead_count = part.end - part.begin;
                }
                multiply_in_slices(&product);
            }
        }
    }
}

static void clear_panels(const direct_job *job, bxi_range images, bxi_range strip) {
    const bxi_window_axis *axes = job->windows.axes;
    int64_t pixels = axes[0].inputs * axes[1].inputs * axes[2].inputs, channels = job->windows.pixel_stride;
    int64_t left = bxi_panel_start(&job->panels, strip.begin);
    bxi_tile target = {job->windows.data + images.begin * pixels * channels + left, channels, 1};
    bxi_cpu_primitives()->moves[sizeof(float)]((bxi_tile[]){target, {&(float){0}, 0, 0}},
                                               (images.end - images.begin) * pixels,
                                               bxi_panel_start(&job->panels, strip.end) - left);
}

/* Adds one chunk of dy, through each tap in turn, into the pixels that the tap reads. */
static void spread_chunk(const direct_job *job, bxi_panel_product located, bxi_range strip) {
    const bxi_panels *panels = &job->panels;
    bxi_panel_product product = located;
    product.a = located.c;
    product.taps = 1;
    product.depth = panels->depth;
    product.accumulate = true;
    for (int64_t panel = strip.begin; panel < strip.end; panel++)
        for (int64_t tap = 0; tap < panels->taps; tap++) {
            product.columns = bxi_panel_columns(panels, panel);
            product.a.offset = panel / panels->per_group * panels->depth;
            product.c =
                (bxi_pixel_table){located.a.pointers + tap * located.rows, 0, bxi_panel_start(panels, panel)};
            product.b = job->weights + (panel * panels->taps + tap) * panels->depth * panels->width;
            multiply_in_slices(&product);
        }
}

/* The grid's rows are whole images, so no two threads add into one element. */
static void data_gradient(const void *context, int thread, int64_t begin, int64_t end) {
    const direct_job *job = context;
    bxi_windows windows = job->windows;
    windows.outside = bxi_workspace_at(&job->workspace, thread, job->discarded);
    memset(windows.outside, 0, (size_t)windows.pixel_stride * sizeof(float));
    int64_t pixels = bxi_window_count(&windows) / windows.images;
    for (int64_t task = begin; task < end; task++) {
        bxi_range images = bxi_share(windows.images, job->grid.down, task / job->grid.across);
        bxi_range strip = bxi_share(job->panels.count, job->grid.across, task % job->grid.across);
        /* Small images share a chunk. None is split by that, so its additions keep their order. */
        int64_t together = bxi_larger(job->chunk_rows / pixels, 1);
        for (bxi_range batch = {0, images.begin}; batch.end < images.end;) {
            batch = (bxi_range){batch.end, bxi_smaller(batch.end + together, images.end)};
            clear_panels(job, batch, strip);
            for (bxi_range chunk = {0, batch.begin * pixels}; chunk.end < batch.end * pixels;) {
                chunk = next_chunk(job, chunk.end, batch.end * pixels);
                spread_chunk(job, locate_chunk(job, &windows, thread, chunk), strip);
            }
        }
    }
}

static bx_status run_direct(const bxi_launch *launch, bxi_windows windows) {
    bool backward = launch->kernel == BXI_KERNEL_CONV_DATA_GRAD,
         spreads = backward && !bxi_has_unit_strides(launch);
    const bxi_array *y = spreads ? &launch->in[0] : launch->out;
    bxi_conv_arrays arrays = bxi_conv_arrays_of(launch);
    direct_job job = {.windows = windows,
                      .panels =
                          bxi_panels_of(arrays.w, ((const bxi_conv_attrs *)launch->attrs)->groups, backward),
                      .y = bxi_array_data(y),
                      .y_channels = y->shape.dims[1],
                      .taps = bxi_window_taps(&windows),
                      .finish = bxi_finish_of(launch)};
    job.depth = job.panels.taps / job.taps * job.panels.depth;
    /* Weights that stay cached allow short chunks, which stream through x and y. Others are fetched for each
     * chunk. */
    job.is_resident = bxi_array_numel(arrays.w) <= RESIDENT_WEIGHTS;
    job.chunk_rows = job.is_resident ? SHORT_CHUNK_ROWS
                                     : bxi_larger(SHORT_CHUNK_ROWS,
                                                  bxi_smaller(LONG_CHUNK_ROWS, CHUNK_INPUTS / job.depth));
    job.chunk_rows = bxi_divide_up(job.chunk_rows, BXI_BLOCK_ROWS) * BXI_BLOCK_ROWS;
    int64_t rows = spreads ? windows.images : bxi_window_count(&windows);
    int threads = bxi_threads_for(rows * job.panels.count, bxi_conv_multiplications(arrays) / 4);
    job.grid = bxi_grid_for(threads, rows, job.panels.count, job.panels.width);
    /* Rows enough for several chunks a thread make a task of each chunk, which an idle thread can take. */
    int64_t chunks = bxi_divide_up(rows, job.chunk_rows);
    if (!spreads && chunks >= LEAST_CHUNKS_TO_SHARE * threads)
        job.grid = (bxi_grid){bxi_divide_up(chunks, threads) * threads, 1};
    job.window_table = bxi_workspace_add(&job.workspace, job.taps * job.chunk_rows, sizeof(float *));
    job.row_table = bxi_workspace_add(&job.workspace, job.chunk_rows, sizeof(float *));
    job.discarded = bxi_workspace_add(&job.workspace, windows.pixel_stride, sizeof(float));

    bxi_derived *weights;
    BXI_TRY(bxi_weights_pack(arrays.w, &job.panels, 0, &weights));
    job.weights = weights->data;
    bx_status status = bxi_workspace_allocate(&job.workspace, windows.pixel_stride + job.depth, threads);
    job.windows.outside = job.workspace.zeros;
    if (status == BX_OK)
        bxi_parallel_evenly(threads, job.grid.down * job.grid.across, spreads ? data_gradient : forward,
                            &job);
    bxi_cpu_free(job.workspace.zeros);
    bxi_release(weights);
    return status;
}

bx_status bxi_direct_forward(const bxi_launch *launch) {
    return bxi_run_on_windows(launch, run_direct);
}

bx_status bxi_direct_data_gradient(const bxi_launch *launch) {
    if (!bxi_has_unit_strides(launch)) return run_direct(launch, bxi_windows_of(launch));
    /* The forward pass over dy serves, with windows that run backwards in place of flipped filters. */
    bxi_windows windows = bxi_flipped_windows_of(launch);
    for (bxi_window_axis *axis = windows.axes; axis < windows.axes + BXI_MAX_SPATIAL; axis++) {
        axis->pad -= (axis->size - 1) * axis->dilation;
        axis->dilation = -axis->dilation;
    }
    return run_direct(launch, windows);
}
