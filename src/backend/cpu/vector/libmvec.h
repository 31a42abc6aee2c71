/*
 * Transcendental functions from glibc's libmvec. The end of a row goes through the vector function too, so an
 * element's result does not depend on where it lies.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_LIBMVEC_H
#define BORAX_BACKEND_CPU_VECTOR_LIBMVEC_H

#include "backend/cpu/vector/common.h"

#if BORAX_USE_LIBMVEC && VECTOR_BYTES > 16

// clang-format off
#define LIBRARY_ROWS(ROW) \
    ROW(EXPM1, expm1) ROW(LOG, log) ROW(LOG1P, log1p) ROW(ERF, erf) ROW(ERFC, erfc) \
    ROW(SIN, sin) ROW(COS, cos) ROW(TAN, tan) ROW(ASIN, asin) ROW(ACOS, acos) ROW(ATAN, atan) \
    ROW(SINH, sinh) ROW(COSH, cosh) ROW(TANH, tanh) ROW(ASINH, asinh) ROW(ACOSH, acosh) ROW(ATANH, atanh)
// clang-format on

/* A symbol, in the x86-64 vector function ABI, has a letter for the instruction set and a count of lanes. */

#define T F32
#define TYPED(name) name##_F32
#define EXP_MAP NULL /* see exp.h */
#if VECTOR_BYTES == 64
#define SYMBOL(operands, function) "_ZGVeN16" operands "_" function "f"
#else
#define SYMBOL(operands, function) "_ZGVdN8" operands "_" function "f"
#endif
#include "backend/cpu/vector/typed_libmvec.h"

#define T F64
#define TYPED(name) name##_F64
#define EXP_MAP library_EXP_F64
TILE_MAP(library_EXP_F64);
#if VECTOR_BYTES == 64
#define SYMBOL(operands, function) "_ZGVeN8" operands "_" function
#else
#define SYMBOL(operands, function) "_ZGVdN4" operands "_" function
#endif
#include "backend/cpu/vector/typed_libmvec.h"

#if VECTOR_BYTES == 64
F64_vector bxi_libmvec_EXP_F64(F64_vector a) __asm__("_ZGVeN8v_exp");
#else
F64_vector bxi_libmvec_EXP_F64(F64_vector a) __asm__("_ZGVdN4v_exp");
#endif

/* libmvec leaves an underflow to scalar code, and a masked softmax is full of them. */
static inline F64_vector exp_without_underflow(F64_vector a) {
    I64_vector keep = (I64_vector) ~(a < -746.0);
    return (F64_vector)((I64_vector)bxi_libmvec_EXP_F64((F64_vector)((I64_vector)a & keep)) & keep);
}

TILE_MAP(library_EXP_F64) {
    call_for_tile_F64(exp_without_underflow, NULL, tiles, height, width);
}

#define LIBRARY_MAPS                                                                                         \
    { [BX_F32] = library_maps_F32, [BX_F64] = library_maps_F64 }

#else
#define LIBRARY_MAPS                                                                                         \
    { NULL }
#endif

#endif
