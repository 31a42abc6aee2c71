#include "backend/cpu/image/separable.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"
#include "backend/cpu/vector/primitives.h"
#include "base/error.h"
#include "base/memory.h"

/* The inputs of one window, and the number that their sum is divided by. */
static bxi_span window_at(const bxi_pool_attrs *attrs, int axis, int64_t inputs, int64_t outputs,
                          int64_t output, int64_t *divisor) {
    if (attrs->adaptive) {
        int64_t first = output * inputs / outputs;
        *divisor = bxi_divide_up((output + 1) * inputs, outputs) - first;
        return (bxi_span){.first = first, .count = *divisor, .weight = output};
    }
    const bxi_window *window = &attrs->window;
    int64_t start = output * window->stride[axis] - window->pad_lo[axis];
    int64_t step = window->dilation[axis], size = attrs->size[axis];
    int64_t skipped = bxi_taps_before(0, start, step, size),
            count = bxi_taps_before(inputs, start, step, size) - skipped;
    *divisor = attrs->divisor == BXI_COUNT_INPUT ? count : 1;
    if (attrs->divisor == BXI_COUNT_PADDING)
        *divisor = bxi_taps_before(inputs + window->pad_hi[axis], start, step, size);
    return (bxi_span){.first = start + skipped * step, .count = count, .weight = output};
}

static bx_status build_windows(bxi_axis_filter *filter, const bxi_launch *launch, int axis) {
    const bxi_pool_attrs *attrs = launch->attrs;
    if (!attrs->adaptive) filter->step = attrs->window.dilation[axis];
    filter->weights = bxi_calloc((size_t)filter->outputs, sizeof *filter->weights);
    if (!filter->weights) return BX_ERROR_MEMORY;
    for (int64_t output = 0, divisor; output < filter->outputs; output++) {
        filter->spans[output] = window_at(attrs, axis, filter->inputs, filter->outputs, output, &divisor);
        if (divisor) filter->weights[output] = 1 / (double)divisor;
    }
    return BX_OK;
}

/* The windows that hold a given cell are evenly spaced too, and each has one weight for all its cells. */
static bx_status build_transposed_windows(bxi_axis_filter *filter, const bxi_launch *launch, int axis) {
    const bxi_pool_attrs *attrs = launch->attrs;
    int64_t step = attrs->adaptive ? 1 : attrs->window.dilation[axis];
    filter->weights = bxi_calloc((size_t)filter->inputs, sizeof *filter->weights);
    if (!filter->weights) return BX_ERROR_MEMORY;
    for (int64_t output = 0, divisor; output < filter->inputs; output++) {
        bxi_span window = window_at(attrs, axis, filter->outputs, filter->inputs, output, &divisor);
        if (divisor) filter->weights[output] = 1 / (double)divisor;
        for (int64_t k = 0; k < window.count; k++) {
            bxi_span *readers = &filter->spans[window.first + k * step];
            if (readers->count == 0) readers->first = readers->weight = output;
            if (readers->count == 1) filter->step = filter->weight_step = output - readers->first;
            readers->count++;
        }
    }
    return BX_OK;
}

bx_status bxi_cpu_max_pool(const bxi_launch *launch) {
    return bxi_separable_run(launch, build_windows, BXI_TAKE_MAXIMUM);
}

bx_status bxi_cpu_mean_pool(const bxi_launch *launch) {
    bool forward = launch->kernel == BXI_KERNEL_MEAN_POOL;
    return bxi_separable_run(launch, forward ? build_windows : build_transposed_windows, BXI_ADD_WEIGHTED);
}

/* A task is one output pixel. */
static void find_maxima(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const bxi_launch *launch = context;
    const bxi_axis_filter *axes = ((const bxi_separable *)launch->attrs)->axes;
    const bxi_array *x = launch->in;
    void (*find)(const bxi_window_argmax *) = bxi_cpu_primitives()->window_argmax[x->dtype];
    int64_t channels = x->shape.dims[1], image_size = bxi_array_numel(x) / x->shape.dims[0];
    int64_t output[BXI_MAX_SPATIAL], image = begin, *out = bxi_array_data(launch->out);
    for (int i = BXI_MAX_SPATIAL - 1; i >= 0; image /= axes[i--].outputs) output[i] = image % axes[i].outputs;
    const void *in = bxi_array_data(x);
    for (int64_t pixel = begin; pixel < end; pixel++) {
        bxi_window_argmax window;
        window.in = bxi_advance(in, image * image_size, x->dtype);
        window.lanes = channels;
        window.positions = out + pixel * channels;
        window.first = 0;
        bool is_empty = false;
        for (int64_t i = BXI_MAX_SPATIAL - 1, stride = 1; i >= 0; stride *= axes[i--].inputs) {
            const bxi_span *span = &axes[i].spans[output[i]];
            window.first += span->first * stride;
            window.counts[i] = span->count;
            window.steps[i] = axes[i].step * stride;
            is_empty |= !span->count;
        }
        if (is_empty)
            for (int64_t channel = 0; channel < channels; channel++) window.positions[channel] = -1;
        else
            find(&window);
        int axis = BXI_MAX_SPATIAL - 1;
        while (axis >= 0 && ++output[axis] == axes[axis].outputs) output[axis--] = 0;
        image += axis < 0;
    }
}

static bx_status find_maxima_channels_last(const bxi_launch *launch) {
    const bxi_array *given = launch->in;
    bx_dtype dtype = given->dtype;
    /* Positions are tracked in lanes as wide as the elements. */
    if (bxi_array_numel(given) / (given->shape.dims[0] * given->shape.dims[1]) > INT32_MAX)
        dtype = bxi_is_float(dtype) ? BX_F64 : BX_I64;
    bxi_array x;
    BXI_TRY(bxi_cpu_conform(&x, given, dtype, BX_LAYOUT_CHANNELS_LAST));
    bxi_launch widened = *launch;
    widened.in = &x;
    int64_t pixels = bxi_array_numel(launch->out) / launch->out->shape.dims[1];
    bxi_parallel(bxi_threads_for(pixels, 4 * (double)bxi_array_numel(&x)), pixels, find_maxima, &widened);
    bxi_array_release(&x);
    return BX_OK;
}

bx_status bxi_cpu_max_pool_index(const bxi_launch *launch) {
    bxi_separable windows;
    bx_status status = bxi_separable_build(&windows, launch, build_windows);
    bxi_launch planned = *launch;
    planned.attrs = &windows;
    if (status == BX_OK)
        status = bxi_run_staged(&planned, (bxi_form){.widens = true, .layout = BX_LAYOUT_CHANNELS_LAST},
                                find_maxima_channels_last);
    bxi_separable_clear(&windows);
    return status;
}
