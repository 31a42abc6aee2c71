/*
 * Regression of one value or several. The network learns standardised values, so that any units suit the same
 * rates. The config holds the scale that takes them back, and every output and figure is in the table's
 * units.
 */
#include "core/host.h"
#include "hub/config.h"
#include "onnx/scale.h"
#include "predict/ports.h"
#include "tasks/task.h"

#include <borax/elementwise.h>
#include <borax/loss.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

enum {
    MAE,
    RMSE,
    R2
};

enum {
    CLASS_MAE,
    CLASS_RMSE,
    CLASS_R2,
    CLASS_BIAS,
    CLASS_WORST
};

/* The loss is squared within one deviation and linear beyond, so that a mistyped value does little harm. */
#define HUBER_DELTA 1.0
/* A trained head keeps its scale for data whose mean and deviation are within this many deviations. */
#define NEAR_ENOUGH 3.0

#define PUT(...) bxi_text_printf(html, __VA_ARGS__)

/* ---- Prediction ---- */

/* A zoo model and a saved graph apply the scale themselves, so that bx_forward gives the table's units too.
 */
static void forward(const bxi_task *task, bx_tensor *inputs, bx_tensor **outputs) {
    bx_tensor *values =
        bxi_check_class_axis(task, bxi_run_for_rows(task->model, bxi_task_inputs(task, inputs)));
    bool has_units = bx_model_config(task->model) || bxi_onnx_applies_scale(task->model);
    outputs[0] = has_units ? values : bxi_config_apply_scale(task->config, values);
}

static bx_tensor *result(const bxi_task *task, bx_list outputs, const bx_image_geometry *geometry,
                         const bx_predict_opts *opts) {
    (void)task, (void)geometry, (void)opts;
    return bx_cast(outputs.items[0], BX_F64);
}

/* ---- The scale ---- */

typedef struct spread {
    double mean, deviation;
} spread;

static spread spread_of(const bx_dataset *dataset, int64_t value) {
    double samples = (double)bx_dataset_count(dataset), mean = 0, squares = 0;
    for (int64_t i = 0; i < bx_dataset_count(dataset); i++) mean += bx_dataset_values(dataset, i)[value];
    mean /= samples;
    for (int64_t i = 0; i < bx_dataset_count(dataset); i++)
        squares += pow(bx_dataset_values(dataset, i)[value] - mean, 2);
    return (spread){mean, sqrt(squares / samples)};
}

static bx_status check(const bx_dataset *training) {
    for (int64_t value = 0; value < bx_dataset_class_count(training); value++) {
        double first = bx_dataset_values(training, 0)[value];
        bool varies = false;
        for (int64_t i = 1; !varies && i < bx_dataset_count(training); i++)
            varies = (float)bx_dataset_values(training, i)[value] != (float)first;
        if (!varies)
            return bxi_fail(
                BX_ERROR_ARGUMENT,
                "\"%s\" is %g for every training image, so there is nothing to learn: choose the other "
                "columns with `columns`",
                bx_dataset_class_name(training, value), first);
    }
    return BX_OK;
}

static bx_tensor *choose_scale(const bxi_task *task, const bx_dataset *training) {
    bx_tensor *former = bxi_config_scale(task->config);
    double *means =
        former ? bxi_read_elements(former) : bxi_scope_alloc(2 * (size_t)task->classes, sizeof *means);
    if (!means) return NULL;
    double *deviations = means + task->classes;
    for (int64_t i = 0; i < task->classes; i++) {
        spread own = spread_of(training, i);
        if (fabs(own.mean - means[i]) < NEAR_ENOUGH * own.deviation &&
            own.deviation < NEAR_ENOUGH * deviations[i] && deviations[i] < NEAR_ENOUGH * own.deviation)
            continue;
        means[i] = own.mean;
        deviations[i] = own.deviation;
    }
    return bx_from_host(means, BX_SHAPE(2, task->classes), BX_OPTS(tensor, BX_F64));
}

static bx_status prepare(bxi_task *task, const bxi_preparation *preparation) {
    if (!preparation->config)
        return bxi_fail(BX_ERROR_ARGUMENT, "regression needs a `config`, to hold the values' scale");
    if (!task->state) task->state = bx_keep(choose_scale(task, preparation->training));
    BXI_TRY(bx_scope_status());
    if (bx_rank(task->state) != 2 || bx_dim(task->state, 0) != 2 || bx_dim(task->state, 1) != task->classes)
        return bxi_fail(BX_ERROR_FORMAT, "the checkpoint's scale is not for %" PRId64 " values",
                        task->classes);
    bx_config *own = bx_model_config(task->model);
    if (own && bx_config_class_count(own) == task->classes) BXI_TRY(bxi_config_set_scale(own, task->state));
    return bxi_config_set_scale(preparation->config, task->state);
}

/* ---- The loss ---- */

/* For each value, in deviations of the training set. A model that has no scale is judged in the table's
 * units. */
static bx_tensor *losses_of(const bxi_task *task, bx_tensor *errors) {
    bx_tensor *scale = bxi_config_scale(task->config);
    if (scale)
        errors = bx_div(
            errors, bx_to_device(bx_cast(bx_select(scale, 0, 1), bx_dtype_of(errors)), bx_device_of(errors)));
    return bx_huber_loss(errors, bx_zeros(bx_shape_of(errors), BX_LIKE(errors)), HUBER_DELTA,
                         BX_OPTS(loss, .reduction = BX_LOSS_NONE));
}

static bxi_loss loss(const bxi_task *task, bx_list batch) {
    bx_tensor *values;
    forward(task, batch.items[0], &values);
    if (bxi_failed()) return (bxi_loss){0};
    bx_tensor *errors = bx_sub(values, batch.items[1]), *losses = losses_of(task, errors);
    return (bxi_loss){.descended = bx_mean(losses, NULL),
                      .shown = bx_mul_scalar(bxi_total(losses), 1 / (double)task->classes),
                      .tracked = bx_mul_scalar(bxi_total(bx_abs(errors)), 1 / (double)task->classes)};
}

/* ---- Scoring. A sample's record is its loss, and then its predicted values. ---- */

static void assess(const bxi_task *task, bx_list batch, bx_tensor **outputs) {
    bx_tensor *values;
    forward(task, batch.items[0], &values);
    values = bx_cast(values, BX_F64);
    if (bxi_failed()) return;
    bx_tensor *losses = losses_of(task, bx_sub(values, batch.items[1]));
    outputs[0] = bx_concat(BX_LIST(bx_mean(losses, BX_OVER_KEEP(1)), values), 1);
}

static const double *record_of(const bxi_task *task, const bxi_scores *scores, int64_t sample) {
    return scores->records + sample * (1 + task->classes);
}

static double predicted(const bxi_task *task, const bxi_scores *scores, int64_t sample, int64_t value) {
    return record_of(task, scores, sample)[1 + value];
}

static void score_value(const bxi_task *task, bxi_scores *scores, int64_t value) {
    double samples = (double)bx_dataset_count(scores->dataset), sum = 0, absolute = 0, squares = 0, worst = 0;
    for (int64_t i = 0; i < bx_dataset_count(scores->dataset); i++) {
        double error = predicted(task, scores, i, value) - bx_dataset_values(scores->dataset, i)[value];
        sum += error;
        absolute += fabs(error);
        squares += error * error;
        worst = fmax(worst, fabs(error));
    }
    double *values = scores->class_values[value];
    values[CLASS_MAE] = absolute / samples;
    values[CLASS_RMSE] = sqrt(squares / samples);
    values[CLASS_R2] = 1 - bxi_share(squares / samples, pow(spread_of(scores->dataset, value).deviation, 2));
    values[CLASS_BIAS] = sum / samples;
    values[CLASS_WORST] = worst;
}

static bx_status summarize(const bxi_task *task, bxi_scores *scores) {
    int64_t samples = bx_dataset_count(scores->dataset);
    scores->loss = 0;
    for (int64_t i = 0; i < samples; i++) {
        scores->loss += *record_of(task, scores, i) / (double)samples;
        bxi_note_worst(scores, (bxi_worst_case){.index = i, .badness = *record_of(task, scores, i)});
    }
    for (int64_t value = 0; value < task->classes; value++) score_value(task, scores, value);
    scores->values[MAE] = bxi_mean_over_classes(task, scores, CLASS_MAE);
    scores->values[RMSE] = bxi_mean_over_classes(task, scores, CLASS_RMSE);
    scores->values[R2] = bxi_mean_over_classes(task, scores, CLASS_R2);
    return BX_OK;
}

/* ---- The report ---- */

enum {
    MOST_SHOWN_VALUES = 6,
    MOST_POINTS = 1000,
    PLOT_SIDE = 260,
    PLOT_MARGIN = 84,
    PLOT_TOP = 10,
    CHART_SIDE = PLOT_MARGIN + PLOT_SIDE + 40
};

static void put_scatter(const bxi_task *task, const bxi_scores *scores, int64_t value, bxi_text *html) {
    int64_t samples = bx_dataset_count(scores->dataset), every = (samples + MOST_POINTS - 1) / MOST_POINTS;
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < samples; i += every) {
        double truth = bx_dataset_values(scores->dataset, i)[value],
               answer = predicted(task, scores, i, value);
        low = fmin(low, fmin(truth, answer));
        high = fmax(high, fmax(truth, answer));
    }
    double scale = high > low ? PLOT_SIDE / (high - low) : 0;
    const int left = PLOT_MARGIN, right = left + PLOT_SIDE, bottom = PLOT_TOP + PLOT_SIDE;
    PUT("<section><h2>");
    bxi_put_class(scores, value, html);
    PUT("</h2><p>Each image's predicted value, against its true one.</p>\n"
        "<svg class=\"scatter\" viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"predicted against true "
        "values\">",
        CHART_SIDE, bottom + 24);
    PUT("<path d=\"M%d %dV%dH%dM%d %dL%d %d\"/>", left, PLOT_TOP, bottom, right, left, bottom, right,
        PLOT_TOP);
    PUT("<g text-anchor=\"end\"><text x=\"%d\" y=\"%d\">%.6g</text><text x=\"%d\" y=\"%d\">predicted</text>"
        "<text x=\"%d\" y=\"%d\">%.6g</text></g>",
        left - 6, PLOT_TOP + 4, high, left - 6, PLOT_TOP + PLOT_SIDE / 2, left - 6, bottom, low);
    PUT("<g text-anchor=\"middle\"><text x=\"%d\" y=\"%d\">%.6g</text><text x=\"%d\" y=\"%d\">true</text>"
        "<text x=\"%d\" y=\"%d\">%.6g</text></g>\n<g class=\"validation\">",
        left, bottom + 18, low, left + PLOT_SIDE / 2, bottom + 18, right, bottom + 18, high);
    for (int64_t i = 0; i < samples; i += every)
        PUT("<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.5\"/>",
            left + scale * (bx_dataset_values(scores->dataset, i)[value] - low),
            bottom - scale * (predicted(task, scores, i, value) - low));
    PUT("</g></svg></section>\n");
}

static void report(const bxi_task *task, const bxi_scores *scores, bxi_text *html) {
    PUT("<div class=\"charts\">");
    for (int64_t value = 0; value < task->classes && value < MOST_SHOWN_VALUES; value++)
        put_scatter(task, scores, value, html);
    PUT("</div>\n");
}

static void caption(const bxi_task *task, const bxi_scores *scores, const bxi_worst_case *worst,
                    bxi_text *html) {
    for (int64_t value = 0; value < task->classes && value < MOST_SHOWN_VALUES; value++) {
        PUT("%s", value ? "<br>" : "");
        bxi_put_class(scores, value, html);
        PUT(" <b>%.6g</b> taken for <b>%.6g</b>", bx_dataset_values(scores->dataset, worst->index)[value],
            predicted(task, scores, worst->index, value));
    }
}

const bxi_task_row bxi_regress_row = {
    .task = BX_TASK_REGRESS,
    .targets = BX_TARGETS_VALUES,
    .name = "regress",
    .model_noun = "a regression model",
    .class_noun = "values",
    /* It then starts at the mean. Some families' classifiers start many deviations away. */
    .head_starts_at_zero = true,
    .outputs = {"values"},
    .forward = forward,
    .result = result,
    /* Dropout, and a batch's own statistics, would add noise to each value. */
    .recipe = {.epochs = 20,
               .least_steps = 200,
               .lr = 3e-4,
               .head_factor = 1,
               .keeps_statistics = true,
               .keeps_geometry = true},
    .check = check,
    .prepare = prepare,
    .loss = loss,
    .metrics =
        {
            [MAE] = {"mae", "MAE", BX_METRIC_ERROR},
            [RMSE] = {"rmse", "RMSE", BX_METRIC_ERROR},
            [R2] = {"r2", "variance explained"},
        },
    .class_metrics =
        {
            [CLASS_MAE] = {"mae", "MAE", BX_METRIC_ERROR},
            [CLASS_RMSE] = {"rmse", "RMSE", BX_METRIC_ERROR},
            [CLASS_R2] = {"r2", "variance explained"},
            [CLASS_BIAS] = {"bias", "bias", BX_METRIC_ERROR},
            [CLASS_WORST] = {"max_error", "worst error", BX_METRIC_ERROR},
        },
    /* It has no units, so values of any size have the same say. */
    .leading = R2,
    .second = MAE,
    .tracks_second = true,
    .assessed_count = 1,
    .assess = assess,
    .summarize = summarize,
    .classes_note =
        "Errors are in the table's units. MAE is the mean absolute error, RMSE the root of the mean squared "
        "error, and the bias the mean of the prediction less the truth.",
    .worst_note = "The images with the largest errors. Mistyped values often turn up here.",
    .report = report,
    .caption = caption,
};
