/*
 * AlexNet, as in Krizhevsky, "One Weird Trick for Parallelizing Convolutional Neural Networks", and
 * version 1.1 of Iandola et al., "SqueezeNet". Their parameter names are torchvision's.
 */
#include "models/blocks.h"

enum {
    ALEXNET_POOLED = 6,
    ALEXNET_HIDDEN = 4096
};

static bx_module *relu_conv(int64_t in, int64_t out, int64_t window) {
    return bxi_activated(BXI_CONV(in, out, window, .bias = true), bx_relu);
}

static bx_module *overlapping_pool(bool ceil_mode) {
    return bx_nn_max_pool(BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {2, 2}, .ceil_mode = ceil_mode));
}

static void build_alexnet(bxi_net *net) {
    bx_module *stem =
        bx_nn_conv(net->channels, 64, BX_SHAPE(11, 11), BX_OPTS(conv, .stride = {4, 4}, .pad = {2, 2}), NULL);
    bxi_net_add(net, bxi_activated(stem, bx_relu), "features.0");
    bxi_net_end_stage(net, 64);
    bxi_net_add(net, overlapping_pool(false), "features.2");
    bxi_net_add(net, relu_conv(64, 192, 5), "features.3");
    bxi_net_end_stage(net, 192);
    bxi_net_add(net, overlapping_pool(false), "features.5");
    bxi_net_add(net, relu_conv(192, 384, 3), "features.6");
    bxi_net_add(net, relu_conv(384, 256, 3), "features.8");
    bxi_net_add(net, relu_conv(256, 256, 3), "features.10");
    bxi_net_end_stage(net, 256);
    bxi_net_add(net, overlapping_pool(false), "features.12");
    bxi_net_end_stage(net, 256);

    bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_adaptive_mean_pool(BX_SHAPE(ALEXNET_POOLED, ALEXNET_POOLED)), "avgpool");
    bxi_net_add(net, bx_nn_flatten(), "flatten");
    int64_t features = 256 * ALEXNET_POOLED * ALEXNET_POOLED;
    for (int index = 0; index < 6; index += 3, features = ALEXNET_HIDDEN) {
        bxi_net_add(net, bx_nn_dropout(net->dropout.value, NULL), "classifier.%d", index);
        bxi_net_add(net, bxi_activated(bx_nn_dense(features, ALEXNET_HIDDEN, NULL), bx_relu), "classifier.%d",
                    index + 1);
    }
    bxi_net_add_classifier(net, bx_nn_dense(ALEXNET_HIDDEN, net->classes, NULL), "classifier.6");
}

static bx_module *fire(int64_t in, int64_t out) {
    int64_t squeezed = out / 8;
    bx_module *expand = BXI_BRANCHES(bx_named("expand1x1", relu_conv(squeezed, out / 2, 1)),
                                     bx_named("expand3x3", relu_conv(squeezed, out / 2, 3)));
    return BXI_CHAIN(bx_named("squeeze", relu_conv(in, squeezed, 1)), bx_named("", expand));
}

static void build_squeezenet(bxi_net *net) {
    enum {
        POOL
    };
    static const int64_t widths[] = {POOL, 128, 128, POOL, 256, 256, POOL, 384, 384, 512, 512};
    int64_t channels = 64;
    bx_module *stem = BXI_CONV(net->channels, channels, 3, .stride = 2, .bias = true, .unpadded = true);
    bxi_net_add(net, bxi_activated(stem, bx_relu), "features.0");
    for (size_t i = 0; i < BXI_COUNT(widths); i++) {
        if (widths[i] == POOL) bxi_net_end_stage(net, channels);
        bxi_net_add(net, widths[i] == POOL ? overlapping_pool(true) : fire(channels, widths[i]),
                    "features.%zu", i + 2);
        if (widths[i] != POOL) channels = widths[i];
    }
    bxi_net_end_stage(net, channels);
    bxi_init_layers(net->root, "Conv", BX_INIT(KAIMING_UNIFORM));

    bx_module *classifier = BXI_CONV(channels, net->classes, 1, .bias = true);
    bxi_init_layers(classifier, "Conv", BX_INIT(NORMAL, .deviation = 0.01));
    bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_dropout(net->dropout.value, NULL), "classifier.0");
    bxi_net_add_classifier(net, classifier, "classifier.1");
    bxi_net_add(net, bx_nn_activation(bx_relu), "classifier.2");
    bxi_net_add(net, bx_nn_global_mean_pool(), "classifier.3");
    bxi_net_add(net, bx_nn_flatten(), "flatten");
}

static const bxi_singleton rows[] = {
    {{"alexnet", NULL, BXI_BILINEAR(224, 0.875)}, build_alexnet, 0.5},
    {{"squeezenet1_1", NULL, BXI_BILINEAR(224, 0.875)}, build_squeezenet, 0.5},
};

const bxi_family bxi_classic_family = BXI_FAMILY("Classic", bxi_singleton_build, rows);
