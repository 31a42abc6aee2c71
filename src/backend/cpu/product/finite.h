/* Looking for infinities and NaN, which a method may not multiply by the zeros that it pads with. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_FINITE_H
#define BORAX_BACKEND_CPU_PRODUCT_FINITE_H

#include "backend/cpu/product/method.h"

/* Sets the outcome to BXI_MEETS_INFINITY unless the sum of the array's elements is finite. */
bx_status bxi_check_finite(const bxi_array *array, bxi_outcome *outcome);

/* The same for weights that a convolution reads beside padding. Long-lived ones are looked at only twice. */
bx_status bxi_check_weights(const bxi_product *conv, bxi_outcome *outcome);

#endif
