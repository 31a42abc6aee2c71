/* What the kernel for products on Hopper's tensor cores is told. Spatial axes go fastest first. */
#ifndef BORAX_CUDA_HOPPER_PRODUCT_SHARED_H
#define BORAX_CUDA_HOPPER_PRODUCT_SHARED_H

enum {
    BXI_TILE_SPATIAL = 3,
    BXI_TILE_PAIRS = 2,
    BXI_TILE_ROW_AXES = 4,
    BXI_TILE_ARRAYS = 16,
    BXI_TILE_SCALARS = 32,
    BXI_TILE_PACK = 8,  /* the columns that one thread finishes */
    BXI_TILE_PANEL = 64 /* the rows of one tensor-core product, and the columns of a transposed panel */
};

/* How a factor lies in memory. */
typedef enum bxi_factor_form {
    BXI_FACTOR_ALONG_TERMS, /* matrices in which the terms of a sum are neighbours */
    BXI_FACTOR_ACROSS_TERMS,
    BXI_FACTOR_PATCHES, /* of channels-last images, one tap at a time */
} bxi_factor_form;

/* Two factors. A step multiplies 128 bytes of terms: one chunk of the channels at one tap. */
typedef struct bxi_tile_pair {
    bxi_cuda_tensor_map left, right;
    bxi_cuda_axis taps[BXI_TILE_SPATIAL], chunks;
    int steps, line_step; /* the second is the rows of x between the two lines of a tile that pools */
    int stride[BXI_TILE_SPATIAL], lower[BXI_TILE_SPATIAL], tap_step[BXI_TILE_SPATIAL];
    int first_layer, layer_steps[BXI_TILE_SPATIAL]; /* of the right factor, which has a layer for each tap */
} bxi_tile_pair;

typedef struct bxi_tile_array {
    long long origin; /* an address, or for an array without storage its offset */
    long long column_stride, strides[BXI_TILE_ROW_AXES];
} bxi_tile_array;

/* A prologue or an epilogue. */
typedef struct bxi_tile_loop_arguments {
    int columns;
    int live_width; /* of the rows' first axis, which strips pad */
    bxi_cuda_axis row_axes[BXI_TILE_ROW_AXES];
    bxi_cuda_scalar scalars[BXI_TILE_SCALARS];
    bxi_tile_array arrays[BXI_TILE_ARRAYS];
} bxi_tile_loop_arguments;

typedef struct bxi_tile_arguments {
    /* Tiles are numbered along the minor axis, then the major one, then by layer. */
    bxi_cuda_axis minor_tiles, major_tiles;
    int tiles, tiles_down, rows, columns;
    int steps, slice_steps;                /* of a whole sum, and of the share of one layer or block */
    int left_layer_step, right_layer_step; /* zero for a factor that all layers share */
    int goes_down;                         /* the minor axis runs down the rows */
    int keeps_column;                      /* all of a block's tiles have the same columns */
    int has_settled_right;                 /* no kernel that is still running writes the right factors */
    bxi_cuda_axis pixels[BXI_TILE_SPATIAL];

    const void *bias;
    long long bias_stride;
    float *partials; /* [quantity, part, column] of column sums, or [layer, row, column] of sliced sums */
    long long parts, first_part;

    bxi_tile_loop_arguments epilogue;
    bxi_tile_pair pairs[BXI_TILE_PAIRS];
} bxi_tile_arguments;

/* A kernel without a prologue takes only the first member. */
typedef struct bxi_prepared_tile_arguments {
    bxi_tile_arguments product;
    int stores_left;
    bxi_tile_loop_arguments prologue;
} bxi_prepared_tile_arguments;

#endif
