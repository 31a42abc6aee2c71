/* A hash table from non-zero 64-bit keys to numbers. Not synchronised. */
#ifndef BORAX_BASE_MAP_H
#define BORAX_BASE_MAP_H

#include "base/hash.h"

typedef struct bxi_map_entry {
    uint64_t key; /* zero when free */
    size_t value;
} bxi_map_entry;

/* Starts zeroed. */
typedef struct bxi_map {
    bxi_map_entry *entries;
    size_t count, capacity;
} bxi_map;

/* `value` may be NULL. */
bool bxi_map_get(const bxi_map *map, uint64_t key, size_t *value);
bx_status bxi_map_put(bxi_map *map, uint64_t key, size_t value);
void bxi_map_clear(bxi_map *map);

#endif
