/* Gather, scatter, cumulative sums and sorting. axis.cu names each kernel's arrays. */
#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/runtime/fault.h"

#include "backend/cuda/index/axis_shared.h"

enum {
    LONGEST_SEARCHED_LINE = 32, /* of updates; longer ones are sorted by target first */
    SCAN_STEPS = 64,            /* that a thread takes at least, before a line is cut into segments */
    SORT_ENTRY_BYTES = 16,
};

/* Arrays that are walked together, each with the step that it takes along the working axis. */
typedef struct walk {
    bx_shape shape;
    int axis, count;
    bxi_array arrays[BXI_CUDA_POINT_ARRAYS];
    int64_t steps[BXI_CUDA_POINT_ARRAYS];
    bool wide;
} walk;

/* With `stays`, a point's position along the axis does not move it in this array: only steps do. */
static void add_array(walk *arrays, const bxi_array *array, bool stays) {
    arrays->wide |= bxi_cuda_is_wide(array);
    arrays->steps[arrays->count] = array->strides[arrays->axis];
    bxi_array *added = &arrays->arrays[arrays->count++];
    *added = *array;
    added->shape = arrays->shape;
    if (stays) added->strides[arrays->axis] = 0;
}

static walk lines_of(const bxi_array *source, const bxi_array *target, int axis) {
    walk lines = {.shape = source->shape, .axis = axis};
    lines.shape.dims[axis] = 1;
    add_array(&lines, source, true);
    add_array(&lines, target, true);
    return lines;
}

/* Orders the points as they lie in the array `leader`. */
static void order_points(bxi_loop_nest *nest, const walk *arrays, const bxi_array *leader) {
    bxi_loop loop;
    loop.shape = arrays->shape;
    loop.reduced = 0;
    loop.program.row_outputs = 0;
    bxi_loop_nest_build(nest, &loop, arrays->arrays, arrays->count, leader, 1);
}

/* A point is `width` elements along the nest's fastest axis. */
static bxi_cuda_points describe_points(const walk *arrays, const bxi_loop_nest *nest, int width) {
    bxi_cuda_points points = {.count = nest->rows / width, .rank = nest->rank};
    for (int i = 0; i < nest->rank; i++) {
        int axis = nest->rank - 1 - i, pack = i ? 1 : width;
        points.axes[i] = bxi_cuda_axis_of(nest->dims[axis] / pack);
        for (int j = 0; j < arrays->count; j++) points.arrays[j].strides[i] = nest->strides[j][axis] * pack;
    }
    for (int j = 0; j < arrays->count; j++) {
        points.arrays[j].data = bxi_array_data(&arrays->arrays[j]);
        points.arrays[j].step = arrays->steps[j];
    }
    return points;
}

static bxi_cuda_points points_of(const walk *arrays, const bxi_array *leader) {
    bxi_loop_nest nest;
    order_points(&nest, arrays, leader);
    return describe_points(arrays, &nest, 1);
}

static bxi_cuda_template kernel_for(const walk *arrays, const char *name) {
    return (bxi_cuda_template){.name = name,
                               .sources = {bxi_cuda_axis_shared_text, bxi_cuda_axis_text},
                               .dtype = arrays->arrays[0].dtype,
                               .wide = arrays->wide};
}

/* ---- Gather and scatter, whose first arrays are the source, the indices and the target ---- */

/* Whether whole packs share an index, as in an embedding's rows. */
static bool moves_packs(const walk *arrays, const bxi_loop_nest *nest, int width) {
    int fastest = nest->rank - 1;
    bool fits = nest->dims[fastest] % width == 0;
    for (int i = 0; fits && i < arrays->count; i++) {
        if (i == 0 || i == 2)
            fits = arrays->steps[i] % width == 0 &&
                   bxi_cuda_packs(&arrays->arrays[i], nest->strides[i], nest->rank, fastest, width);
        else
            fits = !nest->strides[i][fastest];
    }
    return fits;
}

/* Sets the kernel's WIDTH. `size` is that of the indexed axis. */
static bx_status run_indexed(bxi_launcher *launcher, bxi_cuda_template *kernel, const walk *arrays,
                             const bxi_array *leader, int64_t size) {
    bxi_loop_nest nest;
    order_points(&nest, arrays, leader);
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(leader->dtype);
    if (!moves_packs(arrays, &nest, width)) width = 1;
    bxi_cuda_set_number(kernel, "WIDTH", width);
    kernel->index_dtype = arrays->arrays[1].dtype;
    bxi_cuda_index_arguments arguments = {.points = describe_points(arrays, &nest, width),
                                          .length = arrays->shape.dims[arrays->axis]};
    if (!launcher->dry_run) BXI_TRY(bxi_cuda_fault_bounds(launcher->stream, size, &arguments.bounds));
    return bxi_cuda_run_template(launcher, kernel, bxi_cuda_grid_of(arguments.points.count), &arguments);
}

bx_status bxi_cuda_gather(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    walk arrays = {.shape = launch->out->shape, .axis = attrs->axis};
    add_array(&arrays, &launch->in[0], true);
    add_array(&arrays, &launch->in[1], false);
    add_array(&arrays, launch->out, false);
    bxi_cuda_template kernel = kernel_for(&arrays, "gather");
    return run_indexed(launcher, &kernel, &arrays, launch->out, launch->in[0].shape.dims[attrs->axis]);
}

/* ---- Sorting ---- */

static bx_status sort(bxi_launcher *launcher, const bxi_array *positions, const bxi_array *keys, int axis,
                      bxi_cuda_sort_arguments arguments) {
    walk lines = lines_of(keys, positions, axis);
    arguments.lines = points_of(&lines, &lines.arrays[0]);
    int64_t length = arguments.length = keys->shape.dims[axis], count = arguments.lines.count * length;
    arguments.run = bxi_cuda_min(bxi_cuda_power_above(length), BXI_CUDA_SORT_TILE);
    void *spare = NULL;
    if (length > arguments.run)
        BXI_TRY(bxi_cuda_scratch(launcher, (size_t)count * SORT_ENTRY_BYTES, &arguments.to));
    if (length > 2 * arguments.run)
        BXI_TRY(bxi_cuda_scratch(launcher, (size_t)count * SORT_ENTRY_BYTES, &spare));

    bxi_cuda_template kernel = kernel_for(&lines, "sort_tiles");
    int64_t runs = arguments.lines.count * bxi_cuda_divide_up(length, arguments.run);
    bxi_cuda_grid tiles = {bxi_cuda_divide_up(runs * arguments.run, BXI_CUDA_SORT_TILE), BXI_CUDA_BLOCK, 1};
    BXI_TRY(bxi_cuda_run_template(launcher, &kernel, tiles, &arguments));

    kernel.name = "merge_runs";
    kernel.dtype = BX_I64; /* keys are alike by now */
    while (arguments.run < length) {
        arguments.run *= 2;
        arguments.from = arguments.to;
        arguments.to = arguments.run < length ? spare : NULL;
        spare = arguments.from;
        BXI_TRY(bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(count), &arguments));
    }
    return BX_OK;
}

bx_status bxi_cuda_argsort(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    return sort(launcher, launch->out, launch->in, attrs->axis,
                (bxi_cuda_sort_arguments){.descending = attrs->descending});
}

/* ---- Scatter ---- */

/* Lines that share their indices, as an embedding's columns do, share one sort. */
static bx_status order_by_target(bxi_launcher *launcher, bxi_array *order, const bxi_array *indices, int axis,
                                 int64_t size) {
    bxi_array distinct = *indices;
    for (int other = 0; other < distinct.shape.rank; other++)
        if (other != axis && !distinct.strides[other]) distinct.shape.dims[other] = 1;
    *order = bxi_array_dense_like(BX_I64, &distinct.shape, &distinct);
    BXI_TRY(bxi_cuda_scratch_array(launcher, order));
    BXI_TRY(sort(launcher, order, &distinct, axis, (bxi_cuda_sort_arguments){.wrap = size}));
    bxi_array_broadcast(order, &indices->shape);
    return BX_OK;
}

bx_status bxi_cuda_scatter(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    const bxi_array *indices = &launch->in[1], *updates = &launch->in[2];
    int64_t length = updates->shape.dims[attrs->axis], size = launch->out->shape.dims[attrs->axis];
    BXI_TRY(bxi_cuda_copy(launcher, launch->out, &launch->in[0]));
    bool sorted = length > LONGEST_SEARCHED_LINE;
    bxi_array order = *indices, ranks = {.dtype = BX_I64, .shape = updates->shape};
    if (sorted) BXI_TRY(order_by_target(launcher, &order, indices, attrs->axis, size));
    ranks.strides[attrs->axis] = 1;

    walk arrays = {.shape = updates->shape, .axis = attrs->axis};
    add_array(&arrays, updates, true);
    add_array(&arrays, indices, true);
    add_array(&arrays, launch->out, true);
    add_array(&arrays, &order, true);
    add_array(&arrays, &ranks, false);
    bxi_cuda_template kernel = kernel_for(&arrays, "scatter");
    kernel.wide |= length > INT32_MAX / 2;
    bxi_cuda_set_number(&kernel, "COMBINE", attrs->combine);
    bxi_cuda_set_number(&kernel, "SORTED", sorted);
    return run_indexed(launcher, &kernel, &arrays, updates, size);
}

/* ---- Cumulative sums ---- */

static bx_status scan(bxi_launcher *launcher, const bxi_array *target, const bxi_array *source, int axis) {
    walk lines = lines_of(source, target, axis);
    bxi_cuda_scan_arguments arguments = {.lines = points_of(&lines, &lines.arrays[1]),
                                         .length = source->shape.dims[axis]};
    int64_t count = arguments.lines.count;
    bool by_warps =
        arguments.length >= BXI_CUDA_WARP / 2 && (target->strides[axis] == 1 || count < BXI_CUDA_WARP / 2);
    int lanes = by_warps ? BXI_CUDA_WARP : 1;
    int64_t wanted =
        bxi_cuda_divide_up((int64_t)launcher->gpu->processors * BXI_CUDA_BUSY_THREADS, count * lanes);
    arguments.segment_length =
        lanes * bxi_cuda_max(SCAN_STEPS, bxi_cuda_divide_up(arguments.length, wanted * lanes));
    arguments.segments = bxi_cuda_divide_up(arguments.length, arguments.segment_length);

    bxi_cuda_template kernel = kernel_for(&lines, "scan");
    bxi_cuda_set_number(&kernel, "LANES", lanes);
    bxi_cuda_set_number(&kernel, "STORES", false);
    bxi_cuda_grid grid = bxi_cuda_grid_of(count * arguments.segments * lanes);
    if (arguments.segments > 1) {
        bxi_array totals = bxi_array_dense(bxi_compute_dtype(source->dtype), source->device,
                                           &(bx_shape){2, {count, arguments.segments}}, BX_LAYOUT_ROW_MAJOR);
        BXI_TRY(bxi_cuda_scratch_array(launcher, &totals));
        arguments.totals = bxi_array_data(&totals);
        BXI_TRY(bxi_cuda_run_template(launcher, &kernel, grid, &arguments));
        BXI_TRY(scan(launcher, &totals, &totals, 1));
    }
    bxi_cuda_set_number(&kernel, "STORES", true);
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}

bx_status bxi_cuda_cumsum(bxi_launcher *launcher, const bxi_launch *launch) {
    return scan(launcher, launch->out, launch->in, ((const bxi_axis_attrs *)launch->attrs)->axis);
}
