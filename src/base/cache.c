#include "base/cache.h"

#include "base/map.h"
#include "base/memory.h"

#include <string.h>

struct bxi_cache_entry {
    bxi_cache_entry *next_in_bucket, *newer, *older;
    void *object;
    uint64_t hash;
    size_t key_size;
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

static void destroy_entry(bxi_cache_entry *entry) {
    if (entry) bxi_release(entry->object);
    free(entry);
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

/* Returns the entry that made way, if any. */
static bxi_cache_entry *insert(bxi_cache *cache, bxi_cache_entry *entry) {
    bxi_cache_entry *dropped = *find(cache, entry->key, entry->key_size, entry->hash);
    if (!dropped && cache->count >= cache->limit) dropped = cache->oldest;
    if (dropped) {
        *find(cache, dropped->key, dropped->key_size, dropped->hash) = dropped->next_in_bucket;
        leave_queue(cache, dropped);
    } else {
        cache->count++;
    }
    *find(cache, entry->key, entry->key_size, entry->hash) = entry;
    join_queue(cache, entry);
    return dropped;
}

void bxi_cache_put(bxi_cache *cache, const void *key, size_t key_size, void *object) {
    bxi_cache_entry *entry = bxi_try_malloc(sizeof *entry + key_size);
    if (!entry) return;
    *entry = (bxi_cache_entry){
        .object = bxi_retain(object), .hash = bxi_hash(key, key_size, 0), .key_size = key_size};
    memcpy(entry->key, key, key_size);

    pthread_mutex_lock(&cache->lock);
    if (!cache->buckets) {
        cache->bucket_count = 1;
        while (cache->bucket_count < cache->limit) cache->bucket_count *= 2;
        cache->buckets = bxi_try_calloc(cache->bucket_count, sizeof(bxi_cache_entry *));
    }
    bxi_cache_entry *dropped = cache->buckets ? insert(cache, entry) : entry;
    pthread_mutex_unlock(&cache->lock);
    /* Outside the lock, since an object's destructor may use caches itself. */
    destroy_entry(dropped);
}

void bxi_cache_clear(bxi_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    bxi_cache_entry *entry = cache->newest;
    free(cache->buckets);
    cache->buckets = NULL;
    cache->newest = cache->oldest = NULL;
    cache->count = 0;
    pthread_mutex_unlock(&cache->lock);
    while (entry) {
        bxi_cache_entry *older = entry->older;
        destroy_entry(entry);
        entry = older;
    }
}
