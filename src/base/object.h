/* Reference counting. A counted struct starts with a bxi_object. */
#ifndef BORAX_BASE_OBJECT_H
#define BORAX_BASE_OBJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define BXI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct bxi_object {
    atomic_long references;
    void (*destroy)(void *object); /* NULL for a static object */
} bxi_object;

static inline void bxi_object_init(bxi_object *object, void (*destroy)(void *object)) {
    atomic_init(&object->references, 1);
    object->destroy = destroy;
}

/* Both accept NULL. */
static inline void *bxi_retain(void *counted) {
    bxi_object *object = counted;
    if (object) atomic_fetch_add_explicit(&object->references, 1, memory_order_relaxed);
    return counted;
}

void bxi_release(void *counted);

static inline bool bxi_is_shared(const void *counted) {
    const bxi_object *object = counted;
    return atomic_load_explicit(&object->references, memory_order_acquire) > 1;
}

#endif
