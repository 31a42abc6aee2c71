#include "backend/cpu/parallel.h"

#include "base/threads.h"

#include <omp.h>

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
