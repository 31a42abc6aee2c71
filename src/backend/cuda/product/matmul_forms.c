/* The rewrites that end in a matmul with exactly one batch axis, which is all that its methods take. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"
#include "backend/cuda/product/rewrite.h"

/* ---- A convolution with one tap, or with one window, is a matmul ---- */

/* Whether one window covers the input exactly, as in a dense layer that is written as a convolution. */
static bool covers_input(const bxi_product *conv) {
    const bx_shape *x = &bxi_conv_x(conv)->shape, *w = &bxi_conv_w(conv)->shape;
    return !memcmp(&x->dims[2], &w->dims[2], (size_t)(x->rank - 2) * sizeof *x->dims);
}

static bool is_matmul(const bxi_gpu *gpu, const bxi_product *conv) {
    (void)gpu;
    if (!bxi_product_is_conv(conv) || conv->conv.groups > 1) return false;
    const bxi_window *window = &conv->conv.window;
    const bxi_array *w = bxi_conv_w(conv);
    bool has_one_tap = true;
    for (int axis = 0; axis < w->shape.rank - 2; axis++) {
        if (window->pad_lo[axis] || window->pad_hi[axis]) return false;
        has_one_tap &= w->shape.dims[axis + 2] == 1 && window->stride[axis] == 1;
    }
    return covers_input(conv) || (has_one_tap && conv->kernel == BXI_KERNEL_CONV &&
                                  bxi_array_has_layout(bxi_conv_y(conv), BX_LAYOUT_CHANNELS_LAST));
}

/* With whole windows the weights are the largest operand, so they keep their layout. */
static bx_layout layout_for(const bxi_product *conv) {
    return covers_input(conv) ? bxi_array_nearest_layout(bxi_conv_w(conv)) : BX_LAYOUT_CHANNELS_LAST;
}

static void flatten(bxi_array *images, int64_t columns) {
    images->shape = (bx_shape){2, {bxi_array_numel(images) / columns, columns}};
    images->strides[0] = columns;
    images->strides[1] = 1;
}

static bx_status make_matmul(bxi_launcher *launcher, bxi_product *product) {
    BXI_TRY(bxi_cuda_stage_all(launcher, product, layout_for(product)));
    bxi_array *arrays = product->arrays;
    int64_t filters = bxi_conv_w(product)->shape.dims[0],
            terms = bxi_array_numel(bxi_conv_w(product)) / filters;
    flatten(&arrays[bxi_role_of_x(product)], terms);
    flatten(&arrays[bxi_role_of_w(product)], terms);
    flatten(&arrays[bxi_role_of_y(product)], filters);

    /* y = x w', dx = dy w, and dw = dy' x. */
    static const int transposed[] = {1, 0};
    if (product->kernel == BXI_KERNEL_CONV) bxi_array_permute(&arrays[BXI_ROLE_RIGHT], transposed);
    if (product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD) {
        bxi_array x = arrays[BXI_ROLE_LEFT];
        arrays[BXI_ROLE_LEFT] = arrays[BXI_ROLE_RIGHT];
        arrays[BXI_ROLE_RIGHT] = x;
        bxi_array_permute(&arrays[BXI_ROLE_LEFT], transposed);
    }
    product->kernel = BXI_KERNEL_MATMUL;
    product->conv = (bxi_conv_attrs){0};
    return BX_OK;
}

static bx_status deliver_images(bxi_launcher *launcher, const bxi_product *conv, const bxi_product *matmul) {
    const bxi_array *target = &conv->arrays[BXI_ROLE_RESULT];
    bxi_array source = bxi_array_dense(target->dtype, target->device, &target->shape, layout_for(conv));
    source.storage = matmul->arrays[BXI_ROLE_RESULT].storage;
    return bxi_cuda_copy(launcher, target, &source);
}

const bxi_cuda_rewrite bxi_cuda_conv_as_matmul = {
    .applies = is_matmul, .apply = make_matmul, .deliver = deliver_images};

/* ---- Any number of batch axes becomes one ---- */

static bool is_any_matmul(const bxi_gpu *gpu, const bxi_product *product) {
    (void)gpu;
    return product->kernel == BXI_KERNEL_MATMUL;
}

static bx_status reshape(bxi_launcher *launcher, bxi_array *array, int64_t batch, int64_t rows,
                         int64_t columns) {
    bx_shape shape = {3, {batch, rows, columns}};
    if (bxi_array_reshape(array, &shape)) return BX_OK;
    BXI_TRY(bxi_cuda_conform(launcher, array, BX_LAYOUT_ROW_MAJOR));
    bxi_array_reshape(array, &shape);
    return BX_OK;
}

/* If the whole batch shares one matrix, makes that all of the array. */
static bool take_shared_matrix(bxi_array *array) {
    int batch_rank = array->shape.rank - 2;
    for (int axis = 0; axis < batch_rank; axis++)
        if (array->shape.dims[axis] > 1 && array->strides[axis]) return false;
    for (int axis = 0; axis < batch_rank; axis++) array->shape.dims[axis] = 1;
    return true;
}

static bx_status merge_batch_axes(bxi_launcher *launcher, bxi_product *matmul) {
    bxi_array *a = &matmul->arrays[BXI_ROLE_LEFT], *b = &matmul->arrays[BXI_ROLE_RIGHT],
              *result = &matmul->arrays[BXI_ROLE_RESULT];
    int rank = result->shape.rank;
    int64_t k = a->shape.dims[rank - 1], n = result->shape.dims[rank - 1], rows = bxi_array_numel(result) / n;
    /* With one b for the whole batch, the batch is just more rows. */
    int64_t m = !matmul->joins && take_shared_matrix(b) ? rows : result->shape.dims[rank - 2],
            batch = rows / m;
    BXI_TRY(reshape(launcher, a, batch, m, k));
    BXI_TRY(reshape(launcher, b, batch, k, n));
    if (matmul->joins) {
        a = &matmul->arrays[BXI_ROLE_ADDED_LEFT];
        k = a->shape.dims[rank - 1];
        BXI_TRY(reshape(launcher, a, batch, m, k));
        BXI_TRY(reshape(launcher, &matmul->arrays[BXI_ROLE_ADDED_RIGHT], batch, k, n));
    }
    return reshape(launcher, result, batch, m, n);
}

/* The result is row-major, so it stays where it is. */
const bxi_cuda_rewrite bxi_cuda_one_batch_axis = {
    .keeps_joins = true, .applies = is_any_matmul, .apply = merge_batch_axes};
