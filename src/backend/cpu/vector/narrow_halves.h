/*
 * Dot products of bytes, for processors that have no instruction for them. x86 has one that adds pairs of
 * products, but its sums saturate at 16 bits. So the even and the odd bytes are widened and multiplied apart.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_NARROW_HALVES_H
#define BORAX_BACKEND_CPU_VECTOR_NARROW_HALVES_H

#include "backend/cpu/vector/lanes.h"

typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_halves __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t wrapping_words __attribute__((vector_size(VECTOR_BYTES)));

/* For each word, the sum of its two halves' products, each of which fits 16 bits. */
SPECIALISED wrapping_words dots_of_halves(unsigned_halves a, signed_halves b) {
#if VECTOR_BYTES == 64
    return (wrapping_words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif VECTOR_BYTES == 32
    return (wrapping_words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    wrapping_words products = (wrapping_words)((signed_halves)a * b);
    return (wrapping_words)(((I32_vector)(products << 16) >> 16) + ((I32_vector)products >> 16));
#endif
}

SPECIALISED I32_vector add_dots(I32_vector sums, I32_vector a, I32_vector b) {
    wrapping_words even =
        dots_of_halves((unsigned_halves)a & UINT8_MAX, (signed_halves)((unsigned_halves)b << 8) >> 8);
    wrapping_words odd = dots_of_halves((unsigned_halves)a >> 8, (signed_halves)b >> 8);
    return (I32_vector)((wrapping_words)sums + even + odd);
}

#endif
