/* Training steps of networks from images, or volumes, to others of their size. */
#include "kinds.h"

#define KEEPING_SIZE BX_OPTS(conv, .pad = {1, 1})
#define BY_TWO BX_OPTS(conv, .stride = {2, 2}, .pad = {1, 1})

static bx_module *conv3x3(int64_t in, int64_t out, const bx_nn_layer_opts *opts) {
    return bx_nn_conv(in, out, BX_SHAPE(3, 3), KEEPING_SIZE, opts);
}

static bx_tensor *leaky_relu(bx_tensor *x) {
    return bx_leaky_relu(x, 0.2);
}

/* ---- U-Net ---- */

enum {
    UNET_LEVELS = 4,
    UNET_CLASSES = 21
};

static bx_module *conv_twice(int64_t in, int64_t out) {
    const bx_nn_layer_opts *no_bias = BX_OPTS(nn_layer, .no_bias = true);
    return bx_nn_chain(BX_MODULES(conv3x3(in, out, no_bias), bx_nn_batch_norm(out, NULL),
                                  bx_nn_activation(bx_relu), conv3x3(out, out, no_bias),
                                  bx_nn_batch_norm(out, NULL), bx_nn_activation(bx_relu)));
}

static void set_up_unet(subject *self) {
    int64_t width = sized(self, 64, 8), batch = sized(self, 16, 2), side = sized(self, 256, 32);
    bx_module *net = layer_list(BX_MODULES(conv_twice(3, width)));
    for (int level = 1; level < UNET_LEVELS; level++, width *= 2)
        bx_module_add(net, NULL, conv_twice(width, 2 * width));
    for (int level = 1; level < UNET_LEVELS; level++, width /= 2)
        bx_module_add(net, NULL, conv_twice(width + width / 2, width / 2));
    adopt_model(self, bx_module_add(net, NULL, bx_nn_conv(width, UNET_CLASSES, BX_SHAPE(1, 1), NULL, NULL)));
    add_floats(self, BX_SHAPE(batch, 3, side, side), BX_LAYOUT_CHANNELS_LAST);
    add_integers(self, BX_SHAPE(batch, side, side), UNET_CLASSES);
}

static bx_tensor *unet_loss(const subject *self, bx_list inputs) {
    bx_tensor *h = inputs.items[0], *skips[UNET_LEVELS];
    size_t layer = 0;
    for (int level = 0; level < UNET_LEVELS; level++)
        h = skips[level] = apply_layer(self, layer++, level ? bx_max_pool(h, BX_SHAPE(2, 2), NULL) : h);
    for (int level = UNET_LEVELS - 2; level >= 0; level--) {
        h = bx_resize(h, BX_OPTS(resize, .scale = {2, 2}, .mode = BX_INTERPOLATION_LINEAR));
        h = apply_layer(self, layer++, bx_concat(BX_LIST(h, skips[level]), 1));
    }
    return bx_cross_entropy(apply_layer(self, layer, h), inputs.items[1], NULL);
}

/* ---- Images to images, by squared error ---- */

static void add_image_pairs(subject *self, int64_t side) {
    for (int i = 0; i < 2; i++)
        add_floats(self, BX_SHAPE(sized(self, 128, 4), 3, side, side), BX_LAYOUT_CHANNELS_LAST);
}

static bx_tensor *squared_error(const subject *self, bx_list inputs) {
    return bx_mse_loss(bx_forward(self->model, inputs.items[0]), inputs.items[1], NULL);
}

static bx_module *diffusion_block(int64_t width, int64_t groups) {
    bx_modules layers =
        BX_MODULES(bx_nn_group_norm(width, groups, NULL), bx_nn_activation(bx_silu),
                   conv3x3(width, width, NULL), bx_nn_group_norm(width, groups, NULL),
                   bx_nn_activation(bx_silu), bx_nn_dropout(0.1, NULL), conv3x3(width, width, NULL));
    return bx_nn_skip(bx_nn_chain(layers), NULL);
}

static void set_up_diffusion(subject *self) {
    int64_t width = sized(self, 128, 16);
    bx_module *net = bx_nn_chain(BX_MODULES(conv3x3(3, width, NULL)));
    for (int i = 0; i < sized(self, 8, 2); i++) bx_module_add(net, NULL, diffusion_block(width, width / 4));
    adopt_model(self, bx_module_add(net, NULL, conv3x3(width, 3, NULL)));
    add_image_pairs(self, sized(self, 32, 8));
}

static void set_up_autoencoder(subject *self) {
    int64_t first = sized(self, 64, 8), widths[] = {3, first, 2 * first, 4 * first, 8 * first};
    bx_module *net = bx_nn_chain(BX_NO_MODULES);
    for (int i = 0; i < 4; i++) {
        bx_module_add(net, NULL, bx_nn_conv(widths[i], widths[i + 1], BX_SHAPE(4, 4), BY_TWO, NULL));
        bx_module_add(net, NULL, bx_nn_batch_norm(widths[i + 1], NULL));
        bx_module_add(net, NULL, bx_nn_activation(leaky_relu));
    }
    for (int i = 4; i > 0; i--) {
        bx_module_add(net, NULL,
                      bx_nn_conv_transpose(widths[i], widths[i - 1], BX_SHAPE(4, 4), BY_TWO, NULL));
        if (i > 1) bx_module_add(net, NULL, bx_nn_batch_norm(widths[i - 1], NULL));
        bx_module_add(net, NULL, bx_nn_activation(i > 1 ? bx_relu : bx_tanh));
    }
    adopt_model(self, net);
    add_image_pairs(self, sized(self, 64, 32));
}

/* ---- Segmenting a volume ---- */

static void set_up_volume(subject *self) {
    int64_t width = sized(self, 32, 8), side = sized(self, 96, 8), classes = 3;
    bx_module *net = bx_nn_chain(BX_NO_MODULES);
    for (int i = 0; i < 4; i++) {
        bx_module_add(
            net, NULL,
            bx_nn_conv(i ? width : 1, width, BX_SHAPE(3, 3, 3), BX_OPTS(conv, .pad = {1, 1, 1}), NULL));
        bx_module_add(net, NULL, bx_nn_instance_norm(width, BX_OPTS(nn_norm, .affine = BX_SOME(1))));
        bx_module_add(net, NULL, bx_nn_activation(leaky_relu));
    }
    adopt_model(self, bx_module_add(net, NULL, bx_nn_conv(width, classes, BX_SHAPE(1, 1, 1), NULL, NULL)));
    add_floats(self, BX_SHAPE(2, 1, side, side, side), BX_LAYOUT_CHANNELS_LAST);
    add_integers(self, BX_SHAPE(2, side, side, side), classes);
}

const workload_kind unet_training = {set_up_unet, .loss = unet_loss, .rule = &adamw};
const workload_kind diffusion_training = {set_up_diffusion, .loss = squared_error, .rule = &adamw};
const workload_kind autoencoder_training = {set_up_autoencoder, .loss = squared_error, .rule = &adamw};
const workload_kind volume_training = {set_up_volume, .loss = classification_loss, .rule = &adamw};
