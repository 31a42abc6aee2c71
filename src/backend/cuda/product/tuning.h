/* Choosing among a vendor's plans by timing them, and remembering the choice in the kernel cache. */
#ifndef BORAX_CUDA_PRODUCT_TUNING_H
#define BORAX_CUDA_PRODUCT_TUNING_H

#include "backend/cuda/jit/launcher.h"

/* A problem's plans are numbered in the order of the library's heuristics, which its version fixes. */
typedef struct bxi_cuda_question {
    const void *problem;
    size_t size, library_version;
} bxi_cuda_question;

/* The plan that an earlier timing chose on such a GPU, or -1. */
int bxi_cuda_recall_choice(const bxi_gpu *gpu, const bxi_cuda_question *question);
void bxi_cuda_remember_choice(const bxi_gpu *gpu, const bxi_cuda_question *question, int choice);

/* Whether the launcher is a dry run that may time plans. */
bool bxi_cuda_may_tune(const bxi_launcher *launcher);

/* A copy of a product's launch on memory of its own, which holds harmless numbers. */
typedef struct bxi_cuda_trial {
    bxi_launcher launcher; /* to finish afterwards, even on failure */
    bxi_launch launch;
    bxi_array arrays[5];
    bool lacked_memory; /* so the fastest plan may have been passed over, and the choice is not worth keeping
                         */
} bxi_cuda_trial;

bx_status bxi_cuda_trial_begin(bxi_cuda_trial *trial, bxi_stream *stream, const bxi_launch *launch);

/* The milliseconds that `run` takes inside a CUDA graph, or infinity if it fails. Raises nothing. */
float bxi_cuda_trial_time(bxi_cuda_trial *trial,
                          bx_status (*run)(bxi_launcher *launcher, const bxi_launch *launch, void *plan),
                          void *plan);

#endif
