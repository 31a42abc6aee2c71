/*
 * Depthwise convolution of bytes. Channels do not mix, so the four bytes of a word come from four rows of the
 * image instead, and one dot product takes a whole column of a small window.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_NARROW_DEPTHWISE_H
#define BORAX_BACKEND_CPU_VECTOR_NARROW_DEPTHWISE_H

#include "backend/cpu/vector/narrow_panels.h"
#include "backend/cpu/vector/narrow_runs.h"

#if VECTOR_BYTES == 64

/* Unpacking works within each quarter of a vector, so the inputs' words are first dealt out to the quarters.
 */
SPECIALISED void interleave_vectors(int32_t *words, const uint8_t *const *rows, int64_t at, int64_t count,
                                    uint8_t flip) {
    const __m512i dealt = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i in[BXI_WORD_BYTES];
    UNROLLED(i, BXI_WORD_BYTES) {
        in[i] = count == VECTOR_BYTES ? _mm512_loadu_si512(rows[i] + at)
                                      : _mm512_maskz_loadu_epi8((1ULL << count) - 1, rows[i] + at);
        in[i] = _mm512_permutexvar_epi32(dealt, (__m512i)((byte_vector)in[i] ^ flip));
    }
    const __m512i upper[] = {_mm512_unpacklo_epi8(in[0], in[1]), _mm512_unpackhi_epi8(in[0], in[1])};
    const __m512i lower[] = {_mm512_unpacklo_epi8(in[2], in[3]), _mm512_unpackhi_epi8(in[2], in[3])};
    UNROLLED(i, BXI_WORD_BYTES) {
        if (i * LANES >= count) break;
        _mm512_storeu_si512(words + at + i * LANES, i % 2
                                                        ? _mm512_unpackhi_epi16(upper[i / 2], lower[i / 2])
                                                        : _mm512_unpacklo_epi16(upper[i / 2], lower[i / 2]));
    }
}

static void interleave(int32_t *words, const uint8_t *const given[BXI_WORD_BYTES], int64_t count,
                       uint8_t flip) {
    const uint8_t *const rows[] = {given[0], given[1], given[2], given[3]};
    int64_t at = 0;
    for (; at + VECTOR_BYTES <= count; at += VECTOR_BYTES)
        interleave_vectors(words, rows, at, VECTOR_BYTES, flip);
    if (at < count) interleave_vectors(words, rows, at, count - at, flip);
}

#else

static void interleave(int32_t *words, const uint8_t *const given[BXI_WORD_BYTES], int64_t count,
                       uint8_t flip) {
    const uint8_t *const rows[] = {given[0], given[1], given[2], given[3]};
    uint8_t *bytes = (uint8_t *)words;
    EACH_LANE(x, count) {
        bytes[BXI_WORD_BYTES * x] = rows[0][x] ^ flip;
        bytes[BXI_WORD_BYTES * x + 1] = rows[1][x] ^ flip;
        bytes[BXI_WORD_BYTES * x + 2] = rows[2][x] ^ flip;
        bytes[BXI_WORD_BYTES * x + 3] = rows[3][x] ^ flip;
    }
}

#endif

/* Zero `taps` stands for the row's own number of planes and taps. Otherwise there is one plane. */
SPECIALISED void convolve_run(const bxi_narrow_depthwise *row, int64_t left, int64_t x, int64_t lanes,
                              const int taps) {
    I32_vector sums[BXI_NARROW_RUN];
    UNROLLED(i, BXI_NARROW_RUN) sums[i] = LOAD_LANES(I32, row->start + x, LANES);
    const int32_t *weights = row->weights + x;
    for (int64_t plane = 0; plane < (taps ? 1 : row->planes); plane++) {
        const int32_t *words = row->words + plane * row->plane_step + left * row->pixel_step + x;
        for (int64_t tap = 0; tap < (taps ? taps : row->taps); tap++) {
            I32_vector column = *(const I32_vector *)weights;
            UNROLLED(i, BXI_NARROW_RUN) {
                sums[i] = add_dots(sums[i], LOAD_LANES(I32, words + i * row->pixel_step, LANES), column);
            }
            words += row->tap_step;
            weights += row->padded_channels;
        }
    }
    UNROLLED(i, BXI_NARROW_RUN) {
        if (left + i < row->pixels)
            STORE_LANES(I32, row->sums + (left + i) * row->channels + x, sums[i], lanes);
    }
}

static void convolve_depthwise(const bxi_narrow_depthwise *given) {
    enum {
        USUAL_TAPS = 3
    };
    const bxi_narrow_depthwise row = *given;
    for (int64_t left = 0; left < row.pixels; left += BXI_NARROW_RUN) {
        if (row.planes == 1 && row.taps == USUAL_TAPS)
            EACH_VECTOR(x, row.channels, convolve_run(&row, left, x, lanes, USUAL_TAPS));
        else
            EACH_VECTOR(x, row.channels, convolve_run(&row, left, x, lanes, 0));
    }
}

/* The members that every table for bytes has alike. */
#define BYTE_PRIMITIVES                                                                                      \
    .sums = BX_I32, .lanes = LANES, .panel_vectors = PANEL_VECTORS, .block_rows = BLOCK_ROWS,                \
    .word_multiple = 1, .multiply = multiply_panel, .copy_runs = copy_runs, .interleave = interleave,        \
    .depthwise = convolve_depthwise

#endif
