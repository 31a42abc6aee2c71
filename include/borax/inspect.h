/* Taking a model apart: copies, inner activations, parameters as one vector, and the source of a NaN. */
#ifndef BORAX_INSPECT_H
#define BORAX_INSPECT_H

#include <borax/module.h>
#include <borax/transform.h>

BX_BEGIN_DECLS

/**
 * A tree with the same layers, values, modes and frozen flags, and variables of its own. What is shared or
 * tied within it stays so. Each `config` is copied as bytes, so one that has a `release` function is
 * BX_ERROR_UNSUPPORTED, as are imported and quantised models: load those again.
 */
BX_API bx_module *bx_module_copy(bx_module *module);

/**
 * Runs a module, and gives the first output of the layer at each path, from its last call; "" is the module
 * itself. They have gradients, and may be compiled.
 */
BX_API bx_status bx_module_activations(bx_module *module, bx_list inputs, const char *const *paths,
                                       bx_tensor **outputs, size_t count);

/** The elements of all the tensors, each in row-major order, as one vector of their common dtype. */
BX_API bx_tensor *bx_to_vector(bx_list tensors);

/** The reverse: `outputs` gets a piece of the vector with the shape and dtype of each of `like`. */
BX_API bx_status bx_from_vector(bx_tensor *vector, bx_list like, bx_tensor **outputs);

/** Assigns those pieces to the variables. */
BX_API bx_status bx_assign_vector(bx_list variables, bx_tensor *vector);

/**
 * Runs `f` op by op, compiled calls too, and looks at every result. If an output holds a NaN, that is
 * BX_ERROR_NUMERIC, which names the op that first made it, with its layer, or the op whose gradient did. A
 * NaN that reaches no output is let pass, unless there are no outputs. It waits for a GPU at each op.
 */
BX_API bx_status bx_find_nan(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                             size_t output_count);

BX_END_DECLS

#endif
