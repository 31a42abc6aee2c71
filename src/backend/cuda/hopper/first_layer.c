/* Launches first_layer.cu and first_layer_gradient.cu. */
#include "backend/cuda/hopper/loops.h"
#include "backend/cuda/jit/tensor_map.h"
#include "backend/cuda/jit/wgmma.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"

#include "backend/cuda/hopper/first_layer_shared.h"

enum {
    STRIDE = 2,
    WARPGROUP = 128,
    FILTERS = BXI_TILE_PANEL,
    FEWEST_FILTERS = 24, /* with fewer, most of the tensor cores' work is wasted */
    SHORT_SPAN = 64,
    LONG_SPAN = 112, /* each thread loads one pair of a row, which is a little longer than its span */
    FEW_TAPS = 4,    /* down, whose weights leave registers for a third block */
    MOST_TAPS_ACROSS = 8,
    MOST_POOL = 3,
    PAIR_BYTES = 16,
    PAIR_ELEMENTS = 8,
    CELL_CHANNELS = 4,
    FEWEST_GRADIENT_LINES = 8,  /* for each block, to repay storing its sums */
    ALIGNING_BYTES = 1024 + 16, /* for the gradient's panels, and its barriers */
};

typedef struct layer_kernel {
    bxi_kernel_spec spec;
    bx_dtype dtype;
    int32_t channels, taps_down, taps_across, span, pool, resident_blocks, forwards;
    bxi_tile_program epilogue;
} layer_kernel;

static void write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const layer_kernel *kernel = (const layer_kernel *)spec;
    bxi_text_printf(entry, kernel->forwards ? "first_layer" : "first_layer_gradient");
    bxi_cuda_write_prelude(source);
    bxi_text_printf(source,
                    "constexpr int CHANNELS = %d, TAPS_DOWN = %d, TAPS_ACROSS = %d, SPAN = %d, POOL = %d;\n",
                    kernel->channels, kernel->taps_down, kernel->taps_across, kernel->span, kernel->pool);
    bxi_text_printf(source,
                    "constexpr int WIDTH = %d, FINISHING_GROUPS = 1, RESIDENT_BLOCKS = %d, FORWARDS = %d;\n",
                    FILTERS, kernel->resident_blocks, kernel->forwards);
    bxi_cuda_write_wgmma(source, kernel->dtype,
                         kernel->forwards ? kernel->span : kernel->taps_down * PAIR_ELEMENTS);
    bxi_tile_write_epilogue(source, &kernel->epilogue, kernel->dtype);
    if (!kernel->forwards)
        bxi_text_printf(source, "using Offset = %s;\n", kernel->epilogue.is_wide ? "i64" : "i32");
    bxi_text_printf(source, "%s%s%s", bxi_cuda_first_layer_shared_text, bxi_cuda_first_layer_rows_text,
                    kernel->forwards ? bxi_cuda_first_layer_text : bxi_cuda_first_layer_gradient_text);
}

static const bxi_pool_attrs *pooling_of(const bxi_product *conv) {
    return conv->joins && conv->joins->has_pooling ? &conv->joins->pooling : NULL;
}

static bool can_pool(const bxi_pool_attrs *pooling) {
    bool can = !pooling->adaptive && pooling->size[0] == pooling->size[1] && pooling->size[0] >= STRIDE &&
               pooling->size[0] <= MOST_POOL;
    for (int axis = 0; axis < 2; axis++)
        can &= pooling->window.stride[axis] == STRIDE && pooling->window.dilation[axis] == 1 &&
               pooling->window.pad_lo[axis] < pooling->size[axis];
    return can;
}

static bool has_shape_of_first_layer(const bxi_gpu *gpu, const bxi_product *conv) {
    if (conv->kernel != BXI_KERNEL_CONV || bxi_conv_x(conv)->shape.rank != 4 ||
        (conv->joins && conv->joins->has_addend))
        return false;
    const bxi_pool_attrs *pooling = pooling_of(conv);
    bxi_product unpooled = *conv;
    bxi_array *y = &unpooled.arrays[BXI_ROLE_RESULT];
    if (pooling) {
        if (!can_pool(pooling) || !bxi_array_has_layout(y, BX_LAYOUT_CHANNELS_LAST)) return false;
        bx_shape shape = y->shape;
        for (int axis = 0; axis < 2; axis++) {
            /* A window that is all padding has no edge to repeat. */
            if ((shape.dims[2 + axis] - 1) * STRIDE - pooling->window.pad_lo[axis] >=
                conv->joins->unpooled[axis])
                return false;
            shape.dims[2 + axis] = conv->joins->unpooled[axis];
        }
        *y = bxi_array_dense(y->dtype, y->device, &shape, BX_LAYOUT_CHANNELS_LAST);
    }
    const bxi_array *w = bxi_conv_w(conv);
    return bxi_cuda_conv_is_stem(gpu, &unpooled) && conv->conv.window.stride[0] == STRIDE &&
           w->shape.dims[0] >= FEWEST_FILTERS && w->shape.dims[2] >= STRIDE &&
           w->shape.dims[3] <= MOST_TAPS_ACROSS && !bxi_cuda_is_wide(w) &&
           bxi_array_numel(y) / y->shape.dims[1] <= INT32_MAX;
}

static bool study_epilogue(bxi_tile_loop *epilogue, const bxi_product *conv, bool is_fused) {
    const bxi_tile_problem problem = {
        .product = conv, .columns = bxi_conv_y(conv)->shape.dims[1], .phases = 1};
    return bxi_tile_epilogue_init(epilogue, &problem,
                                  (bxi_tile_finishing){.is_fused = is_fused, .reads_directly = true}) &&
           epilogue->program.is_packed;
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *conv, int *cut) {
    bxi_tile_loop epilogue;
    if (bxi_cuda_conv_is_stem_gradient(gpu, conv)) return BXI_FIT_BEST;
    if (!bxi_gpu_is_hopper(gpu) || !has_shape_of_first_layer(gpu, conv) ||
        !study_epilogue(&epilogue, conv, false))
        return BXI_FIT_NONE;
    if (conv->epilogue.loop && study_epilogue(&epilogue, conv, true)) *cut = BXI_CUT_EVERYTHING;
    return BXI_FIT_BEST;
}

static void describe_lines(bxi_first_layer_arguments *arguments, const bxi_product *conv, int span) {
    const bxi_pool_attrs *pooling = pooling_of(conv);
    const int64_t *y = bxi_conv_y(conv)->shape.dims;
    int64_t segment = span;
    if (pooling) {
        segment = arguments->sums_across <= span ? y[3] : (span - pooling->size[1]) / STRIDE + 1;
        arguments->pool_pad_top = (int)pooling->window.pad_lo[0];
        arguments->pool_pad_left = (int)pooling->window.pad_lo[1];
    }
    arguments->filter_groups = bxi_cuda_axis_of(bxi_cuda_divide_up(y[1], FILTERS));
    arguments->rows = bxi_cuda_axis_of(y[2]);
    arguments->segments = bxi_cuda_axis_of(bxi_cuda_divide_up(y[3], segment));
    arguments->columns = (int)y[3];
    arguments->segment_columns = (int)segment;
    arguments->lines = (int)(y[0] * y[2] * arguments->segments.size);
}

static uint32_t shared_bytes_of(const layer_kernel *kernel) {
    int pairs = (kernel->taps_across + 1) / 2,
        parts = kernel->forwards ? 1 + kernel->taps_across % 2 + pairs % 2 : 2;
    int ring = (kernel->taps_down + STRIDE) * parts * (kernel->span + pairs - 1) * PAIR_BYTES;
    int lines = 2 * kernel->span * (FILTERS + (kernel->forwards ? BXI_TILE_PACK : 0)) *
                (int)bx_dtype_size(kernel->dtype);
    return (uint32_t)bxi_cuda_max(lines + ring + ALIGNING_BYTES,
                                  bxi_tile_bytes_for_sums(&kernel->epilogue, WARPGROUP));
}

/* `epilogue` is NULL for the gradient. */
static void describe(layer_kernel *kernel, bxi_first_layer_arguments *arguments, const bxi_launcher *launcher,
                     const bxi_product *conv, const bxi_tile_program *epilogue) {
    const bxi_array *x = bxi_conv_x(conv), *w = bxi_conv_w(conv);
    const bxi_pool_attrs *pooling = pooling_of(conv);
    const int64_t *sums = pooling ? conv->joins->unpooled : bxi_conv_y(conv)->shape.dims + 2;
    memset(kernel, 0, sizeof *kernel);
    if (epilogue) memcpy(&kernel->epilogue, epilogue, sizeof *epilogue);
    kernel->epilogue.is_wide |= bxi_cuda_is_wide(x);
    kernel->forwards = epilogue != NULL;
    kernel->dtype = x->dtype;
    kernel->channels = (int32_t)w->shape.dims[1];
    kernel->taps_down = (int32_t)w->shape.dims[2];
    kernel->taps_across = (int32_t)w->shape.dims[3];
    bool is_long = bxi_cuda_divide_up(sums[1], LONG_SPAN) * LONG_SPAN <=
                   bxi_cuda_divide_up(sums[1], SHORT_SPAN) * SHORT_SPAN;
    kernel->span = is_long ? LONG_SPAN : SHORT_SPAN;
    kernel->pool = pooling ? (int32_t)pooling->size[0] : 0;
    kernel->resident_blocks = !epilogue || (kernel->taps_down <= FEW_TAPS && !pooling) ? 3 : 2;
    kernel->spec.write = write_source;
    kernel->spec.size =
        (uint32_t)(offsetof(layer_kernel, epilogue.program) + bxi_program_size(&kernel->epilogue.program));
    kernel->spec.shared_bytes = shared_bytes_of(kernel);
    kernel->spec.rounds_products = kernel->spec.starts_early = kernel->spec.needs_exact_architecture = true;

    *arguments = (bxi_first_layer_arguments){.x = bxi_array_data(x),
                                             .w = bxi_array_data(w),
                                             .height = (int)x->shape.dims[2],
                                             .width = (int)x->shape.dims[3],
                                             .pad_top = (int)conv->conv.window.pad_lo[0],
                                             .pad_left = (int)conv->conv.window.pad_lo[1],
                                             .sums_down = (int)sums[0],
                                             .sums_across = (int)sums[1],
                                             .common.columns = (int)w->shape.dims[0]};
    for (int axis = 0; axis < 4; axis++) {
        arguments->x_strides[axis] = x->strides[axis];
        arguments->w_strides[axis] = w->strides[axis];
    }
    describe_lines(arguments, conv, kernel->span);
    int64_t resident =
        (int64_t)launcher->gpu->processors * kernel->resident_blocks / arguments->filter_groups.size;
    arguments->workers = (int)bxi_cuda_max(
        bxi_cuda_min(resident, arguments->lines / (epilogue ? 1 : FEWEST_GRADIENT_LINES)), 1);
}

static bx_status launch(bxi_launcher *launcher, const layer_kernel *kernel,
                        bxi_first_layer_arguments *arguments) {
    bxi_cuda_grid grid = {
        .blocks = arguments->workers * arguments->filter_groups.size, .x = WARPGROUP, .y = 1};
    return bxi_cuda_run(launcher, &kernel->spec, grid, arguments);
}

static bx_status run_gradient(bxi_launcher *launcher, const bxi_product *conv) {
    layer_kernel kernel;
    bxi_first_layer_arguments arguments;
    describe(&kernel, &arguments, launcher, conv, NULL);
    bxi_array dy = *bxi_conv_y(conv);
    const bxi_array *dw = bxi_conv_w(conv);
    const int64_t *dims = dw->shape.dims;
    bxi_array_permute(&dy, (const int[]){0, 2, 3, 1});
    bxi_array_reshape(&dy, &BX_SHAPE(1, dy.shape.dims[0], dy.shape.dims[1], dy.shape.dims[2], dims[0]));
    bxi_cuda_tiles tiles = {.sizes = {1, 1, 1, kernel.span, FILTERS}, .swizzle_bytes = BXI_TILE_STEP_BYTES};
    BXI_TRY(bxi_cuda_map_tiles(launcher, &arguments.common.pairs->left, &dy, &tiles));

    bx_shape shape = BX_SHAPE(arguments.workers, dims[0], dims[2], dims[3] + dims[3] % 2, CELL_CHANNELS);
    bxi_array slices = bxi_array_dense(BX_F32, conv->device, &shape, BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(bxi_cuda_scratch_array(launcher, &slices));
    arguments.common.partials = bxi_array_data(&slices);
    BXI_TRY(launch(launcher, &kernel, &arguments));
    bxi_array_permute(&slices, (const int[]){0, 1, 4, 2, 3});
    return bxi_tile_add_slices(launcher, slices, *dw);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    if (conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD) return run_gradient(launcher, conv);
    const bxi_array *bias = bxi_product_array(conv, BXI_ROLE_BIAS);
    bxi_tile_loop epilogue;
    layer_kernel kernel;
    bxi_first_layer_arguments arguments;
    bxi_tile_arguments *common = &arguments.common;
    bxi_array partials;
    study_epilogue(&epilogue, conv, candidate->cut == BXI_CUT_EVERYTHING);
    describe(&kernel, &arguments, launcher, conv, &epilogue.program);
    BXI_TRY(bxi_tile_allocate_partials(launcher, &partials, &epilogue, arguments.workers));
    common->has_settled_right =
        bxi_cuda_is_settled(launcher, bxi_conv_w(conv)) && (!bias || bxi_cuda_is_settled(launcher, bias));
    common->bias = bias ? bxi_array_data(bias) : NULL;
    common->bias_stride = bias ? bias->strides[0] : 0;
    common->partials = bxi_array_data(&partials);
    common->parts = arguments.workers;
    bxi_tile_describe_loop(&common->epilogue, &epilogue, 0);
    BXI_TRY(launch(launcher, &kernel, &arguments));
    return bxi_tile_add_partials(launcher, &epilogue, &partials, bxi_conv_y(conv));
}

const bxi_cuda_method bxi_cuda_hopper_first_layer = {
    .name = "Hopper first layer", .takes_joins = true, .fit = fit, .run = run};
