/* Running a user's callback on behalf of a transform. */
#ifndef BORAX_TRANSFORM_CALLBACK_H
#define BORAX_TRANSFORM_CALLBACK_H

#include "core/level.h"

#include <borax/transform.h>

/*
 * bxi_enter for a transform: also refuses a NULL callback, and a NULL array for `count` results. That array
 * may hold the caller's lists too, so it must not be written while they are still needed.
 */
bx_scope bxi_enter_transform(const char *name, bool has_callback, bx_list inputs, bx_tensor **results,
                             size_t count);

/* bxi_scope_return_all for a caller's array, which may be NULL. */
static inline bx_status bxi_return_results(bx_scope scope, bx_tensor **results, size_t count) {
    return bxi_scope_return_all(scope, results, results ? count : 0);
}

/* As above, and also gives the callback's `computed` outputs to the caller, unless `outputs` is NULL. */
bx_status bxi_return_with_outputs(bx_scope scope, bx_tensor **results, size_t count,
                                  bx_tensor *const *computed, bx_tensor **outputs, size_t output_count);

/*
 * Runs `f` in a scope of its own, and hands its outputs, none of them a variable, to the present scope. The
 * precision is afterwards as it was before.
 */
bx_status bxi_run_callback(bx_function f, void *context, bx_list inputs, bx_tensor **outputs, size_t count);

/* A bx_unary_function as a bx_function, whose context is this struct. */
typedef struct bxi_unary {
    bx_unary_function f;
    void *context;
} bxi_unary;

void bxi_call_unary(bx_list inputs, bx_tensor **outputs, void *unary);

#endif
