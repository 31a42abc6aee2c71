/* Which class was taken for which: the records of a classifier's samples, or of a segmenter's pixels. */
#ifndef BORAX_TASKS_CONFUSION_H
#define BORAX_TASKS_CONFUSION_H

#include "tasks/task.h"

/* So many of a class were given this answer. A sample's first record also holds its loss. */
typedef struct bxi_confusion {
    double label, predicted, count, loss;
    double log_confidence; /* a classifier's, in its answer */
    double sample;         /* a segmenter's; a classifier has one record for each */
} bxi_confusion;

static inline const bxi_confusion *bxi_confusions(const bxi_scores *scores, size_t *count) {
    *count = scores->record_length / (sizeof(bxi_confusion) / sizeof(double));
    return (const bxi_confusion *)scores->records;
}

/* The first of the class metrics of the tasks that count so. */
enum {
    BXI_CLASS_TRUE,
    BXI_CLASS_RIGHT,
    BXI_CLASS_PREDICTED,
    BXI_CLASS_RECALL,
    BXI_CLASS_PRECISION,
    BXI_CLASS_F1,
    BXI_CONFUSION_METRICS
};

// clang-format off
#define BXI_CONFUSION_CLASS_METRICS(things) \
    [BXI_CLASS_TRUE] = {things, things, BX_METRIC_COUNT}, \
    [BXI_CLASS_RIGHT] = {"right", "right", BX_METRIC_COUNT}, \
    [BXI_CLASS_PREDICTED] = {"predicted", "predicted", BX_METRIC_COUNT}, \
    [BXI_CLASS_RECALL] = {"recall", "recall"}, \
    [BXI_CLASS_PRECISION] = {"precision", "precision"}, \
    [BXI_CLASS_F1] = {"f1", "F1"}
// clang-format on

#define BXI_RECALL_NOTE                                                                                      \
    "Recall is the share of a class that the model finds. Precision is how often it is right when it names " \
    "that class. F1 is their harmonic mean."

/* Fills those and the loss, and gives the share of all that were right. */
double bxi_tally_confusion(const bxi_task *task, bxi_scores *scores);

/* Fills recall, precision and F1 from the three counts. */
void bxi_rate_class(double *values);

/* A section with the matrix, which shows counts, or each row's percentages. */
void bxi_put_confusion(const bxi_scores *scores, bool in_percent, bxi_text *html);

#endif
