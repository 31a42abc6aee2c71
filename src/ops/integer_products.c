/*
 * Products of 8-bit levels. Kernels know nothing of zero points, since
 *
 *     sum (a - p)(b - q) = sum a b - p sum b - q sum (a - p).
 *
 * With fixed weights b the second term is a bias that the compiler folds, and q is usually zero.
 */
#include "ops/matmul.h"
#include "ops/quantise.h"
#include "ops/rules.h"

#include <borax/pad.h>
#include <borax/quantize.h>

enum {
    U8_MIDDLE = 128
};

static bool is_constant(const bx_tensor *x) {
    return x->value && x->value->kind == BXI_VALUE_CONSTANT;
}

/* An i32 tensor or a C number, or NULL for zero. */
static bx_tensor *widened(bx_tensor *zero) {
    if (!zero) return NULL;
    if (!is_constant(zero)) return bxi_as_dtype(zero, BX_I32);
    return zero->value->number.integer ? bx_integer(zero->value->number.integer) : NULL;
}

/* Kernels take a signed right factor. */
static bxi_levels as_signed(bxi_levels b) {
    b.zero = widened(b.zero);
    if (bx_dtype_of(b.values) != BX_U8) return b;
    bx_tensor *shift = bx_integer(-U8_MIDDLE);
    return (bxi_levels){.values = bx_cast(bx_add(bx_cast(b.values, BX_I32), shift), BX_I8),
                        .zero = widened(b.zero ? bx_add(b.zero, shift) : shift)};
}

static void sum_body(const bxi_call *call) {
    call->out[0] = bxi_sum_over(bx_cast(call->in[0], BX_I32), *(const bxi_axis_mask *)call->attrs);
}

/* As i32, keeping the axes. */
static bx_tensor *sum_of_levels(bx_tensor *levels, bxi_axis_mask axes) {
    return bxi_fuse_one(sum_body, &axes, sizeof axes, BX_LIST(levels));
}

/* `sums`, which may be NULL, less zero times total. */
static bx_tensor *corrected(bx_tensor *sums, bx_tensor *zero, bx_tensor *total) {
    bx_tensor *excess = bx_mul(total, zero);
    return sums ? bx_sub(sums, excess) : bx_neg(excess);
}

/* ---- Convolution ---- */

/* A kernel's padding is a C number, so for a zero point that is not one, x is padded here. */
static bx_tensor *padded_with(bx_tensor *x, bx_tensor *zero, bxi_conv_geometry *geometry) {
    bxi_window *window = &geometry->kernel.window;
    bx_shape low = {.rank = bx_rank(x) - 2}, high = low;
    int64_t cells = 0;
    for (int axis = 0; axis < low.rank; axis++) {
        low.dims[axis] = window->pad_lo[axis];
        high.dims[axis] = window->pad_hi[axis];
        geometry->sizes[BXI_CONV_INPUT][axis] += low.dims[axis] + high.dims[axis];
        cells += low.dims[axis] + high.dims[axis];
        window->pad_lo[axis] = window->pad_hi[axis] = 0;
    }
    if (!cells) return x;
    /* Bytes wrap, so this changes none but the new ones. */
    zero = bx_cast(zero, bx_dtype_of(x));
    return bx_add(bx_pad(bx_sub(x, zero), low, high, NULL), zero);
}

static bool has_padding(const bxi_window *window) {
    for (int axis = 0; axis < BXI_MAX_SPATIAL; axis++)
        if (window->pad_lo[axis] || window->pad_hi[axis]) return true;
    return false;
}

/* The weights have no zero point. */
static bx_tensor *convolve(bxi_conv_geometry geometry, bxi_levels x, bx_tensor *w, bx_tensor *bias) {
    /* A kernel is not run on an empty input, whose sums are all zero. */
    if (bx_numel(x.values) == 0)
        return bxi_add_terms(bxi_apply(&bxi_op_byte_conv, &geometry, BX_LIST(x.values, w)),
                             bias ? bxi_along_channels(bias, bx_rank(w)) : NULL);
    if (x.zero && !is_constant(x.zero))
        x.values = padded_with(x.values, x.zero = bxi_as_shape(x.zero, &BX_RANK0), &geometry);
    else if (x.zero && has_padding(&geometry.kernel.window))
        geometry.kernel.padding = x.zero->value->number.integer;
    if (x.zero) bias = corrected(bias, x.zero, bx_flatten(sum_of_levels(w, (1U << bx_rank(w)) - 2), 0, -1));
    bx_tensor *in[] = {x.values, w, bias};
    return bxi_apply(&bxi_op_byte_conv, &geometry, (bx_list){bias ? 3 : 2, in});
}

bx_tensor *bxi_convolve_levels(const bxi_conv_geometry *geometry, bxi_levels x, bxi_levels w,
                               bx_tensor *bias) {
    x.zero = widened(x.zero);
    w = as_signed(w);
    bx_tensor *sums = convolve(*geometry, x, w.values, bias);
    if (!w.zero || bxi_failed()) return sums;
    bx_shape shape = bx_shape_of(w.values);
    if (geometry->kernel.groups == 1) shape.dims[0] = 1;
    bx_tensor *ones = bxi_constant(bxi_integer_number(1), BX_I8, bx_device_of(w.values), &shape);
    if (!is_constant(w.zero))
        w.zero = bxi_along_channels(bx_reshape(w.zero, BX_SHAPE(bx_numel(w.zero))), shape.rank);
    return corrected(sums, w.zero, convolve(*geometry, x, ones, NULL));
}

/* ---- Matmul ---- */

bx_tensor *bxi_multiply_levels(bxi_levels a, bxi_levels b, bx_tensor *bias) {
    a.zero = widened(a.zero);
    b = as_signed(b);
    bx_tensor *columns = a.zero ? sum_of_levels(b.values, 1U << (bx_rank(b.values) - 2)) : NULL;
    bool joins_bias = a.zero && bx_numel(a.zero) == 1 && bx_rank(b.values) == 2;
    if (joins_bias) bias = corrected(bias, bxi_as_shape(a.zero, &BX_RANK0), bx_squeeze(columns, 0));
    bx_tensor *sums = bxi_matrix_product(&bxi_op_byte_matmul, a.values, b.values, bias);
    if (a.zero && !joins_bias) sums = corrected(sums, a.zero, columns);
    if (!b.zero) return sums;
    bx_tensor *rows = sum_of_levels(a.values, 1U << (bx_rank(a.values) - 1));
    return corrected(sums, b.zero, a.zero ? corrected(rows, a.zero, bx_integer(bx_dim(a.values, -1))) : rows);
}

/* ---- Public functions ---- */

static bx_status check_levels(bxi_levels factor, const char *role) {
    bx_dtype dtype = bx_dtype_of(factor.values);
    if (dtype != BX_U8 && dtype != BX_I8)
        return bxi_fail(BX_ERROR_DTYPE, "%s must be u8 or i8, not %s", role, bx_dtype_name(dtype));
    if (!factor.zero) return BX_OK;
    BXI_TRY(bxi_check_input(factor.zero));
    if (!bxi_is_number(factor.zero) && bx_dtype_of(factor.zero) != dtype)
        return bxi_fail(BX_ERROR_DTYPE, "the zero point of %s must be %s as that is, not %s", role,
                        bx_dtype_name(dtype), bx_dtype_name(bx_dtype_of(factor.zero)));
    if (bxi_is_number(factor.zero) &&
        bxi_round_number(factor.zero->value->number, dtype).real != factor.zero->value->number.real)
        return bxi_fail(BX_ERROR_ARGUMENT, "the zero point of %s, %g, is not a level of %s", role,
                        factor.zero->value->number.real, bx_dtype_name(dtype));
    return BX_OK;
}

static bx_status check_bias(const bx_tensor *bias, int64_t outputs) {
    if (!bias) return BX_OK;
    BXI_TRY(bxi_check_input(bias));
    if (bx_dtype_of(bias) == BX_I32 && bxi_shape_equal(&bias->array->shape, &BX_SHAPE(outputs))) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "the bias must be i32 [%" PRId64 "], not %s %s", outputs,
                    bx_dtype_name(bx_dtype_of(bias)), BXI_SHAPE_TEXT(bias->array->shape));
}

bx_tensor *bxi_conv_integer(bxi_levels x, bxi_levels w, bx_tensor *bias, const bx_conv_opts *opts) {
    bx_scope scope = bxi_enter("conv_integer", BX_LIST(x.values, w.values));
    bxi_conv_geometry geometry;
    if (bxi_failed() || check_levels(x, "the input") || check_levels(w, "the weight") ||
        bxi_read_conv_geometry(&geometry, x.values, &w.values, opts) || check_bias(bias, bx_dim(w.values, 0)))
        return bx_scope_return(scope, NULL);
    if (x.zero && bx_numel(x.zero) != 1)
        return bxi_reject(scope, BX_ERROR_SHAPE, "the input has one zero point, not %s",
                          BXI_SHAPE_TEXT(x.zero->array->shape));
    if (w.zero && bx_numel(w.zero) != 1 &&
        !bxi_shape_equal(&w.zero->array->shape, &BX_SHAPE(bx_dim(w.values, 0))))
        return bxi_reject(scope, BX_ERROR_SHAPE, "a weight of shape %s cannot have zero points of shape %s",
                          BXI_SHAPE_TEXT(w.values->array->shape), BXI_SHAPE_TEXT(w.zero->array->shape));
    return bx_scope_return(scope, bxi_convolve_levels(&geometry, x, w, bias));
}

bx_tensor *bx_conv_integer(bx_tensor *x, bx_tensor *x_zero, bx_tensor *weight, bx_tensor *weight_zero,
                           const bx_conv_opts *opts) {
    return bxi_conv_integer((bxi_levels){x, x_zero}, (bxi_levels){weight, weight_zero}, NULL, opts);
}

/* The factor is a batch of matrices, whose sums run along `axis`. */
static bx_status check_zero_shape(bxi_levels factor, int axis, const char *role) {
    bx_shape allowed = bx_shape_of(factor.values);
    allowed.dims[allowed.rank + axis] = 1;
    bx_shape joint = allowed;
    if (!factor.zero ||
        (bxi_shape_broadcast(&joint, &factor.zero->array->shape) && bxi_shape_equal(&joint, &allowed)))
        return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "the zero points of %s, of shape %s, do not broadcast to %s", role,
                    BXI_SHAPE_TEXT(factor.zero->array->shape), BXI_SHAPE_TEXT(allowed));
}

bx_tensor *bxi_matmul_integer(bxi_levels a, bxi_levels b, bx_tensor *bias) {
    bx_scope scope = bxi_enter("matmul_integer", BX_LIST(a.values, b.values));
    if (bxi_failed() || check_levels(a, "a") || check_levels(b, "b") ||
        bxi_check_matmul_shapes(a.values, b.values))
        return bx_scope_return(scope, NULL);
    bool is_row = bx_rank(a.values) == 1, is_column = bx_rank(b.values) == 1;
    if (is_row) a.values = bx_unsqueeze(a.values, 0);
    if (is_column) b.values = bx_unsqueeze(b.values, 1);
    if (bxi_failed() || check_zero_shape(a, -1, "a") || check_zero_shape(b, -2, "b") ||
        check_bias(bias, bx_dim(b.values, -1)))
        return bx_scope_return(scope, NULL);
    bx_tensor *sums = bxi_multiply_levels(a, b, bias);
    if (is_row) sums = bx_squeeze(sums, -2);
    return bx_scope_return(scope, is_column ? bx_squeeze(sums, -1) : sums);
}

bx_tensor *bx_matmul_integer(bx_tensor *a, bx_tensor *a_zero, bx_tensor *b, bx_tensor *b_zero) {
    return bxi_matmul_integer((bxi_levels){a, a_zero}, (bxi_levels){b, b_zero}, NULL);
}
