#include "base/cache.h"

#include "base/map.h"
#include "base/memory.h"

#include <string.h>

struct bxi_cache_entry {
    bxi_cache_entry *next_in_bucket, *newer, *older;
    void *object;
    uint64_t hash;
    size_t key_size, bytes;
    unsigned char key[];
};

/* The link that points to the key's entry, or the NULL one that ends its bucket. */
static bxi_cache_entry **find(const bxi_cache *cache, const void *key, size_t key_size, uint64_t hash) {
    bxi_cache_entry **link = &cache->buckets[hash & (cache->bucket_count - 1)];
    for (; *link; link = &(*link)->next_in_bucket)
        if ((*link)->hash == hash && (*link)->key_size == key_size && !memcmp((*link)->key, key, key_size))
            break;
    return link;
}

static void leave_queue(bxi_cache *cache, const bxi_cache_entry *entry) {
    *(entry->newer ? &entry->newer->older : &cache->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry->newer;
}

static void join_queue(bxi_cache *cache, bxi_cache_entry *entry) {
    entry->newer = NULL;
    entry->older = cache->newest;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = entry;
    cache->newest = entry;
}

/* Outside the lock, since an object's destructor may use caches itself. */
static void destroy_entries(bxi_cache_entry *newest) {
    while (newest) {
        bxi_cache_entry *older = newest->older;
        bxi_release(newest->object);
        free(newest);
        newest = older;
    }
}

void *bxi_cache_get(bxi_cache *cache, const void *key, size_t key_size) {
    uint64_t hash = bxi_hash(key, key_size, 0);
    pthread_mutex_lock(&cache->lock);
    bxi_cache_entry *entry = cache->buckets ? *find(cache, key, key_size, hash) : NULL;
    if (entry) {
        leave_queue(cache, entry);
        join_queue(cache, entry);
    }
    void *object = entry ? bxi_retain(entry->object) : NULL;
    pthread_mutex_unlock(&cache->lock);
    return object;
}

static void drop(bxi_cache *cache, bxi_cache_entry *entry, bxi_cache_entry **dropped) {
    *find(cache, entry->key, entry->key_size, entry->hash) = entry->next_in_bucket;
    leave_queue(cache, entry);
    cache->count--;
    cache->bytes -= entry->bytes;
    entry->older = *dropped;
    *dropped = entry;
}

/* Returns the entries that made way. */
static bxi_cache_entry *insert(bxi_cache *cache, bxi_cache_entry *entry) {
    bxi_cache_entry *dropped = NULL, *same = *find(cache, entry->key, entry->key_size, entry->hash);
    if (same) drop(cache, same, &dropped);
    while (cache->oldest && (cache->count >= cache->limit || cache->bytes + entry->bytes > cache->most_bytes))
        drop(cache, cache->oldest, &dropped);
    *find(cache, entry->key, entry->key_size, entry->hash) = entry;
    join_queue(cache, entry);
    cache->count++;
    cache->bytes += entry->bytes;
    return dropped;
}

void bxi_cache_put(bxi_cache *cache, const void *key, size_t key_size, void *object) {
    bxi_cache_put_sized(cache, key, key_size, object, 0);
}

void bxi_cache_put_sized(bxi_cache *cache, const void *key, size_t key_size, void *object, size_t bytes) {
    bxi_cache_entry *entry = bxi_try_malloc(sizeof *entry + key_size);
    if (!entry) return;
    *entry = (bxi_cache_entry){.object = bxi_retain(object),
                               .hash = bxi_hash(key, key_size, 0),
                               .key_size = key_size,
                               .bytes = bytes};
    memcpy(entry->key, key, key_size);

    pthread_mutex_lock(&cache->lock);
    if (!cache->buckets) {
        cache->bucket_count = 1;
        while (cache->bucket_count < cache->limit) cache->bucket_count *= 2;
        cache->buckets = bxi_try_calloc(cache->bucket_count, sizeof(bxi_cache_entry *));
    }
    bxi_cache_entry *dropped = cache->buckets ? insert(cache, entry) : entry;
    pthread_mutex_unlock(&cache->lock);
    destroy_entries(dropped);
}

void bxi_cache_clear(bxi_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    bxi_cache_entry *entry = cache->newest;
    free(cache->buckets);
    cache->buckets = NULL;
    cache->newest = cache->oldest = NULL;
    cache->count = cache->bytes = 0;
    pthread_mutex_unlock(&cache->lock);
    destroy_entries(entry);
}
