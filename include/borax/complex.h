/*
 * Complex numbers: the dtypes BX_CF32 and BX_CF64, stored as C and NumPy store them, with up to 7 axes.
 *
 * Ops on shapes and indices take them, and so do arithmetic, bx_abs, bx_sign, roots, powers, bx_exp, bx_log,
 * the circular and hyperbolic functions, equality, sums, products, statistics, matmul, einsum and
 * convolution. An op that needs an order refuses them, and so does a cast to a real dtype other than bool.
 *
 * A loss must be real. Its gradient at z = x + iy is dL/dx + i dL/dy, as in PyTorch, so a step against the
 * gradient lowers the loss.
 */
#ifndef BORAX_COMPLEX_H
#define BORAX_COMPLEX_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** real + i imaginary. The two broadcast. The result is cf64 if they promote to f64, and otherwise cf32. */
BX_API bx_tensor *bx_complex(bx_tensor *real, bx_tensor *imaginary);

/** magnitude * exp(i angle), likewise. */
BX_API bx_tensor *bx_polar(bx_tensor *magnitude, bx_tensor *angle);

/* The rest take real tensors too, whose imaginary parts are zero. */

/** The parts, as views. */
BX_API bx_tensor *bx_real(bx_tensor *z);
BX_API bx_tensor *bx_imag(bx_tensor *z);

/** The conjugate. */
BX_API bx_tensor *bx_conj(bx_tensor *z);

/** The angle from the positive real axis, from -pi to pi. */
BX_API bx_tensor *bx_angle(bx_tensor *z);

BX_END_DECLS

#endif
