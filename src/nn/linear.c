/* Layers with a weight and a bias. */
#include "nn/module.h"

#include "base/options.h"

#include <borax/elementwise.h>
#include <borax/layers.h>
#include <borax/matmul.h>
#include <borax/shape.h>

#include <inttypes.h>

typedef struct settings {
    bx_activation activation;
    bx_conv_opts conv;
} settings;

/* What a constructor decides about its layer, before the caller's options are applied. */
typedef struct blueprint {
    const char *kind;
    bx_module_opts module;
    bx_shape weight, bias;
    const bx_init_opts *weight_init, *bias_init; /* by default, both are uniform by the weight's fan */
    bx_layout layout;
    bx_conv_opts conv;
} blueprint;

static bx_module *build(blueprint layer, const bx_nn_layer_opts *opts) {
    bx_nn_layer_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_module_error();
    settings config = {options.activation, layer.conv};
    layer.module.size = sizeof layer.module;
    layer.module.config = &config;
    layer.module.config_size = sizeof config;
    bx_module *self = bx_module_new(layer.kind, &layer.module);

    const bx_init_opts *init = options.weight_init ? options.weight_init : layer.weight_init;
    bx_tensor *weight = bx_module_declare(self, "weight", layer.weight,
                                          BX_OPTS(module_declare, .init = init, .layout = layer.layout));
    if (options.no_bias || !weight) return self;
    int64_t rows = layer.weight.rank ? layer.weight.dims[0] : 1;
    const bx_init_opts *by_fan = BX_INIT(DEFAULT, .fan = rows ? bx_numel(weight) / rows : 0);
    init = options.bias_init ? options.bias_init : layer.bias_init;
    bx_module_declare(self, "bias", layer.bias, BX_OPTS(module_declare, .init = init ? init : by_fan));
    return self;
}

static bx_tensor *weight_of(const bx_module *self) {
    return bx_module_variable(self, "weight");
}

static bx_tensor *bias_of(const bx_module *self) {
    return bx_module_variable(self, "bias");
}

static bx_tensor *activate(const bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return config->activation ? config->activation(x) : x;
}

/* ---- Dense, Bilinear and Scale ---- */

static bx_tensor *dense_forward(bx_module *self, bx_tensor *x) {
    return activate(self, bx_linear(x, weight_of(self), bias_of(self)));
}

bx_module *bx_nn_dense(int64_t in, int64_t out, const bx_nn_layer_opts *opts) {
    return build((blueprint){"Dense", {.forward = dense_forward}, BX_SHAPE(out, in), BX_SHAPE(out)}, opts);
}

/* The outer product of the inputs goes through a dense layer. */
static void bilinear_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    bx_tensor *a = inputs.count ? inputs.items[0] : NULL, *b = inputs.count > 1 ? inputs.items[1] : a;
    bx_tensor *weight = weight_of(self);
    if (bx_dim(a, -1) != bx_dim(weight, 1) || bx_dim(b, -1) != bx_dim(weight, 2)) {
        const bx_shape shapes[] = {bx_shape_of(a), bx_shape_of(b), bx_shape_of(weight)};
        bxi_raise(BX_ERROR_SHAPE, "Bilinear: inputs %s and %s do not fit the weight %s",
                  BXI_SHAPE_TEXT(shapes[0]), BXI_SHAPE_TEXT(shapes[1]), BXI_SHAPE_TEXT(shapes[2]));
        return;
    }
    bx_tensor *pairs = bx_flatten(bx_mul(bx_unsqueeze(a, -1), bx_unsqueeze(b, -2)), -2, -1);
    outputs[0] = activate(self, bx_linear(pairs, bx_flatten(weight, 1, 2), bias_of(self)));
}

bx_module *bx_nn_bilinear(int64_t in1, int64_t in2, int64_t out, const bx_nn_layer_opts *opts) {
    static const char *const names[] = {"input1", "input2"};
    const bx_init_opts *init = BX_INIT(DEFAULT, .fan = in1);
    bx_module_opts module = {.forward_many = bilinear_forward, .input_count = 2, .input_names = names};
    return build((blueprint){"Bilinear", module, BX_SHAPE(out, in1, in2), BX_SHAPE(out), init, init}, opts);
}

static bx_tensor *scale_forward(bx_module *self, bx_tensor *x) {
    bx_tensor *y = bx_mul(x, weight_of(self)), *bias = bias_of(self);
    return activate(self, bias ? bx_add(y, bias) : y);
}

bx_module *bx_nn_scale(bx_shape shape, const bx_nn_layer_opts *opts) {
    const bx_init_opts *ones = BX_INIT(CONSTANT, .value = 1), *zeros = BX_INIT(CONSTANT);
    return build((blueprint){"Scale", {.forward = scale_forward}, shape, shape, ones, zeros}, opts);
}

/* ---- Convolutions ---- */

static bx_tensor *conv_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return activate(self, bx_conv(x, weight_of(self), bias_of(self), &config->conv));
}

static bx_tensor *conv_transpose_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return activate(self, bx_conv_transpose(x, weight_of(self), bias_of(self), &config->conv));
}

static bx_module *build_conv(bool is_transposed, int64_t in, int64_t out, bx_shape window,
                             const bx_conv_opts *conv, const bx_nn_layer_opts *opts) {
    blueprint layer = {
        .kind = is_transposed ? "ConvTranspose" : "Conv",
        .module.forward = is_transposed ? conv_transpose_forward : conv_forward,
        .bias = BX_SHAPE(out),
        .layout = BX_LAYOUT_CHANNELS_LAST,
    };
    if (BXI_READ_OPTIONS(layer.conv, conv)) return bxi_module_error();
    int64_t groups = layer.conv.groups ? layer.conv.groups : 1;
    if (window.rank < 1 || window.rank > BX_MAX_SPATIAL_RANK)
        return bxi_module_reject(layer.kind, "the window has %d axes, not one to three", window.rank);
    if (in < 1 || out < 1 || groups < 1 || in % groups || out % groups)
        return bxi_module_reject(layer.kind,
                                 "%" PRId64 " and %" PRId64 " channels do not make %" PRId64 " equal groups",
                                 in, out, groups);
    layer.weight = is_transposed ? BX_SHAPE(in, out / groups) : BX_SHAPE(out, in / groups);
    for (int i = 0; i < window.rank; i++) {
        if (window.dims[i] < 1)
            return bxi_module_reject(layer.kind, "the window %s is empty", BXI_SHAPE_TEXT(window));
        layer.weight.dims[layer.weight.rank++] = window.dims[i];
    }
    return build(layer, opts);
}

bx_module *bx_nn_conv(int64_t in, int64_t out, bx_shape window, const bx_conv_opts *conv,
                      const bx_nn_layer_opts *opts) {
    return build_conv(false, in, out, window, conv, opts);
}

bx_module *bx_nn_conv_transpose(int64_t in, int64_t out, bx_shape window, const bx_conv_opts *conv,
                                const bx_nn_layer_opts *opts) {
    return build_conv(true, in, out, window, conv, opts);
}
