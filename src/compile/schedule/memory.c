/* Places temporaries in an arena per device, so that those whose lifetimes do not meet share memory. */
#include "base/memory.h"
#include "compile/schedule/schedule.h"

enum {
    ALIGNMENT = 256
};

typedef struct block {
    bxi_slot *slot;
    size_t first, last; /* steps */
    size_t start, end;  /* bytes */
} block;

static int larger_first(const void *a, const void *b) {
    const bxi_slot *x = ((const block *)a)->slot, *y = ((const block *)b)->slot;
    if (x->storage.bytes != y->storage.bytes) return x->storage.bytes > y->storage.bytes ? -1 : 1;
    return x->index < y->index ? -1 : 1;
}

/* Takes the lowest gap that fits. The blocks before `count` are placed, and are kept in order of address. */
static size_t place(block *blocks, size_t count) {
    block next = blocks[count];
    size_t bytes = (next.slot->storage.bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    for (size_t i = 0; i < count && blocks[i].start < next.start + bytes; i++)
        if (blocks[i].first <= next.last && next.first <= blocks[i].last && blocks[i].end > next.start)
            next.start = blocks[i].end;
    next.end = next.start + bytes;
    next.slot->offset = next.start;
    for (; count > 0 && blocks[count - 1].start > next.start; count--) blocks[count] = blocks[count - 1];
    blocks[count] = next;
    return next.end;
}

static bool needs_arena(const bxi_slot *slot, const bxi_lifetime *lifetimes) {
    const bxi_lifetime *lifetime = &lifetimes[slot->index];
    return slot->kind == BXI_SLOT_TEMPORARY && !slot->home && (lifetime->writers > 0 || lifetime->is_read);
}

static void fill_arena(const bxi_schedule *schedule, const bxi_lifetime *lifetimes, block *blocks,
                       bxi_arena *arena) {
    size_t count = 0;
    for (size_t i = 0; i < schedule->slot_count; i++) {
        bxi_slot *slot = schedule->slots[i];
        const bxi_lifetime *use = &lifetimes[i];
        if (needs_arena(slot, lifetimes) && bx_device_equal(slot->storage.device, arena->device))
            blocks[count++] = (block){slot, use->first_write,
                                      use->last_read > use->last_write ? use->last_read : use->last_write};
    }
    qsort(blocks, count, sizeof *blocks, larger_first);
    for (size_t i = 0; i < count; i++) {
        size_t end = place(blocks, i);
        if (end > arena->bytes) arena->bytes = end;
    }
}

bx_status bxi_plan_memory(bxi_schedule *schedule) {
    const bxi_lifetime *lifetimes = bxi_find_lifetimes(schedule);
    block *blocks = bxi_scope_alloc(schedule->slot_count, sizeof *blocks);
    if (!lifetimes || !blocks) return BX_ERROR_MEMORY;
    size_t capacity = 0;
    for (size_t i = 0; i < schedule->slot_count; i++) {
        bxi_slot *slot = schedule->slots[i];
        if (slot->kind == BXI_SLOT_FOLDED && lifetimes[i].writers > 0) {
            slot->memory = bxi_storage_create(slot->storage.device, slot->storage.bytes);
            if (!slot->memory) return BX_ERROR_MEMORY;
            slot->memory->long_lived = true;
        }
        if (!needs_arena(slot, lifetimes)) continue;
        while (slot->source < schedule->arena_count &&
               !bx_device_equal(schedule->arenas[slot->source].device, slot->storage.device))
            slot->source++;
        if (slot->source < schedule->arena_count) continue;
        BXI_TRY(
            bxi_reserve(&schedule->arenas, &capacity, schedule->arena_count + 1, sizeof *schedule->arenas));
        bxi_arena *arena = &schedule->arenas[schedule->arena_count++];
        *arena = (bxi_arena){slot->storage.device};
        fill_arena(schedule, lifetimes, blocks, arena);
    }
    return BX_OK;
}
