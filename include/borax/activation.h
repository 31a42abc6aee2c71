/*
 * Activations. All but bx_glu keep the shape of `x`. Each runs as one kernel, as does its gradient. Integers
 * are taken as f32, except by bx_relu.
 */
#ifndef BORAX_ACTIVATION_H
#define BORAX_ACTIVATION_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Passes NaN on. The gradient at zero is zero. */
BX_API bx_tensor *bx_relu(bx_tensor *x);

/** clamp(x, 0, 6). */
BX_API bx_tensor *bx_relu6(bx_tensor *x);

/** x where it is positive, else slope * x. The usual slope is 0.01. */
BX_API bx_tensor *bx_leaky_relu(bx_tensor *x, double slope);

/** A leaky relu with learnt slopes: one, or one per channel (axis 1). */
BX_API bx_tensor *bx_prelu(bx_tensor *x, bx_tensor *slope);

/**
 * A leaky relu whose slope is drawn for each element from [low, high), usually 1/8 and 1/3. With a NULL
 * generator, as for inference, the slope is their mean.
 */
BX_API bx_tensor *bx_rrelu(bx_tensor *x, bx_tensor *generator, double low, double high);

/** x where it exceeds the threshold, else 0. */
BX_API bx_tensor *bx_trelu(bx_tensor *x, double threshold);

/** x where it is positive, else alpha * (exp(x) - 1). The usual alpha is 1. */
BX_API bx_tensor *bx_elu(bx_tensor *x, double alpha);

/** x where it is positive, else alpha * (exp(x / alpha) - 1), for a positive alpha. */
BX_API bx_tensor *bx_celu(bx_tensor *x, double alpha);

/** An elu with the scale and alpha that keep a zero mean and a unit variance. */
BX_API bx_tensor *bx_selu(bx_tensor *x);

/** The exact form, by erf, and the tanh approximation that Flux calls gelu. */
BX_API bx_tensor *bx_gelu(bx_tensor *x);
BX_API bx_tensor *bx_gelu_tanh(bx_tensor *x);

/** x * sigmoid(x), also called swish. */
BX_API bx_tensor *bx_silu(bx_tensor *x);

/** x * hardsigmoid(x), and x * tanh(softplus(x)). */
BX_API bx_tensor *bx_hardswish(bx_tensor *x);
BX_API bx_tensor *bx_mish(bx_tensor *x);

/** x * tanh(x). */
BX_API bx_tensor *bx_lisht(bx_tensor *x);

/** 1 / (1 + exp(-x)). */
BX_API bx_tensor *bx_sigmoid(bx_tensor *x);

/** clamp((x + 3) / 6, 0, 1). */
BX_API bx_tensor *bx_hardsigmoid(bx_tensor *x);

/** log(sigmoid(x)), without overflow. */
BX_API bx_tensor *bx_logsigmoid(bx_tensor *x);

/** clamp(x, low, high), usually -1 and 1, with no gradient at the bounds. */
BX_API bx_tensor *bx_hardtanh(bx_tensor *x, double low, double high);

/** log(1 + exp(x)), x / (1 + |x|), log(cosh(x)) and x - tanh(x), without overflow. */
BX_API bx_tensor *bx_softplus(bx_tensor *x);
BX_API bx_tensor *bx_softsign(bx_tensor *x);
BX_API bx_tensor *bx_logcosh(bx_tensor *x);
BX_API bx_tensor *bx_tanhshrink(bx_tensor *x);

/** Moves x towards zero by lambda, usually 0.5, stopping there. */
BX_API bx_tensor *bx_softshrink(bx_tensor *x, double lambda);

/** The first half of an axis times the sigmoid of the second half. */
BX_API bx_tensor *bx_glu(bx_tensor *x, int axis);

/** A row that is wholly -infinity, as a mask leaves it, gives zeros and no gradient. */
BX_API bx_tensor *bx_softmax(bx_tensor *x, int axis);

/** A row that is wholly -infinity stays so. */
BX_API bx_tensor *bx_log_softmax(bx_tensor *x, int axis);

BX_END_DECLS

#endif
