#include "models/blocks.h"

bx_module *bxi_conv2d(int64_t in, int64_t out, bxi_conv2d_spec spec) {
    int64_t pad = spec.unpadded || spec.same ? 0 : (spec.window - 1) / 2;
    return bx_nn_conv(in, out, BX_SHAPE(spec.window, spec.window),
                      BX_OPTS(conv, .stride = {spec.stride, spec.stride}, .pad = {pad, pad},
                              .groups = spec.groups, .same = spec.same ? BX_SAME_UPPER : BX_SAME_OFF),
                      BX_OPTS(nn_layer, .no_bias = !spec.bias));
}

bx_module *bxi_batch_norm(int64_t channels, double epsilon) {
    return bx_nn_batch_norm(channels, BX_OPTS(nn_norm, .epsilon = BX_SOME(epsilon)));
}

bx_module *bxi_activated(bx_module *layer, bx_activation activation) {
    return BXI_CHAIN(bx_named("", layer), bx_named("act", bx_nn_activation(activation)));
}

bx_module *bxi_stem_pool(void) {
    return bx_nn_max_pool(BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {2, 2}, .pad = {1, 1}));
}

bx_module *bxi_squeeze_excite(int64_t channels, int64_t reduced, bxi_squeeze_spec spec) {
    bx_module *gate =
        bx_nn_chain(BX_MODULES(bx_named("pool", bx_nn_global_mean_pool()),
                               bx_named(spec.reduce_name, BXI_CONV(channels, reduced, 1, .bias = true)),
                               bx_named("act", bx_nn_activation(spec.activation)),
                               bx_named(spec.expand_name, BXI_CONV(reduced, channels, 1, .bias = true)),
                               bx_named("gate", bx_nn_activation(spec.gate))));
    return bx_nn_skip(gate, BX_OPTS(nn_join, .join = BX_JOIN_MUL));
}

int bxi_block_count(const int *depths, int stage_count) {
    int count = 0;
    for (int i = 0; i < stage_count; i++) count += depths[i];
    return count;
}

bx_module *bxi_drop_path(const bxi_net *net, int block, int block_count) {
    if (block == 0 || net->stochastic_depth == 0) return NULL;
    return bx_nn_stochastic_depth(net->stochastic_depth * block / (block_count - 1));
}

bx_module *bxi_residual(bx_module *branch, bx_module *shortcut) {
    if (!shortcut) return bx_nn_skip(branch, NULL);
    return bx_nn_parallel(BX_MODULES(bx_named("", branch), shortcut), NULL);
}

bx_module *bxi_branches(bx_modules branches) {
    return bx_nn_parallel(branches, BX_OPTS(nn_join, .join = BX_JOIN_CONCAT));
}

void bxi_init_layers(bx_module *tree, const char *kind, const bx_init_opts *weight) {
    bx_module_set_init(tree, kind, "weight", weight);
    bx_module_set_init(tree, kind, "bias", BX_INIT(CONSTANT));
}

void bxi_singleton_build(bxi_net *net, const void *row) {
    const bxi_singleton *model = row;
    bxi_net_prefer_dropout(net, model->dropout);
    model->build(net);
}
