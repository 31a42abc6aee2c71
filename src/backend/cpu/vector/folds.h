/* Reductions of one tile. The order of operations is the same for every instruction set. */
#ifndef BORAX_BACKEND_CPU_VECTOR_FOLDS_H
#define BORAX_BACKEND_CPU_VECTOR_FOLDS_H

#include "backend/cpu/vector/common.h"

enum {
    FOLD_LANES = 16,
    WIDE_FOLD_LANES = 4 * FOLD_LANES,
    FOLD_COLUMNS = 256,
};

#define FOLD_SUM(a, b) ((a) + (b))
#define FOLD_PROD(a, b) ((a) * (b))
#define FOLD_MAX(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define FOLD_MIN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

/* An extreme is the same in any order, so a long row's is found four vectors at a time, with less waiting. */
#define IS_EXTREME_SUM false
#define IS_EXTREME_PROD false
#define IS_EXTREME_MAX true
#define IS_EXTREME_MIN true

/* Defines fold_rows_SUM_F32 and the like. `element` and `total` are unsigned where the fold must wrap. */
#define DEFINE_FOLDS(name, type, element, total)                                                             \
    SPECIALISED element fold_row_##name##_##type(const element *in, int64_t width) {                         \
        element result = in[0];                                                                              \
        int64_t x = 1;                                                                                       \
        if (width >= FOLD_LANES) {                                                                           \
            element lanes[FOLD_LANES];                                                                       \
            EACH_LANE(i, FOLD_LANES) lanes[i] = in[i];                                                       \
            x = FOLD_LANES;                                                                                  \
            if (IS_EXTREME_##name && width >= 2 * WIDE_FOLD_LANES) {                                         \
                element wide[WIDE_FOLD_LANES];                                                               \
                EACH_LANE(i, WIDE_FOLD_LANES) wide[i] = in[i];                                               \
                for (x = WIDE_FOLD_LANES; x + WIDE_FOLD_LANES <= width; x += WIDE_FOLD_LANES)                \
                    EACH_LANE(i, WIDE_FOLD_LANES) wide[i] = FOLD_##name(wide[i], in[x + i]);                 \
                for (const element *part = wide; part < wide + WIDE_FOLD_LANES; part += FOLD_LANES)          \
                    EACH_LANE(i, FOLD_LANES) lanes[i] = FOLD_##name(lanes[i], part[i]);                      \
            }                                                                                                \
            for (; x + FOLD_LANES <= width; x += FOLD_LANES)                                                 \
                EACH_LANE(i, FOLD_LANES) lanes[i] = FOLD_##name(lanes[i], in[x + i]);                        \
            EACH_LANE(i, 8) lanes[i] = FOLD_##name(lanes[i], lanes[i + 8]);                                  \
            EACH_LANE(i, 4) lanes[i] = FOLD_##name(lanes[i], lanes[i + 4]);                                  \
            element even = FOLD_##name(lanes[0], lanes[2]), odd = FOLD_##name(lanes[1], lanes[3]);           \
            result = FOLD_##name(even, odd);                                                                 \
        }                                                                                                    \
        for (; x < width; x++) result = FOLD_##name(result, in[x]);                                          \
        return result;                                                                                       \
    }                                                                                                        \
    static void fold_rows_##name##_##type(void *totals, int64_t total_stride, const bxi_tile *tile,          \
                                          int64_t height, int64_t width) {                                   \
        EACH_ROW(y, height) {                                                                                \
            __typeof__(total) *out = (total *)totals + y * total_stride;                                     \
            total row = fold_row_##name##_##type(ROW_OF(element, *tile, y), width);                          \
            *out = FOLD_##name(*out, row);                                                                   \
        }                                                                                                    \
    }                                                                                                        \
    static void fold_columns_##name##_##type(void *totals, const bxi_tile *tile, int64_t height,             \
                                             int64_t width) {                                                \
        for (int64_t left = 0; left < width; left += FOLD_COLUMNS) {                                         \
            const int64_t count = bxi_smaller(FOLD_COLUMNS, width - left);                                   \
            __typeof__(total) *out = (total *)totals + left;                                                 \
            element columns[FOLD_COLUMNS];                                                                   \
            const element *in = ROW_OF(element, *tile, 0) + left;                                            \
            EACH_LANE(x, count) columns[x] = in[x];                                                          \
            for (int64_t y = 1; y < height; y++) {                                                           \
                in += tile->row;                                                                             \
                EACH_LANE(x, count) columns[x] = FOLD_##name(columns[x], in[x]);                             \
            }                                                                                                \
            EACH_LANE(x, count) {                                                                            \
                total before = out[x], column = columns[x];                                                  \
                out[x] = FOLD_##name(before, column);                                                        \
            }                                                                                                \
        }                                                                                                    \
    }

#define FOLD_TYPES(ROW, name, i32, i64)                                                                      \
    ROW(name, F32, F32, F64) ROW(name, F64, F64, F64) ROW(name, I32, i32, i64) ROW(name, I64, i64, i64)
#define FOLD_ROWS(ROW)                                                                                       \
    FOLD_TYPES(ROW, SUM, uint32_t, uint64_t)                                                                 \
    FOLD_TYPES(ROW, PROD, uint32_t, uint64_t)                                                                \
    FOLD_TYPES(ROW, MAX, I32, I64)                                                                           \
    FOLD_TYPES(ROW, MIN, I32, I64)

FOLD_ROWS(DEFINE_FOLDS)

/* Without its sign, a float is ordered as its bits are, with NaN above infinity. */
static inline float largest_magnitude(const float *values, int64_t count) {
    typedef int32_t bits __attribute__((may_alias));
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        int32_t magnitude = ((const bits *)values)[i] & INT32_MAX;
        largest = magnitude > largest ? magnitude : largest;
    }
    return bxi_bits_float((uint32_t)largest);
}

#define FOLD_ENTRY(name, type, element, total)                                                               \
    [BXI_REDUCE_##name -                                                                                     \
        BXI_REDUCE_SUM][BX_##type] = {fold_rows_##name##_##type, fold_columns_##name##_##type},
#define FOLD_ENTRIES FOLD_ROWS(FOLD_ENTRY)

#endif
