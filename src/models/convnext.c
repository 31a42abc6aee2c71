/* ConvNeXt: Liu et al., "A ConvNet for the 2020s", section 3. */
#include "models/tokens.h"

#include <borax/shape.h>

enum {
    STAGES = 4,
    PATCH = 4,
    MLP_RATIO = 4
};

typedef struct convnext {
    bxi_variant variant;
    int depths[STAGES];
    int width; /* of the first stage; each of the others doubles it */
} convnext;

// clang-format off
static const convnext rows[] = {
    /*                                                                 blocks          width */
    {{"convnext_tiny",   "in12k_ft_in1k",    BXI_BICUBIC(224, 0.95)},  {3, 3, 9, 3},   96},
    {{"convnext_small",  "in12k_ft_in1k",    BXI_BICUBIC(224, 0.95)},  {3, 3, 27, 3},  96},
    {{"convnext_base",   "fb_in22k_ft_in1k", BXI_BICUBIC(224, 0.875)}, {3, 3, 27, 3},  128},
    {{"convnext_large",  "fb_in22k_ft_in1k", BXI_BICUBIC(224, 0.875)}, {3, 3, 27, 3},  192},
    {{"convnext_xlarge", "fb_in22k_ft_in1k", BXI_BICUBIC(224, 0.875)}, {3, 3, 27, 3},  256},
};
// clang-format on

static bx_module *channel_norm(int64_t channels) {
    return bx_nn_layer_norm(BX_SHAPE(channels),
                            BX_OPTS(nn_norm, .epsilon = BX_SOME(1e-6), .axes = BX_AXES(1)));
}

/* Feature maps are stored channels-last, so neither of these moves any data. */
static bx_tensor *channels_last(bx_tensor *x) {
    return bx_move_axis(x, 1, -1);
}

static bx_tensor *channels_first(bx_tensor *x) {
    return bx_move_axis(x, -1, 1);
}

static bx_module *block(int64_t width, bx_module *drop_path) {
    bx_module *branch =
        BXI_CHAIN(bx_named("conv_dw", BXI_CONV(width, width, 7, .groups = width, .bias = true)),
                  bx_named("permute", bx_nn_activation(channels_last)),
                  bx_named("norm", bxi_token_norm(width)), bx_named("mlp", bxi_mlp(width, MLP_RATIO * width)),
                  bx_named("", bxi_layer_scale("gamma", width, 1e-6)),
                  bx_named("unpermute", bx_nn_activation(channels_first)), bx_named("drop_path", drop_path));
    return bxi_residual(branch, NULL);
}

static bx_module *downsample(int64_t in) {
    return BXI_CHAIN(channel_norm(in), BXI_CONV(in, 2 * in, 2, .stride = 2, .bias = true));
}

static void build(bxi_net *net, const void *row) {
    const convnext *model = row;
    int64_t width = model->width;
    bxi_net_add_patches(net, PATCH, width, "stem.0");
    bxi_net_add(net, channel_norm(width), "stem.1");

    int index = 0, total = bxi_block_count(model->depths, STAGES);
    for (int stage = 0; stage < STAGES; stage++) {
        bx_module *shrink = stage ? downsample(width) : NULL, *blocks = bx_nn_chain(BX_NO_MODULES);
        if (stage) width *= 2;
        for (int i = 0; i < model->depths[stage]; i++)
            bx_module_add(blocks, NULL, block(width, bxi_drop_path(net, index++, total)));
        bxi_net_add(net, BXI_CHAIN(bx_named("downsample", shrink), bx_named("blocks", blocks)), "stages.%d",
                    stage);
        bxi_net_end_stage(net, width);
    }

    bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_global_mean_pool(), "head.global_pool");
    bxi_net_add(net, bx_nn_flatten(), "head.flatten");
    bxi_net_add(net, bxi_net_token_norm(net, width), "head.norm");
    bxi_net_add_dense_head(net, width, "head.fc");
    bxi_init_layers(net->root, "Conv", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.02));
    bxi_init_layers(net->root, "Dense", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.02));
}

const bxi_family bxi_convnext_family = BXI_FAMILY("ConvNeXt", build, rows);
