/*
 * The product of some rows of words with one panel of packed weights, a block of registers at a time. The
 * file that includes this has defined BLOCK_ROWS, PANEL_VECTORS, and add_dots(sums, a, b) on vectors of
 * words.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_NARROW_PANELS_H
#define BORAX_BACKEND_CPU_VECTOR_NARROW_PANELS_H

#include "backend/cpu/vector/lanes.h"
#include "backend/cpu/vector/narrow_primitives.h"

enum {
    LANES = LANES_OF(I32),
    MOST_BLOCK_ROWS = 6,
    LINE_BYTES = 64,
};

typedef int32_t unaligned_word __attribute__((aligned(1), may_alias));

/* Spreads the fetching of the next panel over the whole product, so that memory and arithmetic overlap. */
typedef struct lookahead {
    uintptr_t address; /* never read, so it may lie beyond its array */
    int64_t step;
} lookahead;

SPECIALISED void multiply_block(const bxi_narrow_product *product, int64_t top, lookahead *next,
                                const int rows, const int vectors) {
    I32_vector sums[MOST_BLOCK_ROWS][PANEL_VECTORS];
    const unaligned_word *a[MOST_BLOCK_ROWS];
    UNROLLED(i, rows) a[i] = (const unaligned_word *)(product->a + (top + i) * product->a_pitch);
    UNROLLED(i, rows) UNROLLED(j, vectors) {
        sums[i][j] = LOAD_LANES(I32, (const int32_t *)product->start + j * LANES, LANES);
    }
    const int32_t *b = product->b;
    const int64_t words = product->words, width = product->width, step = next->step;
    uintptr_t address = next->address;
    for (int64_t k = 0; k < words; k++, b += width, address += (uintptr_t)step) {
        I32_vector weights[PANEL_VECTORS];
        __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
        UNROLLED(j, vectors) weights[j] = ((const I32_vector *)b)[j];
        UNROLLED(i, rows) {
            I32_vector inputs = a[i][k] + (I32_vector){0};
            UNROLLED(j, vectors) sums[i][j] = add_dots(sums[i][j], inputs, weights[j]);
        }
    }
    next->address = address;
    int32_t *c = product->c + top * product->c_pitch;
    const int64_t last_lanes = product->columns - (vectors - 1) * LANES, pitch = product->c_pitch;
    UNROLLED(i, rows) UNROLLED(j, vectors) {
        STORE_LANES(I32, c + i * pitch + j * LANES, sums[i][j], j == vectors - 1 ? last_lanes : LANES);
    }
}

typedef void block_function(const bxi_narrow_product *product, int64_t top, lookahead *next);

/* Defines block_6x4 and so on, for a number of rows and of vectors. */
#define DEFINE_BLOCK(rows, vectors)                                                                          \
    static void block_##rows##x##vectors(const bxi_narrow_product *product, int64_t top, lookahead *next) {  \
        if ((rows) <= BLOCK_ROWS) multiply_block(product, top, next, rows, vectors);                         \
    }
#define BLOCK_ENTRY(rows, vectors) [(vectors)-1][(rows)-1] = block_##rows##x##vectors,

// clang-format off
#define BLOCKS_OF_WIDTH(ROW, vectors) \
    ROW(1, vectors) ROW(2, vectors) ROW(3, vectors) ROW(4, vectors) ROW(5, vectors) ROW(6, vectors)
#if PANEL_VECTORS == 4
#define BLOCK_SHAPES(ROW) BLOCKS_OF_WIDTH(ROW, 1) BLOCKS_OF_WIDTH(ROW, 2) BLOCKS_OF_WIDTH(ROW, 3) BLOCKS_OF_WIDTH(ROW, 4)
#else
#define BLOCK_SHAPES(ROW) BLOCKS_OF_WIDTH(ROW, 1) BLOCKS_OF_WIDTH(ROW, 2)
#endif
// clang-format on

BLOCK_SHAPES(DEFINE_BLOCK)

static void multiply_panel(const bxi_narrow_product *product) {
    static block_function *const blocks[PANEL_VECTORS][MOST_BLOCK_ROWS] = {BLOCK_SHAPES(BLOCK_ENTRY)};
    block_function *const *by_rows = blocks[(product->columns - 1) / LANES];
    uint32_t count = (uint32_t)bxi_divide_up(product->rows, BLOCK_ROWS);
    lookahead next = {.address = (uintptr_t)product->b};
    if (product->ahead_bytes)
        next = (lookahead){
            .address = (uintptr_t)product->ahead,
            .step = bxi_smaller(bxi_divide_up(product->ahead_bytes, count * product->words), LINE_BYTES)};
    /* Blocks of nearly equal height, since a low one cannot keep the multipliers busy. */
    uint32_t height = (uint32_t)product->rows / count, taller = (uint32_t)product->rows % count;
    for (uint32_t i = 0, top = 0; i < count; i++) {
        uint32_t rows = height + (i < taller);
        by_rows[rows - 1](product, top, &next);
        top += rows;
    }
}

#endif
