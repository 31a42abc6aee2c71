/* Pieces that several families share. */
#ifndef BORAX_MODELS_BLOCKS_H
#define BORAX_MODELS_BLOCKS_H

#include "models/family.h"

/* A square convolution, padded by half its window. Zero means the default. */
typedef struct bxi_conv2d_spec {
    int64_t window, stride, groups;
    bool bias;
    bool unpadded;
    bool same; /* pad as TensorFlow does, by the input's size */
} bxi_conv2d_spec;

bx_module *bxi_conv2d(int64_t in, int64_t out, bxi_conv2d_spec spec);
#define BXI_CONV(in, out, ...) bxi_conv2d((in), (out), (bxi_conv2d_spec){.window = __VA_ARGS__})

bx_module *bxi_batch_norm(int64_t channels, double epsilon);

/* The layer, with its members directly under the result, and then an activation. */
bx_module *bxi_activated(bx_module *layer, bx_activation activation);

/* The 3x3 max pool of stride 2 that follows many stems. */
bx_module *bxi_stem_pool(void);

/* Squeeze and excitation: scales each channel by a gate computed from the channels' means. */
typedef struct bxi_squeeze_spec {
    const char *reduce_name, *expand_name;
    bx_activation activation, gate;
} bxi_squeeze_spec;

bx_module *bxi_squeeze_excite(int64_t channels, int64_t reduced, bxi_squeeze_spec spec);

int bxi_block_count(const int *depths, int stage_count);

/* Stochastic depth for one of a model's blocks, rising from zero at the first. NULL where it is zero. */
bx_module *bxi_drop_path(const bxi_net *net, int block, int block_count);

/* branch(x) + shortcut(x), with the branch's members directly under it. A NULL shortcut is the identity. */
bx_module *bxi_residual(bx_module *branch, bx_module *shortcut);

/* Joins the branches' channels. */
bx_module *bxi_branches(bx_modules branches);
#define BXI_BRANCHES(...) bxi_branches(BX_MODULES(__VA_ARGS__))

#define BXI_CHAIN(...) bx_nn_chain(BX_MODULES(__VA_ARGS__))

/* How every layer of a kind in the tree starts: its weight by a rule, and its bias at zero. */
void bxi_init_layers(bx_module *tree, const char *kind, const bx_init_opts *weight);

/* A row for a model whose design no other shares. */
typedef struct bxi_singleton {
    bxi_variant variant;
    void (*build)(bxi_net *net);
    double dropout;
} bxi_singleton;

/* A family's `build`, for such rows. */
void bxi_singleton_build(bxi_net *net, const void *row);

#endif
