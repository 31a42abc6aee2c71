/* What the machine allows this process, and the life of threads. */
#ifndef BORAX_BASE_THREADS_H
#define BORAX_BASE_THREADS_H

#include <borax/base.h>

#include <pthread.h>

/* The cores that affinity and the cgroup's quota allow. */
int bxi_usable_cores(void);

/* Physical memory, or the cgroup's limit if that is lower. */
size_t bxi_usable_memory(void);

/* The threads that this context's CPU kernels may use: one in a forked child, whose OpenMP pool is gone. */
int bxi_thread_count(void);
void bxi_set_thread_count(int count);

/* Whether this process was forked from one that had loaded Borax. */
bool bxi_is_forked_child(void);

/* A monotonic clock. */
double bxi_seconds(void);

/* pthread_create with every signal blocked, since the program's handlers belong on its own threads. */
int bxi_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* Likewise, with a stack of that size, or of the usual one for zero. */
int bxi_start_thread_with_stack(pthread_t *thread, size_t bytes, void *(*run)(void *argument),
                                void *argument);

/* A clean-up to run when the thread exits. It lives in thread-local memory. */
typedef struct bxi_thread_exit {
    void (*run)(void);
    struct bxi_thread_exit *next;
    bool registered;
} bxi_thread_exit;

/* Cheap to repeat. Clean-ups run newest first, and may register more. */
void bxi_at_thread_exit(bxi_thread_exit *cleanup, void (*run)(void));

#endif
