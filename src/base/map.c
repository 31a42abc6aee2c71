#include "base/map.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>
#include <sys/random.h>

static uint64_t mix(uint64_t bits) {
    bits *= 0x9e3779b97f4a7c15U;
    return bits ^ (bits >> 32);
}

uint64_t bxi_hash(const void *bytes, size_t count, uint64_t seed) {
    const unsigned char *next = bytes;
    uint64_t hash = mix(seed + count), word;
    for (; count >= sizeof word; count -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    if (count) memcpy(&word, next, count);
    return mix(mix(hash ^ word));
}

uint64_t bxi_quick_hash(const void *bytes, size_t count) {
    const unsigned char *next = bytes;
    uint64_t sum = 0, word;
    for (uint64_t place = 0; count >= sizeof word; count -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        place += 0xd6e8feb86659fd93U;
        sum += mix(word ^ place);
    }
    return bxi_hash(next, count, sum);
}

static uint64_t secret[2] = {0xa0761d6478bd642fU, 0xe7037ed1a0b428dbU};

/* If the system has no randomness to give, keys are predictable but still correct. */
__attribute__((constructor(101))) static void draw_secret(void) {
    if (getrandom(secret, sizeof secret, GRND_NONBLOCK) > 0) secret[1] |= 1U;
}

/*
 * Folds the high half of a 128-bit product into the low. With the low half alone, flipping an input's top bit
 * would have the same effect for every secret, which would let a file plant collisions.
 */
static uint64_t mix_secretly(uint64_t bits) {
    __uint128_t product = (__uint128_t)(bits ^ secret[0]) * secret[1];
    return mix((uint64_t)(product >> 64) ^ (uint64_t)product);
}

uint64_t bxi_name_key(const char *name, uint64_t attempt) {
    uint64_t key = mix_secretly(attempt);
    for (size_t rest = strlen(name), count; rest; rest -= count, name += count) {
        uint64_t word = 0;
        count = rest < sizeof word ? rest : sizeof word;
        memcpy(&word, name, count);
        key = mix_secretly(key ^ word);
    }
    return key | 1U;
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
