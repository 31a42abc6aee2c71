#include "backend/cpu/product/windows.h"

#include "backend/cpu/parallel.h"
#include "backend/cpu/vendor/gemm.h"
#include "base/error.h"

#include <math.h>

enum {
    FEW_CHANNELS = 8
};

static bool is_untouched(const bxi_window_axis *axis) {
    return axis->size == 1 && axis->stride == 1 && axis->pad == 0 && axis->inputs == axis->outputs;
}

bxi_windows bxi_windows_of(const bxi_launch *launch) {
    const bxi_window *window = &((const bxi_conv_attrs *)launch->attrs)->window;
    bxi_conv_arrays arrays = bxi_conv_arrays_of(launch);
    const bx_shape *x = &arrays.x->shape;
    bxi_windows windows = {
        .images = x->dims[0], .pixel_stride = x->dims[1], .data = bxi_array_data(arrays.x)};
    for (int i = 0; i < BXI_MAX_SPATIAL; i++) {
        int axis = i + x->rank - 2 - BXI_MAX_SPATIAL;
        windows.axes[i] =
            axis < 0
                ? (bxi_window_axis){1, 1, 1, 1, 1, 0}
                : (bxi_window_axis){
                      x->dims[axis + 2],    arrays.y->shape.dims[axis + 2], arrays.w->shape.dims[axis + 2],
                      window->stride[axis], window->dilation[axis],         window->pad_lo[axis]};
    }
    /* Leading axes that the windows leave alone are just more images, which threads can share. */
    for (bxi_window_axis *axis = windows.axes; axis < &windows.axes[2] && is_untouched(axis); axis++) {
        windows.images *= axis->inputs;
        axis->inputs = axis->outputs = 1;
    }
    return windows;
}

bool bxi_has_unit_strides(const bxi_launch *launch) {
    const bxi_window *window = &((const bxi_conv_attrs *)launch->attrs)->window;
    for (int axis = 0; axis < launch->out->shape.rank - 2; axis++)
        if (window->stride[axis] != 1) return false;
    return true;
}

bxi_windows bxi_flipped_windows_of(const bxi_launch *launch) {
    bxi_windows windows = bxi_windows_of(launch);
    windows.data = bxi_array_data(&launch->in[0]);
    windows.pixel_stride = launch->in[0].shape.dims[1];
    for (int i = 0; i < BXI_MAX_SPATIAL; i++) {
        bxi_window_axis axis = windows.axes[i];
        windows.axes[i].inputs = axis.outputs;
        windows.axes[i].outputs = axis.inputs;
        windows.axes[i].pad = (axis.size - 1) * axis.dilation - axis.pad;
    }
    return windows;
}

static int64_t cell_of(const bxi_window_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride - axis->pad + tap * axis->dilation;
}

static bool is_inside(const bxi_window_axis *axis, int64_t cell) {
    return (uint64_t)cell < (uint64_t)axis->inputs;
}

/* `count` windows of one output row, from `left` on. */
static void locate_run(const bxi_windows *windows, int64_t row, int64_t left, int64_t count, float **pointers,
                       int64_t tap_stride) {
    const bxi_window_axis *depth = &windows->axes[0], *height = &windows->axes[1], width = windows->axes[2];
    int64_t slice = row / height->outputs, image = slice / depth->outputs,
            pixel_stride = windows->pixel_stride;
    float *data = windows->data, *outside = windows->outside;
    for (int64_t i = 0; i < depth->size; i++)
        for (int64_t j = 0; j < height->size; j++) {
            int64_t z = cell_of(depth, slice % depth->outputs, i),
                    y = cell_of(height, row % height->outputs, j);
            int64_t start = ((image * depth->inputs + z) * height->inputs + y) * width.inputs;
            uint64_t limit = is_inside(depth, z) && is_inside(height, y) ? (uint64_t)width.inputs : 0;
            for (int64_t k = 0; k < width.size; k++, pointers += tap_stride)
                for (int64_t n = 0, x = cell_of(&width, left, k); n < count; n++, x += width.stride)
                    pointers[n] = (uint64_t)x < limit ? data + (start + x) * pixel_stride : outside;
        }
}

bxi_pixel_table bxi_windows_locate(const bxi_windows *windows, int64_t first, int64_t count,
                                   float **pointers) {
    int64_t width = windows->axes[2].outputs;
    for (int64_t done = 0, row = first / width, left = first % width; done < count; row++, left = 0) {
        int64_t run = bxi_smaller(width - left, count - done);
        locate_run(windows, row, left, run, pointers + done, count);
        done += run;
    }
    return (bxi_pixel_table){pointers, count, 0};
}

int64_t bxi_windows_reach(const bxi_windows *windows, int64_t window) {
    const bxi_window_axis *axes = windows->axes;
    double pixels = (double)(windows->images * axes[0].inputs * axes[1].inputs * axes[2].inputs);
    double lead = (double)(bxi_larger(cell_of(&axes[1], 0, axes[1].size - 1), 0) * axes[2].inputs);
    return (int64_t)fmin(pixels, (double)(window + 1) * pixels / (double)bxi_window_count(windows) + lead) *
           windows->pixel_stride;
}

bxi_pixel_table bxi_rows_locate(float *first, int64_t stride, int64_t count, float **pointers) {
    for (int64_t row = 0; row < count; row++) pointers[row] = first + row * stride;
    return (bxi_pixel_table){pointers, count, 0};
}

bool bxi_windows_should_merge_rows(const bxi_launch *launch) {
    const bxi_conv_attrs *attrs = launch->attrs;
    bxi_window_axis width = bxi_windows_of(launch).axes[2];
    return bxi_conv_arrays_of(launch).x->shape.dims[1] < FEW_CHANNELS && attrs->groups == 1 &&
           width.size > 1 && width.dilation == 1;
}

static bx_status merge_rows(bxi_windows *windows, const bxi_array *x, bxi_array *copy) {
    bxi_window_axis *width = &windows->axes[2];
    int last = x->shape.rank - 1;
    bx_shape shape = x->shape;
    shape.dims[last] =
        bxi_larger(width->pad + width->inputs, (width->outputs - 1) * width->stride + width->size);
    *copy = bxi_array_dense(BX_F32, BX_CPU, &shape, BX_LAYOUT_CHANNELS_LAST);
    BXI_TRY(bxi_array_allocate(copy));
    const int64_t edges[] = {0, width->pad, width->pad + width->inputs, shape.dims[last]};
    for (int i = 0; i < 3; i++) {
        bxi_array part = *copy;
        bxi_array_slice(&part, last, edges[i], edges[i + 1] - edges[i], 1);
        BXI_TRY(i == 1 ? bxi_array_copy(&part, x) : bxi_array_fill(&part, bxi_integer_number(0)));
    }
    *width = (bxi_window_axis){shape.dims[last], width->outputs, 1, width->stride, 1, 0};
    windows->data = bxi_array_data(copy);
    return BX_OK;
}

bx_status bxi_run_on_windows(const bxi_launch *launch,
                             bx_status (*run)(const bxi_launch *launch, bxi_windows windows)) {
    bxi_windows windows = bxi_windows_of(launch);
    if (!bxi_windows_should_merge_rows(launch)) return run(launch, windows);
    bxi_array copy;
    bx_status status = merge_rows(&windows, bxi_conv_arrays_of(launch).x, &copy);
    if (status == BX_OK) status = run(launch, windows);
    bxi_array_release(&copy);
    return status;
}
