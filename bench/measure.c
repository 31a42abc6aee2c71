/* Timing as compare.py does it: the median of batches of calls, each batch ending in a wait for the device.
 */
#include "bench.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum {
    WARM_UP_CALLS = 3,
    BATCHES = 9,
    MOST_SAMPLES = 100000,
};

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bx_status call(subject *self) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *outputs[MOST_TENSORS];
    subject_call(self, outputs);
    if (bx_scope_end(scope) == BX_OK) return BX_OK;
    return bx_raise(bx_last_status(), bx_last_error());
}

static double seconds_per_call(subject *self, long calls) {
    double start = seconds_now();
    for (long i = 0; i < calls && call(self) == BX_OK; i++) {
    }
    bx_synchronize(self->device);
    return (seconds_now() - start) / (double)calls;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_ms(subject *self, double seconds) {
    long calls = (long)fmax(1, seconds / BATCHES / seconds_per_call(self, WARM_UP_CALLS));
    double times[BATCHES];
    for (int i = 0; i < BATCHES; i++) times[i] = seconds_per_call(self, calls);
    qsort(times, BATCHES, sizeof *times, ascending);
    return 1e3 * times[BATCHES / 2];
}

typedef struct caller {
    subject *shared;
    pthread_t thread;
    int threads;
    double until, *latencies;
    size_t count;
    bx_status status;
} caller;

static void *call_until_time_is_up(void *context) {
    caller *self = context;
    bx_set_threads(self->threads);
    for (long i = -WARM_UP_CALLS;
         self->status == BX_OK && i < MOST_SAMPLES && (i < 1 || seconds_now() < self->until); i++) {
        double seconds = seconds_per_call(self->shared, 1);
        self->status = bx_last_status();
        if (i >= 0) self->latencies[self->count++] = seconds;
    }
    return NULL;
}

/* The callers share the model and its plan, and divide the CPU threads between them. */
static void measure_latency(subject *self, const bench_options *options, measurement *result) {
    caller *callers = calloc((size_t)options->callers, sizeof *callers);
    double *latencies = calloc((size_t)options->callers * MOST_SAMPLES, sizeof *latencies);
    int started = 0, threads = bx_get_threads() > options->callers ? bx_get_threads() / options->callers : 1;
    for (; callers && latencies && started < options->callers; started++) {
        caller *next = &callers[started];
        *next = (caller){self, .threads = threads, seconds_now() + options->seconds,
                         latencies + (size_t)started * MOST_SAMPLES};
        if (pthread_create(&next->thread, NULL, call_until_time_is_up, next) != 0) break;
    }
    if (started < options->callers) bx_raise(BX_ERROR_MEMORY, "cannot start the callers");
    for (int i = 0; i < started; i++) pthread_join(callers[i].thread, NULL);
    size_t count = 0;
    for (int i = 0; i < started; i++) {
        if (callers[i].status != BX_OK) bx_raise(callers[i].status, "a caller's call failed");
        for (size_t k = 0; k < callers[i].count; k++) latencies[count++] = callers[i].latencies[k];
    }
    if (count > 0) {
        qsort(latencies, count, sizeof *latencies, ascending);
        result->ms = 1e3 * latencies[count / 2];
        result->p99_ms = 1e3 * latencies[count * 99 / 100];
    }
    free(callers);
    free(latencies);
}

static void time_calls(subject *self, const bench_options *options, measurement *result) {
    bx_synchronize(options->device);
    double start = seconds_now();
    if (call(self) != BX_OK || bx_synchronize(options->device) != BX_OK) return;
    result->first_call_s = seconds_now() - start;
    if (self->compiled && options->print_plan) bx_compiled_print(self->compiled, stderr);

    seconds_per_call(self, WARM_UP_CALLS);
    bx_memory_reset_peak(options->device);
    if (options->callers)
        measure_latency(self, options, result);
    else
        result->ms = median_ms(self, options->seconds);
    bx_memory_info stats = {sizeof stats};
    bx_memory_describe(options->device, &stats);
    result->peak_mib = (double)stats.peak_bytes / (1 << 20);

    bx_profile *profile = options->profile ? bx_profile_begin(BX_OPTS(profile, .by_shape = true)) : NULL;
    if (profile) call(self);
    bx_profile_end(profile);
    if (profile) print_roofline(profile, self->what, options->device);
    bx_profile_free(profile);
}

/* The check comes last, so that it changes neither the times nor the peak. */
bx_status measure(const workload *what, const bench_options *options, measurement *result) {
    *result = (measurement){0};
    if (options->callers && (what->kind->changes_state || what->kind->loss))
        return bx_raise(BX_ERROR_ARGUMENT, "it has state, so callers cannot share it");
    bx_scope scope = bx_scope_begin();
    subject timed = {.what = what, .options = options, .device = options->device};
    subject_set_up(&timed);
    if (!options->eager && !what->is_always_eager) subject_compile(&timed);
    if (bx_scope_status() == BX_OK) time_calls(&timed, options, result);
    if (bx_scope_status() == BX_OK && !options->skip_check) check(&timed, &result->verdict);
    subject_free(&timed);
    bx_status status = bx_scope_end(scope);
    return status == BX_OK ? bx_memory_trim(options->device) : status;
}
