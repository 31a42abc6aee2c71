#include "base/recycle.h"

#include "base/context.h"
#include "base/memory.h"
#include "base/threads.h"

/* A sanitizer must see each block freed, to notice its later use. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MOST_KEPT 0
#else
#define MOST_KEPT 128
#endif

enum {
    SIZE_STEP = 32,
    CLASSES = BXI_MOST_RECYCLED_BYTES / SIZE_STEP
};

typedef struct spare {
    struct spare *next;
} spare;

static BXI_FAST_THREAD_LOCAL struct {
    spare *newest[CLASSES];
    int counts[CLASSES];
    bxi_thread_exit exit;
} spares;

void bxi_free_spare_blocks(void) {
    for (int class = 0; class < CLASSES; class ++) {
        for (spare *block; (block = spares.newest[class]); free(block)) spares.newest[class] = block->next;
        spares.counts[class] = 0;
    }
}

void *bxi_take_block(size_t bytes) {
    size_t class = (bytes - 1) / SIZE_STEP;
    spare *block = spares.newest[class];
    if (!block) return bxi_malloc((class + 1) * SIZE_STEP);
    spares.newest[class] = block->next;
    spares.counts[class]--;
    if (!bxi_allocation_must_fail()) return block;
    free(block);
    bxi_raise_out_of_memory();
    return NULL;
}

void bxi_recycle_block(void *block, size_t bytes) {
    size_t class = (bytes - 1) / SIZE_STEP;
    if (!spares.exit.registered) bxi_at_thread_exit(&spares.exit, bxi_free_spare_blocks);
    if (spares.counts[class] >= MOST_KEPT || !spares.exit.registered) {
        free(block);
        return;
    }
    *(spare *)block = (spare){spares.newest[class]};
    spares.newest[class] = block;
    spares.counts[class]++;
}
