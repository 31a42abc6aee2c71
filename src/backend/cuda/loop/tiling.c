#include "backend/cuda/loop/tiling.h"

#include "backend/cuda/jit/expression.h"
#include "backend/cuda/loop/access.h"

enum {
    WARP = BXI_CUDA_WARP,
    BLOCK = BXI_CUDA_BLOCK,
    WIDEST_PACK = BXI_LOOP_WIDEST_PACK,
    MOST_STEPS = 8,
    SMALL_LOOP = 4096,      /* points. Such loops take the time of a launch, so they share plain kernels */
    FEW_COLUMNS = 32768,    /* points */
    RESIDENT_ELEMENTS = 32, /* of a row, per thread */
    MOST_COLUMN_LANES = 8,  /* that share a resident column, which leaves a warp across columns */
    LEAST_STAGED_LOOP = 1 << 17, /* points. Smaller loops wait for latency, which staging adds to */
    LONGEST_SHORT_ROW = 2048,    /* elements */
    LIGHT_STAGE = 8,    /* bytes for each point. With more, a thread takes half as much of a short row */
    TILE_SIDE = 64,     /* elements */
    STAGE_SLACK = 16,   /* elements, that let a stage start as far off alignment as its rows do */
    STAGE_GRAIN = 1024, /* elements. Long stages are multiples of this, so few kernels are loaded */
    RESERVED_SHARED_BYTES = 2048, /* for folds, and for the driver */
    SPLIT_BLOCKS = 4,             /* per multiprocessor, which can usually hold them all at once */
    LEAST_BATCHES_TO_SPLIT = 8    /* per thread; fewer cost less than the extra kernels */
};

int bxi_loop_sweeps(const bxi_program *program, const bxi_loop_stages *stages, int out_count) {
    for (int j = 0; j < out_count; j++)
        if (!bxi_has_axis(program->row_outputs, j) && stages->stage[program->results[j]] == stages->passes)
            return stages->passes + 1;
    return stages->passes;
}

/* ---- Loops without reductions may call any axes their rows ---- */

/* An axis along which an input is contiguous while the outputs are not, or -1. */
static int transposed_axis(const bxi_loop_nest *nest, const bxi_launch *launch) {
    int fastest = nest->rank - 1;
    for (int i = 0; i < launch->in_count && nest->dims[fastest] >= WIDEST_PACK; i++) {
        if (!bxi_loop_is_streamed(nest, launch, i) || llabs(nest->strides[i][fastest]) < WIDEST_PACK)
            continue;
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

int64_t bxi_loop_packs_along(const bxi_loop_tiling *tiling, int axis) {
    int64_t size = tiling->nest.dims[axis], width = axis == tiling->nest.rank - 1 ? tiling->kernel.width : 1;
    return tiling->kernel.ragged ? bxi_cuda_divide_up(size + width - 1, width) : size / width;
}

int64_t bxi_loop_packs_in_row(const bxi_loop_tiling *tiling) {
    const bxi_loop_nest *nest = &tiling->nest;
    int fastest = nest->rank - 1;
    if (tiling->kernel.columns || tiling->kernel.width == 1) return nest->row_length;
    return nest->row_length / bxi_cuda_max(nest->dims[fastest], 1) * bxi_loop_packs_along(tiling, fastest);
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
        if (bxi_loop_is_streamed(&tiling->nest, launch, i))
            bytes += tiling->kernel.width * bx_dtype_size(launch->in[i].dtype);
    int steps = bytes <= 4 ? MOST_STEPS : bytes <= 32 ? 4 : bytes <= 64 ? 2 : 1;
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

static void tile_elementwise(bxi_loop_tiling *tiling, const workload *load) {
    bxi_loop_spec *kernel = &tiling->kernel;
    int64_t packs_per_thread = load->rows * load->length / load->busy_threads;
    kernel->steps = (uint8_t)(packs_per_thread >= 4 ? load->steps : 1);
    tiling->slots =
        kernel->columns ? even_slots(tiling->nest.dims[tiling->nest.rank - 1] / kernel->width, BLOCK) : 1;
    tiling->lanes = (int)bxi_cuda_min(BLOCK / tiling->slots, load->length);
    while (kernel->steps > 1 && (int64_t)tiling->lanes * kernel->steps > load->length) kernel->steps /= 2;
    tiling->splits = batches_of(tiling, load);
}

/* The largest power of two, up to `most`, that wastes little of the last piece of `count`. */
static int64_t snug_piece(int64_t count, int64_t most) {
    int64_t piece = bxi_cuda_min(bxi_cuda_power_above(count), most);
    while (piece > WARP && bxi_cuda_divide_up(count, piece) * piece > count + count / 4) piece /= 2;
    return piece;
}

/* A block takes a tile whose sides are both some cache lines long, and turns it in shared memory. */
static void tile_transposition(bxi_loop_tiling *tiling, const bxi_launch *launch, const workload *load) {
    bxi_loop_spec *kernel = &tiling->kernel;
    int64_t across = bxi_cuda_power_above(tiling->nest.dims[tiling->nest.rank - 1] / kernel->width);
    int64_t steps = bxi_cuda_min(load->steps, 4) * (kernel->width > 2 ? 1 : 4 / kernel->width);
    while (steps > 1 && load->rows * load->length / steps < load->busy_threads / 2) steps /= 2;
    int64_t down = snug_piece(load->length, bxi_cuda_max(TILE_SIDE, BLOCK * steps / across));
    kernel->steps = (uint8_t)bxi_cuda_min(steps, down);
    tiling->lanes = (int)bxi_cuda_min(down / kernel->steps, BLOCK);
    tiling->slots = BLOCK / tiling->lanes;
    tiling->splits = batches_of(tiling, load);
    bxi_loop_turn(tiling, launch);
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
    if (load->length > most * (kernel->ragged ? BLOCK / 2 : BLOCK)) return false;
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

/* Half of a multiprocessor's, so that one block can compute while another fetches. */
static int64_t stage_bytes(const bxi_gpu *gpu) {
    return gpu->most_shared_bytes / 2 - RESERVED_SHARED_BYTES;
}

/*
 * Rows that suit neither packs nor a power of two of lanes. They move between memory and a stage in whole
 * packs, and there a few threads take each, in whatever pieces divide it.
 */
static bool tile_short_rows(bxi_loop_tiling *tiling, const bxi_launch *launch, const bxi_gpu *gpu) {
    const bxi_loop_nest *nest = &tiling->nest;
    bxi_loop_spec *kernel = &tiling->kernel;
    int bytes = bxi_loop_staged_bytes(nest, launch, true);
    if (!bytes || nest->rows * nest->row_length < LEAST_STAGED_LOOP || nest->row_length > LONGEST_SHORT_ROW)
        return false;
    int64_t packs = nest->row_length / kernel->width;
    bool is_even = packs == bxi_cuda_power_above(packs) || packs >= WARP / 2;
    if (packs == 1 || (kernel->width >= 4 && is_even)) return false;

    int64_t lanes = bxi_cuda_power_above(
        bxi_cuda_divide_up(nest->row_length, RESIDENT_ELEMENTS / (bytes <= LIGHT_STAGE ? 1 : 2)));
    int64_t slots = bxi_cuda_max(BLOCK / 2 / lanes, 1), steps = bxi_cuda_divide_up(packs, lanes);
    int64_t length = slots * lanes * steps * kernel->width + STAGE_SLACK;
    if (length * bytes > stage_bytes(gpu)) return false;
    bxi_loop_stage(tiling, launch, true, length);
    tiling->lanes = (int)lanes;
    tiling->slots = (int)slots;
    tiling->splits = 1;
    kernel->steps = (uint8_t)steps;
    kernel->fixed_lanes = (uint8_t)(lanes <= WARP ? lanes : 0);
    kernel->resident = true;
    return true;
}

/* A block for each row, which it reads once however many passes it makes, as far as the stage holds it. */
static void stage_long_rows(bxi_loop_tiling *tiling, const bxi_launch *launch, const bxi_gpu *gpu) {
    const bxi_loop_nest *nest = &tiling->nest;
    int bytes = bxi_loop_staged_bytes(nest, launch, false);
    if (!bytes) return;
    int64_t wanted = bxi_cuda_divide_up(nest->row_length + STAGE_SLACK, STAGE_GRAIN) * STAGE_GRAIN;
    int64_t room = stage_bytes(gpu) / bytes / STAGE_GRAIN * STAGE_GRAIN;
    if (!room || (wanted > room && nest->rows < gpu->processors)) return;
    bxi_loop_stage(tiling, launch, false, bxi_cuda_min(wanted, room));
    tiling->lanes = wanted > room / 2 || nest->rows < gpu->processors ? BXI_CUDA_LARGEST_BLOCK : BLOCK;
    tiling->slots = 1;
    tiling->splits = 1;
    tiling->kernel.steps = (uint8_t)bxi_cuda_min(tiling->kernel.steps, 2);
}

/* Many short columns, such as each pixel's classes, stay in the registers of a few threads. */
static bool tile_resident_columns(bxi_loop_tiling *tiling, const workload *load) {
    bxi_loop_spec *kernel = &tiling->kernel;
    const bxi_loop_nest *nest = &tiling->nest;
    if (tiling->sweeps < 2 || !load->length ||
        load->length > (int64_t)MOST_COLUMN_LANES * RESIDENT_ELEMENTS ||
        nest->rows * MOST_COLUMN_LANES < load->busy_threads)
        return false;
    tiling->lanes = (int)bxi_cuda_power_above(bxi_cuda_divide_up(load->length, RESIDENT_ELEMENTS));
    tiling->slots = BLOCK / tiling->lanes;
    tiling->splits = 1;
    kernel->steps = (uint8_t)bxi_cuda_divide_up(load->length, tiling->lanes);
    while (kernel->width * kernel->steps > RESIDENT_ELEMENTS) kernel->width /= 2;
    kernel->resident = true;
    return true;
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
    if (kernel->resident)
        kernel->steps = (uint8_t)bxi_cuda_max(bxi_cuda_divide_up(load->length, tiling->lanes), 1);
}

static int64_t splits_for(const bxi_loop_tiling *tiling, const workload *load) {
    int64_t blocks = bxi_cuda_divide_up(load->rows, tiling->slots), batches = batches_of(tiling, load);
    if (!tiling->passes || batches <= LEAST_BATCHES_TO_SPLIT) return 1;
    return bxi_cuda_max(1, bxi_cuda_min((int64_t)load->processors * SPLIT_BLOCKS / blocks, batches / 2));
}

static void tile_reduction(bxi_loop_tiling *tiling, const bxi_launch *launch, const workload *load,
                           const bxi_gpu *gpu, bool small) {
    const bxi_loop_spec *kernel = &tiling->kernel;
    if (kernel->columns && tile_resident_columns(tiling, load)) return;
    (kernel->columns ? tile_columns : tile_rows)(tiling, load, small);
    tiling->splits = small ? 1 : splits_for(tiling, load);
    if (!small && !kernel->columns && !kernel->resident && tiling->sweeps > 1)
        stage_long_rows(tiling, launch, gpu);
}

void bxi_loop_tiling_build(bxi_loop_tiling *tiling, const bxi_launch *launch, const bxi_gpu *gpu) {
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
    tiling->splits = tiling->stage_length = 0;

    int64_t points = nest->rows * nest->row_length,
            busy_threads = (int64_t)gpu->processors * BXI_CUDA_BUSY_THREADS;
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
    kernel->width = (uint8_t)(small || are_few ? 1 : bxi_loop_even_width(nest, launch));
    if (elementwise || has_columns || !tile_short_rows(tiling, launch, gpu)) {
        if (!small && !has_columns) bxi_loop_try_ragged(tiling, launch);
        workload load = {
            .rows = nest->rows / (kernel->columns ? kernel->width : 1),
            .length = bxi_loop_packs_in_row(tiling),
            .busy_threads = busy_threads,
            .processors = gpu->processors,
            .steps = small && (elementwise || nest->row_length < BLOCK) ? 1 : steps_for(tiling, launch)};
        if (transposed >= 0)
            tile_transposition(tiling, launch, &load);
        else if (elementwise)
            tile_elementwise(tiling, &load);
        else
            tile_reduction(tiling, launch, &load, gpu, small);
    }
    bxi_loop_describe_operands(tiling, launch);
}
