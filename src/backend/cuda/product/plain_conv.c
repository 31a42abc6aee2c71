/* Convolution as plain sums: for tiny problems, for those that no other method takes, and to check the
 * others. */
#include "backend/cuda/image/images.h"
#include "backend/cuda/product/conv.h"
#include "backend/cuda/product/trial.h"

#include "backend/cuda/product/plain_conv_shared.h"

enum {
    TERMS_PER_THREAD = 16
};

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    (void)gpu;
    if (!bxi_product_is_conv(product)) return BXI_FIT_NONE;
    *cut = bxi_cuda_embeddable_cut(&product->epilogue);
    return bxi_cuda_conv_is_tiny(product) ? BXI_FIT_BEST : BXI_FIT_LAST_RESORT;
}

static bxi_cuda_conv_pass pass_of(const bxi_product *conv) {
    if (conv->kernel == BXI_KERNEL_CONV) return BXI_PASS_FORWARD;
    return conv->kernel == BXI_KERNEL_CONV_DATA_GRAD ? BXI_PASS_DATA_GRAD : BXI_PASS_WEIGHT_GRAD;
}

static bxi_cuda_template describe(bxi_cuda_conv_arguments *arguments, const bxi_product *conv,
                                  const char *name, int cut) {
    const bxi_array *x = bxi_conv_x(conv), *w = bxi_conv_w(conv), *y = bxi_conv_y(conv),
                    *bias = &conv->arrays[BXI_ROLE_BIAS];
    *arguments = (bxi_cuda_conv_arguments){.x = bxi_cuda_images_of(x),
                                           .w = bxi_cuda_images_of(w),
                                           .y = bxi_cuda_images_of(y),
                                           .bias = bxi_array_data(bias),
                                           .bias_stride = bias->strides[0],
                                           .filters_per_group = w->shape.dims[0] / conv->conv.groups};
    /* A sum runs over the images and cells of y for a weight, and otherwise over taps and one group's
     * channels. */
    bxi_cuda_conv_pass pass = pass_of(conv);
    bxi_cuda_images terms = pass == BXI_PASS_WEIGHT_GRAD ? arguments->y : arguments->w;
    terms.sizes[pass == BXI_PASS_WEIGHT_GRAD ? 1 : 0] = 1;
    if (pass == BXI_PASS_DATA_GRAD) terms.sizes[1] = arguments->filters_per_group;
    arguments->terms = bxi_cuda_cells_of(terms.sizes, 1);
    bxi_cuda_images result = bxi_cuda_images_of(&conv->arrays[BXI_ROLE_RESULT]);
    arguments->cells = bxi_cuda_cells_of(result.sizes, 1);

    bxi_cuda_template kernel = {
        .name = name,
        .sources = {bxi_cuda_trial_shared_text, bxi_cuda_trial_text, bxi_cuda_images_shared_text,
                    bxi_cuda_images_text, bxi_cuda_plain_conv_shared_text, bxi_cuda_plain_conv_text},
        .dtype = w->dtype,
        .wide = bxi_cuda_windows_of(arguments->windows, x, &conv->conv.window, &w->shape.dims[2]) ||
                bxi_cuda_is_wide(x) || bxi_cuda_is_wide(w) || bxi_cuda_is_wide(y),
        .numbers = {{"SPATIAL", w->shape.rank - 2}, {"PASS", pass}},
    };
    kernel.wide |= bxi_cuda_embed_epilogue(&kernel.epilogue, &arguments->epilogue, &conv->epilogue, cut,
                                           bxi_product_bias_axis(conv), 1);
    return kernel;
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    bxi_cuda_conv_arguments arguments;
    bxi_cuda_template kernel = describe(&arguments, conv, "convolve", candidate->cut);
    int sharers =
        (int)bxi_cuda_min(bxi_cuda_power_above(arguments.terms.count / TERMS_PER_THREAD), BXI_CUDA_BLOCK);
    bxi_cuda_grid grid = {.x = sharers, .y = BXI_CUDA_BLOCK / sharers};
    grid.blocks = bxi_cuda_divide_up(arguments.cells.count, grid.y);
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}

const bxi_cuda_method bxi_cuda_plain_conv = {.name = "plain convolution", .fit = fit, .run = run};

bx_status bxi_cuda_sample_conv(bxi_launcher *launcher, const bxi_product *conv, bxi_cuda_samples samples) {
    bxi_cuda_conv_arguments arguments;
    bxi_cuda_template kernel = describe(&arguments, conv, "sample_convolution", BXI_CUT_NOTHING);
    arguments.samples = samples;
    bxi_cuda_grid grid = {.blocks = samples.count, .x = BXI_CUDA_LARGEST_BLOCK, .y = 1};
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}
