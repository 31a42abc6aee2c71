/*
 * Group norm of channels-last data. A group's elements lie scattered there, so each pass over the data works
 * on single channels, and small loops between the passes bring a group's channels together.
 */
#include "ops/norm_primitives.h"
#include "ops/rules.h"

/* x is [batch, groups, members, cells...]. */
enum {
    MEMBERS = 1U << 2,
    LEADING_AXES = 3,
};

/* The op's inputs, and its outputs: the result, and each channel's own statistics. */
enum {
    X,
    WEIGHT,
    BIAS
};

enum {
    Y,
    MEAN,
    VARIANCE,
    OUTPUTS
};

typedef struct group_attrs {
    double epsilon, cells;
} group_attrs;

static bxi_axis_mask cells_of(const bx_tensor *x) {
    return (1U << bx_rank(x)) - (1U << LEADING_AXES);
}

/* Of a group, as each of its channels sees it. */
typedef struct group_statistics {
    bx_tensor *offset; /* of the channel's mean from the group's */
    bx_tensor *inverse_deviation;
} group_statistics;

/* For a body whose first inputs are the channels' means and variances. */
static group_statistics statistics_of(const bxi_call *call) {
    /* Measuring from the first channel keeps the digits of data far from zero. */
    bx_tensor *means = bx_sub(call->in[0], bx_slice(call->in[0], 2, 0, 1, 1));
    bx_tensor *offset = bx_sub(means, bxi_mean_over(means, MEMBERS));
    bx_tensor *variance = bxi_mean_over(bx_add(call->in[1], bx_square(offset)), MEMBERS);
    return (group_statistics){offset,
                              bx_rsqrt(bx_add_scalar(variance, ((const group_attrs *)call->attrs)->epsilon))};
}

static void moments_body(const bxi_call *call) {
    bxi_moments(call->in[0], cells_of(call->in[0]), &call->out[0], &call->out[1]);
}

/* Also takes the weight and the bias. Gives each channel's scale and shift. */
static void affine_body(const bxi_call *call) {
    group_statistics group = statistics_of(call);
    bx_dtype dtype = bx_dtype_of(call->in[0]);
    call->out[0] = bx_mul(bxi_as_dtype(call->in[2], dtype), group.inverse_deviation);
    call->out[1] = bx_add(bx_mul(group.offset, call->out[0]), bxi_as_dtype(call->in[3], dtype));
}

/* Takes x, and each channel's mean, scale and shift. An upstream gradient and its own scale may follow. */
static void apply_body(const bxi_call *call) {
    bx_tensor *const *in = call->in, *y = bx_add(bx_mul(bx_sub(bxi_widen(in[0]), in[1]), in[2]), in[3]);
    if (call->in_count > 4) y = bx_add(y, bx_mul(bxi_widen(in[4]), in[5]));
    call->out[0] = bxi_as_dtype(y, bx_dtype_of(in[0]));
}

static void compose_groups(const bxi_call *call) {
    bx_tensor *const *in = call->in, **out = call->out, *affine[2];
    bxi_fuse(moments_body, NULL, 0, BX_LIST(in[X]), &out[MEAN], 2);
    bxi_fuse(affine_body, call->attrs, sizeof(group_attrs),
             BX_LIST(out[MEAN], out[VARIANCE], in[WEIGHT], in[BIAS]), affine, 2);
    out[Y] = bxi_fuse_one(apply_body, NULL, 0, BX_LIST(in[X], out[MEAN], affine[0], affine[1]));
}

/* ---- The gradient, for which one pass makes every sum ---- */

/* Takes x, the means and the upstream gradient. Gives each channel's sum of that, alone and times centred x.
 */
static void sums_body(const bxi_call *call) {
    bx_tensor *g = bxi_widen(call->in[2]);
    call->out[0] = bxi_sum_over(g, cells_of(g));
    call->out[1] = bxi_sum_over(bx_mul(g, bx_sub(bxi_widen(call->in[0]), call->in[1])), cells_of(g));
}

enum {
    SLOPE,          /* what centred x is multiplied by, */
    SHIFT,          /* what is added, */
    UPSTREAM_SCALE, /* and what the upstream gradient is multiplied by, in x's gradient */
    WEIGHT_TERM,    /* this sample's share of the weight's gradient */
    COEFFICIENTS
};

/* Also takes the weight and the two sums. */
static void coefficients_body(const bxi_call *call) {
    group_statistics group = statistics_of(call);
    bx_tensor *weight = bxi_as_dtype(call->in[2], bx_dtype_of(call->in[0])), *sum = call->in[3],
              **out = call->out;
    bx_tensor *inverse = group.inverse_deviation;
    bx_tensor *per_cell = bx_mul_scalar(inverse, -1 / ((const group_attrs *)call->attrs)->cells);
    out[WEIGHT_TERM] = bx_mul(bx_add(call->in[4], bx_mul(group.offset, sum)), inverse);
    bx_tensor *slope =
        bx_mul(bx_mul(bxi_mean_over(bx_mul(weight, out[WEIGHT_TERM]), MEMBERS), inverse), per_cell);
    /* With a value for each channel, the last pass need not tell groups from members. */
    out[SLOPE] = bxi_broadcast_to(slope, &sum->array->shape);
    out[SHIFT] =
        bx_add(bx_mul(bxi_mean_over(bx_mul(weight, sum), MEMBERS), per_cell), bx_mul(group.offset, slope));
    out[UPSTREAM_SCALE] = bx_mul(weight, inverse);
}

static void groups_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    bx_tensor *const *in = call->in, *const *out = call->out;
    if (needed[X])
        grad_in[X] =
            bxi_moments_gradient(in[X], cells_of(in[X]), out[MEAN], grad_out[MEAN], grad_out[VARIANCE]);
    if (!grad_out[Y]) return;
    bx_tensor *sums[2], *found[COEFFICIENTS];
    bxi_fuse(sums_body, NULL, 0, BX_LIST(in[X], out[MEAN], grad_out[Y]), sums, 2);
    bxi_fuse(coefficients_body, call->attrs, sizeof(group_attrs),
             BX_LIST(out[MEAN], out[VARIANCE], in[WEIGHT], sums[0], sums[1]), found, COEFFICIENTS);
    if (needed[X]) {
        bx_list operands =
            BX_LIST(in[X], out[MEAN], found[SLOPE], found[SHIFT], grad_out[Y], found[UPSTREAM_SCALE]);
        grad_in[X] = bxi_add_terms(bxi_fuse_one(apply_body, NULL, 0, operands), grad_in[X]);
    }
    for (int i = WEIGHT; i <= BIAS; i++)
        if (needed[i])
            grad_in[i] =
                bxi_as_dtype(bxi_sum_to(i == WEIGHT ? found[WEIGHT_TERM] : sums[0], &in[i]->array->shape),
                             in[i]->array->dtype);
}

static bool groups_to_onnx(const bxi_call *call) {
    bx_tensor *const *in = call->in;
    compose_groups(call);
    call->out[Y] = bxi_normalise(in[X], in[WEIGHT], in[BIAS], cells_of(in[X]) | MEMBERS,
                                 ((const group_attrs *)call->attrs)->epsilon, true)
                       .y;
    return true;
}

#define READS (BXI_IN(X) | BXI_IN(WEIGHT) | BXI_OUT(MEAN) | BXI_OUT(VARIANCE))

static const bxi_op op_groups = {
    .name = "group_norm",
    .attrs_size = sizeof(group_attrs),
    .compose = compose_groups,
    .vjp = groups_vjp,
    .reads = {READS, READS, READS},
    .to_onnx = groups_to_onnx,
};

bx_tensor *bxi_normalise_groups(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, double epsilon) {
    if (bxi_failed()) return bxi_tensor_error();
    bx_shape channels = {bx_rank(x), {1, bx_dim(x, 1), bx_dim(x, 2), 1, 1, 1, 1, 1}};
    group_attrs attrs = {.epsilon = epsilon, .cells = (double)bxi_count_over(&x->array->shape, cells_of(x))};
    bx_tensor *out[OUTPUTS];
    bxi_dispatch(&op_groups, &attrs, NULL,
                 BX_LIST(x, weight ? weight : bx_ones(channels, BX_LIKE(x)),
                         bias ? bias : bx_zeros(channels, BX_LIKE(x))),
                 out, OUTPUTS);
    return out[Y];
}
