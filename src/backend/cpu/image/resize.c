#include "backend/cpu/image/separable.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"
#include "base/error.h"
#include "base/memory.h"

#include <math.h>

/* One axis of a forward resize. */
typedef struct resampling {
    const bxi_resize_attrs *attrs;
    int64_t inputs;
    double step;
} resampling;

static bool is_nearest(const bxi_resize_attrs *attrs) {
    return attrs->filter == BXI_FILTER_NEAREST_FLOOR || attrs->filter == BXI_FILTER_NEAREST_CENTRE;
}

static int64_t clamp_cell(const resampling *axis, int64_t cell) {
    return bxi_larger(0, bxi_smaller(cell, axis->inputs - 1));
}

static double filter_value(const bxi_resize_attrs *attrs, double distance) {
    double x = fabs(distance), a = attrs->antialias ? -0.5 : -0.75;
    if (attrs->filter == BXI_FILTER_LINEAR) return x < 1 ? 1 - x : 0;
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* How much the filter is stretched. */
static double stretch_of(const resampling *axis) {
    return axis->attrs->antialias && axis->step > 1 ? axis->step : 1;
}

static double radius_of(const resampling *axis) {
    return (axis->attrs->filter == BXI_FILTER_CUBIC ? 2 : 1) * stretch_of(axis);
}

/* Each of these three gives an output's span, and adds its weights to zeros. */

static bxi_span weigh_nearest(const resampling *axis, int64_t output, double *weights) {
    double at = (double)output + (axis->attrs->filter == BXI_FILTER_NEAREST_CENTRE ? 0.5 : 0);
    weights[0] = 1;
    /* PyTorch rounds to f32 here, which decides the cell where the product is nearly whole. */
    return (bxi_span){.first = clamp_cell(axis, (int64_t)(float)(at * (float)axis->step)), .count = 1};
}

/* Taps beyond an edge fall on the edge's cell. */
static bxi_span weigh_interpolated(const resampling *axis, int64_t output, double *weights) {
    double at =
        axis->attrs->align_corners ? axis->step * (double)output : axis->step * ((double)output + 0.5) - 0.5;
    int64_t radius = (int64_t)radius_of(axis), low = (int64_t)floor(at) - radius + 1,
            high = low + 2 * radius - 1;
    int64_t first = clamp_cell(axis, low);
    for (int64_t cell = low; cell <= high; cell++)
        weights[clamp_cell(axis, cell) - first] += filter_value(axis->attrs, (double)cell - at);
    return (bxi_span){.first = first, .count = clamp_cell(axis, high) - first + 1};
}

/* Taps beyond an edge are dropped, and the rest are scaled to a sum of one. */
static bxi_span weigh_antialiased(const resampling *axis, int64_t output, double *weights) {
    double centre = axis->step * ((double)output + 0.5), total = 0;
    int64_t first = bxi_larger((int64_t)(centre - radius_of(axis) + 0.5), 0);
    int64_t count =
        bxi_larger(bxi_smaller((int64_t)(centre + radius_of(axis) + 0.5), axis->inputs) - first, 0);
    for (int64_t k = 0; k < count; k++)
        total += weights[k] =
            filter_value(axis->attrs, ((double)(first + k) + 0.5 - centre) / stretch_of(axis));
    for (int64_t k = 0; k < count && total != 0; k++) weights[k] /= total;
    return (bxi_span){.first = first, .count = count};
}

static bx_status build_taps(bxi_axis_filter *filter, const bxi_launch *launch, int axis_number) {
    const bxi_resize_attrs *attrs = launch->attrs;
    resampling axis = {.attrs = attrs, .inputs = filter->inputs, .step = attrs->step[axis_number]};
    int64_t most_taps = is_nearest(attrs) ? 1 : (int64_t)fmin(2 * radius_of(&axis) + 2, (double)axis.inputs);
    filter->weight_step = 1;
    filter->weights = bxi_calloc((size_t)filter->outputs, (size_t)most_taps * sizeof *filter->weights);
    if (!filter->weights) return BX_ERROR_MEMORY;
    bxi_span (*weigh)(const resampling *, int64_t, double *) =
        attrs->antialias ? weigh_antialiased : weigh_interpolated;
    if (is_nearest(attrs)) weigh = weigh_nearest;
    for (int64_t output = 0; output < filter->outputs; output++) {
        bxi_span span = weigh(&axis, output, filter->weights + output * most_taps);
        span.weight = output * most_taps;
        while (span.count && filter->weights[span.weight + span.count - 1] == 0) span.count--;
        while (span.count && filter->weights[span.weight] == 0)
            span = (bxi_span){.first = span.first + 1, .count = span.count - 1, .weight = span.weight + 1};
        filter->spans[output] = span;
    }
    return BX_OK;
}

static bx_status transpose(bxi_axis_filter *filter, const bxi_axis_filter *forward) {
    for (int64_t output = 0; output < forward->outputs; output++)
        for (int64_t k = 0; k < forward->spans[output].count; k++) {
            bxi_span *readers = &filter->spans[forward->spans[output].first + k];
            if (!readers->count) readers->first = output;
            readers->count = output - readers->first + 1;
        }
    int64_t weight_count = 0;
    for (int64_t cell = 0; cell < filter->outputs; cell++) {
        filter->spans[cell].weight = weight_count;
        weight_count += filter->spans[cell].count;
    }
    filter->weight_step = 1;
    filter->weights = bxi_calloc((size_t)weight_count, sizeof *filter->weights);
    if (!filter->weights) return BX_ERROR_MEMORY;
    for (int64_t output = 0; output < forward->outputs; output++) {
        bxi_span span = forward->spans[output];
        for (int64_t k = 0; k < span.count; k++) {
            bxi_span readers = filter->spans[span.first + k];
            filter->weights[readers.weight + output - readers.first] = forward->weights[span.weight + k];
        }
    }
    return BX_OK;
}

static bx_status build_transposed_taps(bxi_axis_filter *filter, const bxi_launch *launch, int axis) {
    bxi_axis_filter forward = {.inputs = filter->outputs, .outputs = filter->inputs};
    forward.spans = bxi_calloc((size_t)forward.outputs, sizeof *forward.spans);
    bx_status status = forward.spans ? build_taps(&forward, launch, axis) : BX_ERROR_MEMORY;
    if (status == BX_OK) status = transpose(filter, &forward);
    free(forward.spans);
    free(forward.weights);
    return status;
}

bx_status bxi_cpu_resize(const bxi_launch *launch) {
    if (launch->kernel == BXI_KERNEL_RESIZE_GRAD)
        return bxi_separable_run(launch, build_transposed_taps, BXI_ADD_WEIGHTED);
    /* The maximum of one cell is an exact copy, in any dtype. */
    return bxi_separable_run(launch, build_taps,
                             is_nearest(launch->attrs) ? BXI_TAKE_MAXIMUM : BXI_ADD_WEIGHTED);
}
