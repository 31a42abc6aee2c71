#include "backend/cpu/product/derived.h"

#include "backend/cpu/allocator.h"
#include "base/memory.h"

static bxi_object offered_once = {.references = 1};

static void destroy_derived(void *object) {
    bxi_derived *derived = object;
    bxi_release(derived->owned);
    bxi_cpu_free(derived->data);
    free(derived);
}

bxi_derived *bxi_derived_create(size_t bytes) {
    bxi_derived *derived = bxi_calloc(1, sizeof *derived);
    if (!derived) return NULL;
    bxi_object_init(&derived->object, destroy_derived);
    derived->data = bxi_cpu_allocate(bytes);
    if (derived->data) return derived;
    free(derived);
    return NULL;
}

bxi_derived_key bxi_derived_key_of(const bxi_array *array, bxi_weight_form form) {
    bxi_derived_key key = {.form = form, .offset = array->offset};
    for (int axis = 0; axis < array->shape.rank; axis++) {
        key.dims[axis] = array->shape.dims[axis];
        key.strides[axis] = array->shape.dims[axis] > 1 ? array->strides[axis] : 0;
    }
    return key;
}

bxi_derived *bxi_derived_find(const bxi_array *array, const bxi_derived_key *key) {
    void *found = bxi_storage_get_derived(array->storage, key, sizeof *key);
    if (found != &offered_once) return found;
    bxi_release(found);
    return NULL;
}

bool bxi_derived_note_use(const bxi_array *array, const bxi_derived_key *key) {
    if (!array->storage->long_lived) return false;
    void *found = bxi_storage_get_derived(array->storage, key, sizeof *key);
    if (!found) bxi_storage_put_derived(array->storage, key, sizeof *key, &offered_once);
    bool was_wanted = found != NULL;
    bxi_release(found);
    return was_wanted;
}

void bxi_derived_offer(const bxi_array *array, const bxi_derived_key *key, bxi_derived *derived) {
    if (bxi_derived_note_use(array, key))
        bxi_storage_put_derived(array->storage, key, sizeof *key, &derived->object);
}
