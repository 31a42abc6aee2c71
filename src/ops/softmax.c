/* Softmax and its logarithm. Their attributes are a bxi_axis_mask. */
#include "ops/softmax.h"

#include "ops/elementwise.h"
#include "ops/onnx/rules.h"

#include <borax/activation.h>

#include <math.h>

static bxi_axis_mask axes_of(const bxi_call *call) {
    return *(const bxi_axis_mask *)call->attrs;
}

BXI_DEFINE_FORMULA(exp_partial, bx_mul(v->g, v->y))

bx_tensor *bxi_exp_of_gap(bx_tensor *gap) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("exp", BXI_EXP_GAP, .precision = BXI_PRECISION_F32, .reads = {BXI_READS_Y}),
        BXI_TAKES_REALS, .partials = {exp_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(gap), 0, 0);
}

bx_tensor *bxi_shift_rows(bx_tensor *x, bxi_axis_mask axes, bx_tensor **total) {
    bx_tensor *highest = bxi_max_over(x, axes), *masked = bx_equal(highest, bx_scalar(-INFINITY));
    bx_tensor *shifted = bx_sub(x, bx_where(masked, bx_scalar(0), highest));
    *total = bx_where(masked, bx_scalar(1), bxi_sum_over(bxi_exp_of_gap(shifted), axes));
    return shifted;
}

static void compose_softmax(const bxi_call *call) {
    bx_tensor *total, *shifted = bxi_shift_rows(call->in[0], axes_of(call), &total);
    call->out[0] = bx_mul(bxi_exp_of_gap(shifted), bx_reciprocal(total));
}

static void compose_log_softmax(const bxi_call *call) {
    bx_tensor *total, *shifted = bxi_shift_rows(call->in[0], axes_of(call), &total);
    call->out[0] = bx_sub(shifted, bx_log(total));
}

/* The bodies below take the op's result, and a gradient or a tangent. */

static void softmax_slope(const bxi_call *call) {
    bx_tensor *y = call->in[0], *g = call->in[1];
    call->out[0] = bx_mul(y, bx_sub(g, bxi_sum_over(bx_mul(g, y), axes_of(call))));
}

static void log_softmax_gradient(const bxi_call *call) {
    bx_tensor *y = call->in[0], *g = call->in[1];
    call->out[0] = bx_sub(g, bx_mul(bxi_exp_of_gap(y), bxi_sum_over(g, axes_of(call))));
}

static void log_softmax_tangent(const bxi_call *call) {
    bx_tensor *y = call->in[0], *t = call->in[1];
    call->out[0] = bx_sub(t, bxi_sum_over(bx_mul(t, bxi_exp_of_gap(y)), axes_of(call)));
}

static bx_tensor *from_result(bxi_body body, const bxi_call *call, bx_tensor *g) {
    return bxi_fuse_one(body, call->attrs, sizeof(bxi_axis_mask), BX_LIST(call->out[0], g));
}

static void softmax_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                        bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = from_result(softmax_slope, call, grad_out[0]);
}

static void softmax_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = from_result(softmax_slope, call, tangent_in[0]);
}

static void log_softmax_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                            bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = from_result(log_softmax_gradient, call, grad_out[0]);
}

static void log_softmax_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = from_result(log_softmax_tangent, call, tangent_in[0]);
}

#define ALONG_ROWS                                                                                           \
    .attrs_size = sizeof(bxi_axis_mask), .precision = BXI_PRECISION_F32,                                     \
    .flags = BXI_OP_FUSED | BXI_OP_MEMOISED, .reads = {BXI_OUT(0)}, .vmap = bxi_vmap_over_axes

static const bxi_op op_softmax = {.name = "softmax",
                                  .kind = BXI_KIND_SOFTMAX,
                                  ALONG_ROWS,
                                  .compose = compose_softmax,
                                  .vjp = softmax_vjp,
                                  .jvp = softmax_jvp,
                                  .to_onnx = bxi_softmax_to_onnx};

static const bxi_op op_log_softmax = {.name = "log_softmax",
                                      ALONG_ROWS,
                                      .compose = compose_log_softmax,
                                      .vjp = log_softmax_vjp,
                                      .jvp = log_softmax_jvp,
                                      .to_onnx = bxi_log_softmax_to_onnx};

static void compose_strict_softmax(const bxi_call *call) {
    bx_tensor *is_masked = bx_equal(bxi_max_over(call->in[0], axes_of(call)), bx_scalar(-INFINITY));
    call->out[0] =
        bx_where(is_masked, bx_scalar(NAN), bxi_apply(&op_softmax, call->attrs, bxi_inputs_of(call)));
}

static const bxi_op op_strict_softmax = {.name = "strict_softmax",
                                         .kind = BXI_KIND_STRICT_SOFTMAX,
                                         .attrs_size = sizeof(bxi_axis_mask),
                                         .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
                                         .compose = compose_strict_softmax,
                                         .vmap = bxi_vmap_over_axes,
                                         .to_onnx = bxi_strict_softmax_to_onnx};

static bx_tensor *along_axis(const bxi_op *op, bx_tensor *x, int axis) {
    bx_scope scope = bxi_enter(op->name, BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bxi_apply(op, &(bxi_axis_mask){1U << axis}, BX_LIST(bxi_as_float(x))));
}

bx_tensor *bx_softmax(bx_tensor *x, int axis) {
    return bxi_mark_squashed(along_axis(&op_softmax, x, axis), BXI_SQUASH_SOFTMAX);
}

bx_tensor *bx_log_softmax(bx_tensor *x, int axis) {
    return along_axis(&op_log_softmax, x, axis);
}

bx_tensor *bxi_strict_softmax(bx_tensor *x, int axis) {
    return along_axis(bx_numel(x) ? &op_strict_softmax : &op_softmax, x, axis);
}
