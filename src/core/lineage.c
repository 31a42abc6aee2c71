#include "core/lineage.h"

#include "base/memory.h"

enum {
    RING_ENTRIES = 1 << 16
};

/*
 * Two parents; an op with more takes a chain of entries. Threads write without a lock, so a reader trusts an
 * entry only if its seal fits both its contents and the number that was asked for.
 */
typedef struct entry {
    atomic_uint_fast64_t ids[2];
    atomic_uint_fast64_t distances; /* back to each parent's origin, in 32 bits; zero if it has none */
    atomic_uint_fast64_t seal;
} entry;

static entry ring[RING_ENTRIES];
static atomic_uint_fast64_t next_entry = BXI_FIRST_ENTRY;

uint64_t bxi_lineage_now(void) {
    return atomic_load_explicit(&next_entry, memory_order_relaxed);
}

bool bxi_lineage_is_forgotten(uint64_t origin) {
    return origin >= BXI_FIRST_ENTRY && bxi_lineage_now() - origin > RING_ENTRIES;
}

static inline uint64_t seal_of(uint64_t number, uint64_t first_id, uint64_t second_id, uint64_t distances) {
    const uint64_t odd = 0x9e3779b97f4a7c15U;
    return ((first_id * odd + second_id) * odd + distances) * odd + number;
}

static inline uint64_t distance_back(uint64_t number, uint64_t origin) {
    return origin >= BXI_FIRST_ENTRY && number - origin <= RING_ENTRIES ? number - origin : 0;
}

static inline uint64_t write_entry(bxi_ancestor first, bxi_ancestor second) {
    uint64_t number = atomic_fetch_add_explicit(&next_entry, 1, memory_order_relaxed);
    uint64_t distances = distance_back(number, first.origin) << 32U | distance_back(number, second.origin);
    entry *place = &ring[number % RING_ENTRIES];
    atomic_store_explicit(&place->ids[0], first.id, memory_order_relaxed);
    atomic_store_explicit(&place->ids[1], second.id, memory_order_relaxed);
    atomic_store_explicit(&place->distances, distances, memory_order_relaxed);
    atomic_store_explicit(&place->seal, seal_of(number, first.id, second.id, distances),
                          memory_order_relaxed);
    return number;
}

static bool read_entry(uint64_t number, bxi_ancestor parents[2]) {
    const entry *place = &ring[number % RING_ENTRIES];
    uint64_t distances = atomic_load_explicit(&place->distances, memory_order_relaxed);
    const uint64_t back[] = {distances >> 32U, distances & UINT32_MAX};
    for (int i = 0; i < 2; i++)
        parents[i] = (bxi_ancestor){.id = atomic_load_explicit(&place->ids[i], memory_order_relaxed),
                                    .origin = back[i] ? number - back[i] : BXI_ORIGIN_UNSET};
    return atomic_load_explicit(&place->seal, memory_order_relaxed) ==
           seal_of(number, parents[0].id, parents[1].id, distances);
}

void bxi_lineage_add_parent(bxi_ancestor *parents, bxi_ancestor parent) {
    bool is_first = !parents->id && !parents->origin;
    *parents = is_first ? parent : (bxi_ancestor){.origin = write_entry(*parents, parent)};
}

uint64_t bxi_lineage_finish(bxi_ancestor parents) {
    if (parents.id) return write_entry(parents, (bxi_ancestor){0});
    return parents.origin ? parents.origin : BXI_ORIGIN_CONSTANT;
}

static uint64_t origin_of_results(const bxi_call *call) {
    bxi_ancestor parents = {0};
    if (call->op->flags & BXI_OP_NO_GRADIENT) return BXI_ORIGIN_CONSTANT;
    for (int i = 0; i < call->in_count; i++) {
        const bxi_value *value = call->in[i]->value;
        if (!value->weak && bxi_is_differentiable(value->array.dtype))
            bxi_lineage_add_parent(&parents, (bxi_ancestor){value->id, value->origin});
    }
    return bxi_lineage_finish(parents);
}

void bxi_lineage_note_call(const bxi_call *call) {
    uint64_t origin = BXI_ORIGIN_UNSET;
    for (int i = 0; i < call->out_count; i++) {
        bxi_value *value = call->out[i] ? call->out[i]->value : NULL;
        if (!value || value->origin || !bxi_is_differentiable(value->array.dtype)) continue;
        if (!origin) origin = origin_of_results(call);
        value->origin = origin;
    }
}

static bool is_new(const bxi_lineage_search *search, uint64_t origin) {
    return origin >= BXI_FIRST_ENTRY && origin >= search->oldest && !bxi_map_get(&search->seen, origin, NULL);
}

bool bxi_lineage_find(bxi_lineage_search *search, uint64_t origin) {
    uint64_t *waiting = NULL;
    size_t count = 0, capacity = 0;
    bool is_found = false;
    for (uint64_t number = origin; !is_found; number = waiting[--count]) {
        bxi_ancestor parents[2];
        if (is_new(search, number) && read_entry(number, parents)) {
            if (bxi_map_put(&search->seen, number, 0) ||
                bxi_reserve(&waiting, &capacity, count + 2, sizeof *waiting))
                break;
            for (int i = 0; i < 2 && !is_found; i++) {
                is_found = parents[i].id && search->visit(search->context, parents[i].id, number);
                waiting[count++] = parents[i].origin;
            }
        }
        if (!count) break;
    }
    free(waiting);
    /* Some of the entries on the way lead to what was found. */
    if (is_found) bxi_map_clear(&search->seen);
    return is_found;
}
