#include "backend/cpu/parallel.h"

#include "base/threads.h"

#include <omp.h>
#include <stdatomic.h>

/* Below this, waking the pool costs more than it saves. */
#define LEAST_PARALLEL_WORK 65536.0

int bxi_threads_for(int64_t tasks, double work) {
    /* All or one: OpenMP ends the threads that a smaller team leaves out, and must start them again later. */
    return tasks > 1 && work >= LEAST_PARALLEL_WORK ? bxi_thread_count() : 1;
}

/* Streamed stores are not ordered with later ones until a fence. */
static void finish_stores(void) {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

void bxi_parallel(int threads, int64_t tasks, bxi_task_range *run, const void *context) {
    if (threads == 1) {
        run(context, 0, 0, tasks);
        finish_stores();
        return;
    }
#pragma omp parallel num_threads(threads)
    {
        int thread = omp_get_thread_num(), team = omp_get_num_threads();
        int64_t share = tasks / team, extra = tasks % team;
        int64_t begin = thread * share + bxi_smaller(thread, extra), end = begin + share + (thread < extra);
        if (begin < end) run(context, thread, begin, end);
        finish_stores();
    }
}

enum {
    MOST_QUEUES = 64
};

/* A cache line to itself. */
typedef struct queue {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} queue;

typedef struct shared_work {
    queue *queues;
    int count;
    bxi_task_range *run;
    const void *context;
} shared_work;

static void drain_queues(const void *context, int thread, int64_t begin, int64_t end) {
    (void)end;
    const shared_work *work = context;
    for (int i = 0; i < work->count; i++) {
        queue *from = &work->queues[(begin + i) % work->count];
        while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
            int64_t task = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
            if (task < from->end) work->run(work->context, thread, task, task + 1);
        }
    }
}

void bxi_parallel_stealing(int threads, int64_t tasks, bxi_task_range *run, const void *context) {
    if (threads == 1 || tasks <= threads) {
        bxi_parallel(threads, tasks, run, context);
        return;
    }
    queue queues[MOST_QUEUES];
    shared_work work = {
        .queues = queues, .count = (int)bxi_smaller(threads, MOST_QUEUES), .run = run, .context = context};
    for (int i = 0; i < work.count; i++) {
        atomic_init(&queues[i].next, tasks * i / work.count);
        queues[i].end = tasks * (i + 1) / work.count;
    }
    bxi_parallel(threads, threads, drain_queues, &work);
}
