/* One call of bx_train: its recipe, its state and its folder. */
#ifndef BORAX_TRAIN_RUN_H
#define BORAX_TRAIN_RUN_H

#include "base/scope.h"
#include "train/scorer.h"

#define BXI_CHECKPOINT_FILE "checkpoint.safetensors"

/* Everything that decides a run's result, beside the model and the data. */
typedef struct bxi_recipe {
    double epochs, batch, lr, head_factor, weight_decay, smoothing;
    bx_augment_opts augment;
    uint64_t seed;
    uint64_t data_fingerprint;
} bxi_recipe;

/* A row of the history. Validation's figures are NaN without a validation set. */
typedef struct bxi_epoch {
    double loss, top1, validation_loss, validation_top1, lr, seconds, samples_per_second;
} bxi_epoch;

/* The elements of a run's `totals`. */
typedef struct bxi_totals {
    double samples, loss, right;
} bxi_totals;

typedef struct bxi_run {
    bx_module *model;
    bx_dataset *training, *validation; /* the latter is NULL rather than empty */
    const char *folder;
    bx_train_opts opts;
    bx_preprocess_opts preprocess; /* if there is a config */
    bxi_recipe recipe;
    bx_schedule_opts schedule;
    bx_precision precision, callers_precision;

    bx_optimizer *optimizer;
    bx_loader *loader;
    bx_compiled *step; /* NULL when eager */
    bx_tensor *totals; /* a variable: this epoch's samples, loss and right answers */
    bxi_scorer scorer; /* of the validation set, or failing that the training set */
    bxi_epoch *history;
    size_t epochs_done, history_capacity;
    double epoch_seconds; /* spent on this epoch's steps, by earlier processes too */

    bool shares_norms; /* the model has been told to, and must be told to stop */

    int lock;               /* on the folder; -1 if not held */
    int64_t saved_position; /* the loader's, in the folder's checkpoint; -1 without one */
} bxi_run;

static inline bool bxi_run_leads(const bxi_run *run) {
    return bx_dist_rank(run->opts.group) == 0;
}

/* ---- ranks.c. Without a group they do nothing. ---- */

/* Checks that the ranks are about to make the same run, and gives them the same model. */
bx_status bxi_ranks_start(bxi_run *run);
void bxi_ranks_finish(const bxi_run *run);

bx_status bxi_ranks_meet(const bxi_run *run);

/* Before scoring, so that the score is that of the model that rank 0 saves. */
bx_status bxi_ranks_share_statistics(const bxi_run *run);

/* ---- recipe.c ---- */

/* From the options and, if it is not NULL, the checkpoint, whose frozen flags the model then takes. */
bx_status bxi_recipe_choose(bxi_run *run, const bx_dict *saved);
bx_status bxi_recipe_store(const bxi_run *run, bx_dict *dict);

/* Makes the loader, the schedule and the optimiser. */
bx_status bxi_recipe_prepare(bxi_run *run);

/* Sets the optimiser's rates, which a checkpoint will have overwritten. */
bx_status bxi_recipe_set_rates(const bxi_run *run);

/* ---- run_folder.c ---- */

/* Creates and locks the folder, and checks it. `*saved` gets the checkpoint to go on from, or NULL. */
bx_status bxi_run_open_folder(bxi_run *run, bx_dict **saved);
void bxi_run_close_folder(bxi_run *run);

/* The whole state, for the caller to free, or NULL. It copies nothing, and later steps leave it unchanged. */
bx_dict *bxi_run_snapshot(const bxi_run *run);
bx_status bxi_run_restore(bxi_run *run, const bx_dict *saved);

/* Only rank 0 writes. The first also clears out an earlier run, and writes the files that never change. */
bx_status bxi_run_write_checkpoint(bxi_run *run, const bx_dict *snapshot, int64_t position);
bx_status bxi_run_write_weights(const bxi_run *run);
bx_status bxi_run_write_metrics(const bxi_run *run);
bx_status bxi_run_write_report(const bxi_run *run);

/* ---- report.c ---- */

struct bxi_text;

/* Appends the page, from the history and the scorer's latest pass. It needs the C locale. */
void bxi_report_render(const bxi_run *run, struct bxi_text *html);

#endif
