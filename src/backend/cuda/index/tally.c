#include "backend/cuda/index/tally.h"

#include "backend/cuda/index/walk.h"
#include "backend/cuda/runtime/fault.h"

#include "backend/cuda/index/tally_shared.h"

enum {
    LONGEST_SHARED_TABLE = 4096, /* cells, which every GPU's shared memory holds */
    LONGEST_LONE_LINE = 4096,    /* updates. One block takes so few faster than a grid does */
    FEWEST_BUSY_LINES = 64,
    WIDEST_TALLIED_ROW = 4, /* wider rows share the cost of a sort... */
    FEW_UPDATES = 1 << 21,  /* ...unless they are so few that its launches count */
    SMALL_TABLE = 1 << 18,
    MOST_CELLS_PER_UPDATE = 2,
    SPREAD_CELLS = 1 << 14, /* a smaller table is copied, so that fewer updates wait for one cell */
    MOST_COPIES = 32,
    UPDATES_PER_THREAD = 4,
    LEAST_SPARE_BITS = 26, /* below the largest update's lowest. With fewer, a second plane saves a round */
};

static int axis_of(const bxi_launch *scatter) {
    return ((const bxi_axis_attrs *)scatter->attrs)->axis;
}

static int combine_of(const bxi_launch *scatter) {
    return ((const bxi_axis_attrs *)scatter->attrs)->combine;
}

/* How many updates share each index. */
static int64_t row_width(const bxi_launch *scatter) {
    const bxi_array *indices = &scatter->in[BXI_SCATTER_INDICES];
    int64_t width = 1;
    for (int axis = 0; axis < indices->shape.rank; axis++)
        if (axis != axis_of(scatter) && !indices->strides[axis]) width *= indices->shape.dims[axis];
    return width;
}

static bool goes_by_lines(const bxi_launch *scatter) {
    const bxi_array *updates = &scatter->in[BXI_SCATTER_UPDATES];
    int axis = axis_of(scatter);
    int64_t length = updates->shape.dims[axis];
    return scatter->in[BXI_SCATTER_BASE].shape.dims[axis] <= LONGEST_SHARED_TABLE &&
           llabs(updates->strides[axis]) <= 1 &&
           (length <= LONGEST_LONE_LINE || bxi_array_numel(updates) / length >= FEWEST_BUSY_LINES);
}

bool bxi_cuda_tallies(const bxi_launch *scatter) {
    const bxi_array *updates = &scatter->in[BXI_SCATTER_UPDATES];
    int combine = combine_of(scatter);
    int64_t length = updates->shape.dims[axis_of(scatter)], count = bxi_array_numel(updates),
            cells = bxi_array_numel(&scatter->in[BXI_SCATTER_BASE]);
    if (combine == BXI_COMBINE_SET || combine == BXI_COMBINE_MUL ||
        (combine == BXI_COMBINE_ADD && updates->dtype == BX_F64) || length <= BXI_LONGEST_UNSORTED_SCATTER ||
        length > INT32_MAX)
        return false;
    if (goes_by_lines(scatter)) return true;
    return (cells <= SMALL_TABLE || cells / MOST_CELLS_PER_UPDATE <= count) &&
           (row_width(scatter) <= WIDEST_TALLIED_ROW || count <= FEW_UPDATES);
}

typedef struct tally_job {
    bxi_launcher *launcher;
    const bxi_launch *launch;
    bxi_cuda_template kernel;
    bxi_cuda_tally_arguments arguments;
    int64_t cell_bytes; /* in all planes */
} tally_job;

static bx_status tally_lines(tally_job *job) {
    const bxi_launch *launch = job->launch;
    bxi_cuda_walk walk = bxi_cuda_walk_of_lines(&launch->out->shape, axis_of(launch));
    for (int i = 0; i < BXI_TALLY_RESULT; i++) bxi_cuda_add_lines(&walk, i, &launch->in[i]);
    bxi_cuda_add_lines(&walk, BXI_TALLY_RESULT, launch->out);
    job->arguments.updates = bxi_cuda_points_of(&walk, BXI_TALLY_RESULT);
    int64_t size = launch->out->shape.dims[walk.axis];
    int64_t threads =
        bxi_cuda_power_above(bxi_cuda_max(job->arguments.length, size) / (INT64_C(2) * UPDATES_PER_THREAD));
    job->kernel.name = "tally_lines";
    job->kernel.wide = walk.wide;
    job->kernel.spec.shared_bytes = (uint32_t)(bxi_cuda_power_above(size) * job->cell_bytes);
    bxi_cuda_grid grid = {.blocks = job->arguments.updates.count,
                          .x =
                              (int)bxi_cuda_min(bxi_cuda_max(threads, BXI_CUDA_WARP), BXI_CUDA_LARGEST_BLOCK),
                          .y = 1};
    return bxi_cuda_run_template(job->launcher, &job->kernel, grid, &job->arguments);
}

static void describe_updates_and_cells(tally_job *job) {
    const bxi_launch *launch = job->launch;
    bxi_cuda_walk updates = {.shape = launch->in[BXI_SCATTER_UPDATES].shape, .axis = axis_of(launch)},
                  cells = {.shape = launch->out->shape, .axis = axis_of(launch)};
    bxi_cuda_add_elements(&updates, BXI_TALLY_INDICES, &launch->in[BXI_SCATTER_INDICES]);
    bxi_cuda_add_elements(&updates, BXI_TALLY_UPDATES, &launch->in[BXI_SCATTER_UPDATES]);
    bxi_cuda_add_lines(&updates, BXI_TALLY_RESULT, launch->out);
    bxi_cuda_add_elements(&cells, BXI_TALLY_BASE, &launch->in[BXI_SCATTER_BASE]);
    bxi_cuda_add_elements(&cells, BXI_TALLY_RESULT, launch->out);
    job->arguments.updates = bxi_cuda_points_of(&updates, BXI_TALLY_UPDATES);
    job->arguments.cells = bxi_cuda_points_of(&cells, BXI_TALLY_RESULT);
    job->kernel.wide = updates.wide || cells.wide;
}

static bx_status tally_all(tally_job *job) {
    bxi_launcher *launcher = job->launcher;
    bxi_cuda_tally_arguments *arguments = &job->arguments;
    describe_updates_and_cells(job);
    int64_t cells = arguments->cells.count,
            work = bxi_cuda_max(arguments->updates.count / UPDATES_PER_THREAD, cells);
    arguments->copies = (int)bxi_cuda_min(bxi_cuda_divide_up(SPREAD_CELLS, cells), MOST_COPIES);
    bxi_cuda_set_number(&job->kernel, "UPDATES_RANK", arguments->updates.rank);
    bxi_cuda_set_number(&job->kernel, "CELLS_RANK", arguments->cells.rank);
    bxi_cuda_set_number(&job->kernel, "IS_COPIED", arguments->copies > 1);
    void *board = NULL;
    BXI_TRY(
        bxi_cuda_scratch(launcher, (size_t)(cells * arguments->copies * job->cell_bytes), &arguments->table));
    BXI_TRY(bxi_cuda_scratch(launcher, sizeof *arguments->board, &board));
    arguments->board = board;

    int64_t most = bxi_cuda_min(INT64_C(4) * launcher->gpu->processors, BXI_TALLY_MOST_SURVEYS);
    bxi_cuda_grid grid = {.blocks = bxi_cuda_min(bxi_cuda_divide_up(work, BXI_CUDA_LARGEST_BLOCK), most),
                          .x = BXI_CUDA_LARGEST_BLOCK,
                          .y = 1};
    arguments->surveys = (int)grid.blocks;
    job->kernel.name = "survey";
    BXI_TRY(bxi_cuda_run_template(launcher, &job->kernel, grid, arguments));
    job->kernel.name = "tally_all";
    job->kernel.spec.is_cooperative = true;
    BXI_TRY(bxi_cuda_limit_to_resident(launcher, bxi_cuda_spec_of(&job->kernel), grid.x, &grid.blocks));
    return bxi_cuda_run_template(launcher, &job->kernel, grid, arguments);
}

bx_status bxi_cuda_tally(bxi_launcher *launcher, const bxi_launch *launch) {
    bx_dtype dtype = launch->out->dtype;
    int64_t length = launch->in[BXI_SCATTER_INDICES].shape.dims[axis_of(launch)];
    int digit_bits = __builtin_clzll((uint64_t)length - 1) - 1;
    int precision = dtype == BX_F32 ? 24 : dtype == BX_F16 ? 11 : 8;
    bool adds_floats = combine_of(launch) == BXI_COMBINE_ADD && bxi_is_float(dtype),
         by_lines = goes_by_lines(launch);
    int planes = adds_floats && !by_lines && digit_bits - precision < LEAST_SPARE_BITS ? 2 : 1;
    tally_job job = {
        .launcher = launcher,
        .launch = launch,
        .kernel = {.sources = {bxi_cuda_walk_shared_text, bxi_cuda_tally_shared_text, bxi_cuda_walk_text,
                               bxi_cuda_tally_text},
                   .dtype = dtype,
                   .index_dtype = launch->in[BXI_SCATTER_INDICES].dtype,
                   .numbers = {{"COMBINE", combine_of(launch)}, {"PLANES", planes}}},
        .arguments = {.length = length, .digit_bits = digit_bits},
        .cell_bytes = planes * (int64_t)bx_dtype_size(adds_floats ? BX_I64 : bxi_compute_dtype(dtype)),
    };
    if (!launcher->dry_run)
        BXI_TRY(bxi_cuda_fault_bounds(launcher->stream, launch->out->shape.dims[axis_of(launch)],
                                      &job.arguments.bounds));
    return by_lines ? tally_lines(&job) : tally_all(&job);
}
