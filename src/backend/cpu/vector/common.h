/* What the templates in this folder share. */
#ifndef BORAX_BACKEND_CPU_VECTOR_COMMON_H
#define BORAX_BACKEND_CPU_VECTOR_COMMON_H

#include "backend/cpu/parallel.h"
#include "backend/cpu/vector/primitives.h"

/* One token names both a C type and, after BX_, its dtype. */
typedef double F64;
typedef float F32;
typedef uint16_t F16;
typedef uint16_t BF16;
typedef uint8_t E4M3;
typedef int64_t I64;
typedef int32_t I32;
typedef int8_t I8;
typedef uint8_t U8;
typedef uint8_t BOOL;

typedef F64 F64_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef F32 F32_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef I64 I64_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef I32 I32_vector __attribute__((vector_size(VECTOR_BYTES)));

// NOLINTBEGIN(bugprone-macro-parentheses): these declare their counters
#define UNROLLED(i, count) UNROLL for (int64_t i = 0; (i) < (count); (i)++)
#define EACH_ROW(y, height) for (int64_t y = 0; (y) < (height); (y)++)
#define EACH_LANE(x, count) _Pragma("omp simd") for (int64_t x = 0; x < (count); x++)
// NOLINTEND(bugprone-macro-parentheses)
#define ROW_OF(type, tile, y) ((type *)(tile).data + (y) * (tile).row)

/* SPECIALISED is for a function whose callers pass constants that its loops must be specialised on. */
#ifdef BORAX_COMPACT_LOOPS
#define SPECIALISED static __attribute__((noinline, unused))
#else
#define SPECIALISED static inline __attribute__((always_inline))
#endif

/* Asked to, clang unrolls before it has inlined the constants, and sums then live in memory. */
#if defined BORAX_COMPACT_LOOPS || defined __clang__
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

/* The signature of a bxi_tile_map. */
#define TILE_MAP(name) static void name(const bxi_tile *tiles, int64_t height, int64_t width)

#endif
