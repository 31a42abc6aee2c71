/* Cumulative sums. scan.cu explains the two methods. */
#include "backend/cuda/index/walk.h"

#include "backend/cuda/index/scan_shared.h"

enum {
    LONGEST_SHORT_LINE = 512,
    FEWEST_SIDE_BY_SIDE = 16, /* lines, for a warp's loads to be worth taking across them */
    SHORTEST_STRIP = 64,
    MOST_PACKED_STEPS = 8,
    MOST_SINGLE_STEPS = 16,
    NODE_BYTES_PER_BYTE = 2, /* half of a node is marks */
};

static bxi_cuda_template kernel_for(const bxi_cuda_walk *walk, const char *name, int combine) {
    return (bxi_cuda_template){.name = name,
                               .sources = {bxi_cuda_walk_shared_text, bxi_cuda_scan_shared_text,
                                           bxi_cuda_walk_text, bxi_cuda_scan_text},
                               .dtype = walk->arrays[BXI_SCAN_SOURCE].dtype,
                               .wide = walk->wide,
                               .numbers = {{"COMBINE", combine}}};
}

/* Whether every line is contiguous, and starts where a pack may. */
static bool has_packed_lines(const bxi_array *array, int axis, int width) {
    int64_t strides[BX_MAX_RANK];
    for (int i = 0; i < array->shape.rank; i++) strides[i] = array->shape.dims[i] > 1 ? array->strides[i] : 0;
    return bxi_cuda_packs(array, strides, array->shape.rank, axis, width);
}

static bx_status scan_tiles(bxi_launcher *launcher, const bxi_cuda_walk *walk, const bxi_array *result,
                            const bxi_array *source, int combine) {
    bxi_cuda_tile_scan_arguments arguments = {.lines = bxi_cuda_points_of(walk, BXI_SCAN_RESULT),
                                              .length = source->shape.dims[walk->axis]};
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(source->dtype);
    if (!has_packed_lines(source, walk->axis, width) || !has_packed_lines(result, walk->axis, width))
        width = 1;
    int64_t rows = bxi_cuda_divide_up(arguments.length, (int64_t)BXI_CUDA_BLOCK * width);
    int64_t steps =
        bxi_cuda_min(bxi_cuda_power_above(rows), width > 1 ? MOST_PACKED_STEPS : MOST_SINGLE_STEPS);
    int64_t tiles = bxi_cuda_divide_up(rows, steps);
    arguments.tiles = bxi_cuda_parts_of(&arguments.lines, BXI_SCAN_RESULT, tiles);

    for (int64_t nodes = tiles; nodes > 1; nodes = bxi_cuda_divide_up(nodes, BXI_CUDA_WARP)) {
        arguments.level_starts[arguments.levels++] = arguments.nodes;
        arguments.nodes += nodes;
    }
    size_t node_bytes = NODE_BYTES_PER_BYTE * bx_dtype_size(bxi_compute_dtype(source->dtype));
    if (tiles > 1)
        BXI_TRY(bxi_cuda_zeroed_scratch(
            launcher, (size_t)(arguments.lines.count * arguments.nodes) * node_bytes, &arguments.tree));
    bxi_cuda_template kernel = kernel_for(walk, "scan_tiles", combine);
    bxi_cuda_set_number(&kernel, "WIDTH", width);
    bxi_cuda_set_number(&kernel, "STEPS", steps);
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of_parts(&arguments.tiles), &arguments);
}

static bx_status scan(bxi_launcher *launcher, const bxi_array *result, const bxi_array *source, int axis,
                      int combine);

/* Long lines that are too few to fill the GPU are cut into strips, and read twice. */
static bx_status scan_strips(bxi_launcher *launcher, const bxi_cuda_walk *walk, int64_t length, int64_t lanes,
                             int combine) {
    bxi_cuda_strip_scan_arguments arguments = {.lines = bxi_cuda_points_of(walk, BXI_SCAN_RESULT),
                                               .length = length};
    int64_t count = arguments.lines.count, stride = lanes * BXI_SCAN_STRIP_STEPS;
    int64_t wanted =
        bxi_cuda_divide_up((int64_t)launcher->gpu->processors * BXI_CUDA_BUSY_THREADS, count * lanes);
    int64_t each = bxi_cuda_max(lanes * SHORTEST_STRIP, bxi_cuda_divide_up(length, wanted));
    arguments.line_count = bxi_cuda_axis_of(count);
    arguments.strip_length = bxi_cuda_divide_up(bxi_cuda_min(each, length), stride) * stride;
    arguments.strips = bxi_cuda_divide_up(length, arguments.strip_length);

    bxi_cuda_template kernel = kernel_for(walk, "scan_strips", combine);
    bxi_cuda_set_number(&kernel, "LANES", lanes);
    bxi_cuda_set_number(&kernel, "STORES", false);
    bxi_cuda_grid grid = bxi_cuda_grid_of(count * arguments.strips * lanes);
    if (arguments.strips > 1) {
        bx_shape shape = {.rank = 2, .dims = {count, arguments.strips}};
        bxi_array totals = bxi_array_dense(bxi_compute_dtype(kernel.dtype), BX_CUDA(launcher->gpu->index),
                                           &shape, BX_LAYOUT_ROW_MAJOR);
        BXI_TRY(bxi_cuda_scratch_array(launcher, &totals));
        arguments.totals = bxi_array_data(&totals);
        BXI_TRY(bxi_cuda_run_template(launcher, &kernel, grid, &arguments));
        BXI_TRY(scan(launcher, &totals, &totals, 1, combine));
    }
    bxi_cuda_set_number(&kernel, "STORES", true);
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}

/* The result may be the source itself. */
static bx_status scan(bxi_launcher *launcher, const bxi_array *result, const bxi_array *source, int axis,
                      int combine) {
    bxi_cuda_walk walk = bxi_cuda_walk_of_lines(&source->shape, axis);
    bxi_cuda_add_lines(&walk, BXI_SCAN_SOURCE, source);
    bxi_cuda_add_lines(&walk, BXI_SCAN_RESULT, result);
    int64_t length = source->shape.dims[axis];
    if (result->strides[axis] >= FEWEST_SIDE_BY_SIDE) return scan_strips(launcher, &walk, length, 1, combine);
    if (length > LONGEST_SHORT_LINE) return scan_tiles(launcher, &walk, result, source, combine);
    int64_t lanes = bxi_cuda_power_above(bxi_cuda_divide_up(length, BXI_SCAN_STRIP_STEPS));
    return scan_strips(launcher, &walk, length, bxi_cuda_min(lanes, BXI_CUDA_WARP), combine);
}

bx_status bxi_cuda_cumsum(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    return scan(launcher, launch->out, launch->in, attrs->axis,
                attrs->combine ? attrs->combine : BXI_COMBINE_ADD);
}
