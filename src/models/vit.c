/* Vision Transformer: Dosovitskiy et al., "An Image is Worth 16x16 Words", table 1. */
#include "models/tokens.h"

#include <borax/attention.h>
#include <borax/elementwise.h>
#include <borax/shape.h>

enum {
    HEAD_WIDTH = 64,
    MLP_RATIO = 4
};

typedef struct vit {
    bxi_variant variant;
    int patch, depth, width;
} vit;

#define AUGREG "augreg_in21k_ft_in1k"
#define AT_224 BXI_BICUBIC(224, 0.9), BXI_STATISTICS_HALF
#define AT_384 BXI_BICUBIC(384, 1.0), BXI_STATISTICS_HALF

// clang-format off
static const vit rows[] = {
    /*                                                                         patch, depth, width */
    {{"vit_tiny_patch16_224",  AUGREG,                  AT_224},                  16, 12, 192},
    {{"vit_tiny_patch16_384",  AUGREG,                  AT_384},                  16, 12, 192},
    {{"vit_small_patch16_224", AUGREG,                  AT_224},                  16, 12, 384},
    {{"vit_small_patch16_384", AUGREG,                  AT_384},                  16, 12, 384},
    {{"vit_small_patch32_224", AUGREG,                  AT_224},                  32, 12, 384},
    {{"vit_small_patch32_384", AUGREG,                  AT_384},                  32, 12, 384},
    {{"vit_base_patch16_224",  "augreg2_in21k_ft_in1k", AT_224},                  16, 12, 768},
    {{"vit_base_patch16_384",  AUGREG,                  AT_384},                  16, 12, 768},
    {{"vit_base_patch32_224",  AUGREG,                  AT_224},                  32, 12, 768},
    {{"vit_base_patch32_384",  AUGREG,                  AT_384},                  32, 12, 768},
    {{"vit_large_patch16_224", AUGREG,                  AT_224},                  16, 24, 1024},
    {{"vit_large_patch16_384", AUGREG,                  AT_384},                  16, 24, 1024},
    {{"vit_large_patch32_224", "orig_in21k",            AT_224, 3, BXI_HEADLESS}, 32, 24, 1024},
    {{"vit_large_patch32_384", "orig_in21k_ft_in1k",    AT_384},                  32, 24, 1024},
};
// clang-format on

/* Patches [N, width, rows, columns] become tokens, after the class token and with their positions added. */
static bx_tensor *embed(bx_module *self, bx_tensor *x) {
    const bx_shape *grid = bx_module_config(self);
    bx_tensor *positions = bxi_resample_positions(bx_module_variable(self, "pos_embed"), *grid,
                                                  BX_SHAPE(bx_dim(x, 2), bx_dim(x, 3)));
    bx_tensor *first =
        bx_broadcast(bx_module_variable(self, "cls_token"), BX_SHAPE(bx_dim(x, 0), 1, bx_dim(x, 1)));
    return bx_add(bx_concat(BX_LIST(first, bxi_to_tokens(x)), 1), positions);
}

static bx_module *position_embedding(bx_shape grid, int64_t width) {
    bx_module *self = bx_module_new("PositionEmbedding", BX_OPTS(module, .forward = embed, BX_CONFIG(grid)));
    bx_module_declare(self, "cls_token", BX_SHAPE(1, 1, width),
                      BX_OPTS(module_declare, .init = BX_INIT(NORMAL, .deviation = 1e-6)));
    bx_module_declare(self, "pos_embed", BX_SHAPE(1, 1 + grid.dims[0] * grid.dims[1], width),
                      BX_OPTS(module_declare, .init = BX_INIT(TRUNCATED_NORMAL, .deviation = 0.02)));
    return self;
}

/* [N, tokens, 3 * width] to [N, tokens, width]. Queries, keys and values are views, not copies. */
static bx_tensor *attend(bx_tensor *qkv) {
    int64_t heads = bx_dim(qkv, 2) / (3 * HEAD_WIDTH);
    bx_tensor *parts[3];
    bx_split(bx_reshape(qkv, BX_SHAPE(bx_dim(qkv, 0), bx_dim(qkv, 1), 3 * heads, HEAD_WIDTH)), 2, NULL, parts,
             3);
    for (int i = 0; i < 3; i++) parts[i] = bx_transpose(parts[i], 1, 2);
    return bx_flatten(bx_transpose(bx_attention(parts[0], parts[1], parts[2], NULL), 1, 2), 2, 3);
}

static bx_module *block(const bxi_net *net, const vit *model, int index) {
    int64_t width = model->width;
    bx_module *attention = BXI_CHAIN(bx_named("norm1", bxi_token_norm(width)),
                                     bx_named("attn.qkv", bx_nn_dense(width, 3 * width, NULL)),
                                     bx_named("attn.heads", bx_nn_activation(attend)),
                                     bx_named("attn.proj", bx_nn_dense(width, width, NULL)),
                                     bx_named("drop_path1", bxi_drop_path(net, index, model->depth)));
    bx_module *mlp = BXI_CHAIN(bx_named("norm2", bxi_token_norm(width)),
                               bx_named("mlp", bxi_mlp(width, MLP_RATIO * width)),
                               bx_named("drop_path2", bxi_drop_path(net, index, model->depth)));
    return BXI_CHAIN(bx_named("", bxi_residual(attention, NULL)), bx_named("", bxi_residual(mlp, NULL)));
}

static bx_tensor *class_token(bx_tensor *x) {
    return bx_select(x, 1, 0);
}

static void build(bxi_net *net, const void *row) {
    const vit *model = row;
    net->positions = "pos_embed";
    net->has_weights_per_patch = true;
    bxi_net_add_patches(net, model->patch, model->width, "patch_embed.proj");
    bx_module_add(net->root, "", position_embedding(bxi_patch_grid(net), model->width));
    for (int i = 0; i < model->depth; i++) bxi_net_add(net, block(net, model, i), "blocks.%d", i);
    bxi_net_add(net, bxi_token_norm(model->width), "norm");

    bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_activation(class_token), "pool");
    bxi_net_add_dense_head(net, model->width, "head");
    bxi_init_layers(net->root, "Dense", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.02));
}

const bxi_family bxi_vit_family = {"ViT", build, rows, BXI_COUNT(rows), sizeof rows[0], .pooling = "token"};
