/* Pooling layers. */
#include "nn/containers.h"

#include "base/options.h"

typedef struct settings {
    bx_shape window; /* or an adaptive pool's size */
    double p;
    bx_pool_opts pool;
} settings;

static bx_module *new_pool(const char *kind, bx_tensor *(*forward)(bx_module *, bx_tensor *), settings config,
                           const bx_pool_opts *opts) {
    if (BXI_READ_OPTIONS(config.pool, opts)) return bxi_module_error();
    if (config.window.rank < 1 || config.window.rank > BX_MAX_SPATIAL_RANK)
        return bxi_module_reject(kind, "it pools one to three axes, not %d", config.window.rank);
    return BXI_LAYER(kind, forward, config);
}

static bx_tensor *max_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return bx_max_pool(x, config->window, &config->pool);
}

bx_module *bx_nn_max_pool(bx_shape window, const bx_pool_opts *opts) {
    return new_pool("MaxPool", max_forward, (settings){window}, opts);
}

static bx_tensor *mean_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return bx_mean_pool(x, config->window, &config->pool);
}

bx_module *bx_nn_mean_pool(bx_shape window, const bx_pool_opts *opts) {
    return new_pool("MeanPool", mean_forward, (settings){window}, opts);
}

static bx_tensor *lp_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return bx_lp_pool(x, config->window, config->p, &config->pool);
}

bx_module *bx_nn_lp_pool(bx_shape window, double p, const bx_pool_opts *opts) {
    return new_pool("LpPool", lp_forward, (settings){window, p}, opts);
}

static bx_tensor *adaptive_max_forward(bx_module *self, bx_tensor *x) {
    return bx_adaptive_max_pool(x, ((const settings *)self->config)->window);
}

bx_module *bx_nn_adaptive_max_pool(bx_shape size) {
    return new_pool("AdaptiveMaxPool", adaptive_max_forward, (settings){size}, NULL);
}

static bx_tensor *adaptive_mean_forward(bx_module *self, bx_tensor *x) {
    return bx_adaptive_mean_pool(x, ((const settings *)self->config)->window);
}

bx_module *bx_nn_adaptive_mean_pool(bx_shape size) {
    return new_pool("AdaptiveMeanPool", adaptive_mean_forward, (settings){size}, NULL);
}

bx_module *bx_nn_global_max_pool(void) {
    return bxi_function_layer("GlobalMaxPool", bx_global_max_pool);
}

bx_module *bx_nn_global_mean_pool(void) {
    return bxi_function_layer("GlobalMeanPool", bx_global_mean_pool);
}
