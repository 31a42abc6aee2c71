#include "backend/cuda/loop/tiling.h"

#include "backend/cuda/jit/expression.h"

enum {
    WARP = BXI_CUDA_WARP,
    BLOCK = BXI_CUDA_BLOCK,
    WIDEST_PACK = 8,
    MOST_STEPS = 8,
    SMALL_LOOP = 4096,         /* points. Such loops take the time of a launch, so they share plain kernels */
    FEW_COLUMNS = 32768,       /* points */
    RESIDENT_ELEMENTS = 32,    /* of a row, per thread */
    SPLIT_BLOCKS = 4,          /* per multiprocessor, which can usually hold them all at once */
    LEAST_BATCHES_TO_SPLIT = 8 /* per thread; fewer cost less than the extra kernels */
};

int bxi_loop_sweeps(const bxi_program *program, const bxi_loop_stages *stages, int out_count) {
    for (int j = 0; j < out_count; j++)
        if (!bxi_has_axis(program->row_outputs, j) && stages->stage[program->results[j]] == stages->passes)
            return stages->passes + 1;
    return stages->passes;
}

static int array_count(const bxi_launch *launch) {
    return launch->in_count + launch->out_count;
}

static bool moves_along(const bxi_loop_nest *nest, int slot, bxi_axis_mask axes) {
    for (int axis = 0; axis < nest->rank; axis++)
        if (bxi_has_axis(axes, axis) && nest->strides[slot][axis]) return true;
    return false;
}

/* Whether each point has an element of its own in the array. */
static bool is_streamed(const bxi_loop_nest *nest, const bxi_launch *launch, int slot) {
    for (int axis = 0; axis < nest->rank; axis++)
        if (!nest->strides[slot][axis]) return false;
    return bxi_loop_array(launch, slot)->storage != NULL;
}

/* ---- Loops without reductions may call any axes their rows ---- */

/* An axis along which an input is contiguous while the outputs are not, or -1. */
static int transposed_axis(const bxi_loop_nest *nest, const bxi_launch *launch) {
    int fastest = nest->rank - 1;
    for (int i = 0; i < launch->in_count && nest->dims[fastest] >= WIDEST_PACK; i++) {
        if (!is_streamed(nest, launch, i) || llabs(nest->strides[i][fastest]) < WIDEST_PACK) continue;
        for (int axis = 0; axis < fastest; axis++)
            if (nest->strides[i][axis] == 1 && nest->dims[axis] >= WIDEST_PACK) return axis;
    }
    return -1;
}

/* Whether an input has a value per column, as a bias has, which a thread can keep while it walks down. */
static bool has_column_input(const bxi_loop_nest *nest, const bxi_launch *launch) {
    int across = nest->rank - 1, down = across - 1;
    if (down < 0 || nest->dims[across] < WIDEST_PACK || (down > 0 && nest->dims[down] < WARP)) return false;
    for (int i = 0; i < launch->in_count; i++)
        if (!nest->strides[i][down] && nest->strides[i][across]) return true;
    return false;
}

static bool keeps_fastest_axis(const bxi_loop_nest *nest) {
    return !nest->reduced || 32 - __builtin_clz(nest->reduced) < nest->rank;
}

static void set_reduced(bxi_loop_nest *nest, bxi_axis_mask axes) {
    nest->reduced = axes;
    nest->rows = nest->row_length = 1;
    for (int axis = 0; axis < nest->rank; axis++)
        *(bxi_has_axis(axes, axis) ? &nest->row_length : &nest->rows) *= nest->dims[axis];
}

/* ---- Packs ---- */

static bool packs(const bxi_loop_nest *nest, const bxi_launch *launch, int slot, int width) {
    const bxi_array *array = bxi_loop_array(launch, slot);
    return array->storage && bxi_cuda_packs(array, nest->strides[slot], nest->rank, nest->rank - 1, width);
}

static bool suits_width(const bxi_loop_nest *nest, const bxi_launch *launch, int width) {
    if (nest->dims[nest->rank - 1] % width) return false;
    bool any = false;
    for (int i = 0; i < array_count(launch); i++) {
        if (!is_streamed(nest, launch, i)) continue;
        if (width * bx_dtype_size(bxi_loop_array(launch, i)->dtype) > BXI_CUDA_PACK_BYTES) return false;
        bool packed = packs(nest, launch, i, width);
        if (!packed && i >= launch->in_count) return false;
        any |= packed;
    }
    return any;
}

static void describe_operands(bxi_loop_tiling *tiling, const bxi_launch *launch) {
    const bxi_loop_nest *nest = &tiling->nest;
    bxi_loop_spec *kernel = &tiling->kernel;
    for (int i = 0; i < array_count(launch); i++) {
        const bxi_array *array = bxi_loop_array(launch, i);
        bxi_loop_operand *operand = &kernel->operands[i];
        operand->dtype = (uint8_t)array->dtype;
        /* An empty array has nothing to load, whatever its strides. */
        operand->varies = moves_along(nest, i, nest->reduced) || (array->storage && !array->storage->bytes);
        operand->early = kernel->resident && is_streamed(nest, launch, i);
        if (kernel->width > 1 && !nest->strides[i][nest->rank - 1])
            operand->access = BXI_ACCESS_SAME;
        else if (kernel->width > 1 && packs(nest, launch, i, kernel->width))
            operand->access = BXI_ACCESS_PACKED;
        kernel->wide |= bxi_cuda_is_wide(array);
    }
}

/* ---- Threads ---- */

typedef struct workload {
    int64_t rows, length; /* counting packs */
    int64_t busy_threads;
    int processors;
    int steps; /* that keep enough loads in flight without running out of registers */
} workload;

static int steps_for(const bxi_loop_tiling *tiling, const bxi_launch *launch) {
    size_t bytes = 0;
    for (int i = 0; i < launch->in_count; i++)
        if (is_streamed(&tiling->nest, launch, i))
            bytes += tiling->kernel.width * bx_dtype_size(launch->in[i].dtype);
    int steps = bytes <= 32 ? 4 : bytes <= 64 ? 2 : 1;
    int work = tiling->kernel.program.length * tiling->kernel.width;
    while (steps > 1 && steps * work > 1024) steps /= 2;
    return steps;
}

static int64_t batches_of(const bxi_loop_tiling *tiling, const workload *load) {
    return bxi_cuda_divide_up(load->length, (int64_t)tiling->lanes * tiling->kernel.steps);
}

/* The most threads across columns, up to `limit`, that share them out evenly. */
static int even_slots(int64_t rows, int limit) {
    return (int)bxi_cuda_divide_up(rows, bxi_cuda_divide_up(rows, limit));
}

static int lanes_beside(int slots) {
    int lanes = 1;
    while (2 * lanes * slots <= BLOCK) lanes *= 2;
    return lanes;
}

static void tile_elementwise(bxi_loop_tiling *tiling, const workload *load, bool transposes) {
    bxi_loop_spec *kernel = &tiling->kernel;
    int64_t packs_per_thread = load->rows * load->length / load->busy_threads;
    kernel->steps = (uint8_t)(packs_per_thread >= 4 || transposes ? load->steps : 1);
    if (transposes)
        tiling->slots = kernel->width > 2 ? 4 : 8;
    else
        tiling->slots =
            kernel->columns ? even_slots(tiling->nest.dims[tiling->nest.rank - 1] / kernel->width, BLOCK) : 1;
    tiling->lanes = (int)bxi_cuda_min(BLOCK / tiling->slots, load->length);
    while (kernel->steps > 1 && (int64_t)tiling->lanes * kernel->steps > load->length) {
        if (transposes && tiling->lanes > WIDEST_PACK)
            tiling->lanes /= 2;
        else
            kernel->steps /= 2;
    }
    if (transposes) tiling->slots = BLOCK / tiling->lanes;
    tiling->splits = batches_of(tiling, load);
}

static int64_t whole_lanes(int64_t count) {
    return count <= WARP ? bxi_cuda_power_above(count) : bxi_cuda_divide_up(count, WARP) * WARP;
}

/* Enough lanes to read whole cache lines, and more if the rows are too few to fill the GPU. */
static int64_t least_lanes(const bxi_loop_spec *kernel, const workload *load) {
    int64_t wanted = bxi_cuda_max(kernel->width > 2 ? 8 : WARP, load->busy_threads / 4 / load->rows);
    return bxi_cuda_min(bxi_cuda_min(wanted, BLOCK), load->length);
}

static bool tile_resident_rows(bxi_loop_tiling *tiling, const workload *load) {
    bxi_loop_spec *kernel = &tiling->kernel;
    int64_t most = bxi_cuda_min(RESIDENT_ELEMENTS / kernel->width, MOST_STEPS);
    if (load->length > most * BXI_CUDA_LARGEST_BLOCK) return false;
    /* One warp folds a row without barriers, which is worth twice the registers. */
    int64_t lanes =
        bxi_cuda_divide_up(load->length, bxi_cuda_min(RESIDENT_ELEMENTS / 2 / kernel->width, most));
    if (load->length <= most * WARP) lanes = bxi_cuda_min(lanes, WARP);
    lanes = whole_lanes(bxi_cuda_max(lanes, least_lanes(kernel, load)));
    tiling->lanes = (int)bxi_cuda_min(lanes, BXI_CUDA_LARGEST_BLOCK);
    kernel->steps = (uint8_t)bxi_cuda_divide_up(load->length, tiling->lanes);
    return true;
}

static void tile_rows(bxi_loop_tiling *tiling, const workload *load, bool small) {
    bxi_loop_spec *kernel = &tiling->kernel;
    kernel->resident = !small && tiling->sweeps > 1 && tile_resident_rows(tiling, load);
    if (!kernel->resident) {
        int64_t lanes = bxi_cuda_max(load->length / (INT64_C(2) * load->steps), least_lanes(kernel, load));
        tiling->lanes = (int)bxi_cuda_min(bxi_cuda_power_above(lanes), BLOCK);
        kernel->steps = (uint8_t)(load->length > tiling->lanes ? load->steps : 1);
    }
    int64_t least = bxi_cuda_divide_up(WARP, tiling->lanes);
    int64_t most = bxi_cuda_min(BLOCK / 2 / tiling->lanes, bxi_cuda_power_above(load->rows));
    tiling->slots = (int)bxi_cuda_max(least, most);
}

static void tile_columns(bxi_loop_tiling *tiling, const workload *load, bool small) {
    bxi_loop_spec *kernel = &tiling->kernel;
    bool is_short = load->length <= (int64_t)WARP * load->steps * LEAST_BATCHES_TO_SPLIT;
    int narrowest = even_slots(load->rows, is_short && kernel->width > 2 ? 8 : WARP);
    int64_t wanted = bxi_cuda_min(load->busy_threads / load->rows, load->length / load->steps);
    tiling->lanes = (int)bxi_cuda_min(bxi_cuda_power_above(wanted), lanes_beside(narrowest));
    tiling->slots = even_slots(load->rows, BLOCK / tiling->lanes);
    kernel->steps = (uint8_t)(load->length > tiling->lanes ? load->steps : 1);
    kernel->resident = !small && tiling->sweeps > 1 && batches_of(tiling, load) == 1;
}

static int64_t splits_for(const bxi_loop_tiling *tiling, const workload *load) {
    int64_t blocks = bxi_cuda_divide_up(load->rows, tiling->slots), batches = batches_of(tiling, load);
    if (!tiling->passes || batches <= LEAST_BATCHES_TO_SPLIT) return 1;
    return bxi_cuda_max(1, bxi_cuda_min((int64_t)load->processors * SPLIT_BLOCKS / blocks, batches / 2));
}

void bxi_loop_tiling_build(bxi_loop_tiling *tiling, const bxi_launch *launch, int processors) {
    const bxi_loop *loop = launch->attrs;
    bxi_loop_spec *kernel = &tiling->kernel;
    bxi_loop_nest *nest = &tiling->nest;
    size_t program_size = bxi_program_size(&loop->program);
    memset(kernel, 0, offsetof(bxi_loop_spec, program));
    memcpy(&kernel->program, &loop->program, program_size);
    kernel->spec = (bxi_kernel_spec){.write = bxi_loop_write_source,
                                     .size = (uint32_t)(offsetof(bxi_loop_spec, program) + program_size),
                                     .rounds_products = true,
                                     .starts_early = true};
    kernel->zero_scalars = bxi_find_zero_scalars(loop);
    kernel->in_count = (uint8_t)launch->in_count;
    kernel->out_count = (uint8_t)launch->out_count;

    bxi_loop_stages stages;
    bxi_loop_nest_build(nest, loop, launch->in, launch->in_count, launch->out, launch->out_count);
    bxi_loop_stages_build(&stages, &loop->program, nest);
    if (!nest->reduced && !stages.passes) kernel->program.row_outputs = 0;
    tiling->passes = stages.passes;
    tiling->sweeps = bxi_loop_sweeps(&kernel->program, &stages, launch->out_count);
    tiling->splits = 0;

    int64_t points = nest->rows * nest->row_length,
            busy_threads = (int64_t)processors * BXI_CUDA_BUSY_THREADS;
    bool elementwise = !stages.passes && !kernel->program.row_outputs, small = points <= SMALL_LOOP;
    if (!nest->rows || (elementwise && !points)) return;
    int transposed = elementwise && !small ? transposed_axis(nest, launch) : -1;
    if (transposed >= 0)
        set_reduced(nest, 1U << transposed);
    else if (elementwise)
        set_reduced(nest, points > 16 * busy_threads && has_column_input(nest, launch)
                              ? 1U << (nest->rank - 2)
                              : (1U << nest->rank) - 1);

    kernel->reduced = (uint8_t)__builtin_popcount(nest->reduced);
    kernel->kept = (uint8_t)(nest->rank - kernel->reduced);

    bool has_columns = keeps_fastest_axis(nest);
    /* A few short columns finish soonest with a block each, however badly that reads them. */
    bool are_few = !elementwise && has_columns && points <= FEW_COLUMNS && nest->row_length >= BLOCK / 2;
    kernel->columns = has_columns && !are_few;
    kernel->width = small || are_few ? 1 : WIDEST_PACK;
    while (kernel->width > 1 && !suits_width(nest, launch, kernel->width)) kernel->width /= 2;

    workload load = {.rows = nest->rows / (kernel->columns ? kernel->width : 1),
                     .length = nest->row_length / (kernel->columns ? 1 : kernel->width),
                     .busy_threads = busy_threads,
                     .processors = processors,
                     .steps =
                         small && (elementwise || nest->row_length < BLOCK) ? 1 : steps_for(tiling, launch)};
    if (elementwise) {
        tile_elementwise(tiling, &load, transposed >= 0);
    } else {
        (kernel->columns ? tile_columns : tile_rows)(tiling, &load, small);
        tiling->splits = small ? 1 : splits_for(tiling, &load);
    }
    describe_operands(tiling, launch);
}
