/* Segmentation: a class for each pixel. It is scored at each mask's own size, on what bx_predict gives. */
#include "core/host.h"
#include "predict/ports.h"
#include "tasks/confusion.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/resize.h>
#include <borax/shape.h>

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MIOU,
    PIXEL_ACCURACY,
    DICE
};

enum {
    CLASS_IOU = BXI_CONFUSION_METRICS
};

enum {
    /* A large image's classes are enlarged a few at a time, so that it takes about this many floats. */
    MOST_ENLARGED = 1 << 25,
    /* In pixels. It keeps a region of a few pixels from swinging the Dice loss. */
    DICE_SMOOTHING = 16
};

/* A region smaller than this share of its image gains little more weight. */
#define LEAST_WEIGHED_SHARE 0.004

/* ---- Prediction ---- */

static void forward(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs) {
    outputs[0] = bxi_run_for_maps(task->model, bxi_task_inputs(task, inputs));
}

/* An imported model may give one map, for the second of two classes. A map of the boundary stands for the
 * first. */
static bx_tensor *with_background(const bxi_task *task, bx_tensor *maps) {
    if (bxi_failed() || bx_dim(maps, -3) != 1) return maps;
    bool is_probability =
        bx_onnx_output_scores(task->model, bxi_find_scores_port(task->model)) != BX_ONNX_RAW;
    return bx_concat(BX_LIST(bx_full(bx_shape_of(maps), is_probability ? 0.5 : 0, BX_LIKE(maps)), maps), -3);
}

/* From maps [classes, h, w], on their device. */
static bx_tensor *likeliest_classes(bx_tensor *maps, const bx_image_geometry *geometry) {
    int64_t classes = bx_dim(maps, 0),
            step = (int64_t)fmax(1, MOST_ENLARGED / (double)(geometry->height * geometry->width));
    bx_dtype dtype = classes > UINT8_MAX + 1 ? BX_I32 : BX_U8;
    if (bx_dtype_of(maps) != BX_F64) maps = bx_cast(maps, BX_F32);
    bx_tensor *best = NULL, *indices = NULL;
    for (int64_t first = 0; first < classes && !bxi_failed(); first += step) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *part = bx_maps_to_image(bx_slice(maps, 0, first, first + step, 1), geometry);
        bx_tensor *own = bx_cast(bx_add(bx_argmax(part, BX_OVER(0)), bx_integer(first)), dtype);
        bx_tensor *highest = step < classes ? bx_max(part, BX_OVER(0)) : NULL;
        if (first) {
            own = bx_where(bx_greater(highest, best), own, indices);
            highest = bx_maximum(highest, best);
        }
        bx_free(best);
        bx_free(indices);
        best = highest ? bx_hoist(highest) : NULL;
        indices = bx_scope_return(scope, own);
    }
    return indices;
}

static bx_tensor *result(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                         const bx_predict_opts *opts) {
    (void)opts;
    return bx_to_device(likeliest_classes(with_background(task, outputs.items[0]), geometry), BX_CPU);
}

/* ---- The loss ---- */

static bx_status check(const bx_dataset *training) {
    if (bx_dataset_class_count(training) >= 2) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "a segmenter needs two classes or more, but every labelled pixel of the masks is 0");
}

static bx_tensor *maps_for(const bxi_task *task, bx_tensor *inputs) {
    bx_tensor *maps;
    forward(task, inputs, &maps);
    return bxi_check_class_axis(task, with_background(task, maps));
}

/* Each is [N, pixels, classes], in at least f32. An unlabelled pixel has no class in `truth`. */
typedef struct pixels {
    bx_tensor *logits, *log_probabilities, *truth;
    bx_tensor *classes, *is_labelled; /* [N, pixels, 1] */
    bx_tensor *labelled_count;        /* [N], and at least 1 */
} pixels;

static pixels pixels_of(const bxi_task *task, bx_tensor *maps, bx_tensor *masks) {
    bx_shape size = BX_SHAPE(bx_dim(masks, 1), bx_dim(masks, 2));
    if (bx_dim(maps, 2) != size.dims[0] || bx_dim(maps, 3) != size.dims[1])
        maps = bx_resize(maps, BX_OPTS(resize, .to = size, .mode = BX_INTERPOLATION_LINEAR));
    bx_dtype dtype = bx_dtype_of(maps) == BX_F64 ? BX_F64 : BX_F32;
    pixels self = {.logits = bx_cast(bx_flatten(bx_move_axis(maps, 1, 3), 1, 2), dtype),
                   .classes = bx_unsqueeze(bx_flatten(masks, 1, 2), 2)};
    self.log_probabilities = bx_log_softmax(self.logits, 2);
    self.truth =
        bx_cast(bx_equal(self.classes, bx_arange(0, (double)task->classes, 1, BX_LIKE(masks))), dtype);
    self.is_labelled = bx_cast(bx_not_equal(self.classes, bx_integer(BX_UNLABELED)), dtype);
    self.labelled_count = bx_maximum(bx_sum(self.is_labelled, BX_OVER(1, 2)), bx_scalar(1));
    return self;
}

/* [N]: the mean over each image's labelled pixels. */
static bx_tensor *cross_entropies(const pixels *self, bx_tensor *targets) {
    return bx_div(bx_neg(bx_sum(bx_mul(targets, self->log_probabilities), BX_OVER(1, 2))),
                  self->labelled_count);
}

/*
 * [N, 1, classes]: the inverse root of each class's area in its image, scaled so that the pixels' mean is 1.
 * Without it, a short run ends before it has begun to find the small classes.
 */
static bx_tensor *class_weights(const pixels *self) {
    bx_tensor *count = bx_reshape(self->labelled_count, BX_SHAPE(-1, 1, 1));
    bx_tensor *shares = bx_div(bx_sum(self->truth, BX_OVER_KEEP(1)), count);
    bx_tensor *weights = bx_rsqrt(bx_add_scalar(shares, LEAST_WEIGHED_SHARE));
    return bx_div(weights,
                  bx_maximum(bx_sum(bx_mul(weights, shares), BX_OVER_KEEP(2)), bx_scalar(FLT_EPSILON)));
}

/*
 * [N]: the mean over the classes that each image has. A small region counts as much here as a large one,
 * where cross-entropy alone would overlook it. Pooling the batch would make it depend on how ranks divide
 * that.
 */
static bx_tensor *dice_losses(const pixels *self) {
    bx_tensor *probabilities = bx_mul(bx_exp(self->log_probabilities), self->is_labelled);
    bx_tensor *overlap = bx_sum(bx_mul(probabilities, self->truth), BX_OVER(1));
    bx_tensor *area = bx_sum(self->truth, BX_OVER(1));
    bx_tensor *both = bx_add(bx_sum(probabilities, BX_OVER(1)), area);
    bx_tensor *losses = bx_div(bx_sub(both, bx_mul_scalar(overlap, 2)), bx_add_scalar(both, DICE_SMOOTHING));
    bx_tensor *is_present = bx_minimum(area, bx_scalar(1));
    return bx_div(bx_sum(bx_mul(losses, is_present), BX_OVER(1)),
                  bx_maximum(bx_sum(is_present, BX_OVER(1)), bx_scalar(1)));
}

static bxi_loss loss(const bxi_task *task, bx_list batch) {
    bx_tensor *maps = maps_for(task, batch.items[0]);
    if (bxi_failed()) return (bxi_loss){0};
    pixels self = pixels_of(task, maps, batch.items[1]);
    bx_tensor *shown = cross_entropies(&self, self.truth);
    bx_tensor *targets = task->weighs_classes ? bx_mul(self.truth, class_weights(&self)) : self.truth;
    if (task->smoothing != 0)
        targets = bx_add(bx_mul_scalar(targets, 1 - task->smoothing),
                         bx_mul_scalar(self.is_labelled, task->smoothing / (double)task->classes));
    bx_tensor *descended = cross_entropies(&self, targets);
    if (task->weighs_classes) descended = bx_add(descended, dice_losses(&self));
    bx_tensor *is_right = bx_equal(bx_argmax(self.logits, BX_OVER_KEEP(2)), self.classes);
    bx_tensor *right = bx_sum(bx_cast(is_right, bx_dtype_of(shown)), BX_OVER(1, 2));
    return (bxi_loss){.descended = bx_mean(descended, NULL),
                      .shown = bxi_total(shown),
                      .tracked = bxi_total(bx_div(right, self.labelled_count))};
}

/* ---- Scoring ---- */

enum {
    ASSESSED_MAPS,
    ASSESSED_LOSSES,
    ASSESSED_PAIRS, /* of each of the input's pixels, as pair_up gives them */
    ASSESSED_COUNT
};

/* i32: the true class times the count of classes, plus the predicted one. It is negative where unlabelled. */
static bx_tensor *pair_up(const bxi_task *task, bx_tensor *truth, bx_tensor *predicted) {
    return bx_add(bx_mul(truth, bx_integer(task->classes)), bx_cast(predicted, BX_I32));
}

static void assess(const bxi_task *task, bx_list batch, bx_tensor **outputs) {
    bx_tensor *maps = outputs[ASSESSED_MAPS] = maps_for(task, batch.items[0]);
    if (bxi_failed()) return;
    pixels self = pixels_of(task, maps, batch.items[1]);
    outputs[ASSESSED_LOSSES] = bx_cast(cross_entropies(&self, self.truth), BX_F64);
    outputs[ASSESSED_PAIRS] = pair_up(task, self.classes, bx_argmax(self.logits, BX_OVER_KEEP(2)));
}

/* The pairs of a true and a predicted class that an image has, as rows of bxi_confusion. There is at least
 * one. */
static bx_tensor *list_pairs(const int64_t *matrix, int64_t classes, bxi_confusion first) {
    int64_t count = 1;
    for (int64_t i = 0; i < classes * classes; i++) count += matrix[i] > 0;
    bxi_confusion *records = bxi_scope_alloc((size_t)count, sizeof *records), *next = records;
    if (!records) return NULL;
    *next++ = first;
    for (int64_t label = 0; label < classes; label++)
        for (int64_t predicted = 0; predicted < classes; predicted++, matrix++)
            if (*matrix)
                *next++ = (bxi_confusion){.label = (double)label,
                                          .predicted = (double)predicted,
                                          .count = (double)*matrix,
                                          .sample = first.sample};
    return bx_from_host(records, BX_SHAPE(count, sizeof *records / sizeof(double)), BX_OPTS(tensor, BX_F64));
}

static bool is_the_input(const bx_image_geometry *image) {
    return image->height == image->input_height && image->width == image->input_width &&
           image->scale_x == 1 && image->scale_y == 1 && image->offset_x == 0 && image->offset_y == 0;
}

static bx_tensor *pairs_at_full_size(const bxi_task *task, const bxi_scored_batch *batch, int64_t row) {
    bx_image_geometry geometry = {sizeof geometry};
    if (bx_dataset_geometry(batch->dataset, batch->first + row, batch->preprocess, &geometry)) return NULL;
    if (is_the_input(&geometry)) return bx_select(batch->assessed.items[ASSESSED_PAIRS], 0, row);
    bx_tensor *found = likeliest_classes(bx_select(batch->assessed.items[ASSESSED_MAPS], 0, row), &geometry);
    return pair_up(task, bx_dataset_mask(batch->dataset, batch->first + row), bx_to_device(found, BX_CPU));
}

static bx_tensor *compare_image(const bxi_task *task, const bxi_scored_batch *batch, int64_t row,
                                double own_loss) {
    bx_tensor *list = pairs_at_full_size(task, batch, row);
    const int32_t *pairs = bxi_failed() ? NULL : bxi_read_elements(list);
    int64_t cells = task->classes * task->classes, count = bx_numel(list);
    int64_t *matrix = pairs ? bxi_scope_alloc((size_t)cells, sizeof *matrix) : NULL;
    if (!matrix) return NULL;
    /* Neighbours mostly agree, so whole runs are counted at once. */
    for (int64_t start = 0, end = 0; start < count; start = end) {
        while (end < count && pairs[end] == pairs[start]) end++;
        if (pairs[start] >= 0 && pairs[start] < cells) matrix[pairs[start]] += end - start;
    }
    return list_pairs(matrix, task->classes,
                      (bxi_confusion){.loss = own_loss, .sample = (double)(batch->first + row)});
}

static bx_tensor *record(const bxi_task *task, const bxi_scored_batch *batch) {
    const double *losses = bxi_read_elements(batch->assessed.items[ASSESSED_LOSSES]);
    bx_tensor **images = losses ? bxi_scope_tensors((size_t)batch->count) : NULL;
    if (!images) return NULL;
    for (int64_t row = 0; row < batch->count && !bxi_failed(); row++) {
        bx_scope scope = bx_scope_begin();
        images[row] = bx_scope_return(scope, compare_image(task, batch, row, losses[row]));
    }
    return bxi_failed() ? NULL : bx_concat((bx_list){(size_t)batch->count, images}, 0);
}

typedef struct overlap {
    double intersection, both;
} overlap;

/* An image is as bad as the mean IoU of its classes is low. */
static bx_status find_worst(const bxi_task *task, bxi_scores *scores) {
    overlap *classes = bxi_scope_alloc((size_t)task->classes, sizeof *classes);
    if (!classes) return BX_ERROR_MEMORY;
    size_t count;
    const bxi_confusion *records = bxi_confusions(scores, &count);
    for (size_t i = 0; i < count; i++) {
        classes[(int64_t)records[i].label].both += records[i].count;
        classes[(int64_t)records[i].predicted].both += records[i].count;
        if (records[i].label == records[i].predicted)
            classes[(int64_t)records[i].label].intersection += records[i].count;
        if (i + 1 < count && records[i + 1].sample == records[i].sample) continue;
        double total = 0, present = 0;
        for (overlap *own = classes; own < classes + task->classes; *own++ = (overlap){0}) {
            total += own->both > 0 ? own->intersection / (own->both - own->intersection) : 0;
            present += own->both > 0;
        }
        if (total < present)
            bxi_note_worst(scores, (bxi_worst_case){.index = (int64_t)records[i].sample,
                                                    .badness = 1 - total / present});
    }
    return BX_OK;
}

static bx_status summarize(const bxi_task *task, bxi_scores *scores) {
    scores->values[PIXEL_ACCURACY] = bxi_tally_confusion(task, scores);
    for (int64_t i = 0; i < task->classes; i++) {
        double *values = scores->class_values[i], right = values[BXI_CLASS_RIGHT];
        values[CLASS_IOU] = bxi_share(right, values[BXI_CLASS_TRUE] + values[BXI_CLASS_PREDICTED] - right);
    }
    scores->values[MIOU] = bxi_mean_over_classes(task, scores, CLASS_IOU);
    scores->values[DICE] = bxi_mean_over_classes(task, scores, BXI_CLASS_F1);
    return find_worst(task, scores);
}

/* ---- The report ---- */

static void report(const bxi_task *task, const bxi_scores *scores, bxi_text *html) {
    (void)task;
    bxi_put_confusion(scores, true, html);
}

static void caption(const bxi_task *task, const bxi_scores *scores, const bxi_worst_case *worst,
                    bxi_text *html) {
    (void)task, (void)scores;
    bxi_text_printf(html, "mean IoU <b>%.1f%%</b>", 100 * (1 - worst->badness));
}

static bx_tensor *truth(const bxi_task *task, bx_list fields) {
    (void)task;
    return fields.items[1];
}

const bxi_task_row bxi_segment_row = {
    .task = BX_TASK_SEGMENT,
    .targets = BX_TARGETS_MASK,
    .name = "segment",
    .model_noun = "a segmenter",
    .class_noun = "classes",
    .family_prefix = "unet_",
    .most_pixels = (int64_t)512 * 512,
    .outputs = {"logits"},
    .forward = forward,
    .result = result,
    .decodes_on_device = true,
    .draw = bx_draw_mask,
    .recipe = {.epochs = 20, .cpu_epochs = 12, .least_steps = 400, .batch = 8, .lr = 1e-3, .head_factor = 10},
    .check = check,
    .loss = loss,
    .metrics =
        {
            [MIOU] = {"miou", "mean IoU"},
            [PIXEL_ACCURACY] = {"pixel_accuracy", "pixel accuracy"},
            [DICE] = {"dice", "mean Dice"},
        },
    .class_metrics = {BXI_CONFUSION_CLASS_METRICS("pixels"), [CLASS_IOU] = {"iou", "IoU"}},
    .leading = MIOU,
    .second = PIXEL_ACCURACY,
    .tracks_second = true,
    .assessed_count = ASSESSED_COUNT,
    .assess = assess,
    .record = record,
    .summarize = summarize,
    .classes_note = "IoU is the share of a class's true and predicted pixels that are both. " BXI_RECALL_NOTE
                    " It is also called Dice.",
    .worst_note = "The images with the lowest mean IoU over their classes. Unlabelled pixels are not tinted.",
    .report = report,
    .caption = caption,
    .truth = truth,
};
