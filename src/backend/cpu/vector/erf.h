/*
 * erf in f32 for AVX-512, which gelu spends most of its time in. The range from 0 to 4 is cut into 16 equal
 * pieces, one for each lane of a table, and beyond it the result rounds to 1. Each piece has a polynomial in
 * the distance from its start: the least-squares fit at 64 Chebyshev points, with no constant term in the
 * first. The result is within three units in the last place.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_ERF_H
#define BORAX_BACKEND_CPU_VECTOR_ERF_H

#include "backend/cpu/vector/lanes.h"

#if VECTOR_BYTES == 64

#define ERF_PIECE 0.25F
#define ERF_HIGHEST 0x1.fffffep1F

/* The highest power first. */
static const F32_vector erf_coefficients[] = {
    {0.106054604F, 0.045326151F, -0.0270350482F, -0.0667091832F, -0.061061196F, -0.0306439158F,
     -0.00230325223F, 0.011328022F, 0.0124442121F, 0.00836057868F, 0.0042364141F, 0.00172770733F,
     0.000584261958F, 0.000166579732F, 4.04595303e-05F, 8.4303656e-06F},
    {0.00197016634F, 0.137084961F, 0.192390591F, 0.153846025F, 0.0664981231F, -0.0108305775F, -0.0479417332F,
     -0.0492430702F, -0.0341805592F, -0.0184313077F, -0.00811469741F, -0.00298835523F, -0.000933386327F,
     -0.000249455275F, -5.73908765e-05F, -1.14154354e-05F},
    {-0.37632373F, -0.310499728F, -0.147645861F, 0.0264199451F, 0.13874203F, 0.168141395F, 0.139172688F,
     0.0902936757F, 0.0481836796F, 0.0216398221F, 0.00828569103F, 0.00272664661F, 0.000775364926F,
     0.000191260551F, 4.10405919e-05F, 7.67722759e-06F},
    {6.56488146e-06F, -0.264925063F, -0.439322948F, -0.482178122F, -0.415130168F, -0.295686871F,
     -0.178419635F, -0.0923638344F, -0.0413314998F, -0.0160652492F, -0.00544198742F, -0.00161032774F,
     -0.000416976662F, -9.46066211e-05F, -1.88272679e-05F, -3.28897204e-06F},
    {1.12837911F, 1.06001246F, 0.87878114F, 0.642930686F, 0.415107995F, 0.236521885F, 0.118930802F,
     0.052775152F, 0.0206669308F, 0.00714221271F, 0.00217820518F, 0.000586236361F, 0.000139236596F,
     2.91836259e-05F, 5.39794974e-06F, 8.81090841e-07F},
    {0, 0.276326388F, 0.520499885F, 0.711155653F, 0.842700779F, 0.92290014F, 0.966105163F, 0.986671686F,
     0.995322287F, 0.998537302F, 0.999593019F, 0.999899387F, 0.999977887F, 0.999995708F, 0.999999285F,
     0.999999881F},
};

SPECIALISED F32_vector erf_of(F32_vector x) {
    F32_vector size = at_most(_mm512_abs_ps(x), ERF_HIGHEST);
    __m512i piece = _mm512_cvttps_epi32(size * (1 / ERF_PIECE));
    F32_vector distance = size - _mm512_cvtepi32_ps(piece) * ERF_PIECE;
    F32_vector series = _mm512_permutexvar_ps(piece, erf_coefficients[0]);
    UNROLLED(i, (int64_t)(sizeof erf_coefficients / sizeof *erf_coefficients) - 1) {
        series = series * distance + _mm512_permutexvar_ps(piece, erf_coefficients[i + 1]);
    }
    return (F32_vector)((I32_vector)at_most(series, 1) | ((I32_vector)x & INT32_MIN));
}

static inline void inlined_ERF_F32(const bxi_tile *tiles, int64_t height, int64_t width) {
    EACH_ROW(y, height) {
        F32 *out = ROW_OF(F32, tiles[0], y);
        const F32 *in = ROW_OF(F32, tiles[1], y);
        EACH_VECTOR(x, width, store_words(out + x, erf_of(load_words(in + x, lanes)), lanes));
    }
}

#define OWN_ERF inlined_ERF_F32
#else
#define OWN_ERF NULL
#endif

#endif
