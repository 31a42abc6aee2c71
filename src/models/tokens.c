#include "models/tokens.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

#include <inttypes.h>

void bxi_net_add_patches(bxi_net *net, int64_t patch, int64_t width, const char *name) {
    net->patch = patch;
    if (net->height < patch || net->width < patch)
        bxi_raise(BX_ERROR_ARGUMENT,
                  "%s: an input of %" PRId64 "x%" PRId64 " is smaller than a patch of %" PRId64 "x%" PRId64,
                  bx_module_kind(net->root), net->height, net->width, patch, patch);
    bx_module_add(net->root, name,
                  BXI_CONV(net->channels, width, patch, .stride = patch, .bias = true, .unpadded = true));
}

bx_shape bxi_patch_grid(const bxi_net *net) {
    return BX_SHAPE(net->height / net->patch, net->width / net->patch);
}

bx_tensor *bxi_to_tokens(bx_tensor *x) {
    return bx_flatten(bx_move_axis(x, 1, -1), 1, 2);
}

bx_tensor *bxi_resample_positions(bx_tensor *positions, bx_shape from, bx_shape to, bool antialias) {
    if (from.dims[0] == to.dims[0] && from.dims[1] == to.dims[1]) return positions;
    bx_tensor *patches =
        bx_reshape(bx_slice(positions, 1, 1, BX_END, 1), BX_SHAPE(1, from.dims[0], from.dims[1], -1));
    patches = bx_resize(bx_move_axis(patches, -1, 1),
                        BX_OPTS(resize, .to = to, .mode = BX_INTERPOLATION_CUBIC, .antialias = antialias));
    return bx_concat(BX_LIST(bx_slice(positions, 1, 0, 1, 1), bxi_to_tokens(patches)), 1);
}

bx_module *bxi_token_norm(int64_t width) {
    return bx_nn_layer_norm(BX_SHAPE(width), BX_OPTS(nn_norm, .epsilon = BX_SOME(1e-6)));
}

bx_module *bxi_net_token_norm(const bxi_net *net, int64_t width) {
    if (net->quirks.norm_epsilon == 0) return bxi_token_norm(width);
    return bx_nn_layer_norm(BX_SHAPE(width), BX_OPTS(nn_norm, .epsilon = BX_SOME(net->quirks.norm_epsilon)));
}

bx_module *bxi_mlp(int64_t width, int64_t hidden) {
    return BXI_CHAIN(bx_named("fc1", bx_nn_dense(width, hidden, NULL)),
                     bx_named("act", bx_nn_activation(bx_gelu)),
                     bx_named("fc2", bx_nn_dense(hidden, width, NULL)));
}

static bx_tensor *layer_scale_forward(bx_module *self, bx_tensor *x) {
    const char *const *name = bx_module_config(self);
    return bx_mul(x, bx_module_variable(self, *name));
}

bx_module *bxi_layer_scale(const char *name, int64_t width, double initial) {
    bx_module *self =
        bx_module_new("LayerScale", BX_OPTS(module, .forward = layer_scale_forward, BX_CONFIG(name)));
    bx_module_declare(self, name, BX_SHAPE(width),
                      BX_OPTS(module_declare, .init = BX_INIT(CONSTANT, .value = initial)));
    return self;
}
