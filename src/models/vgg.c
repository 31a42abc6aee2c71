/* VGG: Simonyan and Zisserman, "Very Deep Convolutional Networks for Large-Scale Image Recognition", table 1.
 */
#include "models/blocks.h"

#include <borax/shape.h>

#include <string.h>

enum {
    STAGES = 5,
    HIDDEN = 4096,
    POOLED_SIZE = 7
};

static const int64_t widths[STAGES] = {64, 128, 256, 512, 512};

typedef struct vgg {
    bxi_variant variant;
    int depths[STAGES];
    bool batch_norm;
} vgg;

#define TORCHVISION "tv_in1k", 224, 0.875, BX_FILTER_BILINEAR

// clang-format off
static const vgg rows[] = {
    /*                           convolutions      batch norm */
    {{"vgg11",    TORCHVISION},  {1, 1, 2, 2, 2},  false},
    {{"vgg13",    TORCHVISION},  {2, 2, 2, 2, 2},  false},
    {{"vgg16",    TORCHVISION},  {2, 2, 3, 3, 3},  false},
    {{"vgg19",    TORCHVISION},  {2, 2, 4, 4, 4},  false},
    {{"vgg11_bn", TORCHVISION},  {1, 1, 2, 2, 2},  true},
    {{"vgg13_bn", TORCHVISION},  {2, 2, 2, 2, 2},  true},
    {{"vgg16_bn", TORCHVISION},  {2, 2, 3, 3, 3},  true},
    {{"vgg19_bn", TORCHVISION},  {2, 2, 4, 4, 4},  true},
};
// clang-format on

/* The first dense layer is a 7x7 convolution, so the features of a small image are stretched to fit it. */
static bx_tensor *stretch_to_fit(bx_tensor *x) {
    int64_t height = bx_dim(x, 2), width = bx_dim(x, 3);
    if (height >= POOLED_SIZE && width >= POOLED_SIZE) return x;
    return bx_adaptive_mean_pool(
        x, BX_SHAPE(height < POOLED_SIZE ? POOLED_SIZE : height, width < POOLED_SIZE ? POOLED_SIZE : width));
}

static bx_module *hidden_layers(const bxi_net *net, int64_t channels) {
    return bx_nn_chain(BX_MODULES(
        bx_named("stretch", bx_nn_activation(stretch_to_fit)),
        bx_named("fc1", bx_nn_conv(channels, HIDDEN, BX_SHAPE(POOLED_SIZE, POOLED_SIZE), NULL, NULL)),
        bx_named("act1", bx_nn_activation(bx_relu)),
        bx_named("drop", bx_nn_dropout(net->dropout.value, NULL)),
        bx_named("fc2", BXI_CONV(HIDDEN, HIDDEN, 1, .bias = true)),
        bx_named("act2", bx_nn_activation(bx_relu))));
}

static void build(bxi_net *net, const void *row) {
    const vgg *model = row;
    int64_t channels = net->channels;
    int index = 0;
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; i < model->depths[stage]; i++) {
            bxi_net_add(net, BXI_CONV(channels, widths[stage], 3, .bias = true), "features.%d", index++);
            channels = widths[stage];
            if (model->batch_norm) bxi_net_add(net, bx_nn_batch_norm(channels, NULL), "features.%d", index++);
            bxi_net_add(net, bx_nn_activation(bx_relu), "features.%d", index++);
        }
        bxi_net_end_stage(net, channels);
        bxi_net_add(net, bx_nn_max_pool(BX_SHAPE(2, 2), NULL), "features.%d", index++);
    }
    bxi_net_end_stage(net, channels);

    bxi_net_begin_head(net);
    bxi_net_add(net, hidden_layers(net, channels), "pre_logits");
    bxi_net_add_pooled_head(net, HIDDEN, "head.fc");

    bx_module_set_init(net->root, "Conv", "weight", BX_INIT(KAIMING_NORMAL, .use_fan_out = true));
    bx_module_set_init(net->root, "Conv", "bias", BX_INIT(CONSTANT));
    bx_module_set_init(net->root, "Dense", "weight", BX_INIT(NORMAL, .deviation = 0.01));
    bx_module_set_init(net->root, "Dense", "bias", BX_INIT(CONSTANT));
}

/* torchvision's head is three dense layers. */
static const bxi_key_rule torchvision_keys[] = {
    {"classifier.0", "pre_logits.fc1", .window = POOLED_SIZE},
    {"classifier.3", "pre_logits.fc2", .window = 1},
    {"classifier.6", "head.fc"},
};

const bxi_family bxi_vgg_family = {
    "VGG", build, rows, BXI_COUNT(rows), sizeof rows[0], .keys = BXI_KEY_TABLE(torchvision_keys, NULL)};
