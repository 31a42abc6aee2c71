/* Layers that change an image's resolution. */
#include "nn/module.h"

#include "base/options.h"

#include <borax/layers.h>

#include <inttypes.h>

static bx_tensor *upsample_forward(bx_module *self, bx_tensor *x) {
    return bx_resize(x, self->config);
}

bx_module *bx_nn_upsample(const bx_resize_opts *opts) {
    bx_resize_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_module_error();
    if ((options.to.rank != 0) == (options.scale[0] != 0))
        return bxi_module_reject("Upsample", "give either `to` or `scale`");
    return BXI_LAYER("Upsample", upsample_forward, options);
}

static bx_tensor *shuffle_forward(bx_module *self, bx_tensor *x) {
    return bx_pixel_shuffle(x, *(const int64_t *)self->config);
}

bx_module *bx_nn_pixel_shuffle(int64_t factor) {
    if (factor < 1)
        return bxi_module_reject("PixelShuffle", "the factor is %" PRId64 ", not 1 or more", factor);
    return BXI_LAYER("PixelShuffle", shuffle_forward, factor);
}
