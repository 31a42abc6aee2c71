#include "tasks/confusion.h"

#include "core/host.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_CLASSES = 30,
    LONGEST_LEVEL_HEADING = 4
};

#define PUT(...) bxi_text_printf(html, __VA_ARGS__)

/* ---- Counting ---- */

void bxi_rate_class(double *values) {
    double right = values[BXI_CLASS_RIGHT];
    values[BXI_CLASS_RECALL] = bxi_share(right, values[BXI_CLASS_TRUE]);
    values[BXI_CLASS_PRECISION] = bxi_share(right, values[BXI_CLASS_PREDICTED]);
    values[BXI_CLASS_F1] = bxi_share(2 * right, values[BXI_CLASS_TRUE] + values[BXI_CLASS_PREDICTED]);
}

static bool is_class(double label, int64_t classes) {
    return label >= 0 && label < (double)classes;
}

double bxi_tally_confusion(const bxi_task *task, bxi_scores *scores) {
    for (int64_t i = 0; i < task->classes; i++)
        for (int count = BXI_CLASS_TRUE; count <= BXI_CLASS_PREDICTED; count++)
            scores->class_values[i][count] = 0;
    size_t count;
    const bxi_confusion *records = bxi_confusions(scores, &count);
    double loss = 0, all = 0, right = 0;
    for (const bxi_confusion *record = records; record < records + count; record++) {
        loss += record->loss;
        all += record->count;
        if (!is_class(record->label, task->classes)) continue;
        double *own = scores->class_values[(int64_t)record->label];
        double hits = record->predicted == record->label ? record->count : 0;
        own[BXI_CLASS_TRUE] += record->count;
        own[BXI_CLASS_RIGHT] += hits;
        right += hits;
        if (is_class(record->predicted, task->classes))
            scores->class_values[(int64_t)record->predicted][BXI_CLASS_PREDICTED] += record->count;
    }
    for (int64_t i = 0; i < task->classes; i++) bxi_rate_class(scores->class_values[i]);
    scores->loss = loss / (double)bx_dataset_count(scores->dataset);
    return bxi_share(right, all);
}

/* ---- The matrix ---- */

typedef struct class_tally {
    int64_t label;
    double count, mistakes; /* made on it, or in its name */
} class_tally;

static int most_confused_first(const void *a, const void *b) {
    const class_tally *first = a, *second = b;
    if (first->mistakes != second->mistakes) return first->mistakes > second->mistakes ? -1 : 1;
    return first->label < second->label ? -1 : 1;
}

static int position_among(const class_tally *shown, int count, double label) {
    int at = 0;
    while (at < count && (double)shown[at].label != label) at++;
    return at;
}

static void put_cell(double count, double whole, bool is_right, bool in_percent, bxi_text *html) {
    double shown = in_percent && count > 0 ? round(100 * count / whole) : count;
    /* The root keeps rare mistakes visible. */
    double shade = sqrt(count / whole);
    if (shown > 0)
        PUT("<td%s style=\"background:rgba(var(--%s),%.2f)\">%.0f</td>",
            shade > 0.7 ? " class=\"strong\"" : "", is_right ? "right" : "wrong", shade, shown);
    else
        PUT("<td></td>");
}

void bxi_put_class_heading(const bxi_scores *scores, int64_t label, bxi_text *html) {
    const char *name = bx_dataset_class_name(scores->named_by, label);
    PUT("<th%s title=\"", name && strlen(name) > LONGEST_LEVEL_HEADING ? " class=\"long\"" : "");
    bxi_put_class(scores, label, html);
    PUT("\"><span>");
    bxi_put_class(scores, label, html);
    PUT("</span></th>");
}

static class_tally *tally_mistakes(const bxi_scores *scores, int64_t classes) {
    class_tally *tallies = bxi_scope_alloc((size_t)classes, sizeof *tallies);
    if (!tallies) return NULL;
    for (int64_t i = 0; i < classes; i++) tallies[i].label = i;
    size_t count;
    const bxi_confusion *records = bxi_confusions(scores, &count);
    for (const bxi_confusion *record = records; record < records + count; record++) {
        if (!is_class(record->label, classes)) continue;
        double mistakes = record->predicted != record->label ? record->count : 0;
        tallies[(int64_t)record->label].count += record->count;
        tallies[(int64_t)record->label].mistakes += mistakes;
        if (is_class(record->predicted, classes)) tallies[(int64_t)record->predicted].mistakes += mistakes;
    }
    return tallies;
}

void bxi_put_confusion(const bxi_scores *scores, bool in_percent, bxi_text *html) {
    int64_t classes = bx_dataset_class_count(scores->named_by);
    class_tally *tallies = tally_mistakes(scores, classes);
    if (!tallies) return;
    int shown = classes > MOST_CLASSES ? MOST_CLASSES : (int)classes;
    if (shown < classes) qsort(tallies, (size_t)classes, sizeof *tallies, most_confused_first);
    double counts[MOST_CLASSES + 1][MOST_CLASSES + 1] = {{0}};
    size_t count;
    const bxi_confusion *records = bxi_confusions(scores, &count);
    for (size_t i = 0; i < count; i++)
        counts[position_among(tallies, shown, records[i].label)]
              [position_among(tallies, shown, records[i].predicted)] += records[i].count;

    PUT("<section><h2>Confusion matrix</h2><p>A row is the true class, and a column the model's answer.%s",
        in_percent ? " Each number is a percentage of its row's pixels." : "");
    if (shown < classes) PUT(" These are the %d most confused of %" PRId64 " classes.", shown, classes);
    PUT("</p>\n<div class=\"scroll\"><table><thead><tr><th></th>");
    for (int i = 0; i < shown; i++) bxi_put_class_heading(scores, tallies[i].label, html);
    PUT("%s<th>right</th></tr></thead><tbody>\n",
        shown < classes ? "<th class=\"long\"><span><i>others</i></span></th>" : "");
    for (int i = 0; i < shown; i++) {
        PUT("<tr>");
        bxi_put_class_heading(scores, tallies[i].label, html);
        for (int j = 0; j < shown + (shown < classes); j++)
            put_cell(counts[i][j], tallies[i].count, i == j, in_percent, html);
        if (tallies[i].count > 0)
            PUT("<td class=\"recall\">%.0f%%</td>", 100 * counts[i][i] / tallies[i].count);
        PUT("</tr>\n");
    }
    PUT("</tbody></table></div></section>\n");
}
