/* DenseNet-BC: Huang et al., "Densely Connected Convolutional Networks", table 1. */
#include "models/blocks.h"

enum {
    STAGES = 4,
    BOTTLENECK_RATIO = 4
};

typedef struct densenet {
    bxi_variant variant;
    int depths[STAGES];
    int growth;
} densenet;

// clang-format off
static const densenet rows[] = {
    /*                                                    layers            growth */
    {{"densenet121", "ra_in1k", BXI_BICUBIC(224, 0.875)}, {6, 12, 24, 16},  32},
    {{"densenet161", "tv_in1k", BXI_BICUBIC(224, 0.875)}, {6, 12, 36, 24},  48},
    {{"densenet169", "tv_in1k", BXI_BICUBIC(224, 0.875)}, {6, 12, 32, 32},  32},
    {{"densenet201", "tv_in1k", BXI_BICUBIC(224, 0.875)}, {6, 12, 48, 32},  32},
};
// clang-format on

static bx_module *norm_relu(int64_t channels) {
    return bxi_activated(bx_nn_batch_norm(channels, NULL), bx_relu);
}

/* Appends `growth` channels to its input. */
static bx_module *dense_layer(int64_t in, int64_t growth) {
    int64_t width = BOTTLENECK_RATIO * growth;
    bx_module *branch =
        BXI_CHAIN(bx_named("norm1", norm_relu(in)), bx_named("conv1", BXI_CONV(in, width, 1)),
                  bx_named("norm2", norm_relu(width)), bx_named("conv2", BXI_CONV(width, growth, 3)));
    return BXI_BRANCHES(bx_named("input", bx_nn_identity()), bx_named("", branch));
}

static bx_module *transition(int64_t in) {
    return BXI_CHAIN(bx_named("norm", norm_relu(in)), bx_named("conv", BXI_CONV(in, in / 2, 1)),
                     bx_named("pool", bx_nn_mean_pool(BX_SHAPE(2, 2), NULL)));
}

static void build(bxi_net *net, const void *row) {
    const densenet *model = row;
    int64_t channels = 2 * model->growth;
    bxi_net_add(net, BXI_CONV(net->channels, channels, 7, .stride = 2), "features.conv0");
    bxi_net_add(net, norm_relu(channels), "features.norm0");
    bxi_net_end_stage(net, channels);
    bxi_net_add(net, bxi_stem_pool(), "features.pool0");

    for (int stage = 1; stage <= STAGES; stage++) {
        for (int i = 1; i <= model->depths[stage - 1]; i++, channels += model->growth)
            bxi_net_add(net, dense_layer(channels, model->growth), "features.denseblock%d.denselayer%d",
                        stage, i);
        if (stage == STAGES) break;
        bxi_net_end_stage(net, channels);
        bxi_net_add(net, transition(channels), "features.transition%d", stage);
        channels /= 2;
    }
    bxi_net_add(net, norm_relu(channels), "features.norm5");
    bxi_net_end_stage(net, channels);

    bxi_net_add_pooled_head(net, channels, "classifier");
    bxi_init_layers(net->root, "Conv", BX_INIT(KAIMING_NORMAL));
    bxi_init_layers(net->root, "Dense", BX_INIT(DEFAULT));
}

/* Its published files are older than the rule that a layer's name holds no dot. */
static const bxi_key_rule torchvision_keys[] = {
    {"denselayer#.norm.#", "denselayer#.norm#"},
    {"denselayer#.conv.#", "denselayer#.conv#"},
};

const bxi_family bxi_densenet_family = {
    "DenseNet", build, rows, BXI_COUNT(rows), sizeof rows[0], .keys = BXI_KEY_TABLE(torchvision_keys, NULL)};
