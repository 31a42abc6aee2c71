/*
 * DETR: Carion et al., "End-to-End Object Detection with Transformers", section 3.2. An encoder reads a
 * backbone's last feature map, and a decoder turns each of its learnt queries into an object, or into none.
 */
#include "models/detectors.h"

#include "models/model.h"
#include "ops/rules.h"

#include <math.h>
#include <string.h>

#define PREFIX "detr_"
#define TEMPERATURE 10000

typedef struct stack {
    int depth, heads, hidden;
} stack;

typedef struct detr {
    int width, queries;
    stack encoder, decoder;
    int normalises_each_layer; /* as transformers does in a model that was trained with auxiliary losses */
} detr;

// clang-format off
#define COCO NULL, BXI_BILINEAR(800, 1), .classes = 91, .crop_mode = BX_CROP_SQUASH

static const bxi_variant rows[] = {
    {"detr_resnet50",  COCO},
    {"detr_resnet101", COCO},
};

/* The usual values are the paper's. */
static const bxi_argument arguments[] = {
    {"d_model",                 offsetof(detr, width),                 .usual = 256,  BXI_WIDTHS},
    {"num_queries",             offsetof(detr, queries),               .usual = 100,  BXI_WIDTHS},
    {"encoder_layers",          offsetof(detr, encoder.depth),         .usual = 6,    BXI_DEPTHS},
    {"encoder_attention_heads", offsetof(detr, encoder.heads),         .usual = 8,    BXI_WIDTHS},
    {"encoder_ffn_dim",         offsetof(detr, encoder.hidden),        .usual = 2048, BXI_WIDTHS},
    {"decoder_layers",          offsetof(detr, decoder.depth),         .usual = 6,    BXI_DEPTHS},
    {"decoder_attention_heads", offsetof(detr, decoder.heads),         .usual = 8,    BXI_WIDTHS},
    {"decoder_ffn_dim",         offsetof(detr, decoder.hidden),        .usual = 2048, BXI_WIDTHS},
    {"auxiliary_loss",          offsetof(detr, normalises_each_layer), .most = 1},
    {0},
};
// clang-format on

/* [cells, features]: the sine and cosine of each cell's share of a turn, at falling frequencies. */
static bx_tensor *waves(const bx_tensor *like, int64_t cells, int64_t features) {
    bx_tensor *turns = bx_mul_scalar(bxi_ramp(like, 1, cells), 2 * M_PI / ((double)cells + 1e-6));
    bx_tensor *frequencies =
        bx_exp(bx_mul_scalar(bxi_ramp(like, 0, features / 2), -2 * log(TEMPERATURE) / (double)features));
    bx_tensor *angles = bx_mul(bx_unsqueeze(turns, 1), frequencies);
    return bx_flatten(bx_stack(BX_LIST(bx_sin(angles), bx_cos(angles)), 2), 1, 2);
}

static bx_tensor *run_layer(const bx_module *layers, size_t index, bx_list inputs) {
    bx_tensor *x = NULL;
    bx_forward_many(bx_module_child_at(layers, index), inputs, &x, 1);
    return x;
}

/* From a feature map [N, width, rows, columns] to the queries' embeddings [N, queries, width]. */
static bx_tensor *transform(bx_module *self, bx_tensor *map) {
    const detr *model = bx_module_config(self);
    const bx_module *encoder = bx_module_child(self, "encoder.layers"),
                    *decoder = bx_module_child(self, "decoder.layers");
    bx_tensor *queries = bx_module_variable(self, "query_position_embeddings.weight");
    bx_tensor *positions = bx_cast(bxi_cell_table(waves(map, bx_dim(map, 2), model->width / 2),
                                                  waves(map, bx_dim(map, 3), model->width / 2), false),
                                   bx_dtype_of(queries));
    bx_tensor *memory = bxi_to_tokens(map);
    for (size_t i = 0; i < bx_module_child_count(encoder); i++)
        memory = run_layer(encoder, i, BX_LIST(memory, positions));

    bx_tensor *keys = bx_add(memory, positions);
    bx_tensor *x = bx_zeros(BX_SHAPE(bx_dim(map, 0), model->queries, model->width), BX_LIKE(queries));
    for (size_t i = 0; i < bx_module_child_count(decoder); i++) {
        x = run_layer(decoder, i, BX_LIST(x, queries, keys, memory));
        if (model->normalises_each_layer) x = bxi_run(self, x, "decoder.layernorm");
    }
    return bxi_run(self, x, "decoder.layernorm");
}

static bx_module *layers(const detr *model, stack sizes, bool attends_to_memory) {
    bxi_detr_layer spec = {
        .width = model->width, .heads = sizes.heads, .hidden = sizes.hidden, .activation = bx_relu};
    bx_module *holder = bx_module_new("Layers", NULL);
    for (int i = 0; i < sizes.depth; i++)
        bx_module_add(holder, NULL,
                      bxi_detr_block(spec, attends_to_memory ? bxi_detr_attention(spec) : NULL));
    return holder;
}

static bx_module *transformer(detr model) {
    bx_module *self = bx_module_new("Transformer", BX_OPTS(module, .forward = transform, BX_CONFIG(model)));
    if (model.width % 4 != 0)
        return bx_module_fail(self, BX_ERROR_ARGUMENT, "its width is not a multiple of 4");
    bx_module_declare(self, "query_position_embeddings.weight", BX_SHAPE(model.queries, model.width),
                      BX_OPTS(module_declare, .init = BX_INIT(NORMAL)));
    bx_module_add(self, "encoder.layers", layers(&model, model.encoder, false));
    bx_module_add(self, "decoder.layers", layers(&model, model.decoder, true));
    return bx_module_add(self, "decoder.layernorm", bx_nn_layer_norm(BX_SHAPE(model.width), NULL));
}

enum {
    BACKBONE,
    PROJECTION,
    TRANSFORMER
};

static void detect(bx_module *root, bx_tensor *images, bx_tensor **outputs) {
    bx_module *backbone = bx_module_child_at(root, BACKBONE);
    bx_tensor *maps[BXI_MAX_STAGES];
    size_t stages = bx_module_output_count(backbone);
    if (bx_forward_many(backbone, BX_LIST(images), maps, stages)) return;
    bx_tensor *x = bx_forward(bx_module_child_at(root, TRANSFORMER),
                              bx_forward(bx_module_child_at(root, PROJECTION), maps[stages - 1]));
    outputs[BXI_DETECTOR_BOXES] = bxi_corners(bx_sigmoid(bxi_widen(bxi_run(root, x, "bbox_predictor"))));
    /* The last class stands for no object. */
    bx_tensor *probabilities = bx_softmax(bxi_widen(bxi_run(root, x, "class_labels_classifier")), -1);
    outputs[BXI_DETECTOR_SCORES] = bx_slice(probabilities, -1, 0, -1, 1);
}

static void build(bxi_net *net, const void *row) {
    const bxi_variant *variant = row;
    detr model;
    bxi_use_usual_arguments(arguments, &model);
    if (bxi_net_read_arguments(net, arguments, &model)) return;
    bx_module *backbone = bxi_net_build_encoder(net, variant->name + strlen(PREFIX));
    int64_t channels = bx_model_stage_channels(backbone, bx_module_output_count(backbone) - 1);
    bxi_net_add(net, backbone, "backbone");
    if (bxi_failed()) return;
    bxi_net_add(net, BXI_CONV(channels, model.width, 1, .bias = true), "input_projection");
    bx_module_add(net->root, "", transformer(model));
    bxi_net_begin_head(net);
    bxi_net_add(net, bxi_detr_mlp(model.width, model.width, 4, 3), "bbox_predictor");
    net->spare_classes = 1;
    bxi_net_add_classifier(net, bx_nn_dense(model.width, net->classes + 1, NULL), "class_labels_classifier");
    bxi_net_detect_with(net, detect, BXI_SELECT_BEST_CLASS);
}

const bxi_family bxi_detr_family = {
    "DETR", build, rows, BXI_COUNT(rows), sizeof rows[0], .prefix = PREFIX, .arguments = arguments};
