/*
 * Vision Transformer: Dosovitskiy et al., "An Image is Worth 16x16 Words", table 1. DINOv2, of Oquab et al.,
 * adds a learnt scale to each branch.
 */
#include "models/tokens.h"

#include <borax/attention.h>
#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

enum {
    HEAD_WIDTH = 64,
    MLP_RATIO = 4
};

typedef struct vit {
    bxi_variant variant;
    int patch, depth, width;
    double layer_scale; /* its starting value, if the branches have one */
} vit;

#define AUGREG "augreg_in21k_ft_in1k"
#define AT_224 BXI_BICUBIC(224, 0.9), BXI_STATISTICS_HALF
#define AT_384 BXI_BICUBIC(384, 1.0), BXI_STATISTICS_HALF
#define DINOV2 BXI_BICUBIC(518, 1.0), .classes = BXI_HEADLESS

// clang-format off
static const vit rows[] = {
    /*                                                                         patch, depth, width, scale */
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
    {{"vit_small_patch14_dinov2", "lvd142m",            DINOV2},                  14, 12, 384,  1e-5},
    {{"vit_base_patch14_dinov2",  "lvd142m",            DINOV2},                  14, 12, 768,  1e-5},
    {{"vit_large_patch14_dinov2", "lvd142m",            DINOV2},                  14, 24, 1024, 1e-5},
};
// clang-format on

typedef struct position_table {
    bx_shape grid;
    bool antialias;
} position_table;

/* Patches [N, width, rows, columns] become tokens, after the class token and with their positions added. */
static bx_tensor *embed(bx_module *self, bx_tensor *x) {
    const position_table *table = bx_module_config(self);
    bx_tensor *positions = bxi_resample_positions(bx_module_variable(self, "pos_embed"), table->grid,
                                                  BX_SHAPE(bx_dim(x, 2), bx_dim(x, 3)), table->antialias);
    bx_tensor *first =
        bx_broadcast(bx_module_variable(self, "cls_token"), BX_SHAPE(bx_dim(x, 0), 1, bx_dim(x, 1)));
    return bx_add(bx_concat(BX_LIST(first, bxi_to_tokens(x)), 1), positions);
}

static bx_module *position_embedding(const bxi_net *net, int64_t width) {
    int64_t side = net->quirks.positions_side;
    bx_shape grid = side ? BX_SHAPE(side / net->patch, side / net->patch) : bxi_patch_grid(net);
    position_table table = {grid, .antialias = !side};
    bx_module *self = bx_module_new("PositionEmbedding", BX_OPTS(module, .forward = embed, BX_CONFIG(table)));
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

static bx_module *branch_scale(const vit *model) {
    return model->layer_scale > 0 ? bxi_layer_scale("gamma", model->width, model->layer_scale) : NULL;
}

static bx_module *block(const bxi_net *net, const vit *model, int index) {
    int64_t width = model->width;
    bx_module *attention = BXI_CHAIN(bx_named("norm1", bxi_net_token_norm(net, width)),
                                     bx_named("attn.qkv", bx_nn_dense(width, 3 * width, NULL)),
                                     bx_named("attn.heads", bx_nn_activation(attend)),
                                     bx_named("attn.proj", bx_nn_dense(width, width, NULL)),
                                     bx_named("ls1", branch_scale(model)),
                                     bx_named("drop_path1", bxi_drop_path(net, index, model->depth)));
    bx_module *mlp =
        BXI_CHAIN(bx_named("norm2", bxi_net_token_norm(net, width)),
                  bx_named("mlp", bxi_mlp(width, MLP_RATIO * width)), bx_named("ls2", branch_scale(model)),
                  bx_named("drop_path2", bxi_drop_path(net, index, model->depth)));
    return BXI_CHAIN(bx_named("", bxi_residual(attention, NULL)), bx_named("", bxi_residual(mlp, NULL)));
}

static bx_tensor *class_token(bx_tensor *x) {
    return bx_select(x, 1, 0);
}

static bx_tensor *class_token_and_mean_patch(bx_tensor *x) {
    return bx_concat(BX_LIST(class_token(x), bx_mean(bx_slice(x, 1, 1, BX_END, 1), BX_OVER(1))), 1);
}

static void build(bxi_net *net, const void *row) {
    const vit *model = row;
    net->positions = "pos_embed";
    net->ignored[0] = "mask_token"; /* DINOv2's own files keep it from pretraining */
    net->has_weights_per_patch = true;
    bxi_net_add_patches(net, model->patch, model->width, "patch_embed.proj");
    bx_module_add(net->root, "", position_embedding(net, model->width));
    for (int i = 0; i < model->depth; i++) bxi_net_add(net, block(net, model, i), "blocks.%d", i);
    bxi_net_add(net, bxi_net_token_norm(net, model->width), "norm");

    bxi_net_begin_head(net);
    bool pools_patches = net->quirks.head_pools_patches;
    bxi_net_add(net, bx_nn_activation(pools_patches ? class_token_and_mean_patch : class_token), "pool");
    bxi_net_add_dense_head(net, pools_patches ? 2 * model->width : model->width, "head");
    bxi_init_layers(net->root, "Dense", BX_INIT(TRUNCATED_NORMAL, .deviation = 0.02));
}

const bxi_family bxi_vit_family = {"ViT", build, rows, BXI_COUNT(rows), sizeof rows[0], .pooling = "token"};
