/* Each tiling of the kernel for Hopper's tensor cores, on random products with random fusions. */
#include "cuda/fusions.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/hopper/kernel.h"

#include <stdio.h>

enum {
    HOPPER = 90,
    TRIALS = 4,
    MOST_DRAWS = 40,
};

enum {
    X,
    W,
    Y
};

typedef struct drawn_product {
    bxi_launch launch;
    bxi_conv_attrs attrs;
    bxi_array factors[2], result;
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

static void tiling_trial(void) {
    static const bxi_kernel kinds[TRIALS] = {BXI_KERNEL_CONV, BXI_KERNEL_CONV_DATA_GRAD, BXI_KERNEL_MATMUL,
                                             BXI_KERNEL_CONV};
    static fused_product fused;
    if (compared == TRIALS) return;
    /* So that each tiling meets other products. */
    for (const bxi_tiling *before = bxi_tilings; before < tested; before++) draw(0, 1);
    bool is_sliced = tested->schedule == BXI_SLICES_OF_SUM;
    bxi_kernel kernel = kinds[compared];
    if (kernel == BXI_KERNEL_MATMUL && tested->uses_strips) kernel = BXI_KERNEL_CONV_DATA_GRAD;
    if (kernel != BXI_KERNEL_MATMUL && is_sliced) kernel = BXI_KERNEL_CONV_WEIGHT_GRAD;
    drawn_product product = {.launch = {.in = product.factors, .out = &product.result, .tf32 = true}};
    if (kernel == BXI_KERNEL_MATMUL)
        draw_matmul(&product);
    else
        draw_conv(&product, kernel);
    int64_t fusion = is_sliced ? 0 : draw(0, 3);
    (fusion < 2    ? draw_fusion
     : fusion == 2 ? add_norm_statistics
                   : add_norm_gradient)(&fused, &product.launch);
    int processors = draw(0, 3) ? (int)draw(1, is_sliced ? 40 : 4) : 0;
    compared += mirror_candidates_named(tested->name, processors, fused.launch, fused.rounding);
}

static void tiling_matches_the_cpu(bx_device device, const void *tiling) {
    assert_ok(bx_device_check(device));
    if (bxi_gpu_at(device.index)->architecture != HOPPER) test_skip("the GPU is no Hopper");
    tested = tiling;
    compared = 0;
    bx_set_winograd(false);
    mirror_trials(device, tiling_trial, MOST_DRAWS);
    bx_set_winograd(true);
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
#endif
