/* What other layers and the zoo borrow from the containers. */
#ifndef BORAX_NN_CONTAINERS_H
#define BORAX_NN_CONTAINERS_H

#include "nn/module.h"

#include <borax/layers.h>

/* Runs a span of children in turn, freeing each activation but `x` once the next is made. */
bx_tensor *bxi_run_children(bx_module *self, bx_tensor *x, size_t first, size_t stop);

/* A layer of that kind with no state. */
bx_module *bxi_function_layer(const char *kind, bx_activation function);

#endif
