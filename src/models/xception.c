/* Xception: Chollet, "Xception: Deep Learning with Depthwise Separable Convolutions", figure 5. */
#include "models/blocks.h"

enum {
    MIDDLE_WIDTH = 728,
    MIDDLE_BLOCKS = 8
};

static bx_module *separable(int64_t in, int64_t out) {
    return BXI_CHAIN(bx_named("conv1", BXI_CONV(in, in, 3, .groups = in)),
                     bx_named("pointwise", BXI_CONV(in, out, 1)));
}

/* `widths` has the input's channels, and then each convolution's. A block that widens also halves the size.
 */
static void add_block(bxi_net *net, int number, bx_shape widths) {
    int64_t in = widths.dims[0], out = widths.dims[widths.rank - 1];
    bx_module *branch = bx_nn_chain(BX_NO_MODULES);
    for (int i = 1; i < widths.rank; i++) {
        if (number > 1 || i > 1) bx_module_add(branch, NULL, bx_nn_activation(bx_relu));
        bx_module_add(branch, NULL, separable(widths.dims[i - 1], widths.dims[i]));
        bx_module_add(branch, NULL, bx_nn_batch_norm(widths.dims[i], NULL));
    }
    bx_module *shortcut = NULL;
    if (in != out) {
        bxi_net_end_stage(net, in);
        bx_module_add(branch, NULL, bxi_stem_pool());
        shortcut = BXI_CHAIN(bx_named("skip", BXI_CONV(in, out, 1, .stride = 2)),
                             bx_named("skipbn", bx_nn_batch_norm(out, NULL)));
    }
    bxi_net_add(net, bxi_residual(BXI_CHAIN(bx_named("rep", branch)), bx_named("", shortcut)), "block%d",
                number);
}

static void add_layer(bxi_net *net, int number, bx_module *conv, int64_t channels) {
    bxi_net_add(net, conv, "conv%d", number);
    bxi_net_add(net, bxi_activated(bx_nn_batch_norm(channels, NULL), bx_relu), "bn%d", number);
}

static void build(bxi_net *net) {
    add_layer(net, 1, BXI_CONV(net->channels, 32, 3, .stride = 2, .unpadded = true), 32);
    add_layer(net, 2, BXI_CONV(32, 64, 3, .unpadded = true), 64);
    int number = 1;
    add_block(net, number++, BX_SHAPE(64, 128, 128));
    add_block(net, number++, BX_SHAPE(128, 256, 256));
    add_block(net, number++, BX_SHAPE(256, MIDDLE_WIDTH, MIDDLE_WIDTH));
    for (int i = 0; i < MIDDLE_BLOCKS; i++)
        add_block(net, number++, BX_SHAPE(MIDDLE_WIDTH, MIDDLE_WIDTH, MIDDLE_WIDTH, MIDDLE_WIDTH));
    add_block(net, number, BX_SHAPE(MIDDLE_WIDTH, MIDDLE_WIDTH, 1024));
    add_layer(net, 3, separable(1024, 1536), 1536);
    add_layer(net, 4, separable(1536, 2048), 2048);
    bxi_net_end_stage(net, 2048);
    bxi_net_add_pooled_head(net, 2048, "fc");
    bxi_init_layers(net->root, "Conv", BX_INIT(KAIMING_NORMAL, .use_fan_out = true));
}

/* timm's weights for it are not on the hub, but among its releases on GitHub. */
static const bxi_singleton rows[] = {
    {{"legacy_xception", NULL, BXI_BICUBIC(299, 0.8975), BXI_STATISTICS_HALF}, build, 0.5},
};

const bxi_family bxi_xception_family = BXI_FAMILY("Xception", bxi_singleton_build, rows);
