/* Convolution on cuDNN: a candidate for each engine, with its settings, that the heuristics suggest. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"
#include "backend/cuda/product/library_epilogue.h"
#include "backend/cuda/vendor/cudnn_conv_graph.h"
#include "base/memory.h"

#include <stdio.h>

enum {
    TIMED_PLANS = 10,
    TIMED_BARE_PLANS = 3, /* beside the fused ones */
};

/* That of the first large operand to have one: arrays with one channel or one cell fit both. */
static bx_layout choose_layout(const bxi_product *conv) {
    bool writes_x = conv->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    const bxi_array *order[] = {writes_x ? bxi_conv_x(conv) : bxi_conv_y(conv),
                                writes_x ? bxi_conv_y(conv) : bxi_conv_x(conv), bxi_conv_w(conv)};
    for (size_t i = 0; i < BXI_COUNT(order); i++) {
        bool last = bxi_array_has_layout(order[i], BX_LAYOUT_CHANNELS_LAST);
        if (last != bxi_array_has_layout(order[i], BX_LAYOUT_ROW_MAJOR))
            return last ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
    }
    return BX_LAYOUT_CHANNELS_LAST;
}

/* False if cuDNN cannot take the window. It wants sizes that fit exactly, and every window to meet the input.
 */
static bool describe_axis(bxi_conv_problem *problem, int axis, const bxi_window *window, int from) {
    int64_t inputs = problem->dims[BXI_CUDNN_X][2 + axis], outputs = problem->dims[BXI_CUDNN_Y][2 + axis];
    int64_t taps = problem->dims[BXI_CUDNN_W][2 + axis], dilation = taps > 1 ? window->dilation[from] : 1;
    int64_t stride = window->stride[from], pad_lo = window->pad_lo[from], reach = (taps - 1) * dilation + 1;
    int64_t least_pad = (outputs - 1) * stride + reach - inputs - pad_lo;
    /* Even padding suits the most engines, so take it wherever it gives the same windows. */
    int64_t pad_hi = pad_lo >= least_pad && pad_lo < least_pad + stride ? pad_lo : bxi_cuda_max(least_pad, 0);
    problem->window.stride[axis] = stride;
    problem->window.dilation[axis] = dilation;
    problem->window.pad_lo[axis] = pad_lo;
    problem->window.pad_hi[axis] = pad_hi;
    return pad_hi < least_pad + stride && pad_lo < reach && pad_hi < reach && stride + reach < INT32_MAX;
}

/* The product alone, with no bias. False if cuDNN cannot take it. */
static bool describe(bxi_conv_problem *problem, const bxi_product *conv) {
    static const bxi_window flat = {.stride = {1}, .dilation = {1}};
    const bxi_array *operands[] = {
        [BXI_CUDNN_X] = bxi_conv_x(conv), [BXI_CUDNN_W] = bxi_conv_w(conv), [BXI_CUDNN_Y] = bxi_conv_y(conv)};
    const bxi_array *x = operands[BXI_CUDNN_X];
    int added = x->shape.rank == 3; /* a line is an image of height one */
    *problem = (bxi_conv_problem){.kernel = conv->kernel,
                                  .dtype = x->dtype,
                                  .layout = choose_layout(conv),
                                  .spatial = x->shape.rank - 2 + added,
                                  .tf32 = conv->tf32,
                                  .groups = conv->conv.groups};
    for (size_t i = 0; i < BXI_COUNT(operands); i++) {
        problem->dims[i][2] = 1;
        for (int axis = 0; axis < x->shape.rank; axis++)
            problem->dims[i][axis < 2 ? axis : axis + added] = operands[i]->shape.dims[axis];
    }
    for (int axis = 0; axis < problem->spatial; axis++)
        if (!(axis < added ? describe_axis(problem, axis, &flat, 0)
                           : describe_axis(problem, axis, &conv->conv.window, axis - added)))
            return false;
    return true;
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    (void)gpu;
    bxi_conv_problem problem;
    if (!bxi_product_is_conv(product) || !describe(&problem, product)) return BXI_FIT_NONE;
    /* A residual is laid out as the result is, which must then need no staging. */
    if (product->kernel == BXI_KERNEL_CONV && bxi_cuda_conforms(bxi_conv_y(product), problem.layout))
        *cut = bxi_last_library_cut(product, BXI_LIBRARY_RELU);
    return BXI_FIT_GOOD;
}

typedef struct offering {
    bxi_stream *stream;
    const bxi_product *conv;
    bxi_cuda_offers *offers;
    int count; /* so far */
} offering;

/* `model` says how much the candidates fuse. If they will be timed, stops when there are `most` in all. */
static bx_status offer_plans(offering *self, bxi_cuda_candidate model, bxi_cudnn_heuristic heuristic,
                             int most) {
    bxi_cuda_offers *offers = self->offers;
    if (offers->is_done) return BX_OK;
    bxi_conv_problem problem;
    describe(&problem, self->conv);
    if (!model.leaves_bias) {
        bxi_library_epilogue parts = bxi_library_epilogue_at(self->conv, model.cut);
        problem.has_bias = parts.bias.dtype != BX_DTYPE_DEFAULT;
        problem.has_residual = parts.residual.dtype != BX_DTYPE_DEFAULT;
        problem.rectifies = parts.activation == BXI_LIBRARY_RELU;
    }
    bxi_cudnn_suggestions suggestions;
    bx_status status = bxi_cudnn_suggest_conv(&suggestions, self->stream, &problem, heuristic);
    size_t used = (size_t)snprintf(model.name, sizeof model.name, "%s", model.leaves_bias ? "" : "fused, ");
    for (int i = 0; i < suggestions.count && status == BX_OK && !offers->is_done; i++) {
        if (offers->will_be_timed && self->count >= most) break;
        if (!bxi_cudnn_name_if_suitable(&suggestions, i, model.name + used, sizeof model.name - used) ||
            !bxi_cuda_wants(offers, model.name))
            continue;
        bxi_cudnn_plan *plan = NULL;
        status = bxi_cudnn_make_plan(&suggestions, i, &plan);
        model.plan = plan;
        self->count += plan != NULL;
        if (plan) status = bxi_cuda_offer(offers, &model);
        bxi_release(plan);
    }
    bxi_cudnn_suggestions_clear(&suggestions);
    return status;
}

static bx_status offer(bxi_launcher *launcher, const bxi_product *conv, bxi_cuda_offers *offers) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!launcher->stream || !bxi_cuda_library_serves(bxi_cudnn_load(), &warned)) return BX_OK;
    offering self = {.stream = launcher->stream, .conv = conv, .offers = offers};
    bxi_cuda_candidate fused = {0}, bare = {.leaves_bias = true};
    fit(launcher->gpu, conv, &fused.cut);
    bool can_fuse = fused.cut != BXI_CUT_NOTHING || bxi_product_array(conv, BXI_ROLE_BIAS);
    /* The fastest kernels for groups and for row-major images fuse nothing. */
    bool fuses_well = conv->conv.groups == 1 && choose_layout(conv) == BX_LAYOUT_CHANNELS_LAST;
    bool fuses_first = can_fuse && (fuses_well || offers->will_be_timed);
    if (fuses_first) BXI_TRY(offer_plans(&self, fused, BXI_CUDNN_LIKELY_FASTEST, TIMED_PLANS));
    int most = (int)bxi_cuda_max(TIMED_PLANS, self.count + TIMED_BARE_PLANS), before = self.count;
    BXI_TRY(offer_plans(&self, bare, BXI_CUDNN_LIKELY_FASTEST, most));
    if (can_fuse && !fuses_first) BXI_TRY(offer_plans(&self, fused, BXI_CUDNN_LIKELY_FASTEST, most));
    /* The fallback's engines are slow, and worse than a fast one with a loop after it. */
    if (offers->will_be_timed && self.count > before) return BX_OK;
    return offer_plans(&self, bare, BXI_CUDNN_FALLBACK, most);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *conv, const bxi_cuda_candidate *candidate) {
    bxi_product staged = *conv;
    BXI_TRY(bxi_cuda_stage_all(launcher, &staged, choose_layout(conv)));
    bxi_library_epilogue parts = {0};
    if (!candidate->leaves_bias) parts = bxi_library_epilogue_at(conv, candidate->cut);
    if (parts.bias.dtype) BXI_TRY(bxi_cuda_conform(launcher, &parts.bias, BX_LAYOUT_ROW_MAJOR));
    void *data[BXI_CUDNN_CONV_ARRAYS] = {[BXI_CUDNN_X] = bxi_array_data(bxi_conv_x(&staged)),
                                         [BXI_CUDNN_W] = bxi_array_data(bxi_conv_w(&staged)),
                                         [BXI_CUDNN_Y] = bxi_array_data(bxi_conv_y(&staged)),
                                         [BXI_CUDNN_BIAS] = bxi_array_data(&parts.bias),
                                         [BXI_CUDNN_RESIDUAL] = bxi_array_data(&parts.residual)};
    if (!launcher->dry_run)
        BXI_TRY(bxi_cudnn_execute(launcher, candidate->plan, data, BXI_CUDNN_CONV_ARRAYS));
    return bxi_cuda_unstage(launcher, conv, &staged);
}

const bxi_cuda_method bxi_cuda_cudnn_conv = {.name = "cuDNN", .fit = fit, .offer = offer, .run = run};
