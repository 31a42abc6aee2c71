/* Classification with one label for each sample. */
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/draws.h"
#include "tasks/confusion.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/loss.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

/* A set that knows its labels only by making its samples is surveyed, rather than read whole. */
enum {
    LEAST_SURVEYED = 4096,
    SURVEYED_PER_CLASS = 100
};

enum {
    TOP1,
    BALANCED_ACCURACY
};

/* ---- Prediction ---- */

void bxi_forward_logits(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs) {
    outputs[0] = bx_class_logits(task->model, bxi_task_inputs(task, inputs));
}

bx_tensor *bxi_probabilities(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                             const bx_predict_opts *opts) {
    (void)geometry, (void)opts;
    return bx_exp(bx_class_log_probabilities(task->model, task->config, bx_cast(outputs.items[0], BX_F64)));
}

/* A row per sample, with at least the set's classes. */
static bx_tensor *logits_for(const bxi_task *task, bx_tensor *inputs, bool may_be_binary) {
    bx_tensor *logits;
    bxi_forward_logits(task, inputs, &logits);
    if (bxi_failed()) return logits;
    if (bx_dim(logits, 1) < task->classes && !(may_be_binary && bx_dim(logits, 1) == 1 && task->classes == 2))
        bxi_raise(BX_ERROR_SHAPE, "the model gives %s, but the data needs logits [%" PRId64 ", %" PRId64 "]",
                  BXI_SHAPE_TEXT(logits->array->shape), bx_dim(inputs, 0), task->classes);
    return logits;
}

static bx_status check(const bx_dataset *training) {
    if (bx_dataset_class_count(training) >= 2) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "a classifier needs two classes or more, but there is only \"%s\"",
                    bx_dataset_class_name(training, 0));
}

/* ---- Weighing the classes ---- */

static bx_status read_label(const bx_dataset *dataset, int64_t index, int64_t *label) {
    bx_scope scope = bx_scope_begin();
    bxi_field fields[BX_MAX_FIELDS];
    if (!bxi_dataset_read(dataset, index, bxi_derive_seed(0, (uint64_t)index), fields) &&
        fields[1].dtype == BX_I64 && fields[1].shape.rank == 0)
        *label = *(const int64_t *)fields[1].data;
    return bxi_scope_finish(scope);
}

static bx_status count_classes(const bx_dataset *dataset, double *counts) {
    int64_t classes = bx_dataset_class_count(dataset), surveyed = dataset->count;
    bool has_labels = dataset->source->labels;
    if (!has_labels)
        surveyed =
            (int64_t)fmin((double)surveyed, fmax(LEAST_SURVEYED, SURVEYED_PER_CLASS * (double)classes));
    for (int64_t i = 0; i < surveyed; i++) {
        int64_t label = bx_dataset_label(dataset, i);
        if (!has_labels) BXI_TRY(read_label(dataset, bxi_shuffled(0, dataset->count, i), &label));
        if (label >= 0 && label < classes) counts[label]++;
    }
    return BX_OK;
}

/* Each class gets the same total weight, and the samples' mean weight is 1, so that rates keep their meaning.
 */
static bx_status prepare(bxi_task *task, const bxi_preparation *preparation) {
    if (!task->weighs_classes) return BX_OK;
    int64_t classes = task->classes;
    double *weights = bxi_scope_alloc((size_t)classes, sizeof *weights), total = 0, present = 0;
    if (!weights) return BX_ERROR_MEMORY;
    BXI_TRY(count_classes(preparation->training, weights));
    for (int64_t i = 0; i < classes; i++) {
        total += weights[i];
        present += weights[i] > 0;
    }
    bool is_even = true;
    for (int64_t i = 0; present > 0 && i < classes; i++) {
        is_even &= weights[i] == 0 || weights[i] * present == total;
        weights[i] = total / present / fmax(weights[i], 1);
    }
    return is_even ? BX_OK : bxi_keep_loss_weights(task, weights);
}

/* ---- The loss ---- */

/* Targets are class indices, or after mixing probabilities. */
static bx_tensor *weights_of(bx_tensor *weights, bx_tensor *targets) {
    if (bx_rank(targets) == 1) return bx_take(weights, targets, 0);
    return bx_sum(bx_mul(bx_cast(targets, bx_dtype_of(weights)), weights), BX_OVER(1));
}

/*
 * The mean divides by the number of samples. Dividing by their weights would undo the weighing in a batch
 * that lacks the rare classes, and would make the result depend on how ranks divide the batch.
 */
static bxi_loss loss(const bxi_task *task, bx_list batch) {
    bx_tensor *targets = batch.items[1], *weights = task->loss_weights;
    bx_tensor *logits = logits_for(task, batch.items[0], false);
    bx_tensor *losses = bx_cross_entropy(
        logits, targets, BX_OPTS(loss, .reduction = BX_LOSS_NONE, .smoothing = task->smoothing));
    if (!bxi_failed() && task->config && bx_dim(logits, 1) != task->classes)
        bxi_raise(BX_ERROR_SHAPE,
                  "the model has %" PRId64 " outputs for %" PRId64
                  " classes, so its config could not describe it: make it with that many",
                  bx_dim(logits, 1), task->classes);
    if (bxi_failed()) return (bxi_loss){0};

    bx_tensor *labels = bx_rank(targets) > 1 ? bx_argmax(targets, BX_OVER(1)) : targets;
    bx_tensor *weighed =
        weights ? bx_mul(bx_cast(losses, bx_dtype_of(weights)), weights_of(weights, targets)) : losses;
    return (bxi_loss){.descended = bx_mean(weighed, NULL),
                      .shown = bxi_total(losses),
                      .tracked = bxi_total(bx_equal(bx_argmax(logits, BX_OVER(1)), labels))};
}

/* ---- Scoring ---- */

/* A bxi_confusion for each sample. */
static void assess(const bxi_task *task, bx_list batch, bx_tensor **outputs) {
    bx_tensor *labels = batch.items[1], *logits = bx_cast(logits_for(task, batch.items[0], true), BX_F64);
    if (bxi_failed()) return;
    bx_tensor *log_probabilities = bx_class_log_probabilities(task->model, task->config, logits);
    /* One logit is the second class's against the first. */
    if (bx_dim(logits, 1) == 1 && task->classes == 2)
        log_probabilities = bx_concat(BX_LIST(bx_logsigmoid(bx_neg(logits)), log_probabilities), 1);
    bx_tensor *predicted = bx_cast(bx_argmax(log_probabilities, BX_OVER(1)), BX_F64);
    bx_tensor *losses = bx_cross_entropy(log_probabilities, labels,
                                         BX_OPTS(loss, BX_LOSS_NONE, .scores = BX_SCORES_LOG_PROBABILITIES));
    bx_tensor *count = bx_ones(bx_shape_of(losses), BX_LIKE(losses));
    bx_tensor *unused = bx_zeros(bx_shape_of(losses), BX_LIKE(losses));
    outputs[0] = bx_stack(BX_LIST(bx_cast(labels, BX_F64), predicted, count, losses,
                                  bx_max(log_probabilities, BX_OVER(1)), unused),
                          1);
}

static bx_status summarize(const bxi_task *task, bxi_scores *scores) {
    scores->values[TOP1] = bxi_tally_confusion(task, scores);
    scores->values[BALANCED_ACCURACY] = bxi_mean_over_classes(task, scores, BXI_CLASS_RECALL);
    size_t count;
    const bxi_confusion *records = bxi_confusions(scores, &count);
    for (size_t i = 0; i < count; i++)
        if (records[i].predicted != records[i].label)
            bxi_note_worst(scores, (bxi_worst_case){.index = (int64_t)i, .badness = records[i].loss});
    return BX_OK;
}

/* ---- The report ---- */

static void report(const bxi_task *task, const bxi_scores *scores, bxi_text *html) {
    (void)task;
    bxi_put_confusion(scores, false, html);
}

static void caption(const bxi_task *task, const bxi_scores *scores, const bxi_worst_case *worst,
                    bxi_text *html) {
    (void)task;
    size_t count;
    const bxi_confusion *record = &bxi_confusions(scores, &count)[worst->index];
    bxi_text_printf(html, "<b>");
    bxi_put_class(scores, (int64_t)record->label, html);
    bxi_text_printf(html, "</b> taken for <b>");
    bxi_put_class(scores, (int64_t)record->predicted, html);
    bxi_text_printf(html, "</b> (%.0f%%)", 100 * exp(record->log_confidence));
}

const bxi_task_row bxi_classify_row = {
    .task = BX_TASK_CLASSIFY,
    .targets = BX_TARGETS_CLASS,
    .name = "classify",
    .model_noun = "a classifier",
    .class_noun = "classes",
    .outputs = {"logits"},
    .forward = bxi_forward_logits,
    .result = bxi_probabilities,
    .check = check,
    .prepare = prepare,
    .loss = loss,
    .metrics =
        {[TOP1] = {"top1", "accuracy"}, [BALANCED_ACCURACY] = {"balanced_accuracy", "balanced accuracy"}},
    .class_metrics = {BXI_CONFUSION_CLASS_METRICS("samples")},
    .leading = BALANCED_ACCURACY,
    .second = TOP1,
    .tracks_second = true,
    .assessed_count = 1,
    .assess = assess,
    .summarize = summarize,
    .classes_note = BXI_RECALL_NOTE,
    .worst_note =
        "The samples whose true class the model found least likely. Wrong labels often turn up here.",
    .report = report,
    .caption = caption,
};
