#include "backend/cuda/product/product.h"

#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"
#include "backend/cuda/product/rewrite.h"
#include "backend/cuda/product/tuner.h"
#include "base/memory.h"

static const bxi_cuda_rewrite *const rewrites[] = {&bxi_cuda_fold_channels, &bxi_cuda_conv_as_matmul,
                                                   &bxi_cuda_one_batch_axis};

/* Whether a prologue can wait for the method: no rewrite will then read the factor, nor move the result. */
static bool keeps_left_in_place(const bxi_product *product) {
    const bxi_array *left = &product->arrays[BXI_ROLE_LEFT];
    if (product->kernel == BXI_KERNEL_MATMUL) return bxi_cuda_conforms(left, BX_LAYOUT_ROW_MAJOR);
    return bxi_cuda_conv_is_pointwise(product) && bxi_cuda_conforms(left, BX_LAYOUT_CHANNELS_LAST) &&
           bxi_cuda_conforms(&product->arrays[BXI_ROLE_RESULT], BX_LAYOUT_CHANNELS_LAST);
}

/* Gives the links memory, and computes the factors whose prologues cannot wait. */
static bx_status place_links(bxi_launcher *launcher, bxi_product *product) {
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT; role++) {
        if (!product->prologues[role].loop) continue;
        if (!product->arrays[role].storage) BXI_TRY(bxi_cuda_scratch_array(launcher, &product->arrays[role]));
        if (role == BXI_ROLE_LEFT && keeps_left_in_place(product)) continue;
        BXI_TRY(bxi_cuda_run_prologue(launcher, product, role));
        product->prologues[role] = (bxi_stage){0};
    }
    if (!product->epilogue.loop) return BX_OK;
    bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    const bxi_array *home = bxi_home_for_link(&product->epilogue);
    if (!home) return bxi_cuda_scratch_array(launcher, result);
    result->storage = home->storage;
    result->offset = home->offset;
    return BX_OK;
}

bx_status bxi_cuda_rewrite_and_solve(bxi_launcher *launcher, const bxi_launch *launch, bxi_cuda_solver *solve,
                                     void *context) {
    bxi_product forms[1 + BXI_COUNT(rewrites)], *form = forms;
    const bxi_cuda_rewrite *applied[BXI_COUNT(rewrites)];
    bxi_product_init(form, launch);
    BXI_TRY(place_links(launcher, form));
    for (size_t i = 0; i < BXI_COUNT(rewrites); i++) {
        if ((form->joins && !rewrites[i]->keeps_joins) || !rewrites[i]->applies(launcher->gpu, form))
            continue;
        applied[form - forms] = rewrites[i];
        form[1] = form[0];
        BXI_TRY(rewrites[i]->apply(launcher, ++form));
        if (bxi_cuda_moves_result(form - 1, form)) form->epilogue = (bxi_stage){0};
    }
    BXI_TRY(solve(launcher, form, context));
    while (form > forms) {
        form--;
        if (!bxi_cuda_moves_result(form, form + 1)) continue;
        BXI_TRY(applied[form - forms]->deliver(launcher, form, form + 1));
        BXI_TRY(bxi_cuda_finish_candidate(launcher, form, &(bxi_cuda_candidate){0}));
    }
    return BX_OK;
}

static bx_status run_chosen(bxi_launcher *launcher, const bxi_product *product, void *context) {
    (void)context;
    return bxi_cuda_choose_and_run(launcher, bxi_cuda_methods, product);
}

bx_status bxi_cuda_product(bxi_launcher *launcher, const bxi_launch *launch) {
    return bxi_cuda_rewrite_and_solve(launcher, launch, run_chosen, NULL);
}

/* ---- Questions ---- */

bool bxi_cuda_has_method(const bxi_gpu *gpu, const bxi_launch *launch) {
    bxi_product product;
    int cut = BXI_CUT_NOTHING;
    bxi_product_init(&product, launch);
    return bxi_cuda_best_fit(gpu, bxi_cuda_methods, &product, &cut) != BXI_FIT_NONE;
}

static bx_status ask_for_epilogue(bxi_launcher *launcher, const bxi_product *product, void *is_taken) {
    int cut = BXI_CUT_NOTHING;
    bool fits = bxi_cuda_best_fit(launcher->gpu, bxi_cuda_methods, product, &cut) != BXI_FIT_NONE;
    *(bool *)is_taken = fits && (product->epilogue.loop ? bxi_cut_ends_epilogue(&product->epilogue, cut)
                                                        : product->joins != NULL);
    return BX_OK;
}

static bx_status ask_for_prologue(bxi_launcher *launcher, const bxi_product *product, void *is_taken) {
    for (const bxi_cuda_method *const *method = bxi_cuda_methods;
         *method && product->prologues[BXI_ROLE_LEFT].loop; method++) {
        int cut = BXI_CUT_NOTHING;
        *(bool *)is_taken |= (*method)->takes_prologue &&
                             bxi_cuda_best_fit(launcher->gpu, (const bxi_cuda_method *const[]){*method, NULL},
                                               product, &cut) != BXI_FIT_NONE &&
                             (*method)->takes_prologue(product);
    }
    return BX_OK;
}

/* The compiler adds a prologue last, to a fusion that is otherwise accepted. */
bool bxi_cuda_fuses(const bxi_launch *launch) {
    const bxi_fused_loop *prologues = launch->fusion->prologues;
    if (prologues[BXI_ROLE_RIGHT].loop.program.length) return false;
    bxi_cuda_solver *ask = prologues[BXI_ROLE_LEFT].loop.program.length ? ask_for_prologue : ask_for_epilogue;
    bool is_taken = false;
    bxi_kernel_specs unused = {0};
    bxi_launcher launcher = {.gpu = bxi_gpu_at(launch->device.index), .dry_run = &unused};
    bxi_launcher_finish(&launcher, bxi_cuda_rewrite_and_solve(&launcher, launch, ask, &is_taken));
    bxi_kernel_specs_clear(&unused);
    return is_taken;
}

/* ---- Tuning ---- */

static bx_status note_kernels(bxi_launcher *launcher, const bxi_product *product, void *context) {
    (void)context;
    return bxi_cuda_note_trial_kernels(launcher, bxi_cuda_methods, product);
}

static bx_status choose_fastest(bxi_launcher *launcher, const bxi_product *product, void *context) {
    (void)context;
    return bxi_cuda_choose_by_timing(launcher, bxi_cuda_methods, product);
}

/* Builds the kernels that the dry run of each launch notes. */
static bx_status visit_each(bxi_stream *stream, const bxi_launch *launches, size_t count,
                            bxi_cuda_solver *visit) {
    bxi_kernel_specs specs = {0};
    bx_status status = BX_OK;
    for (size_t i = 0; i < count && status == BX_OK; i++) {
        bxi_launcher launcher = {.gpu = stream->gpu, .stream = stream, .dry_run = &specs};
        status =
            bxi_launcher_finish(&launcher, bxi_cuda_rewrite_and_solve(&launcher, &launches[i], visit, NULL));
    }
    if (status == BX_OK) status = bxi_cuda_build_noted(stream->gpu, &specs, true);
    bxi_kernel_specs_clear(&specs);
    return status;
}

bx_status bxi_cuda_tune(const bxi_launch *launches, size_t count) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(launches->device.index, &stream));
    /* Times vary, so a choice that must repeat cannot rest on them. */
    if (stream->graph || bx_get_deterministic()) return BX_OK;
    BXI_TRY(visit_each(stream, launches, count, note_kernels));
    BXI_TRY(visit_each(stream, launches, count, choose_fastest));
    return bxi_stream_publish(stream);
}
