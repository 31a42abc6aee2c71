#include "backend/cuda/index/walk.h"
#include "backend/cuda/runtime/fault.h"

#include "backend/cuda/index/gather_shared.h"

enum {
    MOST_STEPS = 4
};

/* The most neighbouring elements that share an index and move as one, as in an embedding's rows. */
static int width_of(const bxi_cuda_walk *walk, const bxi_loop_nest *nest) {
    if (nest->strides[BXI_GATHER_INDICES][nest->rank - 1]) return 1;
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(walk->arrays[BXI_GATHER_RESULT].dtype);
    while (width > 1 && !(bxi_cuda_walk_packs(walk, nest, BXI_GATHER_SOURCE, width) &&
                          bxi_cuda_walk_packs(walk, nest, BXI_GATHER_RESULT, width)))
        width /= 2;
    return width;
}

bx_status bxi_cuda_gather(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_array *source = &launch->in[0], *indices = &launch->in[1];
    bxi_cuda_walk walk = {.shape = launch->out->shape, .axis = ((const bxi_axis_attrs *)launch->attrs)->axis};
    bxi_cuda_add_lines(&walk, BXI_GATHER_SOURCE, source);
    bxi_cuda_add_elements(&walk, BXI_GATHER_INDICES, indices);
    bxi_cuda_add_elements(&walk, BXI_GATHER_RESULT, launch->out);
    bxi_loop_nest nest;
    bxi_cuda_order_points(&nest, &walk, launch->out);
    int width = width_of(&walk, &nest);
    bxi_cuda_gather_arguments arguments = {.points = bxi_cuda_describe_points(&walk, &nest, width)};
    if (!launcher->dry_run)
        BXI_TRY(bxi_cuda_fault_bounds(launcher->stream, source->shape.dims[walk.axis], &arguments.bounds));

    int64_t count = arguments.points.count;
    int steps =
        count / MOST_STEPS >= (int64_t)launcher->gpu->processors * BXI_CUDA_BUSY_THREADS ? MOST_STEPS : 1;
    bxi_cuda_template kernel = {
        .name = "gather",
        .sources = {bxi_cuda_walk_shared_text, bxi_cuda_gather_shared_text, bxi_cuda_walk_text,
                    bxi_cuda_gather_text},
        .dtype = source->dtype,
        .index_dtype = indices->dtype,
        .wide = walk.wide,
        .numbers = {{"WIDTH", width}, {"STEPS", steps}, {"RANK", nest.rank}},
    };
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(bxi_cuda_divide_up(count, steps)),
                                 &arguments);
}
