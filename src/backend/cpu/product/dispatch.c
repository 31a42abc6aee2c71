/* The tables of methods, the choice among their candidates, and what is done around the chosen one. */
#include "backend/cpu/product/finite.h"
#include "backend/cpu/product/matrices.h"
#include "backend/cpu/product/method.h"
#include "backend/cpu/product/windows.h"
#include "base/error.h"

/* Of candidates that cost the same, the earlier runs. Blocks and taps decline nothing. */

static const bxi_cpu_method *const matmul_methods[] = {
    &bxi_cpu_sparse_vector, &bxi_cpu_narrow, &bxi_cpu_matmul_blocks, &bxi_cpu_onednn, NULL,
};

static const bxi_cpu_method *const conv_methods[] = {
    &bxi_cpu_depthwise,       &bxi_cpu_direct, &bxi_cpu_winograd,
    &bxi_cpu_weight_gradient, &bxi_cpu_narrow, &bxi_cpu_onednn,
    &bxi_cpu_unfold,          &bxi_cpu_by_tap, NULL,
};

static const bxi_cpu_method *const integer_methods[] = {&bxi_cpu_narrow_depthwise, &bxi_cpu_narrow, NULL};

const bxi_form bxi_row_major_form = {.widens = true, .layout = BX_LAYOUT_ROW_MAJOR};
const bxi_form bxi_channels_last_form = {.widens = true, .layout = BX_LAYOUT_CHANNELS_LAST};

int bxi_cpu_candidates(const bxi_product *product, bxi_cpu_candidate *candidates) {
    const bxi_cpu_method *const *row = product->kernel == BXI_KERNEL_MATMUL ? matmul_methods : conv_methods;
    if (bxi_is_integer(product->arrays[BXI_ROLE_RESULT].dtype)) row = integer_methods;
    int count = 0;
    for (; *row; row++)
        for (int end = count + (*row)->offer(product, candidates + count); count < end; count++)
            candidates[count].method = *row;
    return count;
}

/* ---- Running one candidate ---- */

/* The arrays that stand in for the product's own while a candidate runs. */
typedef struct stand_ins {
    bool is_replaced[BXI_ROLE_RESULT + 1];
    bxi_array given[BXI_ROLE_RESULT + 1];
    bxi_stage prologues[2], epilogue;
    bxi_storage *fresh[2 * (BXI_ROLE_RESULT + 1)]; /* a role may get a home, and then a copy of that */
    int fresh_count;
} stand_ins;

static void replace(stand_ins *kept, bxi_product *product, bxi_role role, const bxi_array *array) {
    if (!kept->is_replaced[role]) kept->given[role] = product->arrays[role];
    kept->is_replaced[role] = true;
    product->arrays[role] = *array;
}

static void restore(const stand_ins *kept, bxi_product *product) {
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RESULT; role++)
        if (kept->is_replaced[role]) product->arrays[role] = kept->given[role];
    memcpy(product->prologues, kept->prologues, sizeof kept->prologues);
    product->epilogue = kept->epilogue;
    for (int i = 0; i < kept->fresh_count; i++) bxi_release(kept->fresh[i]);
}

/* Puts a link in the memory of `home` or, if that is NULL, in memory of its own. */
static bx_status place_link(stand_ins *kept, bxi_product *product, bxi_role role, const bxi_array *home) {
    bxi_array link = product->arrays[role];
    if (home) {
        link.storage = home->storage;
        link.offset = home->offset;
    } else {
        BXI_TRY(bxi_array_allocate(&link));
        kept->fresh[kept->fresh_count++] = link.storage;
    }
    replace(kept, product, role, &link);
    return BX_OK;
}

static bx_status run_prologue(stand_ins *kept, bxi_product *product, bxi_role role) {
    BXI_TRY(place_link(kept, product, role, NULL));
    bxi_stage_launch loop;
    bxi_launch_of_prologue(&loop, &product->prologues[role], &product->arrays[role]);
    product->prologues[role].loop = NULL;
    return bxi_cpu_loop(&loop.launch);
}

static bx_status put_in_form(stand_ins *kept, bxi_product *product, bxi_role role, const bxi_form *form) {
    const bxi_array *given = bxi_product_array(product, role);
    if (!form || !given || !given->storage || bxi_has_form(given, form)) return BX_OK;
    bxi_array staged;
    BXI_TRY(role == BXI_ROLE_RESULT ? bxi_allocate_in_form(&staged, given, form)
                                    : bxi_copy_in_form(&staged, given, form));
    kept->fresh[kept->fresh_count++] = staged.storage;
    replace(kept, product, role, &staged);
    return BX_OK;
}

static bool may_multiply_padding(const bxi_product *product, const bxi_cpu_candidate *candidate) {
    return product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD && !candidate->skips_padding &&
           !bxi_conv_is_pointwise(product);
}

static bx_status run_with_stand_ins(stand_ins *kept, bxi_cpu_problem *problem,
                                    const bxi_cpu_candidate *candidate, bxi_outcome *outcome) {
    bxi_product *product = &problem->product;
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT; role++)
        if (product->prologues[role].loop && !candidate->share.prologues[role])
            BXI_TRY(run_prologue(kept, product, role));
    bool leaves_epilogue = product->epilogue.loop && candidate->share.cut == BXI_CUT_NOTHING;
    if (leaves_epilogue) {
        BXI_TRY(place_link(kept, product, BXI_ROLE_RESULT, bxi_home_for_link(&product->epilogue)));
        product->epilogue.loop = NULL;
    }
    const bxi_array result = product->arrays[BXI_ROLE_RESULT], *written = &product->arrays[BXI_ROLE_RESULT];
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RESULT; role++)
        BXI_TRY(put_in_form(kept, product, role, candidate->forms[role]));

    BXI_TRY(candidate->method->run(problem, candidate, outcome));
    if (*outcome == BXI_DONE && may_multiply_padding(product, candidate))
        BXI_TRY(bxi_check_finite(written, outcome));
    if (*outcome != BXI_DONE) return BX_OK;

    if (written->storage != result.storage) BXI_TRY(bxi_cpu_copy(&result, written));
    bxi_stage_launch rest;
    if (!leaves_epilogue || !bxi_launch_after_cut(&rest, &kept->epilogue, BXI_CUT_NOTHING, &result))
        return BX_OK;
    return bxi_cpu_loop(&rest.launch);
}

bx_status bxi_cpu_run_candidate(bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                                bxi_outcome *outcome) {
    stand_ins kept;
    memset(kept.is_replaced, 0, sizeof kept.is_replaced);
    memcpy(kept.prologues, problem->product.prologues, sizeof kept.prologues);
    kept.epilogue = problem->product.epilogue;
    kept.fresh_count = 0;
    *outcome = BXI_DONE;
    bx_status status = run_with_stand_ins(&kept, problem, candidate, outcome);
    restore(&kept, &problem->product);
    return status;
}

/* ---- Choosing ---- */

/* A candidate without a method has been passed over. NULL if all have. */
static bxi_cpu_candidate *cheapest_of(bxi_cpu_candidate *candidates, int count) {
    bxi_cpu_candidate *best = NULL;
    for (int i = 0; i < count; i++)
        if (candidates[i].method && (!best || candidates[i].cost < best->cost)) best = &candidates[i];
    return best;
}

bx_status bxi_cpu_product(const bxi_launch *launch) {
    bxi_cpu_problem problem;
    bxi_cpu_problem_init(&problem, launch);
    bxi_cpu_candidate candidates[BXI_MOST_CPU_CANDIDATES];
    int count = bxi_cpu_candidates(&problem.product, candidates);
    for (bxi_cpu_candidate *chosen; (chosen = cheapest_of(candidates, count)); chosen->method = NULL) {
        bxi_outcome outcome;
        BXI_TRY(bxi_cpu_run_candidate(&problem, chosen, &outcome));
        if (outcome == BXI_DONE) return BX_OK;
        for (int i = 0; i < count && outcome == BXI_MEETS_INFINITY; i++)
            if (!candidates[i].skips_padding) candidates[i].method = NULL;
    }
    return bxi_fail(BX_ERROR_UNSUPPORTED, "the CPU has no method for a product of %s",
                    bx_dtype_name(launch->in->dtype));
}

enum {
    LEAST_FUSED_COLUMNS = 8,
    FEW_ROWS = 64,
};

/* A block's rows are as short as the result's. A loop of its own would run down the columns instead. */
static bool is_too_narrow(const bxi_product *product) {
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    int64_t columns = result->shape.dims[bxi_column_axis(product)];
    return columns > 1 && columns < LEAST_FUSED_COLUMNS && bxi_array_numel(result) > FEW_ROWS * columns;
}

bool bxi_cpu_fuses(const bxi_launch *launch) {
    bxi_cpu_problem problem;
    bxi_cpu_problem_init(&problem, launch);
    bxi_product *product = &problem.product;
    bxi_cpu_candidate candidates[BXI_MOST_CPU_CANDIDATES];
    const bxi_cpu_candidate *chosen = cheapest_of(candidates, bxi_cpu_candidates(product, candidates));
    /* A copy that a rewrite added is no part of the launch's fusion. */
    if (product->prologues[BXI_ROLE_LEFT].loop == &problem.copy.loop)
        product->prologues[BXI_ROLE_LEFT].loop = NULL;
    return chosen && bxi_share_is_whole(product, chosen->share) && !is_too_narrow(product);
}
