/* Timing as peers.py does it: the median of batches of calls, each batch ending in a wait for the device. */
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

typedef struct runner {
    subject subject;
    bx_compiled *compiled; /* NULL to run eagerly */
} runner;

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Keeps the results on the CPU if `kept` is not NULL. */
static bx_status call(runner *self, bx_tensor **kept) {
    const workload *what = self->subject.what;
    bx_scope scope = bx_scope_begin();
    bx_precision outer = bx_set_precision(self->subject.is_reference ? BX_PRECISION_FULL : what->precision);
    bx_list inputs = {self->subject.input_count, self->subject.inputs};
    bx_tensor *outputs[MOST_TENSORS];
    if (self->compiled)
        bx_call(self->compiled, inputs, outputs);
    else
        what->kind->run(inputs, outputs, &self->subject);
    bx_set_precision(outer);
    for (size_t i = 0; kept && i < what->kind->output_count; i++)
        kept[i] = bx_keep(bx_to_device(outputs[i], BX_CPU));
    if (bx_scope_end(scope) == BX_OK) return BX_OK;
    return bx_raise(bx_last_status(), bx_last_error());
}

static double seconds_per_call(runner *self, long calls) {
    double start = seconds_now();
    for (long i = 0; i < calls && call(self, NULL) == BX_OK; i++) {
    }
    bx_synchronize(self->subject.device);
    return (seconds_now() - start) / (double)calls;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_ms(runner *self, double seconds) {
    long calls = (long)fmax(1, seconds / BATCHES / seconds_per_call(self, WARM_UP_CALLS));
    double times[BATCHES];
    for (int i = 0; i < BATCHES; i++) times[i] = seconds_per_call(self, calls);
    qsort(times, BATCHES, sizeof *times, ascending);
    return 1e3 * times[BATCHES / 2];
}

typedef struct caller {
    runner *shared;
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
static void measure_latency(runner *self, const bench_options *options, measurement *result) {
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

static void time_calls(runner *self, const bench_options *options, bx_tensor **found, measurement *result) {
    bx_synchronize(options->device);
    double start = seconds_now();
    if (call(self, found) != BX_OK) return;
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
    if (profile) call(self, NULL);
    bx_profile_end(profile);
    if (profile) print_roofline(profile, self->subject.what, options->device);
    bx_profile_free(profile);
}

static bx_status run(const workload *what, const bench_options *options, bx_tensor **outputs,
                     measurement *result) {
    bx_scope scope = bx_scope_begin();
    runner self = {{what, options->device, .is_reference = !result}};
    subject_set_up(&self.subject);
    if (result && !options->eager && !what->is_always_eager)
        self.compiled = bx_compile(what->kind->run, &self.subject, what->kind->output_count, NULL);
    if (bx_scope_status() == BX_OK && result) time_calls(&self, options, outputs, result);
    if (bx_scope_status() == BX_OK && !result) call(&self, outputs);
    bx_compiled_free(self.compiled);
    subject_free(&self.subject);
    bx_status status = bx_scope_end(scope);
    return status == BX_OK ? bx_memory_trim(options->device) : status;
}

static double relative_difference(bx_tensor *found, bx_tensor *expected) {
    bx_scope scope = bx_scope_begin();
    double result =
        bx_item(bx_div(bx_vector_norm(bx_sub(found, expected), NULL), bx_vector_norm(expected, NULL)));
    bx_scope_end(scope);
    return result;
}

bx_status measure(const workload *what, const bench_options *options, measurement *result) {
    bx_tensor *found[MOST_TENSORS] = {NULL}, *expected[MOST_TENSORS] = {NULL};
    *result = (measurement){0};
    if (options->callers && what->kind->changes_state)
        return bx_raise(BX_ERROR_ARGUMENT, "it has state, so callers cannot share it");
    bx_status status = run(what, options, found, result);
    if (status == BX_OK) status = run(what, options, expected, NULL);
    for (size_t i = 0; i < MOST_TENSORS; i++) {
        double error = status == BX_OK && found[i] ? relative_difference(found[i], expected[i]) : 0;
        if (isnan(error) || error > result->error) result->error = error;
        bx_free(found[i]);
        bx_free(expected[i]);
    }
    return status;
}
