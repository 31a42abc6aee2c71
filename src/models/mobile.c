#include "models/mobile.h"

#include <math.h>

enum {
    CHANNEL_MULTIPLE = 8,
    SQUEEZE_RATIO = 4
};

/* The nearest multiple, unless that loses more than a tenth. */
static int64_t round_channels(double channels) {
    int64_t rounded = llround(channels / CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE;
    return (double)rounded < 0.9 * channels ? rounded + CHANNEL_MULTIPLE : rounded;
}

static int repeats_of(const bxi_mobile *model, const bxi_mobile_row *row) {
    return (int)ceil(row->repeats * model->depth);
}

/* A chain of convolutions, each with a batch norm "bn1", "bn2" and so on. */
typedef struct chain {
    const bxi_mobile *model;
    bx_module *module;
    int64_t channels;
    int conv_count;
} chain;

static void add_conv(chain *self, const char *name, int64_t out, bxi_conv2d_spec spec,
                     bx_activation activation) {
    spec.same = self->model->is_tensorflow;
    bx_module *conv = bxi_conv2d(self->channels, out, spec);
    /* The fan out of one group, which for a depthwise convolution is its fan in. */
    bxi_init_layers(conv, "Conv", BX_INIT(KAIMING_NORMAL, .use_fan_out = spec.groups <= 1));
    bx_module_add(self->module, name, conv);

    char norm_name[16];
    (void)snprintf(norm_name, sizeof norm_name, "bn%d", ++self->conv_count);
    bx_module *norm = bxi_batch_norm(out, self->model->is_tensorflow ? 1e-3 : 1e-5);
    bx_module_add(self->module, norm_name, activation ? bxi_activated(norm, activation) : norm);
    self->channels = out;
}

static void add_squeeze(chain *self, int64_t block_input, bx_activation activation) {
    bxi_squeeze_spec spec = {"conv_reduce", "conv_expand", activation, bx_sigmoid};
    int64_t reduced = block_input / SQUEEZE_RATIO;
    if (self->model->design->is_v3) {
        spec.activation = bx_relu;
        spec.gate = bx_hardsigmoid;
        reduced = round_channels((double)self->channels / SQUEEZE_RATIO);
    }
    bx_module *squeeze = bxi_squeeze_excite(self->channels, reduced, spec);
    bxi_init_layers(squeeze, "Conv", BX_INIT(KAIMING_NORMAL, .use_fan_out = true));
    bx_module_add(self->module, "se", squeeze);
}

static bx_module *branch(const bxi_mobile *model, const bxi_mobile_row *row, int64_t in, int64_t out,
                         int64_t stride) {
    chain self = {model, bx_nn_chain(BX_NO_MODULES), in};
    bx_activation activation = row->flags & BXI_RELU ? bx_relu : model->design->activation;
    int64_t wide = round_channels((double)in * row->expansion);
    const bxi_conv2d_spec pointwise = {1}, whole = {row->window, stride},
                          depthwise = {row->window, stride, wide};
    switch (row->block) {
    case BXI_PLAIN: add_conv(&self, "conv", out, whole, activation); return self.module;
    case BXI_FUSED: add_conv(&self, "conv_exp", wide, whole, activation); break;
    default:
        if (row->block == BXI_INVERTED) add_conv(&self, "conv_pw", wide, pointwise, activation);
        add_conv(&self, "conv_dw", wide, depthwise, activation);
    }
    if (row->flags & BXI_SQUEEZE) add_squeeze(&self, in, activation);
    bool has_expanded = row->block == BXI_INVERTED || row->block == BXI_FUSED;
    add_conv(&self, has_expanded ? "conv_pwl" : "conv_pw", out, pointwise,
             row->block == BXI_SEPARABLE ? activation : NULL);
    return self.module;
}

/* Gives the last block's channels. */
static int64_t add_blocks(bxi_net *net, const bxi_mobile *model, int64_t channels) {
    int index = 0, total = 0, group = -1, position = 0;
    for (const bxi_mobile_row *row = model->design->rows; row->block; row++) total += repeats_of(model, row);
    for (const bxi_mobile_row *row = model->design->rows; row->block; row++) {
        if (row->stride > 1) bxi_net_end_stage(net, channels);
        if (!(row->flags & BXI_FOLLOWS)) {
            group++;
            position = 0;
        }
        int64_t out = round_channels(row->channels * model->width);
        for (int i = 0; i < repeats_of(model, row); i++, index++) {
            int64_t stride = i == 0 ? row->stride : 1;
            bx_module *block = branch(model, row, channels, out, stride);
            if (stride == 1 && channels == out && row->block != BXI_SEPARABLE)
                block =
                    bxi_residual(bx_module_add(block, "drop_path", bxi_drop_path(net, index, total)), NULL);
            bxi_net_add(net, block, "blocks.%d.%d", group, position++);
            channels = out;
        }
    }
    bxi_net_end_stage(net, channels);
    return channels;
}

static void add_late_head(bxi_net *net, const bxi_mobile_design *design, int64_t channels) {
    bx_module *conv = BXI_CONV(channels, design->head, 1, .bias = true);
    bxi_init_layers(conv, "Conv", BX_INIT(KAIMING_NORMAL, .use_fan_out = true));
    bxi_net_begin_head(net);
    bxi_net_add(net, bx_nn_global_mean_pool(), "global_pool");
    bxi_net_add(net, conv, "conv_head");
    bxi_net_add(net, bx_nn_activation(design->activation), "act2");
    bxi_net_add(net, bx_nn_flatten(), "flatten");
    bxi_net_add_dense_head(net, design->head, "classifier");
}

void bxi_mobile_build(bxi_net *net, const void *row) {
    const bxi_mobile *model = row;
    const bxi_mobile_design *design = model->design;
    chain trunk = {model, net->root, net->channels};
    add_conv(&trunk, "conv_stem", round_channels(design->stem * model->width), (bxi_conv2d_spec){3, 2},
             design->activation);
    trunk.channels = add_blocks(net, model, trunk.channels);

    bxi_net_prefer_dropout(net, model->dropout);
    if (design->is_v3) {
        add_late_head(net, design, trunk.channels);
    } else {
        /* A narrower network keeps its head's width. */
        if (design->head)
            add_conv(&trunk, "conv_head", round_channels(design->head * fmax(model->width, 1)),
                     (bxi_conv2d_spec){1}, design->activation);
        bxi_net_add_pooled_head(net, trunk.channels, "classifier");
    }
    bxi_init_layers(net->root, "Dense", BX_INIT(DEFAULT, .use_fan_out = true));
}
