/* Pieces that several families share. */
#ifndef BORAX_MODELS_BLOCKS_H
#define BORAX_MODELS_BLOCKS_H

#include "models/family.h"

/* A square convolution, padded by half its window. Zero means the default. */
typedef struct bxi_conv2d_spec {
    int64_t window, stride, groups;
    bool bias;
} bxi_conv2d_spec;

bx_module *bxi_conv2d(int64_t in, int64_t out, bxi_conv2d_spec spec);
#define BXI_CONV(in, out, ...) bxi_conv2d((in), (out), (bxi_conv2d_spec){.window = __VA_ARGS__})

/* Squeeze and excitation: scales each channel by a gate computed from the channels' means. */
typedef struct bxi_squeeze_spec {
    const char *reduce_name, *expand_name;
    bx_activation activation, gate;
} bxi_squeeze_spec;

bx_module *bxi_squeeze_excite(int64_t channels, int64_t reduced, bxi_squeeze_spec spec);

/* Stochastic depth for one of a model's blocks, rising from zero at the first. NULL where it is zero. */
bx_module *bxi_drop_path(const bxi_net *net, int block, int block_count);

/* branch(x) + shortcut(x), with the branch's members directly under it. A NULL shortcut is the identity. */
bx_module *bxi_residual(bx_module *branch, bx_module *shortcut);

#endif
