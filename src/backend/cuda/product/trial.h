/* Trying a product's candidates on random data: how long each takes, and whether its answers are right. */
#ifndef BORAX_CUDA_PRODUCT_TRIAL_H
#define BORAX_CUDA_PRODUCT_TRIAL_H

#include "backend/cuda/product/method.h"

#include "backend/cuda/product/trial_shared.h"

/* A copy of a product on memory of its own. It points into itself. */
typedef struct bxi_cuda_trial {
    bxi_launcher memory;
    bxi_product product;
    bxi_array in[BXI_LOOP_MAX_INPUTS], out[BXI_LOOP_MAX_OUTPUTS]; /* the epilogue's */
    bxi_array prologue_in[BXI_LOOP_MAX_INPUTS];
    bool is_borrowed; /* it has the caller's own arrays instead, whose inputs it leaves alone */
} bxi_cuda_trial;

/* On `model`'s stream, and a dry run if that is one. Call bxi_cuda_trial_end afterwards, even on failure. */
bx_status bxi_cuda_trial_begin(bxi_cuda_trial *trial, const bxi_launcher *model, const bxi_product *product);
void bxi_cuda_trial_end(bxi_cuda_trial *trial);

/* For want of memory: a trial on the product's own arrays, which has no epilogue. */
void bxi_cuda_trial_borrow(bxi_cuda_trial *trial, const bxi_launcher *model, const bxi_product *product);

/* A launcher for one run of the trial. */
bxi_launcher bxi_cuda_trial_launcher(const bxi_cuda_trial *trial);

/* Fills the left factor again: with the same numbers, and if `has_specials` with NaN and infinities among
 * them. */
bx_status bxi_cuda_trial_refill(bxi_cuda_trial *trial, bool has_specials);

/* What the trial put into the epilogue's input `input` at that offset in its storage. */
double bxi_cuda_trial_side_value(const bxi_cuda_trial *trial, int input, int64_t offset);

/* The milliseconds that the candidate and the loop after it take inside a CUDA graph. */
bx_status bxi_cuda_trial_time(bxi_cuda_trial *trial, const bxi_cuda_candidate *candidate,
                              float *milliseconds);

/* Compares a sample of the candidate's answers with plain sums. A wrong one is BX_ERROR_BACKEND.
 * In a dry run the candidate may be zeroed, to note only the kernels that check. */
bx_status bxi_cuda_trial_check(bxi_cuda_trial *trial, const bxi_cuda_candidate *candidate);

/* Fill in the samples, from the product's factors and bias, and from its result. */
bx_status bxi_cuda_sample_conv(bxi_launcher *launcher, const bxi_product *conv, bxi_cuda_samples samples);
bx_status bxi_cuda_sample_matmul(bxi_launcher *launcher, const bxi_product *matmul, bxi_cuda_samples samples);

#endif
