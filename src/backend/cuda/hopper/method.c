/* Matmul and the three convolutions on Hopper's tensor cores, with the whole fusion inside. */
#include "backend/cuda/hopper/kernel.h"
#include "backend/cuda/kernels.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    FEWEST_MULTIPLICATIONS = 1 << 16,
    /* Longer sums gain less from a join than they would lose with no library to compete. */
    MOST_JOINED_TERMS = 3072,
    MOST_POOLED_TERMS = 2048,
    FEWEST_JOINED_CHANNELS = 16,
    MOST_PREPARED_COLUMNS = 512, /* since each tile across computes the prologue again */
    MOST_OFFERS = 3,
    MOST_PREPARED_OFFERS = 2,
};

#define WORTH_TIMING 1.3 /* times the best estimate */

typedef struct workspace {
    bxi_tile_problem problem;
    bxi_tile_loop prologue, epilogue;
    bxi_tile_kernel kernel;
    bxi_tile_grid grid;
} workspace;

static bool has_tensor_core_factors(const bxi_product *product) {
    bx_dtype dtype = product->arrays[BXI_ROLE_LEFT].dtype;
    if (bxi_product_has_bytes(product)) return product->conv.padding == 0 && !product->joins;
    return bxi_is_half(dtype) || (dtype == BX_F32 && product->tf32);
}

static bool takes_epilogue(workspace *self) {
    bool takes = self->problem.product->epilogue.loop && self->problem.right_form != BXI_FACTOR_PATCHES;
    for (int64_t phase = self->problem.phases - 1; phase >= 0 && takes; phase--) {
        bxi_tile_enter_phase(&self->problem, phase);
        takes =
            bxi_tile_epilogue_init(&self->epilogue, &self->problem, (bxi_tile_finishing){.is_fused = true});
    }
    bxi_tile_enter_phase(&self->problem, 0);
    return takes;
}

static bool prepares_left(workspace *self) {
    const bxi_tile_problem *problem = &self->problem;
    const bxi_product *product = problem->product;
    return product->prologues[BXI_ROLE_LEFT].loop && !product->joins &&
           bxi_is_half(product->arrays[BXI_ROLE_LEFT].dtype) &&
           problem->left_form != BXI_FACTOR_ACROSS_TERMS && problem->layers == 1 &&
           problem->columns <= MOST_PREPARED_COLUMNS && !problem->pairs->left.needs_copy &&
           bxi_tile_prologue_init(&self->prologue, problem);
}

static bool takes_prologue(const bxi_product *product) {
    workspace self;
    bxi_tile_problem_init(&self.problem, product);
    return prepares_left(&self) && (!product->epilogue.loop || takes_epilogue(&self));
}

static bool is_worth_joining(const bxi_tile_problem *problem) {
    if (!problem->product->joins) return true;
    int64_t terms = bxi_tile_steps(problem) * BXI_TILE_STEP_BYTES /
                    (int64_t)bx_dtype_size(problem->pairs->left.source.dtype);
    for (int i = 0; i < problem->pair_count; i++)
        if (problem->pairs[i].channels < FEWEST_JOINED_CHANNELS) return false;
    return terms <= (problem->pools ? MOST_POOLED_TERMS : MOST_JOINED_TERMS);
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    workspace self;
    if (!bxi_gpu_is_hopper(gpu) || !bxi_kernel_takes_fusion(product->kernel) ||
        !has_tensor_core_factors(product) || bxi_product_multiplications(product) <= FEWEST_MULTIPLICATIONS ||
        !bxi_tile_problem_init(&self.problem, product) || !is_worth_joining(&self.problem))
        return BXI_FIT_NONE;
    if (takes_epilogue(&self)) *cut = BXI_CUT_EVERYTHING;
    return BXI_FIT_GOOD;
}

/* Sets up the epilogue, the kernel and the grid of a phase. False if the candidate cannot run it. */
static bool plan_phase(workspace *self, const bxi_gpu *gpu, const bxi_cuda_candidate *candidate,
                       int64_t phase) {
    const bxi_tiling *tiling = &bxi_tilings[candidate->variant];
    bxi_tile_enter_phase(&self->problem, phase);
    if (tiling->schedule != BXI_SLICES_OF_SUM &&
        (self->problem.right_form == BXI_FACTOR_PATCHES ||
         !bxi_tile_epilogue_init(&self->epilogue, &self->problem,
                                 (bxi_tile_finishing){.is_fused = candidate->cut == BXI_CUT_EVERYTHING,
                                                      .uses_strips = tiling->uses_strips})))
        return false;
    if (candidate->takes_prologue && !prepares_left(self)) return false;
    if (!bxi_tile_kernel_init(&self->kernel, tiling, &self->problem, &self->prologue.program,
                              &self->epilogue.program))
        return false;
    self->grid = bxi_tile_grid_of(gpu, &self->kernel, &self->problem);
    return self->grid.down * self->grid.across * self->grid.layers <= INT32_MAX / 2;
}

/* ---- Offers ---- */

typedef struct rated {
    int variant;
    double cycles;
} rated;

static int cheaper_first(const void *a, const void *b) {
    const rated *first = a, *second = b;
    if (first->cycles != second->cycles) return first->cycles < second->cycles ? -1 : 1;
    return first->variant - second->variant;
}

static bxi_cuda_candidate candidate_for(int variant, bool fuses) {
    const bxi_tiling *tiling = &bxi_tilings[variant];
    bxi_cuda_candidate candidate = {
        .variant = variant, .takes_prologue = tiling->schedule == BXI_PREPARED, .is_trusted = true};
    if (fuses && tiling->schedule != BXI_SLICES_OF_SUM) candidate.cut = BXI_CUT_EVERYTHING;
    (void)snprintf(candidate.name, sizeof candidate.name, "%s", tiling->name);
    return candidate;
}

/* The likeliest of the tilings that take a prologue, or of the others. */
static bx_status offer_kind(bxi_launcher *launcher, const bxi_product *product, bxi_cuda_offers *offers,
                            bool prepares) {
    workspace self;
    rated all[BXI_MOST_TILINGS];
    size_t count = 0;
    bxi_tile_problem_init(&self.problem, product);
    bool fuses = takes_epilogue(&self);
    for (int variant = 0; bxi_tilings[variant].name; variant++) {
        bxi_cuda_candidate candidate = candidate_for(variant, fuses);
        bool fits = candidate.takes_prologue == prepares && bxi_cuda_wants(offers, candidate.name);
        all[count] = (rated){.variant = variant};
        for (int64_t phase = 0; phase < self.problem.phases && fits; phase++)
            if ((fits = plan_phase(&self, launcher->gpu, &candidate, phase)))
                all[count].cycles += bxi_tile_estimate(launcher->gpu, &self.kernel, &self.problem);
        count += fits;
    }
    qsort(all, count, sizeof *all, cheaper_first);
    size_t most = prepares ? MOST_PREPARED_OFFERS : MOST_OFFERS;
    for (size_t i = 0; i < count && i < most && all[i].cycles <= WORTH_TIMING * all[0].cycles; i++) {
        bxi_cuda_candidate candidate = candidate_for(all[i].variant, fuses);
        BXI_TRY(bxi_cuda_offer(offers, &candidate));
    }
    return BX_OK;
}

static bx_status offer(bxi_launcher *launcher, const bxi_product *product, bxi_cuda_offers *offers) {
    if (product->prologues[BXI_ROLE_LEFT].loop) BXI_TRY(offer_kind(launcher, product, offers, true));
    return offer_kind(launcher, product, offers, false);
}

/* ---- Running ---- */

static bool has_settled_right(const bxi_launcher *launcher, const bxi_tile_problem *problem) {
    for (int i = 0; i < problem->pair_count; i++)
        if (!bxi_cuda_is_settled(launcher, &problem->pairs[i].right.mapped)) return false;
    return true;
}

/* `partials` may have no memory. */
static bx_status run_phase(bxi_launcher *launcher, const workspace *self, const bxi_array *partials,
                           int64_t first_part) {
    const bxi_tile_problem *problem = &self->problem;
    const bxi_tile_kernel *kernel = &self->kernel;
    const bxi_tile_grid *grid = &self->grid;
    const bxi_array *bias = bxi_product_array(problem->product, BXI_ROLE_BIAS);
    bxi_prepared_tile_arguments all = {.stores_left = problem->product->stores_left};
    bxi_tile_arguments *arguments = &all.product;
    *arguments =
        (bxi_tile_arguments){.minor_tiles = bxi_cuda_axis_of(grid->goes_down ? grid->down : grid->across),
                             .major_tiles = bxi_cuda_axis_of(grid->goes_down ? grid->across : grid->down),
                             .tiles = (int)(grid->down * grid->across * grid->layers),
                             .tiles_down = (int)grid->down,
                             .rows = (int)grid->rows,
                             .columns = (int)problem->columns,
                             .steps = (int)bxi_tile_steps(problem),
                             .slice_steps = (int)grid->slice_steps,
                             .goes_down = grid->goes_down,
                             .keeps_column = grid->keeps_column,
                             .has_settled_right = has_settled_right(launcher, problem),
                             .bias = bias ? bxi_array_data(bias) : NULL,
                             .bias_stride = bias ? bias->strides[0] : 0,
                             .partials = bxi_array_data(partials),
                             .parts = partials->shape.dims[1],
                             .first_part = first_part};
    bxi_tile_loads loads = {.rows = kernel->tile_rows / (1 + kernel->pools) + kernel->strip_reach,
                            .width = kernel->width,
                            .strip_width = kernel->strip_taps > 1 ? bxi_tile_strip_width(problem) : 0};
    BXI_TRY(bxi_tile_describe_factors(launcher, arguments, problem, loads));
    if (!kernel->is_sliced)
        bxi_tile_describe_loop(&arguments->epilogue, &self->epilogue,
                               loads.strip_width / (1 + kernel->pools));
    if (kernel->preparing_groups) bxi_tile_describe_loop(&all.prologue, &self->prologue, 0);
    bxi_cuda_grid blocks = {.blocks = grid->workers * kernel->split, .x = kernel->threads, .y = 1};
    return bxi_cuda_run(launcher, &kernel->spec, blocks, &all);
}

/* Gives [slice, row, column] the axes of the result after its first. */
static bx_status add_slices(bxi_launcher *launcher, const bxi_tile_problem *problem, bxi_array slices) {
    bxi_array result = problem->product->arrays[BXI_ROLE_RESULT];
    if (!problem->spatial) bxi_array_reshape(&result, &BX_SHAPE(problem->rows, problem->columns));
    slices.shape.rank = result.shape.rank + 1;
    int64_t tap_stride = bxi_tile_chunks(problem->pairs) * BXI_TILE_PANEL;
    for (int axis = result.shape.rank - 1; axis >= 2; tap_stride *= result.shape.dims[axis--])
        slices.strides[axis + 1] = tap_stride;
    return bxi_tile_add_slices(launcher, slices, result);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *product,
                     const bxi_cuda_candidate *candidate) {
    workspace self;
    int64_t parts = 0;
    bxi_tile_problem_init(&self.problem, product);
    BXI_TRY(bxi_tile_place_factors(launcher, &self.problem));
    for (int64_t phase = 0; phase < self.problem.phases; phase++) {
        if (!plan_phase(&self, launcher->gpu, candidate, phase))
            return bxi_fail(BX_ERROR_UNSUPPORTED, "the tiling %s does not fit this product", candidate->name);
        parts += self.grid.parts;
    }
    bxi_array partials = bxi_array_dense(BX_F32, product->device,
                                         &BX_SHAPE(self.grid.layers, self.grid.rows, self.problem.columns),
                                         BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(self.kernel.is_sliced ? bxi_cuda_scratch_array(launcher, &partials)
                                  : bxi_tile_allocate_partials(launcher, &partials, &self.epilogue, parts));
    for (int64_t phase = self.problem.phases - 1; phase >= 0; phase--) {
        plan_phase(&self, launcher->gpu, candidate, phase);
        BXI_TRY(run_phase(launcher, &self, &partials, parts -= self.grid.parts));
    }
    if (self.kernel.is_sliced) return add_slices(launcher, &self.problem, partials);
    return bxi_tile_add_partials(launcher, &self.epilogue, &partials, &product->arrays[BXI_ROLE_RESULT]);
}

const bxi_cuda_method bxi_cuda_hopper_product = {.name = "Hopper tiles",
                                                 .takes_bytes = true,
                                                 .takes_joins = true,
                                                 .fit = fit,
                                                 .takes_prologue = takes_prologue,
                                                 .offer = offer,
                                                 .run = run};
