/*
 * Winograd's F(4x4, 3x3): tiles of the input and the filters are transformed to 36 points, multiplied point
 * by point as matrices of channels, and transformed back. That takes a quarter of the multiplications.
 *
 * Where tiles are few, fetching the weights' points takes longer than multiplying by them. F(2x2, 3x3) has
 * only 16 points, and serves there.
 *
 * Tiles go through these steps in batches, whose points stay in cache. Where batches are plenty, each thread
 * takes its own. Otherwise the team transforms one batch together, and then shares out its columns.
 *
 * The transforms mix all the inputs of a tile, so one infinity would make all its outputs NaN, and a huge
 * number could overflow. The method declines such inputs and weights.
 */
#include "backend/cpu/product/winograd.h"

#include "backend/cpu/product/panels.h"
#include "backend/cpu/product/sink.h"
#include "base/error.h"

#include <math.h>

/* Measured, in multiplications: fetching a weight from memory, and transforming one point of one channel. */
#define FETCH_COST_PER_LANE 2.25
#define TRANSFORM_COST 16.0

/* The transforms multiply by under 2^12 in all, so a sum of 2^35 products of such numbers is finite. */
#define LARGEST_FACTOR 0x1p40F

enum {
    CACHED_WEIGHTS = 1 << 13, /* pairs of channels whose points can stay in the second-level cache */
    SMALL_BATCH_TILES = 24,
    LARGE_BATCH_TILES = 54,
    LARGE_STRIP_COLUMNS = 256,
};

typedef struct winograd_job {
    bxi_tiling tiling;
    bxi_panels panels;
    const float *weights;
    const bxi_winograd_transforms *transforms;
    int64_t side, points, tiles, batches;
    int64_t strip_panels; /* multiplied before their outputs are transformed */
    bxi_points inputs, products;
    bool shares_batches;
    bxi_range batch; /* that the team is on */
    bxi_grid grid;
    int64_t input_count;
    bool is_checked;       /* if not, each batch checks its part of the input, which fetches that part too */
    atomic_bool *is_unfit; /* some input is too large, or NaN */
    bxi_workspace workspace;
    size_t pixel_table, input_rows, product_rows, input_points, product_points;
    bxi_sink sink;
} winograd_job;

bxi_tiling bxi_tiling_of(bxi_windows windows, const bxi_array *output, int tile) {
    bxi_tiling tiling = {.inputs = windows, .outputs = windows};
    tiling.outputs.data = bxi_array_data(output);
    tiling.outputs.pixel_stride = output->shape.dims[1];
    for (int i = 1; i < BXI_MAX_SPATIAL; i++) {
        bxi_window_axis axis = windows.axes[i];
        int64_t tiles = bxi_divide_up(axis.outputs, tile);
        tiling.inputs.axes[i] = (bxi_window_axis){.inputs = axis.inputs,
                                                  .outputs = tiles,
                                                  .size = tile + 2,
                                                  .stride = tile,
                                                  .dilation = 1,
                                                  .pad = axis.pad};
        tiling.outputs.axes[i] = (bxi_window_axis){
            .inputs = axis.outputs, .outputs = tiles, .size = tile, .stride = tile, .dilation = 1};
    }
    return tiling;
}

bxi_points bxi_points_for(int64_t items, int64_t width) {
    int64_t item_stride = bxi_divide_up(width, BXI_LINE_FLOATS) * BXI_LINE_FLOATS;
    return (bxi_points){.point_stride = bxi_point_stride(items * item_stride), .item_stride = item_stride};
}

static void *region(const winograd_job *job, int thread, size_t offset) {
    return bxi_workspace_at(&job->workspace, thread, offset);
}

static void check_inputs(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const winograd_job *job = context;
    if (!(bxi_cpu_primitives()->largest_magnitude(job->tiling.inputs.data + begin, end - begin) <=
          LARGEST_FACTOR))
        atomic_store(job->is_unfit, true);
}

static void transform_inputs(const winograd_job *job, int thread, bxi_range tiles, bxi_points points) {
    int64_t count = bxi_range_length(tiles);
    bxi_pixel_table pixels =
        bxi_windows_locate(&job->tiling.inputs, tiles.begin, count, region(job, thread, job->pixel_table));
    job->transforms->inputs_to_points(&(bxi_tile_transform){
        .tiles = count, .channels = job->panels.depth, .pixels = pixels, .points = points});
}

static void multiply_points(const winograd_job *job, bxi_panel_product product, bxi_range strip,
                            int64_t next_strip) {
    const bxi_panels *panels = &job->panels;
    void (*multiply)(const bxi_panel_product *) = bxi_cpu_packed_primitives()->multiply;
    int64_t panel_size = panels->depth * panels->width,
            point_stride = bxi_point_stride(panels->count * panel_size);
    for (int64_t point = 0; point < job->points; point++) {
        const float *weights = job->weights + point * point_stride;
        const float *after = point + 1 < job->points ? weights + point_stride + strip.begin * panel_size
                                                     : job->weights + next_strip * panel_size;
        for (int64_t panel = strip.begin; panel < strip.end; panel++) {
            product.columns = bxi_panel_columns(panels, panel);
            product.a.offset = point * job->inputs.point_stride;
            product.c.offset = point * job->products.point_stride + (panel - strip.begin) * panels->width;
            product.b = weights + panel * panel_size;
            product.ahead = panel + 1 < strip.end ? product.b + panel_size : after;
            product.ahead_count = panel_size;
            multiply(&product);
        }
    }
}

/* Some tiles that lie side by side give the sink a block for each line of pixels, held one after another. */
static void store_run(const winograd_job *job, int thread, bxi_range tiles, bxi_points products,
                      bxi_range columns) {
    const bxi_window_axis *height = &job->tiling.outputs.axes[1], *width = &job->tiling.outputs.axes[2];
    int64_t side = job->side, count = bxi_range_length(tiles), tile_row = tiles.begin / width->outputs;
    int64_t top = tile_row % height->outputs * side, left = tiles.begin % width->outputs * side;
    int64_t lines = height->inputs - top, length = bxi_smaller(count * side, width->inputs - left);
    int64_t first_pixel = (tile_row / height->outputs * height->inputs + top) * width->inputs + left;

    bxi_block blocks[BXI_LARGE_TILE];
    bxi_tile sums[BXI_LARGE_TILE];
    float **table = region(job, thread, job->pixel_table), *unused = job->workspace.zeros;
    for (int64_t i = 0; i < side; i++) {
        int64_t start = first_pixel + i * width->inputs;
        blocks[i] = (bxi_block){.rows = {start, start + length}, .columns = columns};
        if (i < lines) sums[i] = bxi_sink_place(&job->sink, thread, blocks[i], i * length);
        for (int64_t j = 0; j < side; j++)
            for (int64_t tile = 0, x = j; tile < count; tile++, x += side)
                table[(i * side + j) * count + tile] =
                    i < lines && x < length ? (float *)sums[i].data + x * sums[i].row : unused;
    }
    job->transforms->points_to_outputs(
        &(bxi_tile_transform){.tiles = count,
                              .channels = bxi_range_length(columns),
                              .pixels = {.pointers = table, .tap_stride = count},
                              .points = products,
                              .finish = bxi_finish_from(job->sink.finish, columns.begin),
                              .unused = unused});
    for (int64_t i = 0; i < side && i < lines; i++) bxi_sink_finish(&job->sink, thread, blocks[i], sums[i]);
}

/* From the points of some tiles' inputs to the outputs of some panels. */
static void finish_tiles(const winograd_job *job, int thread, bxi_range tiles, bxi_points inputs,
                         bxi_range panels) {
    int64_t count = bxi_range_length(tiles), across = job->tiling.outputs.axes[2].outputs;
    float *products = region(job, thread, job->product_points);
    bxi_panel_product product = {
        .rows = count,
        .taps = 1,
        .depth = job->panels.depth,
        .a = bxi_rows_locate(inputs.data, inputs.item_stride, count, region(job, thread, job->input_rows)),
        .c = bxi_rows_locate(products, job->products.item_stride, count,
                             region(job, thread, job->product_rows)),
        .a_step = 1,
        .b_step = job->panels.width};
    for (bxi_range strip = {0, panels.begin}; strip.end < panels.end;) {
        strip = bxi_range_from(strip.end, job->strip_panels, panels.end);
        multiply_points(job, product, strip, strip.end < panels.end ? strip.end : panels.begin);
        for (bxi_range run = {0, tiles.begin}; run.end < tiles.end;) {
            run = bxi_range_from(run.end, across - run.end % across, tiles.end);
            store_run(job, thread, run, bxi_points_at(job->products, products, run.begin - tiles.begin),
                      bxi_strip_columns(&job->panels, strip));
        }
    }
}

static void run_own_batches(const void *context, int thread, int64_t begin, int64_t end) {
    const winograd_job *job = context;
    bxi_points inputs = bxi_points_at(job->inputs, region(job, thread, job->input_points), 0);
    for (int64_t batch = begin; batch < end; batch++) {
        bxi_range part = bxi_part_of(job->input_count, job->batches, batch);
        if (!job->is_checked) check_inputs(job, thread, part.begin, part.end);
        if (atomic_load_explicit(job->is_unfit, memory_order_relaxed)) return;
        bxi_range tiles = bxi_part_of(job->tiles, job->batches, batch);
        transform_inputs(job, thread, tiles, inputs);
        finish_tiles(job, thread, tiles, inputs, (bxi_range){0, job->panels.count});
    }
}

static void transform_shared_inputs(const void *context, int thread, int64_t begin, int64_t end) {
    const winograd_job *job = context;
    transform_inputs(job, thread, (bxi_range){job->batch.begin + begin, job->batch.begin + end},
                     bxi_points_at(job->inputs, job->inputs.data, begin));
}

static void finish_shared_tiles(const void *context, int thread, int64_t begin, int64_t end) {
    const winograd_job *job = context;
    for (int64_t task = begin; task < end; task++) {
        bxi_range rows = bxi_part_of(bxi_range_length(job->batch), job->grid.down, task / job->grid.across);
        finish_tiles(job, thread, (bxi_range){job->batch.begin + rows.begin, job->batch.begin + rows.end},
                     bxi_points_at(job->inputs, job->inputs.data, rows.begin),
                     bxi_part_of(job->panels.count, job->grid.across, task % job->grid.across));
    }
}

static bx_status run_shared_batches(winograd_job *job, int threads) {
    job->inputs.data = bxi_cpu_allocate((size_t)(job->points * job->inputs.point_stride) * sizeof(float));
    if (!job->inputs.data) return BX_ERROR_MEMORY;
    for (int64_t batch = 0; batch < job->batches; batch++) {
        job->batch = bxi_part_of(job->tiles, job->batches, batch);
        int64_t count = bxi_range_length(job->batch);
        job->grid = bxi_grid_for(threads, count, job->panels.count, job->panels.width);
        bxi_parallel(threads, count, transform_shared_inputs, job);
        bxi_parallel(threads, job->grid.down * job->grid.across, finish_shared_tiles, job);
    }
    bxi_cpu_free(job->inputs.data);
    return BX_OK;
}

static void plan_batches(winograd_job *job, const bxi_cpu_problem *problem, int threads) {
    const bxi_panels *panels = &job->panels;
    bool cached = panels->depth * panels->columns < CACHED_WEIGHTS;
    int64_t strip_columns = bxi_smaller(bxi_larger(panels->depth, BXI_MOST_PANEL_WIDTH), LARGE_STRIP_COLUMNS);
    job->strip_panels = bxi_smaller(bxi_divide_up(strip_columns, panels->width), panels->count);
    job->batches = bxi_divide_up(job->tiles, cached ? SMALL_BATCH_TILES : LARGE_BATCH_TILES);
    job->shares_batches = job->batches < threads;
    if (!job->shares_batches)
        job->batches = bxi_smaller(bxi_divide_up(job->batches, threads) * threads, job->tiles);
    int64_t tiles = bxi_divide_up(job->tiles, job->batches);

    job->inputs = bxi_points_for(tiles, panels->depth);
    job->products = bxi_points_for(tiles, job->strip_panels * panels->width);
    bxi_workspace *workspace = &job->workspace;
    *workspace = (bxi_workspace){0};
    job->pixel_table = bxi_workspace_add(workspace, job->points * tiles, sizeof(float *));
    job->input_rows = bxi_workspace_add(workspace, tiles, sizeof(float *));
    job->product_rows = bxi_workspace_add(workspace, tiles, sizeof(float *));
    job->product_points =
        bxi_workspace_add(workspace, job->points * job->products.point_stride, sizeof(float));
    if (!job->shares_batches)
        job->input_points =
            bxi_workspace_add(workspace, job->points * job->inputs.point_stride, sizeof(float));
    int64_t longest_run = bxi_smaller(tiles, job->tiling.outputs.axes[2].outputs);
    bxi_sink_needs needs = {.most_rows = longest_run * job->side * job->side,
                            .most_columns = job->strip_panels * panels->width,
                            .applies_finish = true};
    bxi_sink_init(&job->sink, problem, needs, workspace);
}

static bx_status convolve(winograd_job *job, const bxi_cpu_problem *problem) {
    const bxi_product *conv = &problem->product;
    int threads = bxi_threads_for(job->tiles * job->panels.count, bxi_product_multiplications(conv) / 8);
    plan_batches(job, problem, threads);
    /* Once an epilogue has overwritten an input, it is too late to decline. */
    job->is_checked = job->shares_batches || bxi_epilogue_overwrites_input(&conv->epilogue);
    if (job->is_checked)
        bxi_parallel(bxi_threads_for(job->input_count, (double)job->input_count), job->input_count,
                     check_inputs, job);
    if (*job->is_unfit) return BX_OK;
    BXI_TRY(bxi_workspace_allocate(&job->workspace, job->panels.depth, threads));
    job->tiling.inputs.outside = job->workspace.zeros;
    bx_status status = BX_OK;
    if (job->shares_batches)
        status = run_shared_batches(job, threads);
    else
        bxi_parallel_stealing(threads, job->batches, run_own_batches, job);
    bxi_workspace_free(&job->workspace);
    return status;
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    const bxi_product *conv = &problem->product;
    bool is_backward = conv->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    int tile = candidate->variant;
    winograd_job job;
    job.tiling = bxi_tiling_of(is_backward ? bxi_flipped_windows_of(conv) : bxi_windows_of(conv),
                               &conv->arrays[BXI_ROLE_RESULT], tile);
    job.transforms = &bxi_cpu_packed_primitives()->by_tile[tile];
    job.side = tile;
    job.points = bxi_tile_points(tile);
    job.tiles = bxi_window_count(&job.tiling.inputs);
    job.panels = bxi_panels_of(bxi_conv_w(conv), 1, is_backward);
    job.input_count = bxi_array_numel(&conv->arrays[BXI_ROLE_LEFT]);

    bxi_derived *weights;
    BXI_TRY(bxi_weights_pack(bxi_conv_w(conv), &job.panels, tile, &weights));
    job.weights = weights->data;
    atomic_bool is_unfit = !(weights->largest <= LARGEST_FACTOR);
    job.is_unfit = &is_unfit;
    bx_status status = is_unfit ? BX_OK : convolve(&job, problem);
    if (is_unfit) *outcome = isfinite(weights->largest) ? BXI_DECLINED : BXI_MEETS_INFINITY;
    bxi_release(weights);
    return status;
}

bool bxi_winograd_applies(const bxi_product *conv) {
    const bxi_array *w = bxi_conv_w(conv);
    const bxi_window *window = &conv->conv.window;
    bool applies = w->shape.rank == 4 && conv->conv.groups == 1 && bxi_compute_dtype(w->dtype) == BX_F32;
    for (int axis = 0; axis < 2; axis++)
        applies &= w->shape.dims[axis + 2] == 3 && window->stride[axis] == 1 && window->dilation[axis] == 1;
    return applies && bx_get_winograd();
}

double bxi_winograd_cost(const bxi_product *conv, int tile) {
    const int64_t *y = bxi_conv_y(conv)->shape.dims, *w = bxi_conv_w(conv)->shape.dims;
    int64_t lanes = bxi_cpu_packed_primitives()->lanes;
    double tiles = (double)(y[0] * bxi_divide_up(y[2], tile) * bxi_divide_up(y[3], tile));
    double filters = (double)(bxi_divide_up(w[0], lanes) * lanes);
    double channels = (double)(bxi_divide_up(w[1], lanes) * lanes);
    /* Both for one point, and one pair of channels. */
    double products = fmax(tiles, FETCH_COST_PER_LANE * (double)lanes);
    double transforms = tiles * TRANSFORM_COST * (channels + filters) / ((double)w[1] * filters);
    return (double)bxi_tile_points(tile) * (products + transforms) * (double)(w[0] * w[1]);
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    if (conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD || !bxi_winograd_applies(conv)) return 0;
    candidates[0] = (bxi_cpu_candidate){
        .name = "winograd 4x4",
        .variant = BXI_LARGE_TILE,
        .cost = bxi_winograd_cost(conv, BXI_LARGE_TILE),
        .share = bxi_sink_share(conv),
        .forms = {[BXI_ROLE_LEFT] = &bxi_channels_last_form, [BXI_ROLE_BIAS] = &bxi_row_major_form}};
    candidates[1] = candidates[0];
    candidates[1].name = "winograd 2x2";
    candidates[1].variant = BXI_SMALL_TILE;
    candidates[1].cost = bxi_winograd_cost(conv, BXI_SMALL_TILE);
    return 2;
}

const bxi_cpu_method bxi_cpu_winograd = {.name = "winograd", .offer = offer, .run = run};
