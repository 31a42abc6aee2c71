/* Fits a tiling to a problem and to shared memory, and writes that kernel's source. */
#include "backend/cuda/hopper/kernel.h"

#include "backend/cuda/jit/wgmma.h"

enum {
    WARPGROUP = 128,
    LOADER_THREADS = 2 * BXI_CUDA_WARP,
    INSTRUCTION_BYTES = 32,
    SWIZZLED_ROWS = 8,
    SHARED_BYTES = 228 << 10, /* of a multiprocessor */
    SYSTEM_BYTES = 1 << 10,   /* that each block costs besides its own */
    SPARE_BYTES = 1024 + 256, /* to align the factors, and for barriers */
    WIDEST_PIECE = 192,       /* an instruction must fit in the registers that four warpgroups start with */
    FEWEST_STAGES = 3,
    MOST_STAGES = 12,
    MOST_STRIP_TAPS = 7,
    MOST_STRIP_REACH = 32,
    MOST_BATCH = 4,
    MOST_AHEAD = 8,
    PREPARED_BATCH = 2,
    FETCHED_BYTES = 32 << 10, /* for each finishing group, which is what hides the memory's latency */
};

#define CONSTANT(name, member)                                                                               \
    bxi_text_printf(source, "constexpr int " #name " = %d;\n", (int)kernel->member);

static void write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const bxi_tile_kernel *kernel = (const bxi_tile_kernel *)spec;
    bxi_text_printf(entry, "product");
    bxi_cuda_write_prelude(source);
    BXI_TILE_CONSTANTS(CONSTANT)
    bxi_text_printf(source, "using Factor = %s;\n", bxi_cuda_type_name(kernel->factor_dtype));
    bxi_cuda_write_wgmma(source, kernel->factor_dtype, kernel->piece);
    bxi_tile_write_epilogue(source, &kernel->epilogue, kernel->link_dtype);
    bxi_text_printf(source, "%s%s%s", bxi_cuda_product_tiles_text, bxi_cuda_product_loaders_text,
                    bxi_cuda_product_multipliers_text);
    if (kernel->finishing_groups) bxi_text_printf(source, "%s", bxi_cuda_product_finishers_text);
    if (kernel->preparing_groups) {
        bxi_tile_write_prologue(source, &kernel->prologue, PREPARED_BATCH);
        bxi_text_printf(source, "%s", bxi_cuda_product_preparers_text);
    }
    bxi_text_printf(source, "%s", bxi_cuda_product_text);
}

static void deal_out_warps(bxi_tile_kernel *kernel, bxi_tile_schedule schedule) {
    bool is_small = schedule == BXI_HALF_A_BLOCK;
    bool has_two =
        schedule != BXI_ONE_FOR_TWO && schedule != BXI_PREPARED && kernel->tile_rows > BXI_TILE_PANEL;
    kernel->is_sliced = schedule == BXI_SLICES_OF_SUM;
    kernel->takes_turns = schedule == BXI_TWO_IN_TURN;
    kernel->multiplying_groups = has_two ? 2 : 1;
    kernel->finishing_groups = kernel->is_sliced ? 0 : schedule == BXI_ONE_FOR_TWO ? 2 : 1;
    kernel->resident_blocks = is_small ? 2 : 1;
    kernel->preparing_groups = schedule == BXI_PREPARED ? 2 : 0;
    int groups = kernel->multiplying_groups + kernel->finishing_groups;
    /* Only a whole warpgroup can give up registers. */
    kernel->threads = groups * WARPGROUP + (kernel->preparing_groups ? kernel->preparing_groups * WARPGROUP
                                            : groups > 2             ? WARPGROUP
                                                                     : LOADER_THREADS);
}

static bool take_strips(bxi_tile_kernel *kernel, const bxi_tile_problem *problem) {
    if (!bxi_tile_strip_width(problem)) return false;
    const bxi_tile_axis *last = &problem->pairs->axes[problem->spatial - 1];
    kernel->strip_taps = (int32_t)last->taps;
    kernel->strip_reach = (int32_t)((last->taps - 1) * last->tap_step);
    return kernel->strip_taps <= MOST_STRIP_TAPS && kernel->strip_reach <= MOST_STRIP_REACH;
}

/* ---- Shared memory ---- */

static int round_up(int count, int unit) {
    return (int)bxi_cuda_divide_up(count, unit) * unit;
}

static void size_buffers(bxi_tile_kernel *kernel) {
    int lines = 1 + kernel->pools;
    kernel->left_bytes = lines * round_up(kernel->tile_rows / lines + kernel->strip_reach, SWIZZLED_ROWS) *
                         BXI_TILE_STEP_BYTES;
    kernel->right_bytes =
        round_up(kernel->width, kernel->right_form == BXI_FACTOR_ALONG_TERMS ? 1 : BXI_TILE_PANEL) *
        BXI_TILE_STEP_BYTES;
    if (kernel->is_sliced) return;
    int size =
        (int)bx_dtype_size(kernel->split > 1 ? bxi_compute_dtype(kernel->link_dtype) : kernel->link_dtype);
    /* One more pack in each row spreads the rows over the banks. */
    kernel->staging_pitch = (kernel->width + BXI_TILE_PACK) * size;
    kernel->staging_bytes = (int32_t)bxi_cuda_max(
        (int64_t)kernel->tile_rows * kernel->staging_pitch,
        bxi_tile_bytes_for_sums(&kernel->epilogue, kernel->finishing_groups * WARPGROUP));
}

static int prepared_batch_bytes(const bxi_tile_kernel *kernel) {
    return PREPARED_BATCH * kernel->prologue.planes * WARPGROUP * BXI_CUDA_PACK_BYTES;
}

/* Completes the sizes that follow from the counts, and says whether all fits. */
static bool fits(bxi_tile_kernel *kernel) {
    kernel->left_buffers = (int)bxi_cuda_divide_up(kernel->stages - 1, kernel->strip_taps) + 1;
    kernel->fetched_bytes = kernel->ahead * kernel->batch * kernel->epilogue.planes *
                            kernel->finishing_groups * WARPGROUP * BXI_CUDA_PACK_BYTES;
    kernel->prologue_input_bytes =
        kernel->preparing_groups * kernel->prepared_ahead * prepared_batch_bytes(kernel);
    kernel->spec.shared_bytes = (uint32_t)(SPARE_BYTES + kernel->stages * kernel->right_bytes +
                                           kernel->left_buffers * kernel->left_bytes +
                                           kernel->staging_buffers * kernel->staging_bytes +
                                           kernel->fetched_bytes + kernel->prologue_input_bytes);
    return kernel->spec.shared_bytes <= (uint32_t)(SHARED_BYTES / kernel->resident_blocks - SYSTEM_BYTES);
}

static void grow(bxi_tile_kernel *kernel, int32_t *count, int most) {
    while (*count < most) {
        ++*count;
        if (fits(kernel)) continue;
        --*count;
        break;
    }
    fits(kernel);
}

static int rows_per_finisher(const bxi_tile_kernel *kernel) {
    int at_once = kernel->finishing_groups * WARPGROUP / (kernel->width / BXI_TILE_PACK);
    return (int)bxi_cuda_divide_up(kernel->tile_rows / kernel->split / (kernel->pools ? 4 : 1), at_once);
}

/* Starts from the least that works, and hands out what is left in the order of its worth. */
static bool share_out_memory(bxi_tile_kernel *kernel) {
    int planes = kernel->epilogue.planes, groups = kernel->finishing_groups;
    kernel->stages = FEWEST_STAGES;
    kernel->staging_buffers = kernel->batch = kernel->ahead = kernel->prepared_ahead = 1;
    size_buffers(kernel);
    if (!fits(kernel)) return false;
    if (!kernel->is_sliced) {
        bool is_short_of_registers = planes * groups > 1 || kernel->resident_blocks > 1;
        int batch =
            (int)bxi_cuda_min(is_short_of_registers ? MOST_BATCH / 2 : MOST_BATCH, rows_per_finisher(kernel));
        if (planes) grow(kernel, &kernel->ahead, 2);
        if (kernel->prologue.planes)
            grow(kernel, &kernel->prepared_ahead,
                 (int)bxi_cuda_divide_up(FETCHED_BYTES, prepared_batch_bytes(kernel)));
        if (groups == 1 && !kernel->preparing_groups) grow(kernel, &kernel->stages, FEWEST_STAGES + 1);
        grow(kernel, &kernel->batch, batch);
        if (kernel->batch == MOST_BATCH - 1) kernel->batch--;
        int batch_bytes = kernel->batch * planes * WARPGROUP * BXI_CUDA_PACK_BYTES;
        if (planes && kernel->resident_blocks == 1)
            grow(kernel, &kernel->ahead,
                 (int)bxi_cuda_min(bxi_cuda_divide_up(FETCHED_BYTES, batch_bytes), MOST_AHEAD));
        if (groups == 2) grow(kernel, &kernel->staging_buffers, 2);
    }
    grow(kernel, &kernel->stages, MOST_STAGES);
    /* A cluster's sums leave from where the factors were. */
    return kernel->split == 1 ||
           kernel->stages * kernel->right_bytes + kernel->left_buffers * kernel->left_bytes >=
               kernel->staging_bytes;
}

/* ---- The whole ---- */

static bool can_slice(const bxi_tile_problem *problem) {
    return problem->left_form != BXI_FACTOR_PATCHES && problem->layers == 1 && problem->pair_count == 1 &&
           problem->columns % 2 == 0 && bxi_is_float(problem->product->arrays[BXI_ROLE_RESULT].dtype) &&
           !bxi_product_array(problem->product, BXI_ROLE_BIAS);
}

static int depth_of(const bxi_tile_problem *problem, bx_dtype dtype) {
    int64_t channels = 0;
    for (int i = 0; i < problem->pair_count; i++)
        channels = bxi_cuda_max(channels, problem->pairs[i].channels);
    bool is_shallow = channels * (int64_t)bx_dtype_size(dtype) <= BXI_TILE_STEP_BYTES / 2 &&
                      problem->right_form != BXI_FACTOR_PATCHES;
    return BXI_TILE_STEP_BYTES / INSTRUCTION_BYTES / (is_shallow ? 2 : 1);
}

bool bxi_tile_kernel_init(bxi_tile_kernel *kernel, const bxi_tiling *tiling, const bxi_tile_problem *problem,
                          const bxi_tile_program *prologue, const bxi_tile_program *epilogue) {
    const bxi_product *product = problem->product;
    memset(kernel, 0, sizeof *kernel);
    kernel->tile_rows = tiling->rows;
    deal_out_warps(kernel, tiling->schedule);
    if (kernel->is_sliced ? !can_slice(problem) : problem->right_form == BXI_FACTOR_PATCHES) return false;
    if (!kernel->is_sliced) memcpy(&kernel->epilogue, epilogue, sizeof *epilogue);
    if (kernel->preparing_groups) memcpy(&kernel->prologue, prologue, sizeof *prologue);
    kernel->factor_dtype = product->arrays[BXI_ROLE_LEFT].dtype;
    kernel->link_dtype = product->arrays[BXI_ROLE_RESULT].dtype;
    kernel->width = tiling->width;
    kernel->depth = depth_of(problem, kernel->factor_dtype);
    kernel->spatial = problem->spatial;
    kernel->left_form = problem->left_form;
    kernel->right_form = problem->right_form;
    kernel->pairs = problem->pair_count;
    kernel->has_bias = bxi_product_array(product, BXI_ROLE_BIAS) != NULL;
    kernel->split = tiling->split ? tiling->split : 1;
    kernel->swaps = kernel->width == BXI_TILE_PANEL && kernel->tile_rows > BXI_TILE_PANEL &&
                    !kernel->is_sliced && kernel->split == 1 && bxi_is_half(kernel->link_dtype);
    kernel->piece = kernel->swaps ? kernel->tile_rows / (kernel->takes_turns ? 1 : kernel->multiplying_groups)
                                  : kernel->width;
    if (kernel->piece > WIDEST_PIECE && kernel->threads == 4 * WARPGROUP) kernel->piece /= 2;
    kernel->pools = problem->pools;
    /* Each line of a tile that pools is whole instructions. */
    if (kernel->pools && kernel->tile_rows == BXI_TILE_PANEL) return false;
    kernel->strip_taps = 1;
    if (tiling->uses_strips && !take_strips(kernel, problem)) return false;

    kernel->spec.write = write_source;
    kernel->spec.size =
        (uint32_t)(offsetof(bxi_tile_kernel, epilogue.program) + bxi_program_size(&kernel->epilogue.program));
    kernel->spec.cluster_blocks = (uint32_t)tiling->split;
    kernel->spec.rounds_products = kernel->spec.starts_early = kernel->spec.needs_exact_architecture = true;
    return share_out_memory(kernel);
}
