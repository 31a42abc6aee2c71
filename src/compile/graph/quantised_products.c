/*
 * Turns a convolution or a matmul of dequantised values into a product of their levels, whose sums are then
 * scaled. That is how quantised ONNX files and quantised modules describe 8-bit layers.
 *
 * Going forwards, the pass notes of each float that it can which levels, scale and zero point it stands for,
 * and carries that through views, casts, max pooling and the scaling of a folded norm. The floats that
 * nothing reads any more are left for `dead-code`.
 */
#include "compile/graph/match.h"
#include "core/backend.h"
#include "ops/matmul.h"
#include "ops/quantise.h"
#include "ops/rules.h"

#include <borax/quantize.h>

enum {
    MOST_TERMS = 1 << 15 /* more could overflow an i32 */
};

/* Tensors of the new graph. The scale and the zero point have rank 0, or the levels' rank. */
typedef struct quantised {
    bx_tensor *levels, *scale, *zero;
    size_t given_scale; /* the old graph's value, or BXI_NO_NODE if it has been multiplied since */
} quantised;

typedef struct pass_state {
    quantised *forms; /* by the old graph's values; most have no levels */
    const bool *invariant;
    bool *follows_product; /* of levels, so that it has been rounded differently from eager code already */
} pass_state;

static bool is_constant(const bx_tensor *x) {
    return x && x->value->kind == BXI_VALUE_CONSTANT;
}

/* A scale or a zero point of a quantising or dequantising op. Constants become C numbers again. */
static bx_tensor *parameter_of(const bxi_rewrite *rewrite, const bxi_node *node, int input) {
    double number = 0;
    if (input >= node->in_count) return NULL;
    if (!bxi_match_constant(rewrite->replay.graph, node->in[input], &number))
        return bxi_rewritten(rewrite, node->in[input]);
    if (input == 1) return bx_scalar(number);
    return number == 0                         ? NULL
           : number == (double)(int32_t)number ? bx_integer((int64_t)number)
                                               : bx_scalar(number);
}

/* Keeps one position of each axis that is broadcast. */
static bx_tensor *compact(bx_tensor *x) {
    for (int axis = 0; axis < bx_rank(x); axis++)
        if (bx_dim(x, axis) > 1 && !x->array->strides[axis]) x = bx_slice(x, axis, 0, 1, 1);
    return bx_numel(x) == 1 ? bxi_as_shape(x, &BX_RANK0) : x;
}

/* ---- Loops with as few instructions as can be, since they run for every sum ---- */

static bx_tensor *as_operand(bx_tensor *parameter, bx_dtype dtype) {
    return !parameter || bxi_is_number(parameter) ? parameter : bxi_as_dtype(parameter, dtype);
}

static bx_tensor *dequantised(quantised form, bx_dtype dtype) {
    bx_tensor *levels = bx_cast(form.levels, BX_F32);
    if (form.zero) levels = bx_sub(levels, as_operand(form.zero, BX_F32));
    return bxi_as_dtype(bx_mul(levels, as_operand(form.scale, BX_F32)), dtype);
}

static bx_tensor *requantised(bx_tensor *x, quantised to, bx_dtype dtype) {
    bx_tensor *scaled = bx_mul(bxi_widen(x), bx_reciprocal(as_operand(to.scale, BX_F32)));
    if (dtype != BX_E4M3) scaled = bx_round(scaled);
    return bx_cast(to.zero ? bx_add(scaled, as_operand(to.zero, BX_F32)) : scaled, dtype);
}

/* ---- Carrying levels along ---- */

static quantised parameters_of(const bxi_rewrite *rewrite, const bxi_node *node) {
    return (quantised){.scale = parameter_of(rewrite, node, 1),
                       .zero = parameter_of(rewrite, node, 2),
                       .given_scale = node->in[1]};
}

static bx_tensor *apply_to(const bxi_node *node, bx_tensor *x) {
    return bxi_apply(node->op, node->attrs, BX_LIST(x));
}

static bx_tensor *view_parameter(const bxi_node *view, bx_tensor *parameter, const bx_tensor *levels) {
    if (!parameter || bx_rank(parameter) == 0) return parameter;
    return compact(apply_to(view, bxi_broadcast_to(parameter, &levels->array->shape)));
}

static bool is_uniform(quantised form) {
    return bx_rank(form.scale) == 0 && (!form.zero || bx_rank(form.zero) == 0);
}

/* Levels are then in the order of their values. */
static bool can_be_pooled(quantised form, bx_dtype dtype) {
    return is_uniform(form) && form.given_scale != BXI_NO_NODE && bxi_is_integer(dtype) &&
           (!is_constant(form.scale) || form.scale->value->number.real > 0);
}

static quantised carried_through(const bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const pass_state *self = rewrite->state;
    for (int side = 0; side < 2 && bxi_has_opcode(node, BXI_MUL); side++) {
        quantised form = self->forms[node->in[side]];
        if (!form.levels || !self->invariant[node->first_out]) continue;
        form.scale = bx_mul(as_operand(form.scale, BX_F32), bxi_widen(compact(call->in[!side])));
        form.given_scale = BXI_NO_NODE;
        return form;
    }
    quantised form = node->in_count == 1 ? self->forms[node->in[0]] : (quantised){0};
    if (!form.levels) return form;
    if (node->op->view) {
        form.scale = view_parameter(node, form.scale, form.levels);
        form.zero = view_parameter(node, form.zero, form.levels);
    }
    if (node->op->view ||
        (node->op->kernel == BXI_KERNEL_MAX_POOL && can_be_pooled(form, bx_dtype_of(form.levels))))
        form.levels = apply_to(node, form.levels);
    else if (!bxi_is_rounding(rewrite->replay.graph, node) ||
             bx_dtype_size(*(const bx_dtype *)node->attrs) == 1)
        form.levels = NULL;
    return form;
}

static bool is_same_parameter(const bx_tensor *a, const bx_tensor *b) {
    if (!a || !b) return a == b;
    if (is_constant(a) && is_constant(b)) return a->value->number.real == b->value->number.real;
    return a->value == b->value;
}

static bx_tensor *quantise(const bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const pass_state *self = rewrite->state;
    quantised from = self->forms[node->in[0]], to = parameters_of(rewrite, node);
    bx_dtype dtype = *(const bx_dtype *)node->attrs;
    if (from.levels && bx_dtype_of(from.levels) == dtype && is_uniform(from) &&
        is_same_parameter(from.scale, to.scale) && is_same_parameter(from.zero, to.zero))
        return from.levels;
    if (!self->follows_product[node->in[0]] || bx_dtype_of(call->in[0]) == BX_F64) return NULL;
    /* Quantising first lets the product before the pool store bytes. */
    const bxi_node *pool = bxi_sole_producer(rewrite->replay.graph, node->in[0]);
    if (pool && pool->op->kernel == BXI_KERNEL_MAX_POOL && can_be_pooled(to, dtype))
        return apply_to(pool, requantised(bxi_rewritten(rewrite, pool->in[0]), to, dtype));
    return requantised(call->in[0], to, dtype);
}

/* ---- Products ---- */

static bool varies_only_along(const bx_tensor *parameter, bxi_axis_mask axes) {
    for (int axis = 0; parameter && axis < bx_rank(parameter); axis++)
        if (bx_dim(parameter, axis) > 1 && !bxi_has_axis(axes, axis)) return false;
    return true;
}

/* `kept` are the axes that are not summed over. */
static bool can_be_factor(quantised form, bxi_axis_mask kept) {
    if (!form.levels || bx_numel(form.levels) == 0 || bx_dtype_size(bx_dtype_of(form.levels)) != 1)
        return false;
    bool has_fit_zero =
        !form.zero || (bxi_is_integer(bx_dtype_of(form.levels)) && bxi_is_integer(bx_dtype_of(form.zero)));
    return has_fit_zero && varies_only_along(form.scale, kept) && varies_only_along(form.zero, kept);
}

/* `channels` are the terms that lie side by side. */
static bool device_gains(const bxi_call *call, quantised x, quantised w, int64_t channels) {
    bx_device device = bx_device_of(x.levels);
    bool is_e4m3 = bx_dtype_of(x.levels) == BX_E4M3;
    if (is_e4m3 != (bx_dtype_of(w.levels) == BX_E4M3) ||
        channels % bxi_backend_of(device)->traits.byte_channels)
        return false;
    /* Every backend multiplies integers. Whether it does e4m3 depends on no shape. */
    bxi_array matrix =
                  bxi_array_dense(BX_E4M3, device, &BX_SHAPE(1, channels, channels), BX_LAYOUT_ROW_MAJOR),
              sums = matrix;
    sums.dtype = BX_F32;
    return bx_dtype_of(call->in[0]) != BX_F64 &&
           (!is_e4m3 || bxi_launch_is_supported(&(bxi_launch){.kernel = BXI_KERNEL_MATMUL,
                                                              .device = device,
                                                              .in = (bxi_array[]){matrix, matrix},
                                                              .in_count = 2,
                                                              .out = &sums,
                                                              .out_count = 1}));
}

/* The scales and the bias, which may be NULL, broadcast against the sums. */
static bx_tensor *scaled_sums(bx_tensor *sums, bx_tensor *x_scale, bx_tensor *w_scale, bx_tensor *bias) {
    x_scale = as_operand(x_scale, BX_F32);
    w_scale = as_operand(w_scale, BX_F32);
    sums = bxi_as_dtype(sums, BX_F32);
    sums = bx_rank(x_scale) ? bx_mul(bx_mul(sums, w_scale), x_scale) : bx_mul(sums, bx_mul(x_scale, w_scale));
    return bias ? bx_add(sums, bias) : sums;
}

static bx_tensor *bias_of(const bxi_call *call) {
    return call->in_count > 2 ? bxi_widen(call->in[2]) : NULL;
}

static bx_tensor *convolve(const bxi_call *call, quantised x, quantised w) {
    const bxi_conv_geometry *geometry = call->attrs;
    int rank = bx_rank(call->in[1]);
    if (!can_be_factor(x, 0) || !can_be_factor(w, 1) ||
        bx_numel(w.levels) / bx_dim(w.levels, 0) > MOST_TERMS ||
        !device_gains(call, x, w, bx_dim(w.levels, 1)))
        return NULL;
    if (bx_rank(w.scale)) w.scale = bxi_along_channels(bx_flatten(w.scale, 0, -1), rank);
    bx_tensor *sums =
        bxi_convolve_levels(geometry, (bxi_levels){x.levels, x.zero}, (bxi_levels){w.levels, w.zero}, NULL);
    return scaled_sums(sums, x.scale, w.scale,
                       bias_of(call) ? bxi_along_channels(bias_of(call), rank) : NULL);
}

static bx_tensor *multiply(const bxi_call *call, quantised a, quantised b) {
    int64_t terms = bx_dim(call->in[0], -1);
    if (bx_rank(call->in[1]) != 2 || !can_be_factor(a, 1U << 0) || !can_be_factor(b, 1U << 1) ||
        terms > MOST_TERMS || !device_gains(call, a, b, terms))
        return NULL;
    if (!bxi_backend_of(bx_device_of(b.levels))->traits.repacks_weights && b.levels->array->strides[0] != 1)
        b.levels = bx_transpose(bx_to_layout(bx_transpose(b.levels, 0, 1), BX_LAYOUT_ROW_MAJOR), 0, 1);
    bx_tensor *sums =
        bxi_multiply_levels((bxi_levels){a.levels, a.zero}, (bxi_levels){b.levels, b.zero}, NULL);
    return scaled_sums(sums, a.scale, b.scale, bias_of(call));
}

/* Weights that change at every call would have to be packed at every call, so those products stay in float.
 */
static bx_tensor *product_of_levels(const bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    const pass_state *self = rewrite->state;
    if (!self->invariant[node->in[1]]) return NULL;
    bx_tensor *y = (node->op == &bxi_op_conv ? convolve : multiply)(call, self->forms[node->in[0]],
                                                                    self->forms[node->in[1]]);
    return y ? bxi_as_dtype(y, bx_dtype_of(call->in[0])) : NULL;
}

static bool visit(bxi_rewrite *rewrite, const bxi_node *node, const bxi_call *call) {
    pass_state *self = rewrite->state;
    bool follows = false;
    for (int i = 0; i < node->in_count; i++) follows |= self->follows_product[node->in[i]];
    bx_tensor *result = NULL;
    if (node->op == &bxi_op_conv || node->op == &bxi_op_matmul) {
        result = product_of_levels(rewrite, node, call);
        follows |= self->forms[node->in[0]].levels && self->forms[node->in[1]].levels;
    } else if (node->op == &bxi_op_quantise) {
        result = quantise(rewrite, node, call);
    } else if (node->out_count == 1) {
        bx_dtype dtype = bxi_array_of_value(rewrite->replay.graph, node->first_out)->dtype;
        quantised *form = &self->forms[node->first_out];
        if (dtype != BX_F64)
            *form = node->op == &bxi_op_dequantise ? parameters_of(rewrite, node)
                                                   : carried_through(rewrite, node, call);
        if (dtype != BX_F64 && node->op == &bxi_op_dequantise) form->levels = call->in[0];
        if (form->levels && (node->op == &bxi_op_dequantise || node->op->kernel))
            result = dequantised(*form, dtype);
    }
    for (int i = 0; i < node->out_count; i++)
        self->follows_product[node->first_out + (size_t)i] =
            follows || node->op == &bxi_op_byte_conv || node->op == &bxi_op_byte_matmul;
    if (result) call->out[0] = result;
    return result != NULL;
}

bxi_graph *bxi_pass_quantised_products(const bxi_graph *graph) {
    bool has_levels = false;
    for (size_t i = 0; i < graph->node_count; i++) has_levels |= graph->nodes[i]->op == &bxi_op_dequantise;
    if (!has_levels) return bxi_retain((bxi_graph *)graph);
    pass_state self = {.forms = bxi_scope_alloc(graph->value_count, sizeof *self.forms),
                       .invariant = bxi_find_invariants(graph),
                       .follows_product = bxi_scope_alloc(graph->value_count, sizeof(bool))};
    return self.forms && self.invariant && self.follows_product ? bxi_rewrite_graph(graph, visit, &self)
                                                                : NULL;
}
