/* A matrix product for any strides, blocked for registers and the first-level cache. */
#ifndef BORAX_BACKEND_CPU_VECTOR_GEMM_H
#define BORAX_BACKEND_CPU_VECTOR_GEMM_H

#include "backend/cpu/vector/gemv.h"

enum {
    BLOCK_ROWS = 4,
    PANEL_DEPTH = 128,
};

/* Two vectors' width of b is packed as a panel, and multiplied with a few rows of a at a time. */
#define DEFINE_PRODUCT(type)                                                                                 \
    typedef union type##_panel_row {                                                                         \
        type##_vector vectors[2];                                                                            \
        type lanes[2 * (VECTOR_BYTES / sizeof(type))];                                                       \
    } type##_panel_row;                                                                                      \
    SPECIALISED void multiply_block_##type(const bxi_gemm_problem *part, const type##_panel_row *panel,      \
                                           int64_t top, const int rows) {                                    \
        type##_vector low[BLOCK_ROWS] = {{0}}, high[BLOCK_ROWS] = {{0}};                                     \
        for (int64_t k = 0; k < part->k; k++) {                                                              \
            UNROLLED(i, rows) {                                                                              \
                type a = ROW_OF(type, part->a, top + i)[k * part->a.column];                                 \
                low[i] += a * panel[k].vectors[0];                                                           \
                high[i] += a * panel[k].vectors[1];                                                          \
            }                                                                                                \
        }                                                                                                    \
        UNROLLED(i, rows) {                                                                                  \
            type##_panel_row sums = {{low[i], high[i]}};                                                     \
            __typeof__(type) *out = ROW_OF(type, part->c, top + i);                                          \
            for (int64_t j = 0, x = 0; j < 2 && x < part->n; j++, x += LANES_OF(type)) {                     \
                int64_t lanes = bxi_smaller(LANES_OF(type), part->n - x);                                    \
                if (part->accumulate) sums.vectors[j] += LOAD_LANES(type, out + x, lanes);                   \
                STORE_LANES(type, out + x, sums.vectors[j], lanes);                                          \
            }                                                                                                \
        }                                                                                                    \
    }                                                                                                        \
    static void multiply_panel_##type(bxi_gemm_problem part) {                                               \
        type##_panel_row panel[PANEL_DEPTH];                                                                 \
        EACH_ROW(k, part.k) {                                                                                \
            const type *b = ROW_OF(type, part.b, k);                                                         \
            panel[k].vectors[0] = panel[k].vectors[1] = (type##_vector){0};                                  \
            if (part.b.column == 1) {                                                                        \
                const int64_t lanes = LANES_OF(type);                                                        \
                panel[k].vectors[0] = LOAD_LANES(type, b, bxi_smaller(lanes, part.n));                       \
                if (part.n > lanes) panel[k].vectors[1] = LOAD_LANES(type, b + lanes, part.n - lanes);       \
                continue;                                                                                    \
            }                                                                                                \
            for (int64_t x = 0; x < part.n; x++) panel[k].lanes[x] = b[x * part.b.column];                   \
        }                                                                                                    \
        int64_t top = 0;                                                                                     \
        for (; top + BLOCK_ROWS <= part.m; top += BLOCK_ROWS)                                                \
            multiply_block_##type(&part, panel, top, BLOCK_ROWS);                                            \
        for (; top < part.m; top++) multiply_block_##type(&part, panel, top, 1);                             \
    }                                                                                                        \
    static void multiply_##type(const bxi_gemm_problem *product) {                                           \
        if ((product->m == 1 || product->n == 1) && multiply_vector_##type(*product)) return;                \
        const int64_t width = sizeof(type##_panel_row) / sizeof(type);                                       \
        for (int64_t k = 0; k < product->k; k += PANEL_DEPTH)                                                \
            for (int64_t left = 0; left < product->n; left += width) {                                       \
                bxi_gemm_problem part = *product;                                                            \
                part.k = bxi_smaller(PANEL_DEPTH, product->k - k);                                           \
                part.n = bxi_smaller(width, product->n - left);                                              \
                part.a.data = (type *)part.a.data + k * part.a.column;                                       \
                part.b.data = ROW_OF(type, part.b, k) + left * part.b.column;                                \
                part.c.data = (type *)part.c.data + left;                                                    \
                part.accumulate |= k > 0;                                                                    \
                multiply_panel_##type(part);                                                                 \
            }                                                                                                \
    }

DEFINE_PRODUCT(F32)
DEFINE_PRODUCT(F64)

#define PRODUCT_ENTRIES [BX_F32] = multiply_F32, [BX_F64] = multiply_F64

#endif
