/* What a Winograd convolution shares with its weight gradient. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_WINOGRAD_H
#define BORAX_BACKEND_CPU_PRODUCT_WINOGRAD_H

#include "backend/cpu/product/windows.h"

/* For 3x3 windows over two axes, with unit strides and dilations and one group, unless it is switched off. */
bool bxi_winograd_applies(const bxi_product *conv);

double bxi_winograd_cost(const bxi_product *conv, int tile);

/* The tiles of a convolution, as windows over what it reads and over what it writes. */
typedef struct bxi_tiling {
    bxi_windows inputs, outputs;
} bxi_tiling;

bxi_tiling bxi_tiling_of(bxi_windows windows, const bxi_array *output, int tile);

/* The layout of the points of `items` rows of `width` elements, with no memory yet. */
bxi_points bxi_points_for(int64_t items, int64_t width);

static inline bxi_points bxi_points_at(bxi_points layout, float *data, int64_t item) {
    layout.data = data + item * layout.item_stride;
    return layout;
}

#endif
