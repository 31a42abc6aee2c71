/* Activations: each is a formula with its derivative, and is taped as one node. */
#include "ops/elementwise.h"
#include "ops/onnx/rules.h"

#include <borax/activation.h>
#include <borax/random.h>

#include <math.h>

/* More members of the op's record may follow. */
#define ROW(name, operand, value, derivative, ...)                                                           \
    BXI_DEFINE_FORMULA(name##_value, value)                                                                  \
    BXI_DEFINE_FORMULA(name##_partial, derivative)                                                           \
    static const bxi_elementwise name##_row = {                                                              \
        BXI_FORMULA(BXI_OP_NAME(name), .reads = {BXI_READS_##operand}, __VA_ARGS__),                         \
        BXI_TAKES_REALS,                                                                                     \
        name##_value,                                                                                        \
        {name##_partial}};

/* A row, and the public function of an activation that has no parameters. */
#define ACTIVATION(function, operand, value, derivative, ...)                                                \
    ROW(function, operand, value, derivative, __VA_ARGS__)                                                   \
    bx_tensor *function(bx_tensor *x) {                                                                      \
        return bxi_elementwise_apply(&function##_row, BX_LIST(x), 0, 0);                                     \
    }

static bx_tensor *above(bx_tensor *x, double bound) {
    return bx_greater(x, bx_scalar(bound));
}

static bx_tensor *inside(bx_tensor *x, double low, double high) {
    return bx_logical_and(above(x, low), bx_less(x, bx_scalar(high)));
}

static bx_tensor *clipped(bx_tensor *x, double low, double high) {
    return bx_minimum(bx_maximum(x, bx_scalar(low)), bx_scalar(high));
}

static bx_tensor *affine(bx_tensor *x, double slope, double offset) {
    return bx_add_scalar(bx_mul_scalar(x, slope), offset);
}

static bx_tensor *one_minus(bx_tensor *x) {
    return bx_sub(bx_scalar(1), x);
}

static bx_tensor *refuse(const char *name, const char *what, double value) {
    bx_scope scope = bxi_scope_begin_op(name);
    return bxi_reject(scope, BX_ERROR_ARGUMENT, "%s, not %g", what, value);
}

/* ---- Rectifiers ---- */

BXI_DEFINE_FORMULA(relu_partial, bx_where(bx_less_equal(v->y, bx_scalar(0)), bx_scalar(0), v->g))

/* One instruction, which eager code dispatches faster than a formula. The zero is a bool, to promote nothing.
 */
bx_tensor *bx_relu(bx_tensor *x) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("relu", BXI_MAXIMUM, .reads = {BXI_READS_Y}, .to_onnx = bxi_relu_to_onnx),
        BXI_TAKES_NUMBERS, .partials = {relu_partial}};
    bx_tensor *zero = bxi_weak_number((bxi_number){0}, BX_BOOL);
    bx_tensor *y = bxi_elementwise_apply(&row, BX_LIST(x, zero), 0, 0);
    bx_free(zero);
    return y;
}

ACTIVATION(bx_relu6, Y, clipped(v->a, 0, 6), bxi_only_where(inside(v->y, 0, 6), v->g),
           .to_onnx = bxi_relu6_to_onnx)

ROW(bx_leaky_relu, A, bx_where(above(v->a, 0), v->a, bx_mul_scalar(v->a, v->p)),
    bx_where(above(v->a, 0), v->g, bx_mul_scalar(v->g, v->p)), .to_onnx = bxi_leaky_relu_to_onnx)

bx_tensor *bx_leaky_relu(bx_tensor *x, double slope) {
    return bxi_elementwise_apply(&bx_leaky_relu_row, BX_LIST(x), slope, 0);
}

BXI_DEFINE_FORMULA(sloped_value, bx_where(above(v->a, 0), v->a, bx_mul(v->a, v->b)))
BXI_DEFINE_FORMULA(sloped_partial, bx_where(above(v->a, 0), v->g, bx_mul(v->g, v->b)))
BXI_DEFINE_FORMULA(slope_partial, bx_where(above(v->a, 0), bx_scalar(0), bx_mul(v->g, v->a)))

static bx_tensor *with_slopes(bx_tensor *x, bx_tensor *slopes) {
    static const bxi_elementwise row = {
        BXI_FORMULA("prelu", .to_onnx = bxi_prelu_to_onnx, .reads = {BXI_READS_AB, BXI_READS_A}),
        BXI_TAKES_REALS,
        sloped_value,
        {sloped_partial, slope_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(x, slopes), 0, 0);
}

bx_tensor *bx_prelu(bx_tensor *x, bx_tensor *slope) {
    bx_scope scope = bxi_enter("prelu", BX_LIST(x, slope));
    if (bxi_failed() || bxi_check_same_device(BX_LIST(x, slope))) return bx_scope_return(scope, NULL);
    int rank = bx_rank(x);
    if (bx_rank(slope) > 1 || (bx_numel(slope) != 1 && (rank < 2 || bx_numel(slope) != bx_dim(x, 1))))
        return bxi_reject(scope, BX_ERROR_SHAPE, "slopes %s are neither one nor one per channel of %s",
                          BXI_SHAPE_TEXT(slope->array->shape), BXI_SHAPE_TEXT(x->array->shape));
    x = bxi_as_float(x);
    if (!bxi_is_number(slope)) slope = bxi_as_dtype(slope, bx_dtype_of(x));
    slope = bx_numel(slope) == 1 ? bxi_as_shape(slope, &BX_RANK0) : bxi_along_channels(slope, rank);
    return bx_scope_return(scope, with_slopes(x, slope));
}

bx_tensor *bx_rrelu(bx_tensor *x, bx_tensor *generator, double low, double high) {
    bx_scope scope = bxi_enter("rrelu", BX_LIST(x));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    if (!(low <= high)) return bxi_reject(scope, BX_ERROR_ARGUMENT, "low, %g, is above high, %g", low, high);
    if (!generator) return bx_scope_return(scope, bx_leaky_relu(x, (low + high) / 2));
    if (bxi_check_input(generator) || bxi_check_same_device(BX_LIST(x, generator)))
        return bx_scope_return(scope, NULL);
    x = bxi_as_float(x);
    return bx_scope_return(scope,
                           with_slopes(x, bx_uniform(generator, bx_shape_of(x), low, high, BX_LIKE(x))));
}

ROW(bx_trelu, A, bx_where(bx_less_equal(v->a, bx_scalar(v->p)), bx_scalar(0), v->a),
    bx_where(bx_less_equal(v->a, bx_scalar(v->p)), bx_scalar(0), v->g))

bx_tensor *bx_trelu(bx_tensor *x, double threshold) {
    return bxi_elementwise_apply(&bx_trelu_row, BX_LIST(x), threshold, 0);
}

/* ---- Exponential units: x * gain where x is positive, else scale * (exp(x * rate) - 1) ---- */

static bx_tensor *exponential_unit(bx_tensor *x, double gain, double scale, double rate) {
    return bx_where(above(x, 0), bx_mul_scalar(x, gain),
                    bx_mul_scalar(bx_expm1(bx_mul_scalar(x, rate)), scale));
}

/* The branch not taken is kept finite, since a second derivative would multiply it by zero. */
static bx_tensor *exponential_slope(const bxi_operands *v, double gain, double scale, double rate) {
    bx_tensor *positive = above(v->a, 0);
    bx_tensor *decay = bx_exp(bx_where(positive, bx_scalar(0), bx_mul_scalar(v->a, rate)));
    return bx_mul(v->g, bx_where(positive, bx_scalar(gain), bx_mul_scalar(decay, scale * rate)));
}

#define SELU_GAIN 1.0507009873554804934193349852946
#define SELU_SCALE (SELU_GAIN * 1.6732632423543772848170429916717)

ROW(bx_elu, A, exponential_unit(v->a, 1, v->p, 1), exponential_slope(v, 1, v->p, 1),
    .to_onnx = bxi_elu_to_onnx)
ROW(bx_celu, A, exponential_unit(v->a, 1, v->p, 1 / v->p), exponential_slope(v, 1, v->p, 1 / v->p))
ACTIVATION(bx_selu, A, exponential_unit(v->a, SELU_GAIN, SELU_SCALE, 1),
           exponential_slope(v, SELU_GAIN, SELU_SCALE, 1), .to_onnx = bxi_selu_to_onnx)

bx_tensor *bx_elu(bx_tensor *x, double alpha) {
    return bxi_elementwise_apply(&bx_elu_row, BX_LIST(x), alpha, 0);
}

bx_tensor *bx_celu(bx_tensor *x, double alpha) {
    if (!(alpha > 0)) return refuse("celu", "alpha must be positive", alpha);
    return bxi_elementwise_apply(&bx_celu_row, BX_LIST(x), alpha, 0);
}

/* ---- Sigmoids ---- */

/* log(1 + exp(-|x|)), which cannot overflow. */
static bx_tensor *softplus_tail(bx_tensor *x) {
    return bx_log1p(bx_exp(bx_neg(bx_abs(x))));
}

static bx_tensor *softsign_divisor(bx_tensor *x) {
    return bx_add_scalar(bx_abs(x), 1);
}

ROW(bx_sigmoid, Y, bx_reciprocal(bx_add_scalar(bx_exp(bx_neg(v->a)), 1)),
    bx_mul(v->g, bx_mul(v->y, one_minus(v->y))), .to_onnx = bxi_sigmoid_to_onnx)

bx_tensor *bx_sigmoid(bx_tensor *x) {
    return bxi_mark_squashed(bxi_elementwise_apply(&bx_sigmoid_row, BX_LIST(x), 0, 0), BXI_SQUASH_SIGMOID);
}

ACTIVATION(bx_hardsigmoid, A, clipped(affine(v->a, 1.0 / 6, 0.5), 0, 1),
           bxi_only_where(inside(v->a, -3, 3), bx_mul_scalar(v->g, 1.0 / 6)),
           .to_onnx = bxi_hardsigmoid_to_onnx)
ACTIVATION(bx_logsigmoid, A, bx_sub(bx_minimum(v->a, bx_scalar(0)), softplus_tail(v->a)),
           bx_mul(v->g, bx_sigmoid(bx_neg(v->a))))
ACTIVATION(bx_softplus, A, bx_add(bx_maximum(v->a, bx_scalar(0)), softplus_tail(v->a)),
           bx_mul(v->g, bx_sigmoid(v->a)), .to_onnx = bxi_softplus_to_onnx)
ACTIVATION(bx_softsign, A, bx_div(v->a, softsign_divisor(v->a)),
           bx_div(v->g, bx_square(softsign_divisor(v->a))), .to_onnx = bxi_softsign_to_onnx)

ROW(bx_hardtanh, A, clipped(v->a, v->p, v->q), bxi_only_where(inside(v->a, v->p, v->q), v->g),
    .to_onnx = bxi_hardtanh_to_onnx)

bx_tensor *bx_hardtanh(bx_tensor *x, double low, double high) {
    if (!(low <= high)) return refuse("hardtanh", "low must be at most high", low);
    return bxi_elementwise_apply(&bx_hardtanh_row, BX_LIST(x), low, high);
}

/* ---- x times a gate ---- */

/* The gradient of x * gate(x). */
static bx_tensor *gated_partial(const bxi_operands *v, bx_tensor *gate, bx_tensor *gate_slope) {
    return bx_mul(v->g, bx_add(gate, bx_mul(v->a, gate_slope)));
}

static bx_tensor *normal_cdf(bx_tensor *x) {
    return affine(bx_erf(bx_mul_scalar(x, M_SQRT1_2)), 0.5, 0.5);
}

static bx_tensor *normal_pdf(bx_tensor *x) {
    return bx_mul_scalar(bx_exp(bx_mul_scalar(bx_square(x), -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which costs less and keeps its digits in the lower tail. */
#define GELU_LINEAR (2 * M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

static bx_tensor *gelu_tanh_gate(bx_tensor *x) {
    return bx_sigmoid(bx_mul(x, affine(bx_square(x), GELU_CUBIC, GELU_LINEAR)));
}

static bx_tensor *gelu_tanh_partial(const bxi_operands *v) {
    bx_tensor *gate = gelu_tanh_gate(v->a);
    bx_tensor *inner_slope = affine(bx_square(v->a), 3 * GELU_CUBIC, GELU_LINEAR);
    return gated_partial(v, gate, bx_mul(bx_mul(gate, one_minus(gate)), inner_slope));
}

static bx_tensor *silu_partial(const bxi_operands *v) {
    bx_tensor *gate = bx_sigmoid(v->a);
    return gated_partial(v, gate, bx_mul(gate, one_minus(gate)));
}

static bx_tensor *mish_partial(const bxi_operands *v) {
    bx_tensor *gate = bx_tanh(bx_softplus(v->a));
    return gated_partial(v, gate, bx_mul(one_minus(bx_square(gate)), bx_sigmoid(v->a)));
}

static bx_tensor *lisht_partial(const bxi_operands *v) {
    bx_tensor *gate = bx_tanh(v->a);
    return gated_partial(v, gate, one_minus(bx_square(gate)));
}

static bx_tensor *hardswish_partial(const bxi_operands *v) {
    bx_tensor *sloped = bx_mul(v->g, affine(v->a, 1.0 / 3, 0.5));
    return bxi_only_where(above(v->a, -3), bx_where(bx_less(v->a, bx_scalar(3)), sloped, v->g));
}

ACTIVATION(bx_gelu, A, bx_mul(v->a, normal_cdf(v->a)), gated_partial(v, normal_cdf(v->a), normal_pdf(v->a)),
           .to_onnx = bxi_gelu_to_onnx)
ACTIVATION(bx_gelu_tanh, A, bx_mul(v->a, gelu_tanh_gate(v->a)), gelu_tanh_partial(v),
           .to_onnx = bxi_gelu_tanh_to_onnx)
ACTIVATION(bx_silu, A, bx_div(v->a, bx_add_scalar(bx_exp(bx_neg(v->a)), 1)), silu_partial(v),
           .to_onnx = bxi_silu_to_onnx)
ACTIVATION(bx_hardswish, A, bx_mul(v->a, bx_hardsigmoid(v->a)), hardswish_partial(v),
           .to_onnx = bxi_hardswish_to_onnx)
ACTIVATION(bx_mish, A, bx_mul(v->a, bx_tanh(bx_softplus(v->a))), mish_partial(v))
ACTIVATION(bx_lisht, A, bx_mul(v->a, bx_tanh(v->a)), lisht_partial(v))

bx_tensor *bx_glu(bx_tensor *x, int axis) {
    bx_scope scope = bxi_enter("glu", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x))) return bx_scope_return(scope, NULL);
    if (bx_dim(x, axis) % 2)
        return bxi_reject(scope, BX_ERROR_SHAPE, "axis %d of %s has an odd size", axis,
                          BXI_SHAPE_TEXT(x->array->shape));
    bx_tensor *halves[2];
    bx_split(x, axis, NULL, halves, 2);
    return bx_scope_return(scope, bx_mul(halves[0], bx_sigmoid(halves[1])));
}

/* ---- Shrinkage ---- */

/* log1p(2 sinh(x / 2)^2) keeps its digits near zero, and the other form does not overflow. */
static bx_tensor *log_cosh(bx_tensor *x) {
    bx_tensor *near = bx_log1p(bx_mul_scalar(bx_square(bx_sinh(bx_mul_scalar(x, 0.5))), 2));
    bx_tensor *far = bx_add_scalar(bx_add(bx_abs(x), softplus_tail(bx_add(x, x))), -M_LN2);
    return bx_where(above(bx_abs(x), 1), far, near);
}

ACTIVATION(bx_logcosh, A, log_cosh(v->a), bx_mul(v->g, bx_tanh(v->a)))
ACTIVATION(bx_tanhshrink, A, bx_sub(v->a, bx_tanh(v->a)), bx_mul(v->g, bx_square(bx_tanh(v->a))))

ROW(bx_softshrink, A, bx_sub(v->a, clipped(v->a, -v->p, v->p)),
    bxi_only_where(above(bx_abs(v->a), v->p), v->g))

bx_tensor *bx_softshrink(bx_tensor *x, double lambda) {
    if (!(lambda >= 0)) return refuse("softshrink", "lambda must be zero or more", lambda);
    return bxi_elementwise_apply(&bx_softshrink_row, BX_LIST(x), lambda, 0);
}
