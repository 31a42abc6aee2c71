/* Giving a tree's variables new values: first ones, and those on another device or of another dtype. */
#include "nn/module.h"

#include "base/memory.h"
#include "core/level.h"

#include <borax/random.h>

#include <string.h>

bool bxi_has_value(const bx_tensor *variable) {
    bxi_value *value = bxi_variable_current(variable->variable);
    bool is_stored = value->kind == BXI_VALUE_STORED;
    bxi_release(value);
    return is_stored;
}

bxi_value *bxi_prepare_for(const bx_tensor *variable, bx_tensor *value, bx_dtype dtype, bx_device device) {
    bx_layout layout = bxi_array_nearest_layout(variable->array);
    return bxi_variable_prepare(bx_to_layout(bx_cast(bx_to_device(value, device), dtype), layout));
}

static void rebind(bx_tensor *variable, bxi_value *prepared) {
    bxi_array *array = &variable->variable->array, before = *array;
    bool is_placeholder = prepared->kind != BXI_VALUE_STORED;
    bxi_variable_rebind(variable->variable, prepared);
    /* A placeholder has no strides of its own to remember the layout by. */
    if (is_placeholder) memcpy(array->strides, before.strides, sizeof before.strides);
}

static bx_status prepare_one(const bxi_member *member, bxi_preparer prepare, void *context,
                             bxi_value **value) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bxi_location location = {.name = member->path};
    bx_scope scope = bx_scope_begin();
    bxi_location_push(&location);
    *value = prepare(member, context);
    bxi_location_pop(&location);
    bxi_context = saved;
    return bxi_scope_finish(scope);
}

bx_status bxi_members_rebind(const bxi_members *members, bxi_preparer prepare, void *context) {
    bxi_value **values = bxi_calloc(members->count, sizeof(bxi_value *));
    if (!values) return BX_ERROR_MEMORY;
    bx_status status = BX_OK;
    for (size_t i = 0; status == BX_OK && i < members->count; i++)
        if (members->items[i].first == i)
            status = prepare_one(&members->items[i], prepare, context, &values[i]);
    for (size_t i = 0; i < members->count; i++) {
        if (status == BX_OK && values[i])
            rebind(members->items[i].slot->variable, values[i]);
        else
            bxi_release(values[i]);
    }
    free(values);
    return status;
}

/* ---- Moving ---- */

typedef struct destination {
    bx_dtype dtype;          /* of floats; the default keeps each one's */
    const bx_device *device; /* NULL keeps each one's */
} destination;

static bxi_value *prepare_moved(const bxi_member *member, void *context) {
    const destination *to = context;
    bx_tensor *variable = member->slot->variable;
    const bxi_array *now = variable->array;
    bx_dtype dtype = to->dtype && bxi_is_float(now->dtype) && now->dtype != BX_E4M3 ? to->dtype : now->dtype;
    bx_device device = to->device ? *to->device : now->device;
    if (dtype == now->dtype && bx_device_equal(device, now->device)) return NULL;
    if (bxi_has_value(variable)) return bxi_prepare_for(variable, variable, dtype, device);
    return bxi_value_create(BXI_VALUE_CONSTANT, &(bxi_array){dtype, device, now->shape});
}

static bx_status move(bx_module *module, destination to) {
    bxi_members members;
    bx_status status = bxi_members_collect(&members, module, BXI_ALL_ROLES);
    if (status == BX_OK) status = bxi_members_rebind(&members, prepare_moved, &to);
    bxi_members_clear(&members);
    return status;
}

bx_status bx_module_to_device(bx_module *module, bx_device device) {
    BXI_TRY(bx_module_check(module));
    BXI_TRY(bxi_check_not_recording("bx_module_to_device"));
    BXI_TRY(bx_device_check(device));
    return move(module, (destination){.device = &device});
}

bx_status bx_module_to_dtype(bx_module *module, bx_dtype dtype) {
    BXI_TRY(bx_module_check(module));
    BXI_TRY(bxi_check_not_recording("bx_module_to_dtype"));
    if (!bxi_is_float(dtype))
        return bxi_fail(BX_ERROR_DTYPE, "module_to_dtype: %s is not a float dtype", bx_dtype_name(dtype));
    if (dtype == BX_E4M3)
        return bxi_fail(BX_ERROR_DTYPE, "module_to_dtype: e4m3 needs scales, which bx_module_quantize finds");
    return move(module, (destination){.dtype = dtype});
}

/* ---- First values ---- */

bx_tensor *bxi_initial_value(const bxi_member *member, uint64_t seed) {
    const bxi_slot *slot = member->slot;
    const bxi_array *array = slot->variable->array;
    if (slot->role != BX_ROLE_GENERATOR && slot->init.rule == BX_INIT_CONSTANT)
        return bx_full(array->shape, slot->init.value, BX_LIKE(slot->variable));

    bx_tensor *generator =
        bx_generator(bxi_stored_hash(member->path, strlen(member->path), seed), array->device);
    bx_tensor *value = slot->role == BX_ROLE_GENERATOR
                           ? bx_snapshot(generator)
                           : bx_initialize(generator, array->shape, array->dtype, &slot->init);
    bx_free(generator);
    return value;
}

static bxi_value *prepare_initial(const bxi_member *member, void *seed) {
    const bx_tensor *variable = member->slot->variable;
    bx_tensor *value = bxi_initial_value(member, *(const uint64_t *)seed);
    return bxi_prepare_for(variable, value, variable->array->dtype, variable->array->device);
}

bx_status bx_module_init(bx_module *module, uint64_t seed) {
    BXI_TRY(bxi_check_not_recording("bx_module_init"));
    bxi_members members;
    bx_status status = bxi_members_collect(&members, module, BXI_ALL_ROLES);
    /* One at a time, since a rule may read a variable that came before it. */
    for (size_t i = 0; status == BX_OK && i < members.count; i++) {
        const bxi_member *member = &members.items[i];
        if (member->first != i ||
            (member->slot->role != BX_ROLE_GENERATOR && bxi_has_value(member->slot->variable)))
            continue;
        bxi_value *value = NULL;
        status = prepare_one(member, prepare_initial, &seed, &value);
        if (status == BX_OK && value)
            rebind(member->slot->variable, value);
        else
            bxi_release(value);
    }
    bxi_members_clear(&members);
    return status;
}
