/*
 * Products on AMX's eight tile registers, each of 16 rows of 16 words. A block of 32 by 32 sums takes four,
 * and each factor two. Panels are laid out as for AVX-512, whose loop takes what is too low for a tile.
 */
#define VECTOR_BYTES 64
#include "backend/cpu/vector/narrow_runs.h"

enum {
    SIDE = 16,
    TILES = 8,
    LINE_BYTES = 64,
};

/* The instructions take these as literal text. */
#define UPPER_LEFT 0
#define UPPER_RIGHT 1
#define LOWER_LEFT 2
#define LOWER_RIGHT 3
#define UPPER_A 4
#define LOWER_A 5
#define LEFT_B 6
#define RIGHT_B 7

/* GCC's intrinsics do not say that they touch memory. */
#define ORDER_MEMORY() __asm__ volatile("" ::: "memory")

typedef struct tile_configuration {
    uint8_t palette, first_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} tile_configuration;

static void configure_tiles(void) {
    tile_configuration configuration = {.palette = 1};
    for (int tile = 0; tile < TILES; tile++) {
        configuration.row_bytes[tile] = SIDE * BXI_WORD_BYTES;
        configuration.rows[tile] = SIDE;
    }
    __asm__ volatile("ldtilecfg %0" : : "m"(configuration));
}

static void release_tiles(void) {
    _tile_release();
}

#define ADD_DOTS(sums, a, b)                                                                                 \
    do {                                                                                                     \
        if (is_bf16)                                                                                         \
            _tile_dpbf16ps(sums, a, b);                                                                      \
        else                                                                                                 \
            _tile_dpbusd(sums, a, b);                                                                        \
    } while (0)

/* Two tiles' first rows, which may be fewer than 16 apart. */
typedef struct row_pair {
    int64_t upper, lower;
} row_pair;

/* A tile that has only some of its columns goes through memory of its own. */
#define STORE_TILE(tile, row, column)                                                                        \
    do {                                                                                                     \
        int32_t *target = product->c + (row)*product->c_pitch + (column);                                    \
        if ((column) + SIDE <= product->columns) {                                                           \
            _tile_stored(tile, target, product->c_pitch *BXI_WORD_BYTES);                                    \
            break;                                                                                           \
        }                                                                                                    \
        I32_vector whole[SIDE];                                                                              \
        _tile_stored(tile, whole, sizeof *whole);                                                            \
        __asm__ volatile("" : "=m"(whole));                                                                  \
        EACH_ROW(y, SIDE)                                                                                    \
        STORE_LANES(I32, target + y * product->c_pitch, whole[y], product->columns - (column));              \
    } while (0)

SPECIALISED void multiply_block(const bxi_narrow_product *product, row_pair rows, const char **ahead,
                                int64_t lines, const bool is_tall, const bool is_wide, const bool is_bf16) {
    const int32_t *start = product->start, *b = product->b;
    const int64_t a_pitch = product->a_pitch, b_pitch = product->width * BXI_WORD_BYTES;
    const char *upper = product->a + rows.upper * a_pitch, *lower = product->a + rows.lower * a_pitch;
    _tile_loadd(UPPER_LEFT, start, 0);
    if (is_wide) _tile_loadd(UPPER_RIGHT, start + SIDE, 0);
    if (is_tall) _tile_loadd(LOWER_LEFT, start, 0);
    if (is_tall && is_wide) _tile_loadd(LOWER_RIGHT, start + SIDE, 0);
    for (int64_t k = 0; k < product->words; k += SIDE, b += SIDE * product->width) {
        _tile_loadd(UPPER_A, upper + k * BXI_WORD_BYTES, a_pitch);
        _tile_loadd(LEFT_B, b, b_pitch);
        ADD_DOTS(UPPER_LEFT, UPPER_A, LEFT_B);
        if (is_wide) _tile_loadd(RIGHT_B, b + SIDE, b_pitch);
        if (is_wide) ADD_DOTS(UPPER_RIGHT, UPPER_A, RIGHT_B);
        if (is_tall) _tile_loadd(LOWER_A, lower + k * BXI_WORD_BYTES, a_pitch);
        if (is_tall) ADD_DOTS(LOWER_LEFT, LOWER_A, LEFT_B);
        if (is_tall && is_wide) ADD_DOTS(LOWER_RIGHT, LOWER_A, RIGHT_B);
        for (int64_t i = 0; i < lines; i++, *ahead += LINE_BYTES) __builtin_prefetch(*ahead, 0, 2);
    }
    STORE_TILE(UPPER_LEFT, rows.upper, 0);
    if (is_wide) STORE_TILE(UPPER_RIGHT, rows.upper, SIDE);
    if (is_tall) STORE_TILE(LOWER_LEFT, rows.lower, 0);
    if (is_tall && is_wide) STORE_TILE(LOWER_RIGHT, rows.lower, SIDE);
}

/* The last tile overlaps the one before it. */
SPECIALISED void multiply_tiles(const bxi_narrow_product *product, const bool is_wide, const bool is_bf16) {
    const int64_t last = product->rows - SIDE,
                  turns = bxi_divide_up(product->rows, 2 * SIDE) * product->words / SIDE;
    const int64_t lines = bxi_smaller(product->ahead_bytes / LINE_BYTES / turns, SIDE);
    const char *ahead = product->ahead;
    ORDER_MEMORY();
    for (int64_t top = 0; top < product->rows; top += 2 * SIDE) {
        row_pair rows = {.upper = bxi_smaller(top, last), .lower = bxi_smaller(top + SIDE, last)};
        if (rows.lower > rows.upper)
            multiply_block(product, rows, &ahead, lines, true, is_wide, is_bf16);
        else
            multiply_block(product, rows, &ahead, lines, false, is_wide, is_bf16);
    }
    ORDER_MEMORY();
}

SPECIALISED void multiply_panel(const bxi_narrow_product *product, const bool is_bf16) {
    if (product->rows < SIDE)
        (is_bf16 ? bxi_avx512_bf16 : bxi_avx512_vnni_bytes).multiply(product);
    else if (product->columns > SIDE)
        multiply_tiles(product, true, is_bf16);
    else
        multiply_tiles(product, false, is_bf16);
}

static void multiply_bytes(const bxi_narrow_product *product) {
    multiply_panel(product, false);
}

static void multiply_bf16(const bxi_narrow_product *product) {
    multiply_panel(product, true);
}

#define AMX_PRIMITIVES                                                                                       \
    .lanes = SIDE, .panel_vectors = 2, .block_rows = 2 * SIDE, .word_multiple = SIDE,                        \
    .begin = configure_tiles, .end = release_tiles, .copy_runs = copy_runs

const bxi_narrow_primitives bxi_amx_bytes = {
    .name = "AMX bytes", .sums = BX_I32, .speed = 16, .multiply = multiply_bytes, AMX_PRIMITIVES};
const bxi_narrow_primitives bxi_amx_bf16 = {
    .name = "AMX bf16", .sums = BX_F32, .speed = 8, .multiply = multiply_bf16, AMX_PRIMITIVES};
