/* Classification with any number of labels for each image, each of which has a probability of its own. */
#include "core/host.h"
#include "tasks/confusion.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/loss.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <math.h>
#include <stdlib.h>

enum {
    MAP,
    LABEL_ACCURACY,
    F1,
    BALANCED_ACCURACY,
    EXACT_MATCH
};

enum {
    CLASS_AP = BXI_CONFUSION_METRICS
};

/* A label is given from this probability on. */
#define THRESHOLD 0.5

enum {
    MOST_CAPTIONED_LABELS = 6
};

/* ---- Training ---- */

/*
 * A rare label would never reach the threshold in a short run. Full balance would make false alarms of it, so
 * its positives get the root of the weight that would balance them.
 */
static bx_status prepare(bxi_task *task, const bxi_preparation *preparation) {
    if (!task->weighs_classes) return BX_OK;
    double *weights = bxi_scope_alloc((size_t)task->classes, sizeof *weights);
    if (!weights) return BX_ERROR_MEMORY;
    int64_t samples = bx_dataset_count(preparation->training);
    for (int64_t i = 0; i < samples; i++) {
        const double *labels = bx_dataset_values(preparation->training, i);
        for (int64_t c = 0; c < task->classes; c++) weights[c] += labels[c];
    }
    for (int64_t c = 0; c < task->classes; c++)
        weights[c] = sqrt(fmax((double)samples - weights[c], 1) / fmax(weights[c], 1));
    return bxi_keep_loss_weights(task, weights);
}

static bx_tensor *logits_for(const bxi_task *task, bx_tensor *inputs) {
    bx_tensor *logits;
    bxi_forward_logits(task, inputs, &logits);
    return bxi_check_class_axis(task, logits);
}

static bxi_loss loss(const bxi_task *task, bx_list batch) {
    bx_tensor *logits = logits_for(task, batch.items[0]), *labels = batch.items[1];
    if (bxi_failed()) return (bxi_loss){0};
    bx_tensor *plain = bx_binary_cross_entropy(logits, labels, BX_OPTS(loss, .reduction = BX_LOSS_NONE));
    bx_tensor *is_right = bx_equal(bx_greater_equal(logits, bx_scalar(0)), bx_greater(labels, bx_scalar(0)));
    return (bxi_loss){
        .descended = bx_binary_cross_entropy(
            logits, labels,
            BX_OPTS(loss, .smoothing = task->smoothing, .positive_weight = task->loss_weights)),
        .shown = bx_mul_scalar(bxi_total(plain), 1 / (double)task->classes),
        .tracked = bx_mul_scalar(bxi_total(is_right), 1 / (double)task->classes),
    };
}

/* ---- Scoring. A sample's record is its loss, and then the logarithm of each label's probability. ---- */

static void assess(const bxi_task *task, bx_list batch, bx_tensor **outputs) {
    bx_tensor *logits = bx_cast(logits_for(task, batch.items[0]), BX_F64);
    bx_tensor *losses = bx_binary_cross_entropy(logits, bx_cast(batch.items[1], BX_F64),
                                                BX_OPTS(loss, .reduction = BX_LOSS_NONE));
    outputs[0] = bx_concat(BX_LIST(bx_mean(losses, BX_OVER_KEEP(1)),
                                   bx_class_log_probabilities(task->model, task->config, logits)),
                           1);
}

static const double *record_of(const bxi_task *task, const bxi_scores *scores, int64_t sample) {
    return scores->records + sample * (1 + task->classes);
}

typedef struct answer {
    double log_probability;
    bool has_label;
} answer;

static answer answer_of(const bxi_task *task, const bxi_scores *scores, int64_t sample, int64_t label) {
    return (answer){record_of(task, scores, sample)[1 + label],
                    bx_dataset_values(scores->dataset, sample)[label] > 0};
}

static bool is_given(answer own) {
    return own.log_probability >= log(THRESHOLD);
}

static int surest_first(const void *a, const void *b) {
    double first = ((const answer *)a)->log_probability, second = ((const answer *)b)->log_probability;
    return (first < second) - (first > second);
}

/* The mean of the precision at each positive. Equal scores share one threshold, as in scikit-learn. */
static double average_precision(answer *answers, int64_t count) {
    qsort(answers, (size_t)count, sizeof *answers, surest_first);
    double found = 0, counted = 0, total = 0;
    for (int64_t i = 0; i < count; i++) {
        found += answers[i].has_label;
        if (i + 1 < count && answers[i + 1].log_probability == answers[i].log_probability) continue;
        total += (found - counted) * found / (double)(i + 1);
        counted = found;
    }
    return bxi_share(total, found);
}

/* Gives the label's balanced accuracy: the mean of the shares that are right with it and without it. */
static double score_label(const bxi_task *task, bxi_scores *scores, int64_t label, answer *answers) {
    int64_t samples = bx_dataset_count(scores->dataset);
    double *values = scores->class_values[label], right_without = 0;
    values[BXI_CLASS_TRUE] = values[BXI_CLASS_RIGHT] = values[BXI_CLASS_PREDICTED] = 0;
    for (int64_t i = 0; i < samples; i++) {
        answers[i] = answer_of(task, scores, i, label);
        values[BXI_CLASS_TRUE] += answers[i].has_label;
        values[BXI_CLASS_PREDICTED] += is_given(answers[i]);
        values[BXI_CLASS_RIGHT] += answers[i].has_label && is_given(answers[i]);
        right_without += !answers[i].has_label && !is_given(answers[i]);
    }
    bxi_rate_class(values);
    values[CLASS_AP] = average_precision(answers, samples);
    return (values[BXI_CLASS_RECALL] + bxi_share(right_without, (double)samples - values[BXI_CLASS_TRUE])) /
           2;
}

static void score_samples(const bxi_task *task, bxi_scores *scores) {
    int64_t samples = bx_dataset_count(scores->dataset);
    double total_loss = 0, right = 0, exact = 0;
    for (int64_t i = 0; i < samples; i++) {
        int64_t own = 0;
        for (int64_t label = 0; label < task->classes; label++) {
            answer given = answer_of(task, scores, i, label);
            own += is_given(given) == given.has_label;
        }
        double own_loss = *record_of(task, scores, i);
        if (own < task->classes) bxi_note_worst(scores, (bxi_worst_case){.index = i, .badness = own_loss});
        total_loss += own_loss;
        right += (double)own;
        exact += own == task->classes;
    }
    scores->loss = total_loss / (double)samples;
    scores->values[LABEL_ACCURACY] = right / (double)(samples * task->classes);
    scores->values[EXACT_MATCH] = exact / (double)samples;
}

static bx_status summarize(const bxi_task *task, bxi_scores *scores) {
    answer *answers = bxi_scope_alloc((size_t)bx_dataset_count(scores->dataset), sizeof *answers);
    if (!answers) return BX_ERROR_MEMORY;
    score_samples(task, scores);
    if (isnan(scores->loss)) return BX_OK;
    double balanced = 0, defined = 0;
    for (int64_t label = 0; label < task->classes; label++) {
        double own = score_label(task, scores, label, answers);
        balanced += isnan(own) ? 0 : own;
        defined += !isnan(own);
    }
    scores->values[MAP] = bxi_mean_over_classes(task, scores, CLASS_AP);
    scores->values[F1] = bxi_mean_over_classes(task, scores, BXI_CLASS_F1);
    scores->values[BALANCED_ACCURACY] = bxi_share(balanced, defined);
    return BX_OK;
}

static void caption(const bxi_task *task, const bxi_scores *scores, const bxi_worst_case *worst,
                    bxi_text *html) {
    int shown = 0;
    for (int64_t label = 0; label < task->classes && shown < MOST_CAPTIONED_LABELS; label++) {
        answer given = answer_of(task, scores, worst->index, label);
        if (is_given(given) == given.has_label) continue;
        bxi_text_printf(html, "%s%s <b>", shown++ ? ", " : "", given.has_label ? "missed" : "wrongly");
        bxi_put_class(scores, label, html);
        bxi_text_printf(html, "</b> (%.0f%%)", 100 * exp(given.log_probability));
    }
}

const bxi_task_row bxi_multi_label_row = {
    .task = BX_TASK_MULTI_LABEL,
    .targets = BX_TARGETS_LABELS,
    .name = "classify",
    .model_noun = "a classifier",
    .class_noun = "independent labels",
    .outputs = {"logits"},
    .forward = bxi_forward_logits,
    .result = bxi_probabilities,
    .prepare = prepare,
    .loss = loss,
    .metrics =
        {
            [MAP] = {"map", "mean AP"},
            [LABEL_ACCURACY] = {"label_accuracy", "label accuracy"},
            [F1] = {"f1", "mean F1"},
            [BALANCED_ACCURACY] = {"balanced_accuracy", "balanced accuracy"},
            [EXACT_MATCH] = {"exact_match", "exact match"},
        },
    .class_metrics = {BXI_CONFUSION_CLASS_METRICS("samples"), [CLASS_AP] = {"ap", "AP"}},
    .leading = MAP,
    .second = LABEL_ACCURACY,
    .tracks_second = true,
    .assessed_count = 1,
    .assess = assess,
    .summarize = summarize,
    .classes_note = "A label is given if its probability is at least a half. " BXI_RECALL_NOTE
                    " AP is the average precision over all thresholds.",
    .worst_note =
        "The images with a wrong label that have the highest loss. Wrong annotations often turn up here.",
    .caption = caption,
};
