/* 8-bit numbers: converting to and from them, multiplying them, and quantizing a trained module. */
#ifndef BORAX_QUANTIZE_H
#define BORAX_QUANTIZE_H

#include <borax/conv.h>
#include <borax/module.h>

BX_BEGIN_DECLS

/* ---- Ops. A level q stands for (q - zero_point) * scale. Every zero point may be NULL, for zero. ---- */

/**
 * The levels of `x`: x / scale, rounded with halves to even, plus the zero point, and held within the range
 * of `dtype`, which is BX_U8, BX_I8 or BX_E4M3. The scale and the zero point broadcast against `x`, so a
 * scale of shape [O, 1, 1, 1] gives each filter its own. The result has no gradient.
 */
BX_API bx_tensor *bx_quantize(bx_tensor *x, bx_tensor *scale, bx_tensor *zero_point, bx_dtype dtype);

/**
 * The numbers that integer or e4m3 levels stand for, in the scale's dtype. bx_compile turns a convolution or
 * a matmul of two such results into a product of the levels themselves.
 */
BX_API bx_tensor *bx_dequantize(bx_tensor *levels, bx_tensor *scale, bx_tensor *zero_point);

/**
 * bx_matmul of (a - a_zero) and (b - b_zero), exactly, as i32 that wraps. Both are u8 or i8. A zero point is
 * an integer within its factor's range that does not vary along the sum: one in all, or [..., M, 1] for `a`,
 * and [N] or [..., 1, N] for `b`. An i8 `b` without one is the fastest.
 */
BX_API bx_tensor *bx_matmul_integer(bx_tensor *a, bx_tensor *a_zero, bx_tensor *b, bx_tensor *b_zero);

/** bx_conv likewise. `x` has one zero point, which its padding holds. The weight has one, or [O] of them. */
BX_API bx_tensor *bx_conv_integer(bx_tensor *x, bx_tensor *x_zero, bx_tensor *weight, bx_tensor *weight_zero,
                                  const bx_conv_opts *opts);

/* ---- Modules ---- */

/** Told of each batch that is done, of `total` in all passes together. Returning false stops the work. */
typedef bool (*bx_quantize_callback)(int64_t done, int64_t total, void *context);

typedef struct bx_quantize_opts {
    size_t size;
    bx_dtype dtype; /**< BX_I8 by default, or BX_E4M3 */
    /**
     * The `error` that is aimed for on the calibration batches; 0.1 by default. The layers that add the most
     * to it stay in float. INFINITY quantizes them all.
     */
    double tolerance;
    bx_list held_out; /**< batches that are not calibrated on, for the figures in bx_quantize_info */
    bx_quantize_callback progress;
    void *context;
} bx_quantize_opts;

/** The figures compare the outputs with the float module's, on `held_out` or else on the calibration batches.
 */
typedef struct bx_quantize_info {
    size_t size;
    int64_t layers,
        quantized;         /**< the convolutions and dense layers that ran, and those that are now 8-bit */
    double quantized_work; /**< the latter's share of the multiplications */
    /** The root mean square of the differences, over the standard deviation of the float outputs. */
    double error;
    /** The share of the first output's positions whose largest entry along axis 1 is the same; NaN if none.
     */
    double agreement;
} bx_quantize_info;

/**
 * Makes a module's convolutions and dense layers work in 8 bits, in place. A layer is any call of bx_conv,
 * bx_linear or bx_matmul whose weight is one of the module's parameters, so your own modules qualify.
 *
 * `batches` are typical inputs on the module's device: a hundred images or so in all. A module that has
 * several inputs takes that many tensors for each batch, in turn. The module runs in evaluation mode
 * meanwhile. `info` may be NULL. After a failure the module is as it was.
 *
 * Compile the module to get the speed: eager calls round in the same places, but multiply floats.
 * bx_module_save writes 8-bit weights, and bx_module_load restores the quantization with them.
 */
BX_API bx_status bx_module_quantize(bx_module *module, bx_list batches, bx_quantize_info *info,
                                    const bx_quantize_opts *opts);

/** BX_I8 or BX_E4M3 for a parameter whose layer has been quantized, and otherwise BX_DTYPE_DEFAULT. */
BX_API bx_dtype bx_quantized_dtype(const bx_tensor *parameter);

BX_END_DECLS

#endif
