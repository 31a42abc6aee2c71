#include "train/scorer.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/threads.h"
#include "core/host.h"
#include "data/dataset.h"
#include "dist/group.h"
#include "image/pixels.h"
#include "nn/module.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

enum {
    SMALL_SAMPLE = 3 * 64 * 64,
    USUAL_BATCH = 32,
    BATCH_OF_SMALL_SAMPLES = 256,
    /* Large inputs come fewer at a time, so that scoring needs no more memory than training. */
    MOST_PIXELS_IN_A_BATCH = 1 << 21,
    BATCHES_WORTH_COMPILING = 8
};

bool bxi_report_progress(bx_dist *group, bx_progress_callback report, const bx_progress *progress,
                         void *context) {
    return !bxi_dist_any(group, report && !report(progress, context));
}

bx_status bxi_has_small_inputs(const bx_dataset *dataset, const bx_preprocess_opts *preprocess,
                               bool *is_small) {
    bxi_field fields[BX_MAX_FIELDS];
    bx_preprocess_opts image;
    BXI_TRY(preprocess ? bxi_preprocess_resolve(preprocess, &image)
                       : bxi_dataset_read(dataset, 0, 0, fields));
    *is_small = (preprocess ? image.channels * image.height * image.width
                            : bxi_shape_numel(&fields[0].shape)) <= SMALL_SAMPLE;
    return BX_OK;
}

bx_score bxi_score_of(int64_t samples, double loss, bx_metrics metrics) {
    return (bx_score){.size = sizeof(bx_score),
                      .samples = samples,
                      .top1 = bx_metrics_value(&metrics, "top1"),
                      .loss = loss,
                      .balanced_accuracy = bx_metrics_value(&metrics, "balanced_accuracy"),
                      .metrics = metrics};
}

/* ---- Setting up ---- */

static void assess_batch(bx_list batch, bx_tensor **outputs, void *scorer) {
    const bxi_scorer *self = scorer;
    self->task.row->assess(&self->task, batch, outputs);
}

static bx_status choose_batch(bxi_scorer *self, const bx_evaluate_opts *opts) {
    bool is_small;
    BXI_TRY(bxi_has_small_inputs(self->dataset, opts->preprocess, &is_small));
    if (opts->preprocess) BXI_TRY(bxi_preprocess_resolve(opts->preprocess, &self->preprocess));
    /* A head on a backbone works on maps, which take much memory even for small inputs. */
    int64_t batch = is_small && !self->task.row->family_prefix ? BATCH_OF_SMALL_SAMPLES : USUAL_BATCH;
    while (batch > 1 && batch * self->preprocess.height * self->preprocess.width > MOST_PIXELS_IN_A_BATCH)
        batch /= 2;
    self->batch = opts->batch ? opts->batch : batch;
    if (self->batch > 0 && self->batch <= INT32_MAX) self->batch *= bx_dist_size(self->group);
    return BX_OK;
}

/*
 * A loader of these samples, or of all if `indices` is NULL. When compiling, the last one is repeated to fill
 * the last batch, since a second plan would cost more than the spare rows.
 */
static bx_loader *open_loader(const bxi_scorer *self, const int64_t *indices, int64_t count,
                              const bx_loader_opts *opts) {
    int64_t filled = self->compiled ? (count + opts->batch - 1) / opts->batch * opts->batch : count;
    if (!indices && filled == count) return bx_loader_new(self->dataset, opts);
    int64_t *chosen = bxi_calloc((size_t)filled, sizeof *chosen);
    for (int64_t i = 0; chosen && i < filled; i++)
        chosen[i] = i >= count ? chosen[i - 1] : indices ? indices[i] : i;
    bx_dataset *samples = chosen ? bx_dataset_subset(self->dataset, chosen, filled) : NULL;
    bx_loader *loader = samples ? bx_loader_new(samples, opts) : NULL;
    bx_dataset_free(samples);
    free(chosen);
    return loader;
}

bx_status bxi_scorer_init(bxi_scorer *self, bx_module *model, bx_dataset *dataset,
                          const bx_evaluate_opts *opts) {
    BXI_TRY(bx_module_check(model));
    self->task = (bxi_task){.row = bxi_task_row_for(dataset),
                            .model = model,
                            .config = opts->config ? opts->config : bx_model_config(model),
                            .classes = bx_dataset_class_count(dataset)};
    if (!self->task.row) return bx_last_status();
    self->dataset = dataset;
    self->group = opts->group;
    BXI_TRY(choose_batch(self, opts));
    bx_tensor_opts place = bxi_model_placement(model);
    self->loading = *BX_OPTS(loader, .batch = self->batch, .device = place.device, .workers = opts->workers,
                             .preprocess = opts->preprocess ? &self->preprocess : NULL, .dtype = place.dtype,
                             .shard = bx_dist_rank(self->group), .shards = bx_dist_size(self->group));
    self->scores = (bxi_scores){.dataset = dataset, .named_by = dataset};
    self->scores.class_values = bxi_calloc((size_t)self->task.classes, sizeof *self->scores.class_values);
    if (!self->scores.class_values) return BX_ERROR_MEMORY;
    int64_t count = bx_dataset_count(dataset);
    if (!opts->eager && self->batch > 0 && (count - 1) / self->batch + 1 >= BATCHES_WORTH_COMPILING &&
        !(self->compiled = bx_compile(assess_batch, self, self->task.row->assessed_count, NULL)))
        return bx_last_status();
    self->loader = open_loader(self, NULL, count, &self->loading);
    return self->loader ? BX_OK : bx_last_status();
}

void bxi_scorer_clear(bxi_scorer *self) {
    bx_compiled_free(self->compiled);
    bx_loader_free(self->loader);
    free(self->records);
    free(self->scores.class_values);
}

/* ---- One pass ---- */

/* The loader gives the first ranks a sample more, if a batch does not divide. */
static int64_t first_own_sample(const bxi_scorer *self, int64_t first, int64_t count) {
    int64_t rank = bx_dist_rank(self->group), ranks = bx_dist_size(self->group);
    return first + count / ranks * rank + (rank < count % ranks ? rank : count % ranks);
}

static void assess(const bxi_scorer *self, bx_tensor **fields, bx_tensor **assessed) {
    bx_list batch = {bx_dataset_field_count(self->dataset), fields};
    if (self->compiled)
        bx_call(self->compiled, batch, assessed);
    else
        self->task.row->assess(&self->task, batch, assessed);
}

static void keep_rows(bx_tensor **tensors, size_t count, int64_t rows) {
    for (size_t i = 0; i < count && !bxi_failed(); i++)
        if (bx_dim(tensors[i], 0) > rows) tensors[i] = bx_slice(tensors[i], 0, 0, rows, 1);
}

static bx_tensor *own_records(bxi_scorer *self, int64_t first, int64_t count) {
    const bxi_task_row *row = self->task.row;
    bx_tensor *fields[BX_MAX_FIELDS], *assessed[BXI_MAX_ASSESSED] = {0};
    if (bx_loader_next(self->loader, fields)) return NULL;
    bxi_scored_batch batch = {.dataset = self->dataset,
                              .preprocess = self->loading.preprocess,
                              .first = first_own_sample(self, first, self->compiled ? self->batch : count),
                              .count = bx_dim(fields[0], 0),
                              .fields = {bx_dataset_field_count(self->dataset), fields},
                              .assessed = {row->assessed_count, assessed}};
    if (batch.count > first + count - batch.first) batch.count = first + count - batch.first;
    if (batch.count <= 0) return bx_zeros(BX_SHAPE(0), BX_OPTS(tensor, BX_F64));
    assess(self, fields, assessed);
    keep_rows(fields, batch.fields.count, batch.count);
    keep_rows(assessed, batch.assessed.count, batch.count);
    bx_tensor *records = row->record && !bxi_failed() ? row->record(&self->task, &batch) : assessed[0];
    return bxi_failed() ? NULL : bx_reshape(bx_to_device(records, BX_CPU), BX_SHAPE(bx_numel(records)));
}

static bx_status score_batch(bxi_scorer *self, int64_t first, int64_t count) {
    bx_tensor *records = own_records(self, first, count);
    if (self->group && !bxi_failed()) records = bx_dist_concat(self->group, records);
    BXI_TRY(bx_scope_status());
    size_t kept = self->scores.record_length, length = (size_t)bx_numel(records);
    if (!length) return BX_OK;
    BXI_TRY(bxi_reserve(&self->records, &self->record_capacity, kept + length, sizeof *self->records));
    self->scores.records = self->records;
    self->scores.record_length += length;
    return bx_to_host(records, self->records + kept, length * sizeof *self->records);
}

static bx_status summarize(bxi_scorer *self) {
    bxi_scores *scores = &self->scores;
    scores->loss = NAN;
    scores->worst_count = 0;
    for (size_t metric = 0; metric < BX_MAX_METRICS; metric++) {
        scores->values[metric] = NAN;
        for (int64_t i = 0; i < self->task.classes; i++) scores->class_values[i][metric] = NAN;
    }
    bx_scope scope = bx_scope_begin();
    self->task.row->summarize(&self->task, scores);
    self->score = bxi_score_of(bx_dataset_count(self->dataset), scores->loss,
                               bxi_metrics_with(self->task.row->metrics, scores->values));
    return bxi_scope_finish(scope);
}

bx_status bxi_scorer_run(bxi_scorer *self, bx_progress progress, bx_progress_callback report, void *context) {
    BXI_TRY(bx_module_set_mode(self->task.model, BX_MODE_EVAL));
    self->scores.record_length = 0;
    progress.stage = BX_STAGE_SCORING;
    progress.batches = bx_loader_batch_count(self->loader);
    double start = bxi_seconds(), seconds_after = progress.seconds_left;
    int64_t done = 0;
    for (progress.batch = 1; progress.batch <= progress.batches; progress.batch++) {
        int64_t left = bx_dataset_count(self->dataset) - done,
                count = left < self->batch ? left : self->batch;
        bx_scope scope = bx_scope_begin();
        score_batch(self, done, count);
        BXI_TRY(bxi_scope_finish(scope));
        done += count;
        double seconds = bxi_seconds() - start;
        progress.samples_per_second = (double)done / seconds;
        progress.seconds_left =
            seconds_after + seconds * (double)(progress.batches - progress.batch) / (double)progress.batch;
        if (!bxi_report_progress(self->group, report, &progress, context))
            return bxi_failed() ? bx_scope_status() : BX_ERROR_CANCELED;
    }
    return summarize(self);
}

bx_status bxi_scorer_predict_worst(const bxi_scorer *self, const bx_shape *sizes, bx_tensor **results) {
    int64_t indices[BXI_MOST_WORST_CASES] = {0};
    size_t count = self->scores.worst_count;
    for (size_t i = 0; i < count; i++) indices[i] = self->scores.worst[i].index;
    bx_loader_opts alone = self->loading;
    alone.batch /= alone.shards;
    alone.shard = alone.shards = 0;
    alone.workers = BX_NO_WORKERS;
    bx_loader *loader = open_loader(self, indices, (int64_t)count, &alone);
    for (size_t done = 0, part = 0; loader && done < count && !bxi_failed(); done += part) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *fields[BX_MAX_FIELDS], *assessed[BXI_MAX_ASSESSED] = {0};
        part = count - done < (size_t)alone.batch ? count - done : (size_t)alone.batch;
        if (bx_loader_next(loader, fields) == BX_OK) assess(self, fields, assessed);
        if (bxi_task_results(&self->task, assessed, sizes + done, part, results + done,
                             &(bx_predict_opts){sizeof(bx_predict_opts)}) == BX_OK)
            for (size_t i = done; i < done + part; i++) results[i] = results[i] ? bx_hoist(results[i]) : NULL;
        bxi_scope_finish(scope);
    }
    bx_loader_free(loader);
    return bx_scope_status();
}

bool bxi_scorer_is_finite(const bxi_scorer *self) {
    return self->scores.has_no_loss || isfinite(self->scores.loss);
}

/* ---- bx_evaluate ---- */

/* A NaN that no sample happens to reach would leave a broken model with a good score. */
static bx_status check_for_nan(bx_module *model) {
    const unsigned roles = BX_ROLE_PARAMETER | BX_ROLE_BUFFER;
    bx_list variables = bx_module_variables(model, roles);
    for (size_t i = 0; i < variables.count; i++) {
        if (!bx_dtype_is_float(bx_dtype_of(variables.items[i]))) continue;
        bx_scope scope = bx_scope_begin();
        bool has_nan = bx_item(bx_any(bx_isnan(variables.items[i]), NULL)) == 1;
        BXI_TRY(bxi_scope_finish(scope));
        if (has_nan)
            return bxi_fail(BX_ERROR_ARGUMENT, "the model's %s holds NaN, so its scores mean nothing",
                            bx_module_paths(model, roles)[i]);
    }
    return BX_OK;
}

/* A folder with only some of the classes numbers them in its own way, unless it is given the model's. */
static bx_status check_class_order(const bx_module *model, const bx_dataset *dataset) {
    const bx_config *config = bx_model_config(model);
    for (int64_t i = 0;
         bx_dataset_folder(dataset) && bx_config_has_labels(config) && i < bx_dataset_class_count(dataset);
         i++) {
        const char *name = bx_dataset_class_name(dataset, i), *label = bx_config_label(config, i);
        if (!label || strcmp(name, label) == 0) continue;
        for (int64_t k = 0; k < bx_config_class_count(config); k++)
            if (bx_config_label(config, k) && strcmp(name, bx_config_label(config, k)) == 0)
                return bxi_fail(BX_ERROR_ARGUMENT,
                                "\"%s\" is class %" PRId64 " of the set but %" PRId64
                                " of the model: open the folder with the model's labels as its `classes`",
                                name, i, k);
    }
    return BX_OK;
}

static bx_status check_task(const bxi_task *task) {
    bx_task own = bx_config_task(task->config);
    if (!own || own == BX_TASK_EMBED) return BX_OK;
    const bxi_task_row *row = bxi_task_row_of(own);
    if (strcmp(row->name, task->row->name) == 0) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the model is %s, but the data is for %s", row->model_noun,
                    task->row->model_noun);
}

static void give_classes(const bxi_scorer *scorer, const bx_evaluate_opts *opts) {
    for (int64_t i = 0; i < scorer->task.classes; i++) {
        bx_metrics own = bxi_metrics_with(scorer->task.row->class_metrics, scorer->scores.class_values[i]);
        if (opts->class_metrics) opts->class_metrics[i] = own;
        if (opts->classes)
            opts->classes[i] =
                (bx_class_score){.samples = (int64_t)fmax(bx_metrics_value(&own, "samples"), 0),
                                 .predicted = (int64_t)fmax(bx_metrics_value(&own, "predicted"), 0),
                                 .right = (int64_t)fmax(bx_metrics_value(&own, "right"), 0)};
    }
}

static bx_status evaluate(bxi_scorer *scorer, bx_score *score, const bx_evaluate_opts *opts) {
    BXI_TRY(check_task(&scorer->task));
    BXI_TRY(check_class_order(scorer->task.model, scorer->dataset));
    bx_status status =
        bxi_scorer_run(scorer, (bx_progress){sizeof(bx_progress)}, opts->progress, opts->context);
    if (status != BX_OK) return bxi_failed() ? status : bxi_fail(status, "scoring was stopped");
    BXI_TRY(check_for_nan(scorer->task.model));
    if (!bxi_scorer_is_finite(scorer))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the model's scores are not finite numbers: check its weights and the data");
    give_classes(scorer, opts);
    return bxi_write_result(score, &scorer->score, sizeof scorer->score);
}

bx_status bx_evaluate(bx_module *model, bx_dataset *dataset, bx_score *score, const bx_evaluate_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_evaluate_opts options;
    bxi_scorer scorer = {0};
    const bx_score none = bxi_score_of(0, NAN, (bx_metrics){0});
    if (!bxi_write_result(score, &none, sizeof none) && !BXI_READ_OPTIONS(options, opts) &&
        !bxi_scorer_init(&scorer, model, dataset, &options)) {
        const int *modes = bxi_module_save_modes(model);
        if (modes) evaluate(&scorer, score, &options);
        bxi_module_restore_modes(model, modes);
    }
    bxi_scorer_clear(&scorer);
    return bxi_scope_finish(scope);
}
