/* borax-bench: times workloads through the public API, and checks their results. */
#include "bench.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    DONE,
    FAILED,
    MISUSED
};

static const char usage[] =
    "Usage: borax-bench [OPTION...] [WORKLOAD...]\n"
    "\n"
    "Prints a line of JSON for each workload; by default, for all of the device's. `error` is the relative\n"
    "L2 difference from the eager f32 result. Any zoo model makes a workload, named\n"
    "[cpu-]MODEL[-train]-bBATCH[-tf32|-bf16|-f16]; training is in mixed precision unless the name starts "
    "cpu-.\n"
    "\n"
    "  --device DEVICE  auto, cpu, cuda or cuda:N\n"
    "  --eager          run op by op, without compiling\n"
    "  --threads N      CPU threads\n"
    "  --seconds S      how long to time each workload for (1)\n"
    "  --callers N      time single calls from N threads at once, giving their median and 99th percentile\n"
    "  --profile        write each kernel's time, traffic and share of the roofline to stderr\n"
    "  --plan           write each compiled plan to stderr\n"
    "  --list           list the workloads\n";

static int complain(int status, const char *message, const char *detail) {
    (void)fprintf(stderr, "borax-bench: %s%s\n", message, detail);
    return status;
}

static double allowed_error(const workload *what) {
    if (what->dtype || what->precision >= BX_PRECISION_BF16) return 5e-2;
    return what->precision == BX_PRECISION_TF32 ? 5e-3 : 1e-4;
}

static int report(const workload *what, const bench_options *options) {
    measurement result;
    if (measure(what, options, &result) != BX_OK) {
        (void)fprintf(stderr, "borax-bench: %s: %s\n", what->name, bx_last_error());
        return FAILED;
    }
    bool is_correct = result.error <= allowed_error(what);
    char error[32] = "null";
    if (isfinite(result.error)) (void)snprintf(error, sizeof error, "%.3g", result.error);
    printf("{\"workload\": \"%s\", \"device\": \"%s\", \"ms\": %.5g, \"peak_mib\": %.1f, \"error\": %s, "
           "\"first_call_s\": %.3f",
           what->name, options->device.kind == BX_DEVICE_CPU ? "cpu" : "cuda", result.ms, result.peak_mib,
           error, result.first_call_s);
    printf(", \"correct\": %s", is_correct ? "true" : "false");
    if (options->callers) printf(", \"p99_ms\": %.5g", result.p99_ms);
    puts("}");
    (void)fflush(stdout);
    return is_correct ? DONE : complain(FAILED, what->name, ": the result is wrong");
}

/* A model's name lasts until the next call. */
static bool find_workload(const char *name, workload *found) {
    static char model[128];
    for (size_t i = 0; i < workload_count; i++) {
        *found = workloads[i];
        if (!strcmp(name, found->name)) return true;
    }
    return parse_model_workload(name, found, model, sizeof model);
}

static int run_workloads(char **names, int count, const bench_options *options) {
    workload found;
    for (int i = 0; i < count; i++)
        if (!find_workload(names[i], &found))
            return complain(MISUSED, "there is no workload named ", names[i]);
    int status = DONE;
    for (int i = 0; i < count && find_workload(names[i], &found); i++) status |= report(&found, options);
    for (size_t i = 0; count == 0 && i < workload_count; i++)
        if (!strncmp(workloads[i].name, "cpu-", 4) == (options->device.kind == BX_DEVICE_CPU))
            status |= report(&workloads[i], options);
    return status;
}

static double read_positive(const char *text) {
    char *end;
    double value = strtod(text, &end);
    return !*end && value > 0 && value < 1e6 ? value : 0;
}

int main(int count, char **arguments) {
    static const struct option known[] = {{"device", 1, NULL, 'd'},  {"eager", 0, NULL, 'e'},
                                          {"threads", 1, NULL, 't'}, {"seconds", 1, NULL, 's'},
                                          {"callers", 1, NULL, 'c'}, {"profile", 0, NULL, 'r'},
                                          {"plan", 0, NULL, 'p'},    {"list", 0, NULL, 'l'},
                                          {"help", 0, NULL, 'h'},    {NULL}};
    bench_options options = {.seconds = 1};
    const char *device = "auto";
    for (int letter; (letter = getopt_long(count, arguments, "h", known, NULL)) != -1;) {
        double number = letter == 't' || letter == 's' || letter == 'c' ? read_positive(optarg) : 1;
        if (number == 0) return complain(MISUSED, "expected a positive number, not ", optarg);
        switch (letter) {
        case 'c': options.callers = (int)number; break;
        case 'r': options.profile = true; break;
        case 'd': device = optarg; break;
        case 'e': options.eager = true; break;
        case 'p': options.print_plan = true; break;
        case 's': options.seconds = number; break;
        case 't': bx_set_threads((int)number); break;
        case 'l':
            for (size_t i = 0; i < workload_count; i++) puts(workloads[i].name);
            return DONE;
        case 'h': return fputs(usage, stdout) < 0 ? FAILED : DONE;
        default: return MISUSED;
        }
    }
    if (bx_device_parse(device, &options.device)) return complain(MISUSED, bx_last_error(), "");
    if (bx_device_check(options.device)) return complain(FAILED, bx_last_error(), "");
    return run_workloads(arguments + optind, count - optind, &options);
}
