/* One call of bx_train: its recipe, its state and its folder. */
#ifndef BORAX_TRAIN_RUN_H
#define BORAX_TRAIN_RUN_H

#include "base/scope.h"
#include "data/content.h"
#include "train/scorer.h"

/* A checkpoint's seed and data fingerprint. */
#define BXI_IDENTITY_KEY "recipe.seed_and_data"

/* Everything that decides a run's result, beside the model and the data. */
typedef struct bxi_recipe {
    double epochs, batch, lr, head_factor, weight_decay, smoothing;
    bx_augment_opts augment;
    double weigh_classes, keep_best, whole_image, keep_statistics; /* each is 0 or 1 */
    double height, width; /* of an image as the model gets it; 0 for other samples */
    double pixel_mean,
        pixel_std; /* of deep images, from 0 to 1; both are 0 if the config's statistics hold */
    uint64_t seed;
} bxi_recipe;

/* A row of the history, with the task's two main metrics. Validation's are NaN without a validation set. */
typedef struct bxi_epoch {
    double loss, second, validation_loss, validation_second, lr, seconds, samples_per_second;
    double validation_leading; /* format 1 lacks it */
} bxi_epoch;

/* The elements of a run's `totals`. */
typedef struct bxi_totals {
    double samples, loss, tracked;
} bxi_totals;

/* What a run knows of its samples. */
typedef struct bxi_run_data {
    bxi_sides sides;                  /* its ancestors' too */
    bx_tensor *training, *validation; /* i64 [samples, 2]: each one's key and label */
    uint64_t fingerprint;             /* of the training set's names and labels */
    int64_t trained_on;               /* as in bx_train_result */
    bool has_changed;                 /* since the checkpoint */
    bool is_narrowed;    /* to the images that format 1 could see, since the run began under it */
    int64_t saved_count; /* of training samples then */
} bxi_run_data;

typedef struct bxi_best {
    size_t epoch;     /* counted from 1; 0 while there is none */
    bx_dict *weights; /* on the CPU */
    bool is_written;
} bxi_best;

typedef struct bxi_run {
    bx_module *model;
    bxi_task task;
    bx_dataset *training, *validation; /* counted; the latter is NULL rather than empty */
    bxi_run_data data;
    const char *destination;
    char
        folder[BX_MAX_PATH]; /* where it writes: the destination, or until it has finished a folder in that */
    bx_train_opts opts;
    bx_preprocess_opts preprocess; /* if there is a config */
    bxi_recipe recipe;
    bx_schedule_opts schedule;
    int64_t extra_steps; /* the optimiser is ahead of the loader by these, once the data has changed */
    bx_precision precision, callers_precision;

    bx_optimizer *optimizer;
    bx_loader *loader;
    bx_compiled *step;   /* NULL when eager */
    bx_tensor *totals;   /* a variable: this epoch's bxi_totals */
    bxi_scorer scorer;   /* of the validation set, or failing that the training set */
    size_t scored_epoch; /* that its latest pass was of */
    bxi_epoch *history;
    size_t epochs_done, history_capacity;
    bxi_best best;
    double epoch_seconds; /* spent on this epoch's steps, by earlier processes too */

    bool shares_norms; /* the model has been told to, and must be told to stop */

    bool has_described_model; /* in the folder, during this call */
    int lock;                 /* on the folder; -1 if not held */
    int64_t saved_position;   /* the loader's, in the folder's checkpoint; -1 without one */
} bxi_run;

static inline bool bxi_run_leads(const bxi_run *run) {
    return bx_dist_rank(run->opts.group) == 0;
}

static inline int64_t bxi_run_batch_total(const bxi_run *run) {
    return (int64_t)run->recipe.epochs * bx_loader_batch_count(run->loader);
}

/* ---- loop.c ---- */

/* A bx_function from a batch to its loss, whose context is the run. It steps the optimiser. */
void bxi_run_step(bx_list batch, bx_tensor **outputs, void *context);

/* From wherever the run stands to its end, with the files in place. */
bx_status bxi_run_epochs(bxi_run *run);

/* ---- run_data.c ---- */

/* Settles which samples are on which side. With a checkpoint, they must be that run's. */
bx_status bxi_run_choose_data(bxi_run *run, const bx_dict *saved);
bx_status bxi_run_store_data(const bxi_run *run, bx_dict *dict);
void bxi_run_clear_data(bxi_run *run);

bool bxi_is_of_format_1(const bx_dict *saved);

/* ---- ranks.c. Without a group they do nothing. ---- */

/* Checks that the ranks are about to make the same run, and gives them the same model. */
bx_status bxi_ranks_start(bxi_run *run);
void bxi_ranks_finish(const bxi_run *run);

bx_status bxi_ranks_meet(const bxi_run *run);

/* Before scoring, so that the score is that of the model that rank 0 saves. */
bx_status bxi_ranks_share_statistics(const bxi_run *run);

/* ---- run_input.c ---- */

/* Sets the recipe's statistics, if the images have more bits than the model was made for. */
bx_status bxi_input_measure(bxi_run *run);

/* Changes the preprocessing, and the config's, as the recipe says. */
bx_status bxi_input_adapt(bxi_run *run);

/* ---- recipe.c ---- */

/* From the options and, if it is not NULL, the checkpoint, whose frozen flags the model then takes. */
bx_status bxi_recipe_choose(bxi_run *run, const bx_dict *saved);
bx_status bxi_recipe_store(const bxi_run *run, bx_dict *dict);

/* Makes the loader, the schedule and the optimiser. */
bx_status bxi_recipe_prepare(bxi_run *run);

/* Sets the optimiser's rates, which a checkpoint will have overwritten. */
bx_status bxi_recipe_set_rates(const bxi_run *run);

/* ---- run_state.c ---- */

/* The whole state, for the caller to free, or NULL. It copies nothing, and later steps leave it unchanged. */
bx_dict *bxi_run_snapshot(const bxi_run *run);

/* Refuses a checkpoint of another task, and gives the task its state. */
bx_status bxi_run_restore_task(bxi_run *run, const bx_dict *saved);

/* The two halves of resuming: before the optimiser is made, and after. */
bx_status bxi_run_restore_progress(bxi_run *run, const bx_dict *saved);
bx_status bxi_run_restore(bxi_run *run, const bx_dict *saved);

/* Remembers the model's weights if the latest epoch is the best so far. */
bx_status bxi_run_keep_if_best(bxi_run *run);

/* ---- run_folder.c. Only rank 0 writes. ---- */

#define BXI_SPLIT_FILE "split.json"
#define BXI_MISTAKES_FILE BX_TRAIN_PRIVATE_FOLDER "/mistakes.html"

/* Creates and locks the folder, and checks it. `*saved` gets the checkpoint to go on from, or NULL. */
bx_status bxi_run_open_folder(bxi_run *run, bx_dict **saved);
void bxi_run_close_folder(bxi_run *run);

bx_status bxi_run_write_checkpoint(bxi_run *run, const bx_dict *snapshot, int64_t position);

/* The best epoch's if there is one, and otherwise the model's. */
bx_status bxi_run_write_weights(bxi_run *run);
bx_status bxi_run_write_metrics(const bxi_run *run);
bx_status bxi_run_write_report(const bxi_run *run);

/* Puts a finished run in place of the one that it overwrites, if there is one. */
bx_status bxi_run_replace_earlier(const bxi_run *run);

/* ---- report.c and report_worst.c. They append pages, and need the C locale. ---- */

struct bxi_text;

/* From the history and the scorer's latest pass. It shows no sample and names no file. */
void bxi_report_render(const bxi_run *run, struct bxi_text *html);
void bxi_report_render_worst(const bxi_run *run, struct bxi_text *html);

void bxi_report_begin_page(const char *title, struct bxi_text *html);
void bxi_report_end_page(struct bxi_text *html);

#endif
