/*
 * RT-DETR: Zhao et al., "DETRs Beat YOLOs on Real-time Object Detection", and Lv et al., "RT-DETRv2", which
 * differ only in how they are trained. The encoder's surest cells become the queries, and each layer of the
 * decoder samples a few points around a query's box, and then moves the box.
 */
#include "models/rt_detr.h"

#include "ops/rules.h"

#include <borax/index.h>
#include <borax/reduce.h>
#include <borax/sort.h>

#include <float.h>
#include <inttypes.h>

enum {
    LEVELS = BXI_RT_DETR_LEVELS
};

#define FINEST_ANCHOR_SIDE 0.05
#define ANCHOR_MARGIN 0.01
#define LOGIT_MARGIN 1e-5

// clang-format off
#define COCO NULL, BXI_BILINEAR(640, 1), BXI_STATISTICS_NONE, .classes = 80, .crop_mode = BX_CROP_SQUASH
#define BASIC(...)      {.depths = {__VA_ARGS__}, .widths = {64, 128, 256, 512}, .stem_width = 64}
#define BOTTLENECK(...) {.depths = {__VA_ARGS__}, .widths = {256, 512, 1024, 2048}, .stem_width = 64, .has_bottlenecks = true}
#define ENCODER(width_, hidden_, percent) {.width = (width_), .hidden = (hidden_), .fusion_percent = (percent), .depth = 1, .heads = 8}
#define DECODER(depth_) {.depth = (depth_), .width = 256, .hidden = 1024, .heads = 8, .points = 4, .queries = 300}

static const bxi_rt_detr rows[] = {
    /*                          blocks                            width, hidden, fusion %    depth */
    {{"rtdetr_v2_r18vd",  COCO}, BASIC(2, 2, 2, 2),       ENCODER(256,   1024,   50),  DECODER(3)},
    {{"rtdetr_v2_r34vd",  COCO}, BASIC(3, 4, 6, 3),       ENCODER(256,   1024,   50),  DECODER(4)},
    {{"rtdetr_v2_r50vd",  COCO}, BOTTLENECK(3, 4, 6, 3),  ENCODER(256,   1024,   100), DECODER(6)},
    {{"rtdetr_v2_r101vd", COCO}, BOTTLENECK(3, 4, 23, 3), ENCODER(384,   2048,   100), DECODER(6)},
};

#define AT(member) offsetof(bxi_rt_detr, member)
static const bxi_argument arguments[] = {
    {"backbone_config.layer_type",     AT(backbone.has_bottlenecks), .usual = 1,    .most = 1, .choices = {"basic", "bottleneck"}},
    {"backbone_config.embedding_size", AT(backbone.stem_width),      .usual = 64,   BXI_WIDTHS},
    {"backbone_config.depths.0",       AT(backbone.depths[0]),       .usual = 3,    BXI_DEPTHS},
    {"backbone_config.depths.1",       AT(backbone.depths[1]),       .usual = 4,    BXI_DEPTHS},
    {"backbone_config.depths.2",       AT(backbone.depths[2]),       .usual = 6,    BXI_DEPTHS},
    {"backbone_config.depths.3",       AT(backbone.depths[3]),       .usual = 3,    BXI_DEPTHS},
    {"backbone_config.hidden_sizes.0", AT(backbone.widths[0]),       .usual = 256,  BXI_WIDTHS},
    {"backbone_config.hidden_sizes.1", AT(backbone.widths[1]),       .usual = 512,  BXI_WIDTHS},
    {"backbone_config.hidden_sizes.2", AT(backbone.widths[2]),       .usual = 1024, BXI_WIDTHS},
    {"backbone_config.hidden_sizes.3", AT(backbone.widths[3]),       .usual = 2048, BXI_WIDTHS},
    {"encoder_hidden_dim",             AT(encoder.width),            .usual = 256,  BXI_WIDTHS},
    {"encoder_ffn_dim",                AT(encoder.hidden),           .usual = 1024, BXI_WIDTHS},
    {"hidden_expansion",               AT(encoder.fusion_percent),   .usual = 100,  .least = 1, .most = 400, .is_percentage = true},
    {"encoder_layers",                 AT(encoder.depth),            .usual = 1,    BXI_DEPTHS},
    {"encoder_attention_heads",        AT(encoder.heads),            .usual = 8,    BXI_WIDTHS},
    {"decoder_layers",                 AT(decoder.depth),            .usual = 6,    BXI_DEPTHS},
    {"d_model",                        AT(decoder.width),            .usual = 256,  BXI_WIDTHS},
    {"decoder_ffn_dim",                AT(decoder.hidden),           .usual = 1024, BXI_WIDTHS},
    {"decoder_attention_heads",        AT(decoder.heads),            .usual = 8,    BXI_WIDTHS},
    {"decoder_n_points",               AT(decoder.points),           .usual = 4,    BXI_DEPTHS},
    {"num_queries",                    AT(decoder.queries),          .usual = 300,  BXI_WIDTHS},
    {0},
};
// clang-format on

/* ---- Deformable attention, of Zhu et al., "Deformable DETR" ---- */

/* [N, queries, heads, ...] to [N * heads, queries, ...]. */
static bx_tensor *by_head(bx_tensor *x) {
    return bx_flatten(bx_transpose(x, 1, 2), 0, 1);
}

/* The inputs are queries [N, Q, width], their boxes [N, Q, 4] as centres and sizes, and the levels' maps. */
static void sample_around(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    const bxi_rt_detr *model = bx_module_config(self);
    bx_tensor *x = inputs.items[0], *const *maps = inputs.items + 2;
    int64_t batch = bx_dim(x, 0), queries = bx_dim(x, 1), heads = model->decoder.heads,
            points = model->decoder.points;
    bx_tensor *boxes = bx_reshape(inputs.items[1], BX_SHAPE(batch, queries, 1, 1, 4));
    bx_tensor *offsets = bx_reshape(bxi_widen(bxi_run(self, x, "sampling_offsets")),
                                    BX_SHAPE(batch, queries, heads, LEVELS * points, 2));
    bx_tensor *reach = bx_mul_scalar(bx_slice(boxes, -1, 2, 4, 1), 0.5 / (double)points);
    bx_tensor *places = bx_add(bx_slice(boxes, -1, 0, 2, 1), bx_mul(offsets, reach));
    bx_tensor *grid = by_head(bx_add_scalar(bx_mul_scalar(places, 2), -1));
    bx_tensor *weights = by_head(bx_softmax(
        bx_reshape(bxi_run(self, x, "attention_weights"), BX_SHAPE(batch, queries, heads, LEVELS * points)),
        -1));

    bx_tensor *samples[LEVELS];
    for (int i = 0; i < LEVELS; i++) {
        bx_tensor *values = bx_move_axis(bxi_run(self, bx_move_axis(maps[i], 1, -1), "value_proj"), -1, 1);
        values = bx_reshape(values, BX_SHAPE(batch * heads, model->decoder.width / heads, bx_dim(values, 2),
                                             bx_dim(values, 3)));
        samples[i] =
            bx_grid_sample(bxi_widen(values), bx_slice(grid, 2, i * points, (i + 1) * points, 1), NULL);
    }
    bx_tensor *mixed =
        bx_sum(bx_mul(bx_concat((bx_list){LEVELS, samples}, -1), bx_unsqueeze(weights, 1)), BX_OVER(-1));
    mixed = bx_transpose(bx_reshape(mixed, BX_SHAPE(batch, model->decoder.width, queries)), 1, 2);
    outputs[0] = bxi_run(self, bx_cast(mixed, bx_dtype_of(x)), "output_proj");
}

static bx_module *deformable_attention(const bxi_rt_detr *model) {
    int64_t width = model->decoder.width,
            samples = (int64_t)model->decoder.heads * LEVELS * model->decoder.points;
    bx_module *self =
        bx_module_new("DeformableAttention", BX_OPTS(module, .forward_many = sample_around,
                                                     .input_count = 2 + LEVELS, BX_CONFIG(*model)));
    bx_module_add(self, "sampling_offsets", bx_nn_dense(width, 2 * samples, NULL));
    bx_module_add(self, "attention_weights", bx_nn_dense(width, samples, NULL));
    bx_module_add(self, "value_proj", bx_nn_dense(width, width, NULL));
    return bx_module_add(self, "output_proj", bx_nn_dense(width, width, NULL));
}

/* ---- Choosing the queries ---- */

static bx_tensor *logit_of(bx_tensor *share) {
    bx_tensor *least = bx_scalar(LOGIT_MARGIN);
    return bx_log(bx_div(bx_maximum(share, least), bx_maximum(bx_sub(bx_scalar(1), share), least)));
}

static bx_tensor *cell_centres(const bx_tensor *map, int axis) {
    return bx_unsqueeze(bx_div(bxi_ramp(map, 0.5, bx_dim(map, axis)), bx_scalar((double)bx_dim(map, axis))),
                        1);
}

/* [cells, 4]: a square on each cell, as its centre and size. */
static bx_tensor *anchors_of(bx_tensor *const *maps) {
    bx_tensor *levels[LEVELS];
    for (int i = 0; i < LEVELS; i++) {
        bx_tensor *centres = bxi_cell_table(cell_centres(maps[i], 2), cell_centres(maps[i], 3), true);
        levels[i] = bx_concat(
            BX_LIST(centres, bx_full(bx_shape_of(centres), FINEST_ANCHOR_SIDE * (1 << i), BX_LIKE(centres))),
            1);
    }
    return bx_concat((bx_list){LEVELS, levels}, 0);
}

/* From the levels' maps to the queries [N, Q, width] and their boxes. */
static void choose_queries(bx_module *self, bx_list maps, bx_tensor **outputs, size_t count) {
    const bxi_rt_detr *model = bx_module_config(self);
    bx_tensor *anchors = anchors_of(maps.items), *tokens[LEVELS], *chosen = NULL;
    if (bx_dim(anchors, 0) < model->decoder.queries) {
        bxi_raise(BX_ERROR_SHAPE, "the images are too small: they give %" PRId64 " cells for %d queries",
                  bx_dim(anchors, 0), model->decoder.queries);
        return;
    }
    bx_tensor *is_inside = bx_all(bx_logical_and(bx_greater(anchors, bx_scalar(ANCHOR_MARGIN)),
                                                 bx_less(anchors, bx_scalar(1 - ANCHOR_MARGIN))),
                                  BX_OVER_KEEP(1));
    for (int i = 0; i < LEVELS; i++) tokens[i] = bxi_to_tokens(maps.items[i]);
    bx_tensor *cells = bxi_run(
        self, bx_where(is_inside, bx_concat((bx_list){LEVELS, tokens}, 1), bx_scalar(0)), "enc_output");
    bx_top_k(bx_max(bxi_run(self, cells, "enc_score_head"), BX_OVER(-1)), 1, model->decoder.queries, NULL,
             &chosen, NULL);
    bx_shape shape = BX_SHAPE(bx_dim(cells, 0), model->decoder.queries, model->decoder.width);
    outputs[0] = bx_gather(cells, bx_broadcast(bx_unsqueeze(chosen, -1), shape), 1);
    if (count < 2) return;
    bx_tensor *starts = bx_take(bx_where(is_inside, logit_of(anchors), bx_scalar(FLT_MAX)), chosen, 0);
    outputs[1] = bx_sigmoid(bx_add(starts, bxi_widen(bxi_run(self, outputs[0], "enc_bbox_head"))));
}

static bx_module *query_selection(const bxi_rt_detr *model, int64_t classes) {
    int64_t width = model->decoder.width;
    bx_module *self =
        bx_module_new("QuerySelection", BX_OPTS(module, .forward_many = choose_queries, .input_count = LEVELS,
                                                .output_count = 2, BX_CONFIG(*model)));
    bx_module_add(self, "enc_output",
                  BXI_CHAIN(bx_nn_dense(width, width, NULL), bx_nn_layer_norm(BX_SHAPE(width), NULL)));
    bx_module_add(self, "enc_score_head", bx_nn_dense(width, classes, NULL));
    return bx_module_add(self, "enc_bbox_head", bxi_detr_mlp(width, width, 4, 3));
}

/* ---- The whole ---- */

enum {
    BACKBONE,
    HYBRID_ENCODER,
    SELECTION
};

static void detect(bx_module *root, bx_tensor *images, bx_tensor **outputs) {
    bx_tensor *maps[LEVELS], *chosen[2];
    if (bx_forward_many(bx_module_child_at(root, BACKBONE), BX_LIST(images), maps, LEVELS) ||
        bx_forward_many(bx_module_child_at(root, HYBRID_ENCODER), (bx_list){LEVELS, maps}, maps, LEVELS) ||
        bx_forward_many(bx_module_child_at(root, SELECTION), (bx_list){LEVELS, maps}, chosen, 2))
        return;
    const bx_module *layers = bx_module_child(root, "decoder.layers");
    size_t depth = bx_module_child_count(layers);
    bx_tensor *x = chosen[0], *boxes = chosen[1];
    for (size_t i = 0; i < depth; i++) {
        bx_tensor *positions = bxi_run(root, bx_cast(boxes, bx_dtype_of(images)), "decoder.query_pos_head");
        bx_forward_many(bx_module_child_at(layers, i),
                        BX_LIST(x, positions, boxes, maps[0], maps[1], maps[2]), &x, 1);
        boxes = bx_sigmoid(bx_add(logit_of(boxes), bxi_widen(bxi_run(root, x, "decoder.bbox_embed.%zu", i))));
    }
    outputs[BXI_DETECTOR_BOXES] = bxi_corners(boxes);
    outputs[BXI_DETECTOR_SCORES] =
        bx_sigmoid(bxi_widen(bxi_run(root, x, "decoder.class_embed.%zu", depth - 1)));
}

static void build(bxi_net *net, const void *row) {
    bxi_rt_detr model = *(const bxi_rt_detr *)row;
    if (bxi_net_read_arguments(net, arguments, &model)) return;
    int64_t width = model.decoder.width;
    bxi_net_add(net, bxi_rt_detr_backbone(&model, net->channels), "backbone");
    bx_module_add(net->root, "", bxi_rt_detr_encoder(&model));
    bx_module_add(net->root, "", query_selection(&model, net->classes));

    bxi_detr_layer spec = {
        .width = width, .heads = model.decoder.heads, .hidden = model.decoder.hidden, .activation = bx_relu};
    bx_module *layers = bx_module_new("Layers", NULL);
    for (int i = 0; i < model.decoder.depth; i++)
        bx_module_add(layers, NULL, bxi_detr_block(spec, deformable_attention(&model)));
    bxi_net_add(net, layers, "decoder.layers");
    bxi_net_add(net, bxi_detr_mlp(4, 2 * width, width, 2), "decoder.query_pos_head");
    bxi_net_begin_head(net);
    /* The earlier layers' classifiers serve only in training, and are kept so that a checkpoint stays whole.
     */
    for (int i = 0; i < model.decoder.depth; i++) {
        bxi_net_add(net, bxi_detr_mlp(width, width, 4, 3), "decoder.bbox_embed.%d", i);
        char name[32];
        (void)snprintf(name, sizeof name, "decoder.class_embed.%d", i);
        bxi_net_add_classifier(net, bx_nn_dense(width, net->classes, NULL), name);
    }
    bxi_net_detect_with(net, detect, BXI_SELECT_BEST_PAIRS);
}

const bxi_family bxi_rt_detr_family = {"RT-DETR",       build,          rows,
                                       BXI_COUNT(rows), sizeof rows[0], .arguments = arguments};
