/* U-Net: Ronneberger et al., "U-Net", with any backbone as its contracting path, and bilinear upsampling. */
#include "models/blocks.h"

#include "base/options.h"
#include "models/model.h"
#include "nn/module.h"

#include <borax/shape.h>

#include <inttypes.h>
#include <string.h>

enum {
    DEFAULT_WIDTH = 16,
    MAX_WIDTH = 4096
};

/* The positions of the body's children. The decoder's levels follow, coarsest first. */
enum {
    ENCODER,
    DETAIL,
    FIRST_LEVEL
};

static bx_tensor *expand(bx_module *self, bx_tensor *image) {
    /* The image's own features, and then the encoder's, finest first. */
    bx_tensor *maps[1 + BXI_MAX_STAGES];
    size_t levels = bx_module_child_count(self) - FIRST_LEVEL;
    if (bx_forward_many(bx_module_child_at(self, ENCODER), BX_LIST(image), maps + 1, levels)) return maps[1];
    maps[0] = bx_forward(bx_module_child_at(self, DETAIL), image);

    bx_tensor *x = maps[levels];
    for (size_t i = 0; i < levels; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *skip = maps[levels - 1 - i];
        /* Resizing to the skip's size, rather than doubling, suits any input size and any stride. */
        bx_tensor *larger = bx_resize(x, BX_OPTS(resize, .to = BX_SHAPE(bx_dim(skip, 2), bx_dim(skip, 3)),
                                                 .mode = BX_INTERPOLATION_LINEAR));
        bx_tensor *joined = bx_scope_return(scope, bx_concat(BX_LIST(larger, skip), 1));
        bx_free(x);
        bx_free(skip);
        x = bx_forward(bx_module_child_at(self, FIRST_LEVEL + i), joined);
        bx_free(joined);
    }
    return x;
}

static bx_module *convolutions(int64_t in, int64_t out, int count) {
    bx_module *chain = bx_nn_chain(BX_NO_MODULES);
    for (int i = 1; i <= count; i++, in = out) {
        bxi_add(chain, BXI_CONV(in, out, 3), "conv%d", i);
        bxi_add(chain, bxi_activated(bx_nn_batch_norm(out, NULL), bx_relu), "bn%d", i);
    }
    bxi_init_layers(chain, "Conv", BX_INIT(KAIMING_NORMAL));
    return chain;
}

/* Everything but the classifier: images to [N, width, height, width of the image]. Takes over the encoder. */
static bx_module *body(bx_module *encoder, int64_t width) {
    const bxi_model *model = bxi_model_of(encoder);
    if (!model || model->output != BX_MODEL_STAGES) {
        if (bxi_module_check(encoder) == BX_OK)
            bxi_raise(BX_ERROR_ARGUMENT,
                      "unet: the encoder, %s, is not a zoo model with the output BX_MODEL_STAGES",
                      encoder->kind);
        bx_module_free(encoder);
        return bxi_module_error();
    }
    bxi_net net = model->net;
    bx_module *self = bx_module_new("UNet", BX_OPTS(module, .forward = expand));
    bx_module_add(self, BXI_ENCODER, encoder);
    bx_module_add(self, "detail", convolutions(net.channels, width, 1));
    int64_t channels = net.stage_channels[net.stage_count - 1];
    for (size_t i = 0; i < net.stage_count; i++) {
        size_t level = net.stage_count - 1 - i;
        int64_t skip = level ? net.stage_channels[level - 1] : width;
        bxi_add(self, convolutions(channels + skip, width << level, 2), "decoder.%zu", i);
        channels = width << level;
    }
    return self;
}

static bx_module *classifier(int64_t width, int64_t classes) {
    return BXI_CONV(width, classes, 1, .bias = true);
}

static bx_status check_options(const bx_model_unet_opts *opts, int64_t classes) {
    if (classes < 1 || classes > INT32_MAX)
        return bxi_fail(BX_ERROR_ARGUMENT, "unet: %" PRId64 " is not a class count", classes);
    if (opts->width < 0 || opts->width > MAX_WIDTH)
        return bxi_fail(BX_ERROR_ARGUMENT, "unet: the width is %" PRId64 ", not from 1 to %d", opts->width,
                        MAX_WIDTH);
    return BX_OK;
}

/* Gives the new layers their values, beside the encoder's. */
static void settle(bx_module *unet, uint64_t seed) {
    bx_list parameters = bx_module_parameters(bx_module_child(unet, BXI_ENCODER));
    if (!parameters.count) return;
    bx_tensor *first = parameters.items[0];
    if (!bx_module_to_dtype(unet, bx_dtype_of(first)) && !bx_module_to_device(unet, bx_device_of(first)) &&
        bxi_has_value(first))
        bx_module_init(unet, seed);
}

bx_module *bx_model_unet(bx_module *encoder, int64_t classes, const bx_model_unet_opts *opts) {
    bx_model_unet_opts options;
    bx_module *unet = encoder;
    bx_scope scope = bx_scope_begin();
    if (!BXI_READ_OPTIONS(options, opts) && !check_options(&options, classes)) {
        int64_t width = options.width ? options.width : DEFAULT_WIDTH;
        unet = BXI_CHAIN(bx_named("", body(encoder, width)), bx_named("head", classifier(width, classes)));
        if (!bxi_failed()) settle(unet, options.seed);
    }
    if (bxi_scope_finish(scope) == BX_OK) return unet;
    bx_module_free(unet);
    return bxi_module_error();
}

/* ---- In the zoo, where the prefix goes before any backbone's name. The catalogue lists two. ---- */

#define PREFIX "unet_"
#define WHOLE_IMAGE NULL, BXI_BILINEAR(256, 1), .classes = 2, .crop_mode = BX_CROP_SQUASH

static const bxi_variant rows[] = {
    {"unet_resnet18", WHOLE_IMAGE},
    {"unet_mobilenetv3_small_100", WHOLE_IMAGE},
};

static void build(bxi_net *net, const void *row) {
    const bxi_variant *variant = row;
    bx_module *encoder = bxi_net_build_encoder(net, variant->name + strlen(PREFIX));
    bx_module_add(net->root, "", body(encoder, DEFAULT_WIDTH));
    bxi_net_begin_head(net);
    if (net->dropout.value != 0) bxi_net_add(net, bx_nn_dropout(net->dropout.value, NULL), "head_drop");
    bxi_net_add_classifier(net, classifier(DEFAULT_WIDTH, net->classes), "head");
}

const bxi_family bxi_unet_family = {"U-Net", build, rows, BXI_COUNT(rows), sizeof rows[0], .prefix = PREFIX};
