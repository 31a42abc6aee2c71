/* Padding. Constant padding is a primitive; the other modes gather. */
#include "core/execute.h"
#include "ops/axis.h"
#include "ops/onnx/rules.h"

#include <borax/index.h>
#include <borax/pad.h>

enum {
    FEWEST_SHARING_PLANES = 8
};

/* Amounts are not negative. They are listed from the last axis, so that a batch axis changes nothing. */
typedef struct pad_attrs {
    int64_t low[BX_MAX_RANK], high[BX_MAX_RANK];
    double value;
} pad_attrs;

static bx_status infer_pad(const bxi_call *call, bxi_array *out) {
    const pad_attrs *attrs = call->attrs;
    const bxi_array *x = call->in[0]->array;
    bx_shape shape = x->shape;
    for (int back = 0; back < shape.rank; back++)
        shape.dims[shape.rank - 1 - back] += attrs->low[back] + attrs->high[back];
    BXI_TRY(bxi_shape_check(&shape));
    *out = bxi_array_dense_like(x->dtype, &shape, x);
    return BX_OK;
}

static bx_status lower_pad(const bxi_call *call, const bxi_array *out) {
    const pad_attrs *attrs = call->attrs;
    const bx_shape *shape = &call->in[0]->array->shape;
    bxi_array inside = *out;
    for (int axis = 0; axis < shape->rank; axis++)
        bxi_array_slice(&inside, axis, attrs->low[shape->rank - 1 - axis], shape->dims[axis], 1);
    bx_tensor *filler = bxi_convert(bx_scalar(attrs->value), out->dtype, out->device);
    BXI_TRY(bx_scope_status());
    BXI_TRY(bxi_write_into(out, filler->value));
    return bxi_write_into(&inside, call->in[0]->value);
}

static void pad_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    (void)needed;
    const pad_attrs *attrs = call->attrs;
    const bx_shape *shape = &call->in[0]->array->shape;
    grad_in[0] = grad_out[0];
    for (int back = 0; back < shape->rank; back++) {
        int axis = shape->rank - 1 - back;
        if (attrs->low[back] || attrs->high[back])
            grad_in[0] =
                bx_slice(grad_in[0], axis, attrs->low[back], attrs->low[back] + shape->dims[axis], 1);
    }
}

static void pad_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    pad_attrs attrs = *(const pad_attrs *)call->attrs;
    attrs.value = 0;
    bxi_reapply(call, &attrs, tangent_in, tangent_out);
}

static bool pad_to_onnx(const bxi_call *call) {
    const pad_attrs *attrs = call->attrs;
    bx_tensor *x = call->in[0];
    int rank = bx_rank(x);
    int64_t pads[2 * BX_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        pads[axis] = attrs->low[rank - 1 - axis];
        pads[rank + axis] = attrs->high[rank - 1 - axis];
    }
    call->out[0] =
        bxi_emit("Pad", BX_LIST(x, bxi_emit_integers(pads, 2 * rank), bxi_number_like(x, attrs->value)),
                 call->out[0]->array, NULL);
    return true;
}

static const bxi_op op_pad = {
    .name = "pad",
    .attrs_size = sizeof(pad_attrs),
    .infer = infer_pad,
    .lower = lower_pad,
    .vjp = pad_vjp,
    .jvp = pad_jvp,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = pad_to_onnx,
};

typedef struct pattern {
    int64_t mode, size, low;
} pattern;

/* The cell of the input that each cell of the result repeats. */
static void pattern_body(const bxi_call *call) {
    const pattern *of = call->attrs;
    bx_tensor *cell = bx_sub(call->in[0], bx_integer(of->low));
    if (of->mode == BX_PAD_EDGE || of->size == 1) {
        call->out[0] = bx_clamp(cell, bx_integer(0), bx_integer(of->size - 1));
    } else if (of->mode == BX_PAD_CIRCULAR) {
        call->out[0] = bx_mod(cell, bx_integer(of->size));
    } else {
        bool repeats_edge = of->mode == BX_PAD_SYMMETRIC;
        int64_t period = 2 * (of->size - !repeats_edge);
        cell = bx_mod(cell, bx_integer(period));
        call->out[0] = bx_minimum(cell, bx_sub(bx_integer(period - repeats_edge), cell));
    }
}

static bool is_padded(const pad_attrs *amounts, int back) {
    return amounts->low[back] + amounts->high[back] > 0;
}

static bx_tensor *repeated_cells(bx_tensor *x, const pad_attrs *amounts, bx_pad_mode mode, int back) {
    int axis = bx_rank(x) - 1 - back;
    pattern of = {mode, bx_dim(x, axis), amounts->low[back]};
    if (of.size == 0) {
        bxi_raise(BX_ERROR_SHAPE, "axis %d of shape %s has no cells to repeat", axis,
                  BXI_SHAPE_TEXT(x->array->shape));
        return NULL;
    }
    bx_tensor *cells = bxi_positions(x->array->device, 1, 0, of.size + of.low + amounts->high[back]);
    return bxi_fuse_one(pattern_body, &of, sizeof of, BX_LIST(cells));
}

/* Images that share the indices of their cells are padded along both axes in one pass. */
static bool pads_whole_planes(const bx_tensor *x, const pad_attrs *amounts) {
    return bx_rank(x) > 2 && is_padded(amounts, 0) && is_padded(amounts, 1) && !bxi_is_exporting() &&
           bxi_count_over(&x->array->shape, (1U << (bx_rank(x) - 2)) - 1) >= FEWEST_SHARING_PLANES;
}

static bx_tensor *pad_by_pattern(bx_tensor *x, const pad_attrs *amounts, bx_pad_mode mode) {
    int back = 0;
    if (pads_whole_planes(x, amounts)) {
        bx_tensor *across = repeated_cells(x, amounts, mode, back++),
                  *down = repeated_cells(x, amounts, mode, back++);
        if (bxi_failed()) return NULL;
        bx_tensor *cells = bx_add(bx_mul(bx_unsqueeze(down, 1), bx_integer(bx_dim(x, -1))), across);
        x = bx_take(bx_flatten(x, -2, -1), cells, -1);
    }
    for (; back < bx_rank(x) && !bxi_failed(); back++) {
        bx_tensor *cells = is_padded(amounts, back) ? repeated_cells(x, amounts, mode, back) : NULL;
        if (cells) x = bx_take(x, cells, -1 - back);
    }
    return x;
}

static bx_status check_amounts(const bx_shape *shape, const bx_shape *low, const bx_shape *high) {
    if (low->rank != high->rank || low->rank < 0 || low->rank > shape->rank)
        return bxi_fail(BX_ERROR_SHAPE, "%d low and %d high amounts do not suit shape %s", low->rank,
                        high->rank, BXI_SHAPE_TEXT(*shape));
    for (int i = 0; i < low->rank; i++) {
        int64_t size = shape->dims[shape->rank - low->rank + i], before = low->dims[i], after = high->dims[i];
        if (before > INT64_MAX / 256 || after > INT64_MAX / 256)
            return bxi_fail(BX_ERROR_SHAPE, "padding by %s and %s gives too many elements",
                            BXI_SHAPE_TEXT(*low), BXI_SHAPE_TEXT(*high));
        if (before < -size || after < -size || before + after < -size)
            return bxi_fail(BX_ERROR_SHAPE, "amounts %s and %s crop more than shape %s has",
                            BXI_SHAPE_TEXT(*low), BXI_SHAPE_TEXT(*high), BXI_SHAPE_TEXT(*shape));
    }
    return BX_OK;
}

bx_tensor *bx_pad(bx_tensor *x, bx_shape low, bx_shape high, const bx_pad_opts *opts) {
    bx_pad_opts options;
    bx_scope scope = bxi_enter("pad", BX_LIST(x));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || check_amounts(&x->array->shape, &low, &high))
        return bx_scope_return(scope, NULL);
    if ((unsigned)options.mode > BX_PAD_CIRCULAR)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%d is not a padding mode", options.mode);
    if (options.mode != BX_PAD_CONSTANT && options.value != 0)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the value %g is for constant padding only",
                          options.value);

    pad_attrs attrs = {.value = options.value};
    bool grows = false;
    for (int back = 0; back < low.rank; back++) {
        int64_t before = low.dims[low.rank - 1 - back], after = high.dims[low.rank - 1 - back];
        attrs.low[back] = before > 0 ? before : 0;
        attrs.high[back] = after > 0 ? after : 0;
        grows |= before > 0 || after > 0;
        if (before < 0 || after < 0)
            x = bx_slice(x, -1 - back, before < 0 ? -before : 0, after < 0 ? after : BX_END, 1);
    }
    if (!grows) return bx_scope_return(scope, bx_snapshot(x));
    return bx_scope_return(scope, options.mode == BX_PAD_CONSTANT ? bxi_apply(&op_pad, &attrs, BX_LIST(x))
                                                                  : pad_by_pattern(x, &attrs, options.mode));
}
