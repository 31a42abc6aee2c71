/* The parameters of fft.cu. */
#ifndef BORAX_CUDA_FFT_FFT_SHARED_H
#define BORAX_CUDA_FFT_FFT_SHARED_H

typedef struct bxi_cuda_fft_arguments {
    const void *source;
    void *target;
    long long count;       /* of complex numbers */
    bxi_cuda_axis axes[3]; /* the fastest first: the bins, and the other two axes or ones */
    long long last_length; /* of the real signal */
    double scale;
} bxi_cuda_fft_arguments;

#endif
