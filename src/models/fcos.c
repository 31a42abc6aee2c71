/*
 * FCOS: Tian et al., "Fully Convolutional One-Stage Object Detection", on any backbone. Every cell of a
 * feature pyramid gives one box and its classes, through a tower that the levels share.
 *
 * Two later changes are taken over. A box is a centre and a size, as in YOLOX, so that it can be smaller than
 * a cell. And a class's score also says how well the box fits, as in Li et al., "Generalized Focal Loss",
 * which leaves nothing for the paper's centre-ness to do.
 */
#include "models/detectors.h"

#include "models/model.h"
#include "ops/rules.h"

#include <math.h>
#include <string.h>

#define PREFIX "fcos_"

/* Scores start here, so that the many empty cells do not swamp the first steps. */
#define PRIOR 0.01
/* The largest logarithm of a box's side over its level's usual one, which keeps areas finite. */
#define MOST_GROWTH 6

enum {
    MOST_LEVELS = 3,
    WIDTH = 128,
    TOWER_DEPTH = 3,
    NORM_GROUPS = 16
};

#define WHOLE_IMAGE NULL, BXI_BILINEAR(512, 1), .classes = 80, .crop_mode = BX_CROP_SQUASH

static const bxi_variant rows[] = {
    {"fcos_resnet18", WHOLE_IMAGE},
    {"fcos_mobilenetv3_small_100", WHOLE_IMAGE},
};

/* A backbone's stride is a power of two, unless it has large patches or loses cells at its edges. */
static double stride_of(int64_t pixels, int64_t cells) {
    for (int64_t stride = 1; stride <= pixels; stride *= 2)
        if (cells == pixels / stride || cells == (pixels + stride - 1) / stride) return (double)stride;
    return (double)pixels / (double)cells;
}

/* Fills all but the boxes and the logits. A table from the host is a constant, and costs a GPU no kernels. */
static bxi_fcos_cells place_cells(const bx_tensor *images, bx_list maps) {
    typedef struct cell {
        float x, y, stride;
    } cell;
    int64_t count = 0;
    for (size_t i = 0; i < maps.count; i++) count += bx_dim(maps.items[i], 2) * bx_dim(maps.items[i], 3);
    bxi_fcos_cells cells = {0};
    cell *table = bxi_scope_alloc((size_t)count, sizeof *table), *next = table;
    for (size_t i = 0; table && i < maps.count; i++) {
        int64_t height = bx_dim(maps.items[i], 2), width = bx_dim(maps.items[i], 3);
        double down = stride_of(bx_dim(images, 2), height), across = stride_of(bx_dim(images, 3), width);
        cells.coarsest_stride = sqrt(down * across);
        if (i == 0) cells.finest_stride = cells.coarsest_stride;
        for (int64_t y = 0; y < height; y++)
            for (int64_t x = 0; x < width; x++)
                *next++ = (cell){.x = (float)(((double)x + 0.5) * across),
                                 .y = (float)(((double)y + 0.5) * down),
                                 .stride = (float)cells.coarsest_stride};
    }
    if (!table) return cells;
    bx_tensor *columns = bx_from_host(table, BX_SHAPE(count, sizeof(cell) / sizeof(float)),
                                      BX_OPTS(tensor, .device = bx_device_of(images)));
    if (bx_dtype_of(images) == BX_F64) columns = bx_cast(columns, BX_F64);
    cells.centres = bx_slice(columns, 1, 0, 2, 1);
    cells.strides = bx_slice(columns, 1, 2, 3, 1);
    return cells;
}

/* From a box's move and its growth, each as x and y, and its cell's centre and stride, to its two corners. */
static void corners_body(const bxi_call *call) {
    bx_tensor *moves = call->in[0], *growth = call->in[1], *centres = call->in[2], *strides = call->in[3];
    bx_tensor *middles = bx_add(centres, bx_mul(moves, strides));
    bx_tensor *halves = bx_mul(bx_exp(bx_clamp(growth, NULL, bx_scalar(MOST_GROWTH))),
                               bx_mul_scalar(strides, BXI_FCOS_CELLS_PER_BOX / 2.0));
    call->out[0] = bx_sub(middles, halves);
    call->out[1] = bx_add(middles, halves);
}

/* Fills `maps`, finest first, and gives their count. */
static size_t run_pyramid(bx_module *root, bx_tensor *images, bx_tensor **maps) {
    bx_module *encoder = bx_module_child(root, BXI_ENCODER), *laterals = bx_module_child(root, "laterals");
    bx_tensor *stages[BXI_MAX_STAGES];
    size_t stage_count = bx_module_output_count(encoder), levels = bx_module_child_count(laterals);
    if (bx_forward_many(encoder, BX_LIST(images), stages, stage_count)) return 0;
    for (size_t i = levels; i-- > 0;) {
        maps[i] = bx_forward(bx_module_child_at(laterals, i), stages[stage_count - levels + i]);
        if (i + 1 == levels) continue;
        bx_shape size = BX_SHAPE(bx_dim(maps[i], 2), bx_dim(maps[i], 3));
        maps[i] = bx_add(maps[i], bx_resize(maps[i + 1], BX_OPTS(resize, .to = size)));
    }
    return levels;
}

bxi_fcos_cells bxi_fcos_run(bx_module *model, bx_tensor *images) {
    bx_tensor *maps[MOST_LEVELS], *features[MOST_LEVELS], *corners[2];
    size_t levels = run_pyramid(model, images, maps);
    for (size_t i = 0; i < levels; i++) features[i] = bxi_to_tokens(bxi_run(model, maps[i], "tower"));
    if (bxi_failed()) return (bxi_fcos_cells){0};
    bxi_fcos_cells cells = place_cells(images, (bx_list){levels, maps});
    bx_tensor *x = bx_concat((bx_list){levels, features}, 1), *shifts = bxi_widen(bxi_run(model, x, "box"));
    cells.logits = bxi_widen(bxi_run(model, x, "classifier"));
    if (!bxi_failed() && !bxi_fuse(corners_body, NULL, 0,
                                   BX_LIST(bx_slice(shifts, -1, 0, 2, 1), bx_slice(shifts, -1, 2, 4, 1),
                                           cells.centres, cells.strides),
                                   corners, 2))
        cells.boxes = bx_concat((bx_list){2, corners}, -1);
    return cells;
}

void bxi_fcos_outputs(const bxi_fcos_cells *cells, const bx_tensor *images, bx_tensor **outputs) {
    outputs[BXI_DETECTOR_BOXES] =
        bx_div(cells->boxes, bxi_box_units(cells->boxes, bx_dim(images, 2), bx_dim(images, 3)));
    outputs[BXI_DETECTOR_SCORES] = bx_sigmoid(cells->logits);
}

static void detect(bx_module *root, bx_tensor *images, bx_tensor **outputs) {
    bxi_fcos_cells cells = bxi_fcos_run(root, images);
    if (!bxi_failed()) bxi_fcos_outputs(&cells, images, outputs);
}

bool bxi_is_fcos(const bx_module *model) {
    return bxi_model_of(model) && bxi_model_of(model)->net.detect == detect;
}

/* Batch norm would mix the levels' statistics. */
static bx_module *tower(void) {
    bx_module *chain = bx_nn_chain(BX_NO_MODULES);
    for (int i = 1; i <= TOWER_DEPTH; i++) {
        bxi_add(chain, BXI_CONV(WIDTH, WIDTH, 3), "conv%d", i);
        bxi_add(chain, bxi_activated(bx_nn_group_norm(WIDTH, NORM_GROUPS, NULL), bx_relu), "norm%d", i);
    }
    return chain;
}

static bx_module *output_layer(int64_t count, double bias) {
    return bx_nn_dense(WIDTH, count,
                       BX_OPTS(nn_layer, .weight_init = BX_INIT(NORMAL, .deviation = 0.01),
                               .bias_init = BX_INIT(CONSTANT, .value = bias)));
}

static void build(bxi_net *net, const void *row) {
    const bxi_variant *variant = row;
    bx_module *encoder = bxi_net_build_encoder(net, variant->name + strlen(PREFIX));
    bx_module *laterals = bx_module_new("Laterals", NULL);
    size_t stages = bxi_failed() ? 0 : bx_module_output_count(encoder);
    /* The norms put the stages on one scale, which differs widely between backbones. */
    for (size_t i = stages > MOST_LEVELS ? stages - MOST_LEVELS : 0; i < stages; i++)
        bx_module_add(laterals, NULL,
                      BXI_CHAIN(bx_named("conv", BXI_CONV(bx_model_stage_channels(encoder, i), WIDTH, 1)),
                                bx_named("norm", bx_nn_group_norm(WIDTH, NORM_GROUPS, NULL))));
    bx_module_add(net->root, BXI_ENCODER, encoder);
    bx_module_add(net->root, "laterals", laterals);
    bx_module_add(net->root, "tower", tower());
    bxi_net_begin_head(net);
    bx_module_add(net->root, "box", output_layer(4, 0));
    bxi_net_add_classifier(net, output_layer(net->classes, log(PRIOR / (1 - PRIOR))), "classifier");
    bxi_net_detect_with(net, detect, NULL);
}

const bxi_family bxi_fcos_family = {"FCOS", build, rows, BXI_COUNT(rows), sizeof rows[0], .prefix = PREFIX};
