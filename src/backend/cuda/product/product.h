/* The way from a product's launch to a method: loops for its factors, then rewrites, then the table. */
#ifndef BORAX_CUDA_PRODUCT_PRODUCT_H
#define BORAX_CUDA_PRODUCT_PRODUCT_H

#include "backend/cuda/product/method.h"

/* Does something with a product in the form that the methods see, such as running it. */
typedef bx_status bxi_cuda_solver(bxi_launcher *launcher, const bxi_product *product, void *context);

/* Runs all of a launch but the product itself, which is left to `solve`. */
bx_status bxi_cuda_rewrite_and_solve(bxi_launcher *launcher, const bxi_launch *launch, bxi_cuda_solver *solve,
                                     void *context);

/* Whether any method fits the launch as it stands. */
bool bxi_cuda_has_method(const bxi_gpu *gpu, const bxi_launch *launch);

/* The backend's `fuses` and `tune`. */
bool bxi_cuda_fuses(const bxi_launch *launch);
bx_status bxi_cuda_tune(const bxi_launch *launches, size_t count);

#endif
