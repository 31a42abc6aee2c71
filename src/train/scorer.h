/* Scoring a classifier on a labelled set, again and again. */
#ifndef BORAX_TRAIN_SCORER_H
#define BORAX_TRAIN_SCORER_H

#include <borax/compile.h>
#include <borax/train.h>

#define BXI_MOST_MISTAKES 24

typedef struct bxi_verdict {
    int32_t label, predicted;
} bxi_verdict;

typedef struct bxi_mistake {
    int64_t index;
    double loss, confidence; /* the latter in the wrong answer */
} bxi_mistake;

typedef struct bxi_scorer {
    bx_module *model;
    const bx_config *config; /* borrowed; may be NULL */
    bx_dataset *dataset;     /* borrowed, as is the model */
    bx_dist *group;          /* borrowed too; NULL when alone */
    bx_loader *loader;
    bx_compiled *compiled; /* NULL when eager */

    /* Of the latest pass. */
    bx_score score;
    bx_class_score *classes;                 /* one per class of the set */
    bxi_verdict *verdicts;                   /* one per sample */
    bxi_mistake mistakes[BXI_MOST_MISTAKES]; /* the worst first */
    size_t mistake_count;
} bxi_scorer;

/* Starts zeroed. Clear it after a failure too. */
bx_status bxi_scorer_init(bxi_scorer *self, bx_module *model, bx_dataset *dataset,
                          const bx_evaluate_opts *opts);
void bxi_scorer_clear(bxi_scorer *self);

/* One pass, in BX_MODE_EVAL. The caller sets the epochs, and the time left after it. Being cancelled raises
 * nothing. */
bx_status bxi_scorer_run(bxi_scorer *self, bx_progress progress, bx_progress_callback report, void *context);

/* Calls `report`, which may be NULL. False if that asks to stop on any rank, or the ranks cannot be reached.
 */
bool bxi_report_progress(bx_dist *group, bx_progress_callback report, const bx_progress *progress,
                         void *context);

/* Checks that a set has inputs and labels, and says whether an input is as small as a thumbnail. */
bx_status bxi_check_labelled(const bx_dataset *dataset, const bx_preprocess_opts *preprocess, bool *is_small);

/* The dtype and device of a model's parameters, which its inputs need. */
bx_tensor_opts bxi_model_placement(bx_module *model);

/* The logits for a batch, which must be a row per sample, with at least the set's classes. */
bx_tensor *bxi_classify(bx_module *model, bx_tensor *inputs, int64_t classes);

#endif
