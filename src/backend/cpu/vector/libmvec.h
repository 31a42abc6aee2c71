/*
 * Transcendental functions from glibc's libmvec. The end of a row goes through the vector function too, so an
 * element's result does not depend on where it lies.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_LIBMVEC_H
#define BORAX_BACKEND_CPU_VECTOR_LIBMVEC_H

#include "backend/cpu/vector/common.h"

#if BORAX_USE_LIBMVEC && VECTOR_BYTES > 16

/* Names in the x86-64 vector function ABI. */
#if VECTOR_BYTES == 64
#define F32_PREFIX "_ZGVeN16"
#define F64_PREFIX "_ZGVeN8"
#else
#define F32_PREFIX "_ZGVdN8"
#define F64_PREFIX "_ZGVdN4"
#endif

// clang-format off
#define PLAIN_LIBRARY_ROWS(ROW) \
    ROW(EXPM1, 1, expm1) ROW(LOG, 1, log) ROW(LOG1P, 1, log1p) ROW(ERF, 1, erf) \
    ROW(SIN, 1, sin) ROW(COS, 1, cos) ROW(TAN, 1, tan) ROW(ASIN, 1, asin) ROW(ACOS, 1, acos) ROW(ATAN, 1, atan) \
    ROW(SINH, 1, sinh) ROW(COSH, 1, cosh) ROW(TANH, 1, tanh) \
    ROW(ASINH, 1, asinh) ROW(ACOSH, 1, acosh) ROW(ATANH, 1, atanh) \
    ROW(POW, 2, pow) ROW(ATAN2, 2, atan2)
// clang-format on

#define DECLARE_1(type, name, symbol)                                                                        \
    type##_vector bxi_libmvec_##name##_##type(type##_vector) __asm__(type##_PREFIX "v_" symbol);
#define DECLARE_2(type, name, symbol)                                                                        \
    type##_vector bxi_libmvec_##name##_##type(type##_vector,                                                 \
                                              type##_vector) __asm__(type##_PREFIX "vv_" symbol);
#define DECLARE_LIBRARY_FUNCTIONS(name, arity, function)                                                     \
    DECLARE_##arity(F32, name, #function "f") DECLARE_##arity(F64, name, #function)

PLAIN_LIBRARY_ROWS(DECLARE_LIBRARY_FUNCTIONS)
DECLARE_LIBRARY_FUNCTIONS(EXP, 1, exp)

/* libmvec leaves an underflow to scalar code, and a masked softmax is full of them. */
#define DEFINE_LIBRARY_HELPERS(type, underflow)                                                              \
    SPECIALISED type##_vector masked_exp_##type(type##_vector a) {                                           \
        __typeof__(a < 0) keep = ~(a < (underflow));                                                         \
        type##_vector result = bxi_libmvec_EXP_##type((type##_vector)((__typeof__(keep))a & keep));          \
        return (type##_vector)((__typeof__(keep))result & keep);                                             \
    }                                                                                                        \
    SPECIALISED type##_vector load_##type(const bxi_tile *tile, int64_t y, int64_t x, int64_t count) {       \
        const type *source = ROW_OF(type, *tile, y) + x * tile->column;                                      \
        type##_vector lanes = *source - (type##_vector){0};                                                  \
        if (tile->column) memcpy(&lanes, source, (size_t)count * sizeof *source);                            \
        return lanes;                                                                                        \
    }

DEFINE_LIBRARY_HELPERS(F32, -104.0F)
DEFINE_LIBRARY_HELPERS(F64, -746.0)

#define OPERANDS_1(type) load_##type(&tiles[1], y, x, count)
#define OPERANDS_2(type) OPERANDS_1(type), load_##type(&tiles[2], y, x, count)

#define DEFINE_LIBRARY_MAP(name, type, arity, function)                                                      \
    SPECIALISED void step_##name##_##type(const bxi_tile *tiles, int64_t y, int64_t x, int64_t count) {      \
        type##_vector result = function(OPERANDS_##arity(type));                                             \
        memcpy(ROW_OF(type, tiles[0], y) + x, &result, (size_t)count * sizeof(type));                        \
    }                                                                                                        \
    TILE_MAP(library_##name##_##type) {                                                                      \
        const int64_t lanes = VECTOR_BYTES / sizeof(type);                                                   \
        EACH_ROW(y, height) {                                                                                \
            int64_t x = 0;                                                                                   \
            for (; x + lanes <= width; x += lanes) step_##name##_##type(tiles, y, x, lanes);                 \
            if (x < width) step_##name##_##type(tiles, y, x, width - x);                                     \
        }                                                                                                    \
    }
#define DEFINE_LIBRARY_MAPS(name, arity, function)                                                           \
    DEFINE_LIBRARY_MAP(name, F32, arity, bxi_libmvec_##name##_F32)                                           \
    DEFINE_LIBRARY_MAP(name, F64, arity, bxi_libmvec_##name##_F64)

PLAIN_LIBRARY_ROWS(DEFINE_LIBRARY_MAPS)
DEFINE_LIBRARY_MAP(EXP, F32, 1, masked_exp_F32)
DEFINE_LIBRARY_MAP(EXP, F64, 1, masked_exp_F64)

#define LIBRARY_ENTRY(name, ...)                                                                             \
    [BXI_##name] = {[BX_F32] = library_##name##_F32, [BX_F64] = library_##name##_F64},
#define LIBRARY_MAP_ENTRIES PLAIN_LIBRARY_ROWS(LIBRARY_ENTRY) LIBRARY_ENTRY(EXP, 1)

#else
#define LIBRARY_MAP_ENTRIES [BXI_NO_OPCODE] = {NULL}
#endif

#endif
