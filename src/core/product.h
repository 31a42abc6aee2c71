/* A matmul, a convolution or attention as the backends' methods see it: each array by its role. */
#ifndef BORAX_CORE_PRODUCT_H
#define BORAX_CORE_PRODUCT_H

#include "core/fusion.h"

/*
 *                            left   right  result
 *   matmul                   a      b      a b + bias
 *   convolution              x      w      y, with its bias
 *   its data gradient        dy     w      dx
 *   its weight gradient      x      dy     dw
 *   attention                query  key    y, which the gradient reads
 */
typedef enum bxi_role {
    BXI_ROLE_LEFT,
    BXI_ROLE_RIGHT,
    BXI_ROLE_BIAS,
    BXI_ROLE_RESULT,
    BXI_ROLE_ADDED_LEFT, /* these two are set only for a product with an addend */
    BXI_ROLE_ADDED_RIGHT,
    /* The rest are attention's, and are not set for other products. */
    BXI_ROLE_VALUE,
    BXI_ROLE_MASK,
    BXI_ROLE_SEEDS,
    BXI_ROLE_PEAK,
    BXI_ROLE_LOG_SUM,
    BXI_ROLE_RESULT_GRAD,
    BXI_ROLE_QUERY_GRAD,
    BXI_ROLE_KEY_GRAD,
    BXI_ROLE_VALUE_GRAD,
    BXI_ROLE_BIAS_GRAD,
    BXI_ROLES
} bxi_role;

/* It may be copied and changed, but its stages point into the launch that it came from. */
typedef struct bxi_product {
    bxi_kernel kernel;
    bx_device device;
    bool tf32;
    bool stores_left; /* what a prologue makes of that factor is an output, and so has storage */
    union {
        bxi_conv_attrs conv;
        bxi_attention_attrs attention;
    };
    bxi_stage prologues[2], epilogue; /* the prologues by role */
    const bxi_joins *joins;           /* NULL if there are none */
    int role_count;
    bxi_array arrays[BXI_ROLES]; /* an absent one has no dtype, and a stage's link no storage */
} bxi_product;

/* How much of a product's fusion a kernel runs. What it leaves runs as loops. */
typedef struct bxi_share {
    bool prologues[2];
    uint8_t cut; /* of the epilogue */
} bxi_share;

bool bxi_kernel_is_product(bxi_kernel kernel);

/* Attention applies its bias, mask and dropout itself, and takes no other loops. */
bool bxi_kernel_takes_fusion(bxi_kernel kernel);

void bxi_product_init(bxi_product *product, const bxi_launch *launch);

/* Whether the share leaves nothing. */
bool bxi_share_is_whole(const bxi_product *product, bxi_share share);

/* NULL if the product has no such array. */
static inline const bxi_array *bxi_product_array(const bxi_product *product, bxi_role role) {
    return product->arrays[role].dtype == BX_DTYPE_DEFAULT ? NULL : &product->arrays[role];
}

/* The terms of the sum that gives each element of a matmul or a convolution, counting those in the padding.
 */
int64_t bxi_product_terms(const bxi_product *product);

double bxi_product_multiplications(const bxi_product *product);

/* Whether its factors are 8-bit integers or floats, so that its result has another dtype. */
static inline bool bxi_product_has_bytes(const bxi_product *product) {
    return bxi_dtype_row_of(product->arrays[BXI_ROLE_LEFT].dtype)->size == 1;
}

static inline bool bxi_product_is_conv(const bxi_product *product) {
    return product->kernel == BXI_KERNEL_CONV || product->kernel == BXI_KERNEL_CONV_DATA_GRAD ||
           product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD;
}

/* The axis of the result that a bias lies along. */
static inline int bxi_product_bias_axis(const bxi_product *product) {
    return product->kernel == BXI_KERNEL_MATMUL ? product->arrays[BXI_ROLE_RESULT].shape.rank - 1 : 1;
}

/* The roles of a convolution's x, w and y, or of their gradients, in any of its three kernels. */

static inline bxi_role bxi_role_of_x(const bxi_product *conv) {
    return conv->kernel == BXI_KERNEL_CONV_DATA_GRAD ? BXI_ROLE_RESULT : BXI_ROLE_LEFT;
}

static inline bxi_role bxi_role_of_w(const bxi_product *conv) {
    return conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD ? BXI_ROLE_RESULT : BXI_ROLE_RIGHT;
}

static inline bxi_role bxi_role_of_y(const bxi_product *conv) {
    if (conv->kernel == BXI_KERNEL_CONV) return BXI_ROLE_RESULT;
    return conv->kernel == BXI_KERNEL_CONV_DATA_GRAD ? BXI_ROLE_LEFT : BXI_ROLE_RIGHT;
}

static inline const bxi_array *bxi_conv_x(const bxi_product *conv) {
    return &conv->arrays[bxi_role_of_x(conv)];
}

static inline const bxi_array *bxi_conv_w(const bxi_product *conv) {
    return &conv->arrays[bxi_role_of_w(conv)];
}

static inline const bxi_array *bxi_conv_y(const bxi_product *conv) {
    return &conv->arrays[bxi_role_of_y(conv)];
}

#endif
