#include "faults/ledger.h"

#include "base/recycle.h"
#include "core/fuse_memo.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The linker's --wrap sends this program's calls here. Calls inside shared libraries go straight to libc. */
void *real_malloc(size_t bytes) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_reallocarray(void *block, size_t count, size_t size) __asm__("__real_reallocarray");
void real_free(void *block) __asm__("__real_free");
void *counted_malloc(size_t bytes) __asm__("__wrap_malloc");
void *counted_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *counted_reallocarray(void *block, size_t count, size_t size) __asm__("__wrap_reallocarray");
void counted_free(void *block) __asm__("__wrap_free");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_open;
static void *tree;
static atomic_size_t live;

static int compare(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *enter(void *block) {
    if (!is_open || !block) return block;
    pthread_mutex_lock(&lock);
    if (is_open && !tfind(block, &tree, compare) && tsearch(block, &tree, compare)) live++;
    pthread_mutex_unlock(&lock);
    return block;
}

static void strike_out(const void *block) {
    if (!is_open || !block) return;
    pthread_mutex_lock(&lock);
    if (tdelete(block, &tree, compare)) live--;
    pthread_mutex_unlock(&lock);
}

void *counted_malloc(size_t bytes) {
    return enter(real_malloc(bytes));
}

void *counted_calloc(size_t count, size_t size) {
    return enter(real_calloc(count, size));
}

void *counted_reallocarray(void *block, size_t count, size_t size) {
    strike_out(block);
    void *moved = real_reallocarray(block, count, size);
    enter(moved ? moved : block);
    return moved;
}

void counted_free(void *block) {
    strike_out(block);
    real_free(block);
}

static void empty_thread_caches(void) {
    bxi_memo_clear();
    bxi_free_spare_blocks();
}

void ledger_open(void) {
    empty_thread_caches();
    is_open = true;
}

static void leave_alone(void *block) {
    (void)block;
}

/* LeakSanitizer would take the tree for an owner of the blocks in it. */
void ledger_close(void) {
    pthread_mutex_lock(&lock);
    is_open = false;
    tdestroy(tree, leave_alone);
    tree = NULL;
    live = 0;
    pthread_mutex_unlock(&lock);
}

size_t ledger_live_blocks(void) {
    empty_thread_caches();
    return live;
}
