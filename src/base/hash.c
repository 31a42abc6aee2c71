#include "base/hash.h"

#include "base/object.h"

#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

enum {
    SECRET_WORDS = 24 /* as many as XXH3's own secret has */
};

uint64_t bxi_hash(const void *bytes, size_t count, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes, count, seed);
}

static uint64_t secret[SECRET_WORDS];

/* If the system has no randomness to give, keys are predictable but still correct. */
__attribute__((constructor(101))) static void draw_secret(void) {
    if (getrandom(secret, sizeof secret, GRND_NONBLOCK) == sizeof secret) return;
    for (size_t i = 0; i < BXI_COUNT(secret); i++) secret[i] = bxi_hash(&i, sizeof i, 0);
}

uint64_t bxi_name_key(const char *name, uint64_t attempt) {
    uint64_t key = XXH3_64bits_withSecret(name, strlen(name), secret, sizeof secret);
    return (attempt ? bxi_hash(&key, sizeof key, attempt) : key) | 1U;
}

static uint64_t mix(uint64_t bits) {
    bits *= 0x9e3779b97f4a7c15U;
    return bits ^ (bits >> 32);
}

uint64_t bxi_stored_hash(const void *bytes, size_t count, uint64_t seed) {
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
