/* Res2Net: Gao et al., "Res2Net: A New Multi-scale Backbone Architecture", figure 2, on ResNet's trunk. */
#include "models/resnet.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

enum {
    MAX_SCALES = 8
};

#define PUBLISHED "in1k", BXI_BILINEAR(224, 0.875)

// clang-format off
static const bxi_resnet rows[] = {
    /*                                  blocks         groups, width */
    {{"res2net50_26w_4s",  PUBLISHED},  {3, 4, 6, 3},  1, 26, .scales = 4},
    {{"res2net50_26w_6s",  PUBLISHED},  {3, 4, 6, 3},  1, 26, .scales = 6},
    {{"res2net50_26w_8s",  PUBLISHED},  {3, 4, 6, 3},  1, 26, .scales = 8},
    {{"res2net50_14w_8s",  PUBLISHED},  {3, 4, 6, 3},  1, 14, .scales = 8},
    {{"res2net50_48w_2s",  PUBLISHED},  {3, 4, 6, 3},  1, 48, .scales = 2},
    {{"res2net101_26w_4s", PUBLISHED},  {3, 4, 23, 3}, 1, 26, .scales = 4},
    {{"res2next50",        PUBLISHED},  {3, 4, 6, 3},  8, 4,  .scales = 4},
};
// clang-format on

/* Each child takes a share of the channels. In a cascade, a convolution also takes the previous result. */
static bx_tensor *run_scales(bx_module *self, bx_tensor *x) {
    const bool *is_cascade = bx_module_config(self);
    size_t count = bx_module_child_count(self);
    bx_tensor *parts[MAX_SCALES];
    if (bx_split(x, 1, NULL, parts, count) != BX_OK) return parts[0];
    for (size_t i = 0; i < count; i++) {
        if (*is_cascade && i > 0 && i < count - 1) parts[i] = bx_add(parts[i - 1], parts[i]);
        parts[i] = bx_forward(bx_module_child_at(self, i), parts[i]);
    }
    return bx_concat((bx_list){count, parts}, 1);
}

static bx_module *scales(const bxi_resnet *model, int64_t width, int64_t stride, bool opens_stage) {
    bool is_cascade = !opens_stage;
    bx_module *self = bx_module_new("Scales", BX_OPTS(module, .forward = run_scales, BX_CONFIG(is_cascade)));
    for (int i = 0; i < model->scales - 1; i++) {
        bx_module *scale = bx_nn_chain(BX_NO_MODULES);
        bxi_add(scale, BXI_CONV(width, width, 3, .stride = stride, .groups = model->groups), "convs.%d", i);
        bxi_add(scale, bxi_activated(bx_nn_batch_norm(width, NULL), bx_relu), "bns.%d", i);
        bx_module_add(self, "", scale);
    }
    if (is_cascade) return bx_module_add(self, "rest", bx_nn_identity());
    return bx_module_add(
        self, "pool",
        bx_nn_mean_pool(BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {stride, stride}, .pad = {1, 1})));
}

static void build(bxi_net *net, const void *row) {
    bxi_resnet_build(net, row, scales);
}

const bxi_family bxi_res2net_family = BXI_FAMILY("Res2Net", build, rows);
