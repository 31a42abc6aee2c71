/* Convolution's three primitives, for the compiler's passes. */
#ifndef BORAX_OPS_CONV_H
#define BORAX_OPS_CONV_H

#include "core/op.h"

#include <borax/conv.h>

/* Each primitive computes one of these from the other two. */
typedef enum bxi_conv_role {
    BXI_CONV_INPUT,
    BXI_CONV_WEIGHT,
    BXI_CONV_OUTPUT,
    BXI_CONV_ROLES
} bxi_conv_role;

/* The attributes of all three, so that each one's rules can call the others. */
typedef struct bxi_conv_geometry {
    bxi_conv_attrs kernel;
    int64_t sizes[BXI_CONV_ROLES][BXI_MAX_SPATIAL];
    int64_t layouts[BXI_CONV_ROLES]; /* bx_layout, for whichever is computed */
} bxi_conv_geometry;

extern const bxi_op bxi_op_conv, bxi_op_conv_data_grad, bxi_op_conv_weight_grad;

/* The forward one for 8-bit factors, as core/kernel.h describes it. */
extern const bxi_op bxi_op_byte_conv;

/* Checks the shapes and options of bx_conv. The weight is replaced by its mirror image if they ask for that.
 */
bx_status bxi_read_conv_geometry(bxi_conv_geometry *geometry, bx_tensor *x, bx_tensor **weight,
                                 const bx_conv_opts *opts);

#endif
