/*
 * How a layer is quantised. It hangs on the layer's weight, which stays a float: each call rounds the input
 * and the weight to their levels, and the compiler then folds the weight's and multiplies the levels.
 */
#ifndef BORAX_NN_QUANTISER_H
#define BORAX_NN_QUANTISER_H

#include "nn/module.h"
#include "ops/layer.h"

/* The levels of a layer's input: u8 beside weights of i8, and e4m3 beside e4m3. */
typedef struct bxi_input_levels {
    double scale, zero;
} bxi_input_levels;

/* Counted, and unchanged once a variable has it. Its tensors are f32 vectors on the CPU, or NULL. */
typedef struct bxi_quantiser {
    bxi_stand_in stand_in;
    bxi_layer_kind kind;
    bx_dtype dtype; /* of the weight's levels */
    bxi_input_levels input;
    bx_tensor *smoothing;  /* multiplies each channel of the input, and divides the weights that meet it */
    bx_tensor *correction; /* is added to the bias */
    bool rounds_shortcut;  /* a sum that skips this layer takes the input as it is rounded here */
} bxi_quantiser;

/* With no tensors yet. NULL on failure. */
bxi_quantiser *bxi_quantiser_new(bxi_layer_kind kind, bx_dtype dtype);

static inline bxi_quantiser *bxi_quantiser_of(const bx_tensor *weight) {
    return (bxi_quantiser *)bxi_stand_in_of(weight);
}

/* Takes over the reference, which may be NULL. Plans do not notice: see bxi_outdate_plans. */
void bxi_set_quantiser(const bx_tensor *weight, bxi_quantiser *quantiser);

/* Has every plan that uses a module of the tree traced again. */
bx_status bxi_outdate_plans(bx_module *root);

/* The call in float, and as the quantiser has it. */
bx_tensor *bxi_run_layer(bxi_layer_call call);
bx_tensor *bxi_run_quantised(const bxi_quantiser *self, bxi_layer_call call);

/* What a sum that skips `weight`'s layer should add: `x`, rounded if the layer's quantiser says so. */
bx_tensor *bxi_shortcut_around(const bx_tensor *weight, bx_tensor *x);

/* ---- Axes ---- */

static inline int bxi_filter_axis(bxi_layer_kind kind) {
    return kind == BXI_LAYER_MATMUL ? 1 : 0;
}

/* Of a layer's input or output. */
static inline int bxi_channel_axis(bxi_layer_kind kind, const bx_tensor *x) {
    return kind == BXI_LAYER_CONV ? 1 : bx_rank(x) - 1;
}

/* Every axis of `x` but one. */
static inline bxi_axis_mask bxi_axes_but(const bx_tensor *x, int axis) {
    return ((1U << bx_rank(x)) - 1) & ~(1U << axis);
}

/* A vector, shaped to broadcast along the channels of `x`. */
bx_tensor *bxi_along_layer_channels(bxi_layer_kind kind, bx_tensor *vector, const bx_tensor *x);

/* ---- Weights ---- */

/* The weight in f32, divided by the smoothing or, to undo that, multiplied by it. */
bx_tensor *bxi_smoothed_weight(const bxi_quantiser *self, bx_tensor *weight, bool undoes);

/* The scale of each filter of a smoothed weight, with the weight's rank. */
bx_tensor *bxi_filter_scales(bx_tensor *weight, bxi_axis_mask within_filter, bx_dtype dtype);

/* ---- In dictionaries. A quantiser's entries are named after its weight's key ---- */

/* Adds the weight and its quantiser. */
bx_status bxi_store_quantised(bx_dict *dict, const char *key, bx_tensor *weight);

/* Whether the key's weight comes with a quantiser, and whether the key is one of a quantiser's own. */
bool bxi_has_quantiser_entries(const bx_dict *dict, const char *key);
bool bxi_is_quantiser_entry(const bx_dict *dict, const char *key);

/* Gives the quantiser, and sets `weight` to the floats that the key's levels stand for. NULL on failure. */
bxi_quantiser *bxi_restore_quantised(const bx_dict *dict, const char *key, bx_tensor **weight);

#endif
