#include "base/memory.h"

#include "base/error.h"

#include <string.h>

static _Thread_local long allocations_until_failure = -1;
static atomic_bool poisoning;

void bxi_fail_allocation_after(long count) {
    allocations_until_failure = count;
}

bool bxi_allocation_must_fail(void) {
    return allocations_until_failure >= 0 && allocations_until_failure-- == 0;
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

void *bxi_malloc(size_t bytes) {
    return checked(bxi_allocation_must_fail() ? NULL : malloc(bytes ? bytes : 1));
}

void *bxi_calloc(size_t count, size_t size) {
    return checked(bxi_allocation_must_fail() ? NULL : calloc(count ? count : 1, size ? size : 1));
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
