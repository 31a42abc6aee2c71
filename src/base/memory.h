/* Host allocation for everything but tensor elements. A failure raises BX_ERROR_MEMORY and gives NULL. */
#ifndef BORAX_BASE_MEMORY_H
#define BORAX_BASE_MEMORY_H

#include <borax/context.h>

#include <stdlib.h>

/* Release all of these with free. A size of zero is not a failure. */
void *bxi_malloc(size_t bytes);
void *bxi_calloc(size_t count, size_t size);
void *bxi_realloc(void *memory, size_t bytes); /* a failure leaves `memory` as it was */
void *bxi_memdup(const void *data, size_t bytes);
char *bxi_strdup(const char *text);

/* These raise nothing, for callers that can do without the memory. */
void *bxi_try_malloc(size_t bytes);
void *bxi_try_calloc(size_t count, size_t size);

/* Grows the array that `items` points to so that it holds `needed` items. On failure it is unchanged. */
bx_status bxi_reserve(void *items, size_t *capacity, size_t needed, size_t item_size);

/*
 * For an allocator that has failed `attempt` + 1 times in a row, and holds none of its locks: asks the
 * program's hook to free something. Returns whether to try again.
 */
bool bxi_ask_for_memory(bx_device device, size_t bytes, int attempt);

/* For tests: the allocation after the next `count`, on any thread, fails. Negative turns that off. */
void bxi_fail_allocation_after(long count);

/* Likewise, but every later one fails too. */
void bxi_exhaust_memory_after(long count);

/* Whether the failure that was last planned has happened. */
bool bxi_allocation_has_failed(void);

/* Whether a test wants this allocation to fail. Allocators that bypass bxi_malloc ask it too. */
bool bxi_allocation_must_fail(void);

/* For tests: backends fill fresh tensor memory with 0xFF bytes, so that an unwritten output shows. */
void bxi_poison_allocations(bool enabled);
bool bxi_poisoning_allocations(void);

#endif
