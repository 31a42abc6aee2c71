/* Each tiling of the kernel for Hopper's tensor cores, on random products with random fusions. */
#include "cuda/fusions.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/hopper/kernel.h"

#include <math.h>
#include <stdio.h>

enum {
    TRIALS = 5,
    MOST_DRAWS = 60,
};

enum {
    X,
    W,
    Y
};

typedef struct drawn_product {
    bxi_launch launch;
    bxi_conv_attrs attrs;
    bxi_joins joins;
    bxi_array factors[2], added[2], result;
} drawn_product;

static const bxi_tiling *tested;
static int compared;

static bx_dtype draw_factor_dtype(void) {
    static const bx_dtype dtypes[] = {BX_BF16, BX_BF16, BX_F16, BX_F32};
    return DRAW_FROM(dtypes);
}

/* Mostly whole packs, around the tile's width. */
static int64_t draw_channels(int64_t most) {
    return draw(0, 4) ? 8 * draw(1, most / 8) : draw(9, most);
}

static bxi_array draw_matrices(bx_dtype dtype, int64_t layers, int64_t rows, int64_t columns) {
    bool is_transposed = draw(0, 1);
    bx_shape shape =
        BX_SHAPE(draw(0, 3) ? layers : 1, is_transposed ? columns : rows, is_transposed ? rows : columns);
    bxi_array array = drawn_dense(dtype, &shape, BX_LAYOUT_ROW_MAJOR, -1, 1);
    if (is_transposed) bxi_array_permute(&array, (const int[]){0, 2, 1});
    bxi_array_broadcast(&array, &BX_SHAPE(layers, rows, columns));
    return array;
}

static void draw_matmul(drawn_product *product) {
    bx_dtype dtype = draw_factor_dtype();
    int64_t layers = draw(0, 2) ? 1 : 3, rows = draw(2, 5 * tested->rows),
            columns = draw_channels(2 * tested->width + 40);
    int64_t terms = draw_channels(draw(0, 1) ? 136 : 700);
    product->launch.kernel = BXI_KERNEL_MATMUL;
    product->factors[0] = draw_matrices(dtype, layers, rows, terms);
    product->factors[1] = draw_matrices(dtype, layers, terms, columns);
    product->result = drawn_dense(dtype, &BX_SHAPE(layers, rows, columns), BX_LAYOUT_ROW_MAJOR, 0, 0);
}

static void draw_conv(drawn_product *product, bxi_kernel kernel) {
    int rank = draw(0, 2) ? 4 : (int)draw(3, 5);
    int64_t batch = draw(1, 7), wide = draw_channels(tested->width + 40),
            narrow = draw_channels(draw(0, 2) ? 136 : 40);
    int64_t channels = kernel == BXI_KERNEL_CONV_DATA_GRAD ? wide : narrow,
            filters = wide + narrow - channels;
    bx_shape shapes[] = {{rank, {batch, channels}}, {rank, {filters, channels}}, {rank, {batch, filters}}};
    bxi_window *window = &product->attrs.window;
    for (int axis = 0; axis < rank - 2; axis++) {
        int64_t taps = shapes[W].dims[axis + 2] = draw(1, rank == 3 ? 5 : 3);
        int64_t stride = window->stride[axis] = tested->uses_strips || draw(0, 1) ? 1 : draw(2, 3);
        int64_t reach = (taps - 1) * (window->dilation[axis] = draw(0, 3) ? 1 : 2) + 1;
        int64_t padding =
            (window->pad_lo[axis] = draw(0, reach - 1)) + (window->pad_hi[axis] = draw(0, reach - 1));
        int64_t size = shapes[X].dims[axis + 2] = reach + stride +
                                                  draw(0, rank == 3   ? 150
                                                          : rank == 4 ? 12
                                                                      : 3);
        shapes[Y].dims[axis + 2] = (size + padding - reach) / stride + 1;
    }
    bx_dtype dtype = draw_factor_dtype();
    bxi_array arrays[3];
    for (int i = X; i <= Y; i++)
        arrays[i] = drawn_dense(dtype, &shapes[i],
                                i == W && !draw(0, 3) ? BX_LAYOUT_ROW_MAJOR : BX_LAYOUT_CHANNELS_LAST, -1, 1);
    product->attrs.groups = 1;
    product->launch.kernel = kernel;
    product->launch.attrs = &product->attrs;
    product->factors[0] = arrays[kernel == BXI_KERNEL_CONV_DATA_GRAD ? Y : X];
    product->factors[1] = arrays[kernel == BXI_KERNEL_CONV_WEIGHT_GRAD ? Y : W];
    product->result = arrays[kernel == BXI_KERNEL_CONV ? Y : kernel == BXI_KERNEL_CONV_DATA_GRAD ? X : W];
}

/* Another product of that kind and size. A convolution's has one tap, as a shortcut does. */
static void draw_addend(drawn_product *product) {
    const bx_shape *result = &product->result.shape;
    bx_dtype dtype = product->result.dtype;
    int64_t terms = 8 * draw(2, 12);
    product->joins.has_addend = true;
    if (product->launch.kernel == BXI_KERNEL_MATMUL) {
        product->added[0] = draw_matrices(dtype, result->dims[0], result->dims[1], terms);
        product->added[1] = draw_matrices(dtype, result->dims[0], terms, result->dims[2]);
        return;
    }
    bool is_forward = product->launch.kernel == BXI_KERNEL_CONV;
    bx_shape images = {result->rank, {result->dims[0], terms}};
    bx_shape weights = {
        result->rank, {is_forward ? result->dims[1] : terms, is_forward ? terms : result->dims[1], 1, 1, 1}};
    product->joins.addend.groups = 1;
    for (int axis = 2; axis < result->rank; axis++) {
        int64_t stride = product->joins.addend.window.stride[axis - 2] = draw(1, 2);
        product->joins.addend.window.dilation[axis - 2] = 1;
        images.dims[axis] = is_forward ? result->dims[axis] * stride : (result->dims[axis] - 1) / stride + 1;
    }
    product->added[0] = drawn_dense(dtype, &images, BX_LAYOUT_CHANNELS_LAST, -1, 1);
    product->added[1] = drawn_dense(dtype, &weights, BX_LAYOUT_CHANNELS_LAST, -1, 1);
}

static void add_pooling(drawn_product *product, int64_t size, int64_t most_padding) {
    bx_shape shape = product->result.shape;
    bxi_pool_attrs *pooling = &product->joins.pooling;
    product->joins.has_pooling = true;
    for (int axis = 0; axis < shape.rank - 2; axis++) {
        int64_t padding = (pooling->window.pad_lo[axis] = draw(0, most_padding)) +
                          (pooling->window.pad_hi[axis] = draw(0, most_padding));
        pooling->size[axis] = size;
        pooling->window.stride[axis] = 2;
        pooling->window.dilation[axis] = 1;
        product->joins.unpooled[axis] = shape.dims[2 + axis];
        shape.dims[2 + axis] = (shape.dims[2 + axis] + padding - size) / 2 + 1;
    }
    product->result = drawn_dense(product->result.dtype, &shape, BX_LAYOUT_CHANNELS_LAST, 0, 0);
}

static int compare_with_some_fusion(const char *name, const drawn_product *product, bool may_sum) {
    static fused_product fused;
    int64_t fusion = may_sum ? draw(0, 3) : 0;
    (fusion < 2    ? draw_fusion
     : fusion == 2 ? add_norm_statistics
                   : add_norm_gradient)(&fused, &product->launch);
    if (product->joins.has_addend || product->joins.has_pooling) {
        if (fused.fusion.prologues[0].in_count) return 0;
        add_joins(&fused, &product->joins, product->added);
    }
    int processors = draw(0, 3) ? (int)draw(1, may_sum ? 4 : 40) : 0;
    return mirror_candidates_named(name, processors, fused.launch, fused.rounding);
}

static void tiling_trial(void) {
    static const bxi_kernel kinds[TRIALS] = {BXI_KERNEL_CONV, BXI_KERNEL_CONV_DATA_GRAD, BXI_KERNEL_MATMUL,
                                             BXI_KERNEL_CONV_DATA_GRAD, BXI_KERNEL_CONV};
    if (compared == TRIALS) return;
    /* So that each tiling meets other products. */
    for (const bxi_tiling *before = bxi_tilings; before < tested; before++) draw(0, 1);
    bool is_sliced = tested->schedule == BXI_SLICES_OF_SUM;
    bxi_kernel kernel = kinds[compared];
    if (kernel == BXI_KERNEL_MATMUL && tested->uses_strips) kernel = BXI_KERNEL_CONV;
    if (kernel != BXI_KERNEL_MATMUL && is_sliced) kernel = BXI_KERNEL_CONV_WEIGHT_GRAD;
    drawn_product product = {.launch = {.in = product.factors, .out = &product.result, .tf32 = true}};
    if (kernel == BXI_KERNEL_MATMUL)
        draw_matmul(&product);
    else
        draw_conv(&product, kernel);
    bool can_pool = !is_sliced && !tested->split && tested->rows > BXI_TILE_PANEL;
    if (compared == TRIALS - 1 && can_pool)
        add_pooling(&product, 2, 0);
    else if (!is_sliced && !tested->uses_strips && (compared == TRIALS - 2 || !draw(0, 2)))
        draw_addend(&product);
    compared += compare_with_some_fusion(tested->name, &product, !is_sliced);
}

static void run_on_hopper(bx_device device, void (*trial)(void), int count) {
    assert_ok(bx_device_check(device));
    if (!bxi_gpu_is_hopper(bxi_gpu_at(device.index))) test_skip("the GPU is no Hopper");
    compared = 0;
    bx_set_winograd(false);
    mirror_trials(device, trial, count);
    bx_set_winograd(true);
}

static void tiling_matches_the_cpu(bx_device device, const void *tiling) {
    tested = tiling;
    run_on_hopper(device, tiling_trial, MOST_DRAWS);
    assert_int_equal(compared, TRIALS);
}

__attribute__((constructor)) static void register_tilings(void) {
    static char names[BXI_MOST_TILINGS][64];
    for (int i = 0; bxi_tilings[i].name; i++) {
        (void)snprintf(names[i], sizeof names[i], "tiles_%s_match_the_cpu", bxi_tilings[i].name);
        for (char *space = names[i]; (space = strchr(space, ' '));) *space = '_';
        test_register(__FILE__, names[i], TEST_GPU_ONLY, tiling_matches_the_cpu, &bxi_tilings[i]);
    }
}

/* ---- First layers ---- */

static void first_layer_trial(void) {
    int64_t filters = 8 * draw(3, 10), channels = draw(1, 4);
    bx_shape shapes[] = {{4, {2, channels}}, {4, {filters, channels}}, {4, {2, filters}}};
    drawn_product product = {
        .launch = {BXI_KERNEL_CONV, .attrs = &product.attrs, .in = product.factors, .out = &product.result},
        .attrs = {.window = {.stride = {2, 2}, .dilation = {1, 1}}, .groups = 1}};
    bxi_window *window = &product.attrs.window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t taps = shapes[W].dims[axis + 2] = draw(0, 1) ? 7 : draw(2, 6);
        int64_t padding =
            (window->pad_lo[axis] = draw(0, taps / 2)) + (window->pad_hi[axis] = draw(0, taps / 2));
        shapes[Y].dims[axis + 2] = axis ? draw(50, 230) : draw(21, 26);
        shapes[X].dims[axis + 2] = (shapes[Y].dims[axis + 2] - 1) * 2 + taps - padding + draw(0, 1);
    }
    bx_dtype dtype = draw(0, 1) ? BX_BF16 : BX_F16;
    product.factors[0] = drawn_array(dtype, &shapes[X], -1, 1);
    product.factors[1] = drawn_array(dtype, &shapes[W], -1, 1);
    product.result = drawn_dense(dtype, &shapes[Y], BX_LAYOUT_CHANNELS_LAST, 0, 0);
    if (draw(0, 2)) add_pooling(&product, draw(2, 3), 1);
    bool has_infinity = draw(0, 1);
    if (has_infinity)
        set_element(&product.factors[0], draw(0, bxi_array_numel(&product.factors[0]) - 1), INFINITY);
    compared += compare_with_some_fusion(NULL, &product, !has_infinity) > 0;
}

GPU_TEST(first_layers_with_pooling_match_the_cpu) {
    run_on_hopper(device, first_layer_trial, 5);
    require(compared >= 3);
}
#endif
