/* Training a model for a task in one call, scoring one, and checkpoints for a loop of your own. */
#ifndef BORAX_TRAIN_H
#define BORAX_TRAIN_H

#include <borax/data.h>
#include <borax/dist.h>
#include <borax/hub.h>
#include <borax/module.h>
#include <borax/optimizer.h>
#include <borax/predict.h>

BX_BEGIN_DECLS

/* ---- Checkpoints ---- */

/** The parts of a run. Any may be absent. */
typedef struct bx_training_opts {
    size_t size;
    bx_module *model;        /**< its parameters, statistics and generators */
    bx_optimizer *optimizer; /**< its state, learning rates and place in the schedule */
    bx_loader *loader;       /**< its position */
    bx_list variables;       /**< any others, such as a plateau's state, known by their order */
    const char *prefix; /**< starts each key, as "critic." does, so that one checkpoint can hold several */
} bx_training_opts;

/** Writes a versioned safetensors file, which appears whole or not at all. */
BX_API bx_status bx_training_save(const char *path, const bx_training_opts *parts);

/**
 * Restores those parts, whichever device they were saved from. A file that is not such a checkpoint, or does
 * not fit, is BX_ERROR_FORMAT, and one from a later version BX_ERROR_UNSUPPORTED. Then nothing has changed.
 * A loader fits if it has the saved one's samples, batch, seed, `shuffle` and `drop_last`; shards may differ.
 */
BX_API bx_status bx_training_load(const char *path, const bx_training_opts *parts);

/**
 * The two above, with a dictionary. For several models and optimisers, as a GAN has, store each pair under
 * its own `prefix` and write the dictionary with bx_write_safetensors. Storing over another's parts is an
 * error.
 */
BX_API bx_status bx_training_store(bx_dict *dict, const bx_training_opts *parts);
BX_API bx_status bx_training_restore(const bx_dict *dict, const bx_training_opts *parts);

/* ---- Progress ---- */

typedef enum bx_metric_kind {
    BX_METRIC_SHARE = 0, /**< at most 1, and higher is better */
    BX_METRIC_ERROR = 1, /**< lower is better */
    BX_METRIC_COUNT = 2, /**< of samples, pixels or boxes */
} bx_metric_kind;

/** One figure. Its strings are in static memory. */
typedef struct bx_metric {
    const char *name;  /**< its key in JSON, such as "miou" */
    const char *title; /**< for people, such as "mean IoU" */
    bx_metric_kind kind;
    double value; /**< NaN if the data does not define it */
} bx_metric;

#define BX_MAX_METRICS 12

/** docs/tasks.md lists each task's. */
typedef struct bx_metrics {
    size_t count;
    bx_metric items[BX_MAX_METRICS];
} bx_metrics;

/** The value that has this name, or NaN. */
BX_API double bx_metrics_value(const bx_metrics *metrics, const char *name);

/** The figures that a task gives, each with NaN for its value. None for a task that is not scored. */
BX_API bx_metrics bx_task_metrics(bx_task task);

typedef struct bx_score {
    size_t size;
    int64_t samples;
    double top1;              /**< a classifier's, from 0 to 1; NaN without samples, as is the loss */
    double loss;              /**< the mean of the task's loss, which for a classifier is cross-entropy */
    double balanced_accuracy; /**< the mean of each class's top1; NaN for the steps of training */
    bx_metrics metrics;       /**< the task's figures; for the steps of training, at most one */
} bx_score;

/** One class's counts. Its recall is right / samples, and its precision right / predicted. */
typedef struct bx_class_score {
    int64_t samples;   /**< that belong to it */
    int64_t predicted; /**< that were taken for it */
    int64_t right;     /**< that are both */
} bx_class_score;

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

/* ---- Training and scoring. The task follows from the set's targets. ---- */

/** The task that a set's targets are for, or BX_TASK_DEFAULT if it has none. */
BX_API bx_task bx_dataset_task(const bx_dataset *dataset);

typedef struct bx_model_for_data_opts {
    size_t size;
    const bx_model_opts *model; /**< but for its `classes`, `output` and `new_classifier` */
    bool from_scratch;          /**< start as bx_model_new does, and not with trained weights */
} bx_model_for_data_opts;

/**
 * A zoo model with a new head for a set's task and classes. For masks and boxes, `source` is the backbone
 * unless it is already a model for that task, and the input's size by default suits the set's images.
 */
BX_API bx_module *bx_model_for_data(const char *source, const bx_dataset *training,
                                    const bx_model_for_data_opts *opts);

/** A module that shares a zoo model's head: its classifier, or all but its backbone. The caller frees it. */
BX_API bx_module *bx_model_head(bx_module *model);

typedef struct bx_evaluate_opts {
    size_t size;
    const bx_preprocess_opts *preprocess; /**< for a set of images */
    int64_t batch;                        /**< 32 by default, or 256 for small samples */
    int workers;                          /**< as in bx_loader_opts */
    bool eager;
    bx_progress_callback progress;
    void *context;
    bx_dist *group; /**< ranks with equal models, which each take a `batch` at a time and all get the score */
    bx_class_score *classes; /**< unless NULL, gets a classifier's counts for each of the set's classes */
    const bx_config
        *config; /**< how outputs are read, as bx_find_config gives it; the model's own by default */
    bx_metrics *class_metrics; /**< unless NULL, gets the figures of each of the set's classes or values */
} bx_evaluate_opts;

/**
 * Scores every sample once, on the model's device and in BX_MODE_EVAL, and puts its modes back. Set
 * `score->size` first. A weight that is NaN, or a loss that is not finite, is BX_ERROR_ARGUMENT.
 */
BX_API bx_status bx_evaluate(bx_module *model, bx_dataset *dataset, bx_score *score,
                             const bx_evaluate_opts *opts);

typedef enum bx_augmentation {
    BX_AUGMENTATION_DEFAULT = 0, /**< a resumed run's own; otherwise the safe one */
    BX_AUGMENTATION_NONE = 1,
    /** Never mirrors, crops or recolours. Image files for a colour model shrink and move by up to a tenth. */
    BX_AUGMENTATION_SAFE = 2,
    BX_AUGMENTATION_PHOTOS = 3, /**< a random crop of at least half the area, mirrored half the time */
} bx_augmentation;

/** What a finished run kept, and what it used. Set `size` before asking for it. */
typedef struct bx_train_result {
    size_t size;
    int64_t kept_epoch; /**< counted from 1 */
    int64_t training_samples, validation_samples;
    int64_t trained_on;                   /**< validation samples that were left out, as in bx_dataset_info */
    double top1, balanced_accuracy, loss; /**< of the kept weights on the validation set; NaN without one */
    bool is_best;       /**< that epoch was chosen for its score; otherwise it is the last */
    bx_metrics metrics; /**< the task's figures for the kept weights; none without a validation set */
} bx_train_result;

/** The files of a run's folder that show samples or name their files lie in this folder within it. */
#define BX_TRAIN_PRIVATE_FOLDER "private"

/** A run that replaces another stays in this folder within it until it has finished. */
#define BX_TRAIN_UNFINISHED_FOLDER "unfinished-run"

typedef struct bx_train_opts {
    size_t size;
    /**
     * For a set of images: its preprocessing. It is given the task and the class names, and written as
     * config.json. Unless the augmentation crops, it is also changed to show the model the whole image. For
     * 16-bit images it gets that depth, and their mean and deviation.
     */
    bx_config *config;
    /** New layers on pretrained ones. For a classifier, they learn ten times as fast as those do. */
    bx_module *head;

    /*
     * The recipe: AdamW on a one-cycle schedule. A resumed run keeps its own where these are not set. The
     * defaults here are a classifier's, and docs/tasks.md has the others'.
     */
    int64_t epochs; /**< 10 by default */
    int64_t batch;  /**< 32 by default, or 128 for small samples, and less for small sets */
    /**
     * The peak. By default 1e-3; but 5e-3 if less than a million values are learnt, and 1e-4 for layers under
     * a `head` in a model with no batch norm.
     */
    double lr;
    bx_optional weight_decay;       /**< 0.01 by default; biases and norms have none */
    double smoothing;               /**< of the labels */
    uint64_t seed;                  /**< of the order and the augmentation */
    const bx_augment_opts *augment; /**< changes of your own, in place of `augmentation` */

    /** A bx_precision. By default the thread's, or if that is full, bf16 on a GPU that has it. */
    bx_optional precision;
    bool eager;
    int workers;               /**< as in bx_loader_opts */
    double checkpoint_seconds; /**< between checkpoints within an epoch; 300 by default */
    bool resume;               /**< go on from the folder's checkpoint, if it has one yet */
    bool overwrite;            /**< replace an earlier run, once this one has finished */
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

    /**
     * The folder of the run that the starting weights come from. What it trained on is never held out. By
     * default, the folder that bx_model_load read the weights of `config`'s model from.
     */
    const char *parent;
    bx_train_result *result; /**< unless NULL, is filled when the run has finished */
    bx_augmentation augmentation;
    bool equal_weights;      /**< each sample counts the same in the loss; by default each class does */
    bool keep_last;          /**< keep the last epoch's weights, and not the best */
    bool keep_preprocessing; /**< leave the preprocessing of `config` as it is */
    bool allow_changed_data; /**< resume although samples have been added, removed, edited or relabelled */
} bx_train_opts;

/**
 * Trains a model on its own device, and leaves it in BX_MODE_EVAL as a new module is: a step of your own
 * needs bx_module_set_mode first. Layers whose parameters are all frozen keep their statistics too.
 * `validation` may be NULL or empty. Copies of training samples are left out of it, unless it is `training`
 * itself. The model ends with the weights of the epoch that had the best score there.
 *
 * docs/training.md lists the folder's files. A loss or weight that is not finite stops the run with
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
