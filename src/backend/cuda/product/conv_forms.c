/*
 * Convolutions that run faster in another form.
 *
 * Tensor cores want channels in eights, and idle on an image's three. So neighbouring cells are folded into
 * channels, in x and w alike: either a whole window, which leaves one tap, or a stride's worth, which leaves
 * a shorter window with stride one. And a convolution with one tap, or with one window, is a matmul.
 */
#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"

extern const char bxi_cuda_conv_text[];

enum {
    MOST_ROWS = 4, /* per thread */
    FEW_CHANNELS = 4,
    CHANNEL_UNIT = 8,
    MOST_UNROLLED_CHANNELS = 32, /* folding whole windows repeats the input, so it pays only for small ones */
    LEAST_FOLDED_CELLS = 2048,   /* of y; fewer do not repay two more kernels */
};

/* The cells to fold along each spatial axis. Gives the channels that this makes, before rounding. */
static int64_t choose_factors(int64_t *factors, const bxi_array *w, const bxi_window *window) {
    int64_t channels = w->shape.dims[1];
    bool unrolls_all = bxi_array_numel(w) / w->shape.dims[0] <= MOST_UNROLLED_CHANNELS;
    for (int axis = w->shape.rank - 3; axis >= 0; axis--) {
        int64_t taps = w->shape.dims[axis + 2], stride = window->stride[axis];
        bool unrolls = unrolls_all || (stride == 1 && channels * taps <= MOST_UNROLLED_CHANNELS);
        channels *= factors[axis] = unrolls ? taps : bxi_cuda_min(stride, taps);
    }
    return channels;
}

bool bxi_cuda_conv_folds(const bxi_launch *launch) {
    if (launch->kernel == BXI_KERNEL_CONV_DATA_GRAD) return false;
    const bxi_conv_attrs *attrs = launch->attrs;
    if (launch->in->shape.dims[1] > FEW_CHANNELS || attrs->groups > 1) return false;
    bxi_conv_operands given = bxi_conv_operands_of(launch);
    const bxi_array *w = &given.arrays[BXI_CONV_W], *y = &given.arrays[BXI_CONV_Y];
    if (w->shape.dims[0] % CHANNEL_UNIT) return false;
    for (int axis = 0; axis < w->shape.rank - 2; axis++)
        if (attrs->window.dilation[axis] > 1) return false;
    int64_t factors[BXI_MAX_SPATIAL];
    return (bxi_is_half(w->dtype) || (w->dtype == BX_F32 && launch->tf32)) &&
           bxi_array_has_layout(y, BX_LAYOUT_CHANNELS_LAST) &&
           bxi_array_numel(y) / y->shape.dims[1] >= LEAST_FOLDED_CELLS &&
           choose_factors(factors, w, &attrs->window) > FEW_CHANNELS;
}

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
    bxi_cuda_template kernel = {.library = bxi_cuda_images_text,
                                .text = bxi_cuda_conv_text,
                                .name = unfolds ? "unfold" : "fold",
                                .dtype = plain->dtype,
                                .wide = reaches_far || bxi_cuda_is_wide(plain) || bxi_cuda_is_wide(folded),
                                .option_count = 3,
                                .options = {plain->shape.rank - 2, width, rows}};
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.cells.count), &arguments);
}

bx_status bxi_cuda_conv_folded(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    bxi_conv_operands given = bxi_conv_operands_of(launch);
    const bxi_array *x = launch->in, *w = &given.arrays[BXI_CONV_W], *y = &given.arrays[BXI_CONV_Y];
    int64_t factors[BXI_MAX_SPATIAL] = {1, 1, 1}, channels = choose_factors(factors, w, &attrs->window);
    bx_shape x_shape = x->shape, w_shape = w->shape;
    x_shape.dims[1] = w_shape.dims[1] = bxi_cuda_divide_up(channels, CHANNEL_UNIT) * CHANNEL_UNIT;
    bxi_conv_attrs folded_attrs = {.groups = 1, .epilogue = attrs->epilogue};
    bxi_window over_taps = {0};
    for (int axis = 0; axis < x->shape.rank - 2 && axis < BXI_MAX_SPATIAL; axis++) {
        w_shape.dims[axis + 2] = bxi_cuda_divide_up(w->shape.dims[axis + 2], factors[axis]);
        x_shape.dims[axis + 2] = y->shape.dims[axis + 2] + w_shape.dims[axis + 2] - 1;
        folded_attrs.window.stride[axis] = folded_attrs.window.dilation[axis] = 1;
        over_taps.stride[axis] = factors[axis];
    }
    bxi_array in[4], folded_w = bxi_array_dense(w->dtype, w->device, &w_shape, BX_LAYOUT_CHANNELS_LAST);
    memcpy(in, launch->in, (size_t)launch->in_count * sizeof *in);
    in[0] = bxi_array_dense(x->dtype, x->device, &x_shape, BX_LAYOUT_CHANNELS_LAST);
    BXI_TRY(bxi_cuda_scratch_array(launcher, &in[0]));
    BXI_TRY(bxi_cuda_scratch_array(launcher, &folded_w));
    BXI_TRY(move(launcher, x, &in[0], &attrs->window, factors, false));

    bxi_launch folded = *launch;
    folded.attrs = &folded_attrs;
    folded.in = in;
    if (launch->kernel == BXI_KERNEL_CONV) {
        in[1] = folded_w;
        BXI_TRY(move(launcher, w, &folded_w, &over_taps, factors, false));
        return bxi_cuda_conv(launcher, &folded);
    }
    folded.out = &folded_w;
    BXI_TRY(bxi_cuda_conv(launcher, &folded));
    return move(launcher, w, &folded_w, &over_taps, factors, true);
}

/* ---- Matmuls ---- */

/* Whether one window covers the input exactly, as in a dense layer that is written as a convolution. */
static bool covers_input(const bxi_conv_operands *given) {
    const bx_shape *x = &given->arrays[BXI_CONV_X].shape, *w = &given->arrays[BXI_CONV_W].shape;
    return !memcmp(&x->dims[2], &w->dims[2], (size_t)(x->rank - 2) * sizeof *x->dims);
}

bool bxi_cuda_conv_is_matmul(const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    bxi_conv_operands given = bxi_conv_operands_of(launch);
    const bxi_array *w = &given.arrays[BXI_CONV_W], *y = &given.arrays[BXI_CONV_Y];
    bool has_one_tap = true;
    for (int axis = 0; axis < w->shape.rank - 2; axis++) {
        if (attrs->window.pad_lo[axis] || attrs->window.pad_hi[axis]) return false;
        has_one_tap &= w->shape.dims[axis + 2] == 1 && attrs->window.stride[axis] == 1;
    }
    if (attrs->groups > 1) return false;
    return covers_input(&given) ||
           (has_one_tap && given.result == BXI_CONV_Y && bxi_array_has_layout(y, BX_LAYOUT_CHANNELS_LAST));
}

/* Dense images as a matrix, or as its transpose. */
static bxi_array as_matrix(const bxi_array *images, int64_t columns, bool transposed) {
    bxi_array matrix = *images;
    matrix.shape = (bx_shape){2, {bxi_array_numel(images) / columns, columns}};
    matrix.strides[0] = columns;
    matrix.strides[1] = 1;
    if (transposed) bxi_array_permute(&matrix, (const int[]){1, 0});
    return matrix;
}

bx_status bxi_cuda_conv_as_matmul(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    bxi_conv_operands given = bxi_conv_operands_of(launch);
    const bxi_array *x = &given.arrays[BXI_CONV_X], *w = &given.arrays[BXI_CONV_W],
                    *y = &given.arrays[BXI_CONV_Y];
    int64_t filters = w->shape.dims[0], terms = bxi_array_numel(w) / filters;
    /* With whole windows the weights are the largest operand, so they keep their layout. */
    bx_layout layout = covers_input(&given) ? bxi_array_nearest_layout(w) : BX_LAYOUT_CHANNELS_LAST;
    BXI_TRY(bxi_conv_stage(launcher, &given, BXI_CONV_OPERANDS, layout));

    bxi_array in[4],
        out = as_matrix(&given.arrays[given.result], given.result == BXI_CONV_Y ? filters : terms, false);
    if (given.result == BXI_CONV_Y) {
        in[0] = as_matrix(x, terms, false);
        in[1] = as_matrix(w, terms, true);
    } else {
        in[0] = as_matrix(y, filters, given.result == BXI_CONV_W);
        in[1] = as_matrix(given.result == BXI_CONV_W ? x : w, terms, false);
    }
    in[2] = given.arrays[BXI_CONV_BIAS];
    if (attrs->epilogue.has_residual)
        in[launch->in_count - 1] = as_matrix(&given.arrays[BXI_CONV_RESIDUAL], filters, false);

    bxi_launch product = *launch;
    product.kernel = BXI_KERNEL_MATMUL;
    product.attrs = &attrs->epilogue;
    product.attrs_size = sizeof attrs->epilogue;
    product.in = in;
    product.out = &out;
    BXI_TRY(bxi_cuda_matmul(launcher, &product));
    return bxi_conv_unstage(launcher, &given, launch);
}
