#include "core/value.h"

#include "base/context.h"
#include "base/recycle.h"

_Static_assert(sizeof(bxi_value) <= BXI_MOST_RECYCLED_BYTES, "values are recycled");

/* Threads take identities in blocks, so that they do not contend for the counter. */
enum {
    ID_BLOCK = 1 << 16
};

uint64_t bxi_new_id(void) {
    static atomic_uint_fast64_t next_block = ID_BLOCK;
    static BXI_FAST_THREAD_LOCAL uint64_t next;
    if (next % ID_BLOCK == 0) next = atomic_fetch_add(&next_block, ID_BLOCK);
    return next++;
}

static void destroy_value(void *object) {
    bxi_value *value = object;
    bxi_release(value->array.storage);
    bxi_release(value->inner);
    bxi_recycle_block(value, sizeof *value);
}

bxi_value *bxi_value_create(bxi_value_kind kind, const bxi_array *array) {
    if (array->shape.rank == BX_MAX_RANK && bxi_is_complex(array->dtype)) {
        bxi_raise(BX_ERROR_SHAPE, "a complex tensor has at most %d axes, since its two parts take one",
                  BX_MAX_RANK - 1);
        return NULL;
    }
    bxi_value *value = bxi_take_block(sizeof *value);
    if (!value) return NULL;
    bxi_object_init(&value->object, destroy_value);
    value->kind = kind;
    value->weak = false;
    value->squash = BXI_SQUASH_NONE;
    value->id = bxi_new_id();
    value->array = *array;
    value->array.storage = kind == BXI_VALUE_STORED ? bxi_retain(array->storage) : NULL;
    value->number = (bxi_number){0};
    value->origin = value->level = value->slot = 0;
    value->inner = NULL;
    return value;
}

bxi_value *bxi_value_clone(const bxi_value *value) {
    bxi_value *clone = bxi_value_create(value->kind, &value->array);
    if (!clone) return NULL;
    clone->number = value->number;
    clone->level = value->level;
    clone->slot = value->slot;
    clone->inner = bxi_retain(value->inner);
    return clone;
}

bxi_value *bxi_value_symbol(const bxi_array *array, uint64_t level, size_t slot) {
    bxi_value *value = bxi_value_create(BXI_VALUE_SYMBOLIC, array);
    if (!value) return NULL;
    value->level = level;
    value->slot = slot;
    return value;
}
