/*
 * What the detectors share. Each gives two outputs for its candidates: boxes [N, K, 4], as left, top, right
 * and bottom in fractions of the input, and each class's probability [N, K, classes]. Both are at least f32.
 */
#ifndef BORAX_MODELS_DETECTORS_H
#define BORAX_MODELS_DETECTORS_H

#include "models/tokens.h"

/* A config's text that says which candidates are the answer. Without it, overlapping ones are suppressed. */
#define BXI_SELECTION_KEY "box_selection"
#define BXI_SELECT_BEST_CLASS "best_class" /* every candidate, as its likeliest class */
#define BXI_SELECT_BEST_PAIRS "best_pairs" /* the K likeliest pairs of a candidate and a class */

/* If a config has this number, images keep their shape: the shorter side gets the preprocessing's height,
 * unless the longer would then exceed this. */
#define BXI_LONGEST_SIDE_KEY "longest_edge"

/* Runs the descendant at a formatted path. */
bx_tensor *bxi_run(const bx_module *self, bx_tensor *x, const char *format, ...) BXI_PRINTF(3);

/* [..., 4] as a centre, a width and a height, to the four edges. */
bx_tensor *bxi_corners(bx_tensor *boxes);

/* [4], like `like`: what takes a box from fractions of an image to its pixels. */
bx_tensor *bxi_box_units(const bx_tensor *like, int64_t height, int64_t width);

/* first, first + 1 and so on, in the dtype that `like` is computed in, and on its device. */
bx_tensor *bxi_ramp(const bx_tensor *like, double first, int64_t count);

/* What rows [rows, a] and columns [columns, b] say of each cell, as [rows * columns, a + b]. */
bx_tensor *bxi_cell_table(bx_tensor *rows, bx_tensor *columns, bool has_columns_first);

/* ---- The transformer of DETR and its descendants, with the names that transformers gives its layers ---- */

typedef struct bxi_detr_layer {
    int64_t width, heads, hidden;
    bx_activation activation;
} bxi_detr_layer;

/* Its inputs are queries, keys and values, each [N, count, width]. */
bx_module *bxi_detr_attention(bxi_detr_layer spec);

/*
 * Self-attention, `cross_attention` unless that is NULL, and two dense layers, each added and then
 * normalised. The inputs are tokens and their positions. `cross_attention` gets their sum, and any further
 * inputs.
 */
bx_module *bxi_detr_block(bxi_detr_layer spec, bx_module *cross_attention);

/* "layers.0" and so on, with a relu between each two. */
bx_module *bxi_detr_mlp(int64_t in, int64_t hidden, int64_t out, int depth);

/* ---- FCOS ---- */

/* For each cell of each level, finest first. */
typedef struct bxi_fcos_cells {
    bx_tensor *centres, *strides; /* [K, 2], as x and y, and [K, 1], in the input's pixels */
    bx_tensor *boxes, *logits;    /* [N, K, 4], likewise, and [N, K, classes] */
    double finest_stride, coarsest_stride;
} bxi_fcos_cells;

/* The side of the box that a level suits best, in its cells. */
#define BXI_FCOS_CELLS_PER_BOX 6

bool bxi_is_fcos(const bx_module *model);

/* What a loss needs of the forward pass. The tensors belong to the innermost scope. */
bxi_fcos_cells bxi_fcos_run(bx_module *model, bx_tensor *images);

/* The two outputs, from that. */
void bxi_fcos_outputs(const bxi_fcos_cells *cells, const bx_tensor *images, bx_tensor **outputs);

#endif
