#include "base/threads.h"

#include "base/cgroup.h"
#include "base/context.h"
#include "base/memory.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_once_t limits_once = PTHREAD_ONCE_INIT;
static int usable_cores, default_threads;
static size_t usable_memory;

static bool is_forked_child;
static pthread_key_t exit_key;
static bool has_exit_key;

static void read_limits(void) {
    bxi_cgroup_limits limits = bxi_cgroup_read("/proc/self/cgroup", "/sys/fs/cgroup");
    cpu_set_t allowed;
    usable_cores = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : (int)sysconf(_SC_NPROCESSORS_ONLN);
    if (limits.cores && limits.cores < usable_cores) usable_cores = limits.cores;
    if (usable_cores < 1) usable_cores = 1;

    const char *wanted = getenv("OMP_NUM_THREADS");
    long threads = wanted ? strtol(wanted, NULL, 10) : 0;
    default_threads = threads > 0 && threads < usable_cores ? (int)threads : usable_cores;

    usable_memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (limits.memory && limits.memory < usable_memory) usable_memory = limits.memory;
}

int bxi_usable_cores(void) {
    pthread_once(&limits_once, read_limits);
    return usable_cores;
}

size_t bxi_usable_memory(void) {
    pthread_once(&limits_once, read_limits);
    return usable_memory;
}

int bxi_thread_count(void) {
    if (is_forked_child) return 1;
    int chosen = bxi_current_context()->thread_count;
    if (chosen) return chosen;
    pthread_once(&limits_once, read_limits);
    return default_threads;
}

void bxi_set_thread_count(int count) {
    bxi_current_context()->thread_count = count;
}

bool bxi_is_forked_child(void) {
    return is_forked_child;
}

double bxi_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int bxi_start_thread_with_stack(pthread_t *thread, size_t bytes, void *(*run)(void *argument),
                                void *argument) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error) return error;
    if (bytes) error = pthread_attr_setstacksize(&attributes, bytes);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!error)
        error = bxi_allocation_must_fail() ? EAGAIN : pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

int bxi_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument) {
    return bxi_start_thread_with_stack(thread, 0, run, argument);
}

static void note_fork(void) {
    is_forked_child = true;
}

static void run_cleanups(void *newest) {
    for (bxi_thread_exit *cleanup = newest; cleanup; cleanup = pthread_getspecific(exit_key)) {
        pthread_setspecific(exit_key, cleanup->next);
        cleanup->registered = false;
        cleanup->run();
    }
}

__attribute__((constructor(101))) static void initialise(void) {
    pthread_atfork(NULL, NULL, note_fork);
    has_exit_key = pthread_key_create(&exit_key, run_cleanups) == 0;
}

void bxi_at_thread_exit(bxi_thread_exit *cleanup, void (*run)(void)) {
    if (cleanup->registered || !has_exit_key) return;
    cleanup->run = run;
    cleanup->next = pthread_getspecific(exit_key);
    cleanup->registered = pthread_setspecific(exit_key, cleanup) == 0;
}
