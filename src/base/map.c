#include "base/map.h"

#include "base/error.h"
#include "base/memory.h"

/* Keys may be addresses or small numbers, whose low bits alone would cluster. */
static uint64_t mix(uint64_t bits) {
    bits *= 0x9e3779b97f4a7c15U;
    return bits ^ (bits >> 32);
}

/* The entry that holds the key, or the free one where it belongs. */
static bxi_map_entry *probe(const bxi_map *map, uint64_t key) {
    size_t mask = map->capacity - 1, index = mix(key) & mask;
    while (map->entries[index].key && map->entries[index].key != key) index = (index + 1) & mask;
    return &map->entries[index];
}

bool bxi_map_get(const bxi_map *map, uint64_t key, size_t *value) {
    if (!map->count) return false;
    const bxi_map_entry *entry = probe(map, key);
    if (entry->key && value) *value = entry->value;
    return entry->key != 0;
}

static bx_status grow(bxi_map *map) {
    bxi_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 32};
    grown.entries = bxi_calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key) *probe(&grown, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = grown;
    return BX_OK;
}

bx_status bxi_map_put(bxi_map *map, uint64_t key, size_t value) {
    if (2 * map->count >= map->capacity) BXI_TRY(grow(map));
    bxi_map_entry *entry = probe(map, key);
    map->count += entry->key == 0;
    *entry = (bxi_map_entry){key, value};
    return BX_OK;
}

void bxi_map_clear(bxi_map *map) {
    free(map->entries);
    *map = (bxi_map){0};
}
