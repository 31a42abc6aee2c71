/* The derivative of a product: for each factor, the product of the others. */
#ifndef BORAX_OPS_PRODUCT_OF_OTHERS_H
#define BORAX_OPS_PRODUCT_OF_OTHERS_H

#include <borax/tensor.h>

/* Gives each element of `x` the sum, or the product, of all the elements in its group. It may broadcast. */
typedef bx_tensor *(*bxi_group_total)(bx_tensor *x, bool multiplies, const void *context);

/* In f64. It is right wherever the result is in range, even if the whole product is zero or infinite. */
bx_tensor *bxi_product_of_others(bx_tensor *x, bxi_group_total total, const void *context);

#endif
