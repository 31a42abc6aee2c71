/* borax-bench: times workloads through the public API, and checks their results. */
#include "bench.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DONE,
    FAILED,
    MISUSED
};

static const char usage[] =
    "Usage: borax-bench [OPTION...] [WORKLOAD...]\n"
    "\n"
    "Prints a line of JSON for each workload; by default, for all of the device's. Each is checked against\n"
    "eager f32: `worst` names the result that came closest to its bound, with its relative `error` and what\n"
    "was `allowed`. A failure in one does not stop the rest.\n"
    "\n"
    "Any zoo model makes a workload, named [cpu-]MODEL[-train]-bBATCH[-tf32|-bf16|-f16|-int8|-fp8]. Unless "
    "the\n"
    "name starts cpu-, training is in mixed precision, and what lies between 8-bit layers is bf16.\n"
    "So does FILE.onnx, with its inputs.\n"
    "So does a single op at any size, named OP[-grad]:SIZES[:tf32|:bf16|:f16|:i64][:nhwc].\n"
    "\n"
    "  --device DEVICE          auto, cpu, cuda or cuda:N\n"
    "  --eager                  run op by op, without compiling\n"
    "  --threads N              CPU threads\n"
    "  --seconds S              how long to time each workload for (1)\n"
    "  --callers N              time single calls from N threads at once, giving their median and 99th "
    "percentile\n"
    "  --input [NAME=]FILE.npy  an input of FILE.onnx; unnamed ones go in order\n"
    "  --precision NAME         f32, tf32, bf16 or f16: what to convert FILE.onnx to\n"
    "  --onnx-folder DIR        where `bench/compare.py --export` wrote the onnx-* workloads' files (.)\n"
    "  --small                  shrink each workload, to try it out\n"
    "  --no-check               only time it\n"
    "  --profile                write each kernel's time, traffic and share of the roofline to stderr\n"
    "  --plan                   write each compiled plan to stderr\n"
    "  --list                   list the workloads\n"
    "\n"
    "The single ops, and what their sizes stand for:\n";

typedef struct job {
    bench_options options;
    const char *device;
    int threads;
    workload given_file; /* the dtype and precision for an ONNX file */
    char **names;        /* none means the device's own workloads */
    size_t name_count;
} job;

/* Shared between the program and its worker. */
typedef struct progress {
    size_t started;
    int status;
    bool is_finished;
} progress;

static int complain(int status, const char *message, const char *detail) {
    (void)fprintf(stderr, "borax-bench: %s%s\n", message, detail);
    return status;
}

/* ---- Reporting ---- */

static void print_text(const char *before, const char *text) {
    printf("%s\"", before);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            printf("\\u%04x", (unsigned)*text);
        else
            putchar(*text);
    }
    putchar('"');
}

static void print_verdict(const verdict *self) {
    printf(", \"correct\": %s", self->is_correct ? "true" : "false");
    print_text(", \"worst\": ", self->worst);
    if (isfinite(self->error) && isfinite(self->allowed))
        printf(", \"error\": %.3g, \"allowed\": %.3g", self->error, self->allowed);
    else
        printf(", \"error\": null, \"allowed\": null");
    printf(", \"checked\": %d, \"undecided\": %d", self->checked, self->undecided);
}

static int report(const workload *what, const bench_options *options) {
    measurement result;
    if (measure(what, options, &result) != BX_OK) {
        (void)fprintf(stderr, "borax-bench: %s: %s\n", what->name, bx_last_error());
        return FAILED;
    }
    print_text("{\"workload\": ", what->name);
    printf(", \"device\": \"%s\", \"ms\": %.5g, \"peak_mib\": %.1f, \"first_call_s\": %.3f",
           options->device.kind == BX_DEVICE_CPU ? "cpu" : "cuda", result.ms, result.peak_mib,
           result.first_call_s);
    if (options->callers) printf(", \"p99_ms\": %.5g", result.p99_ms);
    if (!options->skip_check) print_verdict(&result.verdict);
    puts("}");
    (void)fflush(stdout);
    if (options->skip_check || result.verdict.is_correct) return DONE;
    (void)fprintf(stderr, "borax-bench: %s: %s is wrong\n", what->name, result.verdict.worst);
    return FAILED;
}

/* ---- Running many ---- */

static size_t count_of(const job *self) {
    return self->name_count ? self->name_count : workload_count;
}

static const char *name_at(const job *self, size_t index) {
    return self->name_count ? self->names[index] : workloads[index].name;
}

static bool is_given_file(const workload *what) {
    return what->model == what->name;
}

static int open_device(job *self) {
    if (bx_device_parse(self->device, &self->options.device)) return complain(MISUSED, bx_last_error(), "");
    if (bx_device_check(self->options.device)) return complain(FAILED, bx_last_error(), "");
    bx_set_threads(self->threads);
    return DONE;
}

/* Stops early at a failure, after which a GPU may be of no more use to this process. */
static void work(job *self, progress *shared) {
    int status = open_device(self);
    shared->is_finished = status != DONE;
    while (status == DONE && shared->started < count_of(self)) {
        workload found;
        find_workload(name_at(self, shared->started++), &found);
        if (is_given_file(&found)) {
            found.dtype = self->given_file.dtype;
            found.precision = self->given_file.precision;
        }
        bool is_for_cpu = !strncmp(found.name, "cpu-", strlen("cpu-"));
        if (self->name_count || is_for_cpu == (self->options.device.kind == BX_DEVICE_CPU))
            status = report(&found, &self->options);
    }
    shared->status |= status;
}

/* One worker runs them all, unless it fails or crashes: then a fresh one goes on with the next. */
static int supervise(job *self) {
    progress *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return complain(FAILED, "out of memory", "");
    while (!shared->is_finished && shared->started < count_of(self)) {
        size_t first = shared->started;
        pid_t worker = fork();
        if (worker == 0) {
            work(self, shared);
            return DONE;
        }
        int ending;
        if (worker < 0 || waitpid(worker, &ending, 0) < 0)
            return complain(FAILED, "cannot start a worker", "");
        if (ending == 0) continue;
        if (shared->started == first) return complain(FAILED, "a worker crashed as it started", "");
        shared->status |= complain(FAILED, name_at(self, shared->started - 1), ": crashed");
    }
    return shared->status;
}

static int run(job *self) {
    bool has_file = false;
    for (size_t i = 0; i < self->name_count; i++) {
        workload found;
        if (!find_workload(self->names[i], &found))
            return complain(MISUSED, "there is no workload named ", self->names[i]);
        has_file |= is_given_file(&found);
    }
    if (!has_file && (self->options.input_file_count || self->given_file.dtype))
        return complain(MISUSED, "--input and --precision are for a workload that is an .onnx file", "");
    if (self->name_count != 1) return supervise(self);
    /* A lone workload stays in this process, for debuggers and profilers. */
    progress alone = {0};
    work(self, &alone);
    return alone.status;
}

/* ---- Options ---- */

static double read_positive(const char *text) {
    char *end;
    double value = strtod(text, &end);
    return !*end && value > 0 && value < 1e6 ? value : 0;
}

static bool read_precision(const char *text, workload *what) {
    what->precision = !strcmp(text, "tf32") ? BX_PRECISION_TF32 : BX_PRECISION_FULL;
    what->dtype = !strcmp(text, "bf16") ? BX_BF16 : !strcmp(text, "f16") ? BX_F16 : BX_F32;
    return what->dtype != BX_F32 || what->precision == BX_PRECISION_TF32 || !strcmp(text, "f32");
}

static const struct option known_options[] = {{"device", required_argument, .val = 'd'},
                                              {"eager", no_argument, .val = 'e'},
                                              {"threads", required_argument, .val = 't'},
                                              {"seconds", required_argument, .val = 's'},
                                              {"callers", required_argument, .val = 'c'},
                                              {"input", required_argument, .val = 'i'},
                                              {"precision", required_argument, .val = 'f'},
                                              {"small", no_argument, .val = 'm'},
                                              {"onnx-folder", required_argument, .val = 'o'},
                                              {"no-check", no_argument, .val = 'n'},
                                              {"profile", no_argument, .val = 'r'},
                                              {"plan", no_argument, .val = 'p'},
                                              {"list", no_argument, .val = 'l'},
                                              {"help", no_argument, .val = 'h'},
                                              {NULL}};

int main(int count, char **arguments) {
    job self = {.options = {.seconds = 1, .onnx_folder = "."}, .device = "auto"};
    bench_options *options = &self.options;
    for (int letter; (letter = getopt_long(count, arguments, "h", known_options, NULL)) != -1;) {
        double number = letter == 't' || letter == 's' || letter == 'c' ? read_positive(optarg) : 1;
        if (number == 0) return complain(MISUSED, "expected a positive number, not ", optarg);
        switch (letter) {
        case 'c': options->callers = (int)number; break;
        case 'r': options->profile = true; break;
        case 'd': self.device = optarg; break;
        case 'e': options->eager = true; break;
        case 'p': options->print_plan = true; break;
        case 's': options->seconds = number; break;
        case 't': self.threads = (int)number; break;
        case 'm': options->small = true; break;
        case 'n': options->skip_check = true; break;
        case 'o': options->onnx_folder = optarg; break;
        case 'f':
            if (read_precision(optarg, &self.given_file)) break;
            return complain(MISUSED, "--precision takes f32, tf32, bf16 or f16, not ", optarg);
        case 'i':
            if (options->input_file_count == MOST_TENSORS)
                return complain(MISUSED, "too many inputs at ", optarg);
            options->input_files[options->input_file_count++] = optarg;
            break;
        case 'l':
            for (size_t i = 0; i < workload_count; i++) puts(workloads[i].name);
            return DONE;
        case 'h':
            if (fputs(usage, stdout) < 0) return FAILED;
            list_single_ops();
            return DONE;
        default: return MISUSED;
        }
    }
    self.names = arguments + optind;
    self.name_count = (size_t)(count - optind);
    return run(&self);
}
