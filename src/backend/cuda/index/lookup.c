/* Searching sorted lines, and setting places that do not repeat. */
#include "backend/cuda/index/walk.h"
#include "backend/cuda/runtime/fault.h"

#include "backend/cuda/index/lookup_shared.h"

static bx_status look_up(bxi_launcher *launcher, const bxi_launch *launch, const bxi_array *lines,
                         const bxi_array *places, const bxi_array *values) {
    const bxi_axis_attrs *attrs = launch->attrs;
    bxi_cuda_walk walk = {.shape = values->shape, .axis = attrs->axis};
    bxi_cuda_add_lines(&walk, BXI_LOOKUP_LINES, lines);
    bxi_cuda_add_elements(&walk, BXI_LOOKUP_PLACES, places);
    bxi_cuda_add_elements(&walk, BXI_LOOKUP_VALUES, values);
    bxi_cuda_lookup_arguments arguments = {.points = bxi_cuda_points_of(&walk, BXI_LOOKUP_VALUES),
                                           .bounds.size = lines->shape.dims[walk.axis]};
    bool puts = launch->kernel == BXI_KERNEL_PUT;
    if (puts && !launcher->dry_run)
        BXI_TRY(bxi_cuda_fault_bounds(launcher->stream, arguments.bounds.size, &arguments.bounds));
    bxi_cuda_template kernel = {
        .name = puts ? "put" : "search",
        .sources = {bxi_cuda_walk_shared_text, bxi_cuda_lookup_shared_text, bxi_cuda_walk_text,
                    bxi_cuda_lookup_text},
        .dtype = lines->dtype,
        .index_dtype = places->dtype,
        .wide = walk.wide,
        .numbers = {{"AFTER_EQUALS", attrs->descending}},
    };
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.points.count), &arguments);
}

bx_status bxi_cuda_search(bxi_launcher *launcher, const bxi_launch *launch) {
    return look_up(launcher, launch, &launch->in[0], launch->out, &launch->in[1]);
}

bx_status bxi_cuda_put(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_array *base = &launch->in[BXI_SCATTER_BASE];
    if (bxi_array_data(base) != bxi_array_data(launch->out) || launcher->dry_run)
        BXI_TRY(bxi_cuda_copy(launcher, launch->out, base));
    return look_up(launcher, launch, launch->out, &launch->in[BXI_SCATTER_INDICES],
                   &launch->in[BXI_SCATTER_UPDATES]);
}
