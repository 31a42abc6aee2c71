/* Elementwise instructions over tiles: a table for each compute dtype, from the rows of core/opcode.h. */
#ifndef BORAX_BACKEND_CPU_VECTOR_MAPS_H
#define BORAX_BACKEND_CPU_VECTOR_MAPS_H

#include "backend/cpu/vector/common.h"

#include <tgmath.h>

/* Two functions that the rows use and C lacks. */

#define rsqrt(a) (1 / sqrt(a))
#define exp_of_gap(a) exp(a)

/* C's own writes a global sign, on which threads would race. */
#undef lgamma
#define lgamma(a) lgamma_r((a), &(int){0})

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) {
        if (base == -1) return exponent % 2 ? -1 : 1;
        return base == 1;
    }
    uint64_t result = 1;
    for (uint64_t square = (uint64_t)base; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (int64_t)result;
}

/* Philox4x32-10, with the multipliers and key increments of its authors. */
SPECIALISED int64_t philox(uint64_t key, uint64_t high, uint64_t low) {
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    uint32_t c0 = (uint32_t)low, c1 = (uint32_t)(low >> 32), c2 = (uint32_t)high, c3 = (uint32_t)(high >> 32);
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++) {
        uint64_t p0 = (uint64_t)c0 * 0xD2511F53U, p1 = (uint64_t)c2 * 0xCD9E8D57U;
        c0 = (uint32_t)(p1 >> 32) ^ c1 ^ k0;
        c1 = (uint32_t)p1;
        c2 = (uint32_t)(p0 >> 32) ^ c3 ^ k1;
        c3 = (uint32_t)p0;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    return (int64_t)(((uint64_t)(c1 & 0x7fffffffU) << 32) | c0);
}

TILE_MAP(map_PHILOX_I64) {
    const int64_t a_step = tiles[1].column, b_step = tiles[2].column, c_step = tiles[3].column;
    EACH_ROW(y, height) {
        I64 *out = ROW_OF(I64, tiles[0], y);
        const uint64_t *as = ROW_OF(uint64_t, tiles[1], y), *bs = ROW_OF(uint64_t, tiles[2], y);
        const uint64_t *cs = ROW_OF(uint64_t, tiles[3], y), a = *as, b = *bs;
        if (a_step || b_step) {
            for (int64_t x = 0; x < width; x++)
                out[x] = philox(as[x * a_step], bs[x * b_step], cs[x * c_step]);
        } else {
            EACH_LANE(x, width) out[x] = philox(a, b, cs[x]);
        }
    }
}

SPECIALISED uint64_t quick_key(uint64_t seed, uint64_t stream) {
    uint64_t key = seed * 0xD6E8FEB86659FD93U + (stream + 1) * 0x9E3779B97F4A7C15U;
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9U;
    key = (key ^ key >> 27) * 0x94D049BB133111EBU;
    return key ^ key >> 31;
}

/* The last two multipliers, and the shifts, are those of a mixer that Hash Prospector found. */
SPECIALISED uint32_t quick_hash(uint64_t key, uint64_t element) {
    uint32_t bits = (uint32_t)element * 0x9E3779B9U + (uint32_t)key;
    bits = (bits ^ bits >> 16 ^ (uint32_t)(element >> 32)) * 0x21F0AAADU + (uint32_t)(key >> 32);
    return (bits ^ bits >> 15) * 0x735A2D97U;
}

TILE_MAP(map_QUICK_DRAW_I64) {
    const int64_t a_step = tiles[1].column, b_step = tiles[2].column, c_step = tiles[3].column;
    EACH_ROW(y, height) {
        I64 *out = ROW_OF(I64, tiles[0], y);
        const uint64_t *as = ROW_OF(uint64_t, tiles[1], y), *bs = ROW_OF(uint64_t, tiles[2], y);
        const uint64_t *cs = ROW_OF(uint64_t, tiles[3], y), key = quick_key(*as, *bs);
        if (a_step || b_step || !c_step) {
            for (int64_t x = 0; x < width; x++)
                out[x] = quick_hash(quick_key(as[x * a_step], bs[x * b_step]), cs[x * c_step]);
        } else {
            EACH_LANE(x, width) out[x] = quick_hash(key, cs[x]);
        }
    }
}

#define ARITHMETIC_ROWS BXI_FLOAT_ROWS

#define T F32
#define TYPED(name) name##_F32
#include "backend/cpu/vector/typed_maps.h"

#define T F64
#define TYPED(name) name##_F64
#include "backend/cpu/vector/typed_maps.h"

#undef ARITHMETIC_ROWS
#define ARITHMETIC_ROWS BXI_INTEGER_ROWS

#define T I32
#define U uint32_t
#define TYPED(name) name##_I32
#include "backend/cpu/vector/typed_maps.h"

#define T I64
#define U uint64_t
#define TYPED(name) name##_I64
#define OTHER_MAPS [BXI_PHILOX] = map_PHILOX_I64, [BXI_QUICK_DRAW] = map_QUICK_DRAW_I64,
#include "backend/cpu/vector/typed_maps.h"

#endif
