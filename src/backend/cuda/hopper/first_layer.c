/* Launches first_layer.cu. */
#include "backend/cuda/hopper/loops.h"
#include "backend/cuda/jit/wgmma.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"

#include "backend/cuda/hopper/first_layer_shared.h"
#include <stdlib.h>

enum {
    STRIDE = 2,
    WARPGROUP = 128,
    FILTERS = BXI_TILE_PANEL,
    FEWEST_FILTERS = 24, /* with fewer, most of the tensor cores' work is wasted */
    SHORT_SPAN = 64,
    LONG_SPAN = 112, /* each thread loads one pair of a row, which is a little longer than its span */
    RESIDENT_BLOCKS = 3,
    MOST_POOL = 3,
    PAIR_BYTES = 16,
};

typedef struct layer_kernel {
    bxi_kernel_spec spec;
    bx_dtype dtype;
    int32_t channels, taps_down, taps_across, span, pool, resident_blocks;
    bxi_tile_program epilogue;
} layer_kernel;

static void write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const layer_kernel *kernel = (const layer_kernel *)spec;
    bxi_text_printf(entry, "first_layer");
    bxi_cuda_write_prelude(source);
    bxi_text_printf(source,
                    "constexpr int CHANNELS = %d, TAPS_DOWN = %d, TAPS_ACROSS = %d, SPAN = %d, POOL = %d;\n",
                    kernel->channels, kernel->taps_down, kernel->taps_across, kernel->span, kernel->pool);
    bxi_text_printf(source, "constexpr int WIDTH = %d, FINISHING_GROUPS = 1, RESIDENT_BLOCKS = %d;\n",
                    FILTERS, kernel->resident_blocks);
    bxi_cuda_write_wgmma(source, kernel->dtype, kernel->span);
    bxi_tile_write_epilogue(source, &kernel->epilogue, kernel->dtype);
    bxi_text_printf(source, "%s%s", bxi_cuda_first_layer_shared_text, bxi_cuda_first_layer_text);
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
           w->shape.dims[0] >= FEWEST_FILTERS && w->shape.dims[2] >= STRIDE && !bxi_cuda_is_wide(w) &&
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
    int pairs = (kernel->taps_across + 1) / 2, parts = 1 + kernel->taps_across % 2 + pairs % 2;
    int ring = (kernel->taps_down + STRIDE) * parts * (kernel->span + pairs - 1) * PAIR_BYTES;
    int staging = kernel->span * (FILTERS + BXI_TILE_PACK) * (int)bx_dtype_size(kernel->dtype);
    return (uint32_t)bxi_cuda_max(staging + ring, bxi_tile_bytes_for_sums(&kernel->epilogue, WARPGROUP));
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    const bxi_array *x = bxi_conv_x(conv), *w = bxi_conv_w(conv),
                    *bias = bxi_product_array(conv, BXI_ROLE_BIAS);
    const bxi_pool_attrs *pooling = pooling_of(conv);
    const int64_t *sums = pooling ? conv->joins->unpooled : bxi_conv_y(conv)->shape.dims + 2;
    bxi_tile_loop epilogue;
    study_epilogue(&epilogue, conv, candidate->cut == BXI_CUT_EVERYTHING);

    layer_kernel kernel;
    memset(&kernel, 0, sizeof kernel);
    memcpy(&kernel.epilogue, &epilogue.program, sizeof kernel.epilogue);
    kernel.epilogue.is_wide |= bxi_cuda_is_wide(x);
    kernel.dtype = x->dtype;
    kernel.channels = (int32_t)w->shape.dims[1];
    kernel.taps_down = (int32_t)w->shape.dims[2];
    kernel.taps_across = (int32_t)w->shape.dims[3];
    bool is_long = bxi_cuda_divide_up(sums[1], LONG_SPAN) * LONG_SPAN <=
                   bxi_cuda_divide_up(sums[1], SHORT_SPAN) * SHORT_SPAN;
    kernel.span = is_long ? LONG_SPAN : SHORT_SPAN;
    kernel.pool = pooling ? (int32_t)pooling->size[0] : 0;
    kernel.resident_blocks =
        getenv("BORAX_STEM_BLOCKS") ? atoi(getenv("BORAX_STEM_BLOCKS")) : RESIDENT_BLOCKS;
    kernel.spec.write = write_source;
    kernel.spec.size =
        (uint32_t)(offsetof(layer_kernel, epilogue.program) + bxi_program_size(&kernel.epilogue.program));
    kernel.spec.shared_bytes = shared_bytes_of(&kernel);
    kernel.spec.rounds_products = kernel.spec.starts_early = kernel.spec.needs_exact_architecture = true;

    bxi_first_layer_arguments arguments = {
        .x = bxi_array_data(x),
        .w = bxi_array_data(w),
        .height = (int)x->shape.dims[2],
        .width = (int)x->shape.dims[3],
        .pad_top = (int)conv->conv.window.pad_lo[0],
        .pad_left = (int)conv->conv.window.pad_lo[1],
        .sums_down = (int)sums[0],
        .sums_across = (int)sums[1],
        .common = {.columns = (int)w->shape.dims[0],
                   .has_settled_right =
                       bxi_cuda_is_settled(launcher, w) && (!bias || bxi_cuda_is_settled(launcher, bias)),
                   .bias = bias ? bxi_array_data(bias) : NULL,
                   .bias_stride = bias ? bias->strides[0] : 0}};
    for (int axis = 0; axis < 4; axis++) {
        arguments.x_strides[axis] = x->strides[axis];
        arguments.w_strides[axis] = w->strides[axis];
    }
    describe_lines(&arguments, conv, kernel.span);
    int64_t resident = (int64_t)launcher->gpu->processors * kernel.resident_blocks;
    arguments.workers =
        (int)bxi_cuda_min(bxi_cuda_max(resident / arguments.filter_groups.size, 1), arguments.lines);

    bxi_array partials;
    BXI_TRY(bxi_tile_allocate_partials(launcher, &partials, &epilogue, arguments.workers));
    arguments.common.partials = bxi_array_data(&partials);
    arguments.common.parts = arguments.workers;
    bxi_tile_describe_loop(&arguments.common.epilogue, &epilogue, 0);
    bxi_cuda_grid grid = {.blocks = arguments.workers * arguments.filter_groups.size, .x = WARPGROUP, .y = 1};
    BXI_TRY(bxi_cuda_run(launcher, &kernel.spec, grid, &arguments));
    return bxi_tile_add_partials(launcher, &epilogue, &partials, bxi_conv_y(conv));
}

const bxi_cuda_method bxi_cuda_hopper_first_layer = {
    .name = "Hopper first layer", .takes_joins = true, .fit = fit, .run = run};
