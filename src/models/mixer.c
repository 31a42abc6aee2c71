/*
 * Networks that mix tokens with dense layers: Tolstikhin et al., "MLP-Mixer", table 1; Touvron et al.,
 * "ResMLP", figure 1; Liu et al., "Pay Attention to MLPs", table 1.
 */
#include "models/tokens.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>

enum {
    MLP_RATIO = 4,
    GATED_RATIO = 3
};

typedef enum design {
    MIXER,
    RESMLP,
    GMLP
} design;

typedef struct mixer {
    bxi_variant variant;
    design design;
    int patch, depth, width;
    double layer_scale; /* ResMLP's starting value */
} mixer;

#define USUAL BXI_BICUBIC(224, 0.875)
#define HALF USUAL, BXI_STATISTICS_HALF

// clang-format off
static const mixer rows[] = {
    /*                                                  patch, depth, width */
    {{"mixer_s16_224", NULL,                 HALF},  MIXER,  16, 8,  512},
    {{"mixer_s32_224", NULL,                 HALF},  MIXER,  32, 8,  512},
    {{"mixer_b16_224", "goog_in21k_ft_in1k", HALF},  MIXER,  16, 12, 768},
    {{"mixer_b32_224", NULL,                 HALF},  MIXER,  32, 12, 768},
    {{"mixer_l16_224", "goog_in21k_ft_in1k", HALF},  MIXER,  16, 24, 1024},
    {{"resmlp_12_224", "fb_in1k",            USUAL}, RESMLP, 16, 12, 384, 1e-4},
    {{"resmlp_24_224", "fb_in1k",            USUAL}, RESMLP, 16, 24, 384, 1e-5},
    {{"resmlp_36_224", "fb_in1k",            USUAL}, RESMLP, 16, 36, 384, 1e-6},
    {{"gmlp_ti16_224", NULL,                 HALF},  GMLP,   16, 30, 128},
    {{"gmlp_s16_224",  "ra3_in1k",           HALF},  GMLP,   16, 30, 256},
    {{"gmlp_b16_224",  NULL,                 HALF},  GMLP,   16, 30, 512},
};
// clang-format on

/* Each token has weights of its own, so no other grid will do. */
static bx_tensor *fixed_tokens(bx_module *self, bx_tensor *x) {
    const bx_shape *grid = bx_module_config(self);
    if (bx_dim(x, 2) == grid->dims[0] && bx_dim(x, 3) == grid->dims[1]) return bxi_to_tokens(x);
    bxi_raise(BX_ERROR_SHAPE,
              "the model takes one size of image: it was made for %" PRId64 "x%" PRId64
              " patches, not %" PRId64 "x%" PRId64,
              grid->dims[0], grid->dims[1], bx_dim(x, 2), bx_dim(x, 3));
    return NULL;
}

static bx_tensor *run_transposed(bx_module *self, bx_tensor *x) {
    return bx_transpose(bx_forward(bx_module_child_at(self, 0), bx_transpose(x, 1, 2)), 1, 2);
}

/* Applies a layer along the axis of tokens. */
static bx_module *across_tokens(bx_module *layer) {
    return bx_module_add(bx_module_new("AcrossTokens", BX_OPTS(module, .forward = run_transposed)), "",
                         layer);
}

static bx_tensor *run_affine(bx_module *self, bx_tensor *x) {
    return bx_add(bx_mul(x, bx_module_variable(self, "alpha")), bx_module_variable(self, "beta"));
}

static bx_module *norm(const mixer *model) {
    if (model->design != RESMLP) return bxi_token_norm(model->width);
    bx_module *self = bx_module_new("Affine", BX_OPTS(module, .forward = run_affine));
    bx_shape shape = BX_SHAPE(1, 1, model->width);
    bx_module_declare(self, "alpha", shape, BX_OPTS(module_declare, .init = BX_INIT(CONSTANT, .value = 1)));
    bx_module_declare(self, "beta", shape, BX_OPTS(module_declare, .init = BX_INIT(CONSTANT)));
    return self;
}

/* Half of the channels, mixed across tokens, gate the other half. */
static bx_tensor *run_gate(bx_module *self, bx_tensor *x) {
    bx_tensor *halves[2];
    bx_split(x, -1, NULL, halves, 2);
    return bx_mul(halves[0], bx_forward(bx_module_child_at(self, 0), halves[1]));
}

/* The gate starts out open, so that each block starts as a plain MLP. */
static bx_module *gated_mlp(int64_t width, int64_t tokens) {
    int64_t hidden = GATED_RATIO * width;
    bx_module *gate = bx_module_new("SpatialGate", BX_OPTS(module, .forward = run_gate));
    bx_module_add(gate, "",
                  BXI_CHAIN(bx_named("norm", bx_nn_layer_norm(BX_SHAPE(hidden), NULL)),
                            bx_named("proj", across_tokens(bx_nn_dense(tokens, tokens, NULL)))));
    bx_module *mlp = BXI_CHAIN(bx_named("fc1", bx_nn_dense(width, 2 * hidden, NULL)),
                               bx_named("act", bx_nn_activation(bx_gelu)), bx_named("gate", gate),
                               bx_named("fc2", bx_nn_dense(hidden, width, NULL)));
    bxi_init_layers(mlp, "Dense", BX_INIT(GLOROT_UNIFORM));
    bx_module_set_init(mlp, NULL, "gate.proj.weight", BX_INIT(NORMAL, .deviation = 1e-6));
    bx_module_set_init(mlp, NULL, "gate.proj.bias", BX_INIT(CONSTANT, .value = 1));
    return mlp;
}

/* Every block has the same stochastic depth, as in timm. */
static bx_module *shortcut_around(const bxi_net *net, int number, bx_module *branch) {
    if (net->stochastic_depth != 0)
        bxi_add(branch, bx_nn_stochastic_depth(net->stochastic_depth), "drop_path%d", number);
    return bxi_residual(branch, NULL);
}

static bx_module *block(const bxi_net *net, const mixer *model, int64_t tokens) {
    int64_t width = model->width;
    if (model->design == GMLP)
        return shortcut_around(
            net, 1,
            BXI_CHAIN(bx_named("norm", norm(model)), bx_named("mlp_channels", gated_mlp(width, tokens))));

    bx_module *spatial = BXI_CHAIN(bx_named("norm1", norm(model)));
    bx_module *channels = BXI_CHAIN(bx_named("norm2", norm(model)),
                                    bx_named("mlp_channels", bxi_mlp(width, MLP_RATIO * width)));
    if (model->design == MIXER) {
        bx_module_add(spatial, "mlp_tokens", across_tokens(bxi_mlp(tokens, width / 2)));
    } else {
        bx_module_add(spatial, "linear_tokens", across_tokens(bx_nn_dense(tokens, tokens, NULL)));
        bx_module_add(spatial, "", bxi_layer_scale("ls1", width, model->layer_scale));
        bx_module_add(channels, "", bxi_layer_scale("ls2", width, model->layer_scale));
    }
    bx_module *both = BXI_CHAIN(bx_named("", shortcut_around(net, 1, spatial)),
                                bx_named("", shortcut_around(net, 2, channels)));
    bxi_init_layers(both, "Dense", BX_INIT(GLOROT_UNIFORM));
    return both;
}

static bx_tensor *mean_token(bx_tensor *x) {
    return bx_mean(x, BX_OVER(1));
}

static void build(bxi_net *net, const void *row) {
    const mixer *model = row;
    bxi_net_add_patches(net, model->patch, model->width, "stem.proj");
    bxi_init_layers(net->root, "Conv", BX_INIT(LECUN_NORMAL));
    bx_shape grid = bxi_patch_grid(net);
    net->has_weights_per_patch = true;
    bxi_net_add(net, bx_module_new("Tokens", BX_OPTS(module, .forward = fixed_tokens, BX_CONFIG(grid))),
                "stem.tokens");
    for (int i = 0; i < model->depth; i++)
        bxi_net_add(net, block(net, model, grid.dims[0] * grid.dims[1]), "blocks.%d", i);
    bxi_net_add(net, norm(model), "norm");

    bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_activation(mean_token), "pool");
    bxi_net_add_dense_head(net, model->width, "head");
    if (bx_scope_status() == BX_OK)
        bxi_init_layers(bx_module_child(net->root, "head"), "Dense", BX_INIT(CONSTANT));
}

const bxi_family bxi_mixer_family = BXI_FAMILY("Mixer", build, rows);
