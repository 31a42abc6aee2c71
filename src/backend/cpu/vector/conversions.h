/* Conversions between dtypes, and strided copies. */
#ifndef BORAX_BACKEND_CPU_VECTOR_CONVERSIONS_H
#define BORAX_BACKEND_CPU_VECTOR_CONVERSIONS_H

#include "backend/cpu/vector/transpose.h"

/* Truncates, and gives zero for NaN. `high` may round up as a float, so only lower values are converted. */
#define SATURATE(type, a, low, high)                                                                         \
    ((a) >= (T)(high) ? (type)(high) : (type)((a) > (T)(low) ? (a) : (a) == (a) ? (T)(low) : 0))

#define FLOAT_TARGETS(ROW, from, a)                                                                          \
    ROW(from, F64, a)                                                                                        \
    ROW(from, F32, a)                                                                                        \
    ROW(from, F16, bxi_float_to_f16((float)(a)))                                                             \
    ROW(from, BF16, bxi_float_to_bf16((float)(a))) ROW(from, E4M3, bxi_float_to_e4m3((float)(a)))

// clang-format off
#define FROM_FLOAT(ROW, from) \
    FLOAT_TARGETS(ROW, from, a) \
    ROW(from, I64, SATURATE(I64, a, INT64_MIN, INT64_MAX)) ROW(from, I32, SATURATE(I32, a, INT32_MIN, INT32_MAX)) \
    ROW(from, I8, SATURATE(I32, a, INT8_MIN, INT8_MAX)) ROW(from, U8, SATURATE(I32, a, 0, UINT8_MAX)) \
    ROW(from, BOOL, a != 0)
#define FROM_INTEGER(ROW, from) \
    FLOAT_TARGETS(ROW, from, a) \
    ROW(from, I64, a) ROW(from, I32, a) ROW(from, I8, a) ROW(from, U8, a) ROW(from, BOOL, a != 0)

#define CONVERSION_ROWS(ROW) \
    FROM_FLOAT(ROW, F64) FROM_FLOAT(ROW, F32) FROM_INTEGER(ROW, I64) FROM_INTEGER(ROW, I32) \
    ROW(F16, F32, bxi_f16_to_float(a)) ROW(BF16, F32, bxi_bf16_to_float(a)) ROW(E4M3, F32, bxi_e4m3_to_float(a)) \
    ROW(I8, I32, a) ROW(U8, I32, a) ROW(BOOL, I32, a != 0)
// clang-format on

/* Defines convert_F32_to_BF16 and so on. */
#define DEFINE_CONVERSION(from, to, expression)                                                              \
    TILE_MAP(convert_##from##_to_##to) {                                                                     \
        typedef from T;                                                                                      \
        EACH_ROW(y, height) {                                                                                \
            __typeof__(to) *out = ROW_OF(to, tiles[0], y);                                                   \
            const T *in = ROW_OF(T, tiles[1], y);                                                            \
            EACH_LANE(x, width) {                                                                            \
                T a = in[x];                                                                                 \
                out[x] = (to)(expression);                                                                   \
            }                                                                                                \
        }                                                                                                    \
    }
CONVERSION_ROWS(DEFINE_CONVERSION)

#define CONVERSION_ENTRY(from, to, expression) [BX_##from][BX_##to] = convert_##from##_to_##to,
#define CONVERSION_ENTRIES CONVERSION_ROWS(CONVERSION_ENTRY)

/* The target's rows and the source's columns are contiguous. */
#define DEFINE_TRANSPOSE(bits)                                                                               \
    SPECIALISED void transpose_4x4_##bits(word##bits *out, int64_t out_row, const word##bits *in,            \
                                          int64_t in_column) {                                               \
        typedef uint##bits##_t quad                                                                          \
            __attribute__((vector_size(4 * sizeof(word##bits)), aligned(1), may_alias));                     \
        quad a = *(const quad *)in, b = *(const quad *)(in + in_column);                                     \
        quad c = *(const quad *)(in + 2 * in_column), d = *(const quad *)(in + 3 * in_column);               \
        quad ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};                          \
        quad cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};                          \
        *(quad *)out = (quad){ab_low[0], ab_low[1], cd_low[0], cd_low[1]};                                   \
        *(quad *)(out + out_row) = (quad){ab_low[2], ab_low[3], cd_low[2], cd_low[3]};                       \
        *(quad *)(out + 2 * out_row) = (quad){ab_high[0], ab_high[1], cd_high[0], cd_high[1]};               \
        *(quad *)(out + 3 * out_row) = (quad){ab_high[2], ab_high[3], cd_high[2], cd_high[3]};               \
    }                                                                                                        \
    static void transpose_##bits(bxi_tile target, bxi_tile source, int64_t height, int64_t width) {          \
        if ((bits) == 32 && transpose_by_vectors(target, source, height, width)) return;                     \
        /* The last block of each axis overlaps the one before it. */                                        \
        for (int64_t top = 0; top < height; top += 4)                                                        \
            for (int64_t left = 0; left < width; left += 4) {                                                \
                int64_t y = bxi_smaller(top, height - 4), x = bxi_smaller(left, width - 4);                  \
                transpose_4x4_##bits(ROW_OF(word##bits, target, y) + x, target.row,                          \
                                     ROW_OF(word##bits, source, y) + x * source.column, source.column);      \
            }                                                                                                \
    }

#define DEFINE_MOVE(bits)                                                                                    \
    typedef uint##bits##_t word##bits __attribute__((may_alias));                                            \
    DEFINE_TRANSPOSE(bits)                                                                                   \
    static void move_rows_##bits(bxi_tile target, bxi_tile source, int64_t height, int64_t width) {          \
        EACH_ROW(y, height) {                                                                                \
            word##bits *out = ROW_OF(word##bits, target, y);                                                 \
            const word##bits *in = ROW_OF(word##bits, source, y), first = *in;                               \
            if (target.column == 1 && source.column == 1) {                                                  \
                EACH_LANE(x, width) out[x] = in[x];                                                          \
            } else if (target.column == 1 && source.column == 0) {                                           \
                EACH_LANE(x, width) out[x] = first;                                                          \
            } else {                                                                                         \
                for (int64_t x = 0; x < width; x++) out[x * target.column] = in[x * source.column];          \
            }                                                                                                \
        }                                                                                                    \
    }                                                                                                        \
    /* The planes of a colour image become its pixels. */                                                    \
    static void interleave_three_##bits(word##bits *out, bxi_tile planes, int64_t width) {                   \
        const word##bits *in = planes.data;                                                                  \
        EACH_LANE(x, width) {                                                                                \
            out[3 * x] = in[x];                                                                              \
            out[3 * x + 1] = in[planes.row + x];                                                             \
            out[3 * x + 2] = in[2 * planes.row + x];                                                         \
        }                                                                                                    \
    }                                                                                                        \
    TILE_MAP(move_##bits) {                                                                                  \
        bxi_tile target = tiles[0], source = tiles[1];                                                       \
        bool blocks = height >= 4 && width >= 4;                                                             \
        if (height == 3 && target.row == 1 && target.column == 3 && source.column == 1)                      \
            interleave_three_##bits(target.data, source, width);                                             \
        else if (blocks && target.column == 1 && source.row == 1 && source.column > 1)                       \
            transpose_##bits(target, source, height, width);                                                 \
        else if (blocks && target.row == 1 && source.column == 1)                                            \
            transpose_##bits(bxi_tile_transposed(target), bxi_tile_transposed(source), width, height);       \
        else                                                                                                 \
            move_rows_##bits(target, source, height, width);                                                 \
    }

DEFINE_MOVE(8)
DEFINE_MOVE(16)
DEFINE_MOVE(32)
DEFINE_MOVE(64)

#endif
