/*
 * The inner loops of products whose factors are narrower than their sums: bytes into i32, and bf16 into f32.
 *
 * Processors multiply these a word at a time. A 32-bit word holds four bytes or two bf16 that follow each
 * other along the sum, and one instruction adds the dot product of two words to a lane. So the loops differ
 * only in that instruction, and each that has one gives a table.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_NARROW_PRIMITIVES_H
#define BORAX_BACKEND_CPU_VECTOR_NARROW_PRIMITIVES_H

#include "core/dtype.h"

enum {
    BXI_WORD_BYTES = 4,
    BXI_SIGN_BIT = 0x80, /* flipping it turns an i8 into the u8 that is 128 more, and back */
    BXI_NARROW_RUN = 7,  /* pixels that a depthwise loop holds at once; it divides most images' widths */
    BXI_MOST_NARROW_TABLES = 6,
};

/* c [rows, columns] = start + a [rows, words] b [words, columns]. Bytes are unsigned in a, and signed in b.
 */
typedef struct bxi_narrow_product {
    int64_t rows, columns, words;
    const char *a;
    int64_t a_pitch;   /* in bytes */
    const int32_t *b;  /* aligned */
    int64_t width;     /* of b's rows, in whole vectors */
    const void *start; /* as wide */
    int32_t *c;        /* or floats */
    int64_t c_pitch;
    const char *ahead; /* what a later product will read, to be fetched meanwhile */
    int64_t ahead_bytes;
} bxi_narrow_product;

/* Copies `count` runs of bytes, each byte exclusive-ored with `flip`. */
typedef struct bxi_run_copy {
    char *target;
    const char *source;
    int64_t target_step, source_step, count, bytes;
    uint8_t flip;
} bxi_run_copy;

/*
 * Some pixels of one output row of a depthwise convolution. Each word of a plane has one channel of four rows
 * of the input. A whole run of pixels, and a whole vector of channels, is read from there.
 */
typedef struct bxi_narrow_depthwise {
    const int32_t *words, *weights, *start; /* weights are [plane, tap, padded channels] */
    int64_t planes, plane_step, taps, tap_step, pixels, pixel_step;
    int64_t channels, padded_channels;
    int32_t *sums; /* [pixel, channel] */
} bxi_narrow_depthwise;

typedef struct bxi_narrow_primitives {
    const char *name;
    bx_dtype sums;
    double speed; /* multiplications in the time of one in f32 */
    int64_t lanes, panel_vectors, block_rows;
    int64_t word_multiple; /* that a product's `words` must be */
    int32_t left_offset;   /* that its multiplications subtract from each byte of a */
    /* Optional. A thread calls these around its products. */
    void (*begin)(void);
    void (*end)(void);
    void (*multiply)(const bxi_narrow_product *product);
    void (*copy_runs)(const bxi_run_copy *copy);
    /* These two are for bytes, and optional. The first writes up to a whole vector of words more. */
    void (*interleave)(int32_t *words, const uint8_t *const rows[BXI_WORD_BYTES], int64_t count,
                       uint8_t flip);
    void (*depthwise)(const bxi_narrow_depthwise *row);
} bxi_narrow_primitives;

extern const bxi_narrow_primitives bxi_portable_bytes, bxi_avx2_bytes, bxi_avx_vnni_bytes, bxi_avx512_bytes,
    bxi_avx512_vnni_bytes, bxi_amx_bytes, bxi_arm_dot_bytes, bxi_avx512_bf16, bxi_amx_bf16;

/* The tables for sums of that dtype that the processor can run and BORAX_CPU_ISA allows. Ends with NULL. */
const bxi_narrow_primitives *const *bxi_cpu_narrow_primitives(bx_dtype sums);

#endif
