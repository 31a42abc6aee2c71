/* The benchmark's workloads, and how one is set up, timed and checked. */
#ifndef BORAX_BENCH_H
#define BORAX_BENCH_H

#include <borax/borax.h>

enum {
    NAME_SIZE = 512,
    MOST_TENSORS = 64 /* of a workload's inputs, and of its outputs */
};

typedef struct bench_options {
    bx_device device;
    bool eager, print_plan, profile, skip_check;
    bool small;              /* shrink each workload until it runs in a moment on a CPU */
    int callers;             /* threads that call at once, to measure latency; zero to measure throughput */
    double seconds;          /* spent timing each workload */
    const char *onnx_folder; /* holds the files of the workloads named onnx-* */
    const char *input_files[MOST_TENSORS]; /* [NAME=]FILE.npy, for a workload that is an ONNX file */
    size_t input_file_count;
} bench_options;

/* ---- Workloads ---- */

typedef struct workload workload;
typedef struct single_op single_op;

/* One set-up of a workload. Its tensors belong to the scope that it was made in. */
typedef struct subject {
    const workload *what;
    const bench_options *options;
    bx_device device;
    bool is_reference; /* the same numbers, but computed in f32 */
    bool rounds;       /* it is a reference, but for once in the workload's precision */
    double nudge;      /* of a reference that stands for rounding; see check.c */
    bx_tensor *inputs[MOST_TENSORS];
    size_t input_count, output_count;
    bx_tensor *generator;
    bx_module *model; /* holds every variable that a call reads */
    bx_optimizer *optimizer;
    bx_compiled *compiled; /* NULL to run eagerly */
    bx_tape *tape;
    bx_tensor *taped_input, *taped_output;
} subject;

/* An optimiser, and its first step written out apart from the library's. */
typedef struct update_rule {
    bx_optimizer *(*create)(bx_list parameters, const char *const *names);
    const char *state; /* after the first step, this state holds `share` of the gradient */
    double share;
    bx_tensor *(*first_update)(bx_tensor *parameter, bx_tensor *gradient);
} update_rule;

extern const update_rule sgd_with_momentum, adamw;

/* Has `run`, or else `loss` and `rule`, which make a training step. */
typedef struct workload_kind {
    void (*set_up)(subject *self);
    bx_function run; /* its context is the subject */
    bx_tensor *(*loss)(const subject *self, bx_list inputs);
    const update_rule *rule;
    size_t output_count;    /* 1 by default */
    bool changes_state;     /* a training step always does */
    bool is_checked_on_cpu; /* it is one kernel, which eager code on its own device would share */
    bool is_exact;          /* it rounds nothing */
} workload_kind;

struct workload {
    const char *name;
    const workload_kind *kind;
    bx_shape shape; /* of the input */
    bx_dtype dtype;
    bx_dtype levels; /* that a zoo model's layers are quantised to, if any */
    bx_precision precision;
    const char *model; /* a zoo model's name, or an ONNX file's path */
    const single_op *op;
    bx_layout layout;
    bool has_gradient; /* of the single op */
    bool is_asymmetric;
    bool is_always_eager;
};

extern const workload workloads[];
extern const size_t workload_count;

/*
 * Looks a name up in the table, or reads it as [cpu-]MODEL[-train]-bBATCH[-tf32|-bf16|-f16|-int8|-fp8] for
 * any zoo model, as a single op's name, or as the path of an ONNX file. The result's `model` lasts until the
 * next call.
 */
bool find_workload(const char *name, workload *found);

/* Each single op, with what its sizes stand for. */
void list_single_ops(void);

/* ---- Subjects ---- */

void subject_set_up(subject *self);
void subject_compile(subject *self);
void subject_free(subject *self);

/* One call, whose `output_count` results belong to the innermost scope. */
void subject_call(subject *self, bx_tensor **outputs);

/* ---- Measuring ---- */

/* The result that came closest to its bound. Errors are L2 norms, relative to that result's scale. */
typedef struct verdict {
    bool is_correct;
    double error, allowed;
    char worst[NAME_SIZE];
    int checked;   /* how many results were compared */
    int undecided; /* of those, how many rounding moves so far that zeros would have passed */
} verdict;

/* Makes one more call of `timed`, from its first state, and judges it. This frees its plan. */
void check(subject *timed, verdict *result);

typedef struct measurement {
    double ms, peak_mib, first_call_s;
    double p99_ms; /* with callers, whose median is then `ms` */
    verdict verdict;
} measurement;

bx_status measure(const workload *what, const bench_options *options, measurement *result);

double seconds_now(void);

/* Writes each entry's time, traffic and share of the roofline, which it measures for the workload's
 * precision. */
void print_roofline(const bx_profile *profile, const workload *what, bx_device device);

#endif
