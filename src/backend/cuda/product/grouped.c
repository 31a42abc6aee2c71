/* Convolution in narrow groups, as RegNet has. cuDNN is fast there only if a group's width is a power of two.
 */
#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"

#include "backend/cuda/product/grouped_shared.h"

enum {
    OLDEST_ARCHITECTURE = 80,
    WIDEST_GROUP = 128,
    WIDEST_UNRIVALLED = 56,
    MOST_ACROSS = 7,    /* products of a warp, */
    MOST_PRODUCTS = 16, /* and in all, whose sums fill half its registers */
    LONGEST_REACH = 1 << 24,
    CHUNK = BXI_GROUPED_CHUNK,
};

static bool is_backward(const bxi_product *conv) {
    return conv->kernel == BXI_KERNEL_CONV_DATA_GRAD;
}

static int64_t group_width(const bxi_product *conv, bxi_role role) {
    return conv->arrays[role].shape.dims[1] / conv->conv.groups;
}

static int64_t taps_of(const bxi_array *w) {
    return bxi_array_numel(w) / w->shape.dims[0] / w->shape.dims[1];
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *conv, int *cut) {
    if ((conv->kernel != BXI_KERNEL_CONV && !is_backward(conv)) || conv->conv.groups == 1 ||
        gpu->architecture < OLDEST_ARCHITECTURE)
        return BXI_FIT_NONE;
    const bxi_array *w = bxi_conv_w(conv);
    int64_t sources = group_width(conv, BXI_ROLE_LEFT), targets = group_width(conv, BXI_ROLE_RESULT);
    bool fits = bxi_is_half(w->dtype) && (sources | targets) % CHUNK == 0 &&
                bxi_cuda_max(sources, targets) <= WIDEST_GROUP && taps_of(w) <= BXI_GROUPED_MOST_TAPS &&
                !bxi_cuda_conv_is_tiny(conv);
    for (int axis = 0; axis < w->shape.rank - 2; axis++)
        fits &=
            bxi_cuda_max(conv->conv.window.dilation[axis], conv->conv.window.stride[axis]) <= LONGEST_REACH;
    if (!fits) return BXI_FIT_NONE;
    *cut = bxi_cuda_embeddable_cut(&conv->epilogue);
    return sources <= WIDEST_UNRIVALLED && sources != bxi_cuda_power_above(sources) ? BXI_FIT_BEST
                                                                                    : BXI_FIT_GOOD;
}

/* A data gradient's targets are the channels of x, so it needs [group][x's channel][tap][y's channel]. */
static bx_status arrange_weights(bxi_launcher *launcher, bxi_product *conv) {
    if (!is_backward(conv)) return bxi_cuda_stage(launcher, conv, BXI_ROLE_RIGHT, BX_LAYOUT_CHANNELS_LAST);
    bxi_array *w = &conv->arrays[BXI_ROLE_RIGHT];
    int last = w->shape.rank++;
    w->shape.dims[last] = group_width(conv, BXI_ROLE_LEFT);
    w->strides[last] = w->strides[0];
    w->shape.dims[0] = conv->conv.groups;
    w->strides[0] *= w->shape.dims[last];
    return bxi_cuda_conform(launcher, w, BX_LAYOUT_ROW_MAJOR);
}

static void describe_window(bxi_cuda_grouped_arguments *arguments, const bxi_product *conv,
                            const bx_shape *w) {
    const bxi_array *source = &conv->arrays[BXI_ROLE_LEFT];
    const bxi_window *window = &conv->conv.window;
    int64_t inner = 1;
    for (int axis = w->rank - 3; axis >= 0; inner *= w->dims[2 + axis--]) {
        bxi_cuda_grouped_axis *along = &arguments->axes[axis];
        int64_t stride = window->stride[axis], taps = w->dims[2 + axis];
        *along = (bxi_cuda_grouped_axis){
            .targets = bxi_cuda_axis_of(conv->arrays[BXI_ROLE_RESULT].shape.dims[2 + axis]),
            .stride = bxi_cuda_axis_of(stride),
            .sources = source->shape.dims[2 + axis],
            .source_stride = source->strides[2 + axis],
            .pad = window->pad_lo[axis]};
        for (int i = 0; i < taps; i++) {
            int64_t reach = i * window->dilation[axis];
            along->shifts[i] = (int)(is_backward(conv) ? -(reach / stride) : reach);
            along->phases[i] = (int)(reach % stride);
        }
        for (int tap = 0; tap < BXI_GROUPED_MOST_TAPS; tap++)
            arguments->tap_offsets[tap] += along->shifts[tap / inner % taps] * along->source_stride;
    }
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    bxi_product staged = *conv;
    BXI_TRY(bxi_cuda_stage(launcher, &staged, BXI_ROLE_LEFT, BX_LAYOUT_CHANNELS_LAST));
    BXI_TRY(bxi_cuda_stage(launcher, &staged, BXI_ROLE_RESULT, BX_LAYOUT_CHANNELS_LAST));
    BXI_TRY(arrange_weights(launcher, &staged));
    const bxi_array *source = &staged.arrays[BXI_ROLE_LEFT], *target = &staged.arrays[BXI_ROLE_RESULT];
    const bxi_array *bias = &staged.arrays[BXI_ROLE_BIAS], *w = bxi_conv_w(conv);

    int64_t chunks = group_width(conv, BXI_ROLE_RESULT) / CHUNK, across = MOST_ACROSS;
    while (chunks % across) across--;
    int64_t down = across * 4 <= MOST_PRODUCTS ? 4 : 2, run_length = across & -across;
    bxi_cuda_grouped_arguments arguments = {.source = bxi_array_data(source),
                                            .weights = bxi_array_data(&staged.arrays[BXI_ROLE_RIGHT]),
                                            .bias = bxi_array_data(bias),
                                            .target = bxi_array_data(target),
                                            .slices = bxi_cuda_axis_of(conv->conv.groups * chunks / across),
                                            .slices_per_group = bxi_cuda_axis_of(chunks / across),
                                            .pixels = bxi_array_numel(target) / target->shape.dims[1],
                                            .source_image_stride = source->strides[0],
                                            .bias_stride = bias->strides[0]};
    describe_window(&arguments, &staged, &w->shape);
    int64_t threads =
        bxi_cuda_divide_up(arguments.pixels, down * BXI_GROUPED_ROWS) * arguments.slices.size * BXI_CUDA_WARP;

    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    int spatial = w->shape.rank - 2;
    bxi_cuda_template kernel = {
        .name = "grouped",
        .sources = {bxi_cuda_tensor_cores_text, bxi_cuda_grouped_shared_text, bxi_cuda_grouped_text},
        .dtype = w->dtype,
        .wide = bxi_cuda_windows_of(windows, bxi_conv_x(conv), &conv->conv.window, &w->shape.dims[2]) ||
                bxi_cuda_is_wide(source) || bxi_cuda_is_wide(target) || bxi_cuda_is_wide(w) ||
                threads > INT32_MAX,
        .numbers = {{"BACKWARD", is_backward(conv)},
                    {"SPATIAL", spatial},
                    {"TAPS_0", w->shape.dims[2]},
                    {"TAPS_1", spatial > 1 ? w->shape.dims[3] : 1},
                    {"TAPS_2", spatial > 2 ? w->shape.dims[4] : 1},
                    {"CHUNKS", group_width(conv, BXI_ROLE_LEFT) / CHUNK},
                    {"DOWN", down},
                    {"ACROSS", across},
                    {"RUN", run_length}}};
    kernel.wide |= bxi_cuda_embed_epilogue(&kernel.epilogue, &arguments.epilogue, &conv->epilogue,
                                           candidate->cut, bxi_product_bias_axis(conv), 2 * (int)run_length);
    bxi_cuda_grid grid = {
        .blocks = bxi_cuda_divide_up(threads, BXI_GROUPED_BLOCK), .x = BXI_GROUPED_BLOCK, .y = 1};
    BXI_TRY(bxi_cuda_run_template(launcher, &kernel, grid, &arguments));
    return bxi_cuda_unstage(launcher, conv, &staged);
}

const bxi_cuda_method bxi_cuda_grouped_conv = {.name = "narrow groups", .fit = fit, .run = run};
