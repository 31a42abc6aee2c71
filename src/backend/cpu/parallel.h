/* Splitting a kernel's tasks among threads. */
#ifndef BORAX_BACKEND_CPU_PARALLEL_H
#define BORAX_BACKEND_CPU_PARALLEL_H

#include <stdint.h>

static inline int64_t bxi_smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t bxi_larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t bxi_divide_up(int64_t count, int64_t step) {
    return (count + step - 1) / step;
}

typedef struct bxi_range {
    int64_t begin, end;
} bxi_range;

static inline int64_t bxi_range_length(bxi_range range) {
    return range.end - range.begin;
}

/* `count` from `begin` on, or fewer where they would pass `limit`. */
static inline bxi_range bxi_range_from(int64_t begin, int64_t count, int64_t limit) {
    return (bxi_range){begin, bxi_smaller(begin + count, limit)};
}

/* One of `parts` nearly equal parts of `count`. */
static inline bxi_range bxi_part_of(int64_t count, int64_t parts, int64_t part) {
    return (bxi_range){count * part / parts, count * (part + 1) / parts};
}

/* Of the cells start + k * step for k below size, how many lie before `limit`. */
static inline int64_t bxi_taps_before(int64_t limit, int64_t start, int64_t step, int64_t size) {
    return limit <= start ? 0 : bxi_smaller(size, bxi_divide_up(limit - start, step));
}

/* The threads worth using for `tasks` that together cost about as much as `work` vectorised additions. */
int bxi_threads_for(int64_t tasks, double work);

/* Does tasks [begin, end). It runs on a pool thread, so it must not raise errors or launch kernels. */
typedef void bxi_task_range(const void *context, int thread, int64_t begin, int64_t end);

/* Gives each of at most `threads` threads one range. A single thread never enters OpenMP. */
void bxi_parallel(int threads, int64_t tasks, bxi_task_range *run, const void *context);

/* As above, a task at a time. A thread that has done its range takes tasks from the others' ranges. */
void bxi_parallel_stealing(int threads, int64_t tasks, bxi_task_range *run, const void *context);

#endif
