/*
 * exp in f32, which silu, sigmoid and softmax spend most of their time in. Inlined, it is several times
 * faster than a call to libmvec. With x = n ln 2 + r and |r| <= ln 2 / 2, exp(x) is 2^n exp(r), and eight
 * terms of Taylor's series give exp(r) to within a unit in the last place.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_EXP_H
#define BORAX_BACKEND_CPU_VECTOR_EXP_H

#include "backend/cpu/vector/lanes.h"

#include <math.h>

/* Beyond these, the result is zero or infinite. */
#define EXP_LOWEST (-104.0F)
#define EXP_HIGHEST 89.0F

/* ln 2 in two parts. The first has so few bits that its product with n is exact. */
#define LN2_HEAD (355.0F / 512)
#define LN2_TAIL ((float)(M_LN2 - 355.0 / 512))

/* Floats of this size are whole numbers, so adding it rounds. */
#define ROUNDER 0x1.8p23F

/* `n` is whole, and 2^n may lie beyond the normal floats. */
SPECIALISED F32_vector times_power_of_two(F32_vector value, F32_vector n) {
#if VECTOR_BYTES == 64
    return _mm512_scalef_ps(value, n);
#else
    enum {
        BIAS = 127,
        FRACTION_BITS = 23,
    };
    typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
    words exponents = (words)(n + ROUNDER) - bxi_float_bits(ROUNDER) + 2 * BIAS, half = exponents / 2;
    return value * (F32_vector)(half << FRACTION_BITS) * (F32_vector)((exponents - half) << FRACTION_BITS);
#endif
}

SPECIALISED F32_vector exp_of(F32_vector x) {
    /* Some processors underflow slowly, and a masked softmax is full of such lanes. They compute exp(0). */
    I32_vector vanishes = x < EXP_LOWEST;
    x = (F32_vector)((I32_vector)at_most(x, EXP_HIGHEST) & ~vanishes);
    F32_vector n = x * (float)M_LOG2E + ROUNDER - ROUNDER;
    F32_vector r = x - n * LN2_HEAD - n * LN2_TAIL;
    F32_vector series = r * (1.0F / 5040) + 1.0F / 720;
    series = series * r + 1.0F / 120;
    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    series = series * r + 1;
    series = series * r + 1;
    return (F32_vector)((I32_vector)times_power_of_two(series, n) & ~vanishes);
}

static inline void inlined_EXP_F32(const bxi_tile *tiles, int64_t height, int64_t width) {
    EACH_ROW(y, height) {
        F32 *out = ROW_OF(F32, tiles[0], y);
        const F32 *in = ROW_OF(F32, tiles[1], y);
        EACH_VECTOR(x, width, store_words(out + x, exp_of(load_words(in + x, lanes)), lanes));
    }
}

#endif
