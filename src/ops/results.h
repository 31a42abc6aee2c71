/* Ending a public function that gives its results through pointers. */
#ifndef BORAX_OPS_RESULTS_H
#define BORAX_OPS_RESULTS_H

#include "core/tensor.h"

/* As bxi_scope_return_all. Each result then goes to its place, or is freed if that is NULL. */
static inline bx_status bxi_return_to_places(bx_scope scope, bx_tensor **results, bx_tensor **const *places,
                                             size_t count) {
    bx_status status = bxi_scope_return_all(scope, results, count);
    for (size_t i = 0; i < count; i++) {
        if (places[i])
            *places[i] = results[i];
        else
            bx_free(results[i]);
    }
    return status;
}

#endif
