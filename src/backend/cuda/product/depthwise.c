/* Depthwise convolution, on which cuDNN's engines reach a few percent of the memory's speed. */
#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"
#include "base/memory.h"

#include "backend/cuda/product/depthwise_shared.h"

#include <math.h>

enum {
    DOWN = 0,
    ACROSS,
    MOST_TAPS = 81,
    MOST_TAPS_ACROSS = 15,
    MOST_STRIDE = 2,
    MOST_GAP = 1 << 28, /* elements between a window's cells, whose bytes the kernels count in 32 bits */
    WIDEST_PACK = 4,
    MOST_WEIGHTS = 50,    /* per thread, when it takes several channels */
    MOST_REGISTERS = 154, /* for values; with addresses, what BXI_CUDA_DEPTHWISE_BLOCKS leaves a thread */
    SETUP_STEPS = 2,      /* what a thread's start costs */
};

/* A line counts as an image one cell wide. */
typedef struct geometry {
    int taps[2], stride[2];
    bool spreads, reads_target;
    int width, tile;
} geometry;

static int reach_of(const geometry *g, int axis) {
    return (int)bxi_cuda_divide_up(g->taps[axis], g->stride[axis]);
}

static bool is_depthwise(const bxi_product *conv) {
    const bxi_conv_attrs *attrs = &conv->conv;
    const bxi_array *w = bxi_conv_w(conv);
    if (attrs->groups == 1 || w->shape.dims[0] != attrs->groups || w->shape.dims[1] != 1 ||
        w->shape.rank > 4 || w->dtype == BX_F64)
        return false;
    for (int axis = 0; axis < w->shape.rank - 2; axis++) {
        int64_t stride = attrs->window.stride[axis];
        if (stride > MOST_STRIDE || (stride > 1 && attrs->window.dilation[axis] > 1) ||
            attrs->window.dilation[axis] > bxi_conv_x(conv)->shape.dims[axis + 2] ||
            attrs->window.dilation[axis] > MOST_GAP / attrs->groups)
            return false;
    }
    return bxi_array_numel(w) / attrs->groups <= MOST_TAPS &&
           (w->shape.rank == 3 || w->shape.dims[3] <= MOST_TAPS_ACROSS);
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    (void)gpu;
    if (!bxi_product_is_conv(product) || !is_depthwise(product) || bxi_cuda_conv_is_tiny(product))
        return BXI_FIT_NONE;
    if (product->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD) *cut = bxi_cuda_embeddable_cut(&product->epilogue);
    return BXI_FIT_BEST;
}

/* Gives the steps that cover one phase of the target. */
static int64_t describe_axis(bxi_cuda_slide *slide, geometry *g, int axis, const bxi_window *window,
                             const bxi_product *staged) {
    const bxi_array *source = g->spreads ? bxi_conv_y(staged) : bxi_conv_x(staged),
                    *target = g->spreads ? bxi_conv_x(staged) : bxi_conv_y(staged);
    if (axis + 2 == source->shape.rank) {
        *slide = (bxi_cuda_slide){bxi_cuda_axis_of(1), .source_size = 1, .target_size = 1};
        return g->taps[axis] = g->stride[axis] = 1;
    }
    int64_t stride = window->stride[axis], dilation = window->dilation[axis], pad = window->pad_lo[axis];
    g->taps[axis] = (int)bxi_conv_w(staged)->shape.dims[axis + 2];
    g->stride[axis] = (int)stride;
    *slide = (bxi_cuda_slide){.phases = bxi_cuda_axis_of(dilation),
                              .source_origin = g->spreads ? pad / stride : -pad,
                              .source_size = source->shape.dims[axis + 2],
                              .source_stride = source->strides[axis + 2],
                              .target_origin = g->spreads ? -(pad % stride) : 0,
                              .target_size = target->shape.dims[axis + 2],
                              .target_stride = target->strides[axis + 2]};
    /*
     * A window lasts several steps. Going down, the earlier steps have read all but its last rows, so a
     * step's own reading starts that far ahead. Going across, a strip reads all its cells at once, and when
     * it spreads, those start that far before its first target.
     */
    int64_t lead = (reach_of(g, axis) - 1) * dilation;
    if (axis == DOWN && !g->spreads) slide->source_origin += lead * stride;
    if (axis == ACROSS && g->spreads) slide->source_origin -= lead;
    return bxi_cuda_divide_up(slide->target_size - slide->target_origin,
                              dilation * (g->spreads ? stride : 1));
}

static int sources_of(const geometry *g) {
    return g->spreads ? g->tile + reach_of(g, ACROSS) - 1
                      : (g->tile - 1) * g->stride[ACROSS] + g->taps[ACROSS];
}

/* The weights, the unfinished rows, and two steps of what is read. */
static int registers_of(const geometry *g, bx_dtype dtype) {
    int cells = reach_of(g, DOWN) * g->tile * (g->spreads ? g->stride[DOWN] * g->stride[ACROSS] : 1);
    int words = (int)bxi_cuda_divide_up(g->width * (int64_t)bx_dtype_size(dtype), sizeof(float));
    return (g->taps[DOWN] * g->taps[ACROSS] + cells) * g->width +
           (g->width + words) * sources_of(g) * (g->spreads ? 1 : g->stride[DOWN]) +
           g->reads_target * words * g->tile;
}

/* The strip that covers a row in the fewest instructions, among those that fit in registers. */
static void choose_strip(geometry *g, bx_dtype dtype, int64_t channels, int64_t steps_across) {
    static const int tiles[] = {1, 2, 4, 7}, per_load = 5;
    int taps = g->taps[DOWN] * g->taps[ACROSS];
    g->width = WIDEST_PACK;
    while (g->width > 1 && (channels % g->width || taps * g->width > MOST_WEIGHTS)) g->width /= 2;
    geometry candidate = *g;
    int64_t least = 0;
    for (size_t i = 0; i < BXI_COUNT(tiles); i++) {
        candidate.tile = tiles[i];
        if (i && registers_of(&candidate, dtype) > MOST_REGISTERS) break;
        int64_t cost = bxi_cuda_divide_up(steps_across, tiles[i]) *
                       (taps * g->width * tiles[i] + per_load * (sources_of(&candidate) + tiles[i]));
        if (i && cost >= least) continue;
        *g = candidate;
        least = cost;
    }
}

/* More tiles down an image keep more threads busy, but each repeats the rows above its first. */
static int64_t choose_steps_down(const geometry *g, int64_t steps, int64_t strips, int64_t resident) {
    int64_t best = steps;
    double least = INFINITY;
    for (int64_t each = steps;; each = bxi_cuda_divide_up(each, 2)) {
        double waves = ceil((double)strips * (double)bxi_cuda_divide_up(steps, each) / (double)resident);
        double cost = waves * (double)(each + reach_of(g, DOWN) - 1 + SETUP_STEPS);
        if (cost < least) best = each;
        least = fmin(least, cost);
        if (each == 1) return best;
    }
}

static void share_out(bxi_cuda_depthwise_arguments *arguments, geometry *g, const bxi_gpu *gpu,
                      const bxi_window *window, const bxi_product *staged) {
    const bxi_array *x = bxi_conv_x(staged);
    bxi_cuda_slide *down = &arguments->down, *across = &arguments->across;
    int64_t steps_down = describe_axis(down, g, DOWN, window, staged),
            steps_across = describe_axis(across, g, ACROSS, window, staged);
    choose_strip(g, x->dtype, x->shape.dims[1], steps_across);
    arguments->packs = bxi_cuda_axis_of(x->shape.dims[1] / g->width);
    arguments->weight_packs = bxi_cuda_axis_of(arguments->packs.size * g->taps[DOWN] * g->taps[ACROSS]);
    across->steps = g->tile;
    across->tiles = bxi_cuda_axis_of(bxi_cuda_divide_up(steps_across, g->tile));

    int64_t resident = (int64_t)gpu->processors * BXI_CUDA_DEPTHWISE_BLOCKS * BXI_CUDA_DEPTHWISE_BLOCK;
    int64_t strips = arguments->packs.size * across->phases.size * across->tiles.size * down->phases.size;
    arguments->images = arguments->images_at_once = x->shape.dims[0];
    /* Each thread of a weight gradient leaves sums to add up, so there are no more than fill the GPU. */
    if (g->reads_target) {
        int64_t each =
            bxi_cuda_divide_up(arguments->images, bxi_cuda_max(resident / bxi_cuda_max(strips, 1), 1));
        arguments->images_at_once = bxi_cuda_divide_up(arguments->images, each);
    }
    strips *= arguments->images_at_once;
    down->steps = choose_steps_down(g, steps_down, strips, resident);
    down->tiles = bxi_cuda_axis_of(bxi_cuda_divide_up(steps_down, down->steps));
    arguments->threads = strips * down->tiles.size;
}

/* Adds up f32 [slot][tap][channel]. */
static bx_status sum_slots(bxi_launcher *launcher, const bxi_array *dw, const bxi_array *sums) {
    bxi_array in = *sums, out = *dw;
    out.shape = in.shape;
    out.strides[0] = 0;
    for (int axis = 1; axis < in.shape.rank; axis++) out.strides[axis] = dw->strides[axis == 1 ? 0 : axis];
    bxi_loop loop = {.shape = in.shape,
                     .reduced = 1U << 0,
                     .program = {.length = 2,
                                 .row_outputs = 1,
                                 .results = {1},
                                 .code = {{BXI_LOAD, BX_F32, {0}}, {BXI_REDUCE_SUM, BX_F32, {0}}}}};
    return bxi_cuda_loop(
        launcher, &(bxi_launch){.attrs = &loop, .in = &in, .in_count = 1, .out = &out, .out_count = 1});
}

static bx_status run_kernel(bxi_launcher *launcher, bxi_cuda_template *kernel,
                            bxi_cuda_depthwise_arguments *arguments) {
    bxi_cuda_grid grid = {bxi_cuda_divide_up(arguments->threads, BXI_CUDA_DEPTHWISE_BLOCK),
                          BXI_CUDA_DEPTHWISE_BLOCK, 1};
    return bxi_cuda_run_template(launcher, kernel, grid, arguments);
}

static bx_status run_weight_gradient(bxi_launcher *launcher, const bxi_array *dw, bxi_cuda_template *kernel,
                                     bxi_cuda_depthwise_arguments *arguments) {
    bx_shape shape = dw->shape;
    shape.dims[0] = arguments->threads / arguments->packs.size;
    shape.dims[1] = dw->shape.dims[0];
    bxi_array sums = bxi_array_dense(BX_F32, dw->device, &shape, BX_LAYOUT_CHANNELS_LAST);
    BXI_TRY(bxi_cuda_scratch_array(launcher, &sums));
    arguments->weights = bxi_array_data(&sums);
    kernel->name = "depthwise_weight_gradient";
    BXI_TRY(run_kernel(launcher, kernel, arguments));
    return sum_slots(launcher, dw, &sums);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    bxi_product staged = *conv;
    bool is_weight_gradient = conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD;
    BXI_TRY(bxi_cuda_stage(launcher, &staged, BXI_ROLE_LEFT, BX_LAYOUT_CHANNELS_LAST));
    BXI_TRY(bxi_cuda_stage(launcher, &staged, BXI_ROLE_RIGHT, BX_LAYOUT_CHANNELS_LAST));
    /* The loop that adds up a weight gradient writes any strides. */
    if (!is_weight_gradient)
        BXI_TRY(bxi_cuda_stage(launcher, &staged, BXI_ROLE_RESULT, BX_LAYOUT_CHANNELS_LAST));
    const bxi_array *x = bxi_conv_x(&staged), *w = bxi_conv_w(&staged), *y = bxi_conv_y(&staged),
                    *bias = &staged.arrays[BXI_ROLE_BIAS];
    geometry g = {.spreads = conv->kernel == BXI_KERNEL_CONV_DATA_GRAD, .reads_target = is_weight_gradient};
    const bxi_array *source = g.spreads ? y : x, *target = g.spreads ? x : y;
    bxi_cuda_depthwise_arguments arguments = {.source = bxi_array_data(source),
                                              .target = bxi_array_data(target),
                                              .weights = bxi_array_data(w),
                                              .bias = bxi_array_data(bias),
                                              .source_image_stride = source->strides[0],
                                              .target_image_stride = target->strides[0],
                                              .bias_stride = bias->strides[0]};
    share_out(&arguments, &g, launcher->gpu, &conv->conv.window, &staged);

    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    bxi_cuda_template kernel = {.name = "depthwise",
                                .sources = {bxi_cuda_depthwise_shared_text, bxi_cuda_depthwise_text},
                                .dtype = w->dtype,
                                .wide =
                                    bxi_cuda_windows_of(windows, x, &conv->conv.window, &w->shape.dims[2]) ||
                                    bxi_cuda_is_wide(x) || bxi_cuda_is_wide(y) || bxi_cuda_is_wide(w) ||
                                    arguments.threads > INT32_MAX,
                                .numbers = {{"TAPS_DOWN", g.taps[DOWN]},
                                            {"TAPS_ACROSS", g.taps[ACROSS]},
                                            {"STRIDE_DOWN", g.stride[DOWN]},
                                            {"STRIDE_ACROSS", g.stride[ACROSS]},
                                            {"WIDTH", g.width},
                                            {"TILE", g.tile},
                                            {"SPREADS", g.spreads}}};
    kernel.wide |= bxi_cuda_embed_epilogue(&kernel.epilogue, &arguments.epilogue, &conv->epilogue,
                                           candidate->cut, bxi_product_bias_axis(conv), g.width);
    if (is_weight_gradient) return run_weight_gradient(launcher, w, &kernel, &arguments);
    BXI_TRY(run_kernel(launcher, &kernel, &arguments));
    return bxi_cuda_unstage(launcher, conv, &staged);
}

const bxi_cuda_method bxi_cuda_depthwise_conv = {.name = "depthwise", .fit = fit, .run = run};
