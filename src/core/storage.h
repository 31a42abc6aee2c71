/* A block of memory on a device, shared by the arrays that view it. */
#ifndef BORAX_CORE_STORAGE_H
#define BORAX_CORE_STORAGE_H

#include "base/cache.h"
#include "base/object.h"

#include <borax/device.h>

typedef struct bxi_storage {
    bxi_object object;
    bx_device device;
    void *data; /* at least 64-byte aligned unless borrowed; NULL when empty */
    size_t bytes;
    void *block;                  /* the backend's own record of this memory */
    bool borrowed;                /* the memory is not the backend's to free, nor Borax's to write */
    atomic_bool exported;         /* someone outside holds a pointer to it */
    atomic_uint_fast64_t version; /* bumped whenever the contents change after they were first written */
    /*
     * Set while the contents are expected to outlive many launches, as a variable's do. Only then is it worth
     * caching something derived from them.
     */
    atomic_bool long_lived;
    _Atomic(bxi_cache *) derived;
    void (*release)(void *context);
    void *release_context;
} bxi_storage;

/* Uninitialised memory from the device's allocator. NULL on failure. */
bxi_storage *bxi_storage_create(bx_device device, size_t bytes);

/* Storage with no memory behind it, for work that is planned rather than run. */
bxi_storage *bxi_storage_unbound(bx_device device, size_t bytes);

/* Someone else's memory. `release` may be NULL; it is called on failure too. */
bxi_storage *bxi_storage_borrow(bx_device device, void *data, size_t bytes, void (*release)(void *context),
                                void *context);

/* Notes that the contents have changed, and drops what was derived from them. */
void bxi_storage_touch(bxi_storage *storage);

/* A few counted objects made from the contents, such as packed weights. They go when the contents change. */
void *bxi_storage_get_derived(bxi_storage *storage, const void *key, size_t key_size);
void bxi_storage_put_derived(bxi_storage *storage, const void *key, size_t key_size, void *object);

#endif
