/* Runs the steps of a scatter, which scatter.cu explains. */
#include "backend/cuda/index/sort.h"
#include "backend/cuda/index/tally.h"
#include "backend/cuda/runtime/fault.h"

#include "backend/cuda/index/scatter_shared.h"

_Static_assert((int)BXI_PUT_RESULT == (int)BXI_SCATTER_INPUT_COUNT, "the inputs come first");

enum {
    LONGEST_WALK = 128,          /* ranks, or blocks of the top level, that one thread may have to combine */
    MOST_TARGETS_PER_UPDATE = 4, /* beyond this, a table of all targets costs more than it saves... */
    FEWEST_SHARING_LINES = 8,    /* ...unless so many lines share the indices */
};

typedef struct scatter_job {
    bxi_launcher *launcher;
    int axis, combine;
    bxi_array arrays[BXI_CUDA_POINT_ARRAYS]; /* those that are absent have no dtype */
    bxi_cuda_scatter_arguments arguments;
} scatter_job;

static bx_shape with_length(bx_shape shape, int axis, int64_t length) {
    shape.dims[axis] = length;
    return shape;
}

/* Without the lines that repeat others, as an embedding's columns do. */
static bxi_array distinct_lines(bxi_array array, int axis) {
    for (int other = 0; other < array.shape.rank; other++)
        if (other != axis && !array.strides[other]) array.shape.dims[other] = 1;
    return array;
}

/* Makes one of the job's arrays, with the lines of `model` but that length. */
static bx_status add_scratch(scatter_job *job, int number, bx_dtype dtype, const bxi_array *model,
                             int64_t length) {
    bx_shape shape = with_length(model->shape, job->axis, length);
    job->arrays[number] = bxi_array_dense_like(dtype, &shape, model);
    return bxi_cuda_scratch_array(job->launcher, &job->arrays[number]);
}

static void share_among_lines(scatter_job *job, int number) {
    bxi_array *array = &job->arrays[number];
    bx_shape shape = with_length(job->arrays[BXI_PUT_RESULT].shape, job->axis, array->shape.dims[job->axis]);
    bxi_array_broadcast(array, &shape);
}

static bxi_cuda_walk walk_of(const scatter_job *job, bx_shape shape) {
    bxi_cuda_walk walk = {.shape = shape, .axis = job->axis};
    for (int i = 0; i < BXI_PUT_COORDINATE; i++)
        if (job->arrays[i].dtype) bxi_cuda_add_lines(&walk, i, &job->arrays[i]);
    bxi_array coordinate = {.dtype = BX_I64, .shape = shape};
    coordinate.strides[job->axis] = 1;
    bxi_cuda_add_elements(&walk, BXI_PUT_COORDINATE, &coordinate);
    return walk;
}

static bxi_cuda_template kernel_for(const bxi_cuda_walk *walk, const char *name) {
    return (bxi_cuda_template){.name = name,
                               .sources = {bxi_cuda_walk_shared_text, bxi_cuda_scatter_shared_text,
                                           bxi_cuda_walk_text, bxi_cuda_scatter_text},
                               .wide = walk->wide};
}

/* Of targets, order, starts and claims. */
static bx_dtype place_dtype(const scatter_job *job) {
    return bxi_sorted_index_dtype(job->arguments.length, job->arrays[BXI_PUT_RESULT].shape.dims[job->axis]);
}

/* The most neighbouring elements of the result that share all their indices and move as one. */
static int width_of(const bxi_cuda_walk *walk, const bxi_loop_nest *nest) {
    static const int shared[] = {BXI_PUT_INDICES, BXI_PUT_TARGETS, BXI_PUT_ORDER,  BXI_PUT_SOURCES,
                                 BXI_PUT_WEIGHTS, BXI_PUT_STARTS,  BXI_PUT_CLAIMS, BXI_PUT_COORDINATE};
    for (size_t i = 0; i < BXI_COUNT(shared); i++)
        if (nest->strides[shared[i]][nest->rank - 1]) return 1;
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(walk->arrays[BXI_PUT_RESULT].dtype);
    while (width > 1 && !bxi_cuda_walk_packs(walk, nest, BXI_PUT_RESULT, width)) width /= 2;
    return width;
}

static bxi_cuda_access access_to(const bxi_cuda_walk *walk, const bxi_loop_nest *nest, int number,
                                 int width) {
    return width == 1 || bxi_cuda_walk_packs(walk, nest, number, width) ? BXI_ACCESS_PACKED
                                                                        : BXI_ACCESS_STRIDED;
}

/* Runs a kernel that combines updates, with `length` points along each line of the result. */
static bx_status combine(scatter_job *job, const char *name, int64_t length) {
    const bxi_array *arrays = job->arrays, *result = &arrays[BXI_PUT_RESULT];
    bxi_cuda_walk walk = walk_of(job, with_length(result->shape, job->axis, length));
    bxi_loop_nest nest;
    bxi_cuda_order_points(&nest, &walk, result);
    int width = width_of(&walk, &nest), fastest = nest.rank - 1;
    bxi_cuda_scatter_arguments *arguments = &job->arguments;
    arguments->points = bxi_cuda_describe_points(&walk, &nest, width);
    arguments->base_gap = nest.strides[BXI_PUT_BASE][fastest];
    arguments->updates_gap = nest.strides[BXI_PUT_UPDATES][fastest];
    arguments->partials_gap = nest.strides[BXI_PUT_PARTIALS][fastest];

    bx_dtype source_dtype = arrays[BXI_PUT_SOURCES].dtype;
    bxi_cuda_template kernel = kernel_for(&walk, name);
    kernel.dtype = result->dtype;
    kernel.index_dtype = source_dtype ? source_dtype : BX_I32;
    bxi_cuda_set_number(&kernel, "WIDTH", width);
    bxi_cuda_set_number(&kernel, "COMBINE", job->combine);
    bxi_cuda_set_number(&kernel, "PLACE_BYTES", (int64_t)bx_dtype_size(place_dtype(job)));
    bxi_cuda_set_number(&kernel, "BASE_ACCESS", access_to(&walk, &nest, BXI_PUT_BASE, width));
    bxi_cuda_set_number(&kernel, "UPDATES_ACCESS", access_to(&walk, &nest, BXI_PUT_UPDATES, width));
    bxi_cuda_set_number(&kernel, "GATHERS", source_dtype != 0);
    bxi_cuda_set_number(&kernel, "WEIGHS", arrays[BXI_PUT_WEIGHTS].dtype != 0);
    return bxi_cuda_run_template(job->launcher, &kernel, bxi_cuda_grid_of(arguments->points.count),
                                 arguments);
}

static bx_status sort_indices(scatter_job *job, int64_t size) {
    bxi_array indices = distinct_lines(job->arrays[BXI_PUT_INDICES], job->axis);
    int64_t length = job->arguments.length;
    bx_dtype dtype = place_dtype(job);
    BXI_TRY(add_scratch(job, BXI_PUT_TARGETS, dtype, &indices, length));
    BXI_TRY(add_scratch(job, BXI_PUT_ORDER, dtype, &indices, length));
    BXI_TRY(bxi_cuda_sort(job->launcher, &(bxi_cuda_sorting){.kind = BXI_SORT_FOR_SCATTER,
                                                             .elements = &indices,
                                                             .result = &job->arrays[BXI_PUT_ORDER],
                                                             .targets = &job->arrays[BXI_PUT_TARGETS],
                                                             .attrs = {.axis = job->axis, .size = size}}));
    share_among_lines(job, BXI_PUT_TARGETS);
    share_among_lines(job, BXI_PUT_ORDER);
    return BX_OK;
}

static bx_status combine_blocks(scatter_job *job) {
    int64_t length = job->arguments.length, blocks = 0;
    for (int64_t count = length; count > LONGEST_WALK; blocks += count) count >>= BXI_PUT_BLOCK_BITS;
    if (!blocks || job->combine == BXI_COMBINE_SET) return BX_OK;
    const bxi_array *result = &job->arrays[BXI_PUT_RESULT];
    BXI_TRY(add_scratch(job, BXI_PUT_PARTIALS, bxi_compute_dtype(result->dtype), result, blocks));
    for (int64_t count = length; count > LONGEST_WALK; job->arguments.levels++) {
        count >>= BXI_PUT_BLOCK_BITS;
        BXI_TRY(combine(job, "combine_blocks", count));
    }
    return BX_OK;
}

/* Fills the array `table` from the distinct lines of `indices`, with a point for each element of `leader`. */
static bx_status tabulate(scatter_job *job, const char *name, int table, int indices, int leader) {
    scatter_job part = {.axis = job->axis};
    part.arrays[indices] = distinct_lines(job->arrays[indices], job->axis);
    part.arrays[table] = job->arrays[table];
    bxi_cuda_walk walk = walk_of(&part, part.arrays[leader].shape);
    bxi_cuda_template kernel = kernel_for(&walk, name);
    kernel.index_dtype = part.arrays[indices].dtype;
    bxi_cuda_set_number(&kernel, "PLACE_BYTES", (int64_t)bx_dtype_size(place_dtype(job)));
    bxi_loop_nest nest;
    bxi_cuda_order_points(&nest, &walk, &part.arrays[leader]);
    job->arguments.points = bxi_cuda_describe_points(&walk, &nest, 1);
    share_among_lines(job, table);
    return bxi_cuda_run_template(job->launcher, &kernel, bxi_cuda_grid_of(job->arguments.points.count),
                                 &job->arguments);
}

static bx_status scatter_by_target(scatter_job *job, int64_t size) {
    bxi_array targets = distinct_lines(job->arrays[BXI_PUT_TARGETS], job->axis);
    BXI_TRY(add_scratch(job, BXI_PUT_STARTS, place_dtype(job), &targets, size + 1));
    BXI_TRY(tabulate(job, "find_starts", BXI_PUT_STARTS, BXI_PUT_TARGETS, BXI_PUT_STARTS));
    return combine(job, "scatter_by_target", size);
}

static bx_status set_by_claims(scatter_job *job, int64_t size) {
    bxi_array indices = distinct_lines(job->arrays[BXI_PUT_INDICES], job->axis);
    BXI_TRY(add_scratch(job, BXI_PUT_CLAIMS, place_dtype(job), &indices, size));
    BXI_TRY(bxi_cuda_clear(job->launcher, &job->arrays[BXI_PUT_CLAIMS]));
    BXI_TRY(tabulate(job, "claim_targets", BXI_PUT_CLAIMS, BXI_PUT_INDICES, BXI_PUT_INDICES));
    return combine(job, "set_claimed", size);
}

/* Runs a kernel with a point for each update, which writes only the targets that have one. */
static bx_status update_copy(scatter_job *job, const char *name) {
    BXI_TRY(bxi_cuda_copy(job->launcher, &job->arrays[BXI_PUT_RESULT], &job->arrays[BXI_PUT_BASE]));
    return combine(job, name, job->arguments.length);
}

/* Whether a table with an entry for each target is small beside the rest of the work. */
static bool tabulates_targets(const scatter_job *job, int64_t size) {
    const bxi_array *indices = &job->arrays[BXI_PUT_INDICES];
    bxi_array distinct = distinct_lines(*indices, job->axis);
    return size / MOST_TARGETS_PER_UPDATE <= job->arguments.length ||
           bxi_array_numel(indices) / bxi_array_numel(&distinct) >= FEWEST_SHARING_LINES;
}

static bx_status note_bounds(scatter_job *job, int64_t size) {
    bxi_cuda_scatter_arguments *arguments = &job->arguments;
    bxi_stream *stream = job->launcher->stream;
    if (job->launcher->dry_run) return BX_OK;
    BXI_TRY(bxi_cuda_fault_bounds(stream, size, &arguments->bounds));
    if (!job->arrays[BXI_PUT_SOURCES].dtype) return BX_OK;
    return bxi_cuda_fault_bounds(stream, job->arrays[BXI_PUT_UPDATES].shape.dims[job->axis],
                                 &arguments->source_bounds);
}

bx_status bxi_cuda_scatter(bxi_launcher *launcher, const bxi_launch *launch) {
    if (launch->in_count <= BXI_SCATTER_TARGETS && bxi_cuda_tallies(launch))
        return bxi_cuda_tally(launcher, launch);
    const bxi_axis_attrs *attrs = launch->attrs;
    const bxi_array *result = launch->out, *indices = &launch->in[BXI_SCATTER_INDICES];
    int64_t length = indices->shape.dims[attrs->axis], size = result->shape.dims[attrs->axis];
    scatter_job job = {.launcher = launcher,
                       .axis = attrs->axis,
                       .combine = attrs->combine,
                       .arrays = {[BXI_PUT_RESULT] = *result},
                       .arguments = {.length = length, .has_long_indices = indices->dtype == BX_I64}};
    for (int i = 0; i < launch->in_count; i++) job.arrays[i] = launch->in[i];
    BXI_TRY(note_bounds(&job, size));
    bool is_sorted = launch->in_count > BXI_SCATTER_TARGETS, by_target = tabulates_targets(&job, size);
    if (!is_sorted && length <= BXI_LONGEST_UNSORTED_SCATTER) return update_copy(&job, "scatter_unsorted");
    if (job.combine == BXI_COMBINE_SET && by_target) return set_by_claims(&job, size);
    if (!is_sorted) BXI_TRY(sort_indices(&job, size));
    BXI_TRY(combine_blocks(&job));
    return by_target ? scatter_by_target(&job, size) : update_copy(&job, "scatter_by_rank");
}
