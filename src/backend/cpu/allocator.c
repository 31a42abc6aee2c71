#include "backend/cpu/allocator.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/threads.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

/* From this size on, a block that leaves the cache goes back to the system at once. */
#define MAPPED_BYTES ((size_t)256 << 10)
#define REGION_BYTES ((size_t)64 << 20)
#define ALWAYS_CACHED_BYTES ((size_t)32 << 20)
#define LARGEST_BYTES ((size_t)1 << 62)

enum {
    CLASS_BITS = 3, /* eight classes per doubling waste at most an eighth */
    CLASS_COUNT = 64 << CLASS_BITS,
};

/* Takes up the cache line before the data. */
typedef struct block {
    LIST_ENTRY(block) by_class;
    TAILQ_ENTRY(block) by_age;
    size_t bytes;
    size_t size_class;
} block;

static struct {
    pthread_mutex_t lock;
    LIST_HEAD(, block) classes[CLASS_COUNT];
    TAILQ_HEAD(, block) oldest_first;
    size_t live, peak, cached;
    size_t high_water; /* the most that was live since the last trim; unlike `peak`, users cannot reset it */
    size_t limit;      /* zero until needed */
    char *region;      /* mapped, and not yet given out */
    size_t region_bytes;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .oldest_first = TAILQ_HEAD_INITIALIZER(pool.oldest_first)};

static void lock(void) {
    pthread_mutex_lock(&pool.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&pool.lock);
}

__attribute__((constructor)) static void hold_lock_across_fork(void) {
    pthread_atfork(lock, unlock, unlock);
}

static char *data_of(block *header) {
    return (char *)header + BXI_CACHE_LINE;
}

/* Rounds `bytes` up to the size of its class. */
static size_t classify(size_t *bytes) {
    size_t last_line = *bytes ? (*bytes - 1) / BXI_CACHE_LINE : 0;
    int shift = 63 - __builtin_clzll(last_line | (1U << CLASS_BITS)) - CLASS_BITS;
    size_t step = last_line >> shift;
    *bytes = ((step + 1) << shift) * BXI_CACHE_LINE;
    return ((size_t)shift << CLASS_BITS) + step;
}

/* The functions from here to bxi_cpu_allocate need the lock. */

static size_t mapped_size(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + BXI_CACHE_LINE + page - 1) / page * page;
}

static void *map_pages(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static void drop_region(void) {
    if (pool.region_bytes) munmap(pool.region, pool.region_bytes);
    pool.region_bytes = 0;
}

/* Blocks are cut from a larger region, to share huge pages. Faults on small pages can outlast a kernel. */
static block *system_allocate(size_t bytes) {
    if (bytes < MAPPED_BYTES) return aligned_alloc(BXI_CACHE_LINE, bytes + BXI_CACHE_LINE);
    size_t total = mapped_size(bytes);
    if (total > REGION_BYTES / 2) return map_pages(total);
    if (total > pool.region_bytes) {
        drop_region();
        pool.region = map_pages(REGION_BYTES);
        if (!pool.region) return map_pages(total);
        pool.region_bytes = REGION_BYTES;
    }
    pool.region += total;
    pool.region_bytes -= total;
    return (block *)(pool.region - total);
}

static void system_free(block *header) {
    ASAN_UNPOISON_MEMORY_REGION(data_of(header), header->bytes);
    if (header->bytes < MAPPED_BYTES)
        free(header);
    else
        munmap(header, mapped_size(header->bytes));
}

static size_t current_limit(void) {
    if (!pool.limit) pool.limit = bxi_usable_memory();
    return pool.limit;
}

static size_t room_below_limit(void) {
    return current_limit() > pool.live ? pool.limit - pool.live : 0;
}

static void uncache(block *header) {
    LIST_REMOVE(header, by_class);
    TAILQ_REMOVE(&pool.oldest_first, header, by_age);
    pool.cached -= header->bytes;
}

static void shrink_cache_to(size_t bytes) {
    for (block *header = TAILQ_FIRST(&pool.oldest_first), *next; header && pool.cached > bytes;
         header = next) {
        next = TAILQ_NEXT(header, by_age);
        uncache(header);
        system_free(header);
    }
}

static block *grow(size_t bytes, size_t size_class) {
    size_t room = room_below_limit();
    if (bytes > room) return NULL;
    /* A repeating workload misses no more after its first round, so only changing sizes evict anything. */
    size_t worth_keeping = pool.high_water > ALWAYS_CACHED_BYTES ? pool.high_water : ALWAYS_CACHED_BYTES;
    shrink_cache_to(worth_keeping < room - bytes ? worth_keeping : room - bytes);
    block *header = system_allocate(bytes);
    if (!header) {
        shrink_cache_to(0);
        header = system_allocate(bytes);
    }
    if (header) *header = (block){.bytes = bytes, .size_class = size_class};
    return header;
}

static block *take(size_t bytes) {
    size_t size_class = classify(&bytes);
    block *header = LIST_FIRST(&pool.classes[size_class]);
    if (header)
        uncache(header);
    else
        header = grow(bytes, size_class);
    if (!header) return NULL;
    pool.live += bytes;
    if (pool.live > pool.peak) pool.peak = pool.live;
    if (pool.live > pool.high_water) pool.high_water = pool.live;
    return header;
}

void *bxi_cpu_allocate(size_t bytes) {
    block *header = NULL;
    for (int attempt = 0; bytes <= LARGEST_BYTES; attempt++) {
        lock();
        header = bxi_allocation_must_fail() ? NULL : take(bytes);
        unlock();
        if (header || !bxi_ask_for_memory(BX_CPU, bytes, attempt)) break;
    }
    if (!header) {
        bx_memory_info stats;
        bxi_cpu_memory_query(0, &stats);
        bxi_raise(BX_ERROR_MEMORY,
                  "out of memory on cpu: %zu bytes are needed, with %zu in use and a limit of %zu", bytes,
                  stats.live_bytes, stats.limit_bytes);
        return NULL;
    }
    char *data = data_of(header);
    ASAN_POISON_MEMORY_REGION(data, header->bytes);
    ASAN_UNPOISON_MEMORY_REGION(data, bytes);
    if (bxi_poisoning_allocations()) memset(data, 0xFF, bytes);
    return data;
}

void bxi_cpu_free(void *data) {
    if (!data) return;
    block *header = (block *)((char *)data - BXI_CACHE_LINE);
    ASAN_POISON_MEMORY_REGION(data, header->bytes);
    lock();
    pool.live -= header->bytes;
    pool.cached += header->bytes;
    LIST_INSERT_HEAD(&pool.classes[header->size_class], header, by_class);
    TAILQ_INSERT_TAIL(&pool.oldest_first, header, by_age);
    shrink_cache_to(room_below_limit());
    unlock();
}

void bxi_cpu_memory_query(int index, bx_memory_info *stats) {
    (void)index;
    lock();
    stats->live_bytes = pool.live;
    stats->peak_bytes = pool.peak;
    stats->cached_bytes = pool.cached;
    stats->limit_bytes = current_limit();
    unlock();
}

void bxi_cpu_memory_reset_peak(int index) {
    (void)index;
    lock();
    pool.peak = pool.live;
    unlock();
}

void bxi_cpu_memory_set_limit(int index, size_t bytes) {
    (void)index;
    lock();
    pool.limit = bytes;
    shrink_cache_to(room_below_limit());
    unlock();
}

bx_status bxi_cpu_memory_trim(int index) {
    (void)index;
    lock();
    shrink_cache_to(0);
    drop_region();
    pool.high_water = pool.live;
    unlock();
    return BX_OK;
}
