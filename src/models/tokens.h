/* Pieces of the families that work on tokens [N, count, width], or with their channels last. */
#ifndef BORAX_MODELS_TOKENS_H
#define BORAX_MODELS_TOKENS_H

#include "models/blocks.h"

/* Appends the convolution that maps each patch to `width` channels, and sets the net's `patch`. */
void bxi_net_add_patches(bxi_net *net, int64_t patch, int64_t width, const char *name);

/* The rows and columns of patches in the input that the net is made for. */
bx_shape bxi_patch_grid(const bxi_net *net);

/* [N, width, rows, columns] to [N, rows * columns, width]. */
bx_tensor *bxi_to_tokens(bx_tensor *x);

/* A table of positions is [1, 1 + rows * columns, width], the class token's first. This fits it to a grid. */
bx_tensor *bxi_resample_positions(bx_tensor *positions, bx_shape from, bx_shape to, bool antialias);

/* Over the last axis, with the epsilon of 1e-6 that all of these families use. */
bx_module *bxi_token_norm(int64_t width);

/* The same, but with the epsilon of the net's quirks if they have one. */
bx_module *bxi_net_token_norm(const bxi_net *net, int64_t width);

/* "fc1", gelu and "fc2". */
bx_module *bxi_mlp(int64_t width, int64_t hidden);

/* Multiplies the last axis by a parameter of that name, which must be in static memory. Add it as "". */
bx_module *bxi_layer_scale(const char *name, int64_t width, double initial);

#endif
