/* Launches the kernels of a loop. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/loop/tiling.h"

enum {
    FEWEST_TRIMMED_SPLITS = 4 /* with fewer, rounding down wastes more than a second wave */
};

/* Gives the end of the words. */
static uint64_t *pack_words(uint64_t *word, const bxi_loop_tiling *tiling, const bxi_launch *launch) {
    const bxi_loop_spec *kernel = &tiling->kernel;
    const bxi_loop_nest *nest = &tiling->nest;
    int order[BX_MAX_RANK] = {0}, rank = kernel->kept + kernel->reduced;
    for (int axis = 0, kept = 0, reduced = kernel->kept; axis < nest->rank; axis++)
        order[bxi_has_axis(nest->reduced, axis) ? reduced++ : kept++] = axis;

    for (int i = 0; i < rank; i++, word += sizeof(bxi_cuda_axis) / sizeof *word) {
        bxi_cuda_axis axis = bxi_cuda_axis_of(bxi_loop_packs_along(tiling, order[i]));
        memcpy(word, &axis, sizeof axis);
    }
    for (int slot = 0; slot < launch->in_count + launch->out_count; slot++) {
        const bxi_array *array = bxi_loop_array(launch, slot);
        *word++ = array->storage ? bxi_cuda_address(array) : (uint64_t)array->offset;
        for (int i = 0; i < rank; i++) *word++ = (uint64_t)nest->strides[slot][order[i]];
    }
    const bxi_loop *loop = launch->attrs;
    for (int i = 0; i < loop->program.length; i++) {
        const bxi_instruction *instruction = &loop->program.code[i];
        if (instruction->opcode == BXI_SCALAR)
            *word++ =
                (uint64_t)bxi_cuda_scalar_of(loop->scalars[instruction->operands[0]], instruction->dtype)
                    .as_i64;
    }
    *word++ = 0;
    return word;
}

bxi_cuda_grid bxi_loop_pack(bxi_loop_arguments *arguments, const bxi_launch *launch,
                            const bxi_loop_tiling *tiling) {
    const bxi_loop_spec *kernel = &tiling->kernel;
    bxi_cuda_loop_header *header = &arguments->header;
    header->rows = tiling->nest.rows / (kernel->columns ? kernel->width : 1);
    header->row_length = bxi_loop_packs_in_row(tiling);
    header->row_elements = tiling->nest.row_length;
    header->fastest_size = tiling->nest.dims[tiling->nest.rank - 1];
    header->stage_length = tiling->stage_length;
    header->splits = tiling->splits;
    int64_t row_blocks = bxi_cuda_divide_up(header->rows, tiling->slots);
    header->minor_blocks = bxi_cuda_axis_of(kernel->columns ? row_blocks : tiling->splits);
    arguments->bytes = (size_t)((char *)pack_words(arguments->words, tiling, launch) - (char *)arguments);
    return (bxi_cuda_grid){row_blocks * tiling->splits, kernel->columns ? tiling->slots : tiling->lanes,
                           kernel->columns ? tiling->lanes : tiling->slots};
}

/* `header` holds the scratch memory and `stores_rows`. */
static bx_status run_tiling(bxi_launcher *launcher, const bxi_launch *launch, const bxi_loop_tiling *tiling,
                            bxi_cuda_loop_header header) {
    bxi_loop_arguments arguments;
    arguments.header = header;
    bxi_cuda_grid grid = bxi_loop_pack(&arguments, launch, tiling);
    return bxi_cuda_run(launcher, &tiling->kernel.spec, grid, &arguments);
}

/* The tiling whose rows are the partial results of a split one. */
static void tile_partials(bxi_loop_tiling *finish, const bxi_loop_tiling *split) {
    *finish = *split;
    bxi_loop_spec *kernel = &finish->kernel;
    kernel->phase = BXI_PHASE_FINISH;
    kernel->columns = kernel->ragged = false;
    kernel->width = kernel->steps = 1;
    for (int i = 0; i < BXI_LOOP_MAX_ARRAYS; i++) kernel->operands[i].access = BXI_ACCESS_STRIDED;
    finish->nest.row_length = split->splits;
    finish->splits = 1;
    finish->lanes = (int)bxi_cuda_min(bxi_cuda_power_above(split->splits / 4), BXI_CUDA_BLOCK);
    if (!kernel->kept) finish->lanes = BXI_CUDA_BLOCK;
    finish->slots = BXI_CUDA_BLOCK / finish->lanes;
}

static bool replaces_row_input(const bxi_launch *launch, bxi_axis_mask row_outputs) {
    for (int j = 0; j < launch->out_count; j++)
        for (int i = 0; i < launch->in_count && bxi_has_axis(row_outputs, j); i++)
            if (bxi_cuda_address(&launch->in[i]) == bxi_cuda_address(&launch->out[j])) return true;
    return false;
}

/* Blocks left over for a second wave would run on a mostly idle GPU. */
static bx_status fit_one_wave(bxi_launcher *launcher, bxi_loop_tiling *tiling) {
    const bxi_loop_spec *kernel = &tiling->kernel;
    int64_t rows = tiling->nest.rows / (kernel->columns ? kernel->width : 1);
    int64_t per_split = bxi_cuda_divide_up(rows, tiling->slots), blocks = per_split * tiling->splits;
    BXI_TRY(bxi_cuda_limit_to_resident(launcher, &kernel->spec, tiling->lanes * tiling->slots, &blocks));
    if (blocks >= FEWEST_TRIMMED_SPLITS * per_split) tiling->splits = blocks / per_split;
    return BX_OK;
}

static bx_status run_split(bxi_launcher *launcher, const bxi_launch *launch, bxi_loop_tiling *tiling) {
    bxi_loop_spec *kernel = &tiling->kernel;
    size_t totals = 0;
    for (int i = 0; i < kernel->program.length; i++)
        if (bxi_opcode_is_reduction(kernel->program.code[i].opcode)) totals += (size_t)tiling->nest.rows;
    void *scratch = NULL;
    BXI_TRY(bxi_cuda_scratch(launcher, totals * (size_t)(1 + tiling->splits) * sizeof(long long), &scratch));

    bool applies = tiling->sweeps > tiling->passes;
    bxi_cuda_loop_header header = {
        .totals = scratch,
        .partials = scratch ? (long long *)scratch + totals : NULL,
        .stores_rows = !applies || !replaces_row_input(launch, kernel->program.row_outputs),
    };
    bxi_loop_tiling finish;
    kernel->phase = BXI_PHASE_PARTIAL;
    kernel->pass = 0;
    do {
        kernel->pass++;
        BXI_TRY(fit_one_wave(launcher, tiling));
        tile_partials(&finish, tiling);
        BXI_TRY(run_tiling(launcher, launch, tiling, header));
        BXI_TRY(run_tiling(launcher, launch, &finish, header));
    } while (kernel->pass < tiling->passes);
    kernel->pass++;
    kernel->phase = BXI_PHASE_APPLY;
    if (applies) BXI_TRY(run_tiling(launcher, launch, tiling, header));
    if (header.stores_rows) return BX_OK;
    header.stores_rows = true;
    return run_tiling(launcher, launch, &finish, header);
}

bx_status bxi_cuda_loop(bxi_launcher *launcher, const bxi_launch *launch) {
    bxi_loop_tiling tiling;
    bxi_loop_tiling_build(&tiling, launch, launcher->gpu);
    if (!tiling.splits) return BX_OK;
    if (tiling.passes && tiling.splits > 1) return run_split(launcher, launch, &tiling);
    return run_tiling(launcher, launch, &tiling, (bxi_cuda_loop_header){.stores_rows = true});
}

/* ---- Loops that serve other kernels ---- */

bx_status bxi_cuda_copy(bxi_launcher *launcher, const bxi_array *target, const bxi_array *source) {
    bxi_assignment assignment;
    bxi_assignment_init(&assignment, target, source, (bxi_number){0});
    return bxi_cuda_loop(launcher, &assignment.launch);
}

bool bxi_cuda_conforms(const bxi_array *array, bx_layout layout) {
    return bxi_array_has_layout(array, layout) && bxi_cuda_address(array) % BXI_CUDA_PACK_BYTES == 0;
}

bx_status bxi_cuda_conform(bxi_launcher *launcher, bxi_array *array, bx_layout layout) {
    if (bxi_cuda_conforms(array, layout)) return BX_OK;
    bxi_array source = *array;
    *array = bxi_array_dense(source.dtype, source.device, &source.shape, layout);
    BXI_TRY(bxi_cuda_scratch_array(launcher, array));
    return bxi_cuda_copy(launcher, array, &source);
}
