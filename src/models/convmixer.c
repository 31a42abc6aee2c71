/* ConvMixer: Trockman and Kolter, "Patches Are All You Need?", figure 2. */
#include "models/tokens.h"

typedef struct convmixer {
    bxi_variant variant;
    int width, depth, window, patch;
    bx_activation activation;
} convmixer;

#define PUBLISHED "in1k", BXI_BICUBIC(224, 0.96)

// clang-format off
static const convmixer rows[] = {
    /*                                  width, depth, window, patch */
    {{"convmixer_768_32",          PUBLISHED}, 768,  32, 7, 7,  bx_relu},
    {{"convmixer_1024_20_ks9_p14", PUBLISHED}, 1024, 20, 9, 14, bx_gelu},
    {{"convmixer_1536_20",         PUBLISHED}, 1536, 20, 9, 7,  bx_gelu},
};
// clang-format on

static bx_module *block(const convmixer *model) {
    int64_t width = model->width;
    bx_module *spatial = BXI_CHAIN(BXI_CONV(width, width, model->window, .groups = width, .bias = true),
                                   bx_nn_activation(model->activation), bx_nn_batch_norm(width, NULL));
    return BXI_CHAIN(bxi_residual(bx_named("fn", spatial), NULL), BXI_CONV(width, width, 1, .bias = true),
                     bx_nn_activation(model->activation), bx_nn_batch_norm(width, NULL));
}

static void build(bxi_net *net, const void *row) {
    const convmixer *model = row;
    bxi_net_add_patches(net, model->patch, model->width, "stem.0");
    bxi_net_add(net, bx_nn_activation(model->activation), "stem.1");
    bxi_net_add(net, bx_nn_batch_norm(model->width, NULL), "stem.2");
    for (int i = 0; i < model->depth; i++) bxi_net_add(net, block(model), "blocks.%d", i);
    bxi_net_end_stage(net, model->width);
    bxi_net_add_pooled_head(net, model->width, "head");
}

const bxi_family bxi_convmixer_family = BXI_FAMILY("ConvMixer", build, rows);
