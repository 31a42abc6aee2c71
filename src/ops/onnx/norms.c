/* Means, softmax and the norms in ONNX. */
#include "core/level.h"
#include "ops/onnx/rules.h"

#include <borax/reduce.h>

#include <math.h>

enum {
    CHANNELS = 1U << 1,
    IMAGE_RANK = 4,
    DEEPEST_SEARCH = 200
};

static bxi_axis_mask axes_of(const bxi_call *call) {
    return *(const bxi_axis_mask *)call->attrs;
}

static bxi_axis_mask axes_from(int first, int rank) {
    return (1U << rank) - (1U << first);
}

bool bxi_mean_to_onnx(const bxi_call *call) {
    bx_tensor *x = call->in[0];
    /* The mean of nothing is NaN here, and zero in ONNX Runtime. */
    if (bx_numel(x) == 0 || !bxi_is_float(bx_dtype_of(x))) return false;
    bool is_global =
        bx_rank(x) == IMAGE_RANK && axes_of(call) == axes_from(2, IMAGE_RANK) && bx_dtype_of(x) != BX_F64;
    call->out[0] = is_global ? bxi_emit("GlobalAveragePool", BX_LIST(x), call->out[0]->array, NULL)
                             : bxi_emit_reduction("ReduceMean", x, axes_of(call));
    return true;
}

/* ---- Softmax ---- */

static bool holds_infinity(bx_tensor *stored) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_scope scope = bx_scope_begin();
    bool holds = bx_item(bx_any(bx_isinf(stored), NULL)) != 0;
    bxi_scope_finish(scope);
    bxi_context = saved;
    return holds;
}

/* Whether a mask may have left infinities in a value. One that enters a layer would give NaN, not a mask. */
static bool may_be_masked(bxi_export_value *value, int depth) {
    static const char *const layers[] = {"MatMul", "Gemm", "Conv", "ConvTranspose", "LayerNormalization",
                                         "Softmax"};
    if (!value || value->is_known_finite || !bxi_is_float(value->dtype)) return false;
    for (size_t i = 0; i < BXI_COUNT(layers); i++)
        if (bxi_export_is_made_by(value, layers[i])) return false;
    bool may = value->stored ? holds_infinity(value->stored)
               : value->numbers
                   ? isinf(bxi_round_number(value->numbers[0], value->dtype).real)
                   : !value->maker || depth > DEEPEST_SEARCH || bxi_export_is_made_by(value, "Log");
    for (size_t i = 0; !may && value->maker && i < value->maker->in_count; i++)
        may = may_be_masked(value->maker->in[i], depth + 1);
    value->is_known_finite = !may;
    return may;
}

static bx_tensor *along_rows(const bxi_call *call, const char *op) {
    return bxi_emit(op, bxi_inputs_of(call), call->out[0]->array,
                    BXI_ATTRIBUTES(BXI_INT("axis", __builtin_ctz(axes_of(call)))));
}

/* ONNX gives NaN for a row that is wholly masked. */
static bool with_masked_rows(const bxi_call *call, const char *op, double of_masked_row) {
    bx_tensor *x = call->in[0], *y = along_rows(call, op);
    if (bx_numel(x) > 0 && may_be_masked(bxi_export_value_of(x), 0))
        y = bx_where(bx_equal(bxi_max_over(x, axes_of(call)), bx_scalar(-INFINITY)), bx_scalar(of_masked_row),
                     y);
    call->out[0] = y;
    return true;
}

bool bxi_softmax_to_onnx(const bxi_call *call) {
    return with_masked_rows(call, "Softmax", 0);
}

bool bxi_log_softmax_to_onnx(const bxi_call *call) {
    return with_masked_rows(call, "LogSoftmax", -INFINITY);
}

bool bxi_strict_softmax_to_onnx(const bxi_call *call) {
    call->out[0] = along_rows(call, "Softmax");
    return true;
}

/* ---- Norms ---- */

/* Whether an operand is absent, or has the dtype of `x`, its sizes along the axes, and no others. */
static bool lies_along(const bx_tensor *operand, const bx_tensor *x, bxi_axis_mask axes) {
    for (int axis = 0; operand && axis < bx_rank(x); axis++)
        if (operand->array->shape.dims[axis] != (bxi_has_axis(axes, axis) ? bx_dim(x, axis) : 1))
            return false;
    return !operand || (bx_rank(operand) == bx_rank(x) && bx_dtype_of(operand) == bx_dtype_of(x));
}

static bool parameters_lie_along(const bxi_norm_operands *norm, bxi_axis_mask axes) {
    return lies_along(norm->weight, norm->x, axes) && lies_along(norm->bias, norm->x, axes);
}

/* A stored table, since runtimes fuse only the norms whose parameters are initialisers. */
static bx_tensor *or_filled(bx_tensor *operand, const bx_tensor *x, bx_shape shape, double value) {
    if (operand) return bx_reshape(operand, shape);
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *filled = bx_to_layout(bx_full(shape, value, BX_LIKE(x)), BX_LAYOUT_ROW_MAJOR);
    bxi_context = saved;
    return filled;
}

static bx_tensor *by_channel(const char *op, const bxi_norm_operands *norm) {
    bx_tensor *x = norm->x;
    bx_shape shape = BX_SHAPE(bx_dim(x, 1));
    bx_list inputs = BX_LIST(x, or_filled(norm->weight, x, shape, 1), or_filled(norm->bias, x, shape, 0),
                             norm->mean ? bx_reshape(norm->mean, shape) : NULL,
                             norm->mean ? bx_reshape(norm->variance, shape) : NULL);
    return bxi_emit(op, inputs, x->array, BXI_ATTRIBUTES(BXI_REAL("epsilon", norm->epsilon)));
}

/* LayerNormalization takes the last axes, so the norm's are moved there and back. */
static bx_tensor *layer_norm(const bxi_norm_operands *norm) {
    bx_tensor *x = norm->x;
    bx_axes order = {.count = bx_rank(x)}, back = order;
    bx_shape row = {0};
    int first = order.count - __builtin_popcount(norm->axes);
    for (int axis = 0, others = 0; axis < order.count; axis++) {
        back.at[axis] = bxi_has_axis(norm->axes, axis) ? first + row.rank : others++;
        if (bxi_has_axis(norm->axes, axis)) row.dims[row.rank++] = bx_dim(x, axis);
        order.at[back.at[axis]] = axis;
    }
    bx_tensor *moved = bx_permute(x, order);
    bx_list inputs =
        BX_LIST(moved, or_filled(norm->weight, x, row, 1), norm->bias ? bx_reshape(norm->bias, row) : NULL);
    return bx_permute(
        bxi_emit("LayerNormalization", inputs, moved->array,
                 BXI_ATTRIBUTES(BXI_INT("axis", -row.rank), BXI_REAL("epsilon", norm->epsilon))),
        back);
}

static bx_tensor *with_groups_merged(bx_tensor *x) {
    return bx_flatten(x, 1, 2);
}

/* Of [batch, groups, members, cells...], in the form that runtimes know from other exporters. */
static bx_tensor *group_norm(const bxi_norm_operands *norm) {
    bx_tensor *rows = bx_flatten(norm->x, 2, -1);
    bx_tensor *y =
        by_channel("InstanceNormalization", &(bxi_norm_operands){.x = rows, .epsilon = norm->epsilon});
    y = with_groups_merged(bx_reshape(y, bx_shape_of(norm->x)));
    if (norm->weight) y = bx_mul(y, with_groups_merged(norm->weight));
    if (norm->bias) y = bx_add(y, with_groups_merged(norm->bias));
    return bx_reshape(y, bx_shape_of(norm->x));
}

bx_tensor *bxi_emit_norm(const bxi_norm_operands *norm) {
    bx_tensor *x = norm->x;
    int rank = bx_rank(x);
    /* An attribute would round an f64 epsilon. */
    if (bx_dtype_of(x) == BX_F64 || rank == 0 || bx_numel(x) == 0) return NULL;
    if (norm->mean) {
        if (rank < 2 || !parameters_lie_along(norm, CHANNELS) || !lies_along(norm->mean, x, CHANNELS) ||
            !lies_along(norm->variance, x, CHANNELS))
            return NULL;
        bx_tensor *folded = bxi_fold_into_levels(norm);
        return folded ? folded : by_channel("BatchNormalization", norm);
    }
    bool has_parameters = norm->weight || norm->bias,
         is_spatial = rank > 2 && norm->axes == axes_from(2, rank);
    /* Statistics over the batch would need a scale as long as the batch. */
    bool suits_layer_norm = has_parameters || !(is_spatial || (rank > 1 && bxi_has_axis(norm->axes, 0)));
    if (norm->axes && suits_layer_norm && parameters_lie_along(norm, norm->axes)) return layer_norm(norm);
    if (is_spatial && parameters_lie_along(norm, CHANNELS)) return by_channel("InstanceNormalization", norm);
    return is_spatial && parameters_lie_along(norm, CHANNELS | CHANNELS << 1) ? group_norm(norm) : NULL;
}
