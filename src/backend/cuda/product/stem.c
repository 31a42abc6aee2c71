/* The forward pass of a first layer in one kernel, where folding its channels would take three. */
#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"

#include "backend/cuda/product/stem_shared.h"

enum {
    OLDEST_ARCHITECTURE = 80,
    MOST_CHANNELS = 4,
    FILTER_UNIT = 8,
    CELLS_PER_PRODUCT = 4,
    MOST_PRODUCTS = 14, /* for one cell of y; each takes eight registers of weights */
    MOST_HOPPER_TAPS = 8,
    HOPPER_TERMS = 16, /* the pixels that one product of the gradient sums */
    FEW_PRODUCTS = 4,
    MOST_PATCH_CELLS = 1024,
    LEAST_CELLS = 2048, /* of y */
    FILTERS_PER_THREAD = BXI_CUDA_STEM_FILTERS / 8,
    WARPS = BXI_CUDA_STEM_BLOCK / BXI_CUDA_WARP,
};

static int64_t products_of(const bx_shape *w) {
    return w->dims[2] * bxi_cuda_divide_up(w->dims[3], CELLS_PER_PRODUCT);
}

static int64_t tiles_along(const bx_shape *y, int axis) {
    return bxi_cuda_divide_up(y->dims[axis], axis == 2 ? BXI_CUDA_STEM_ROWS : BXI_CUDA_STEM_COLUMNS);
}

bool bxi_cuda_conv_is_stem(const bxi_gpu *gpu, const bxi_product *conv) {
    if (conv->kernel != BXI_KERNEL_CONV) return false;
    const bxi_window *window = &conv->conv.window;
    const bxi_array *result = bxi_conv_y(conv);
    const bx_shape *x = &bxi_conv_x(conv)->shape, *w = &bxi_conv_w(conv)->shape, *y = &result->shape;
    int64_t stride = window->stride[0];
    if (!bxi_is_half(result->dtype) || bxi_array_numel(result) / w->dims[0] < LEAST_CELLS ||
        bxi_product_terms(conv) <= MOST_CHANNELS || x->rank != 4 || gpu->architecture < OLDEST_ARCHITECTURE ||
        x->dims[1] > MOST_CHANNELS || w->dims[1] != x->dims[1] || w->dims[0] % FILTER_UNIT ||
        stride != window->stride[1] || stride > MOST_PATCH_CELLS || window->dilation[0] > 1 ||
        window->dilation[1] > 1 || products_of(w) > MOST_PRODUCTS)
        return false;
    int64_t patch = ((BXI_CUDA_STEM_ROWS - 1) * stride + w->dims[2]) *
                    ((BXI_CUDA_STEM_COLUMNS - 1) * stride + w->dims[3]);
    return patch <= MOST_PATCH_CELLS && y->dims[3] >= BXI_CUDA_STEM_COLUMNS / 2 &&
           y->dims[0] * tiles_along(y, 2) * tiles_along(y, 3) <= INT32_MAX &&
           bxi_cuda_conforms(result, BX_LAYOUT_CHANNELS_LAST);
}

bool bxi_cuda_conv_is_stem_gradient(const bxi_gpu *gpu, const bxi_product *conv) {
    if (conv->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD || conv->joins || !bxi_gpu_is_hopper(gpu)) return false;
    bxi_product forward = *conv;
    forward.kernel = BXI_KERNEL_CONV;
    forward.arrays[BXI_ROLE_RIGHT] = *bxi_conv_w(conv);
    forward.arrays[BXI_ROLE_RESULT] = *bxi_conv_y(conv);
    const int64_t *w = bxi_conv_w(conv)->shape.dims;
    return bxi_cuda_conv_is_stem(gpu, &forward) && conv->conv.window.stride[0] == 2 && w[2] >= 2 &&
           bxi_cuda_max(w[2], w[3]) <= MOST_HOPPER_TAPS &&
           bxi_conv_y(conv)->shape.dims[3] % HOPPER_TERMS == 0;
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    if (!bxi_cuda_conv_is_stem(gpu, product)) return BXI_FIT_NONE;
    *cut = bxi_cuda_embeddable_cut(&product->epilogue);
    return BXI_FIT_BEST;
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    const bxi_window *window = &conv->conv.window;
    const bxi_array *x = bxi_conv_x(conv), *w = bxi_conv_w(conv), *y = bxi_conv_y(conv);
    const bxi_array *bias = bxi_product_array(conv, BXI_ROLE_BIAS);
    bxi_cuda_stem_arguments arguments = {
        .x = bxi_cuda_images_of(x),
        .w = bxi_cuda_images_of(w),
        .y = bxi_cuda_images_of(y),
        .filter_groups = bxi_cuda_axis_of(bxi_cuda_divide_up(w->shape.dims[0], BXI_CUDA_STEM_FILTERS)),
        .tiles_down = bxi_cuda_axis_of(tiles_along(&y->shape, 2)),
        .tiles_across = bxi_cuda_axis_of(tiles_along(&y->shape, 3)),
        .pad_top = window->pad_lo[0],
        .pad_left = window->pad_lo[1],
        .bias = bias ? bxi_array_data(bias) : NULL,
        .bias_stride = bias ? bias->strides[0] : 0};
    arguments.tiles = y->shape.dims[0] * arguments.tiles_down.size * arguments.tiles_across.size;

    /* Each block reads the weights, so there are only as many as the GPU holds at once. */
    int per_processor = products_of(&w->shape) <= FEW_PRODUCTS ? 5 : 3;
    int64_t per_group =
        bxi_cuda_max((int64_t)launcher->gpu->processors * per_processor / arguments.filter_groups.size, 1);
    per_group = bxi_cuda_min(per_group, bxi_cuda_divide_up(arguments.tiles, WARPS));
    arguments.tiles_at_once = per_group * WARPS;

    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    bxi_cuda_template kernel = {.name = "stem",
                                .sources = {bxi_cuda_images_shared_text, bxi_cuda_tensor_cores_text,
                                            bxi_cuda_stem_shared_text, bxi_cuda_stem_text},
                                .dtype = y->dtype,
                                .wide = bxi_cuda_windows_of(windows, x, window, &w->shape.dims[2]) ||
                                        bxi_cuda_is_wide(x) || bxi_cuda_is_wide(w) || bxi_cuda_is_wide(y),
                                .numbers = {{"CHANNELS", x->shape.dims[1]},
                                            {"HEIGHT", w->shape.dims[2]},
                                            {"WIDTH", w->shape.dims[3]},
                                            {"STRIDE", window->stride[0]},
                                            {"BLOCKS", per_processor}}};
    kernel.wide |= bxi_cuda_embed_epilogue(&kernel.epilogue, &arguments.epilogue, &conv->epilogue,
                                           candidate->cut, bxi_product_bias_axis(conv), FILTERS_PER_THREAD);
    bxi_cuda_grid grid = {
        .blocks = per_group * arguments.filter_groups.size, .x = BXI_CUDA_STEM_BLOCK, .y = 1};
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}

const bxi_cuda_method bxi_cuda_stem_conv = {.name = "first layer", .fit = fit, .run = run};
