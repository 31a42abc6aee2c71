#include "train/scorer.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/threads.h"
#include "core/host.h"
#include "data/dataset.h"
#include "dist/group.h"
#include "image/pixels.h"
#include "nn/module.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/loss.h>
#include <borax/models.h>
#include <borax/predict.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

enum {
    SMALL_SAMPLE = 3 * 64 * 64,
    USUAL_BATCH = 32,
    BATCH_OF_SMALL_SAMPLES = 256,
    BATCHES_WORTH_COMPILING = 8
};

/* What is computed for each sample, as a row of f64. */
typedef struct outcome {
    double label, predicted, loss, log_confidence;
} outcome;

bool bxi_report_progress(bx_dist *group, bx_progress_callback report, const bx_progress *progress,
                         void *context) {
    return !bxi_dist_any(group, report && !report(progress, context));
}

bx_status bxi_check_labelled(const bx_dataset *dataset, const bx_preprocess_opts *preprocess,
                             bool *is_small) {
    BXI_TRY(bxi_dataset_check(dataset));
    if (!bx_dataset_count(dataset)) return bxi_fail(BX_ERROR_ARGUMENT, "the data set is empty");
    if (bx_dataset_field_count(dataset) != 2 || !bx_dataset_class_count(dataset))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "a sample must be an input and an i64 class index, but this set is not labelled so");
    bxi_field fields[2];
    bx_preprocess_opts image;
    BXI_TRY(preprocess ? bxi_preprocess_resolve(preprocess, &image)
                       : bxi_dataset_read(dataset, 0, 0, fields));
    *is_small = (preprocess ? image.channels * image.height * image.width
                            : bxi_shape_numel(&fields[0].shape)) <= SMALL_SAMPLE;
    return BX_OK;
}

bx_tensor_opts bxi_model_placement(bx_module *model) {
    bx_list parameters = bx_module_parameters(model);
    return *BX_LIKE(parameters.count ? parameters.items[0] : NULL);
}

static bx_tensor *logits_for(bx_module *model, bx_tensor *inputs, int64_t classes, bool may_be_binary) {
    bx_dtype dtype = bxi_model_placement(model).dtype;
    bool needs_cast = bxi_is_float(bx_dtype_of(inputs)) && bx_dtype_of(inputs) != dtype;
    bx_tensor *logits = bx_class_logits(model, needs_cast ? bx_cast(inputs, dtype) : inputs);
    if (bxi_failed()) return logits;
    if (bx_dim(logits, 1) < classes && !(may_be_binary && bx_dim(logits, 1) == 1 && classes == 2))
        bxi_raise(BX_ERROR_SHAPE, "the model gives %s, but the data needs logits [%" PRId64 ", %" PRId64 "]",
                  BXI_SHAPE_TEXT(logits->array->shape), bx_dim(inputs, 0), classes);
    return logits;
}

bx_tensor *bxi_classify(bx_module *model, bx_tensor *inputs, int64_t classes) {
    return logits_for(model, inputs, classes, false);
}

static void judge_batch(bx_list batch, bx_tensor **outputs, void *scorer) {
    const bxi_scorer *self = scorer;
    bx_tensor *labels = batch.items[1];
    bx_tensor *logits =
        bx_cast(logits_for(self->model, batch.items[0], bx_dataset_class_count(self->dataset), true), BX_F64);
    if (bxi_failed()) return;
    bx_tensor *log_probabilities = bx_class_log_probabilities(self->model, self->config, logits);
    /* One logit is the second class's against the first. */
    if (bx_dim(logits, 1) == 1 && bx_dataset_class_count(self->dataset) == 2)
        log_probabilities = bx_concat(BX_LIST(bx_logsigmoid(bx_neg(logits)), log_probabilities), 1);
    outputs[0] =
        bx_stack(BX_LIST(bx_cast(labels, BX_F64), bx_cast(bx_argmax(log_probabilities, BX_OVER(1)), BX_F64),
                         bx_cross_entropy(log_probabilities, labels,
                                          BX_OPTS(loss, BX_LOSS_NONE, .scores = BX_SCORES_LOG_PROBABILITIES)),
                         bx_max(log_probabilities, BX_OVER(1))),
                 1);
}

bx_status bxi_scorer_init(bxi_scorer *self, bx_module *model, bx_dataset *dataset,
                          const bx_evaluate_opts *opts) {
    bool is_small;
    BXI_TRY(bx_module_check(model));
    BXI_TRY(bxi_check_labelled(dataset, opts->preprocess, &is_small));
    bx_tensor_opts place = bxi_model_placement(model);
    int64_t batch = opts->batch ? opts->batch : is_small ? BATCH_OF_SMALL_SAMPLES : USUAL_BATCH;
    self->model = model;
    self->config = opts->config;
    self->dataset = dataset;
    self->group = opts->group;
    int ranks = bx_dist_size(self->group);
    if (batch > 0 && batch <= INT32_MAX) batch *= ranks;
    self->loader = bx_loader_new(dataset, BX_OPTS(loader, .batch = batch, .device = place.device,
                                                  .workers = opts->workers, .preprocess = opts->preprocess,
                                                  .dtype = place.dtype, .shard = bx_dist_rank(self->group),
                                                  .shards = ranks));
    if (!self->loader) return bx_last_status();
    self->verdicts = bxi_calloc((size_t)bx_dataset_count(dataset), sizeof *self->verdicts);
    self->classes = bxi_calloc((size_t)bx_dataset_class_count(dataset), sizeof *self->classes);
    if (!self->verdicts || !self->classes) return BX_ERROR_MEMORY;
    if (!opts->eager && bx_loader_batch_count(self->loader) >= BATCHES_WORTH_COMPILING)
        self->compiled = bx_compile(judge_batch, self, 1, NULL);
    return bx_scope_status();
}

void bxi_scorer_clear(bxi_scorer *self) {
    bx_compiled_free(self->compiled);
    bx_loader_free(self->loader);
    free(self->verdicts);
    free(self->classes);
}

static void note_mistake(bxi_scorer *self, bxi_mistake mistake) {
    size_t at = self->mistake_count;
    if (at < BXI_MOST_MISTAKES) self->mistake_count++;
    for (; at > 0 && self->mistakes[at - 1].loss < mistake.loss; at--)
        if (at < BXI_MOST_MISTAKES) self->mistakes[at] = self->mistakes[at - 1];
    if (at < BXI_MOST_MISTAKES) self->mistakes[at] = mistake;
}

/* Until the pass ends, the score holds sums. */
static bx_status score_batch(bxi_scorer *self) {
    bx_tensor *batch[2], *table = NULL;
    BXI_TRY(bx_loader_next(self->loader, batch));
    if (bx_dim(batch[1], 0) == 0)
        table = bx_zeros(BX_SHAPE(0, sizeof(outcome) / sizeof(double)), BX_OPTS(tensor, BX_F64));
    else if (self->compiled)
        bx_call(self->compiled, (bx_list){2, batch}, &table);
    else
        judge_batch((bx_list){2, batch}, &table, self);
    if (self->group && !bxi_failed()) table = bx_dist_concat(self->group, bx_to_device(table, BX_CPU));
    const outcome *rows = bxi_failed() ? NULL : bxi_read_elements(table);
    for (int64_t i = 0; rows && i < bx_dim(table, 0); i++) {
        int64_t index = self->score.samples++;
        bool right = rows[i].predicted == rows[i].label && !isnan(rows[i].loss);
        self->verdicts[index] = (bxi_verdict){(int32_t)rows[i].label, (int32_t)rows[i].predicted};
        self->score.loss += rows[i].loss;
        self->score.top1 += right;
        if (!right) note_mistake(self, (bxi_mistake){index, rows[i].loss, exp(rows[i].log_confidence)});
    }
    return bx_scope_status();
}

static void tally_classes(bxi_scorer *self) {
    int64_t count = bx_dataset_class_count(self->dataset), present = 0;
    for (int64_t i = 0; i < count; i++) self->classes[i] = (bx_class_score){0};
    for (int64_t i = 0; i < self->score.samples; i++) {
        bxi_verdict verdict = self->verdicts[i];
        if (verdict.label < 0 || verdict.label >= count) continue;
        self->classes[verdict.label].samples++;
        self->classes[verdict.label].right += verdict.predicted == verdict.label;
        if (verdict.predicted < count) self->classes[verdict.predicted].predicted++;
    }
    double recalls = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!self->classes[i].samples) continue;
        recalls += (double)self->classes[i].right / (double)self->classes[i].samples;
        present++;
    }
    self->score.balanced_accuracy = recalls / (double)present;
}

bx_status bxi_scorer_run(bxi_scorer *self, bx_progress progress, bx_progress_callback report, void *context) {
    BXI_TRY(bx_module_set_mode(self->model, BX_MODE_EVAL));
    self->score = (bx_score){sizeof self->score};
    self->mistake_count = 0;
    progress.stage = BX_STAGE_SCORING;
    progress.batches = bx_loader_batch_count(self->loader);
    double start = bxi_seconds(), seconds_after = progress.seconds_left;
    for (progress.batch = 1; progress.batch <= progress.batches; progress.batch++) {
        bx_scope scope = bx_scope_begin();
        score_batch(self);
        BXI_TRY(bxi_scope_finish(scope));
        double seconds = bxi_seconds() - start;
        progress.samples_per_second = (double)self->score.samples / seconds;
        progress.seconds_left =
            seconds_after + seconds * (double)(progress.batches - progress.batch) / (double)progress.batch;
        if (!bxi_report_progress(self->group, report, &progress, context))
            return bxi_failed() ? bx_scope_status() : BX_ERROR_CANCELED;
    }
    self->score.loss /= (double)self->score.samples;
    self->score.top1 /= (double)self->score.samples;
    tally_classes(self);
    return BX_OK;
}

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
         dataset->source->root && bx_config_has_labels(config) && i < bx_dataset_class_count(dataset); i++) {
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

static bx_status evaluate(bxi_scorer *scorer, bx_score *score, const bx_evaluate_opts *opts) {
    BXI_TRY(check_class_order(scorer->model, scorer->dataset));
    bx_status status =
        bxi_scorer_run(scorer, (bx_progress){sizeof(bx_progress)}, opts->progress, opts->context);
    if (status != BX_OK) return bxi_failed() ? status : bxi_fail(status, "scoring was stopped");
    BXI_TRY(check_for_nan(scorer->model));
    if (!isfinite(scorer->score.loss))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the model's scores are not finite numbers: check its weights and the data");
    if (opts->classes)
        memcpy(opts->classes, scorer->classes,
               (size_t)bx_dataset_class_count(scorer->dataset) * sizeof *opts->classes);
    return bxi_write_result(score, &scorer->score, sizeof scorer->score);
}

bx_status bx_evaluate(bx_module *model, bx_dataset *dataset, bx_score *score, const bx_evaluate_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_evaluate_opts options;
    bxi_scorer scorer = {0};
    const bx_score none = {.size = sizeof none, .top1 = NAN, .loss = NAN, .balanced_accuracy = NAN};
    if (!bxi_write_result(score, &none, sizeof none) && !BXI_READ_OPTIONS(options, opts) &&
        !bxi_scorer_init(&scorer, model, dataset, &options)) {
        const int *modes = bxi_module_save_modes(model);
        if (modes) evaluate(&scorer, score, &options);
        bxi_module_restore_modes(model, modes);
    }
    bxi_scorer_clear(&scorer);
    return bxi_scope_finish(scope);
}
