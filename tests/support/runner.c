/*
 * borax-tests: shards the registered tests across worker processes.
 *
 * Workers are this program started afresh, since a forked child may use neither OpenMP nor CUDA. They take
 * tests from a counter in shared memory. A worker that fails a test, or crashes, is replaced.
 */
#include "support/runner.h"

#include "base/threads.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_TESTS = 16384,
    MOST_JOBS = 64,
    TIME_LIMIT_SECONDS = 600,
    IDLE = -1,
    WANTS_REPLACING = 77 /* a worker's exit status */
};

typedef struct board {
    atomic_int next;
    atomic_int outcomes[3];
    atomic_int running[MOST_JOBS];
} board;

typedef struct settings {
    int jobs, worker, board_descriptor, log_descriptor;
    bool list, verbose, in_process;
    const char *device;
} settings;

static test_case tests[MOST_TESTS];
static int test_count;

static void add_case(const char *file, const char *name, const char *suffix, test_case test) {
    /* A compiler cache may have made the path relative. */
    const char *relative = file;
    for (const char *found; (found = strstr(relative, "tests/"));) relative = found + strlen("tests/");
    int stem = (int)(strlen(relative) - strlen(".c"));
    if (test_count == MOST_TESTS || asprintf(&test.name, "%.*s/%s%s", stem, relative, name, suffix) < 0)
        abort();
    tests[test_count++] = test;
}

void test_register(const char *file, const char *name, test_devices devices, test_function run,
                   const void *data) {
    static const struct {
        const char *on_cpu, *on_gpu;
    } suffixes[] = {
        [TEST_ONCE] = {.on_cpu = ""},
        [TEST_EACH_DEVICE] = {.on_cpu = "@cpu", .on_gpu = "@cuda"},
        [TEST_GPU_ONLY] = {.on_gpu = "@cuda"},
        [TEST_KERNEL] = {.on_cpu = "@compile-only", .on_gpu = "@cuda"},
        [TEST_COMPILE_ONLY] = {.on_cpu = "@compile-only"},
    };
    const char *on_cpu = suffixes[devices].on_cpu, *on_gpu = suffixes[devices].on_gpu;
    if (on_cpu) add_case(file, name, on_cpu, (test_case){NULL, BX_CPU, run, data});
    if (on_gpu) add_case(file, name, on_gpu, (test_case){NULL, BX_CUDA(0), run, data});
}

static bool is_selected(const test_case *test, const char *device, char **patterns, int pattern_count) {
    if (device && (test->device.kind == BX_DEVICE_CUDA) != !strcmp(device, "cuda")) return false;
    bool has_wanted = false, wanted = false;
    for (int i = 0; i < pattern_count; i++) {
        bool excludes = patterns[i][0] == '!';
        bool matches = strstr(test->name, patterns[i] + excludes) != NULL;
        if (excludes && matches) return false;
        has_wanted |= !excludes;
        wanted |= matches;
    }
    return wanted || !has_wanted;
}

static void select_tests(const char *device, char **patterns, int pattern_count) {
    int kept = 0;
    for (int i = 0; i < test_count; i++) {
        test_case test = tests[i];
        if (!is_selected(&test, device, patterns, pattern_count)) continue;
        tests[i] = tests[kept];
        tests[kept++] = test;
    }
    test_count = kept;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A worker's own output goes to a log, which the parent shows if the worker fails. */
static int work(const settings *options, board *shared) {
    int report = dup(STDOUT_FILENO);
    if (!options->in_process) {
        dup2(options->log_descriptor, STDOUT_FILENO);
        dup2(options->log_descriptor, STDERR_FILENO);
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    for (int index = shared->next++; index < test_count; index = shared->next++) {
        if (!options->in_process && ftruncate(options->log_descriptor, 0) == 0)
            lseek(options->log_descriptor, 0, SEEK_SET);
        shared->running[options->worker] = index;
        alarm(TIME_LIMIT_SECONDS);
        double start = seconds_now();
        const char *reason;
        test_outcome outcome = test_run_case(&tests[index], &reason);
        if (outcome == TEST_FAILED) _exit(1);
        shared->outcomes[outcome == TEST_PASSED ? TEST_PASSED : TEST_SKIPPED]++;
        shared->running[options->worker] = IDLE;
        if (outcome != TEST_PASSED && (options->verbose || strcmp(reason, "no GPU") != 0))
            dprintf(report, "skipped %s: %s\n", tests[index].name, reason);
        else if (options->verbose)
            dprintf(report, "%8.3f s  %s\n", seconds_now() - start, tests[index].name);
        if (outcome == TEST_CUT_SHORT) _exit(WANTS_REPLACING);
    }
    return 0;
}

static pid_t start_worker(char **argv, int worker, int board_descriptor, int log_descriptor) {
    pid_t child = fork();
    if (child != 0) return child;
    char place[64];
    (void)snprintf(place, sizeof place, "%d %d %d", worker, board_descriptor, log_descriptor);
    setenv("BORAX_TEST_WORKER", place, 1);
    test_restart(argv);
    _exit(127);
}

static void show_failure(const char *name, int status, int log_descriptor) {
    printf("FAILED %s", name);
    if (WIFSIGNALED(status)) printf(" (%s)", strsignal(WTERMSIG(status)));
    printf("\n");
    lseek(log_descriptor, 0, SEEK_SET);
    FILE *log = fdopen(dup(log_descriptor), "r");
    if (!log) return;
    char line[2048];
    while (fgets(line, sizeof line, log))
        if (line[0] != '[' || !strncmp(line, "[  ERROR", 8) || !strncmp(line, "[   LINE", 8))
            printf("    %s", line);
    (void)fclose(log);
    (void)fflush(stdout);
}

static int supervise(const settings *options, char **argv, board *shared) {
    pid_t workers[MOST_JOBS];
    int logs[MOST_JOBS], alive = 0;
    /* Spinning OpenMP threads of one worker would starve the others. */
    if (options->jobs > 1) setenv("OMP_WAIT_POLICY", "passive", 0);
    for (; alive < options->jobs; alive++) {
        logs[alive] = memfd_create("log", 0);
        shared->running[alive] = IDLE;
        workers[alive] = start_worker(argv, alive, options->board_descriptor, logs[alive]);
    }
    while (alive > 0) {
        int status, worker = 0;
        pid_t ended = wait(&status);
        if (ended < 0) return 1;
        while (worker < options->jobs && workers[worker] != ended) worker++;
        if (worker == options->jobs) continue;
        int index = atomic_exchange(&shared->running[worker], IDLE);
        bool was_cut_short = index == IDLE && WIFEXITED(status) && WEXITSTATUS(status) == WANTS_REPLACING;
        if (!was_cut_short && (status != 0 || index != IDLE)) {
            shared->outcomes[TEST_FAILED]++;
            show_failure(index == IDLE ? "a worker, between tests" : tests[index].name, status, logs[worker]);
        }
        if (index == IDLE && !was_cut_short)
            alive--;
        else
            workers[worker] = start_worker(argv, worker, options->board_descriptor, logs[worker]);
    }
    return 0;
}

static int usage(void) {
    (void)fputs("usage: borax-tests [--jobs N] [--device cpu|cuda] [--list] [--verbose] [--in-process]\n"
                "                   [SUBSTRING | !SUBSTRING]...\n"
                "--in-process suits a debugger: it starts no worker and stops at the first failure.\n",
                stderr);
    return 2;
}

int main(int argc, char **argv) {
    settings options = {.jobs = bxi_usable_cores()};
    int first = 1;
    for (; first < argc && argv[first][0] == '-'; first++) {
        if (!strcmp(argv[first], "--jobs") && first + 1 < argc)
            options.jobs = (int)strtol(argv[++first], NULL, 10);
        else if (!strcmp(argv[first], "--device") && first + 1 < argc)
            options.device = argv[++first];
        else if (!strcmp(argv[first], "--list"))
            options.list = true;
        else if (!strcmp(argv[first], "--verbose"))
            options.verbose = true;
        else if (!strcmp(argv[first], "--in-process"))
            options.in_process = true;
        else
            return usage();
    }
    if (options.jobs < 1) return usage();
    if (options.jobs > MOST_JOBS) options.jobs = MOST_JOBS;
    if (options.device && strcmp(options.device, "cpu") != 0 && strcmp(options.device, "cuda") != 0) {
        (void)fprintf(stderr, "borax-tests: --device takes cpu or cuda, not %s\n", options.device);
        return 2;
    }
    select_tests(options.device, argv + first, argc - first);
    if (options.list) {
        for (int i = 0; i < test_count; i++) puts(tests[i].name);
        return 0;
    }

    char *place = getenv("BORAX_TEST_WORKER");
    if (place) {
        options.worker = (int)strtol(place, &place, 10);
        options.board_descriptor = (int)strtol(place, &place, 10);
        options.log_descriptor = (int)strtol(place, &place, 10);
        unsetenv("BORAX_TEST_WORKER");
    } else {
        if (options.device && !strcmp(options.device, "cuda") && bx_device_check(BX_CUDA(0)) != BX_OK) {
            (void)fprintf(stderr, "borax-tests: --device cuda needs a GPU: %s\n", bx_last_error());
            return 1;
        }
        options.board_descriptor = memfd_create("board", 0);
        if (ftruncate(options.board_descriptor, sizeof(board)) != 0) return 1;
    }
    board *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, options.board_descriptor, 0);
    if (shared == MAP_FAILED) return 1;
    if (place) return work(&options, shared);

    int status = options.in_process ? work(&options, shared) : supervise(&options, argv, shared);
    printf("%d passed, %d failed, %d skipped\n", shared->outcomes[TEST_PASSED], shared->outcomes[TEST_FAILED],
           shared->outcomes[TEST_SKIPPED]);
    return status || shared->outcomes[TEST_FAILED] || test_count == 0;
}
