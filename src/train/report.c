/* report.html: one page with no scripts and no outside files. */
#include "core/host.h"
#include "data/markup.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

extern const char bxi_report_style[];

enum {
    CHART_WIDTH = 480,
    CHART_HEIGHT = 260,
    PLOT_LEFT = 46,
    PLOT_RIGHT = CHART_WIDTH - 14,
    PLOT_TOP = 14,
    PLOT_BOTTOM = CHART_HEIGHT - 40,
    MOST_TICKS = 10,
    MOST_DOTS = 60,
    MOST_CLASSES = 30,
    LONGEST_LEVEL_HEADING = 4
};

#define PUT(...) bxi_text_printf(html, __VA_ARGS__)

void bxi_report_put_class(const bxi_run *run, int64_t label, bxi_text *html) {
    const char *name = bx_dataset_class_name(run->training, label);
    if (name)
        bxi_append_name(html, name, BXI_MARKUP_HTML);
    else
        PUT("%" PRId64, label);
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
    PUT("</h1>\n<p>%" PRId64 " classes, %" PRId64 " samples for training and %" PRId64 " for validation. "
        "AdamW on %s, batch %g, peak learning rate %g, seed %" PRIu64 ".</p>\n",
        bx_dataset_class_count(run->training), bx_dataset_count(run->training),
        bx_dataset_count(run->validation), bx_device_name(bx_device_of(run->totals)), run->recipe.batch,
        run->recipe.lr, run->recipe.seed);
    PUT("<p>These figures are of epoch %zu.", run->scored_epoch);
    if (run->best.epoch)
        PUT(" The model keeps the weights of the best epoch, which is epoch %zu.", run->best.epoch);
    PUT("</p>\n<div class=\"figures\">");
    PUT("<div><b>%.1f%%</b>%s accuracy</div>", 100 * score->top1, scored_set(run));
    PUT("<div><b>%.1f%%</b>balanced accuracy</div>", 100 * score->balanced_accuracy);
    PUT("<div><b>%.4g</b>%s loss</div>", score->loss, scored_set(run));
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
    bool of_accuracy;
    double low, high;
} chart;

static double value_at(const chart *self, size_t epoch, bool validation) {
    const bxi_epoch *row = &self->run->history[epoch];
    if (self->of_accuracy) return 100 * (validation ? row->validation_top1 : row->top1);
    return validation ? row->validation_loss : row->loss;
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
    double low = self->of_accuracy ? 99 : 0, high = 1e-6;
    for (size_t i = 0; i < 2 * self->run->epochs_done; i++) {
        low = fmin(low, value_at(self, i / 2, i % 2));
        high = fmax(high, value_at(self, i / 2, i % 2));
    }
    if (self->of_accuracy) high = fmax(high, low + 1);
    double step = tick_step(high - low);
    self->low = floor(low / step) * step;
    self->high = ceil(high / step) * step;
    /* A history from a damaged checkpoint can make the range infinite. */
    for (int i = 0; i < MOST_TICKS && i <= round((self->high - self->low) / step); i++) {
        double value = self->low + i * step, y = y_of(self, value);
        PUT("<line x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/><text x=\"%d\" y=\"%.1f\" "
            "text-anchor=\"end\">%g%s</text>",
            PLOT_LEFT, PLOT_RIGHT, y, y, PLOT_LEFT - 8, y + 4, value, self->of_accuracy ? "%" : "");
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
        PUT("%.1f,%.1f ", x_of(self, i), y_of(self, value_at(self, i, validation)));
    PUT("\"/>");
    for (size_t i = self->run->recipe.epochs > MOST_DOTS ? count - 1 : 0; i < count; i++)
        PUT("<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"><title>epoch %zu: %.4g</title></circle>",
            x_of(self, i), y_of(self, value_at(self, i, validation)), i + 1, value_at(self, i, validation));
    PUT("</g>\n");
}

static void put_chart(const bxi_run *run, const char *title, bool of_accuracy, bxi_text *html) {
    chart self = {run, of_accuracy};
    PUT("<section><h2>%s</h2><p><span class=\"training\">&#9679;</span> training%s</p>\n", title,
        run->validation ? " &ensp;<span class=\"validation\">&#9679;</span> validation" : "");
    PUT("<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s by epoch\">", CHART_WIDTH, CHART_HEIGHT,
        title);
    put_axes(&self, html);
    put_curve(&self, false, html);
    if (run->validation) put_curve(&self, true, html);
    PUT("</svg></section>\n");
}

/* ---- The confusion matrix ---- */

typedef struct class_tally {
    int64_t label, samples, mistakes; /* made on it, or in its name */
} class_tally;

static int most_confused_first(const void *a, const void *b) {
    const class_tally *first = a, *second = b;
    if (first->mistakes != second->mistakes) return first->mistakes > second->mistakes ? -1 : 1;
    return first->label < second->label ? -1 : 1;
}

static int position_among(const class_tally *shown, int count, int64_t label) {
    int at = 0;
    while (at < count && shown[at].label != label) at++;
    return at;
}

static void put_cell(int64_t count, int64_t samples, bool is_right, bxi_text *html) {
    /* The root keeps rare mistakes visible. */
    double shade = count ? sqrt((double)count / (double)samples) : 0;
    if (count)
        PUT("<td%s style=\"background:rgba(var(--%s),%.2f)\">%" PRId64 "</td>",
            shade > 0.7 ? " class=\"strong\"" : "", is_right ? "right" : "wrong", shade, count);
    else
        PUT("<td></td>");
}

static void put_heading(const bxi_run *run, int64_t label, bxi_text *html) {
    const char *name = bx_dataset_class_name(run->training, label);
    PUT("<th%s title=\"", strlen(name) > LONGEST_LEVEL_HEADING ? " class=\"long\"" : "");
    bxi_report_put_class(run, label, html);
    PUT("\"><span>");
    bxi_report_put_class(run, label, html);
    PUT("</span></th>");
}

static void put_confusion(const bxi_run *run, bxi_text *html) {
    const bxi_scorer *scorer = &run->scorer;
    int64_t classes = bx_dataset_class_count(run->training);
    class_tally *tallies = bxi_scope_alloc((size_t)classes, sizeof *tallies);
    if (!tallies) return;
    for (int64_t i = 0; i < classes; i++) tallies[i].label = i;
    for (int64_t i = 0; i < scorer->score.samples; i++) {
        bxi_verdict verdict = scorer->verdicts[i];
        if (verdict.label < 0 || verdict.label >= classes) continue;
        tallies[verdict.label].samples++;
        tallies[verdict.label].mistakes += verdict.predicted != verdict.label;
        if (verdict.predicted < classes)
            tallies[verdict.predicted].mistakes += verdict.predicted != verdict.label;
    }
    int shown = classes > MOST_CLASSES ? MOST_CLASSES : (int)classes;
    if (shown < classes) qsort(tallies, (size_t)classes, sizeof *tallies, most_confused_first);
    int64_t counts[MOST_CLASSES + 1][MOST_CLASSES + 1] = {{0}};
    for (int64_t i = 0; i < scorer->score.samples; i++)
        counts[position_among(tallies, shown, scorer->verdicts[i].label)]
              [position_among(tallies, shown, scorer->verdicts[i].predicted)]++;

    PUT("<section><h2>Confusion matrix</h2><p>A row is the true class of %s samples, and a column the "
        "model's answer.",
        scored_set(run));
    if (shown < classes) PUT(" These are the %d most confused of %" PRId64 " classes.", shown, classes);
    PUT("</p>\n<div class=\"scroll\"><table><thead><tr><th></th>");
    for (int i = 0; i < shown; i++) put_heading(run, tallies[i].label, html);
    PUT("%s<th>right</th></tr></thead><tbody>\n",
        shown < classes ? "<th class=\"long\"><span><i>others</i></span></th>" : "");
    for (int i = 0; i < shown; i++) {
        PUT("<tr>");
        put_heading(run, tallies[i].label, html);
        for (int j = 0; j < shown + (shown < classes); j++)
            put_cell(counts[i][j], tallies[i].samples, i == j, html);
        if (tallies[i].samples)
            PUT("<td class=\"recall\">%.0f%%</td>", 100 * (double)counts[i][i] / (double)tallies[i].samples);
        PUT("</tr>\n");
    }
    PUT("</tbody></table></div></section>\n");
}

/* ---- Each class ---- */

static void put_share(int64_t part, int64_t whole, bxi_text *html) {
    if (whole)
        PUT("<td>%.1f%%</td>", 100 * (double)part / (double)whole);
    else
        PUT("<td></td>");
}

static void put_classes(const bxi_run *run, bxi_text *html) {
    PUT("<section><h2>Classes</h2><p>Recall is the share of a class that the model finds. Precision is how "
        "often it "
        "is right when it names that class.</p>\n<div class=\"scroll\"><table><thead><tr><th></th><th>%s "
        "samples</th>"
        "<th>recall</th><th>precision</th></tr></thead><tbody>\n",
        scored_set(run));
    for (int64_t i = 0; i < bx_dataset_class_count(run->scorer.dataset); i++) {
        const bx_class_score *counts = &run->scorer.classes[i];
        PUT("<tr>");
        put_heading(run, i, html);
        PUT("<td>%" PRId64 "</td>", counts->samples);
        put_share(counts->right, counts->samples, html);
        put_share(counts->right, counts->predicted, html);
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
    PUT("<div class=\"charts\">");
    put_chart(run, "Loss", false, html);
    put_chart(run, "Accuracy", true, html);
    PUT("</div>\n");
    put_classes(run, html);
    put_confusion(run, html);
    PUT("<section><h2>Worst mistakes</h2><p>They show your data, so they are kept apart, in "
        "<a href=\"" BXI_MISTAKES_FILE "\">" BXI_MISTAKES_FILE "</a>.</p></section>\n");
    bxi_report_end_page(html);
}
