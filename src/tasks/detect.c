/* Detection: a box and a class for each object. It is scored in each image's own pixels. */
#include "tasks/detect.h"

#include "core/host.h"
#include "formats/json.h"
#include "hub/config.h"
#include "tasks/task.h"

#include <borax/onnx.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    AP,
    AP50,
    AP75,
    AP_SMALL,
    AP_MEDIUM,
    AP_LARGE,
    AR
};

enum {
    CLASS_BOXES,
    CLASS_AP,
    CLASS_AP50,
    CLASS_PRECISION,
    CLASS_RECALL
};

/* A curve needs the unsure boxes too, but not every cell's. */
#define SCORING_THRESHOLD 0.001
enum {
    MOST_SCORED_PAIRS = 3000,
    PAIRS_PER_OBJECT = 30, /* each object has several cells, so a crowded set needs more */
    BOX_COLUMNS = sizeof(bxi_found_box) / sizeof(float),
    VERDICT_COLUMNS = sizeof(bxi_verdict) / sizeof(double)
};

/* ---- Prediction ---- */

static void check_outputs(const bxi_task *task, bx_tensor *const *outputs) {
    if (bxi_failed()) return;
    bx_shape boxes = bx_shape_of(outputs[BXI_DETECTOR_BOXES]),
             scores = bx_shape_of(outputs[BXI_DETECTOR_SCORES]);
    if (boxes.rank != 3 || scores.rank != 3 || boxes.dims[2] != 4 || boxes.dims[0] != scores.dims[0] ||
        boxes.dims[1] != scores.dims[1] || scores.dims[2] < 1)
        bxi_raise(
            BX_ERROR_SHAPE,
            "the model gives %s and %s, where a detector gives boxes [N, K, 4] and scores [N, K, classes]",
            BXI_SHAPE_TEXT(boxes), BXI_SHAPE_TEXT(scores));
    else if (task->classes && scores.dims[2] != task->classes)
        bxi_raise(BX_ERROR_SHAPE, "the model has scores for %" PRId64 " classes, but there are %" PRId64,
                  scores.dims[2], task->classes);
}

static void forward(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs) {
    bx_forward_many(task->model, BX_LIST(bxi_task_inputs(task, inputs)), outputs, BXI_DETECTOR_OUTPUTS);
    check_outputs(task, outputs);
}

/* As transformers' processor does, with its rounding. An exported graph has one size only. */
static void fit_input(const bxi_task *task, int64_t height, int64_t width, bx_preprocess_opts *preprocess) {
    double most = json_number_value(json_object_get(task->config->document, BXI_LONGEST_SIDE_KEY));
    if (!(most >= 1) || bx_is_onnx(task->model) || preprocess->height != preprocess->width) return;
    double shorter = fmin((double)height, (double)width), longer = fmax((double)height, (double)width);
    double exact = (double)preprocess->height;
    if (longer / shorter * exact > most) exact = most * shorter / longer;
    double fitted_shorter = fmax(nearbyint(exact), 1);
    double fitted_longer = fitted_shorter == shorter ? longer : floor(exact * longer / shorter);
    preprocess->height = (int64_t)(width < height ? fitted_longer : fitted_shorter);
    preprocess->width = (int64_t)(width < height ? fitted_shorter : fitted_longer);
}

/* If the outputs have a batch axis, the other images' follow the first's. */
static bxi_candidates read_candidates(bx_list outputs) {
    bx_tensor *scores = outputs.items[BXI_DETECTOR_SCORES];
    return (bxi_candidates){.boxes = bxi_read_elements(bx_cast(outputs.items[BXI_DETECTOR_BOXES], BX_F32)),
                            .scores = bxi_read_elements(bx_cast(scores, BX_F32)),
                            .count = (size_t)bx_dim(scores, -2),
                            .classes = (size_t)bx_dim(scores, -1)};
}

static bx_tensor *result(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                         const bx_predict_opts *opts) {
    bxi_selection how = {.config = task->config,
                         .geometry = geometry,
                         .threshold = opts && opts->threshold.is_set ? opts->threshold.value
                                                                     : bxi_usual_threshold(task->config)};
    if (!(how.threshold >= 0 && how.threshold <= 1))
        bxi_raise(BX_ERROR_ARGUMENT, "the threshold must be from 0 to 1, not %g", how.threshold);
    bxi_candidates candidates = read_candidates(outputs);
    if (bxi_failed()) return NULL;
    bxi_found_boxes found = bxi_select_boxes(candidates, &how);
    return bxi_failed() ? NULL : bx_from_host(found.items, BX_SHAPE((int64_t)found.count, BOX_COLUMNS), NULL);
}

/* ---- Training ---- */

static bx_status prepare(bxi_task *task, const bxi_preparation *preparation) {
    (void)preparation;
    if (bxi_is_fcos(task->model)) return BX_OK;
    return bxi_fail(
        BX_ERROR_UNSUPPORTED,
        "%s can detect and be scored, but only FCOS can be trained: name a backbone, such as resnet18",
        bx_module_kind(task->model));
}

/* [N]. It also fills the detector's outputs, unless they are NULL. */
static bx_tensor *run_for_losses(const bxi_task *task, bx_list batch, bx_tensor **outputs) {
    bx_tensor *images = bxi_task_inputs(task, batch.items[0]);
    bxi_fcos_cells cells = bxi_fcos_run(task->model, images);
    if (bxi_failed()) return NULL;
    check_outputs(task,
                  (bx_tensor *[]){[BXI_DETECTOR_BOXES] = cells.boxes, [BXI_DETECTOR_SCORES] = cells.logits});
    if (outputs) bxi_fcos_outputs(&cells, images, outputs);
    return bxi_fcos_losses(&cells, batch.items[1], batch.items[2]);
}

static bxi_loss loss(const bxi_task *task, bx_list batch) {
    bx_tensor *losses = run_for_losses(task, batch, NULL);
    return bxi_failed() ? (bxi_loss){0}
                        : (bxi_loss){.descended = bx_mean(losses, NULL), .shown = bxi_total(losses)};
}

/* ---- Scoring. An image's records start with one that has no label, whose score is its loss. ---- */

enum {
    ASSESSED_LOSSES = BXI_DETECTOR_OUTPUTS,
    ASSESSED_COUNT
};

static void assess(const bxi_task *task, bx_list batch, bx_tensor **outputs) {
    if (bxi_is_fcos(task->model)) {
        outputs[ASSESSED_LOSSES] = run_for_losses(task, batch, outputs);
        return;
    }
    forward(task, batch.items[0], outputs);
    outputs[ASSESSED_LOSSES] = bx_zeros(BX_SHAPE(bx_dim(batch.items[0], 0)), BX_LIKE(batch.items[0]));
}

static bx_tensor *judge_image(const bxi_task *task, const bxi_scored_batch *batch, int64_t row,
                              bxi_candidates candidates, double own_loss) {
    int64_t index = batch->first + row, object_count = 0;
    bx_image_geometry geometry = {sizeof geometry};
    if (bx_dataset_geometry(batch->dataset, index, batch->preprocess, &geometry)) return NULL;
    candidates.boxes += (size_t)row * candidates.count * 4;
    candidates.scores += (size_t)row * candidates.count * candidates.classes;
    size_t most_pairs = PAIRS_PER_OBJECT * (size_t)bx_dim(batch->fields.items[1], 1);
    bxi_found_boxes found = bxi_select_boxes(
        candidates,
        &(bxi_selection){.config = task->config,
                         .geometry = &geometry,
                         .threshold = SCORING_THRESHOLD,
                         .most_considered = most_pairs > MOST_SCORED_PAIRS ? most_pairs : MOST_SCORED_PAIRS,
                         .most_per_class = BXI_MOST_SCORED_PER_CLASS});
    const bx_box *objects = bx_dataset_boxes(batch->dataset, index, &object_count);
    bxi_verdict *verdicts = bxi_scope_alloc(1 + found.count, sizeof *verdicts);
    if (bxi_failed() || bxi_judge_boxes(found, objects, (size_t)object_count, index, verdicts + 1))
        return NULL;
    verdicts[0] = (bxi_verdict){.sample = (double)index, .label = BX_UNLABELED, .score = own_loss};
    return bx_from_host(verdicts, BX_SHAPE(1 + (int64_t)found.count, VERDICT_COLUMNS),
                        BX_OPTS(tensor, BX_F64));
}

static bx_tensor *record(const bxi_task *task, const bxi_scored_batch *batch) {
    bxi_candidates candidates = read_candidates(batch->assessed);
    const double *losses =
        bxi_read_elements(bx_cast(bx_to_device(batch->assessed.items[ASSESSED_LOSSES], BX_CPU), BX_F64));
    bx_tensor **images = bxi_scope_tensors((size_t)batch->count);
    for (int64_t row = 0; row < batch->count && !bxi_failed(); row++) {
        bx_scope scope = bx_scope_begin();
        images[row] = bx_scope_return(scope, judge_image(task, batch, row, candidates, losses[row]));
    }
    return bxi_failed() ? NULL : bx_concat((bx_list){(size_t)batch->count, images}, 0);
}

/* Boxes that `detect` would give, by whether they overlap an object by half. */
typedef struct tally {
    int64_t right, wrong;
} tally;

static void count_if_shown(const bxi_task *task, const bxi_verdict *verdict, tally *counts) {
    if (verdict->score < bxi_usual_threshold(task->config) ||
        bxi_is_ignored(verdict, BXI_ANY_SIZE, BXI_OVERLAP_50))
        return;
    bool is_right = bxi_is_right(verdict, BXI_ANY_SIZE, BXI_OVERLAP_50);
    counts->right += is_right;
    counts->wrong += !is_right;
}

typedef struct class_objects {
    int64_t by_size[BXI_SIZE_COUNT];
} class_objects;

/* Adds an image's objects to their classes', and gives their count. */
static int64_t count_objects(const bx_dataset *dataset, int64_t index, class_objects *classes) {
    int64_t count = 0, total = 0;
    const bx_box *boxes = bx_dataset_boxes(dataset, index, &count);
    for (int64_t i = 0; i < count; i++) {
        for (bxi_object_size size = 0; size < BXI_SIZE_COUNT; size++)
            classes[boxes[i].label].by_size[size] += bxi_box_counts(&boxes[i], size);
        total += bxi_box_counts(&boxes[i], BXI_ANY_SIZE);
    }
    return total;
}

/* An image is as bad as it has missed objects and false boxes. The case's `record` is the count of the first.
 */
static void summarize_images(const bxi_task *task, bxi_scores *scores, class_objects *classes) {
    const bxi_verdict *at = (const bxi_verdict *)scores->records,
                      *end = at + scores->record_length / VERDICT_COLUMNS;
    double total_loss = 0;
    while (at < end) {
        int64_t index = (int64_t)at->sample;
        tally shown = {0};
        total_loss += at->score;
        while (++at < end && at->label != BX_UNLABELED) count_if_shown(task, at, &shown);
        int64_t missed = count_objects(scores->dataset, index, classes) - shown.right;
        if (missed + shown.wrong)
            bxi_note_worst(scores, (bxi_worst_case){.index = index,
                                                    .badness = (double)(missed + shown.wrong),
                                                    .record = (size_t)missed});
    }
    scores->has_no_loss = !bxi_is_fcos(task->model);
    scores->loss = scores->has_no_loss ? NAN : total_loss / (double)bx_dataset_count(scores->dataset);
}

/* A mean of the values that are not NaN. */
typedef struct mean {
    double total, count;
} mean;

static void add_to(mean *self, double value) {
    self->total += isnan(value) ? 0 : value;
    self->count += !isnan(value);
}

static void summarize_class(const bxi_task *task, const bxi_verdict *const *verdicts, size_t count,
                            const class_objects *objects, double *values, mean *overall) {
    static const size_t metric_of_size[] = {
        [BXI_ANY_SIZE] = AP, [BXI_SMALL] = AP_SMALL, [BXI_MEDIUM] = AP_MEDIUM, [BXI_LARGE] = AP_LARGE};
    mean own = {0};
    for (bxi_object_size size = 0; size < BXI_SIZE_COUNT; size++)
        for (int overlap = 0; overlap < BXI_OVERLAP_COUNT; overlap++) {
            bxi_curve curve = bxi_precision_curve(verdicts, count, objects->by_size[size], size, overlap);
            add_to(&overall[metric_of_size[size]], curve.average_precision);
            if (size != BXI_ANY_SIZE) continue;
            add_to(&own, curve.average_precision);
            add_to(&overall[AR], curve.recall);
            if (overlap == BXI_OVERLAP_50) values[CLASS_AP50] = curve.average_precision;
            if (overlap == BXI_OVERLAP_75) add_to(&overall[AP75], curve.average_precision);
        }
    add_to(&overall[AP50], values[CLASS_AP50]);
    tally shown = {0};
    for (size_t i = 0; i < count; i++) count_if_shown(task, verdicts[i], &shown);
    values[CLASS_BOXES] = (double)objects->by_size[BXI_ANY_SIZE];
    values[CLASS_AP] = bxi_share(own.total, own.count);
    values[CLASS_PRECISION] = bxi_share((double)shown.right, (double)(shown.right + shown.wrong));
    values[CLASS_RECALL] = bxi_share((double)shown.right, values[CLASS_BOXES]);
}

static bx_status summarize(const bxi_task *task, bxi_scores *scores) {
    size_t record_count = scores->record_length / VERDICT_COLUMNS, count = 0;
    class_objects *classes = bxi_scope_alloc((size_t)task->classes, sizeof *classes);
    const bxi_verdict **sorted = bxi_scope_alloc(record_count, sizeof(const bxi_verdict *));
    if (!classes || !sorted) return BX_ERROR_MEMORY;
    summarize_images(task, scores, classes);
    const bxi_verdict *records = (const bxi_verdict *)scores->records;
    for (size_t i = 0; i < record_count; i++)
        if (records[i].label != BX_UNLABELED) sorted[count++] = &records[i];
    bxi_sort_verdicts(sorted, count);
    mean overall[AR + 1] = {0};
    for (size_t label = 0, first = 0, end = 0; label < (size_t)task->classes; label++, first = end) {
        while (end < count && sorted[end]->label == (double)label) end++;
        summarize_class(task, sorted + first, end - first, &classes[label], scores->class_values[label],
                        overall);
    }
    for (size_t i = 0; i < BXI_COUNT(overall); i++)
        scores->values[i] = bxi_share(overall[i].total, overall[i].count);
    return BX_OK;
}

/* ---- The report ---- */

static void caption(const bxi_task *task, const bxi_scores *scores, const bxi_worst_case *worst,
                    bxi_text *html) {
    (void)task, (void)scores;
    bxi_text_printf(html, "<b>%zu</b> missed, <b>%zu</b> false", worst->record,
                    (size_t)worst->badness - worst->record);
}

static bx_tensor *truth(const bxi_task *task, bx_list fields) {
    (void)task;
    bx_tensor *boxes = fields.items[1], *labels = fields.items[2];
    const int64_t *classes = bxi_read_elements(labels);
    int64_t count = 0;
    while (classes && count < bx_numel(labels) && classes[count] != BX_UNLABELED) count++;
    bx_tensor *no_scores = bx_full(BX_SHAPE(bx_numel(labels), 1), NAN, BX_LIKE(boxes));
    return bx_slice(bx_concat(BX_LIST(boxes, no_scores, bx_unsqueeze(bx_cast(labels, BX_F32), 1)), 1), 0, 0,
                    count, 1);
}

const bxi_task_row bxi_detect_row = {
    .task = BX_TASK_DETECT,
    .targets = BX_TARGETS_BOXES,
    .name = "detect",
    .model_noun = "a detector",
    .class_noun = "classes",
    .family_prefix = "fcos_",
    .most_pixels = (int64_t)640 * 640,
    .outputs = {[BXI_DETECTOR_BOXES] = "boxes", [BXI_DETECTOR_SCORES] = "scores"},
    .forward = forward,
    .result = result,
    .fit_input = fit_input,
    .draw = bx_draw_boxes,
    .recipe = {.epochs = 20, .batch = 8, .least_steps = 400, .lr = 1e-3, .head_factor = 2, .shrink = 0.3},
    .prepare = prepare,
    .loss = loss,
    .metrics =
        {
            [AP] = {"ap", "AP"},
            [AP50] = {"ap50", "AP50"},
            [AP75] = {"ap75", "AP75"},
            [AP_SMALL] = {"ap_small", "AP small"},
            [AP_MEDIUM] = {"ap_medium", "AP medium"},
            [AP_LARGE] = {"ap_large", "AP large"},
            [AR] = {"ar", "average recall"},
        },
    .class_metrics =
        {
            [CLASS_BOXES] = {"boxes", "boxes", BX_METRIC_COUNT},
            [CLASS_AP] = {"ap", "AP"},
            [CLASS_AP50] = {"ap50", "AP50"},
            [CLASS_PRECISION] = {"precision", "precision"},
            [CLASS_RECALL] = {"recall", "recall"},
        },
    .leading = AP,
    .second = AP50,
    .assessed_count = ASSESSED_COUNT,
    .assess = assess,
    .record = record,
    .summarize = summarize,
    .classes_note =
        "AP50 is the average precision where a box must overlap its object by half. AP is the mean for "
        "overlaps from 50% to 95%. Precision and recall are for an overlap of half, at the default "
        "threshold.",
    .worst_note =
        "The images with the most missed objects and false boxes, at the default threshold. A false box may "
        "be an object that nobody labelled.",
    .caption = caption,
    .truth = truth,
};
