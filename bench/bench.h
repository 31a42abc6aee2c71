/* The benchmark's workloads, and how one is measured. */
#ifndef BORAX_BENCH_H
#define BORAX_BENCH_H

#include <borax/borax.h>

typedef struct workload workload;

enum {
    MOST_TENSORS = 2
};

/* One set-up of a workload. Its tensors belong to the scope that it was made in. */
typedef struct subject {
    const workload *what;
    bx_device device;
    bool is_reference; /* the same numbers, but computed in f32 */
    bx_tensor *inputs[MOST_TENSORS];
    size_t input_count;
    bx_tensor *variables[MOST_TENSORS];
    bx_tensor *generator;
    bx_module *model;
    bx_optimizer *optimizer;
    bx_tape *tape;
    bx_tensor *taped_input, *taped_output;
} subject;

typedef struct workload_kind {
    void (*set_up)(subject *self);
    bx_function run; /* its context is the subject */
    size_t output_count;
    bool changes_state;
} workload_kind;

struct workload {
    const char *name;
    const workload_kind *kind;
    bx_shape shape; /* of the input */
    bx_dtype dtype;
    bx_precision precision;
    const char *model;
    bx_layout layout;
    bool is_asymmetric;
    bool is_always_eager;
};

extern const workload workloads[];
extern const size_t workload_count;

/* Reads a name of the form [cpu-]MODEL[-train]-bBATCH[-tf32|-bf16|-f16], for any zoo model. */
bool parse_model_workload(const char *name, workload *result, char *model, size_t capacity);

void subject_set_up(subject *self);
void subject_free(subject *self);

typedef struct bench_options {
    bx_device device;
    bool eager, print_plan, profile;
    int callers;    /* threads that call at once, to measure latency; zero to measure throughput */
    double seconds; /* spent timing each workload */
} bench_options;

typedef struct measurement {
    double ms, peak_mib, error, first_call_s;
    double p99_ms; /* with callers, whose median is then `ms` */
} measurement;

bx_status measure(const workload *what, const bench_options *options, measurement *result);

double seconds_now(void);

/* Writes each entry's time, traffic and share of the roofline, which it measures for the workload's
 * precision. */
void print_roofline(const bx_profile *profile, const workload *what, bx_device device);

#endif
