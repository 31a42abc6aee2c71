#include "core/tensor.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/recycle.h"
#include "base/spelling.h"
#include "core/backend.h"
#include "core/variable.h"

#include <borax/shape.h>

#include <stdalign.h>

#define STATIC_ERROR_VALUE(error)                                                                            \
    { .kind = BXI_VALUE_ERROR, .id = 1, .array = {.dtype = BX_F32}, .inner = (error) }

static bxi_error no_memory = {.status = BX_ERROR_MEMORY, .message = "out of host memory"};
static bxi_value no_memory_value = STATIC_ERROR_VALUE(&no_memory);
static bx_tensor no_memory_tensor = {.array = &no_memory_value.array, .value = &no_memory_value};

static bxi_error freed = {.status = BX_ERROR_ARGUMENT,
                          .message = "a tensor was used after its scope ended or it was freed: see bx_keep"};
static bxi_value freed_value = STATIC_ERROR_VALUE(&freed);

/* In debug mode a freed handle stays, as an error tensor. The chain keeps leak checkers quiet. */
static void bury(bx_tensor *x) {
    static _Atomic(bxi_owned *) graveyard;
    *x = (bx_tensor){.array = &freed_value.array, .value = &freed_value};
    x->owned.next = atomic_exchange(&graveyard, &x->owned);
}

static void destroy_handle(bxi_owned *owned) {
    bx_tensor *x = (bx_tensor *)owned;
    bxi_release(x->value);
    bxi_release(x->variable);
    if (bxi_debug_enabled())
        bury(x);
    else
        bxi_recycle_block(x, sizeof *x);
}

/* Takes over the reference that it is given. */
static bx_tensor *create_handle(bxi_value *value, bxi_variable *variable) {
    bx_tensor *x = bxi_take_block(sizeof *x);
    if (!x) {
        bxi_release(value);
        bxi_release(variable);
        return &no_memory_tensor;
    }
    x->array = value ? &value->array : &variable->array;
    x->value = value;
    x->variable = variable;
    bxi_own(&x->owned, destroy_handle);
    return x;
}

bx_tensor *bxi_tensor_error(void) {
    bxi_error *error = bxi_retain(bxi_latest_error());
    bxi_value *value = error ? bxi_value_create(BXI_VALUE_ERROR, &no_memory_value.array) : NULL;
    if (value) value->inner = bxi_retain(error);
    bx_tensor *handle = value ? create_handle(value, NULL) : &no_memory_tensor;
    /* Having no memory for the handle is the lesser news. */
    if (error) bxi_set_latest_error(error);
    bxi_release(error);
    return handle;
}

bx_tensor *bxi_tensor_adopt(bxi_value *value) {
    return value ? create_handle(value, NULL) : bxi_tensor_error();
}

bx_tensor *bxi_tensor_of_variable(bxi_variable *variable) {
    return create_handle(NULL, bxi_retain(variable));
}

bx_tensor *bxi_tensor_share(const bx_tensor *x) {
    return x->variable ? bxi_tensor_of_variable(x->variable) : bxi_tensor_of(x->value);
}

bx_tensor *bxi_tensor_stored(const bxi_array *array) {
    return bxi_tensor_adopt(bxi_value_create(BXI_VALUE_STORED, array));
}

bx_tensor *bxi_tensor_empty(bx_dtype dtype, bx_device device, const bx_shape *shape) {
    if (bxi_shape_check(shape) || bx_device_check(device)) return bxi_tensor_error();
    bxi_array array = bxi_array_dense(dtype, device, shape, BX_LAYOUT_ROW_MAJOR);
    if (bxi_array_allocate(&array)) return bxi_tensor_error();
    bx_tensor *result = bxi_tensor_stored(&array);
    bxi_array_release(&array);
    return result;
}

bx_tensor *bxi_constant(bxi_number number, bx_dtype dtype, bx_device device, const bx_shape *shape) {
    if (bxi_is_complex(dtype) && number.real != 0) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *one = bx_cast(bxi_constant(number, bxi_part_dtype(dtype), device, &BX_RANK0), dtype);
        return bx_scope_return(scope, bx_broadcast(one, *shape));
    }
    bxi_value *value = bxi_value_create(BXI_VALUE_CONSTANT, &(bxi_array){dtype, device, *shape});
    if (value) value->number = number;
    return bxi_tensor_adopt(value);
}

bx_tensor *bxi_weak_number(bxi_number number, bx_dtype dtype) {
    bx_tensor *result = bxi_constant(number, dtype, BX_CPU, &BX_RANK0);
    if (result->value->kind == BXI_VALUE_CONSTANT) result->value->weak = true;
    return result;
}

bx_tensor *bxi_zeros_like(const bxi_array *array) {
    return bxi_constant((bxi_number){0}, array->dtype, array->device, &array->shape);
}

bx_tensor *bxi_iota(bx_device device, const bx_shape *shape) {
    bxi_array array = bxi_array_dense(BX_I64, device, shape, BX_LAYOUT_ROW_MAJOR);
    return bxi_tensor_adopt(bxi_value_create(BXI_VALUE_IOTA, &array));
}

/* ---- Ownership ---- */

bx_tensor *bx_keep(bx_tensor *x) {
    if (x) bxi_disown(&x->owned);
    return x;
}

bx_tensor *bx_share(bx_tensor *x) {
    return bxi_check_input(x) ? bxi_tensor_error() : bxi_tensor_share(x);
}

bx_tensor *bx_hoist(bx_tensor *x) {
    if (x) bxi_hoist(&x->owned);
    return x;
}

void bx_free(bx_tensor *x) {
    if (!x || x == &no_memory_tensor) return;
    if (!x->owned.destroy) {
        bxi_reraise(&freed);
        return;
    }
    bxi_disown(&x->owned);
    destroy_handle(&x->owned);
}

bx_status bxi_check_input(const bx_tensor *x) {
    if (!x) return bxi_refuse_null("tensor", "variable");
    if (!x->value || x->value->kind != BXI_VALUE_ERROR) return BX_OK;
    if (x->value == &freed_value) return bxi_fail(freed.status, "%s", freed.message);
    return bxi_reraise(x->value->inner);
}

bx_scope bxi_enter(const char *op, bx_list inputs) {
    bx_scope scope = bxi_scope_begin_op(op);
    if (inputs.count && !inputs.items)
        bxi_raise(BX_ERROR_ARGUMENT, "a list of %zu tensors is NULL", inputs.count);
    for (size_t i = 0; i < inputs.count && inputs.items; i++)
        if (bxi_check_input(inputs.items[i])) break;
    return scope;
}

/* Moves a result, or a new handle on it, from the innermost scope to its parent. */
static bx_tensor *pass_out(bx_tensor *result) {
    if (bxi_hoist(&result->owned)) return result;
    return bx_hoist(result->variable ? bx_snapshot(result) : bxi_tensor_of(result->value));
}

bx_status bxi_scope_return_all(bx_scope scope, bx_tensor **results, size_t count) {
    bool is_open = bxi_scope_unwind_to(scope);
    for (size_t i = 0; is_open && i < count && !bxi_failed(); i++)
        if (results[i]) bxi_check_input(results[i]);
    size_t passed = 0;
    for (; is_open && passed < count && !bxi_failed(); passed++)
        if (results[passed]) results[passed] = pass_out(results[passed]);

    bx_status status = is_open ? bxi_scope_finish(scope) : bx_last_status();
    for (size_t i = 0; status != BX_OK && i < count; i++) {
        if (i < passed) bx_free(results[i]);
        results[i] = bxi_tensor_error();
    }
    return status;
}

bx_tensor *bx_scope_return(bx_scope scope, bx_tensor *result) {
    if (!result && !bxi_failed()) bxi_check_input(result);
    /* An op that had nothing to do gives a new identity too, or a later tape would take the result for the
     * input. */
    if (result && !bxi_is_local(&result->owned) && bxi_scope_op() && !bxi_failed() && !bxi_is_number(result))
        result = bx_snapshot(result);
    bxi_scope_return_all(scope, &result, 1);
    return result ? result : bxi_tensor_error();
}

typedef struct scoped_memory {
    bxi_owned owned;
    alignas(max_align_t) unsigned char bytes[];
} scoped_memory;

static void free_scoped_memory(bxi_owned *owned) {
    free(owned);
}

#define ALWAYS_SCOPED_BYTES ((size_t)16 << 20)

/* The size may come from a file, and the system grants far more than it can fill. */
static bx_status check_memory_limit(size_t bytes) {
    bx_memory_info stats;
    bxi_cpu_backend.memory_query(0, &stats);
    if (bytes <= stats.limit_bytes) return BX_OK;
    return bxi_fail(BX_ERROR_MEMORY, "out of memory on cpu: %zu bytes are needed, with a limit of %zu", bytes,
                    stats.limit_bytes);
}

void *bxi_scope_alloc(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) bytes = SIZE_MAX / 2;
    if (bytes > ALWAYS_SCOPED_BYTES && check_memory_limit(bytes)) return NULL;
    scoped_memory *memory = bxi_calloc(1, sizeof *memory + bytes);
    if (!memory) return NULL;
    bxi_own(&memory->owned, free_scoped_memory);
    return memory->bytes;
}

/* ---- Queries ---- */

static const bxi_array *array_of(const bx_tensor *x) {
    return x ? x->array : &no_memory_value.array;
}

static const bxi_error *error_of(const bx_tensor *x) {
    return x && x->value && x->value->kind == BXI_VALUE_ERROR ? x->value->inner : NULL;
}

bx_status bx_status_of(const bx_tensor *x) {
    if (!x) return BX_ERROR_ARGUMENT;
    return error_of(x) ? error_of(x)->status : BX_OK;
}

const char *bx_error_of(const bx_tensor *x) {
    if (!x) return "the tensor is NULL";
    return error_of(x) ? error_of(x)->message : "";
}

bx_dtype bx_dtype_of(const bx_tensor *x) {
    return array_of(x)->dtype;
}

bx_device bx_device_of(const bx_tensor *x) {
    return array_of(x)->device;
}

bx_shape bx_shape_of(const bx_tensor *x) {
    bx_shape shape = array_of(x)->shape;
    for (int i = shape.rank; i < BX_MAX_RANK; i++) shape.dims[i] = 0;
    return shape;
}

int bx_rank(const bx_tensor *x) {
    return array_of(x)->shape.rank;
}

int64_t bx_numel(const bx_tensor *x) {
    return bxi_array_numel(array_of(x));
}

int64_t bx_dim(const bx_tensor *x, int axis) {
    if (bxi_check_input(x)) return 0;
    const bx_shape *shape = &x->array->shape;
    if (axis >= -shape->rank && axis < shape->rank) return shape->dims[axis < 0 ? axis + shape->rank : axis];
    bx_scope scope = bxi_scope_begin_op("dim");
    bxi_raise(BX_ERROR_SHAPE, "axis %d is out of range for shape %s", axis, BXI_SHAPE_TEXT(*shape));
    bxi_scope_finish(scope);
    return 0;
}

bx_status bxi_read_tensor_options(bx_tensor_opts *options, const bx_tensor_opts *given, bx_dtype fallback) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (options->dtype == BX_DTYPE_DEFAULT) options->dtype = fallback;
    if (!bx_dtype_size(options->dtype)) return bxi_fail(BX_ERROR_DTYPE, "%d is not a dtype", options->dtype);
    return bx_device_check(options->device);
}
