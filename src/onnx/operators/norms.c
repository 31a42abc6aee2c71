/* Normalisation. */
#include "onnx/operator.h"

static bx_norm_opts norm_options(const bxi_onnx_call *op) {
    return *BX_OPTS(norm, .epsilon = BX_SOME(bxi_attribute_real(op, "epsilon", 1e-5F)));
}

static bx_tensor *population_variance(bx_tensor *x, bx_axes axes, bool keep_axes) {
    return bx_var(x, BX_OPTS(reduce, axes, keep_axes, .correction = BX_SOME(0)));
}

static bx_tensor *blend(bx_tensor *running, bx_tensor *fresh, double momentum) {
    return bx_add(bx_mul_scalar(running, momentum),
                  bx_mul_scalar(bx_cast(fresh, bx_dtype_of(running)), 1 - momentum));
}

/* The new running statistics are outputs: the node assigns nothing. */
static void give_running_statistics(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bx_axes others = bxi_onnx_axes_from(1, bx_rank(x));
    others.at[0] = 0;
    double momentum = bxi_attribute_real(op, "momentum", 0.9F);
    op->out[1] = blend(op->in[3], bx_mean(x, BX_OPTS(reduce, others)), momentum);
    op->out[2] = blend(op->in[4], population_variance(x, others, false), momentum);
}

static bx_tensor *batch_norm(const bxi_onnx_call *op) {
    bx_tensor *const *in = op->in, *x = in[0];
    bx_norm_opts options = norm_options(op);
    if (!bxi_attribute_int(op, "spatial", 1) && bx_rank(in[1]) > 1) {
        bx_tensor *scale = bx_mul(in[1], bx_rsqrt(bx_add_scalar(in[4], options.epsilon.value)));
        if (op->out_count == 1) return bx_add(bx_mul(bx_sub(x, in[3]), scale), in[2]);
    }
    if (bx_rank(x) == 1) x = bx_unsqueeze(x, 1);
    bool is_training = op->opset >= 14 ? bxi_attribute_int(op, "training_mode", 0) != 0 : op->out_count > 1;
    if (is_training) give_running_statistics(op);
    bx_tensor *y =
        bx_batch_norm(x, in[1], in[2], is_training ? NULL : in[3], is_training ? NULL : in[4], &options);
    return x == in[0] ? y : bx_squeeze(y, 1);
}

static bx_tensor *instance_norm(const bxi_onnx_call *op) {
    bx_norm_opts options = norm_options(op);
    return bx_group_norm(op->in[0], op->in[1], op->in[2], bx_dim(op->in[0], 1), &options);
}

/* Before opset 21 the parameters had an entry per group, not per channel. */
static bx_tensor *per_channel(const bxi_onnx_call *op, size_t input, int64_t groups) {
    if (op->opset >= 21) return op->in[input];
    return bx_flatten(bx_tile(bx_unsqueeze(op->in[input], 1), BX_SHAPE(bx_dim(op->in[0], 1) / groups)), 0, 1);
}

static bx_tensor *group_norm(const bxi_onnx_call *op) {
    int64_t groups = bxi_attribute_size(op, "num_groups");
    bx_norm_opts options = norm_options(op);
    return bx_group_norm(op->in[0], per_channel(op, 1, groups), per_channel(op, 2, groups), groups, &options);
}

static bx_norm_opts trailing_norm_options(const bxi_onnx_call *op) {
    bx_norm_opts options = norm_options(op);
    int rank = bx_rank(op->in[0]);
    options.axes = bxi_onnx_axes_from(bxi_attribute_axis(op, -1, rank), rank);
    return options;
}

/* A parameter may instead broadcast, and is then applied afterwards. */
static bool spans_axes(const bx_tensor *parameter, const bx_tensor *x, bx_axes axes) {
    bool spans = !parameter || bx_rank(parameter) == axes.count;
    for (int i = 0; parameter && spans && i < axes.count; i++)
        spans = bx_dim(parameter, i) == bx_dim(x, axes.at[i]);
    return spans;
}

static bx_tensor *layer_norm(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *weight = op->in[1], *bias = op->in[2];
    bx_norm_opts options = trailing_norm_options(op);
    if (op->out_count > 1) {
        bx_tensor *wide = bx_cast(x, bxi_attribute_dtype(op, "stash_type", BX_F32));
        op->out[1] = bx_mean(wide, BX_OPTS(reduce, options.axes, true));
        op->out[2] =
            bx_rsqrt(bx_add_scalar(population_variance(wide, options.axes, true), options.epsilon.value));
    }
    if (spans_axes(weight, x, options.axes) && spans_axes(bias, x, options.axes))
        return bx_layer_norm(x, weight, bias, &options);
    bx_tensor *y = bx_mul(bx_layer_norm(x, NULL, NULL, &options), weight);
    return bias ? bx_add(y, bias) : y;
}

static bx_tensor *rms_norm(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *weight = op->in[1];
    bx_norm_opts options = trailing_norm_options(op);
    if (spans_axes(weight, x, options.axes)) return bx_rms_norm(x, weight, &options);
    return bx_mul(bx_rms_norm(x, NULL, &options), weight);
}

static bx_tensor *local_response_norm(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int64_t size = bxi_attribute_size(op, "size");
    bx_shape as_images = BX_SHAPE(bx_dim(x, 0), 1, bx_dim(x, 1), bxi_onnx_span(x, 2, bx_rank(x)));
    bx_tensor *means =
        bx_mean_pool(bx_reshape(bx_square(x), as_images), BX_SHAPE(size, 1),
                     BX_OPTS(pool, .stride = {1, 1}, .pad_lo = {(size - 1) / 2}, .pad_hi = {size / 2}));
    bx_tensor *scaled =
        bx_mul_scalar(bx_reshape(means, bx_shape_of(x)), bxi_attribute_real(op, "alpha", 1e-4F));
    bx_tensor *base = bx_add_scalar(scaled, bxi_attribute_real(op, "bias", 1));
    return bx_div(x, bx_pow(base, bx_scalar(bxi_attribute_real(op, "beta", 0.75))));
}

static bx_tensor *lp_norm(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bx_tensor *norm = bx_vector_norm(x, BX_OPTS(reduce, BX_AXES(bxi_attribute_axis(op, -1, bx_rank(x))), true,
                                                .order = BX_SOME((double)bxi_attribute_int(op, "p", 2))));
    return bx_div(x, bx_where(bx_equal(norm, bx_scalar(0)), bx_scalar(1), norm));
}

static bx_tensor *mean_variance_norm(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bx_axes axes = bxi_attribute(op, "axes") ? bxi_onnx_axes(bxi_attribute_ints(op, "axes"), bx_rank(x))
                                             : BX_AXES(0, 2, 3);
    bx_tensor *deviation = bx_sqrt(population_variance(x, axes, true));
    return bx_div(bx_sub(x, bx_mean(x, BX_OPTS(reduce, axes, true))),
                  bx_add_scalar(deviation, bxi_attribute_real(op, "epsilon", 1e-9)));
}

/* Statistics are always computed in f32 or f64, whatever `stash_type` asks for. */
const bxi_onnx_operator bxi_onnx_norms[] = {
    {"BatchNormalization", batch_norm, 5, .attributes = "epsilon is_test momentum spatial training_mode",
     .most_outputs = 5, .fixed_inputs = BXI_INPUTS_FROM(3)},
    {"GroupNormalization", group_norm, 3, .attributes = "epsilon num_groups stash_type"},
    {"InstanceNormalization", instance_norm, 3, .attributes = "epsilon"},
    {"LayerNormalization", layer_norm, 2, 3, "axis epsilon stash_type", 3},
    {"LpNormalization", lp_norm, 1, .attributes = "axis p", .widens = true},
    {"LRN", local_response_norm, 1, .attributes = "alpha beta bias size", .widens = true},
    {"MeanVarianceNormalization", mean_variance_norm, 1, .attributes = "axes epsilon", .since = 9,
     .widens = true},
    {"RMSNormalization", rms_norm, 2, .attributes = "axis epsilon stash_type"},
    {0},
};
