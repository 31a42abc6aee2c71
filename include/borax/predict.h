/*
 * From an image to an answer: a class, a measurement, a mask, boxes or an embedding.
 *
 *     bx_predictor *predictor = bx_predictor_load("my-run", BX_OPTS(predictor, .task = BX_TASK_SEGMENT));
 *     bx_tensor *mask = bx_predict(predictor, bx_read_image("street.jpg", NULL), NULL);
 *     bx_predictor_free(predictor);
 */
#ifndef BORAX_PREDICT_H
#define BORAX_PREDICT_H

#include <borax/hub.h>
#include <borax/models.h>
#include <borax/module.h>

BX_BEGIN_DECLS

/* ---- Tasks ---- */

/** What a model is for. Each comment gives the result for one image, which is on the CPU. */
typedef enum bx_task {
    BX_TASK_DEFAULT = 0,     /**< whichever the model or the data is for */
    BX_TASK_CLASSIFY = 1,    /**< f64 [classes]: probabilities */
    BX_TASK_MULTI_LABEL = 2, /**< f64 [labels]: each label's own probability */
    BX_TASK_REGRESS = 3,     /**< f64 [values], in the units of the table that it learnt from */
    BX_TASK_SEGMENT = 4,     /**< [height, width] of the image: class indices, u8 or above 256 classes i32 */
    /** f32 [boxes, 6], the surest first: x0, y0, x1, y1 in the image's pixels, the score and the class. */
    BX_TASK_DETECT = 5,
    BX_TASK_EMBED = 6, /**< f32 [features] */
} bx_task;

/** The name of its command, such as "segment". Both kinds of classifier have "classify". NULL if unknown. */
BX_API const char *bx_task_name(bx_task task);

/** The task that a description names or implies. BX_TASK_DEFAULT for NULL, and for one that Borax lacks. */
BX_API bx_task bx_config_task(const bx_config *config);
BX_API bx_status bx_config_set_task(bx_config *config, bx_task task);

/* ---- Predictors: a model with its task, labels and preprocessing ---- */

/** Many threads may predict with one at once. Functions that make one give NULL on failure. */
typedef struct bx_predictor bx_predictor;

typedef struct bx_predictor_opts {
    size_t size;
    /**
     * A model for another task is BX_ERROR_ARGUMENT, in a message that names its own. BX_TASK_CLASSIFY takes
     * both kinds of classifier, and BX_TASK_EMBED takes the classifier off a zoo model.
     */
    bx_task task;
    bx_device device;
    bx_dtype dtype;
    const char *weights, *prefix; /**< as in bx_model_opts */
    const bx_hub_opts *hub;
    bool compile; /**< slows the first batch of each size, and speeds the rest */
} bx_predictor_opts;

/** Opens whatever bx_model_open does, and finds its description as bx_find_config does. */
BX_API bx_predictor *bx_predictor_load(const char *source, const bx_predictor_opts *opts);

/**
 * For a model that is already open, which it shares. `config` is copied, and may be NULL for the model's own.
 * Of the options, only `task` and `compile` apply.
 */
BX_API bx_predictor *bx_predictor_new(bx_module *model, const bx_config *config,
                                      const bx_predictor_opts *opts);

/** NULL is ignored. */
BX_API void bx_predictor_free(bx_predictor *predictor);

/** Borrowed. The config has the labels and the preprocessing, which may be changed between predictions. */
BX_API bx_module *bx_predictor_model(const bx_predictor *predictor);  /* @borrowed */
BX_API bx_config *bx_predictor_config(const bx_predictor *predictor); /* @borrowed */
BX_API bx_task bx_predictor_task(const bx_predictor *predictor);

/** Whether nothing that came with the model said how its images are prepared. */
BX_API bool bx_predictor_assumes_preprocessing(const bx_predictor *predictor);

typedef struct bx_predict_opts {
    size_t size;
    bx_optional threshold; /**< the least score of a box that is kept; the model's own by default */
} bx_predict_opts;

/**
 * The task's result for an image in memory, as bx_preprocess takes it. bx_task gives its form. If the model's
 * outputs are not finite, it is an error.
 */
BX_API bx_tensor *bx_predict(bx_predictor *predictor, bx_tensor *image, const bx_predict_opts *opts);

/** The first half of that: an image as the model's input, f32 [channels, height, width] on the CPU. */
BX_API bx_tensor *bx_predictor_prepare(const bx_predictor *predictor, bx_tensor *image);

/** Whether the input's size follows each image's shape. Otherwise it is that of the config's preprocessing.
 */
BX_API bool bx_predictor_fits_input(const bx_predictor *predictor);

/**
 * The second half, for the first `count` of a batch of inputs [N, channels, height, width] on any device.
 * `sizes` has the [height, width] of each one's image. An image whose outputs are not finite has NULL for its
 * result, which does not fail the call.
 */
BX_API bx_status bx_predict_batch(bx_predictor *predictor, bx_tensor *inputs, const bx_shape *sizes,
                                  size_t count, bx_tensor **results, const bx_predict_opts *opts);

/** The image with a result on it, as u8 [height, width, 3]: a tinted mask, or labelled boxes. */
BX_API bx_tensor *bx_predictor_draw(const bx_predictor *predictor, bx_tensor *image, bx_tensor *result);

/* ---- The part of a prediction that can be traced, which is what gets exported and quantised ---- */

/** A bx_function whose context is a predictor. It takes one batch of inputs, on the model's device. */
BX_API void bx_predictor_function(bx_list inputs, bx_tensor **outputs, void *predictor);

/** Its outputs, such as "logits". Names are in static memory, and NULL past the last. */
BX_API size_t bx_predictor_output_count(const bx_predictor *predictor);
BX_API const char *bx_predictor_output_name(const bx_predictor *predictor, size_t index);

/** The description that suits an ONNX file of that function, for the caller to free. NULL on failure. */
BX_API bx_config *bx_predictor_function_config(const bx_predictor *predictor);

/* ---- Any model, and its description ---- */

/**
 * bx_model_load, which also takes an .onnx file or the folder of a run that tuned one. For those, the options
 * that apply are `device`, `dtype`, `weights` and `prefix`.
 */
BX_API bx_module *bx_model_open(const char *source, const bx_model_opts *opts);

/** Whether `source` is one of those two. If so, and unless `path` is NULL, it gets the ONNX file's path. */
BX_API bool bx_find_onnx_file(const char *source, char *path, size_t capacity);

typedef struct bx_find_config_opts {
    size_t size;
    const char *path; /**< the file that an ONNX model came from, so that the files beside it are read */
} bx_find_config_opts;

/**
 * The preprocessing and the labels of a zoo model or an ONNX one, for the caller to free. NULL on failure.
 *
 * For an ONNX model they come from the first of these that gives them: its metadata, a
 * preprocessor_config.json beside it, and a config.json beside it. The size and the channels that its graph
 * declares come before all three. If none gives the preprocessing it is ImageNet's, and `*is_assumed`, unless
 * that is NULL, becomes true. So it does for a zoo model whose source gave none, which then has its family's.
 */
BX_API bx_config *bx_find_config(bx_module *model, bool *is_assumed, const bx_find_config_opts *opts);

/* ---- Classifiers ---- */

/**
 * Runs a classifier on a batch, and gives logits [N, outputs]. It compiles and differentiates.
 *
 * For an ONNX model, images [N, channels, height, width] are put in the layout, the dtype and the batch size
 * that its graph declares. If the graph ends in a softmax or a sigmoid, that is undone.
 */
BX_API bx_tensor *bx_class_logits(bx_module *model, bx_tensor *inputs);

/**
 * The logarithms of the probabilities that those logits stand for. Each output is a sigmoid of its own if it
 * is the only one, if the model's graph ends in a sigmoid, or if the config's text "problem_type" is
 * "multi_label_classification". Otherwise they share a softmax. `config` may be NULL for the model's own.
 */
BX_API bx_tensor *bx_class_log_probabilities(const bx_module *model, const bx_config *config,
                                             bx_tensor *logits);

/* ---- Pictures. Images are as bx_preprocess takes them, and results u8 [height, width, 3] on the CPU. ----
 */

typedef struct bx_draw_opts {
    size_t size;
    const bx_config *config; /**< for the classes' names; without it they go by number */
    bool no_legend;          /**< otherwise a mask's classes are named in a corner, if there is room */
} bx_draw_opts;

/** Tints each pixel with its class's colour, and outlines the regions. `mask` is integers [height,
 * width]. Negative ones are left untinted, as is class 0 of two, which is the background. */
BX_API bx_tensor *bx_draw_mask(bx_tensor *image, bx_tensor *mask, const bx_draw_opts *opts);

/** Draws boxes [K, 6] in the form of BX_TASK_DETECT, each with its label and, unless it is NaN, its score. */
BX_API bx_tensor *bx_draw_boxes(bx_tensor *image, bx_tensor *boxes, const bx_draw_opts *opts);

/** The colours of the first `count` classes, as u8 [count, 3]. */
BX_API bx_tensor *bx_class_colors(int64_t count);

BX_END_DECLS

#endif
