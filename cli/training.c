#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <time.h>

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
    (void)snprintf(text, sizeof text, "%s", bx_last_error());
    char *start = strrchr(text, '`');
    if (!start || start[1]) return fail("%s%s", text, advice);
    *start = '\0';
    if (!(start = strrchr(text, '`'))) return fail("%s%s", bx_last_error(), advice);
    *start = '\0';
    for (char *c = start + 1; (c = strchr(c, '_'));) *c = '-';
    return fail("%s--%s%s", text, start + 1, advice);
}

static bool show_scan(int64_t done, int64_t total, void *context) {
    (void)context;
    show_bar("reading images", done, total, "%" PRId64 " of %" PRId64, done, total);
    if (done == total) clear_bar();
    return !is_interrupted;
}

bx_dataset_images_opts images_for(const bx_preprocess_opts *preprocess) {
    double side = fmax((double)preprocess->height, (double)preprocess->width) / fmin(preprocess->crop_pct, 1);
    return *BX_OPTS(dataset_images, .min_side = (int64_t)ceil(side), .progress = show_scan);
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
