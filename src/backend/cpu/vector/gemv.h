/* Products of a matrix with one vector, which read the matrix once and as it lies. */
#ifndef BORAX_BACKEND_CPU_VECTOR_GEMV_H
#define BORAX_BACKEND_CPU_VECTOR_GEMV_H

#include "backend/cpu/vector/lanes.h"

enum {
    DOT_ROWS = 8,
    PARTIAL_SUMS = 4,
};

/* The last function takes a product whose m or n is 1, and declines strides that suit neither of the others.
 */
#define DEFINE_VECTOR_PRODUCTS(type)                                                                         \
    SPECIALISED void store_total_##type(const bxi_gemm_problem *product, int64_t row, type total) {          \
        __typeof__(type) *out = ROW_OF(type, product->c, row);                                               \
        *out = product->accumulate ? *out + total : total;                                                   \
    }                                                                                                        \
    SPECIALISED type add_lanes_##type(type##_vector lanes) {                                                 \
        typedef __typeof__(type) quarter __attribute__((vector_size(16)));                                   \
        union {                                                                                              \
            type##_vector whole;                                                                             \
            quarter parts[VECTOR_BYTES / 16];                                                                \
        } split = {lanes};                                                                                   \
        quarter sum = split.parts[0];                                                                        \
        UNROLLED(i, VECTOR_BYTES / 16 - 1) sum += split.parts[i + 1];                                        \
        type total = sum[0];                                                                                 \
        UNROLLED(i, (int64_t)(sizeof sum / sizeof total) - 1) total += sum[i + 1];                           \
        return total;                                                                                        \
    }                                                                                                        \
    SPECIALISED void dot_rows_##type(const bxi_gemm_problem *product, int64_t top, const int rows) {         \
        type##_vector sums[DOT_ROWS];                                                                        \
        UNROLLED(i, rows) sums[i] = (type##_vector){0};                                                      \
        for (int64_t k = 0; k < product->k; k += LANES_OF(type)) {                                           \
            int64_t lanes = bxi_smaller(LANES_OF(type), product->k - k);                                     \
            type##_vector b = LOAD_LANES(type, (type *)product->b.data + k, lanes);                          \
            UNROLLED(i, rows) sums[i] += LOAD_LANES(type, ROW_OF(type, product->a, top + i) + k, lanes) * b; \
        }                                                                                                    \
        UNROLLED(i, rows) store_total_##type(product, top + i, add_lanes_##type(sums[i]));                   \
    }                                                                                                        \
    /* a's rows and b are contiguous. */                                                                     \
    static void multiply_by_rows_##type(bxi_gemm_problem product) {                                          \
        int64_t top = 0;                                                                                     \
        for (; top + DOT_ROWS <= product.m; top += DOT_ROWS) dot_rows_##type(&product, top, DOT_ROWS);       \
        for (; top < product.m; top++) dot_rows_##type(&product, top, 1);                                    \
    }                                                                                                        \
    /* a's columns are contiguous. */                                                                        \
    static void multiply_by_columns_##type(bxi_gemm_problem product) {                                       \
        for (int64_t top = 0; top < product.m; top += LANES_OF(type)) {                                      \
            int64_t lanes = bxi_smaller(LANES_OF(type), product.m - top);                                    \
            type##_vector sums[PARTIAL_SUMS] = {{0}};                                                        \
            for (int64_t k = 0; k < product.k; k += PARTIAL_SUMS) UNROLLED(i, PARTIAL_SUMS) {                \
                    if (k + i >= product.k) break;                                                           \
                    sums[i] +=                                                                               \
                        LOAD_LANES(type, (type *)product.a.data + top + (k + i) * product.a.column, lanes) * \
                        *ROW_OF(type, product.b, k + i);                                                     \
                }                                                                                            \
            type##_vector totals = (sums[0] + sums[1]) + (sums[2] + sums[3]);                                \
            for (int64_t i = 0; i < lanes; i++) store_total_##type(&product, top + i, totals[i]);            \
        }                                                                                                    \
    }                                                                                                        \
    static bool multiply_vector_##type(bxi_gemm_problem product) {                                           \
        if (product.n > 1)                                                                                   \
            product = (bxi_gemm_problem){product.n,                                                          \
                                         product.m,                                                          \
                                         product.k,                                                          \
                                         bxi_tile_transposed(product.b),                                     \
                                         bxi_tile_transposed(product.a),                                     \
                                         bxi_tile_transposed(product.c),                                     \
                                         product.accumulate};                                                \
        if (product.a.column == 1 && product.b.row == 1)                                                     \
            multiply_by_rows_##type(product);                                                                \
        else if (product.a.row == 1)                                                                         \
            multiply_by_columns_##type(product);                                                             \
        else                                                                                                 \
            return false;                                                                                    \
        return true;                                                                                         \
    }

DEFINE_VECTOR_PRODUCTS(F32)
DEFINE_VECTOR_PRODUCTS(F64)

#endif
