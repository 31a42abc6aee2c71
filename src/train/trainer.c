/* bx_train: setting a run up, and taking it down. */
#include "base/options.h"
#include "data/dataset.h"
#include "nn/module.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_CHECKPOINT_SECONDS 300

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

enum {
    MOST_NAMED_CLASSES = 12
};

static void name_classes(const bx_dataset *dataset, char *text, size_t capacity) {
    size_t length = 0;
    for (int64_t i = 0; i < bx_dataset_class_count(dataset) && i <= MOST_NAMED_CLASSES && length < capacity;
         i++)
        length += (size_t)snprintf(text + length, capacity - length, "%s%s", i ? ", " : "",
                                   i < MOST_NAMED_CLASSES ? bx_dataset_class_name(dataset, i) : "...");
}

static void announce(const bxi_run *run) {
    static const char *const precisions[] = {NULL, "TF32", "bf16 mixed precision",
                                             "f16 mixed precision with loss scaling"};
    bx_tensor_opts place = bxi_model_placement(run->model);
    char classes[1024] = "";
    name_classes(run->training, classes, sizeof classes);
    char size[64] = "";
    if (run->opts.config)
        (void)snprintf(size, sizeof size, "size %" PRId64 "x%" PRId64 ", ", run->preprocess.height,
                       run->preprocess.width);
    bxi_log(BX_LOG_INFO,
            "training %s to %s, on %s in %s: %" PRId64 " samples of %" PRId64 " %s (%s), %" PRId64
            " held out; %sbatch %g, learning rate %g",
            bx_module_kind(run->model), run->task.row->name, bx_device_name(place.device),
            run->precision ? precisions[run->precision] : bx_dtype_name(place.dtype),
            bx_dataset_count(run->training), run->task.classes, run->task.row->class_noun, classes,
            bx_dataset_count(run->validation), size, run->recipe.batch, run->recipe.lr);
    if (bx_dist_size(run->opts.group) > 1)
        bxi_log(BX_LOG_INFO, "%d ranks divide each batch; CPU threads on this one: %d",
                bx_dist_size(run->opts.group), bx_get_threads());
    if (run->saved_position >= 0)
        bxi_log(BX_LOG_INFO, "resuming after step %" PRId64 " of %" PRId64, run->saved_position,
                bxi_run_batch_total(run));
    if (strcmp(run->folder, run->destination) != 0)
        bxi_log(BX_LOG_INFO, "the earlier run stays until this one, in %s, has finished", run->folder);
}

static const bx_train_result no_result = {
    .size = sizeof no_result, .top1 = NAN, .balanced_accuracy = NAN, .loss = NAN};

static void give_result(const bxi_run *run) {
    bx_train_result result = no_result;
    result.kept_epoch = (int64_t)run->scored_epoch;
    result.is_best = run->best.epoch > 0;
    result.training_samples = bx_dataset_count(run->training);
    result.validation_samples = bx_dataset_count(run->validation);
    result.trained_on = run->data.trained_on;
    if (run->validation) {
        result.top1 = run->scorer.score.top1;
        result.balanced_accuracy = run->scorer.score.balanced_accuracy;
        result.loss = run->scorer.score.loss;
        result.metrics = run->scorer.score.metrics;
    }
    bxi_write_result(run->opts.result, &result, sizeof result);
}

static bx_status check_validation(const bxi_run *run) {
    if (!bx_dataset_count(run->validation)) return BX_OK;
    const bxi_task_row *row = bxi_task_row_for(run->validation);
    if (!row) return bx_last_status();
    if (row != run->task.row)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the validation set's targets are of another kind than the training set's");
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

static bx_status choose_task(bxi_run *run) {
    const bxi_task_row *row = bxi_task_row_for(run->training);
    if (!row) return bx_last_status();
    run->task = (bxi_task){.row = row,
                           .model = run->model,
                           .config = run->opts.config,
                           .classes = bx_dataset_class_count(run->training)};
    if (row->check) BXI_TRY(row->check(run->training));
    return check_validation(run);
}

/* A zoo model's own config learns the task too, since its forward pass and bx_model_save read that one. */
static bx_status describe_task(const bxi_run *run) {
    bx_config *config = run->opts.config, *own = bx_model_config(run->model);
    const bx_strings *classes = &run->training->source->classes;
    if (!config) return BX_OK;
    BXI_TRY(bx_config_set_labels(config, (const char *const *)classes->items, classes->count));
    BXI_TRY(bx_config_set_task(config, run->task.row->task));
    return own && own != config ? bx_config_set_task(own, run->task.row->task) : BX_OK;
}

static bx_status prepare_task(bxi_run *run) {
    bxi_task *task = &run->task;
    task->smoothing = run->recipe.smoothing;
    task->weighs_classes = run->recipe.weigh_classes != 0;
    if (!task->row->prepare) return BX_OK;
    return task->row->prepare(task,
                              &(bxi_preparation){.training = run->training, .config = run->opts.config});
}

static bx_status start(bxi_run *run, bx_dict **saved) {
    const bx_train_opts *opts = &run->opts;
    BXI_TRY(bx_module_check(run->model));
    run->preprocess.size = sizeof run->preprocess;
    if (opts->config) BXI_TRY(bx_config_preprocess(opts->config, &run->preprocess));
    if (opts->result) BXI_TRY(bxi_write_result(opts->result, &no_result, sizeof no_result));
    BXI_TRY(choose_task(run));
    BXI_TRY(choose_precision(run));
    if (!(opts->checkpoint_seconds >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT, "checkpoint_seconds is %g", opts->checkpoint_seconds);
    if (opts->checkpoint_seconds == 0) run->opts.checkpoint_seconds = DEFAULT_CHECKPOINT_SECONDS;
    BXI_TRY(describe_task(run));

    BXI_TRY(bxi_run_open_folder(run, saved));
    if (*saved) BXI_TRY(bxi_run_restore_task(run, *saved));
    BXI_TRY(bxi_run_choose_data(run, *saved));
    BXI_TRY(bxi_recipe_choose(run, *saved));
    if (*saved) BXI_TRY(bxi_run_restore_progress(run, *saved));
    BXI_TRY(bxi_recipe_prepare(run));
    BXI_TRY(prepare_task(run));
    bx_device device = bxi_model_placement(run->model).device;
    run->totals =
        bx_variable(bx_zeros(BX_SHAPE(sizeof(bxi_totals) / sizeof(double)), BX_OPTS(tensor, BX_F64, device)));
    BXI_TRY(bx_status_of(run->totals));
    if (*saved) BXI_TRY(bxi_run_restore(run, *saved));
    BXI_TRY(bxi_ranks_start(run));
    if (!opts->eager && !(run->step = bx_compile(bxi_run_step, run, 1, NULL))) return bx_last_status();
    BXI_TRY(bxi_scorer_init(&run->scorer, run->model, run->validation ? run->validation : run->training,
                            BX_OPTS(evaluate, .preprocess = opts->config ? &run->preprocess : NULL,
                                    .workers = opts->workers, .eager = opts->eager, .group = opts->group,
                                    .config = opts->config)));
    run->scorer.scores.named_by = run->training;
    return BX_OK;
}

bx_status bx_train(bx_module *model, bx_dataset *training, bx_dataset *validation, const char *folder,
                   const bx_train_opts *opts) {
    bxi_run run = {.model = model,
                   .training = bxi_retain(training),
                   .validation = bxi_retain(validation),
                   .destination = folder,
                   .callers_precision = bx_get_precision(),
                   .lock = -1,
                   .saved_position = -1};
    bx_scope scope = bx_scope_begin(), starting = bx_scope_begin();
    bx_dict *saved = NULL;
    if (!BXI_READ_OPTIONS(run.opts, opts)) start(&run, &saved);
    bx_dict_free(saved);
    if (bxi_scope_finish(starting) == BX_OK) {
        if (bxi_run_leads(&run)) announce(&run);
        if (bxi_run_epochs(&run) == BX_OK && run.opts.result) give_result(&run);
        bxi_module_unset_mode(model);
    }
    bxi_ranks_finish(&run);
    bxi_scorer_clear(&run.scorer);
    bx_compiled_free(run.step);
    bx_loader_free(run.loader);
    bx_optimizer_free(run.optimizer);
    bx_free(run.totals);
    bx_free(run.task.loss_weights);
    bx_free(run.task.state);
    bx_dict_free(run.best.weights);
    free(run.history);
    bxi_run_clear_data(&run);
    bxi_run_close_folder(&run);
    return bxi_scope_finish(scope);
}
