/*
 * Szegedy et al.: GoogLeNet, from "Going Deeper with Convolutions", under torchvision's names; Inception-v3,
 * from "Rethinking the Inception Architecture"; and the two of "Inception-v4, Inception-ResNet". The
 * auxiliary classifiers are not built.
 */
#include "models/blocks.h"

#include <borax/elementwise.h>

#include <string.h>

/* ---- A notation for the papers' figures ---- */

typedef enum operation {
    PADDED_CONV = 1,
    UNPADDED_CONV,
    FORKED_CONV, /* 1x3 beside 3x1 */
    POOL_MAX_DOWN,
    POOL_MAX,
    POOL_MEAN,
    POOL_MEAN_INSIDE, /* not counting the padding */
} operation;

typedef struct step {
    operation operation;
    int64_t channels, height, width, stride;
} step;

// clang-format off
#define CONV(channels, height, width) {PADDED_CONV, channels, height, width, 1}
#define POINT(channels)               {PADDED_CONV, channels, 1, 1, 1}
#define VALID(channels)               {UNPADDED_CONV, channels, 3, 3, 1}
#define DOWN(channels)                {UNPADDED_CONV, channels, 3, 3, 2}
#define FORK(channels)                {FORKED_CONV, channels}
// clang-format on

/* `name` is its first convolution's. The others count on from its last digit. */
typedef struct branch {
    const char *name;
    step steps[6]; /* up to a zeroed one */
} branch;

/* Every convolution has a batch norm and a relu. */
static bx_module *conv_unit(int64_t in, step conv) {
    bool is_padded = conv.operation == PADDED_CONV;
    const bx_conv_opts *opts =
        BX_OPTS(conv, .stride = {conv.stride, conv.stride},
                .pad = {is_padded ? conv.height / 2 : 0, is_padded ? conv.width / 2 : 0});
    bx_module *layer = bx_nn_conv(in, conv.channels, BX_SHAPE(conv.height, conv.width), opts,
                                  BX_OPTS(nn_layer, .no_bias = true));
    return BXI_CHAIN(bx_named("conv", layer),
                     bx_named("bn", bxi_activated(bxi_batch_norm(conv.channels, 1e-3), bx_relu)));
}

static bx_module *pool(operation kind) {
    if (kind == POOL_MAX_DOWN) return bx_nn_max_pool(BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {2, 2}));
    const bx_pool_opts *opts =
        BX_OPTS(pool, .stride = {1, 1}, .pad = {1, 1}, .exclude_padding = kind == POOL_MEAN_INSIDE);
    return (kind == POOL_MAX ? bx_nn_max_pool : bx_nn_mean_pool)(BX_SHAPE(3, 3), opts);
}

/* Appends a branch's layers to a chain. Gives its output's channels. */
static int64_t add_steps(bx_module *chain, int64_t channels, const branch *path) {
    char name[32];
    (void)snprintf(name, sizeof name, "%s", path->name);
    for (const step *each = path->steps; each->operation; each++) {
        if (each->operation == FORKED_CONV) {
            bx_module *fork = bxi_branches(BX_NO_MODULES);
            bxi_add(fork, conv_unit(channels, (step)CONV(each->channels, 1, 3)), "%sa", name);
            bxi_add(fork, conv_unit(channels, (step)CONV(each->channels, 3, 1)), "%sb", name);
            bx_module_add(chain, "", fork);
            channels = 2 * each->channels;
        } else if (each->channels) {
            bx_module_add(chain, name, conv_unit(channels, *each));
            channels = each->channels;
            name[strlen(name) - 1]++;
        } else {
            bx_module_add(chain, each[1].operation ? "pool" : name, pool(each->operation));
        }
    }
    return channels;
}

/* Branches side by side, up to a zeroed one. `channels` is the input's, and becomes the output's. */
static bx_module *mixed(int64_t *channels, const branch *branches) {
    bx_module *self = bxi_branches(BX_NO_MODULES);
    int64_t in = *channels;
    for (*channels = 0; branches->name; branches++) {
        bx_module *chain = bx_nn_chain(BX_NO_MODULES);
        *channels += add_steps(chain, in, branches);
        bx_module_add(self, "", chain);
    }
    return self;
}

#define MIXED(channels, ...) mixed((channels), (const branch[]){__VA_ARGS__, {NULL}})

/* The five convolutions and two pools that Inception-v3 and Inception-ResNet start with. */
static int64_t add_stem(bxi_net *net, const char *const names[7]) {
    static const step steps[] = {DOWN(32),  VALID(32),  CONV(64, 3, 3), {POOL_MAX_DOWN},
                                 POINT(80), VALID(192), {POOL_MAX_DOWN}};
    int64_t channels = net->channels;
    for (size_t i = 0; i < BXI_COUNT(steps); i++) {
        if (steps[i].operation == POOL_MAX_DOWN) bxi_net_end_stage(net, channels);
        channels = add_steps(net->root, channels, &(branch){names[i], {steps[i]}});
    }
    return channels;
}

/* ---- GoogLeNet ---- */

static void add_googlenet_pool(bxi_net *net, int number, int64_t channels) {
    int64_t window = number < 4 ? 3 : 2;
    bxi_net_end_stage(net, channels);
    bxi_net_add(net,
                bx_nn_max_pool(BX_SHAPE(window, window), BX_OPTS(pool, .stride = {2, 2}, .ceil_mode = true)),
                "maxpool%d", number);
}

// clang-format off
static void build_googlenet(bxi_net *net) {
    /* Table 1. In torchvision's checkpoint the 5x5 convolutions are 3x3. */
    static const struct {
        const char *name;
        int point, reduce3, out3, reduce5, out5, pooled;
    } blocks[] = {
        {"3a", 64,  96,  128, 16, 32,  32},
        {"3b", 128, 128, 192, 32, 96,  64},
        {"4a", 192, 96,  208, 16, 48,  64},
        {"4b", 160, 112, 224, 24, 64,  64},
        {"4c", 128, 128, 256, 24, 64,  64},
        {"4d", 112, 144, 288, 32, 64,  64},
        {"4e", 256, 160, 320, 32, 128, 128},
        {"5a", 256, 160, 320, 32, 128, 128},
        {"5b", 384, 192, 384, 48, 128, 128},
    };
    int pools = 0;
    int64_t c = add_steps(net->root, net->channels, &(branch){"conv1", {{PADDED_CONV, 64, 7, 7, 2}}});
    add_googlenet_pool(net, ++pools, c);
    c = add_steps(net->root, c, &(branch){"conv2", {POINT(64), CONV(192, 3, 3)}});
    for (size_t i = 0; i < BXI_COUNT(blocks); i++) {
        if (blocks[i].name[1] == 'a') add_googlenet_pool(net, ++pools, c);
        bxi_net_add(net, MIXED(&c, {"branch1",   {POINT(blocks[i].point)}},
                                   {"branch2.0", {POINT(blocks[i].reduce3), CONV(blocks[i].out3, 3, 3)}},
                                   {"branch3.0", {POINT(blocks[i].reduce5), CONV(blocks[i].out5, 3, 3)}},
                                   {"branch4.1", {{POOL_MAX}, POINT(blocks[i].pooled)}}),
                    "inception%s", blocks[i].name);
    }
    bxi_net_end_stage(net, c);
    bxi_net_add_pooled_head(net, c, "fc");
    net->ignored[0] = "aux1";
    net->ignored[1] = "aux2";
    bxi_init_layers(net->root, "Conv", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.01));
    bx_module_set_init(net->root, "Dense", "weight", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.01));
}

/* ---- Inception-v3 ---- */

static bx_module *v3_a(int64_t *c, int64_t pooled) {
    return MIXED(c, {"branch1x1",      {POINT(64)}},
                    {"branch5x5_1",    {POINT(48), CONV(64, 5, 5)}},
                    {"branch3x3dbl_1", {POINT(64), CONV(96, 3, 3), CONV(96, 3, 3)}},
                    {"branch_pool",    {{POOL_MEAN}, POINT(pooled)}});
}

static bx_module *v3_reduction_a(int64_t *c) {
    return MIXED(c, {"branch3x3",      {DOWN(384)}},
                    {"branch3x3dbl_1", {POINT(64), CONV(96, 3, 3), DOWN(96)}},
                    {"branch_pool",    {{POOL_MAX_DOWN}}});
}

static bx_module *v3_b(int64_t *c, int64_t w) {
    return MIXED(c, {"branch1x1",      {POINT(192)}},
                    {"branch7x7_1",    {POINT(w), CONV(w, 1, 7), CONV(192, 7, 1)}},
                    {"branch7x7dbl_1", {POINT(w), CONV(w, 7, 1), CONV(w, 1, 7), CONV(w, 7, 1),
                                        CONV(192, 1, 7)}},
                    {"branch_pool",    {{POOL_MEAN}, POINT(192)}});
}

static bx_module *v3_reduction_b(int64_t *c) {
    return MIXED(c, {"branch3x3_1",   {POINT(192), DOWN(320)}},
                    {"branch7x7x3_1", {POINT(192), CONV(192, 1, 7), CONV(192, 7, 1), DOWN(192)}},
                    {"branch_pool",   {{POOL_MAX_DOWN}}});
}

static bx_module *v3_c(int64_t *c) {
    return MIXED(c, {"branch1x1",      {POINT(320)}},
                    {"branch3x3_1",    {POINT(384), FORK(384)}},
                    {"branch3x3dbl_1", {POINT(448), CONV(384, 3, 3), FORK(384)}},
                    {"branch_pool",    {{POOL_MEAN}, POINT(192)}});
}

static void build_v3(bxi_net *net) {
    static const int64_t pooled[] = {32, 64, 64}, widths[] = {128, 160, 160, 192};
    int64_t c = add_stem(net, (const char *[]){"Conv2d_1a_3x3", "Conv2d_2a_3x3", "Conv2d_2b_3x3", "Pool1",
                                               "Conv2d_3b_1x1", "Conv2d_4a_3x3", "Pool2"});
    for (int i = 0; i < 3; i++) bxi_net_add(net, v3_a(&c, pooled[i]), "Mixed_5%c", 'b' + i);
    bxi_net_end_stage(net, c);
    bxi_net_add(net, v3_reduction_a(&c), "Mixed_6a");
    for (int i = 0; i < 4; i++) bxi_net_add(net, v3_b(&c, widths[i]), "Mixed_6%c", 'b' + i);
    bxi_net_end_stage(net, c);
    bxi_net_add(net, v3_reduction_b(&c), "Mixed_7a");
    for (int i = 0; i < 2; i++) bxi_net_add(net, v3_c(&c), "Mixed_7%c", 'b' + i);
    bxi_net_end_stage(net, c);
    bxi_net_add_pooled_head(net, c, "fc");
    net->ignored[0] = "AuxLogits";
    bxi_init_layers(net->root, "Conv", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.1));
    bx_module_set_init(net->root, "Dense", "weight", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.1));
}

/* ---- Inception-v4 ---- */

static bx_module *v4_a(int64_t *c) {
    return MIXED(c, {"branch0",   {POINT(96)}},
                    {"branch1.0", {POINT(64), CONV(96, 3, 3)}},
                    {"branch2.0", {POINT(64), CONV(96, 3, 3), CONV(96, 3, 3)}},
                    {"branch3.1", {{POOL_MEAN_INSIDE}, POINT(96)}});
}

/* Figure 7, which Inception-ResNet shares. */
static bx_module *reduction_a(int64_t *c, int64_t k, int64_t l, int64_t m) {
    return MIXED(c, {"branch0",   {DOWN(384)}},
                    {"branch1.0", {POINT(k), CONV(l, 3, 3), DOWN(m)}},
                    {"branch2",   {{POOL_MAX_DOWN}}});
}

static bx_module *v4_b(int64_t *c) {
    return MIXED(c, {"branch0",   {POINT(384)}},
                    {"branch1.0", {POINT(192), CONV(224, 1, 7), CONV(256, 7, 1)}},
                    {"branch2.0", {POINT(192), CONV(192, 7, 1), CONV(224, 1, 7), CONV(224, 7, 1),
                                   CONV(256, 1, 7)}},
                    {"branch3.1", {{POOL_MEAN_INSIDE}, POINT(128)}});
}

static bx_module *v4_reduction_b(int64_t *c) {
    return MIXED(c, {"branch0.0", {POINT(192), DOWN(192)}},
                    {"branch1.0", {POINT(256), CONV(256, 1, 7), CONV(320, 7, 1), DOWN(320)}},
                    {"branch2",   {{POOL_MAX_DOWN}}});
}

static bx_module *v4_c(int64_t *c) {
    return MIXED(c, {"branch0",   {POINT(256)}},
                    {"branch1_0", {POINT(384), FORK(256)}},
                    {"branch2_0", {POINT(384), CONV(448, 3, 1), CONV(512, 1, 3), FORK(256)}},
                    {"branch3.1", {{POOL_MEAN_INSIDE}, POINT(256)}});
}

static void build_v4(bxi_net *net) {
    int64_t c = add_steps(net->root, net->channels,
                          &(branch){"features.0", {DOWN(32), VALID(32), CONV(64, 3, 3)}});
    bxi_net_end_stage(net, c);
    bxi_net_add(net, MIXED(&c, {"maxpool", {{POOL_MAX_DOWN}}}, {"conv", {DOWN(96)}}), "features.3");
    bxi_net_end_stage(net, c);
    bxi_net_add(net, MIXED(&c, {"branch0.0", {POINT(64), VALID(96)}},
                               {"branch1.0", {POINT(64), CONV(64, 1, 7), CONV(64, 7, 1), VALID(96)}}),
                "features.4");
    bxi_net_add(net, MIXED(&c, {"conv", {DOWN(192)}}, {"maxpool", {{POOL_MAX_DOWN}}}), "features.5");
    int index = 6;
    for (int i = 0; i < 4; i++) bxi_net_add(net, v4_a(&c), "features.%d", index++);
    bxi_net_end_stage(net, c);
    bxi_net_add(net, reduction_a(&c, 192, 224, 256), "features.%d", index++);
    for (int i = 0; i < 7; i++) bxi_net_add(net, v4_b(&c), "features.%d", index++);
    bxi_net_end_stage(net, c);
    bxi_net_add(net, v4_reduction_b(&c), "features.%d", index++);
    for (int i = 0; i < 3; i++) bxi_net_add(net, v4_c(&c), "features.%d", index++);
    bxi_net_end_stage(net, c);
    bxi_net_add_pooled_head(net, c, "last_linear");
}

/* ---- Inception-ResNet-v2 ---- */

static const branch resnet_entry[] = {
    {"branch0",   {POINT(96)}},
    {"branch1.0", {POINT(48), CONV(64, 5, 5)}},
    {"branch2.0", {POINT(64), CONV(96, 3, 3), CONV(96, 3, 3)}},
    {"branch3.1", {{POOL_MEAN_INSIDE}, POINT(64)}},
    {NULL},
};
static const branch resnet_a[] = {
    {"branch0",   {POINT(32)}},
    {"branch1.0", {POINT(32), CONV(32, 3, 3)}},
    {"branch2.0", {POINT(32), CONV(48, 3, 3), CONV(64, 3, 3)}},
    {NULL},
};
static const branch resnet_b[] = {
    {"branch0",   {POINT(192)}},
    {"branch1.0", {POINT(128), CONV(160, 1, 7), CONV(192, 7, 1)}},
    {NULL},
};
static const branch resnet_reduction_b[] = {
    {"branch0.0", {POINT(256), DOWN(384)}},
    {"branch1.0", {POINT(256), DOWN(288)}},
    {"branch2.0", {POINT(256), CONV(288, 3, 3), DOWN(320)}},
    {"branch3",   {{POOL_MAX_DOWN}}},
    {NULL},
};
static const branch resnet_c[] = {
    {"branch0",   {POINT(192)}},
    {"branch1.0", {POINT(192), CONV(224, 1, 3), CONV(256, 3, 1)}},
    {NULL},
};
// clang-format on

static bx_tensor *damp(bx_module *self, bx_tensor *x) {
    return bx_mul_scalar(x, *(const double *)bx_module_config(self));
}

static bx_module *residual(int64_t channels, const branch *branches, double scale) {
    int64_t joined = channels;
    bx_module *chain = BXI_CHAIN(bx_named("", mixed(&joined, branches)));
    bx_module_add(chain, "conv2d", BXI_CONV(joined, channels, 1, .bias = true));
    bx_module_add(chain, "scale",
                  bx_module_new("Damping", BX_OPTS(module, .forward = damp, BX_CONFIG(scale))));
    return bxi_residual(chain, NULL);
}

static void add_residuals(bxi_net *net, const char *name, int count, int64_t channels, const branch *branches,
                          double scale) {
    for (int i = 0; i < count; i++)
        bxi_net_add(net, bxi_activated(residual(channels, branches, scale), bx_relu), "%s.%d", name, i);
}

static void build_resnet(bxi_net *net) {
    int64_t c = add_stem(net, (const char *[]){"conv2d_1a", "conv2d_2a", "conv2d_2b", "maxpool_3a",
                                               "conv2d_3b", "conv2d_4a", "maxpool_5a"});
    bxi_net_add(net, mixed(&c, resnet_entry), "mixed_5b");
    add_residuals(net, "repeat", 10, c, resnet_a, 0.17);
    bxi_net_end_stage(net, c);
    bxi_net_add(net, reduction_a(&c, 256, 256, 384), "mixed_6a");
    add_residuals(net, "repeat_1", 20, c, resnet_b, 0.1);
    bxi_net_end_stage(net, c);
    bxi_net_add(net, mixed(&c, resnet_reduction_b), "mixed_7a");
    add_residuals(net, "repeat_2", 9, c, resnet_c, 0.2);
    bxi_net_add(net, residual(c, resnet_c, 1), "block8");
    c = add_steps(net->root, c, &(branch){"conv2d_7b", {POINT(1536)}});
    bxi_net_end_stage(net, c);
    bxi_net_add_pooled_head(net, c, "classif");
}

/* torchvision's trained GoogLeNet converts ImageNet's statistics to these in its first step. */
// clang-format off
static const bxi_singleton rows[] = {
    {{"googlenet",           NULL,      BXI_BILINEAR(224, 0.875), BXI_STATISTICS_HALF}, build_googlenet, 0.2},
    {{"inception_v3",        "tv_in1k", BXI_BICUBIC(299, 0.875),  BXI_STATISTICS_HALF}, build_v3,        0.2},
    {{"inception_v4",        "tf_in1k", BXI_BICUBIC(299, 0.875),  BXI_STATISTICS_HALF}, build_v4,        0.2},
    {{"inception_resnet_v2", "tf_in1k", BXI_BICUBIC(299, 0.8975), BXI_STATISTICS_HALF}, build_resnet,    0.2},
};
// clang-format on

const bxi_family bxi_inception_family = BXI_FAMILY("Inception", bxi_singleton_build, rows);
