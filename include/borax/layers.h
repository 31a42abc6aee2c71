/*
 * Built-in layers, with PyTorch's parameter names and starting values. Each gives a module that the caller or
 * a parent frees, as module.h describes, and whose kind is in its comment.
 */
#ifndef BORAX_LAYERS_H
#define BORAX_LAYERS_H

#include <borax/module.h>
#include <borax/pool.h>
#include <borax/random.h>
#include <borax/resize.h>
#include <borax/transform.h>

BX_BEGIN_DECLS

/* ---- Containers. They take over their layers and skip NULL ones; bx_module_add appends more. ---- */

/** "Chain": each layer in turn, dropping each activation once the next is made. Empty, it is the identity. */
BX_API bx_module *bx_nn_chain(bx_modules layers);

typedef enum bx_join {
    BX_JOIN_ADD = 0,
    BX_JOIN_MUL = 1,
    BX_JOIN_MAX = 2,
    BX_JOIN_CONCAT = 3,
} bx_join;

/** How a container makes one tensor of several. */
typedef struct bx_nn_join_opts {
    size_t size;
    bx_join join;
    bx_optional axis;                                     /**< of BX_JOIN_CONCAT; 1 by default */
    bx_tensor *(*function)(bx_list parts, void *context); /**< used instead, if set */
    void *context;
} bx_nn_join_opts;

/** "Parallel": joins the branches' results. They share one input, or have one each. */
BX_API bx_module *bx_nn_parallel(bx_modules branches, const bx_nn_join_opts *opts);

/** "SkipConnection": joins layer(x) and x. Unless `layer` is named, its members lie directly under this. */
BX_API bx_module *bx_nn_skip(bx_module *layer, const bx_nn_join_opts *opts); /* @takes layer */

/**
 * "PairwiseFusion": output 0 is layer 0 of input 0, and output i is layer i of the join of output i - 1 and
 * input i. A lone input serves as all of them.
 */
BX_API bx_module *bx_nn_pairwise_fusion(bx_modules layers, const bx_nn_join_opts *opts);

/** "Maxout": the elementwise maximum of the branches' results. */
BX_API bx_module *bx_nn_maxout(bx_modules branches);

/**
 * "Checkpoint": runs `layer` through bx_checkpoint, with all its inputs and outputs. Unless it is named, its
 * members lie directly under this, so saved keys do not change.
 */
BX_API bx_module *bx_nn_checkpoint(bx_module *layer, const bx_checkpoint_opts *opts); /* @takes layer */

/* ---- Functions as layers ---- */

typedef bx_tensor *(*bx_activation)(bx_tensor *x);

/** "Activation": `bx_nn_activation(bx_relu)`. */
BX_API bx_module *bx_nn_activation(bx_activation function);

/** "Function". `context` must outlive it, and must not hide variables, which a move would miss. */
BX_API bx_module *bx_nn_function(bx_unary_function function, void *context);

/** "Identity". */
BX_API bx_module *bx_nn_identity(void);

/** "Flatten": [N, ...] to [N, the rest]. */
BX_API bx_module *bx_nn_flatten(void);

/** "Reshape": [N, ...] to [N, shape...]. One size may be -1, to be inferred. */
BX_API bx_module *bx_nn_reshape(bx_shape shape);

/* ---- Layers with a "weight" and a "bias" ---- */

typedef struct bx_nn_layer_opts {
    size_t size;
    bool no_bias;
    bx_activation activation; /**< applied to the result */
    const bx_init_opts *weight_init, *bias_init;
} bx_nn_layer_opts;

/** "Dense": [..., in] to [..., out], with weight [out, in]. */
BX_API bx_module *bx_nn_dense(int64_t in, int64_t out, const bx_nn_layer_opts *opts);

/** "Bilinear": [..., in1] and [..., in2], or one input as both, to [..., out], with weight [out, in1, in2].
 */
BX_API bx_module *bx_nn_bilinear(int64_t in1, int64_t in2, int64_t out, const bx_nn_layer_opts *opts);

/** "Scale": x * weight + bias, both of this shape and broadcast. They start as ones and zeros. */
BX_API bx_module *bx_nn_scale(bx_shape shape, const bx_nn_layer_opts *opts);

/**
 * "Conv" and "ConvTranspose": [N, in, ...] to [N, out, ...], with a spatial axis per size in `window`.
 * Weights and results are channels-last, which later layers keep.
 */
BX_API bx_module *bx_nn_conv(int64_t in, int64_t out, bx_shape window, const bx_conv_opts *conv,
                             const bx_nn_layer_opts *opts);
BX_API bx_module *bx_nn_conv_transpose(int64_t in, int64_t out, bx_shape window, const bx_conv_opts *conv,
                                       const bx_nn_layer_opts *opts);

/* ---- Pools, as in pool.h: "MaxPool", "AdaptiveMeanPool" and so on ---- */

BX_API bx_module *bx_nn_max_pool(bx_shape window, const bx_pool_opts *opts);
BX_API bx_module *bx_nn_mean_pool(bx_shape window, const bx_pool_opts *opts);
BX_API bx_module *bx_nn_lp_pool(bx_shape window, double p, const bx_pool_opts *opts);
BX_API bx_module *bx_nn_adaptive_max_pool(bx_shape size);
BX_API bx_module *bx_nn_adaptive_mean_pool(bx_shape size);
BX_API bx_module *bx_nn_global_max_pool(void);
BX_API bx_module *bx_nn_global_mean_pool(void);

/* ---- Resampling, as in resize.h ---- */

/** "Upsample": bx_resize with these options. */
BX_API bx_module *bx_nn_upsample(const bx_resize_opts *opts);

/** "PixelShuffle". */
BX_API bx_module *bx_nn_pixel_shuffle(int64_t factor);

/* ---- Norms, as in norm.h ---- */

typedef struct bx_nn_norm_opts {
    size_t size;
    bx_optional epsilon, momentum;
    bx_optional affine; /**< whether it has "weight" and "bias"; by default all but instance norm do */
    /** Whether it has "running_mean", "running_var" and "num_batches_tracked"; by default batch norm does. */
    bx_optional track_statistics;
    bool no_bias;
    bx_axes axes; /**< layer and RMS norm: the last ones by default; {1} normalises an image's channels */
} bx_nn_norm_opts;

/** "BatchNorm" and "InstanceNorm". Running statistics are updated in BX_MODE_TRAIN and used in BX_MODE_EVAL.
 */
BX_API bx_module *bx_nn_batch_norm(int64_t channels, const bx_nn_norm_opts *opts);
BX_API bx_module *bx_nn_instance_norm(int64_t channels, const bx_nn_norm_opts *opts);

/** "GroupNorm". */
BX_API bx_module *bx_nn_group_norm(int64_t channels, int64_t groups, const bx_nn_norm_opts *opts);

/** "LayerNorm" and "RMSNorm", over axes of these sizes. RMS norm has no bias. */
BX_API bx_module *bx_nn_layer_norm(bx_shape shape, const bx_nn_norm_opts *opts);
BX_API bx_module *bx_nn_rms_norm(bx_shape shape, const bx_nn_norm_opts *opts);

/**
 * Weight normalisation. Turns a layer's own parameter NAME into a direction "NAME_v" and a length "NAME_g"
 * for each position along `axis`. bx_module_variable then computes NAME, as an op would. Returns `layer`.
 */
BX_API bx_module *bx_nn_weight_norm(bx_module *layer, const char *name, int axis); /* @borrowed */

/* ---- Dropouts. Each has a "generator", and is the identity in BX_MODE_EVAL. ---- */

/** "Dropout", as bx_dropout. */
BX_API bx_module *bx_nn_dropout(double probability, const bx_dropout_opts *opts);

/** "AlphaDropout": keeps the zero mean and unit variance of a selu network. */
BX_API bx_module *bx_nn_alpha_dropout(double probability, const bx_dropout_opts *opts);

/** "StochasticDepth": drops whole samples, on a residual branch. timm calls it DropPath. */
BX_API bx_module *bx_nn_stochastic_depth(double probability);

/**
 * "DropBlock": zeroes about that share of x [N, C, spatial...] in blocks `block` cells wide, and rescales the
 * rest.
 */
BX_API bx_module *bx_nn_drop_block(double probability, int64_t block);

BX_END_DECLS

#endif
