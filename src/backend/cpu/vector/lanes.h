/* Operations on vectors, among them loading and storing the first lanes without touching the memory beyond.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_LANES_H
#define BORAX_BACKEND_CPU_VECTOR_LANES_H

#include "backend/cpu/vector/common.h"

#if VECTOR_BYTES > 16
#include <immintrin.h>
#endif

#define LANES_OF(type) ((int64_t)(VECTOR_BYTES / sizeof(type)))

#define WORDS_IN(type) ((int64_t)sizeof(type) / 4)

typedef F32_vector unaligned_vector __attribute__((aligned(1), may_alias));

#if VECTOR_BYTES == 32
SPECIALISED __m256i first_lanes(int64_t count) {
    return (__m256i)((I32_vector){0, 1, 2, 3, 4, 5, 6, 7} < (I32)count);
}
#endif

/* `count` is of 32-bit words, from 1 to a whole vector. The other lanes are zero. */
SPECIALISED F32_vector load_words(const void *source, int64_t count) {
    if (count == LANES_OF(F32)) return *(const unaligned_vector *)source;
#if VECTOR_BYTES == 64
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), source);
#elif VECTOR_BYTES == 32
    return _mm256_maskload_ps(source, first_lanes(count));
#else
    F32_vector value = {0};
    memcpy(&value, source, (size_t)count * sizeof(F32));
    return value;
#endif
}

SPECIALISED void store_words(void *target, F32_vector value, int64_t count) {
    if (count == LANES_OF(F32)) {
        *(unaligned_vector *)target = value;
        return;
    }
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_ps(target, (__mmask16)((1U << count) - 1), value);
#elif VECTOR_BYTES == 32
    _mm256_maskstore_ps(target, first_lanes(count), value);
#else
    memcpy(target, &value, (size_t)count * sizeof(F32));
#endif
}

/* As floats. */
SPECIALISED F32_vector load_bf16(const void *source, int64_t count) {
    typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
    typedef BF16 halves __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
    halves some = {0};
    if (count == LANES_OF(F32)) some = *(const halves *)source;
#if VECTOR_BYTES == 64
    if (count < LANES_OF(F32))
        some = (halves)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), source);
    return (F32_vector)((words)_mm512_cvtepu16_epi32((__m256i)some) << 16);
#else
    /* A call of memcpy would cost the callers their registers. */
    for (int64_t i = 0; count < LANES_OF(F32) && i < count; i++) some[i] = ((const volatile BF16 *)source)[i];
#if VECTOR_BYTES == 32
    return (F32_vector)((words)_mm256_cvtepu16_epi32((__m128i)some) << 16);
#else
    return (F32_vector)(__builtin_convertvector(some, words) << 16);
#endif
#endif
}

#define LOAD_LANES(type, source, count) ((type##_vector)load_words(source, (count)*WORDS_IN(type)))
#define STORE_LANES(type, target, value, count)                                                              \
    store_words(target, (F32_vector)(value), (count)*WORDS_IN(type))

/* Lane by lane, `mask ? a : b`, where the mask comes from a comparison. */
#define SELECT(mask, a, b)                                                                                   \
    ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))

/* In both, a `value` that is NaN stays so. */

SPECIALISED F32_vector at_least(F32_vector value, float bound) {
    F32_vector low = bound - (F32_vector){0};
#if VECTOR_BYTES == 64
    return _mm512_max_ps(low, value);
#elif VECTOR_BYTES == 32
    return _mm256_max_ps(low, value);
#else
    return SELECT(value < low, low, value);
#endif
}

SPECIALISED F32_vector at_most(F32_vector value, float bound) {
    F32_vector high = bound - (F32_vector){0};
#if VECTOR_BYTES == 64
    return _mm512_min_ps(high, value);
#elif VECTOR_BYTES == 32
    return _mm256_min_ps(high, value);
#else
    return SELECT(value > high, high, value);
#endif
}

/* Runs `statement` for each vector of `count` floats, with a constant `lanes` for all but the last. */
#define EACH_VECTOR(x, count, statement)                                                                     \
    do {                                                                                                     \
        int64_t x = 0;                                                                                       \
        for (const int64_t lanes = LANES_OF(F32); (x) + lanes <= (count); (x) += lanes) {                    \
            statement;                                                                                       \
        }                                                                                                    \
        const int64_t lanes = (count) - (x);                                                                 \
        if (lanes) {                                                                                         \
            statement;                                                                                       \
        }                                                                                                    \
    } while (0)

#endif
