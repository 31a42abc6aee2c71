/* Training a classifier in one call, scoring one, and checkpoints for a loop of your own. */
#ifndef BORAX_TRAIN_H
#define BORAX_TRAIN_H

#include <borax/data.h>
#include <borax/dist.h>
#include <borax/hub.h>
#include <borax/module.h>
#include <borax/optimizer.h>

BX_BEGIN_DECLS

/* ---- Checkpoints ---- */

/** The parts of a run. Any may be absent. */
typedef struct bx_training_opts {
    size_t size;
    bx_module *model;        /**< its parameters, statistics and generators */
    bx_optimizer *optimizer; /**< its state, learning rates and place in the schedule */
    bx_loader *loader;       /**< its position */
    bx_list variables;       /**< any others, such as a plateau's state, known by their order */
} bx_training_opts;

/** Writes a versioned safetensors file, which appears whole or not at all. */
BX_API bx_status bx_training_save(const char *path, const bx_training_opts *parts);

/**
 * Restores those parts, whichever device they were saved from. A file that is not such a checkpoint, or does
 * not fit, is BX_ERROR_FORMAT, and one from a later version BX_ERROR_UNSUPPORTED. Then nothing has changed.
 */
BX_API bx_status bx_training_load(const char *path, const bx_training_opts *parts);

/* ---- Progress ---- */

typedef struct bx_score {
    size_t size;
    int64_t samples;
    double top1; /**< from 0 to 1; NaN without samples, as is the loss */
    double loss; /**< mean cross-entropy */
} bx_score;

typedef enum bx_stage {
    BX_STAGE_TRAINING = 0, /**< after each step */
    BX_STAGE_SCORING = 1,  /**< after each batch that is scored */
    BX_STAGE_EPOCH_DONE = 2,
} bx_stage;

typedef struct bx_progress {
    size_t size;
    bx_stage stage;
    int64_t epoch, epochs;  /**< counted from 1; both 0 in bx_evaluate */
    int64_t batch, batches; /**< done and in all, in this stage of this epoch */
    double samples_per_second;
    double seconds_left;        /**< of the whole call; NaN until it can be judged */
    const bx_score *training;   /**< this epoch's, as lately read; NULL while scoring */
    const bx_score *validation; /**< when the epoch is done, if there is a validation set; otherwise NULL */
} bx_progress;

/** Returning false stops the work with BX_ERROR_CANCELED; training writes a checkpoint first. */
typedef bool (*bx_progress_callback)(const bx_progress *progress, void *context);

/* ---- Classifiers: modules from field 0 of a labelled set to logits [N, classes] ---- */

typedef struct bx_evaluate_opts {
    size_t size;
    const bx_preprocess_opts *preprocess; /**< for a set of images */
    int64_t batch;                        /**< 32 by default, or 256 for small samples */
    int workers;                          /**< as in bx_loader_opts */
    bool eager;
    bx_progress_callback progress;
    void *context;
    bx_dist *group; /**< ranks with equal models, which each take a `batch` at a time and all get the score */
} bx_evaluate_opts;

/** Scores every sample once, on the model's device, and leaves it in BX_MODE_EVAL. Set `score->size` first.
 */
BX_API bx_status bx_evaluate(bx_module *model, bx_dataset *dataset, bx_score *score,
                             const bx_evaluate_opts *opts);

typedef struct bx_train_opts {
    size_t size;
    /** For a set of images: its preprocessing. It is given the class names, and written as config.json. */
    bx_config *config;
    /** A new classifier on pretrained layers. It learns ten times as fast as they do. */
    bx_module *head;

    /* The recipe: AdamW on a one-cycle schedule. A resumed run keeps its own where these are not set. */
    int64_t epochs; /**< 10 by default */
    int64_t batch;  /**< 32 by default, or 128 for small samples, and less for small sets */
    /**
     * The peak. By default 1e-3; but 5e-3 if less than a million values are learnt, and 1e-4 for layers under
     * a `head` in a model with no batch norm.
     */
    double lr;
    bx_optional weight_decay; /**< 0.01 by default; biases and norms have none */
    double smoothing;         /**< of the labels */
    uint64_t seed;            /**< of the order and the augmentation */
    /** By default, colour image files get a random crop of at least half their area, and are mirrored. */
    const bx_augment_opts *augment;

    /** A bx_precision. By default the thread's, or if that is full, bf16 on a GPU that has it. */
    bx_optional precision;
    bool eager;
    int workers;               /**< as in bx_loader_opts */
    double checkpoint_seconds; /**< between checkpoints within an epoch; 300 by default */
    bool resume;               /**< go on from the folder's checkpoint, if it has one yet */
    bool overwrite;            /**< replace an earlier run's files, which is otherwise an error */
    bx_progress_callback progress;
    void *context;

    /**
     * Ranks that all make this call, with the same data and folder, and divide each `batch` among them. Rank
     * 0 gives the starting weights and writes the files. Every rank hears of progress, and any can stop the
     * run.
     */
    bx_dist *group;
    bool sync_batch_norm; /**< otherwise each rank normalises its own samples, and rank 0's statistics are
                             kept */
} bx_train_opts;

/**
 * Trains a model on its own device, and leaves it in BX_MODE_EVAL. Layers whose parameters are all frozen
 * keep their statistics too. `validation` may be NULL or empty.
 *
 * The folder gets checkpoint.safetensors, model.safetensors, config.json, metrics.jsonl and report.html, and
 * split.json if both sets are parts of one folder. A loss or weight that is not finite stops the run with
 * BX_ERROR_ARGUMENT, and never reaches a checkpoint. On resuming, only `epochs` and `lr` may change.
 */
BX_API bx_status bx_train(bx_module *model, bx_dataset *training, bx_dataset *validation, const char *folder,
                          const bx_train_opts *opts);

/**
 * bx_train's check of its folder, to make before slow preparations. It changes nothing. `resumes`, unless
 * NULL, is told whether there is a checkpoint to go on from, whose values the model then need not have.
 */
BX_API bx_status bx_train_check(const char *folder, bool *resumes, const bx_train_opts *opts);

BX_END_DECLS

#endif
