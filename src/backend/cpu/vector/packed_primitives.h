/*
 * The inner loops of Borax's own f32 convolutions, compiled once for each instruction set.
 *
 * They reach pixels through tables of pointers, so that one loop serves every stride, dilation and padding: a
 * pixel in the padding points at zeros, or at scratch memory if it is written.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_PACKED_PRIMITIVES_H
#define BORAX_BACKEND_CPU_VECTOR_PACKED_PRIMITIVES_H

#include "core/kernel.h"

enum {
    BXI_BLOCK_ROWS = 6, /* of a product, held in registers at once */
    BXI_MOST_PANEL_WIDTH = 64,
    BXI_LINE_FLOATS = 16,  /* in a cache line */
    BXI_DEPTHWISE_RUN = 8, /* pixels of a row, held in registers at once */
    /* Outputs along each axis of a Winograd tile. It has two more inputs, and as many points. */
    BXI_NO_TILE = 0,
    BXI_SMALL_TILE = 2,
    BXI_LARGE_TILE = 4,
};

static inline int64_t bxi_tile_points(int64_t tile) {
    return (tile + 2) * (tile + 2);
}

/* Row r of tap t starts at pointers[t * tap_stride + r] + offset. */
typedef struct bxi_pixel_table {
    float *const *pointers;
    int64_t tap_stride, offset;
} bxi_pixel_table;

typedef enum bxi_clamp_kind {
    BXI_CLAMP_NONE = 0,
    BXI_CLAMP_LOW,  /* max(x, low) */
    BXI_CLAMP_BOTH, /* min(max(x, low), high) */
    BXI_CLAMP_GATE, /* x * min(max(x * slope + offset, low), high) */
} bxi_clamp_kind;

/* NaN stays NaN. */
typedef struct bxi_clamp {
    bxi_clamp_kind kind;
    float low, high, slope, offset;
} bxi_clamp;

/* What is done to sums while they are still in registers: clamp(sum + bias + residual). */
typedef struct bxi_finish {
    const float *bias;     /* by column; may be NULL */
    const float *residual; /* laid out as the results are from `origin` on; may be NULL */
    const float *origin;
    bxi_clamp clamp;
} bxi_finish;

static inline bxi_finish bxi_finish_from(bxi_finish finish, int64_t column) {
    if (finish.bias) finish.bias += column;
    return finish;
}

/* c [rows, columns] = the sum over taps of a [rows, depth] b [depth, columns]. */
typedef struct bxi_panel_product {
    int64_t rows, columns, taps, depth;
    bxi_pixel_table a, c;
    int64_t a_step;     /* between a row's elements */
    const float *b;     /* aligned and padded to whole vectors; the taps follow each other */
    int64_t b_step;     /* between its rows */
    const float *ahead; /* what a later product will read, to be fetched meanwhile; may be NULL */
    int64_t ahead_count;
    bool accumulate;
    bxi_finish finish;
} bxi_panel_product;

/* sums [columns] = vector times matrix, over the listed rows. Rows and sums are whole, aligned vectors. */
typedef struct bxi_sparse_product {
    const float *vector, *matrix;
    const int64_t *rows;
    int64_t count, columns, pitch;
    float *sums;
} bxi_sparse_product;

/*
 * Tiles or filters, the items, after a Winograd transform. Channel x of point p of item i is at
 * data[p * point_stride + i * item_stride + x]. The channels are padded to whole vectors.
 */
typedef struct bxi_points {
    float *data;
    int64_t point_stride, item_stride;
} bxi_points;

/* A Winograd transform between the pixels of some tiles and their points. */
typedef struct bxi_tile_transform {
    int64_t tiles, channels;
    bxi_pixel_table pixels;
    bxi_points points;
    bxi_finish finish;   /* of outputs */
    const float *unused; /* the pointer of outputs that lie outside the image */
} bxi_tile_transform;

/* A Winograd transform between `count` rows of 3x3 filters, whose taps are points too, and their points. */
typedef struct bxi_filter_transform {
    int64_t count, width;
    bxi_points taps, points;
} bxi_filter_transform;

/* One output row of a depthwise convolution, from the `height` rows of the window that lie in the image. */
typedef struct bxi_depthwise_row {
    const void *in; /* at the first of those rows */
    float *weights; /* likewise; [tap, padded channels] */
    float *out;
    int64_t channels, padded_channels, in_width, out_width, height, row_step;
    int64_t window, stride, dilation, pad; /* along the row */
    bool reads_bf16;                       /* `in` points to those; only forward */
    bxi_finish finish;
    /* A weight gradient is faster if it pads dy's row with zeros, but they must not meet an infinity. */
    bool stops_at_end;
} bxi_depthwise_row;

/* Replaces scores by exp(logit - peak), where a logit is scale * score + added, or -infinity from `seen` on.
 */
typedef struct bxi_softmax_row {
    float *scores;      /* both are aligned, and padded to whole vectors */
    const float *added; /* may be NULL. -infinity there hides any score */
    int64_t length, seen;
    float scale;
    float peak, sum; /* results; both are zero if every logit is -infinity */
} bxi_softmax_row;

typedef struct bxi_winograd_transforms {
    void (*inputs_to_points)(const bxi_tile_transform *transform);
    void (*points_to_outputs)(const bxi_tile_transform *transform);
    void (*filters_to_points)(const bxi_filter_transform *transform);
} bxi_winograd_transforms;

typedef struct bxi_packed_primitives {
    int64_t lanes, panel_vectors;
    void (*multiply)(const bxi_panel_product *product);
    void (*multiply_sparse)(const bxi_sparse_product *product);
    bxi_winograd_transforms by_tile[BXI_LARGE_TILE + 1];
    /* Two transposes of the large tile's transforms, for the weight gradient. The second adds to the taps. */
    void (*outputs_to_points)(const bxi_tile_transform *transform);
    void (*points_to_filters)(const bxi_filter_transform *transform);
    void (*exponentiate)(bxi_softmax_row *row);
    void (*depthwise)(const bxi_depthwise_row *row);
    void (*depthwise_weight_gradient)(const bxi_depthwise_row *row); /* reads `out`, and adds to `weights` */
} bxi_packed_primitives;

extern const bxi_packed_primitives bxi_portable_packed, bxi_avx2_packed, bxi_avx512_packed;

const bxi_packed_primitives *bxi_cpu_packed_primitives(void);

#endif
