/* What follows a matmul or a convolution, for backends: to fuse it, or else to run it as a loop. */
#ifndef BORAX_CORE_EPILOGUE_H
#define BORAX_CORE_EPILOGUE_H

#include "core/kernel.h"

typedef struct bxi_epilogue_parts {
    const bxi_array *bias, *residual; /* NULL when absent */
    bxi_activation activation;
} bxi_epilogue_parts;

/* Empty for any kernel but BXI_KERNEL_MATMUL and BXI_KERNEL_CONV. */
bxi_epilogue_parts bxi_epilogue_of(const bxi_launch *launch);

/* The launch of a loop that applies some parts to a product's output, in place. */
typedef struct bxi_epilogue_loop {
    bxi_launch launch;
    bxi_loop loop;
    bxi_array in[3];
} bxi_epilogue_loop;

/* False if there are no parts to apply. */
bool bxi_epilogue_loop_init(bxi_epilogue_loop *epilogue, const bxi_launch *product, bxi_epilogue_parts parts);

/* Gives `run` the launch without its residual and activation, then applies those. */
bx_status bxi_run_then_epilogue(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch));

#endif
