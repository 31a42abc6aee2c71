/* Gradient sets. */
#ifndef BORAX_TRANSFORM_GRADS_H
#define BORAX_TRANSFORM_GRADS_H

#include "core/variable.h"

#include <borax/gradient.h>

/* What differentiation knows a tensor or variable by. */
static inline uint64_t bxi_identity_of(const bx_tensor *x) {
    return x->variable ? x->variable->id : x->value->id;
}

/*
 * Ends a scope and gives its parent a set with these inputs and values or, if the scope saw an error, a set
 * that carries it.
 */
bx_grads *bxi_scope_return_grads(bx_scope scope, bx_list inputs, bx_list values);

/* Refuses a tensor that lacks the shape, dtype or device of `model`. The names are for the message. */
bx_status bxi_check_alike(const bxi_array *array, const char *name, const bxi_array *model,
                          const char *model_name);

#endif
