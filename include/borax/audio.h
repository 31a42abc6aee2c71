/* Sound as spectra over time. A signal is [..., samples], and a spectrogram [..., bins, frames]. */
#ifndef BORAX_AUDIO_H
#define BORAX_AUDIO_H

#include <borax/pad.h>

BX_BEGIN_DECLS

typedef enum bx_window_kind {
    BX_WINDOW_HANN = 0,
    BX_WINDOW_HAMMING = 1,
    BX_WINDOW_BLACKMAN = 2,
} bx_window_kind;

typedef struct bx_window_opts {
    size_t size;
    bx_dtype dtype;
    bx_device device;
    bool symmetric; /**< as filters are designed with. By default it is periodic, as spectra need */
} bx_window_opts;

/** A vector that tapers towards its ends. */
BX_API bx_tensor *bx_window(bx_window_kind kind, int64_t length, const bx_window_opts *opts);

/** The windows [..., count, ..., length] that start every `step` along an axis, as a view. Any dtype. */
BX_API bx_tensor *bx_sliding_windows(bx_tensor *x, int axis, int64_t length, int64_t step);

typedef struct bx_stft_opts {
    size_t size;
    int64_t hop; /**< between frames; a quarter of a frame by default */
    bx_tensor
        *window; /**< a vector, centred in the frame if it is shorter. See each function for the default */
    bool uncentered; /**< start frame t at sample t * hop, rather than centre it there by padding */
    bool pad_zeros;  /**< pad with zeros, rather than by reflection */
    bool normalized; /**< divide by the root of the frame's length */
    bool two_sided;  /**< keep every bin, rather than frame / 2 + 1, as is always done for a complex signal */
    double power;    /**< of the magnitudes in bx_spectrogram; 2 by default */
    int64_t length;  /**< of the signal that bx_istft gives; by default, what its frames cover */
} bx_stft_opts;

/** The complex spectrum of each frame of `frame` samples. Without a window, all samples weigh the same. */
BX_API bx_tensor *bx_stft(bx_tensor *x, int64_t frame, const bx_stft_opts *opts);

/**
 * The real signal whose bx_stft, with the same options, is nearest to `spectra`. Some frame's window must
 * weigh each sample. That is checked, with a wait for the GPU, unless it is being compiled.
 */
BX_API bx_tensor *bx_istft(bx_tensor *spectra, int64_t frame, const bx_stft_opts *opts);

/** The magnitudes of bx_stft, to a power. The window is Hann's by default. */
BX_API bx_tensor *bx_spectrogram(bx_tensor *x, int64_t frame, const bx_stft_opts *opts);

typedef struct bx_mel_opts {
    size_t size;
    bx_dtype dtype;
    bx_device device;
    double low, high; /**< the band in hertz; by default from 0 to half of the sample rate */
    bool slaney; /**< his scale, which is linear below 1 kHz, rather than HTK's. librosa sets both of these */
    bool equal_areas; /**< give each triangle an area of 1, rather than a peak of 1 */
} bx_mel_opts;

/** Triangular filters [mels, frame / 2 + 1]. Their matmul with a spectrogram is a mel spectrogram. */
BX_API bx_tensor *bx_mel_filters(int64_t mels, int64_t frame, double sample_rate, const bx_mel_opts *opts);

typedef struct bx_decibel_opts {
    size_t size;
    double reference; /**< the power that is 0 dB; 1 by default */
    double floor;     /**< lower powers count as this; 1e-10 by default */
    double range;     /**< if set, nothing lies more decibels than this below the peak of its last two axes */
} bx_decibel_opts;

/** 10 log10(power / reference), and its inverse, which uses only the reference. */
BX_API bx_tensor *bx_power_to_db(bx_tensor *power, const bx_decibel_opts *opts);
BX_API bx_tensor *bx_db_to_power(bx_tensor *decibels, const bx_decibel_opts *opts);

BX_END_DECLS

#endif
