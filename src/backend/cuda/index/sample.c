/* Launches the kernels of sample.cu. */
#include "backend/cuda/image/images.h"
#include "backend/cuda/index/sort.h"

#include "backend/cuda/index/sample_shared.h"

enum {
    MOST_STRIDED_CHANNELS = 4 /* that a thread takes at once, where they are not neighbours in memory */
};

typedef struct sample_job {
    bxi_launcher *launcher;
    bxi_cuda_template kernel;
    bxi_cuda_sample_arguments arguments;
    int64_t samples, points, cells;
    int lanes; /* the threads that share a point's channels */
} sample_job;

static bxi_cuda_by_point by_point(const bxi_array *array) {
    return (bxi_cuda_by_point){
        .data = bxi_array_data(array), .sample = array->strides[0], .point = array->strides[1]};
}

static void share_channels(sample_job *job, const bxi_array *x, const bxi_array *y) {
    int64_t channels = x->shape.dims[1];
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(x->dtype);
    while (width > 1 &&
           (channels % width || !bxi_cuda_packs_channels(x, width) || !bxi_cuda_packs_channels(y, width)))
        width /= 2;
    bxi_cuda_set_number(&job->kernel, "ACCESS", width > 1 ? BXI_ACCESS_PACKED : BXI_ACCESS_STRIDED);
    if (width == 1 && channels <= MOST_STRIDED_CHANNELS && x->strides[1] != 1) width = (int)channels;
    bxi_cuda_set_number(&job->kernel, "WIDTH", width);
    job->lanes =
        x->strides[1] == 1 ? (int)bxi_cuda_min(bxi_cuda_power_above(channels / width), BXI_CUDA_WARP) : 1;
}

static void begin(sample_job *job, bxi_launcher *launcher, const bxi_launch *launch, const bxi_array *x,
                  const bxi_array *y) {
    int spatial = x->shape.rank - 2;
    const bxi_array *coordinates = launch->in + launch->in_count - spatial;
    *job = (sample_job){
        .launcher = launcher,
        .kernel = {.sources = {bxi_cuda_images_shared_text, bxi_cuda_sample_shared_text,
                               bxi_cuda_sample_text},
                   .dtype = x->dtype,
                   .wide = bxi_cuda_is_wide(x) || bxi_cuda_is_wide(y),
                   .numbers = {{"SPATIAL", spatial},
                               {"REAL_BYTES", (int64_t)bx_dtype_size(coordinates->dtype)}}},
        .arguments = {.x = bxi_cuda_images_of(x), .y = bxi_cuda_images_of(y), .buckets = 1},
        .samples = x->shape.dims[0],
        .points = y->shape.dims[2],
        .cells = 1,
    };
    for (int axis = 0; axis < spatial; axis++) {
        int64_t size = x->shape.dims[2 + axis];
        job->arguments.coordinates[axis] = by_point(&coordinates[axis]);
        job->arguments.sizes[axis] = bxi_cuda_axis_of(size);
        job->arguments.buckets *= size + 1;
        job->cells *= size;
        job->kernel.wide |= bxi_cuda_is_wide(&coordinates[axis]);
    }
    job->kernel.wide |= job->arguments.buckets >= INT32_MAX / job->samples - 1;
    share_channels(job, x, y);
}

/* With no `lanes`, each item has one thread, and blocks have one axis. */
static bx_status run(sample_job *job, const char *name, int64_t per_sample, int lanes) {
    job->kernel.name = name;
    job->arguments.count = job->samples * per_sample;
    job->arguments.per_sample = bxi_cuda_axis_of(per_sample);
    bxi_cuda_grid grid = bxi_cuda_grid_of(job->arguments.count * (lanes ? lanes : 1));
    if (lanes) grid = (bxi_cuda_grid){.blocks = grid.blocks, .x = lanes, .y = BXI_CUDA_BLOCK / lanes};
    return bxi_cuda_run_template(job->launcher, &job->kernel, grid, &job->arguments);
}

bx_status bxi_cuda_grid_sample(bxi_launcher *launcher, const bxi_launch *launch) {
    sample_job job;
    begin(&job, launcher, launch, launch->in, launch->out);
    return run(&job, "sample", job.points, job.lanes);
}

bx_status bxi_cuda_grid_sample_slopes(bxi_launcher *launcher, const bxi_launch *launch) {
    sample_job job;
    begin(&job, launcher, launch, &launch->in[0], &launch->in[1]);
    for (int axis = 0; axis < launch->out_count; axis++)
        job.arguments.slopes[axis] = by_point(&launch->out[axis]);
    return run(&job, "sample_slopes", job.points, job.lanes);
}

static bx_status add_lines(const sample_job *job, int64_t length, bxi_array *array, void **data) {
    *array = bxi_array_dense(job->kernel.wide ? BX_I64 : BX_I32, BX_CUDA(job->launcher->gpu->index),
                             &BX_SHAPE(job->samples, length), BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(bxi_cuda_scratch_array(job->launcher, array));
    *data = bxi_array_data(array);
    return BX_OK;
}

/* Replaces an array whose last axis runs over the points by a copy in their sorted order. */
static bx_status reorder(const sample_job *job, bxi_array *array, const bxi_array *order) {
    int last = array->shape.rank - 1;
    bxi_array in[] = {*array, *array};
    in[1].dtype = order->dtype;
    in[1].storage = order->storage;
    in[1].offset = 0;
    for (int axis = 0; axis <= last; axis++) in[1].strides[axis] = axis == last ? 1 : axis ? 0 : job->points;
    *array = bxi_array_dense(array->dtype, array->device, &in->shape, BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(bxi_cuda_scratch_array(job->launcher, array));
    return bxi_cuda_gather(
        job->launcher,
        &(bxi_launch){
            .attrs = &(bxi_axis_attrs){.axis = last}, .in = in, .in_count = 2, .out = array, .out_count = 1});
}

/* A point's few channels lie far from the next point's, and each of its cells would fetch them again. */
static bx_status reorder_points(sample_job *job, const bxi_launch *launch, const bxi_array *order) {
    for (int i = 0; i < launch->in_count; i++) {
        bxi_array array = launch->in[i];
        BXI_TRY(reorder(job, &array, order));
        if (i == 0)
            job->arguments.y = bxi_cuda_images_of(&array);
        else
            job->arguments.coordinates[i - 1] = by_point(&array);
    }
    job->arguments.order = NULL;
    return BX_OK;
}

bx_status bxi_cuda_grid_sample_grad(bxi_launcher *launcher, const bxi_launch *launch) {
    sample_job job;
    begin(&job, launcher, launch, launch->out, launch->in);
    bxi_cuda_sample_arguments *arguments = &job.arguments;
    bxi_array keys, sorted_keys, order, starts;
    BXI_TRY(add_lines(&job, job.points, &keys, &arguments->keys));
    BXI_TRY(add_lines(&job, job.points, &sorted_keys, &arguments->sorted_keys));
    BXI_TRY(add_lines(&job, job.points, &order, &arguments->order));
    BXI_TRY(add_lines(&job, arguments->buckets + 1, &starts, &arguments->starts));
    BXI_TRY(run(&job, "find_buckets", job.points, 0));
    BXI_TRY(bxi_cuda_sort(launcher, &(bxi_cuda_sorting){.kind = BXI_SORT_FOR_SCATTER,
                                                        .elements = &keys,
                                                        .result = &order,
                                                        .targets = &sorted_keys,
                                                        .attrs = {.axis = 1, .size = arguments->buckets}}));
    BXI_TRY(run(&job, "find_bucket_starts", arguments->buckets + 1, 0));
    if (launch->out->strides[1] != 1) BXI_TRY(reorder_points(&job, launch, &order));
    return run(&job, "sample_grad", job.cells, job.lanes);
}
