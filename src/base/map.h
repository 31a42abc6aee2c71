/* A hash table from non-zero 64-bit keys to numbers. Not synchronised. */
#ifndef BORAX_BASE_MAP_H
#define BORAX_BASE_MAP_H

#include <borax/base.h>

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

/* Fast, the same in every process, and not cryptographic. */
uint64_t bxi_hash(const void *bytes, size_t count, uint64_t seed);

/*
 * A faster and weaker hash, for tables in memory that also compare their keys. It mixes each word
 * independently, so the processor can work on several at once.
 */
uint64_t bxi_quick_hash(const void *bytes, size_t count);

/*
 * A map's key for a name that a file may have chosen. It differs from process to process, so that no file can
 * hold many names that collide. Each `attempt` gives another key.
 */
uint64_t bxi_name_key(const char *name, uint64_t attempt);

#endif
