/*
 * A task is a row of a table. Training, scoring, prediction, export and quantisation know a task only through
 * its row. Each function of a row runs inside a scope, and may leave its failure there.
 */
#ifndef BORAX_TASKS_TASK_H
#define BORAX_TASKS_TASK_H

#include "base/text.h"

#include <borax/predict.h>
#include <borax/train.h>

#define BXI_MAX_TASK_OUTPUTS 4
#define BXI_MAX_ASSESSED 8
#define BXI_MOST_WORST_CASES 24

/* A model at its task. It owns its two tensors, and borrows the rest. */
typedef struct bxi_task {
    const struct bxi_task_row *row;
    bx_module *model;
    const bx_config *config; /* NULL for a module of the user's own that takes no images */
    int64_t classes; /* or labels, or values: the data's if there is any, and otherwise the config's */

    /* For training. */
    double smoothing;
    bool weighs_classes;     /* so that a rare one counts too */
    bx_tensor *loss_weights; /* what `prepare` has kept for `loss`, or NULL */
    bx_tensor *state; /* likewise, but checkpoints hold it, so a resumed run's `prepare` finds it set */
} bxi_task;

/* ---- Training ---- */

/* A task's own defaults. A member that is zero leaves the trainer's. */
typedef struct bxi_task_recipe {
    int64_t epochs, batch;
    int64_t cpu_epochs;    /* in place of `epochs` on a CPU */
    int64_t least_steps;   /* a small set gets more epochs, to reach so many */
    double lr;             /* for a pretrained model with batch norm; one without gets at most 1e-4 */
    double head_factor;    /* how many times as fast the new layers learn */
    double shrink;         /* of the safe augmentation */
    bool keeps_statistics; /* a pretrained model learns in BX_MODE_EVAL, with no dropout either */
    bool keeps_geometry;   /* the targets may measure sizes and places, so the safe augmentation is none */
} bxi_task_recipe;

typedef struct bxi_preparation {
    const bx_dataset *training;
    bx_config *config; /* the task's own, to change; may be NULL */
} bxi_preparation;

typedef struct bxi_loss {
    bx_tensor *descended; /* a scalar: a mean over the batch's samples */
    /* f64 scalars, summed over the samples: the loss that is shown, and if the row tracks it, its second
     * metric. */
    bx_tensor *shown, *tracked;
} bxi_loss;

/* ---- Scoring ---- */

/* This rank's part of a batch, which is not empty: the set's samples from `first` on, in order. */
typedef struct bxi_scored_batch {
    const bx_dataset *dataset;
    const bx_preprocess_opts *preprocess; /* NULL unless the samples are images */
    int64_t first, count;
    bx_list fields, assessed; /* from the loader, and from `assess` */
} bxi_scored_batch;

typedef struct bxi_worst_case {
    int64_t index; /* in the set */
    double badness;
    size_t record; /* for the row's own use */
} bxi_worst_case;

/* One pass over a set. */
typedef struct bxi_scores {
    const bx_dataset *dataset;
    const bx_dataset *named_by; /* has all the model's classes, of which `dataset` may have only the first */
    const double *records;      /* what `record` gave for every batch of every rank, in the samples' order */
    size_t record_length;       /* in doubles */

    /* `summarize` fills the rest. Values are in the order of the row's metrics, and start as NaN. */
    double loss; /* the mean over samples */
    bool has_no_loss;
    double values[BX_MAX_METRICS];
    double (*class_values)[BX_MAX_METRICS];
    bxi_worst_case worst[BXI_MOST_WORST_CASES]; /* the worst first */
    size_t worst_count;
} bxi_scores;

/* ---- The row ---- */

typedef struct bxi_task_row {
    bx_task task;
    bx_targets targets;
    const char *name;       /* of its command, and in config.json */
    const char *model_noun; /* "a detector" */
    const char *class_noun; /* what its outputs stand for: "classes" */

    /*
     * The head. A task with a prefix, such as "unet_", puts that family of the zoo on a backbone, and takes
     * images at their own size up to `most_pixels`. Any other gives the model a new classifier.
     */
    const char *family_prefix;
    int64_t most_pixels;
    bool head_starts_at_zero;

    /* Prediction. `forward` is traced, and gives the named outputs for a batch. ONNX models come here too. */
    const char *outputs[BXI_MAX_TASK_OUTPUTS + 1];
    void (*forward)(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs);
    /* From one image's part of each output, with no batch axis. They are finite, and on the CPU. */
    bx_tensor *(*result)(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                         const bx_predict_opts *opts);
    bool decodes_on_device; /* `result` gets them where the model left them */
    /* Optional: changes the preprocessing for one image, for a model whose input follows the image's shape.
     */
    void (*fit_input)(const bxi_task *task, int64_t height, int64_t width, bx_preprocess_opts *preprocess);
    /* Optional. */
    bx_tensor *(*draw)(bx_tensor *image, bx_tensor *result, const bx_draw_opts *opts);

    /* Training; a task that has none leaves all that follows out. */
    bxi_task_recipe recipe;
    /* Optional: what a training set must hold, beyond targets of the task's kind. */
    bx_status (*check)(const bx_dataset *training);
    /* Optional: surveys the training set, before the first step. */
    bx_status (*prepare)(bxi_task *task, const bxi_preparation *preparation);
    /* Traced, under a tape. `batch` is the loader's fields. */
    bxi_loss (*loss)(const bxi_task *task, bx_list batch);

    /* Scoring. Each list ends with a metric that has no name. Values are not used here. */
    bx_metric metrics[BX_MAX_METRICS + 1], class_metrics[BX_MAX_METRICS + 1];
    size_t leading, second; /* the metric that chooses the best epoch, and another that is charted */
    bool tracks_second;     /* training's steps measure it too */
    /* Traced, in BX_MODE_EVAL. Each output has a row for each sample. With `draw`, `forward`'s come first. */
    size_t assessed_count;
    void (*assess)(const bxi_task *task, bx_list batch, bx_tensor **outputs);
    /* Optional: not traced. Gives f64 of any shape and size. Without it, the first of `assessed` serves. */
    bx_tensor *(*record)(const bxi_task *task, const bxi_scored_batch *batch);
    bx_status (*summarize)(const bxi_task *task, bxi_scores *scores);

    /* The report. Its figures, curves and table of classes come from the metrics. */
    const char *classes_note, *worst_note; /* HTML that introduces that table, and the worst cases */
    /* Optional: further sections, which show no sample. */
    void (*report)(const bxi_task *task, const bxi_scores *scores, bxi_text *html);
    void (*caption)(const bxi_task *task, const bxi_scores *scores, const bxi_worst_case *worst,
                    bxi_text *html);
    /* With `draw`: a sample's targets in the form of a result. `fields` are bx_dataset_get's. */
    bx_tensor *(*truth)(const bxi_task *task, bx_list fields);
} bxi_task_row;

/* Each is also listed in table.c. */
extern const bxi_task_row bxi_classify_row;
extern const bxi_task_row bxi_multi_label_row;
extern const bxi_task_row bxi_regress_row;
extern const bxi_task_row bxi_segment_row;
extern const bxi_task_row bxi_detect_row;
extern const bxi_task_row bxi_embed_row;

/* ---- table.c ---- */

/* NULL, with an error, for a task that has no row. */
const bxi_task_row *bxi_task_row_of(bx_task task);

/* The row for a set's targets. NULL on failure. */
const bxi_task_row *bxi_task_row_for(const bx_dataset *dataset);

/* The row whose family's prefix starts a model's name, or NULL. */
const bxi_task_row *bxi_task_row_by_prefix(const char *name);

/* Refuses to put a model to another task than its own. The two kinds of classifier serve for each other. */
bx_status bxi_check_same_task(const char *model_name, const bxi_task_row *own, const bxi_task_row *wanted);

/* A row's list, with `values`, or with NaN for each if that is NULL. */
bx_metrics bxi_metrics_with(const bx_metric *list, const double *values);

/* ---- task.c: what rows share ---- */

/* The dtype and device of a model's parameters, which its inputs need. */
bx_tensor_opts bxi_model_placement(bx_module *model);

/* Float inputs in that dtype. */
bx_tensor *bxi_task_inputs(const bxi_task *task, bx_tensor *inputs);

/* The config's preprocessing for one image, after `fit_input`. */
bx_status bxi_task_preprocess(const bxi_task *task, int64_t height, int64_t width,
                              bx_preprocess_opts *preprocess);

size_t bxi_task_output_count(const bxi_task_row *row);

/* The results for the first `count` images of a batch's outputs, as bx_predict_batch gives them. */
bx_status bxi_task_results(const bxi_task *task, bx_tensor **outputs, const bx_shape *sizes, size_t count,
                           bx_tensor **results, const bx_predict_opts *opts);

/* Refuses outputs [N, C, ...] whose C is not the task's count of classes. */
bx_tensor *bxi_check_class_axis(const bxi_task *task, bx_tensor *outputs);

/* Sets `loss_weights` to a number for each class, on the model's device and at least in f32. */
bx_status bxi_keep_loss_weights(bxi_task *task, const double *weights);

/* The sum of all elements, as an f64 scalar. */
bx_tensor *bxi_total(bx_tensor *x);

/* NaN if the whole is zero. */
double bxi_share(double part, double whole);

/* The mean of one of the classes' metrics, over the classes that have it. */
double bxi_mean_over_classes(const bxi_task *task, const bxi_scores *scores, size_t metric);

/* Keeps a case if it is among the worst so far. */
void bxi_note_worst(bxi_scores *scores, bxi_worst_case worst);

/* Appends a class's name as HTML. */
void bxi_put_class(const bxi_scores *scores, int64_t label, bxi_text *html);

/* The same as a table's heading. It is in confusion.c. */
void bxi_put_class_heading(const bxi_scores *scores, int64_t label, bxi_text *html);

/* ---- classify.c: `forward` and `result` for both kinds of classifier ---- */

void bxi_forward_logits(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs);
bx_tensor *bxi_probabilities(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                             const bx_predict_opts *opts);

/* ---- embed.c ---- */

/* Makes a zoo model that ends in a classifier give its embedding, and says so in `config`. Others stay. */
bx_status bxi_take_classifier_off(bx_module *model, bx_config *config);

#endif
