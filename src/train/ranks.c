/*
 * What a run does to keep its ranks in step. Each rank holds the whole state, so only the first one needs to
 * write files, and it can do so when it likes. What the ranks must agree on is when to stop.
 */
#include "dist/group.h"
#include "dist/modules.h"
#include "train/run.h"

#include <inttypes.h>

bx_status bxi_ranks_start(bxi_run *run) {
    bx_dist *group = run->opts.group;
    if (!group || !group->transport) return BX_OK;
    const bxi_recipe *recipe = &run->recipe;
    if (recipe->batch < bx_dist_size(group))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "a batch of %g cannot be divided among %d ranks: it is the total of theirs",
                        recipe->batch, bx_dist_size(group));
    char step[320];
    (void)snprintf(step, sizeof step,
                   "step %" PRId64 " of %" PRId64 ", with batch %g, learning rate %g, seed %" PRIu64
                   ", precision %d and data that hashes to %016" PRIx64,
                   bx_loader_position(run->loader), run->schedule.steps, recipe->batch, recipe->lr,
                   recipe->seed, run->precision, run->data.fingerprint);
    BXI_TRY(bxi_dist_agree(group, BX_ERROR_ARGUMENT, step));
    BXI_TRY(bx_dist_share_module(group, run->model));
    run->shares_norms = run->opts.sync_batch_norm;
    return run->shares_norms ? bx_dist_sync_batch_norm(group, run->model) : BX_OK;
}

void bxi_ranks_finish(const bxi_run *run) {
    if (!bxi_failed()) bxi_ranks_meet(run);
    if (run->shares_norms) bx_dist_sync_batch_norm(NULL, run->model);
}

bx_status bxi_ranks_meet(const bxi_run *run) {
    return run->opts.group ? bx_dist_barrier(run->opts.group) : BX_OK;
}

bx_status bxi_ranks_share_statistics(const bxi_run *run) {
    if (bx_dist_size(run->opts.group) == 1 || run->opts.sync_batch_norm) return BX_OK;
    return bxi_dist_share_variables(run->opts.group, run->model, BX_ROLE_BUFFER);
}
