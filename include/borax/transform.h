/*
 * Transforms of callbacks. They nest in any order, with each other, with tapes and with bx_compile.
 *
 * A callback runs once, in a scope of its own, and reports failure by leaving an error there. It may use
 * tensors and variables that it captures through `context`. Where a function fills an array of results, a
 * failure fills it with error tensors. That array may be the one that holds the inputs.
 */
#ifndef BORAX_TRANSFORM_H
#define BORAX_TRANSFORM_H

#include <borax/gradient.h>

BX_BEGIN_DECLS

/** Sets every entry of `outputs`, whose length the caller gave to the transform. */
typedef void (*bx_function)(bx_list inputs, bx_tensor **outputs, void *context);

/** A function of one tensor with one result. */
typedef bx_tensor *(*bx_unary_function)(bx_tensor *x, void *context);

/* ---- Derivatives ---- */

/**
 * Forward mode. `tangents` has an entry per input, of its shape, dtype and device, or NULL for zero. An input
 * that is a variable has its tangent wherever `f` reads it. `outputs` may be NULL.
 */
BX_API bx_status bx_jvp(bx_function f, void *context, bx_list inputs, bx_list tangents, bx_tensor **outputs,
                        bx_tensor **output_tangents, size_t output_count);

/**
 * Reverse mode. `upstream` has an entry per output, or NULL for an auxiliary one. `grads` gets an entry per
 * input; zeros where it is not a float. `outputs` may be NULL.
 */
BX_API bx_status bx_vjp(bx_function f, void *context, bx_list inputs, bx_list upstream, bx_tensor **outputs,
                        bx_tensor **grads);

/** The gradient at `x` of a function with a one-element result. */
BX_API bx_tensor *bx_gradient(bx_unary_function f, void *context, bx_tensor *x);

typedef struct bx_jacobian_opts {
    size_t size;
    bool forward; /**< use forward mode, which is cheaper when `x` is smaller than the result */
} bx_jacobian_opts;

/** [result's shape..., x's shape...]. */
BX_API bx_tensor *bx_jacobian(bx_unary_function f, void *context, bx_tensor *x, const bx_jacobian_opts *opts);

/** [x's shape..., x's shape...], for a function with a one-element result. */
BX_API bx_tensor *bx_hessian(bx_unary_function f, void *context, bx_tensor *x);

typedef struct bx_check_gradients_opts {
    size_t size;
    int order;        /**< how many times to differentiate; 1 by default */
    double step;      /**< of the central differences; 1e-6 by default */
    double tolerance; /**< relative; 1e-6 by default */
    uint64_t seed;    /**< of the random directions */
    bool skip_jvp;    /**< for a function that has no forward-mode rule */
} bx_check_gradients_opts;

/**
 * Compares both modes with finite differences along random directions. Float inputs must be f64. `f` runs
 * many times. A mismatch is BX_ERROR_TRANSFORM, naming the mode, the input and both values.
 */
BX_API bx_status bx_check_gradients(bx_function f, void *context, bx_list inputs, size_t output_count,
                                    const bx_check_gradients_opts *opts);

/** No options yet. */
typedef struct bx_checkpoint_opts {
    size_t size;
} bx_checkpoint_opts;

/**
 * Runs `f`, but has a tape keep only what went into it, and recompute the rest during the backward pass.
 * Random draws and assignments happen once. `f` cannot read its values on the host.
 */
BX_API bx_status bx_checkpoint(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                               size_t output_count, const bx_checkpoint_opts *opts);

/* ---- Mapping ---- */

/** In `in_axes`: every slice gets this input whole. */
#define BX_UNMAPPED INT32_MIN

typedef struct bx_vmap_opts {
    size_t size;
    const int *in_axes;  /**< the mapped axis of each input; 0 by default */
    const int *out_axes; /**< where the slices go in each output; 0 by default */
} bx_vmap_opts;

/**
 * Applies `f` to every slice at once, with no more kernel launches than one slice takes. A value that differs
 * between slices cannot be read on the host or assigned.
 */
BX_API bx_status bx_vmap(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                         size_t output_count, const bx_vmap_opts *opts);

/** No options yet. */
typedef struct bx_per_sample_grads_opts {
    size_t size;
} bx_per_sample_grads_opts;

/**
 * Each sample's own gradients, through bx_vmap. The tensors of `batch` are [N, ...]; `f` gets them as a batch
 * of one, [1, ...], and gives a one-element loss. The set is as bx_backward's for `parameters`, but each
 * value is [N, its parameter's shape...], so reduce them, and use bx_grads_new, before an optimiser's step.
 */
BX_API bx_grads *bx_per_sample_grads(bx_function f, void *context, bx_list batch, bx_list parameters,
                                     const bx_per_sample_grads_opts *opts);

typedef struct bx_mapslices_opts {
    size_t size;
    bool slice_by_slice; /**< call `f` for each slice in turn, so that it may read values on the host */
} bx_mapslices_opts;

/**
 * Applies `f` to each slice made of `axes`, in ascending order. The result has the rank of `x`: what `f`
 * returns, padded with leading ones, fills those axes. So (2, 5, 3) with axes {0, 2} and a vector of 7 gives
 * (1, 5, 7).
 */
BX_API bx_tensor *bx_mapslices(bx_unary_function f, void *context, bx_tensor *x, bx_axes axes,
                               const bx_mapslices_opts *opts);

BX_END_DECLS

#endif
