/* Convolution: brings the operands into one layout, and picks a plan of cuDNN's or else a plain kernel. */
#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/tuning.h"
#include "backend/cuda/runtime/allocator.h"
#include "backend/cuda/vendor/cudnn.h"
#include "base/memory.h"
#include "base/scope.h"

#include <math.h>

extern const char bxi_cuda_conv_text[];

enum {
    TINY_CONVOLUTION = 1 << 16, /* multiplications, which take less time than a call of cuDNN */
    TERMS_PER_THREAD = 16,
    TIMED_PLANS = 10,
    TIMED_UNFUSED_PLANS = 2, /* beside the fused ones */
};

bxi_conv_operands bxi_conv_operands_of(const bxi_launch *launch) {
    const bxi_array *in = launch->in, *out = launch->out;
    if (launch->kernel == BXI_KERNEL_CONV_DATA_GRAD)
        return (bxi_conv_operands){{*out, in[1], in[0]}, BXI_CONV_X};
    if (launch->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD)
        return (bxi_conv_operands){{in[0], *out, in[1]}, BXI_CONV_W};
    bxi_conv_operands given = {{in[0], in[1], *out}, BXI_CONV_Y};
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    if (parts.bias) given.arrays[BXI_CONV_BIAS] = *parts.bias;
    if (parts.residual) given.arrays[BXI_CONV_RESIDUAL] = *parts.residual;
    return given;
}

bxi_epilogue_parts bxi_conv_after_bias_and_relu(const bxi_launch *launch, bool *rectifies) {
    bxi_epilogue_parts rest = bxi_epilogue_of(launch);
    *rectifies = rest.activation == BXI_ACTIVATION_RELU && !rest.residual;
    return (bxi_epilogue_parts){NULL, rest.residual, *rectifies ? BXI_ACTIVATION_NONE : rest.activation};
}

/* ---- Borax's own kernel ---- */

static bx_status convolve_plainly(bxi_launcher *launcher, const bxi_launch *launch,
                                  const bxi_conv_operands *given) {
    const bxi_conv_attrs *attrs = launch->attrs;
    const bxi_array *arrays = given->arrays, *w = &arrays[BXI_CONV_W];
    bxi_cuda_conv_arguments arguments = {.x = bxi_cuda_images_of(&arrays[BXI_CONV_X]),
                                         .w = bxi_cuda_images_of(w),
                                         .y = bxi_cuda_images_of(&arrays[BXI_CONV_Y]),
                                         .bias = bxi_array_data(&arrays[BXI_CONV_BIAS]),
                                         .bias_stride = arrays[BXI_CONV_BIAS].strides[0],
                                         .filters_per_group = w->shape.dims[0] / attrs->groups};
    bxi_cuda_images out = bxi_cuda_images_of(launch->out),
                    terms = given->result == BXI_CONV_W ? arguments.y : arguments.w;
    terms.sizes[given->result == BXI_CONV_W ? 1 : 0] = 1;
    if (given->result == BXI_CONV_X) terms.sizes[1] = arguments.filters_per_group;
    arguments.cells = bxi_cuda_cells_of(out.sizes, 1);
    arguments.terms = bxi_cuda_cells_of(terms.sizes, 1);

    bxi_cuda_template kernel = {
        .library = bxi_cuda_images_text,
        .text = bxi_cuda_conv_text,
        .name = "convolve",
        .dtype = w->dtype,
        .wide =
            bxi_cuda_windows_of(arguments.windows, &arrays[BXI_CONV_X], &attrs->window, &w->shape.dims[2]),
        .option_count = 2,
        .options = {w->shape.rank - 2, (int)launch->kernel - BXI_KERNEL_CONV},
    };
    for (int i = 0; i < BXI_CONV_BIAS; i++) kernel.wide |= bxi_cuda_is_wide(&arrays[i]);
    int streams =
        (int)bxi_cuda_min(bxi_cuda_power_above(arguments.terms.count / TERMS_PER_THREAD), BXI_CUDA_BLOCK);
    bxi_cuda_grid grid = {bxi_cuda_divide_up(arguments.cells.count, BXI_CUDA_BLOCK / streams), streams,
                          BXI_CUDA_BLOCK / streams};
    BXI_TRY(bxi_cuda_run_template(launcher, &kernel, grid, &arguments));
    bxi_epilogue_parts rest = bxi_epilogue_of(launch);
    rest.bias = NULL;
    return bxi_cuda_epilogue(launcher, launch, rest);
}

/* ---- Problems for cuDNN ---- */

/* That of the first large operand to have one: arrays with one channel or one cell fit both. */
static bx_layout choose_layout(const bxi_conv_operands *given) {
    const bxi_conv_operand order[] = {given->result == BXI_CONV_X ? BXI_CONV_X : BXI_CONV_Y,
                                      given->result == BXI_CONV_X ? BXI_CONV_Y : BXI_CONV_X, BXI_CONV_W};
    for (size_t i = 0; i < BXI_COUNT(order); i++) {
        const bxi_array *array = &given->arrays[order[i]];
        bool last = bxi_array_has_layout(array, BX_LAYOUT_CHANNELS_LAST);
        if (last != bxi_array_has_layout(array, BX_LAYOUT_ROW_MAJOR))
            return last ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR;
    }
    return BX_LAYOUT_CHANNELS_LAST;
}

/* False if cuDNN cannot be given the window. It wants sizes that fit exactly, and every window to meet the
 * input. */
static bool describe_axis(bxi_conv_problem *problem, int axis, const bxi_window *window, int from) {
    int64_t inputs = problem->dims[BXI_CONV_X][2 + axis], outputs = problem->dims[BXI_CONV_Y][2 + axis];
    int64_t taps = problem->dims[BXI_CONV_W][2 + axis], dilation = taps > 1 ? window->dilation[from] : 1;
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

static bool describe(bxi_conv_problem *problem, const bxi_launch *launch, const bxi_conv_operands *given) {
    static const bxi_window flat = {.stride = {1}, .dilation = {1}};
    const bxi_conv_attrs *attrs = launch->attrs;
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    int added = launch->out->shape.rank == 3; /* a line is an image of height one */
    *problem = (bxi_conv_problem){.kernel = launch->kernel,
                                  .dtype = launch->out->dtype,
                                  .layout = choose_layout(given),
                                  .spatial = launch->out->shape.rank - 2 + added,
                                  .tf32 = launch->tf32 && launch->out->dtype == BX_F32,
                                  .deterministic = bx_get_deterministic(),
                                  .has_bias = parts.bias != NULL,
                                  .has_residual = parts.residual != NULL,
                                  .activation = parts.activation,
                                  .groups = attrs->groups};
    for (int i = 0; i < BXI_CONV_BIAS; i++) {
        const bx_shape *shape = &given->arrays[i].shape;
        problem->dims[i][2] = 1;
        for (int axis = 0; axis < shape->rank; axis++)
            problem->dims[i][axis < 2 ? axis : axis + added] = shape->dims[axis];
    }
    for (int axis = 0; axis < problem->spatial; axis++)
        if (!(axis < added ? describe_axis(problem, axis, &flat, 0)
                           : describe_axis(problem, axis, &attrs->window, axis - added)))
            return false;
    return true;
}

/* ---- Running a plan ---- */

typedef struct arranged_key {
    bx_shape shape;
    int64_t strides[BX_MAX_RANK], offset, dtype, layout, version;
} arranged_key;

/* A variable's weights are rearranged once per version. A graph must do so on every replay. */
static bx_status conform_weights(bxi_launcher *launcher, bxi_array *w, bx_layout layout) {
    bxi_storage *original = w->storage;
    if (launcher->dry_run || launcher->stream->graph || !original->long_lived)
        return bxi_cuda_conform(launcher, w, layout);
    arranged_key key;
    memset(&key, 0, sizeof key);
    for (int axis = 0; axis < w->shape.rank; axis++) {
        key.shape.dims[axis] = w->shape.dims[axis];
        key.strides[axis] = w->strides[axis];
    }
    key.offset = w->offset;
    key.dtype = w->dtype;
    key.layout = layout;
    key.version = (int64_t)original->version;

    bxi_storage *arranged = bxi_storage_get_derived(original, &key, sizeof key);
    if (!arranged) {
        BXI_TRY(bxi_cuda_conform(launcher, w, layout));
        BXI_TRY(bxi_stream_publish(launcher->stream));
        bxi_storage_put_derived(original, &key, sizeof key, w->storage);
        return BX_OK;
    }
    BXI_TRY(bxi_launcher_hold(launcher, arranged));
    *w = bxi_array_dense(w->dtype, w->device, &w->shape, layout);
    w->storage = arranged;
    return bxi_cuda_order(launcher->stream, arranged, false);
}

bx_status bxi_conv_stage(bxi_launcher *launcher, bxi_conv_operands *operands, int count, bx_layout layout) {
    for (int i = 0; i < count; i++) {
        bxi_array *array = &operands->arrays[i];
        if (!array->storage || bxi_cuda_conforms(array, layout)) continue;
        if (i == (int)operands->result) {
            *array = bxi_array_dense(array->dtype, array->device, &array->shape, layout);
            BXI_TRY(bxi_cuda_scratch_array(launcher, array));
        } else {
            BXI_TRY((i == BXI_CONV_W ? conform_weights : bxi_cuda_conform)(launcher, array, layout));
        }
    }
    return BX_OK;
}

bx_status bxi_conv_unstage(bxi_launcher *launcher, const bxi_conv_operands *operands,
                           const bxi_launch *launch) {
    const bxi_array *result = &operands->arrays[operands->result];
    return result->storage == launch->out->storage ? BX_OK : bxi_cuda_copy(launcher, launch->out, result);
}

static bx_status run_plan(bxi_launcher *launcher, const bxi_launch *launch, void *chosen) {
    bxi_cudnn_plan *plan = chosen;
    bxi_conv_operands staged = bxi_conv_operands_of(launch);
    int count = plan->fused ? BXI_CONV_OPERANDS : BXI_CONV_BIAS;
    BXI_TRY(bxi_conv_stage(launcher, &staged, count, choose_layout(&staged)));
    void *data[BXI_CONV_OPERANDS] = {0};
    for (int i = 0; i < count; i++) data[i] = bxi_array_data(&staged.arrays[i]);
    if (!launcher->dry_run) BXI_TRY(bxi_cudnn_execute(launcher, plan, data));
    BXI_TRY(bxi_conv_unstage(launcher, &staged, launch));
    return plan->fused ? BX_OK : bxi_cuda_epilogue(launcher, launch, bxi_epilogue_of(launch));
}

/* ---- Choosing a plan ---- */

typedef struct decision {
    bxi_object object;
    bxi_cudnn_plan *plan; /* NULL if cuDNN has none */
    bool is_timed;
} decision;

static void destroy_decision(void *object) {
    bxi_release(((decision *)object)->plan);
    free(object);
}

static bool has_epilogue(const bxi_conv_problem *problem) {
    return problem->has_bias || problem->has_residual || problem->activation;
}

/* Leaves the decision as it is if there is no memory to time anything in. */
static bx_status decide_by_timing(decision *made, bxi_stream *stream, const bxi_launch *launch,
                                  const bxi_cuda_question *question) {
    const bxi_conv_problem *problem = question->problem;
    bxi_cudnn_plan *plans[TIMED_PLANS + TIMED_UNFUSED_PLANS];
    int count = 0;
    bx_status status = BX_OK;
    if (has_epilogue(problem))
        status = bxi_cudnn_suggest(stream, problem, true, 0, plans, &count, TIMED_PLANS);
    int most = (int)bxi_cuda_max(TIMED_PLANS, count + TIMED_UNFUSED_PLANS);
    if (status == BX_OK) status = bxi_cudnn_suggest(stream, problem, false, 0, plans, &count, most);

    bx_scope attempt = bxi_attempt_begin();
    bxi_cuda_trial trial;
    bool is_ready = bxi_cuda_trial_begin(&trial, stream, launch) == BX_OK && status == BX_OK;
    bxi_attempt_end(attempt, NULL, 0);
    float best = INFINITY;
    for (int i = 0; i < count; i++) {
        float time = is_ready ? bxi_cuda_trial_time(&trial, run_plan, plans[i]) : INFINITY;
        bxi_log(BX_LOG_DEBUG, "cuDNN's %s plan %d takes %.4f ms", plans[i]->fused ? "fused" : "plain",
                plans[i]->number, time);
        if (time < best) {
            best = time;
            bxi_release(made->plan);
            made->plan = bxi_retain(plans[i]);
        }
        bxi_release(plans[i]);
    }
    if (made->plan && !trial.lacked_memory)
        bxi_cuda_remember_choice(stream->gpu, question, made->plan->number * 2 + made->plan->fused);
    return bxi_launcher_finish(&trial.launcher, status);
}

static bx_status decide(decision *made, bxi_launcher *launcher, const bxi_launch *launch,
                        const bxi_conv_problem *problem) {
    bxi_stream *stream = launcher->stream;
    bxi_cuda_question question = {problem, sizeof *problem, bxi_cudnn_version()};
    int choice = bxi_cuda_recall_choice(launcher->gpu, &question), count = 0;
    if (choice >= 0)
        BXI_TRY(bxi_cudnn_suggest(stream, problem, choice % 2, choice / 2, &made->plan, &count, 1));
    made->is_timed = made->plan || bxi_cuda_may_tune(launcher);
    if (!made->plan && made->is_timed) BXI_TRY(decide_by_timing(made, stream, launch, &question));
    /* The fastest kernels for groups and for row-major images fuse nothing. */
    if (!made->plan && has_epilogue(problem) && problem->groups == 1 &&
        problem->layout == BX_LAYOUT_CHANNELS_LAST)
        BXI_TRY(bxi_cudnn_suggest(stream, problem, true, 0, &made->plan, &count, 1));
    if (!made->plan) BXI_TRY(bxi_cudnn_suggest(stream, problem, false, 0, &made->plan, &count, 1));
    if (!made->plan)
        bxi_log(BX_LOG_INFO, "cuDNN has no plan for a convolution that gives %s, so a slower kernel runs it",
                BXI_SHAPE_TEXT(launch->out->shape));
    return BX_OK;
}

/* Gives a reference, even on failure. */
static bx_status find_decision(decision **found, bxi_launcher *launcher, const bxi_launch *launch,
                               const bxi_conv_problem *problem) {
    *found = bxi_cache_get(&launcher->stream->convolutions, problem, sizeof *problem);
    if (*found && ((*found)->is_timed || !bxi_cuda_may_tune(launcher))) return BX_OK;
    bxi_release(*found);
    *found = bxi_calloc(1, sizeof **found);
    if (!*found) return BX_ERROR_MEMORY;
    bxi_object_init(&(*found)->object, destroy_decision);
    BXI_TRY(decide(*found, launcher, launch, problem));
    bxi_cache_put(&launcher->stream->convolutions, problem, sizeof *problem, *found);
    return BX_OK;
}

bx_status bxi_cuda_conv(bxi_launcher *launcher, const bxi_launch *launch) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (bxi_cuda_conv_folds(launch))
        return (bxi_cuda_conv_is_stem(launcher->gpu, launch) ? bxi_cuda_conv_stem
                                                             : bxi_cuda_conv_folded)(launcher, launch);
    if (bxi_cuda_conv_is_matmul(launch)) return bxi_cuda_conv_as_matmul(launcher, launch);
    bxi_conv_operands given = bxi_conv_operands_of(launch);
    const bxi_array *w = &given.arrays[BXI_CONV_W];
    double multiplications = (double)bxi_array_numel(&given.arrays[BXI_CONV_Y]) * (double)bxi_array_numel(w) /
                             (double)w->shape.dims[0];
    if (multiplications <= TINY_CONVOLUTION) return convolve_plainly(launcher, launch, &given);
    if (bxi_cuda_conv_is_depthwise(launch)) return bxi_cuda_conv_depthwise(launcher, launch);
    bxi_conv_problem problem;
    if (!launcher->stream || !describe(&problem, launch, &given) ||
        !bxi_cuda_library_serves(bxi_cudnn_load(), &warned))
        return convolve_plainly(launcher, launch, &given);

    decision *found = NULL;
    bx_status status = find_decision(&found, launcher, launch, &problem);
    if (status == BX_OK)
        status = found->plan ? run_plan(launcher, launch, found->plan)
                             : convolve_plainly(launcher, launch, &given);
    bxi_release(found);
    return status;
}
