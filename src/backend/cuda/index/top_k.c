/* Top-k: top_k.cu chooses k elements of each line, and only those are sorted. */
#include "backend/cuda/index/sort.h"

enum {
    DIGITS = 1 << BXI_SORT_DIGIT_BITS,
    LONGEST_SORTED_WHOLE = 512,
    LEAST_REDUCTION = 3, /* of a line's length to k, for choosing to save more than it costs */
    LONGEST_UNDIVIDED = 8192,
    SHORTEST_PART = 2048,
    BUSY_BLOCKS = 8, /* for each multiprocessor */
};

static bx_status choose_in_parts(bxi_launcher *launcher, bxi_cuda_template *kernel,
                                 bxi_cuda_top_k_arguments *arguments) {
    bxi_cuda_grid grid = bxi_cuda_grid_of_parts(&arguments->parts);
    size_t offset_bytes = kernel->wide ? sizeof(int64_t) : sizeof(int32_t);
    int64_t passes = 8 * (int64_t)bx_dtype_size(kernel->dtype) / BXI_SORT_DIGIT_BITS;
    BXI_TRY(bxi_cuda_zeroed_scratch(
        launcher, (size_t)(arguments->lines.count * passes) * DIGITS * offset_bytes, &arguments->counts));
    BXI_TRY(bxi_cuda_scratch(launcher, (size_t)grid.blocks * BXI_CUDA_BLOCK_WARPS * 2 * offset_bytes,
                             &arguments->tallies));
    kernel->name = "count_ties";
    for (; arguments->passes < passes; arguments->passes++)
        BXI_TRY(bxi_cuda_run_template(launcher, kernel, grid, arguments));
    kernel->name = "tally_strips";
    BXI_TRY(bxi_cuda_run_template(launcher, kernel, grid, arguments));
    kernel->name = "collect_chosen";
    return bxi_cuda_run_template(launcher, kernel, grid, arguments);
}

static bx_status choose(bxi_launcher *launcher, const bxi_array *chosen, const bxi_array *positions,
                        const bxi_array *elements, const bxi_axis_attrs *attrs) {
    bxi_cuda_walk walk = bxi_cuda_walk_of_lines(&elements->shape, attrs->axis);
    bxi_cuda_add_lines(&walk, BXI_TOP_K_ELEMENTS, elements);
    bxi_cuda_add_lines(&walk, BXI_TOP_K_CHOSEN, chosen);
    bxi_cuda_add_lines(&walk, BXI_TOP_K_POSITIONS, positions);
    int64_t length = elements->shape.dims[attrs->axis];
    bxi_cuda_top_k_arguments arguments = {.lines = bxi_cuda_points_of(&walk, BXI_TOP_K_ELEMENTS),
                                          .length = length,
                                          .k = chosen->shape.dims[attrs->axis],
                                          .flip = bxi_cuda_key_flip(elements->dtype, attrs->descending)};
    int64_t wanted = (int64_t)BUSY_BLOCKS * launcher->gpu->processors / arguments.lines.count;
    int64_t parts =
        length <= LONGEST_UNDIVIDED ? 1 : bxi_cuda_max(1, bxi_cuda_min(wanted, length / SHORTEST_PART));
    arguments.parts = bxi_cuda_parts_of(&arguments.lines, BXI_TOP_K_ELEMENTS, parts);
    arguments.strip_length = bxi_cuda_divide_up(length, parts * BXI_CUDA_BLOCK) * BXI_CUDA_WARP;

    bxi_cuda_template kernel = {.name = "choose_in_blocks",
                                .sources = {bxi_cuda_walk_shared_text, bxi_cuda_sort_shared_text,
                                            bxi_cuda_walk_text, bxi_cuda_keys_text, bxi_cuda_top_k_text},
                                .dtype = elements->dtype,
                                .wide = walk.wide};
    if (parts > 1) return choose_in_parts(launcher, &kernel, &arguments);
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of_parts(&arguments.parts), &arguments);
}

bx_status bxi_cuda_top_k(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    const bxi_array *elements = launch->in, *result = launch->out;
    bxi_cuda_sorting sorting = {.elements = elements, .result = result, .attrs = *attrs};
    int64_t length = elements->shape.dims[attrs->axis];
    if (length <= LONGEST_SORTED_WHOLE || length / result->shape.dims[attrs->axis] < LEAST_REDUCTION)
        return bxi_cuda_sort(launcher, &sorting);

    bxi_array chosen = bxi_array_dense_like(elements->dtype, &result->shape, result);
    bxi_array positions = bxi_array_dense_like(BX_I64, &result->shape, result);
    BXI_TRY(bxi_cuda_scratch_array(launcher, &chosen));
    BXI_TRY(bxi_cuda_scratch_array(launcher, &positions));
    BXI_TRY(choose(launcher, &chosen, &positions, elements, attrs));
    sorting.elements = &chosen;
    sorting.labels = &positions;
    return bxi_cuda_sort(launcher, &sorting);
}
