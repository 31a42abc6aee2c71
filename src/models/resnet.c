/*
 * ResNet: He et al., "Deep Residual Learning for Image Recognition", table 1, with a bottleneck's stride in
 * its 3x3 convolution. Wide ResNet, ResNeXt and SE-ResNet change only the block.
 */
#include "models/resnet.h"

enum {
    STEM_WIDTH = 64,
    EXPANSION = 4,
    SQUEEZE_RATIO = 16
};

#define BICUBIC(crop) 224, crop, BX_FILTER_BICUBIC
#define BILINEAR(crop) 224, crop, BX_FILTER_BILINEAR

// clang-format off
static const bxi_resnet rows[] = {
    /*                                                                  blocks         groups, width, SE */
    {{"resnet18",          "a1_in1k",                 BICUBIC(0.95)},   {2, 2, 2, 2}},
    {{"resnet34",          "a1_in1k",                 BICUBIC(0.95)},   {3, 4, 6, 3}},
    {{"resnet50",          "a1_in1k",                 BICUBIC(0.95)},   {3, 4, 6, 3},   1,  64},
    {{"resnet101",         "a1h_in1k",                BICUBIC(0.95)},   {3, 4, 23, 3},  1,  64},
    {{"resnet152",         "a1h_in1k",                BICUBIC(0.95)},   {3, 8, 36, 3},  1,  64},
    {{"wide_resnet50_2",   "racm_in1k",               BICUBIC(0.875)},  {3, 4, 6, 3},   1,  128},
    {{"wide_resnet101_2",  "tv_in1k",                 BILINEAR(0.875)}, {3, 4, 23, 3},  1,  128},
    {{"resnext50_32x4d",   "a1h_in1k",                BICUBIC(0.95)},   {3, 4, 6, 3},   32, 4},
    {{"resnext101_32x4d",  "fb_ssl_yfcc100m_ft_in1k", BILINEAR(0.875)}, {3, 4, 23, 3},  32, 4},
    {{"resnext101_32x8d",  "tv_in1k",                 BILINEAR(0.875)}, {3, 4, 23, 3},  32, 8},
    {{"resnext101_64x4d",  "c1_in1k",                 BICUBIC(0.95)},   {3, 4, 23, 3},  64, 4},
    {{"seresnet50",        "a1_in1k",                 BICUBIC(0.95)},   {3, 4, 6, 3},   1,  64,  true},
    {{"seresnext50_32x4d", "racm_in1k",               BICUBIC(0.875)},  {3, 4, 6, 3},   32, 4,   true},
};
// clang-format on

/* Its scale starts at zero, so that each block starts as the identity. */
static bx_module *closing_norm(int64_t channels) {
    bx_module *norm = bx_nn_batch_norm(channels, NULL);
    bx_module_set_init(norm, NULL, "weight", BX_INIT(CONSTANT));
    return norm;
}

static bx_module *basic_branch(int64_t in, int64_t out, int64_t stride) {
    bx_module *branch = bx_nn_chain(BX_NO_MODULES);
    bx_module_add(branch, "conv1", BXI_CONV(in, out, 3, .stride = stride));
    bx_module_add(branch, "bn1", bx_nn_batch_norm(out, NULL));
    bx_module_add(branch, "act1", bx_nn_activation(bx_relu));
    bx_module_add(branch, "conv2", BXI_CONV(out, out, 3));
    return bx_module_add(branch, "bn2", closing_norm(out));
}

static bx_module *plain_middle(const bxi_resnet *model, int64_t width, int64_t stride, bool opens_stage) {
    (void)opens_stage;
    return BXI_CHAIN(bx_named("conv2", BXI_CONV(width, width, 3, .stride = stride, .groups = model->groups)),
                     bx_named("bn2", bx_nn_batch_norm(width, NULL)),
                     bx_named("act2", bx_nn_activation(bx_relu)));
}

static bx_module *bottleneck_branch(int64_t in, int64_t width, int64_t out, bx_module *middle) {
    bx_module *branch = bx_nn_chain(BX_NO_MODULES);
    bx_module_add(branch, "conv1", BXI_CONV(in, width, 1));
    bx_module_add(branch, "bn1", bx_nn_batch_norm(width, NULL));
    bx_module_add(branch, "act1", bx_nn_activation(bx_relu));
    bx_module_add(branch, "", middle);
    bx_module_add(branch, "conv3", BXI_CONV(width, out, 1));
    return bx_module_add(branch, "bn3", closing_norm(out));
}

static int64_t stage_channels(const bxi_resnet *model, int stage) {
    return (int64_t)(model->groups ? EXPANSION : 1) * STEM_WIDTH << stage;
}

static bx_module *block(const bxi_resnet *model, bxi_resnet_middle middle, int stage, int64_t in,
                        int64_t stride, bx_module *drop_path) {
    int64_t out = stage_channels(model, stage), width = (int64_t)model->groups * model->group_width << stage;
    int64_t all_scales = model->scales ? width * model->scales : width;
    bx_module *branch = model->groups
                            ? bottleneck_branch(in, all_scales, out, middle(model, width, stride, in != out))
                            : basic_branch(in, out, stride);
    if (model->squeeze)
        bx_module_add(branch, "se",
                      bxi_squeeze_excite(out, out / SQUEEZE_RATIO,
                                         (bxi_squeeze_spec){"fc1", "fc2", bx_relu, bx_sigmoid}));
    bx_module_add(branch, "drop_path", drop_path);

    bx_module *shortcut = NULL;
    if (stride != 1 || in != out)
        shortcut =
            bx_nn_chain(BX_MODULES(BXI_CONV(in, out, 1, .stride = stride), bx_nn_batch_norm(out, NULL)));
    return bx_nn_chain(BX_MODULES(bx_named("", bxi_residual(branch, bx_named("downsample", shortcut))),
                                  bx_named(model->groups ? "act3" : "act2", bx_nn_activation(bx_relu))));
}

void bxi_resnet_build(bxi_net *net, const bxi_resnet *model, bxi_resnet_middle middle) {
    bxi_net_add(net, BXI_CONV(net->channels, STEM_WIDTH, 7, .stride = 2), "conv1");
    bxi_net_add(net, bx_nn_batch_norm(STEM_WIDTH, NULL), "bn1");
    bxi_net_add(net, bx_nn_activation(bx_relu), "act1");
    bxi_net_end_stage(net, STEM_WIDTH);
    bxi_net_add(net, bxi_stem_pool(), "maxpool");

    int64_t channels = STEM_WIDTH;
    int index = 0, total = bxi_block_count(model->depths, BXI_RESNET_STAGES);
    for (int stage = 0; stage < BXI_RESNET_STAGES; stage++) {
        bx_module *blocks = bx_nn_chain(BX_NO_MODULES);
        for (int i = 0; i < model->depths[stage]; i++) {
            int64_t stride = stage > 0 && i == 0 ? 2 : 1;
            bx_module_add(blocks, NULL,
                          block(model, middle, stage, channels, stride, bxi_drop_path(net, index++, total)));
            channels = stage_channels(model, stage);
        }
        bxi_net_add(net, blocks, "layer%d", stage + 1);
        bxi_net_end_stage(net, channels);
    }
    bxi_net_add_pooled_head(net, channels, "fc");
    bx_module_set_init(net->root, "Conv", "weight", BX_INIT(KAIMING_NORMAL, .use_fan_out = true));
}

static void build(bxi_net *net, const void *row) {
    bxi_resnet_build(net, row, plain_middle);
}

const bxi_family bxi_resnet_family = BXI_FAMILY("ResNet", build, rows);
