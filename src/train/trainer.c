/* The trainer's loop. */
#include "base/memory.h"
#include "base/options.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "train/run.h"

#include <borax/elementwise.h>
#include <borax/loss.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

/* Reading the loss waits for a GPU, so it is done at intervals. They also bound how far the host runs ahead.
 */
#define READING_SECONDS 0.25
#define DEFAULT_CHECKPOINT_SECONDS 300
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

static void train_on_batch(bx_list batch, bx_tensor **outputs, void *context) {
    const bxi_run *run = context;
    bx_tensor *targets = batch.items[1];
    bx_tape *tape = bx_record(bx_module_parameters(run->model));
    bx_tensor *logits = bxi_classify(run->model, batch.items[0], bx_dataset_class_count(run->training));
    bx_tensor *loss = bx_cross_entropy(logits, targets, BX_OPTS(loss, .smoothing = run->recipe.smoothing));
    bx_tensor *scaled = bx_optimizer_scale_loss(run->optimizer, loss);
    bx_dist *group = run->opts.group;
    if (bx_optimizer_step(run->optimizer, group ? bx_dist_backward(group, tape, scaled, bx_dim(targets, 0))
                                                : bx_backward(tape, scaled)))
        return;

    bx_tensor *labels = bx_rank(targets) > 1 ? bx_argmax(targets, BX_OVER(1)) : targets;
    bx_tensor *right = bx_sum(bx_cast(bx_equal(bx_argmax(logits, BX_OVER(1)), labels), BX_F64), NULL);
    bx_tensor *samples = bx_full(BX_RANK0, (double)bx_numel(labels), BX_LIKE(right));
    bx_tensor *sums = bx_stack(BX_LIST(samples, bx_mul(bx_cast(loss, BX_F64), samples), right), 0);
    bx_assign(run->totals, bx_add(run->totals, group ? bx_dist_all_reduce(group, sums, BX_DIST_SUM) : sums));
    outputs[0] = loss;
}

static bx_status take_step(bxi_run *run) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *batch[2], *loss = NULL;
    if (bx_loader_next(run->loader, batch) == BX_OK) {
        bx_set_precision(run->precision);
        if (run->step)
            bx_call(run->step, (bx_list){2, batch}, &loss);
        else
            train_on_batch((bx_list){2, batch}, &loss, run);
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
    clock->training = (bx_score){sizeof(bx_score), (int64_t)sums.samples, sums.right / sums.samples,
                                 sums.loss / sums.samples};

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
                    run->saved_position, run->schedule.steps, run->folder);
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
        .seconds_left = (double)(run->schedule.steps - position) * clock->step_seconds +
                        (double)(epochs - epoch) * clock->scoring_seconds,
    };
}

static bx_status take_steps(bxi_run *run, pace *clock) {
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

/* The last score is in the caller's precision, so that bx_evaluate repeats it. */
static bx_status score(bxi_run *run, pace *clock, bool is_last) {
    double start = bxi_seconds();
    BXI_TRY(bxi_ranks_share_statistics(run));
    bx_set_precision(is_last ? run->callers_precision : run->precision);
    bx_progress progress = progress_of(run, clock);
    if (progress.epoch > progress.epochs) progress.epoch = progress.epochs;
    bx_status status = bxi_scorer_run(&run->scorer, progress, run->opts.progress, run->opts.context);
    bx_set_precision(run->callers_precision);
    clock->scoring_seconds = bxi_seconds() - start;
    if (status != BX_OK) return bxi_failed() ? status : stop_on_request(run, clock);
    return isfinite(run->scorer.score.loss) ? BX_OK : diverged(run, "the loss in evaluation mode");
}

static bx_status record_epoch(bxi_run *run, const pace *clock) {
    BXI_TRY(bxi_reserve(&run->history, &run->history_capacity, run->epochs_done + 1, sizeof *run->history));
    const bx_score *held_out = &run->scorer.score;
    double factor =
        bx_item(bx_schedule_factor(bx_integer(bx_loader_position(run->loader) - 1), &run->schedule));
    run->history[run->epochs_done++] = (bxi_epoch){
        .loss = clock->training.loss,
        .top1 = clock->training.top1,
        .validation_loss = run->validation ? held_out->loss : NAN,
        .validation_top1 = run->validation ? held_out->top1 : NAN,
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
    if (scores) BXI_TRY(score(run, clock, is_last));
    bool saves = is_last || clock->saving_seconds <= MOST_SAVING_SHARE * (bxi_seconds() - clock->saved_at);
    bx_progress progress = progress_of(run, clock);
    BXI_TRY(record_epoch(run, clock));
    if (saves) BXI_TRY(save(run, clock, true));
    if (saves && scores) BXI_TRY(bxi_run_write_report(run));
    BXI_TRY(bxi_run_write_metrics(run));

    progress.stage = BX_STAGE_EPOCH_DONE;
    progress.samples_per_second = run->history[run->epochs_done - 1].samples_per_second;
    progress.training = &clock->training;
    progress.validation = run->validation ? &run->scorer.score : NULL;
    bool goes_on = bxi_report_progress(run->opts.group, run->opts.progress, &progress, run->opts.context);
    return goes_on || is_last ? BX_OK : stop_on_request(run, clock);
}

static bx_status run_epochs(bxi_run *run) {
    pace clock = {
        .saved_at = bxi_seconds(), .step_seconds = NAN, .read_position = bx_loader_position(run->loader)};
    if (run->saved_position >= 0) BXI_TRY(bxi_run_write_metrics(run));
    if ((double)run->epochs_done == run->recipe.epochs) {
        /* The run may have been killed between its last checkpoint and these. */
        BXI_TRY(bxi_run_write_weights(run));
        BXI_TRY(score(run, &clock, true));
        return bxi_run_write_report(run);
    }
    while ((double)run->epochs_done < run->recipe.epochs) {
        bx_scope scope = bx_scope_begin();
        run_epoch(run, &clock);
        BXI_TRY(bxi_scope_finish(scope));
    }
    return BX_OK;
}

/* ---- Starting ---- */

static bx_status check_data(bxi_run *run) {
    bx_config *config = run->opts.config;
    bool is_small;
    run->preprocess.size = sizeof run->preprocess;
    if (config) BXI_TRY(bx_config_preprocess(config, &run->preprocess));
    BXI_TRY(bxi_check_labelled(run->training, config ? &run->preprocess : NULL, &is_small));
    const bx_strings *classes = &run->training->source->classes;
    if (classes->count < 2)
        return bxi_fail(BX_ERROR_ARGUMENT, "a classifier needs two classes or more, but there is only \"%s\"",
                        classes->items[0]);
    for (int64_t i = 0; i < bx_dataset_class_count(run->validation); i++) {
        const char *name = bx_dataset_class_name(run->validation, i),
                   *known = bx_dataset_class_name(run->training, i);
        if (!known || strcmp(name, known) != 0)
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "class %" PRId64 " is \"%s\" for validation but \"%s\" for training", i, name,
                            known ? known : "");
    }
    return BX_OK;
}

static bx_status choose_precision(bxi_run *run) {
    double asked = bxi_value_or(run->opts.precision, run->callers_precision);
    if (!(asked >= 0 && asked <= BX_PRECISION_F16 && asked == floor(asked)))
        return bxi_fail(BX_ERROR_ARGUMENT, "%g is not a precision", asked);
    run->precision = (bx_precision)asked;
    bx_tensor_opts place = bxi_model_placement(run->model);
    if (run->opts.precision.is_set || run->precision || place.dtype != BX_F32 ||
        place.device.kind == BX_DEVICE_CPU)
        return BX_OK;
    bx_device_info info = {sizeof info};
    BXI_TRY(bx_device_describe(place.device, &info));
    if (info.fast_bf16) run->precision = BX_PRECISION_BF16;
    return BX_OK;
}

static void announce(const bxi_run *run) {
    static const char *const precisions[] = {NULL, "TF32", "bf16 mixed precision",
                                             "f16 mixed precision with loss scaling"};
    bx_tensor_opts place = bxi_model_placement(run->model);
    bxi_log(BX_LOG_INFO,
            "training %s on %s in %s: %" PRId64 " samples of %" PRId64 " classes, %" PRId64
            " held out; batch %g, learning rate %g",
            bx_module_kind(run->model), bx_device_name(place.device),
            run->precision ? precisions[run->precision] : bx_dtype_name(place.dtype),
            bx_dataset_count(run->training), bx_dataset_class_count(run->training),
            bx_dataset_count(run->validation), run->recipe.batch, run->recipe.lr);
    if (bx_dist_size(run->opts.group) > 1)
        bxi_log(BX_LOG_INFO, "%d ranks divide each batch; CPU threads on this one: %d",
                bx_dist_size(run->opts.group), bx_get_threads());
    if (run->saved_position >= 0)
        bxi_log(BX_LOG_INFO, "resuming after step %" PRId64 " of %" PRId64, run->saved_position,
                run->schedule.steps);
}

static bx_status start(bxi_run *run, bx_dict **saved) {
    const bx_train_opts *opts = &run->opts;
    BXI_TRY(bx_module_check(run->model));
    BXI_TRY(check_data(run));
    BXI_TRY(choose_precision(run));
    if (!(opts->checkpoint_seconds >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT, "checkpoint_seconds is %g", opts->checkpoint_seconds);
    if (opts->checkpoint_seconds == 0) run->opts.checkpoint_seconds = DEFAULT_CHECKPOINT_SECONDS;
    const bx_strings *classes = &run->training->source->classes;
    if (opts->config)
        BXI_TRY(bx_config_set_labels(opts->config, (const char *const *)classes->items, classes->count));

    BXI_TRY(bxi_run_open_folder(run, saved));
    BXI_TRY(bxi_recipe_choose(run, *saved));
    BXI_TRY(bxi_recipe_prepare(run));
    bx_device device = bxi_model_placement(run->model).device;
    run->totals =
        bx_variable(bx_zeros(BX_SHAPE(sizeof(bxi_totals) / sizeof(double)), BX_OPTS(tensor, BX_F64, device)));
    BXI_TRY(bx_status_of(run->totals));
    if (*saved) BXI_TRY(bxi_run_restore(run, *saved));
    BXI_TRY(bxi_ranks_start(run));
    if (!opts->eager && !(run->step = bx_compile(train_on_batch, run, 1, NULL))) return bx_last_status();
    return bxi_scorer_init(&run->scorer, run->model, run->validation ? run->validation : run->training,
                           BX_OPTS(evaluate, .preprocess = opts->config ? &run->preprocess : NULL,
                                   .workers = opts->workers, .eager = opts->eager, .group = opts->group));
}

bx_status bx_train(bx_module *model, bx_dataset *training, bx_dataset *validation, const char *folder,
                   const bx_train_opts *opts) {
    bxi_run run = {model,
                   training,
                   bx_dataset_count(validation) ? validation : NULL,
                   folder,
                   .callers_precision = bx_get_precision(),
                   .lock = -1,
                   .saved_position = -1};
    bx_scope scope = bx_scope_begin(), starting = bx_scope_begin();
    bx_dict *saved = NULL;
    if (!BXI_READ_OPTIONS(run.opts, opts)) start(&run, &saved);
    bx_dict_free(saved);
    if (bxi_scope_finish(starting) == BX_OK) {
        if (bxi_run_leads(&run)) announce(&run);
        run_epochs(&run);
        bx_module_set_mode(model, BX_MODE_EVAL);
    }
    bxi_ranks_finish(&run);
    bxi_scorer_clear(&run.scorer);
    bx_compiled_free(run.step);
    bx_loader_free(run.loader);
    bx_optimizer_free(run.optimizer);
    bx_free(run.totals);
    free(run.history);
    bxi_run_close_folder(&run);
    return bxi_scope_finish(scope);
}
