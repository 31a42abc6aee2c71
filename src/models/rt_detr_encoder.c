/*
 * RT-DETR's backbone, the ResNet-D of He et al., "Bag of Tricks for Image Classification", and its hybrid
 * encoder: attention within the coarsest level, and then convolutions that fuse the levels, down and back up.
 */
#include "models/rt_detr.h"

#include "ops/rules.h"

#include <math.h>

enum {
    LEVELS = BXI_RT_DETR_LEVELS,
    BOTTLENECK_RATIO = 4,
    FUSION_DEPTH = 3
};

#define TEMPERATURE 10000

/* A convolution and its norm, under the names that transformers gives them in that part of the model. */
typedef struct unit_names {
    const char *conv, *norm;
} unit_names;

static const unit_names in_backbone = {"convolution", "normalization"}, in_encoder = {"conv", "norm"},
                        in_projection = {"0", "1"};

static bx_module *unit(unit_names names, bx_module *conv, int64_t out, bx_activation activation) {
    return BXI_CHAIN(bx_named(names.conv, conv), bx_named(names.norm, bx_nn_batch_norm(out, NULL)),
                     activation ? bx_named("activation", bx_nn_activation(activation)) : NULL);
}

#define UNIT(names, in, out, activation, ...)                                                                \
    unit((names), BXI_CONV((in), (out), __VA_ARGS__), (out), (activation))

/* ---- The backbone ---- */

static bx_module *shortcut(const bxi_rt_detr *model, int64_t in, int64_t out, int64_t stride,
                           bool opens_stage) {
    bool has_bottlenecks = model->backbone.has_bottlenecks;
    if (!opens_stage || (has_bottlenecks && in == out && stride == 1)) return NULL;
    if (has_bottlenecks ? stride == 1 : in == out)
        return UNIT(in_backbone, in, out, NULL, 1, .stride = stride);
    return BXI_CHAIN(bx_nn_mean_pool(BX_SHAPE(2, 2), BX_OPTS(pool, .ceil_mode = true)),
                     UNIT(in_backbone, in, out, NULL, 1));
}

static bx_module *residual_block(const bxi_rt_detr *model, int64_t in, int64_t out, int64_t stride,
                                 bool opens_stage) {
    int64_t narrow = out / BOTTLENECK_RATIO;
    bx_module *branch = model->backbone.has_bottlenecks
                            ? BXI_CHAIN(UNIT(in_backbone, in, narrow, bx_relu, 1),
                                        UNIT(in_backbone, narrow, narrow, bx_relu, 3, .stride = stride),
                                        UNIT(in_backbone, narrow, out, NULL, 1))
                            : BXI_CHAIN(UNIT(in_backbone, in, out, bx_relu, 3, .stride = stride),
                                        UNIT(in_backbone, out, out, NULL, 3));
    return bxi_activated(bxi_residual(BXI_CHAIN(bx_named("layer", branch)),
                                      bx_named("shortcut", shortcut(model, in, out, stride, opens_stage))),
                         bx_relu);
}

static void run_backbone(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    bx_tensor *x = bxi_run(self, bxi_run(self, inputs.items[0], "stem"), "stages.0");
    for (size_t i = 0; i < count; i++) x = outputs[i] = bxi_run(self, x, "stages.%zu", i + 1);
}

bx_module *bxi_rt_detr_backbone(const bxi_rt_detr *model, int64_t channels) {
    bx_module *self =
        bx_module_new("ResNetD", BX_OPTS(module, .forward_many = run_backbone, .output_count = LEVELS));
    int64_t in = model->backbone.stem_width, half = in / 2;
    bx_module_add(self, "stem",
                  BXI_CHAIN(UNIT(in_backbone, channels, half, bx_relu, 3, .stride = 2),
                            UNIT(in_backbone, half, half, bx_relu, 3),
                            UNIT(in_backbone, half, in, bx_relu, 3), bxi_stem_pool()));
    for (int stage = 0; stage < BXI_RT_DETR_STAGES; stage++) {
        bx_module *blocks = bx_nn_chain(BX_NO_MODULES);
        for (int i = 0; i < model->backbone.depths[stage]; i++) {
            int64_t out = model->backbone.widths[stage];
            bxi_add(blocks, residual_block(model, in, out, stage && !i ? 2 : 1, !i), "layers.%d", i);
            in = out;
        }
        bxi_add(self, blocks, "stages.%d", stage);
    }
    return self;
}

/* ---- Attention within a level ---- */

static bx_tensor *waves(const bx_tensor *like, int64_t cells, int64_t frequencies) {
    bx_tensor *rates =
        bx_exp(bx_mul_scalar(bxi_ramp(like, 0, frequencies), -log(TEMPERATURE) / (double)frequencies));
    bx_tensor *angles = bx_mul(bx_unsqueeze(bxi_ramp(like, 0, cells), 1), rates);
    return bx_concat(BX_LIST(bx_sin(angles), bx_cos(angles)), 1);
}

static bx_tensor *attend_within(bx_module *self, bx_tensor *map) {
    int64_t width = bx_dim(map, 1), rows = bx_dim(map, 2), columns = bx_dim(map, 3);
    bx_tensor *x = bxi_to_tokens(map);
    bx_tensor *positions = bx_cast(
        bxi_cell_table(waves(map, rows, width / 4), waves(map, columns, width / 4), false), bx_dtype_of(map));
    for (size_t i = 0; i < bx_module_child_count(self); i++)
        bx_forward_many(bx_module_child_at(self, i), BX_LIST(x, positions), &x, 1);
    return bx_move_axis(bx_reshape(x, BX_SHAPE(bx_dim(map, 0), rows, columns, width)), -1, 1);
}

static bx_module *level_attention(const bxi_rt_detr *model) {
    bxi_detr_layer spec = {.width = model->encoder.width,
                           .heads = model->encoder.heads,
                           .hidden = model->encoder.hidden,
                           .activation = bx_gelu};
    bx_module *self = bx_module_new("LevelAttention", BX_OPTS(module, .forward = attend_within));
    if (spec.width % 4 != 0)
        return bx_module_fail(self, BX_ERROR_ARGUMENT, "its width is not a multiple of 4");
    for (int i = 0; i < model->encoder.depth; i++) bxi_add(self, bxi_detr_block(spec, NULL), "layers.%d", i);
    return self;
}

/* ---- Fusing the levels ---- */

static bx_module *sum_of(bx_module *a, bx_module *b) {
    return bx_nn_parallel(BX_MODULES(a, b), NULL);
}

/* Figure 5: two levels, joined, pass through RepVGG's blocks and beside them. */
static bx_module *fusion(const bxi_rt_detr *model) {
    int64_t width = model->encoder.width, inner = width * model->encoder.fusion_percent / 100;
    bx_module *deep = BXI_CHAIN(bx_named("conv1", UNIT(in_encoder, 2 * width, inner, bx_silu, 1)));
    for (int i = 0; i < FUSION_DEPTH; i++)
        bxi_add(deep,
                bxi_activated(sum_of(bx_named("conv1", UNIT(in_encoder, inner, inner, NULL, 3)),
                                     bx_named("conv2", UNIT(in_encoder, inner, inner, NULL, 1))),
                              bx_silu),
                "bottlenecks.%d", i);
    bx_module *both =
        sum_of(bx_named("", deep), bx_named("conv2", UNIT(in_encoder, 2 * width, inner, bx_silu, 1)));
    return BXI_CHAIN(bx_named("", both),
                     inner == width ? NULL : bx_named("conv3", UNIT(in_encoder, inner, width, bx_silu, 1)));
}

static void run_encoder(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    bx_tensor *maps[LEVELS];
    for (int i = 0; i < LEVELS; i++) maps[i] = bxi_run(self, inputs.items[i], "encoder_input_proj.%d", i);
    maps[LEVELS - 1] = bxi_run(self, maps[LEVELS - 1], "encoder.aifi");
    for (int step = 0, i = LEVELS - 1; i > 0; step++, i--) {
        maps[i] = bxi_run(self, maps[i], "encoder.lateral_convs.%d", step);
        bx_tensor *larger = bx_resize(
            maps[i], BX_OPTS(resize, .to = BX_SHAPE(bx_dim(maps[i - 1], 2), bx_dim(maps[i - 1], 3))));
        maps[i - 1] =
            bxi_run(self, bx_concat(BX_LIST(larger, maps[i - 1]), 1), "encoder.fpn_blocks.%d", step);
    }
    for (int i = 0; i < LEVELS - 1; i++) {
        bx_tensor *smaller = bxi_run(self, maps[i], "encoder.downsample_convs.%d", i);
        maps[i + 1] = bxi_run(self, bx_concat(BX_LIST(smaller, maps[i + 1]), 1), "encoder.pan_blocks.%d", i);
    }
    for (size_t i = 0; i < count && i < LEVELS; i++)
        outputs[i] = bxi_run(self, maps[i], "decoder_input_proj.%zu", i);
}

bx_module *bxi_rt_detr_encoder(const bxi_rt_detr *model) {
    bx_module *self = bx_module_new("HybridEncoder", BX_OPTS(module, .forward_many = run_encoder,
                                                             .input_count = LEVELS, .output_count = LEVELS));
    int64_t width = model->encoder.width;
    for (int i = 0; i < LEVELS; i++)
        bxi_add(self, UNIT(in_projection, model->backbone.widths[i + 1], width, NULL, 1),
                "encoder_input_proj.%d", i);
    bx_module_add(self, "encoder.aifi", level_attention(model));
    for (int i = 0; i < LEVELS - 1; i++) {
        bxi_add(self, UNIT(in_encoder, width, width, bx_silu, 1), "encoder.lateral_convs.%d", i);
        bxi_add(self, fusion(model), "encoder.fpn_blocks.%d", i);
        bxi_add(self, UNIT(in_encoder, width, width, bx_silu, 3, .stride = 2), "encoder.downsample_convs.%d",
                i);
        bxi_add(self, fusion(model), "encoder.pan_blocks.%d", i);
    }
    for (int i = 0; i < LEVELS; i++)
        bxi_add(self, UNIT(in_projection, width, model->decoder.width, NULL, 1), "decoder_input_proj.%d", i);
    return self;
}
