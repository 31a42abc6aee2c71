/* The parameters of ctc.cu. */
#ifndef BORAX_CUDA_RECURRENT_CTC_SHARED_H
#define BORAX_CUDA_RECURRENT_CTC_SHARED_H

/* Strides are in elements. */
typedef struct bxi_cuda_ctc_array {
    void *data;
    long long sample, frame, state;
} bxi_cuda_ctc_array;

typedef struct bxi_cuda_ctc_arguments {
    bxi_cuda_ctc_array emissions, skips, starts, arrivals;
    long long frames, states;
    void *paths; /* [N, 2, states], where shared memory is too small for them; else NULL */
} bxi_cuda_ctc_arguments;

#endif
