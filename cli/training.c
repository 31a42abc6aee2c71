#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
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

int fail_in_terms_of_flags(const char *advice) {
    char text[4096];
    size_t length = 0;
    for (const char *at = bx_last_error(); *at && length + 1 < sizeof text; at++) {
        size_t name = *at == '`' ? strspn(at + 1, "abcdefghijklmnopqrstuvwxyz_") : 0;
        if (!name || at[name + 1] != '`' || !memchr(at, '_', name) || length + name + 3 > sizeof text) {
            text[length++] = *at;
            continue;
        }
        text[length++] = '-';
        text[length++] = '-';
        for (at++; *at != '`'; at++) text[length++] = (char)(*at == '_' ? '-' : *at);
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

static bool show_scan(int64_t done, int64_t total, void *context) {
    (void)context;
    show_bar("reading images", done, total, "%" PRId64 " of %" PRId64, done, total);
    if (done == total) clear_bar();
    return !is_interrupted;
}

typedef char number_text[24];

/* Without labels of its own, a model's classes are known by their numbers. The caller frees the one block. */
static const char **class_names(const bx_config *config, size_t count) {
    const char **names = calloc(count + 1, sizeof *names + sizeof(number_text));
    if (!names) exit(fail("out of memory"));
    number_text *numbers = (number_text *)(names + count);
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(numbers[i], sizeof *numbers, "%zu", i);
        const char *label = bx_config_label(config, (int64_t)i);
        names[i] = label ? label : numbers[i];
    }
    return names;
}

bx_status open_images(const char *path, bx_dataset_images_opts opts, const bx_preprocess_opts *preprocess,
                      const bx_config *known, bx_dataset **training, bx_dataset **held_out) {
    /* Large images are decoded no larger than the model needs. */
    double side = fmax((double)preprocess->height, (double)preprocess->width) / fmin(preprocess->crop_pct, 1);
    opts.size = sizeof opts;
    opts.min_side = (int64_t)ceil(side);
    opts.progress = show_scan;
    opts.class_count = (size_t)bx_config_class_count(known);
    const char **names = class_names(known, opts.class_count);
    opts.classes = opts.class_count ? names : NULL;
    bx_status status = bx_dataset_open(path, training, held_out, &opts);
    free((void *)names);
    return status;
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
