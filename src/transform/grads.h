/* Gradient sets. */
#ifndef BORAX_TRANSFORM_GRADS_H
#define BORAX_TRANSFORM_GRADS_H

#include "core/variable.h"

#include <borax/gradient.h>

/* What differentiation knows a tensor or variable by. */
static inline uint64_t bxi_identity_of(const bx_tensor *x) {
    return x->variable ? x->variable->id : x->value->id;
}

/* Whether the loss depends on an input. Optimisers leave alone a parameter that it does not reach. */
typedef struct bxi_reach {
    bool is_missed;       /* by this rank's loss */
    bx_tensor *elsewhere; /* if so, NULL or a rank-0 bool: whether another rank's loss reached it */
} bxi_reach;

/* In the order of bx_grads_inputs. Borrowed. */
const bxi_reach *bxi_grads_reach(const bx_grads *grads);

/* Whether a backward pass made the set, rather than bx_grads_new. */
bool bxi_grads_are_computed(const bx_grads *grads);

/* As bx_grad, but NULL with no error for an input that the loss missed. */
bx_tensor *bxi_grad_if_reached(const bx_grads *grads, const bx_tensor *input);

/*
 * Ends a scope and gives its parent a set with these inputs and values or, if the scope saw an error, a set
 * that carries it. A NULL value is zeros that the loss missed. Unless `reach` is given, it reached the rest.
 */
bx_grads *bxi_scope_return_grads(bx_scope scope, bx_list inputs, bx_list values, const bxi_reach *reach);

/* Refuses a tensor that lacks the shape, dtype or device of `model`. The names are for the message. */
bx_status bxi_check_alike(const bxi_array *array, const char *name, const bxi_array *model,
                          const char *model_name);

#endif
