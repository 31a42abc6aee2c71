/*
 * Weight gradients, direct and by Winograd's transform. Both sum products of x and dy over pixels, or tiles.
 *
 * A thread takes a portion of those and a strip of dw's panels. It copies or transforms them a block at a
 * time, and adds their products to its portion's own copy of dw. The copies are added up in order at the end.
 */
#include "backend/cpu/product/direct.h"
#include "backend/cpu/product/method.h"
#include "backend/cpu/product/panels.h"
#include "backend/cpu/product/winograd.h"
#include "backend/cpu/product/workspace.h"
#include "backend/cpu/vector/primitives.h"
#include "base/error.h"

/* A block is some pixels or tiles, summed over together. A band is some rows of dw's panels. */
enum {
    BLOCK_PIXELS = 128,
    BAND_COLUMNS = 192,
    BLOCK_TILES = 64,
    BAND_CHANNELS = 48,
    POINTS = (BXI_LARGE_TILE + 2) * (BXI_LARGE_TILE + 2),
};

typedef struct gradient_job gradient_job;

/* What one thread is working on. */
typedef struct portion {
    const gradient_job *job;
    int thread;
    bxi_range items, strip;
    float *sums;
} portion;

struct gradient_job {
    bxi_windows x, dy; /* over pixels, or tiles */
    bxi_panels panels;
    int64_t block_items;
    void (*add_block)(const portion *part);
    bxi_grid grid;
    float *sums;
    bxi_points x_points, dy_points, product_points; /* layouts; a direct gradient has one point */
    bxi_workspace workspace;
    size_t x_table, dy_table, a_rows, c_rows, x_block, dy_block, products;
};

static void *region(const portion *part, size_t offset) {
    return bxi_workspace_at(&part->job->workspace, part->thread, offset);
}

static bxi_pixel_table locate(const portion *part, const bxi_windows *windows, size_t table) {
    return bxi_windows_locate(windows, part->items.begin, part->items.end - part->items.begin,
                              region(part, table));
}

/* As a row of a matrix, a window is its taps' channels one after another. Copies some of those columns. */
static void unfold(const portion *part, bxi_pixel_table pixels, int64_t run, int64_t first, int64_t count) {
    const gradient_job *job = part->job;
    float *target = region(part, job->x_block);
    for (int64_t column = first, length; column < first + count; column += length) {
        length = bxi_smaller(run - column % run, first + count - column);
        float *const *sources = pixels.pointers + column / run * pixels.tap_stride;
        for (int64_t i = 0, offset = pixels.offset + column % run; i < pixels.tap_stride; i++)
            memcpy(target + i * job->x_points.item_stride + column - first, sources[i] + offset,
                   (size_t)length * sizeof(float));
    }
}

static float *dy_panel(const portion *part, int64_t panel) {
    const gradient_job *job = part->job;
    return (float *)region(part, job->dy_block) +
           (panel - part->strip.begin) * job->block_items * job->panels.width;
}

static void add_pixels(const portion *part) {
    const gradient_job *job = part->job;
    const bxi_panels *panels = &job->panels;
    int64_t count = part->items.end - part->items.begin, channels = job->dy.pixel_stride;
    for (int64_t panel = part->strip.begin; panel < part->strip.end; panel++) {
        bxi_tile source = {.data =
                               job->dy.data + part->items.begin * channels + bxi_panel_start(panels, panel),
                           .row = channels,
                           .column = 1};
        int64_t columns = bxi_panel_columns(panels, panel);
        if (columns < panels->width)
            memset(dy_panel(part, panel), 0, (size_t)(count * panels->width) * sizeof(float));
        bxi_move_tile((bxi_tile){.data = dy_panel(part, panel), .row = panels->width, .column = 1}, source,
                      count, columns, BX_F32);
    }
    bxi_pixel_table pixels = locate(part, &job->x, job->x_table);
    int64_t rows = panels->taps * panels->depth, run = rows / bxi_window_taps(&job->x);
    bxi_panel_product product = {.taps = 1,
                                 .depth = count,
                                 .a_step = job->x_points.item_stride,
                                 .b_step = panels->width,
                                 .accumulate = true};
    for (int64_t top = 0; top < rows; top += product.rows) {
        product.rows = bxi_smaller(BAND_COLUMNS, rows - top);
        product.a = bxi_rows_locate(region(part, job->x_block), 1, product.rows, region(part, job->a_rows));
        product.c = bxi_rows_locate(part->sums + top * panels->width, panels->width, product.rows,
                                    region(part, job->c_rows));
        for (int64_t panel = part->strip.begin; panel < part->strip.end; panel++) {
            pixels.offset = panel / panels->per_group * panels->depth;
            if (panel == part->strip.begin || panel % panels->per_group == 0)
                unfold(part, pixels, run, top, product.rows);
            product.columns = bxi_panel_columns(panels, panel);
            product.b = dy_panel(part, panel);
            product.c.offset = panel * bxi_panel_size(panels);
            bxi_cpu_packed_primitives()->multiply(&product);
        }
    }
}

static bxi_points dy_points_of(const portion *part, int64_t panel) {
    const gradient_job *job = part->job;
    int64_t start = (panel - part->strip.begin) * POINTS * job->dy_points.point_stride;
    return bxi_points_at(job->dy_points, (float *)region(part, job->dy_block) + start, 0);
}

/* Multiplies the points of a band of x's channels with those of one panel of dy. */
static void add_band(const portion *part, bxi_panel_product product, int64_t top, int64_t panel) {
    const gradient_job *job = part->job;
    const bxi_panels *panels = &job->panels;
    const bxi_packed_primitives *primitives = bxi_cpu_packed_primitives();
    bxi_points dy = dy_points_of(part, panel);
    int64_t columns = bxi_panel_columns(panels, panel);
    product.columns = bxi_divide_up(columns, primitives->lanes) * primitives->lanes;
    for (int64_t point = 0; point < POINTS; point++) {
        product.a.offset = point * job->x_points.point_stride;
        product.c.offset = point * job->product_points.point_stride;
        product.b = dy.data + point * dy.point_stride;
        product.ahead = product.b + dy.point_stride;
        product.ahead_count = product.depth * dy.item_stride;
        primitives->multiply(&product);
    }
    bxi_points taps = {.data = part->sums + panel * bxi_panel_size(panels) + top * panels->width,
                       .point_stride = panels->depth * panels->width,
                       .item_stride = panels->width};
    primitives->points_to_filters(&(bxi_filter_transform){
        .count = product.rows,
        .width = columns,
        .taps = taps,
        .points = bxi_points_at(job->product_points, region(part, job->products), 0)});
}

static void add_tiles(const portion *part) {
    const gradient_job *job = part->job;
    const bxi_panels *panels = &job->panels;
    const bxi_packed_primitives *primitives = bxi_cpu_packed_primitives();
    int64_t count = part->items.end - part->items.begin;
    bxi_pixel_table x = locate(part, &job->x, job->x_table), dy = locate(part, &job->dy, job->dy_table);
    for (int64_t panel = part->strip.begin; panel < part->strip.end; panel++) {
        dy.offset = bxi_panel_start(panels, panel);
        primitives->outputs_to_points(&(bxi_tile_transform){.tiles = count,
                                                            .channels = bxi_panel_columns(panels, panel),
                                                            .pixels = dy,
                                                            .points = dy_points_of(part, panel)});
    }
    bxi_points x_points = bxi_points_at(job->x_points, region(part, job->x_block), 0);
    bxi_panel_product product = {
        .taps = 1,
        .depth = count,
        .a = bxi_rows_locate(x_points.data, 1, BAND_CHANNELS, region(part, job->a_rows)),
        .c = bxi_rows_locate(region(part, job->products), job->product_points.item_stride, BAND_CHANNELS,
                             region(part, job->c_rows)),
        .a_step = x_points.item_stride,
        .b_step = job->dy_points.item_stride};
    for (; x.offset < panels->depth; x.offset += product.rows) {
        product.rows = bxi_smaller(BAND_CHANNELS, panels->depth - x.offset);
        primitives->by_tile[BXI_LARGE_TILE].inputs_to_points(
            &(bxi_tile_transform){.tiles = count, .channels = product.rows, .pixels = x, .points = x_points});
        for (int64_t panel = part->strip.begin; panel < part->strip.end; panel++)
            add_band(part, product, x.offset, panel);
    }
}

/* A task is a rectangle of the grid. */
static void add_portions(const void *context, int thread, int64_t begin, int64_t end) {
    const gradient_job *job = context;
    int64_t panel_size = bxi_panel_size(&job->panels);
    for (int64_t task = begin; task < end; task++) {
        int64_t copy = task / job->grid.across;
        bxi_range items = bxi_part_of(bxi_window_count(&job->x), job->grid.down, copy);
        portion part = {.job = job,
                        .thread = thread,
                        .strip = bxi_part_of(job->panels.count, job->grid.across, task % job->grid.across),
                        .sums = job->sums + copy * job->panels.count * panel_size};
        memset(part.sums + part.strip.begin * panel_size, 0,
               (size_t)((part.strip.end - part.strip.begin) * panel_size) * sizeof(float));
        int64_t count = items.end - items.begin, blocks = bxi_divide_up(count, job->block_items);
        for (int64_t block = 0; block < blocks; block++) {
            bxi_range within = bxi_part_of(count, blocks, block);
            part.items = (bxi_range){items.begin + within.begin, items.begin + within.end};
            job->add_block(&part);
        }
    }
}

static bx_status run_gradient(gradient_job *job, const bxi_product *conv, int64_t points, int64_t band) {
    const bxi_panels *panels = &job->panels;
    int64_t items = bxi_window_count(&job->x);
    int threads = bxi_threads_for(items * panels->count, bxi_product_multiplications(conv) / 4);
    job->grid = bxi_grid_for(threads, items, panels->count, panels->width);
    job->x_points = bxi_points_for(job->block_items, bxi_point_stride(band));
    job->dy_points = bxi_points_for(job->block_items, panels->width);
    job->product_points = bxi_points_for(band, panels->width);

    bxi_workspace *workspace = &job->workspace;
    int64_t strip = bxi_divide_up(panels->count, job->grid.across);
    job->x_table = bxi_workspace_add(workspace, bxi_window_taps(&job->x) * job->block_items, sizeof(float *));
    job->dy_table = bxi_workspace_add(workspace, points * job->block_items, sizeof(float *));
    job->a_rows = bxi_workspace_add(workspace, band, sizeof(float *));
    job->c_rows = bxi_workspace_add(workspace, band, sizeof(float *));
    job->x_block = bxi_workspace_add(workspace, points * job->x_points.point_stride, sizeof(float));
    job->dy_block = bxi_workspace_add(workspace, strip * points * job->dy_points.point_stride, sizeof(float));
    job->products = bxi_workspace_add(workspace, points * job->product_points.point_stride, sizeof(float));
    int64_t longest_run = job->x.pixel_stride * panels->taps + job->dy.pixel_stride;
    BXI_TRY(bxi_workspace_allocate(workspace, longest_run, threads));
    job->x.outside = job->dy.outside = workspace->zeros;

    job->sums =
        bxi_cpu_allocate((size_t)(job->grid.down * panels->count * bxi_panel_size(panels)) * sizeof(float));
    if (job->sums) bxi_parallel(threads, job->grid.down * job->grid.across, add_portions, job);
    bx_status status =
        job->sums ? bxi_weights_unpack(bxi_conv_w(conv), panels, job->sums, job->grid.down) : BX_ERROR_MEMORY;
    bxi_cpu_free(job->sums);
    bxi_workspace_free(workspace);
    return status;
}

static bx_status run_direct(const bxi_product *conv) {
    const bxi_array *dy = bxi_conv_y(conv);
    gradient_job job = {.x = bxi_windows_of(conv),
                        .dy = {.data = bxi_array_data(dy), .pixel_stride = dy->shape.dims[1]},
                        .panels = bxi_panels_of(bxi_conv_w(conv), conv->conv.groups, false),
                        .block_items = BLOCK_PIXELS,
                        .add_block = add_pixels};
    bxi_array padded = {0};
    bx_status status =
        bxi_should_merge_rows(conv) ? bxi_merge_rows(&job.x, bxi_conv_x(conv), &padded) : BX_OK;
    if (status == BX_OK) status = run_gradient(&job, conv, 1, BAND_COLUMNS);
    bxi_array_release(&padded);
    return status;
}

static bx_status run_winograd(const bxi_product *conv) {
    bxi_tiling tiling = bxi_tiling_of(bxi_windows_of(conv), bxi_conv_y(conv), BXI_LARGE_TILE);
    gradient_job job = {.x = tiling.inputs,
                        .dy = tiling.outputs,
                        .panels = bxi_panels_of(bxi_conv_w(conv), 1, false),
                        .block_items = BLOCK_TILES,
                        .add_block = add_tiles};
    return run_gradient(&job, conv, POINTS, BAND_CHANNELS);
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)outcome;
    return (candidate->variant == BXI_NO_TILE ? run_direct : run_winograd)(&problem->product);
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    static const bxi_form either_layout = {
        .widens = true, .layout = BX_LAYOUT_CHANNELS_LAST, .takes = bxi_has_either_layout};
    if (conv->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD || bxi_compute_dtype(bxi_conv_w(conv)->dtype) != BX_F32)
        return 0;
    candidates[0] = (bxi_cpu_candidate){
        .name = "direct",
        .variant = BXI_NO_TILE,
        .cost = bxi_direct_cost(conv),
        .forms = {[BXI_ROLE_LEFT] = bxi_should_merge_rows(conv) ? NULL : &bxi_channels_last_form,
                  [BXI_ROLE_RIGHT] = &bxi_channels_last_form,
                  [BXI_ROLE_RESULT] = &either_layout}};
    if (!bxi_winograd_applies(conv)) return 1;
    candidates[1] = candidates[0];
    candidates[1].name = "winograd 4x4";
    candidates[1].variant = BXI_LARGE_TILE;
    candidates[1].cost = bxi_winograd_cost(conv, BXI_LARGE_TILE);
    candidates[1].forms[BXI_ROLE_LEFT] = &bxi_channels_last_form;
    return 2;
}

const bxi_cpu_method bxi_cpu_weight_gradient = {.name = "weight gradient", .offer = offer, .run = run};
