/* A bounded, thread-safe cache from byte strings to counted objects, dropping the least recently used. */
#ifndef BORAX_BASE_CACHE_H
#define BORAX_BASE_CACHE_H

#include "base/object.h"

#include <borax/base.h>

#include <pthread.h>

typedef struct bxi_cache_entry bxi_cache_entry;

typedef struct bxi_cache {
    pthread_mutex_t lock;
    size_t limit, count, bucket_count;
    size_t most_bytes, bytes; /* of the objects whose sizes it was told */
    bxi_cache_entry **buckets;
    bxi_cache_entry *newest, *oldest;
} bxi_cache;

#define BXI_CACHE_INIT(most_entries)                                                                         \
    { .lock = PTHREAD_MUTEX_INITIALIZER, .limit = (most_entries) }

/* A new reference, or NULL. Keys are compared as bytes, so zero a struct's padding. */
void *bxi_cache_get(bxi_cache *cache, const void *key, size_t key_size);

/* Takes its own reference, replacing any entry with that key. Short of memory, it caches nothing. */
void bxi_cache_put(bxi_cache *cache, const void *key, size_t key_size, void *object);

/* Likewise, and drops older entries while the sizes add up to more than `most_bytes`. */
void bxi_cache_put_sized(bxi_cache *cache, const void *key, size_t key_size, void *object, size_t bytes);

void bxi_cache_clear(bxi_cache *cache);

#endif
