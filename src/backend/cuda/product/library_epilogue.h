/* The few epilogues that NVIDIA's libraries apply, found in a loop program. */
#ifndef BORAX_CUDA_PRODUCT_LIBRARY_EPILOGUE_H
#define BORAX_CUDA_PRODUCT_LIBRARY_EPILOGUE_H

#include "backend/cuda/product/method.h"
#include "backend/cuda/vendor/activation.h"

/* activation(product + bias + residual) */
typedef struct bxi_library_epilogue {
    bxi_array bias; /* along one axis: the product's own or an input of the epilogue. No dtype if absent */
    bxi_array residual; /* laid out as the result is, and aligned. No dtype if absent */
    bxi_library_activation activation;
} bxi_library_epilogue;

/* The last cut up to which the epilogue has that form, with no activation after `most`. */
int bxi_last_library_cut(const bxi_product *product, bxi_library_activation most);

/* The parts up to a cut that has that form, or up to BXI_CUT_NOTHING. */
bxi_library_epilogue bxi_library_epilogue_at(const bxi_product *product, int cut);

#endif
