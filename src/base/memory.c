#include "base/memory.h"

#include "base/error.h"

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

static void *checked(void *memory) {
    if (!memory) bxi_raise_out_of_memory();
    return memory;
}

void *bxi_try_malloc(size_t bytes) {
    return bxi_allocation_must_fail() ? NULL : malloc(bytes ? bytes : 1);
}

void *bxi_try_calloc(size_t count, size_t size) {
    return bxi_allocation_must_fail() ? NULL : calloc(count ? count : 1, size ? size : 1);
}

void *bxi_malloc(size_t bytes) {
    return checked(bxi_try_malloc(bytes));
}

void *bxi_calloc(size_t count, size_t size) {
    return checked(bxi_try_calloc(count, size));
}

void *bxi_realloc(void *memory, size_t bytes) {
    return checked(bxi_allocation_must_fail() ? NULL : reallocarray(memory, bytes ? bytes : 1, 1));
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
    array = checked(bxi_allocation_must_fail() ? NULL : reallocarray(array, grown, item_size));
    if (!array) return BX_ERROR_MEMORY;
    memcpy(items, &array, sizeof array);
    *capacity = grown;
    return BX_OK;
}
