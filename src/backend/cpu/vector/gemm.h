/* Matrix products for any strides, without packed weights or a library. */
#ifndef BORAX_BACKEND_CPU_VECTOR_GEMM_H
#define BORAX_BACKEND_CPU_VECTOR_GEMM_H

#include "backend/cpu/vector/lanes.h"

enum {
    BLOCK_ROWS = 4,
    PANEL_DEPTH = 128,
    DOT_ROWS = 8,
    PARTIAL_SUMS = 4,
};

/* The transpose of a b is the transpose of b times that of a. */
static inline bxi_gemm_problem transposed_product(const bxi_gemm_problem *product) {
    return (bxi_gemm_problem){.m = product->n,
                              .n = product->m,
                              .k = product->k,
                              .a = bxi_tile_transposed(product->b),
                              .b = bxi_tile_transposed(product->a),
                              .c = bxi_tile_transposed(product->c),
                              .accumulate = product->accumulate};
}

#define T F32
#define VECTOR F32_vector
#define TYPED(name) name##_F32
#include "backend/cpu/vector/typed_gemm.h"

#define T F64
#define VECTOR F64_vector
#define TYPED(name) name##_F64
#include "backend/cpu/vector/typed_gemm.h"

/* ---- bf16. A 32-bit lane holds two elements, and each is the upper half of an f32 ---- */

SPECIALISED F32_vector first_halves(F32_vector pairs) {
    typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
    return (F32_vector)((words)pairs << 16);
}

SPECIALISED F32_vector second_halves(F32_vector pairs) {
    return (F32_vector)((I32_vector)pairs & ~0xffff);
}

SPECIALISED void add_pairs(F32_vector *sums, const bxi_gemm_problem *product, int64_t top, int64_t pair,
                           int64_t lanes, const int rows) {
    F32_vector b = load_words((const BF16 *)product->b.data + 2 * pair, lanes);
    UNROLLED(i, rows) {
        F32_vector a = load_words(ROW_OF(BF16, product->a, top + i) + 2 * pair, lanes);
        sums[i] += first_halves(a) * first_halves(b);
        sums[i] += second_halves(a) * second_halves(b);
    }
}

SPECIALISED void dot_rows_BF16(const bxi_gemm_problem *product, int64_t top, const int rows) {
    const int64_t pairs = product->k / 2, last = product->k - 1;
    F32_vector sums[DOT_ROWS];
    UNROLLED(i, rows) sums[i] = (F32_vector){0};
    int64_t pair = 0;
    for (; pair + LANES_OF(F32) <= pairs; pair += LANES_OF(F32))
        add_pairs(sums, product, top, pair, LANES_OF(F32), rows);
    if (pair < pairs) add_pairs(sums, product, top, pair, pairs - pair, rows);
    UNROLLED(i, rows) {
        float total = add_lanes_F32(sums[i]);
        if (product->k % 2)
            total += bxi_bf16_to_float(ROW_OF(BF16, product->a, top + i)[last]) *
                     bxi_bf16_to_float(((const BF16 *)product->b.data)[last]);
        store_total_F32(product, top + i, total);
    }
}

static inline void dot_products_BF16(const bxi_gemm_problem *given) {
    const bxi_gemm_problem product = given->n > 1 ? transposed_product(given) : *given;
    int64_t top = 0;
    for (; top + DOT_ROWS <= product.m; top += DOT_ROWS) dot_rows_BF16(&product, top, DOT_ROWS);
    for (; top < product.m; top++) dot_rows_BF16(&product, top, 1);
}

#endif
