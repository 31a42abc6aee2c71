/* What the direct method shares with its weight gradient. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_DIRECT_H
#define BORAX_BACKEND_CPU_PRODUCT_DIRECT_H

#include "core/product.h"

double bxi_direct_cost(const bxi_product *conv);

#endif
