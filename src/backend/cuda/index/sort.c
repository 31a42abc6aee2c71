/* Chooses among the sorts of sort.cu by the length of a line, and runs the passes of the longest. */
#include "backend/cuda/index/sort.h"

enum {
    DIGITS = 1 << BXI_SORT_DIGIT_BITS,
    MOST_ITEMS = 16, /* keys that a thread holds */
    ITEM_STEP = 2,   /* tiles come in few sizes, since each is a kernel to compile */
    LONGEST_IN_WARPS = BXI_CUDA_WARP * MOST_ITEMS,
    LONGEST_IN_BLOCKS = BXI_CUDA_BLOCK * MOST_ITEMS,
    MOST_UNSUMMED_TILES = 32,   /* a block adds so few counts itself faster than a kernel is launched */
    MOST_TILE_BYTES = 36 << 10, /* with its counts, within the shared memory of every GPU */
    BUSY_TILES = 4,             /* for each multiprocessor */
};

typedef struct sort_job {
    bxi_launcher *launcher;
    bxi_cuda_template kernel;
    bxi_cuda_sort_arguments arguments;
    bxi_cuda_sort_kind kind;
    size_t key_bytes;
} sort_job;

static bx_status run(sort_job *job, const char *name, bxi_cuda_grid grid) {
    job->kernel.name = name;
    return bxi_cuda_run_template(job->launcher, &job->kernel, grid, &job->arguments);
}

/* More items to a lane take fewer shuffles, and more lanes to a line make wider accesses to memory. */
static bx_status sort_in_warps(sort_job *job) {
    int64_t slots = bxi_cuda_power_above(job->arguments.length), items = 2;
    while (items * items * 2 < slots) items *= 2;
    job->arguments.lanes = bxi_cuda_divide_up(slots, items);
    bxi_cuda_set_number(&job->kernel, "ITEMS", items);
    return run(job, "sort_in_warps", bxi_cuda_grid_of(job->arguments.lines.count * job->arguments.lanes));
}

static bx_status sort_in_blocks(sort_job *job) {
    int64_t steps = bxi_cuda_divide_up(job->arguments.length, (int64_t)BXI_CUDA_BLOCK * ITEM_STEP);
    bxi_cuda_set_number(&job->kernel, "ITEMS", steps * ITEM_STEP);
    return run(job, "sort_in_blocks", bxi_cuda_grid_of(job->arguments.lines.count * BXI_CUDA_BLOCK));
}

static bx_status sum_counts(sort_job *job) {
    bxi_cuda_template kernel = {.name = "sum_counts", .wide = job->kernel.wide};
    memcpy(kernel.sources, job->kernel.sources, sizeof kernel.sources);
    bxi_cuda_grid grid = {.blocks = job->arguments.lines.count * (DIGITS / BXI_SORT_SUMMED_DIGITS),
                          .x = BXI_SORT_SUMMED_DIGITS,
                          .y = BXI_SORT_SUMMED_SLICES};
    return bxi_cuda_run_template(job->launcher, &kernel, grid, &job->arguments);
}

/* What a pass writes takes the place of what the pass before it read. */
static bx_status swap_buffers(sort_job *job, size_t offset_bytes) {
    bxi_cuda_sort_arguments *arguments = &job->arguments;
    void *keys = arguments->keys, *positions = arguments->positions;
    arguments->keys = arguments->sorted_keys;
    arguments->positions = arguments->sorted_positions;
    arguments->sorted_keys = keys;
    arguments->sorted_positions = positions;
    if (keys || arguments->shift + BXI_SORT_DIGIT_BITS >= arguments->bits) return BX_OK;
    size_t count = (size_t)(arguments->lines.count * arguments->length);
    BXI_TRY(bxi_cuda_scratch(job->launcher, count * job->key_bytes, &arguments->sorted_keys));
    return bxi_cuda_scratch(job->launcher, count * offset_bytes, &arguments->sorted_positions);
}

/* Large tiles write longer runs of each digit, if there are enough of them to fill the GPU. */
static int64_t items_in_passes(const sort_job *job, size_t entry_bytes) {
    int64_t count = job->arguments.lines.count * job->arguments.length;
    if (count / LONGEST_IN_BLOCKS < (int64_t)BUSY_TILES * job->launcher->gpu->processors)
        return MOST_ITEMS / 2;
    return bxi_cuda_min(MOST_ITEMS, MOST_TILE_BYTES / (BXI_CUDA_BLOCK * (int64_t)entry_bytes));
}

static bx_status sort_in_passes(sort_job *job) {
    bxi_cuda_sort_arguments *arguments = &job->arguments;
    int64_t lines = arguments->lines.count;
    size_t offset_bytes = job->kernel.wide ? sizeof(int64_t) : sizeof(int32_t);
    int64_t items = items_in_passes(job, job->key_bytes + offset_bytes);
    int64_t tiles = bxi_cuda_divide_up(arguments->length, items * BXI_CUDA_BLOCK);
    bool sums = tiles > MOST_UNSUMMED_TILES;
    arguments->tiles = bxi_cuda_parts_of(&arguments->lines, BXI_SORT_ELEMENTS, tiles);
    bxi_cuda_set_number(&job->kernel, "ITEMS", items);
    size_t totals_bytes = (size_t)lines * DIGITS * offset_bytes;
    BXI_TRY(bxi_cuda_scratch(job->launcher, totals_bytes * (size_t)tiles, &arguments->counts));
    if (sums) BXI_TRY(bxi_cuda_scratch(job->launcher, totals_bytes, &arguments->totals));

    bxi_cuda_grid grid = bxi_cuda_grid_of_parts(&arguments->tiles);
    for (; arguments->shift < arguments->bits; arguments->shift += BXI_SORT_DIGIT_BITS) {
        BXI_TRY(swap_buffers(job, offset_bytes));
        bxi_cuda_set_number(&job->kernel, "FIRST", arguments->shift == 0);
        bxi_cuda_set_number(&job->kernel, "LAST", false);
        BXI_TRY(run(job, "count_digits", grid));
        if (sums) BXI_TRY(sum_counts(job));
        bxi_cuda_set_number(&job->kernel, "LAST", arguments->shift + BXI_SORT_DIGIT_BITS >= arguments->bits);
        BXI_TRY(run(job, "move_by_digit", grid));
        /* Unless the last gives elements, only the first pass meets them, and all dtypes share the others. */
        if (job->kind != BXI_SORT_FOR_ELEMENTS) job->kernel.dtype = BX_I32;
    }
    return BX_OK;
}

bx_status bxi_cuda_sort(bxi_launcher *launcher, const bxi_cuda_sorting *sorting) {
    const bxi_array *elements = sorting->elements, *result = sorting->result;
    int axis = sorting->attrs.axis;
    bxi_cuda_walk walk = bxi_cuda_walk_of_lines(&elements->shape, axis);
    bxi_cuda_add_lines(&walk, BXI_SORT_ELEMENTS, elements);
    bxi_cuda_add_lines(&walk, BXI_SORT_RESULT, result);
    if (sorting->kind == BXI_SORT_FOR_SCATTER) bxi_cuda_add_lines(&walk, BXI_SORT_TARGETS, sorting->targets);
    if (sorting->labels) bxi_cuda_add_lines(&walk, BXI_SORT_LABELS, sorting->labels);

    bool of_indices = sorting->kind == BXI_SORT_FOR_SCATTER;
    size_t element_bytes = bx_dtype_size(elements->dtype), place_bytes = bx_dtype_size(result->dtype);
    sort_job job = {
        .launcher = launcher,
        .kind = sorting->kind,
        .kernel = {.sources = {bxi_cuda_walk_shared_text, bxi_cuda_sort_shared_text, bxi_cuda_walk_text,
                               bxi_cuda_keys_text, bxi_cuda_sort_text},
                   .dtype = elements->dtype,
                   .wide = walk.wide},
        .arguments = {.lines = bxi_cuda_points_of(&walk, BXI_SORT_ELEMENTS),
                      .length = elements->shape.dims[axis],
                      .kept = result->shape.dims[axis],
                      .size = sorting->attrs.size,
                      .flip = bxi_cuda_key_flip(elements->dtype, sorting->attrs.descending),
                      .bits = of_indices ? 64 - __builtin_clzll((uint64_t)sorting->attrs.size)
                                         : 8 * (int)element_bytes},
        .key_bytes = of_indices ? place_bytes : bx_dtype_size(bxi_compute_dtype(elements->dtype)),
    };
    bxi_cuda_set_number(&job.kernel, "KIND", sorting->kind);
    bxi_cuda_set_number(&job.kernel, "KEY_BYTES", (int64_t)job.key_bytes);
    bxi_cuda_set_number(&job.kernel, "PLACE_BYTES", (int64_t)place_bytes);
    if (job.arguments.length <= LONGEST_IN_WARPS) return sort_in_warps(&job);
    return job.arguments.length <= LONGEST_IN_BLOCKS ? sort_in_blocks(&job) : sort_in_passes(&job);
}

static bx_status sort_launch(bxi_launcher *launcher, const bxi_launch *launch, bxi_cuda_sort_kind kind) {
    return bxi_cuda_sort(launcher, &(bxi_cuda_sorting){.kind = kind,
                                                       .elements = launch->in,
                                                       .result = &launch->out[launch->out_count - 1],
                                                       .targets = launch->out,
                                                       .attrs = *(const bxi_axis_attrs *)launch->attrs});
}

bx_status bxi_cuda_argsort(bxi_launcher *launcher, const bxi_launch *launch) {
    return sort_launch(launcher, launch, BXI_SORT_FOR_POSITIONS);
}

bx_status bxi_cuda_sort_elements(bxi_launcher *launcher, const bxi_launch *launch) {
    return sort_launch(launcher, launch, BXI_SORT_FOR_ELEMENTS);
}

bx_status bxi_cuda_sort_indices(bxi_launcher *launcher, const bxi_launch *launch) {
    return sort_launch(launcher, launch, BXI_SORT_FOR_SCATTER);
}
