/*
 * The vectorised parts of a Fourier transform. Each lane of a vector belongs to another line, so butterflies
 * need no shuffles. Positions and strides count complex numbers.
 */
#ifndef BORAX_BACKEND_CPU_FFT_BUTTERFLIES_H
#define BORAX_BACKEND_CPU_FFT_BUTTERFLIES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    BXI_LARGEST_RADIX = 61,
    BXI_MOST_STAGES = 32,
    BXI_FFT_VECTOR_BYTES = 64, /* at most */
};

/* A transform by decimation in frequency, in place, which leaves bin k at positions[k]. */
typedef struct bxi_fft_stages {
    int64_t length;
    int count, radices[BXI_MOST_STAGES];
    void *roots; /* exp(-2 pi i k / length) */
    int32_t *positions;
} bxi_fft_stages;

typedef struct bxi_fft_strides {
    int64_t line, step;
} bxi_fft_strides;

/* The target may be the source. */
typedef struct bxi_fft_lines {
    const void *source;
    void *target;
    bxi_fft_strides from, to;
    int64_t count;
    bool is_inverse;
    double scale;
    const void *twiddles; /* optional: bin k of line j is multiplied by element k * twiddle_row + j */
    int64_t twiddle_row;
} bxi_fft_lines;

/* target[k] = scale * source[k] * factors[k], where either side may first or last have its parts swapped. */
typedef struct bxi_fft_product {
    const void *source, *factors;
    void *target;
    int64_t source_step, target_step, count;
    bool swaps_source, swaps_target;
    double scale;
} bxi_fft_product;

typedef struct bxi_butterflies {
    int lanes;
    /* At most `lanes` lines. The buffer is aligned, and holds two vectors for each point. */
    void (*transform)(const bxi_fft_stages *stages, const bxi_fft_lines *lines, void *buffer);
    /*
     * Turns the transform of a real line's `half` pairs into the line's half + 1 bins or, inversely, back.
     * `roots` are exp(-2 pi i k / (2 half)), up to k = half. The target may be the source.
     */
    void (*untangle)(void *target, const void *source, const void *roots, int64_t half, bool is_inverse);
    void (*multiply)(const bxi_fft_product *product);
    /* For a real line of odd length: from it, or from its bins, to a whole complex line; and back to it. */
    void (*widen)(void *target, const void *source, int64_t length, bool has_bins);
    void (*take_real)(void *target, const void *source, int64_t length);
} bxi_butterflies;

/* By whether the numbers are f64. */
extern const bxi_butterflies bxi_portable_butterflies[2], bxi_avx2_butterflies[2], bxi_avx512_butterflies[2];

#endif
