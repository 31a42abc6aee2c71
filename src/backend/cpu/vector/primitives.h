/*
 * The vectorised inner loops of loops, filters and unpacked products, as a table of functions. The templates
 * in this folder are compiled once for each instruction set, and each gives one such table.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_PRIMITIVES_H
#define BORAX_BACKEND_CPU_VECTOR_PRIMITIVES_H

#include "backend/cpu/vector/filters.h"
#include "core/dtype.h"
#include "core/opcode.h"

/* bx_dtype_size without the call, for inner loops. */
static inline size_t bxi_element_size(bx_dtype dtype) {
    static const uint8_t sizes[BXI_DTYPE_COUNT] = {
        [BX_F64] = 8, [BX_F32] = 4, [BX_F16] = 2, [BX_BF16] = 2, [BX_I64] = 8,
        [BX_I32] = 4, [BX_I8] = 1,  [BX_U8] = 1,  [BX_BOOL] = 1, [BX_E4M3] = 1};
    return sizes[dtype];
}

static inline void *bxi_advance(const void *data, int64_t elements, bx_dtype dtype) {
    return (char *)data + elements * (int64_t)bxi_element_size(dtype);
}

/* A two-dimensional view. Strides are in elements, and zero where the value is repeated. */
typedef struct bxi_tile {
    void *data;
    int64_t row, column;
} bxi_tile;

static inline bxi_tile bxi_tile_transposed(bxi_tile tile) {
    return (bxi_tile){.data = tile.data, .row = tile.column, .column = tile.row};
}

/*
 * Computes tiles[0] from the tiles after it, each of which is the same memory or apart. Column strides are 1.
 * Where there are several operands, all but one of them may have 0 instead.
 */
typedef void bxi_tile_map(const bxi_tile *tiles, int64_t height, int64_t width);

/* Folds a tile with column stride 1 into totals that are f64 for floats and i64 for integers. */
typedef struct bxi_tile_folds {
    void (*rows)(void *totals, int64_t total_stride, const bxi_tile *tile, int64_t height, int64_t width);
    void (*columns)(void *totals, const bxi_tile *tile, int64_t height, int64_t width);
} bxi_tile_folds;

/* c [m, n] = a [m, k] b [k, n], or c plus that. c's column stride is 1, and k is not zero. */
typedef struct bxi_gemm_problem {
    int64_t m, n, k;
    bxi_tile a, b, c;
    bool accumulate;
} bxi_gemm_problem;

#define BXI_REDUCTION_COUNT (BXI_REDUCE_MIN - BXI_REDUCE_SUM + 1)

typedef struct bxi_primitives {
    /* By the operands' compute dtype, and then by opcode. A where goes by the dtype of its choices. */
    bxi_tile_map *const *maps[BXI_DTYPE_COUNT];
    /* Where not NULL, these replace `maps` with calls to a vector maths library. */
    bxi_tile_map *const *library_maps[BXI_DTYPE_COUNT];
    bxi_tile_map *exp_f32, *erf_f32; /* these replace both; the second may be NULL */
    /* [from][to]: from each compute dtype to any dtype, and from each dtype to its compute dtype. */
    bxi_tile_map *conversions[BXI_DTYPE_COUNT][BXI_DTYPE_COUNT];
    /* Copies with any strides, by the element's size in bytes. */
    bxi_tile_map *moves[sizeof(int64_t) + 1];
    /* memcpy past the caches. Only for use within bxi_parallel, which makes the stores visible. */
    void (*stream)(void *target, const void *source, size_t bytes);
    /* Of `count` floats: NaN if any is, and zero if there are none. */
    float (*largest_magnitude)(const float *values, int64_t count);
    bxi_tile_folds folds[BXI_REDUCTION_COUNT][BXI_DTYPE_COUNT];
    void (*multiply[BXI_DTYPE_COUNT])(const bxi_gemm_problem *product);
    /* For a product whose m or n is 1, with a and b in bf16 and contiguous along k, and c in f32. */
    void (*dot_bf16)(const bxi_gemm_problem *product);
    void (*span_sums[BXI_DTYPE_COUNT])(const bxi_span_pass *pass);
    /* These skip a cell whose weight is zero, since it may hold an infinity. */
    void (*span_sums_with_gaps[BXI_DTYPE_COUNT])(const bxi_span_pass *pass);
    void (*span_maxima[BXI_DTYPE_COUNT])(const bxi_span_pass *pass);
    void (*window_argmax[BXI_DTYPE_COUNT])(const bxi_window_argmax *window);
} bxi_primitives;

/* NULL for what is not a plain elementwise instruction. */
static inline bxi_tile_map *bxi_map_for(const bxi_primitives *primitives, bxi_opcode opcode, bx_dtype dtype) {
    if (opcode == BXI_EXP_GAP) opcode = BXI_EXP;
    if (opcode == BXI_EXP && dtype == BX_F32) return primitives->exp_f32;
    if (opcode == BXI_ERF && dtype == BX_F32 && primitives->erf_f32) return primitives->erf_f32;
    bxi_tile_map *const *library = primitives->library_maps[dtype];
    return library && library[opcode] ? library[opcode] : primitives->maps[dtype][opcode];
}

typedef enum bxi_isa {
    BXI_ISA_PORTABLE,
    BXI_ISA_AVX2,
    BXI_ISA_AVX512,
    BXI_ISA_COUNT
} bxi_isa;

extern const bxi_primitives bxi_portable_primitives, bxi_avx2_primitives, bxi_avx512_primitives;

/* The best instruction set that the processor has and BORAX_CPU_ISA allows. */
bxi_isa bxi_cpu_isa(void);
const char *bxi_isa_name(bxi_isa isa);
const bxi_primitives *bxi_cpu_primitives(void);

/* Copies a tile with any strides. */
static inline void bxi_move_tile(bxi_tile target, bxi_tile source, int64_t height, int64_t width,
                                 bx_dtype dtype) {
    bxi_cpu_primitives()->moves[bxi_element_size(dtype)]((bxi_tile[]){target, source}, height, width);
}

/* Whether a result is too large to be still cached when it is next read, and so is better streamed. */
bool bxi_is_worth_streaming(size_t bytes);

/* For tests: sets the size from which results are streamed. Zero restores the default. */
void bxi_cpu_stream_from(size_t bytes);

/* For tests: makes the next call read BORAX_CPU_ISA again. */
void bxi_cpu_forget_isa(void);

#endif
