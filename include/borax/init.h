/*
 * Initialisers. For a weight [out, in, window...], fan_in is in * window and fan_out is out * window; for a
 * vector, both are its length.
 */
#ifndef BORAX_INIT_H
#define BORAX_INIT_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

typedef enum bx_init_rule {
    BX_INIT_DEFAULT = 0,  /**< uniform within gain / sqrt(fan), as PyTorch's dense and conv layers start */
    BX_INIT_CONSTANT = 1, /**< `value` everywhere */
    BX_INIT_UNIFORM = 2,  /**< in [low, high); by default [0, 1) */
    BX_INIT_NORMAL = 3,   /**< with `mean` and `deviation` */
    BX_INIT_TRUNCATED_NORMAL = 4, /**< likewise, in [low, high]: by default -2 to 2, at any deviation */
    BX_INIT_GLOROT_UNIFORM = 5,   /**< deviation gain * sqrt(2 / (fan_in + fan_out)) */
    BX_INIT_GLOROT_NORMAL = 6,
    BX_INIT_KAIMING_UNIFORM = 7, /**< deviation gain / sqrt(fan), where the gain is sqrt(2) by default */
    BX_INIT_KAIMING_NORMAL = 8,
    BX_INIT_LECUN_NORMAL = 9, /**< cut at two deviations, and scaled to deviation gain / sqrt(fan) */
    BX_INIT_ORTHOGONAL = 10,  /**< gain times orthonormal rows or columns, taking it as [out, the rest] */
    BX_INIT_SPARSE = 11,      /**< normal, deviation 0.01 by default, with `sparsity` of each column zero */
    BX_INIT_IDENTITY = 12,    /**< gain on the diagonal, at the window's centre; zeros for a vector */
    BX_INIT_FUNCTION = 13,    /**< whatever `function` returns */
} bx_init_rule;

/** A rule refuses a number that it has no use for. */
typedef struct bx_init_opts {
    size_t size;
    bx_init_rule rule;
    double gain; /**< 1 by default; for zeros, use BX_INIT_CONSTANT */
    double value;
    double mean;
    double deviation; /**< 1 by default */
    double low, high; /**< the default if both are zero */
    double sparsity;
    bool use_fan_out; /**< the fan is fan_out, not fan_in */
    int64_t fan;      /**< a fan that the shape does not show, such as a bias takes from its weight */
    /** Its result is broadcast to the shape, and converted. */
    bx_tensor *(*function)(bx_tensor *generator, bx_shape shape, void *context);
    void *context;
} bx_init_opts;

/** `BX_INIT(KAIMING_NORMAL, .use_fan_out = true)` */
#define BX_INIT(...) BX_OPTS(init, .rule = BX_INIT_##__VA_ARGS__)

/** A float tensor drawn by a rule, on the generator's device. */
BX_API bx_tensor *bx_initialize(bx_tensor *generator, bx_shape shape, bx_dtype dtype,
                                const bx_init_opts *opts);

BX_END_DECLS

#endif
