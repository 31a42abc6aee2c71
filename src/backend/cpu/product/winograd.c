/*
 * Winograd's F(4x4, 3x3): tiles of the input and the filters are transformed to 36 points, multiplied point
 * by point as matrices of channels, and transformed back. That takes a quarter of the multiplications.
 *
 * Where tiles are few, fetching the weights' points takes longer than multiplying by them. F(2x2, 3x3) has
 * only 16 points, and serves there.
 *
 * Tiles go through these steps in blocks, whose points stay in cache. Where blocks are plenty, each thread
 * takes its own. Otherwise the team transforms one block together, and then shares out its columns.
 */
#include "backend/cpu/product/winograd.h"

#include "backend/cpu/product/convolutions.h"
#include "backend/cpu/product/panels.h"
#include "backend/cpu/product/workspace.h"
#include "backend/cpu/vendor/gemm.h"
#include "base/error.h"

#include <math.h>

/* Measured, in multiplications: fetching a weight from memory, and transforming one point of one channel. */
#define FETCH_COST_PER_LANE 2.25
#define TRANSFORM_COST 16.0

enum {
    CACHED_WEIGHTS = 1 << 13, /* pairs of channels whose points can stay in the second-level cache */
    SMALL_BLOCK_TILES = 24,
    LARGE_BLOCK_TILES = 54,
    LARGE_STRIP_COLUMNS = 256,
};

typedef struct winograd_job {
    bxi_tiling tiling;
    bxi_panels panels;
    const float *weights;
    bxi_finish finish;
    const bxi_winograd_transforms *transforms;
    int64_t points, tiles, blocks;
    int64_t strip_panels; /* multiplied before their outputs are transformed */
    bxi_points inputs, products;
    bxi_range block; /* that the team is on */
    bxi_grid grid;
    bxi_workspace workspace;
    size_t pixel_table, input_rows, product_rows, input_points, product_points;
} winograd_job;

bool bxi_winograd_applies(const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    const bx_shape *w = &bxi_conv_arrays_of(launch).w->shape;
    bool applies = w->rank == 4 && attrs->groups == 1;
    for (int axis = 0; axis < 2; axis++)
        applies &=
            w->dims[axis + 2] == 3 && attrs->window.stride[axis] == 1 && attrs->window.dilation[axis] == 1;
    return applies;
}

/* In multiplications for one pair of channels. */
static double cost_of(bxi_conv_arrays arrays, int tile) {
    const int64_t *y = arrays.y->shape.dims, *w = arrays.w->shape.dims;
    int64_t lanes = bxi_cpu_packed_primitives()->lanes;
    double tiles = (double)(y[0] * bxi_divide_up(y[2], tile) * bxi_divide_up(y[3], tile));
    double filters = (double)(bxi_divide_up(w[0], lanes) * lanes),
           channels = (double)(bxi_divide_up(w[1], lanes) * lanes);
    double products = fmax(tiles, FETCH_COST_PER_LANE * (double)lanes);
    double transforms = tiles * TRANSFORM_COST * (channels + filters) / ((double)w[1] * filters);
    return (double)bxi_tile_points(tile) * (products + transforms);
}

int bxi_winograd_tile_for(const bxi_launch *launch) {
    bxi_conv_arrays arrays = bxi_conv_arrays_of(launch);
    const int64_t *y = arrays.y->shape.dims;
    double direct = 9 * (double)(y[0] * y[2] * y[3]), large = cost_of(arrays, BXI_LARGE_TILE);
    if (launch->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD &&
        cost_of(arrays, BXI_SMALL_TILE) < fmin(direct, large))
        return BXI_SMALL_TILE;
    return large < direct ? BXI_LARGE_TILE : 0;
}

bxi_tiling bxi_tiling_of(bxi_windows windows, const bxi_array *output, int tile) {
    bxi_tiling tiling = {windows, windows};
    tiling.outputs.data = bxi_array_data(output);
    tiling.outputs.pixel_stride = output->shape.dims[1];
    for (int i = 1; i < BXI_MAX_SPATIAL; i++) {
        bxi_window_axis axis = windows.axes[i];
        int64_t tiles = bxi_divide_up(axis.outputs, tile);
        tiling.inputs.axes[i] = (bxi_window_axis){axis.inputs, tiles, tile + 2, tile, 1, axis.pad};
        tiling.outputs.axes[i] = (bxi_window_axis){axis.outputs, tiles, tile, tile, 1, 0};
    }
    return tiling;
}

bxi_points bxi_points_for(int64_t items, int64_t width) {
    int64_t item_stride = bxi_divide_up(width, 16) * 16;
    return (bxi_points){NULL, bxi_point_stride(items * item_stride), item_stride};
}

static void *region(const winograd_job *job, int thread, size_t offset) {
    return bxi_workspace_at(&job->workspace, thread, offset);
}

static void transform_inputs(const winograd_job *job, int thread, bxi_range tiles, bxi_points points) {
    int64_t count = tiles.end - tiles.begin;
    bxi_pixel_table pixels =
        bxi_windows_locate(&job->tiling.inputs, tiles.begin, count, region(job, thread, job->pixel_table));
    job->transforms->inputs_to_points(&(bxi_tile_transform){count, job->panels.depth, pixels, points});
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

/* From the points of some tiles' inputs to the outputs of some panels. */
static void finish_tiles(const winograd_job *job, int thread, bxi_range tiles, bxi_points inputs,
                         bxi_range panels) {
    int64_t count = tiles.end - tiles.begin;
    bxi_points products = bxi_points_at(job->products, region(job, thread, job->product_points), 0);
    bxi_panel_product product = {
        .rows = count,
        .taps = 1,
        .depth = job->panels.depth,
        .a = bxi_rows_locate(inputs.data, inputs.item_stride, count, region(job, thread, job->input_rows)),
        .c = bxi_rows_locate(products.data, products.item_stride, count,
                             region(job, thread, job->product_rows)),
        .a_step = 1,
        .b_step = job->panels.width};
    bxi_tile_transform transform = {.tiles = count,
                                    .pixels = bxi_windows_locate(&job->tiling.outputs, tiles.begin, count,
                                                                 region(job, thread, job->pixel_table)),
                                    .points = products,
                                    .unused = job->tiling.outputs.outside};
    for (bxi_range strip = {0, panels.begin}; strip.end < panels.end;) {
        strip = (bxi_range){strip.end, bxi_smaller(strip.end + job->strip_panels, panels.end)};
        multiply_points(job, product, strip, strip.end < panels.end ? strip.end : panels.begin);
        transform.pixels.offset = bxi_panel_start(&job->panels, strip.begin);
        transform.channels = bxi_panel_start(&job->panels, strip.end) - transform.pixels.offset;
        transform.finish = bxi_finish_from(job->finish, transform.pixels.offset);
        job->transforms->points_to_outputs(&transform);
    }
}

static void run_own_blocks(const void *context, int thread, int64_t begin, int64_t end) {
    const winograd_job *job = context;
    bxi_points inputs = bxi_points_at(job->inputs, region(job, thread, job->input_points), 0);
    for (int64_t block = begin; block < end; block++) {
        bxi_range tiles = bxi_share(job->tiles, job->blocks, block);
        transform_inputs(job, thread, tiles, inputs);
        finish_tiles(job, thread, tiles, inputs, (bxi_range){0, job->panels.count});
    }
}

static void transform_shared_inputs(const void *context, int thread, int64_t begin, int64_t end) {
    const winograd_job *job = context;
    transform_inputs(job, thread, (bxi_range){job->block.begin + begin, job->block.begin + end},
                     bxi_points_at(job->inputs, job->inputs.data, begin));
}

static void finish_shared_tiles(const void *context, int thread, int64_t begin, int64_t end) {
    const winograd_job *job = context;
    for (int64_t task = begin; task < end; task++) {
        bxi_range rows =
            bxi_share(job->block.end - job->block.begin, job->grid.down, task / job->grid.across);
        finish_tiles(job, thread, (bxi_range){job->block.begin + rows.begin, job->block.begin + rows.end},
                     bxi_points_at(job->inputs, job->inputs.data, rows.begin),
                     bxi_share(job->panels.count, job->grid.across, task % job->grid.across));
    }
}

static bx_status run_shared_blocks(winograd_job *job, int threads) {
    job->inputs.data = bxi_cpu_allocate((size_t)(job->points * job->inputs.point_stride) * sizeof(float));
    if (!job->inputs.data) return BX_ERROR_MEMORY;
    for (int64_t block = 0; block < job->blocks; block++) {
        job->block = bxi_share(job->tiles, job->blocks, block);
        int64_t count = job->block.end - job->block.begin;
        job->grid = bxi_grid_for(threads, count, job->panels.count, job->panels.width);
        bxi_parallel(threads, count, transform_shared_inputs, job);
        bxi_parallel(threads, job->grid.down * job->grid.across, finish_shared_tiles, job);
    }
    bxi_cpu_free(job->inputs.data);
    return BX_OK;
}

/* Gives whether the team shares each block. */
static bool plan_blocks(winograd_job *job, int threads) {
    const bxi_panels *panels = &job->panels;
    bool cached = panels->depth * panels->columns < CACHED_WEIGHTS;
    int64_t block_tiles = cached ? SMALL_BLOCK_TILES : LARGE_BLOCK_TILES;
    int64_t strip_columns = bxi_smaller(bxi_larger(panels->depth, BXI_MOST_PANEL_WIDTH), LARGE_STRIP_COLUMNS);
    job->strip_panels = bxi_smaller(bxi_divide_up(strip_columns, panels->width), panels->count);
    job->blocks = bxi_divide_up(job->tiles, block_tiles);
    bool shared = job->blocks < threads;
    if (!shared) job->blocks = bxi_smaller(bxi_divide_up(job->blocks, threads) * threads, job->tiles);
    block_tiles = bxi_divide_up(job->tiles, job->blocks);

    job->inputs = bxi_points_for(block_tiles, panels->depth);
    job->products = bxi_points_for(block_tiles, job->strip_panels * panels->width);
    bxi_workspace *workspace = &job->workspace;
    job->pixel_table = bxi_workspace_add(workspace, job->points * block_tiles, sizeof(float *));
    job->input_rows = bxi_workspace_add(workspace, block_tiles, sizeof(float *));
    job->product_rows = bxi_workspace_add(workspace, block_tiles, sizeof(float *));
    job->product_points =
        bxi_workspace_add(workspace, job->points * job->products.point_stride, sizeof(float));
    if (!shared)
        job->input_points =
            bxi_workspace_add(workspace, job->points * job->inputs.point_stride, sizeof(float));
    return shared;
}

bx_status bxi_winograd_convolve(const bxi_launch *launch, int tile) {
    bool backward = launch->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    winograd_job job = {.tiling =
                            bxi_tiling_of(backward ? bxi_flipped_windows_of(launch) : bxi_windows_of(launch),
                                          launch->out, tile),
                        .transforms = &bxi_cpu_packed_primitives()->by_tile[tile],
                        .points = bxi_tile_points(tile),
                        .panels = bxi_panels_of(&launch->in[1], 1, backward),
                        .finish = bxi_finish_of(launch)};
    job.tiles = bxi_window_count(&job.tiling.inputs);
    int threads = bxi_threads_for(job.tiles * job.panels.count,
                                  bxi_conv_multiplications(bxi_conv_arrays_of(launch)) / 8);
    bool shared = plan_blocks(&job, threads);

    bxi_derived *weights;
    BXI_TRY(bxi_weights_pack(&launch->in[1], &job.panels, tile, &weights));
    job.weights = weights->data;
    bx_status status = bxi_workspace_allocate(&job.workspace, job.panels.depth + job.panels.columns, threads);
    job.tiling.inputs.outside = job.tiling.outputs.outside = job.workspace.zeros;
    if (status == BX_OK && shared) status = run_shared_blocks(&job, threads);
    if (status == BX_OK && !shared) bxi_parallel_evenly(threads, job.blocks, run_own_blocks, &job);
    bxi_cpu_free(job.workspace.zeros);
    bxi_release(weights);
    return status;
}
