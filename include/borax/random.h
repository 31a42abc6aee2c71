/*
 * Random draws. A generator is a variable: i64 [2], a seed and a count of draws. So it moves, saves and
 * compiles like any other state. One seed gives the same draws on every device, eager or compiled; normal
 * draws agree to rounding. Under bx_vmap each slice gets draws of its own. Give each thread its own
 * generator.
 *
 * A draw is made on its generator's device. A GPU named in the options must be that device.
 */
#ifndef BORAX_RANDOM_H
#define BORAX_RANDOM_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** The caller frees it with bx_free, as any variable. */
BX_API bx_tensor *bx_generator(uint64_t seed, bx_device device);

/** Floats in [low, high). */
BX_API bx_tensor *bx_uniform(bx_tensor *generator, bx_shape shape, double low, double high,
                             const bx_tensor_opts *opts);

/** Normally distributed floats. */
BX_API bx_tensor *bx_normal(bx_tensor *generator, bx_shape shape, double mean, double deviation,
                            const bx_tensor_opts *opts);

/** Integers in [low, high); i64 by default. */
BX_API bx_tensor *bx_random_integers(bx_tensor *generator, bx_shape shape, int64_t low, int64_t high,
                                     const bx_tensor_opts *opts);

/** Ones with the given probability, else zeros; bool by default. */
BX_API bx_tensor *bx_bernoulli(bx_tensor *generator, bx_shape shape, double probability,
                               const bx_tensor_opts *opts);

/** 0 to count - 1 in random order; i64 by default. */
BX_API bx_tensor *bx_permutation(bx_tensor *generator, int64_t count, const bx_tensor_opts *opts);

typedef struct bx_multinomial_opts {
    size_t size;
    bool without_replacement;
} bx_multinomial_opts;

/**
 * Classes drawn in proportion to weights [batch..., classes]: i64 [batch..., count]. A weight that is
 * negative or not finite, or a row with too few that are positive, is an error; a GPU reports BX_ERROR_INDEX.
 */
BX_API bx_tensor *bx_multinomial(bx_tensor *generator, bx_tensor *weights, int64_t count,
                                 const bx_multinomial_opts *opts);

typedef struct bx_dropout_opts {
    size_t size;
    bx_axes axes; /**< along which the mask varies; all by default. {0, 1} drops whole channels */
} bx_dropout_opts;

/** Zeroes elements with the given probability, and scales the rest by 1 / (1 - probability). */
BX_API bx_tensor *bx_dropout(bx_tensor *x, bx_tensor *generator, double probability,
                             const bx_dropout_opts *opts);

BX_END_DECLS

#endif
