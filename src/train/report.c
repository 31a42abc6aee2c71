/* report.html: one page with no scripts and no outside files. */
#include "core/host.h"
#include "data/markup.h"
#include "train/run.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>

extern const char bxi_report_style[];

enum {
    CHART_WIDTH = 340,
    CHART_HEIGHT = 240,
    PLOT_LEFT = 54,
    PLOT_RIGHT = CHART_WIDTH - 14,
    PLOT_TOP = 14,
    PLOT_BOTTOM = CHART_HEIGHT - 40,
    MOST_TICKS = 10,
    MOST_DOTS = 60
};

#define PUT(...) bxi_text_printf(html, __VA_ARGS__)

static void put_value(const bx_metric *metric, double value, bxi_text *html) {
    if (isnan(value))
        PUT("&ndash;");
    else if (metric->kind == BX_METRIC_SHARE)
        PUT("%.1f%%", 100 * value);
    else
        PUT(metric->kind == BX_METRIC_COUNT || fabs(value) >= 1000 ? "%.0f" : "%.4g", value);
}

static void put_title(const char *title, bxi_text *html) {
    PUT("<section><h2>%c%s</h2>", toupper(*title), title + 1);
}

static const char *scored_set(const bxi_run *run) {
    return run->validation ? "validation" : "training";
}

/* ---- Summary ---- */

static void put_summary(const bxi_run *run, bxi_text *html) {
    const bx_score *score = &run->scorer.score;
    double seconds = 0;
    for (size_t i = 0; i < run->epochs_done; i++) seconds += run->history[i].seconds;
    PUT("<h1>");
    bxi_append_name(html, bx_module_kind(run->model), BXI_MARKUP_HTML);
    PUT("</h1>\n<p>%" PRId64 " %s, %" PRId64 " samples for training and %" PRId64 " for validation. "
        "AdamW on %s, batch %g, peak learning rate %g, seed %" PRIu64 ".</p>\n",
        run->task.classes, run->task.row->class_noun, bx_dataset_count(run->training),
        bx_dataset_count(run->validation), bx_device_name(bx_device_of(run->totals)), run->recipe.batch,
        run->recipe.lr, run->recipe.seed);
    PUT("<p>These figures are of epoch %zu, on the %s samples.", run->scored_epoch, scored_set(run));
    if (run->best.epoch)
        PUT(" The model keeps the weights of the best epoch, which is epoch %zu.", run->best.epoch);
    PUT("</p>\n<div class=\"figures\">");
    for (const bx_metric *metric = score->metrics.items; metric < score->metrics.items + score->metrics.count;
         metric++) {
        PUT("<div><b>");
        put_value(metric, metric->value, html);
        PUT("</b>%s</div>", metric->title);
    }
    if (!isnan(score->loss)) PUT("<div><b>%.4g</b>loss</div>", score->loss);
    PUT("<div><b>%zu of %g</b>epochs</div>", run->epochs_done, run->recipe.epochs);
    bool is_long = seconds >= 2 * 3600, is_short = seconds < 2 * 60;
    PUT("<div><b>%.3g %s</b>of training</div></div>\n",
        seconds / (is_long    ? 3600
                   : is_short ? 1
                              : 60),
        is_long    ? "h"
        : is_short ? "s"
                   : "min");
}

/* ---- Curves ---- */

typedef struct chart {
    const bxi_run *run;
    const bx_metric *metric;
    size_t columns[2]; /* the offsets in a bxi_epoch of training's and validation's values */
    double low, high;
} chart;

#define NO_COLUMN SIZE_MAX

static bool is_in_percent(const chart *self) {
    return self->metric->kind == BX_METRIC_SHARE;
}

/* Variance explained can be far below zero at first, which would flatten the rest of its curve. */
static double value_at(const chart *self, size_t epoch, bool validation) {
    double value = NAN;
    size_t column = self->columns[validation];
    if (column != NO_COLUMN) memcpy(&value, (const char *)&self->run->history[epoch] + column, sizeof value);
    return !is_in_percent(self) ? value : value < 0 ? 0 : 100 * value;
}

static bool has_curve(const chart *self, bool validation) {
    for (size_t i = 0; i < self->run->epochs_done; i++)
        if (!isnan(value_at(self, i, validation))) return true;
    return false;
}

static double x_of(const chart *self, size_t epoch) {
    double last = self->run->recipe.epochs - 1;
    return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (last > 0 ? (double)epoch / last : 0.5);
}

static double y_of(const chart *self, double value) {
    return PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * (value - self->low) / (self->high - self->low);
}

/* 1, 2 or 5 times a power of ten, which cuts the range into at most six parts. */
static double tick_step(double range) {
    double power = pow(10, floor(log10(range / 6))), needed = range / 6 / power;
    return power * (needed <= 1 ? 1 : needed <= 2 ? 2 : needed <= 5 ? 5 : 10);
}

static void put_axes(chart *self, bxi_text *html) {
    double low = is_in_percent(self) ? 99 : 0, high = FLT_MIN;
    for (size_t i = 0; i < 2 * self->run->epochs_done; i++) {
        low = fmin(low, value_at(self, i / 2, i % 2));
        high = fmax(high, value_at(self, i / 2, i % 2));
    }
    if (is_in_percent(self)) high = fmax(high, low + 1);
    double step = tick_step(high - low);
    self->low = floor(low / step) * step;
    self->high = ceil(high / step) * step;
    /* A history from a damaged checkpoint can make the range infinite. */
    for (int i = 0; i < MOST_TICKS && i <= round((self->high - self->low) / step); i++) {
        double value = self->low + i * step, y = y_of(self, value);
        PUT("<line x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/><text x=\"%d\" y=\"%.1f\" "
            "text-anchor=\"end\">%g%s</text>",
            PLOT_LEFT, PLOT_RIGHT, y, y, PLOT_LEFT - 8, y + 4, value, is_in_percent(self) ? "%" : "");
    }
    size_t epochs = (size_t)self->run->recipe.epochs,
           every = (size_t)fmax(tick_step((double)epochs * 0.6), 1);
    for (size_t epoch = every; epoch <= epochs; epoch += every)
        PUT("<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%zu</text>", x_of(self, epoch - 1),
            PLOT_BOTTOM + 18, epoch);
    PUT("<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">epoch</text>\n", (PLOT_LEFT + PLOT_RIGHT) / 2,
        CHART_HEIGHT - 4);
}

static void put_curve(const chart *self, bool validation, bxi_text *html) {
    size_t count = self->run->epochs_done;
    PUT("<g class=\"%s\"><polyline points=\"", validation ? "validation" : "training");
    for (size_t i = 0; i < count; i++)
        if (!isnan(value_at(self, i, validation)))
            PUT("%.1f,%.1f ", x_of(self, i), y_of(self, value_at(self, i, validation)));
    PUT("\"/>");
    for (size_t i = self->run->recipe.epochs > MOST_DOTS ? count - 1 : 0; i < count; i++)
        if (!isnan(value_at(self, i, validation)))
            PUT("<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"><title>epoch %zu: %.4g</title></circle>",
                x_of(self, i), y_of(self, value_at(self, i, validation)), i + 1,
                value_at(self, i, validation));
    PUT("</g>\n");
}

static void put_chart(chart self, bxi_text *html) {
    bool has_training = has_curve(&self, false), has_validation = has_curve(&self, true);
    if (!has_training && !has_validation) return;
    put_title(self.metric->title, html);
    PUT("<p>%s%s</p>\n", has_training ? "<span class=\"training\">&#9679;</span> training &ensp;" : "",
        has_validation ? "<span class=\"validation\">&#9679;</span> validation" : "");
    PUT("<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s by epoch\">", CHART_WIDTH, CHART_HEIGHT,
        self.metric->title);
    put_axes(&self, html);
    if (has_training) put_curve(&self, false, html);
    if (has_validation) put_curve(&self, true, html);
    PUT("</svg></section>\n");
}

static void put_charts(const bxi_run *run, bxi_text *html) {
    static const bx_metric loss = {.title = "loss", .kind = BX_METRIC_ERROR};
    const bxi_task_row *row = run->task.row;
    const chart charts[] = {
        {run, &loss, .columns = {offsetof(bxi_epoch, loss), offsetof(bxi_epoch, validation_loss)}},
        {run, &row->metrics[row->second],
         .columns = {offsetof(bxi_epoch, second), offsetof(bxi_epoch, validation_second)}},
        {run, &row->metrics[row->leading], .columns = {NO_COLUMN, offsetof(bxi_epoch, validation_leading)}},
    };
    PUT("<div class=\"charts\">");
    for (size_t i = 0; i < BXI_COUNT(charts); i++) put_chart(charts[i], html);
    PUT("</div>\n");
}

/* ---- Each class ---- */

static void put_classes(const bxi_run *run, bxi_text *html) {
    const bxi_task_row *row = run->task.row;
    const bxi_scores *scores = &run->scorer.scores;
    put_title(row->class_noun, html);
    PUT("<p>%s</p>\n<div class=\"scroll\"><table><thead><tr><th></th>", row->classes_note);
    for (const bx_metric *metric = row->class_metrics; metric->name; metric++)
        PUT("<th>%s</th>", metric->title);
    PUT("</tr></thead><tbody>\n");
    for (int64_t i = 0; i < run->scorer.task.classes; i++) {
        PUT("<tr>");
        bxi_put_class_heading(scores, i, html);
        for (size_t metric = 0; row->class_metrics[metric].name; metric++) {
            PUT("<td>");
            put_value(&row->class_metrics[metric], scores->class_values[i][metric], html);
            PUT("</td>");
        }
        PUT("</tr>\n");
    }
    PUT("</tbody></table></div></section>\n");
}

/* ---- The page ---- */

void bxi_report_begin_page(const char *title, bxi_text *html) {
    PUT("<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
        "<title>%s</title>\n<style>\n%s</style></head><body>\n",
        title, bxi_report_style);
}

void bxi_report_end_page(bxi_text *html) {
    PUT("</body></html>\n");
    if (html->failed) bxi_raise_out_of_memory();
}

void bxi_report_render(const bxi_run *run, bxi_text *html) {
    bxi_report_begin_page("Training report", html);
    put_summary(run, html);
    put_charts(run, html);
    put_classes(run, html);
    if (run->task.row->report) run->task.row->report(&run->scorer.task, &run->scorer.scores, html);
    PUT("<section><h2>Worst mistakes</h2><p>They show your data, so they are kept apart, in "
        "<a href=\"" BXI_MISTAKES_FILE "\">" BXI_MISTAKES_FILE "</a>.</p></section>\n");
    bxi_report_end_page(html);
}
