/* What chains do to one vector, on x86. Every vector is held as floats, whatever its bits mean. */
#ifndef BORAX_BACKEND_CPU_VECTOR_CHAIN_LANES_H
#define BORAX_BACKEND_CPU_VECTOR_CHAIN_LANES_H

#include "backend/cpu/vector/exp.h"

enum {
    LANES = LANES_OF(F32),
    BF16_SHIFT = 16,
    BF16_NAN = 0x7fc00000,
};

typedef uint32_t U32_vector __attribute__((vector_size(VECTOR_BYTES)));

#if VECTOR_BYTES == 64

#define INTRINSIC(name) _mm512_##name
typedef __m512i integers;

SPECIALISED __mmask16 mask_of(int64_t lanes) {
    return (__mmask16)((1U << lanes) - 1);
}

SPECIALISED __m128i load_bytes(const void *source, int64_t lanes) {
    return lanes == LANES ? _mm_loadu_si128(source) : _mm_maskz_loadu_epi8(mask_of(lanes), source);
}

SPECIALISED void store_bytes(void *target, F32_vector value, int64_t lanes) {
    __m128i bytes = _mm512_cvtepi32_epi8((integers)value);
    if (lanes == LANES)
        _mm_storeu_si128(target, bytes);
    else
        _mm_mask_storeu_epi8(target, mask_of(lanes), bytes);
}

SPECIALISED void store_bf16(void *target, F32_vector value, int64_t lanes) {
    __m256i halves = _mm512_cvtepi32_epi16((integers)((U32_vector)value >> BF16_SHIFT));
    if (lanes == LANES)
        _mm256_storeu_si256(target, halves);
    else
        _mm256_mask_storeu_epi16(target, mask_of(lanes), halves);
}

SPECIALISED F32_vector nearest(F32_vector value) {
    return _mm512_roundscale_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

/* `result`, but `otherwise` where `value` is NaN. */
SPECIALISED F32_vector unless_nan(F32_vector value, F32_vector result, F32_vector otherwise) {
    return _mm512_mask_mov_ps(result, _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q), otherwise);
}

#else

#define INTRINSIC(name) _mm256_##name
typedef __m256i integers;

/* AVX2 has no masks for less than a word, and a call of memcpy would cost the accumulator its registers. */
static inline __attribute__((always_inline)) void copy_few(void *target, const void *source, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i++) ((volatile char *)target)[i] = ((const char *)source)[i];
}

SPECIALISED __m128i load_few(const void *source, int64_t bytes) {
    __m128i some = {0};
    copy_few(&some, source, bytes);
    return some;
}

SPECIALISED __m128i load_bytes(const void *source, int64_t lanes) {
    return lanes == LANES ? _mm_loadl_epi64(source) : load_few(source, lanes);
}

SPECIALISED __m128i as_halves(U32_vector words) {
    return _mm_packus_epi32(_mm256_castsi256_si128((integers)words),
                            _mm256_extracti128_si256((integers)words, 1));
}

SPECIALISED void store_bytes(void *target, F32_vector value, int64_t lanes) {
    __m128i halves = as_halves((U32_vector)value & UINT8_MAX), bytes = _mm_packus_epi16(halves, halves);
    if (lanes == LANES)
        _mm_storel_epi64(target, bytes);
    else
        copy_few(target, &bytes, lanes);
}

SPECIALISED void store_bf16(void *target, F32_vector value, int64_t lanes) {
    __m128i halves = as_halves((U32_vector)value >> BF16_SHIFT);
    if (lanes == LANES)
        _mm_storeu_si128(target, halves);
    else
        copy_few(target, &halves, 2 * lanes);
}

SPECIALISED F32_vector nearest(F32_vector value) {
    return _mm256_round_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

SPECIALISED F32_vector unless_nan(F32_vector value, F32_vector result, F32_vector otherwise) {
    return _mm256_blendv_ps(result, otherwise, _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
}

#endif

SPECIALISED F32_vector repeated(const void *word) {
    typedef float any_float __attribute__((aligned(1), may_alias));
    return INTRINSIC(set1_ps)(*(const any_float *)word);
}

SPECIALISED F32_vector as_float(F32_vector integer) {
    return INTRINSIC(cvtepi32_ps)((integers)integer);
}

SPECIALISED F32_vector load_u8(const void *source, int64_t lanes) {
    return (F32_vector)INTRINSIC(cvtepu8_epi32)(load_bytes(source, lanes));
}

SPECIALISED F32_vector load_i8(const void *source, int64_t lanes) {
    return (F32_vector)INTRINSIC(cvtepi8_epi32)(load_bytes(source, lanes));
}

/* As bxi_float_to_bf16, and back. */
SPECIALISED F32_vector nearest_bf16(F32_vector value) {
    U32_vector bits = (U32_vector)value;
    bits = (bits + INT16_MAX + (bits >> BF16_SHIFT & 1)) & ~(uint32_t)UINT16_MAX;
    return unless_nan(value, (F32_vector)bits, (F32_vector)(BF16_NAN + (U32_vector){0}));
}

/* NaN gives `low`. */
SPECIALISED F32_vector within(F32_vector value, float low, float high) {
    return INTRINSIC(min_ps)(INTRINSIC(max_ps)(value, INTRINSIC(set1_ps)(low)), INTRINSIC(set1_ps)(high));
}

SPECIALISED F32_vector cast_to_u8(F32_vector value) {
    return (F32_vector)INTRINSIC(cvttps_epi32)(within(value, 0, UINT8_MAX));
}

SPECIALISED F32_vector cast_to_i8(F32_vector value) {
    return (F32_vector)INTRINSIC(cvttps_epi32)(
        unless_nan(value, within(value, INT8_MIN, INT8_MAX), (F32_vector){0}));
}

SPECIALISED F32_vector nearest_u8(F32_vector value, float zero) {
    return (F32_vector)((I32_vector)INTRINSIC(cvtps_epi32)(within(value, -zero, UINT8_MAX - zero)) +
                        (int32_t)zero);
}

#endif
