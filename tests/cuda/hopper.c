/* Each tiling of the kernel for Hopper's tensor cores, on random products with random fusions. */
#include "cuda/fusions.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/hopper/kernel.h"
#include "backend/cuda/jit/wgmma.h"
#include "backend/cuda/product/product.h"

#include <math.h>
#include <stdio.h>

enum {
    TRIALS = 5,
    BYTE_TRIALS = 9,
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

static int tiling_count(void) {
    int count = 0;
    while (bxi_tilings[count].name) count++;
    return count;
}

static bool is_prepared(void) {
    return tested && tested->schedule == BXI_PREPARED;
}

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
        int64_t taps = shapes[W].dims[axis + 2] = draw(1, is_prepared() ? 1 : rank == 3 ? 5 : 3);
        int64_t stride = window->stride[axis] =
            tested->uses_strips || is_prepared() || draw(0, 1) ? 1 : draw(2, 3);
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
    bool has_joins = product->joins.has_addend || product->joins.has_pooling;
    if ((has_joins || is_prepared()) && fused.fusion.prologues[0].in_count) return 0;
    if (has_joins) add_joins(&fused, &product->joins, product->added);
    if (is_prepared() && !bxi_array_is_dense(fused.in)) return 0;
    if (is_prepared()) add_prologue(&fused);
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
    bool can_join = !is_sliced && !is_prepared(), can_pool = can_join && tested->rows > BXI_TILE_PANEL;
    if (compared == TRIALS - 1 && can_pool)
        add_pooling(&product, 2, 0);
    else if (can_join && !tested->uses_strips && (compared == TRIALS - 2 || !draw(0, 2)))
        draw_addend(&product);
    compared += compare_with_some_fusion(tested->name, &product, !is_sliced);
}

static bxi_array redrawn_as(bx_dtype dtype, const bxi_array *model) {
    return drawn_dense(dtype, &model->shape, bxi_array_nearest_layout(model), dtype == BX_U8 ? 0 : -2, 2);
}

static void byte_trial(void) {
    static const bx_dtype dtypes[] = {BX_U8, BX_I8, BX_E4M3};
    static fused_product fused;
    if (compared == BYTE_TRIALS) return;
    do tested = &bxi_tilings[draw(0, tiling_count() - 1)];
    while (tested->schedule == BXI_SLICES_OF_SUM || is_prepared());
    drawn_product product = {.launch = {.in = product.factors, .out = &product.result}};
    if (tested->uses_strips || draw(0, 2))
        draw_conv(&product, BXI_KERNEL_CONV);
    else
        draw_matmul(&product);
    bx_dtype dtype = dtypes[compared % BXI_COUNT(dtypes)];
    product.factors[0] = redrawn_as(dtype, &product.factors[0]);
    product.factors[1] = redrawn_as(dtype == BX_U8 ? BX_I8 : dtype, &product.factors[1]);
    product.result = redrawn_as(dtype == BX_E4M3 ? BX_F32 : BX_I32, &product.result);
    add_requantisation(&fused, &product.launch);
    compared += mirror_candidates_named(tested->name, (int)draw(0, 3), fused.launch, 0);
}

static void count_remarks(bx_log_level level, const char *message, void *count) {
    (void)level;
    if (!strstr(message, "has serialised")) return;
    (void)fprintf(stderr, "%s\n", message);
    ++*(atomic_int *)count;
}

static void run_on_hopper(bx_device device, void (*trial)(void), int count) {
    assert_ok(bx_device_check(device));
    if (!bxi_gpu_is_hopper(bxi_gpu_at(device.index))) test_skip("the GPU is no Hopper");
    compared = 0;
    bx_set_winograd(false);
    static atomic_int remarks;
    bx_set_log_callback(count_remarks, &remarks);
    mirror_trials(device, trial, count);
    bx_set_log_callback(NULL, NULL);
    assert_int_equal(atomic_exchange(&remarks, 0), 0);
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

GPU_TEST(tiles_of_bytes_match_the_cpu) {
    run_on_hopper(device, byte_trial, MOST_DRAWS);
    assert_int_equal(compared, BYTE_TRIALS);
}

/* ---- First layers ---- */

static void check_first_layer(bool is_gradient) {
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
        shapes[Y].dims[axis + 2] = axis ? (is_gradient ? 16 * draw(4, 14) : draw(50, 230)) : draw(21, 26);
        shapes[X].dims[axis + 2] = (shapes[Y].dims[axis + 2] - 1) * 2 + taps - padding + draw(0, 1);
    }
    bx_dtype dtype = draw(0, 1) ? BX_BF16 : BX_F16;
    product.factors[0] = drawn_array(dtype, &shapes[X], -1, 1);
    product.factors[1] = drawn_array(dtype, &shapes[W], -1, 1);
    product.result = drawn_dense(dtype, &shapes[Y], BX_LAYOUT_CHANNELS_LAST, 0, 0);
    if (is_gradient) {
        product.launch.kernel = BXI_KERNEL_CONV_WEIGHT_GRAD;
        product.factors[1] = drawn_dense(dtype, &shapes[Y], BX_LAYOUT_CHANNELS_LAST, -1, 1);
        product.result =
            drawn_dense(dtype, &shapes[W], draw(0, 1) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR, 0, 0);
    } else if (draw(0, 2)) {
        add_pooling(&product, draw(2, 3), 1);
    }
    bool has_infinity = draw(0, 1);
    if (has_infinity)
        set_element(&product.factors[0], draw(0, bxi_array_numel(&product.factors[0]) - 1), INFINITY);
    compared += compare_with_some_fusion(NULL, &product, !has_infinity && !is_gradient) > 0;
}

static void first_layer_trial(void) {
    check_first_layer(false);
}

static void first_layer_gradient_trial(void) {
    check_first_layer(true);
}

GPU_TEST(first_layers_gradients_match_the_cpu) {
    tested = NULL;
    run_on_hopper(device, first_layer_gradient_trial, 3);
    require(compared >= 3);
}

GPU_TEST(first_layers_with_pooling_match_the_cpu) {
    tested = NULL;
    run_on_hopper(device, first_layer_trial, 4);
    require(compared >= 3);
}

/* ---- Without a GPU ---- */

static const bxi_gpu pretend_hopper = {.architecture = 90, .processors = 132};

typedef struct first_offer {
    bxi_cuda_offers offers;
    bxi_cuda_candidate candidate;
} first_offer;

static bx_status note_offer(bxi_cuda_offers *offers, const bxi_cuda_candidate *candidate) {
    ((first_offer *)offers)->candidate = *candidate;
    offers->is_done = true;
    return BX_OK;
}

static bx_status run_named(bxi_launcher *launcher, const bxi_product *product, void *name) {
    first_offer found = {.offers = {.take = note_offer, .only = name}};
    BXI_TRY(bxi_cuda_ask_methods(launcher, bxi_cuda_methods, product, name ? BXI_FIT_GOOD : BXI_FIT_BEST,
                                 &found.offers));
    require(found.candidate.method);
    return bxi_cuda_run_candidate(launcher, product, &found.candidate);
}

/* Builds only the kernel that multiplies. `tiling` is NULL for a first layer's. */
static void compile_convolution(const char *tiling, bxi_kernel kernel, int64_t channels, int64_t taps,
                                int64_t stride) {
    static fused_product fused;
    bxi_conv_attrs attrs = {.window = {{stride, stride}, {1, 1}, {taps / 2, taps / 2}, {taps / 2, taps / 2}},
                            .groups = 1};
    const bx_shape shapes[] = {BX_SHAPE(1, channels, 20 * stride, 112 * stride),
                               BX_SHAPE(64, channels, taps, taps), BX_SHAPE(1, 64, 20, 112)};
    bxi_array arrays[3];
    for (int i = X; i <= Y; i++) arrays[i] = drawn_dense(BX_BF16, &shapes[i], BX_LAYOUT_CHANNELS_LAST, 0, 0);
    bool is_forward = kernel == BXI_KERNEL_CONV;
    bxi_launch launch = {kernel,
                         .attrs = &attrs,
                         .in = (bxi_array[]){arrays[X], arrays[is_forward ? W : Y]},
                         .in_count = 2,
                         .out = &arrays[is_forward ? Y : W],
                         .out_count = 1};
    if (is_forward) add_norm_statistics(&fused, &launch);
    if (taps == 1) add_prologue(&fused);
    bxi_kernel_specs noted = {0};
    bxi_launcher launcher = {.gpu = &pretend_hopper, .dry_run = &noted};
    assert_ok(bxi_launcher_finish(&launcher,
                                  bxi_cuda_rewrite_and_solve(&launcher, is_forward ? &fused.launch : &launch,
                                                             run_named, (void *)tiling)));
    require(noted.items[0]->needs_exact_architecture);
    assert_ok(bxi_cuda_build(&pretend_hopper, noted.items[0], NULL));
    bxi_kernel_specs_clear(&noted);
}

static void compile_each_schedule(void) {
    static const char *const tilings[] = {"128x256", "256x64 strips in turn", "128x128 for two",
                                          "64x64 split in 4"};
    if (compared++) return;
    for (size_t i = 0; i < BXI_COUNT(tilings); i++)
        compile_convolution(tilings[i], BXI_KERNEL_CONV, 64, 3, 1);
    compile_convolution("128x128 prepared", BXI_KERNEL_CONV, 64, 1, 1);
    compile_convolution("128x256 sliced", BXI_KERNEL_CONV_WEIGHT_GRAD, 64, 3, 1);
    compile_convolution(NULL, BXI_KERNEL_CONV, 3, 7, 2);
    compile_convolution(NULL, BXI_KERNEL_CONV_WEIGHT_GRAD, 3, 7, 2);
}

/* It reads a sum while the tensor cores may still be writing it. */
static void write_hasty_kernel(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    (void)spec;
    bxi_text_printf(entry, "hasty");
    bxi_cuda_write_prelude(source);
    bxi_cuda_write_wgmma(source, BX_BF16, 8);
    bxi_text_printf(source,
                    "%s extern \"C\" __global__ void hasty(f32 *y, u64 a, int steps) { f32 sums[4] = {}; "
                    "begin_products();"
                    "for (int i = 0; i < steps; i++) { wgmma<0>(sums, a, a, true); y[i] = sums[0]; }"
                    "end_products(); await_products<0>(); y[-1] = sums[1]; }",
                    bxi_cuda_hopper_text);
}

COMPILE_TEST(the_assembler_serialises_no_products) {
    static atomic_int remarks;
    require_nvrtc();
    if (!bxi_gpu_is_hopper(&pretend_hopper)) test_skip("NVRTC does not know Hopper");
    test_set_environment("BORAX_KERNEL_CACHE", test_temporary_path("cache"));
    bx_set_log_callback(count_remarks, &remarks);
    compared = 0;
    run_trials(compile_each_schedule, 1);
    int of_real_kernels = atomic_exchange(&remarks, 0);
    assert_ok(bxi_cuda_build(
        &pretend_hopper, &(bxi_kernel_spec){.write = write_hasty_kernel, .needs_exact_architecture = true},
        NULL));
    bx_set_log_callback(NULL, NULL);
    assert_int_equal(of_real_kernels, 0);
    assert_int_equal(atomic_exchange(&remarks, 0), 1);
}
#endif
