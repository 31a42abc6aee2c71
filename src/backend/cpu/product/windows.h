/* Finding the pixels that sliding windows cover in channels-last f32 images. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_WINDOWS_H
#define BORAX_BACKEND_CPU_PRODUCT_WINDOWS_H

#include "backend/cpu/vector/packed_primitives.h"
#include "core/product.h"

typedef struct bxi_window_axis {
    int64_t inputs, outputs, size, stride, dilation, pad;
} bxi_window_axis;

/* The input that an output reads through a tap. It may lie in the padding. */
static inline int64_t bxi_window_cell(const bxi_window_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride - axis->pad + tap * axis->dilation;
}

/* Depth, height and width. Images of a lower rank have one cell along the first of these. */
typedef struct bxi_windows {
    bxi_window_axis axes[BXI_MAX_SPATIAL];
    int64_t images, pixel_stride;
    float *data;
    float *outside; /* stands for every pixel of the padding */
} bxi_windows;

/* The windows over x of any of a convolution's three kernels. */
bxi_windows bxi_windows_of(const bxi_product *conv);

bool bxi_has_unit_strides(const bxi_product *conv);

/* Whether each window is one pixel, and each pixel one window. */
bool bxi_conv_is_pointwise(const bxi_product *conv);

/* With unit strides, a data gradient is a convolution of dy with flipped filters. These are its windows. */
bxi_windows bxi_flipped_windows_of(const bxi_product *conv);

static inline int64_t bxi_window_count(const bxi_windows *windows) {
    return windows->images * windows->axes[0].outputs * windows->axes[1].outputs * windows->axes[2].outputs;
}

static inline int64_t bxi_window_taps(const bxi_windows *windows) {
    return windows->axes[0].size * windows->axes[1].size * windows->axes[2].size;
}

/* Fills `pointers` with a row for each of `count` windows, numbered through the whole batch. */
bxi_pixel_table bxi_windows_locate(const bxi_windows *windows, int64_t first, int64_t count,
                                   float **pointers);

/* Roughly, how many elements of the images the windows up to this one have read. It never falls. */
int64_t bxi_windows_reach(const bxi_windows *windows, int64_t window);

/* A table for the rows of a plain matrix. */
bxi_pixel_table bxi_rows_locate(float *first, int64_t stride, int64_t count, float **pointers);

/* With few channels, a tap is too short a run to work on, so a whole row of a window should be one. */
bool bxi_should_merge_rows(const bxi_product *conv);

/* Moves the windows to a padded copy of x, which may have any strides. Release `copy` in any case. */
bx_status bxi_merge_rows(bxi_windows *windows, const bxi_array *x, bxi_array *copy);

#endif
