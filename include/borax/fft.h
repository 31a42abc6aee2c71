/*
 * Discrete Fourier transforms of any length, along one to three axes. They work in f64, or else in f32, so
 * half types and integers give cf32 or f32.
 */
#ifndef BORAX_FFT_H
#define BORAX_FFT_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Which direction is divided by the number of points. */
typedef enum bx_fft_scaling {
    BX_FFT_SCALE_INVERSE = 0,
    BX_FFT_SCALE_BOTH = 1, /**< each by its root, which keeps lengths */
    BX_FFT_SCALE_FORWARD = 2,
} bx_fft_scaling;

typedef struct bx_fft_opts {
    size_t size;
    /** The signal's length along each of the axes. The input is cut to fit, or padded with zeros at its end.
     */
    int64_t lengths[3];
    bx_fft_scaling scaling;
} bx_fft_opts;

/** y[k] = sum of x[j] exp(-2 pi i j k / n), and its inverse. `x` may be real; the result is complex. */
BX_API bx_tensor *bx_fft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts);
BX_API bx_tensor *bx_ifft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts);

/** bx_fft of a real signal. Along the last of `axes` it gives n / 2 + 1 bins, since the rest mirror those. */
BX_API bx_tensor *bx_rfft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts);

/**
 * The real signal with those bins. Its length along the last of `axes` is 2 (bins - 1) by default, so give an
 * odd one in the options. What a real signal's bins cannot hold, such as an imaginary mean, is ignored.
 */
BX_API bx_tensor *bx_irfft(bx_tensor *x, bx_axes axes, const bx_fft_opts *opts);

BX_END_DECLS

#endif
