/* Scoring a model at its task on a set, again and again. */
#ifndef BORAX_TRAIN_SCORER_H
#define BORAX_TRAIN_SCORER_H

#include "tasks/task.h"

#include <borax/compile.h>

typedef struct bxi_scorer {
    bxi_task task;
    bx_dataset *dataset;           /* borrowed */
    bx_dist *group;                /* borrowed too; NULL when alone */
    bx_preprocess_opts preprocess; /* its `size` is 0 unless the samples are images */
    int64_t batch;                 /* of all the ranks together */
    bx_loader_opts loading;
    bx_loader *loader;
    bx_compiled *compiled; /* NULL when eager */
    double *records;
    size_t record_capacity;

    /* Of the latest pass. */
    bxi_scores scores;
    bx_score score;
} bxi_scorer;

/* Starts zeroed. Clear it after a failure too. */
bx_status bxi_scorer_init(bxi_scorer *self, bx_module *model, bx_dataset *dataset,
                          const bx_evaluate_opts *opts);
void bxi_scorer_clear(bxi_scorer *self);

/* One pass, in BX_MODE_EVAL. The caller sets the epochs, and the time left after it. Being cancelled raises
 * nothing. */
bx_status bxi_scorer_run(bxi_scorer *self, bx_progress progress, bx_progress_callback report, void *context);

/*
 * For a task that draws: the results for the latest pass's worst cases, whose images have these sizes. This
 * rank works alone, with the plan that scored them.
 */
bx_status bxi_scorer_predict_worst(const bxi_scorer *self, const bx_shape *sizes, bx_tensor **results);

/* Whether the latest pass met no NaN or infinity. */
bool bxi_scorer_is_finite(const bxi_scorer *self);

/* With `top1` and `balanced_accuracy` from the metrics, if they are among them. */
bx_score bxi_score_of(int64_t samples, double loss, bx_metrics metrics);

/* Calls `report`, which may be NULL. False if that asks to stop on any rank, or the ranks cannot be reached.
 */
bool bxi_report_progress(bx_dist *group, bx_progress_callback report, const bx_progress *progress,
                         void *context);

/* Whether a set's inputs are as small as thumbnails. */
bx_status bxi_has_small_inputs(const bx_dataset *dataset, const bx_preprocess_opts *preprocess,
                               bool *is_small);

#endif
