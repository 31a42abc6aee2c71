/* Transposing 32-bit elements in squares as wide as a vector. */
#ifndef BORAX_BACKEND_CPU_VECTOR_TRANSPOSE_H
#define BORAX_BACKEND_CPU_VECTOR_TRANSPOSE_H

#include "backend/cpu/vector/lanes.h"

#if VECTOR_BYTES > 16

/* Interleaves the lanes of two vectors. */
SPECIALISED void zip(F32_vector *pair, F32_vector a, F32_vector b) {
#if VECTOR_BYTES == 64
    const I32_vector low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    pair[0] = _mm512_permutex2var_ps(a, (__m512i)low, b);
    pair[1] = _mm512_permutex2var_ps(a, (__m512i)(low + 8), b);
#else
    F32_vector low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    pair[0] = _mm256_permute2f128_ps(low, high, 0x20);
    pair[1] = _mm256_permute2f128_ps(low, high, 0x31);
#endif
}

SPECIALISED void transpose_square(F32 *out, int64_t out_row, const F32 *in, int64_t in_column, int64_t height,
                                  int64_t width) {
    enum {
        SIDE = LANES_OF(F32)
    };
    F32_vector lines[SIDE], zipped[SIDE];
    UNROLLED(x, SIDE) lines[x] = load_words(in + (x < width ? x : 0) * in_column, height);
    UNROLLED(round, __builtin_ctz(SIDE)) {
        UNROLLED(i, SIDE / 2) zip(&zipped[2 * i], lines[i], lines[i + SIDE / 2]);
        UNROLLED(i, SIDE) lines[i] = zipped[i];
    }
    UNROLLED(y, SIDE) {
        if (y < height) store_words(out + y * out_row, lines[y], width);
    }
}

/* The target's rows and the source's columns are contiguous. False if most lanes would be idle. */
static bool transpose_by_vectors(bxi_tile target, bxi_tile source, int64_t height, int64_t width) {
    const int64_t side = LANES_OF(F32);
    if (height <= side / 2 || width <= side / 2) return false;
    for (int64_t left = 0; left < width; left += side)
        for (int64_t top = 0; top < height; top += side) {
            F32 *out = ROW_OF(F32, target, top) + left;
            const F32 *in = ROW_OF(F32, source, top) + left * source.column;
            if (top + side <= height && left + side <= width)
                transpose_square(out, target.row, in, source.column, side, side);
            else
                transpose_square(out, target.row, in, source.column, bxi_smaller(side, height - top),
                                 bxi_smaller(side, width - left));
        }
    return true;
}

#else
#define transpose_by_vectors(target, source, height, width) false
#endif

#endif
