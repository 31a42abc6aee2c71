/* Layers that drop part of their input while training. */
#include "nn/module.h"

#include "base/options.h"

#include <borax/elementwise.h>
#include <borax/layers.h>
#include <borax/reduce.h>

#include <inttypes.h>
#include <math.h>

typedef struct settings {
    bx_tensor *(*drop)(const struct settings *config, bx_tensor *x, bx_tensor *generator);
    double probability;
    bx_dropout_opts dropout;
    int64_t block;
} settings;

static bx_tensor *forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    if (config->probability == 0 || bx_module_mode(self) == BX_MODE_EVAL) return x;
    return config->drop(config, x, bx_module_variable(self, "generator"));
}

static bx_module *new_dropout(const char *kind, settings config) {
    if (!(config.probability >= 0 && config.probability <= 1))
        return bxi_module_reject(kind, "the probability is %g, not from 0 to 1", config.probability);
    bx_module *self = BXI_LAYER(kind, forward, config);
    if (config.probability > 0) bx_module_declare_generator(self, "generator");
    return self;
}

static bx_tensor *drop_elements(const settings *config, bx_tensor *x, bx_tensor *generator) {
    return bx_dropout(x, generator, config->probability, &config->dropout);
}

bx_module *bx_nn_dropout(double probability, const bx_dropout_opts *opts) {
    settings config = {drop_elements, probability};
    return BXI_READ_OPTIONS(config.dropout, opts) ? bxi_module_error() : new_dropout("Dropout", config);
}

bx_module *bx_nn_stochastic_depth(double probability) {
    settings config = {drop_elements, probability, *BX_OPTS(dropout, .axes = BX_AXES(0))};
    return new_dropout("StochasticDepth", config);
}

/* Dropped elements go to selu's lower limit, and an affine map restores the mean and variance. */
static bx_tensor *drop_to_saturation(const settings *config, bx_tensor *x, bx_tensor *generator) {
    const double limit = -1.7580993408473766, p = config->probability;
    double scale = p < 1 ? 1 / sqrt((1 - p) * (1 + p * limit * limit)) : 0;
    bx_tensor *is_dropped =
        bx_logical_not(bx_dropout(bx_ones(bx_shape_of(x), BX_LIKE(x)), generator, p, &config->dropout));
    return bx_mul_scalar(bx_add_scalar(bx_where(is_dropped, bx_scalar(limit), x), -p * limit), scale);
}

bx_module *bx_nn_alpha_dropout(double probability, const bx_dropout_opts *opts) {
    settings config = {drop_to_saturation, probability};
    return BXI_READ_OPTIONS(config.dropout, opts) ? bxi_module_error() : new_dropout("AlphaDropout", config);
}

/* Random cells are drawn among the places where a whole block fits, and each is then widened into a block. */
static bx_tensor *drop_blocks(const settings *config, bx_tensor *x, bx_tensor *generator) {
    bx_shape seeds = bx_shape_of(x), window = {seeds.rank - 2};
    if (window.rank < 1 || window.rank > BX_MAX_SPATIAL_RANK) {
        bxi_raise(BX_ERROR_SHAPE, "drop_block: %s is not [N, C] and one to three spatial axes",
                  BXI_SHAPE_TEXT(seeds));
        return NULL;
    }
    if (bx_numel(x) == 0) return x;
    bx_pool_opts grow = {sizeof grow};
    double rate = config->probability;
    for (int i = 0; i < window.rank; i++) {
        int64_t size = seeds.dims[i + 2], block = config->block < size ? config->block : size;
        window.dims[i] = block;
        seeds.dims[i + 2] = size - block + 1;
        grow.stride[i] = 1;
        grow.pad[i] = block - 1;
        rate *= (double)size / (double)(block * (size - block + 1));
    }
    bx_tensor *dropped = bx_max_pool(
        bx_bernoulli(generator, seeds, fmin(rate, 1), BX_OPTS(tensor, .dtype = BX_F32)), window, &grow);
    bx_tensor *kept = bx_sub(bx_scalar(1), dropped);
    bx_tensor *share = bx_maximum(bx_mean(kept, NULL), bx_scalar(1 / (double)bx_numel(x)));
    return bx_mul(x, bx_cast(bx_div(kept, share), bx_dtype_of(x)));
}

bx_module *bx_nn_drop_block(double probability, int64_t block) {
    if (block < 1) return bxi_module_reject("DropBlock", "a block cannot be %" PRId64 " cells wide", block);
    return new_dropout("DropBlock", (settings){drop_blocks, probability, .block = block});
}
