#include "core/variable.h"

#include "base/memory.h"
#include "core/execute.h"
#include "core/level.h"
#include "core/lineage.h"

bxi_flag *bxi_flag_create(int value) {
    bxi_flag *flag = bxi_malloc(sizeof *flag);
    if (!flag) return NULL;
    bxi_object_init(&flag->object, free);
    atomic_init(&flag->value, value);
    return flag;
}

int bxi_flag_read(bxi_flag *flag) {
    int value = flag->value;
    for (bxi_level *level = bxi_context.top; level; level = level->below)
        if (level->kind->observe) level->kind->observe(level, flag, value);
    return value;
}

void bxi_flag_set(bxi_flag *flag, int value) {
    if (bxi_flag_read(flag) != value) flag->value = value;
}

static void destroy_variable(void *object) {
    bxi_variable *variable = object;
    bxi_release(variable->value);
    bxi_release(variable->frozen);
    bxi_release(variable->stand_in);
    bxi_release(variable->unset_mode);
    pthread_mutex_destroy(&variable->lock);
    free(variable);
}

/* With the lock held. Takes over the value, and returns the old one to be released after unlocking. */
static bxi_value *replace_value(bxi_variable *variable, bxi_value *value) {
    bxi_value *old = variable->value;
    value->id = variable->id;
    if (value->array.storage) value->array.storage->long_lived = true;
    variable->value = value;
    return old;
}

void bxi_variable_rebind(bxi_variable *variable, bxi_value *prepared) {
    const bxi_array *array = &prepared->array;
    pthread_mutex_lock(&variable->lock);
    variable->array = bxi_array_dense_like(array->dtype, &array->shape, array);
    bxi_value *old = replace_value(variable, prepared);
    variable->version++;
    pthread_mutex_unlock(&variable->lock);
    bxi_release(old);
}

/* Takes over `value`, which may be NULL after a failure. */
static bx_tensor *create_variable(bxi_value *value) {
    bxi_flag *frozen = value ? bxi_flag_create(false) : NULL;
    bxi_variable *variable = frozen ? bxi_calloc(1, sizeof *variable) : NULL;
    if (!variable) {
        bxi_release(value);
        bxi_release(frozen);
        return bxi_tensor_error();
    }
    bxi_object_init(&variable->object, destroy_variable);
    pthread_mutex_init(&variable->lock, NULL);
    variable->id = bxi_new_id();
    variable->frozen = frozen;
    bxi_variable_rebind(variable, value);
    bx_tensor *handle = bxi_tensor_of_variable(variable);
    bxi_release(variable);
    return handle;
}

/* A fresh value with the elements of `source` and the strides of `layout`. */
static bxi_value *store_as(const bxi_value *source, const bxi_array *layout) {
    bool fits = source->kind == BXI_VALUE_STORED && bxi_array_same_strides(&source->array, layout);
    if (!fits) return bxi_materialise(source, layout);
    bxi_array shared = *layout;
    shared.storage = source->array.storage;
    shared.offset = source->array.offset;
    return bxi_value_create(BXI_VALUE_STORED, &shared);
}

bxi_value *bxi_variable_prepare(bx_tensor *value) {
    if (bxi_check_input(value) || bxi_check_input(value = bxi_resolve(value))) return NULL;
    if (bxi_check_concrete(value->value, "become a variable's first value", "create variables beforehand"))
        return NULL;
    bxi_array layout = bxi_array_dense_like(value->array->dtype, &value->array->shape, value->array);
    return store_as(value->value, &layout);
}

bx_tensor *bx_variable(bx_tensor *initial) {
    bx_scope scope = bxi_scope_begin_op("variable");
    return bx_keep(bx_scope_return(scope, create_variable(bxi_variable_prepare(initial))));
}

bx_tensor *bxi_variable_placeholder(bx_dtype dtype, bx_device device, const bx_shape *shape) {
    if (bxi_shape_check(shape) || bx_device_check(device)) return bx_keep(bxi_tensor_error());
    return bx_keep(
        create_variable(bxi_value_create(BXI_VALUE_CONSTANT, &(bxi_array){dtype, device, *shape})));
}

bool bx_is_variable(const bx_tensor *x) {
    return x && x->variable;
}

bxi_value *bxi_variable_current(bxi_variable *variable) {
    pthread_mutex_lock(&variable->lock);
    bxi_value *value = bxi_retain(variable->value);
    pthread_mutex_unlock(&variable->lock);
    return value;
}

void bxi_variable_note_read(bxi_variable *variable) {
    if (bxi_variable_first_read(variable)) return;
    atomic_store_explicit(&variable->first_read, bxi_lineage_now(), memory_order_relaxed);
    atomic_store_explicit(&variable->first_read_version, variable->version, memory_order_release);
}

bxi_value *bxi_variable_read(bxi_variable *variable) {
    if (!bxi_context.skips_lineage) bxi_variable_note_read(variable);
    for (bxi_level *level = bxi_context.top; level; level = level->below)
        if (level->kind->read) return level->kind->read(level, variable);
    return bxi_variable_current(variable);
}

bool bxi_variable_matches(bxi_variable *variable, uint64_t id, const void *storage) {
    bxi_value *value = bxi_variable_current(variable);
    bool matches = id == variable->id || (storage && storage == value->array.storage);
    bxi_release(value);
    return matches;
}

static bool is_writable(const bxi_value *value) {
    const bxi_storage *storage = value->array.storage;
    return storage && !bxi_is_shared(value) && !bxi_is_shared(storage) && !storage->borrowed &&
           !storage->exported;
}

bx_status bxi_variable_make_writable(bxi_variable *variable) {
    if (is_writable(variable->value)) return BX_OK;
    bxi_value *copy = bxi_materialise(variable->value, &variable->array);
    if (!copy) return bx_last_status();
    bxi_release(replace_value(variable, copy));
    return BX_OK;
}

static bx_status write_memory(bxi_variable *variable, const bxi_value *source) {
    BXI_TRY(bxi_check_concrete(source, "be assigned", "return it instead"));
    bxi_value *old = NULL;
    bx_status status = BX_OK;
    pthread_mutex_lock(&variable->lock);
    if (is_writable(variable->value)) {
        status = bxi_write_into(&variable->value->array, source);
        bxi_storage_touch(variable->value->array.storage);
    } else {
        /* Borrowed memory is copied here too, or it would be chance whether rewriting it changes the
         * variable. */
        bool is_borrowed = source->array.storage && source->array.storage->borrowed;
        bxi_value *value =
            is_borrowed ? bxi_materialise(source, &variable->array) : store_as(source, &variable->array);
        if (value)
            old = replace_value(variable, value);
        else
            status = bx_last_status();
    }
    variable->version++;
    pthread_mutex_unlock(&variable->lock);
    bxi_release(old);
    return status;
}

bx_status bxi_variable_write(bxi_variable *variable, bx_tensor *value) {
    BXI_TRY(bxi_check_input(value));
    for (bxi_level *level = bxi_context.top; level; level = level->below) {
        if (level->kind->write) {
            variable->first_read = 0; /* as the new version would do */
            return level->kind->write(level, variable, value->value);
        }
        if (bxi_value_belongs_to(value->value, level->serial))
            return bxi_fail(BX_ERROR_TRANSFORM, "a value that is %s cannot be assigned: return it instead",
                            level->kind->state);
    }
    return write_memory(variable, value->value);
}

bx_status bxi_check_assignable(const bx_tensor *variable, const bx_tensor *value) {
    if (!variable->variable) return bxi_fail(BX_ERROR_ARGUMENT, "the target is a tensor, not a variable");
    const bxi_array *target = variable->array, *source = value->array;
    if (!bx_device_equal(target->device, source->device))
        return bxi_fail(BX_ERROR_DEVICE, "the variable is on %s but the value is on %s",
                        bx_device_name(target->device), bx_device_name(source->device));
    if (target->dtype != source->dtype)
        return bxi_fail(BX_ERROR_DTYPE, "the variable is %s but the value is %s",
                        bx_dtype_name(target->dtype), bx_dtype_name(source->dtype));
    if (!bxi_shape_equal(&target->shape, &source->shape))
        return bxi_fail(BX_ERROR_SHAPE, "the variable has shape %s but the value has %s",
                        BXI_SHAPE_TEXT(target->shape), BXI_SHAPE_TEXT(source->shape));
    return BX_OK;
}

bx_status bx_assign(bx_tensor *variable, bx_tensor *value) {
    bx_scope scope = bxi_enter("assign", BX_LIST(variable, value));
    if (bxi_failed()) return bxi_scope_finish(scope);
    const bxi_array *target = variable->array;
    if (!value->variable && value->value->weak)
        value = bxi_constant(value->value->number, target->dtype, target->device, &target->shape);
    if (!bxi_failed() && bxi_check_assignable(variable, value) == BX_OK)
        bxi_variable_write(variable->variable, bxi_resolve(value));
    return bxi_scope_finish(scope);
}

bx_status bx_set_frozen(bx_tensor *variable, bool frozen) {
    bx_scope scope = bxi_enter("set_frozen", BX_LIST(variable));
    if (bxi_failed()) return bxi_scope_finish(scope);
    if (variable->variable)
        bxi_flag_set(variable->variable->frozen, frozen);
    else
        bxi_raise(BX_ERROR_ARGUMENT, "only a variable can be frozen");
    return bxi_scope_finish(scope);
}

bool bx_is_frozen(const bx_tensor *x) {
    return bx_is_variable(x) && bxi_flag_read(x->variable->frozen);
}

/* Borrowed memory can also be touched through another tensor that shares it. */
uint64_t bxi_variable_stamp(bxi_variable *variable) {
    pthread_mutex_lock(&variable->lock);
    const bxi_storage *storage = variable->value->array.storage;
    uint64_t stamp = (variable->version << 32U) + (storage ? storage->version : 0);
    pthread_mutex_unlock(&variable->lock);
    return stamp;
}
