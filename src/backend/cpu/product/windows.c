#include "backend/cpu/product/windows.h"

#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"
#include "base/error.h"

#include <math.h>

enum {
    FEW_CHANNELS = 8
};

static bool is_untouched(const bxi_window_axis *axis) {
    return axis->size == 1 && axis->stride == 1 && axis->pad == 0 && axis->inputs == axis->outputs;
}

static bxi_window_axis axis_of(const bxi_product *conv, int axis) {
    if (axis < 0) return (bxi_window_axis){.inputs = 1, .outputs = 1, .size = 1, .stride = 1, .dilation = 1};
    return (bxi_window_axis){.inputs = bxi_conv_x(conv)->shape.dims[axis + 2],
                             .outputs = bxi_conv_y(conv)->shape.dims[axis + 2],
                             .size = bxi_conv_w(conv)->shape.dims[axis + 2],
                             .stride = conv->conv.window.stride[axis],
                             .dilation = conv->conv.window.dilation[axis],
                             .pad = conv->conv.window.pad_lo[axis]};
}

static int spatial_rank(const bxi_product *conv) {
    return bxi_conv_x(conv)->shape.rank - 2;
}

bxi_windows bxi_windows_of(const bxi_product *conv) {
    const bxi_array *x = bxi_conv_x(conv);
    bxi_windows windows = {
        .images = x->shape.dims[0], .pixel_stride = x->shape.dims[1], .data = bxi_array_data(x)};
    for (int i = 0; i < BXI_MAX_SPATIAL; i++)
        windows.axes[i] = axis_of(conv, i + spatial_rank(conv) - BXI_MAX_SPATIAL);
    /* Leading axes that the windows leave alone are just more images, which threads can share. */
    for (bxi_window_axis *axis = windows.axes; axis < &windows.axes[2] && is_untouched(axis); axis++) {
        windows.images *= axis->inputs;
        axis->inputs = axis->outputs = 1;
    }
    return windows;
}

bool bxi_has_unit_strides(const bxi_product *conv) {
    for (int axis = 0; axis < spatial_rank(conv); axis++)
        if (conv->conv.window.stride[axis] != 1) return false;
    return true;
}

bool bxi_conv_is_pointwise(const bxi_product *conv) {
    for (int i = 0; i < spatial_rank(conv); i++) {
        bxi_window_axis axis = axis_of(conv, i);
        if (!is_untouched(&axis)) return false;
    }
    return true;
}

bxi_windows bxi_flipped_windows_of(const bxi_product *conv) {
    bxi_windows windows = bxi_windows_of(conv);
    windows.data = bxi_array_data(bxi_conv_y(conv));
    windows.pixel_stride = bxi_conv_y(conv)->shape.dims[1];
    for (int i = 0; i < BXI_MAX_SPATIAL; i++) {
        bxi_window_axis axis = windows.axes[i];
        windows.axes[i].inputs = axis.outputs;
        windows.axes[i].outputs = axis.inputs;
        windows.axes[i].pad = (axis.size - 1) * axis.dilation - axis.pad;
    }
    return windows;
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
            int64_t z = bxi_window_cell(depth, slice % depth->outputs, i),
                    y = bxi_window_cell(height, row % height->outputs, j);
            int64_t start = ((image * depth->inputs + z) * height->inputs + y) * width.inputs;
            uint64_t limit = is_inside(depth, z) && is_inside(height, y) ? (uint64_t)width.inputs : 0;
            for (int64_t k = 0; k < width.size; k++, pointers += tap_stride)
                for (int64_t n = 0, x = bxi_window_cell(&width, left, k); n < count; n++, x += width.stride)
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
    return (bxi_pixel_table){.pointers = pointers, .tap_stride = count};
}

int64_t bxi_windows_reach(const bxi_windows *windows, int64_t window) {
    const bxi_window_axis *axes = windows->axes;
    double pixels = (double)(windows->images * axes[0].inputs * axes[1].inputs * axes[2].inputs);
    double lead = (double)(bxi_larger(bxi_window_cell(&axes[1], 0, axes[1].size - 1), 0) * axes[2].inputs);
    return (int64_t)fmin(pixels, (double)(window + 1) * pixels / (double)bxi_window_count(windows) + lead) *
           windows->pixel_stride;
}

bxi_pixel_table bxi_rows_locate(float *first, int64_t stride, int64_t count, float **pointers) {
    for (int64_t row = 0; row < count; row++) pointers[row] = first + row * stride;
    return (bxi_pixel_table){.pointers = pointers, .tap_stride = count};
}

bool bxi_should_merge_rows(const bxi_product *conv) {
    bxi_window_axis width = axis_of(conv, spatial_rank(conv) - 1);
    return conv->kernel != BXI_KERNEL_CONV_DATA_GRAD && bxi_conv_x(conv)->shape.dims[1] < FEW_CHANNELS &&
           conv->conv.groups == 1 && width.size > 1 && width.dilation == 1;
}

bx_status bxi_merge_rows(bxi_windows *windows, const bxi_array *x, bxi_array *copy) {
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
        if (edges[i + 1] > edges[i]) BXI_TRY(i == 1 ? bxi_cpu_copy(&part, x) : bxi_cpu_clear(&part));
    }
    *width = (bxi_window_axis){.inputs = shape.dims[last],
                               .outputs = width->outputs,
                               .size = 1,
                               .stride = width->stride,
                               .dilation = 1};
    windows->data = bxi_array_data(copy);
    return BX_OK;
}
