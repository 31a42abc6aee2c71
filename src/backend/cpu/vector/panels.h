/* The product of some rows with one panel of packed weights, a block of registers at a time. */
#ifndef BORAX_BACKEND_CPU_VECTOR_PANELS_H
#define BORAX_BACKEND_CPU_VECTOR_PANELS_H

#include "backend/cpu/vector/finish.h"

enum {
    /* A block's sums, a row of the panel and one more value fill the 32 or 16 registers. */
    PANEL_VECTORS = VECTOR_BYTES == 64 ? 4 : 2,
    STEPS = 4, /* along the depth, in one turn of the loop */
};

/* Stops the compiler from keeping a copy of each for every unrolled step, for which it has no registers. */
#define KEEP_IN_REGISTERS(a, b) __asm__("" : "+r"(a), "+r"(b))

/* Spreads the fetching of the next panel over the whole product, so that memory and arithmetic overlap. */
typedef struct lookahead {
    const char *address; /* never read, so it may lie beyond its array */
    int64_t step;
} lookahead;

typedef F32_vector block_sums[BXI_BLOCK_ROWS][PANEL_VECTORS];

SPECIALISED void add_outer_product(block_sums sums, const float *const *a, int64_t k, const float *b,
                                   const int rows, const int vectors) {
    F32_vector weights[PANEL_VECTORS];
    UNROLLED(j, vectors) weights[j] = ((const F32_vector *)b)[j];
    UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] += a[i][k] * weights[j];
}

SPECIALISED void fetch_results(const bxi_panel_product *product, int64_t row, const int vectors) {
    const float *c = product->c.pointers[row] + product->c.offset, *residual = product->finish.residual;
    UNROLLED(j, (vectors * VECTOR_BYTES + 63) / 64) __builtin_prefetch(c + j * 16, 1);
    if (!residual) return;
    UNROLLED(j, (vectors * VECTOR_BYTES + 63) / 64)
    __builtin_prefetch(residual + (c - product->finish.origin) + j * 16);
}

/* Fetches are spread among the steps, since a burst of them would stall. */
SPECIALISED void add_products(block_sums sums, const bxi_panel_product *product, int64_t top, lookahead *next,
                              const int rows, const int vectors) {
    const int64_t a_step = product->a_step, b_step = product->b_step;
    const float *b = product->b;
    const char *address = next->address;
    for (int64_t tap = 0, fetched = 0; tap < product->taps; tap++) {
        const float *a[BXI_BLOCK_ROWS];
        UNROLLED(i, rows) a[i] = product->a.pointers[tap * product->a.tap_stride + top + i];
        int64_t k = product->a.offset, left = product->depth;
        for (; left >= STEPS; left -= STEPS) {
            if (__builtin_expect(fetched < rows, 0)) fetch_results(product, top + fetched++, vectors);
            UNROLLED(step, STEPS) {
                if (step < vectors * VECTOR_BYTES / 32) __builtin_prefetch(address + 64 * step, 0, 2);
                add_outer_product(sums, a, k, b, rows, vectors);
                k += a_step;
                b += b_step;
                KEEP_IN_REGISTERS(k, b);
            }
            address += next->step;
        }
        for (; left > 0; left--, k += a_step, b += b_step) add_outer_product(sums, a, k, b, rows, vectors);
    }
    next->address = address;
}

SPECIALISED void clamp_block(block_sums sums, const int rows, const int vectors, const bxi_clamp *clamp,
                             const bxi_clamp_kind kind) {
    UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] = clamped(sums[i][j], clamp, kind);
}

SPECIALISED void store_block(block_sums sums, const bxi_panel_product *product, int64_t top, const int rows,
                             const int vectors, int64_t last_lanes) {
    const bxi_finish finish = product->finish;
    float *c[BXI_BLOCK_ROWS];
    UNROLLED(i, rows) c[i] = product->c.pointers[top + i] + product->c.offset;
    if (finish.bias) UNROLLED(j, vectors) {
            F32_vector bias = load_words(finish.bias + j * LANES, j == vectors - 1 ? last_lanes : LANES);
            UNROLLED(i, rows) sums[i][j] += bias;
        }
    if (finish.residual) UNROLLED(i, rows) UNROLLED(j, vectors) {
            const float *residual = finish.residual + (c[i] - finish.origin);
            sums[i][j] += load_words(residual + j * LANES, j == vectors - 1 ? last_lanes : LANES);
        }
    if (product->accumulate) UNROLLED(i, rows) UNROLLED(j, vectors) {
            sums[i][j] += load_words(c[i] + j * LANES, j == vectors - 1 ? last_lanes : LANES);
        }
    const bxi_clamp *clamp = &product->finish.clamp;
    if (clamp->kind == BXI_CLAMP_LOW)
        clamp_block(sums, rows, vectors, clamp, BXI_CLAMP_LOW);
    else if (clamp->kind == BXI_CLAMP_BOTH)
        clamp_block(sums, rows, vectors, clamp, BXI_CLAMP_BOTH);
    else if (clamp->kind == BXI_CLAMP_GATE)
        clamp_block(sums, rows, vectors, clamp, BXI_CLAMP_GATE);
    UNROLLED(i, rows) UNROLLED(j, vectors) {
        store_words(c[i] + j * LANES, sums[i][j], j == vectors - 1 ? last_lanes : LANES);
    }
}

SPECIALISED void multiply_block(const bxi_panel_product *product, int64_t top, lookahead *next,
                                const int rows, const int vectors) {
    block_sums sums;
    UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] = (F32_vector){0};
    add_products(sums, product, top, next, rows, vectors);
    store_block(sums, product, top, rows, vectors, product->columns - (vectors - 1) * LANES);
}

typedef void block_function(const bxi_panel_product *product, int64_t top, lookahead *next);

/* Defines block_6x4 and so on, for a number of rows and of vectors. */
#define DEFINE_BLOCK(rows, vectors)                                                                          \
    static void block_##rows##x##vectors(const bxi_panel_product *product, int64_t top, lookahead *next) {   \
        multiply_block(product, top, next, rows, vectors);                                                   \
    }
#define BLOCK_ENTRY(rows, vectors) [(vectors)-1][(rows)-1] = block_##rows##x##vectors,

// clang-format off
#define BLOCKS_OF_WIDTH(ROW, vectors) \
    ROW(1, vectors) ROW(2, vectors) ROW(3, vectors) ROW(4, vectors) ROW(5, vectors) ROW(6, vectors)
#if VECTOR_BYTES == 64
#define BLOCK_SHAPES(ROW) BLOCKS_OF_WIDTH(ROW, 1) BLOCKS_OF_WIDTH(ROW, 2) BLOCKS_OF_WIDTH(ROW, 3) BLOCKS_OF_WIDTH(ROW, 4)
#else
#define BLOCK_SHAPES(ROW) BLOCKS_OF_WIDTH(ROW, 1) BLOCKS_OF_WIDTH(ROW, 2)
#endif
// clang-format on

BLOCK_SHAPES(DEFINE_BLOCK)

static void multiply_panel(const bxi_panel_product *product) {
    static block_function *const blocks[PANEL_VECTORS][BXI_BLOCK_ROWS] = {BLOCK_SHAPES(BLOCK_ENTRY)};
    block_function *const *by_rows = blocks[(product->columns - 1) / LANES];
    uint32_t count = (uint32_t)bxi_divide_up(product->rows, BXI_BLOCK_ROWS);
    lookahead next = {.address = (const char *)product->b, .step = 0};
    if (product->ahead) {
        int64_t turns = count * product->taps * (product->depth / STEPS);
        int64_t step = turns ? bxi_divide_up(product->ahead_count * (int64_t)sizeof(float), turns) : 0;
        next = (lookahead){.address = (const char *)product->ahead, .step = bxi_smaller(step, 64 * STEPS)};
    }
    /* Blocks of nearly equal height, since a low one cannot keep the multipliers busy. */
    uint32_t height = (uint32_t)product->rows / count, taller = (uint32_t)product->rows % count;
    for (uint32_t i = 0, top = 0; i < count; i++) {
        uint32_t rows = height + (i < taller);
        by_rows[rows - 1](product, top, &next);
        top += rows;
    }
}

#endif
