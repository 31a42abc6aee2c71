/* The trainer's loop. */
#include "base/memory.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "train/run.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

/* Reading the loss waits for a GPU, so it is done at intervals. They also bound how far the host runs ahead.
 */
#define READING_SECONDS 0.25
/* An epoch's end is saved unless that would take more than this share of the time. */
#define MOST_SAVING_SHARE 0.2

/* Clocks and estimates, which decide when things are reported and saved but never what is computed. */
typedef struct pace {
    double read_at, saved_at, saving_seconds, scoring_seconds;
    double step_seconds; /* smoothed; NaN until it is known */
    int64_t read_position;
    bool is_warm; /* past the first step, which compiles */
    bx_score training;
} pace;

/* ---- One step ---- */

void bxi_run_step(bx_list batch, bx_tensor **outputs, void *context) {
    const bxi_run *run = context;
    bx_tape *tape = bx_record(bx_module_parameters(run->model));
    bxi_loss loss = run->task.row->loss(&run->task, batch);
    bx_tensor *scaled = bx_optimizer_scale_loss(run->optimizer, loss.descended);
    bx_dist *group = run->opts.group;
    if (bx_optimizer_step(run->optimizer,
                          group ? bx_dist_backward(group, tape, scaled, bx_dim(batch.items[0], 0))
                                : bx_backward(tape, scaled)))
        return;
    bx_tensor *samples = bx_full(BX_RANK0, (double)bx_dim(batch.items[0], 0), BX_LIKE(loss.shown));
    bx_tensor *tracked = loss.tracked ? loss.tracked : bx_zeros(BX_RANK0, BX_LIKE(loss.shown));
    bx_tensor *sums = bx_stack(BX_LIST(samples, loss.shown, tracked), 0);
    bx_assign(run->totals, bx_add(run->totals, group ? bx_dist_all_reduce(group, sums, BX_DIST_SUM) : sums));
    outputs[0] = loss.descended;
}

static bx_status take_step(bxi_run *run) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *fields[BX_MAX_FIELDS], *loss = NULL;
    bx_list batch = {bx_dataset_field_count(run->training), fields};
    if (bx_loader_next(run->loader, fields) == BX_OK) {
        bx_set_precision(run->precision);
        if (run->step)
            bx_call(run->step, batch, &loss);
        else
            bxi_run_step(batch, &loss, run);
        bx_set_precision(run->callers_precision);
    }
    return bxi_scope_finish(scope);
}

/* Frozen layers stay in BX_MODE_EVAL, so that their statistics are kept too. */
static void enter_training_mode(bx_module *module) {
    bx_list parameters = bx_module_parameters(module);
    bool learns = parameters.count == 0;
    for (size_t i = 0; i < parameters.count; i++) learns |= !bx_is_frozen(parameters.items[i]);
    bx_module_set_mode(module, learns ? BX_MODE_TRAIN : BX_MODE_EVAL);
    for (size_t i = 0; learns && i < bx_module_child_count(module); i++)
        enter_training_mode(bx_module_child_at(module, i));
}

/* ---- Keeping only what is good ---- */

static bx_status diverged(const bxi_run *run, const char *what) {
    int64_t position = bx_loader_position(run->loader);
    if (run->saved_position < 0)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "%s is not finite at the first step: check the data and the starting weights", what);
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "%s is not finite by step %" PRId64 ", in epoch %" PRId64
                    ": try a learning rate below %g. The checkpoint of step %" PRId64 " is kept in %s",
                    what, position, (position - 1) / bx_loader_batch_count(run->loader) + 1, run->recipe.lr,
                    run->saved_position, run->folder);
}

static bx_status check_weights(const bxi_run *run) {
    bx_scope scope = bx_scope_begin();
    bx_list variables = bx_module_variables(run->model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    bx_tensor *sound = bx_ones(BX_RANK0, BX_OPTS(tensor, BX_BOOL, bx_device_of(run->totals)));
    for (size_t i = 0; i < variables.count; i++) {
        bx_tensor *finite = bx_isfinite(variables.items[i]);
        sound = bx_logical_and(sound, bx_all(finite, NULL));
        bx_free(finite);
    }
    if (bx_item(sound) == 0) diverged(run, "a weight or statistic");
    return bxi_scope_finish(scope);
}

static bx_status read_totals(bxi_run *run, pace *clock) {
    bxi_totals sums;
    BXI_TRY(bx_to_host(run->totals, &sums, sizeof sums));
    if (!isfinite(sums.loss)) return diverged(run, "the loss");
    const bxi_task_row *row = run->task.row;
    bx_metrics metrics = {.count = row->tracks_second, .items = {row->metrics[row->second]}};
    metrics.items[0].value = sums.tracked / sums.samples;
    clock->training = bxi_score_of((int64_t)sums.samples, sums.loss / sums.samples, metrics);

    double now = bxi_seconds(), seconds = now - clock->read_at;
    int64_t position = bx_loader_position(run->loader), steps = position - clock->read_position;
    if (steps > 0 && clock->is_warm) {
        double latest = seconds / (double)steps, share = fmin(seconds / (8 * READING_SECONDS), 0.5);
        clock->step_seconds = isnan(clock->step_seconds)
                                  ? latest
                                  : clock->step_seconds + share * (latest - clock->step_seconds);
    }
    clock->is_warm |= steps > 0;
    if (steps > 0) run->epoch_seconds += seconds;
    clock->read_at = now;
    clock->read_position = position;
    return BX_OK;
}

/* The totals have just been read. */
static bx_status save(bxi_run *run, pace *clock, bool with_weights) {
    double start = bxi_seconds();
    bx_scope scope = bx_scope_begin();
    bx_dict *snapshot = check_weights(run) ? NULL : bxi_run_snapshot(run);
    if (snapshot && !bxi_run_write_checkpoint(run, snapshot, bx_loader_position(run->loader)) && with_weights)
        bxi_run_write_weights(run);
    bx_dict_free(snapshot);
    clock->saved_at = clock->read_at = bxi_seconds();
    clock->saving_seconds = clock->saved_at - start;
    return bxi_scope_finish(scope);
}

static bx_status stop_on_request(bxi_run *run, pace *clock) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(read_totals(run, clock));
    BXI_TRY(save(run, clock, true));
    /* The launcher ends every rank when one exits, so none does while rank 0 is writing. */
    BXI_TRY(bxi_ranks_meet(run));
    return bxi_fail(BX_ERROR_CANCELED,
                    "stopped after step %" PRId64 " of %" PRId64 ", with a checkpoint in %s to resume from",
                    run->saved_position, bxi_run_batch_total(run), run->destination);
}

/* The starting state is written only once a step has worked, so that a run that cannot start leaves no files.
 */
static bx_status take_first_step(bxi_run *run, pace *clock) {
    bx_scope scope = bx_scope_begin();
    bx_dict *start = bxi_run_snapshot(run);
    if (start && !take_step(run) && !read_totals(run, clock)) bxi_run_write_checkpoint(run, start, 0);
    bx_dict_free(start);
    clock->saved_at = clock->read_at = bxi_seconds();
    return bxi_scope_finish(scope);
}

/* ---- One epoch ---- */

static bx_progress progress_of(const bxi_run *run, const pace *clock) {
    int64_t batches = bx_loader_batch_count(run->loader), position = bx_loader_position(run->loader);
    int64_t epoch = (int64_t)run->epochs_done + 1, epochs = (int64_t)run->recipe.epochs;
    return (bx_progress){
        .size = sizeof(bx_progress),
        .epoch = epoch,
        .epochs = epochs,
        .batch = position - (epoch - 1) * batches,
        .batches = batches,
        .samples_per_second = run->recipe.batch / clock->step_seconds,
        .seconds_left = (double)(bxi_run_batch_total(run) - position) * clock->step_seconds +
                        (double)(epochs - epoch) * clock->scoring_seconds,
    };
}

static bx_status take_steps(bxi_run *run, pace *clock) {
    if (run->recipe.keep_statistics != 0)
        bx_module_set_mode(run->model, BX_MODE_EVAL);
    else
        enter_training_mode(run->model);
    int64_t end = ((int64_t)run->epochs_done + 1) * bx_loader_batch_count(run->loader);
    clock->read_at = bxi_seconds();
    while (bx_loader_position(run->loader) < end) {
        BXI_TRY(run->saved_position < 0 ? take_first_step(run, clock) : take_step(run));
        double now = bxi_seconds();
        bool saves = now - clock->saved_at >= run->opts.checkpoint_seconds;
        if (saves || !clock->is_warm || now - clock->read_at >= READING_SECONDS)
            BXI_TRY(read_totals(run, clock));
        if (saves) BXI_TRY(save(run, clock, false));
        bx_progress progress = progress_of(run, clock);
        progress.training = &clock->training;
        progress.seconds_left += clock->scoring_seconds;
        if (!bxi_report_progress(run->opts.group, run->opts.progress, &progress, run->opts.context))
            return stop_on_request(run, clock);
    }
    return read_totals(run, clock);
}

/* The last scores are in the caller's precision, so that bx_evaluate repeats them. A stop raises nothing. */
static bx_status score(bxi_run *run, pace *clock, size_t epoch, bool is_last) {
    double start = bxi_seconds();
    BXI_TRY(bxi_ranks_share_statistics(run));
    bx_set_precision(is_last ? run->callers_precision : run->precision);
    bx_progress progress = progress_of(run, clock);
    if (progress.epoch > progress.epochs) progress.epoch = progress.epochs;
    bx_status status = bxi_scorer_run(&run->scorer, progress, run->opts.progress, run->opts.context);
    bx_set_precision(run->callers_precision);
    clock->scoring_seconds = bxi_seconds() - start;
    BXI_TRY(status);
    run->scored_epoch = epoch;
    return bxi_scorer_is_finite(&run->scorer) ? BX_OK : diverged(run, "the loss in evaluation mode");
}

static bx_status record_epoch(bxi_run *run, const pace *clock) {
    BXI_TRY(bxi_reserve(&run->history, &run->history_capacity, run->epochs_done + 1, sizeof *run->history));
    const bxi_task_row *row = run->task.row;
    const bxi_scores *held_out = &run->scorer.scores;
    double factor = bx_item(bx_schedule_factor(
        bx_integer(bx_loader_position(run->loader) + run->extra_steps - 1), &run->schedule));
    run->history[run->epochs_done++] = (bxi_epoch){
        .loss = clock->training.loss,
        .second = row->tracks_second ? clock->training.metrics.items[0].value : NAN,
        .validation_loss = run->validation ? held_out->loss : NAN,
        .validation_second = run->validation ? held_out->values[row->second] : NAN,
        .validation_leading = run->validation ? held_out->values[row->leading] : NAN,
        .lr = run->recipe.lr * factor,
        .seconds = run->epoch_seconds + clock->scoring_seconds,
        .samples_per_second = (double)clock->training.samples / run->epoch_seconds,
    };
    run->epoch_seconds = 0;
    return bx_assign(run->totals, bx_scalar(0));
}

static bx_status run_epoch(bxi_run *run, pace *clock) {
    bool is_last = (double)run->epochs_done + 1 == run->recipe.epochs, scores = run->validation || is_last;
    BXI_TRY(take_steps(run, clock));
    if (scores && score(run, clock, run->epochs_done + 1, is_last)) return stop_on_request(run, clock);
    bool saves = is_last || clock->saving_seconds <= MOST_SAVING_SHARE * (bxi_seconds() - clock->saved_at);
    bx_progress progress = progress_of(run, clock);
    BXI_TRY(record_epoch(run, clock));
    BXI_TRY(bxi_run_keep_if_best(run));
    if (saves) BXI_TRY(save(run, clock, true));
    if (saves && scores && !is_last) {
        BXI_TRY(bxi_run_write_report(run));
        clock->saving_seconds += bxi_seconds() - clock->saved_at;
        clock->saved_at = bxi_seconds();
    }
    BXI_TRY(bxi_run_write_metrics(run));

    progress.stage = BX_STAGE_EPOCH_DONE;
    progress.samples_per_second = run->history[run->epochs_done - 1].samples_per_second;
    progress.training = &clock->training;
    progress.validation = run->validation ? &run->scorer.score : NULL;
    bool goes_on = bxi_report_progress(run->opts.group, run->opts.progress, &progress, run->opts.context);
    return goes_on || is_last ? BX_OK : stop_on_request(run, clock);
}

/* The checkpoint holds the last epoch, to go on from. None may be written once the model has left that state.
 */
static bx_status finish(bxi_run *run, pace *clock) {
    /* The run may have been killed just after its last checkpoint. */
    if (!run->scored_epoch) BXI_TRY(bxi_run_write_weights(run));
    size_t kept = run->best.epoch ? run->best.epoch : run->epochs_done;
    if (kept != run->epochs_done) BXI_TRY(bx_module_restore(run->model, run->best.weights, NULL));
    if (kept != run->scored_epoch && score(run, clock, kept, true))
        return bxi_failed() ? bx_scope_status()
                            : bxi_fail(BX_ERROR_CANCELED,
                                       "stopped before the report, with a checkpoint in %s to resume from",
                                       run->destination);
    BXI_TRY(bxi_run_write_report(run));
    return bxi_run_replace_earlier(run);
}

bx_status bxi_run_epochs(bxi_run *run) {
    pace clock = {
        .saved_at = bxi_seconds(), .step_seconds = NAN, .read_position = bx_loader_position(run->loader)};
    if (run->saved_position >= 0) BXI_TRY(bxi_run_write_metrics(run));
    while ((double)run->epochs_done < run->recipe.epochs) {
        bx_scope scope = bx_scope_begin();
        run_epoch(run, &clock);
        BXI_TRY(bxi_scope_finish(scope));
    }
    return finish(run, &clock);
}
