#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <time.h>

static volatile sig_atomic_t is_interrupted;

/* One Ctrl-C can arrive twice, from the terminal and from a wrapper, so only a later one kills. */
static void note_interrupt(int number) {
    static volatile sig_atomic_t first_second;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!is_interrupted) first_second = (sig_atomic_t)now.tv_sec;
    is_interrupted = 1;
    if (now.tv_sec - first_second < 2) return;
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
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
