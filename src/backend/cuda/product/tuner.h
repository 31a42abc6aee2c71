/*
 * The tuner picks one of the candidates that some methods offer for a product. It never picks one that fails,
 * nor an untrusted one whose answers it has not checked. Choices are kept for each stream, and on disk.
 */
#ifndef BORAX_CUDA_PRODUCT_TUNER_H
#define BORAX_CUDA_PRODUCT_TUNER_H

#include "backend/cuda/product/method.h"

/* Runs the candidate that was chosen before or, timing nothing, the first that is right. */
bx_status bxi_cuda_choose_and_run(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                                  const bxi_product *product);

/* In a dry run: chooses the fastest candidate that is right. Short of memory for that, it chooses nothing. */
bx_status bxi_cuda_choose_by_timing(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                                    const bxi_product *product);

/* In a dry run: notes the kernels of Borax's own that timing the product would need. */
bx_status bxi_cuda_note_trial_kernels(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                                      const bxi_product *product);

#endif
