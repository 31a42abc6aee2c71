#include "core/storage.h"

#include "base/memory.h"
#include "base/recycle.h"
#include "core/backend.h"

/* Enough for one weight's packed forms for the three passes of a convolution, and one more. */
enum {
    MOST_DERIVED = 4
};

static void destroy_storage(void *object) {
    bxi_storage *storage = object;
    if (storage->derived) {
        bxi_cache_clear(storage->derived);
        free(storage->derived);
    }
    if (storage->block || (storage->data && !storage->borrowed))
        bxi_backend_of(storage->device)->release(storage);
    if (storage->release) storage->release(storage->release_context);
    bxi_recycle_block(storage, sizeof *storage);
}

bxi_storage *bxi_storage_unbound(bx_device device, size_t bytes) {
    bxi_storage *storage = bxi_take_block(sizeof *storage);
    if (!storage) return NULL;
    *storage = (bxi_storage){.device = device, .bytes = bytes};
    bxi_object_init(&storage->object, destroy_storage);
    return storage;
}

bxi_storage *bxi_storage_create(bx_device device, size_t bytes) {
    bxi_storage *storage = bxi_storage_unbound(device, bytes);
    if (!storage || !bytes || bxi_backend_of(device)->allocate(storage) == BX_OK) return storage;
    bxi_recycle_block(storage, sizeof *storage);
    return NULL;
}

bxi_storage *bxi_storage_borrow(bx_device device, void *data, size_t bytes, void (*release)(void *context),
                                void *context) {
    bxi_storage *storage = bxi_storage_unbound(device, bytes);
    if (!storage) {
        if (release) release(context);
        return NULL;
    }
    storage->data = data;
    storage->borrowed = true;
    storage->release = release;
    storage->release_context = context;

    const bxi_backend *backend = bxi_backend_of(device);
    if (!bytes || !backend->adopt || backend->adopt(storage) == BX_OK) return storage;
    bxi_release(storage);
    return NULL;
}

void bxi_storage_touch(bxi_storage *storage) {
    storage->version++;
    bxi_cache *derived = storage->derived;
    if (derived) bxi_cache_clear(derived);
}

void *bxi_storage_get_derived(bxi_storage *storage, const void *key, size_t key_size) {
    bxi_cache *derived = storage->derived;
    return derived ? bxi_cache_get(derived, key, key_size) : NULL;
}

void bxi_storage_put_derived(bxi_storage *storage, const void *key, size_t key_size, void *object) {
    if (!storage->derived) {
        bxi_cache *created = bxi_try_malloc(sizeof *created), *absent = NULL;
        if (!created) return;
        *created = (bxi_cache)BXI_CACHE_INIT(MOST_DERIVED);
        if (!atomic_compare_exchange_strong(&storage->derived, &absent, created)) free(created);
    }
    bxi_cache_put(storage->derived, key, key_size, object);
}
