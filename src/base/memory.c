#include "base/memory.h"

#include "base/context.h"

#include <pthread.h>
#include <string.h>

/* The countdown serves every thread, so that a test reaches the loader's workers too. */
static atomic_long allocations_until_failure = -1;
static atomic_bool failure_lasts, has_failed, poisoning;

static void plan_failure(long count, bool lasts) {
    allocations_until_failure = -1;
    failure_lasts = lasts;
    if (count >= 0) has_failed = false;
    allocations_until_failure = count;
}

void bxi_fail_allocation_after(long count) {
    plan_failure(count, false);
}

void bxi_exhaust_memory_after(long count) {
    plan_failure(count, true);
}

bool bxi_allocation_has_failed(void) {
    return has_failed;
}

bool bxi_allocation_must_fail(void) {
    long left = atomic_load_explicit(&allocations_until_failure, memory_order_relaxed);
    while (left > 0 || (left == 0 && !failure_lasts))
        if (atomic_compare_exchange_weak(&allocations_until_failure, &left, left - 1)) break;
    if (left == 0) has_failed = true;
    return left == 0;
}

void bxi_poison_allocations(bool enabled) {
    poisoning = enabled;
}

bool bxi_poisoning_allocations(void) {
    return atomic_load_explicit(&poisoning, memory_order_relaxed);
}

/* ---- Asking a garbage collector ---- */

enum {
    MOST_ATTEMPTS = 3
};

typedef struct request {
    bx_memory_hook hook;
    void *context;
    bx_device device;
    size_t bytes;
    int attempt;
    bool may_retry;
} request;

static pthread_mutex_t hook_lock = PTHREAD_MUTEX_INITIALIZER;
static request collector; /* with only its hook and context set */

static void lock_hook(void) {
    pthread_mutex_lock(&hook_lock);
}

static void unlock_hook(void) {
    pthread_mutex_unlock(&hook_lock);
}

__attribute__((constructor)) static void prepare_for_forks(void) {
    pthread_atfork(lock_hook, unlock_hook, unlock_hook);
}

void bx_set_memory_hook(bx_memory_hook hook, void *context) {
    lock_hook();
    collector = (request){.hook = hook, .context = context};
    unlock_hook();
}

static void call_hook(void *argument) {
    request *asked = argument;
    asked->may_retry = asked->hook(asked->device, asked->bytes, asked->attempt, asked->context);
}

bool bxi_ask_for_memory(bx_device device, size_t bytes, int attempt) {
    static _Thread_local bool is_in_hook;
    lock_hook();
    request asked = collector;
    unlock_hook();
    if (!asked.hook || is_in_hook || attempt >= MOST_ATTEMPTS) return false;
    asked.device = device;
    asked.bytes = bytes;
    asked.attempt = attempt;
    is_in_hook = true;
    bxi_run_in_own_context(call_hook, &asked);
    is_in_hook = false;
    return asked.may_retry;
}

/* ---- Allocating ---- */

static bool may_retry(size_t bytes, int attempt) {
    if (bxi_ask_for_memory(BX_CPU, bytes, attempt)) return true;
    bxi_raise_out_of_memory();
    return false;
}

static size_t saturated_product(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

void *bxi_try_malloc(size_t bytes) {
    return bxi_allocation_must_fail() ? NULL : malloc(bytes ? bytes : 1);
}

void *bxi_try_calloc(size_t count, size_t size) {
    return bxi_allocation_must_fail() ? NULL : calloc(count ? count : 1, size ? size : 1);
}

void *bxi_malloc(size_t bytes) {
    for (int attempt = 0;; attempt++) {
        void *memory = bxi_try_malloc(bytes);
        if (memory || !may_retry(bytes, attempt)) return memory;
    }
}

void *bxi_calloc(size_t count, size_t size) {
    for (int attempt = 0;; attempt++) {
        void *memory = bxi_try_calloc(count, size);
        if (memory || !may_retry(saturated_product(count, size), attempt)) return memory;
    }
}

void *bxi_realloc(void *memory, size_t bytes) {
    for (int attempt = 0;; attempt++) {
        void *moved = bxi_allocation_must_fail() ? NULL : reallocarray(memory, bytes ? bytes : 1, 1);
        if (moved || !may_retry(bytes, attempt)) return moved;
    }
}

void *bxi_memdup(const void *data, size_t bytes) {
    void *copy = bxi_malloc(bytes);
    if (copy && bytes) memcpy(copy, data, bytes);
    return copy;
}

char *bxi_strdup(const char *text) {
    return bxi_memdup(text, strlen(text) + 1);
}

bx_status bxi_reserve(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity) return BX_OK;
    size_t grown = *capacity < 8 ? 16 : 2 * *capacity;
    if (grown < needed) grown = needed;

    void *array;
    memcpy(&array, items, sizeof array);
    array = bxi_realloc(array, saturated_product(grown, item_size));
    if (!array) return BX_ERROR_MEMORY;
    memcpy(items, &array, sizeof array);
    *capacity = grown;
    return BX_OK;
}
