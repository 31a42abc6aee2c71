/* Levels, and products of them, for the compiler's passes and for ONNX. */
#ifndef BORAX_OPS_QUANTISE_H
#define BORAX_OPS_QUANTISE_H

#include "ops/conv.h"

/*
 * Both take a tensor, a scale and an optional zero point. Each of the latter two has rank 0, or the tensor's
 * rank. The first's attributes are the levels' bx_dtype.
 */
extern const bxi_op bxi_op_quantise, bxi_op_dequantise;

/* The last steps of quantising: rounds `scaled`, adds the zero point, which may be NULL, and casts. */
bx_tensor *bxi_to_levels(bx_tensor *scaled, bx_tensor *zero, bx_dtype dtype);

/* A factor of a product. */
typedef struct bxi_levels {
    bx_tensor *values;
    bx_tensor *zero; /* an integer that broadcasts against them, or NULL. A constant costs the least */
} bxi_levels;

/*
 * Sums of the products of levels less their zero points: i32, or f32 for e4m3, which has no zero points. The
 * shapes have been checked. `bias` is an i32 vector, or NULL.
 */
bx_tensor *bxi_convolve_levels(const bxi_conv_geometry *geometry, bxi_levels x, bxi_levels w,
                               bx_tensor *bias);
bx_tensor *bxi_multiply_levels(bxi_levels a, bxi_levels b, bx_tensor *bias);

/* bx_conv_integer and bx_matmul_integer, with such a bias. */
bx_tensor *bxi_conv_integer(bxi_levels x, bxi_levels w, bx_tensor *bias, const bx_conv_opts *opts);
bx_tensor *bxi_matmul_integer(bxi_levels a, bxi_levels b, bx_tensor *bias);

#endif
