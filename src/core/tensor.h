/* Tensor handles, and the frame that every public function on tensors opens. */
#ifndef BORAX_CORE_TENSOR_H
#define BORAX_CORE_TENSOR_H

#include "base/scope.h"
#include "core/value.h"

struct bx_tensor {
    bxi_owned owned;
    const bxi_array *array;        /* dtype, device, shape and strides; never NULL */
    bxi_value *value;              /* NULL for a variable */
    struct bxi_variable *variable; /* NULL for anything else */
};

/* Those that return a handle give one that the innermost scope owns, or an error tensor. */

/* Takes over the caller's reference. NULL stands for the failure that was just raised. */
bx_tensor *bxi_tensor_adopt(bxi_value *value);

/* Another handle on the same value, and so with the same identity. */
static inline bx_tensor *bxi_tensor_of(bxi_value *value) {
    return bxi_tensor_adopt(bxi_retain(value));
}

/* Another handle on the same value or variable. */
bx_tensor *bxi_tensor_share(const bx_tensor *x);

/* An error tensor for the thread's latest error. */
bx_tensor *bxi_tensor_error(void);

/* Row-major and uninitialised, for the caller to fill before anyone else sees it. */
bx_tensor *bxi_tensor_empty(bx_dtype dtype, bx_device device, const bx_shape *shape);

/* These three take no memory, but for the one element of a complex constant other than zero. */
bx_tensor *bxi_constant(bxi_number number, bx_dtype dtype, bx_device device, const bx_shape *shape);
bx_tensor *bxi_zeros_like(const bxi_array *array);
/* The i64 row-major position of each element. */
bx_tensor *bxi_iota(bx_device device, const bx_shape *shape);

/* A bx_scalar or bx_integer, with the dtype that it has where it meets no tensor. */
bx_tensor *bxi_weak_number(bxi_number number, bx_dtype dtype);

static inline bool bxi_is_number(const bx_tensor *x) {
    return x->value && x->value->weak;
}

/* For an op's fresh result, which may be an error. Returns `x`. */
static inline bx_tensor *bxi_mark_squashed(bx_tensor *x, bxi_squash squash) {
    if (x->value->kind != BXI_VALUE_ERROR) x->value->squash = (uint8_t)squash;
    return x;
}

/* A stored, dense array as a tensor. */
bx_tensor *bxi_tensor_stored(const bxi_array *array);

/* Raises an error tensor's error again, and one for NULL. */
bx_status bxi_check_input(const bx_tensor *x);

/*
 * Opens the scope of a public function, and checks its required inputs. The usual shape is
 *
 *     bx_scope scope = bxi_enter("name", BX_LIST(x, y));
 *     if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
 *     if (wrong) return bxi_reject(scope, BX_ERROR_SHAPE, "...");
 *     return bx_scope_return(scope, result);
 */
bx_scope bxi_enter(const char *op, bx_list inputs);
#define bxi_reject(scope, status, ...) (bxi_raise((status), __VA_ARGS__), bx_scope_return((scope), NULL))

/* Ends a scope and passes several results out as bx_scope_return does one. NULL entries stay NULL. */
bx_status bxi_scope_return_all(bx_scope scope, bx_tensor **results, size_t count);

/* Zeroed memory that the innermost scope frees. NULL on failure. */
void *bxi_scope_alloc(size_t count, size_t size);

static inline bx_tensor **bxi_scope_tensors(size_t count) {
    return bxi_scope_alloc(count, sizeof(bx_tensor *));
}

/* Resolves a default dtype to `fallback`, and checks the dtype and the device. */
bx_status bxi_read_tensor_options(bx_tensor_opts *options, const bx_tensor_opts *given, bx_dtype fallback);

#endif
