/* Elementwise instructions over tiles, generated from the rows of core/opcode.h. */
#ifndef BORAX_BACKEND_CPU_VECTOR_MAPS_H
#define BORAX_BACKEND_CPU_VECTOR_MAPS_H

#include "backend/cpu/vector/common.h"

#include <tgmath.h>

#define rsqrt(a) (1 / sqrt(a))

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

/* The names that a row's expression may use. */
#define ROW_TYPES(type)                                                                                      \
    typedef type T;                                                                                          \
    typedef __typeof__(_Generic((T)0, I32 : (uint32_t)0, default : (uint64_t)0)) U __attribute__((unused))

#define DEFINE_MAP_1(name, type, result, expression)                                                         \
    TILE_MAP(name) {                                                                                         \
        ROW_TYPES(type);                                                                                     \
        EACH_ROW(y, height) {                                                                                \
            __typeof__(result) *out = ROW_OF(result, tiles[0], y);                                           \
            const T *as = ROW_OF(T, tiles[1], y);                                                            \
            EACH_LANE(x, width) {                                                                            \
                T a = as[x];                                                                                 \
                out[x] = (result)(expression);                                                               \
            }                                                                                                \
        }                                                                                                    \
    }

#define BINARY_ROWS(result, expression, a_of_x, b_of_x)                                                      \
    EACH_ROW(y, height) {                                                                                    \
        __typeof__(result) *out = ROW_OF(result, tiles[0], y);                                               \
        const T *as = ROW_OF(T, tiles[1], y), *bs = ROW_OF(T, tiles[2], y);                                  \
        __attribute__((unused)) const T first_a = *as, first_b = *bs;                                        \
        EACH_LANE(x, width) {                                                                                \
            T a = (a_of_x), b = (b_of_x);                                                                    \
            out[x] = (result)(expression);                                                                   \
        }                                                                                                    \
    }

#define DEFINE_MAP_2(name, type, result, expression)                                                         \
    TILE_MAP(name) {                                                                                         \
        ROW_TYPES(type);                                                                                     \
        if (!tiles[2].column) {                                                                              \
            BINARY_ROWS(result, expression, as[x], first_b)                                                  \
        } else if (!tiles[1].column) {                                                                       \
            BINARY_ROWS(result, expression, first_a, bs[x])                                                  \
        } else {                                                                                             \
            BINARY_ROWS(result, expression, as[x], bs[x])                                                    \
        }                                                                                                    \
    }

#define DEFINE_FLOAT_MAPS(name, arity, expression)                                                           \
    DEFINE_MAP_##arity(map_##name##_F32, F32, F32, expression)                                               \
        DEFINE_MAP_##arity(map_##name##_F64, F64, F64, expression)
#define DEFINE_INTEGER_MAPS(name, arity, expression)                                                         \
    DEFINE_MAP_##arity(map_##name##_I32, I32, I32, expression)                                               \
        DEFINE_MAP_##arity(map_##name##_I64, I64, I64, expression)
#define DEFINE_COMPARISON_MAPS(name, arity, expression)                                                      \
    DEFINE_MAP_2(map_##name##_F32, F32, I32, expression)                                                     \
    DEFINE_MAP_2(map_##name##_F64, F64, I32, expression)                                                     \
    DEFINE_MAP_2(map_##name##_I32, I32, I32, expression)                                                     \
    DEFINE_MAP_2(map_##name##_I64, I64, I32, expression)

BXI_FLOAT_ROWS(DEFINE_FLOAT_MAPS)
BXI_INTEGER_ROWS(DEFINE_INTEGER_MAPS)
BXI_COMPARISON_ROWS(DEFINE_COMPARISON_MAPS)

#define WHERE_ROWS(a_of_x, b_of_x, c_of_x)                                                                   \
    EACH_ROW(y, height) {                                                                                    \
        T *out = ROW_OF(T, tiles[0], y);                                                                     \
        const I32 *as = ROW_OF(I32, tiles[1], y);                                                            \
        const T *bs = ROW_OF(T, tiles[2], y), *cs = ROW_OF(T, tiles[3], y);                                  \
        __attribute__((unused)) const T first_b = *bs, first_c = *cs;                                        \
        EACH_LANE(x, width) {                                                                                \
            T b = (b_of_x), c = (c_of_x);                                                                    \
            out[x] = (a_of_x) ? b : c;                                                                       \
        }                                                                                                    \
    }

#define DEFINE_WHERE(type)                                                                                   \
    TILE_MAP(map_WHERE_##type) {                                                                             \
        typedef type T;                                                                                      \
        const int64_t b_step = tiles[2].column, c_step = tiles[3].column;                                    \
        if (!tiles[1].column) {                                                                              \
            WHERE_ROWS(*as, bs[x * b_step], cs[x * c_step])                                                  \
        } else if (b_step && c_step) {                                                                       \
            WHERE_ROWS(as[x], bs[x], cs[x])                                                                  \
        } else if (b_step) {                                                                                 \
            WHERE_ROWS(as[x], bs[x], first_c)                                                                \
        } else if (c_step) {                                                                                 \
            WHERE_ROWS(as[x], first_b, cs[x])                                                                \
        } else {                                                                                             \
            WHERE_ROWS(as[x], first_b, first_c)                                                              \
        }                                                                                                    \
    }

DEFINE_WHERE(F32)
DEFINE_WHERE(F64)
DEFINE_WHERE(I32)
DEFINE_WHERE(I64)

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

#define MAP_ENTRY(name, type) [BXI_##name][BX_##type] = map_##name##_##type,
#define FLOAT_MAP_ENTRIES(name, ...) MAP_ENTRY(name, F32) MAP_ENTRY(name, F64)
#define INTEGER_MAP_ENTRIES(name, ...) MAP_ENTRY(name, I32) MAP_ENTRY(name, I64)
#define EVERY_MAP_ENTRY(name, ...) FLOAT_MAP_ENTRIES(name, 0) INTEGER_MAP_ENTRIES(name, 0)

#define MAP_ENTRIES                                                                                          \
    BXI_FLOAT_ROWS(FLOAT_MAP_ENTRIES)                                                                        \
    BXI_INTEGER_ROWS(INTEGER_MAP_ENTRIES)                                                                    \
    BXI_COMPARISON_ROWS(EVERY_MAP_ENTRY) EVERY_MAP_ENTRY(WHERE, 3) MAP_ENTRY(PHILOX, I64)

#endif
