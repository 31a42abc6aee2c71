/* The ways in which the CPU convolves. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_CONV_H
#define BORAX_BACKEND_CPU_PRODUCT_CONV_H

#include "core/kernel.h"

typedef enum bxi_conv_method {
    BXI_CONV_LIBRARY, /* oneDNN, or unfolding where it declines */
    BXI_CONV_DIRECT,
    BXI_CONV_WINOGRAD,
    BXI_CONV_SMALL_WINOGRAD, /* has no weight gradient */
    BXI_CONV_DEPTHWISE,
} bxi_conv_method;

/* Depends on the shapes, dtype and settings alone, so that repeating a launch repeats its bits. */
bxi_conv_method bxi_conv_method_for(const bxi_launch *launch);

/* Winograd and depthwise must apply to the launch. All but the library compute in f32. */
bx_status bxi_convolve_by(const bxi_launch *launch, bxi_conv_method method);

#endif
