#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t is_interrupted;

static void ask_to_stop(int number) {
    (void)number;
    is_interrupted = 1;
}

/* One Ctrl-C can arrive twice, from the terminal and from a wrapper, so only a later one kills. */
static void stop_or_kill(int number) {
    static volatile sig_atomic_t has_come, first_second;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!has_come) first_second = (sig_atomic_t)now.tv_sec;
    has_come = is_interrupted = 1;
    if (now.tv_sec - first_second < 2) return;
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = stop_or_kill, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    /* A lost terminal or reader, and the warnings of batch schedulers. `nohup` asks for the first to be
     * ignored. */
    static const int others[] = {SIGHUP, SIGPIPE, SIGXCPU, SIGUSR1, SIGUSR2};
    action.sa_handler = ask_to_stop;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct sigaction before;
        sigaction(others[i], NULL, &before);
        if (before.sa_handler == SIG_DFL || others[i] == SIGPIPE) sigaction(others[i], &action, NULL);
    }
}

/* The library's options whose flags have other names. Any other with an underscore has its own. */
static const struct {
    const char *option, *flag;
} renamed[] = {{"`targets`", "--task"}, {"`columns`", "--target"}, {"`ignore`", "--ignore"}};

static size_t find_renamed(const char *text) {
    size_t i = 0;
    while (i < COUNT_OF(renamed) && strncmp(text, renamed[i].option, strlen(renamed[i].option)) != 0) i++;
    return i;
}

int fail_in_terms_of_flags(const char *advice) {
    char text[4096];
    size_t length = 0;
    for (const char *at = bx_last_error(); *at && length + 1 < sizeof text; at++) {
        size_t name = *at == '`' ? strspn(at + 1, "abcdefghijklmnopqrstuvwxyz_") : 0,
               known = find_renamed(at);
        bool is_option = name && at[name + 1] == '`' && (known < COUNT_OF(renamed) || memchr(at, '_', name));
        if (!is_option || length + name + 3 > sizeof text) {
            text[length++] = *at;
        } else if (known < COUNT_OF(renamed)) {
            length += (size_t)snprintf(text + length, sizeof text - length, "%s", renamed[known].flag);
            at += name + 1;
        } else {
            text[length++] = '-';
            text[length++] = '-';
            for (at++; *at != '`'; at++) text[length++] = (char)(*at == '_' ? '-' : *at);
        }
    }
    return fail("%.*s%s", (int)length, text, advice);
}

void find_weights_folder(const char *source, const char *weights, char folder[BX_MAX_PATH]) {
    const char *place = weights ? weights : source, *slash = strrchr(place, '/');
    if (is_folder(place))
        (void)snprintf(folder, BX_MAX_PATH, "%s", place);
    else if (access(place, F_OK) == 0)
        (void)snprintf(folder, BX_MAX_PATH, "%.*s.", slash ? (int)(slash + 1 - place) : 0, place);
    else
        *folder = '\0';
    if (weights && is_folder(source) && !has_file(folder, "split.json"))
        (void)snprintf(folder, BX_MAX_PATH, "%s", source);
}

bool is_asked_to_stop(void) {
    return is_interrupted;
}

void explain_boxes(const bx_dataset *dataset, const bx_dataset *other) {
    static bool is_explained;
    bx_dataset_info total = {sizeof total}, more = {sizeof more};
    if (is_explained || bx_dataset_targets(dataset) != BX_TARGETS_BOXES ||
        bx_dataset_describe(dataset, &total))
        return;
    is_explained = true;
    /* The parts of one divided set each have the counts of the whole, and the very same folder. */
    if (other && bx_dataset_folder(other) != bx_dataset_folder(dataset)) bx_dataset_describe(other, &more);
    int64_t mended = total.mended_boxes + more.mended_boxes,
            skipped = total.skipped_boxes + more.skipped_boxes,
            empty = total.empty_images + more.empty_images;
    if (mended || skipped || empty)
        note("boxes: %" PRId64 " mended (past the edge, or with swapped corners), %" PRId64
             " skipped (no area); images with no object: %" PRId64,
             mended, skipped, empty);
    if (total.unlabeled)
        note("left out for want of an annotation file: %" PRId64 " image%s", total.unlabeled,
             total.unlabeled == 1 ? "" : "s");
}

const char *metric_text(const bx_metric *metric) {
    static char text[32];
    if (isnan(metric->value)) return "-";
    if (metric->kind == BX_METRIC_SHARE)
        (void)snprintf(text, sizeof text, "%.1f%%", 100 * metric->value);
    else if (metric->kind == BX_METRIC_COUNT || fabs(metric->value) >= 1000)
        (void)snprintf(text, sizeof text, "%.0f", metric->value);
    else
        (void)snprintf(text, sizeof text, "%.4g", metric->value);
    return text;
}

void set_metrics(json_t *object, const char *prefix, const bx_metrics *metrics) {
    for (size_t i = 0; i < metrics->count; i++) {
        char key[64];
        (void)snprintf(key, sizeof key, "%s%s", prefix, metrics->items[i].name);
        set_member(object, key, number_value(metrics->items[i].value));
    }
}

bool show_progress(const bx_progress *progress, void *context) {
    (void)context;
    char title[64] = "scoring", loss[32] = "", pace[96] = "";
    if (progress->stage == BX_STAGE_TRAINING)
        (void)snprintf(title, sizeof title, "epoch %" PRId64 "/%" PRId64, progress->epoch, progress->epochs);
    if (progress->training) (void)snprintf(loss, sizeof loss, "loss %.4g  ", progress->training->loss);
    if (progress->seconds_left < INT32_MAX) {
        int seconds = (int)ceil(progress->seconds_left);
        (void)snprintf(pace, sizeof pace, "%.0f images/s  %d:%02d:%02d left", progress->samples_per_second,
                       seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    if (progress->stage == BX_STAGE_EPOCH_DONE)
        clear_bar();
    else
        show_bar(title, progress->batch, progress->batches, "%s%s", loss, pace);
    return !is_interrupted;
}
