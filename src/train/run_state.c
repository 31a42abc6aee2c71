/* What a run adds to a checkpoint: where it stands, its history, and its best epoch. */
#include "base/memory.h"
#include "base/text.h"
#include "core/host.h"
#include "train/checkpoint.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>

#define HISTORY_KEY "history"
#define SECONDS_KEY "epoch_seconds"
#define EXTRA_STEPS_KEY "extra_steps"
#define TASK_KEY "task"
#define TASK_STATE_KEY "task.state"
#define BEST_EPOCH_KEY "best.epoch"
#define BEST_PREFIX "best.model."
#define HISTORY_COLUMNS ((int64_t)(sizeof(bxi_epoch) / sizeof(double)))
#define FORMAT_1_COLUMNS ((int64_t)(offsetof(bxi_epoch, validation_leading) / sizeof(double)))

/* ---- The best epoch ---- */

static bx_status forget_best(bxi_best *best) {
    bx_dict_free(best->weights);
    *best = (bxi_best){.weights = bx_dict_new()};
    return best->weights ? bx_dict_set_metadata(best->weights, "format", "pt") : BX_ERROR_MEMORY;
}

/* On the CPU, they take none of a GPU's memory. */
static bx_status remember_weights(bxi_run *run, size_t epoch) {
    BXI_TRY(forget_best(&run->best));
    bx_dict *weights = run->best.weights;
    bx_scope scope = bx_scope_begin();
    bx_module_store(run->model, weights, NULL);
    for (size_t i = 0; i < bx_dict_count(weights) && !bxi_failed(); i++) {
        const char *name = bx_dict_name(weights, i);
        bx_dict_set(weights, name, bx_to_device(bx_dict_get(weights, name), BX_CPU));
    }
    run->best.epoch = epoch;
    return bxi_scope_finish(scope);
}

/* By the leading metric, and then by the loss. A tie goes to the later epoch. */
static bool is_better(const bxi_task_row *row, const bxi_epoch *epoch, const bxi_epoch *other) {
    double gain = epoch->validation_leading - other->validation_leading;
    if (row->metrics[row->leading].kind == BX_METRIC_ERROR) gain = -gain;
    return fabs(gain) > 0 ? gain > 0 : !(epoch->validation_loss > other->validation_loss);
}

bx_status bxi_run_keep_if_best(bxi_run *run) {
    const bxi_epoch *latest = &run->history[run->epochs_done - 1];
    if (!run->validation || run->recipe.keep_best == 0 ||
        (run->best.epoch && !is_better(run->task.row, latest, &run->history[run->best.epoch - 1])))
        return BX_OK;
    return remember_weights(run, run->epochs_done);
}

/* Just after the best epoch, its weights are the model's, and are not stored twice. */
static bx_status store_best(const bxi_run *run, bx_dict *dict) {
    const bxi_best *best = &run->best;
    if ((int64_t)best->epoch * bx_loader_batch_count(run->loader) == bx_loader_position(run->loader))
        return BX_OK;
    for (size_t i = 0; i < bx_dict_count(best->weights); i++) {
        const char *name = bx_dict_name(best->weights, i);
        char *key = bxi_format(BEST_PREFIX "%s", name);
        bx_status status = key ? bx_dict_set(dict, key, bx_dict_get(best->weights, name)) : BX_ERROR_MEMORY;
        free(key);
        BXI_TRY(status);
    }
    return BX_OK;
}

static bx_status restore_best(bxi_run *run, const bx_dict *saved) {
    size_t epoch = run->best.epoch;
    BXI_TRY(forget_best(&run->best));
    for (size_t i = 0; i < bx_dict_count(saved); i++) {
        const char *key = bx_dict_name(saved, i);
        if (strncmp(key, BEST_PREFIX, strlen(BEST_PREFIX)) == 0)
            BXI_TRY(bx_dict_set(run->best.weights, key + strlen(BEST_PREFIX), bx_dict_get(saved, key)));
    }
    run->best.epoch = epoch;
    return bx_dict_count(run->best.weights) ? BX_OK : remember_weights(run, epoch);
}

/* ---- Saving ---- */

static bx_status store_number(bx_dict *dict, const char *key, double value) {
    return bx_dict_set(dict, key, bx_from_host(&value, BX_RANK0, BX_OPTS(tensor, BX_F64)));
}

static bx_status store(const bxi_run *run, bx_dict *dict) {
    BXI_TRY(bxi_recipe_store(run, dict));
    BXI_TRY(bxi_run_store_data(run, dict));
    BXI_TRY(store_number(dict, TASK_KEY, run->task.row->task));
    if (run->task.state) BXI_TRY(bx_dict_set(dict, TASK_STATE_KEY, run->task.state));
    BXI_TRY(store_number(dict, SECONDS_KEY, run->epoch_seconds));
    BXI_TRY(store_number(dict, EXTRA_STEPS_KEY, (double)run->extra_steps));
    BXI_TRY(store_number(dict, BEST_EPOCH_KEY, (double)run->best.epoch));
    BXI_TRY(store_best(run, dict));
    bx_shape shape = BX_SHAPE((int64_t)run->epochs_done, HISTORY_COLUMNS);
    return bx_dict_set(dict, HISTORY_KEY, bx_from_host(run->history, shape, BX_OPTS(tensor, BX_F64)));
}

bx_dict *bxi_run_snapshot(const bxi_run *run) {
    bx_dict *dict = bxi_checkpoint_take(BX_OPTS(training, .model = run->model, .optimizer = run->optimizer,
                                                .loader = run->loader, .variables = {1, &run->totals}));
    if (!dict || store(run, dict) == BX_OK) return dict;
    bx_dict_free(dict);
    return NULL;
}

/* ---- Resuming ---- */

static bx_status read_number(const bx_dict *saved, const char *key, double least, double most,
                             double *value) {
    bx_tensor *entry = bxi_checkpoint_entry(saved, key, BX_F64, BX_RANK0);
    if (!entry) return bx_last_status();
    *value = bx_item(entry);
    if (*value >= least && *value <= most) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "the checkpoint's \"%s\" is %g", key, *value);
}

/* A checkpoint that names no task is a classifier's. */
bx_status bxi_run_restore_task(bxi_run *run, const bx_dict *saved) {
    double task = BX_TASK_CLASSIFY;
    if (bx_dict_has(saved, TASK_KEY)) BXI_TRY(read_number(saved, TASK_KEY, 0, INT16_MAX, &task));
    if (!bx_task_metrics((bx_task)task).count)
        return bxi_fail(BX_ERROR_FORMAT, "the checkpoint's \"" TASK_KEY "\" is %g", task);
    const bxi_task_row *own = bxi_task_row_of((bx_task)task);
    if (own != run->task.row)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the run in %s trains %s of %s, but this data is for %s of %s. Start a new run",
                        run->folder, own->model_noun, own->class_noun, run->task.row->model_noun,
                        run->task.row->class_noun);
    if (bx_dict_has(saved, TASK_STATE_KEY))
        run->task.state = bx_keep(bx_snapshot(bx_dict_get(saved, TASK_STATE_KEY)));
    return bx_scope_status();
}

static bx_status restore_history(bxi_run *run, const bx_dict *saved) {
    int64_t columns = bxi_is_of_format_1(saved) ? FORMAT_1_COLUMNS : HISTORY_COLUMNS;
    bx_tensor *history = bxi_checkpoint_entry(saved, HISTORY_KEY, BX_F64, BX_SHAPE(-1, columns));
    const double *rows = history ? bxi_read_elements(history) : NULL;
    if (!rows) return bx_last_status();
    size_t epochs = (size_t)bx_dim(history, 0);
    if ((double)epochs > run->recipe.epochs)
        return bxi_fail(BX_ERROR_ARGUMENT, "the run in %s has done %zu epochs, so it cannot resume with %g",
                        run->folder, epochs, run->recipe.epochs);
    BXI_TRY(bxi_reserve(&run->history, &run->history_capacity, epochs, sizeof *run->history));
    for (size_t i = 0; i < epochs; i++) {
        run->history[i].validation_leading = NAN;
        memcpy(&run->history[i], rows + i * (size_t)columns, (size_t)columns * sizeof *rows);
    }
    run->epochs_done = epochs;
    return read_number(saved, SECONDS_KEY, 0, INFINITY, &run->epoch_seconds);
}

static bx_status check_totals(const bxi_task_row *row, const bx_dict *saved) {
    bxi_totals totals;
    bx_tensor *sums = bxi_checkpoint_entry(saved, BXI_VARIABLE_PREFIX "0", BX_F64,
                                           BX_SHAPE(sizeof totals / sizeof(double)));
    if (!sums || bx_to_host(sums, &totals, sizeof totals)) return bx_last_status();
    double most = row->metrics[row->second].kind == BX_METRIC_SHARE ? totals.samples : INFINITY;
    if (totals.tracked >= 0 && totals.tracked <= most && totals.samples >= 0 && totals.samples <= 0x1p53)
        return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "the checkpoint counts %g right answers in %g samples", totals.tracked,
                    totals.samples);
}

/* On changed data, epochs have another length. The run keeps its epoch, and the optimiser its count of steps.
 */
static bx_status restore_position(bxi_run *run, const bx_dict *saved) {
    bx_tensor *place = bxi_checkpoint_entry(saved, BXI_POSITION_KEY, BX_I64, BX_RANK0);
    if (!place) return bx_last_status();
    double position = bx_item(place), epochs = (double)run->epochs_done, extra_steps = 0;
    double batch = floor(run->recipe.batch), batches = floor((double)run->data.saved_count / batch);
    if (!(batch >= 1 && position >= epochs * batches && position <= (epochs + 1) * batches))
        return bxi_fail(BX_ERROR_FORMAT, "the checkpoint is at step %.0f after %.0f epochs of %.0f steps",
                        position, epochs, batches);
    if (!bxi_is_of_format_1(saved))
        BXI_TRY(read_number(saved, EXTRA_STEPS_KEY, -position, 0x1p53, &extra_steps));
    double new_batches = floor((double)bx_dataset_count(run->training) / batch);
    run->saved_position = (int64_t)(epochs * new_batches + fmin(position - epochs * batches, new_batches));
    run->extra_steps = (int64_t)(position + extra_steps) - run->saved_position;
    return BX_OK;
}

bx_status bxi_run_restore_progress(bxi_run *run, const bx_dict *saved) {
    BXI_TRY(restore_history(run, saved));
    BXI_TRY(check_totals(run->task.row, saved));
    BXI_TRY(restore_position(run, saved));
    double best = 0, epochs = (double)run->epochs_done;
    if (!bxi_is_of_format_1(saved)) BXI_TRY(read_number(saved, BEST_EPOCH_KEY, 0, epochs, &best));
    /* Scores on other data cannot be compared with those to come. */
    run->best.epoch = run->data.has_changed && epochs < run->recipe.epochs ? 0 : (size_t)best;
    return BX_OK;
}

bx_status bxi_run_restore(bxi_run *run, const bx_dict *saved) {
    BXI_TRY(bxi_checkpoint_restore(saved, BX_OPTS(training, .model = run->model, .optimizer = run->optimizer,
                                                  .variables = {1, &run->totals})));
    BXI_TRY(bx_loader_seek(run->loader, run->saved_position));
    if (run->best.epoch) BXI_TRY(restore_best(run, saved));
    return bxi_recipe_set_rates(run);
}
