#include "ops/norm_primitives.h"

#include "ops/onnx/rules.h"
#include "ops/rules.h"

enum {
    X,
    WEIGHT,
    BIAS,
    MEAN,
    VARIANCE,
    UPSTREAM
};

typedef struct norm_attrs {
    bxi_axis_mask axes; /* none if the statistics are given */
    uint8_t centre;
    uint8_t has[3]; /* by operand; an absent weight or bias is a constant that nothing reads */
    double epsilon;
} norm_attrs;

/* Any operand, in the dtype that the work is done in. */
static bx_tensor *operand(const bxi_call *call, int index) {
    return bxi_as_dtype(call->in[index], bxi_compute_dtype(call->in[X]->array->dtype));
}

static bx_tensor *inverse_deviation(const bxi_call *call, bx_tensor *variance) {
    return bx_rsqrt(bx_add_scalar(variance, ((const norm_attrs *)call->attrs)->epsilon));
}

static bx_tensor *weighted(const bxi_call *call, bx_tensor *x) {
    return ((const norm_attrs *)call->attrs)->has[WEIGHT] ? bx_mul(x, operand(call, WEIGHT)) : x;
}

static bx_tensor *centred(const bxi_call *call, bx_tensor *mean) {
    bx_tensor *x = operand(call, X);
    return ((const norm_attrs *)call->attrs)->centre ? bx_sub(x, mean) : x;
}

/* Whether a parameter is the same along each normalised row, as batch norm's are and layer norm's are not. */
static bool is_constant_along_rows(const bxi_call *call, int index) {
    return bxi_count_over(&call->in[index]->array->shape, ((const norm_attrs *)call->attrs)->axes) == 1;
}

static bx_tensor *normalised(const bxi_call *call, bx_tensor *mean, bx_tensor *variance) {
    bx_tensor *inverse = inverse_deviation(call, variance);
    bx_tensor *y = is_constant_along_rows(call, WEIGHT)
                       ? bx_mul(centred(call, mean), weighted(call, inverse))
                       : weighted(call, bx_mul(centred(call, mean), inverse));
    if (((const norm_attrs *)call->attrs)->has[BIAS]) y = bx_add(y, operand(call, BIAS));
    return bxi_as_dtype(y, call->in[X]->array->dtype);
}

/* The composed op supplies any statistics that a gradient reads. */
static bool norm_to_onnx(const bxi_call *call) {
    const norm_attrs *attrs = call->attrs;
    if (!attrs->centre) return false;
    call->op->compose(call);
    bool has_statistics = call->in_count > VARIANCE;
    bx_tensor *y = bxi_emit_norm(&(bxi_norm_operands){.x = call->in[X],
                                                      .weight = attrs->has[WEIGHT] ? call->in[WEIGHT] : NULL,
                                                      .bias = attrs->has[BIAS] ? call->in[BIAS] : NULL,
                                                      .mean = has_statistics ? call->in[MEAN] : NULL,
                                                      .variance = has_statistics ? call->in[VARIANCE] : NULL,
                                                      .axes = attrs->axes,
                                                      .epsilon = attrs->epsilon});
    if (y) call->out[0] = y;
    return true;
}

/* ---- With its own statistics ---- */

static bx_tensor *first_of_each_row(bx_tensor *x, bxi_axis_mask axes) {
    for (int axis = 0; axis < bx_rank(x); axis++)
        if (bxi_has_axis(axes, axis)) x = bx_slice(x, axis, 0, 1, 1);
    return x;
}

/*
 * The variance is mean(d^2) - mean(d)^2, where d is x less a reference value. That subtraction loses digits
 * unless the reference is near the mean. Half-precision data is summed in f32, which has enough spare digits
 * for the row's first element to serve, so one pass does. Wider data takes an earlier pass for a rough mean.
 */
void bxi_moments(bx_tensor *x, bxi_axis_mask axes, bx_tensor **mean, bx_tensor **variance) {
    bx_tensor *origin =
        bxi_is_half(x->array->dtype) ? bxi_widen(first_of_each_row(x, axes)) : bxi_mean_over(x, axes);
    bx_tensor *offsets = bx_sub(bxi_widen(x), origin), *shift = bxi_mean_over(offsets, axes);
    *mean = bx_add(origin, shift);
    *variance = bx_maximum(bx_sub(bxi_mean_over(bx_square(offsets), axes), bx_square(shift)), bx_scalar(0));
}

static void compose_normalise(const bxi_call *call) {
    const norm_attrs *attrs = call->attrs;
    bx_tensor *mean, *variance;
    if (attrs->centre) {
        bxi_moments(call->in[X], attrs->axes, &mean, &variance);
    } else {
        variance = bxi_mean_over(bx_square(operand(call, X)), attrs->axes);
        mean = bxi_zeros_like(variance->array);
    }
    call->out[0] = normalised(call, mean, variance);
    call->out[1] = mean;
    call->out[2] = variance;
}

/* The gradient's fused bodies. Their inputs are all six operands, from X to UPSTREAM. */

static bx_tensor *standardised(const bxi_call *call) {
    return bx_mul(centred(call, operand(call, MEAN)), inverse_deviation(call, operand(call, VARIANCE)));
}

/* Gives the data's gradient and, if asked, the two sums over each row that went into it. */
static void data_gradient_body(const bxi_call *call) {
    const norm_attrs *attrs = call->attrs;
    bool weighs_last = is_constant_along_rows(call, WEIGHT);
    bx_tensor *g = weighs_last ? operand(call, UPSTREAM) : weighted(call, operand(call, UPSTREAM));
    bx_tensor *inverse = inverse_deviation(call, operand(call, VARIANCE));
    bx_tensor *x = centred(call, operand(call, MEAN));
    double share = 1 / (double)bxi_count_over(&call->in[X]->array->shape, attrs->axes);

    bx_tensor *sum = attrs->centre || call->out_count > 1 ? bxi_sum_over(g, attrs->axes) : NULL;
    bx_tensor *moment = bx_mul(bxi_sum_over(bx_mul(g, x), attrs->axes), inverse);
    bx_tensor *rest = bx_sub(g, bx_mul(x, bx_mul(bx_mul_scalar(moment, share), inverse)));
    if (attrs->centre) rest = bx_sub(rest, bx_mul_scalar(sum, share));
    call->out[0] = bxi_as_dtype(bx_mul(rest, weighs_last ? weighted(call, inverse) : inverse),
                                call->in[X]->array->dtype);
    if (call->out_count == 1) return;
    call->out[1] = moment;
    call->out[2] = sum;
}

/* Gives the weight's and the bias's gradient, in the working dtype. */
static void parameter_gradient_body(const bxi_call *call) {
    const bx_shape *shape =
        &call->in[((const norm_attrs *)call->attrs)->has[WEIGHT] ? WEIGHT : BIAS]->array->shape;
    bx_tensor *g = operand(call, UPSTREAM);
    call->out[0] = bxi_sum_to(bx_mul(g, standardised(call)), shape);
    call->out[1] = bxi_sum_to(g, shape);
}

static bx_tensor *as_gradient_of(const bx_tensor *input, bx_tensor *terms) {
    return bxi_as_dtype(bxi_sum_to(terms, &input->array->shape), input->array->dtype);
}

bx_tensor *bxi_moments_gradient(bx_tensor *x, bxi_axis_mask axes, bx_tensor *mean, bx_tensor *of_mean,
                                bx_tensor *of_variance) {
    bx_tensor *terms = of_mean;
    if (of_variance)
        terms = bxi_add_terms(terms, bx_mul(bx_mul_scalar(of_variance, 2), bx_sub(bxi_widen(x), mean)));
    if (!terms) return NULL;
    terms = bx_div(terms, bx_scalar((double)bxi_count_over(&x->array->shape, axes)));
    return bxi_broadcast_to(bxi_as_dtype(terms, x->array->dtype), &x->array->shape);
}

static void normalise_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    bx_tensor *results[3] = {NULL, NULL, NULL};
    if (grad_out[0]) {
        bx_list operands =
            BX_LIST(call->in[X], call->in[WEIGHT], call->in[BIAS], call->out[1], call->out[2], grad_out[0]);
        bool for_parameters = needed[WEIGHT] || needed[BIAS];
        bool shares_sums =
            needed[X] && is_constant_along_rows(call, WEIGHT) && is_constant_along_rows(call, BIAS);
        if (needed[X])
            bxi_fuse(data_gradient_body, call->attrs, sizeof(norm_attrs), operands, results,
                     for_parameters && shares_sums ? 3 : 1);
        if (for_parameters && !shares_sums)
            bxi_fuse(parameter_gradient_body, call->attrs, sizeof(norm_attrs), operands, results + 1, 2);
        for (int i = WEIGHT; i <= BIAS; i++)
            if (needed[i]) grad_in[i] = as_gradient_of(call->in[i], results[i]);
    }
    const norm_attrs *attrs = call->attrs;
    if (needed[X])
        grad_in[X] =
            bxi_add_terms(results[X], bxi_moments_gradient(call->in[X], attrs->axes, call->out[1],
                                                           attrs->centre ? grad_out[1] : NULL, grad_out[2]));
}

#define READS_OPERANDS (BXI_IN(X) | BXI_IN(WEIGHT) | BXI_IN(BIAS))
#define READS_STATISTICS (READS_OPERANDS | BXI_OUT(1) | BXI_OUT(2))

static const bxi_op op_normalise = {
    .name = "normalise",
    .attrs_size = sizeof(norm_attrs),
    .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
    .compose = compose_normalise,
    .vjp = normalise_vjp,
    .reads = {READS_STATISTICS, READS_STATISTICS, READS_STATISTICS},
    .to_onnx = norm_to_onnx,
};

static bx_tensor *or_placeholder(bx_tensor *parameter, const bx_tensor *x) {
    if (parameter) return parameter;
    bx_shape ones = {x->array->shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    return bxi_zeros_like(&(bxi_array){x->array->dtype, x->array->device, ones});
}

bxi_normalised bxi_normalise(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bxi_axis_mask axes,
                             double epsilon, bool centre) {
    if (bx_numel(x) == 0) {
        /* The statistics of nothing are NaN, which would reach the parameters' gradients. */
        bx_tensor *zero = or_placeholder(NULL, x), *one = bx_add_scalar(zero, 1);
        return (bxi_normalised){bxi_normalise_with(x, weight, bias, zero, one, epsilon), zero, one};
    }
    norm_attrs attrs = {axes, centre, {true, weight != NULL, bias != NULL}, epsilon};
    bx_tensor *out[3];
    bxi_dispatch(&op_normalise, &attrs, NULL, BX_LIST(x, or_placeholder(weight, x), or_placeholder(bias, x)),
                 out, 3);
    return (bxi_normalised){out[0], out[1], out[2]};
}

/* ---- With given statistics ---- */

static void compose_normalise_with(const bxi_call *call) {
    call->out[0] = normalised(call, operand(call, MEAN), operand(call, VARIANCE));
}

/*
 * With fixed statistics, x's gradient does not depend on x. So the caller passes the upstream gradient as
 * operand X.
 */
static void scaled_upstream_body(const bxi_call *call) {
    bx_tensor *scale = weighted(call, inverse_deviation(call, operand(call, VARIANCE)));
    call->out[0] = bxi_as_dtype(bx_mul(operand(call, X), scale), call->in[X]->array->dtype);
}

static void normalise_with_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                               bx_tensor **grad_in) {
    bx_tensor *const *in = call->in, *g = grad_out[0];
    if (needed[X])
        grad_in[X] = bxi_fuse_one(scaled_upstream_body, call->attrs, sizeof(norm_attrs),
                                  BX_LIST(g, in[WEIGHT], in[BIAS], in[MEAN], in[VARIANCE]));
    if (needed[WEIGHT] || needed[BIAS]) {
        bx_tensor *sums[2];
        bxi_fuse(parameter_gradient_body, call->attrs, sizeof(norm_attrs),
                 BX_LIST(in[X], in[WEIGHT], in[BIAS], in[MEAN], in[VARIANCE], g), sums, 2);
        for (int i = WEIGHT; i <= BIAS; i++)
            if (needed[i]) grad_in[i] = as_gradient_of(in[i], sums[i - WEIGHT]);
    }
    if (!needed[MEAN] && !needed[VARIANCE]) return;
    bx_tensor *inverse = inverse_deviation(call, operand(call, VARIANCE));
    bx_tensor *of_mean = bx_neg(bx_mul(bxi_widen(g), weighted(call, inverse)));
    if (needed[MEAN]) grad_in[MEAN] = as_gradient_of(in[MEAN], of_mean);
    if (needed[VARIANCE])
        grad_in[VARIANCE] = as_gradient_of(
            in[VARIANCE], bx_mul(bx_mul(of_mean, standardised(call)), bx_mul_scalar(inverse, 0.5)));
}

#define READS_GIVEN (READS_OPERANDS | BXI_IN(MEAN) | BXI_IN(VARIANCE))

static const bxi_op op_normalise_with = {
    .name = "normalise_with",
    .attrs_size = sizeof(norm_attrs),
    .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
    .compose = compose_normalise_with,
    .vjp = normalise_with_vjp,
    .reads = {READS_GIVEN & ~BXI_IN(X), READS_GIVEN, READS_GIVEN, READS_GIVEN, READS_GIVEN},
    .to_onnx = norm_to_onnx,
};

bx_tensor *bxi_normalise_with(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bx_tensor *mean,
                              bx_tensor *variance, double epsilon) {
    norm_attrs attrs = {0, true, {true, weight != NULL, bias != NULL}, epsilon};
    return bxi_apply(&op_normalise_with, &attrs,
                     BX_LIST(x, or_placeholder(weight, x), or_placeholder(bias, x), mean, variance));
}

bool bxi_match_normalise_with(const bxi_call *call, bxi_given_statistics *operands) {
    if (call->op != &op_normalise_with) return false;
    const norm_attrs *attrs = call->attrs;
    *operands = (bxi_given_statistics){attrs->has[WEIGHT] ? call->in[WEIGHT] : NULL,
                                       attrs->has[BIAS] ? call->in[BIAS] : NULL, call->in[MEAN],
                                       call->in[VARIANCE], attrs->epsilon};
    return true;
}
