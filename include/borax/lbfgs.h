/* L-BFGS, for smooth losses over a whole data set. */
#ifndef BORAX_LBFGS_H
#define BORAX_LBFGS_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Gives a one-element loss, in a scope of its own. It must be the same function at every call. */
typedef bx_tensor *(*bx_objective)(void *context);

typedef struct bx_lbfgs_opts {
    size_t size;
    int64_t max_steps; /**< 100 by default */
    int history;       /**< how many steps shape the next; 10 by default */
    double tolerance;  /**< stop when no element of the gradient is larger; 1e-7 by default */
} bx_lbfgs_opts;

/**
 * Moves float variables to a minimum of `f`, with a line search for Wolfe's conditions. It also stops when no
 * step lowers the loss. Returns the last loss. It reads values on the host, so it cannot be compiled.
 */
BX_API bx_tensor *bx_lbfgs(bx_objective f, void *context, bx_list parameters, const bx_lbfgs_opts *opts);

BX_END_DECLS

#endif
