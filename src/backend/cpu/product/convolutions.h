/*
 * Borax's own f32 convolutions. Weights may have any strides, and a bias is contiguous. Every other array is
 * dense and channels-last, but for a weight gradient, which may be row-major, and for an x whose rows
 * bxi_windows_should_merge_rows, which may have any strides. Of the epilogue, they leave out only gelu.
 */
#ifndef BORAX_BACKEND_CPU_PRODUCT_CONVOLUTIONS_H
#define BORAX_BACKEND_CPU_PRODUCT_CONVOLUTIONS_H

#include "backend/cpu/vector/packed_primitives.h"
#include "core/kernel.h"

bx_status bxi_direct_forward(const bxi_launch *launch);
bx_status bxi_direct_data_gradient(const bxi_launch *launch);
bx_status bxi_direct_weight_gradient(const bxi_launch *launch);

/* For 3x3 windows over two axes, with unit strides and dilations, and one group. */
bool bxi_winograd_applies(const bxi_launch *launch);
/* The tile that is fastest for the launch, or zero if the direct method is. */
int bxi_winograd_tile_for(const bxi_launch *launch);
bx_status bxi_winograd_convolve(const bxi_launch *launch, int tile); /* forward, or the data gradient */
bx_status bxi_winograd_weight_gradient(const bxi_launch *launch);

/* For one filter a channel over at most two axes. The data gradient needs unit strides. */
bool bxi_depthwise_applies(const bxi_launch *launch);
bx_status bxi_depthwise_convolve(const bxi_launch *launch);

/* The launch's epilogue, from a given column on. */
bxi_finish bxi_finish_of(const bxi_launch *launch);

static inline bxi_finish bxi_finish_from(bxi_finish finish, int64_t column) {
    if (finish.bias) finish.bias += column;
    return finish;
}

#endif
