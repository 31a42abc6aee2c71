/*
 * Tensor cores want channels in eights, and idle on an image's three. So a first layer's neighbouring cells
 * are folded into channels, in x and w alike. Along each axis that takes either a whole window, which leaves
 * one tap, or a stride's worth of cells, which leaves a shorter window with stride one.
 */
#include "backend/cuda/image/images.h"
#include "backend/cuda/product/conv.h"
#include "backend/cuda/product/rewrite.h"

#include "backend/cuda/product/fold_shared.h"

enum {
    MOST_ROWS = 4, /* per thread */
    FEW_CHANNELS = 4,
    CHANNEL_UNIT = 8,
    MOST_UNROLLED_CHANNELS = 32, /* folding whole windows repeats the input, so it pays only for small ones */
    LEAST_FOLDED_CELLS = 2048,   /* of y; fewer do not repay two more kernels */
};

typedef struct folding {
    int64_t factors[BXI_MAX_SPATIAL]; /* the cells that are folded together */
    bool is_kept[BXI_MAX_SPATIAL];    /* the axis stays as it is, with its stride and padding */
    int64_t channels;                 /* that this makes, before rounding */
} folding;

static folding plan_folding(const bxi_product *conv) {
    const bxi_array *w = bxi_conv_w(conv);
    folding plan = {.factors = {1, 1, 1}, .channels = w->shape.dims[1]};
    bool unrolls_all = bxi_array_numel(w) / w->shape.dims[0] <= MOST_UNROLLED_CHANNELS;
    for (int axis = w->shape.rank - 3; axis >= 0; axis--) {
        int64_t taps = w->shape.dims[axis + 2], step = bxi_cuda_min(conv->conv.window.stride[axis], taps);
        /* Rounding a window up adds zero weights, which would make NaN of an infinity outside it. */
        bool can_step = step > 1 && (taps % step == 0 || conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD);
        bool unrolls =
            unrolls_all || taps == 1 || (!can_step && plan.channels * taps <= MOST_UNROLLED_CHANNELS);
        plan.is_kept[axis] = !unrolls && !can_step;
        plan.channels *= plan.factors[axis] = unrolls ? taps : can_step ? step : 1;
    }
    return plan;
}

static bool is_worth_folding(const bxi_gpu *gpu, const bxi_product *conv) {
    if (conv->kernel != BXI_KERNEL_CONV && conv->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD) return false;
    const bxi_array *w = bxi_conv_w(conv), *y = bxi_conv_y(conv);
    if (bxi_product_has_bytes(conv) || w->shape.dims[1] > FEW_CHANNELS || conv->conv.groups > 1 ||
        w->shape.dims[0] % CHANNEL_UNIT)
        return false;
    for (int axis = 0; axis < w->shape.rank - 2; axis++)
        if (conv->conv.window.dilation[axis] > 1) return false;
    return (bxi_is_half(w->dtype) || (w->dtype == BX_F32 && conv->tf32)) &&
           bxi_array_has_layout(y, BX_LAYOUT_CHANNELS_LAST) &&
           bxi_array_numel(y) / y->shape.dims[1] >= LEAST_FOLDED_CELLS &&
           plan_folding(conv).channels > FEW_CHANNELS && !bxi_cuda_conv_is_stem(gpu, conv) &&
           !bxi_cuda_conv_is_stem_gradient(gpu, conv);
}

/* Each cell of `folded` holds the cells of `plain` under one window. */
static bx_status move(bxi_launcher *launcher, const bxi_array *plain, const bxi_array *folded,
                      const bxi_window *window, const int64_t *factors, bool unfolds) {
    int width = unfolds ? 1 : BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(plain->dtype);
    bxi_cuda_fold_arguments arguments = {.plain = bxi_cuda_images_of(plain),
                                         .folded = bxi_cuda_images_of(folded)};
    arguments.cells = bxi_cuda_cells_of(unfolds ? arguments.plain.sizes : arguments.folded.sizes, width);
    int rows = bxi_cuda_cells_take_rows(&arguments.cells, launcher->gpu, unfolds ? 1 : MOST_ROWS);
    arguments.factors[1] = bxi_cuda_axis_of(plain->shape.dims[1]);
    for (int axis = 0; axis < plain->shape.rank - 2 && axis < BXI_MAX_SPATIAL; axis++)
        arguments.factors[bxi_cuda_image_axis(plain, axis)] = bxi_cuda_axis_of(factors[axis]);
    bool reaches_far = bxi_cuda_windows_of(arguments.windows, plain, window, factors);
    bxi_cuda_template kernel = {
        .name = unfolds ? "unfold" : "fold",
        .sources = {bxi_cuda_images_shared_text, bxi_cuda_images_text, bxi_cuda_fold_shared_text,
                    bxi_cuda_fold_text},
        .dtype = plain->dtype,
        .wide = reaches_far || bxi_cuda_is_wide(plain) || bxi_cuda_is_wide(folded),
        .numbers = {{"SPATIAL", plain->shape.rank - 2}, {"WIDTH", width}, {"ROWS", rows}}};
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.cells.count), &arguments);
}

static bx_status move_weights(bxi_launcher *launcher, const bxi_product *conv, const bxi_array *folded) {
    folding plan = plan_folding(conv);
    bxi_window over_taps = {0};
    memcpy(over_taps.stride, plan.factors, sizeof plan.factors);
    return move(launcher, bxi_conv_w(conv), folded, &over_taps, plan.factors,
                conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD);
}

static bx_status fold(bxi_launcher *launcher, bxi_product *conv) {
    folding plan = plan_folding(conv);
    const bxi_array *x = bxi_conv_x(conv), *w = bxi_conv_w(conv), *y = bxi_conv_y(conv);
    bx_shape x_shape = x->shape, w_shape = w->shape;
    x_shape.dims[1] = w_shape.dims[1] = bxi_cuda_divide_up(plan.channels, CHANNEL_UNIT) * CHANNEL_UNIT;
    /* Along each axis, the stride and padding go either to the folding or to the convolution after it. */
    bxi_window over_x = conv->conv.window, rest = conv->conv.window;
    for (int axis = 0; axis < x->shape.rank - 2 && axis < BXI_MAX_SPATIAL; axis++) {
        bxi_window *unit = plan.is_kept[axis] ? &over_x : &rest;
        unit->stride[axis] = 1;
        unit->pad_lo[axis] = unit->pad_hi[axis] = 0;
        if (plan.is_kept[axis]) continue;
        w_shape.dims[axis + 2] = bxi_cuda_divide_up(w->shape.dims[axis + 2], plan.factors[axis]);
        x_shape.dims[axis + 2] = y->shape.dims[axis + 2] + w_shape.dims[axis + 2] - 1;
    }
    bxi_array folded_x = bxi_array_dense(x->dtype, x->device, &x_shape, BX_LAYOUT_CHANNELS_LAST),
              folded_w = bxi_array_dense(w->dtype, w->device, &w_shape, BX_LAYOUT_CHANNELS_LAST);
    BXI_TRY(bxi_cuda_scratch_array(launcher, &folded_x));
    BXI_TRY(bxi_cuda_scratch_array(launcher, &folded_w));
    BXI_TRY(move(launcher, x, &folded_x, &over_x, plan.factors, false));
    if (conv->kernel == BXI_KERNEL_CONV) BXI_TRY(move_weights(launcher, conv, &folded_w));
    conv->arrays[bxi_role_of_x(conv)] = folded_x;
    conv->arrays[bxi_role_of_w(conv)] = folded_w;
    conv->conv.window = rest;
    return BX_OK;
}

static bx_status unfold_weight_gradient(bxi_launcher *launcher, const bxi_product *conv,
                                        const bxi_product *folded) {
    return move_weights(launcher, conv, bxi_conv_w(folded));
}

const bxi_cuda_rewrite bxi_cuda_fold_channels = {
    .applies = is_worth_folding, .apply = fold, .deliver = unfold_weight_gradient};
